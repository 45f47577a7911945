"""Units followed through time: each arm's course, their difference, and who dropped out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from formulareg.arrays import Floats
from formulareg.diagnostics import plot_data
from formulareg.errors import FormulaRegError, NotAvailableError
from formulareg.inference import variables
from formulareg.inference.attendance import Attendance, Leavers, attendance_of
from formulareg.inference.course import MOST_ARMS, Course, course_of
from formulareg.inference.event_study import event_study
from formulareg.render.plots import panel
from formulareg.render.plots.effects import mark_outcome, outcome_axis
from formulareg.render.plots.panel import GREY, HEIGHT, Panel
from formulareg.render.wording import TUKEY, Wording, capitalised

_MOST_MARKED = 12  # visits that each get a marker and a bar


def _by(words: Wording, by: str | None) -> list[str]:
    names = [] if by is None else variables.chosen(words.fit, by)
    if names and not 1 < len(variables.levels_of(words.fit, names[0]) or ()) <= MOST_ARMS:
        raise FormulaRegError(
            f"by= takes a category with 2 to {MOST_ARMS} levels, not {by!r}.", options=["by"]
        )
    return names


def course_panels(words: Wording, time: str | None = None, by: str | None = None) -> list[Panel]:
    """Each arm's course, and then the differences between arms."""
    time = time and variables.chosen(words.fit, time)[0]
    found = course_of(words.fit, _by(words, by), time)
    return [course_panel(words, found), *([difference_panel(words, found)] if found.arm else [])]


def event_study_panels(words: Wording, time: str | None = None) -> list[Panel]:
    """Each period's coefficient, and the reference period at zero."""
    fit, study = words.fit, event_study(words.fit, time)
    shown = np.array(study.columns) - bool(fit.effects)
    limits = np.insert(plot_data.coefficient_limits(fit)[:, shown], study.reference, 0.0, axis=1)
    column = fit.spec.recipe.factors[study.time].program.column or study.time
    axis, reference = _TimeAxis(words, column, study.periods), study.periods[study.reference]
    is_bare = np.isfinite(limits[0]) & ~np.isfinite(limits[1])  # which would pass for precise
    key = "estimate" + f" (no bar: {panel.NO_INTERVAL})" * bool(is_bare.any())

    def draw(ax: Axes) -> None:
        place = axis.places[study.reference]
        ax.axhline(0, color=panel.GREY, linewidth=0.7, linestyle=panel.GUIDE)
        marks = axis.draw(ax, limits[:, None], [0], is_joined=False)
        marks += ax.plot(place, 0, "o", color=panel.INK, mfc="white", markersize=7, zorder=5)
        axis.frame(ax, f"difference in {words.linked}")
        panel.legend(ax, marks, [key, f"reference: {words.visit(reference)}"])

    base = f"{words.label(column)} {words.visit(reference)}"
    description = f"Each period's coefficient, against {base}."
    note = (
        "The hollow marker is the reference period, which is zero by construction. Intervals are "
        "95% and for one period at a time. Estimates far from zero before the event cast doubt on "
        "those after it."
    )
    return [Panel("Each period against the reference", description, draw, note)]


class _TimeAxis:
    """Numbers keep their spacing, and other visits are evenly spread."""

    def __init__(self, words: Wording, time: str, visits: Sequence[Any]) -> None:
        self.words, self.time, self.visits = words, time, visits
        self.is_number = all(type(visit) in (int, float) for visit in visits)
        self.places = np.array(visits if self.is_number else range(len(visits)), float)
        self.is_date = words.is_date(time) and self.is_number

    def frame(self, ax: Axes, y: str) -> None:
        panel.frame(ax, self.words.axis(self.time), y)
        names = [panel.shortened(self.words.visit(visit), 14) for visit in self.visits]
        gap = np.diff(self.places).min(initial=np.inf) / (np.ptp(self.places) or 1)
        needed = (max(map(len, names)) + 1) / 40  # of the axis, for one name
        if self.is_date:
            panel.as_dates(ax.xaxis)
        elif not self.is_number or gap >= needed:
            step = max(int(np.ceil(needed / gap)), 1)
            panel.set_marks(ax.xaxis, self.places[::step], names[::step], **panel.plain_text(8.5))

    def draw(self, ax: Axes, limits: Floats, styles: Sequence[int], is_joined: bool) -> list[Any]:
        """Series × times, as markers with bars, or among many times as lines with bands."""
        marks, span = [], np.ptp(self.places)
        for place, (index, (middle, *ends)) in enumerate(zip(styles, limits.transpose(1, 0, 2))):
            (colour, _, marker), x = panel.series(index), self.places
            if len(x) <= _MOST_MARKED and ends:
                x = x + 0.022 * span * (place - (len(styles) - 1) / 2)
                ax.vlines(x, *ends, color=colour, linewidth=1.3)
            elif ends:
                ax.fill_between(x, *ends, color=colour, alpha=0.2, linewidth=0)
            marks.append(panel.line(ax, x, middle, index))
            if len(x) <= _MOST_MARKED or not is_joined:
                marks[-1].set(marker=marker, markersize=6, mec="white", mew=0.7)
            if not is_joined:
                marks[-1].set(linestyle="none")
        return marks


