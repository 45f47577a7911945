"""What the model's variables looked like on the rows used: for tables, grids and range warnings."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, replace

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
    """A column's levels with their counts, or its moments (one for each column of a basis)."""

    kind: Kind
    levels: Levels | None = None
    moments: tuple[Moments, ...] = ()

    @property
    def is_indicator(self) -> bool:
        """Whether a number is only ever 0 or 1, which its mean and variance give away."""
        if len(self.moments) != 1 or self.kind != "number":
            return False
        moments = self.moments[0]
        variance = moments.mean * (1 - moments.mean)
        return (moments.low, moments.high) == (0, 1) and math.isclose(moments.sd(0) ** 2, variance)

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
        return other if not (self.levels or self.moments) else self


def derived_factors(recipe: Recipe, with_levels: set[str]) -> list[str]:
    """Factors that count as variables in their own right, since no grid of columns can set them.

    They use other rows, as x.rank() does, or they cut a column that appears nowhere else.
    """
    uses = Counter(name for factor in recipe.predictors for name in factor.program.columns)
    return [
        name
        for name, factor in recipe.factors.items()
        if not factor.rowwise
        or (
            name in with_levels
            and factor.program.column is None
            and all(uses[column] == 1 for column in factor.program.columns)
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
    columns |= {name: sample.values[name] for name in derived_factors(recipe, set(sample.levels))}

    def of(name: str) -> Variable:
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
