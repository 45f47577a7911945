"""From cross-products to rank, a triangular factor and the least-squares solution.

The last row and column of every matrix here belong to the response.
"""

import operator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from formulareg.arrays import Floats, Ints

# A column with a smaller squared pivot is replaced by its residual on the columns before it.
FIRM_PIVOT = 0.05
CANCELLATION = 1e8  # the terms' squares over the RSS, past which plain residuals lose four digits


@dataclass
class Factorisation:
    """X = Q·factor and y = Q·target + e, with Q orthonormal and Q = X·root."""

    factor: Floats  # rank × p
    root: Floats  # p × rank, with zero rows for aliased columns
    target: Floats
    rss: float
    solution: Floats  # zero for aliased columns
    aliased: Ints
    null: Floats  # p × aliased: the combination of columns that vanishes, with a 1 at its own
    amplification: float  # of rounding errors, by the normal equations in these columns
    # For the columns before they were shifted: the intercept, and the first row of the root.
    intercept: float = 0.0
    origin: Floats | None = None
    remainder: Floats | None = None  # of the solution, if residuals need it to keep their digits


def quick(gram: Floats, noise: Floats, count: int) -> tuple[Factorisation | None, float]:
    """Cholesky in float64, and the factor by which it may have magnified rounding errors."""
    lengths = np.sqrt(gram.diagonal())
    columns, live = len(gram) - 1, None
    if np.count_nonzero(lengths) <= columns:
        if not lengths[-1]:
            return None, np.inf
        live = lengths.nonzero()[0]
        gram, lengths, noise = gram[np.ix_(live, live)], lengths[live], noise[live]
    factor, failed = lapack.dpotrf((gram / lengths / lengths[:, None]).T, overwrite_a=True)
    if failed:
        return None, np.inf
    inverse = lapack.dtrtri(factor)[0]
    root, last, squares = inverse[:-1, :-1], inverse[:-1, -1], inverse * inverse
    variances, parts = np.add.reduce(squares[:-1, :-1], axis=1).tolist(), squares[:, -1].tolist()
    of_columns, of_response = max(variances, default=1.0), sum(parts)
    # A coefficient near zero is only asked to be right to a tiny part of its standard error.
    smallest_t = (min(map(operator.truediv, parts, variances), default=np.inf) * count) ** 0.5
    of_solution = (of_columns * of_response * count) ** 0.5 / max(smallest_t, 1.0) / 10
    amplification = max(of_response, of_columns, of_solution)
    if not max((noise / lengths).tolist()) * max(of_response, of_columns) ** 0.5 < 1e-2:
        return None, np.inf  # some column may be nothing but the rounding of its values
    size, residual = lengths[:-1], factor[-1, -1] * lengths[-1]
    result = Factorisation(
        factor[:-1, :-1] * size,
        root / size[:, None],
        factor[:-1, -1] * lengths[-1],
        float(residual**2),
        last / size * -residual,
        np.empty(0, np.intp),
        np.empty((columns, 0)),
        of_columns,
    )
    if live is not None:
        _restore_zero_columns(result, live[:-1], columns)
    return result, amplification


def _restore_zero_columns(result: Factorisation, live: Ints, columns: int) -> None:
    def spread(values: Floats) -> Floats:
        full = np.zeros((columns, *values.shape[1:]))
        full[live] = values
        return full

    result.factor, result.root = spread(result.factor.T).T, spread(result.root)
    result.solution = spread(result.solution)
    result.aliased = np.setdiff1d(np.arange(columns), live)
    result.null = (np.arange(columns)[:, None] == result.aliased).astype(float)
