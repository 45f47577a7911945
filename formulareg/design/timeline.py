"""Rows by unit and period, and the columns that are derived from other rows or several columns."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from formulareg.arrays import Ints
from formulareg.data.columns import Column, Kind, any_or_none, coded, either
from formulareg.data.frames import Chunk
from formulareg.design.sample import Sample, check_valid, chunk_groups
from formulareg.design.spellings import as_text
from formulareg.errors import FormulaRegError
from formulareg.formula.clock import Clock, count_periods
from formulareg.formula.derived import Shift
from formulareg.formula.recipe import Recipe, Roles


class Timeline:
    """Of the chunk's `rows`, or all. Periods are counted on the whole chunk, so gaps stay gaps."""

    def __init__(
        self, chunk: Chunk, roles: Roles, rows: Ints | None = None, clock: Clock | None = None
    ) -> None:
        name, unit = str(roles.time), roles.unit
        time = chunk.columns[name]
        if roles.panel and time.kind == "category" and not time.series().cat.ordered:
            raise FormulaRegError(
                f"the time {name!r} is a category with no order. Convert it to numbers or dates, "
                "or list its periods: pd.Categorical(values, periods, ordered=True)."
            )
        periods, self.clock = count_periods(name, time, clock)
        self._span = int(periods.max(initial=0)) + 1
        keys = periods
        if unit is not None:
            units = chunk.columns[unit].as_factor().values.astype(np.int64)
            keys = np.where((units < 0) | (periods < 0), -1, units * self._span + periods)
        self.periods, self.keys = (periods, keys) if rows is None else (periods[rows], keys[rows])
        repeats = (self.keys >= 0) & (self._find(self.keys) != np.arange(len(self.keys)))
        if repeats.any():
            same = chunk.name_rows(keys == self.keys[repeats.argmax()])
            raise FormulaRegError(
                f"the time {name!r} repeats{f' within one {unit!r}' * bool(unit)}, as in {same}. "
                "Keep one row for each time, or name the column that tells such rows apart as the "
                "unit in panel=(unit, time).",
                options=["panel"],
            )

    @classmethod
    def of(cls, sample: Sample, roles: Roles) -> "Timeline":
        return cls(sample.chunk, roles, sample.positions)

    def earlier(self, count: int) -> Ints:
        """For each row, the same unit's row `count` periods before, or -1."""
        is_inside = (self.keys >= 0) & (self.periods >= count) & (self.periods < self._span + count)
        return self._find(np.where(is_inside, self.keys - count, -1))

    def _find(self, keys: Ints) -> Ints:
        size = int(self.keys.max(initial=0)) + self._span + 1
        if size > 8 * len(keys):  # A table is much the quicker, unless it is mostly empty.
            order = np.argsort(self.keys)
            found = order[np.searchsorted(self.keys[order], keys).clip(max=len(keys) - 1)]
            return np.where((keys >= 0) & (self.keys[found] == keys), found, -1)
        table = np.full(size, -1)
        table[self.keys] = np.arange(len(keys))
        table[-1] = -1
        return table[keys]


def with_derived(
    recipe: Recipe, chunk: Chunk, names: Iterable[str], timeline: Timeline | None = None
) -> Chunk:
    """The chunk with each of the named columns that it lacks and the recipe can derive."""
    chunk = replace(chunk, columns=dict(chunk.columns))

    def add(name: str) -> None:
        nonlocal timeline
        if name in recipe.crossings and name not in chunk.columns:
            chunk.columns[name] = _crossed(chunk, recipe.crossings[name])
        elif name in recipe.shifts and name not in chunk.columns:
            for inner in recipe.shifts[name].argument.program.columns:
                add(inner)
            timeline = timeline or Timeline(chunk, recipe.roles, clock=recipe.clock)
            chunk.columns[name] = _shifted(name, recipe.shifts[name], chunk, timeline)

    for name in names:
        add(name)
    return chunk


def _shifted(name: str, shift: Shift, chunk: Chunk, timeline: Timeline) -> Column:
    argument, program = shift.argument, shift.argument.program
    for own in () if program.column or argument.labels else shift.numeric:
        if chunk.columns[own].kind in ("text", "category"):
            raise FormulaRegError(f"column {own!r} held numbers in the fit. Convert it.")
    is_bare = program.column is not None and not program.is_factor  # it keeps its value labels
    column = chunk.columns[program.columns[0]] if is_bare else argument.evaluate(chunk)
    if column.values.ndim > 1 or program.contrast is not None:
        raise FormulaRegError(
            f"in {name}, put {shift.function}() on the inside, as in "
            f"bs({shift.function}(x), 4) or C({shift.function}(g), Sum)."
        )
    rows = timeline.earlier(-shift.periods if shift.function == "lead" else shift.periods)
    gone = rows < 0 if column.missing is None else (rows < 0) | column.missing[rows]
    if column.invalid is not None:
        unused = gone.copy() if shift.function == "diff" else np.ones(len(rows), bool)
        unused[rows[~gone]] = False
        check_valid([(argument, column)], chunk, either(unused, column.missing))
    if shift.function == "diff":
        if column.kind in ("text", "category"):
            raise FormulaRegError(f"{name} needs numbers. For a change of level, use g != lag(g).")
        values, gone = column.floats(), gone if column.missing is None else gone | column.missing
        kind: Kind = "duration" if column.kind in ("date", "duration") else "number"
        return Column(kind, np.where(gone, np.nan, values - values[rows]), any_or_none(gone))
    moved = replace(column, missing=None, invalid=None).take(rows)
    moved.values[gone], moved.missing = np.nan if column.levels is None else -1, any_or_none(gone)
    moved.source = None if moved.source is None else moved.source.mask(gone)
    return moved


def _crossed(chunk: Chunk, names: Sequence[str]) -> Column:
    """Its levels are text, such as "east:2001"."""
    codes, labels = chunk_groups(chunk, names)
    codes = np.where(codes < len(labels[0]), codes, -1)
    texts = (map(_spelt, own.tolist()) for own in labels)
    return coded("category", codes, np.array(list(map(":".join, zip(*texts))), object))


def _spelt(level: object) -> str:
    """Quotes keep "a:b" with "c" apart from "a" with "b:c"."""
    text = as_text(level)
    return repr(text) if ":" in text else text
