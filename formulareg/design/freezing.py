"""From samples to the frozen spec, with the checks on the way; and a later chunk against it."""

import re
from collections.abc import Mapping
from dataclasses import replace

from formulareg.data.frames import Chunk
from formulareg.design.layout import Layout, make_layout
from formulareg.design.sample import Dropped, Sample, draw
from formulareg.design.spec import Spec, check_cells, check_size
from formulareg.errors import FormulaRegError, counted, listing
from formulareg.formula import text_checks
from formulareg.formula.levels import Levels, locate, sizes_of
from formulareg.formula.recipe import Recipe
from formulareg.formula.zones import check_same_zones, zones_of


def layout_of(recipe: Recipe, sample: Sample) -> Layout:
    """The layout for this sample's types, once its size is known to be within the limits."""
    widths = sample.widths()
    check_levels(recipe, dict(zip(recipe.factors, widths)), sample.levels, sample.chunk)
    layout = make_layout(
        recipe.terms, recipe.intercept, tuple(recipe.factors), widths, recipe.implied
    )
    return replace(layout, zones=zones) if (zones := zones_of(sample.chunk)) else layout


def check_levels(
    recipe: Recipe, widths: Mapping[str, int], levels: Mapping[str, Levels], chunk: Chunk | None
) -> None:
    try:
        check_size(recipe, widths, sizes_of(levels))
    except FormulaRegError:
        _check_text(recipe, levels, chunk, spelling=False)  # the likelier cause of so many levels
        raise


def check_same_types(layout: Layout, sample: Sample) -> None:
    check_same_zones(layout.zones, sample.chunk)
    for (name, expected), found in zip(layout.widths.items(), sample.widths()):
        if found != expected:
            example = f", such as {listing(sample.levels[name].values, 3)}" if not found else ""
            raise FormulaRegError(
                f"{name} is numbers in some chunks and text or booleans in others{example}. Give "
                f"it one type throughout, or write C({name}) if it is a factor."
            )


def make_spec(
    recipe: Recipe,
    layout: Layout,
    levels: Mapping[str, Levels],
    chunk: Chunk | None,
    dropped: Dropped | None = None,
) -> Spec:
    """Freeze the design, now that all levels are known. A stream has `dropped` and no `chunk`."""
    if levels:
        _check_text(recipe, levels, chunk, spelling=True)
        for name, found in levels.items():
            text_checks.check_types(name, found.values)
            if len(found.values) < 2:
                raise _one_level(
                    name, found, _dropped_with(recipe, name, chunk) if chunk else dropped
                )
        check_cells(recipe, layout, sizes_of(levels))
    recipe = recipe.with_zones(layout.zones) if layout.zones else recipe
    return Spec(recipe, layout, {name: found.values for name, found in levels.items()})


def _dropped_with(recipe: Recipe, name: str, chunk: Chunk) -> Dropped | None:
    """The rows that were dropped, unless the factor has one level even with them."""
    column = recipe.factors[name].evaluate(chunk)
    codes = column.values if column.missing is None else column.values[~column.missing]
    return draw(recipe, chunk).dropped if codes.min() < codes.max() else None


def _one_level(name: str, found: Levels, dropped: Dropped | None) -> FormulaRegError:
    message = (
        f"{name} has one level, {found.values.tolist()[0]!r}, on the rows used, so it has no "
        "effect to estimate."
    )
    if dropped is None or not dropped.count:
        return FormulaRegError(f"{message} Take it out of the formula.")
    worst_first = dict(sorted(dropped.columns.items(), key=lambda pair: -pair[1]))
    return FormulaRegError(
        f"{message}\nOnly {counted(int(found.counts[0]), 'row')} remained, with "
        f"{replace(dropped, columns=worst_first)}. Fill in or leave out the columns that cost "
        "those rows."
    )


def _check_text(
    recipe: Recipe, levels: Mapping[str, Levels], chunk: Chunk | None, spelling: bool
) -> None:
    for name, found in levels.items():
        program = recipe.factors[name].program
        if program.is_factor or found.declared is not None or found.values.dtype != object:
            continue
        if program.column is None and re.search(r"\.(astype|map|apply)\(", program.code):
            continue  # the user made this text on purpose
        column = recipe.origin(program.column) or name
        code = name if program.column in recipe.shifts else program.code
        text_checks.check_not_numbers(column, code, found, chunk if program.column else None)
        if spelling:
            text_checks.check_spelling(column, code, found.values)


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
