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
from formulareg.inference import aliasing, likelihood_ratio, linear, wald
from formulareg.inference.differences import Differences
from formulareg.inference.quantities import is_linear_in_coefficients
from formulareg.inference.rubin import combined


def _reported(fit: Estimate, values: Floats) -> Floats:
    values[aliasing.is_lost(fit)] = np.nan
    return values[fit.shown]


def estimates(fit: Estimate) -> Floats:
    return _reported(fit, fit.coefficients.values.copy())


def errors(fit: Estimate) -> Floats:
    return _reported(fit, linear.errors_of(fit.covariance, fit.coefficients.root))


def is_dropped(fit: Estimate) -> Mask:
    """Which of the reported coefficients the lasso has set to zero."""
    is_slope = np.arange(len(fit.spec.names)) >= fit.spec.recipe.intercept
    return (is_slope & (fit.coefficients.values == 0) & bool(fit.lasso))[fit.shown]


def tests(fit: Estimate) -> Differences:
    """Of each against zero."""
    values, root = estimates(fit), fit.coefficients.root[fit.shown]
    return Differences.of(fit, linear.Linearised(values, root, ~np.isnan(values)))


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
    columns = {"estimate": estimates(fit), "se": errors(fit)}
    if not fit.is_penalised:
        found, t = tests(fit), linear.t_values(*columns.values())
        lower, upper = found.limits(linear.critical_t(df := found.df, alpha))
        columns |= {"lower": lower, "upper": upper, "t": t, "p": linear.two_sided_p(found.t, df)}
    spreads = fit.data.spreads[fit.shown]
    outcome = fit.data.response_sd if is_linear_in_coefficients(fit) else np.nan
    columns["std_estimate"] = columns["estimate"] * np.where(spreads > 0, spreads, np.nan) / outcome
    if not fit.is_penalised:
        columns["df"] = df
    return pd.DataFrame(columns, fit.names)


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
    each = [_linearised(own, texts.values()) for own in fit.each]
    found = Differences.of(fit, combined(fit, each))
    values, errors, df = found.estimates, found.errors, found.df
    p, critical, opening = linear.tested_against(found.t_against(margin), df, alternative, alpha)
    limits = found.limits(critical) + opening
    more = {"df": df} if fit.covariance.has_own_df else {}
    return linear.interval_table(values, errors, limits, pd.Index([*texts]), p=p, **more)


def _linearised(fit: Estimate, texts: Iterable[str]) -> linear.Linearised:
    own, is_lost, found = fit.coefficients, aliasing.is_lost(fit)[fit.shown], []
    for text in texts:
        value, gradient, places = evaluated(text, fit.names, own.values[fit.shown])
        if lost := [fit.names[place] for place in places if is_lost[place]]:
            raise FormulaRegError(
                f"{listing(lost)} is aliased or not finite, and has no estimate. See effect() and "
                "contrasts(), which give what the data can determine."
            )
        if not np.isfinite([value, *gradient]).all():
            raise FormulaRegError(
                f"{text!r} has no finite value at the estimates. Check its logarithms, roots and "
                "divisors against `params`."
            )
        found.append((value, gradient @ own.root[fit.shown], True))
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
