"""The fitted response along one variable, with the others held still."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints
from formulareg.data.columns import Column
from formulareg.design.levels import locate
from formulareg.errors import FormulaRegError, NotAvailableError, suggestion
from formulareg.inference import linear, means, statistics
from formulareg.models.fitted import Fit

ALPHA = 0.05
_CURVE_POINTS = 61
_MOST_GROUPS = 6


@dataclass(frozen=True)
class Effect:
    """`rows` has a design row for each group and value, with its offset as a last column.

    The groups are values of `by`, a variable that interacts with this one. The others that do are
    `averaged`: numbers held at their means, and the levels of factors weighted equally.
    """

    name: str
    values: list[Any]
    is_factor: bool
    by: str | None
    groups: list[Any]
    averaged: tuple[str, ...]
    rows: Floats


def _terms(fit: Fit) -> list[list[str]]:
    """The variables of each term."""
    inputs = means.grid_of(fit).inputs
    return [[name for factor in term for name in inputs[factor]] for term in fit.spec.recipe.terms]


def predictors(fit: Fit) -> list[str]:
    """The variables that have coefficients, in the formula's order."""
    return list(dict.fromkeys(name for term in _terms(fit) for name in term))


def chosen(fit: Fit, names: str | Sequence[str]) -> list[str]:
    """The variables that the user's names stand for. A term such as log(x) stands for x."""
    inputs, known = means.grid_of(fit).inputs, predictors(fit)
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


def _reads(fit: Fit, factor: str, column: object) -> bool:
    return column in fit.spec.recipe.factors[factor].program.columns


def coefficients_of(fit: Fit, names: Sequence[str]) -> list[str]:
    """The coefficients of these variables' terms, except a spline's, which mean nothing alone."""
    inputs = means.grid_of(fit).inputs
    return [
        fit.spec.names[column]
        for term, columns in fit.spec.term_columns().items()
        if any(name in names for factor in term for name in inputs[factor])
        and all(fit.spec.layout.widths[factor] <= 1 for factor in term)
        for column in columns
    ]


def levels_of(fit: Fit, name: str) -> list[Any] | None:
    """A factor's levels, 0 and 1 for an indicator, and None for any other number."""
    variable = fit.problem.variables[name]
    if variable.levels is not None:
        return list(variable.levels.values.tolist())
    return [0, 1] if variable.is_indicator else None


def level_counts(fit: Fit, name: str) -> dict[Any, int]:
    """The rows in each level of a factor or an indicator."""
    variable = fit.problem.variables[name]
    if variable.levels is not None:
        return dict(zip(variable.levels.values.tolist(), variable.levels.counts.tolist()))
    moments = variable.moments[0]
    ones = round(moments.mean * moments.count)
    return {0: moments.count - ones, 1: ones}


def _column(fit: Fit, name: str) -> Column:
    sample = fit.problem.visible[1]
    return sample.chunk.columns[name] if name in sample.chunk.columns else sample.values[name]


def observed(fit: Fit, name: str) -> Any:
    """A variable on the rows that a plot can show: numbers, or places among its levels."""
    column, levels = _column(fit, name), fit.problem.variables[name].levels
    if levels is None:
        return fit.problem.visible[1].used(column.floats())
    column = column.as_factor()
    assert column.levels is not None
    places = np.append(locate(column.levels, levels.values), -1)
    return places[fit.problem.visible[1].used(column.values)]


def landmarks(fit: Fit, name: str) -> list[float]:
    """A low, a middling and a high value of a number, rounded for reading."""
    variable = fit.problem.variables[name]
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


def _span(fit: Fit, name: str) -> list[float]:
    moments = fit.problem.variables[name].moments[0]
    values = np.linspace(moments.low, moments.high, _CURVE_POINTS)
    if 0 < 20 * moments.low < moments.high:  # a log bends most where an even grid is thinnest
        values = np.append(values, np.geomspace(moments.low, moments.high, _CURVE_POINTS)[1:-1])
    return list(np.unique(values).tolist())


def _can_set(fit: Fit, name: str) -> bool:
    variable = fit.problem.variables[name]
    return variable.levels is not None or len(variable.moments) == 1


