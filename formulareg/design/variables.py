"""What the model's variables looked like on the rows used: for tables, grids and range warnings."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints, norm
from formulareg.data.columns import Column, Kind
from formulareg.design.levels import Levels, present_levels
from formulareg.design.moments import Moments
from formulareg.design.recipe import Recipe, columns_of
from formulareg.design.sample import Sample
from formulareg.threads import share


@dataclass(frozen=True)
class Variable:
    """A column's levels with their counts, or its moments (one for each column of a basis).

    Text that the model does not code has neither, since its values may be private.
    """

    kind: Kind
    levels: Levels | None = None
    moments: tuple[Moments, ...] = ()

    @property
    def two_values(self) -> list[float] | None:
        """The values of a number that takes only two, which its mean and variance give away."""
        if len(self.moments) != 1 or self.kind != "number":
            return None
        moments = self.moments[0]
        low, high = moments.low, moments.high
        if low == high:
            return None
        share, spread = (moments.mean - low) / (high - low), moments.sd(0) / (high - low)
        if not math.isclose(spread**2, share * (1 - share)):
            return None
        return [int(value) if value % 1 == 0 else value for value in (low, high)]

    @property
    def is_indicator(self) -> bool:
        """Whether a number is only ever 0 or 1."""
        return self.two_values == [0, 1]

    @property
    def groups(self) -> list[Any] | None:
        """A factor's levels, or a number's only two values. None for any other number."""
        return self.two_values if self.levels is None else list(self.levels.values.tolist())

    def spell(self, value: float) -> str:
        """A value as a reader would write it: a date as a date."""
        if self.kind == "date":
            return str(np.datetime64(round(value), "D"))
        return f"{value:.6g}" + (" days" if self.kind == "duration" else "")

    def merge(self, other: "Variable") -> "Variable":
        if self.levels and other.levels:
            return Variable(self.kind, self.levels.merge(other.levels))
        if self.moments and other.moments:
            return Variable(self.kind, None, tuple(map(Moments.merge, self.moments, other.moments)))
        # A chunk in which a column is blank takes it for numbers.
        return max(self, other, key=lambda v: (bool(v.levels or v.moments), v.kind != "number"))


def uncoded_text(
    recipe: Recipe, with_levels: Collection[str], columns: Mapping[str, Column | Variable]
) -> set[str]:
    """Text of which the model uses only what it derives, as in I(note != "none")."""
    text = {n for n in columns_of(recipe.expressions) if columns[n].kind in ("text", "category")}
    return text - {recipe.factors[name].program.column for name in with_levels}


def derived_factors(recipe: Recipe, with_levels: Collection[str], text: set[str]) -> list[str]:
    """Expressions that count as variables in their own right.

    They read uncoded `text`, or other rows as x.rank() does, or cut columns used nowhere else.
    """
    uses = Counter(name for factor in recipe.predictors for name in factor.program.columns)
    return [
        e.name
        for e in recipe.predictors
        if text.intersection(e.program.columns)
        or (e.name in recipe.factors and not e.rowwise)
        or (
            e.name in with_levels
            and e.program.column is None
            and all(uses[column] == 1 for column in e.program.columns)
        )
    ]


def describe(recipe: Recipe, sample: Sample, counted: bool = False) -> dict[str, Variable]:
    """The formula's columns, then its derived factors. If `counted`, the weights are counts."""
    counts = None
    if counted:
        counts = np.zeros(sample.chunk.length)
        counts[sample.used(np.arange(len(counts)))] = sample.weights
    as_levels = {
        factor.program.column: name
        for name, factor in recipe.factors.items()
        if name in sample.levels
    }
    columns = {name: sample.chunk.columns[name] for name in columns_of(recipe.expressions)}
    if recipe.labels:
        numbers = columns_of(e for e in recipe.expressions if e.name not in sample.levels)
        for name, labels in recipe.labels.items():
            if name in as_levels or (labels.complete and name in columns and name not in numbers):
                columns[name] = columns[name].as_factor()
    text = uncoded_text(recipe, sample.levels, columns)
    # Every chunk must describe the same names, and one in which text is blank cannot tell its kind.
    blank = {name for e in recipe.computed for name in e.program.handled | e.program.optional}
    derived = derived_factors(recipe, sample.levels, text | blank - set(as_levels))
    for e in recipe.predictors:
        if e.name in derived:
            columns[e.name] = sample.values.get(e.name) or e.evaluate(sample.chunk)

    def of(name: str) -> Variable:
        if name in text:
            return Variable(columns[name].kind)
        if name not in as_levels:
            return _describe(columns[name], sample, counts)
        factor, weights = as_levels[name], sample.weights if counted else None
        return Variable(
            columns[name].kind, _tally(sample.codes[factor], sample.levels[factor], weights)
        )

    runs = share(lambda names: [*map(of, names)], [*columns], sample.count * len(columns))
    return dict(zip(columns, itertools.chain(*runs)))


def _tally(codes: Ints, levels: Levels, counts: Floats | None) -> Levels:
    if counts is None:
        return levels
    return replace(levels, counts=np.bincount(codes, counts).astype(np.int64))


def _moments(values: Floats, counts: Floats | None) -> Moments:
    plain = Moments.of(values)
    if counts is None:
        return plain
    mean = plain.mean + float((values - plain.mean) @ counts / counts.sum())
    spread = norm((values - mean) * np.sqrt(counts)) if plain.spread else 0.0
    return replace(plain, count=round(counts.sum()), mean=mean, spread=spread)


def _describe(column: Column, sample: Sample, counts: Floats | None) -> Variable:
    rows = sample.positions
    # An expression such as x.fillna(0) keeps rows on which its column is missing.
    for gaps in (column.missing, column.invalid):
        if gaps is not None:
            rows = np.flatnonzero(~gaps) if rows is None else rows[~gaps[rows]]
    if rows is not None and not len(rows):
        return Variable(column.kind)
    counts = counts if counts is None or rows is None else counts[rows]
    if column.levels is not None:
        return Variable(column.kind, _tally(*present_levels(column, rows), counts))
    values = column.values if rows is None else column.values[rows]
    return Variable(
        column.kind, None, tuple(_moments(v, counts) for v in values.reshape(len(values), -1).T)
    )
