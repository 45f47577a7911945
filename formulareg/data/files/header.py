"""The row that names the columns, and the shape that it sets for the rows below."""

import re
import statistics
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow as pa

from formulareg.data.files.cells import Cells, read_cells
from formulareg.data.files.numerals import tidy_text
from formulareg.data.files.options import File, Wanted, missing_spellings

Row = Sequence[str]
SAMPLE_ROWS = 100
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_WRITTEN_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")


class Header(NamedTuple):
    """The likeliest header among some rows, and how many wanted names it holds."""

    position: int
    matches: int


def extent(row: Row) -> int:
    """The length of a row without its trailing blank cells; 0 for a blank row."""
    length = len(row)
    while length and not row[length - 1].strip():
        length -= 1
    return length


def find_header(rows: Sequence[Row], wanted: Wanted) -> Header | None:
    """The row with the most wanted names; among equals, the first that spans the table."""
    extents = {position: length for position, row in enumerate(rows) if (length := extent(row))}
    if not extents:
        return None
    usual = max(statistics.multimode(extents.values()))
    keys = set(map(_key, wanted.names))

    def merit(position: int) -> tuple[int, bool]:
        cells = [_key(cell) for cell in rows[position] if cell.strip()]
        spans = extents[position] >= usual and 2 * len(cells) >= usual
        return len(keys.intersection(cells)), spans

    best, most = 0, (-1, False)
    for position in extents:
        if (found := merit(position)) > most:
            best, most = position, found
        if most == (len(keys), True):  # no later row can do better
            break
    return Header(best, most[0])


def column_names(header: Row, wanted: Wanted) -> list[str]:
    """A name for each cell of a header, which is "" for a column that has none."""
    names = [cell if cell in wanted.names else tidy_text(cell) for cell in header]
    # A name that is in the header as written claims no other column: x and X can both exist.
    exact = set(wanted.names).intersection(names)
    spellings = {_key(name): name for name in wanted.names if name not in exact}
    return [
        name
        if name in exact
        else spellings.get(_key(name), "" if _WRITTEN_INDEX.fullmatch(name) else name)
        for name in names
    ]


class RowFormat:
    """The columns that every row should have, inferred from the header and the first rows."""

    def __init__(self, header: Row, below: Sequence[Row], file: File, wanted: Wanted) -> None:
        self.missing = missing_spellings(file)
        self.header = [tidy_text(cell) for cell in header]
        self.named, self._blank_rows = extent(header), wanted.blank_rows
        # The rows may end in a separator that the header lacks, or the other way round.
        lengths = [len(row) for row in below if 0 < extent(row) <= len(header)]
        lengths = [length for length in lengths if length >= self.named]
        self.width = min(statistics.multimode(lengths), default=len(header))
        self.names = (column_names(header, wanted) + [""] * self.width)[: self.width]
        self.labels = {at for at, name in enumerate(self.names) if name in wanted.labels}
        self.header_is_like_data = _is_like_data(self.header[: self.named], below)
        self.sample = [row for row in below if len(row) == self.width and self.is_data(row)]
        self._last_is_filled = all(extent(row) == self.named for row in self.sample)

    def cells(self, at: int, column: pa.Array, mark: str | None, as_text: Collection[int]) -> Cells:
        """Read some rows of the column at this position, as numbers or as text."""
        column = column.dictionary_encode() if at in as_text else column
        return read_cells(column, mark, self.missing, at in self.labels)

    def is_data(self, row: Row) -> bool:
        """Whether a row is neither blank nor the header again."""
        length = extent(row)
        if length == self.named and tidy_text(row[length - 1]) == self.header[length - 1]:
            differs = list(map(tidy_text, row[:length])) != self.header[:length]
            return differs or self.header_is_like_data
        return length > 0

    def keeps(self, row: Row) -> bool:
        """Whether to keep a row. A prediction needs rows of empty cells too, to stay aligned."""
        is_empty_cells = not extent(row) and max(len(row), 1) == self.width
        return self.is_data(row) or (self._blank_rows and is_empty_cells)

    def fits(self, row: Row) -> bool:
        """Whether each cell of a row is surely under its own name."""
        if max(len(row), 1) == self.width:
            return extent(row) <= len(self.header)
        # Where the last column may be blank, a stray separator could have pushed cells into it.
        return self._last_is_filled and extent(row) == self.named


def _is_like_data(names: Row, below: Sequence[Row]) -> bool:
    """Whether a row of data could equal the header, as under the names 0 and 1."""
    if not all(map(_PLAIN_NUMBER.fullmatch, names)):
        return False
    rows = (list(map(tidy_text, row[: len(names)])) for row in below if len(row) >= len(names))
    for name, *cells in zip(names, *(row for row in rows if row != names)):
        if values := [float(cell) for cell in cells if _PLAIN_NUMBER.fullmatch(cell)]:
            reach = max(values) - min(values) + len(names)
            is_near = min(values) - reach <= float(name) <= max(values) + reach
            if not (is_near and any(("." in cell) == ("." in name) for cell in cells)):
                return False
    return True


def _key(name: str) -> str:
    # NFKC is the form that Python gives to the names in a formula.
    return " ".join(unicodedata.normalize("NFKC", tidy_text(name)).casefold().split())
