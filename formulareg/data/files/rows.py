"""Go through an untidy block row by row: leave out what is not data, and name what is wrong."""

import csv
import io
from collections.abc import Iterator

from formulareg.data.files.blocks import Block, unclosed_quote
from formulareg.data.files.header import Layout, Row
from formulareg.data.files.locate import Location
from formulareg.errors import FormulaRegError, counted, listing

_END = "\x1e"  # a last line that only an unclosed quote can swallow


def split_rows(text: str, separator: str) -> Iterator[tuple[int, Row]]:
    """Each row, with the number of lines up to its end."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error:  # a cell of over 128 kB
        return


def leaves_quote_open(line: str, separator: str) -> bool:
    """Whether a line ends inside a quoted cell."""
    return [row for _, row in split_rows(line + _END, separator)][-1:] != [[_END]]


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
        if layout.keeps(row):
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
