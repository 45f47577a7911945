"""Covariance matrices, relative to σ², as smooth functions of unbounded parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints, Mask, spans_of

# Standard deviations, in units where an average group's effect has an error of 1.
_ZERO, _NEAR_ZERO = 3e-4, 3e-2
_LEAST_START = 0.1  # a variance in the same units


class Shape(Protocol):
    @property
    def size(self) -> int: ...

    def at(self, theta: Floats) -> tuple[Floats, Floats]:
        """The matrix, and its derivative by each parameter."""

    def bend(self, theta: Floats, gradient: Floats) -> Floats:
        """Its second derivatives, each summed against `gradient`."""

    def recharted(self, theta: Floats) -> tuple[Self, Floats]:
        """The same matrix, in the coordinates that suit its neighbourhood."""


@dataclass(frozen=True)
class Factored:
    """B·Λ·Λᵀ·Bᵀ, for a Λ that is lower triangular within each block of correlated effects.

    Λ's entries are the sinh of the parameters. They take either sign, so a variance of zero or a
    correlation of ±1 is a smooth optimum like any other, and a huge variance is few steps away.
    """

    basis: Floats
    blocks: Ints  # the block of each of its columns
    is_pinned: bool = False  # whether Λ's first entry is 1, since σ² sets the scale

    @cached_property
    def entries(self) -> tuple[Ints, Ints]:
        rows, columns = np.nonzero(np.tril(self.blocks[:, None] == self.blocks))
        return rows[self.is_pinned :], columns[self.is_pinned :]

    @property
    def size(self) -> int:
        return len(self.entries[0])

    def lower(self, theta: Floats) -> Floats:
        lower = np.zeros(self.basis.shape)
        lower[0, 0], lower[self.entries] = 1.0, np.sinh(theta)
        return lower

    def root(self, theta: Floats) -> Floats:
        return self.basis @ self.lower(theta)

    def at(self, theta: Floats) -> tuple[Floats, Floats]:
        root, (rows, columns) = self.root(theta), self.entries
        half = (self.basis[:, rows] * np.cosh(theta)).T[:, :, None] * root.T[columns, None]
        return root @ root.T, half + half.transpose(0, 2, 1)

    def bend(self, theta: Floats, gradient: Floats) -> Floats:
        (rows, columns), gains = self.entries, np.cosh(theta)
        inner = 2 * self.basis.T @ gradient @ self.basis
        crossed = inner[rows][:, rows] * (columns[:, None] == columns) * gains[:, None] * gains
        return np.asarray(
            crossed + np.diag(np.sinh(theta) * (inner @ self.lower(theta))[rows, columns])
        )

    def parameters(self, inner: Floats) -> Floats:
        """Those for Λ·Λᵀ near this matrix, and well away from the boundary."""
        values, vectors = np.linalg.eigh(inner * (self.blocks[:, None] == self.blocks))
        lower = np.linalg.cholesky(vectors * values.clip(_LEAST_START) @ vectors.T)
        return np.asarray(np.arcsinh(lower[self.entries]))

    def recharted(self, theta: Floats) -> tuple[Self, Floats]:
        """Λ becomes diagonal, with each block's zeros last."""
        if self.is_pinned:
            lower = np.eye(len(self.basis))
            return replace(self, basis=self.root(theta)), np.arcsinh(lower[self.entries])
        lower, basis, sizes = self.lower(theta), self.basis.copy(), np.empty(len(self.basis))
        for own in (self.blocks == block for block in np.unique(self.blocks)):
            turn, sizes[own], _ = np.linalg.svd(lower[np.ix_(own, own)])
            basis[:, own] = basis[:, own] @ turn
        lower = np.diag(sizes * (sizes > _ZERO))
        return replace(self, basis=basis), np.arcsinh(lower[self.entries])

    def is_near_boundary(self, theta: Floats) -> bool:
        return bool(np.abs(self.lower(theta).diagonal()).min() < _NEAR_ZERO)

    def vanished(self, theta: Floats) -> Mask:
        """Once recharted: the parameters in the columns of Λ that are zero."""
        return np.asarray(np.abs(self.lower(theta)).max(axis=0) <= _ZERO)[self.entries[1]]


@dataclass(frozen=True)
class Powers:
    """A correlation ρ between `least` and 1, raised to each of these powers."""

    powers: Ints
    least: float
    size = 1

    def _of(self, theta: Floats) -> tuple[float, float, float]:
        share = float(special.expit(theta[0]))
        slope = (1 - self.least) * share * (1 - share)
        return self.least + (1 - self.least) * share, slope, slope * (1 - 2 * share)

    def at(self, theta: Floats) -> tuple[Floats, Floats]:
        (rho, slope, _), powers = self._of(theta), self.powers
        return np.asarray(rho**powers), (slope * powers * rho ** (powers - 1).clip(0))[None]

    def bend(self, theta: Floats, gradient: Floats) -> Floats:
        (rho, slope, bend), powers = self._of(theta), self.powers
        twice = slope**2 * (powers - 1) * rho ** (powers - 2).clip(0)
        twice += bend * rho ** (powers - 1).clip(0)
        return np.array([[np.sum(gradient * powers * twice)]])

    def parameters(self, rho: float) -> Floats:
        return np.array([special.logit(np.clip((rho - self.least) / (1 - self.least), 0.05, 0.99))])

    def recharted(self, theta: Floats) -> tuple[Self, Floats]:
        return self, theta


class Chart:
    """What θ holds: the visits' shape, then `logs` slopes of log σ², then each factor's shape."""

    def __init__(self, visits: Shape | None, logs: int, effects: Sequence[Factored]) -> None:
        self.visits, self.logs = visits, logs
        sizes = [visits.size if visits else 0, logs, *(shape.size for shape in effects)]
        self.of_visits, self.of_logs, *spans = spans_of(sizes)
        self.factors = list(zip(effects, spans))  # in the order of their elimination

    def recharted(self, theta: Floats) -> tuple["Chart", Floats]:
        visits, theta, effects = self.visits, theta.copy(), []
        if visits is not None:
            visits, theta[self.of_visits] = visits.recharted(theta[self.of_visits])
        for shape, span in self.factors:
            moved, theta[span] = shape.recharted(theta[span])
            effects.append(moved)
        return Chart(visits, self.logs, effects), theta

    def matrices(self, theta: Floats) -> list[Floats]:
        """Each factor's Γ."""
        return [shape.at(theta[span])[0] for shape, span in self.factors]

    @property
    def diagonal(self) -> list[int]:
        """The places in θ of the diagonal of each factor's Λ."""
        return [
            span.start + place
            for shape, span in self.factors
            for place in np.flatnonzero(np.equal(*shape.entries)).tolist()
        ]
