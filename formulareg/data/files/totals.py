"""Find a row that is the sum, mean or median of other rows, by arithmetic alone.

The layout suggests series of rows that might each sum up a group. A series is believed when its
matches are too close to be luck. See "Totals" in docs/files.md for the rule and its error rates.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from formulareg.arrays import Floats, Ints, Mask

_LUCK = 1e-6  # the chance below which a match is no accident
# How much likelier a match may be in a row that stands out in another way, and in all.
_AT_AN_END, _BLANK_OR_LONE, _WORD_AMONG_NUMBERS, _MOST_LEEWAY = 30, 30, 1e4, 3e4
_ROUNDING = 0.01  # of a group's spread
_POOLED = 8  # rows of a series that are weighed together
_SERIES = 256  # rows of a series that are tried
_SAMPLE = 2**11  # rows


class Groups(NamedTuple):
    """Each of `rows` may sum up the rows from its start to its stop. It was the best of `tries`."""

    rows: Ints
    starts: Ints
    stops: Ints
    tries: Ints


class Total(NamedTuple):
    """A row that holds a statistic of some others."""

    row: int
    reason: str


class TotalsSearch:
    """Takes a table's rows in order, and holds only the first and the latest of them."""

    def __init__(self, columns: int) -> None:
        self._numbers: list[Floats] = []
        self._words: list[Ints] = []
        self._dropped_rows = 0
        self._dropped = np.zeros((2, columns))  # their sum and count of numbers, by column

    def add(self, numbers: Floats, words: Ints) -> Total | None:
        """By column and row: each cell's number or NaN, and a small code for its text or 0."""
        found = None
        if sum(each.shape[1] for each in self._numbers) > 2 * _SAMPLE and numbers.size:
            found = self.search(is_last=False)
        self._numbers.append(numbers)
        self._words.append(words)
        return found

    def search(self, is_last: bool = True) -> Total | None:
        """Search the rows that are held, and keep a fifth of them for groups that go on."""
        numbers, words = np.hstack(self._numbers), np.hstack(self._words)
        if numbers.shape[1] < 3:
            return None
        with np.errstate(all="ignore"):
            window = _Window(numbers, words, self._dropped, not self._dropped_rows, is_last)
            found = next(filter(None, map(window.weigh, window.series())), None)
        if found and found.row:
            found = found._replace(row=found.row + self._dropped_rows)
        cut = numbers.shape[1] * 4 // 5
        dropped = (
            window.filled[:, 1:cut].sum(axis=1),
            list(map(np.count_nonzero, window.present[:, 1:cut])),
        )
        self._dropped = self._dropped + np.array(dropped)
        self._dropped_rows += cut - 1
        self._numbers = [numbers[:, :1], numbers[:, cut:]]
        self._words = [words[:, :1], words[:, cut:]]
        return found


