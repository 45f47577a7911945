"""Newton's steps up a likelihood whose Hessian can be flat or indefinite on the way."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy.linalg import lapack

from formulareg.arrays import Floats, norm

NEAR = 1e-3  # standard errors: the most by which a verified fit may miss the maximum
# Once each coordinate's own curvature is 1: what counts as none, and the least that a step away
# from a saddle assumes.
_FLAT, _WEAKEST_GUIDE = 1e-12, 1e-2


class Curvature(NamedTuple):
    """root·rootᵀ is the inverse of a Hessian, once that is made positive definite."""

    root: Floats
    flat: Floats  # a column for each direction that has no curvature, and so no part in the root
    downhill: Floats | None = None  # a direction that leads down, but not to a minimum

    @classmethod
    def of(cls, hessian: Floats, free: Floats | None = None, flat: float = _FLAT) -> "Curvature":
        """Only along the columns of `free`, if it is given."""
        if free is not None:
            root, level, downhill = cls.of(free.T @ hessian @ free, None, flat)
            return cls(free @ root, free @ level, None if downhill is None else free @ downhill)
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


class _State(Protocol):
    @property
    def value(self) -> float: ...

    @property
    def gradient(self) -> Floats: ...


_S = TypeVar("_S", bound=_State)


class Climb(ABC, Generic[_S]):
    """An `Objective` for minus a log-likelihood. It keeps what it knows of the last point accepted.

    `weight` is a factor in the log-likelihood that is only a matter of units.
    """

    latest: _S
    state: _S
    curvature: Curvature

    def __init__(self, at: Callable[[Floats], _S], origin: Floats, weight: float = 1.0) -> None:
        self._at, self.origin, self._unit = at, origin, math.sqrt(weight)
        self.distance = math.inf  # from the maximum, in standard errors

    def start(self) -> Floats:
        return self.origin

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        self.latest = self._at(point)
        return self.latest.value, self.latest.gradient

    def converged(self, value: float, gradient: Floats, tolerance: float) -> bool:
        self.state = self.latest
        # Only the start can be infinite, and no step leads away from it.
        return value == math.inf or (self.is_near(tolerance) and self.curvature.downhill is None)

    @abstractmethod
    def is_near(self, tolerance: float) -> bool:
        """Whether `state` is, once it has been measured."""

    @abstractmethod
    def excess(self, step: Floats) -> float:
        """A step's length, as a multiple of the longest that is safe."""

    def measure(self, curvature: Curvature) -> None:
        gradient, (root, flat, _) = self.state.gradient / self._unit, curvature
        if flat.size and norm(slope := -gradient @ flat) > NEAR:  # a straight slope is no minimum
            curvature = curvature._replace(downhill=flat @ slope)
        self.curvature, self.distance = curvature, norm(gradient @ root)

    @property
    def step(self) -> Floats:
        return self.curvature.root @ -(self.state.gradient @ self.curvature.root)

    def newton_step(self, point: Floats, gradient: Floats) -> Floats:
        step, downhill = self.step, self.curvature.downhill
        if downhill is not None and self.distance < 0.1:  # the gradient does not lead off a saddle
            step = step - math.copysign(1, gradient @ downhill) * downhill
        return step / max(self.excess(step), 1.0)
