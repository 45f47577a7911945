"""For rows that follow each unit through time: which variable is time, and each arm's course."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.groups import visit_order
from formulareg.design.sample import Sample, group_codes
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.formula.recipe import columns_of
from formulareg.inference import curves, variables
from formulareg.inference.curves import Curve
from formulareg.inference.means import reference_of
from formulareg.inference.measures import Fitted

MOST_ARMS, MOST_VISITS = 6, 30
_TIME = re.compile(
    r"(time(point)?|a?visitn?|wave|occasion|session|period|minute|hour|day|week|month|year)s?|t"
)
_ARM = re.compile(r"arm(cd)?|treat(ment|ed)?|trt\w*|tx|group|drug|therapy|intervention")


def _says(pattern: re.Pattern[str], name: str) -> bool:
    """Whether any word of a name, such as study_day or VisitNo, matches."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return any(pattern.fullmatch(word.lower()) for word in words)


def every_row(fit: Estimate) -> Sample | None:
    """None for a saved model, and for a stream of which only a sample is kept."""
    try:
        sample = fit.each[0].data.visible[1]
    except NotAvailableError:
        return None
    return sample if sample.count == fit.data.rows else None


def unit_of(fit: Estimate) -> tuple[str, ...]:
    """The columns that name what is followed: the unit of `repeated`, or the finest groups."""
    if repeated := fit.data.roles.repeated:
        return (repeated.unit,)
    if (mixed := fit.each[0].mixed) is None or not mixed.groupings:
        return ()
    return max(mixed.groupings, key=lambda own: len(own.counts)).terms[0].columns


def time_of(fit: Estimate) -> str | None:
    """The predictor that is plainly time within the units, if there is one."""
    roles, unit = fit.data.roles, unit_of(fit)
    names = variables.predictors(fit) if unit else []
    if roles.repeated and roles.repeated.time in names:
        return roles.repeated.time
    parts = (fit.data.parts[term.name].spec.recipe for term in roles.random if term.has_slopes)
    slopes, sample = columns_of(e for part in parts for e in part.predictors), every_row(fit)
    for name in sorted(names, key=lambda name: name not in slopes):
        is_named = _says(_TIME, name) or fit.data.variables[name].kind in ("date", "duration")
        if is_named and name in slopes:
            return name
        if sample is None:
            if _TIME.fullmatch(name.lower()):
                return name
        elif (is_named or name in slopes) and name in sample.chunk.columns:
            units, (times, levels) = group_codes(sample, unit)[0], sample.grouping(name)
            pairs = len(np.unique(units * len(levels.values) + times))
            # With no name to go by, it takes a schedule: a few values, each once in a unit.
            is_schedule = pairs == sample.count and 2 < len(levels.values) <= MOST_VISITS
            if pairs > units.max() + 1 and (is_named or is_schedule):
                return name
    return None


def arm_of(fit: Estimate, time: str | None, focus: Sequence[str] = ()) -> str | None:
    """The category to draw by: one in focus, named like a treatment, or interacting with time."""
    partners = variables.partners(fit, time) if time else []
    reasons = {
        name: (name in focus, _says(_ARM, name), name in partners)
        for name in dict.fromkeys([*focus, *variables.predictors(fit)])
        if name != time and 1 < len(variables.levels_of(fit, name) or ()) <= MOST_ARMS
    }
    return max((n for n in reasons if any(reasons[n])), key=reasons.__getitem__, default=None)


@dataclass(frozen=True)
class Schedule:
    """The values of time, from first to last if `is_ordered`. Text need not say its order."""

    visits: list[Any]
    is_ordered: bool


