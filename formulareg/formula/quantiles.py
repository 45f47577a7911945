"""Exact quantiles of data that may not fit in memory, by narrowing a window around each."""

from collections.abc import Generator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.formula.moments import Moments, merge_each

_MOST_VALUES = 500_000
_MOST_SENT = 5_000  # to another process, such as a Dask client
_BINS = 4096


class Window(NamedTuple):
    """The values in a range: all of them while they are few, and always a histogram."""

    below: int
    moments: Moments | None
    values: Floats | None
    histogram: Ints | None = None

    @classmethod
    def whole(cls, x: Floats) -> "Window":
        return cls(0, Moments.of(x), x.copy())  # the source may overwrite x with its next chunk

    def merge(self, other: "Window") -> "Window":
        moments = self.moments or other.moments
        if self.moments and other.moments:
            moments = self.moments.merge(other.moments)
        values = None
        if self.values is not None and other.values is not None:
            values = np.concatenate([self.values, other.values])
            values = values if len(values) <= _MOST_VALUES else None
        histogram = None
        if self.histogram is not None and other.histogram is not None:
            histogram = self.histogram + other.histogram
        return Window(self.below + other.below, moments, values, histogram)

    def __reduce__(self) -> tuple[object, ...]:
        values = self.values if self.values is None or len(self.values) <= _MOST_SENT else None
        return Window, (self.below, self.moments, values, self.histogram)


def _edges(low: float, high: float) -> Floats:
    """Bins [a, b) that cover low to high inclusive."""
    return np.append(np.linspace(low, high, _BINS), np.nextafter(high, np.inf))


def _windows(ranges: list[tuple[float, float]], x: Floats) -> list[Window]:
    windows = []
    for low, high in ranges:
        inside = x[(x >= low) & (x <= high)]
        bins = np.searchsorted(_edges(low, high), inside, side="right") - 1
        moments = Moments.of(inside) if len(inside) else None
        histogram = np.bincount(bins, minlength=_BINS)
        windows.append(Window(int((x < low).sum()), moments, inside, histogram))
    return windows


def quantiles(whole: Window, shares: Floats) -> Generator[Any, Any, Floats]:
    """Interpolated as numpy and R do. Yields a task for each further pass that it needs."""
    assert whole.moments is not None
    if whole.values is not None:
        return np.quantile(whole.values, shares) if len(shares) else shares
    places = shares * (whole.moments.count - 1)
    ranks = {int(rank) for rank in (*np.floor(places), *np.ceil(places))}
    open_ranges = dict.fromkeys(ranks, (whole.moments.low, whole.moments.high))
    found = {}
    while open_ranges:
        ranges = list(set(open_ranges.values()))
        windows = dict(zip(ranges, (yield partial(_windows, ranges), merge_each)))
        for rank, bounds in list(open_ranges.items()):
            window = windows[bounds]
            inner, moments = rank - window.below, window.moments
            if window.values is not None:
                found[rank] = np.partition(window.values, inner)[inner]
            elif moments.low == moments.high:
                found[rank] = moments.low
            else:
                bin_ = np.searchsorted(window.histogram.cumsum(), inner, side="right")
                start, stop = _edges(*bounds)[bin_ : bin_ + 2]
                stop = np.nextafter(stop, -np.inf)
                # Closing in on the values seen gets past a far outlier in one step.
                open_ranges[rank] = (max(start, moments.low), min(stop, moments.high))
                continue
            del open_ranges[rank]
    lower, upper = ([found[int(r)] for r in ranks] for ranks in (np.floor(places), np.ceil(places)))
    return np.array(lower) + (places % 1) * np.subtract(upper, lower)
