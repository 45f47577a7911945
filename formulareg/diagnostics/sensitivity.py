"""Whether each coefficient's conclusion survives other errors, another loss, and every deletion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.diagnostics.conclusions import Conclusion, Targets, conclusions
from formulareg.diagnostics.mixed_rows import has_groups, mixed_rows
from formulareg.diagnostics.naming import Label
from formulareg.diagnostics.refit import by_observation, by_rows, clustered
from formulareg.diagnostics.threats import Threat, threats
from formulareg.errors import FormulaRegError, NotAvailableError, without_warnings
from formulareg.estimate import Estimate
from formulareg.inference import linear
from formulareg.inference.covariance.sandwich import cautious_se, sandwich

HOLDS, PARTLY, CHANGES, NOT_TESTED = "holds", "holds where tried", "changes", "not tested"
_ENOUGH_CLUSTERS = 10


@dataclass(frozen=True)
class _Scenario:
    """Conclusions for every target, or a note that says why there are none."""

    name: str
    found: list[Conclusion] | None = None
    note: str = ""
    applies: bool = True  # one that has no meaning for this fit leaves no gap in the evidence


def sensitivity(fit: Estimate, alpha: float = 0.05) -> pd.DataFrame:
    """By coefficient: `estimate` and `p`, and both again under each scenario.

    Those are `robust_`, `absolute_` and `left_out_`, where `left_out` is the label of the row or
    cluster that most threatens the conclusion. `survives` is true if the deletions were tried and
    no scenario changed anything; `changed_by` names those that did, and `note` what was not tried.
    """
    return examine(fit, Targets.coefficients(fit), [], alpha, None)


def examine(
    fit: Estimate, targets: Targets, names: Sequence[str], alpha: float, label: Label | None
) -> pd.DataFrame:
    """The same table, with a row for each of the targets' differences too, under these `names`.

    With a `label` it is for a reader: `left_out` is then a phrase, and no person is named.
    """
    linear.check_alpha(alpha)
    fit.require_no_penalty("sensitivity()")
    fit.data.whole("sensitivity()")
    fit = by_observation(fit, "sensitivity()")
    own, shown = conclusions(fit, targets), range(fit.shown.start, len(targets.families))
    columns = np.array([column for column in shown if not math.isnan(own[column].p)], np.intp)
    with without_warnings():  # they would speak of fits that the user never made
        scenarios = {"robust": _robust(fit, targets, own), "absolute": _absolute(fit, targets, own)}
        worst = threats(fit, targets, own, columns, alpha, label)
    if label is not None:
        scenarios = {
            key: replace(each, name=plain_name(fit, key)) for key, each in scenarios.items()
        }
        worst = {column: replace(each, label=each.phrase) for column, each in worst.items()}
    is_bounded = not fit.coefficients.unbounded.size
    lacking = {c: "aliased" for c in shown if is_bounded or c in fit.coefficients.aliased}
    rows = [
        _row(own[c], c, scenarios, worst.get(c), alpha, lacking.get(c, "no finite estimate"))
        for c in shown
    ]
    frame = pd.DataFrame(
        rows, [*fit.names, *names], list(_row(Conclusion(), 0, scenarios, None, alpha))
    )
    frame["left_out"] = pd.Series([row["left_out"] for row in rows], frame.index, dtype=object)
    return frame


def plain_name(fit: Estimate, scenario: str) -> str:
    """For a reader. Robust errors can be smaller than the fit's own, so are not called cautious."""
    if scenario == "absolute":
        return "a fit that resists outliers"
    return "a simpler fit with clustered errors" if has_groups(fit) else "robust standard errors"


def _row(
    own: Conclusion,
    column: int,
    scenarios: dict[str, _Scenario],
    threat: Threat | None,
    alpha: float,
    lacking: str = "",
) -> dict[str, Any]:
    """`lacking` says why there is no estimate, if there is none."""
    row: dict[str, Any] = {"estimate": own.estimate, "p": own.adjusted_p}
    changes, notes = [], []
    for prefix, scenario in scenarios.items():
        after = Conclusion() if scenario.found is None else scenario.found[column]
        row |= {f"{prefix}_estimate": after.estimate, f"{prefix}_p": after.adjusted_p}
        if not scenario.applies:
            continue
        if math.isnan(after.p):
            notes.append(scenario.note or f"there is no p-value under {scenario.name}")
        elif (change := own.change(after, alpha)) is not None:
            changes.append(scenario.name + change)
    is_complete = not notes
    if threat is None:
        threat, changes = Threat(), []
        notes = [lacking if math.isnan(own.estimate) else "the fit gives no p-value"]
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


def _robust(fit: Estimate, targets: Targets, own: list[Conclusion]) -> _Scenario:
    """The most cautious errors for rows grouped as these are. A fit that has them is its own."""
    if has_groups(fit):
        return _clustered(fit, targets)
    of_rows = by_rows(fit, "sensitivity()")
    errors, is_clustered = of_rows.covariance, bool(fit.data.roles.cluster)
    se = "jackknife" if is_clustered or errors.has_own_df else cautious_se(fit)
    has_only_sandwich = not (fit.is_linear or of_rows.distribution or fit.stages or is_clustered)
    if has_only_sandwich or se == fit.covariance.kind or errors.lags is not None:
        return _Scenario("the fit's own errors", own)
    name = f"robust errors ({se})"
    try:
        errors = sandwich(of_rows, se)
    except FormulaRegError:
        return _Scenario(name, None, "the jackknife was not tried on a design this large")
    return _Scenario(name, conclusions(replace(of_rows, covariance=errors), targets))


def _clustered(fit: Estimate, targets: Targets) -> _Scenario:
    """Least squares, which needs no model of the covariance, clustered by the widest groups."""
    levels = mixed_rows(fit).levels
    levels = [level for level in levels if level.count >= _ENOUGH_CLUSTERS] or levels[:1]
    widest = [
        level
        for place, level in enumerate(levels)
        if all(wider.holders(level) is None for wider in levels[place + 1 :])
    ]
    names = tuple(level.name for level in widest)
    name = f"least squares with errors clustered by {' and '.join(names)}"
    if any(len(level.columns) > 1 for level in widest):
        return _Scenario(name, None, f"{name} was not tried, as a cluster must be one column")
    try:
        return _Scenario(name, conclusions(clustered(fit, names, "sensitivity()"), targets))
    except FormulaRegError:
        return _Scenario(name, None, f"{name} could not be fitted")


def _absolute(fit: Estimate, targets: Targets, own: list[Conclusion]) -> _Scenario:
    name = "absolute loss"
    if fit.quantile is not None:
        return _Scenario(name, own)
    if fit.describes_mean and not fit.squares:
        return _Scenario(name, applies=False)
    try:
        median = fit.require_refits("sensitivity()").resistant(fit.data)
    except NotAvailableError as reason:
        return _Scenario(name, None, str(reason))
    return _Scenario(name, conclusions(median, targets))
