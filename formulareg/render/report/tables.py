"""A table on a page: figures that paste as numbers, its width on a phone, and its CSV."""

import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

from formulareg.render.document import Table, spreadsheet_text
from formulareg.render.numbers import UNDEFINED, written_out

INTERVAL = "95% CI"
_NUMBER = re.compile(r"-?\d[\d,]*(\.\d+)?(e[-+]\d+)?%?")
# In characters: what a screen of 360 px holds, and what a column of long names wraps to.
_PHONE, _NAME = 40, 13


def for_pasting(table: Table) -> Table:
    """A spreadsheet takes a true minus sign for text."""
    start = table.labels
    rows = [
        [*row[:start], *(written_out(cell).replace("−", "-") for cell in row[start:])]
        for row in table.rows
    ]
    return replace(table, rows=rows)


def _widths(table: Table) -> list[int]:
    columns = zip(table.header, *table.rows)
    return [max(map(len, ["", *title.split(), *cells])) + 1 for title, *cells in columns]


def width(table: Table) -> int:
    """In characters. The style sheet shrinks the type until so many fit."""
    return _NAME * table.labels + sum(_widths(table)[table.labels :])


def is_wide(table: Table) -> bool:
    """Whether a phone would cut figures off, unless the rows were stacked."""
    spare = sum(max(_NAME - own, 0) for own in _widths(table)[: table.labels])
    return width(table) - spare > _PHONE


def csv_address(table: Table) -> str:
    """The file is in the link itself. Its first character tells Excel that it is UTF-8."""
    header: list[str] = []
    for place, title in enumerate(table.header):
        is_split = place >= table.labels and title == INTERVAL
        header += [f"{header[-1]}, 95% {end}" for end in ("from", "to")] if is_split else [title]
    lines = [[*map(_text, header)], *(_line(table, row) for row in table.rows)]
    text = "\N{BYTE ORDER MARK}" + "".join(",".join(line) + "\r\n" for line in lines)
    return "data:text/csv;charset=utf-8," + quote(text, safe=",", errors="replace")


def _line(table: Table, row: Sequence[str]) -> list[str]:
    line = [*map(_text, row[: table.labels])]
    for title, cell in [*zip(table.header, row)][table.labels :]:
        line += map(_figure, cell.partition(" to ")[::2] if title == INTERVAL else [cell])
    return line


def _figure(cell: str) -> str:
    if _NUMBER.fullmatch(cell):
        return cell.replace(",", "")
    return "" if cell in ("", UNDEFINED) else _text(cell)


def _text(cell: str) -> str:
    text = cell if _NUMBER.fullmatch(cell) else spreadsheet_text(cell)
    return '"' + text.replace('"', '""') + '"'
