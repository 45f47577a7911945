"""Curves: the fitted response along one variable, with the others held still."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from formulareg.arrays import Floats, Ints, Mask
from formulareg.data.frames import Chunk
from formulareg.errors import FormulaRegError, NotAvailableError
from formulareg.estimate import Estimate
from formulareg.inference import aliasing, coefficients, statistics
from formulareg.inference.adjustment import tukey
from formulareg.inference.averaging import Averaging, from_sums, over_rows
from formulareg.inference.differences import Differences
from formulareg.inference.means import values_at
from formulareg.inference.nesting import nests
from formulareg.inference.outcome import outcome_of
from formulareg.inference.quantities import is_linear_in_coefficients
from formulareg.inference.reference_grid import LinearMeans, grid_of, of_rows
from formulareg.inference.variables import (
    can_move,
    can_set,
    chosen,
    has_term,
    is_absorbed,
    landmarks,
    levels_of,
    nested_pairs,
    observed,
    observed_outcome,
    partners,
)

ALPHA = 0.05
_CURVE_POINTS = 61
_MOST_GROUPS = 6
_MOST_ROWS = 20_000_000  # settings × rows
MOST_COMPARED = 9  # levels of a factor whose differences are spelt out


@dataclass(frozen=True)
class Curve:
    """`rows` has a design row for each group and value, with its offset as a last column.

    The groups are values of `by`, a variable that interacts with this one. The others that do are
    `averaged`: over the fit's rows if `over_rows`, and else with numbers at their means and the
    levels of factors weighted equally. `nested` has (inner, outer) pairs that it is part of.
    """

    name: str
    values: list[Any]
    is_factor: bool
    by: str | None
    groups: list[Any]
    averaged: tuple[str, ...]
    rows: Floats
    over_rows: bool
    nested: tuple[tuple[str, str], ...]
    settings: Chunk

    @property
    def family(self) -> int:
        """The number of levels whose every pair an interval allows for. Two is no adjustment."""
        return len(self.values) if self.is_factor else 2


def groups_of(fit: Estimate, by: Any) -> tuple[str, list[Any]]:
    """A user's variable to divide curves by, and its values."""
    grid, given = grid_of(fit.data), by if isinstance(by, Mapping) else {}
    if len(given) != 1 and not isinstance(by, str):
        raise FormulaRegError(
            'by= takes one variable: by="sex", or by={"age": [40, 60]}.', options=["by"]
        )
    name = chosen(fit, next(iter(given), by))[0]
    groups = values_at(grid, given).get(name) or levels_of(fit, name) or landmarks(fit, name)
    if len(groups) > _MOST_GROUPS:
        raise FormulaRegError(
            f"{name} has {len(groups):,} values, and at most {_MOST_GROUPS} curves can be told "
            f"apart. Choose some, with by={{{name!r}: [...]}}.",
            options=["by"],
        )
    return name, groups


def _span(fit: Estimate, name: str) -> list[float]:
    moments = fit.data.variables[name].moments[0]
    values = np.linspace(moments.low, moments.high, _CURVE_POINTS)
    if 0 < 20 * moments.low < moments.high:  # a log bends most where an even grid is thinnest
        values = np.append(values, np.geomspace(moments.low, moments.high, _CURVE_POINTS)[1:-1])
    return list(np.unique(values).tolist())


def is_swallowed(fit: Estimate, found: Curve) -> bool:
    """Whether absorbed effects leave a variable nothing but its interactions.

    Either its own columns are aliased, or the formula leaves them out for the effects to supply.
    """
    if not fit.effects or not (found.by or found.averaged):
        return False
    steps = found.rows[:, 1:] - found.rows[:, :1]
    steps = steps[~is_nil(found, steps)][:, :-1]
    is_known = aliasing.is_determined(fit, steps)
    return not is_known.any() or (not has_term(fit, found.name) and is_absorbed(fit, found.name))


def is_nil(found: Curve, steps: Floats) -> Mask:
    """Which differences of a curve's rows are zero by construction, whatever the data."""
    return np.asarray((np.abs(steps) <= 1e-12 * np.abs(found.rows).max(axis=(0, 1))).all(axis=-1))


def curve_of(
    fit: Estimate,
    name: str,
    values: Sequence[Any] | None = None,
    split: bool | tuple[str, list[Any]] = True,
) -> Curve:
    """Over the variable's levels or its whole range, unless `values` are given.

    `split` is a partner and its values, or True for the first that has few enough groups.
    """
    if not can_set(fit, name):
        raise NotAvailableError(f"{name} has several columns, so it has no single axis.")
    others, nested = partners(fit, name), nested_pairs(fit, name)
    by = None
    groups: list[Any] = [None]
    if isinstance(split, tuple):
        by, groups = split
    for other in (other for other in others if split is True and can_set(fit, other)):
        marks = levels_of(fit, other) or landmarks(fit, other)
        if len(marks) <= _MOST_GROUPS:
            by, groups = other, marks
            break
    averaged, levels = tuple(other for other in others if other != by), levels_of(fit, name)
    values = list(values or levels or _span(fit, name))
    grid = grid_of(fit.data)
    try:
        settings = grid.combinations({name: values} if by is None else {by: groups, name: values})
        seen = _observed_rows(fit, settings) if averaged and can_move(fit, name, by) else None
        rows = grid.rows(settings, nests(fit)) if seen is None else seen
    except FormulaRegError as error:
        raise NotAvailableError(
            f"{name} cannot be varied with the other variables held still: {error}"
        ) from None
    rows = rows.reshape(len(groups), len(values), -1)
    if outcome_of(fit).exposure is not None:  # a rate leaves the exposure out
        rows[..., -1] = 0.0
    is_factor, is_seen = levels is not None, seen is not None
    return Curve(name, values, is_factor, by, groups, averaged, rows, is_seen, nested, settings)


