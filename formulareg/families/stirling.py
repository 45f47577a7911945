"""Log-gamma functions in forms that keep their digits where large terms would cancel."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from formulareg.arrays import Floats

LOG_ROOT_2PI = math.log(2 * math.pi) / 2
_SERIES = {1: 1 / 12, 3: -1 / 360, 5: 1 / 1260, 7: -1 / 1680, 9: 1 / 1188}
_LARGE = 25.0  # from which that series is exact to rounding
_LONGEST_TABLE = 2_048


def stirling_error(x: Any) -> tuple[Any, Any, Any]:
    """log Γ(x) less Stirling's approximation to it, and the first two derivatives of that."""
    x = np.asarray(x, dtype=float)
    terms = [(power, factor * np.maximum(x, _LARGE) ** -power) for power, factor in _SERIES.items()]
    small = np.minimum(x, _LARGE)
    direct = (
        special.gammaln(small) - (small - 0.5) * np.log(small) + small - LOG_ROOT_2PI,
        special.psi(small) - np.log(small) + 0.5 / small,
        special.zeta(2, small) - 1 / small - 0.5 / small**2,
    )
    series = (
        sum(term for _, term in terms),
        sum(-power * term for power, term in terms) / x,
        sum(power * (power + 1) * term for power, term in terms) / x / x,
    )
    value, slope, bend = (np.where(x < _LARGE, *pair) for pair in zip(direct, series))
    return value, slope, bend


def by_count(function: Callable[[Floats], Any], y: Floats) -> Any:
    """A slow function of counts along its last axis, looked up in a table if they are small."""
    if len(y) and y.min() >= 0 and (largest := y.max()) < min(_LONGEST_TABLE, len(y)):
        places = y.astype(np.intp)
        if np.array_equal(places, y):
            return np.take(function(np.arange(largest + 1)), places, axis=-1)
    return function(y)


def log_factorial(y: Floats) -> Floats:
    return np.asarray(by_count(lambda counts: special.gammaln(counts + 1), y))
