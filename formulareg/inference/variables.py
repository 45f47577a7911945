"""A fit's variables: which they are, the values that they take, and how they act together."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, norm
from formulareg.design.absorbed import effect_codes
from formulareg.errors import FormulaRegError, NotAvailableError, suggestion
from formulareg.estimate import Estimate
from formulareg.formula.levels import locate
from formulareg.inference import anova
from formulareg.inference.nesting import nests
from formulareg.inference.reference_grid import grid_of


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
    inputs, known, factors = grid_of(fit.data).inputs, predictors(fit), fit.spec.recipe.factors
    found: list[str] = []
    for name in names if pd.api.types.is_list_like(names) else [names]:
        own = [name] if name in known else list(inputs.get(str(name), ()))
        own = own or [v for v in known if v in inputs and name in factors[v].program.columns]
        if not own or not set(own) <= set(known):
            raise FormulaRegError(
                f"{name!r} is not a predictor in the model. {suggestion(name, known)}"
            )
        found += own
    return list(dict.fromkeys(found))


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


def observed(fit: Estimate, name: str) -> Any:
    """A variable on the rows that a plot can show: numbers, or places among its levels."""
    sample, variable = fit.data.visible[1], fit.data.variables[name]
    column = sample.chunk.columns.get(name) or sample.values[name]
    if (levels := variable.levels) is None:
        values = sample.used(column.floats())
        return np.sign(values - variable.moments[0].low) if variable.two_values else values
    column = column.as_factor()
    assert column.levels is not None
    places = np.append(locate(variable.shown(column.levels), levels.values), -1)
    return places[sample.used(column.values)]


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


def can_set(fit: Estimate, name: str) -> bool:
    variable = fit.data.variables[name]
    return variable.levels is not None or len(variable.moments) == 1


def nested_pairs(fit: Estimate, name: str) -> tuple[tuple[str, str], ...]:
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
    apart = {name, *itertools.chain(*nested_pairs(fit, name))}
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


def can_move(fit: Estimate, name: str, by: str | None) -> bool:
    """A row cannot move to another arm and keep its unit, so nested levels count equally."""
    return not nested_pairs(fit, name) and (by is None or not nested_pairs(fit, by))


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


def observed_outcome(fit: Estimate) -> Floats:
    """On the rows that a plot can show, and on the scale of the fitted values."""
    if fit.distribution is None:
        return fit.fitted_values + fit.residuals
    sample = fit.data.visible[1]
    return fit.distribution.family.observed(sample.used(sample.outcome))
