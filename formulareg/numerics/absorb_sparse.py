"""Solvers for the sparse positive definite systems that fixed effects give."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from formulareg.arrays import Floats, Ints, Mask

MAX_ITERATIONS = 20_000
# Entries in one triangular factor; the factorisation then takes about a gigabyte.
MAX_FACTOR_ENTRIES = 40_000_000
# Eliminating an unknown links all its neighbours to each other, so it must not have many.
_MAX_NEIGHBOURS = 32
# Unknowns that are not worth another round of elimination: as a share, and as a number.
_SMALLEST_SHARE = 0.05
_SMALLEST_CORE = 100
# Operations of a factorisation that take as long as an iteration spends on one matrix entry.
_OPERATIONS_PER_ENTRY = 10


def conjugate_gradients(
    multiply: Callable[[Floats], Floats],
    diagonal: Floats,
    rhs: Floats,
    tolerance: float,
    iterations: int,
) -> Floats | None:
    """Solve until the residual, divided by √diagonal, is within tolerance; None if it never is."""
    solution, residual = np.zeros_like(rhs), rhs.copy()
    direction = residual / diagonal
    size = inner(residual, direction)
    for _ in range(iterations):
        if size <= tolerance**2:
            break
        image = multiply(direction)
        step = size / inner(direction, image)
        solution += step * direction
        residual -= step * image
        scaled = residual / diagonal
        size, previous = inner(residual, scaled), size
        direction *= size / previous
        direction += scaled
    return solution if size <= tolerance**2 else None


def inner(left: Floats, right: Floats) -> float:
    """The inner product, without BLAS: waking its threads can cost more than the sum does."""
    return float(np.einsum("i,i", left, right))


class _Round(NamedTuple):
    """Unknowns that are eliminated together, and their coupling to those that are kept."""

    eliminated: Ints
    kept: Ints
    pivots: Floats
    coupling: sparse.csr_array


class SparseSolver:
    """Solves systems that are too poorly connected for conjugate gradients alone.

    Chains and trees, which slow iteration most, are eliminated exactly. The core that remains is
    iterated on until that has cost as much as factorising it would, and is then factorised.
    """

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._rounds, self._core = _eliminate(matrix)
        self._diagonal = self._core.diagonal()
        self._order, widths = _narrow_order(self._core)
        self._can_factorise = widths.sum() <= MAX_FACTOR_ENTRIES
        self._iterations = MAX_ITERATIONS
        if self._can_factorise:
            break_even = inner(widths, widths) / (_OPERATIONS_PER_ENTRY * self._core.nnz)
            self._iterations = min(int(break_even), MAX_ITERATIONS)
        self._solve_ordered: Callable[[Floats], Floats] | None = None

    def solve(self, rhs: Floats, tolerance: float) -> Floats | None:
        """The solution, or None if iteration fails and the core is too large to factorise."""
        partial_solutions = []
        for step in self._rounds:
            partial_solutions.append(rhs[step.eliminated] / step.pivots)
            rhs = rhs[step.kept] - step.coupling.T @ partial_solutions[-1]
        solution = self._solve_core(rhs, tolerance)
        if solution is None:
            return None
        for step, partial in zip(self._rounds[::-1], partial_solutions[::-1]):
            whole = np.empty(len(step.kept) + len(step.eliminated))
            whole[step.kept] = solution
            whole[step.eliminated] = partial - step.coupling @ solution / step.pivots
            solution = whole
        return solution

    def _solve_core(self, rhs: Floats, tolerance: float) -> Floats | None:
        if self._solve_ordered is None:
            solution = conjugate_gradients(
                self._core.dot, self._diagonal, rhs, tolerance, self._iterations
            )
            if solution is not None or not self._can_factorise:
                return solution
            # Without pivoting, the factors stay inside the widths that were counted.
            self._solve_ordered = splu(
                self._core[self._order][:, self._order].tocsc(),
                permc_spec="NATURAL",
                diag_pivot_thresh=0.0,
                options={"SymmetricMode": True},
            ).solve
        solution = np.empty_like(rhs)
        solution[self._order] = self._solve_ordered(rhs[self._order])
        return solution


def _eliminate(matrix: sparse.csr_array) -> tuple[list[_Round], sparse.csr_array]:
    """Take Schur complements for as long as that makes the matrix smaller."""
    rounds = []
    generator = np.random.default_rng(0)
    while matrix.shape[0] > _SMALLEST_CORE:
        chosen = _least_connected(matrix, generator)
        if chosen.mean() < _SMALLEST_SHARE:
            break
        chosen[-1] &= not chosen.all()  # The core must not be empty.
        eliminated, kept = np.flatnonzero(chosen), np.flatnonzero(~chosen)
        pivots = matrix.diagonal()[eliminated]
        coupling = matrix[eliminated][:, kept]
        scaled = sparse.diags_array(pivots**-0.5) @ coupling
        complement = matrix[kept][:, kept] - scaled.T.tocsr() @ scaled
        if complement.nnz > matrix.nnz:
            break
        rounds.append(_Round(eliminated, kept, pivots, coupling))
        matrix = complement
    return rounds, matrix


def _least_connected(matrix: sparse.csr_array, generator: np.random.Generator) -> Mask:
    """Unknowns with fewer neighbours than any of their neighbours has. No two are coupled."""
    size = matrix.shape[0]
    neighbours = np.diff(matrix.indptr).astype(np.int64) - 1
    # Ties broken by position would pick only the end of a chain, not a third of it.
    priority = neighbours * size + generator.permutation(size)
    return (priority == _row_minima(matrix, priority)) & (neighbours <= _MAX_NEIGHBOURS)


def _narrow_order(matrix: sparse.csr_array) -> tuple[Ints, Floats]:
    """An order that keeps entries near the diagonal, and how far left each row then reaches."""
    size = matrix.shape[0]
    # Hubs, such as years, touch everything and would hide a narrow band, so they go last.
    neighbours = np.diff(matrix.indptr)
    is_hub = neighbours > 10 * np.median(neighbours) + np.sqrt(size)
    ordinary = np.flatnonzero(~is_hub)
    band = reverse_cuthill_mckee(matrix[ordinary][:, ordinary], symmetric_mode=True)
    order = np.concatenate([ordinary[band], np.flatnonzero(is_hub)])
    position = np.argsort(order)
    widths = (position - _row_minima(matrix, position)).astype(float)
    # A hub's long row is worked out against short ones, so it adds one to each of their widths.
    return order, np.where(is_hub, 0.0, widths) + is_hub.sum()


def _row_minima(matrix: sparse.csr_array, values: Ints) -> Ints:
    """The least of `values` over each unknown and its neighbours."""
    return np.minimum.reduceat(values[matrix.indices], matrix.indptr[:-1])
