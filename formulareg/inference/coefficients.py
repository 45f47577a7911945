"""The coefficients with their errors, tests and intervals."""

import numpy as np
import pandas as pd

from formulareg.arrays import Floats
from formulareg.errors import FormulaRegError, listing
from formulareg.estimate import Fit
from formulareg.formula.constraints import parse_constraints
from formulareg.inference import linear, wald
from formulareg.inference.statistics import response_sd


def _reported(fit: Fit, values: Floats) -> Floats:
    if len(fit.estimate.aliased):
        values[fit.estimate.aliased] = np.nan
    return values[fit.shown]


def estimates(fit: Fit) -> Floats:
    return _reported(fit, fit.estimate.coefficients.copy())


def errors(fit: Fit) -> Floats:
    return _reported(fit, linear.errors_of(fit.covariance, fit.estimate.natural_root))


def degrees_of_freedom(fit: Fit) -> Floats:
    """NaN where there is no standard error."""
    df = linear.df_of(fit.covariance, fit.estimate.natural_root[fit.shown])
    return np.where(np.isnan(errors(fit)), np.nan, df)


def t_values(fit: Fit) -> Floats:
    fit.require_no_penalty("tvalues")
    return linear.t_values(estimates(fit), errors(fit))


def p_values(fit: Fit) -> Floats:
    fit.require_no_penalty("pvalues")
    return linear.two_sided_p(t_values(fit), degrees_of_freedom(fit))


def intervals(fit: Fit, alpha: float) -> Floats:
    fit.require_no_penalty("conf_int")
    margins = linear.critical_t(degrees_of_freedom(fit), alpha) * errors(fit)
    return estimates(fit)[:, None] + np.outer(margins, [-1, 1])


def covariance_matrix(fit: Fit) -> Floats:
    root, meat = fit.estimate.natural_root, fit.covariance.meat
    matrix = fit.covariance.scale * (root @ root.T if meat is None else root @ meat @ root.T)
    matrix = ((matrix + matrix.T) / 2)[fit.shown, fit.shown]
    unknown = np.isnan(errors(fit))
    matrix[unknown] = matrix[:, unknown] = np.nan
    return matrix


def table(fit: Fit, alpha: float = 0.05) -> pd.DataFrame:
    """A penalised fit has no tests or intervals, so those columns are left out."""
    columns = {"estimate": estimates(fit), "se": errors(fit)}
    if not fit.options.is_penalised:
        df, t = degrees_of_freedom(fit), linear.t_values(*columns.values())
        margins = linear.critical_t(df, alpha) * columns["se"]
        columns |= {"lower": columns["estimate"] - margins, "upper": columns["estimate"] + margins}
        columns |= {"t": t, "p": linear.two_sided_p(t, df)}
    spreads = fit.problem.spreads[fit.shown]
    columns["std_estimate"] = (
        columns["estimate"] * np.where(spreads > 0, spreads, np.nan) / response_sd(fit)
    )
    if not fit.options.is_penalised:
        columns["df"] = df
    return pd.DataFrame(columns, fit.names)


def path_table(fit: Fit) -> pd.DataFrame:
    path = fit.ridge_path()
    values = [path.df - bool(fit.effects), path.errors, path.coefficients[:, fit.shown]]
    index = pd.Index(path.strengths, name="ridge", copy=True)
    return pd.DataFrame(np.column_stack(values), index, ["df", "cv_error", *fit.names])


def test(fit: Fit, hypothesis: str) -> wald.Wald:
    fit.require_no_penalty("test()")
    given, values = parse_constraints(hypothesis, fit.names)
    constraints = np.zeros((len(given), len(fit.spec.names)))
    constraints[:, fit.shown] = given
    if involved := [fit.spec.names[i] for i in fit.estimate.aliased if constraints[:, i].any()]:
        raise FormulaRegError(
            f"{listing(involved)} is aliased and has no estimate. Test the others."
        )
    if np.linalg.matrix_rank(
        np.column_stack([given, values / (np.abs(values).max() or 1.0)])
    ) > np.linalg.matrix_rank(given):
        raise FormulaRegError(f"the constraints in {hypothesis!r} contradict each other. Drop one.")
    return wald.test(fit.covariance, *wald.standardised(fit, constraints, values))
