"""The model's assumptions, each with a verdict that weighs a departure's size and its evidence."""

from dataclasses import replace

import pandas as pd

from formulareg.diagnostics.checks.collinearity import collinearity
from formulareg.diagnostics.checks.independence import independence
from formulareg.diagnostics.checks.linearity import linearity
from formulareg.diagnostics.checks.outcome import censoring
from formulareg.diagnostics.checks.residuals import Residuals, obstacle
from formulareg.diagnostics.checks.tails import normality, outliers
from formulareg.diagnostics.checks.variance import constant_variance
from formulareg.diagnostics.checks.verdicts import (
    FLAGGED,
    NOT_CHECKED,
    OK,
    Check,
    Label,
    not_checked,
)
from formulareg.diagnostics.refit import unweighted
from formulareg.estimate import Estimate

NAMES = (
    "linearity",
    "constant variance",
    "normality",
    "independence",
    "outliers",
    "collinearity",
    "censoring",
)
COLUMNS = ("statistic", "measure", "p", "verdict", "finding", "remedy")
# With fewer residual degrees of freedom a check misses nearly every fault, so it cannot say "ok".
_FEWEST_FOR_OK = {
    "linearity": 10,
    "constant variance": 20,
    "normality": 20,
    "independence": 20,
    "outliers": 10,
    "censoring": 20,
}
# The checks that a log can mend, each with its statistic in a faultless model.
_FAULTLESS = {"linearity": 0.0, "constant variance": 1.0, "normality": 0.0}


def checks(fit: Estimate) -> pd.DataFrame:
    """A row for each of `NAMES`, with the `COLUMNS`."""
    found = run_checks(fit).values()
    return pd.DataFrame({name: [getattr(c, name) for c in found] for name in COLUMNS}, list(NAMES))


def run_checks(fit: Estimate, label: Label = str) -> dict[str, Check]:
    """`label` words a variable's name in a finding. A remedy is code, and keeps the name."""
    if fit.data.preview is None:
        fit.data.dataset.whole("checks()")
    is_counted, fit = fit.data.weighting == "frequency", unweighted(fit, "checks()")
    # A penalty leaves signal in the residuals, so least squares is judged without it.
    is_shrunk = fit.squares is not None and fit.is_penalised
    plain = fit.require_refits("checks()").without_penalty(fit.data) if is_shrunk else fit
    found = _of_residuals(plain, label)
    if is_counted:
        found["independence"] = not_checked("Counted rows do not show the observations' order.")
    found["collinearity"] = collinearity(fit, label)
    for name, check in found.items():
        needs_plain = "influence()" in check.remedy or (
            not fit.is_linear and ('"absolute"' in check.remedy or '"HC3"' in check.remedy)
        )
        if is_shrunk and needs_plain:
            found[name] = replace(check, remedy=f"Fit without the penalty for this. {check.remedy}")
    return {name: found[name] for name in NAMES}


def _of_residuals(fit: Estimate, label: Label) -> dict[str, Check]:
    if reason := obstacle(fit):
        return dict.fromkeys(_FEWEST_FOR_OK, not_checked(reason))
    residuals = Residuals(fit)
    found = _of_scale(residuals, label)
    found |= {"independence": independence(residuals), "censoring": censoring(residuals.outcome)}
    if found["censoring"].verdict not in FLAGGED:  # no scale takes a pile apart
        found = _with_log_advice(residuals, found)
    for name, check in found.items():
        if check.verdict == OK and residuals.df < _FEWEST_FOR_OK[name]:
            found[name] = not_checked("There are too few rows to show any but a gross fault.")
        elif check.verdict != NOT_CHECKED and residuals.count < fit.data.nobs:
            note = f" (in a random sample of {residuals.count:,} of the {fit.data.nobs:,} rows)."
            found[name] = replace(check, finding=check.finding[:-1] + note)
    return found


def _of_scale(residuals: Residuals, label: Label) -> dict[str, Check]:
    """The checks that depend on the scale on which the outcome is modelled."""
    variance, spreads = constant_variance(residuals, label)
    return {
        "linearity": linearity(residuals, label),
        "constant variance": variance,
        "normality": normality(residuals, spreads),
        "outliers": outliers(residuals, spreads),
    }


def _with_log_advice(residuals: Residuals, found: dict[str, Check]) -> dict[str, Check]:
    """A log is tried before it is advised. It must clear a fault or halve it, and add none."""
    faults = {name for name in _FAULTLESS if found[name].verdict in FLAGGED}
    logged = residuals.of_log() if faults else None
    if logged is None:
        return found
    trial = _of_scale(logged, str)
    if any(trial[name].verdict in FLAGGED for name in _FAULTLESS.keys() - faults):
        return found
    advice = f"Model log({residuals.outcome.response.name}), which lessens this here. Or else "
    for name in faults:
        before, after = (each[name].statistic - _FAULTLESS[name] for each in (found, trial))
        if after < (before / 2 if trial[name].verdict in FLAGGED else before):
            remedy = found[name].remedy
            found[name] = replace(found[name], remedy=advice + remedy[0].lower() + remedy[1:])
    return found
