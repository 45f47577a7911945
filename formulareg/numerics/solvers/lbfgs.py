"""Limited-memory BFGS.

SciPy's L-BFGS-B judges steps by the value, so it gives up while the gradient can still see the
way; nor can it stop on a distance in standard errors.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from formulareg.arrays import Floats
from formulareg.errors import check_whole
from formulareg.numerics.solvers.base import Objective
from formulareg.numerics.solvers.iterative import FirstOrder, Iterate
from formulareg.numerics.solvers.linesearch import first_step, line_search, value_noise

_FLATNESS = 0.5
_SHORT_MEMORY = 30
_FEW_COEFFICIENTS = 300

# A move, the change in the gradient that it caused, and their inner product.
_History = deque[tuple[Floats, Floats, float]]


@dataclass(frozen=True, kw_only=True)
class LBFGS(FirstOrder):
    """A quasi-Newton method that learns the curvature from its last `memory` steps.

    By default it remembers enough steps to learn all of it when there are up to 300 coefficients,
    which makes ill-conditioned problems far quicker, and 30 steps otherwise.
    """

    name: ClassVar[str] = "lbfgs"
    title: ClassVar[str] = "L-BFGS"
    max_iter: int = 200_000
    memory: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.memory is not None:
            check_whole("memory", self.memory)

    def iterates(self, objective: Objective, start: Iterate) -> Iterator[Iterate]:
        """Each iteration searches along the direction that the remembered steps give."""
        width = len(start.point)
        memory = self.memory or _SHORT_MEMORY + (width if width <= _FEW_COEFFICIENTS else 0)
        history: _History = deque(maxlen=int(memory))
        here, direction, step = start, -start.gradient, first_step(start)
        noise = value_noise(start)
        while there := line_search(objective, here, direction, step, _FLATNESS, noise):
            yield there
            move, change = there.step * direction, there.gradient - here.gradient
            if (overlap := float(move @ change)) > 0:
                history.append((move, change, overlap))
            if history:
                direction, step = _inverse_hessian_times(-there.gradient, history), 1.0
            else:
                direction, step = -there.gradient, there.step
            here = there


def _inverse_hessian_times(vector: Floats, history: _History) -> Floats:
    """The two-loop recursion."""
    shares = []
    for move, change, overlap in reversed(history):
        shares.append(move @ vector / overlap)
        vector = vector - shares[-1] * change
    _, change, overlap = history[-1]
    vector = vector * (overlap / (change @ change))
    for (move, change, overlap), share in zip(history, reversed(shares)):
        vector += (share - change @ vector / overlap) * move
    return vector
