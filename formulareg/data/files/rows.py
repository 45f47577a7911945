"""Check that every row of a block of delimited text has its cells in the right columns."""

import csv
import io
from collections.abc import Iterator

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


def cell_ends(data: bytes, separator: str, layout: Layout) -> np.ndarray | None:
    """The position just after each cell, by row and column, if every line is one ordinary row.

    This is the quick check that a clean file passes. None asks for `rewrite`.
    """
    if separator == " " or b"\0" in data:
        return None
    codes = np.frombuffer(data, np.uint8)
    is_mark = codes == ord(separator)
    is_mark |= codes == _NEWLINE
    if quoted := b'"' in data:
        is_mark |= codes == _QUOTE
    ends: np.ndarray = np.flatnonzero(is_mark)
    if quoted:
        is_quote = codes[ends] == _QUOTE
        quotes = ends[is_quote]
        before = codes[quotes[::2] - 1]  # the block ends in a newline, so -1 serves for its start
        if len(quotes) % 2 or not np.isin(before, [ord(separator), _NEWLINE, _QUOTE]).all():
            return None
        ends = ends[~(np.logical_xor.accumulate(is_quote) | is_quote)]
    lines = np.count_nonzero(codes == _NEWLINE)
    if len(ends) != lines * layout.width:
        return None
    ends = ends.reshape(lines, layout.width)
    newlines = ends[:, -1].copy()
    if not (codes[newlines] == _NEWLINE).all():
        return None
    if b"\r" in data:
        returns = codes[newlines - 1] == _RETURN
        if np.count_nonzero(returns) != np.count_nonzero(codes == _RETURN):
            return None
        ends[:, -1] -= returns
    nameless = layout.width - len(layout.header)
    if nameless > 0 and (ends[:, -1] - ends[:, -1 - nameless] > nameless).any():
        return None
    starts = np.append(0, newlines[:-1] + 1)
    return None if _has_blank_row(data, separator, starts, ends[:, -1]) else ends


def cell_lengths(data: bytes, ends: np.ndarray, column: int) -> np.ndarray:
    """The length of each cell of a column, given `cell_ends`."""
    if column:
        return ends[:, column] - ends[:, column - 1] - 1
    line_ends = ends[:-1, -1]
    starts = line_ends + 1 + (np.frombuffer(data, np.uint8)[line_ends] == _RETURN)
    return ends[:, 0] - np.append(0, starts)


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
        kept = is_filler[codes[np.minimum(starts + offset, stops)]]
        starts, stops = starts[kept], stops[kept]
    kept = is_filler[codes[stops - 1]]
    return any(not data[start:stop].strip(filler) for start, stop in zip(starts[kept], stops[kept]))
