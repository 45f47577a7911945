"""A recipe bound to its data: the one way to go over the samples of every chunk."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.arrays import Mask
from formulareg.data.frames import Chunk
from formulareg.data.labels import spelt
from formulareg.data.sources import Chunks, InChunksError, Source, in_chunks
from formulareg.data.streams import Merge, T
from formulareg.design.frequencies import RepeatedChunks, check_counts
from formulareg.design.learning import learn
from formulareg.design.sample import Dropped, Sample, draw
from formulareg.design.timeline import Timeline, with_derived
from formulareg.errors import FormulaRegError, NotAvailableError, listing, warn
from formulareg.formula.endogenous import excluded_columns
from formulareg.formula.expression import Expression
from formulareg.formula.names import as_code
from formulareg.formula.recipe import (
    Recipe,
    Roles,
    bind_alone,
    make_part,
    make_recipe,
    wanted_columns,
)
from formulareg.formula.recoding import labels_of
from formulareg.formula.trials import same_values

_WITNESSES = 256  # rows


@dataclass
class Dataset:
    recipe: Recipe
    chunks: Chunks
    strict: bool
    sample: Sample | None  # data in memory is evaluated once
    witness: bytes | None = None  # some values of the columns, as they were when fitted
    parent: tuple[Recipe, str] | None = None  # the recipe that this is a part of, and its name
    given: Any = None  # the user's data, for columns that are wanted later
    absence: str = "a saved model holds none. Fit it again on its data."  # why, if it has no rows
    untaught: Recipe | None = None  # as it was before it learnt from the rows

    def __getstate__(self) -> dict[str, Any]:
        """A pickle must not carry off the columns that the model does not use."""
        state, recipe = {**vars(self), "given": None}, self.untaught
        return state | {"untaught": None} if recipe and _takes_values(recipe) else state

    @classmethod
    def open(
        cls,
        formula: str,
        data: Any,
        roles: Roles,
        scope: Mapping[str, Any],
        strict: bool,
        parts: Mapping[str, str] | None = None,
        instruments: str | None = None,
    ) -> "Dataset":
        """`parts` are further one-sided formulas, by the option that gives each."""
        parts = parts or {}
        source = Source(data, partial(wanted_columns, [formula, *parts.values()], roles))
        excluded = excluded_columns(instruments, source.names) if instruments else ()
        recipe = make_recipe(formula, source.names, roles, scope, excluded)
        if parts:
            made = {n: make_part(n, text, recipe, source.names, scope) for n, text in parts.items()}
            recipe = replace(recipe, parts=made)
        # The caller's own functions and objects may not be safe to share among threads.
        chunks = source.select(recipe.columns, not _takes_values(recipe))
        try:
            return cls._of(recipe, chunks, strict, data)
        except InChunksError:  # a term turned out to look at other rows
            if chunks.load is None:
                raise
        return cls._of(recipe, Chunks(chunks.load()), strict, data)

    @classmethod
    def _of(cls, recipe: Recipe, chunks: Chunks, strict: bool, given: Any) -> "Dataset":
        roles = recipe.roles
        if chunks.whole is not None and not chunks.whole.length:
            raise no_rows(Dropped())
        untaught = recipe
        if roles.panel or recipe.crossings:
            purpose = "panel=" if roles.panel else f"the crossing {min(recipe.crossings)}"
            chunk = chunks.held(purpose)
            recipe, chunk = _derived(recipe, chunk, Timeline(chunk, roles) if roles.panel else None)
            chunks = Chunks(chunk)
        recipe = taught(recipe, chunks)
        if chunks.whole is None:
            return cls(recipe, chunks, strict, None, given=given, untaught=untaught)
        sample = _on_chunk(recipe, strict, None, lambda sample: sample, chunks.whole)
        witness = _witness(chunks.whole)
        return cls(recipe, chunks, strict, sample, witness, given=given, untaught=untaught)

    def held(self, purpose: str) -> "Dataset":
        """In memory, for a model that cannot be fitted in chunks."""
        if self.chunks.load is None or self.untaught is None:
            self.whole(purpose)
            return self
        return self._of(self.untaught, Chunks(self.chunks.load()), self.strict, self.given)

    @property
    def counted(self) -> bool:
        return self.recipe.roles.has_counts

    def part(self, name: str) -> "Dataset":
        """The same rows under one of the recipe's further formulas."""
        sample = self.sample and self.sample.parts[name]
        return replace(
            self, recipe=self.recipe.parts[name], sample=sample, parent=(self.recipe, name)
        )

    def whole(self, purpose: str = "this") -> Sample:
        """The sample, for a purpose that cannot work in chunks."""
        if self.sample is None and not self.chunks.columns:
            raise NotAvailableError(f"{purpose} needs the rows, and {self.absence}")
        if self.sample is None:
            raise in_chunks(purpose)
        if self.witness is not None and self.witness != _witness(self.sample.chunk):
            raise changed_since_fit()
        return self.sample

    def source(self, purpose: str, text: str = "") -> Source:
        """The user's data again. A file's reader is told of the columns that `text` mentions."""
        self.whole(purpose)
        if self.given is None:
            raise NotAvailableError(
                f"{purpose} needs a column that the model does not use, and a pickled fit does not "
                "keep those. Fit it again."
            )
        formulas = [own.formula for own in (self.recipe, *self.recipe.parts.values())]
        return Source(self.given, partial(wanted_columns, [*formulas, text], self.recipe.roles))

    def with_columns(self, names: Sequence[str], purpose: str) -> "Dataset":
        """The same rows with more of the data's columns, which drop no rows."""
        sample = self.whole(purpose)
        old = sample.chunk
        if not (names := [name for name in names if name not in old.columns]):
            return self
        source = self.source(purpose, " + ".join(map(as_code, names)))
        own = [name for name in old.columns if name in source.names]  # the rest are derived
        new = source.select([*own, *names]).held(purpose)
        if not (
            new.labels().equals(old.labels())
            and all(same_values(old.columns[name], new.columns[name]) for name in own)
        ):
            raise FormulaRegError(
                f"{purpose} needs the column {listing(names)}, and the data has changed since the "
                "fit. Fit it again."
            )
        chunk = replace(old, columns=new.columns | old.columns)
        return replace(
            self, chunks=Chunks(chunk), sample=replace(sample, chunk=chunk), witness=None
        )

    def with_factor(self, text: str, scope: Mapping[str, Any], purpose: str) -> "Dataset":
        """The same with C(text) as its recipe's last factor, in no term yet."""
        recipe, known = self.recipe, self.source(purpose, text).names
        factor = bind_alone(text, [*known, *recipe.shifts], scope)
        dataset = self.with_columns(factor.program.columns, purpose)
        factors = {
            **recipe.factors,
            factor.name: _taught_alone(factor, recipe.roles, dataset.chunks),
        }
        return dataset.under(replace(recipe, factors=factors))

    def under(self, recipe: Recipe) -> "Dataset":
        """The rows in use under another recipe, which may drop more of them."""
        old = self.whole()
        return replace(self, recipe=recipe, sample=draw(recipe, old.chunk, exclude=old.gone))

    def without(self, rows: Mask, reason: str) -> "Dataset":
        """The same data less some of the rows in use. `reason` is a field of Dropped."""
        old = self.whole("leaving rows out")
        new = draw(self.recipe, old.chunk, exclude=~old.on_chunk(~rows))
        counts = {reason: getattr(old.dropped, reason) + int(rows.sum())}
        new.dropped = replace(old.dropped, count=new.dropped.count, **counts)
        return replace(self, sample=new)

    def first(self, task: Callable[[Sample], T | None]) -> T | None:
        return (
            self.chunks.first(self._on_chunks(task)) if self.sample is None else task(self.sample)
        )

    def reduce(self, task: Callable[[Sample], T | None], merge: Merge) -> Any:
        if self.sample is not None:
            return task(self.sample)
        return self.chunks.reduce(self._on_chunks(task), merge)

    def _on_chunks(self, task: Callable[[Sample], T]) -> Callable[[Chunk], T]:
        recipe, part = self.parent or (self.recipe, None)
        return partial(_on_chunk, recipe, self.strict, part, task)


