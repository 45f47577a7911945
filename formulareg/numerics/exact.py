"""Sums and matrix products with about twice the digits of float64, using only float64.

A number is a pair (high, low). For products, each operand is cut into slices with so few bits that
the ordinary, fast product of two slices has no rounding error (Ozaki's splitting).
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from formulareg.arrays import Floats

Double = tuple[Floats, Floats]

_SLICES = 4
_HALF_BITS = 26


def two_sum(a: Any, b: Any) -> Double:
    """a + b rounded, and the rounding error."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _halves(a: Any) -> Double:
    scaled = a * (2.0**27 + 1)
    high = scaled - (scaled - a)
    return high, a - high


def two_product(a: Any, b: Any) -> Double:
    """a·b rounded, and the rounding error."""
    (a1, a2), (b1, b2), product = _halves(a), _halves(b), a * b
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def total(parts: Iterable[Floats]) -> Double:
    high, *rest = parts
    low = np.zeros_like(high)
    for part in rest:
        high, error = two_sum(high, part)
        low += error
    return two_sum(high, low)


def power_of_two(sizes: Any) -> Floats:
    """The least power of two above each size; 1 for zero."""
    return np.ldexp(1.0, np.frexp(sizes)[1])


def slices(high: Floats, low: Any, bound: Any, length: int, count: int) -> list[Floats]:
    """Cut vectors of this `length`, with norms under the power of two `bound`, into slices.

    A slice's norm is at most 2**26 steps of its grid, so by Cauchy–Schwarz every partial sum of a
    dot product of two slices is a whole number below 2**53. The last slice is the remainder.
    """
    grid = bound * 2.0 ** (1 - _HALF_BITS)
    shrink = 2.0 ** (math.ceil(math.log2(length) / 2) - 1 - _HALF_BITS)
    parts, rest = [], high
    for index in range(count - 1):
        anchor = grid * (1.5 * 2.0**52)
        part = rest + anchor
        part -= anchor
        rest = rest - part
        if low is not None and index == min(1, count - 2):
            rest += low
        parts.append(part)
        grid = grid * shrink
    return [*parts, rest]


def product(left: Double, right: Any) -> Double:
    """(high + low) @ right, for a dense or sparse matrix on the right."""
    high, low = left
    length = high.shape[1]
    bounds = power_of_two(np.sqrt(np.einsum("ij,ij->i", high, high)))[:, None]
    lefts = slices(high, low, bounds, length, _SLICES)
    rights = _column_slices(right, length)
    # Products of equal order share a grid, so they add exactly; the last sum holds all the rest.
    orders: dict[int, Floats] = {}
    for i, piece in enumerate(lefts):
        for j, other in rights:
            order = min(i + j, _SLICES - 1)
            orders[order] = orders[order] + piece @ other if order in orders else piece @ other
    return total(orders.values())


def _column_slices(matrix: Any, length: int) -> list[tuple[int, Any]]:
    if isinstance(matrix, np.ndarray):
        bounds = power_of_two(np.sqrt(np.einsum("ij,ij->j", matrix, matrix)))
        parts = slices(matrix, None, bounds, length, _SLICES)
        return [(j, part) for j, part in enumerate(parts) if not j or np.count_nonzero(part)]
    bounds = power_of_two(np.sqrt(np.bincount(matrix.indices, matrix.data**2)))[matrix.indices]
    return [
        (j, type(matrix)((part, matrix.indices, matrix.indptr), shape=matrix.shape))
        for j, part in enumerate(slices(matrix.data, None, bounds, length, _SLICES))
        if not j or part.any()
    ]


def transposed(matrix: Double) -> Double:
    return matrix[0].T, matrix[1].T
