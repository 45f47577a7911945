"""Tables whose cells are written out, so that their meaning has to be settled: text and Excel."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Protocol

import pyarrow as pa

from formulareg.data.files.cells import Cells, Numbers, Reading
from formulareg.data.files.column_types import LabelEvidence, TypeEvidence
from formulareg.data.files.header import Row, RowFormat
from formulareg.data.files.locate import Location
from formulareg.data.files.options import File, Wanted, option, stated_decimal
from formulareg.data.files.reader import Reader
from formulareg.data.files.totals import Total, TotalsSearch
from formulareg.data.pandas_metadata import PLAIN_TEXT
from formulareg.errors import FormulaRegError, listing

Stretch = dict[int, Cells]  # the same rows of some columns, by their position
_SEARCHED_COLUMNS = 12
_SMALL_CELLS = 10**6


class Part(Protocol):
    """One file of the table."""

    location: Location
    row_format: RowFormat
    mark: str | None  # the likely decimal mark
    witnessed: str | None  # the decimal mark that its first rows prove
    estimated_rows: float | None  # None if it is held whole

    def stretches(self, columns: list[int], as_text: Collection[int]) -> Iterator[Stretch]:
        """The cells of some columns, in one or more stretches of rows."""

    def find_row(self, row: int) -> tuple[str, Row]:
        """Where a row of data is, in words, and its cells."""


class TextReader(Reader):
    """Settles each column's reading from all rows first, so that no chunk is read another way."""

    def __init__(
        self,
        open_part: Callable[..., Part],
        file: File,
        wanted: Wanted,
        locations: Sequence[Location],
    ) -> None:
        parts = [open_part(location, file, wanted) for location in locations]
        super().__init__(file, locations, [part.row_format.names for part in parts])
        self._wanted, self._parts = wanted, parts
        self._readings: dict[str, Reading] = {}

    def _read(self, names: list[str]) -> pa.Table:
        held = [cells for part in self._parts for cells in self._first_pass(part, names)]
        self._settle(names, held)
        # A stretch that was parsed as numbers has lost the spelling that text needs.
        if any(
            isinstance(cells, Numbers) and self._needs_text(name)
            for stretch in held
            for name, cells in zip(names, stretch)
        ):
            return pa.concat_tables(self._chunks(names))
        return pa.concat_tables(self._table(names, stretch) for stretch in held)

    def _chunks(self, names: list[str]) -> Iterator[pa.Table]:
        if new := [name for name in names if name not in self._readings]:
            self._settle(new, (each for p in self._parts for each in self._first_pass(p, new)))
        for part in self._parts:
            columns = list(map(part.row_format.names.index, names))
            for stretch in self._stretches(part, columns):
                yield self._table(names, [stretch[at] for at in columns])

    def _streamable_rows(self) -> float | None:
        counts = [part.estimated_rows for part in self._parts]
        return None if None in counts else sum(filter(None, counts))

    def _needs_text(self, name: str) -> bool:
        reading = self._readings.get(name)
        return reading is not None and reading.kind not in ("integer", "float")

    def _stretches(self, part: Part, columns: list[int]) -> Iterator[Stretch]:
        as_text = {at for at in columns if self._needs_text(part.row_format.names[at])}
        return part.stretches(list(dict.fromkeys(columns)), as_text)

    def _first_pass(self, part: Part, names: list[str]) -> Iterator[list[Cells]]:
        """The cells of these columns, with the file searched for totals on the way."""
        columns = list(map(part.row_format.names.index, names))
        searched = [] if self.file.keep_totals else _searched_columns(part, columns)
        search, thousands = TotalsSearch(), self.file.thousands
        stretches = itertools.chain(self._stretches(part, columns + searched), [{}])
        for stretch, following in itertools.pairwise(stretches):
            cells = [stretch[at] for at in searched]
            numbers = [
                each.array if isinstance(each, Numbers) else each.numbers(part.mark, thousands)
                for each in cells
            ]
            if total := search.add(cells, numbers, is_last=not following):
                raise _total_error(total, part)
            yield [stretch[at] for at in columns]

    def _settle(self, names: list[str], stretches: Iterable[list[Cells]]) -> None:
        evidence = list(map(self._evidence, names))
        for stretch in stretches:
            for column, cells in zip(evidence, stretch):
                column.add(cells)
        marks = {part.witnessed for part in self._parts} - {None}
        witnessed = stated_decimal(self.file) or (marks.pop() if len(marks) == 1 else None)
        self._readings.update(zip(names, [column.settle(witnessed) for column in evidence]))

    def _evidence(self, name: str) -> LabelEvidence | TypeEvidence:
        wanted = self._wanted
        if name in wanted.labels:
            return LabelEvidence(name in wanted.verbatim, wanted.levels.get(name, frozenset()))
        return TypeEvidence(name, self.file, all(part.mark == "." for part in self._parts))

    def _table(self, names: list[str], stretch: list[Cells]) -> pa.Table:
        columns = [self._readings[name].convert(cells) for name, cells in zip(names, stretch)]
        fields = [
            pa.field(
                name, each.type, metadata=PLAIN_TEXT if pa.types.is_dictionary(each.type) else None
            )
            for name, each in zip(names, columns)
        ]
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def _searched_columns(part: Part, used: list[int]) -> list[int]:
    """Search the used columns and the first few others. In a large file, those must be labels."""
    others = range(min(part.row_format.width, _SEARCHED_COLUMNS))
    columns = list(zip(*part.row_format.sample))
    is_large = columns and (part.estimated_rows or 0) * len(others) > _SMALL_CELLS
    labels = [
        at
        for at in others
        if not is_large
        or 2 * len(set(columns[at])) <= len(columns[at])
        or (at == 0 and "".join(columns[at]).isdigit())
    ]
    return list(dict.fromkeys(used[:_SEARCHED_COLUMNS] + labels))


def _total_error(total: Total, part: Part) -> FormulaRegError:
    where, cells = part.find_row(total.row)
    return FormulaRegError(
        f"{part.location}, {where} looks like a row of totals: {listing(cells, 8)}. "
        f"{total.reason}\n"
        f"Delete such rows from the file. If they are data, use {option('keep_totals', True)}.",
        options=["keep_totals"],
    )