def schedule_of(fit: Estimate, time: str) -> Schedule | None:
    """None if the times are many and not those of `repeated`, or if they are not known."""
    repeated, sample = fit.data.roles.repeated, every_row(fit)
    is_sorted, is_certain = True, False
    if repeated and repeated.time == time and (mixed := fit.each[0].mixed) and mixed.visits:
        visits = mixed.visits.labels.tolist()
    elif sample is not None and time in sample.chunk.columns:
        if len(levels := sample.grouping(time)[1].values) > MOST_VISITS:
            return None
        visits = levels[visit_order(sample, time)[0]].tolist()
    elif (visits := variables.levels_of(fit, time)) is None:
        return None
    else:
        is_sorted = False
    if not all(isinstance(label, str) for label in visits) or visits != sorted(visits):
        return Schedule(visits, True)
    # The alphabet would put "post" before "pre", so its order needs other support.
    if sample is not None and time in sample.chunk.columns:
        source = sample.chunk.columns[time].source
        is_certain = source is not None and bool(getattr(source.dtype, "ordered", False))
    is_numbered = len({re.sub(r"[\d.]+", "", label) for label in visits}) == 1
    return Schedule(visits, is_certain or (is_sorted and is_numbered))


@dataclass(frozen=True)
class Course:
    """The fitted outcome of the average unit, at each time and in each arm.

    Without a `schedule`, the times span the variable's range.
    """

    fit: Estimate
    time: str
    arm: str | None
    schedule: Schedule | None
    curve: Curve

    @property
    def times(self) -> list[Any]:
        return self.curve.values if self.arm is None else self.curve.groups

    @property
    def arms(self) -> list[Any]:
        return [None] if self.arm is None else self.curve.values

    @property
    def diverges(self) -> bool:
        """Whether the model lets the difference between arms change with time."""
        return self.arm is not None and self.time in variables.partners(self.fit, self.arm)

    @cached_property
    def means(self) -> Floats:
        """Estimates and limits: 3 × arms × times."""
        limits = Fitted(self.fit, self.curve).limits
        return limits if self.arm is None else limits.transpose(0, 2, 1)

    @cached_property
    def base(self) -> int:
        """The place of the arm that the others are compared with."""
        return 0 if self.arm is None else reference_of(self.fit, self.arm)

    @property
    def others(self) -> list[int]:
        return [place for place in range(len(self.arms)) if place != self.base]

    @cached_property
    def differences(self) -> Floats:
        """Each other arm less the base, with Tukey's limits and p: 4 × others × times."""
        ends = np.array(self.others, np.intp)
        found = Fitted(self.fit, self.curve).differences(np.full_like(ends, self.base), ends)
        return found.transpose(0, 2, 1)

    def at(self, times: list[Any]) -> "Course":
        return replace(self, curve=_curve(self.fit, self.time, self.arm, times))


def _curve(fit: Estimate, time: str, arm: str | None, times: list[Any]) -> Curve:
    if arm is None:
        return curves.curve_of(fit, time, times, split=False)
    return curves.curve_of(fit, arm, split=(time, times))


def course_of(fit: Estimate, focus: Sequence[str] = (), time: str | None = None) -> Course:
    """`time` names the variable, where it is not plain which that is."""
    if not unit_of(fit):
        raise NotAvailableError(
            "a course over time needs a fit with repeated= or random effects.", options=["repeated"]
        )
    if (time := time or time_of(fit)) is None:
        raise NotAvailableError(
            "no predictor is plainly time within the groups. Put time in the formula, and name "
            'it as in plot("course", time="week").',
            options=["time"],
        )
    arm, schedule = arm_of(fit, time, focus), schedule_of(fit, time)
    is_number = fit.data.variables[time].levels is None
    # Dates and labelled values are set as the numbers that the model takes them for.
    if schedule and is_number and not all(isinstance(v, int | float) for v in schedule.visits):
        known = every_row(fit) and np.unique(variables.observed(fit.each[0], time)).tolist()
        values = variables.levels_of(fit, time) or known
        schedule = Schedule(values, True) if values else None
    times = schedule.visits if schedule else curves.curve_of(fit, time, split=False).values
    return Course(fit, time, arm, schedule, _curve(fit, time, arm, times))
