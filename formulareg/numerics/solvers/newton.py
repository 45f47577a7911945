"""Newton's method with a backtracking line search."""

import itertools
from dataclasses import dataclass
from typing import ClassVar

from formulareg.numerics.solvers.base import MUST_BE_SMOOTH, VALUE_NOISE, Objective, Solver, Trace
from formulareg.progress import progress

_SUFFICIENT_DECREASE = 1e-4
_SHORTEST_STEP = 1e-12
# Near the minimum the decrease is smaller than the rounding error of the value itself.
_VALUE_ROUNDING = 1e-13


@dataclass(frozen=True, kw_only=True)
class Newton(Solver):
    """Safeguarded Newton: each step is halved until the objective falls."""

    name: ClassVar[str] = "newton"

    def minimise(self, objective: Objective) -> Trace:
        trace, point = Trace(), objective.start()
        value, gradient = objective.evaluate(point)
        trace.record(point, value, gradient, 0.0)
        for done in progress(itertools.count(), "Newton's method", unit="iteration"):
            if objective.converged(value, gradient, self.tolerance):
                break
            if done >= self.max_iter:
                raise trace.failure(
                    f"Newton's method did not converge in {self.max_iter} iterations. "
                    "Raise max_iter or tolerance in solver=Newton(...). " + MUST_BE_SMOOTH
                )
            direction = objective.newton_step(point, gradient)
            slope = float(gradient @ direction)
            ceiling = value + _VALUE_ROUNDING * abs(value)
            step = 1.0
            while True:
                candidate = point + step * direction
                value, gradient = objective.evaluate(candidate)
                if value <= ceiling + _SUFFICIENT_DECREASE * step * slope:
                    break
                within_noise = value <= ceiling + VALUE_NOISE * abs(trace.rows[0][0])
                if within_noise and abs(gradient @ direction) <= -slope / 2:
                    break
                step /= 2
                if step < _SHORTEST_STEP:
                    raise trace.failure(
                        "Newton's method found no step that lowers the objective. "
                        f"{MUST_BE_SMOOTH} Check too that its gradient matches its value."
                    )
            point = candidate
            trace.record(point, value, gradient, step)
        return trace
