"""Tables made by stacking one block of rows for each measurement, as pandas' melt does."""

import numpy as np

from formulareg.arrays import Ints
from formulareg.design.sample import Sample

_MOST_BLOCKS, _SHORTEST_BLOCK = 60, 5
_PROBED_ROWS, _PROBED_PREDICTORS = 16, 20


def block_length(sample: Sample) -> int | None:
    """The length at which most predictors either repeat in each block, or stay constant in it.

    A wrong guess only wastes a test, so a few rows of each block are enough.
    """
    rows = sample.chunk.length
    columns = [column.values for column in sample.values.values()][:_PROBED_PREDICTORS]
    columns = [values if values.ndim == 1 else values[:, 0] for values in columns]
    most = min(_MOST_BLOCKS, rows // _SHORTEST_BLOCK) if columns else 0
    blocks = np.array([count for count in range(2, most + 1) if not rows % count])
    if not len(blocks):
        return None
    # The blocks of every length that divides the rows, one after another.
    firsts, lengths = np.cumsum(blocks) - blocks, np.repeat(rows // blocks, blocks)
    own_first = np.repeat(firsts, blocks)
    places = np.arange(_PROBED_ROWS) * (lengths[:, None] - 1) // (_PROBED_ROWS - 1)
    places += ((np.arange(len(lengths)) - own_first) * lengths)[:, None]
    probes = np.array([values[places] for values in columns], dtype=float)
    # A missing value differs from nothing.
    differs = np.abs([probes - probes[:, own_first], probes - probes[:, :, :1]]) > 0
    between, within = np.logical_or.reduceat(differs.any(axis=3), firsts, axis=2)
    fitting = np.count_nonzero(between != within, axis=0)
    return rows // int(blocks[fitting.argmax()]) if fitting.any() else None


def stacked_pairs(sample: Sample, length: int) -> tuple[Ints, Ints]:
    """The rows used that stand one block apart in the table."""
    places = np.full(sample.chunk.length, -1)
    places[sample.places] = np.arange(sample.count)
    first, second = places[:-length], places[length:]
    both = (first >= 0) & (second >= 0)
    return first[both], second[both]
