"""Whether each coefficient's conclusion survives other errors, another loss, and every deletion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.diagnostics.conclusions import Conclusion, Targets, conclusions
from formulareg.diagnostics.refit import by_observation, refit
from formulareg.diagnostics.threats import Threat, threats
from formulareg.errors import FormulaRegError, without_warnings
from formulareg.estimate import Fit
from formulareg.estimators.options import NeweyWest
from formulareg.inference import linear
from formulareg.inference.covariance.sandwich import cautious_se, covariance

HOLDS, PARTLY, CHANGES, NOT_TESTED = "holds", "holds where tried", "changes", "not tested"
MAX_ABSOLUTE_COLUMNS, MAX_ABSOLUTE_WORK = 300, 5e8  # rows × columns²


@dataclass(frozen=True)
class _Scenario:
    """Conclusions for every target, or a note that says why there are none."""

    name: str
    found: list[Conclusion] | None = None
    note: str = ""


def sensitivity(fit: Fit, alpha: float = 0.05) -> pd.DataFrame:
    """By coefficient: `estimate` and `p`, and both again under each scenario.

    Those are `robust_`, `absolute_` and `left_out_`, where `left_out` is the label of the row or
    cluster that most threatens the conclusion. `survives` is true if the deletions were tried and
    no scenario changed anything; `changed_by` names those that did, and `note` what was not tried.
    """
    return examine(fit, Targets.coefficients(fit), [], alpha, discreet=False)


def examine(
    fit: Fit, targets: Targets, names: Sequence[str], alpha: float, discreet: bool
) -> pd.DataFrame:
    """The same table, with a row for each of the targets' differences too, under these `names`.

    If `discreet`, its words name a cluster only by a label that the model itself holds.
    """
    linear.check_alpha(alpha)
    fit.require_no_penalty("sensitivity()")
    fit.problem.whole("sensitivity()")
    fit = by_observation(fit, "sensitivity()")
    own, shown = conclusions(fit, targets), range(fit.shown.start, len(targets.families))
    columns = np.array([column for column in shown if not math.isnan(own[column].p)], np.intp)
    with without_warnings():  # they would speak of fits that the user never made
        scenarios = {"robust": _robust(fit, targets, own), "absolute": _absolute(fit, targets, own)}
        worst = threats(fit, targets, own, columns, alpha, discreet)
    rows = [_row(own[column], column, scenarios, worst.get(column), alpha) for column in shown]
    frame = pd.DataFrame(
        rows, [*fit.names, *names], list(_row(Conclusion(), 0, scenarios, None, alpha))
    )
    frame["left_out"] = pd.Series([row["left_out"] for row in rows], frame.index, dtype=object)
    return frame


def _row(
    own: Conclusion,
    column: int,
    scenarios: dict[str, _Scenario],
    threat: Threat | None,
    alpha: float,
) -> dict[str, Any]:
    row: dict[str, Any] = {"estimate": own.estimate, "p": own.adjusted_p}
    changes, notes = [], []
    for prefix, scenario in scenarios.items():
        after = Conclusion() if scenario.found is None else scenario.found[column]
        row |= {f"{prefix}_estimate": after.estimate, f"{prefix}_p": after.adjusted_p}
        if math.isnan(after.p):
            notes.append(scenario.note or f"there is no p-value under {scenario.name}")
        elif (change := own.change(after, alpha)) is not None:
            changes.append(scenario.name + change)
    is_complete = not notes
    if threat is None:
        threat, changes = Threat(), []
        notes = ["aliased" if math.isnan(own.estimate) else "the fit gives no p-value"]
    if threat.change is not None:
        changes.append(f"leaving out {threat.phrase}{threat.change}")
    verdict = HOLDS if is_complete else PARTLY
    verdict = CHANGES if changes else verdict if threat.is_settled else NOT_TESTED
    return row | {
        "left_out": threat.label,
        "left_out_estimate": threat.after.estimate,
        "left_out_p": threat.after.adjusted_p,
        "survives": verdict in (HOLDS, PARTLY),
        "changed_by": "; ".join(changes),
        "note": "; ".join(filter(None, [*notes, threat.note])),
        "verdict": verdict,
    }


def _robust(fit: Fit, targets: Targets, own: list[Conclusion]) -> _Scenario:
    """The most cautious errors of the fit's own family. A fit that has them is its own scenario."""
    options = fit.options
    se = "jackknife" if options.roles.cluster or options.has_own_df else cautious_se(fit)
    is_own = not (options.is_least_squares or options.roles.cluster)
    if is_own or se == options.se or isinstance(options.se, NeweyWest):
        return _Scenario("the fit's own errors", own)
    name = f"robust errors ({se})"
    try:
        errors = covariance(fit.problem, fit.solution, fit.estimate, se)
    except FormulaRegError:
        return _Scenario(name, None, "the jackknife was not tried on a design this large")
    return _Scenario(name, conclusions(replace(fit, covariance=errors), targets))


def _absolute(fit: Fit, targets: Targets, own: list[Conclusion]) -> _Scenario:
    name, options, width = "absolute loss", fit.options, len(fit.spec.names)
    if options.loss == "absolute":
        return _Scenario(name, own)
    if fit.effects:
        return _Scenario(name, None, "absolute loss cannot be used with absorb=")
    if width > MAX_ABSOLUTE_COLUMNS or fit.problem.nobs * width**2 > MAX_ABSOLUTE_WORK:
        return _Scenario(name, None, "absolute loss was not tried on a design this large")
    se = options.se if isinstance(options.se, NeweyWest) else "kernel"
    options = replace(
        options, loss="absolute", solver=None, se="jackknife" if options.roles.cluster else se
    )
    try:
        median = refit(replace(fit.problem, options=options))
    except FormulaRegError as error:
        return _Scenario(name, None, f"absolute loss failed: {error}")
    if median.solution.ties:
        note = "absolute loss has no valid test for a two-valued or coarse outcome"
        return _Scenario(name, None, note)
    return _Scenario(name, conclusions(median, targets))
