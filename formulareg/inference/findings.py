"""What a fit says about one variable, as differences that can be put into a sentence."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.inference import curves, variables
from formulareg.inference.course import Course
from formulareg.inference.curves import Curve
from formulareg.inference.means import reference_of
from formulareg.inference.measures import Fitted, is_straight, other_ratios
from formulareg.inference.outcome import outcome_of

Shape = Literal["line", "log", "curve", "span", "levels"]
_MOST_EARLIER = 4  # sentences about visits before the last. More read better as a table.


@dataclass(frozen=True)
class Change:
    """The outcome at `end` less that at `start`, as Outcome.change gives it, within one group.

    A line has the same change everywhere, so it starts at 0 and ends at its step. So has a
    logarithm, which starts at 1 and ends at its ratio. Under a penalty the limits show only how
    far chance could move the estimate, and are no confidence interval.

    Through a link, a line gives no one difference, so that is stated over a span of values.
    """

    group: Any
    start: Any
    end: Any
    row: Floats  # the difference of design rows, and of offsets, on the link's scale
    is_withheld: bool  # the fit can give it no valid error
    estimate: float
    lower: float
    upper: float
    other_ratio: Floats | None = None  # as Outcome names it, with its limits
    fitted: Floats | None = None  # at `start` and at `end`

    @property
    def ratio(self) -> Floats:
        """A change in percent as a ratio, with its limits."""
        return 1 + np.array([self.estimate, self.lower, self.upper]) / 100

    @property
    def is_open(self) -> bool:
        """Whether the limits leave the direction in doubt."""
        return self.lower <= 0 <= self.upper


@dataclass(frozen=True)
class Finding:
    """A variable's effect, and the changes that sum it up. Too many to state are left out.

    `changes` are those of `whole`, which is averaged over all the variable's partners, and
    `by_group` those of `curve`, which one of them divides. With a `base`, the changes are
    differences in differences: each group's change less that in the base group.

    `taken` has `whole` and `curve` again, saying how the changes treat the other variables. A
    difference through a link depends on them all.
    """

    curve: Curve
    whole: Curve
    shape: Shape
    changes: list[Change]
    by_group: list[Change]
    interactions: dict[str, float]  # each partner's p-value
    taken: tuple[Curve, Curve]
    base: Any = None
    is_by_visit: bool = False  # `changes` are then at the last visit, and `by_group` at the others

    @property
    def every_change(self) -> list[Change]:
        return [*self.changes, *self.by_group]

    @property
    def family(self) -> int:
        """As Curve.family. An interaction is not adjusted, and nor is its coefficient."""
        return self.curve.family if self.base is None else 2


@dataclass(frozen=True)
class Findings:
    stated: list[Finding]
    swallowed: list[str]  # variables of which only interactions can be stated
    refused: list[str]  # why others have no finding


def leading(fit: Estimate, count: int, course: Course | None = None) -> list[str]:
    """The formula's first variables. Beside absorbed effects, an interaction keeps its place.

    A course puts its arm and its time first. Beside an arm, single visits are left to the plot.
    """
    names = variables.kept(fit)
    if course is not None:
        names.sort(key=lambda name: (name != course.arm, name != course.time))
        if course.arm and variables.levels_of(fit, course.time):
            names.remove(course.time)
    if fit.effects and any(len(term) > 1 for term in fit.spec.recipe.terms):
        written = fit.spec.recipe.formula.partition("~")[2]
        found = {name: re.search(rf"(?<!\w){re.escape(name)}(?!\w)", written) for name in names}
        names.sort(key=lambda name: match.start() if (match := found[name]) else len(written))
    return names[:count]


def gather(fit: Estimate, names: Sequence[str], course: Course | None = None) -> Findings:
    """What can be said of each variable, in order."""
    found, pairs = Findings([], [], []), set[tuple[str, str]]()
    for name in names:
        try:
            if course and name == course.arm and (last := _at_last_visit(fit, course)):
                found.stated.append(last)
                continue
            if not curves.is_swallowed(fit, curve := curves.curve_of(fit, name)):
                found.stated.append(finding(fit, curve))
                continue
        except NotAvailableError as error:
            found.refused.append(str(error))
            continue
        found.swallowed.append(name)
        for other in variables.partners(fit, name):
            if (other, name) not in pairs and len(pairs) < curves.MOST_COMPARED:
                pairs.add((name, other))
                with suppress(NotAvailableError):
                    found.stated.extend(_interaction(fit, name, other))
    return found


def _at_last_visit(fit: Estimate, course: Course) -> Finding | None:
    """An average over the rows would count the early visits most, since fewer have left by then."""
    if not (course.diverges and course.schedule and course.schedule.is_ordered):
        return None
    *earlier, last = course.times
    found = finding(fit, course.at([last]).curve)
    if all(math.isnan(change.estimate) for change in found.by_group):
        return None
    others = finding(fit, course.at(earlier).curve).by_group if earlier else []
    others = others if len(others) <= _MOST_EARLIER else []
    return replace(
        found, curve=course.curve, changes=found.by_group, by_group=others, is_by_visit=True
    )


def _interaction(fit: Estimate, name: str, other: str) -> list[Finding]:
    """How a step in one variable differs between groups of the one that has fewer."""
    levels = {own: variables.levels_of(fit, own) or [] for own in (name, other)}
    by, inner = sorted(levels, key=lambda own: len(levels[own]) or curves.MOST_COMPARED)
    if groups := levels[by]:
        base = reference_of(fit, by)
        groups = [groups[base], *groups[:base], *groups[base + 1 :]]
    else:
        start = variables.landmarks(fit, by)[0]
        groups = [start, start + _step(fit, by)]
    # A partner that neither a term nor the effects supply is zero in one group by construction.
    is_free = variables.has_term(fit, other) or variables.is_absorbed(fit, other)
    if len(groups) < 2 or not (is_free and variables.has_term(fit, name, other)):
        return []
    curve = curves.curve_of(fit, inner, split=(by, groups))
    shape = _shape(curve)
    steps = _steps(fit, curve, shape)
    changes = _changes(fit, replace(steps, rows=steps.rows[1:] - steps.rows[:1]), groups[1:], 2)
    if all(math.isnan(change.estimate) for change in changes):
        return []
    interactions = {by: variables.interaction_p(fit, inner, by)}
    return [Finding(curve, curve, shape, changes, [], interactions, (curve, curve), groups[0])]


def finding(fit: Estimate, curve: Curve) -> Finding:
    """One variable's own effect."""
    name, shape = curve.name, _shape(curve)
    # A number's steps need no curve, and each of its values can take a pass over the rows.
    ends = None if curve.is_factor else sorted({curve.values[0], curve.values[-1]})
    whole = curve if curve.by is None else curves.curve_of(fit, name, ends, split=False)
    if not is_straight(fit, whole) and shape in ("line", "log") and len(curve.values) > 1:
        shape = "span"
    interactions = {other: variables.interaction_p(fit, name, other) for other in whole.averaged}

    def state(own: Curve) -> tuple[Curve, list[Change]]:
        steps = _steps(fit, own, shape)
        taken = steps.fitted.taken if steps.fitted and not is_straight(fit, own) else own
        return taken, _changes(fit, steps, own.groups, own.family)

    overall, changes = state(whole)
    within, by_group = (overall, []) if curve.by is None else state(curve)
    return Finding(curve, whole, shape, changes, by_group, interactions, (overall, within))


