"""What gradient descent and its stochastic form share: a step of the user's, and momentum."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats
from formulareg.errors import check_flag, check_positive
from formulareg.numerics.solvers.iterative import FirstOrder


@dataclass(frozen=True, kw_only=True)
class Stepping(FirstOrder):
    step: float | Callable[[int], float] | None = None
    accelerate: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step is not None and not callable(self.step):
            check_positive("step", self.step)
        check_flag("accelerate", self.accelerate)

    def step_at(self, iteration: int) -> float | None:
        """The user's, if there is one. Iterations count from 1."""
        if not callable(self.step):
            return self.step
        check_positive(f"step({iteration})", value := self.step(iteration))
        return float(value)

    def step_remedies(self, verb: str) -> list[str]:
        remedy = f"{verb} step, or leave it as None to have it derived from the problem"
        return [remedy] * (self.step is not None)


@dataclass
class Momentum:
    """Nesterov's, which builds up while it helps and is dropped when it points uphill.

    Restarting in this way needs no knowledge of the smallest curvature.
    """

    velocity: Floats | float = 0.0
    age: int = 0

    def extend(self, move: Floats) -> Floats:
        """A plain downhill move, with the momentum added."""
        velocity = self.velocity + move
        self.age = self.age + 1 if np.dot(velocity, move) > 0 else 1
        self.velocity = velocity * ((self.age - 1) / (self.age + 2))
        return move + self.velocity