def _observed_rows(fit: Estimate, settings: Chunk) -> Floats | None:
    """None if the fit's rows are needed, and out of reach."""
    found, is_small = [], settings.length * fit.data.rows <= _MOST_ROWS
    for own in fit.each:
        means = from_sums(own, settings)
        if means is None and own.data.matrix is not None and is_small:
            means = cast(LinearMeans, over_rows(own, Averaging(settings), "an effect"))
        if means is None:
            return None
        found.append(means.rows + np.append(own.data.shift - fit.data.shift, 0.0))
    return np.asarray(np.mean(found, axis=0))


def with_noise(fit: Estimate, rows: Floats, family: int = 2, variance: float = 0.0) -> Floats:
    """The estimate, how far chance could move it down and up, and p, along a new first axis.

    `variance` is added to the estimate's own. An exact fit has no noise to measure, so no limits.
    """
    found = Differences.of(fit, of_rows(fit, rows.reshape(-1, rows.shape[-1])))
    found = replace(found, errors=np.sqrt(found.errors**2 + variance))
    return tested(fit, found, family).reshape(4, *rows.shape[:-1])


def tested(fit: Estimate, found: Differences, family: Ints | int) -> Floats:
    """Estimates, limits and p-values, for differences among so many levels."""
    p, critical = tukey(found.t, found.df, family, ALPHA)
    limits, estimates = found.limits(critical), found.estimates
    limits[:, np.isinf(limits).any(axis=0) | fit.is_exact] = np.nan
    estimates = np.where(np.isnan(limits[0]) & is_rounding(fit, estimates), 0.0, estimates)
    return np.array([estimates, *limits, p])


def is_rounding(fit: Estimate, differences: Floats) -> Mask:
    """Which differences in the response are zeros that came out as rounding error."""
    size = fit.data.response_sd if is_linear_in_coefficients(fit) else 1.0
    return np.abs(differences) < 1e-12 * size


def is_withheld(fit: Estimate, limits: Floats) -> Mask:
    """Which estimates lack limits because the fit can give them no valid error."""
    has_noise = not (fit.is_exact or fit.is_penalised)
    return np.asarray(~np.isnan(limits[0]) & np.isnan(limits[1]) & has_noise)


def prediction_limits(fit: Estimate, found: Curve) -> Floats | None:
    """Where a new row should fall, if the fit takes the noise to be the same for every row."""
    is_uneven = fit.covariance.is_robust or fit.data.roles.weights
    if fit.squares is None or is_uneven or fit.is_penalised or fit.effects:
        return None
    return with_noise(fit, found.rows, 2, statistics.sigma2(fit))[1:3] + fit.coefficients.constant


def families(fit: Estimate) -> Ints:
    """For each column, as `Curve.family`: some coefficients are differences between levels."""
    spec, found = fit.spec, np.full(len(fit.spec.names), 2)
    for subterm, span in zip(spec.layout.subterms, spec.spans):
        match [name for name in subterm.factors if name not in subterm.full]:
            case [name] if name in spec.levels and spec.sizes[name] <= MOST_COMPARED:
                if spec.contrast(name, False).reference is not None:
                    found[span] = spec.sizes[name]
    return found


def adjusted_coefficients(fit: Estimate) -> Floats:
    """Estimates, limits and p-values. A difference between levels has those of `differences`."""
    if fit.is_penalised or fit.is_exact:
        return np.vstack([coefficients.estimates(fit), np.full((3, len(fit.names)), np.nan)])
    return tested(fit, coefficients.tests(fit), families(fit)[fit.shown])


def stands_alone(fit: Estimate, found: Curve) -> bool:
    """Whether nothing else is held still, so that the curves pass through the data as they are."""
    others = set(itertools.chain(*grid_of(fit.data).inputs.values())) - {found.name, found.by}
    return not (others or fit.effects or (found.by and levels_of(fit, found.by) is None))


def partial_residuals(fit: Estimate, found: Curve, fitted: Floats) -> tuple[Floats, Floats, Ints]:
    """Each row's place along the variable, its residual applied to its curve, and its group."""
    x = observed(fit, found.name)
    group = np.zeros(len(x), np.intp)
    if found.by is not None and (levels := levels_of(fit, found.by)) is not None:
        drawn = [found.groups.index(v) if v in found.groups else -1 for v in levels]
        group = np.array([*drawn, -1])[observed(fit, found.by).astype(np.intp)]
        x = np.where(group < 0, np.nan, x)
    elif found.by is not None:
        marks = grid_of(fit.data).column(found.by, found.groups).values
        order, values = np.argsort(marks), observed(fit, found.by)
        group = order[np.searchsorted((marks[order][1:] + marks[order][:-1]) / 2, values)]
    if stands_alone(fit, found):
        return x, observed_outcome(fit), group
    places = np.arange(len(found.values)) if found.is_factor else found.values
    y = np.full(len(x), np.nan)
    for index, line in enumerate(fitted):
        own = group == index if len(fitted) > 1 else slice(None)
        y[own] = np.interp(x[own], places, line, left=np.nan)
    if outcome_of(fit).is_multiplicative:
        return x, y * observed_outcome(fit) / fit.fitted_values, group
    return x, y + fit.residuals, group
