"""A fit for each group of rows, in memory or in chunks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulareg.arrays import Ints
from formulareg.data.frames import Chunk
from formulareg.data.sources import Chunks
from formulareg.design.dataset import Dataset
from formulareg.design.sample import Sample, chunk_groups, draw
from formulareg.errors import FormulaRegError, counted, listing, warn
from formulareg.estimators.many.plan import Opener, Plan, record
from formulareg.estimators.model import Model
from formulareg.estimators.options import Options
from formulareg.formula import trials
from formulareg.formula.expression import Remembered
from formulareg.formula.recipe import Recipe
from formulareg.formula.text_checks import check_types
from formulareg.numerics.many_squares import Grams, grams_by_group, rows_by_group, solve

_WIDEST_STACK, _MOST_SUMS = 100, 100_000_000
MOST_HELD_VALUES = 16_000_000  # of a stream at a time, for the groups that are fitted one by one


class _Sums(NamedTuple):
    """By group. They merge across chunks by key."""

    keys: pd.MultiIndex
    rows: Ints  # with those that are dropped
    invalid: Ints  # how many rows stop the group's fit
    unkeyed: int  # rows that are in no group
    grams: Grams | None

    def merge(self, other: "_Sums") -> "_Sums":
        codes, keys = self.keys.append(other.keys).factorize(sort=True)
        rows, invalid = (
            np.bincount(codes, np.append(*pair)) for pair in zip(self[1:3], other[1:3])
        )
        grams = None
        if self.grams and other.grams:
            _check_size(len(keys), self.grams.shifts.shape[1])
            grams = Grams(*map(np.concatenate, zip(self.grams, other.grams)))
            grams = grams.pooled(codes, len(keys))
        return _Sums(keys, rows, invalid, self.unkeyed + other.unkeyed, grams)


class ByGroup:
    def __init__(
        self, formula: str, data: Any, by: tuple[str, ...], given: Options, scope: Mapping[str, Any]
    ) -> None:
        given = replace(given, roles=replace(given.roles, by=by))
        dataset, options = Model.plan(formula, data, given, scope)
        recipe = dataset.recipe
        if used := [e.name for e in recipe.factors.values() if e.program.column in by]:
            raise FormulaRegError(
                f"{used[0]} is constant within each group of by=. Take it out of the formula.",
                options=["by"],
            )
        self._dataset = replace(dataset, given=None)
        self._recipe = recipe.with_roles(replace(recipe.roles, by=()))
        if dataset.sample is not None and not dataset.sample.count:
            draw(self._recipe, dataset.sample.chunk)  # names any value that stops every group
        plan = self.plan = Plan.of(dataset, replace(options, roles=self._recipe.roles))
        is_stacked = plan.is_least_squares and len(plan.spec.names) <= _WIDEST_STACK
        is_stacked &= all(e.rowwise for e in recipe.computed)
        sums = dataset.reduce(partial(_sums, by, plan if is_stacked else None), _Sums.merge)
        self._keys, self._rows = sums.keys.set_names(by), sums.rows
        for name, labels in zip(by, self._keys.levels):
            check_types(f"by={name!r}", labels.to_numpy())
        if sums.unkeyed:
            left_out = f"{counted(sums.unkeyed, 'row')} with no {listing(by, 5, str)}"
            warn(f"every fit leaves out {left_out}. Fill in a label to make a group of those.")
        keys = self._keys if len(by) > 1 else self._keys.get_level_values(0)
        self.fits = plan.blank(formula, "group", keys)
        if sums.grams is not None:
            (products, shifts, nobs), places = sums.grams, np.arange(len(keys))
            grams, last = products[:, :-1, :-1], products[:, -1]
            numbers, is_sound = solve(grams, places, last, shifts, nobs, plan.noise)
            record(self.fits, places, numbers, nobs, is_sound & (sums.invalid == 0))

    def each(self, places: Ints) -> Iterator[Opener]:
        dataset = self._dataset
        if dataset.sample is not None:
            chunk = dataset.whole().chunk
            yield from (partial(self._open, chunk, self._members[place]) for place in places)
            return
        values = self._rows[places].cumsum() * len(dataset.recipe.columns)
        for batch in np.split(places, np.flatnonzero(np.diff(values // MOST_HELD_VALUES)) + 1):
            keys = self._keys[batch]
            parts = dataset.chunks.reduce(partial(_rows_of, keys), list.__add__)
            labels = np.concatenate([part.labels() for part in parts])
            chunk = replace(trials.stacked(parts), index=pd.Index(labels))
            yield from (partial(self._open, chunk, rows) for rows in _members(keys, chunk))

    @cached_property
    def _members(self) -> list[Ints]:
        return _members(self._keys, self._dataset.whole().chunk)

    def _open(self, whole: Chunk, rows: Ints) -> tuple[Dataset, Options]:
        recipe, strict = self._recipe, self._dataset.strict
        unused = set(self._keys.names).difference(recipe.columns)
        columns = {name: own for name, own in whole.columns.items() if name not in unused}
        chunk = replace(whole, columns=columns).take(rows)
        recipe = _within(recipe, chunk)
        sample = draw(recipe, chunk, strict)
        untaught = self._dataset.untaught
        dataset = Dataset(recipe, Chunks(chunk), strict, sample, given=chunk, untaught=untaught)
        return dataset, self.plan.options


def _within(recipe: Recipe, chunk: Chunk) -> Recipe:
    """A term that looks at other rows, as x.shift() does, must see only those of its group."""
    changed = {
        e.name: replace(e, remembered=Remembered(e.inputs(chunk), e.run(chunk)))
        for e in recipe.computed
        if not e.rowwise
    }
    parts = {name: _within(own, chunk) for name, own in recipe.parts.items()}
    return replace(recipe.with_expressions(changed), parts=parts)


def _codes(by: tuple[str, ...], chunk: Chunk) -> tuple[Ints, pd.MultiIndex]:
    """Each row's group, even if a fit drops the row. A row with no label has the last code."""
    codes, labels = chunk_groups(chunk, by)
    return codes, pd.MultiIndex.from_arrays(labels)


