"""Tables whose cells are written out, so that their meaning has to be settled: text and Excel."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Protocol

import pyarrow as pa

from formulareg.data.files.cells import Numbers, Reading, Stretch
from formulareg.data.files.locate import Location
from formulareg.data.files.options import File, Wanted, stated_decimal
from formulareg.data.files.summary_rows import last_row_stands_out, refuse_row_of_sums
from formulareg.data.files.survey import LabelSurvey, Survey
from formulareg.data.files.table import PLAIN_TEXT, Table


class Part(Protocol):
    """One file of the table."""

    location: Location
    names: list[str]
    witnessed: str | None  # the decimal mark that its first rows prove
    point_is_decimal: bool
    estimated_rows: float | None  # None if it is held whole

    def stretches(self, names: list[str], as_text: Collection[str]) -> Iterator[Stretch]:
        """The cells of some columns, in one or more stretches of rows."""


class SpelledTable(Table):
    """Settles each column's reading from all rows first, so that no chunk is read another way."""

    def __init__(self, file: File, wanted: Wanted, parts: Sequence[Part]) -> None:
        super().__init__(file, [part.location for part in parts], [part.names for part in parts])
        self._wanted = wanted
        self._parts = parts
        self._readings: dict[str, Reading] = {}

    def _read(self, names: list[str]) -> pa.Table:
        held = [list(part.stretches(names, ())) for part in self._parts]
        self._settle(names, (stretch for stretches in held for stretch in stretches))
        as_text = self._of_kind(names, "text")
        tables: list[pa.Table] = []
        for part, stretches in zip(self._parts, held):
            # A stretch that was parsed as numbers has lost the spelling that text needs.
            lost = [n for n in as_text if any(isinstance(each[n], Numbers) for each in stretches)]
            again = part.stretches(names, as_text) if lost else stretches
            tables.extend(self._tables(part, names, again))
        return pa.concat_tables(tables)

    def _chunks(self, names: list[str]) -> Iterator[pa.Table]:
        if new := [name for name in names if name not in self._readings]:
            self._settle(new, (each for part in self._parts for each in part.stretches(new, ())))
        as_text = self._of_kind(names, "text")
        for part in self._parts:
            yield from self._tables(part, names, part.stretches(names, as_text))

    def _streamable_rows(self) -> float | None:
        counts = [part.estimated_rows for part in self._parts]
        return None if None in counts else sum(filter(None, counts))

    def _settle(self, names: list[str], stretches: Iterable[Stretch]) -> None:
        surveys = {name: self._survey(name) for name in names}
        for stretch in stretches:
            for name, survey in surveys.items():
                survey.add(stretch[name])
        marks = {part.witnessed for part in self._parts} - {None}
        witnessed = stated_decimal(self.file) or (marks.pop() if len(marks) == 1 else None)
        self._readings.update({name: survey.settle(witnessed) for name, survey in surveys.items()})

    def _survey(self, name: str) -> LabelSurvey | Survey:
        if name in self._wanted.labels:
            return LabelSurvey(
                name in self._wanted.verbatim, self._wanted.levels.get(name, frozenset())
            )
        return Survey(name, self.file, all(part.point_is_decimal for part in self._parts))

    def _of_kind(self, names: list[str], *kinds: str) -> list[str]:
        return [name for name in names if self._readings[name].kind in kinds]

    def _tables(
        self, part: Part, names: list[str], stretches: Iterable[Stretch]
    ) -> Iterator[pa.Table]:
        last = None
        for table in map(self._table, stretches):
            yield table
            last = table if len(table) else last
        numeric = self._of_kind(names, "integer", "float")
        amounts = [name for name in numeric if name not in self._wanted.labels]
        if amounts and last is not None and last_row_stands_out(last, amounts):
            again = map(self._table, part.stretches(amounts, ()))
            refuse_row_of_sums(again, amounts, str(part.location))

    def _table(self, stretch: Stretch) -> pa.Table:
        columns = [self._readings[name].convert(cells) for name, cells in stretch.items()]
        fields = [
            pa.field(name, column.type, metadata=PLAIN_TEXT)
            if self._readings[name].kind == "text"
            else pa.field(name, column.type)
            for name, column in zip(stretch, columns)
        ]
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))
