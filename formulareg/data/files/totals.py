"""Find a row that is the sum, mean or median of other rows.

The layout suggests series of groups (`total_groups`). Running sums compare each group with its row,
here. A series is believed if luck cannot explain it (`total_luck`), or if its rows are labelled as
totals (`total_labels`). See "Totals" in docs/files.md for the error rates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from formulareg.arrays import Floats, Ints
from formulareg.data.files import total_groups as groups
from formulareg.data.files.cells import Cells
from formulareg.data.files.total_labels import labelled_rows, standing_out
from formulareg.data.files.total_luck import ROUNDING, beyond_luck


class Total(NamedTuple):
    """A row that holds totals instead of data, and the evidence in words."""

    row: int
    reason: str


class TotalsSearch:
    """Takes a table in stretches. It holds the first row, the latest rows, and sums of the rest."""

    def __init__(self) -> None:
        self._numeric: list[int] = []
        self._held = np.zeros((0, 0))
        self._dropped_rows = 0
        self._dropped = np.zeros((2, 0, 1))  # their sum and their count of numbers, by column

    def add(self, cells: Sequence[Cells], numbers: Sequence[Floats], is_last: bool) -> Total | None:
        """Search the next stretch. `numbers` has NaN for each of its cells that is no number."""
        top = self._held.shape[1]
        if not top:
            self._numeric = [at for at, each in enumerate(numbers) if np.isfinite(each).any()]
            self._dropped = np.zeros((2, len(self._numeric), 1))
        if not self._numeric or not len(cells[0]):
            self._dropped_rows += len(cells[0]) if cells else 0
            return None
        # Arrow's allocator reuses memory, which makes this copy cheap.
        memory = pa.allocate_buffer(8 * len(self._numeric) * (top + len(cells[0])))
        table = np.frombuffer(memory).reshape(len(self._numeric), -1)
        table[:, :top] = self._held if top else 0
        for column, at in zip(table, self._numeric):
            column[top:] = numbers[at]
        with np.errstate(all="ignore"):
            held = _HeldRows(table, self._dropped)
            if found := held.search(cells, numbers, is_last):
                return found._replace(row=found.row and found.row + self._dropped_rows)
            if not is_last:  # keep over a fifth of the rows, for a group that goes on
                cut = max(held.length * 4 // 5 - groups.SAMPLE, 1)
                self._dropped = np.diff(held.running(np.array([1, cut])))
                self._dropped_rows += cut - 1
                self._held = np.hstack([held.numbers(slice(1)), held.numbers(slice(cut, None))])
        return None


class _HeldRows:
    """The table's first row and some later ones, by column. `dropped` sums up those between."""

    def __init__(self, numbers: Floats, dropped: Floats) -> None:
        self.filled, self.dropped, self.length = numbers, dropped, numbers.shape[1]
        self.present = np.isfinite(numbers)
        self.gaps = [np.flatnonzero(~each) for each in self.present]
        for column, gaps in zip(self.filled, self.gaps):
            column[gaps] = 0
        self.odds = np.ones(self.length)
        sample = self.numbers(slice(groups.SAMPLE))
        self.spread = (np.fmax.reduce(sample, axis=1) - np.fmin.reduce(sample, axis=1))[:, None]

    def numbers(self, rows: Ints | slice) -> Floats:
        """Some rows, with NaN in their gaps."""
        return np.where(self.present[:, rows], self.filled[:, rows], np.nan)

    def running(self, cuts: Ints) -> Floats:
        """The sum and the count of each column's numbers above each of some rows."""
        edges = np.unique(np.append(cuts, [0, self.length]))
        running = np.zeros((2, len(self.filled), len(edges)))
        running[0, :, 1:] = np.add.reduceat(self.filled, edges[:-1], axis=1).cumsum(axis=1)
        running[1] = [edges - gaps.searchsorted(edges) for gaps in self.gaps]
        return (running + self.dropped * (edges > 1))[:, :, edges.searchsorted(cuts)]

    def search(
        self, cells: Sequence[Cells], numbers: Sequence[Floats], is_last: bool
    ) -> Total | None:
        """Look for a row that matches other rows' sum or mean, then for an odd labelled row."""
        top, labels = self.length - len(cells[0]), list(map(labelled_rows, cells))
        named = {top + row: name for each in labels for row, name in each.items()}
        suggested = groups.between(np.array(sorted(named), int), self.length)
        self.odds[list(named)] = groups.UNUSUAL
        for column, values in zip(cells, numbers):
            for rows, odds in groups.odd_cells(column, values):
                self.odds[top + rows] *= odds
                suggested += groups.between(top + rows, self.length)
            suggested += groups.around_runs(column, values, top)
        self.odds[0] *= groups.UNUSUAL
        self.odds[1:][-3:] *= groups.UNUSUAL if is_last else 1
        suggested += groups.at_the_ends(self.length) if is_last else []
        suggested += [] if top else [groups.from_the_top(self.filled)]
        suggested += [each for values in self.filled for each in groups.around_the_peak(values)]
        if found := self._compare(suggested, named):
            return found
        for column, values, labelled in zip(cells, numbers, labels):
            if labelled and (odd := standing_out(cells, column, values, labelled)):
                return Total(top + odd[0], odd[1])
        return None

    def _compare(self, suggested: list[groups.Subtotals], named: dict[int, str]) -> Total | None:
        """Compare all groups at once. The first two series are those of the labelled rows."""
        numbered = [(n, *group) for n, series in enumerate(suggested) for group in series]
        listed = np.array([each for each in numbered if 0 <= each[1] < self.length], int)
        series, rows, starts, stops, _ = listed.reshape(-1, 5).T
        running = self.running(np.column_stack([starts, stops]))
        sums, counts = np.diff(running)[..., 0]
        sums[np.abs(sums) < 1e-9 * np.abs(running[0, ..., 0])] = np.nan  # lost to rounding
        values, has_sum_label = self.numbers(rows), [named.get(row) == "sum" for row in rows]
        judged = np.isfinite(values) & (self.spread > 0) & (counts > 1)
        is_small_count = (np.abs(values) <= 10) & (values == np.rint(values))
        expected = {"sum": sums, "mean": sums / counts, "median": self._medians(rows, starts)}
        for statistic, targets in expected.items():
            misses, is_sum = np.abs(values - targets), statistic == "sum"
            near = (counts > 1) & (misses < ROUNDING * (np.abs(values) if is_sum else self.spread))
            # A row of sums may hold rates and years too. One mean among data may be imputed.
            near &= is_sum or 3 * near.sum(axis=0) > 2 * judged.sum(axis=0)
            as_labelled = (series < 2) & np.equal(has_sum_label, is_sum)
            # Small counts add up by luck, so they need a label. A dummy's 1 is no evidence at all.
            is_near = (near & (~is_small_count | (as_labelled & (values != 1)))).any(axis=0)
            misses = np.where(near, misses, np.where(judged, np.inf, np.nan))
            half = np.maximum(np.bincount(series) / 2, 1)
            for number in np.flatnonzero(np.bincount(series, is_near) >= half):
                chosen = np.flatnonzero(series == number)
                some = [groups.Subtotal(*each[1:]) for each in listed[chosen]]
                best = beyond_luck(statistic, some, misses[:, chosen].T, self.filled, self.odds)
                agrees = (as_labelled & is_near)[chosen]
                if best is None and agrees.mean() > 0.5:
                    best = int(agrees.argmax())
                if best is not None:
                    row, count = int(some[best].row), counts[:, chosen[best]].max()
                    return Total(row, f"It holds the {statistic} of {count:,.0f} other rows.")
        return None

    def _medians(self, rows: Ints, starts: Ints) -> Floats:
        """A median needs every row, so it is tried only for a closing row that stands out."""
        body = max(self.length - groups.CLOSING_ROWS, 2)
        odd = body + np.flatnonzero(self.odds[body:] > groups.UNUSUAL)
        if self.dropped.any() or not len(odd):
            return np.array(np.nan)
        parts = np.sort(self.numbers(slice(odd[0])))  # NaN goes last
        middle = (np.isfinite(parts).sum(axis=1, keepdims=True) - [1, 0]) // 2
        medians = np.take_along_axis(parts, middle, axis=1).mean(axis=1, keepdims=True)
        return np.where((rows >= odd[0]) & (starts == 0), medians, np.nan)
