"""The normal equations of two or more fixed effects, with one unknown for each level."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, combinations

import numpy as np
from scipy import linalg, sparse

from formulareg.arrays import Floats, Ints
from formulareg.numerics.absorb_sparse import SparseSolver, conjugate_gradients

# The smaller effects are solved for directly if they have at most this many levels in all, and
# their table against the largest effect is small, or has only a few cells for each row.
_DENSE_LEVELS = 300
_DENSE_CELLS = 200_000
_DENSE_CELLS_PER_ROW = 4
# A well-connected panel needs fewer iterations than this.
_QUICK_ITERATIONS = 30
_MANY_REPEATS = 0.1  # as a share of the entries

# The values, rows and columns of a sparse matrix. Repeats add up.
_Entries = tuple[Floats, Ints, Ints]


class LevelSystem:
    """The cross-products of the dummies, with the largest effect first.

    That effect's block is diagonal, so it is eliminated exactly, which leaves the Schur complement
    of the others. The caller gives the `diagonal`, and can raise it to make the matrix definite.
    """

    def __init__(
        self, codes: Sequence[Ints], sizes: Sequence[int], weights: Floats, diagonal: Floats
    ) -> None:
        self._pivots, self._diagonal = diagonal[: sizes[0]], diagonal[sizes[0] :]
        size, cells = len(self._diagonal), len(self._diagonal) * sizes[0]
        starts = [0, *accumulate(sizes[1:-1], initial=0)]

        def entries(i: int, j: int) -> _Entries:
            values, rows, columns = _cells(codes[i], codes[j], weights, (sizes[i], sizes[j]))
            # Sparse products wait on memory, so narrow indices make them faster.
            rows = np.add(rows, starts[i], dtype=np.int32)
            return values, rows, np.add(columns, starts[j], dtype=np.int32)

        others = range(1, len(codes))
        coupling = _matrix([entries(0, j) for j in others], (sizes[0], size))
        upper = [entries(i, j) for i, j in combinations(others, 2)]
        lower = [(values, columns, rows) for values, rows, columns in upper]
        self._among_others = _matrix(upper + lower, (size, size))

        self.complement: Floats | None = None
        """The Schur complement, if it is small enough to be formed."""
        if size <= _DENSE_LEVELS and cells <= _DENSE_CELLS + _DENSE_CELLS_PER_ROW * len(weights):
            self._coupling = coupling.toarray()
            scaled = self._coupling / np.sqrt(self._pivots)[:, None]
            self.complement = (
                np.diag(self._diagonal) + self._among_others.toarray() - scaled.T @ scaled
            )
        else:
            self._coupling = _by_row(coupling)
        self._transposed = self._coupling.T

    def solve_quickly(self, rhs: Floats, tolerance: float) -> Floats | None:
        """Solve until the residual, divided by √diagonal, is within tolerance.

        Gives None if the panel is poorly connected. Several threads may call this at once.
        """
        means = rhs[: len(self._pivots)] / self._pivots
        reduced = rhs[len(means) :] - self._transposed @ means
        others: Floats | None
        if self.complement is None:
            others = conjugate_gradients(
                self._multiply, self._diagonal, reduced, tolerance, _QUICK_ITERATIONS
            )
        else:
            others = linalg.cho_solve(self._factor, reduced, check_finite=False)
        if others is None:
            return None
        return np.concatenate([means - self._coupling @ others / self._pivots, others])

    def solve_thoroughly(self, rhs: Floats, tolerance: float) -> Floats | None:
        """Solve for a poorly connected panel, at more cost. Gives None if that fails too."""
        return self._sparse_solver.solve(rhs, tolerance)

    @cached_property
    def _factor(self) -> tuple[Floats, bool]:
        return linalg.cho_factor(self.complement, check_finite=False)

    def _multiply(self, vector: Floats) -> Floats:
        """The Schur complement times a vector."""
        through_largest = self._transposed @ (self._coupling @ vector / self._pivots)
        return self._diagonal * vector + self._among_others @ vector - through_largest

    @cached_property
    def _sparse_solver(self) -> SparseSolver:
        coupling = sparse.csr_array(self._coupling, copy=True)
        coupling.sum_duplicates()
        first = sparse.diags_array(self._pivots, format="csr")
        others = self._among_others.tocsr() + sparse.diags_array(self._diagonal, format="csr")
        blocks = [[first, coupling], [coupling.T.tocsr(), others]]
        return SparseSolver(sparse.block_array(blocks, format="csr"))


def _cells(rows: Ints, columns: Ints, weights: Floats, shape: tuple[int, int]) -> _Entries:
    """The table of two effects. Repeats are summed only where that needs no sorting."""
    if 2 * shape[0] * shape[1] > len(weights):
        return weights, rows, columns
    totals = np.bincount(rows * shape[1] + columns, weights)
    filled = np.flatnonzero(totals)
    return totals[filled].astype(float), filled // shape[1], filled % shape[1]


def _by_row(matrix: sparse.coo_array) -> sparse.csr_array:
    """Grouped by row, which speeds up products. Repeats are summed only if there are many."""
    matrix.has_canonical_format = True  # or the conversion would sort every row to sum them
    grouped = matrix.tocsr()
    if np.count_nonzero(grouped.indices[1:] == grouped.indices[:-1]) > _MANY_REPEATS * grouped.nnz:
        grouped.sum_duplicates()
    return grouped


def _matrix(parts: Sequence[_Entries], shape: tuple[int, int]) -> sparse.coo_array:
    if not parts:
        return sparse.coo_array(shape)
    values, rows, columns = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts))
    return sparse.coo_array((values, (rows, columns)), shape=shape)
