"""From a block of delimited text to the cells of some columns, through Arrow's parser."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from formulareg.data.files.blocks import Block
from formulareg.data.files.cells import Cells, Numbers, Stretch, Texts, as_numbers
from formulareg.data.files.header import Layout, tidy_text
from formulareg.data.files.numerals import are_numbers, is_int64
from formulareg.data.files.rows import leaves_quote_open

NO_MARK = "\x01"  # as the decimal mark, it leaves all but integers as text
_TEXT = pa.dictionary(pa.int32(), pa.string())
_HINT_ROWS = 10  # a wrong hint costs only time
_Types = Mapping[int, pa.DataType | None]  # by column; None leaves the choice to Arrow


class Parser:
    """Gives a column as numbers where that loses nothing, and otherwise as text."""

    def __init__(
        self,
        layout: Layout,
        names: list[str],
        as_text: Collection[str],
        labels: Collection[str],
        mark: str,
        missing: frozenset[str],
    ) -> None:
        self.layout, self.mark, self.missing = layout, mark, missing
        self.sentinels = sorted(as_numbers(missing))
        places = {name: column for column, name in enumerate(layout.names)}
        self.columns = {name: places[name] for name in names}
        self.types = {
            column: _TEXT if name in as_text else self._likely_type(column, name in labels)
            for name, column in self.columns.items()
        }

    def parse(self, data: bytes, separator: str) -> Stretch:
        """The cells of rows that all have the layout's width."""
        cells = self._cells(data, separator, self.types)
        return {name: cells[column] for name, column in self.columns.items()}

    def parse_if_tidy(self, block: Block, separator: str) -> Stretch | None:
        """The cells of a block in which every line is one row of data, or else None."""
        data = block.data
        if separator == " " or b"\0" in data or _has_odd_quotes(data, separator):
            return None
        beyond = list(range(len(self.layout.header), self.layout.width))
        try:
            cells = self.parse(data, separator)
            unnamed = self._read(data, separator, dict.fromkeys(beyond, _TEXT))
        except pa.ArrowInvalid:  # a row has too many or too few cells
            return None
        header = self.layout.header
        is_untidy = (
            len(next(iter(cells.values()))) != block.lines
            or any(Texts.of(values, frozenset([""])).texts for values in unnamed.values())
            or (
                not self.layout.header_is_like_data
                and all(_may_hold(cells[name], header[at]) for name, at in self.columns.items())
            )
            or _has_blank_row(data, separator, cells.values())
        )
        return None if is_untidy else cells

    def _likely_type(self, column: int, is_label: bool) -> pa.DataType | None:
        """What the first rows suggest. Labels come as strings, to show that 007 is not 7."""
        cells = {tidy_text(row[column]) for row in self.layout.sample[:_HINT_ROWS]}
        cells -= self.missing
        if all(map(is_int64, cells)):
            return pa.string() if is_label else None
        if is_label or not are_numbers(cells, "," if self.mark == "," else ".", " "):
            return _TEXT
        return pa.float64() if any(self.mark in cell for cell in cells) else None

    def _cells(self, data: bytes, separator: str, types: _Types) -> dict[int, Cells]:
        try:
            columns = self._read(data, separator, types)
        except pa.ArrowInvalid:  # perhaps a later cell is no number
            types = {at: None if kind == pa.float64() else kind for at, kind in types.items()}
            columns = self._read(data, separator, types)
        # Arrow takes 0x1F for an integer, and any spelling of NaN for a float.
        may_be_hex = None in types.values() and _has_pair(data, b"0", b"xX")
        may_be_nan = b"n" in data or b"N" in data
        cells: dict[int, Cells] = {}
        for column, values in columns.items():
            kind = values.type
            if kind == pa.float64():
                if not (may_be_nan and pc.any(pc.is_nan(values)).as_py()):
                    cells[column] = self._numbers(values)
            elif kind == pa.null() or (kind == pa.int64() and not may_be_hex):
                cells[column] = self._numbers(values.cast(pa.int64()))
            elif types[column] == pa.string():
                cells[column] = self._labels(values)
            elif kind in (_TEXT, pa.string()):
                cells[column] = Texts.of(values, self.missing)
        again = self._read(data, separator, {at: _TEXT for at in types if at not in cells})
        return cells | {column: Texts.of(values, self.missing) for column, values in again.items()}

    def _numbers(self, values: pa.Array) -> Numbers:
        for sentinel in self.sentinels:  # -99 also means -99.0
            is_missing = pc.equal(values.cast(pa.float64(), safe=False), sentinel)
            values = pc.if_else(is_missing, None, values)
        return Numbers(values, self.mark)

    def _labels(self, texts: pa.Array) -> Cells:
        with suppress(pa.ArrowInvalid):
            numbers = self._numbers(texts.cast(pa.int64()))
            if numbers.values.cast(pa.string()).equals(texts):
                return numbers
        return Texts.of(texts, self.missing)

    def _read(self, data: bytes, separator: str, types: _Types) -> dict[int, pa.Array]:
        if not (data and types):
            return {column: pa.array([], pa.string()) for column in types}
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(
                column_names=list(map(str, range(self.layout.width))),
                block_size=len(data) + 1,
                use_threads=False,  # the blocks are parsed side by side
            ),
            csv.ParseOptions(delimiter=separator),
            csv.ConvertOptions(
                include_columns=list(map(str, types)),
                column_types={str(at): kind for at, kind in types.items() if kind is not None},
                null_values=list(self.missing),
                decimal_point=self.mark,
            ),
        )
        return {
            column: values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
            for column, values in zip(types, table.columns)
        }


def _may_hold(cells: Cells, name: str) -> bool:
    """Whether a column's name is among its cells, as under a repeated header. It can be 2024."""
    if isinstance(cells, Texts):
        return name in cells.texts
    values = cells.values.cast(pa.float64(), safe=False)
    return any(pc.any(pc.equal(values, number)).as_py() for number in as_numbers([name]))


def _has_odd_quotes(data: bytes, separator: str) -> bool:
    """Whether a quote opens after padding, which Arrow would keep as text, or never closes."""
    if b'"' not in data:
        return False
    last_line = data[data.rfind(b"\n", 0, -1) + 1 :].decode()
    if leaves_quote_open(last_line, separator):
        return True
    padded = rb'(?<![^%s\r\n]) +"' % re.escape(separator.encode())
    return _has_pair(data, b" ", b'"') and re.search(padded, data) is not None


def _has_pair(data: bytes, first: bytes, seconds: bytes) -> bool:
    """Whether one byte is ever followed by any of some others. `in` is slow for two bytes."""
    codes = np.frombuffer(data, np.uint8)
    return first in data and any(
        second in data and ((codes[:-1] == first[0]) & (codes[1:] == second)).any()
        for second in seconds
    )


def _has_blank_row(data: bytes, separator: str, columns: Collection[Cells]) -> bool:
    """Whether any row that has no value in these columns has none in the others either."""
    empty: np.ndarray = np.array(True)
    for cells in columns:
        if isinstance(cells, Numbers) and not cells.values.null_count:
            return False
        empty = empty & (cells.codes < 0 if isinstance(cells, Texts) else cells.values.is_null())
        if not empty.any():
            return False
    lines, filler = data.splitlines(), (separator + ' \t"').encode()
    return any(not lines[row].strip(filler) for row in np.flatnonzero(empty).tolist())
