"""The meat for rows in clusters, on one column or two."""

from dataclasses import replace

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.absorbed import effect_codes
from formulareg.estimate import Estimate
from formulareg.inference.covariance.cluster_sums import cluster_sums
from formulareg.inference.covariance.jackknife import Jackknife
from formulareg.inference.covariance.kinds import small_sample_factor
from formulareg.inference.covariance.meat import Meat, degrees_of_freedom
from formulareg.inference.covariance.second_step import lengthened
from formulareg.numerics.satterthwaite import Satterthwaite

_LEAST_SHARE = 0.5  # of the intersections' meat, under which the default never falls
_NOTICEABLE = 1e-10  # a negative eigenvalue, as a share of the largest


def clustered(fit: Estimate, se: str) -> Meat:
    """With two columns, it is the sum of their meats less CR1's for their intersections."""
    data, scores = fit.data, fit.scores
    names, tables = data.roles.cluster, cluster_sums(data, scores, se)
    ways = [Jackknife(data, scores, name, table, se) for name, table in zip(names, tables)]
    fewest, size = min(way.count for way in ways), scores.size + len(tables[0].others)
    targets = scores.turned(fit.coefficients.root[fit.shown])
    is_plain = [se == "CR1" or (se == "jackknife" and way.makes_no_difference()) for way in ways]
    spare = data.nobs - _clustered_parameters(fit)

    def plain(table: int) -> Floats:
        count = fewest if all(is_plain) else len(tables[table].counts)
        factor = small_sample_factor("CR1", data.nobs, spare, count)
        sums = tables[table].sums[:-2]
        return factor * (sums @ sums.T)

    matrix, sole = np.zeros((size, size)), []
    found: list[Satterthwaite] = []
    for place, way in enumerate(ways):
        if is_plain[place]:
            matrix += plain(place)
            sole.append(way.sole())
            continue
        left_out, rest = way.run(targets[:, : scores.size])
        factor = small_sample_factor(se, data.nobs, spare, way.count)
        steps = left_out.steps
        if se == "jackknife":
            steps = lengthened(fit, way.name, way.table.labels[0], steps)
        steps = np.hstack([steps, way.table.others.T])
        matrix += factor * (steps.T @ steps)
        sole.append(left_out.sole)
        if se != "CR3":
            parts = left_out.adjusted, left_out.signs, left_out.sole, rest
            found += degrees_of_freedom(fit, *parts)
    by = " and ".join(f"{way.name} ({way.count:,})" for way in ways)
    description = f"clustered ({'CR1' if all(is_plain) else se}) by {by}"
    meat = Meat(description, matrix, 1.0, fewest - 1, np.vstack(sole), tuple(found))
    if len(ways) == 1:
        return meat
    if not np.isfinite(matrix).all():
        return meat
    shared = plain(2)
    if se == "CR1":
        others = [own.root for own in fit.distribution.parameters] if fit.distribution else []
        shown = np.vstack([targets, *map(scores.turned, others)])
        rank = size - (data.absorption is not None)  # the effects hold the constant
        return _as_in_fixest(replace(meat, matrix=matrix - shared), shown[shown.any(axis=1)], rank)
    # A difference that falls near zero by chance would reject a true null far too often.
    floor = _LEAST_SHARE * shared
    return replace(meat, matrix=floor + _positive_part(matrix - shared - floor))


def _clustered_parameters(fit: Estimate) -> float:
    data = fit.data
    if data.absorption is None:
        return fit.rank
    from formulareg.numerics.absorb_levels import cluster_parameter_count

    sample = data.dataset.whole("absorb=")
    clusters = [sample.grouping(name)[0] for name in data.roles.cluster]
    return fit.rank - 1 + cluster_parameter_count(effect_codes(data.dataset, sample), clusters)


def _positive_part(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(0) @ vectors.T


def _as_in_fixest(meat: Meat, root: Floats, rank: int) -> Meat:
    """Set the negative eigenvalues of the coefficients' covariance, root·meat·rootᵀ, to zero."""
    _, sizes, directions = (own[:rank] for own in np.linalg.svd(root, full_matrices=False))
    seen = directions @ meat.matrix @ directions.T
    values = np.linalg.eigvalsh(seen)
    if not len(values) or values[0] >= -_NOTICEABLE * abs(values[-1]):
        return meat
    values, vectors = np.linalg.eigh(seen * np.outer(sizes, sizes))
    lift = vectors * np.sqrt(-values.clip(max=0)) / sizes[:, None]
    # In very mixed units, rounding can leave a little of the negative part.
    matrix = directions.T @ _positive_part(seen + lift @ lift.T) @ directions
    warning = (
        "Two-way clustering gave some combinations a negative variance, so the covariance's "
        "negative eigenvalues were set to zero. One of the columns may have too few clusters: "
        "leave se= out for errors that allow for that."
    )
    return replace(meat, matrix=matrix, warnings=(warning,))