class _Window:
    """The table's first row and some later ones. Those between them are only in `running`."""

    def __init__(
        self, numbers: Floats, words: Ints, dropped: Floats, is_first: bool, is_last: bool
    ) -> None:
        self.is_first, self.is_last, self.length = is_first, is_last, numbers.shape[1]
        self.numbers, self.words, self.dropped = numbers, words, dropped
        self.present = np.isfinite(numbers)
        self.filled = numbers if self.present.all() else np.where(self.present, numbers, 0)
        self.leeway = np.ones(self.length)
        self.leeway[[0, -3, -2, -1] if is_last else 0] = _AT_AN_END
        self.marks: list[Mask] = []
        for has_number, texts in zip(self.present, words):
            for mark, leeway in () if has_number.all() else _odd_cells(has_number, texts):
                if 0 < np.count_nonzero(mark) <= ((self.length + 2) / 3 if is_first else _SERIES):
                    self.marks.append(mark)
                    self.leeway[mark] = np.minimum(self.leeway[mark] * leeway, _MOST_LEEWAY)

    @cached_property
    def running(self) -> Floats:
        """The sum and the count of each column's numbers above each row, and above the end."""
        running = np.zeros((2, len(self.numbers), self.length + 1))
        np.cumsum(self.filled, axis=1, out=running[0, :, 1:])
        running[1, :, 1:] = self.present.cumsum(axis=1, dtype=np.int32)
        running[:, :, 2:] += self.dropped[:, :, None]
        return running

    @cached_property
    def grain(self) -> Floats:
        """Each column's smallest step, its range, and how many decimals most values have."""
        return np.array(list(map(_grain, self.numbers))).T[:, :, None]

    def series(self) -> Iterator[Groups]:
        """Every way in which the layout suggests groups and the rows that sum them up."""
        length = self.length  # a long series starts early, so later windows try only short ones
        for mark in self.marks:
            starts, stops = _runs(mark)
            starts, stops = starts[~mark[starts]], stops[~mark[starts]]
            for rows in (stops, stops + 1, starts - 1):
                yield _groups(rows, starts, stops)
        for numbers, words in zip(self.numbers, self.words):
            keys = words if words[:2].any() or words[-2:].any() else numbers
            changes = np.count_nonzero(keys[1:] != keys[:-1])
            if changes <= (2 * (length - 1) / 3 if self.is_first else _SERIES):
                starts, stops = _runs(keys)
                yield from (_groups(rows, starts, stops) for rows in (stops, starts - 1))
                yield _groups(stops - 1, starts, stops - 1)
                yield _groups(starts, starts + 1, stops)
        if self.is_last:
            yield _groups(length - 1, 0, length - 1)
            yield _groups(0, 1, length)
            stops, rows = length - _POOLED + np.array(np.triu_indices(_POOLED))
            yield from (
                _groups(rows[rows == stops], 0, rows[rows == stops]),
                _groups(rows, 0, stops),
            )
        if self.is_first:
            stops = np.arange(min(length, _SERIES))
            yield from (_groups(stops, 0, stops), _groups(0, 1, stops))
        for column in np.flatnonzero(self.present.any(axis=1)).tolist():
            yield from self._around_the_peak(column)
            if self.is_first:
                yield self._one_after_another(column)

    def _one_after_another(self, column: int) -> Groups:
        """From the top, the row that best matches the sum since the last such row."""
        values, sums = self.numbers[column, :_SAMPLE], self.running[0][column]
        links: list[tuple[int, ...]] = []
        start, unit = 0, self.grain[0, column]
        while len(links) < _POOLED and start + 1 < len(values):
            later, above = values[start + 1 :], sums[start + 1 : len(values)] - sums[start]
            misses = np.nan_to_num(np.abs(later - above), nan=np.inf)
            best = int(np.nan_to_num((misses + unit) / np.abs(later), nan=np.inf).argmin())
            if not misses[best] <= _ROUNDING * abs(later[best]):
                break
            tries = int(np.count_nonzero(misses <= np.abs(later)))
            links.append((start + 1 + best, start, start + 1 + best, tries))
            start += best + 2
        return Groups(*np.array(links, int).reshape(-1, 4).T)

    def _around_the_peak(self, column: int) -> Iterator[Groups]:
        """A value that towers over its neighbours, against groups of any length next to it."""
        values = self.filled[column]
        row = int(max(values.argmin(), values.argmax(), key=lambda at: abs(values[at])))
        size = abs(values[row])
        if np.count_nonzero(3 * np.abs(values[max(row - 5, 0) : row + 6]) > size) == 1:
            reach = int(np.fmin(10 * size / abs(values.mean()), self.length))
            low = max(row - reach, 0)
            above, below = values[low:row][::-1].cumsum(), values[row + 1 : row + reach].cumsum()
            above[row - 2 :] += self.dropped[0, column]
            up, down = (
                np.flatnonzero(np.abs(s - values[row]) < size * 1e-4) for s in (above, below)
            )
            yield _groups(row, row - 1 - up, row, self.length)
            yield _groups(row, row + 1, row + 2 + down, self.length)

    def weigh(self, groups: Groups) -> Total | None:
        """The first of these rows that sums up its group, if luck cannot explain them."""
        rows, starts, stops, _ = groups
        possible = np.flatnonzero((rows >= 0) & (rows < self.length) & (stops - starts > 1))
        odd = possible[self.leeway[rows[possible]] > 1]
        for chosen in filter(len, [possible, odd] if len(odd) < len(possible) else [odd]):
            some = Groups(*(each[chosen[:_SERIES]] for each in groups))
            sums, counts = (run[:, some.stops] - run[:, some.starts] for run in self.running)
            expected = {"sum": sums, "mean": sums / counts}
            if len(chosen) == 1 and self.is_first and self.leeway[some.rows[0]] > 1:
                parts = np.sort(self.numbers[:, some.starts[0] : some.stops[0]])  # NaN goes last
                middle = (np.isfinite(parts).sum(axis=1, keepdims=True) - [1, 0]) // 2
                expected["median"] = np.take_along_axis(parts, middle, 1).mean(1, keepdims=True)
            for statistic, values in expected.items():
                if found := self._weigh_as(statistic, values, some):
                    return found
        return None

    def _weigh_as(self, statistic: str, expected: Floats, groups: Groups) -> Total | None:
        values, leeway = self.numbers[:, groups.rows], self.leeway[groups.rows]
        misses, (unit, spread, digits) = np.abs(values - expected), self.grain
        # A mean that has far more decimals than its column does not lie on the column's steps.
        shifted = values * 10 ** (digits + 1)
        units = np.where(np.abs(shifted - np.rint(shifted)) > 1e-3, unit / 1000, unit)
        widths = np.maximum(2 * misses, units)
        # A bound from whole columns spares most groups a closer look.
        scales = np.maximum(spread, np.abs(values))
        near = (misses <= np.maximum(unit / 2, _ROUNDING * scales)) & (values != 0)
        chances = np.where(near, widths / scales, 1).prod(axis=0) * groups.tries
        ends = np.abs(self.filled[:, [groups.starts, groups.stops - 1]]).max(axis=1)
        heights = np.where(near & (statistic == "sum"), np.abs(values) / ends, 1).max(axis=0)
        bounds = np.minimum(chances / heights.clip(1, groups.stops - groups.starts) ** 3, 1)
        if _luck(bounds, leeway) >= _LUCK:
            return None
        chances, seen = np.ones(len(bounds)), np.full((len(values), 1), np.nan)
        for at in np.union1d(np.argsort(bounds)[:_POOLED], np.arange(len(bounds))[:_POOLED]):
            # A design that repeats, as doses of 10, 20 and 30 do, is evidence only once.
            is_new = near[:, at] & (seen != values[:, [at]]).all(axis=1)
            if bounds[at] < 1 and is_new.any():
                group = slice(groups.starts[at], groups.stops[at])
                gaps = np.where(is_new, [misses[:, at], widths[:, at]], np.inf)
                chances[at] = self._chance(statistic, groups.rows[at], group, *gaps)
                seen = np.hstack([seen, values[:, [at]]])
        chances *= groups.tries
        if _luck(chances, leeway) >= _LUCK:
            return None
        at = np.argmax(chances <= np.sqrt(chances.min()))
        count = np.ptp(self.running[1][:, [groups.starts[at], groups.stops[at]]], axis=1).max()
        return Total(int(groups.rows[at]), f"It holds the {statistic} of {count:,.0f} other rows.")

    def _chance(
        self, statistic: str, row: int, group: slice, misses: Floats, widths: Floats
    ) -> float:
        """How often an ordinary row would match this group as closely, in as many columns."""
        chances, matched, judged, tail = [], [], 0, 1.0
        others = slice(min(group.start, row + 1), max(group.stop, row))
        first = row if row < group.start else max(row - 3, 0)
        for numbers, unit, miss, width in zip(self.numbers, self.grain[0, :, 0], misses, widths):
            value, parts = numbers[row], numbers[group][:_SAMPLE]
            parts = parts[np.isfinite(parts)]
            if np.isnan(value) or len(parts) < 2 or (statistic != "sum" and not np.ptp(parts)):
                continue
            judged += 1
            if np.isinf(miss):
                continue
            centre = 0 if statistic == "sum" else value
            scale = max(abs(value - centre), 2.5 * np.median(np.abs(parts - centre)))
            if miss > max(unit / 2, _ROUNDING * scale) or width >= scale:
                continue
            if statistic == "sum":
                if _is_progression(value, parts, numbers[first : first + 4], unit):
                    continue
                # A value that towers over the others is rare, even in a skewed column.
                if (height := abs(value) / np.nanmax(np.abs(numbers[others]))) > 2:
                    tail = min(tail, height**-3)
            ties = np.count_nonzero(numbers == value) - 1 + (statistic == "median")
            chances.append(max(width / scale, 2 * ties / self.length))
            matched.append(
                np.nan_to_num(numbers[group][:_SAMPLE] - centre) / np.linalg.norm(parts - centre)
            )
        # A row of sums may hold rates and years too. One mean among data may be an imputed value.
        is_most = 2 * len(chances) > judged
        if not chances or not (is_most or statistic == "sum"):
            return 1.0
        # A column counts only as far as it does not follow from those before it.
        order = np.argsort(chances)
        apart = np.abs(np.diag(np.linalg.qr(np.array(matched)[order].T, mode="r")))
        chance = np.minimum(np.array(chances)[order[: len(apart)]] / apart, 1).prod() * tail
        return min(1, chance * math.comb(judged, len(chances)) * (1 if is_most else 30))


