"""Many small matrices at once, one for each group. The groups are the last axis, for speed.

A stack of q × q matrices stands for a block-diagonal one. A wide matrix that it multiplies has a
column for each effect: the first effect of every group, then the second, and so on.
"""

import itertools
from typing import Any

import numpy as np

from formulareg.arrays import Floats

_DENSE_SHARE = 0.1  # of entries that are not zero, past which BLAS is quicker
_BLOCK_VALUES = 2**18


def between(left: Floats, stack: Floats, right: Floats | None = None) -> Floats:
    """left·M·rightᵀ for each M. By default, right is left."""
    both = left[:, None, :, None] * (left if right is None else right)[:, None]
    flat = stack.reshape(-1, stack.shape[-1])
    found = both * flat if both.size == 1 else both.reshape(len(flat), -1) @ flat
    return np.asarray(found.reshape(stack.shape))


def product(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("abg,bcg->acg", first, second))


def invert(stack: Floats) -> float:
    """Invert positive definite matrices in place, and give the sum of their log determinants."""
    total = 0.0
    for j in range(len(stack)):
        pivot, column = 1 / stack[j, j], stack[:, j].copy()
        total -= float(np.log(pivot).sum())
        column[j], stack[:, j], stack[j, j] = 0.0, 0.0, 1.0
        stack[j] *= pivot
        if len(stack) > 1:
            stack -= column[:, None] * stack[j]
    return total


def times(wide: Any, stack: Floats) -> Any:
    """A wide matrix, dense or sparse, times the block-diagonal one."""
    size, _, count = stack.shape
    if isinstance(wide, np.ndarray):
        found = np.einsum("cag,abg->cbg", wide.reshape(len(wide), size, count), stack)
        return found.reshape(wide.shape)
    from scipy.sparse import csr_array

    if size == 1:
        wide = wide.tocsr()
        scaled = wide.data * stack[0, 0].take(wide.indices)
        return csr_array((scaled, wide.indices, wide.indptr), shape=wide.shape)
    columns = np.tile(np.arange(size * count).reshape(size, count).T.ravel(), size)
    blocks = stack.transpose(0, 2, 1).ravel(), columns, np.arange(size * count + 1) * size
    return wide @ csr_array(blocks, shape=(size * count,) * 2)


def diagonal_blocks(square: Any, size: int, count: int) -> Floats:
    """The stack on the diagonal of a matrix's leading effects."""
    found = np.empty((size, size, count))
    for a, b in itertools.combinations_with_replacement(range(size), 2):
        found[a, b] = found[b, a] = square.diagonal((b - a) * count)[a * count : (a + 1) * count]
    return found


def paired_blocks(first: Any, second: Any, size: int) -> Floats:
    """The stack on the diagonal of firstᵀ·second."""
    count = first.shape[1] // size
    if isinstance(first, np.ndarray):
        shape = len(first), size, count
        return np.asarray(np.einsum("rag,rbg->abg", first.reshape(shape), second.reshape(shape)))
    left, right = (
        [m[:, a * count : (a + 1) * count] for a in range(size)] for m in (first, second)
    )
    return np.array([[np.ravel(a.multiply(b).sum(axis=0)) for b in right] for a in left])


def form_blocks(wide: Any, middle: Floats, size: int) -> Floats:
    """The stack on the diagonal of wideᵀ·middle·wide, for a dense and symmetric middle."""
    if isinstance(wide, np.ndarray):
        return paired_blocks(wide, middle @ wide, size)
    count, tall = wide.shape[1] // size, wide.T.tocsr()
    rows = [tall[a * count : (a + 1) * count] for a in range(size)] if size > 1 else [tall]
    found = np.empty((size, size, count))
    for a in range(size):
        found[a, a] = _row_forms(rows[a], middle)
        for b in range(a):
            scale = (abs(rows[a]).sum() or 1.0) / (abs(rows[b]).sum() or 1.0)
            both = _row_forms(rows[a] + scale * rows[b], middle)
            found[a, b] = found[b, a] = ((both - found[a, a]) / scale - scale * found[b, b]) / 2
    return found


def _row_forms(rows: Any, middle: Floats) -> Floats:
    """x·middle·xᵀ for each sparse row. Rows with as many entries are worked together."""
    lengths, found, flat = np.diff(rows.indptr), np.zeros(rows.shape[0]), middle.ravel()
    order = np.argsort(lengths, kind="stable")
    for run in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        length = int(lengths[run[0]])
        step = _BLOCK_VALUES // max(length**2, 1) + 1
        for some in (
            run[start : start + step] for start in range(0, len(run) * bool(length), step)
        ):
            entries = rows.indptr[some, None] + np.arange(length)
            columns, values = rows.indices[entries].astype(np.intp), rows.data[entries]
            picked = flat.take(columns[:, :, None] * len(middle) + columns[:, None])
            found[some] = np.einsum("gi,gi->g", (picked @ values[:, :, None])[..., 0], values)
    return found


def dense_if_quicker(matrix: Any) -> Any:
    values = matrix.shape[0] * matrix.shape[1]
    return matrix.toarray() if values < max(50_000, matrix.nnz / _DENSE_SHARE) else matrix
