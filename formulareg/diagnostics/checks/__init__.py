"""The model's assumptions, each with a verdict that weighs a departure's size and its evidence."""

from dataclasses import replace

import pandas as pd

from formulareg.design.instruments import reduced_form
from formulareg.diagnostics.checks import advice, instruments
from formulareg.diagnostics.checks.collinearity import collinearity
from formulareg.diagnostics.checks.distribution import distribution
from formulareg.diagnostics.checks.events import events
from formulareg.diagnostics.checks.independence import independence
from formulareg.diagnostics.checks.linearity import linearity
from formulareg.diagnostics.checks.mixed.between import within_and_between
from formulareg.diagnostics.checks.mixed.covariance import independence_within, random_slopes
from formulareg.diagnostics.checks.mixed.dropout import dropout
from formulareg.diagnostics.checks.mixed.groups import few_groups, group_effects
from formulareg.diagnostics.checks.mixed.residuals import MixedResiduals
from formulareg.diagnostics.checks.piles import censoring
from formulareg.diagnostics.checks.residuals import FamilyResiduals, Residuals, obstacle
from formulareg.diagnostics.checks.spread import spread
from formulareg.diagnostics.checks.tails import deleted_rows, improbable_rows, normality, outliers
from formulareg.diagnostics.checks.variance import constant_variance
from formulareg.diagnostics.checks.verdicts import NOT_CHECKED, OK, Check, Label, not_checked
from formulareg.diagnostics.mixed_rows import has_groups
from formulareg.diagnostics.refit import by_rows, unweighted
from formulareg.errors import ConvergenceError
from formulareg.estimate import Estimate

NAMES = (
    *("linearity", "constant variance", "normality", "independence", "outliers"),
    *("collinearity", "censoring"),
)
_OF_GROUPS = ("random slopes", "within and between")
# A family's spread need not be constant, nor its shape normal.
_FAMILY_NAMES = {"constant variance": "spread", "normality": "distribution"}
COLUMNS = ("statistic", "measure", "p", "verdict", "finding", "remedy")
# With fewer residual degrees of freedom a check misses nearly every fault, so it cannot say "ok".
_FEWEST_FOR_OK, _FEWER_FOR_OK = 20, {"linearity": 10, "outliers": 10}
# The checks that a log can mend, each with its statistic in a faultless model.
_FAULTLESS = {"linearity": 0.0, "constant variance": 1.0, "normality": 0.0}


def checks(fit: Estimate) -> pd.DataFrame:
    """A row for each check, with the `COLUMNS`."""
    found = run_checks(fit)
    columns = {name: [getattr(check, name) for check in found.values()] for name in COLUMNS}
    return pd.DataFrame(columns, list(found))


def run_checks(fit: Estimate, label: Label = str, discreet: bool = False) -> dict[str, Check]:
    """`label` words a variable's name in a finding. A remedy is code, and keeps the name.

    If `discreet`, no finding gives the label of a group that may be a person.
    """
    if fit.data.preview is None:
        fit.data.dataset.whole("checks()")
    if fit.stages is not None:
        found = run_checks(judged(fit, "checks()"), label, discreet)
        return instruments.checks(fit, found, label)
    is_counted, errors = fit.data.weighting == "frequency", fit.covariance
    fit = judged(fit, "checks()")
    if fit.covariance.is_robust and not errors.is_robust:  # a stand-in's allow for nothing
        fit = replace(fit, covariance=errors)
    # A penalty leaves signal in the residuals, so the model is judged without it.
    found = (_without_penalty if is_judged_unpenalised(fit) else _of_residuals)(fit, label)
    if is_counted:
        found["independence"] = not_checked("Counted rows do not show the observations' order.")
    found["collinearity"] = collinearity(fit, label)
    names = _FAMILY_NAMES if fit.distribution else {}
    found = {names.get(name, name): found.pop(name) for name in NAMES} | found
    if fit.distribution and (fit.distribution.family.is_discrete or fit.spec.recipe.form):
        found["events"] = events(fit, fit.distribution, label)
    if has_groups(fit) and fit.data.roles.random:
        found["group effects"] = group_effects(fit, label, discreet)
    if has_groups(fit):
        found["groups"] = few_groups(fit, label)
    return found


def judged(fit: Estimate, purpose: str) -> Estimate:
    """The fit whose residuals the checks look at, but for any penalty."""
    if fit.stages is not None:
        if reduced_form not in fit.kept:
            dataset = reduced_form(fit.data, fit.stages.endogenous)
            fit.kept[reduced_form] = fit.require_refits(purpose).refit(dataset)
        fit = fit.kept[reduced_form]
    return by_rows(unweighted(fit, purpose), purpose)