def _shape(curve: Curve) -> Shape:
    """It is read from the design's rows, so it holds however the formula was spelt."""
    if curve.is_factor:
        return "levels"
    if len(curve.values) == 1 or _is_line(curve.rows, np.array(curve.values)):
        return "line"
    return "log" if is_logarithmic(curve) else "curve"


@dataclass(frozen=True)
class _Steps:
    """Where each step starts and ends, and its difference of rows in each group.

    Steps between particular values also have the fit there, and their places among its values.
    """

    curve: Curve
    pairs: list[tuple[Any, Any]]
    rows: Floats
    fitted: Fitted | None = None
    places: Ints | None = None


def _steps(fit: Estimate, curve: Curve, shape: Shape) -> _Steps:
    name, values, rows = curve.name, curve.values, curve.rows
    if shape == "levels":
        base = reference_of(fit, name)
        return _between(fit, curve, [(base, i) for i in range(len(values)) if i != base])
    if len(values) == 1:  # a constant column
        return _Steps(curve, [(0, 1)], np.full_like(rows, np.nan))
    rise = rows[:, -1:] - rows[:, :1]
    if shape == "line":
        step = _step(fit, name)
        return _Steps(curve, [(0, step)], rise * (step / (values[-1] - values[0])))
    if shape == "log":
        extent = values[-1] / values[0]
        ratio = 2 if extent >= 4 else 1.1 if extent >= 1.2 else 1.01
        return _Steps(curve, [(1, ratio)], rise * math.log(ratio, extent))
    # A curve takes two steps, since a single one across a peak or a trough would show nothing.
    marks = variables.landmarks(fit, name)
    marks = marks if shape == "curve" else [marks[0], marks[-1]]
    split = False if curve.by is None else (curve.by, curve.groups)
    return _between(fit, curves.curve_of(fit, name, marks, split), [*pairwise(range(len(marks)))])


