"""The studentised range distribution, which Tukey's adjustment rests on.

Its tail is a double integral: over the largest of the means, and over the estimated standard
deviation. Both integrands are smooth and die away quickly, so the trapezoid rule converges
geometrically. Each integral is worked out in logarithms, which keeps small tails accurate, and
only at the nodes of a piecewise polynomial, so that many values cost little more than a few.
"""

import functools
import math

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike
from scipy import special

from formulareg.arrays import EPS, Floats

# The pieces are equally wide in log(1 + log(1 + q)), so about two hundred cover every float.
_PIECE_WIDTH = 1 / 32
_NODES = chebyshev.chebpts1(16)
_VALUES_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_LARGEST_Q, _ZOOMS, _TRIALS = 1e290, 5, 17
# Beyond this, uncertainty in the standard deviation changes no tail by one part in 10⁸.
_LARGEST_DF = 1e14


def range_sf(q: ArrayLike, means: int, df: float) -> Floats:
    """The chance that the studentised range of `means` means exceeds each `q`.

    `df` is at least 1, and may be infinite. NaN gives NaN.
    """
    q = np.asarray(q, dtype=float)
    tail = np.where(np.isnan(q), np.nan, q <= 0)
    inside = (q > 0) & np.isfinite(q)
    log_tail = _log_tail(np.minimum(q[inside], _LARGEST_Q), means, df)
    tail[inside] = np.exp(np.minimum(log_tail, 0.0))
    return tail


def range_isf(alpha: float, means: int, df: float) -> float:
    """The value that the studentised range of `means` means exceeds with chance `alpha`."""
    # It lies between the value for one pair and Bonferroni's for them all: each a t times √2.
    bounds = -special.stdtrit(df, alpha / np.array([2, means * (means - 1)])) * [1.41, 1.42]
    low, high = _compress(np.minimum(bounds, _LARGEST_Q))
    for _ in range(_ZOOMS):
        trials = np.linspace(low, high, _TRIALS)
        falls = math.log(alpha) - _log_tail(_expand(trials), means, df)
        low, high = trials[np.count_nonzero(falls[1:-1] < 0) :][:2]
    return float(_expand(np.array(np.interp(0.0, falls, trials))))


def _compress(q: Floats) -> Floats:
    return np.log1p(np.log1p(q))


def _expand(position: Floats) -> Floats:
    return np.expm1(np.expm1(position))


def _log_tail(q: Floats, means: int, df: float) -> Floats:
    """Interpolate the logarithm of the tail."""
    if df > _LARGEST_DF:
        # The tail has underflowed long before this, and squares of larger values could overflow.
        q, df = np.minimum(q, 1e9), math.inf
    position = _compress(q) / _PIECE_WIDTH
    pieces = position.astype(np.intp)
    log_tail = np.empty_like(q)
    for piece in np.flatnonzero(np.bincount(pieces.ravel())):
        within = pieces == piece
        coefficients = _piece(int(piece), int(means), float(df))
        log_tail[within] = chebyshev.chebval(2 * (position[within] - piece) - 1, coefficients)
    return log_tail


@functools.lru_cache(maxsize=4096)
def _piece(index: int, means: int, df: float) -> Floats:
    """The Chebyshev coefficients of one piece."""
    q = _expand((index + (_NODES + 1) / 2) * _PIECE_WIDTH)
    values = _log_normal_tail(q, means) if math.isinf(df) else _log_student_tail(q, means, df)
    return _VALUES_TO_COEFFICIENTS @ values


def _log_normal_tail(q: Floats, means: int) -> Floats:
    """The range of standard normals exceeds q if the largest is z and another is under z − q."""
    step = 1 / 16
    z = q[:, None] / 2 + np.arange(-9, 9, step)
    others = means - 1
    log_below = special.log_ndtr(z)
    log_far = special.log_ndtr(z - q[:, None]) - log_below
    # 1 − (1 − p)^m is m·p to the last digit well before p underflows.
    clipped = np.clip(log_far, -60.0, -EPS)
    log_any_far = np.log(-np.expm1(others * np.log1p(-np.exp(clipped)))) + (log_far - clipped)
    log_largest = others * log_below - z**2 / 2 + math.log(means / math.sqrt(2 * math.pi))
    return special.logsumexp(log_largest + log_any_far, axis=1) + math.log(step)


def _log_student_tail(q: Floats, means: int, df: float) -> Floats:
    """Average the normal tail at q·s over the logarithm of s, the estimated standard deviation."""

    def log_density(log_s: Floats) -> Floats:
        return df * (log_s - np.expm1(2 * log_s) / 2)

    # The normal tail is under means²·exp(−q²s²/4). That bound times the density has the density's
    # own shape about a lower peak, so one grid, moved there, covers the integrand for every q.
    reach = (32 + 2 * math.log(means)) / df
    step = min(0.4 / math.sqrt(df), 0.12 / math.log(1 + means))
    grid = np.arange(-reach - math.sqrt(reach), math.log1p(math.sqrt(2 * reach)), step)
    log_s = grid - np.log(np.hypot(1, q / math.sqrt(2 * df)))[:, None]
    log_integrand = log_density(log_s) + _log_tail(q[:, None] * np.exp(log_s), means, math.inf)
    # Summing the density as well avoids its constant, which cancels badly when df is large.
    return special.logsumexp(log_integrand, axis=1) - special.logsumexp(log_density(grid))