def effect(fit: Fit, name: str, values: Sequence[Any] | None = None) -> Effect:
    """Over the variable's levels or its whole range, unless `values` are given."""
    if not _can_set(fit, name):
        raise NotAvailableError(f"{name} has several columns, so it has no single axis.")
    partners = dict.fromkeys(
        other for term in _terms(fit) if name in term for other in term if other != name
    )
    by = None
    groups: list[Any] = [None]
    for other in filter(lambda other: _can_set(fit, other), partners):
        settings = levels_of(fit, other) or landmarks(fit, other)
        if len(settings) <= _MOST_GROUPS:
            by, groups = other, settings
            break
    levels = levels_of(fit, name)
    values = list(values or levels or _span(fit, name))
    at = {name: values} if by is None else {by: groups, name: values}
    try:
        reference = means.reference_rows(fit, name, by, at)
    except FormulaRegError as error:
        raise NotAvailableError(
            f"{name} cannot be varied with the other variables held still: {error}"
        ) from None
    rows = np.column_stack([reference.rows, reference.offsets])
    averaged = tuple(other for other in partners if other != by)
    shaped = rows.reshape(len(groups), len(values), -1)
    return Effect(name, values, levels is not None, by, groups, averaged, shaped)


def with_noise(fit: Fit, rows: Floats, variance: float = 0.0) -> Floats:
    """The estimate, and how far chance could move it down and up, along a new first axis.

    `variance` is added to the estimate's own. An exact fit has no noise to measure, so no limits.
    """
    flat = rows.reshape(-1, rows.shape[-1])
    estimates, errors, df = means.estimate_rows(fit, flat[:, :-1])
    margins = linear.critical_t(df, ALPHA) * np.sqrt(errors**2 + variance)
    if not fit.solution.rss:
        margins[:] = np.nan
    estimates += flat[:, -1]
    limits = np.array([estimates, estimates - margins, estimates + margins])
    return limits.reshape(3, *rows.shape[:-1])


def with_intervals(fit: Fit, rows: Floats) -> Floats:
    """The same as confidence limits, which a penalty's bias leaves without meaning."""
    limits = with_noise(fit, rows)
    if fit.options.is_penalised:
        limits[1:] = np.nan
    return limits


def curves(fit: Fit, found: Effect) -> Floats:
    """The fitted response and its confidence limits: 3 × groups × values."""
    return with_intervals(fit, found.rows) + fit.problem.y_shift


def prediction_limits(fit: Fit, found: Effect) -> Floats | None:
    """Where a new row should fall, if the fit takes the noise to be the same for every row."""
    options = fit.options
    if options.se != "classical" or options.roles.weights or options.is_penalised or fit.effects:
        return None
    return with_noise(fit, found.rows, statistics.sigma2(fit))[1:] + fit.problem.y_shift


def differences(fit: Fit, found: Effect) -> tuple[Floats, Floats]:
    """Each later level less each earlier one, group by group: Tukey's limits, and his p-values.

    That is how the coefficients run by default, and the reverse of `contrasts`.
    """
    at = {found.name: found.values} | ({found.by: found.groups} if found.by else {})
    table = means.contrasts(fit, found.name, found.by, "tukey", at, None, "equal", ALPHA)
    return -table[["estimate", "upper", "lower"]].to_numpy(), table["p"].to_numpy()


def stands_alone(fit: Fit, found: Effect) -> bool:
    """Whether nothing else is held still, so that the curves pass through the data as they are."""
    others = set(means.grid_of(fit).variables) - {found.name, found.by}
    return not (others or fit.effects or (found.by and levels_of(fit, found.by) is None))


def partial_residuals(fit: Fit, found: Effect, fitted: Floats) -> tuple[Floats, Floats, Ints]:
    """Each row's place along the variable, its residual added to its curve, and its group."""
    x = observed(fit, found.name)
    group = np.zeros(len(x), np.intp)
    if found.by is not None and levels_of(fit, found.by) is not None:
        group = observed(fit, found.by).astype(np.intp)
    elif found.by is not None:
        marks = np.array(found.groups)
        group = np.searchsorted((marks[1:] + marks[:-1]) / 2, observed(fit, found.by))
    if stands_alone(fit, found):
        return x, fit.fitted_values + fit.residuals, group
    places = np.arange(len(found.values)) if found.is_factor else found.values
    y = np.full(len(x), np.nan)
    for index, curve in enumerate(fitted):
        own = group == index if len(fitted) > 1 else slice(None)
        y[own] = np.interp(x[own], places, curve, left=np.nan)
    return x, y + fit.residuals, group