def _derived(recipe: Recipe, chunk: Chunk, timeline: Timeline | None) -> tuple[Recipe, Chunk]:
    """The chunk with the derived columns, and the recipe with what their arguments have learnt."""
    recipe = replace(recipe, clock=timeline.clock if timeline else None)
    if recipe.shifts and recipe.clock and recipe.clock.step is None:
        raise FormulaRegError(
            f"{min(recipe.shifts)} needs evenly spaced times, and those in {recipe.roles.time!r} "
            "are not. To count each time that occurs as one period, use "
            "pd.Categorical(times, ordered=True). Or round them, as .dt.to_period('M') does."
        )
    for name, shift in recipe.shifts.items():
        own = shift.argument
        if own.program.body is not None:
            own = _taught_alone(own, recipe.roles, Chunks(chunk))
        numeric = tuple(n for n in own.program.columns if chunk.columns[n].levels is None)
        shift = replace(shift, argument=own, numeric=numeric)
        recipe = replace(recipe, shifts={**recipe.shifts, name: shift})
        chunk = with_derived(recipe, chunk, [name], timeline)
    chunk, parts = with_derived(recipe, chunk, recipe.crossings), {}
    for name, part in recipe.parts.items():
        parts[name], chunk = _derived(part, chunk, timeline)
    return replace(recipe, parts=parts), chunk