def _between(fit: Estimate, curve: Curve, pairs: list[tuple[int, int]]) -> _Steps:
    places = np.array(pairs, np.intp).reshape(-1, 2).T
    rows = curve.rows[:, places[1]] - curve.rows[:, places[0]]
    ends = [(curve.values[start], curve.values[end]) for start, end in pairs]
    return _Steps(curve, ends, rows, Fitted(fit, curve), places)


def _changes(fit: Estimate, steps: _Steps, groups: list[Any], family: int) -> list[Change]:
    """Group by group, then step by step, without those that are zero by construction."""
    rows, outcome, fitted = steps.rows, outcome_of(fit), None
    if not 0 < len(steps.pairs) * len(rows) < curves.MOST_COMPARED:
        return []
    if outcome.is_linear or steps.fitted is None or steps.places is None:
        limits = curves.with_noise(fit, rows, family=family)[:3]
    else:
        limits = steps.fitted.differences(*steps.places)[:3]
        with suppress(NotAvailableError):
            fitted = steps.fitted.limits[0][:, steps.places.T]
    withheld, limits = curves.is_withheld(fit, limits), outcome.change(limits)
    is_nil, others = curves.is_nil(steps.curve, rows), other_ratios(fit, rows, family)
    return [
        replace(
            Change(group, start, end, rows[i, j], bool(withheld[i, j]), *limits[:, i, j].tolist()),
            other_ratio=None if others is None else others[:, i, j],
            fitted=None if fitted is None else fitted[i, j],
        )
        for i, group in enumerate(groups)
        for j, (start, end) in enumerate(steps.pairs)
        if not is_nil[i, j]
    ]


def coefficient_of(fit: Estimate, found: Finding, change: Change) -> str | None:
    """The coefficient whose test and direction are this change's own, if there is one."""
    parts = change.row[:-1] * fit.data.column_sizes
    columns = np.flatnonzero(np.abs(parts) > 1e-10 * np.abs(parts).max())
    if len(columns) != 1 or parts[columns[0]] < 0 or change.row[-1] or found.shape == "span":
        return None
    is_alike = curves.families(fit)[columns[0]] == found.family
    return fit.spec.names[columns[0]] if is_alike else None


def is_logarithmic(curve: Curve) -> bool:
    """Whether a number's curves are straight lines in its logarithm."""
    values = curve.values
    return 0 < values[0] < values[-1] and _is_line(curve.rows, np.log(values))


def _is_line(rows: Floats, axis: Floats) -> bool:
    rise = rows[:, -1:] - rows[:, :1]
    line = rows[:, :1] + rise * ((axis - axis[0]) / (axis[-1] - axis[0]))[:, None]
    slack = 1e-7 * np.abs(rise) + 1e-12 * np.abs(rows).max(axis=1, keepdims=True)
    return bool((np.abs(rows - line) <= slack).all())


def _step(fit: Estimate, name: str) -> float:
    """One unit, unless that is most of the variable's range or next to none of it."""
    variable = fit.data.variables[name]
    moments = variable.moments[0]
    extent = moments.high - moments.low
    if variable.kind == "date" and extent >= 2:
        return 365.25 if extent > 730 else 1.0
    if extent > 1 and moments.sd() < 200:
        return 1.0
    return float(10.0 ** math.floor(math.log10(moments.sd())))
