"""Minus the log-likelihood, with any ridge penalty, as Newton's method takes it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from formulareg.arrays import Floats, norm
from formulareg.estimators.likelihood.rows import RowLikelihood
from formulareg.numerics.passes import Blocks, Parts, Task
from formulareg.numerics.solvers.climb import NEAR, Climb, Curvature

_CREEPING = 0.2  # Near a maximum, each Newton step is far less than this share of the last.
_LONGEST_STEP = 3.0  # for a parameter other than eta, on the scale of its link
_WILDEST_STEP = 1e6  # for eta: where the curvature has died away, halving a longer one is too slow


@dataclass(frozen=True)
class RidgePenalty:
    """½‖rows·point‖² / σ², as in least squares. `log_variance`·point is log σ², or else zero."""

    rows: Floats
    log_variance: Floats

    def at(self, point: Floats) -> tuple[float, Floats, Floats]:
        """Its value, gradient and Hessian."""
        shrunk, precision = self.rows @ point, float(np.exp(-self.log_variance @ point))
        value, pull = precision * float(shrunk @ shrunk) / 2, precision * (shrunk @ self.rows)
        cross = np.outer(pull - value / 2 * self.log_variance, self.log_variance)
        hessian = precision * self.rows.T @ self.rows - cross - cross.T
        return value, pull - value * self.log_variance, hessian


class Evaluation(NamedTuple):
    point: Floats
    value: float
    gradient: Floats
    hessian: Floats
    is_concave: bool  # whether every row's log-likelihood is so in eta


@dataclass(frozen=True)
class Problem:
    likelihood: RowLikelihood
    total: Callable[[Task], Parts]  # one pass over the blocks of rows
    penalty: RidgePenalty | None
    weight: float  # a factor in the log-likelihood that is only a matter of units

    def at(self, point: Floats) -> Evaluation:
        turn = self.likelihood.on_blocks
        value, gradient, hessian, convex = self.total(partial(self.likelihood.totals, turn @ point))
        value, gradient, hessian = -value, -gradient @ turn, -turn.T @ hessian @ turn
        if self.penalty is not None:
            added = self.penalty.at(point)
            value, gradient, hessian = value + added[0], gradient + added[1], hessian + added[2]
        is_finite = math.isfinite(value + gradient.sum() + hessian.sum())
        return Evaluation(point, value if is_finite else math.inf, gradient, hessian, not convex)

    def on(self, blocks: Blocks, share: float = 1.0) -> "Problem":
        """The same problem on these blocks, which hold this share of the rows."""
        penalty = self.penalty and replace(self.penalty, rows=self.penalty.rows * share**0.5)
        return Problem(self.likelihood, blocks.total, penalty, self.weight)


class RowClimb(Climb[Evaluation]):
    """It moves only along the columns of `free`, if that is given."""

    def __init__(self, problem: Problem, origin: Floats, free: Floats | None = None) -> None:
        super().__init__(problem.at, origin, problem.weight)
        self.problem, self.free, self.is_creeping = problem, free, False

    def is_near(self, tolerance: float) -> bool:
        before = self.distance
        self.measure(Curvature.of(self.state.hessian, self.free))
        self.is_creeping = _CREEPING * before < self.distance <= NEAR
        return self.distance <= tolerance or self.is_creeping

    @property
    def least(self) -> float:
        """The value after one more step."""
        return self.state.value + float(self.state.gradient @ self.step) / 2

    def excess(self, step: Floats) -> float:
        """No step is known to be too long for a value that has units."""
        likelihood = self.problem.likelihood
        links = [likelihood.family.link or "identity", *likelihood.family.parameters.values()]
        limits = [_WILDEST_STEP, *[_LONGEST_STEP] * (len(links) - 1)]
        parts = zip(likelihood.spans, links, limits)
        return max(norm(step[span]) / most * (link != "identity") for span, link, most in parts)
