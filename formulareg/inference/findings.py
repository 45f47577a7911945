"""What a fit says about one variable, as differences that can be put into a sentence."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from formulareg.arrays import Floats
from formulareg.inference import aliasing, effects, statistics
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
    row: Floats  # the difference of design rows, and of offsets
    is_withheld: bool  # the fit can give it no valid error
    estimate: float
    lower: float
    upper: float

    @property
    def is_open(self) -> bool:
        """Whether the limits leave the direction in doubt."""
        return self.lower <= 0 <= self.upper


@dataclass(frozen=True)
class Finding:
    """A variable's effect, and the changes that sum it up. Too many to state are left out.

    `changes` are those of `whole`, which is averaged over all the variable's partners, and
    `by_group` those of `effect`, which one of them divides.
    """

    effect: Effect
    whole: Effect
    shape: Shape
    changes: list[Change]
    by_group: list[Change]
    interactions: dict[str, float]  # each partner's p-value


def finding(fit: Fit, name: str) -> Finding:
    """The shape is read from the design's rows, so it holds however the formula was spelt."""
    effect = effects.effect(fit, name)
    whole = effect if effect.by is None else effects.effect(fit, name, split=False)
    shape: Shape = "curve"
    if effect.is_factor:
        shape = "levels"
    elif len(effect.values) == 1 or _is_straight(effect.rows, np.array(effect.values)):
        shape = "line"
    elif is_logarithmic(effect):
        shape = "log"
    by_group = [] if effect.by is None else _changes(fit, effect, shape)
    interactions = {other: effects.interaction_p(fit, name, other) for other in whole.averaged}
    return Finding(effect, whole, shape, _changes(fit, whole, shape), by_group, interactions)


def _steps(fit: Fit, effect: Effect, shape: Shape) -> tuple[list[tuple[Any, Any]], Floats]:
    """Where each step starts and ends, and its difference of rows in each group."""
    name, values, rows = effect.name, effect.values, effect.rows
    if shape == "levels":
        base = _reference(fit, name)
        others = [place for place in range(len(values)) if place != base]
        return [(values[base], values[i]) for i in others], rows[:, others] - rows[:, [base]]
    if len(values) == 1:  # a constant column
        return [(0, 1)], np.full_like(rows, np.nan)
    rise = rows[:, -1:] - rows[:, :1]
    if shape == "line":
        step = _step(fit, name)
        return [(0, step)], rise * (step / (values[-1] - values[0]))
    if shape == "log":
        extent = values[-1] / values[0]
        ratio = 2 if extent >= 4 else 1.1 if extent >= 1.2 else 1.01
        return [(1, ratio)], rise * math.log(ratio, extent)
    # Two steps, since a single one across a peak or a trough would show nothing.
    marks = effects.landmarks(fit, name)
    rows = effects.effect(fit, name, marks, split=effect.by is not None).rows
    return list(pairwise(marks)), np.diff(rows, axis=1)


def _changes(fit: Fit, effect: Effect, shape: Shape) -> list[Change]:
    """Group by group, then step by step."""
    pairs, rows = _steps(fit, effect, shape)
    if not 0 < len(pairs) * len(rows) < effects.MOST_COMPARED:
        return []
    limits = effects.with_noise(fit, rows, family=effect.family)
    if not fit.solution.rss:  # in an exact fit, a zero comes out as rounding error
        limits[np.abs(limits) < 1e-12 * statistics.response_sd(fit)] = 0.0
    withheld, limits = effects.is_withheld(fit, limits), outcome_of(fit).change(limits)
    return [
        Change(group, start, end, rows[i, j], bool(withheld[i, j]), *limits[:, i, j].tolist())
        for i, group in enumerate(effect.groups)
        for j, (start, end) in enumerate(pairs)
    ]


def coefficient_of(fit: Fit, found: Finding, change: Change) -> str | None:
    """The coefficient whose test and direction are this change's own, if there is one."""
    parts = change.row[:-1] * aliasing.column_sizes(fit)
    columns = np.flatnonzero(np.abs(parts) > 1e-10 * np.abs(parts).max())
    if len(columns) != 1 or parts[columns[0]] < 0 or change.row[-1]:
        return None
    is_alike = effects.families(fit)[columns[0]] == found.effect.family
    return fit.spec.names[columns[0]] if is_alike else None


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
