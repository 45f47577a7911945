"""The conjugate gradient method."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from formulareg.numerics.solvers.base import Objective
from formulareg.numerics.solvers.iterative import FirstOrder, Iterate
from formulareg.numerics.solvers.linesearch import first_step, line_search, value_noise
from formulareg.numerics.solvers.quadratic import Quadratic

# Directions stay conjugate only if each search ends close to the minimum on its line.
_FLATNESS = 0.01
_CYCLE = 5


@dataclass(frozen=True, kw_only=True)
class ConjugateGradient(FirstOrder):
    """Conjugate gradients: exact steps for least squares, Polak–Ribière for any other loss."""

    name: ClassVar[str] = "cg"
    title: ClassVar[str] = "Conjugate gradient"
    max_iter: int = 200_000

    def iterates(self, objective: Objective, start: Iterate) -> Iterator[Iterate]:
        """Each iteration searches along the gradient plus a share of the last direction."""
        here, direction, step = start, -start.gradient, first_step(start)
        noise, count = value_noise(start), 0
        # Where the curvature changes, old directions go stale, so start afresh now and then.
        restarts, cycle = not isinstance(objective, Quadratic), _CYCLE * len(start.point)
        while there := line_search(objective, here, direction, step, _FLATNESS, noise):
            yield there
            count += 1
            old, new = here.gradient, there.gradient
            carry = max(float(new @ (new - old) / (old @ old)), 0.0)
            direction = carry * direction - new
            if direction @ new >= 0 or (restarts and count % cycle == 0):
                direction = -new
            here, step = there, there.step
