"""New rows through a frozen spec: the same columns, with each level in its fitted place."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Ints, Mask
from formulareg.data.columns import Column, either
from formulareg.data.files import Wanted
from formulareg.data.frames import Chunk
from formulareg.data.sources import Chunks, Source
from formulareg.design.sample import Dropped, Sample, check_valid, total_offset
from formulareg.design.spec import Spec
from formulareg.design.spellings import as_instant, as_number, as_text, check_new_groups, rematched
from formulareg.design.timeline import with_derived
from formulareg.design.variables import Variable
from formulareg.errors import FormulaRegError, listing
from formulareg.formula.levels import locate
from formulareg.formula.recipe import Recipe, only
from formulareg.formula.recoding import in_codes, labels_of
from formulareg.formula.text_checks import check_text_column
from formulareg.formula.zones import in_zones


def open_new(
    specs: Sequence[Spec], data: Any, absorbed: Mapping[str, np.ndarray], weights: str | None = None
) -> Chunks:
    """The columns of `data` that a prediction needs.

    `absorbed` holds the levels of each column that names a row's group and has no coefficients.
    """
    if isinstance(data, pd.Series):  # one row of a frame
        data = pd.DataFrame([data])
    for expression in (e for spec in specs for e in spec.recipe.predictors):
        if not expression.rowwise:
            raise expression.all_rows_error()
    extra = [*absorbed, *([weights] if weights else [])]
    source = Source(data, lambda: wanted_new(specs, absorbed, extra))
    needed = needed_columns(specs, extra, source.names)
    if absent := [name for name in needed if name not in source.names]:
        check_present(specs, source.names)
        if absent == [weights]:
            raise FormulaRegError(
                "after a weighted fit, what depends on a row's spread needs each new row's weight, "
                f'in a column {weights!r}. Add it, or for an interval use kind="confidence".',
                options=["kind"],
            )
        recipe = specs[0].recipe
        remedy = "" if absent[0] in _labelling(recipe) else ', or use kind="confidence"'
        if absent[0] in recipe.roles.groups:
            remedy = ", or use population=True for the average group"
        raise FormulaRegError(
            f"the new data has no column {listing(absent)}. Add it{remedy}.",
            options=["population", "kind"],
        )
    return select_new(specs, source, needed)


def _labelling(recipe: Recipe) -> list[str]:
    """The columns that label groups. Any other without a coefficient only tells a row's spread."""
    return [*recipe.roles.absorb, *recipe.sources(recipe.roles.absorb), *recipe.roles.groups]


def select_new(specs: Sequence[Spec], source: Source, names: Sequence[str]) -> Chunks:
    """With no names, some other column counts the rows."""
    chunks = source.select(names or list(source.names)[:1])
    lags = [n for s in specs for n in s.recipe.inputs if n in s.recipe.shifts and n not in names]
    return Chunks(chunks.held(lags[0])) if lags else chunks


def needed_columns(
    specs: Sequence[Spec], extra: Sequence[str] = (), given: Collection[str] = ()
) -> list[str]:
    """A derived column that is `given` stands in for those that it is made from."""
    each = (spec.recipe.sources([*spec.recipe.inputs, *extra], given) for spec in specs)
    return list(dict.fromkeys(name for names in each for name in names))


def check_present(specs: Sequence[Spec], columns: Collection[str]) -> None:
    if absent := [name for name in needed_columns(specs, (), columns) if name not in columns]:
        raise FormulaRegError(
            f"the new data has no column {listing(absent, 12)}, which the model needs. It has "
            f"{listing(columns, 12) or 'none'}. Add or rename them."
        )


def wanted_new(
    specs: Sequence[Spec],
    absorbed: Mapping[str, np.ndarray],
    extra: Sequence[str],
    as_text: Sequence[str] = (),
) -> Wanted:
    """The reader is told of text levels, or it would take the level 1.10 for 1.1."""
    factors = [
        (spec.recipe.origin(spec.recipe.factors[name].program.column), known)
        for spec in specs
        for name, known in spec.levels.items()
    ]
    # Dates, and visits that were numbers, are read by their values, however they are written.
    # A file's reader would drop a time zone, so dates that have one stay text.
    recipe = specs[0].recipe
    groups = [
        (name, known)
        for name, known in absorbed.items()
        if not all(own and not own.tzinfo for own in map(as_instant, known))
        and (known.dtype == object or name in _labelling(recipe))
    ]
    labels = [(name, known) for name, known in (*factors, *groups) if name]
    ids = [*recipe.sources(recipe.crossings), *filter(None, [recipe.roles.unit])]
    return Wanted(
        tuple(needed_columns(specs, extra)),
        frozenset([*dict(labels), *ids, *as_text]),
        blank_rows=True,
        verbatim=frozenset(as_text),
        levels={name: frozenset(known) for name, known in labels if isinstance(known[0], str)},
    )