def is_judged_unpenalised(fit: Estimate) -> bool:
    return fit.is_penalised and (fit.squares is not None or fit.distribution is not None)


def _without_penalty(fit: Estimate, label: Label) -> dict[str, Check]:
    try:
        plain = fit.require_refits("checks()").without_penalty(fit.data)
    except ConvergenceError:
        reason = "Without its penalty the model has no finite fit, whose residuals could be judged."
        return dict.fromkeys(NAMES, not_checked(reason))
    if fit.distribution is not None:  # the errors say what is allowed for
        plain = replace(plain, covariance=fit.covariance)
    found = _of_residuals(plain, label)
    refused = {"influence"} if fit.is_linear else {"influence", "loss", "se"}
    for name, check in found.items():
        if refused & check.remedies.keys():
            found[name] = _preferring(check, penalty="Fit without the penalty for this.")
    return found


def _of_residuals(fit: Estimate, label: Label) -> dict[str, Check]:
    if reason := obstacle(fit):
        return dict.fromkeys([*NAMES, *_OF_GROUPS * has_groups(fit)], not_checked(reason))
    residuals: Residuals
    if has_groups(fit):
        residuals = own = MixedResiduals(fit)
        found = {"independence": independence_within(own, label)}
        found |= zip(_OF_GROUPS, (random_slopes(own, label), within_and_between(own, label)))
        if own.schedule is not None:
            found["drop-out"] = dropout(own, own.schedule, label)
    else:
        residuals = FamilyResiduals(fit) if fit.distribution else Residuals(fit)
        found = {"independence": independence(residuals)}
    found |= _of_scale(residuals, label) | {"censoring": censoring(residuals)}
    if not found["censoring"].is_flagged:  # no scale takes a pile apart
        found = _with_log_advice(residuals, found)
    for name, check in found.items():
        # A curve in a percentile shows only in the rows beyond it.
        quantile = fit.off_median if name == "linearity" else None
        rows = residuals.df * (min(quantile, 1 - quantile) if quantile else 1)
        if check.verdict == OK and rows < _FEWER_FOR_OK.get(name, _FEWEST_FOR_OK):
            found[name] = not_checked("There are too few rows to show any but a gross fault.")
        elif check.verdict != NOT_CHECKED and residuals.count < fit.data.nobs:
            note = f" (in a random sample of {residuals.count:,} of the {fit.data.nobs:,} rows)."
            found[name] = replace(check, finding=check.finding[:-1] + note)
    return _with_family_advice(residuals, found)


def _with_family_advice(residuals: Residuals, found: dict[str, Check]) -> dict[str, Check]:
    """A discrete outcome's own family comes first: under its shape, and each fault it causes."""
    if not (remedy := advice.for_outcome(residuals.fit, residuals.outcome)[1]):
        return found
    for name in ("linearity", "constant variance", "normality", "censoring"):
        if name == "normality" or found[name].is_flagged:
            found[name] = _preferring(found[name], suited_family=remedy)
    return found


def _preferring(check: Check, **remedy: str) -> Check:
    """With another remedy before its own."""
    return replace(check, remedies={**remedy, **check.remedies})


def _of_scale(residuals: Residuals, label: Label) -> dict[str, Check]:
    """The checks that depend on the scale on which the outcome is modelled."""
    if isinstance(residuals, FamilyResiduals):
        variance, spreads = spread(residuals, label)
        shape = distribution(residuals, variance, spreads)
        wild = improbable_rows(residuals, spreads)
    else:
        variance, spreads = constant_variance(residuals, label)
        shape = normality(residuals, spreads)
        if isinstance(residuals, MixedResiduals):
            wild = deleted_rows(residuals, spreads)
        else:
            wild = outliers(residuals, spreads)
    curve = linearity(residuals, label)
    return {"linearity": curve, "constant variance": variance, "normality": shape, "outliers": wild}


def _with_log_advice(residuals: Residuals, found: dict[str, Check]) -> dict[str, Check]:
    """A log is tried before it is advised. It must clear a fault or halve it, and add none."""
    faults = {name for name in _FAULTLESS if found[name].is_flagged}
    logged = residuals.of_log() if faults else None
    if logged is None:
        return found
    trial = _of_scale(logged, str)
    if any(trial[name].is_flagged for name in _FAULTLESS.keys() - faults):
        return found
    remedy = f"Model log({residuals.outcome.response.name}), which lessens this here."
    for name in faults:
        before, after = (each[name].statistic - _FAULTLESS[name] for each in (found, trial))
        if after < (before / 2 if trial[name].is_flagged else before):
            found[name] = _preferring(found[name], log=remedy)
    return found
