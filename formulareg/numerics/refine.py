"""Factorise cross-products that have extra digits: accurate whatever the conditioning."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from formulareg.arrays import Floats, Ints, Mask
from formulareg.numerics import exact
from formulareg.numerics.factorise import CANCELLATION, FIRM_PIVOT, Factorisation

# A squared pivot, of a column with unit length, that float64 cannot tell from zero with confidence.
_WEAK_PIVOT = 1e-10
# The response is held to a tighter standard: a large offset must not pass for a perfect fit.
_RESPONSE_NOISE_SHARE = 0.05
_REFINEMENTS = 3
_SETTLED = 1e-12  # a correction this small is itself right to the last digit of the solution
_DUST = 1e-24


def refined(gram: exact.Double, noise: Floats, coarse: Floats, shift: Floats) -> Factorisation:
    """The rank, the factor and the solution. The last row and column belong to the response.

    `noise` is the length of each column's rounding error, and `coarse` that of columns which were
    stored as float32. A column is aliased if its residual on earlier columns is no more than that.
    """
    columns = len(noise) - 1
    basis, moved, live, triangle = _settle_basis(gram, noise[:-1], coarse[:-1])
    basis_live = basis[:, live]

    def whiten(sums: Floats) -> Floats:
        return (
            solve_triangular(triangle, sums, trans="T", check_finite=False) if len(sums) else sums
        )

    inverse = lapack.dtrtri(triangle)[0] if len(triangle) else triangle
    root = basis_live @ inverse
    combination, correction = np.append(np.zeros(columns), 1.0), np.zeros(columns)
    for step in range(_REFINEMENTS + 1):
        combination[:-1] -= correction
        sums = exact.transposed(exact.product(gram, combination[:, None]))  # [X y]ᵀ·residual
        whitened = whiten(exact.product((sums[0][:, :-1], sums[1][:, :-1]), basis_live)[0][0])
        correction = root @ whitened
        if not step:
            target = whitened
        elif (np.abs(correction) <= _SETTLED * np.abs(combination[:-1])).all():
            break
    rss = float(exact.product(sums, combination[:, None])[0][0, 0] - whitened @ whitened)
    is_perfect = rss <= (_RESPONSE_NOISE_SHARE * noise @ np.abs(combination)) ** 2

    if is_perfect:  # so that a coefficient which is exactly zero does not come out as 1e-33
        negligible = np.abs(combination[:-1]) * noise[:-1] < _DUST * noise @ np.abs(combination)
        combination[:-1][negligible] = correction[negligible] = 0.0
        if not combination[:-1].any():  # the response is nothing but rounding
            target = np.zeros_like(target)

    # Undoing the shift cancels leading digits, so it too needs the extra ones.
    unshift = np.eye(1, columns + 1) - shift, np.zeros((1, columns + 1))
    intercept = exact.product(unshift, -combination[:, None])
    unshift = unshift[0][:, :-1], unshift[1][:, :-1]
    solution, remainder = exact.two_sum(-combination[:-1], correction)
    cancels = combination**2 @ gram[0].diagonal() > CANCELLATION * rss
    aliased = np.flatnonzero(~live)
    lengths = np.sqrt(gram[0].diagonal()[:-1])
    return Factorisation(
        whiten(moved[:, live].T),
        root,
        target,
        0.0 if is_perfect else rss,
        solution,
        aliased,
        basis[:, aliased],
        float((np.einsum("ij,ij->i", root, root) * lengths**2).max(initial=1.0)),
        float(intercept[0][0, 0] + (intercept[1][0, 0] + unshift[0][0] @ correction)),
        exact.product(unshift, basis_live)[0][0] @ inverse,
        remainder if cancels else None,
    )


def _settle_basis(
    gram: exact.Double, noise: Floats, coarse: Floats
) -> tuple[Floats, Floats, Mask, Floats]:
    """Find a unit triangular B for which the columns X·B are well conditioned or nothing but noise.

    Returns B, XᵀX·B, which columns are more than noise, and the Cholesky factor of those.
    """
    square = gram[0][:-1, :-1], gram[1][:-1, :-1]
    columns = len(noise)
    identity = np.eye(columns)
    basis, moved, current = identity.copy(), square[0].copy(), square[0].copy()
    live = np.ones(columns, dtype=bool)

    def update(changed: Ints) -> None:
        products = exact.product(square, basis[:, changed])
        moved[:, changed] = products[0]
        current[changed] = exact.product(exact.transposed(products), basis)[0]
        current[:, changed] = current[changed].T

    for _ in range(20 + 2 * columns):
        lengths = np.sqrt(np.maximum(current.diagonal(), 0.0))
        floors = noise @ np.abs(basis) + np.where(coarse > 0, coarse @ np.abs(basis), 0.0)
        found = live & (lengths <= floors)
        if found.any():
            # A column that was expressed through one that proves to be noise starts afresh.
            leaning = (basis[found] != identity[found]).any(axis=0)
            live = (live & ~found) | leaning
            if leaning.any():
                basis[:, leaning] = identity[:, leaning]
                update(np.flatnonzero(leaning))
                continue
        index = np.flatnonzero(live)
        size = lengths[index]
        thresholds = np.maximum((floors[index] / size) ** 2, _WEAK_PIVOT)
        factor, weak = _cholesky(current[np.ix_(index, index)] / size / size[:, None], thresholds)
        loose = weak | (factor.diagonal() ** 2 < FIRM_PIVOT)
        if not loose.any():
            return basis, moved, live, factor * size
        residuals = lapack.dtrtri(factor)[0][:, loose] / size[:, None]
        residuals /= residuals[loose].diagonal()
        basis[:, index[loose]] = basis[:, index] @ residuals
        update(index[loose])
    raise ArithmeticError("the rank of the design did not settle")


def _cholesky(matrix: Floats, thresholds: Floats) -> tuple[Floats, Mask]:
    """An upper factor in the order given. A weak column's unit row hides it from later ones."""
    size = len(matrix)
    factor, failed = lapack.dpotrf(matrix) if size else (matrix, False)
    if not failed and (factor.diagonal() ** 2 > thresholds).all():
        return factor, np.zeros(size, dtype=bool)
    if size == 1:
        return np.ones((1, 1)), np.ones(1, dtype=bool)
    half = size // 2
    first, first_weak = _cholesky(matrix[:half, :half], thresholds[:half])
    side = solve_triangular(first, matrix[:half, half:], trans="T", check_finite=False)
    side[first_weak] = 0.0
    second, second_weak = _cholesky(matrix[half:, half:] - side.T @ side, thresholds[half:])
    factor = np.block([[first, side], [np.zeros((size - half, half)), second]])
    return factor, np.concatenate([first_weak, second_weak])