def as_in_fit(
    recipe: Recipe, variables: Mapping[str, Variable], absorbed: Mapping[str, Any], chunk: Chunk
) -> Chunk:
    """New rows in the fit's time zones, codes and kinds of column."""
    chunk = with_derived(recipe, chunk, [*recipe.inputs, *absorbed])
    # Where the fit had no value labels, it saw either the codes or the labels themselves.
    for name in labels_of(chunk).keys() - recipe.labels.keys():
        had_text = name in variables and variables[name].kind in ("text", "category")
        if had_text or (name in absorbed and absorbed[name].dtype == object):
            chunk.columns[name] = chunk.columns[name].as_factor()
        else:
            chunk.columns[name] = replace(chunk.columns[name], labels=None)
    if labels := only(recipe.labels, [*recipe.inputs, *absorbed]):
        chunk = in_codes(chunk, labels, set(recipe.roles.groups) - set(recipe.inputs))
    _check_kinds(variables, chunk)
    return in_zones(chunk, only(recipe.zones, absorbed)) if recipe.zones else chunk


def _check_kinds(variables: Mapping[str, Variable], chunk: Chunk) -> None:
    """Refuse a column that is of another kind than it was in the fit."""
    for name, column in chunk.columns.items():
        known = variables.get(name)
        if known is None or not known.moments or known.kind == column.kind:
            continue
        if column.missing is not None and column.missing.all():
            chunk.columns[name] = Column(known.kind, np.full(chunk.length, np.nan), column.missing)
        elif (known.kind, column.kind) == ("number", "boolean"):
            chunk.columns[name] = Column("number", column.floats(), column.missing)
        else:
            check_text_column(name, chunk)
            raise FormulaRegError(
                f"column {name!r} held a {known.kind} in the fit, and is of the kind "
                f"{column.kind!r} in the new rows. Convert it."
            )


def _level_places(levels: np.ndarray, known: np.ndarray) -> Ints:
    """Each level's position among the fit's, or -1."""
    if ((places := locate(levels, known)) >= 0).all():
        return places
    if (levels.dtype == object) != (known.dtype == object):
        # A file cannot say whether 7 is a number or a label.
        texts = (np.array([*map(as_text, own.tolist())], object) for own in (levels, known))
        places = np.where(places < 0, locate(*texts), places)
    return rematched(places, levels, known, as_instant) if levels.dtype == object else places


def place_groups(name: str, sample: Sample, known: np.ndarray) -> Ints:
    """Each row's position among the fit's groups, or -1 for a new one."""
    codes, found = sample.grouping(name)
    levels = found.values
    places = _level_places(levels, known)
    if (levels.dtype == object) != (known.dtype == object):  # as a number, 007 has lost its zeros
        places = rematched(places, levels, known, as_number)
    check_new_groups(name, levels[places < 0], known, bool((places >= 0).any()))
    return places[codes]


def place_levels(
    name: str, column: Column, known: np.ndarray, chunk: Chunk, gone: Mask | None, remedy: str = ""
) -> Ints:
    """Each row's position among the fit's levels. A level that the fit never saw is an error."""
    column = column.as_factor()
    assert column.levels is not None
    codes = np.append(_level_places(column.levels, known), 0)[column.values]
    unseen = codes < 0 if gone is None else (codes < 0) & ~gone
    if unseen.any():
        values = column.levels[np.unique(column.values[unseen])].tolist()
        raise FormulaRegError(
            f"{name} has a level that the fit did not see: {listing(values)} in "
            f"{chunk.name_rows(unseen)}.\nIts levels are {listing(known.tolist(), 12)}. "
            f"Correct those rows, or set them to missing to get NaN.{remedy}"
        )
    return codes


def place_rows(name: str, sample: Sample, known: np.ndarray, remedy: str = "") -> Ints:
    """The same for one of the data's columns, on the rows used."""
    chunk = sample.chunk
    return sample.used(place_levels(name, chunk.columns[name], known, chunk, sample.gone, remedy))


def evaluate_new(
    spec: Spec, chunk: Chunk, given: Mapping[str, Column] | None = None, gone: Mask | None = None
) -> Sample:
    """A sample of the complete rows, with no response. `given` factors are not evaluated."""
    recipe, given = spec.recipe, given or {}
    evaluated = [(e, given.get(e.name) or e.evaluate(chunk)) for e in recipe.predictors]
    for _, column in evaluated:
        gone = either(gone, column.missing)
    positions = None if gone is None else np.flatnonzero(~gone)
    count = chunk.length if positions is None else len(positions)
    sample = Sample(chunk, {}, np.zeros(chunk.length), None, positions, count, Dropped())
    if not count:
        return sample
    check_valid(evaluated, chunk, gone)
    sample.offset = total_offset(evaluated[len(recipe.factors) :], chunk)
    for (name, width), (_, column) in zip(spec.layout.widths.items(), evaluated):
        sample.values[name] = column
        if not width:
            sample.codes[name] = sample.used(
                place_levels(name, column, spec.levels[name], chunk, gone)
            )
        elif column.levels is not None or column.values[:1].size != width:
            raise FormulaRegError(
                f"{name} does not give the same kind of values as it did in the fit."
            )
    return sample
