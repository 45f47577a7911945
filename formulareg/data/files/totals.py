"""Find a row that is the sum, mean or median of other rows.

`total_groups` suggests series of groups, and a series is believed if it matches too well for
`total_luck`. See "Totals" in docs/files.md for the rule and its error rates.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from formulareg.arrays import Floats, Ints
from formulareg.data.files import total_groups as groups
from formulareg.data.files import total_luck as luck
from formulareg.data.files.cells import Cells, Texts
from formulareg.data.files.labelled_totals import labelled_total

_LUCK = 1e-6  # the chance below which a match is no accident
_FEW_COLUMNS = 30  # how much less a sum counts if most columns do not confirm it
_AT_AN_END, _HIGHEST_ODDS = 30, 3e4  # how much likelier a row that stands out is to be a total


class Total(NamedTuple):
    """A row of data that is none, and the evidence in words."""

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
            return None
        # Arrow's allocator reuses memory, which halves the cost of this copy.
        memory = pa.allocate_buffer(8 * len(self._numeric) * (top + len(cells[0])))
        table = np.frombuffer(memory).reshape(len(self._numeric), -1)
        table[:, :top] = self._held if top else 0
        for column, at in zip(table, self._numeric):
            column[top:] = numbers[at]
        with np.errstate(all="ignore"):
            window = _Window(table, self._dropped)
            found = window.search(window.suggest(cells, numbers, is_last))
            if not found and (labelled := labelled_total(cells, numbers)):
                found = Total(top + labelled[0], labelled[1])
            if found:
                return found._replace(row=found.row and found.row + self._dropped_rows)
            if not is_last:  # keep over a fifth of the rows, for a group that goes on
                cut = max(window.length * 4 // 5 - groups.SAMPLE, 1)
                self._dropped = np.diff(window.running(np.array([1, cut])))
                self._dropped_rows += cut - 1
                self._held = np.hstack([window.numbers(slice(1)), window.numbers(slice(cut, None))])
        return None


class _Window:
    """The table's first row and some later ones, by column. `dropped` sums up those between."""

    def __init__(self, numbers: Floats, dropped: Floats) -> None:
        self.filled, self.dropped, self.length = numbers, dropped, numbers.shape[1]
        self.present = np.isfinite(numbers)
        self.gaps = [np.flatnonzero(~each) for each in self.present]
        for column, gaps in zip(self.filled, self.gaps):
            column[gaps] = 0
        self.odds = np.ones(self.length)
        sample = self.numbers(slice(groups.SAMPLE))
        self.spread = np.fmax.reduce(sample, axis=1) - np.fmin.reduce(sample, axis=1)
        self.varies = self.spread > 0

    def numbers(self, rows: Ints | slice) -> Floats:
        """Some rows, with NaN in their gaps."""
        return np.where(self.present[:, rows], self.filled[:, rows], np.nan)

    def suggest(
        self, cells: Sequence[Cells], numbers: Sequence[Floats], is_last: bool
    ) -> Iterator[groups.Series]:
        """Every series worth trying. It also notes the odds of the rows that stand out."""
        top = self.length - len(cells[0])
        for column, values in zip(cells, numbers):
            for rows, odds in groups.odd_cells(column, values):
                self.odds[top + rows] *= odds
                yield from groups.between(top + rows, self.length)
            yield from groups.around_runs(
                column.codes if isinstance(column, Texts) else values, top
            )
        self.odds[0] *= _AT_AN_END
        if is_last:
            self.odds[1:][-3:] *= _AT_AN_END
            yield from groups.at_the_ends(self.length)
        if not top:
            yield groups.from_the_top(self.filled)
        for values in self.filled:
            yield from groups.around_the_peak(values)

    def running(self, cuts: Ints) -> Floats:
        """The sum and the count of each column's numbers above each of some rows."""
        edges = np.unique(np.append(cuts, [0, self.length]))
        running = np.zeros((2, len(self.filled), len(edges)))
        running[0, :, 1:] = np.add.reduceat(self.filled, edges[:-1], axis=1).cumsum(axis=1)
        running[1] = [edges - gaps.searchsorted(edges) for gaps in self.gaps]
        return (running + self.dropped * (edges > 1))[:, :, edges.searchsorted(cuts)]

    def search(self, suggested: Iterator[groups.Series]) -> Total | None:
        """Compare all groups at once, and weigh each series in which at least half are near."""
        listed = [
            (number, *group)
            for number, series in enumerate(suggested)
            for group in series
            if 0 <= group.row < self.length
        ]
        if self.length < 3 or not listed:
            return None
        series, rows, starts, stops, _ = np.array(listed).T
        running = self.running(np.column_stack([starts, stops]))
        sums, counts = np.diff(running)[..., 0]
        sums[np.abs(sums) < 1e-9 * np.abs(running[0, ..., 0])] = np.nan  # lost to rounding
        values = self.numbers(rows)
        is_fine = (np.abs(values) > 10) | (values != np.rint(values))  # unlike a small count
        expected = {"sum": sums, "mean": sums / counts, "median": self._medians(rows, starts)}
        for statistic, targets in expected.items():
            misses = np.abs(values - targets)
            near = (misses <= luck.ROUNDING * np.fmax(self.spread[:, None], np.abs(values))) & (
                counts > 1
            )
            needed = 0 if statistic == "sum" else self.varies @ np.isfinite(values).astype(int) / 2
            is_near = (near.sum(axis=0) > needed) & (near & is_fine).any(axis=0)
            misses[~(near & is_near)] = np.nan
            for number in np.flatnonzero(2 * np.bincount(series, is_near) >= np.bincount(series)):
                chosen = np.flatnonzero(series == number)
                some = [groups.Group(*listed[at][1:]) for at in chosen]
                if (best := self._weigh(statistic, some, misses[:, chosen].T)) is not None:
                    count = counts[:, chosen[best]].max()
                    return Total(
                        some[best].row, f"It holds the {statistic} of {count:,.0f} other rows."
                    )
        return None

    def _medians(self, rows: Ints, starts: Ints) -> Floats:
        """They need every row, so they are tried only for a closing row that stands out."""
        body = max(self.length - groups.CLOSING_ROWS, 2)
        odd = body + np.flatnonzero(self.odds[body:] > _AT_AN_END)
        if self.dropped.any() or not len(odd):
            return np.array(np.nan)
        parts = np.sort(self.numbers(slice(odd[0])))  # NaN goes last
        middle = (np.isfinite(parts).sum(axis=1, keepdims=True) - [1, 0]) // 2
        medians = np.take_along_axis(parts, middle, axis=1).mean(axis=1, keepdims=True)
        return np.where((rows >= odd[0]) & (starts == 0), medians, np.nan)

    def _weigh(self, statistic: str, series: groups.Series, misses: Floats) -> int | None:
        """The first group that matches well, if luck cannot explain the series."""
        shapes: list[Floats] = []
        chances = [self._chance(statistic, *each, shapes) for each in zip(series, misses)]
        odds = [self.odds[group.row] for group, chance in zip(series, chances) if chance < 1]
        bar = _LUCK * min([_HIGHEST_ODDS, *odds])
        if luck.chance_of_several(chances, len(series)) >= bar:
            return None
        return next(at for at, chance in enumerate(chances) if chance**2 <= min(chances))

    def _chance(
        self, statistic: str, group: groups.Group, misses: Floats, shapes: list[Floats]
    ) -> float:
        """How often an ordinary row would match its group as closely, in as many columns."""
        chances, tail = [], 1.0
        for at in np.flatnonzero(np.isfinite(misses)):
            column = self.filled[at]
            value, cells = column[group.row], column[group.start : group.stop][: groups.SAMPLE]
            parts = cells[self.present[at, group.start : group.start + len(cells)]]
            if not value or not parts.any():
                continue
            chance = luck.chance_of_match(statistic, value, misses[at], parts)
            if chance == 1:
                continue
            ties = np.count_nonzero(column == value) - 1 + (statistic == "median")
            shape = cells if statistic == "sum" else cells - value
            shape = shape / np.linalg.norm(shape)
            chances.append(
                max(chance, 2 * ties / self.length) / np.float64(luck.novelty(shape, shapes))
            )
            shapes.append(shape)
            # A value that towers over its parts is rare, even in a skewed column.
            height = abs(value) / np.abs(column[group.start : group.stop]).max()
            if statistic == "sum" and height > 2 and chances[-1] < 1:
                tail = min(tail, height**-3)
        tried = int(np.count_nonzero(self.present[:, group.row] & self.varies))
        # A row of sums may hold rates and years too. One mean among data may be an imputed value.
        if 2 * sum(chance < 1 for chance in chances) <= tried:
            tail *= _FEW_COLUMNS if statistic == "sum" else np.inf
        return min(
            1, luck.chance_of_several(chances, max(tried, len(chances))) * tail * group.tries
        )
