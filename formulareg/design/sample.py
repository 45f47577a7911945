"""A recipe evaluated on one chunk, with the one mask that drops a row from every input."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints, Mask
from formulareg.data.columns import Column, any_or_none, either
from formulareg.data.frames import Chunk
from formulareg.errors import FormulaRegError, counted, listing
from formulareg.formula.expression import Expression
from formulareg.formula.levels import Levels, present_levels
from formulareg.formula.recipe import Recipe
from formulareg.formula.responses import Form, check_kinds, combined, weightless, with_open_ends
from formulareg.formula.text_checks import check_spelling, check_text_column


@dataclass(frozen=True)
class Dropped:
    """Rows left out of a fit. `columns` counts the missing values, and a row can have several."""

    count: int = 0
    columns: Mapping[str, int] = field(default_factory=dict)
    zero_weight: int = 0
    singletons: int = 0  # alone in their level of an absorbed effect
    excluded: int = 0  # to match the rows of other fits

    def merge(self, other: "Dropped") -> "Dropped":
        columns = dict(Counter(self.columns) + Counter(other.columns))
        return Dropped(self.count + other.count, columns, self.zero_weight + other.zero_weight)

    def reasons(self) -> list[tuple[str, int]]:
        """Each cause in words, with its count of rows."""
        causes = [(f"missing {name}", count) for name, count in self.columns.items()]
        causes.append(("zero weight", self.zero_weight))
        causes.append(("alone in an absorbed level", self.singletons))
        causes.append(("not in every compared fit", self.excluded))
        return [cause for cause in causes if cause[1]]

    def __str__(self) -> str:
        causes = listing(self.reasons(), 8, lambda cause: f"{cause[0]}: {cause[1]:,}")
        return f"{counted(self.count, 'row')} dropped" + (f" ({causes})" if causes else "")


@dataclass
class Sample:
    """Responses, values and offsets span the chunk. `positions` picks the rows used, or is None."""

    chunk: Chunk
    values: dict[str, Column]
    y: Floats  # less the offset
    offset: Floats | None
    positions: Ints | None
    count: int
    dropped: Dropped
    weights: Floats | None = None  # this and the codes are on the rows used
    codes: dict[str, Ints] = field(default_factory=dict)
    levels: dict[str, Levels] = field(default_factory=dict)
    groupings: dict[str, tuple[Ints, Levels]] = field(default_factory=dict)
    # As it is, with two columns under a form such as Surv.
    outcome: Floats = field(default_factory=partial(np.empty, 0))
    parts: dict[str, "Sample"] = field(default_factory=dict)  # for each of the recipe's parts
    invalid: Mask | None = None  # under by=, the chunk's rows that stop their own group's fit

    def used(self, values: Any) -> Any:
        return values if self.positions is None else values[self.positions]

    @property
    def places(self) -> Ints:
        """Where the rows used are in the chunk."""
        return np.arange(self.chunk.length) if self.positions is None else self.positions

    @property
    def weights_or_ones(self) -> Floats:
        return np.ones(self.count) if self.weights is None else self.weights

    def on_chunk(self, values: Any) -> np.ndarray:
        """The way back from `used`. The other rows get zero, or False."""
        spread = np.zeros(self.chunk.length, np.asarray(values).dtype)
        spread[self.places] = values
        return spread

    @property
    def gone(self) -> Mask | None:
        """The chunk's rows that are not used."""
        return None if self.positions is None else ~self.on_chunk(True)

    def take(self, picks: Ints) -> "Sample":
        """Some of the rows used."""
        return replace(
            self,
            positions=picks if self.positions is None else self.positions[picks],
            count=len(picks),
            weights=None if self.weights is None else self.weights[picks],
            codes={name: codes[picks] for name, codes in self.codes.items()},
            groupings={},
            parts={name: part.take(picks) for name, part in self.parts.items()},
        )

    def name_rows(self, chosen: Mask) -> str:
        """Some of the rows used, as a message names them."""
        return self.chunk.name_rows(self.on_chunk(chosen))

    def index(self) -> pd.Index:
        return self.used(self.chunk.labels())

    def grouping(self, name: str) -> tuple[Ints, Levels]:
        """Codes and levels of a cluster or absorb column."""
        if name not in self.groupings:
            column = self.chunk.columns[name].as_factor()
            self.groupings[name] = present_levels(column, self.positions)
        return self.groupings[name]

    def widths(self) -> tuple[int, ...]:
        """Columns of each factor; 0 for one with levels."""
        return tuple(map(_width, self.values.values()))


