"""Design rows averaged over the rows of the fit, with some variables set for all of them."""

from collections.abc import Mapping

import numpy as np

from formulareg.arrays import Floats
from formulareg.data.columns import Column
from formulareg.design.cells import CellWeights, cell_sums, weighted_columns
from formulareg.design.grid import Grid
from formulareg.estimate import Estimate
from formulareg.inference.nesting import column_means

_SETTING = ""  # the name of an axis, which no factor can have
_MOST_ROWS = 20_000_000  # settings × rows


def over_rows(
    fit: Estimate, grid: Grid, settings: Mapping[str, Column], count: int
) -> tuple[Floats, Floats] | None:
    """A row and an offset for each setting. None if the rows are needed, and out of reach."""
    found, sample = _from_sums(fit, grid, settings, count), fit.data.dataset.sample
    if found is None and sample is not None and count * sample.count <= _MOST_ROWS:
        return grid.observed_rows(settings, count, fit.data.dataset.whole())
    return found


def _from_sums(
    fit: Estimate, grid: Grid, settings: Mapping[str, Column], count: int
) -> tuple[Floats, Floats] | None:
    """With arm set, arm:x needs only the mean of x. A model that has the term x holds that."""
    spec, shift, means = fit.spec, fit.data.shift, column_means(fit)
    touched = {name for name, inputs in grid.inputs.items() if settings.keys() & inputs}
    if means is None or any(set(grid.inputs[name]) - settings.keys() for name in touched):
        return None
    sample, rows = grid.factors_at(settings, count), np.tile(means, (count, 1))

    def values(name: str) -> Floats:
        if name in spec.levels:
            return np.asarray(sample.codes[name][:, None] == np.arange(spec.sizes[name]), float)
        return sample.values[name].values.reshape(count, -1)

    for subterm, span in zip(spec.layout.subterms, spec.spans):
        tables: list[CellWeights] = [
            (values(n), (_SETTING, n)) for n in subterm.factors if n in touched
        ]
        if not tables:
            continue
        if rest := tuple(name for name in subterm.factors if name not in touched):
            if (cells := cell_sums(spec, rest, means + shift)) is None:
                return None
            tables.append((cells, rest))
        rows[:, span] = weighted_columns(spec, subterm, tables, (_SETTING,)) - shift[span]
    return rows, np.zeros(count) if sample.offset is None else sample.offset
