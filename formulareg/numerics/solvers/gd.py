"""Full-batch gradient descent."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from formulareg.numerics.solvers.base import Objective
from formulareg.numerics.solvers.iterative import Iterate, visit
from formulareg.numerics.solvers.linesearch import first_step, line_search, value_noise
from formulareg.numerics.solvers.quadratic import Quadratic
from formulareg.numerics.solvers.stepping import Momentum, Stepping

_GROWTH = 1.1
_MOST_HALVINGS = 100


@dataclass(frozen=True, kw_only=True)
class GradientDescent(Stepping):
    """Gradient descent on the sum of the rows' losses.

    `step` multiplies the gradient: a number, or a function of the iteration (1, 2, ...). By
    default it is 1 over the largest curvature for least squares, and found by backtracking for
    any other objective. `accelerate=False` turns Nesterov's momentum off.
    """

    name: ClassVar[str] = "gd"
    title: ClassVar[str] = "Gradient descent"
    max_iter: int = 1_000_000

    def iterates(self, objective: Objective, start: Iterate) -> Iterator[Iterate]:
        """Each iteration takes a step down the gradient, plus any momentum."""
        here, momentum, noise, fixed = start, Momentum(), value_noise(start), None
        if self.step is None and isinstance(objective, Quadratic):
            fixed = float(np.linalg.norm(objective.factor, 2)) ** -2
        for iteration in itertools.count(1):
            step = self.step_at(iteration) or fixed or _backtrack(objective, here, noise)
            if step is None:
                return
            move = -step * here.gradient
            move = momentum.extend(move) if self.accelerate else move
            here = visit(objective, here.point + move, step)
            yield here


def _backtrack(objective: Objective, here: Iterate, noise: float) -> float | None:
    """A step a little longer than the last, halved until it stops short of the line's minimum."""
    if not here.step:
        found = line_search(objective, here, -here.gradient, first_step(here), 0.1, noise)
        return found.step if found else None
    step = _GROWTH * here.step
    for _ in range(_MOST_HALVINGS):
        value, gradient = objective.evaluate(here.point - step * here.gradient)
        if value <= here.value + noise and gradient @ here.gradient >= 0:
            return step
        step /= 2
    return None
