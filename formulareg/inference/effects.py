"""The fitted response along one variable, with the others held still."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints, Mask, norm
from formulareg.data.columns import Column
from formulareg.design.absorbed import effect_codes
from formulareg.errors import FormulaRegError, NotAvailableError, suggestion
from formulareg.estimate import Estimate
from formulareg.formula.levels import locate
from formulareg.inference import aliasing, anova, coefficients, statistics
from formulareg.inference.adjustment import tukey
from formulareg.inference.averaging import Averaging, from_sums, over_rows
from formulareg.inference.differences import Differences
from formulareg.inference.means import reference_of as reference_of
from formulareg.inference.means import values_at
from formulareg.inference.nesting import nests
from formulareg.inference.outcome import outcome_of
from formulareg.inference.quantities import is_linear_in_coefficients
from formulareg.inference.reference_grid import LinearMeans, Settings, grid_of, of_rows

ALPHA = 0.05
_CURVE_POINTS = 61
_MOST_GROUPS = 6
_MOST_ROWS = 20_000_000  # settings × rows
MOST_COMPARED = 9  # levels of a factor whose differences are spelt out


@dataclass(frozen=True)
class Effect:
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
    settings: Mapping[str, Column]

    @property
    def family(self) -> int:
        """The number of levels whose every pair an interval allows for. Two is no adjustment."""
        return len(self.values) if self.is_factor else 2


def _terms(fit: Estimate) -> list[list[str]]:
    """The variables of each term."""
    inputs = grid_of(fit.data).inputs
    return [[name for factor in term for name in inputs[factor]] for term in fit.spec.recipe.terms]


def predictors(fit: Estimate) -> list[str]:
    """The variables that have coefficients, in the formula's order."""
    return list(dict.fromkeys(name for term in _terms(fit) for name in term))


def kept(fit: Estimate) -> list[str]:
    """The predictors. Of a lasso's, only those with a coefficient, from the largest per SD down."""
    if not fit.lasso:
        return predictors(fit)
    inputs, values = grid_of(fit.data).inputs, fit.coefficients.values
    columns, sizes = fit.spec.term_columns(), np.abs(values) * fit.data.spreads
    terms = [term for term, own in columns.items() if values[own].any()]
    terms.sort(key=lambda term: -sizes[columns[term]].max())
    return list(dict.fromkeys(name for term in terms for factor in term for name in inputs[factor]))


def chosen(fit: Estimate, names: str | Sequence[str]) -> list[str]:
    """The variables that the user's names stand for. A term such as log(x) stands for x."""
    inputs, known = grid_of(fit.data).inputs, predictors(fit)
    found: list[str] = []
    for name in names if pd.api.types.is_list_like(names) else [names]:
        own = [name] if name in known else list(inputs.get(str(name), ()))
        own = own or [v for v in known if v in inputs and _reads(fit, v, name)]
        if not own or not set(own) <= set(known):
            raise FormulaRegError(
                f"{name!r} is not a predictor in the model. {suggestion(name, known)}"
            )
        found += own
    return list(dict.fromkeys(found))


def _reads(fit: Estimate, factor: str, column: object) -> bool:
    return column in fit.spec.recipe.factors[factor].program.columns


def levels_of(fit: Estimate, name: str) -> list[Any] | None:
    """A factor's levels, the values of a number that has only two, and None for any other."""
    return fit.data.variables[name].groups


def level_counts(fit: Estimate, name: str) -> dict[Any, int]:
    """The observations in each of `levels_of`."""
    variable = fit.data.variables[name]
    if variable.levels is not None:
        return dict(zip(variable.levels.values.tolist(), variable.levels.counts.tolist()))
    moments = variable.moments[0]
    highs = round((moments.mean - moments.low) / (moments.high - moments.low) * moments.count)
    return dict(zip(variable.two_values or (), (moments.count - highs, highs)))


def _column(fit: Estimate, name: str) -> Column:
    sample = fit.data.visible[1]
    return sample.chunk.columns[name] if name in sample.chunk.columns else sample.values[name]


def observed(fit: Estimate, name: str) -> Any:
    """A variable on the rows that a plot can show: numbers, or places among its levels."""
    column, variable = _column(fit, name), fit.data.variables[name]
    if (levels := variable.levels) is None:
        values = fit.data.visible[1].used(column.floats())
        return np.sign(values - variable.moments[0].low) if variable.two_values else values
    column = column.as_factor()
    assert column.levels is not None
    places = np.append(locate(variable.shown(column.levels), levels.values), -1)
    return places[fit.data.visible[1].used(column.values)]


