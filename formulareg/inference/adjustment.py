"""p-values and critical values that allow for a family of comparisons."""

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.errors import FormulaRegError
from formulareg.estimate.parameters import Covariance
from formulareg.inference import linear

ADJUSTMENTS = ("tukey", "dunnett", "holm", "bonferroni", "none")
_MOST_DISTINCT_DF, _MOST_FOR_DUNNETT = 50, 30
_POINTS, _SMALLEST = 40_000, 2e-4  # of the integration, and the least p that it can resolve


def adjusted(
    covariance: Covariance,
    tests: tuple[Floats, Floats, Floats],
    levels: int,
    adjust: str,
    alpha: float,
) -> Floats:
    """`tests` are t, df and whitened rows, with a family to a row. Gives p and critical values."""
    if adjust != "dunnett":
        return _of_families(*tests[:2], levels, adjust, alpha)
    if levels - 1 > _MOST_FOR_DUNNETT:
        raise FormulaRegError(
            f"Dunnett's adjustment takes at most {_MOST_FOR_DUNNETT} comparisons with the "
            'reference. Use adjust="holm".',
            options=["adjust"],
        )
    return np.stack([_dunnett(covariance, *family, alpha) for family in zip(*tests)], axis=1)


def _dunnett(covariance: Covariance, t: Floats, df: Floats, rows: Floats, alpha: float) -> Floats:
    """By the multivariate t with the comparisons' own correlations, on the fewest of their df."""
    from scipy import optimize, stats

    p, is_known = linear.two_sided_p(t, df), ~np.isnan(t)
    if (count := int(is_known.sum())) < 2:
        return np.array([p, linear.critical_t(df, alpha)])
    shape, fewest = linear.covariance_of(covariance, rows[is_known]), min(df[is_known].min(), 1e7)
    shape /= np.sqrt(np.outer(shape.diagonal(), shape.diagonal()))
    law = stats.multivariate_t(shape=shape, df=fewest, allow_singular=True)

    def of_family(each: float) -> float:
        """The chance that some p is under this. Bonferroni's bound stands in where it is tiny."""
        if not count * each > _SMALLEST or each >= 1:
            return min(count * each, 1.0)
        ends = np.full(count, -special.stdtrit(fewest, each / 2))
        inside = law.cdf(ends, lower_limit=-ends, maxpts=_POINTS, random_state=0)
        return float(np.clip(1 - inside, each, count * each))

    p[is_known] = list(map(of_family, p[is_known]))
    bounds = 0.99 * alpha / count, min(1.01 * alpha, 1.0)
    level = optimize.brentq(lambda each: of_family(each) - alpha, *bounds, xtol=1e-5 * alpha)
    return np.array([p, linear.critical_t(df, level)])


def _of_families(t: Floats, df: Floats, levels: int, adjust: str, alpha: float) -> Floats:
    """Adjusted p-values, and critical values for simultaneous intervals. A row is a family."""
    counts = (~np.isnan(t)).sum(axis=1, keepdims=True).clip(1)
    if adjust == "none":
        counts[:] = 1
    if adjust == "tukey":
        return tukey(t, df, np.where(counts > 1, levels, 2), alpha)
    p, critical = linear.two_sided_p(t, df), np.empty(t.shape)
    if adjust == "holm":
        order = np.argsort(p, axis=1)
        steps = np.take_along_axis(p, order, 1) * (counts - np.arange(t.shape[1]))
        np.put_along_axis(p, order, np.maximum.accumulate(steps, axis=1), 1)
    else:
        p *= counts
    for count in np.unique(counts).tolist():
        # Holm's procedure has no intervals of its own, so it takes Bonferroni's.
        own = np.broadcast_to(counts == count, t.shape)
        critical[own] = linear.critical_t(df[own], alpha / count)
    return np.array([np.minimum(p, 1.0), critical])


def tukey(t: Floats, df: Floats, levels: Ints | int, alpha: float) -> Floats:
    """p-values and critical values that allow for every pair among so many levels.

    With two levels they are the t distribution's.
    """
    p, sizes = linear.two_sided_p(t, df), np.broadcast_to(levels, t.shape)
    critical = linear.critical_t(df.ravel(), alpha).reshape(t.shape).copy()
    if (known := (sizes > 2) & ~np.isnan(t)).any():
        from formulareg.inference.tukey import range_isf, range_sf

        if len(np.unique(df[known])) > _MOST_DISTINCT_DF:  # each costs some milliseconds
            df = 1.02 ** np.floor(np.log(df) / np.log(1.02))
        for size, each in set(zip(sizes[known].tolist(), df[known].tolist())):
            own = known & (df == each) & (sizes == size)
            p[own] = range_sf(np.abs(t[own]) * 2**0.5, size, each)
            critical[own] = range_isf(alpha, size, each) / 2**0.5
    return np.array([p, critical])
