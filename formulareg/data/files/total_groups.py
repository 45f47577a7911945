"""Where a table's layout and running sums suggest groups of rows, each with a row of totals."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from formulareg.arrays import Floats, Ints, Mask
from formulareg.data.files.cells import Cells, Texts

SAMPLE = 2**10  # rows that show what a column or a group is like
CLOSING_ROWS = 4
_MOST_GROUPS = 8  # of one series
# A row is this much likelier to be a total if it is first or last, or has a blank or a rare label.
# The second factor is for a row with a word in a column of numbers.
UNUSUAL, _WORD_AMONG_NUMBERS = 30, 1e4


class Subtotal(NamedTuple):
    """A `row` that may total the group from `start` to `stop`, the best of `tries` candidates."""

    row: int
    start: int
    stop: int
    tries: int = 1


Subtotals = list[Subtotal]  # a series of them, which is accepted or rejected as a whole


def odd_cells(cells: Cells, numbers: Floats) -> Iterator[tuple[Ints, float]]:
    """Yield each small set of rows that stand out in a column, with their odds of being totals."""
    marks: list[tuple[Mask, float]] = [(cells.blanks(), UNUSUAL)]
    if isinstance(cells, Texts):
        words = np.isnan(numbers) & (cells.codes >= 0)
        if 2 * np.count_nonzero(words) < len(words):
            marks.append((words, _WORD_AMONG_NUMBERS))
        elif (lone := cells.never_adjacent()).any():
            if lone.all():  # among ids, it is the label that recurs that stands out
                lone = cells.counts > 1
            marks.append((np.append(lone, False)[cells.codes], UNUSUAL))
    for mark, odds in marks:
        if 0 < 3 * np.count_nonzero(mark) <= len(mark) + 2:
            yield np.flatnonzero(mark), odds


def between(rows: Ints, length: int) -> list[Subtotals]:
    """Suggest these rows as totals of the rows above each, and again of the rows below each."""
    edges = [-1, *rows[: 4 * _MOST_GROUPS].tolist(), length]
    spans = [(above + 1, below) for above, below in itertools.pairwise(edges)]
    return _beside(spans, inside=0)


def around_runs(cells: Cells, numbers: Floats, top: int) -> list[Subtotals]:
    """Runs of one label, with their totals next to them or as their own first or last row."""
    keys = cells.codes if isinstance(cells, Texts) else numbers
    if 3 * np.count_nonzero(keys[1:SAMPLE] != keys[:SAMPLE][:-1]) > 2 * len(keys[:SAMPLE]):
        return []
    end = SAMPLE if np.ptp(keys[:SAMPLE]) else None
    cuts = np.flatnonzero(np.diff(keys[:end]))[: 4 * _MOST_GROUPS] + top + 1
    spans = list(itertools.pairwise([0, *cuts.tolist(), top + len(keys)]))
    return _beside(spans, inside=0) + _beside(spans, inside=1)


def _beside(spans: list[tuple[int, int]], inside: int) -> list[Subtotals]:
    """The row below each span, then the row above. With `inside`, its last and its first row."""
    spans = [(start, stop) for start, stop in spans if stop - start > 1 + inside][:_MOST_GROUPS]
    return [
        [Subtotal(stop - inside, start, stop - inside) for start, stop in spans],
        [Subtotal(start + inside - 1, start + inside, stop) for start, stop in spans],
    ]


def at_the_ends(length: int) -> list[Subtotals]:
    """The first row, and each of a few closing rows, as the total of the whole table."""
    closing = range(max(length - CLOSING_ROWS, 2), length)
    pairs = itertools.combinations_with_replacement(closing, 2)
    groups = [Subtotal(row, 0, stop, 1 if row == stop else CLOSING_ROWS) for stop, row in pairs]
    return [[group] for group in [*groups, Subtotal(0, 1, length)]]


def from_the_top(numbers: Floats) -> Subtotals:
    """Going down, find each row that equals the running sum since the last such row."""
    series: Subtotals = []
    start = 0
    while len(series) < _MOST_GROUPS and start + 1 < numbers.shape[1]:
        part = numbers[:, start : start + SAMPLE]
        misses = np.abs(part[:, 1:] - part[:, :-1].cumsum(axis=1))
        matches = (misses < 1e-3 * np.abs(part[:, 1:])).sum(axis=0)
        if not matches.any():
            break
        row = start + 1 + int(matches.argmax())
        series.append(Subtotal(row, start, row, row - start))
        start = row + 1
    return [group for group in series if group.stop - group.start > 1]


def around_the_peak(values: Floats) -> list[Subtotals]:
    """A value that towers over its neighbours, and the rows next to it that add up to it."""
    row = int(max(values.argmin(), values.argmax(), key=lambda at: abs(values[at])))
    peak = values[row]
    if np.count_nonzero(np.abs(values[max(row - 5, 0) : row + 6]) > abs(peak) / 3) != 1:
        return []
    reach = int(np.fmin(10 * abs(peak / values.mean()), len(values)))
    up, down = (
        1 + np.flatnonzero(np.abs(side[:reach].cumsum() - peak) < 1e-4 * abs(peak))[:_MOST_GROUPS]
        for side in (values[:row][::-1], values[row + 1 :])
    )
    spans = [(0, row), *((row - n, row) for n in up), *((row + 1, row + 1 + n) for n in down)]
    return [[Subtotal(row, start, stop, len(values))] for start, stop in spans if stop - start > 1]