def landmarks(fit: Estimate, name: str) -> list[float]:
    """A low, a middling and a high value of a number, rounded for reading."""
    variable = fit.data.variables[name]
    moments = variable.moments[0]
    try:
        values = np.nanquantile(observed(fit, name), [0.1, 0.5, 0.9], method="nearest")
    except NotAvailableError:  # a saved model
        values = moments.mean + moments.sd() * np.array([-1, 0, 1])
    if not values[0] < values[-1]:
        values = np.array([moments.low, moments.high])
    places = 1 - int(np.floor(np.log10(np.ptp(values) or 1.0)))
    rounded = np.round(values, max(places, 0) if variable.kind == "date" else places)
    return list(np.unique(rounded.clip(moments.low, moments.high)).tolist())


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


def _can_set(fit: Estimate, name: str) -> bool:
    variable = fit.data.variables[name]
    return variable.levels is not None or len(variable.moments) == 1


def _nested(fit: Estimate, name: str) -> tuple[tuple[str, str], ...]:
    inputs = grid_of(fit.data).inputs
    pairs = (
        (inner, outer)
        for nest in nests(fit)
        for parent in nest.parents
        for inner, outer in itertools.product(inputs[nest.child], inputs[parent])
    )
    return tuple(pair for pair in pairs if name in pair and pair[0] != pair[1])


def partners(fit: Estimate, name: str) -> list[str]:
    """The variables that this one's effect can differ with."""
    apart = {name, *itertools.chain(*_nested(fit, name))}
    found = (other for term in _terms(fit) if name in term for other in term)
    return [other for other in dict.fromkeys(found) if other not in apart]


def has_term(fit: Estimate, *names: str) -> bool:
    """Whether the design lets these variables act together without any other.

    `x` does in `g / x`, which gives every level a slope. `post` does not in `trt:post`.
    """
    inputs = grid_of(fit.data).inputs

    def is_own(factor: str) -> bool:
        reads = set(inputs[factor])
        is_blend = not any(levels_of(fit, name) for name in reads)  # such as log(a / b)
        return reads <= set(names) or (is_blend and not reads.isdisjoint(names))

    return any(
        set(names) <= {name for factor in subterm.factors for name in inputs[factor]}
        and all(factor in subterm.full or is_own(factor) for factor in subterm.factors)
        for subterm in fit.spec.layout.subterms
    )


def is_swallowed(fit: Estimate, found: Effect) -> bool:
    """Whether absorbed effects leave a variable nothing but its interactions.

    Either its own columns are aliased, or the formula leaves them out for the effects to supply.
    """
    if not fit.effects or not (found.by or found.averaged):
        return False
    steps = found.rows[:, 1:] - found.rows[:, :1]
    steps = steps[~is_nil(found, steps)][:, :-1]
    is_known = aliasing.is_determined(fit, steps)
    return not is_known.any() or (not has_term(fit, found.name) and is_absorbed(fit, found.name))


def is_absorbed(fit: Estimate, name: str) -> bool:
    """Whether the effects account for a variable. Without the rows, they are taken to."""
    from formulareg.numerics.absorb import Absorber

    dataset = fit.data.dataset
    if dataset.sample is None:
        return True
    values = np.nan_to_num(observed(fit, name)).astype(float)
    if levels_of(fit, name):  # so that the places of levels make no straight line
        values = np.sqrt(values + 2)
    values -= values.mean()
    within = Absorber(effect_codes(dataset, dataset.whole()), None).solve(np.array([values]))[0]
    return bool(norm(within[0]) <= 1e-5 * norm(values))


def is_nil(found: Effect, steps: Floats) -> Mask:
    """Which differences of an effect's rows are zero by construction, whatever the data."""
    return np.asarray((np.abs(steps) <= 1e-12 * np.abs(found.rows).max(axis=(0, 1))).all(axis=-1))


def effect(
    fit: Estimate,
    name: str,
    values: Sequence[Any] | None = None,
    split: bool | tuple[str, list[Any]] = True,
) -> Effect:
    """Over the variable's levels or its whole range, unless `values` are given.

    `split` is a partner and its values, or True for the first that has few enough groups.
    """
    if not _can_set(fit, name):
        raise NotAvailableError(f"{name} has several columns, so it has no single axis.")
    others, nested = partners(fit, name), _nested(fit, name)
    by = None
    groups: list[Any] = [None]
    if isinstance(split, tuple):
        by, groups = split
    for other in (other for other in others if split is True and _can_set(fit, other)):
        marks = levels_of(fit, other) or landmarks(fit, other)
        if len(marks) <= _MOST_GROUPS:
            by, groups = other, marks
            break
    averaged, levels = tuple(other for other in others if other != by), levels_of(fit, name)
    values = list(values or levels or _span(fit, name))
    grid, count = grid_of(fit.data), len(groups) * len(values)
    try:
        settings = grid.combinations({name: values} if by is None else {by: groups, name: values})
        is_free = averaged and can_move(fit, name, by)
        observed = _observed_rows(fit, settings, count) if is_free else None
        rows = np.column_stack(observed or grid.rows(settings, count, nests(fit)))
    except FormulaRegError as error:
        raise NotAvailableError(
            f"{name} cannot be varied with the other variables held still: {error}"
        ) from None
    rows = rows.reshape(len(groups), len(values), -1)
    if outcome_of(fit).exposure is not None:  # a rate leaves the exposure out
        rows[..., -1] = 0.0
    is_factor = levels is not None
    return Effect(
        name, values, is_factor, by, groups, averaged, rows, bool(observed), nested, settings
    )


