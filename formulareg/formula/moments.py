"""Count, mean, spread and range, mergeable across chunks."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.arrays import Floats, row_norms

_PIECE = 2**16  # This many values fit in the processor's cache.


@dataclass(frozen=True)
class Moments:
    count: int
    mean: float
    spread: float  # the root of the sum of squares about the mean, which cannot overflow
    low: float
    high: float

    @classmethod
    def of(cls, values: Floats) -> "Moments":
        mean = float(values.sum()) / len(values)
        low, high = float(values.min()), float(values.max())
        pieces = (values[None, start : start + _PIECE] for start in range(0, len(values), _PIECE))
        # Not a dot product: that wakes BLAS's threads, which then spin while a stream is read.
        spread = (
            math.hypot(*(row_norms(piece - mean)[0] for piece in pieces)) if low < high else 0.0
        )
        return cls(len(values), mean, spread, low, high)

    def merge(self, other: "Moments") -> "Moments":
        count, step = self.count + other.count, other.mean - self.mean
        between = step * math.sqrt(self.count * other.count / count)
        return Moments(
            count,
            self.mean + step * other.count / count,
            math.hypot(self.spread, other.spread, between),
            min(self.low, other.low),
            max(self.high, other.high),
        )

    def sd(self, ddof: float = 1) -> float:
        return self.spread / math.sqrt(self.count - ddof) if self.count > ddof else np.nan


def merge_each(first: list[Any], second: list[Any]) -> list[Any]:
    return [one.merge(other) for one, other in zip(first, second)]
