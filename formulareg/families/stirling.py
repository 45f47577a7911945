"""Log-gamma functions in forms that keep their digits where large terms would cancel."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from formulareg.arrays import Floats

LOG_ROOT_2PI = math.log(2 * math.pi) / 2
_LARGE = 25.0  # from which Stirling's series is exact to rounding
_LONGEST_TABLE = 2_048


def stirling_error(x: Any) -> tuple[Any, Any, Any]:
    """log Γ(x) less Stirling's approximation to it, and the first two derivatives of that."""
    if not np.ndim(x):
        return (_direct if x < _LARGE else _series)(np.float64(x))
    value, slope, bend = np.where(x < _LARGE, _direct(x), _series(x))
    return value, slope, bend


def _direct(x: Any) -> tuple[Any, Any, Any]:
    logs = np.log(x)
    return (
        special.gammaln(x) - (x - 0.5) * logs + x - LOG_ROOT_2PI,
        special.psi(x) - logs + 0.5 / x,
        special.zeta(2, x) - 1 / x - 0.5 / x**2,
    )


def _series(x: Any) -> tuple[Any, Any, Any]:
    u = 1 / x / x
    return (
        (1 / 12 + u * (-1 / 360 + u * (1 / 1260 + u * (-1 / 1680 + u / 1188)))) / x,
        (-1 / 12 + u * (1 / 120 + u * (-1 / 252 + u * (1 / 240 - u / 132)))) * u,
        (1 / 6 + u * (-1 / 30 + u * (1 / 42 + u * (-1 / 30 + u * 5 / 66)))) * u / x,
    )


def by_count(function: Callable[[Floats], Any], y: Floats) -> Any:
    """A slow function of counts along its last axis, looked up in a table if they are small."""
    if len(y) > _LONGEST_TABLE and y.min() >= 0 and (largest := y.max()) < _LONGEST_TABLE:
        places = y.astype(np.intp)
        if np.array_equal(places, y):
            return np.take(function(np.arange(largest + 1)), places, axis=-1)
    return function(y)


def log_factorial(y: Floats) -> Floats:
    return np.asarray(by_count(lambda counts: special.gammaln(counts + 1), y))
