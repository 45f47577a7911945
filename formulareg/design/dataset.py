"""A recipe bound to its data: the one way to go over the samples of every chunk."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.arrays import Mask
from formulareg.data.frames import Chunk
from formulareg.data.sources import ALL_ROWS_REMEDY, Chunks, Source
from formulareg.data.streams import Merge, T
from formulareg.design import levels as level_checks
from formulareg.design.layout import Layout, make_layout
from formulareg.design.learning import learn
from formulareg.design.levels import Levels, locate
from formulareg.design.recipe import Recipe, Roles, make_recipe, wanted_columns
from formulareg.design.sample import Dropped, Sample, draw
from formulareg.design.spec import Spec, check_cells, check_size
from formulareg.errors import FormulaRegError, NotAvailableError, listing


@dataclass
class Dataset:
    recipe: Recipe
    chunks: Chunks
    strict: bool
    sample: Sample | None  # data in memory is evaluated once

    @classmethod
    def open(
        cls, formula: str, data: Any, roles: Roles, scope: Mapping[str, Any], strict: bool
    ) -> "Dataset":
        if not isinstance(formula, str):
            raise FormulaRegError(
                f"the formula must be text, not {type(formula).__name__}: fit('y ~ x', data)."
            )
        source = Source(data, partial(wanted_columns, formula, roles))
        recipe = make_recipe(formula, source.names, roles, scope)
        chunks = source.select(recipe.columns)
        if chunks.whole is not None and not chunks.whole.length:
            raise no_rows(Dropped())
        recipe = learn(recipe, chunks)
        sample = None if chunks.whole is None else draw(recipe, chunks.whole, strict)
        return cls(recipe, chunks, strict, sample)

    def whole(self, purpose: str) -> Sample:
        """The sample, for a purpose that cannot work in chunks."""
        if self.sample is None and not self.chunks.columns:
            raise NotAvailableError(
                f"{purpose} needs the rows, and a saved model holds none. Fit it again on its data."
            )
        if self.sample is None:
            raise NotAvailableError(
                f"{purpose} needs all the rows at once, and this data comes in chunks. "
                + ALL_ROWS_REMEDY
            )
        return self.sample

    def without(self, rows: Mask, reason: str) -> "Dataset":
        """The same data less some of the rows in use. `reason` is a field of Dropped."""
        old = self.whole("leaving rows out")
        exclude = np.ones(old.chunk.length, dtype=bool)
        exclude[old.used(np.arange(len(exclude)))[~rows]] = False
        new = draw(self.recipe, old.chunk, exclude=exclude)
        counts = {
            "count": new.dropped.count,
            reason: getattr(old.dropped, reason) + int(rows.sum()),
        }
        new.dropped = replace(old.dropped, **counts)
        return replace(self, sample=new)

    def first(self, task: Callable[[Sample], T | None]) -> T | None:
        if self.sample is not None:
            return task(self.sample)
        return self.chunks.first(partial(_on_chunk, self.recipe, self.strict, task))

    def reduce(self, task: Callable[[Sample], T | None], merge: Merge) -> Any:
        if self.sample is not None:
            return task(self.sample)
        return self.chunks.reduce(partial(_on_chunk, self.recipe, self.strict, task), merge)


def _on_chunk(recipe: Recipe, strict: bool, task: Callable[[Sample], T], chunk: Chunk) -> T:
    return task(draw(recipe, chunk, strict))


def no_rows(dropped: Dropped) -> FormulaRegError:
    if not dropped.count:
        return FormulaRegError("the data has no rows. Check the file, or any filter applied to it.")
    empty = [name for name, count in dropped.columns.items() if count == dropped.count]
    if empty:
        return FormulaRegError(
            f"every value of {listing(empty)} is missing. Take it out of the model, or fill it in."
        )
    return FormulaRegError(f"no rows are left to fit: {dropped}. Use fewer or fuller columns.")


def layout_of(recipe: Recipe, sample: Sample) -> Layout:
    """The layout for this sample's types, once its size is known to be within the limits."""
    widths = sample.widths()
    check_levels(recipe, dict(zip(recipe.factors, widths)), sample.levels, sample.chunk)
    return make_layout(recipe.terms, recipe.intercept, tuple(recipe.factors), widths)


def check_levels(
    recipe: Recipe, widths: Mapping[str, int], levels: Mapping[str, Levels], chunk: Chunk | None
) -> None:
    try:
        check_size(recipe, widths, {name: len(found.values) for name, found in levels.items()})
    except FormulaRegError:
        _check_text(recipe, levels, chunk, spelling=False)  # the likelier cause of so many levels
        raise


def check_same_types(layout: Layout, sample: Sample) -> None:
    for (name, expected), found in zip(layout.widths.items(), sample.widths()):
        if found != expected:
            example = f", such as {listing(sample.levels[name].values, 3)}" if not found else ""
            raise FormulaRegError(
                f"{name} is numbers in some chunks and text or booleans in others{example}. Give "
                f"it one type throughout, or write C({name}) if it is a factor."
            )


def make_spec(
    recipe: Recipe, layout: Layout, levels: Mapping[str, Levels], chunk: Chunk | None
) -> Spec:
    """Freeze the design, now that the levels of all the rows are known."""
    if levels:
        _check_text(recipe, levels, chunk, spelling=True)
        for name, found in levels.items():
            level_checks.check_types(name, found.values)
            if len(found.values) < 2:
                raise FormulaRegError(
                    f"{name} has one level, {found.values.tolist()[0]!r}, on the rows used, so it "
                    "has no effect to estimate. Take it out of the formula."
                )
        check_cells(recipe, layout, {name: len(found.values) for name, found in levels.items()})
    return Spec(recipe, layout, {name: found.values for name, found in levels.items()})


def _check_text(
    recipe: Recipe, levels: Mapping[str, Levels], chunk: Chunk | None, spelling: bool
) -> None:
    for name, found in levels.items():
        program = recipe.factors[name].program
        if program.is_factor or found.declared is not None or found.values.dtype != object:
            continue
        if program.column is None and re.search(r"\.(astype|map|apply)\(", program.code):
            continue  # the user made this text on purpose
        column, code = program.column or name, program.code
        level_checks.check_not_numbers(column, code, found, chunk if program.column else None)
        if spelling:
            level_checks.check_spelling(column, code, found.values)


def recoded(sample: Sample, spec: Spec) -> Sample:
    """A chunk's sample with its codes among the levels of the whole data."""
    if sample.widths() != tuple(spec.layout.widths.values()):
        raise FormulaRegError(
            "the data changed between two passes over it: a column has another type. "
            "The source must give the same rows each time."
        )
    codes = dict(sample.codes)
    for name, known in spec.levels.items():
        if sample.levels[name].values is not known:
            places = locate(sample.levels[name].values, known)
            if places.min() < 0:
                raise FormulaRegError(
                    f"the data changed between two passes over it: {name} has a new level. "
                    "The source must give the same rows each time."
                )
            codes[name] = places.take(codes[name])
    return replace(sample, codes=codes)
