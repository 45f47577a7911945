"""Array type names, lengths that are safe in any units, and other small tools for arrays."""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

EPS = float(np.finfo(np.float64).eps)
_SAFE = 1e-140
_FEW_VALUES = 500


def norm(values: Floats) -> float:
    """The Euclidean length of a vector, even where its squares overflow or underflow."""
    length = math.sqrt(values @ values)
    return length if _SAFE < length < 1 / _SAFE else float(np.hypot.reduce(values, initial=0.0))


def row_norms(matrix: Floats) -> Floats:
    """The Euclidean length of each row, with the same care."""
    if matrix.size <= _FEW_VALUES:  # slow by the value, but one call
        return np.hypot.reduce(matrix, axis=1, initial=0.0)
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    if len(lengths) and not (lengths.min() > _SAFE and lengths.max() < 1 / _SAFE):
        unsafe = ~((lengths > _SAFE) & (lengths < 1 / _SAFE))
        lengths[unsafe] = np.hypot.reduce(matrix[unsafe], axis=1, initial=0.0)
    return lengths


def spans_of(sizes: Iterable[int]) -> list[slice]:
    """The places of pieces with these sizes, laid end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def lies_within(codes: Ints, values: np.ndarray) -> bool:
    """Whether the rows of each group share one value, as when those are codes of wider groups."""
    if codes is values:
        return True
    of_group = np.empty((int(codes.max(initial=0)) + 1, *values.shape[1:]), values.dtype)
    of_group[codes] = values
    return np.array_equal(of_group[codes], values)
