"""The first pass over the rows: their count and levels, and from a stream all else that it can."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.dataset import Dataset, no_rows
from formulareg.design.freezing import check_levels, check_same_types, layout_of
from formulareg.design.layout import Layout
from formulareg.design.preview import Preview
from formulareg.design.raw_columns import make_rows
from formulareg.design.sample import Dropped, Sample
from formulareg.design.spec import check_cells
from formulareg.design.variables import Variable, describe
from formulareg.errors import FormulaRegError
from formulareg.formula.levels import Levels, locate, sizes_of
from formulareg.formula.recipe import Recipe
from formulareg.numerics.products import Precision, cross_products


class Pilot(NamedTuple):
    """What the first usable chunk settles for all: the layout, and provisional means."""

    layout: Layout
    shift: Floats


@dataclass
class FirstPass:
    """`variables`, `preview` and the `raw` cross-products are taken only from a stream."""

    count: int
    dropped: Dropped
    log_weights: float = 0.0
    levels: dict[str, Levels] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    preview: Preview | None = None
    raw: Floats | None = None
    single: np.ndarray | None = None


def _log_weights(recipe: Recipe, sample: Sample) -> float:
    if sample.weights is None or recipe.roles.has_counts:
        return 0.0
    return float(np.log(sample.weights).sum())


def _single_columns(layout: Layout, sample: Sample) -> np.ndarray | None:
    """Which dense raw columns are float32 columns as they stand."""
    if not any(column.single for column in sample.values.values()):
        return None
    values = layout.groups[0].values
    return np.array([len(v) == 1 and sample.values[v[0][0]].single for v in values] + [False])


def first_pass(dataset: Dataset, centre: bool) -> tuple[Pilot, FirstPass]:
    """With `centre`, the columns are shifted by their provisional means."""
    reader = _Reader(dataset, centre)
    found = dataset.reduce(reader.count, reader.merge)
    if reader.pilot is None or found is None:
        raise no_rows(found.dropped if found else Dropped())
    return reader.pilot, found


class _Reader:
    def __init__(self, dataset: Dataset, centre: bool) -> None:
        self.recipe, self.centre, self.is_stream = dataset.recipe, centre, dataset.sample is None
        self.pilot = dataset.first(partial(_pilot, dataset.recipe, centre))

    def count(self, sample: Sample) -> FirstPass:
        # A function's stream shows only its first chunk in advance, which may have no usable row.
        pilot = self.pilot = self.pilot or _pilot(self.recipe, self.centre, sample)
        if pilot is None or not sample.count:
            return FirstPass(0, sample.dropped)
        found = FirstPass(sample.count, sample.dropped, _log_weights(self.recipe, sample))
        found.levels, found.single = sample.levels, _single_columns(pilot.layout, sample)
        if self.is_stream:  # another pass would read all the data again
            check_same_types(pilot.layout, sample)
            self._check_size(pilot.layout, sample.levels)
            rows = make_rows(pilot.layout, sample, sizes_of(sample.levels))
            found.variables, found.preview = describe(self.recipe, sample), Preview.of(sample)
            found.raw = cross_products(rows, Precision(pilot.shift))[0]
        return found

    def merge(self, first: FirstPass, second: FirstPass) -> FirstPass:
        dropped = first.dropped.merge(second.dropped)
        if self.pilot is None or first.preview is None or second.preview is None:
            return replace(first if first.count else second, dropped=dropped)
        levels = {name: found.merge(second.levels[name]) for name, found in first.levels.items()}
        layout, sizes = self.pilot.layout, sizes_of(levels)
        if sizes != sizes_of(first.levels):
            self._check_size(layout, levels)
        raw = np.zeros((layout.offsets(sizes)[-1],) * 2)
        for part in (first, second):
            places = {n: locate(part.levels[n].values, found.values) for n, found in levels.items()}
            index = layout.embedding(places, sizes)
            assert part.raw is not None
            in_place = np.array_equal(index, np.arange(len(raw)))
            raw[... if in_place else np.ix_(index, index)] += part.raw
        return FirstPass(
            first.count + second.count,
            dropped,
            first.log_weights + second.log_weights,
            levels,
            {n: _merge_variable(n, one, second.variables[n]) for n, one in first.variables.items()},
            first.preview.merge(second.preview),
            raw,
            None if first.single is None or second.single is None else first.single & second.single,
        )

    def _check_size(self, layout: Layout, levels: dict[str, Levels]) -> None:
        check_levels(self.recipe, layout.widths, levels, None)
        check_cells(self.recipe, layout, sizes_of(levels))


def _pilot(recipe: Recipe, centre: bool, sample: Sample) -> Pilot | None:
    if not sample.count:
        return None
    layout = layout_of(recipe, sample)
    rows = make_rows(layout, sample, sizes_of(sample.levels))
    return Pilot(layout, rows.provisional_means(centre))


def _merge_variable(name: str, first: Variable, second: Variable) -> Variable:
    if first.moments and second.moments and first.kind != second.kind:
        raise FormulaRegError(
            f"column {name!r} holds {first.kind}s in some chunks and {second.kind}s in others. "
            "Give it one type throughout."
        )
    return first.merge(second)