def _takes_values(recipe: Recipe) -> bool:
    """Whether it holds any of the caller's own."""
    recipes = recipe, *recipe.parts.values()
    return any(e.captured for own in recipes for e in (*own.responses, *own.readers))


def taught(recipe: Recipe, chunks: Chunks) -> Recipe:
    """The recipe, and its parts, with all that they must learn from the rows."""
    if recipe.parts:
        recipe = replace(recipe, parts={n: taught(p, chunks) for n, p in recipe.parts.items()})
    if chunks.whole is not None and (labels := labels_of(chunks.whole)):
        recipe = recipe.with_labels(labels)
        _warn_of_labelled_numbers(recipe, chunks.whole)
    counted = recipe.roles.has_counts
    if counted and any(e.program.steps for e in recipe.computed):
        chunks = RepeatedChunks(chunks, str(recipe.roles.weights))
    recipe = learn(recipe, chunks)
    if counted and (across := [e.name for e in recipe.computed if not e.rowwise]):
        raise FormulaRegError(
            f"{listing(across)} looks at other rows, and takes no account of their Frequency "
            "weights. Compute it as a column first."
        )
    return recipe


def _taught_alone(factor: Expression, roles: Roles, chunks: Chunks) -> Expression:
    recipe = Recipe(factor.name, factor, {factor.name: factor}, (), (), True, roles)
    return taught(recipe, chunks).factors[factor.name]


def _on_chunk(
    recipe: Recipe, strict: bool, part: str | None, task: Callable[[Sample], T], chunk: Chunk
) -> T:
    sample = draw(recipe, chunk, strict)
    if recipe.roles.has_counts:
        check_counts(str(recipe.roles.weights), sample)
    return task(sample if part is None else sample.parts[part])


def _warn_of_labelled_numbers(recipe: Recipe, chunk: Chunk) -> None:
    """In a measurement, a value with a label often stands for no answer."""
    for name in (e.program.column for e in recipe.expressions if not e.program.is_factor):
        if name is None or not (labels := chunk.columns[name].labels) or labels.complete:
            continue
        if found := np.intersect1d(chunk.columns[name].values, list(labels.texts)).tolist():
            shown = listing(found, show=spelt)
            warn(
                f"only some values of {name!r} have labels, so it is a number, and {shown} "
                f"({listing(map(labels.texts.get, found))}) counts as one.\nList codes that mean "
                f"missing in File(path, na=[...]). Otherwise write I({as_code(name)}) for the "
                f"number, or C({as_code(name)}) for a factor.",
                options=["na"],
            )


def _witness(chunk: Chunk) -> bytes:
    """The fit shares its numbers with the caller's frame, since a copy would double its time."""
    step = chunk.length // _WITNESSES + 1
    return b"".join([column.values[::step].tobytes() for column in chunk.columns.values()])


def changed_since_fit() -> FormulaRegError:
    return FormulaRegError(
        "the data's values have been overwritten since the fit, through a numpy array that shares "
        "their memory, as copy=False allows. Fit again, or fit a copy: df.copy()."
    )


def no_rows(dropped: Dropped) -> FormulaRegError:
    if not dropped.count:
        return FormulaRegError("the data has no rows. Check the file, or any filter applied to it.")
    empty = [name for name, count in dropped.columns.items() if count == dropped.count]
    if empty:
        return FormulaRegError(
            f"every value of {listing(empty)} is missing. Take it out of the model, or fill it in."
        )
    return FormulaRegError(f"no rows are left to fit: {dropped}. Use fewer or fuller columns.")
