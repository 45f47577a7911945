"""How nearly the columns depend on each other, and what that does to the coefficients."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import eigh

from formulareg.arrays import EPS, Floats, norm, row_norms
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.threads import blas_for

# Belsley's rule: a direction this much weaker than the strongest, holding over half of the variance
# of two or more coefficients, is a near-dependency among their columns.
_WEAK_DIRECTION, _VARIANCE_SHARE = 30.0, 0.5
# Cross-products give ten digits of a squared singular value that is this share of the largest.
_RESOLVED = 1e-6


def overlap(fit: Estimate) -> tuple[Floats, Floats]:
    """The centred columns on an orthonormal basis, and the root of their inverse cross-products.

    Under a family or a mixed model, rows count by their information, which the fit's own covariance
    holds. A penalty or an estimate with no finite value distorts that, so the design stands in.
    """
    data, root = fit.data, fit.coefficients.working_root
    is_weighed = fit.distribution or fit.each[0].mixed
    if not is_weighed or fit.is_penalised or fit.coefficients.unbounded.size:
        return data.centred(data.qr.factor), data.qr.root
    turn = _by_information(fit)
    columns, ones = turn @ data.qr.factor, turn @ data.ones
    if data.has_constant:
        columns -= np.outer(ones, ones @ columns) / (ones @ ones)
    return columns, root


def _by_information(fit: Estimate) -> Floats:
    """It takes coordinates on Q to those whose cross-products are the fit's information."""
    whitened = fit.data.qr.factor @ fit.coefficients.working_root
    basis, spreads, _ = np.linalg.svd(whitened, full_matrices=False)
    return np.asarray((basis / spreads).T)


def vif(fit: Estimate) -> pd.Series:
    """Fox and Monette's generalised factor."""
    data, factorisation = fit.data, fit.data.qr
    if data.embedding is not None:
        raise NotAvailableError("vif() is infinite with more columns than rows. See stability().")
    (centred, whole), aliased = overlap(fit), set(factorisation.aliased.tolist())
    factors = {}
    for term, columns in fit.spec.term_columns().items():
        live = [column for column in columns if column not in aliased]
        lengths = row_norms(centred[:, live].T)
        own, root = centred[:, live] / lengths, whole[live] * lengths[:, None]
        if not live or (
            not fit.spec.recipe.intercept and np.linalg.matrix_rank(own, 1e-8) < len(live)
        ):
            value = math.nan if live else math.inf  # a term that holds the constant has none
        elif len(live) == 1:
            value = float(np.vdot(root, root))
        else:
            value = float(
                np.exp(np.linalg.slogdet(own.T @ own)[1] + np.linalg.slogdet(root @ root.T)[1])
            )
        factors[":".join(term)] = value
    return pd.Series(factors, dtype=float, name="vif")


@dataclass(frozen=True)
class Dependency:
    """Columns that nearly depend on each other. An exact dependency has an infinite index."""

    condition_index: float
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Conditioning:
    """The conditioning of a fit. Eigenvalues run from largest to smallest.

    A change in y of length 1 (weighted, in a weighted fit) moves the coefficients by at most
    `amplification`, or `ridge_amplification` under the penalty. `worst_change` is that move for the
    fit as made, and `sensitivity` the most that each coefficient alone can move.
    """

    eigenvalues: Floats  # of XᵀX
    ridge_eigenvalues: Floats  # of XᵀX + λD
    ridge: float
    condition_number: float  # of X with its columns at unit length
    dependencies: tuple[Dependency, ...]
    amplification: float
    ridge_amplification: float
    worst_change: pd.Series
    sensitivity: pd.Series


def stability(fit: Estimate) -> Conditioning:
    """From the summary of the rows, so it serves a stream and a saved model too."""
    # Some BLAS builds share out even a tiny eigenproblem, and its last digits then vary.
    with blas_for(len(fit.coefficients.working_root), smallest=0):
        return _stability(fit)


