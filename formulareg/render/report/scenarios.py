"""The table of what each coefficient does under other reasonable analyses."""

import math

import pandas as pd
from markupsafe import Markup

from formulareg.inference.sensitivity import CHANGES, NOT_TESTED
from formulareg.render.document import Table
from formulareg.render.numbers import UNBROKEN, UNDEFINED, p_phrase, significant
from formulareg.render.report.page import Block, Bullets, Note
from formulareg.render.wording import Wording, capitalised

_MOST_ROWS = 20


def _cell(row: pd.Series, prefix: str) -> str:
    estimate, p = row[prefix + "estimate"], row[prefix + "p"]
    if math.isnan(estimate):
        return UNDEFINED
    test = "" if math.isnan(p) else p_phrase(p, UNBROKEN)
    return Markup("{}<small>{}</small>").format(significant(estimate, 3), test)


def scenario_blocks(words: Wording, table: pd.DataFrame) -> list[Block]:
    """`table` holds rows of `sensitivity`, the most important first."""
    unit = "cluster" if words.fit.options.roles.cluster else "row"
    scenarios = {
        "robust_": ("Robust errors", "under more cautious standard errors"),
        "absolute_": ("Absolute loss", "under a loss that resists outliers"),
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
    shown, label = table.head(_MOST_ROWS), words.coefficients
    rows = [
        [label[name], row["verdict"]] + [_cell(row, prefix) for prefix in ("", *tried)]
        for name, row in shown.iterrows()
    ]
    changed = table["changed_by"][table["verdict"] == CHANGES]
    answers = [f"It does for {len(changed)} of {len(table)}."] * bool(len(changed))
    if untested := int((table["verdict"] == NOT_TESTED).sum()):
        answers.append(f"For {untested} of {len(table)}, leaving out could not be tested.")
    text = (
        "Each coefficient is above zero, below it, or unsettled at the 5% level. Does that change, "
        f"or the estimate move far, {', or '.join(phrase for _, phrase in tried.values())}? "
        + (" ".join(answers) or "It does not.")
    )
    header = ["Coefficient", "Conclusion", "As fitted", *(title for title, _ in tried.values())]
    causes = [f"“{label[n]}” is changed by {why}." for n, why in changed.head(_MOST_ROWS).items()]
    notes = [f"The {unit} left out is the one that most threatens each conclusion."] * (
        "left_out_" in tried
    )
    notes += [f"{capitalised(note)}." for note in table["note"].unique() if note][:3]
    notes += [f"The table shows the first {len(shown)}."] * (len(shown) < len(table))
    blocks: list[Block] = [text, Table(header, rows)]
    return blocks + [Bullets(causes)] * bool(causes) + [Note(" ".join(notes))] * bool(notes)
