"""The first pass over a stream: levels, counts and cross-products, all learnt together."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.dataset import (
    Dataset,
    check_levels,
    check_same_types,
    layout_of,
    no_rows,
)
from formulareg.design.layout import Layout
from formulareg.design.levels import Levels, locate
from formulareg.design.preview import Preview
from formulareg.design.recipe import Recipe
from formulareg.design.rows import make_rows
from formulareg.design.sample import Dropped, Sample
from formulareg.design.spec import check_cells
from formulareg.design.variables import Variable, describe
from formulareg.linalg.products import Precision, cross_products


@dataclass(frozen=True)
class Pilot:
    """What the first usable chunk settles for all: the layout, and provisional means."""

    layout: Layout
    shift: Floats
    single: np.ndarray | None


@dataclass
class Census:
    count: int
    dropped: Dropped
    log_weights: float = 0.0
    levels: dict[str, Levels] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    preview: Preview | None = None
    raw: Floats | None = None


def sizes_of(levels: dict[str, Levels]) -> dict[str, int]:
    return {name: len(found.values) for name, found in levels.items()}


def log_weights(sample: Sample) -> float:
    return 0.0 if sample.weights is None else float(np.log(sample.weights).sum())


def single_columns(layout: Layout, sample: Sample) -> np.ndarray | None:
    """Which dense raw columns are float32 columns as they stand."""
    if not any(column.single for column in sample.values.values()):
        return None
    values = layout.groups[0].values
    return np.array([len(v) == 1 and sample.values[v[0][0]].single for v in values] + [False])


def take_census(dataset: Dataset, centre: bool) -> tuple[Pilot, Census]:
    recipe = dataset.recipe
    pilot = dataset.first(partial(_pilot, recipe, centre))
    census = dataset.reduce(partial(_count, recipe, pilot), partial(_merge, recipe, pilot))
    if pilot is None or census is None:
        raise no_rows(census.dropped if census else Dropped())
    return pilot, census


def _pilot(recipe: Recipe, centre: bool, sample: Sample) -> Pilot | None:
    if not sample.count:
        return None
    layout = layout_of(recipe, sample)
    rows = make_rows(layout, sample, sizes_of(sample.levels))
    return Pilot(layout, rows.provisional_means(centre), single_columns(layout, sample))


def _count(recipe: Recipe, pilot: Pilot | None, sample: Sample) -> Census:
    if pilot is None or not sample.count:
        return Census(0, sample.dropped)
    check_same_types(pilot.layout, sample)
    sizes = _checked_sizes(recipe, pilot.layout, sample.levels)
    (raw,) = cross_products(make_rows(pilot.layout, sample, sizes), Precision(pilot.shift))
    variables, preview = describe(recipe, sample), Preview.of(sample)
    return Census(
        sample.count, sample.dropped, log_weights(sample), sample.levels, variables, preview, raw
    )


def _checked_sizes(recipe: Recipe, layout: Layout, levels: dict[str, Levels]) -> dict[str, int]:
    check_levels(recipe, layout.widths, levels, None)
    check_cells(recipe, layout, sizes_of(levels))
    return sizes_of(levels)


def _merge(recipe: Recipe, pilot: Pilot | None, first: Census, second: Census) -> Census:
    dropped = first.dropped.merge(second.dropped)
    if pilot is None or first.preview is None or second.preview is None:
        return Census(**{**vars(first if first.count else second), "dropped": dropped})
    levels = {name: found.merge(second.levels[name]) for name, found in first.levels.items()}
    sizes = sizes_of(levels)
    if sizes != sizes_of(first.levels):
        _checked_sizes(recipe, pilot.layout, levels)
    raw = np.zeros((pilot.layout.offsets(sizes)[-1],) * 2)
    for part in (first, second):
        places = {n: locate(part.levels[n].values, found.values) for n, found in levels.items()}
        index = pilot.layout.embedding(places, sizes)
        raw[np.ix_(index, index)] += part.raw
    return Census(
        first.count + second.count,
        dropped,
        first.log_weights + second.log_weights,
        levels,
        {name: found.merge(second.variables[name]) for name, found in first.variables.items()},
        first.preview.merge(second.preview),
        raw,
    )
