"""One CSV, TSV or similar file."""

import codecs
import itertools
import os
import re
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from formulareg.data.files.blocks import Block, blocks, first_lines
from formulareg.data.files.cells import Cells, Texts, as_numbers
from formulareg.data.files.header import SAMPLE_ROWS, Layout, Row, extent, find_header
from formulareg.data.files.locate import Location
from formulareg.data.files.notes import count_closing_rows
from formulareg.data.files.numerals import is_number, witnessed_mark
from formulareg.data.files.options import File, Wanted, stated_decimal
from formulareg.data.files.rows import data_rows, split_rows
from formulareg.data.files.text_table import CellReader, Stretch
from formulareg.errors import FormulaRegError
from formulareg.threads import map_ahead

_SEPARATORS = ",;\t| "
_COMPRESSION_RATIO = 5
_LONGEST_NOTES = 2**16  # bytes


class DelimitedPart:
    """Finds the separator and header from the first lines, and parses the rest block by block."""

    def __init__(self, location: Location, file: File, wanted: Wanted) -> None:
        self.location, self.file = location, file
        head = first_lines(location, file.encoding)
        text = head.removeprefix(codecs.BOM_UTF8).decode()
        self.separator, lines, header, below = _find_table(text, wanted, location)
        self.opening = b"".join(head.splitlines(keepends=True)[:lines])
        self.layout = Layout(header, below, file, wanted)
        self.witnessed = witnessed_mark(self.layout.sample, self.layout.missing)
        # Semicolons are the sign of a locale in which 1.234 may be over a thousand.
        mark = self.witnessed if self.separator == ";" else "."
        if self.separator not in ",;" and self.witnessed == ",":
            mark, self.witnessed = ",", None  # 1,2 may as well be a list
        self.mark = stated_decimal(file) or mark
        size = os.path.getsize(location.path) if location.content is None else len(location.content)
        size *= _COMPRESSION_RATIO if location.compression else 1
        self.estimated_rows: float | None = size * len(head.splitlines()) / len(head)

    def stretches(self, columns: list[int], read: CellReader) -> Iterator[Stretch]:
        """The cells of some columns, a block at a time."""

        def parse(block: Block) -> Stretch:
            if stretch := self._parse_if_tidy(block, columns, read):
                return stretch
            rows = [row for _, row in data_rows(block, self.separator, self.layout, self.location)]
            return {
                at: read(at, pa.array([row[at] for row in rows], pa.string())) for at in columns
            }

        return map_ahead(parse, self._blocks(len(columns)), pa.cpu_count())

    def find_row(self, row: int) -> tuple[str, Row]:
        """The line of a row of data, and its cells."""
        rows = (data_rows(b, self.separator, self.layout, self.location) for b in self._blocks(1))
        line, cells = next(itertools.islice(itertools.chain.from_iterable(rows), row, None))
        return f"line {line:,}", cells[: self.layout.width]

    def _blocks(self, columns: int) -> Iterator[Block]:
        found = blocks(self.location, self.file.encoding, self.separator, self.opening, columns)
        return (self._without_notes(block) if block.is_last else block for block in found)

    def _without_notes(self, block: Block) -> Block:
        start = block.data.rfind(b"\n", 0, -_LONGEST_NOTES) + 1
        lines = block.data[start:].splitlines(keepends=True)
        # An odd quotation mark may close a cell that began on an earlier line.
        whole = itertools.takewhile(lambda line: line.count(b'"') % 2 == 0, reversed(lines))
        split = (list(split_rows(line.decode(), self.separator)) for line in whole)
        rows = (found[0][1] for found in itertools.takewhile(bool, split))
        if not (count := count_closing_rows(rows, self.layout)):
            return block
        kept = block.data[:start] + b"".join(lines[:-count])
        return block._replace(data=kept, lines=block.lines - count)

    def _parse_if_tidy(self, block: Block, columns: list[int], read: CellReader) -> Stretch | None:
        """The cells of a block in which every line is one row of data, through Arrow's parser."""
        data, layout, separator = block.data, self.layout, self.separator
        if separator == " " or b"\0" in data or _has_odd_quotes(data, separator):
            return None
        unnamed = range(len(layout.header), layout.width)
        types = dict.fromkeys(map(str, [*columns, *unnamed]), pa.string())
        try:
            table = csv.read_csv(
                pa.py_buffer(data),
                csv.ReadOptions(
                    column_names=list(map(str, range(layout.width))),
                    block_size=len(data) + 1,
                    use_threads=False,  # the blocks are parsed side by side
                ),
                csv.ParseOptions(delimiter=separator),
                csv.ConvertOptions(
                    include_columns=list(types),
                    column_types=types,
                    null_values=[""] if unnamed else list(layout.missing),
                    strings_can_be_null=True,
                    check_utf8=False,  # the whole block has been checked
                ),
            ).combine_chunks()
        except pa.ArrowInvalid:  # a row has too many or too few cells
            return None
        if len(table) != block.lines or any(table[str(at)].drop_null() for at in unnamed):
            return None
        stretch = {at: read(at, table[str(at)].chunk(0)) for at in columns}
        named = (_may_hold(stretch[at], layout.header[at]) for at in columns if layout.names[at])
        repeats_header = not layout.header_is_like_data and all(named)
        return (
            None if repeats_header or _has_blank_row(data, separator, stretch.values()) else stretch
        )


