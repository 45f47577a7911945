"""The model's assumptions, each with a verdict that weighs a departure's size and its evidence."""

from dataclasses import replace

import pandas as pd

from formulareg.inference.checks.collinearity import collinearity
from formulareg.inference.checks.independence import independence
from formulareg.inference.checks.linearity import linearity
from formulareg.inference.checks.residuals import Residuals, obstacle
from formulareg.inference.checks.tails import normality, outliers
from formulareg.inference.checks.variance import constant_variance
from formulareg.inference.checks.verdicts import NOT_CHECKED, Check, Label, not_checked
from formulareg.inference.refit import least_squares
from formulareg.models.fitted import Fit

NAMES = ("linearity", "constant variance", "normality", "independence", "outliers", "collinearity")
COLUMNS = ("statistic", "measure", "p", "verdict", "finding", "remedy")


def checks(fit: Fit, label: Label = str) -> pd.DataFrame:
    """A row for each of `NAMES`, with the `COLUMNS`. The remedy is empty if none is needed.

    `label` words a variable's name in a finding. A remedy is code, and keeps the name.
    """
    if fit.problem.census is None or fit.problem.census.preview is None:
        fit.problem.dataset.whole("checks()")
    # A penalty leaves signal in the residuals, so least squares is judged without it.
    is_shrunk = fit.options.loss == "squared" and fit.options.is_penalised
    found = [
        *_of_residuals(least_squares(fit) if is_shrunk else fit, label),
        collinearity(fit, label),
    ]
    place = NAMES.index("outliers")
    if is_shrunk and (remedy := found[place].remedy):
        found[place] = replace(found[place], remedy=f"Fit without the penalty for this. {remedy}")
    return pd.DataFrame({name: [getattr(c, name) for c in found] for name in COLUMNS}, list(NAMES))


def _of_residuals(fit: Fit, label: Label) -> list[Check]:
    if reason := obstacle(fit):
        return [not_checked(reason)] * 5
    residuals = Residuals(fit)
    variance, spreads = constant_variance(residuals, label)
    found = [
        linearity(residuals, label),
        variance,
        normality(residuals, spreads),
        independence(residuals),
        outliers(residuals, spreads),
    ]
    if residuals.count == fit.problem.nobs:
        return found
    note = f" (in a random sample of {residuals.count:,} of the {fit.problem.nobs:,} rows)."
    return [
        check if check.verdict == NOT_CHECKED else replace(check, finding=check.finding[:-1] + note)
        for check in found
    ]
