"""Ridge on the factorised sums: one strength by QR, and every strength by one SVD."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from formulareg.arrays import Floats, row_norms
from formulareg.numerics.factorise import Factorisation


@dataclass(frozen=True)
class RidgeSolution:
    solution: Floats
    root: Floats  # root·rootᵀ = (A + λD)⁻¹
    meat: Floats  # rootᵀ·A·root, whose trace is the effective degrees of freedom


def solve_ridge(qr: Factorisation, penalty: Floats) -> RidgeSolution:
    """`penalty` is the root of λD's diagonal. QR keeps the accuracy that A + λD would lose."""
    # With the penalty's rows first, a coefficient shrunk almost to zero keeps its digits.
    orthogonal, triangle = np.linalg.qr(np.vstack([np.diag(penalty), qr.factor]))
    data_part, root = orthogonal[len(penalty) :], lapack.dtrtri(triangle)[0]
    return RidgeSolution(root @ (qr.target @ data_part), root, data_part.T @ data_part)


@dataclass(frozen=True)
class Spectrum:
    """Orthonormal directions X·root in which ridge shrinks each part of y by its own factor."""

    root: Floats  # p × rank: to the directions' values on rows
    to_coefficients: Floats  # p × rank: agrees with root on the rows, and has the least penalty
    squares: Floats  # squared singular values; infinite for an intercept that is not penalised
    target: Floats

    def shrinkage(self, strengths: Floats) -> Floats:
        """rank × strengths: the share of each direction that ridge takes away."""
        return strengths / (self.squares[:, None] + strengths)

    def kept(self, strengths: Floats) -> Floats:
        return 1 / (1 + strengths / self.squares[:, None])

    def coefficients(self, strengths: Floats) -> Floats:
        return self.to_coefficients @ (self.target[:, None] * self.kept(strengths))


def spectrum(qr: Factorisation, scales: Floats) -> Spectrum:
    """`scales` is the root of D's diagonal; a zero at the front marks a free intercept."""
    free = int(scales[0] == 0)
    scaled = qr.factor[free:, free:] / scales[free:]
    # Taking the longest columns first keeps small singular values accurate in mixed units.
    order = np.argsort(-row_norms(scaled.T))
    left, values, right = np.linalg.svd(scaled[:, order], full_matrices=False)
    rotation = np.eye(len(qr.target))
    rotation[free:, free:] = left
    root = qr.root @ rotation
    to_coefficients = root
    if len(qr.aliased):
        to_coefficients = root.copy()
        to_coefficients[free + order, free:] = right.T / values / scales[free:][order, None]
        if free:
            to_coefficients[0, 1:] = -qr.factor[0, 1:] @ to_coefficients[1:, 1:] / qr.factor[0, 0]
    squares = np.concatenate([np.full(free, np.inf), values**2])
    return Spectrum(root, to_coefficients, squares, qr.target @ rotation)
