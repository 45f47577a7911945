"""Check that every row of a block of delimited text has its cells in the right columns."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from formulareg.data.files.blocks import Block, unclosed_quote
from formulareg.data.files.header import Row
from formulareg.data.files.layout import Layout
from formulareg.data.files.locate import Location
from formulareg.errors import FormulaRegError, counted, listing

_QUOTE, _NEWLINE, _RETURN = b'"\n\r'
_END = "\x1e"  # a last line that only an unclosed quote can swallow


def split_rows(text: str, separator: str) -> Iterator[tuple[int, Row]]:
    """Each row, with the number of lines up to its end."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error:  # a cell of over 128 kB
        return


class Grid(NamedTuple):
    """Where the lines of a block start and stop, and which of its bytes separate cells."""

    starts: np.ndarray
    stops: np.ndarray
    is_separator: np.ndarray

    def cell_lengths(self, columns: Iterable[int]) -> dict[int, np.ndarray]:
        """The length in bytes of each cell of some columns."""
        inner = np.flatnonzero(self.is_separator).reshape(len(self.starts), -1)
        edges = [self.starts - 1, *inner.T, self.stops]
        return {column: edges[column + 1] - edges[column] - 1 for column in columns}


def find_grid(data: bytes, separator: str, layout: Layout) -> Grid | None:
    """The grid of a block in which every line is one ordinary row.

    This is the quick check that a clean file passes. None asks for `rewrite`.
    """
    if not data or separator == " " or b"\0" in data:
        return None
    codes = np.frombuffer(data, np.uint8)
    stops = np.flatnonzero(codes == _NEWLINE)
    starts = np.append(0, stops[:-1] + 1)
    is_separator = codes == ord(separator)
    if data[-1] != _NEWLINE or (b'"' in data and not _hide_quoted(codes, is_separator, stops)):
        return None
    # Sums in one byte are fast. With the total right, they can wrap round only in a wide table.
    expected = layout.width - 1
    counter = np.uint8 if expected < 256 else np.uint32
    counts = np.add.reduceat(is_separator.view(np.uint8), starts, dtype=counter)
    if (counts != expected).any() or np.count_nonzero(is_separator) != expected * len(starts):
        return None
    if b"\r" in data:
        returns = codes[stops - 1] == _RETURN
        if np.count_nonzero(returns) != np.count_nonzero(codes == _RETURN):
            return None
        stops -= returns
    for beyond_header in range(layout.width - len(layout.header)):
        if not is_separator[stops - 1 - beyond_header].all():
            return None
    if _has_blank_row(data, separator, starts, stops):
        return None
    return Grid(starts, stops, is_separator)


def _hide_quoted(codes: np.ndarray, is_separator: np.ndarray, newlines: np.ndarray) -> bool:
    """Unmark the separators inside quotes. False if a quote spans lines or opens in mid-cell."""
    is_quote = codes == _QUOTE
    quotes = np.flatnonzero(is_quote)
    before = quotes[::2] - 1  # the block ends in a newline, so -1 serves for its start
    opens_cell = is_separator[before] | is_quote[before] | (codes[before] == _NEWLINE)
    if not opens_cell.all() or (np.searchsorted(quotes, newlines) & 1).any():
        return False
    if np.logical_or.reduceat(is_separator, quotes)[::2].any():
        is_separator &= ~np.logical_xor.accumulate(is_quote)
    return True


def rewrite(block: Block, separator: str, layout: Layout, location: Location) -> bytes:
    """The block as ordinary comma-separated rows, without blank rows or repeated headers."""
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_ALL)
    line = block.line
    for lines, row in split_rows(block.data.decode().replace("\0", "") + _END, separator):
        if row == [_END]:
            return output.getvalue().encode()
        spans_lines = block.line + lines - line > 1
        if spans_lines and (row[-1].endswith(_END) or _swallows_rows(row, separator, layout)):
            break
        if layout.is_data(row):
            if not layout.fits(row):
                raise FormulaRegError(
                    f"{location}, line {line:,} has {counted(len(row), 'cell')}, but the header "
                    f"has {len(layout.header)}: {listing(row, 8)}.\n"
                    f"Give each row one cell for each column, and put quotes around any cell that "
                    f"holds a {separator!r}. Delete the line if it is not data."
                )
            writer.writerow([*row, *[""] * layout.width][: layout.width])
        line = block.line + lines
    raise unclosed_quote(location, line)


def _swallows_rows(row: Row, separator: str, layout: Layout) -> bool:
    """Whether a quoted cell holds what look like whole rows, as between two ditto marks."""
    for cell in row:
        later = [line.split(separator) for line in cell.splitlines()[1:]]
        if later and layout.width > 2 and all(len(line) == layout.width for line in later):
            return True
    return False


def _has_blank_row(data: bytes, separator: str, starts: np.ndarray, stops: np.ndarray) -> bool:
    codes = np.frombuffer(data, np.uint8)
    filler = (separator + ' \t"\r\n').encode()
    is_filler = np.zeros(256, dtype=bool)
    is_filler[list(filler)] = True
    for offset in (0, 1):
        kept = np.flatnonzero(is_filler.take(codes.take(np.minimum(starts + offset, stops))))
        starts, stops = starts[kept], stops[kept]
    kept = is_filler[codes[stops - 1]]
    return any(not data[start:stop].strip(filler) for start, stop in zip(starts[kept], stops[kept]))
