"""One sheet of a workbook, read with python-calamine."""

import datetime
import re
import zipfile
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa

from formulareg.data.files.header import SAMPLE_ROWS, Row, RowFormat, extent, find_header
from formulareg.data.files.locate import Location, explaining_failures
from formulareg.data.files.notes import count_closing_rows
from formulareg.data.files.numerals import witnessed_mark
from formulareg.data.files.options import File, Wanted, cell_range, option, stated_decimal
from formulareg.data.files.text_table import Stretch
from formulareg.errors import FormulaRegError, listing, suggestion

_Merge = tuple[tuple[int, int], tuple[int, int]]  # the first and the last row and column
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class ExcelPart:
    """Reads the sheet whole, and treats its cells as a text file's, since people type into both."""

    estimated_rows: float | None = None

    def __init__(self, location: Location, file: File, wanted: Wanted) -> None:
        from python_calamine import CalamineWorkbook

        self.location, self.file, self.wanted = location, file, wanted
        self.mark: str | None = stated_decimal(file) or "."
        with (
            explaining_failures(location, "a workbook"),
            CalamineWorkbook.from_path(location.path) as book,
        ):
            self.sheet = self._choose_sheet(book)
            rows = self._rows(book, self.sheet, None)
        header = find_header(rows[:SAMPLE_ROWS], wanted)
        if header is None:
            where = f" in {file.range}" if file.range else ""
            raise FormulaRegError(f"sheet {self.sheet!r} of {location} is empty{where}.")
        start = header.position + 1
        self.row_format = RowFormat(
            rows[header.position], rows[start : start + SAMPLE_ROWS], file, wanted
        )
        stop = len(rows) - count_closing_rows(reversed(rows[start:]), self.row_format)
        self.rows = {at: rows[at] for at in range(start, stop) if self.row_format.keeps(rows[at])}
        # The cells that are stored as numbers say nothing of how the others were typed.
        typed = [
            ["" if isinstance(c, _Stored) else c for c in row] for row in self.row_format.sample
        ]
        self.witnessed = witnessed_mark(typed, self.row_format.missing)

    def stretches(self, columns: list[int], as_text: Collection[int]) -> Iterator[Stretch]:
        """The cells of some columns, all at once."""
        yield {
            at: self.row_format.cells(
                at, pa.array(self._texts(at), pa.string()), self.mark, as_text
            )
            for at in columns
        }

    def find_row(self, row: int) -> tuple[str, Row]:
        """The place of a row of data in its sheet, and its cells."""
        at, top = list(self.rows)[row], cell_range(self.file.range)[0].start
        return f"sheet {self.sheet!r}, row {top + at + 1:,}", self.rows[at]

    def _texts(self, at: int) -> list[str]:
        name, cells = self.row_format.names[at], [row[at] for row in self.rows.values()]
        texts = list(map(_unambiguous, cells))
        if name in self.wanted.labels:  # as shown, unless a fit knows the longer spelling
            known = self.wanted.levels.get(name, ())
            return [text if text in known else str(cell) for text, cell in zip(texts, cells)]
        return texts

    def _choose_sheet(self, book: Any) -> str:
        names: list[str] = book.sheet_names
        chosen = self.file.sheet
        if isinstance(chosen, int) and 0 <= chosen < len(names):
            return names[chosen]
        if chosen is not None and str(chosen) not in names:
            raise FormulaRegError(
                f"{self.location} has no sheet {chosen!r}. {suggestion(chosen, names)}"
            )
        if chosen is not None or len(names) == 1:
            return str(names[0] if chosen is None else chosen)
        headers = {n: find_header(self._rows(book, n, SAMPLE_ROWS), self.wanted) for n in names}
        matches = {name: header.matches for name, header in headers.items() if header}
        best = [name for name in matches if matches[name] == max(matches.values())] or names[:1]
        if len(best) > 1:
            fit = "hold" if matches[best[0]] else "lack"
            raise FormulaRegError(
                f"several sheets of {self.location} {fit} the formula's columns: {listing(best)}.\n"
                f"Choose one with {option('sheet', best[0])}.",
                options=["sheet"],
            )
        return best[0]

    def _rows(self, book: Any, name: str, most: int | None) -> list[Row]:
        is_ods = self.location.suffix == ".ods"
        sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
        down, across = cell_range(self.file.range)
        stored = sheet.to_python(skip_empty_area=False, nrows=most and down.start + most)
        rows = [[_written(value, self.mark or ".") for value in row] for row in stored]
        merges = _ods_merges(self.location, name) if is_ods else sheet.merged_cell_ranges
        _fill(rows, list(merges))
        return [row[across] for row in rows[down]]


def _fill(rows: list[list[str]], merges: list[_Merge]) -> None:
    """Copy each merged cell's value over its range, except into rows that are otherwise blank."""
    cells = [sum(map(bool, row)) for row in rows] if merges else []
    for (top, left), (bottom, right) in sorted(merges, reverse=True):
        if top < len(rows) and left < len(rows[top]):
            value = rows[top][left]
            # A title or a note is alone in its row, and a heading over several columns is text.
            spans = cells[top] > 1 and any(isinstance(cell, _Stored) for cell in rows[top])
            for row in filter(extent, rows[top : bottom + 1]):
                stop = right + 1 if spans else left + 1
                row[left:stop] = [cell or value for cell in row[left:stop]]


def _ods_merges(location: Location, sheet: str) -> Iterator[_Merge]:
    """Read the merged cells of an ODS sheet, which python-calamine does not report."""
    from xml.etree import ElementTree

    with zipfile.ZipFile(location.path) as archive:
        content = archive.read("content.xml")
    tables = ElementTree.fromstring(content).iter(f"{_ODS}table") if b"-spanned" in content else []

    def number(element: ElementTree.Element, name: str) -> int:
        return max(int(element.get(f"{_ODS}number-{name}", 1)), 1)

    top = 0
    for table in (each for each in tables if each.get(f"{_ODS}name") == sheet):
        for row in table.iter(f"{_ODS}table-row"):
            left = 0
            for cell in row:
                down, across = number(cell, "rows-spanned"), number(cell, "columns-spanned")
                if down * across > 1:
                    yield (top, left), (top + down - 1, left + across - 1)
                left += number(cell, "columns-repeated")
            top += number(row, "rows-repeated")


class _Stored(str):
    """The text of a cell that the workbook stores as a number."""


def _unambiguous(cell: str) -> str:
    """A fourth decimal keeps a stored 1.234 from being read as a thousand and more."""
    return re.sub(r"[.,]\d{3}$", r"\g<0>0", cell) if isinstance(cell, _Stored) else cell


def _written(value: Any, mark: str) -> str:
    """A cell as a text file would hold it. An error such as #DIV/0! comes as a blank."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        is_whole = abs(value) < 2**63 and value == int(value)
        return _Stored(int(value) if is_whole else repr(value).replace(".", mark))
    if isinstance(value, datetime.datetime):
        if (value.year, value.month) != (1900, 1):
            return value.isoformat(sep=" ").removesuffix(" 00:00:00")
        value -= datetime.datetime(1899, 12, 31)  # over 24 hours, in the format of a time of day
    if isinstance(value, datetime.timedelta):
        hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
        return f"{'-' if value.days < 0 else ''}{hours:02}{str(rest)[1:]}"
    return str(value)
