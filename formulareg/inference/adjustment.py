"""p-values and critical values that allow for a family of comparisons."""

from functools import lru_cache

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.errors import FormulaRegError
from formulareg.estimate.parameters import Covariance
from formulareg.inference import linear

ADJUSTMENTS = ("tukey", "dunnett", "holm", "bonferroni", "none")
_MOST_DISTINCT_DF, _MOST_FOR_DUNNETT = 50, 30
_DIRECTIONS, _BINS, _SMALLEST = 2**17, 2**8, 1e-5


def adjusted(t: Floats, df: Floats, levels: int, adjust: str, alpha: float) -> Floats:
    """Adjusted p-values, and critical values for simultaneous intervals. A row is a family."""
    counts = (~np.isnan(t)).sum(axis=1, keepdims=True).clip(1)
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


def check_dunnett(levels: int) -> None:
    if levels - 1 > _MOST_FOR_DUNNETT:
        raise FormulaRegError(
            f"Dunnett's adjustment takes at most {_MOST_FOR_DUNNETT} comparisons with the "
            'reference. Use adjust="holm".',
            options=["adjust"],
        )


def dunnett(covariance: Covariance, t: Floats, df: Floats, rows: Floats, alpha: float) -> Floats:
    """For one family, by the multivariate t of its whitened rows, on the fewest of their df.

    Along any one direction its tail is that of an F, so that is averaged over seeded directions.
    """
    is_known = ~np.isnan(p := linear.two_sided_p(t, df))
    if (count := int(is_known.sum())) < 2:
        return np.array([p, linear.critical_t(df, alpha)])
    shape, fewest = linear.covariance_of(covariance, rows[is_known]), min(df[is_known].min(), 1e7)
    values, vectors = np.linalg.eigh(shape / np.sqrt(np.outer(shape.diagonal(), shape.diagonal())))
    largest = np.abs(vectors * np.sqrt(values.clip(0)) @ _directions(count)).max(axis=0)
    largest = np.sort(largest).reshape(_BINS, -1).mean(axis=1)

    def of_family(each: Floats) -> Floats:
        """The chance that some p is under this. Bonferroni's bound stands in where it is tiny."""
        ends = special.stdtrit(fewest, each / 2)[:, None]
        found = special.fdtrc(count, fewest, (ends / largest) ** 2 / count).mean(axis=1)
        return np.where(count * each > _SMALLEST, found.clip(each, count * each), count * each)

    p[is_known], trials = of_family(p[is_known]), np.geomspace(alpha / count, alpha, 12)
    level = np.exp(np.interp(np.log(alpha), np.log(of_family(trials)), np.log(trials)))
    return np.array([p, linear.critical_t(df, float(level))])


@lru_cache(maxsize=1)
def _directions(count: int) -> Floats:
    draws = np.random.default_rng(0).standard_normal((count, _DIRECTIONS))
    return np.asarray(draws / np.linalg.norm(draws, axis=0))


def tukey(t: Floats, df: Floats, levels: Ints | int, alpha: float) -> Floats:
    """p-values and critical values that allow for every pair among so many levels.

    With two levels they are the t distribution's.
    """
    p, sizes = linear.two_sided_p(t, df), np.broadcast_to(levels, t.shape)
    critical = linear.critical_t(df.ravel(), alpha).reshape(t.shape).copy()
    if (known := (sizes > 2) & ~np.isnan(p)).any():
        from formulareg.inference.tukey import range_isf, range_sf

        if len(np.unique(df[known])) > _MOST_DISTINCT_DF:  # each costs some milliseconds
            df = 1.02 ** np.floor(np.log(df) / np.log(1.02))
        for size, each in set(zip(sizes[known].tolist(), df[known].tolist())):
            own = known & (df == each) & (sizes == size)
            p[own] = range_sf(np.abs(t[own]) * 2**0.5, size, each)
            critical[own] = range_isf(alpha, size, each) / 2**0.5
    return np.array([p, critical])
