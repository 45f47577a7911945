"""For units followed through time: each arm's course, and who dropped out when."""

import numpy as np
from markupsafe import Markup

from formulareg.inference import effects
from formulareg.inference.attendance import Attendance
from formulareg.inference.course import MOST_VISITS, Course
from formulareg.render import numbers
from formulareg.render.document import Table
from formulareg.render.numbers import UNDEFINED
from formulareg.render.plots import course as plots
from formulareg.render.report.estimates import limit_cells
from formulareg.render.report.page import (
    Beside,
    Block,
    Heading,
    Note,
    Pictures,
    Section,
    optional,
)
from formulareg.render.wording import TUKEY, Wording, capitalised, in_words

_MANY_MISSED = 0.1
AT_RANDOM = (
    "The model allows for missed visits if they are missing at random: if missing one depends only "
    "on the predictors and on outcomes that were seen, and not on how things went afterwards. The "
    "data cannot show whether that is so."
)


def course_section(words: Wording, found: Course | None, is_drawn: bool) -> Section:
    """`is_drawn` says that the finding has the arms' plot already."""
    if found is None or (picture := optional(plots.course_panel, words, found)) is None:
        return Section("Over time", [])
    pictures = [picture] * (not is_drawn)
    pictures += [plots.difference_panel(words, found)] if found.arm else []
    if found.schedule is None or len(found.times) > MOST_VISITS:
        is_number = effects.levels_of(words.fit, found.time) is None
        step = -(-len(found.times) // MOST_VISITS)
        found = found.at(
            effects.landmarks(words.fit, found.time) if is_number else found.times[::step]
        )
    if found.arm is None:
        return Section("Over time", [Beside(_means(words, found), None if is_drawn else picture)])
    differences = _differences(words, found)
    first = [Beside(differences, pictures[0])] if is_drawn else [Pictures(pictures), *differences]
    return Section("Over time", [*first, *_means(words, found)])


def _time(words: Wording, found: Course, value: object) -> str:
    return words.value(found.time, value) if words.is_date(found.time) else words.visit(value)


def _means(words: Wording, found: Course) -> list[Block]:
    limits, unit = words.outcome.level(found.means), words.fitted_unit
    unit += " since 1970-01-01" * words.is_date(words.outcome.name)

    def cell(arm: int, time: int) -> str:
        return Markup("{}<small>{}</small>").format(*limit_cells(*limits[:, arm, time]))

    rows = [
        [_time(words, found, time), *(cell(arm, place) for arm in range(len(found.arms)))]
        for place, time in enumerate(found.times)
    ]
    names = [words.group(found.arm, arm) for arm in found.arms] if found.arm else ["Estimate"]
    note = "Under each figure is its 95% CI."
    if found.effect.averaged:
        note += f" Values are {words.averaged(found.effect)}."
    elif set(effects.predictors(words.fit)) - {found.time, found.arm}:
        note += " Other numbers are at their means over the rows, and other levels count equally."
    title = capitalised(words.fitted.removeprefix("the ")) + f" ({unit})" * bool(unit)
    heading = Heading(f"{title} by {words.label(found.time)}")
    return [heading, Table([words.axis(found.time), *names], rows), Note(note)]


def _differences(words: Wording, found: Course) -> list[Block]:
    limits, blocks = words.outcome.change(found.differences[:3]), list[Block]()
    header = [words.axis(found.time), capitalised(plots.difference_name(words)), "95% CI", "p"]
    for other, name in enumerate(plots.comparisons(words, found)):
        rows = [
            [_time(words, found, time), *limit_cells(*own), numbers.p_value(p)]
            for time, own, p in zip(found.times, limits[:, other].T, found.differences[3, other])
        ]
        blocks += [Heading(f"Difference: {name}"), Table(header, rows)]
    note = "Positive means that the first level named is higher. Nothing is adjusted for looking "
    note += "at several times." + f" Intervals and p-values {TUKEY}." * (len(found.arms) > 2)
    if np.isnan(limits[0]).any():
        note += f" A dash ({UNDEFINED}) is a difference that the model fixes, or cannot estimate."
    return [*blocks, Note(note)]


def _extent(words: Wording, found: Attendance) -> str:
    """How many were lost, or if the visits have no known order, how many of those were missed."""
    total, who = int(found.units.sum()), words.members(found.unit)
    if not (found.schedule.is_ordered and (lost := int(found.lost.sum()))):
        planned = total * len(found.schedule.visits)
        return (
            f"The {total:,} {who} missed {found.missed:,} of {planned:,} visits "
            f"({found.missed / planned:.0%})."
        )
    text = f"Of {total:,} {who}, {lost:,} ({lost / total:.0%}) were not seen at the last visit"
    if found.arm is None:
        return f"{text}."
    parts = [
        f"{own:,} of {size:,} for “{words.group(found.arm, arm)}”"
        for arm, own, size in zip(found.arms, found.lost, found.units)
    ]
    return f"{text}: {in_words(parts)}."


def dropout_warnings(words: Wording, found: Attendance | None) -> list[str]:
    """For the finding, if many visits were missed."""
    if found is None:
        return []
    share = found.missed / found.seen.shape[1]
    if max(share, found.lost.sum() * found.schedule.is_ordered) < _MANY_MISSED * found.units.sum():
        return []
    text = (
        "{} The model allows for that only if missing a visit depends on what had been seen, and "
        'on nothing unseen. <a href="#drop-out">See the drop-out.</a>'
    )
    return [Markup(text).format(_extent(words, found))]


def dropout_section(words: Wording, found: Attendance | None) -> Section:
    """Counts at each visit, and how those who left had been doing."""
    if found is None or not found.missed:
        return Section("Drop-out", [])
    first, *others = plots.attendance_panels(words, found)
    blocks: list[Block] = [_extent(words, found), AT_RANDOM]
    note = (
        "A missing value and an absent row count alike. Anyone with no usable row is not counted."
    )
    if not found.schedule.is_ordered:
        note += (
            f" The values of {words.label(found.time)} do not say which visit came last. Make "
            "the column a number or an ordered category to see who left when."
        )
    elif found.leavers is None:
        note += " Counts by arm and by last visit need the rows, which are not saved."
    tables = [_counts(words, found)] * (len(found.schedule.visits) <= MOST_VISITS)
    pictures = [Pictures(others)] * bool(others)
    return Section("Drop-out", [Beside(blocks, first), *tables, Note(note), *pictures])


def _counts(words: Wording, found: Attendance) -> Table:
    def cell(arm: int, visit: int) -> str:
        seen = f"{found.seen[arm, visit]:,} ({found.seen[arm, visit] / found.units[arm]:.0%})"
        is_last = visit == len(found.schedule.visits) - 1
        if found.leavers is None or is_last or not (left := found.leavers.last[arm, visit]):
            return seen
        return Markup("{}<small>{} then left</small>").format(seen, f"{left:,}")

    names = [words.group(found.arm, arm) for arm in found.arms] if found.arm else [""]
    header = [
        f"{name}{': seen' if name else 'Seen'} (of {size:,})"
        for name, size in zip(names, found.units)
    ]
    rows = [
        [words.visit(visit), *(cell(arm, place) for arm in range(len(names)))]
        for place, visit in enumerate(found.schedule.visits)
    ]
    return Table([words.axis(found.time), *header], rows)
