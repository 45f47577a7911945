"""More columns than rows: ridge coefficients lie in the span of the rows, of dimension n."""

import numpy as np
from scipy.linalg import lapack

from formulareg.arrays import Floats, row_norms
from formulareg.design.spec import Spec
from formulareg.estimators.options import Ridge
from formulareg.estimators.ridge import root_of_penalty
from formulareg.numerics.matrix import Matrix
from formulareg.threads import blas_for


def row_space(
    ridge: Ridge, matrix: Matrix, spec: Spec, centre: bool
) -> tuple[Floats, Floats, Floats]:
    """The working columns and y, the map to the design's coefficients, and the root of D."""
    weights, free = matrix.rows.weights, int(centre)
    design = matrix.dense("ridge with more columns than rows")
    count, width = design.shape
    scales = root_of_penalty(ridge, spec, lambda: _spreads(design, weights))[free:]
    columns = design.T[free:]
    columns /= scales[:, None]
    order = np.argsort(-row_norms(columns))  # longest first keeps short columns accurate
    columns = columns[order]
    roots = np.ones(count) if weights is None else np.sqrt(weights)
    with blas_for(count):
        # A basis taken from the rows themselves would spell out the first one in a saved model.
        mixing, first = np.linalg.qr(columns[:count].T * roots[:, None])
        mixed = (mixing.T * roots) @ columns.T
        mixed[:, :count] = first
        directions, triangle = _tall_qr(mixed.T)
    embedding = np.eye(width, free + count)
    embedding[free + order, free:] = directions / scales[order, None]
    working = np.vstack([triangle @ mixing.T / roots, matrix.response()])
    return working, embedding, np.append(np.zeros(free), scales)


def _spreads(design: Floats, weights: Floats | None) -> Floats:
    means = np.average(design, axis=0, weights=weights)
    spreads = np.sqrt(np.average((design - means) ** 2, axis=0, weights=weights))
    return np.where(np.ptp(design, axis=0) > 0, spreads, 0.0)


def _tall_qr(matrix: Floats) -> tuple[Floats, Floats]:
    """By LAPACK's recursive routine, which is twice as fast as numpy's on this shape."""
    count = matrix.shape[1]
    packed, block, _ = lapack.dgeqrt(count, matrix, overwrite_a=True)
    triangle = np.triu(packed[:count])
    packed[:count] = np.tril(packed[:count], -1) + np.eye(count)  # V, in Q = I − V·block·Vᵀ
    orthogonal = packed @ -(np.triu(block) @ packed[:count].T)
    orthogonal[:count] += np.eye(count)
    return orthogonal, triangle
