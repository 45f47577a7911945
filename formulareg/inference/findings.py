"""What a fit says about one variable, as differences that can be put into a sentence."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from formulareg.arrays import Floats
from formulareg.inference import effects, statistics
from formulareg.inference.effects import Effect
from formulareg.inference.outcome import outcome_of
from formulareg.models.fitted import Fit

Shape = Literal["line", "log", "curve", "levels"]


@dataclass(frozen=True)
class Change:
    """The outcome at `end` less that at `start`, as Outcome.change gives it, within one group.

    A line has the same change everywhere, so it starts at 0 and ends at its step. So has a
    logarithm, which starts at 1 and ends at its ratio. Under a penalty the limits show only how
    far chance could move the estimate, and are no confidence interval.
    """

    group: Any
    start: Any
    end: Any
    estimate: float
    lower: float
    upper: float

    @property
    def is_open(self) -> bool:
        """Whether the limits leave the direction in doubt."""
        return self.lower <= 0 <= self.upper


@dataclass(frozen=True)
class Finding:
    """A variable's effect, and the changes that sum it up: group by group, then step by step."""

    effect: Effect
    shape: Shape
    changes: list[Change]


def finding(fit: Fit, name: str) -> Finding:
    """The shape is read from the design's rows, so it holds however the formula was spelt."""
    effect = effects.effect(fit, name)
    values, rows = effect.values, effect.rows
    shape: Shape
    if effect.is_factor:
        base = _reference(fit, name)
        others = [place for place in range(len(values)) if place != base]
        shape, pairs = "levels", [(values[base], values[place]) for place in others]
        differences = rows[:, others] - rows[:, [base]]
    elif len(values) == 1:  # a constant column
        shape, pairs, differences = "line", [(0, 1)], np.full_like(rows, np.nan)
    elif _is_straight(rows, np.array(values)):
        step = _step(fit, name)
        shape, pairs = "line", [(0, step)]
        differences = (rows[:, -1:] - rows[:, :1]) * (step / (values[-1] - values[0]))
    elif is_logarithmic(effect):
        extent = values[-1] / values[0]
        ratio = 2 if extent >= 4 else 1.1 if extent >= 1.2 else 1.01
        shape, pairs = "log", [(1, ratio)]
        differences = (rows[:, -1:] - rows[:, :1]) * math.log(ratio, extent)
    else:
        # Two steps, since a single one across a peak or a trough would show nothing.
        marks = effects.landmarks(fit, name)
        shape, pairs = "curve", list(pairwise(marks))
        differences = np.diff(effects.effect(fit, name, marks).rows, axis=1)
    limits = effects.with_noise(fit, differences)
    if not fit.solution.rss:  # in an exact fit, a zero comes out as rounding error
        limits[np.abs(limits) < 1e-12 * statistics.response_sd(fit)] = 0.0
    limits = outcome_of(fit).change(limits)
    changes = [
        Change(group, start, end, *limits[:, row, column].tolist())
        for row, group in enumerate(effect.groups)
        for column, (start, end) in enumerate(pairs)
    ]
    return Finding(effect, shape, changes)


def overall_level(fit: Fit) -> Floats:
    """The outcome and its limits, in a model that has only an intercept."""
    limits = effects.with_intervals(fit, np.array([[1.0, 0.0]]))[:, 0]
    return outcome_of(fit).level(limits + fit.problem.y_shift)


def is_logarithmic(effect: Effect) -> bool:
    """Whether a number's curves are straight lines in its logarithm."""
    values = effect.values
    return 0 < values[0] < values[-1] and _is_straight(effect.rows, np.log(values))


def _is_straight(rows: Floats, axis: Floats) -> bool:
    rise = rows[:, -1:] - rows[:, :1]
    line = rows[:, :1] + rise * ((axis - axis[0]) / (axis[-1] - axis[0]))[:, None]
    slack = 1e-7 * np.abs(rise) + 1e-12 * np.abs(rows).max(axis=1, keepdims=True)
    return bool((np.abs(rows - line) <= slack).all())


def _reference(fit: Fit, name: str) -> int:
    """The place of the level that the coefficients are measured from."""
    for (factor, _), contrast in fit.spec.contrasts.items():
        if name in (factor, fit.spec.recipe.factors[factor].program.column) and contrast.reference:
            return contrast.reference
    return 0


def _step(fit: Fit, name: str) -> float:
    """One unit, unless that is most of the variable's range or next to none of it."""
    variable = fit.problem.variables[name]
    moments = variable.moments[0]
    extent = moments.high - moments.low
    if variable.kind == "date" and extent >= 2:
        return 365.25 if extent > 730 else 1.0
    if extent > 1 and moments.sd() < 200:
        return 1.0
    return float(10.0 ** math.floor(math.log10(moments.sd())))
