"""Comparing mixed fits: which likelihood serves, and whether one covariance holds another."""

import math
from collections.abc import Sequence

import numpy as np

from formulareg.arrays import Floats, Ints, row_norms
from formulareg.design.groups import effect_columns, visit_order
from formulareg.design.model_data import ModelData
from formulareg.design.sample import group_codes
from formulareg.errors import ConvergenceError
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import VARIANCE
from formulareg.estimate.mixed import Grouping
from formulareg.inference.projection import OUTSIDE, Projection, is_nested, offset_of


def is_reml(fit: Estimate) -> bool:
    return fit.mixed is not None and fit.mixed.is_reml


def on_one_likelihood(
    fits: Sequence[Estimate], names: Sequence[str], orders: Sequence[Ints]
) -> list[Estimate]:
    """The fits whose likelihoods are compared. REML serves only under one design."""
    first = fits[0].data
    if all(map(is_reml, fits)) and all(
        _is_same_design(fit.data, first, order) for fit, order in zip(fits[1:], orders[1:])
    ):
        return list(fits)
    return [_without_reml(fit, name) if is_reml(fit) else fit for fit, name in zip(fits, names)]


def _without_reml(fit: Estimate, name: str) -> Estimate:
    try:
        return fit.require_refits("compare()").by_maximum_likelihood()
    except ConvergenceError as error:
        error.args = (f"compare() must refit {name} by maximum likelihood, and {error}",)
        raise


def _is_same_design(one: ModelData, other: ModelData, order: Ints) -> bool:
    """The restricted likelihood has a term for the columns' volume, so their units count too."""
    if len(one.qr.target) != len(other.qr.target):
        return False
    volumes = (
        np.linalg.slogdet(np.delete(own.qr.factor, own.qr.aliased, axis=1))[1]
        for own in (one, other)
    )
    return math.isclose(*volumes, abs_tol=1e-7) and is_nested(one, Projection(other), order)


def variances_at_zero(small: Estimate, large: Estimate, order: Ints) -> int | None:
    """How many of the larger fit's variances are zero in the smaller. None if it is not within.

    This is for the correlations between rows. `order` puts the smaller's rows in the larger's.
    """
    if not _has_visits_of(small, large, order):
        return None
    outer, random = _groupings(large), np.random.default_rng(0)
    reached = [np.zeros(own.is_free.shape) for own in outer]
    for own in _groupings(small):
        codes, columns = _codes(small, own.terms[0].columns)[order], _columns(small, own)[:, order]
        # A random member of the smaller's covariances has all the rank that they can have.
        root = random.uniform(0.5, 1, own.is_free.shape) * own.is_free + np.eye(len(columns))
        for other, total in zip(outer, reached):
            if _is_same_partition(codes, _codes(large, other.terms[0].columns)) and (
                (turned := _in_terms_of(large, other, root.T @ columns)) is not None
            ):
                total += turned
                break
        else:
            if not _is_in_residuals(small, large, codes, columns, order):
                return None
    return sum(len(own) - int(np.linalg.matrix_rank(own)) for own in reached)


def is_variance_by_visit(small: Estimate, large: Estimate, order: Ints) -> bool:
    """Whether the larger fit's free variance at each visit can give the smaller's `variance`."""
    part, time = small.data.parts.get(VARIANCE), large.data.roles.free_visits
    if part is None or time is None:
        return False
    matrix, sample = part.whole()
    member = matrix.times(part.qr.root @ np.random.default_rng(0).normal(size=len(part.qr.target)))
    columns = np.array([member, offset_of(sample)])[:, order]
    return _is_constant_within(_codes(large, [time]), columns)


def _has_visits_of(small: Estimate, large: Estimate, order: Ints) -> bool:
    inner, outer = small.data.roles.repeated, large.data.roles.repeated
    if inner is None or outer is None:
        return inner is None
    if outer.structure not in (inner.structure, "unstructured") or not _is_same_partition(
        _codes(small, [inner.unit])[order], _codes(large, [outer.unit])
    ):
        return False
    first, second = _visits(small, inner.time)[order], _visits(large, outer.time)
    if outer.structure == "ar1":
        return np.array_equal(first, second) or not np.ptp(first + second)
    return inner.structure == "exchangeable" or _is_same_partition(first, second)


def _is_in_residuals(
    small: Estimate, large: Estimate, codes: Ints, columns: Floats, order: Ints
) -> bool:
    """Whether `repeated` can stand for these effects. Weights would scale it, and not them."""
    repeated = large.data.roles.repeated
    if (
        repeated is None
        or repeated.structure == "ar1"
        or (large.data.has_precisions and np.ptp(np.asarray(large.data.whole()[1].weights)))
        or (VARIANCE in small.data.parts and not is_variance_by_visit(small, large, order))
        or not _is_same_partition(codes, _codes(large, [repeated.unit]))
    ):
        return False
    is_free = large.data.roles.free_visits is not None
    return _is_constant_within(_codes(large, [repeated.time]) * is_free, columns)


def _in_terms_of(fit: Estimate, grouping: Grouping, columns: Floats) -> Floats | None:
    """The covariance of this grouping's effects that independent effects of `columns` make."""
    basis = _columns(fit, grouping)
    weights = np.asarray(np.linalg.lstsq(basis.T, columns.T, rcond=None)[0], float)
    if (row_norms(columns - weights.T @ basis) > OUTSIDE * row_norms(columns)).any():
        return None
    weights[np.abs(weights) < OUTSIDE * np.abs(weights).max(axis=0)] = 0.0
    weights /= row_norms(weights).clip(1e-300)[:, None]
    covariance = weights @ weights.T
    return None if covariance[~grouping.is_free].any() else covariance


def _groupings(fit: Estimate) -> tuple[Grouping, ...]:
    return fit.mixed.groupings if fit.mixed else ()


def _codes(fit: Estimate, columns: Sequence[str]) -> Ints:
    return group_codes(fit.data.whole()[1], columns)[0]


def _visits(fit: Estimate, time: str) -> Ints:
    """Each row's visit, counted from the first."""
    return np.argsort(visit_order(fit.data.whole()[1], time)[0])[_codes(fit, [time])]


def _columns(fit: Estimate, grouping: Grouping) -> Floats:
    """Each at unit length, so that their units play no part."""
    columns = effect_columns(grouping.terms, fit.data.parts, fit.data.whole()[1], shifted=False)
    return columns / row_norms(columns)[:, None]


def _is_same_partition(first: Ints, second: Ints) -> bool:
    pairs = np.unique(first.astype(np.int64) * (second.max() + 1) + second)
    return len(pairs) == first.max() + 1 == second.max() + 1


def _is_constant_within(codes: Ints, columns: Floats) -> bool:
    some = np.zeros((len(columns), codes.max() + 1))
    some[:, codes] = columns
    return bool((row_norms(columns - some[:, codes]) <= OUTSIDE * row_norms(columns)).all())
