"""What the model's variables looked like on the rows used: for tables, grids and range warnings."""

import ast
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints, norm
from formulareg.data.columns import Column, Kind
from formulareg.data.frames import Chunk
from formulareg.data.labels import spelt
from formulareg.design.sample import Sample
from formulareg.errors import FormulaRegError, without_warnings
from formulareg.formula.expression import Expression
from formulareg.formula.levels import Levels, present_levels
from formulareg.formula.moments import Moments
from formulareg.formula.recipe import Recipe, columns_of
from formulareg.formula.trees import parse_code
from formulareg.formula.trials import same_values
from formulareg.threads import share

OTHER = "(other)"
_MOST_TEXTS = 10_000  # distinct values of uncoded text that are kept


@dataclass(frozen=True)
class Variable:
    """A column's levels with their counts, or its moments (one for each column of a basis).

    Text that the model does not code may be private. It has levels only if it has `stand_ins` too,
    and leaves the fit only as `public`.
    """

    kind: Kind
    levels: Levels | None = None
    moments: tuple[Moments, ...] = ()
    stand_ins: Mapping[Any, Any] | None = None  # what may be shown for a value, if not OTHER
    shares: Ints | None = None  # once public: how many values each level stands for
    weighted_means: tuple[float, ...] = ()  # under weights that are not counts
    weight: float = 0.0  # the total of those

    def shown(self, values: np.ndarray) -> np.ndarray:
        """The column's own values, as this variable's levels spell them."""
        if self.stand_ins is None or self.shares is None:
            return values
        return _stood_in(self.stand_ins, values)

    @property
    def public(self) -> "Variable":
        """What a saved model or a report may hold. OTHER comes first, as a reference does."""
        if self.stand_ins is None or self.levels is None or self.shares is not None:
            return self
        codes, values = pd.factorize(_stood_in(self.stand_ins, self.levels.values))
        order = np.argsort(values != OTHER, kind="stable")
        counts = np.bincount(codes, self.levels.counts).astype(np.int64)
        levels = Levels(values[order], counts[order])
        return replace(self, levels=levels, shares=np.bincount(codes)[order])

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
        if self.stand_ins is not None or other.stand_ins is not None:
            levels = self.levels and other.levels and self.levels.merge(other.levels)
            if levels is None or len(levels.values) > _MOST_TEXTS:
                return Variable(other.kind if self.stand_ins is None else self.kind)
            return replace(self, levels=levels)
        if self.levels and other.levels:
            return Variable(self.kind, self.levels.merge(other.levels))
        if self.moments and other.moments:
            moments = tuple(map(Moments.merge, self.moments, other.moments))
            weight = self.weight + other.weight
            pairs = zip(self.weighted_means, other.weighted_means)
            means = tuple(one + (two - one) * other.weight / weight for one, two in pairs)
            return Variable(self.kind, None, moments, weighted_means=means, weight=weight)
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

    They read `text` that is not kept, or other rows, or they cut columns used nowhere else.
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


def describe(recipe: Recipe, sample: Sample) -> dict[str, Variable]:
    """The formula's columns, then its derived factors."""
    weights, counted = None, recipe.roles.has_counts
    # A glimpse of a few rows still has the weights of all.
    if sample.weights is not None and len(sample.places) == sample.count:
        weights = sample.on_chunk(sample.weights)
    as_levels = {
        factor.program.column: name
        for name, factor in recipe.factors.items()
        if name in sample.levels
    }
    columns = {name: sample.chunk.columns[name] for name in columns_of(recipe.expressions)}
    if recipe.labels:
        numbers = columns_of(e for e in recipe.expressions if e.name not in sample.levels)
        for name, labels in recipe.labels.items():
            is_text = name not in numbers or named_values(recipe, name) & {*labels.texts.values()}
            if name in as_levels or (labels.complete and name in columns and is_text):
                columns[name] = columns[name].as_factor()
    text = uncoded_text(recipe, sample.levels, columns)
    # Every chunk must describe the same names, and one in which text is blank cannot tell its kind.
    blank = {name for e in recipe.computed for name in e.program.handled | e.program.optional}
    derived = derived_factors(recipe, sample.levels, text | blank - set(as_levels))
    for e in recipe.predictors:
        if e.name in derived:
            columns[e.name] = sample.values.get(e.name) or e.evaluate(sample.chunk)

    stand_ins = _stand_ins(recipe, sample, {name: columns[name] for name in text})

    counted = counted and weights is not None

    def of(name: str) -> Variable:
        if name in stand_ins:
            return replace(
                _describe(columns[name], sample, weights, counted), stand_ins=stand_ins[name]
            )
        if name in text:
            return Variable(columns[name].kind)
        if name not in as_levels:
            return _describe(columns[name], sample, weights, counted)
        factor, counts = as_levels[name], sample.weights if counted else None
        return Variable(
            columns[name].kind, _tally(sample.codes[factor], sample.levels[factor], counts)
        )

    runs = share(lambda names: [*map(of, names)], [*columns], sample.count * len(columns))
    return dict(zip(columns, itertools.chain(*runs)))


