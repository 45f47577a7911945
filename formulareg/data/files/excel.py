"""One sheet of a workbook."""

import datetime
import re
import warnings
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from formulareg.data.files.cells import Stretch, Texts
from formulareg.data.files.header import SAMPLE_ROWS, Layout, Row, find_header
from formulareg.data.files.locate import Location, reading
from formulareg.data.files.numerals import witnessed_mark
from formulareg.data.files.options import File, Wanted, missing_spellings, option, stated_decimal
from formulareg.data.files.summary_rows import count_closing_rows, labelled_total, total_row_error
from formulareg.errors import FormulaRegError, listing, require, suggestion

_READERS = {".xls": ("xlrd", "xlrd"), ".ods": ("odf", "odfpy")}


class ExcelPart:
    """Reads the sheet whole, and treats its cells as a text file's, since people type into both."""

    point_is_decimal = True
    estimated_rows: float | None = None

    def __init__(self, location: Location, file: File, wanted: Wanted) -> None:
        self.location = location
        self.file = file
        self.wanted = wanted
        self.missing = missing_spellings(file)
        module, extra = _READERS.get(location.suffix, ("openpyxl", '"formulareg[excel]"'))
        require(module, extra, f"reading {location.suffix} files")
        with reading(location, "a workbook"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
            with pd.ExcelFile(location.path) as book:
                sheet = self._choose_sheet(book, wanted)
                rows = self._rows(book, sheet, None)
        header = find_header(rows[:SAMPLE_ROWS], wanted)
        if header is None:
            raise FormulaRegError(f"sheet {sheet!r} of {location} is empty.")
        start = header.position + 1
        layout = Layout(rows[header.position], rows[start : start + SAMPLE_ROWS], wanted)
        stop = len(rows) - count_closing_rows(reversed(rows[start:]), layout)
        numbers = [number for number in range(start, stop) if layout.keeps(rows[number])]
        self.rows = [rows[number] for number in numbers]
        if (total := labelled_total(self.rows, at_start=True, at_end=True)) is not None:
            where = f"{location}, sheet {sheet!r}, row {numbers[total] + 1:,}"
            raise total_row_error(where, self.rows[total])
        self.names = layout.names
        # The cells that are stored as numbers say nothing of how the others were typed.
        typed = [
            ["" if isinstance(cell, _Stored) else cell for cell in row] for row in layout.sample
        ]
        self.witnessed = witnessed_mark(typed, self.missing)

    def stretches(self, names: list[str], as_text: Collection[str]) -> Iterator[Stretch]:
        """The cells of some columns, all at once."""
        yield {name: self._column(name) for name in names}

    def _column(self, name: str) -> Texts:
        place, known = self.names.index(name), self.wanted.levels.get(name, ())
        cells = [row[place] for row in self.rows]
        texts = list(map(_unambiguous, cells))
        if name in self.wanted.labels:  # as shown, unless a fit knows the longer spelling
            texts = [text if text in known else str(cell) for text, cell in zip(texts, cells)]
        return Texts.of(pa.array(texts, pa.string()), self.missing)

    def _choose_sheet(self, book: Any, wanted: Wanted) -> str:
        names, chosen = book.sheet_names, self.file.sheet
        if isinstance(chosen, int) and 0 <= chosen < len(names):
            return str(names[chosen])
        if chosen is not None:
            if str(chosen) not in names:
                raise FormulaRegError(
                    f"{self.location} has no sheet {chosen!r}. {suggestion(chosen, names)}"
                )
            return str(chosen)
        if len(names) == 1:
            return str(names[0])
        headers = {name: find_header(self._rows(book, name, SAMPLE_ROWS), wanted) for name in names}
        matches = {name: header.matches for name, header in headers.items() if header}
        best = [name for name in matches if matches[name] == max(matches.values())] or names[:1]
        if len(best) > 1:
            fit = "hold" if matches[best[0]] else "lack"
            raise FormulaRegError(
                f"several sheets of {self.location} {fit} the formula's columns: {listing(best)}.\n"
                f"Choose one with {option('sheet', best[0])}."
            )
        return str(best[0])

    def _rows(self, book: Any, sheet: str, most: int | None) -> list[Row]:
        cells = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False, nrows=most)
        mark = stated_decimal(self.file) or "."
        return [[_written(value, mark) for value in row] for row in cells.to_numpy(object)]


class _Stored(str):
    """The text of a cell that the workbook stores as a number."""


def _unambiguous(cell: str) -> str:
    """A fourth decimal keeps a stored 1.234 from being read as a thousand and more."""
    return re.sub(r"[.,]\d{3}$", r"\g<0>0", cell) if isinstance(cell, _Stored) else cell


def _written(value: Any, mark: str) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        if np.isnan(value):  # how pandas gives an error cell, such as #N/A or #DIV/0!
            return ""
        return _Stored(repr(float(value)).replace(".", mark))
    if isinstance(value, datetime.datetime):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    return str(value)
