"""One CSV, TSV or similar file."""

import codecs
import itertools
import os
import re
from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from formulareg.data.cleaning import in_one_piece
from formulareg.data.files.blocks import BLOCK_BYTES, Block, blocks, count_lines, first_lines
from formulareg.data.files.cells import Cells, Texts, as_numbers
from formulareg.data.files.header import SAMPLE_ROWS, Row, RowFormat, extent, find_header
from formulareg.data.files.locate import Location
from formulareg.data.files.notes import count_closing_rows
from formulareg.data.files.numerals import is_number, witnessed_mark
from formulareg.data.files.options import File, Wanted, stated_decimal
from formulareg.data.files.rows import data_rows, split_rows
from formulareg.data.files.text_table import Stretch
from formulareg.errors import FormulaRegError
from formulareg.threads import map_ahead

_Columns = dict[int, pa.Array]
_Types = dict[int, pa.DataType]
_CODED = pa.dictionary(pa.int32(), pa.string())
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
        self.row_format = RowFormat(header, below, file, wanted)
        self.witnessed = witnessed_mark(self.row_format.sample, self.row_format.missing)
        # Semicolons are the sign of a locale in which 1.234 may be over a thousand.
        mark = self.witnessed if self.separator == ";" else "."
        if self.separator not in ",;" and self.witnessed == ",":
            mark, self.witnessed = ",", None  # 1,2 may as well be a list
        self.mark = stated_decimal(file) or mark
        size = os.path.getsize(location.path) if location.content is None else len(location.content)
        self._size = size * (_COMPRESSION_RATIO if location.is_compressed else 1)
        self.estimated_rows: float | None = self._size * count_lines(head) / len(head)

    def stretches(self, columns: list[int], as_text: Collection[int]) -> Iterator[Stretch]:
        """The cells of some columns, a block at a time."""
        types = {at: _CODED if at in as_text else self._likely_type(at) for at in columns}
        parse = partial(self._parse, types=types, as_text=as_text)
        if self._size <= BLOCK_BYTES:  # starting a thread would take longer
            return map(parse, self._blocks(len(columns)))
        return map_ahead(parse, self._blocks(len(columns)), pa.cpu_count())

    def find_row(self, row: int) -> tuple[str, Row]:
        """The line of a row of data, and its cells."""
        for block in self._blocks(1):
            count = len(self._parse(block, {0: pa.string()}, [])[0])
            if row < count:
                break
            row -= count
        line, cells = list(data_rows(block, self.separator, self.row_format, self.location))[row]
        return f"line {line:,}", cells[: self.row_format.width]

    def _likely_type(self, at: int) -> pa.DataType:
        """Arrow converts cells fastest as it parses them. A wrong guess costs only time."""
        missing = self.row_format.missing
        cells = [row[at] for row in self.row_format.sample if row[at] not in missing]
        if not any(map(is_number, cells[:10])):
            return _CODED if cells else pa.string()
        if at in self.row_format.labels or as_numbers(*missing):  # 007 is not 7, and -99.0 is -99
            return pa.string()
        if self.mark and self.mark in "".join(cells):
            return pa.float64()
        return pa.int64() if "".join(cells).replace("-", "").isdigit() else pa.string()

    def _parse(self, block: Block, types: _Types, as_text: Collection[int]) -> Stretch:
        def read(table: _Columns) -> Stretch:
            return {at: self.row_format.cells(at, table[at], self.mark, as_text) for at in table}

        strings = dict.fromkeys(types, pa.string())
        table = self._by_arrow(block, types) or self._by_arrow(block, strings)
        if table and not self._has_other_rows(block, stretch := read(table)):
            return stretch
        rows = [row for _, row in data_rows(block, self.separator, self.row_format, self.location)]
        return read({at: pa.array([row[at] for row in rows], pa.string()) for at in types})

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
        if not (count := count_closing_rows(rows, self.row_format)):
            return block
        kept = block.data[:start] + b"".join(lines[:-count])
        return block._replace(data=kept, lines=block.lines - count)

    def _by_arrow(self, block: Block, types: _Types) -> _Columns | None:
        """Parse a block with Arrow, or return None if it needs the slower row-by-row parser."""
        data, row_format, separator = block.data, self.row_format, self.separator
        if separator == " " or b"\0" in data or _has_odd_quotes(data, separator):
            return None
        unnamed = range(len(row_format.header), row_format.width)
        named = {str(at): types.get(at, pa.string()) for at in (*types, *unnamed)}
        try:
            table = csv.read_csv(
                pa.py_buffer(data),
                csv.ReadOptions(
                    column_names=list(map(str, range(row_format.width))),
                    block_size=len(data) + 1,
                    use_threads=False,  # the blocks are parsed side by side
                ),
                csv.ParseOptions(delimiter=separator),
                csv.ConvertOptions(
                    include_columns=list(named),
                    column_types=named,
                    null_values=[""] if unnamed else list(row_format.missing),
                    strings_can_be_null=True,
                    decimal_point=self.mark or ".",
                    check_utf8=False,  # the whole block has been checked
                ),
            )
        except pa.ArrowInvalid:  # a row has too many or too few cells, or a word for a number
            return None
        if len(table) != block.lines or any(table[str(at)].drop_null() for at in unnamed):
            return None
        cells = {at: in_one_piece(table[str(at)]) for at in types}
        # Arrow takes 0x1F for an integer, and any spelling of NaN for a float.
        if pa.int64() in types.values() and any(
            x in data and b"0" + x in data for x in (b"x", b"X")
        ):
            return None
        floats = (each for each in cells.values() if each.type == pa.float64())
        nans = (pc.any(pc.is_nan(each)).as_py() for each in floats)
        return None if (b"n" in data or b"N" in data) and any(nans) else cells

    def _has_other_rows(self, block: Block, stretch: Stretch) -> bool:
        """Whether some rows are blank, or may repeat the header."""
        row_format = self.row_format
        named = (
            _holds(stretch[at], row_format.header[at]) for at in stretch if row_format.names[at]
        )
        if not row_format.header_is_like_data and all(named):
            return True
        empty = np.array(True)
        for cells in stretch.values():
            if not (empty := empty & cells.blanks()).any():
                return False
        lines, filler = block.data.splitlines(), (self.separator + ' \t"').encode()
        return any(not lines[row].strip(filler) for row in np.flatnonzero(empty).tolist())


def _holds(cells: Cells, name: str) -> bool:
    """Whether a column's name is among its cells. It can be a number."""
    if isinstance(cells, Texts):
        return name in cells.texts
    return any(number in cells.array for number in as_numbers(name))


def _has_odd_quotes(data: bytes, separator: str) -> bool:
    """Whether a quote opens after padding, which Arrow would keep as text, or may never close."""
    if b'"' not in data:
        return False
    if data[data.rfind(b"\n", 0, -1) + 1 :].count(b'"') % 2:
        return True
    padded = rb'(?<![^%s\r\n]) +"' % re.escape(separator.encode())
    return b" " in data and b' "' in data and re.search(padded, data) is not None


def _find_table(head: str, wanted: Wanted, location: Location) -> tuple[str, int, Row, list[Row]]:
    """The separator, the number of lines up to the header's end, the header and the next rows."""
    candidates: list[tuple[tuple[int, ...], tuple[str, int, Row, list[Row]]]] = []
    for separator in _SEPARATORS:
        # A separator that is absent can give only a table of one column.
        is_wide = any(merit[0] > 1 for merit, _ in candidates)
        if separator not in head and (is_wide or separator not in ",;"):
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