def _may_hold(cells: Cells, name: str) -> bool:
    """Whether a column's name is among its cells, as under a repeated header. It can be 2024."""
    if isinstance(cells, Texts):
        return name in cells.texts
    numbers = as_numbers([name])
    return any(pc.index(cells.values.cast(pa.float64(), False), n).as_py() >= 0 for n in numbers)


def _has_odd_quotes(data: bytes, separator: str) -> bool:
    """Whether a quote opens after padding, which Arrow would keep as text, or may never close."""
    if b'"' not in data:
        return False
    if data[data.rfind(b"\n", 0, -1) + 1 :].count(b'"') % 2:
        return True
    padded = rb'(?<![^%s\r\n]) +"' % re.escape(separator.encode())
    return b" " in data and b' "' in data and re.search(padded, data) is not None


def _has_blank_row(data: bytes, separator: str, columns: Collection[Cells]) -> bool:
    """Whether any row that has no value in these columns has none in the others either."""
    empty: np.ndarray = np.array(True)
    for cells in columns:
        empty = empty & (cells.codes < 0 if isinstance(cells, Texts) else cells.values.is_null())
        if not empty.any():
            return False
    lines, filler = data.splitlines(), (separator + ' \t"').encode()
    return any(not lines[row].strip(filler) for row in np.flatnonzero(empty).tolist())


def _find_table(head: str, wanted: Wanted, location: Location) -> tuple[str, int, Row, list[Row]]:
    """The separator, the number of lines up to the header's end, the header and the next rows."""
    candidates = []
    for separator in _SEPARATORS:
        if separator not in head and separator not in ",;":
            continue
        numbered = list(itertools.islice(split_rows(head, separator), SAMPLE_ROWS))
        rows = [row for _, row in numbered]
        header = find_header(rows, wanted)
        if not header or (header.matches == 0 and separator not in head):
            continue
        (lines, names), below = numbered[header.position], rows[header.position + 1 :]
        # With commas, an unquoted extra number is more likely half of a decimal.
        may_be_row_names = separator != "," or re.match(
            r"\D", "".join(head.splitlines()[lines:][:1])
        )
        if may_be_row_names and _has_row_names(names, below):
            names = ["", *names]
        agreeing = [row for row in below if len(row) >= extent(names) >= extent(row) > 0]
        # Spaces split titles and names too, so they must explain the file to be believed.
        if separator != " " or (2 * len(agreeing) + 2 > len(rows) and extent(names) > 1):
            numeric = sum(any(map(is_number, row[:3])) for row in agreeing if "\t" in head)
            is_likely = separator != " " or "\t" in head
            merit = (header.matches, is_likely, extent(names) > 1, numeric, separator != " ")
            candidates.append(((*merit, len(agreeing)), (separator, lines, names, below)))
    if candidates:
        return max(candidates, key=lambda candidate: candidate[0])[1]
    for lines, row in split_rows(head, ","):
        if extent(row):
            return ",", lines, row, []
    raise FormulaRegError(f"{location} is empty. It needs a row of column names, then the data.")


def _has_row_names(header: Row, below: list[Row]) -> bool:
    """Whether each row starts with a distinct name that the header leaves out, as R writes it."""
    rows = [row for row in below if extent(row) > 1]
    if not rows or any(extent(row) != len(header) + 1 for row in rows):
        return False
    names = {row[0] for row in rows}
    return len(names) == len(rows) and all(name.isdigit() or not is_number(name) for name in names)
