"""How nearly the columns depend on each other, and what that does to the coefficients."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, row_norms
from formulareg.errors import NotAvailableError
from formulareg.models.coordinates import natural
from formulareg.models.fitted import Fit
from formulareg.models.solution import closed_form

# Belsley's rule: a direction this much weaker than the strongest, holding over half of the variance
# of two or more coefficients, is a near-dependency among their columns.
_WEAK_DIRECTION, _VARIANCE_SHARE = 30.0, 0.5


def vif(fit: Fit) -> pd.Series:
    """Fox and Monette's generalised factor. It belongs to the design, whatever the estimator."""
    problem, factorisation = fit.problem, fit.problem.summary.fit
    if problem.embedding is not None:
        raise NotAvailableError("vif() is infinite with more columns than rows. See stability().")
    centred, aliased = problem.centred(factorisation.factor), set(factorisation.aliased.tolist())
    factors = {}
    for term, columns in fit.spec.term_columns().items():
        live = [column for column in columns if column not in aliased]
        lengths = row_norms(centred[:, live].T)
        own, root = centred[:, live] / lengths, factorisation.root[live] * lengths[:, None]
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
class Stability:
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


def stability(fit: Fit) -> Stability:
    problem, strength, shown = fit.problem, fit.solution.strength, fit.shown
    fit.require_squared_loss(
        "stability()", "Fit with squared loss to see the design's conditioning."
    )
    if fit.options.penalty is not None:
        raise NotAvailableError(
            "stability() knows ridge, not a custom penalty. Fit without penalty=."
        )
    factor = problem.factor
    if fit.effects:
        factor = factor[1:, 1:]
    elif problem.shift.any():
        factor = factor + np.outer(factor[:, 0], problem.shift)
    count = factor.shape[1]
    plain = np.linalg.svd(factor, compute_uv=False)
    plain = np.append(plain, np.zeros(count - len(plain)))

    closed = closed_form(problem, strength)
    moves = (
        closed.root if not strength else closed.root @ (problem.summary.fit.factor @ closed.root).T
    )
    moves = natural(problem, moves, is_step=True)[shown]
    left, sizes, _ = np.linalg.svd(moves, full_matrices=False)
    worst = left[:, 0] * sizes[0] if len(sizes) else np.zeros(count)
    condition, dependencies = _dependencies(factor, fit.names)
    return Stability(
        plain**2,
        _ridge_eigenvalues(fit, factor) if strength else plain**2,
        strength,
        condition,
        dependencies,
        float(np.divide(1.0, plain[-1])) if count else 0.0,
        float(sizes.max(initial=0.0)),
        pd.Series(worst * np.sign(worst[np.abs(worst).argmax()] if count else 1), fit.names),
        pd.Series(row_norms(moves), fit.names),
    )


def _ridge_eigenvalues(fit: Fit, factor: Floats) -> Floats:
    count = factor.shape[1]
    penalty = fit.solution.strength**0.5 * fit.problem.design_penalty_scales[fit.shown]
    if count > len(factor) + 1 and np.ptp(penalty[1:]) == 0:
        # Directions that no row touches all have the eigenvalue λ, and need no decomposition.
        reduced = np.column_stack([factor[:, 0], np.linalg.qr(factor[:, 1:].T)[1].T])
        stack = np.vstack([reduced, np.diag(penalty[: reduced.shape[1]])])
        rest = np.full(count - reduced.shape[1], penalty[1])
    else:
        stack, rest = np.vstack([factor, np.diag(penalty)]), np.empty(0)
    return np.sort(np.append(np.linalg.svd(stack, compute_uv=False), rest))[::-1] ** 2


def _dependencies(factor: Floats, names: list[str]) -> tuple[float, tuple[Dependency, ...]]:
    rank, count = factor.shape
    if not rank:
        return math.inf if count else math.nan, ()
    lengths = row_norms(factor.T)
    _, values, right = np.linalg.svd(
        factor / np.where(lengths > 0, lengths, 1.0), full_matrices=False
    )
    shares = (right / values[:, None]) ** 2
    shares /= np.where(shares.any(axis=0), shares.sum(axis=0), 1.0)
    found = []
    if count > rank:
        tied = np.flatnonzero(np.einsum("ij,ij->j", right, right) < 1 - 1e-9)
        found.append(Dependency(math.inf, tuple(names[i] for i in tied)))
    for value, share, direction in zip(values[::-1], shares[::-1], right[::-1]):
        if values[0] / value >= _WEAK_DIRECTION:
            # A weaker dependency can hold most of a column's variance, and hide its part here.
            involved = np.flatnonzero((share > _VARIANCE_SHARE) | (np.abs(direction) > 0.3))
            found.append(Dependency(float(values[0] / value), tuple(names[i] for i in involved)))
    return math.inf if count > rank else float(values[0] / values[-1]), tuple(found)
