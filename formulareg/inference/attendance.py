"""Who was seen at each visit, and how those who left had been doing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.design.sample import Sample, group_codes
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.formula.levels import locate
from formulareg.inference import course, variables

_MOST_PATTERNS = 5


@dataclass(frozen=True)
class Leavers:
    """Units by their last visit. Among many visits, neighbouring ones are pooled."""

    last: Ints  # arms × visits: how many were last seen there
    spans: list[tuple[int, int]]  # the earliest and the latest last visit of each pattern
    means: Floats  # of the response as it was seen: arms × patterns × visits


@dataclass(frozen=True)
class Attendance:
    """It counts only rows that were used, so a missing value and an absent row are alike."""

    unit: tuple[str, ...]
    time: str
    schedule: course.Schedule
    arm: str | None
    arms: list[Any]
    units: Ints  # in each arm
    seen: Ints  # arms × visits
    leavers: Leavers | None = None  # needs every row, and visits in a known order

    @property
    def missed(self) -> int:
        """Visits, over all the units."""
        return int(np.sum(self.units[:, None] - self.seen))

    @property
    def lost(self) -> Ints:
        """In each arm, the units that were not seen at the last visit."""
        return self.units - self.seen[:, -1]


def attendance_of(fit: Estimate, focus: Sequence[str] = ()) -> Attendance:
    """By arm if every row is at hand, and if no unit changes its arm."""
    repeated, unit, sample = fit.data.roles.repeated, course.unit_of(fit), course.every_row(fit)
    modelled = course.time_of(fit)
    time = repeated.time if repeated else modelled
    if time is None or (schedule := course.schedule_of(fit, time)) is None:
        raise _no_visits()
    if sample is None or time not in sample.chunk.columns:
        if fit.mixed is None or (visits := fit.mixed.visits) is None:
            raise NotAvailableError(
                "counting drop-out under random effects needs every row, and a saved model or a "
                "large stream keeps too few. Fit the model on a table in memory."
            )
        counts = np.array([visits.units]), visits.counts[None]
        return Attendance(unit, time, schedule, None, [None], *counts)
    units, (codes, levels) = group_codes(sample, unit)[0], sample.grouping(time)
    size, count = len(schedule.visits), int(units.max()) + 1
    places = locate(levels.values, np.array(schedule.visits, levels.values.dtype))[codes]
    if not repeated and len(np.unique(units * size + places)) < sample.count:
        raise _no_visits()
    arm, of_unit = course.arm_of(fit, modelled or time, focus), np.zeros(count, np.intp)
    if arm is not None:
        of_unit[units] = of_row = variables.observed(fit, arm)
        if (of_unit[units] != of_row).any():
            arm, of_unit = None, np.zeros(count, np.intp)
    arms = (variables.levels_of(fit, arm) if arm else None) or [None]
    seen = _tally((len(arms), size), (of_unit[units], places))
    leavers = _leavers(sample, units, places, of_unit, seen.shape) if schedule.is_ordered else None
    totals = np.bincount(of_unit, minlength=len(arms))
    return Attendance(unit, time, schedule, arm, arms, totals, seen, leavers)


def _no_visits() -> NotAvailableError:
    return NotAvailableError(
        "drop-out needs visits that the units share, with one row for each. Name them with "
        'repeated=Repeated("patient", "visit").',
        options=["repeated"],
    )


def _tally(shape: tuple[int, ...], places: tuple[Ints, ...], values: Floats | None = None) -> Any:
    cells = np.ravel_multi_index(places, shape)
    return np.bincount(cells, values, int(np.prod(shape))).reshape(shape)


def _leavers(
    sample: Sample, units: Ints, places: Ints, arms: Ints, shape: tuple[int, int]
) -> Leavers:
    last = np.zeros(len(arms), np.intp)
    np.maximum.at(last, units, places)
    *early, final = np.unique(last).tolist()
    runs: list[Any] = np.array_split(early, min(len(early), _MOST_PATTERNS - 1)) if early else []
    spans = [(int(run[0]), int(run[-1])) for run in runs] + [(final, final)]
    patterns = np.searchsorted([end for _, end in spans], last)
    cells = (shape[0], len(spans), shape[1]), (arms[units], patterns[units], places)
    counts = _tally(*cells)
    means = _tally(*cells, sample.used(sample.outcome)) / np.where(counts, counts, np.nan)
    return Leavers(_tally(shape, (arms, last)), spans, means)
