"""Henderson's equations, solved by eliminating one grouping factor after another.

The largest factor's block is block-diagonal, and so is that of each factor that the last one is
nested in. Those cost time in proportion to their groups. The rest are solved as one dense block.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from formulareg.arrays import Floats, spans_of
from formulareg.numerics import stacks

_LEAST_ROOT = 1e-20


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


Solution = tuple[float, Floats, list[Solved]]  # log|V|, MᵀV⁻¹M and each factor's part


def eliminate(sums: EffectSums, roots: Sequence[Floats]) -> Solution:
    """Given roots of the effects' covariances."""
    products, own, fixed, later = sums.products, sums.first, sums.fixed, sums.later
    log_det, done = 0.0, list[Solved]()
    pairs = list(map(_with_inverse, roots))
    for place, (root, inverse) in enumerate(pairs[: sums.nested]):
        size, count = sums.shapes[place]
        width = size * count
        if place:
            own, later = stacks.diagonal_blocks(later, size, count), later[width:]
        inner = stacks.between(root.T, own)
        inner += np.eye(size)[:, :, None]
        log_det += stacks.invert(inner)
        # `shrink` is (I + Γ·ZᵀZ)⁻¹. Written as a difference, it would cancel at a large Γ.
        posterior, shrink = (stacks.between(root, inner, right) for right in (root, inverse.T))
        here, fixed = fixed[:, :width], fixed[:, width:]
        left = stacks.times(here, shrink)
        pulled = (root @ root.T @ left.reshape(-1, size, count)).reshape(left.shape)
        products = products - pulled @ here.T
        solved, across = Solved(stacks.product(own, shrink), left, posterior), None
        if fixed.size:
            across, later = later[:, :width], later[:, width:]
            fixed = fixed - pulled @ across.T
            taken = stacks.times(across, posterior) @ across.T
            later = later - taken if place + 1 < sums.nested else _dense(later) - _dense(taken)
            solved.later = stacks.times(across, shrink)
        for earlier in done:
            head = earlier.later[:width]
            weighted = stacks.times(head.T, posterior).T
            earlier.explained += stacks.paired_blocks(head, weighted, len(earlier.own))
            earlier.fixed -= pulled @ head
            earlier.later = None if across is None else earlier.later[width:] - across @ weighted
        done.append(solved)
    if len(roots) > sums.nested:
        shapes = sums.shapes[sums.nested :]
        of_rest, taken = _eliminate_rest(later, fixed, pairs[sums.nested :], shapes, done)
        log_det, products = log_det + of_rest, products - taken
    for solved in done:
        solved.own = solved.own - solved.explained
    return log_det, products, done


def _dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def _eliminate_rest(
    square: Floats,
    fixed: Floats,
    pairs: Sequence[tuple[Floats, Floats]],
    shapes: Sequence[tuple[int, int]],
    done: list[Solved],
) -> tuple[float, Floats]:
    """The crossed factors together. They are added to `done`."""
    widths = [size * count for size, count in shapes]
    spans, roots = spans_of(widths), [root for root, _ in pairs]

    def times(matrix: Floats, blocks: Sequence[Floats]) -> Floats:
        """A matrix times the block-diagonal one that has these for each factor's groups."""
        if all(block.size == 1 for block in blocks):
            return matrix * np.repeat(blocks, widths)
        parts = (matrix[:, s].reshape(len(matrix), len(b), -1) for b, s in zip(blocks, spans))
        return np.hstack([(b.T @ part).reshape(len(matrix), -1) for b, part in zip(blocks, parts)])

    half = times(square, roots).T
    inner = times(half, roots)
    np.einsum("ii->i", inner)[:] += 1.0
    factor, failed = lapack.dpotrf(inner, lower=True, overwrite_a=True)
    log_det = np.inf if failed else 2 * float(np.log(factor.diagonal()).sum())
    inverse = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    inverse = inverse + inverse.T
    np.einsum("ii->i", inverse)[:] /= 2
    transposed, solved = [root.T for root in roots], times(fixed, roots) @ inverse
    posterior, pulled = times(times(inverse, transposed).T, transposed), times(solved, transposed)
    for earlier in done:
        earlier.explained += stacks.form_blocks(earlier.later, posterior, len(earlier.own))
        earlier.fixed -= pulled @ earlier.later
    left = times(solved, [own for _, own in pairs])
    for (_, of_root), span, (size, count) in zip(pairs, spans, shapes):
        # ZᵀV⁻¹Z·root needs no further product of large matrices.
        times_root = stacks.paired_blocks(half[:, span], inverse[:, span], size)
        own = np.einsum("abg,bc->acg", times_root, of_root)
        blocks = stacks.diagonal_blocks(posterior[span, span], size, count)
        done.append(Solved((own + own.transpose(1, 0, 2)) / 2, left[:, span], blocks))
    return log_det, pulled @ fixed.T


def _with_inverse(root: Floats) -> tuple[Floats, Floats]:
    """A root of the same matrix but for rounding, and its inverse. Its columns are orthogonal."""
    turn, sizes, _, _ = lapack.dgesvd(root)
    sizes = np.maximum(sizes, _LEAST_ROOT)
    return turn * sizes, turn.T / sizes[:, None]