def _luck(chances: Floats, leeway: Floats) -> float:
    """The chance of the best match in a series, or of its first few together."""
    order = np.argsort(chances[:_POOLED])
    ways = [math.comb(len(order), count + 1) for count in range(len(order))]
    together = ways * np.cumprod(chances[order]) / np.minimum.accumulate(leeway[order])
    return min(len(chances) * (chances / leeway).min(), together[1:].min(initial=1))


def _is_progression(value: float, parts: Floats, around: Floats, unit: float) -> bool:
    """Whether a sum is a copy of one part, one step of a ladder, or a value that keeps doubling."""
    sizes = np.abs(parts[parts != 0])
    if len(sizes) < 2 or value in parts or sizes.max() > (1 - _ROUNDING) * sizes.sum():
        return True
    steps = np.append(sizes, abs(value)) / sizes.min()
    if sizes.min() > 2 * unit and steps.max() < 11 and np.allclose(steps, np.rint(steps), 0, 0.02):
        return True
    changes = np.diff(around[np.isfinite(around)])
    is_steady = (changes >= 0).all() or (changes <= 0).all()
    return bool(is_steady and (parts / value).min() >= 0 and sizes.max() > 0.49 * abs(value))


def _grain(numbers: Floats) -> tuple[float, float, int]:
    sample = numbers[:: len(numbers) // _SAMPLE + 1]
    sample = sample[np.isfinite(sample)]
    if not sample.any():
        return np.inf, 0, 0
    steps = np.diff(np.sort(np.append(sample, 0)))
    steps = steps[steps > 1e-9 * steps.max()]
    digits = next((d for d in range(6) if np.mean(sample[:99].round(d) == sample[:99]) > 0.6), 20)
    unit = steps.min()
    # Values that never repeat step by their last digit, however far apart a few of them fall.
    if digits < 6 and len(steps) > 0.9 * len(sample) and steps.sum() < 1e12:
        whole = np.rint(sample[sample.round(digits) == sample] * 10**digits).astype(np.int64)
        unit = min(unit, np.gcd.reduce(whole) / 10**digits or unit)
    return unit, steps.sum(), digits


def _odd_cells(has_number: Mask, words: Ints) -> Iterator[tuple[Mask, float]]:
    """The ways in which a column may set some rows apart, each with its leeway."""
    has_word = words != 0
    yield ~has_number & ~has_word, _BLANK_OR_LONE
    if 2 * np.count_nonzero(has_number) > len(words):
        yield has_word, _WORD_AMONG_NUMBERS
        return
    counts = np.bincount(words)
    counts[0] = 0
    if 1 in counts:
        yield (counts == 1).take(words), _BLANK_OR_LONE
    repeats = words[1:].compress(words[1:] == words[:-1])
    counts[repeats] = 0  # a label of subtotals never follows itself
    apart = np.flatnonzero(counts > 1)
    for code in apart if len(apart) <= _POOLED else ():
        yield words == code, _BLANK_OR_LONE if 4 * len(repeats) > len(words) else 1


def _runs(keys: np.ndarray) -> tuple[Ints, Ints]:
    """Where each run of equal values starts and stops."""
    cuts = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    return np.append(0, cuts), np.append(cuts, len(keys))


def _groups(rows: Ints | int, starts: Ints | int, stops: Ints | int, tries: int = 1) -> Groups:
    return Groups(*np.broadcast_arrays(np.atleast_1d(rows), starts, stops, tries))