def _limits(found: Course) -> str:
    shape = "Bars" if len(found.times) <= _MOST_MARKED else "Bands"
    return f"{shape} are 95% confidence intervals."


def _is_joined(found: Course) -> bool:
    return found.schedule is None or found.schedule.is_ordered


def course_panel(words: Wording, found: Course) -> Panel:
    """The fitted outcome of the average unit."""
    if not np.isfinite(found.means[0]).any():
        raise NotAvailableError(f"the course over {found.time} cannot be estimated: see `aliased`.")
    axis = _TimeAxis(words, found.time, found.times)
    names = words.groups(found.arm, found.arms)

    def draw(ax: Axes) -> None:
        marks = axis.draw(ax, found.means, range(len(found.arms)), _is_joined(found))
        axis.frame(ax, outcome_axis(words))
        mark_outcome(words, ax.yaxis)
        panel.legend(ax, marks, names)

    title = f"Fitted {words.label(words.outcome.name)} by {words.label(found.time)}"
    title += f" and {words.label(found.arm)}" if found.arm else ""
    note = f"The model's estimates, not plain averages of those who were seen. {_limits(found)}"
    if found.curve.averaged:
        note += f" Values are {words.averaged(found.curve)}."
    return Panel(title, f"{title}.", draw, note, HEIGHT + panel.legend_height(names))


def difference_panel(words: Wording, found: Course) -> Panel:
    """Each arm against the reference, at each time."""
    axis, names = _TimeAxis(words, found.time, found.times), comparisons(words, found)
    limits = words.outcome.change(found.differences[:3])

    def draw(ax: Axes) -> None:
        ax.axhline(0, color=GREY, linewidth=0.9, linestyle=panel.GUIDE)
        marks = axis.draw(ax, limits, found.others, _is_joined(found))
        axis.frame(ax, words.difference)
        panel.legend(ax, marks, names)

    title = f"Difference in {words.label(words.outcome.name)} by {words.label(found.time)}"
    note = f"{_limits(found)} One that crosses zero leaves the direction uncertain."
    note += f" They {TUKEY}." * (len(found.arms) > 2)
    note += " The formula holds the difference the same at all times." * (not found.diverges)
    return Panel(title, f"{title}.", draw, note, HEIGHT + panel.legend_height(names))


def comparisons(words: Wording, found: Course) -> list[str]:
    """Each other arm against the base, in words."""
    names = words.groups(found.arm, found.arms)
    return [words.versus(names[place], names[found.base]) for place in found.others]


def dropout_panels(words: Wording, by: str | None = None) -> list[Panel]:
    """The share seen at each visit, and then in each arm the course by last visit."""
    return attendance_panels(words, attendance_of(words.fit, _by(words, by)))


def attendance_panels(words: Wording, found: Attendance) -> list[Panel]:
    """As `dropout_panels`, for counts that are at hand."""
    axis, who = _TimeAxis(words, found.time, found.schedule.visits), words.members(found.unit)
    names = words.groups(found.arm, found.arms)

    def draw(ax: Axes) -> None:
        shares = 100 * found.seen / found.units[:, None]
        marks = axis.draw(ax, shares[None], range(len(shares)), found.schedule.is_ordered)
        ax.set_ylim(0, 104)
        axis.frame(ax, "share seen (%)")
        panel.legend(ax, marks, [f"{n} ({own:,})" for n, own in zip(names, found.units)])

    title = f"{capitalised(who)} seen at each visit"
    panels = [Panel(title, f"{title}, as a share.", draw, "", HEIGHT + panel.legend_height(names))]
    if found.leavers is not None and len(found.leavers.spans) > 1:
        for place, name in enumerate(names or [""]):
            panels.append(_leavers_panel(words, axis, found.leavers, place, name))
    return panels


def _leavers_panel(words: Wording, axis: _TimeAxis, found: Leavers, arm: int, name: str) -> Panel:
    sizes = [found.last[arm, start : end + 1].sum() for start, end in found.spans]
    kept = [place for place, size in enumerate(sizes) if size]
    ends = [dict.fromkeys(words.visit(axis.visits[at]) for at in span) for span in found.spans]
    names = [f"last at {' to '.join(ends[place])} ({sizes[place]:,})" for place in kept]
    low, high = np.nanmin(found.means), np.nanmax(found.means)

    def draw(ax: Axes) -> None:
        # The arms share one scale, and those who stayed have the first colour.
        ax.update_datalim([(axis.places[0], low), (axis.places[-1], high)])
        styles = [len(sizes) - 1 - place for place in kept]
        marks = axis.draw(ax, found.means[None, arm, kept], styles, True)
        axis.frame(ax, outcome_axis(words))
        mark_outcome(words, ax.yaxis)
        panel.legend(ax, marks, names)

    title = f"Observed {words.label(words.outcome.name)} by last visit" + f": {name}" * bool(name)
    note = (
        "Plain averages of what was seen, with the number in each group. If those who left were "
        "doing differently, an average of those who stayed would mislead."
    )
    return Panel(title, f"{title}.", draw, note * (not arm), HEIGHT + panel.legend_height(names))
