"""For units followed through time: each arm's course, and who dropped out when."""

import numpy as np
from markupsafe import Markup

from formulareg.inference import variables
from formulareg.inference.attendance import Attendance
from formulareg.inference.course import MOST_VISITS, Course
from formulareg.render import numbers, optional
from formulareg.render.document import Table
from formulareg.render.numbers import UNDEFINED, interval_cells
from formulareg.render.plots import course as plots
from formulareg.render.report.estimates import on_own_scale
from formulareg.render.report.page import Beside, Block, Heading, Note, Pictures, Section
from formulareg.render.wording import TUKEY, Wording, capitalised, in_words

_MANY_MISSED = 0.1
_AT_RANDOM = (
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
        is_number = variables.levels_of(words.fit, found.time) is None
        step = -(-len(found.times) // MOST_VISITS)
        found = found.at(
            variables.landmarks(words.fit, found.time) if is_number else found.times[::step]
        )
    if found.arm is None:
        return Section("Over time", [Beside(_means(words, found), None if is_drawn else picture)])
    differences = _differences(words, found)
    first = [Beside(differences, pictures[0])] if is_drawn else [Pictures(pictures), *differences]
    return Section("Over time", [*first, *_means(words, found)])


def _time(words: Wording, found: Course, value: object) -> str:
    return words.value(found.time, value) if words.is_date(found.time) else words.visit(value)


def _means(words: Wording, found: Course) -> list[Block]:
    limits, notes = on_own_scale(words, found.means)
    by = [words.label(found.arm)] if found.arm else []
    rows = [
        [_time(words, found, time), *name, *interval_cells(limits[:, arm, place])]
        for place, time in enumerate(found.times)
        for arm, name in enumerate(words.cells(found.arm, found.arms))
    ]
    table = Table([words.axis(found.time), *by, "Estimate", "95% CI"], rows, 1 + len(by))
    if found.curve.averaged:
        notes.append(f"Values are {words.averaged(found.curve)}.")
    elif set(variables.predictors(words.fit)) - {found.time, found.arm}:
        notes.append(
            "Other numbers are at their means over the rows, and other levels count equally."
        )
    heading = Heading(f"{words.fitted_title} by {words.label(found.time)}")
    return [heading, table, Note(" ".join(notes))]


def _differences(words: Wording, found: Course) -> list[Block]:
    limits, blocks = words.outcome.change(found.differences[:3]), list[Block]()
    header = [words.axis(found.time), capitalised(words.difference), "95% CI", "p"]
    for other, name in enumerate(plots.comparisons(words, found)):
        rows = [
            [_time(words, found, time), *interval_cells(own), numbers.p_value(p)]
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
    blocks: list[Block] = [_extent(words, found), _AT_RANDOM]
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
    return Section("Drop-out", [Beside(blocks, first), *tables, Note(note), Pictures(others)])


def _counts(words: Wording, found: Attendance) -> Table:
    by, rows = [words.label(found.arm)] if found.arm else [], []
    for place, visit in enumerate(found.schedule.visits):
        for arm, name in enumerate(words.cells(found.arm, found.arms)):
            seen, size = found.seen[arm, place], found.units[arm]
            rows.append([words.visit(visit), *name, f"{seen:,}", f"{size:,}", f"{seen / size:.0%}"])
            if found.leavers is not None:
                is_last = place == len(found.schedule.visits) - 1
                rows[-1].append(UNDEFINED if is_last else f"{found.leavers.last[arm, place]:,}")
    header = ["Seen", "Out of", "Share", *["Then left"] * (found.leavers is not None)]
    return Table([words.axis(found.time), *by, *header], rows, 1 + len(by))