def group_codes(sample: Sample, columns: Sequence[str]) -> tuple[Ints, list[np.ndarray]]:
    """Each row's group, and each group's level in each of the columns."""
    codes, levels = sample.grouping(columns[0])
    labels = [levels.values]
    for name in columns[1:]:
        inner, levels = sample.grouping(name)
        size = len(levels.values)
        codes, cells = pd.factorize(codes.astype(np.int64) * size + inner, sort=True)
        labels = [*(own[cells // size] for own in labels), levels.values[cells % size]]
    return codes.astype(np.intp, copy=False), labels


def chunk_groups(chunk: Chunk, columns: Sequence[str]) -> tuple[Ints, list[np.ndarray]]:
    """The same for every row of a chunk, and rows that lack a label get the next code."""
    gone = reduce(either, (chunk.columns[name].missing for name in columns))
    rows = None if gone is None else np.flatnonzero(~gone)
    found, labels = group_codes(Sample(chunk, {}, np.empty(0), None, rows, 0, Dropped()), columns)
    if rows is None:
        return found, labels
    codes = np.full(chunk.length, len(labels[0]))
    codes[rows] = found
    return codes, labels


def _width(column: Column) -> int:
    if column.levels is not None:
        return 0
    return 1 if column.values.ndim == 1 else column.values.shape[1]


def draw(recipe: Recipe, chunk: Chunk, strict: bool = False, exclude: Mask | None = None) -> Sample:
    """Evaluate every input and drop incomplete rows, or with `strict` refuse them."""
    evaluated = [(expression, expression.evaluate(chunk)) for expression in recipe.expressions]
    count = len(recipe.responses)
    responses, predictors = evaluated[:count], evaluated[count:]
    if recipe.form is not None:
        opened = with_open_ends(recipe.form, [column for _, column in responses])
        evaluated[:count] = responses = list(zip(recipe.responses, opened))
    of_parts = {
        name: [(expression, expression.evaluate(chunk)) for expression in part.predictors]
        for name, part in recipe.parts.items()
    }
    every = list(itertools.chain(evaluated, *of_parts.values()))
    roles = {name: chunk.columns[name] for name in recipe.roles.columns}
    causes = _causes(every, chunk) | {
        name: column.missing for name, column in roles.items() if column.missing is not None
    }
    gone: Mask | None = reduce(either, causes.values(), None)
    if strict and gone is not None:
        where = listing(causes, show=lambda name: f"{name!r} ({chunk.name_rows(causes[name])})")
        raise FormulaRegError(
            f'missing="raise", and values are missing in {where}.\n'
            'Fill them in, or use missing="drop" to leave those rows out.',
            options=["missing"],
        )
    weights = zero = None
    if (name := recipe.roles.weights) is not None and not (gone is not None and gone.all()):
        weights = read_weights(name, chunk, gone)
        zero = any_or_none(weights == 0 if gone is None else (weights == 0) & ~gone)
    if recipe.form and (empty := weightless(recipe.form, [c for _, c in responses])) is not None:
        zero = either(zero, any_or_none(empty if gone is None else empty & ~gone))
    gone, invalid = either(either(gone, zero), exclude), None
    if recipe.roles.by:
        invalid = reduce(either, (column.invalid for _, column in every))
        invalid = invalid if invalid is None or gone is None else invalid & ~gone
        gone = either(gone, invalid)
    positions = None if gone is None else np.flatnonzero(~gone)
    count = chunk.length if positions is None else len(positions)
    missing = {name: int(np.count_nonzero(mask)) for name, mask in causes.items()}
    dropped = Dropped(chunk.length - count, missing, 0 if zero is None else int(zero.sum()))
    sample = Sample(chunk, {}, np.empty(0), None, positions, count, dropped, invalid=invalid)
    if count:
        check_valid(every, chunk, gone)
        sample.outcome, sample.y = _outcome(recipe.form, responses, chunk, gone)
        sample.weights = None if weights is None else sample.used(weights)
    sample.parts = {
        name: _with_predictors(replace(sample), recipe.parts[name], own)
        for name, own in of_parts.items()
    }
    return _with_predictors(sample, recipe, predictors)


def _outcome(
    form: Form | None, responses: list[tuple[Expression, Column]], chunk: Chunk, gone: Mask | None
) -> tuple[Floats, Floats]:
    """As it is, and as one number a row."""
    first, *others = (one_number(*pair, chunk, "the response") for pair in responses)
    if form is None:
        return first, first
    check_kinds(form, [column for _, column in responses])
    values = iter(others)
    given = {
        role: next(values) if isinstance(own, Expression) else own
        for role, own in form.arguments.items()
    }
    return combined(form, first, given, chunk, gone)


def _with_predictors(
    sample: Sample, recipe: Recipe, evaluated: list[tuple[Expression, Column]]
) -> Sample:
    if not sample.count:
        return sample
    _check_compared_text(recipe, sample.chunk)
    sample.values = {e.name: column for e, column in evaluated[: len(recipe.factors)]}
    sample.offset = total_offset(evaluated[len(recipe.factors) :], sample.chunk)
    sample.y = sample.y if sample.offset is None else sample.y - sample.offset
    sample.codes, sample.levels = {}, {}
    for name, column in sample.values.items():
        if column.levels is not None:
            sample.codes[name], sample.levels[name] = present_levels(column, sample.positions)
    return sample


def _causes(evaluated: Iterable[tuple[Expression, Column]], chunk: Chunk) -> dict[str, Mask]:
    """The rows that each column's missing values cost. A lag's are put down to the lag."""
    causes: dict[str, Mask] = {}
    for expression, column in evaluated:
        if column.missing is None:
            continue
        if expression.program.column is not None:
            causes[expression.program.column] = column.missing
            continue
        unexplained = column.missing
        for name in expression.program.columns:
            missing = chunk.columns[name].missing
            if missing is not None and (both := any_or_none(missing & column.missing)) is not None:
                causes[name] = both | causes.get(name, False)
                unexplained = unexplained & ~both
        if unexplained.any():
            causes[expression.name] = unexplained
    return causes


def _check_compared_text(recipe: Recipe, chunk: Chunk) -> None:
    """In I(smoker == "yes"), a stray "Yes" would pass for a no."""
    for program in (expression.program for expression in recipe.computed):
        if program.column is None and program.plain and ".str." not in program.code:
            for name in program.columns:
                column = chunk.columns[name]
                if column.kind == "text" and column.levels is not None and not program.is_factor:
                    check_spelling(name, program.code, [v for v in column.levels if str(v).strip()])


def check_valid(
    evaluated: Iterable[tuple[Expression, Column]], chunk: Chunk, gone: Mask | None
) -> None:
    """Refuse a row that is in use and has no finite value, although its inputs are present."""
    for expression, column in evaluated:
        if column.invalid is None:
            continue
        rows = column.invalid if gone is None else column.invalid & ~gone
        if not rows.any():
            continue
        first = chunk.take(np.flatnonzero(rows)[:1]).frame()
        inputs = ", ".join(f"{name} = {first[name].iloc[0]}" for name in expression.program.columns)
        inputs += " in the first" if np.count_nonzero(rows) > 1 else ""
        if column.levels is not None:
            problem, remedy = "has no level", "Add a level that covers it"
        elif expression.program.column:
            problem, remedy = "is infinite", "Correct the value, set it to NaN to drop the row"
        else:
            problem, remedy = "is not a finite number", "Choose a transform that is defined there"
        raise FormulaRegError(
            f"{expression.name} {problem} in {chunk.name_rows(rows)}, where {inputs}.\n"
            f"{remedy}, or filter those rows out."
        )


def one_number(expression: Expression, column: Column, chunk: Chunk, role: str) -> Floats:
    if column.kind in ("text", "category"):
        if column.kind == "text" and (name := expression.program.column) is not None:
            check_text_column(name, chunk)
        example = column.levels[:1].tolist()[0] if column.levels is not None else None
        raise FormulaRegError(
            f"{role} {expression.name} is text or a category, and must be a number. Convert it, or "
            f"model one level as 0 and 1: I({expression.name} == {example!r})."
        )
    if column.values.ndim > 1:
        raise FormulaRegError(f"{role} {expression.name} has several columns. Fit one at a time.")
    return column.floats()


def total_offset(offsets: Iterable[tuple[Expression, Column]], chunk: Chunk) -> Floats | None:
    parts = [one_number(expression, column, chunk, "the offset") for expression, column in offsets]
    return np.sum(parts, axis=0) if parts else None


def read_weights(name: str, chunk: Chunk, gone: Mask | None) -> Floats:
    column = chunk.columns[name]
    if column.kind in ("text", "category", "date"):
        raise FormulaRegError(f"the weights in {name!r} are not numbers. Convert the column.")
    weights = column.floats()
    wrong = either(weights < 0, column.invalid)
    assert wrong is not None
    if (wrong := any_or_none(wrong if gone is None else wrong & ~gone)) is not None:
        raise FormulaRegError(
            f"the weights in {name!r} are negative or infinite in {chunk.name_rows(wrong)}. "
            "A weight is a precision: make it positive, or 0 to leave the row out."
        )
    return weights
