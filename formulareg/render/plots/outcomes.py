"""The fit against outcomes that dots cannot show: survival curves, and the calibration of risks."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes

from formulareg.arrays import Floats
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.inference import observed, variables
from formulareg.render.plots import panel, points
from formulareg.render.plots.panel import BLUE, GREY, HEIGHT, Panel
from formulareg.render.wording import Wording

MOST_CURVES = 6
_MOST_STEPS, _MOST_TICKS = 600, 80
_ROW, _ROW_INCHES = 7.0, 0.17  # of the numbers at risk: in points of the percentage, and in inches


def survival_panels(words: Wording, variable: str | Sequence[str] | None = None) -> list[Panel]:
    """By each variable named, or else by the formula's first that has few enough groups."""
    fit = words.fit
    if variable is not None:
        return [survival_panel(words, name) for name in variables.chosen(fit, variable)]
    names = (name for name in variables.predictors(fit) if _has_few_groups(fit, name))
    return [survival_panel(words, next(names, None))]


def _has_few_groups(fit: Estimate, name: str) -> bool:
    return len(variables.levels_of(fit, name) or ()) <= MOST_CURVES


def survival_panel(words: Wording, name: str | None) -> Panel:
    """Each group's Kaplan–Meier curve, under the average of its rows' fitted curves."""
    fit = words.fit
    if name is not None and not _has_few_groups(fit, name):
        raise NotAvailableError(f"{name} has over {MOST_CURVES} levels: too many curves to read.")
    groups = observed.strata_of(fit, name)
    kept = [place for place, rows in enumerate(groups.members) if rows.any()]
    members, every = [groups.members[place] for place in kept], _names(words, name, groups)
    names = [every[place] for place in kept] if every else []
    seen = [observed.kaplan_meier(fit, rows) for rows in members]
    fitted = observed.fitted_survival(fit, members)
    start = min(0.0, *(own.times[0] for own in seen))

    def draw(ax: Axes) -> None:
        lines = []
        for index, own, (times, chances) in zip(kept, seen, fitted):
            colour, steps = panel.series(index)[0], panel.evenly_spread(len(own.times), _MOST_STEPS)
            x, y = np.append(start, own.times[steps]), 100 * np.append(1, own.shares[steps])
            ax.step(x, y, where="post", color=colour, linewidth=0.9, alpha=0.75)
            ticks = np.flatnonzero(own.is_censored)
            ticks = ticks[panel.evenly_spread(len(ticks), _MOST_TICKS)]
            ax.plot(own.times[ticks], 100 * own.shares[ticks], "|", color=colour, ms=5, mew=0.7)
            lines.append(panel.line(ax, times, 100 * chances, index))
        ax.axhline(50, color=GREY, linewidth=0.7, linestyle=panel.GUIDE, zorder=0)
        ax.set(xlim=(start, None), ylim=(0, 102))
        panel.frame(ax, words.modelled, "yet to have the event (%)")
        marks = np.array([x for x in ax.get_xticks() if start <= x <= ax.get_xlim()[1]])
        counts = {i: observed.at_risk(fit, rows, marks) for i, rows in zip(kept, members)}
        _write_at_risk(ax, marks, counts)
        points.mark_sample(ax, fit)
        panel.legend(ax, lines, names)

    title = "Observed and fitted times" + (f" by {words.label(name)}" if name else "")
    note = (
        "Steps are the data (Kaplan–Meier), with ticks where rows were censored. A smooth curve is "
        "the model, averaged over the same rows, and should follow its steps. The numbers at risk "
        "count those still followed who have not had the event."
    )
    if names and len(variables.predictors(fit)) > 1:
        note += " Neither is adjusted: the groups can differ in the other variables too."
    if any(own.is_censored.sum() > _MOST_TICKS for own in seen):
        note += f" A curve shows at most {_MOST_TICKS} ticks."
    if any(rows.sum() > observed.MOST_AVERAGED for rows in members):
        note += f" The model's average is over a seeded sample of {observed.MOST_AVERAGED:,} rows."
    description = f"{title}: the share of rows yet to have the event, as time passes."
    height = HEIGHT + panel.legend_height(names) + _ROW_INCHES * (len(kept) + 1)
    return Panel(title, description, draw, note + points.sample_note(fit), height)


def _write_at_risk(ax: Axes, times: Floats, counts: dict[int, Floats]) -> None:
    """A row for each series, inside the axes, so that they fit in any that a user passes."""
    left, right = ax.get_xlim()
    ax.set_yticks([0, 25, 50, 75, 100])
    ax.set_ylim(-_ROW * (len(counts) + 1.8), 102)
    ax.spines["left"].set_bounds(0, 100)
    ax.axhline(0, color=panel.FAINT, linewidth=0.8, zorder=0)
    ax.text(left, -_ROW, "Number at risk", va="center", **panel.plain_text(panel.FONT - 1, GREY))
    for row, (index, own) in enumerate(counts.items(), 2):
        style = panel.plain_text(panel.FONT - 1, panel.series(index)[0])
        for time, count in zip(times, own):
            place = (time - left) / (right - left)
            side = "left" if place < 0.04 else "right" if place > 0.96 else "center"
            ax.text(time, -_ROW * row, f"{count:,.0f}", ha=side, va="center", **style)


def _names(words: Wording, name: str | None, groups: observed.Strata) -> list[str]:
    if name is None or not groups.cuts:
        return [words.group(str(name), level) for level in groups.levels]
    cuts = [words.value(name, cut) for cut in groups.cuts]
    return [f"up to {cuts[0]}", *(f"{a} to {b}" for a, b in pairwise(cuts)), f"over {cuts[-1]}"]


def calibration_panels(words: Wording) -> list[Panel]:
    """The share seen against the fitted risk, in groups of like risk."""
    fit, label = words.fit, words.label(words.outcome.name)
    fitted, shares, lower, upper = 100 * observed.calibration(fit)
    ends = [min(fitted.min(), lower.min()), max(fitted.max(), upper.max())]

    def draw(ax: Axes) -> None:
        ax.plot(ends, ends, color=GREY, linewidth=0.9, linestyle=panel.GUIDE)
        ax.vlines(fitted, lower, upper, color=BLUE, linewidth=1.2)
        ax.plot(fitted, shares, "o", color=BLUE, markersize=6, mec="white", mew=0.7)
        panel.frame(ax, f"fitted risk of {label} (%)", "observed share (%)")
        points.mark_sample(ax, fit)

    note = (
        "Rows are grouped by their fitted risk. If the model holds, the markers lie near the "
        "diagonal. Bars are 95% intervals that take every outcome as independent. The model was "
        "fitted to these rows, so new ones may agree less well."
    )
    description = f"The observed share with {label} against its fitted risk."
    return [Panel("Calibration", description, draw, note + points.sample_note(fit))]
