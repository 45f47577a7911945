"""Henderson's equations, solved by eliminating one grouping factor after another.

The largest factor's block is block-diagonal, and so is that of each factor that the last one is
nested in. Those cost time in proportion to their groups. The rest are solved as one dense block.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from formulareg.arrays import Floats
from formulareg.numerics import stacks

_LEAST_ROOT = 1e-7


class EffectSums(NamedTuple):
    """Weighted cross-products of M and the effects' columns Z, factor by factor."""

    products: Floats  # MᵀM
    first: Floats  # the first factor's ZᵀZ, as a stack
    fixed: Floats  # MᵀZ, for all the effects
    later: Any  # the later factors' Zᵀ times all of Z: sparse, dense, or None if there are none
    shapes: Sequence[tuple[int, int]]  # each factor's effects in a group, and its groups
    nested: int  # how many factors are eliminated group by group


@dataclass
class Solved:
    """One factor's Z, against the inverse of V."""

    own: Floats  # the stack on the diagonal of ZᵀV⁻¹Z
    fixed: Floats  # MᵀV⁻¹Z
    posterior: Floats  # the effects' covariance, given the coefficients and later factors' effects
    explained: Any = 0.0  # what those later factors take from `own`
    later: Any = None  # their Zᵀ·V⁻¹·Z, while they are still to come


def eliminate(sums: EffectSums, roots: Sequence[Floats]) -> tuple[float, Floats, list[Solved]]:
    """log|V|, MᵀV⁻¹M and each factor's part, given roots of the effects' covariances."""
    products, own, fixed, later = sums.products, sums.first, sums.fixed, sums.later
    log_det, done = 0.0, list[Solved]()
    for place, (root, (size, count)) in enumerate(zip(roots[: sums.nested], sums.shapes)):
        width = size * count
        if place:
            own, later = stacks.diagonal_blocks(later, size, count), later[width:]
        inner = stacks.congruent(root.T, own)
        inner += np.eye(size)[:, :, None]
        log_det += stacks.invert(inner)
        posterior = stacks.congruent(root, inner)
        here, fixed = fixed[:, :width], fixed[:, width:]
        pulled = stacks.times(here, posterior)
        products = products - pulled @ here.T
        own_part = own - stacks.product(own, stacks.product(posterior, own))
        solved = Solved(own_part, here - stacks.times(pulled, own), posterior)
        across = None
        if fixed.size:
            across, later = later[:, :width], later[:, width:]
            moved = stacks.times(across, posterior)
            fixed, later = fixed - pulled @ across.T, later - moved @ across.T
            solved.later = across - stacks.times(moved, own)
        for earlier in done:
            head = earlier.later[:width]
            weighted = stacks.times(head.T, posterior).T
            earlier.explained += stacks.paired_blocks(head, weighted, len(earlier.own))
            earlier.fixed -= pulled @ head
            earlier.later = None if across is None else earlier.later[width:] - across @ weighted
        done.append(solved)
    if len(roots) > sums.nested:
        square = later if isinstance(later, np.ndarray) else later.toarray()
        shapes = sums.shapes[sums.nested :]
        of_rest, taken = _eliminate_rest(square, fixed, roots[sums.nested :], shapes, done)
        log_det, products = log_det + of_rest, products - taken
    for solved in done:
        solved.own = solved.own - solved.explained
    return log_det, products, done


def _eliminate_rest(
    square: Floats,
    fixed: Floats,
    roots: Sequence[Floats],
    shapes: Sequence[tuple[int, int]],
    done: list[Solved],
) -> tuple[float, Floats]:
    """The crossed factors together. They are added to `done`."""
    ends = np.cumsum([size * count for size, count in shapes]).tolist()
    spans = [slice(start, end) for start, end in zip([0, *ends], ends)]
    roots = list(map(_invertible, roots))

    def rooted(matrix: Floats, transposed: bool) -> Floats:
        """The block-diagonal root, or its transpose, times a matrix."""
        found = np.empty(matrix.shape)
        for root, span in zip(roots, spans):
            rows, out = (own[span].reshape(len(root), -1) for own in (matrix, found))
            np.multiply(root, rows, out=out) if root.size == 1 else np.matmul(
                root.T if transposed else root, rows, out=out
            )
        return found

    half = rooted(square, True)
    inner = rooted(half.T, True)
    inner.flat[:: len(inner) + 1] += 1.0
    factor, failed = lapack.dpotrf(inner.T, overwrite_a=True)
    log_det = np.inf if failed else 2 * float(np.log(factor.diagonal()).sum())
    inverse = lapack.dpotri(factor, overwrite_c=True)[0].T
    inverse = inverse + inverse.T
    inverse.flat[:: len(inverse) + 1] /= 2
    posterior = rooted(rooted(inverse, False).T, False)
    pulled = fixed @ posterior
    for earlier in done:
        earlier.explained += stacks.form_blocks(earlier.later, posterior, len(earlier.own))
        earlier.fixed -= pulled @ earlier.later
    left = fixed - pulled @ square
    for root, span, (size, count) in zip(roots, spans, shapes):
        # ZᵀV⁻¹Z·root needs no further product of large matrices, and does not cancel.
        times_root = stacks.paired_blocks(half[:, span], inverse[:, span], size)
        own = np.einsum("abg,bc->acg", times_root, np.linalg.inv(root))
        blocks = stacks.diagonal_blocks(posterior[span, span], size, count)
        done.append(Solved((own + own.transpose(1, 0, 2)) / 2, left[:, span], blocks))
    return log_det, pulled @ fixed.T


def _invertible(root: Floats) -> Floats:
    """A root of nearly the same matrix."""
    left, sizes, _ = np.linalg.svd(root)
    return np.asarray(left * np.maximum(sizes, _LEAST_ROOT * max(sizes[0], 1.0)))
