"""The coefficients with their errors, tests and intervals."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Mask
from formulareg.errors import FormulaRegError, check_choice, listing
from formulareg.estimate import Estimate
from formulareg.formula.combinations import evaluated
from formulareg.formula.constraints import parse_constraints
from formulareg.inference import aliasing, differences, likelihood_ratio, linear, wald
from formulareg.inference.differences import Differences
from formulareg.inference.quantities import is_linear_in_coefficients
from formulareg.inference.rubin import combined


def linearised(fit: Estimate) -> linear.Linearised:
    own, shown = fit.coefficients, fit.shown
    return linear.Linearised(own.values[shown], own.root[shown], ~aliasing.is_lost(fit)[shown])


def estimates(fit: Estimate) -> Floats:
    values, _, is_known = linearised(fit)
    return np.where(is_known, values, np.nan)


def errors(fit: Estimate) -> Floats:
    _, root, is_known = linearised(fit)
    return np.where(is_known, linear.errors_of(fit.covariance, root), np.nan)


def is_dropped(fit: Estimate) -> Mask:
    """Which of the reported coefficients the lasso has set to zero."""
    is_slope = np.arange(len(fit.spec.names)) >= fit.spec.recipe.intercept
    return (is_slope & (fit.coefficients.values == 0) & bool(fit.lasso))[fit.shown]


def tests(fit: Estimate) -> Differences:
    """Of each against zero."""
    return Differences.of(fit, linearised(fit))


def degrees_of_freedom(fit: Estimate) -> Floats:
    """NaN where there is no standard error."""
    return tests(fit).df


def t_values(fit: Estimate) -> Floats:
    fit.require_no_penalty("tvalues")
    return linear.t_values(estimates(fit), errors(fit))


def p_values(fit: Estimate) -> Floats:
    fit.require_no_penalty("pvalues")
    found = tests(fit)
    return linear.two_sided_p(found.t, found.df)


def intervals(fit: Estimate, alpha: float) -> Floats:
    fit.require_no_penalty("conf_int")
    found = tests(fit)
    return found.limits(linear.critical_t(found.df, alpha)).T


def profile_intervals(fit: Estimate, alpha: float) -> Floats:
    """A coefficient with no finite estimate still has one finite limit."""
    likelihood_ratio.require_likelihood(fit, 'conf_int(method="profile")')
    linear.check_alpha(alpha)
    own, is_lost = fit.coefficients, aliasing.is_lost(fit)
    ends = [
        (np.nan, np.nan)
        if i in own.aliased
        else likelihood_ratio.profile(fit, i, value, None if is_lost[i] else own.root[i], alpha)
        for i, value in enumerate(own.values.tolist())
    ]
    return np.reshape(ends, (-1, 2))[fit.shown]


def covariance_matrix(fit: Estimate) -> Floats:
    matrix = linear.covariance_of(fit.covariance, fit.coefficients.root[fit.shown])
    unknown = np.isnan(errors(fit))
    matrix[unknown] = matrix[:, unknown] = np.nan
    return matrix


def table(fit: Estimate, alpha: float = 0.05) -> pd.DataFrame:
    """A penalised fit has no tests or intervals, so those columns are left out."""
    found, every = tests(fit), [own.data for own in fit.each]  # imputations differ in their spreads
    spreads = sum(own.spreads[fit.shown] for own in every)
    outcome = sum(own.response_sd for own in every) if is_linear_in_coefficients(fit) else np.nan
    standardised = found.estimates * np.where(spreads > 0, spreads, np.nan) / outcome
    columns = {"estimate": found.estimates, "se": found.errors}
    if fit.is_penalised:
        return pd.DataFrame(columns | {"std_estimate": standardised}, fit.names)
    lower, upper = found.limits(linear.critical_t(found.df, alpha))
    t, p = linear.t_values(found.estimates, found.errors), linear.two_sided_p(found.t, found.df)
    columns |= {"lower": lower, "upper": upper, "t": t, "p": p, "std_estimate": standardised}
    return pd.DataFrame(columns | {"df": found.df}, fit.names)


def steps_table(fit: Estimate, solver: object, count: int) -> pd.DataFrame:
    route, steps = fit.require_refits("steps()").steps(solver, count)
    values = fit.data.unshifted(route.T, fit.coefficients.constant)
    values[fit.coefficients.aliased] = np.nan
    return pd.DataFrame(values[fit.shown].T, pd.Index(steps, name="step"), fit.names)


def path_table(fit: Estimate) -> pd.DataFrame:
    path = fit.path()
    values = [path.df - bool(fit.effects), path.errors, path.coefficients[:, fit.shown]]
    index = pd.Index(path.strengths, name=next(iter(fit.strengths)), copy=True)
    return pd.DataFrame(np.column_stack(values), index, ["df", "cv_error", *fit.names])


def combinations(
    fit: Estimate, texts: Any, margin: float, alternative: str, alpha: float
) -> pd.DataFrame:
    """A row for each function of the coefficients, by the delta method."""
    fit.require_no_penalty("estimate()")
    linear.check_margin(margin)
    if not isinstance(texts, Mapping):
        texts = {str(own): own for own in (texts if isinstance(texts, list | tuple) else [texts])}
    if not texts:
        raise FormulaRegError('estimate() needs a combination, such as "a + b".')
    found = Differences.of(fit, combined(fit, [_evaluated(f, texts.values()) for f in fit.each]))
    t, df = found.t_against(margin), found.df
    p, critical, opening = linear.tested_against(t, df, alternative, alpha)
    rows = np.vstack([found.estimates, found.errors, found.limits(critical) + opening, p, df])
    return differences.table(fit, rows, pd.Index([*texts]))


def _evaluated(fit: Estimate, texts: Iterable[str]) -> linear.Linearised:
    (values, root, is_known), found = linearised(fit), []
    for text in texts:
        value, gradient, places = evaluated(text, fit.names, values)
        if lost := [fit.names[place] for place in places if not is_known[place]]:
            raise FormulaRegError(
                f"{listing(lost)} is aliased or not finite, and has no estimate. See effect() and "
                "contrasts(), which give what the data can determine."
            )
        if not np.isfinite([value, *gradient]).all():
            raise FormulaRegError(
                f"{text!r} has no finite value at the estimates. Check its logarithms, roots and "
                "divisors against `params`."
            )
        found.append((value, gradient @ root, True))
    return linear.Linearised(*map(np.array, zip(*found)))


def test(fit: Estimate, hypothesis: str, method: str = "wald") -> wald.Wald:
    check_choice("method", method, ("wald", "lr"))
    fit.require_no_penalty("test()")
    given, values = parse_constraints(hypothesis, fit.names)
    constraints = np.zeros((len(given), len(fit.spec.names)))
    constraints[:, fit.shown] = given
    if involved := [fit.spec.names[i] for i in fit.coefficients.aliased if constraints[:, i].any()]:
        raise FormulaRegError(
            f"{listing(involved)} is aliased and has no estimate. Test the others."
        )
    if np.linalg.matrix_rank(
        np.column_stack([given, values / (np.abs(values).max() or 1.0)])
    ) > np.linalg.matrix_rank(given):
        raise FormulaRegError(f"the constraints in {hypothesis!r} contradict each other. Drop one.")
    finite = aliasing.estimable_part(fit, constraints) if fit.coefficients.unbounded.size else None
    if method == "lr":
        likelihood_ratio.require_likelihood(fit, 'test(method="lr")')
        directions = wald.standardised(fit, constraints if finite is None else finite)[0]
        ratio = likelihood_ratio.deviance(fit, constraints, values)
        return likelihood_ratio.test(fit, ratio, int(np.linalg.matrix_rank(given)), directions)
    if finite is not None and len(finite) < len(constraints):
        raise FormulaRegError(
            f"{hypothesis!r} is about a coefficient with no finite estimate, which Wald's test "
            'needs. Use method="lr".'
        )
    return wald.test(fit.covariance, *wald.standardised(fit, constraints, values))
