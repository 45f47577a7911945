"""The arrangement of a table: for a reader, for a spreadsheet, or as a frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from formulareg.render.tables import footer
from formulareg.render.tables.columns import DIFFERENCE, NUMBERS, FitColumn, Style
from formulareg.render.tables.rows import Row, chosen, rows_of
from formulareg.render.tables.sheet import Numeric, Rows, Sheet

_FIELDS = {"se": ["se"], "ci": ["lower", "upper"], "p": ["p"]}
_NOTES = "Notes"  # what `drop` calls the remarks


@dataclass(frozen=True)
class Arrangement:
    columns: Sequence[FitColumn]
    rows: Sequence[Row]
    foot: Rows  # with one cell for each fit
    remarks: Sequence[str]
    style: Style
    title: str = ""

    @classmethod
    def of(
        cls, columns: Sequence[FitColumn], keep: Sequence[str], drop: Sequence[str], style: Style
    ) -> "Arrangement":
        every, foot = rows_of(columns), footer.footer(columns)
        rows = chosen(every, keep, drop, [_NOTES, *(row[0] for row in foot)])
        # An intercept has no ratio, so it is shown only if some fit has a figure for it.
        rows = [
            row
            for row in rows
            if row.variables
            or not row.names.isdisjoint(keep)
            or any(row.coefficients.get(own.name) in own.numbers for own in columns)
        ]
        foot = [row for row in foot if row[0] not in drop]
        remarks = footer.remarks(columns, rows, every)
        samples = {(own.words.fit.data.nobs, _outcome(own)) for own in columns}
        if len(samples) > 1 and any(row[0].startswith("AIC") for row in foot):
            remarks.append("AIC compares only fits of the same rows and outcome.")
        return cls(columns, rows, foot, remarks * (_NOTES not in drop), style)

    def for_reader(self) -> Sheet:
        columns, style, body = self.columns, self.style, []
        for row in self.rows:
            cells = [own.cells(row.coefficients.get(own.name), style) for own in columns]
            lines = zip(*cells) if style.is_stacked else [[cell for own in cells for cell in own]]
            body += [["" if i else row.label, *line] for i, line in enumerate(lines) if any(line)]
        notes = [footer.legend(style, [cell for row in body for cell in row[1:]])]
        head, outcomes = [["", *(own.name for own in columns)]], list(map(_outcome, columns))
        if len(set(outcomes)) > 1:
            head.append(["Outcome", *outcomes])
        else:
            notes[0] = f"Outcome: {outcomes[0]}. {notes[0]}".strip()
        span = 1 + (not style.is_stacked and "p" in style.statistics)
        head = _spread(head, span)
        if not style.is_stacked:
            marks = {"se": " (SE)", "ci": f" {style.enclosed(f'{style.level} CI')}", "p": ""}
            mark = "".join(marks[name] for name in style.statistics)
            head.append(
                ["", *(cell for own in columns for cell in [own.measure + mark, "p"][:span])]
            )
        elif any(own.measure != DIFFERENCE for own in columns):
            head.append(["", *(own.measure for own in columns)])
        return Sheet(self.title, head, body, _spread(self.foot, span), [*notes, *self.remarks])

    def for_spreadsheet(self) -> Sheet:
        """One unrounded number in each cell: a spreadsheet would read (0.5) as minus a half."""
        columns, style = self.columns, self.style
        fields = ["estimate", *(field for name in style.statistics for field in _FIELDS[name])]
        fields += ["stars"] * bool(style.stars)
        head = [["term", *(f"{own.name} {field}" for own in columns for field in fields)]]
        body = [
            [row.label, *(self._plain(own, row, field) for own in columns for field in fields)]
            for row in self.rows
        ]
        foot = [["Outcome", *map(_outcome, columns)], ["Measure", *(c.measure for c in columns)]]
        foot += [
            [cell.replace(",", "") if isinstance(cell, Numeric) else cell for cell in row]
            for row in self.foot
        ]
        legend = footer.legend(replace(style, statistics=()), ())
        level = f"Intervals are at {style.level}." * ("lower" in fields)
        notes = [own for own in (level, legend, *self.remarks) if own]
        return Sheet(self.title, head, body, _spread(foot, len(fields)), notes)

    def _plain(self, column: FitColumn, row: Row, field: str) -> str:
        coefficient = row.coefficients.get(column.name)
        if (absence := column.absence(coefficient)) is not None:
            return absence * (field == "estimate")
        numbers = column.numbers[str(coefficient)]
        if field == "stars":
            return self.style.stars_for(numbers["p"])
        return "" if math.isnan(numbers[field]) else repr(float(numbers[field]))

    def frame(self) -> pd.DataFrame:
        records = [
            {"fit": own.name, "coefficient": name, "label": row.label, "measure": own.measure}
            | dict(own.numbers[name])
            for own in self.columns
            for row in self.rows
            if (name := row.coefficients.get(own.name, "")) in own.numbers
        ]
        names = ["fit", "coefficient", "label", "measure", *NUMBERS]
        return pd.DataFrame(records, columns=names).set_index(names[:2])


def _outcome(column: FitColumn) -> str:
    """As it was modelled, so that log(wage) is never called wage."""
    words, recipe = column.words, column.words.fit.spec.recipe
    if words.outcome.scale == "log" and recipe.response.name not in words.labels:
        name = words.outcome.name
        return recipe.response.name.replace(f"({name})", f"({words.label(name)})")
    return words.modelled


def _spread(rows: Rows, span: int) -> list[list[str]]:
    """Put each fit's cell in the first of its columns."""
    blanks = [""] * (span - 1)
    return [[row[0], *(own for cell in row[1:] for own in (cell, *blanks))] for row in rows]