def _sums(by: tuple[str, ...], plan: Plan | None, sample: Sample) -> _Sums:
    codes, keys = _codes(by, sample.chunk)
    count, grams = len(keys), None
    rows = np.bincount(codes, minlength=count + 1)
    invalid = np.bincount(
        codes[:0] if sample.invalid is None else codes[sample.invalid], None, count
    )
    if plan is not None:
        recipe, size = plan.spec.recipe, len(plan.spec.names) + 1
        _check_size(count, size)
        grams = Grams(np.zeros((count, size, size)), np.zeros((count, size)), np.zeros(count))
        if sample.count:
            matrix, used = plan.matrix(sample), sample.used(codes)
            grams = grams_by_group(matrix, used, count, recipe.intercept, recipe.roles.has_counts)
    return _Sums(keys, rows[:-1], invalid, int(rows[-1]), grams)


def _check_size(count: int, size: int) -> None:
    if count * size**2 > _MOST_SUMS:
        raise FormulaRegError(
            f"{count:,} groups with {size - 1} coefficients each need more than the limit of "
            f"{_MOST_SUMS:,} sums. Fit them in parts, or use fewer terms."
        )


def _places(keys: pd.MultiIndex, chunk: Chunk) -> Ints:
    """Each row's place among the keys, or -1."""
    codes, own = _codes(tuple(keys.names), chunk)
    return np.append(keys.get_indexer(own), -1)[codes]


def _rows_of(keys: pd.MultiIndex, chunk: Chunk) -> list[Chunk]:
    rows = np.flatnonzero(_places(keys, chunk) >= 0)
    return [chunk.take(rows)] if len(rows) else []


def _members(keys: pd.MultiIndex, chunk: Chunk) -> list[Ints]:
    """The rows of each key."""
    codes = _places(keys, chunk) + 1
    ends = np.bincount(codes, minlength=len(keys) + 1).cumsum()
    return np.split(rows_by_group(codes, len(keys) + 1), ends[:-1])[1:]