def _stability(fit: Estimate) -> Conditioning:
    data, strength, shown = fit.data, fit.ridge, fit.shown
    factor, root = data.factor, fit.coefficients.working_root
    if fit.mixed is None:
        fit.require_squares(
            "stability()", "Fit with squared loss to see the design's conditioning."
        )
    else:  # on rows that are whitened to have the errors' typical variance
        sigma = math.sqrt(fit.mixed.sigma2.value)
        factor, root = sigma * _by_information(fit) @ factor, root / sigma
    if fit.shrinkage and (fit.shrinkage.is_custom or fit.lasso):
        raise NotAvailableError(
            "stability() knows ridge, not the lasso or a custom penalty. Fit without "
            + ("lasso=." if fit.lasso else "penalty=."),
            options=["lasso" if fit.lasso else "penalty"],
        )
    if fit.effects:
        factor = factor[1:, 1:]
    elif data.shift.any():
        factor = factor + np.outer(factor[:, 0], data.shift)
    count = factor.shape[1]
    plain = _singular_values(factor)
    plain = np.append(plain, np.zeros(count - len(plain)))

    # How the coefficients follow y's coordinates on Q.
    moves = root @ (data.qr.factor @ root).T if strength else root
    moves = data.unshifted(data.embed(moves))[shown]
    worst = _longest_image(moves)
    condition, dependencies = _dependencies(factor, fit.names)
    return Conditioning(
        plain**2,
        _ridge_eigenvalues(fit, factor) if strength else plain**2,
        strength,
        condition,
        dependencies,
        float(np.divide(1.0, plain[-1])) if count else 0.0,
        norm(worst),
        pd.Series(worst, fit.names),
        pd.Series(row_norms(moves), fit.names),
    )


def _singular_values(matrix: Floats) -> Floats:
    """Taking the longest columns first keeps the small values accurate in mixed units."""
    ordered = matrix[:, np.argsort(-row_norms(matrix.T))]
    return np.asarray(np.linalg.svd(ordered, compute_uv=False), float)


def _longest_image(matrix: Floats) -> Floats:
    """The longest product with a unit vector, signed so that its largest entry is positive."""
    if not matrix.any():
        return np.zeros(len(matrix))
    scaled = matrix / np.abs(matrix).max()
    gram, last = scaled.T @ scaled, matrix.shape[1] - 1
    vectors = eigh(gram, subset_by_index=[last, last])[1]
    if not vectors.size:  # LAPACK can fail to pick one from among equal eigenvalues
        vectors = np.linalg.eigh(gram)[1]
    image = matrix @ vectors[:, -1]
    return image * np.sign(image[np.abs(image).argmax()])


def _directions(unit: Floats) -> tuple[Floats, Floats]:
    """Singular values and right vectors. Only the weak ones need an SVD, which is slow."""
    rank, count = unit.shape
    if count > 2 * rank:
        return np.linalg.svd(unit, full_matrices=False)[1:]
    squares, vectors = np.linalg.eigh(unit.T @ unit)
    squares, right = squares[::-1], vectors.T[::-1]
    strong = np.count_nonzero(squares > _RESOLVED * squares[0])
    _, weak, turn = np.linalg.svd(unit @ right[strong:].T, full_matrices=False)
    values = np.append(np.sqrt(squares[:strong]), weak)
    return values[:rank], np.vstack([right[:strong], turn @ right[strong:]])[:rank]


def _ridge_eigenvalues(fit: Estimate, factor: Floats) -> Floats:
    count = factor.shape[1]
    assert fit.shrinkage is not None
    penalty = fit.ridge**0.5 * fit.shrinkage.scales[fit.shown]
    if count > len(factor) + 1 and np.ptp(penalty[1:]) == 0:
        # Directions that no row touches all have the eigenvalue λ, and need no decomposition.
        reduced = np.column_stack([factor[:, 0], np.linalg.qr(factor[:, 1:].T)[1].T])
        stack = np.vstack([reduced, np.diag(penalty[: reduced.shape[1]])])
        rest = np.full(count - reduced.shape[1], penalty[1])
    else:
        stack, rest = np.vstack([factor, np.diag(penalty)]), np.empty(0)
    return np.sort(np.append(_singular_values(stack), rest))[::-1] ** 2


def _dependencies(factor: Floats, names: list[str]) -> tuple[float, tuple[Dependency, ...]]:
    rank, count = factor.shape
    if not rank:
        return math.inf if count else math.nan, ()
    lengths = row_norms(factor.T)
    values, right = _directions(factor / np.where(lengths > 0, lengths, 1.0))
    shares = (right / values[:, None]) ** 2
    found = []
    if count > rank:
        tied = np.flatnonzero(np.einsum("ij,ij->j", right, right) < 1 - 1e-9)
        found.append(Dependency(math.inf, tuple(names[i] for i in tied)))
        # Rounding mixes a little of the exact dependency into each weak direction.
        shares[np.abs(right) < 100 * EPS * values[0] / values[:, None]] = 0.0
    shares /= np.where(shares.any(axis=0), shares.sum(axis=0), 1.0)
    for value, share, direction in zip(values[::-1], shares[::-1], right[::-1]):
        if values[0] / value >= _WEAK_DIRECTION:
            # A weaker dependency can hold most of a column's variance, and hide its part here.
            involved = np.flatnonzero((share > _VARIANCE_SHARE) | (np.abs(direction) > 0.3))
            found.append(Dependency(float(values[0] / value), tuple(names[i] for i in involved)))
    return math.inf if count > rank else float(values[0] / values[-1]), tuple(found)
