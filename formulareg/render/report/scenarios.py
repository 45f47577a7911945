"""The table of what each coefficient does under other reasonable analyses."""

import math

import pandas as pd
from markupsafe import Markup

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
        "left_out_": (f"{unit.capitalize()} left out", f"without the {unit} that pulls on it most"),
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
        [label[name], "holds" if row["survives"] else "changes"]
        + [_cell(row, prefix) for prefix in ("", *tried)]
        for name, row in shown.iterrows()
    ]
    changed = table["changed_by"][~table["survives"]]
    text = (
        "Each coefficient is above zero, below it, or unsettled at the 5% level. Does that change "
        f"{', or '.join(phrase for _, phrase in tried.values())}? "
        + (f"It does for {len(changed)} of {len(table)}." if len(changed) else "It does not.")
    )
    header = ["Coefficient", "Conclusion", "As fitted", *(title for title, _ in tried.values())]
    causes = [f"“{label[n]}” is changed by {why}." for n, why in changed.head(_MOST_ROWS).items()]
    notes = [f"{capitalised(note)}." for note in table["note"].unique() if note][:3]
    notes += [f"The table shows the first {len(shown)}."] * (len(shown) < len(table))
    blocks: list[Block] = [text, Table(header, rows)]
    return blocks + [Bullets(causes)] * bool(causes) + [Note(" ".join(notes))] * bool(notes)
