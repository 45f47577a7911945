"""Minus the log-likelihood, with any ridge penalty, as Newton's method takes it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from formulareg.arrays import Floats, norm
from formulareg.estimators.likelihood.rows import RowLikelihood, Totals

# One pass over some rows: it takes a task and a way to merge the task's answers.
Pass = Callable[[Any, Any], Any]

NEAR = 1e-3  # standard errors: the most by which a verified fit may miss the maximum
_CREEPING = 0.2  # Near a maximum, each Newton step is far less than this share of the last.
_FLAT = 1e-12  # of the largest curvature, once each coordinate's own is 1
_WEAKEST_GUIDE = (
    1e-2  # in the same units: the least curvature that a step away from a saddle assumes
)
_LONGEST_STEP = 3.0  # for a parameter other than eta, on the scale of its link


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


@dataclass(frozen=True)
class Problem:
    likelihood: RowLikelihood
    scan: Pass
    penalty: RidgePenalty | None = None
    weight: float = 1.0  # a factor in the log-likelihood that is only a matter of units

    def at(self, point: Floats) -> "Evaluation":
        task = partial(self.likelihood.totals, point)
        totals = self.likelihood.in_coordinates(self.scan(task, Totals.__add__))
        value, gradient, hessian = -totals.value, -totals.gradient, -totals.hessian
        if self.penalty is not None:
            added = self.penalty.at(point)
            value, gradient, hessian = value + added[0], gradient + added[1], hessian + added[2]
        is_finite = math.isfinite(value + gradient.sum() + hessian.sum())
        return Evaluation(
            point, value if is_finite else math.inf, gradient, hessian, totals.is_concave
        )


class Evaluation(NamedTuple):
    point: Floats
    value: float
    gradient: Floats
    hessian: Floats
    is_concave: bool


class Curvature(NamedTuple):
    """root·rootᵀ is the inverse of a Hessian, once that is made positive definite."""

    root: Floats
    flat: Floats  # a column for each direction that has no curvature, and so no part in the root
    downhill: Floats | None = None  # a direction that leads down, but not to a minimum

    @classmethod
    def of(cls, hessian: Floats, flat: float = _FLAT) -> "Curvature":
        scales = np.sqrt(np.abs(hessian.diagonal()))
        scales[scales == 0] = 1.0
        scaled = hessian / scales / scales[:, None]
        factor, failed = lapack.dpotrf(scaled) if len(scaled) else (scaled, True)
        if not failed and factor.diagonal().min() ** 2 > 1e4 * flat:
            return cls(lapack.dtrtri(factor)[0] / scales[:, None], np.empty((len(scales), 0)))
        values, vectors = np.linalg.eigh(scaled)
        vectors, is_flat = vectors / scales[:, None], np.abs(values) <= flat * len(values)
        if not (values[~is_flat] < 0).any():
            return cls(vectors[:, ~is_flat] / np.sqrt(values[~is_flat]), vectors[:, is_flat])
        sizes = np.maximum(np.abs(values[~is_flat]), _WEAKEST_GUIDE)
        return cls(vectors[:, ~is_flat] / np.sqrt(sizes), vectors[:, is_flat], vectors[:, 0])

    def against(self, gradient: Floats) -> "Curvature":
        """A straight slope is no minimum either."""
        slope = -gradient @ self.flat
        return self._replace(downhill=self.flat @ slope) if norm(slope) > NEAR else self


class Climb:
    """Over the points `origin` + `free`·v. It keeps what it knows of the last one accepted."""

    def __init__(self, problem: Problem, origin: Floats, free: Floats | None = None) -> None:
        self.problem, self.origin = problem, origin
        self.free = np.eye(len(origin)) if free is None else free
        self.is_free = free is None
        self.distance, self.is_creeping = math.inf, False
        self._latest: Evaluation | None = None
        self.state: Evaluation
        self.curvature: Curvature  # with its directions as whole points

    def start(self) -> Floats:
        return np.zeros(self.free.shape[1])

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        self._latest = self.problem.at(self.origin + self.free @ point)
        return self._latest.value, self._latest.gradient @ self.free

    def converged(self, value: float, gradient: Floats, tolerance: float) -> bool:
        assert self._latest is not None
        self.state = self._latest
        if not math.isfinite(value):  # only the start can be so, and no step leads away from it
            return True
        self.curvature = self.curvature_at(self.state)
        distance = norm(self.state.gradient @ self.curvature.root) / math.sqrt(self.problem.weight)
        self.curvature = self.curvature.against(
            self.state.gradient / math.sqrt(self.problem.weight)
        )
        self.is_creeping = _CREEPING * self.distance < distance <= NEAR
        self.distance = distance
        return self.curvature.downhill is None and (distance <= tolerance or self.is_creeping)

    def curvature_at(self, state: Evaluation) -> Curvature:
        if self.is_free:
            return Curvature.of(state.hessian)
        root, flat, downhill = Curvature.of(self.free.T @ state.hessian @ self.free)
        downhill = None if downhill is None else self.free @ downhill
        return Curvature(self.free @ root, self.free @ flat, downhill)

    @property
    def step(self) -> Floats:
        """Newton's, as a whole point."""
        return -self.curvature.root @ (self.state.gradient @ self.curvature.root)

    def newton_step(self, point: Floats, gradient: Floats) -> Floats:
        step, downhill = self.step, self.curvature.downhill
        if downhill is not None and self.distance < 0.1:  # the gradient does not lead off a saddle
            step = step - math.copysign(1, self.state.gradient @ downhill) * downhill
        longest = max((norm(step[span]) for span in self.problem.likelihood.spans[1:]), default=0)
        return step @ self.free / max(longest / _LONGEST_STEP, 1.0)


def on_rows(problem: Problem, rows: tuple[Any, Any], share: float) -> Problem:
    """The same problem on a share of the rows, given as their matrix and sample."""
    penalty = problem.penalty and replace(problem.penalty, rows=problem.penalty.rows * share**0.5)
    return replace(problem, scan=lambda task, merge: task(*rows), penalty=penalty)