def _observed_rows(fit: Estimate, settings: Settings, count: int) -> tuple[Floats, Floats] | None:
    """A row and an offset for each setting. None if the rows are needed, and out of reach."""
    found = []
    for own in fit.each:
        means = from_sums(own, settings, count)
        if means is None and own.data.matrix is not None and count * own.data.rows <= _MOST_ROWS:
            means = cast(LinearMeans, over_rows(own, Averaging(settings, count), "an effect"))
        if means is None:
            return None
        shifted = means.rows + (own.data.shift - fit.data.shift)
        found.append(np.column_stack([shifted, means.offsets]))
    average = np.mean(found, axis=0)
    return average[:, :-1], average[:, -1]


def can_move(fit: Estimate, name: str, by: str | None) -> bool:
    """A row cannot move to another arm and keep its unit, so nested levels count equally."""
    return not _nested(fit, name) and (by is None or not _nested(fit, by))


def interaction_p(fit: Estimate, name: str, partner: str) -> float:
    """For every term that crosses the two. NaN if those also hold an effect of either alone."""
    inputs, columns = grid_of(fit.data).inputs, list[int]()
    for subterm, span in zip(fit.spec.layout.subterms, fit.spec.spans):
        first, second = ({f for f in subterm.factors if v in inputs[f]} for v in (name, partner))
        if first and second:
            if first & second or (first | second) & subterm.full:
                return math.nan
            columns += span
    return math.nan if fit.is_penalised else anova.joint_test(fit, columns).pvalue


def with_noise(fit: Estimate, rows: Floats, variance: float = 0.0, family: int = 2) -> Floats:
    """The estimate, how far chance could move it down and up, and p, along a new first axis.

    `variance` is added to the estimate's own. An exact fit has no noise to measure, so no limits.
    """
    flat = rows.reshape(-1, rows.shape[-1])
    found = Differences.of(fit, of_rows(fit, flat[:, :-1], flat[:, -1]))
    found = replace(found, errors=np.sqrt(found.errors**2 + variance))
    return tested(fit, found, family).reshape(4, *rows.shape[:-1])


def tested(fit: Estimate, found: Differences, family: Ints | int) -> Floats:
    """Estimates, limits and p-values, for differences among so many levels."""
    p, critical = tukey(found.t, found.df, family, ALPHA)
    limits, estimates = found.limits(critical), found.estimates
    if fit.is_exact:
        limits[:] = np.nan
    limits[:, np.isinf(limits).any(axis=0)] = np.nan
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


def prediction_limits(fit: Estimate, found: Effect) -> Floats | None:
    """Where a new row should fall, if the fit takes the noise to be the same for every row."""
    is_uneven = fit.covariance.is_robust or fit.data.roles.weights
    if fit.squares is None or is_uneven or fit.is_penalised or fit.effects:
        return None
    return with_noise(fit, found.rows, statistics.sigma2(fit))[1:3] + fit.coefficients.constant


def families(fit: Estimate) -> Ints:
    """For each column, as `Effect.family`: some coefficients are differences between levels."""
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


def observed_outcome(fit: Estimate) -> Floats:
    """On the rows that a plot can show, and on the scale of the fitted values."""
    if fit.distribution is None:
        return fit.fitted_values + fit.residuals
    sample = fit.data.visible[1]
    return fit.distribution.family.observed(sample.used(sample.outcome))


def stands_alone(fit: Estimate, found: Effect) -> bool:
    """Whether nothing else is held still, so that the curves pass through the data as they are."""
    others = set(itertools.chain(*grid_of(fit.data).inputs.values())) - {found.name, found.by}
    return not (others or fit.effects or (found.by and levels_of(fit, found.by) is None))


def partial_residuals(fit: Estimate, found: Effect, fitted: Floats) -> tuple[Floats, Floats, Ints]:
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
    for index, curve in enumerate(fitted):
        own = group == index if len(fitted) > 1 else slice(None)
        y[own] = np.interp(x[own], places, curve, left=np.nan)
    if outcome_of(fit).is_multiplicative:
        return x, y * observed_outcome(fit) / fit.fitted_values, group
    return x, y + fit.residuals, group
