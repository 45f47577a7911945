"""Go through an untidy block row by row: leave out what is not data, and name what is wrong."""

import csv
import io
from collections.abc import Iterator

from formulareg.data.files.blocks import Block, unclosed_quote
from formulareg.data.files.header import Row, RowFormat
from formulareg.data.files.locate import Location
from formulareg.data.files.numerals import is_number
from formulareg.errors import FormulaRegError, counted, listing

_END = "\x1e"  # This is added as a last line. If it ends up inside a cell, a quote never closed.


def split_rows(text: str, separator: str) -> Iterator[tuple[int, Row]]:
    """Each row, with the number of lines up to its end. A space stands for any spaces and tabs."""
    text = text.replace("\t", " ") if separator == " " else text
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error:  # a cell of over 128 kB
        return


def data_rows(
    block: Block, separator: str, row_format: RowFormat, location: Location
) -> Iterator[tuple[int, Row]]:
    """Each row's line and cells, without blank rows or repeated headers."""
    line = block.line
    for lines, row in split_rows(block.data.decode().replace("\0", "") + _END, separator):
        if row == [_END]:
            return
        spans_lines = block.line + lines - line > 1
        if spans_lines and (row[-1].endswith(_END) or _swallows_rows(row, separator, row_format)):
            break
        if row_format.keeps(row):
            if not row_format.fits(row):
                raise FormulaRegError(
                    f"{location}, line {line:,} has {counted(len(row), 'cell')}, but the header "
                    f"has {len(row_format.header)}: {listing(row, 8)}.\n"
                    f"Give each row one cell for each column, and put quotes around any cell that "
                    f"holds a {separator!r}. Delete the line if it is not data."
                )
            yield line, row if len(row) >= row_format.width else [*row, *[""] * row_format.width]
        line = block.line + lines
    raise unclosed_quote(location, line)


def _swallows_rows(row: Row, separator: str, row_format: RowFormat) -> bool:
    """Whether a quoted cell really holds several rows, as it does between two ditto marks."""
    first, *later = (line.split(separator) for line in separator.join(row).splitlines())
    numeric = [at for at, cell in enumerate(first) if is_number(cell.strip())]
    if not numeric or not later or any(len(line) != row_format.width for line in (first, *later)):
        return False
    cells = (line[at].strip() for line in later for at in numeric)
    return all(is_number(cell) or cell in row_format.missing for cell in cells)
