"""What every solver shares: the objective it is given, its settings and the trace it returns."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import pandas as pd

from formulareg.arrays import Floats
from formulareg.errors import ConvergenceError, check_flag, check_positive, check_whole

# The value stops resolving progress long before the gradient does. A rise below this share of
# the starting value may be rounding error, so the slope decides whether such a step is good.
VALUE_NOISE = 1e-6
MUST_BE_SMOOTH = (
    "A loss or penalty of your own must be smooth and bounded below: round off any corner."
)


class Objective(Protocol):
    """A smooth function to minimise."""

    def start(self) -> Floats:
        """The cold start: all coefficients zero."""

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """The value and the gradient."""

    def newton_step(self, point: Floats, gradient: Floats) -> Floats:
        """A descent direction that is Newton's wherever the Hessian can be trusted."""

    def converged(self, value: float, gradient: Floats, tolerance: float) -> bool:
        """Whether the minimum is within `tolerance` standard errors, or within rounding error."""


@dataclass
class Trace:
    """The start and every iteration of one run. The last point is the answer."""

    rows: list[tuple[float, float, float]] = field(default_factory=list)
    points: list[Floats] = field(default_factory=list)
    stride: int = 1  # iterations between points

    def record(self, point: Floats, value: float, gradient: Floats, step: float) -> None:
        self.rows.append((value, math.sqrt(gradient @ gradient), step))
        self.points.append(point)

    @property
    def iterations(self) -> int:
        return len(self.rows) - 1

    @property
    def kept(self) -> list[int]:
        """The iteration of each point."""
        return [*range(0, self.iterations, self.stride), self.iterations]

    def frame(self) -> pd.DataFrame:
        table = pd.DataFrame(self.rows, columns=["objective", "gradient_norm", "step"], dtype=float)
        return table.rename_axis("iteration")

    def failure(self, message: str) -> ConvergenceError:
        return ConvergenceError(message, self.frame(), self)


@dataclass(frozen=True, kw_only=True)
class Solver(ABC):
    """Settings common to the iterative solvers.

    `tolerance` is the distance from the optimum, in standard errors, at which to stop.
    `scale=False` hands the solver the columns as they are, not centred and rescaled.
    """

    name: ClassVar[str]
    tolerance: float = 1e-7
    max_iter: int = 100
    scale: bool = True

    def __post_init__(self) -> None:
        check_positive("tolerance", self.tolerance)
        check_whole("max_iter", self.max_iter)
        check_flag("scale", self.scale)

    @abstractmethod
    def minimise(self, objective: Objective) -> Trace:
        """Iterate from the cold start, or raise a ConvergenceError that carries the trace."""
