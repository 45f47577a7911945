"""A line search led by the slope, which stays informative after the value has stopped moving."""

import math

from formulareg.arrays import Floats
from formulareg.numerics.solvers.base import VALUE_NOISE, Objective
from formulareg.numerics.solvers.iterative import Iterate, visit
from formulareg.numerics.solvers.quadratic import Quadratic

_MOST_TRIALS = 100
_MOST_GROWTH = 10.0


def first_step(start: Iterate) -> float:
    """A first guess at the step down the gradient, in the units of the problem."""
    return (abs(start.value) or 1.0) / float(start.gradient @ start.gradient)


def value_noise(start: Iterate) -> float:
    """How far the value may rise before that counts as evidence against a step."""
    return VALUE_NOISE * abs(start.value)


def line_search(
    objective: Objective,
    here: Iterate,
    direction: Floats,
    step: float,
    flatness: float,
    noise: float,
) -> Iterate | None:
    """Go along a descent direction until the slope is at most `flatness` of what it was.

    `step` is the first trial. On a quadratic the step is exact. None means that no step helps.
    """
    first_slope = float(here.gradient @ direction)
    if not first_slope < 0:
        return None
    if isinstance(objective, Quadratic):
        step = -first_slope / objective.curvature(direction)
        return visit(objective, here.point + step * direction, step)

    short, short_slope, long, long_slope = 0.0, first_slope, math.inf, math.nan
    best = None
    for _ in range(_MOST_TRIALS):
        trial = visit(objective, here.point + step * direction, step)
        slope = float(trial.gradient @ direction)
        low_enough = trial.value <= here.value + noise
        if low_enough and abs(slope) <= -flatness * first_slope:
            return trial
        if low_enough and slope < 0:
            short, short_slope, best = step, slope, trial
        else:
            long, long_slope = step, slope
        if long == math.inf:
            # Extrapolate the slope to zero, within limits.
            step /= min(max(1 - slope / first_slope, 1 / _MOST_GROWTH), 0.7)
        else:
            # The secant's root, kept off the ends so that the bracket always shrinks.
            share = short_slope / (short_slope - long_slope) if long_slope > 0 else 0.0
            step = short + min(max(share, 0.1), 0.9) * (long - short)
    return best
