"""The checks of a fit with random effects or repeated measures."""

from formulareg.diagnostics.checks.mixed.between import within_and_between
from formulareg.diagnostics.checks.mixed.covariance import independence, random_slopes
from formulareg.diagnostics.checks.mixed.dropout import dropout
from formulareg.diagnostics.checks.mixed.groups import few_groups, group_effects
from formulareg.diagnostics.checks.mixed.residuals import MixedResiduals
from formulareg.diagnostics.checks.mixed.score import Scorer
from formulareg.diagnostics.checks.verdicts import Check, Label
from formulareg.estimate import Estimate

__all__ = ["OF_ROWS", "MixedResiduals", "of_groups", "of_rows"]

OF_ROWS = ("independence", "random slopes", "within and between")


def of_rows(residuals: MixedResiduals, label: Label) -> dict[str, Check]:
    """Those that need every row of a group."""
    repeated = residuals.fit.data.roles.repeated
    scorer = Scorer(residuals.rows, repeated.structure if repeated else None)
    checks = (
        independence(residuals, scorer, label),
        random_slopes(residuals, scorer, label),
        within_and_between(residuals, label),
    )
    found = dict(zip(OF_ROWS, checks))
    if residuals.schedule is not None:
        found["drop-out"] = dropout(residuals, residuals.schedule, label)
    return found


def of_groups(fit: Estimate, label: Label, discreet: bool) -> dict[str, Check]:
    """Those that need no rows, and so serve a stream too."""
    found = {"group effects": group_effects(fit, label, discreet)} if fit.data.roles.random else {}
    return found | {"groups": few_groups(fit, label)}
