"""Tables whose cells are written out, so that their meaning has to be settled: text and Excel."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Protocol

import pandas as pd

from formulareg.data.files.cells import Cells, Numbers
from formulareg.data.files.labels import LabelSurvey
from formulareg.data.files.locate import Location
from formulareg.data.files.options import File, Wanted, stated_decimal
from formulareg.data.files.reading import Reading
from formulareg.data.files.summary_rows import RunningSums
from formulareg.data.files.survey import Survey
from formulareg.data.files.table import Table

Stretch = dict[str, Cells]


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
        self._labels = wanted.labels
        self._parts = parts
        self._readings: dict[str, Reading] = {}

    def _read(self, names: list[str]) -> pd.DataFrame:
        held = [list(part.stretches(names, ())) for part in self._parts]
        self._settle(names, (stretch for stretches in held for stretch in stretches))
        as_text = self._text_columns(names)
        frames: list[pd.DataFrame] = []
        for part, stretches in zip(self._parts, held):
            # A stretch that was parsed as numbers has lost the spelling that text needs.
            lost = [n for n in as_text if any(isinstance(each[n], Numbers) for each in stretches)]
            frames.extend(self._frames(part, part.stretches(names, as_text) if lost else stretches))
        frames = [frame for frame in frames if len(frame)] or frames[:1]
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)

    def _chunks(self, names: list[str]) -> Iterator[pd.DataFrame]:
        if new := [name for name in names if name not in self._readings]:
            self._settle(new, (each for part in self._parts for each in part.stretches(new, ())))
        rows = 0
        for part in self._parts:
            for frame in self._frames(part, part.stretches(names, self._text_columns(names))):
                frame.index += rows
                rows += len(frame)
                yield frame

    def _streamable_rows(self) -> float | None:
        counts = [part.estimated_rows for part in self._parts]
        return None if None in counts else sum(filter(None, counts))

    def _settle(self, names: list[str], stretches: Iterable[Stretch]) -> None:
        point_is_decimal = all(part.point_is_decimal for part in self._parts)
        surveys: dict[str, LabelSurvey | Survey] = {
            name: LabelSurvey()
            if name in self._labels
            else Survey(name, self.file, point_is_decimal)
            for name in names
        }
        for stretch in stretches:
            for name, survey in surveys.items():
                survey.add(stretch[name])
        marks = {part.witnessed for part in self._parts} - {None}
        witnessed = stated_decimal(self.file) or (marks.pop() if len(marks) == 1 else None)
        self._readings.update({name: survey.settle(witnessed) for name, survey in surveys.items()})

    def _text_columns(self, names: list[str]) -> list[str]:
        return [name for name in names if self._readings[name].kind == "text"]

    def _frames(self, part: Part, stretches: Iterable[Stretch]) -> Iterator[pd.DataFrame]:
        sums = RunningSums()
        for stretch in stretches:
            columns = {name: self._readings[name].convert(cells) for name, cells in stretch.items()}
            sums.add({name: columns[name] for name in columns if name not in self._labels})
            yield pd.DataFrame(columns, copy=False)
        sums.check(str(part.location))
