"""The loop that the first-order solvers share: record, stop, or say what went wrong."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from formulareg.arrays import Floats
from formulareg.errors import counted
from formulareg.numerics.solvers.base import MUST_BE_SMOOTH, Objective, Solver, Trace
from formulareg.progress import progress

_PATH_NUMBERS = 500_000
_FEWEST_POINTS, _MOST_POINTS = 16, 10_000
_DIVERGED = 100.0
_PATIENCE = 1_000


class Iterate(NamedTuple):
    """A point, the objective there, and the step that led to it."""

    point: Floats
    value: float
    gradient: Floats
    step: float


def visit(objective: Objective, point: Floats, step: float) -> Iterate:
    """Evaluate the objective at a point."""
    value, gradient = objective.evaluate(point)
    return Iterate(point, value, gradient, step)


class ThinnedTrace(Trace):
    """Keeps every row, but of a long path only every `stride`-th point and the last."""

    def record(self, point: Floats, value: float, gradient: Floats, step: float) -> None:
        if self.iterations % self.stride:
            self.points.pop()
        room = min(max(_PATH_NUMBERS // max(len(point), 1), _FEWEST_POINTS), _MOST_POINTS)
        if len(self.points) >= room:
            del self.points[1::2]
            self.stride *= 2
        super().record(point, value, gradient, step)


@dataclass(frozen=True, kw_only=True)
class FirstOrder(Solver):
    """A solver that steers by gradients alone. A subclass supplies the iterates."""

    title: ClassVar[str]
    unit: ClassVar[str] = "iteration"

    @abstractmethod
    def iterates(self, objective: Objective, start: Iterate) -> Iterator[Iterate]:
        """The iterates after the start. They end only if no step can be found."""

    def minimise(self, objective: Objective) -> Trace:
        # Overflow is how divergence shows itself, and it is reported as such.
        with np.errstate(all="ignore"):
            trace = ThinnedTrace()
            trace.record(*(start := visit(objective, objective.start(), 0.0)))
            if not objective.converged(start.value, start.gradient, self.tolerance):
                self._follow(objective, self.iterates(objective, start), trace)
            return trace

    def _follow(self, objective: Objective, iterates: Iterator[Iterate], trace: Trace) -> None:
        first_value, first_norm, _ = trace.rows[0]
        lowest_value, lowest_norm, last_gain = first_value, first_norm, 0
        for count, iterate in enumerate(progress(iterates, self.title, unit=self.unit), 1):
            trace.record(*iterate)
            value, norm, step = trace.rows[-1]
            soared = value - first_value > _DIVERGED * abs(first_value) and norm > 2 * first_norm
            if soared or not math.isfinite(value + norm):
                raise trace.failure(
                    f"{self.title} diverged: the objective went from {first_value:.3g} to "
                    f"{value:.3g} in {counted(count, self.unit)}, with a step of {step:.3g}. "
                    + self._advice(*self.step_remedies("lower"))
                )
            if objective.converged(value, iterate.gradient, self.tolerance):
                return
            if count >= self.max_iter:
                raise trace.failure(
                    f"{self.title} did not converge in {counted(count, self.unit)}. "
                    + self._advice("raise max_iter or tolerance", *self.step_remedies("change"))
                )
            if value < lowest_value or norm < lowest_norm:
                lowest_value, lowest_norm = min(value, lowest_value), min(norm, lowest_norm)
                last_gain = count
            elif count > 2 * last_gain + _PATIENCE:
                break
        raise trace.failure(
            f"{self.title} stopped making progress after "
            f"{counted(trace.iterations, self.unit)}, short of the minimum. "
            + self._advice(*self.step_remedies("lower"), "raise tolerance")
            + f" {MUST_BE_SMOOTH}"
        )

    def step_remedies(self, verb: str) -> list[str]:
        return []

    def _advice(self, *remedies: str) -> str:
        switches = [name for name in ("scale", "accelerate") if not getattr(self, name, True)]
        changes = [*remedies, *(f"set {name}=True" for name in switches)]
        if not changes:
            return 'Use solver="newton".'
        settings = f"solver={type(self).__name__}(...)"
        return f'In {settings}, {"; or ".join(changes)}. Or use solver="newton".'
