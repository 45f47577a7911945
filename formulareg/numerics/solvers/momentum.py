"""Nesterov's momentum."""

from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats


@dataclass
class Momentum:
    """Momentum that builds up while it helps and is dropped when it points uphill.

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