def _stand_ins(
    recipe: Recipe, sample: Sample, text: Mapping[str, Column]
) -> dict[str, dict[Any, Any]]:
    """For uncoded text that a grid must set: stand-ins with which its terms stay the same."""
    apart = derived_factors(recipe, sample.levels, set()) if text else []
    readers = [
        e for e in recipe.predictors if text.keys() & e.program.columns and e.name not in apart
    ]
    if not readers:
        return {}
    rows, found = sample.places, {}
    columns = {name: sample.chunk.columns[name].take(rows) for name in columns_of(readers)}
    for name in text.keys() & columns.keys():
        column = text[name].take(rows)
        assert column.levels is not None
        if column.missing is not None:
            continue
        codes, present = pd.factorize(column.values)
        if len(present) > _MOST_TEXTS:
            continue
        named = named_values(recipe, name)
        found[name] = {value: value for value in named}
        if name in recipe.labels:  # a code gives nothing away
            labels = recipe.labels[name].names
            found[name] = {t: t if t in named else spelt(code) for code, t in labels.items()}
        places, values = pd.factorize(_stood_in(found[name], column.levels[present]))
        columns[name] = Column(column.kind, places[codes], None, values)
    probe = Chunk(columns, len(rows))
    for e in readers:
        if found.keys() & e.program.columns and not _is_unchanged(e, sample, rows, probe):
            found = {name: own for name, own in found.items() if name not in e.program.columns}
    return found


def _is_unchanged(e: Expression, sample: Sample, rows: Ints, probe: Chunk) -> bool:
    try:
        with without_warnings():  # they would speak of values that the user never gave
            before = sample.values.get(e.name) or e.evaluate(sample.chunk)
            return same_values(before.take(rows), e.evaluate(probe))
    except FormulaRegError:
        return False


def _stood_in(stand_ins: Mapping[Any, Any], values: np.ndarray) -> np.ndarray:
    return np.fromiter((stand_ins.get(value, OTHER) for value in values.tolist()), object)


def named_values(recipe: Recipe, column: str) -> set[Any]:
    """The constants in the expressions that read a column."""
    found: list[Any] = []
    for e in recipe.predictors:
        if column in e.program.columns and e.program.column is None:
            nodes = ast.walk(parse_code(e.program.code))
            found += [node.value for node in nodes if isinstance(node, ast.Constant)]
            found += e.captured.values()
    return set(_constants(found))


def _constants(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | set | frozenset | dict):
        for part in value:
            yield from _constants(part)
    elif isinstance(value, str | int | float):
        yield value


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


def _describe(column: Column, sample: Sample, weights: Floats | None, counted: bool) -> Variable:
    rows = sample.positions
    # An expression such as x.fillna(0) keeps rows on which its column is missing.
    for gaps in (column.missing, column.invalid):
        if gaps is not None:
            rows = np.flatnonzero(~gaps) if rows is None else rows[~gaps[rows]]
    if rows is not None and not len(rows):
        return Variable(column.kind)
    weights = weights if weights is None or rows is None else weights[rows]
    counts = weights if counted else None
    if column.levels is not None:
        return Variable(column.kind, _tally(*present_levels(column, rows), counts))
    values = column.values if rows is None else column.values[rows]
    parts = values.reshape(len(values), -1).T
    moments = tuple(_moments(part, counts) for part in parts)
    if weights is None or counted:
        return Variable(column.kind, None, moments)
    total = float(weights.sum())
    sums = np.einsum("ij,j->i", parts, weights) / total
    # Rounding must not move a constant off its value.
    means = tuple(min(max(mean, m.low), m.high) for mean, m in zip(sums.tolist(), moments))
    return Variable(column.kind, None, moments, weighted_means=means, weight=total)
