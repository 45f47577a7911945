"""What the finding's figures, and the coefficients, do under other reasonable analyses."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from markupsafe import Markup

from formulareg.diagnostics.conclusions import Targets
from formulareg.diagnostics.sensitivity import CHANGES, NOT_TESTED, PARTLY, examine, plain_name
from formulareg.inference import curves
from formulareg.inference.findings import Finding, coefficient_of
from formulareg.render import optional
from formulareg.render.document import Table
from formulareg.render.numbers import p_value, significant, written_out
from formulareg.render.plots.coefficients import slopes
from formulareg.render.report.page import Analyst, Block, Bullets, Note
from formulareg.render.report.sentences import name_of
from formulareg.render.wording import TUKEY, Wording, capitalised, in_words

_MOST_ROWS = 20
# By whether the direction is settled as fitted.
_FRAGILE = {
    True: "The evidence for {} does not survive every reasonable change to the analysis.",
    False: "The direction for {} is uncertain as fitted, but some reasonable changes to the "
    "analysis give another answer.",
}


class Scenarios:
    """Every quantity that the finding states is tested itself, though it be no coefficient."""

    def __init__(self, words: Wording, findings: Sequence[Finding], is_wanted: bool) -> None:
        fit = words.fit
        self.words, self.labels = words, dict(words.coefficients)
        self.stated: list[str] = []
        names: list[str] = []
        rows, families = [], curves.families(fit).tolist()
        for found in findings:
            for change in found.every_change:
                if math.isnan(change.lower):
                    continue
                name, label = coefficient_of(fit, found, change), name_of(words, found, change)
                # In an interaction, a coefficient's own label does not say where it holds.
                if name is None or found.whole.averaged:
                    name = name or f"{len(names)}: {label}"  # labels need not be distinct
                    self.labels[name] = label
                if name not in words.coefficients:
                    names.append(name)
                    rows.append(change.row)
                    families.append(found.family)
                self.stated.append(name)
        self.stated = list(dict.fromkeys(self.stated))
        # The coefficients, with the finding's own first.
        every = slopes(words)
        self.slopes = list(dict.fromkeys([name for name in self.stated if name in every] + every))
        targets = Targets(
            np.reshape(rows, (len(rows), len(fit.spec.names) + 1)), np.array(families)
        )
        self.is_adjusted = max(families) > 2
        self.table = (
            optional(examine, fit, targets, names, curves.ALPHA, words.name) if is_wanted else None
        )

    def warnings(self) -> list[str]:
        """For the opening: the finding's conclusions that are fragile."""
        if self.table is None:
            return []
        table, found = self.table.loc[self.stated], []
        fragile = table[table["verdict"] == CHANGES]
        link = Markup('{} <a href="#sensitivity">See which.</a>')
        for is_settled, text in _FRAGILE.items():
            own = fragile.index[(fragile["p"] < curves.ALPHA) == is_settled]
            if names := [f"“{self.labels[name]}”" for name in own]:
                found.append(link.format(text.format(in_words(names, 4))))
        return [*found]

    def blocks(self) -> list[Block]:
        """The table, with the finding's quantities first."""
        if self.table is None:
            return []
        table = self.table.loc[list(dict.fromkeys(self.stated + self.slopes))].dropna(subset="p")
        return _blocks(self.words, table, self.labels, self.is_adjusted) if len(table) else []


def _cells(row: pd.Series, prefix: str) -> list[str]:
    return [significant(row[prefix + "estimate"], 3), p_value(row[prefix + "p"])]


def _blocks(
    words: Wording, table: pd.DataFrame, label: Mapping[str, str], is_adjusted: bool
) -> list[Block]:
    """`table` holds rows of `sensitivity`, the most important first."""
    roles = words.fit.data.roles
    unit = "cluster" if roles.cluster else "group" if roles.groups else "row"
    robust = "Simpler fit" if roles.groups else "With robust errors"
    scenarios = {
        "robust_": (robust, f"under {plain_name(words.fit, 'robust')}"),
        "absolute_": ("Resistant fit", f"under {plain_name(words.fit, 'absolute')}"),
        "left_out_": (f"{unit.capitalize()} left out", f"without any one {unit}"),
    }
    # A scenario that could not be run, or that is the fit itself, proves nothing.
    tried = {
        prefix: names
        for prefix, names in scenarios.items()
        if table[prefix + "p"].notna().any() and not table[prefix + "p"].equals(table["p"])
    }
    if not tried:
        return []
    shown = table.head(_MOST_ROWS)
    rows = [
        [label[name], row["verdict"]] + [cell for own in ("", *tried) for cell in _cells(row, own)]
        for name, row in shown.iterrows()
    ]
    changed = table["changed_by"][table["verdict"] == CHANGES]
    answers = [f"It does for {len(changed)} of {len(table)}."] * bool(len(changed))
    if untested := int((table["verdict"] == NOT_TESTED).sum()):
        answers.append(f"For {untested} of {len(table)}, leaving out could not be tested.")
    text = (
        "Each estimate is above zero, below it, or unsettled at the 5% level. Does that change, "
        f"or the estimate move far, {', or '.join(phrase for _, phrase in tried.values())}? "
        + (" ".join(answers) or "It does not.")
    )
    titles = ["As fitted", *(title for title, _ in tried.values())]
    header = ["Estimate", "Conclusion", *(own + end for own in titles for end in ("", ": p"))]
    causes = [
        f"“{label[name]}” is changed by {written_out(why)}."
        for name, why in changed.head(_MOST_ROWS).items()
    ]
    notes = [_left_out(shown, label, unit)] if "left_out_" in tried else []
    if "robust_" in tried:
        notes.append(
            "The simpler fit is by least squares. It assumes less, but is less precise, and is "
            "biased if drop-out depends on earlier outcomes."
            if roles.groups
            else "Robust errors assume less, and can be larger or smaller than the fit's own."
        )
    notes += [f"Tests of differences between levels {TUKEY}."] * is_adjusted
    if words.outcome.link != "identity":
        notes.append(f"Estimates are differences in {words.linked}.")
    elif words.outcome.scale == "log":
        notes.append("Estimates are on the log scale.")
    if (shown["verdict"] == PARTLY).any():
        notes.append(
            f"“{capitalised(PARTLY)}” means that one of the usual analyses was not possible."
        )
    details = [f"{capitalised(note)}." for note in table["note"].unique() if note][:3]
    notes += [f"The table shows the first {len(shown)}."] * (len(shown) < len(table))
    shown_rows = Table(header, rows, labels=2)
    return [text, shown_rows, Bullets(causes), Note(" ".join(notes)), Analyst(details)]


def _left_out(table: pd.DataFrame, label: Mapping[str, str], unit: str) -> str:
    """Which one was left out for each estimate."""
    named: dict[str, list[str]] = {}
    for name, phrase in zip(table.index, table["left_out"]):
        if phrase and unit != "row":
            named.setdefault(phrase, []).append(f"“{label[name]}”")
    parts = "; ".join(f"{phrase} for {in_words(own, 4)}" for phrase, own in named.items())
    text = f"The {unit} left out is the one that most threatens each conclusion"
    return f"{text}: {parts}." if parts else f"{text}."
