"""The plots that show whether the model's assumptions hold."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes

from formulareg.arrays import Floats, Ints, Mask
from formulareg.diagnostics import influence, plot_data
from formulareg.diagnostics.checks.mixed.groups import effect_name, standardised_effects
from formulareg.diagnostics.checks.verdicts import Axis
from formulareg.diagnostics.family_rows import FamilyRows
from formulareg.diagnostics.influence import weighted_residuals
from formulareg.diagnostics.refit import by_rows
from formulareg.errors import NotAvailableError, check_choice
from formulareg.estimate import Estimate
from formulareg.estimate.words import percentile
from formulareg.render.numbers import plain_number
from formulareg.render.plots import panel, points
from formulareg.render.plots.coefficients import slopes
from formulareg.render.plots.panel import BLUE, FONT, GREY, INK, RED, Panel
from formulareg.render.wording import Wording, in_words

_MOST_ADDED = 6
_NAMED_ROWS = 3
_MOST_JOINED, _MOST_NAMED_LEVELS, _BARS = 300, 8, 40


def _with_trend(
    fit: Estimate,
    title: str,
    x: Floats,
    across: str,
    sizes: Literal["", "|", "√|"] = "",
    joined: bool = False,
    levels: Sequence[str] = (),
    rows: Ints | slice = slice(None),
) -> Panel:
    """Residuals against x, or else their sizes or the roots of those. `rows` picks the dots."""
    if sizes:
        y = np.abs(plot_data.standardised_residuals(fit)) ** (1 if sizes == "|" else 0.5)
        up, quantile = f"{sizes}{_residual_axis(fit, standardised=True)}|", None
    else:
        y, up, quantile = weighted_residuals(fit)[rows], _residual_axis(fit), fit.off_median
    centre = percentile(quantile) if quantile else "average"

    def draw(ax: Axes) -> None:
        if joined:
            ax.plot(x, y, color=GREY, linewidth=0.6, zorder=0.5)
        points.scatter(ax, x, y, censored=_censored(fit, rows))
        if not sizes:
            ax.axhline(0, color=GREY, linewidth=0.7)
        trend = plot_data.local_quantiles(x, y, quantile) if quantile else plot_data.trend(x, y)
        ax.plot(*trend, color=RED, linewidth=1.6)
        panel.frame(ax, across, up)
        if levels:
            names = [panel.shortened(level, 48 // len(levels)) for level in levels]
            ax.set_xticks(range(len(names)), names, **panel.plain_text(FONT))
        points.mark_sample(ax, fit)

    description = f"Scatter plot of {up} against {across}, with its local {centre}."
    return Panel(title, description, draw, f"The line is the local {centre}." + _dots_note(fit))


def _censored(fit: Estimate, rows: Ints | slice) -> Mask | None:
    censored = points.censored_rows(fit)
    return None if censored is None else censored[rows]


def _dots_note(fit: Estimate) -> str:
    note = points.rows_note(fit)
    rows = fit.distribution and FamilyRows(fit)
    if rows and rows.is_lumped.any() and not rows.obstacle:
        kind = "A censored row" if rows.is_censored else "An outcome in whole numbers"
        note += f" {kind} spans a range of residuals, and its dot is a seeded draw from that."
    return note


def _residual_axis(fit: Estimate, standardised: bool = False) -> str:
    if fit.distribution is not None:
        return "score residual" if FamilyRows(fit).obstacle else "quantile residual"
    if standardised or fit.mixed is not None:
        return "standardised residual"
    return "weighted residual" if fit.data.roles.weights else "residual"


def _fitted_axis(words: Wording) -> str:
    link = words.outcome.link
    if link == "identity":
        return f"fitted {words.modelled}" + ", average group" * bool(words.fit.data.roles.random)
    return "linear predictor" + f" ({link} scale)" * bool(link)


def residual_panels(words: Wording) -> list[Panel]:
    """Residuals against fitted values."""
    fitted = plot_data.predictions(words.fit)
    return [_with_trend(words.fit, "Residuals against fitted", fitted, _fitted_axis(words))]


def scale_location_panels(words: Wording) -> list[Panel]:
    """The residuals' size against fitted values."""
    fitted = plot_data.predictions(words.fit)
    return [_with_trend(words.fit, "Scale and location", fitted, _fitted_axis(words), "√|")]


def order_panels(words: Wording) -> list[Panel]:
    """Residuals in the order of the rows, or of time."""
    fit, roles, rows = words.fit, words.fit.data.roles, plot_data.row_order(words.fit)
    time = words.labelled([name for name in (roles.unit, roles.time) if name])
    x, across = np.arange(1.0, len(weighted_residuals(fit)[rows]) + 1), "rows in order"
    across += f" of {time}" * bool(time)
    is_short = len(x) <= _MOST_JOINED
    return [_with_trend(fit, "Residuals in order", x, across, joined=is_short, rows=rows)]


def along_panels(words: Wording, along: Axis, name: str, of_size: bool) -> list[Panel]:
    """Residuals, or their size, against the variable that a check names."""
    x, levels = along.values.astype(float), along.levels or ()
    if not of_size:
        return [_with_trend(words.fit, f"Residuals against {name}", x, name)]
    named = list(map(str, levels)) if len(levels) <= _MOST_NAMED_LEVELS else []
    across = name + ", by level number" * (len(levels) > len(named))
    return [_with_trend(words.fit, f"Scatter against {name}", x, across, "|", levels=named)]


def pair_panels(words: Wording, pairs: tuple[Ints, Ints]) -> list[Panel]:
    """Each residual against the one in the same place of the block before."""
    fit, across = words.fit, f"{_residual_axis(words.fit)} one block earlier"
    before = weighted_residuals(fit)[pairs[0]]
    return [_with_trend(fit, "Residuals from block to block", before, across, rows=pairs[1])]


def outcome_panels(words: Wording) -> list[Panel]:
    """A histogram of the outcome, in which a pile at either end stands out."""
    fit = words.fit
    places, exact, censored, width = plot_data.outcome_bars(fit, _BARS)
    counts = exact + censored

    def draw(ax: Axes) -> None:
        ax.bar(places, exact, 0.85 * width, color=BLUE, linewidth=0)
        if (some := censored > 0).any():
            ax.bar(places[some], censored[some], 0.75 * width, exact[some], fc="w", ec=INK, lw=0.5)
            ax.set_ylim(0, 1.05 * counts.max())
        panel.frame(ax, words.modelled, "rows")
        points.mark_sample(ax, fit)

    note = "The first and last bars count only the lowest and the highest value."
    description = f"Histogram of {words.modelled}. {note} They hold {counts[0]} and {counts[-1]}."
    note += " Hollow bars are censored rows, at the values recorded." * bool(censored.any())
    return [Panel("The outcome's values", description, draw, note)]


def qq_panels(words: Wording) -> list[Panel]:
    """Standardised residuals against normal quantiles."""
    fit = words.fit
    if fit.distribution is not None and (obstacle := FamilyRows(fit).obstacle):
        raise NotAvailableError(f"a Q-Q plot needs quantile residuals. {obstacle}")
    residuals, name = plot_data.standardised_residuals(fit), _residual_axis(fit, standardised=True)
    return [_qq(fit, "Normal Q-Q", residuals, name, of_rows=True)]


def effect_qq_panels(words: Wording) -> list[Panel]:
    """Each random effect's standardised predictions against normal quantiles."""
    mixed = words.fit.require_mixed("a Q-Q plot of the groups' effects", "random effects")
    panels = []
    for own in standardised_effects(mixed):
        title = (
            f"Normal Q-Q: each {words.label(own.grouping.name)}'s {effect_name(own, words.name)}"
        )
        panels.append(_qq(words.fit, title, own.values, "standardised effect", of_rows=False))
    return panels


def _qq(fit: Estimate, title: str, residuals: Floats, name: str, of_rows: bool) -> Panel:
    rows, (expected, observed, lower, upper) = plot_data.normal_quantiles(residuals)

    def draw(ax: Axes) -> None:
        ax.fill_between(expected, lower, upper, color=BLUE, alpha=0.15, linewidth=0)
        ax.plot(expected[[0, -1]], expected[[0, -1]], color=BLUE, linewidth=1)
        points.scatter(ax, expected, observed, censored=_censored(fit, rows))
        panel.frame(ax, "expected under a normal distribution", name)
        if of_rows:
            points.mark_sample(ax, fit)

    description = (
        f"Sorted {name}s against normal quantiles. They run from "
        f"{plain_number(observed[0], 2)} to {plain_number(observed[-1], 2)}."
    )
    premise = "If the family is right," if fit.distribution else "Under normal noise"
    note = f"{premise} each dot falls in the band 95% of the time."
    if len(observed) < np.count_nonzero(np.isfinite(residuals)):
        note += " The middle is thinned, and the tails are whole."
    if points.censored_rows(fit) is not None:
        note += " Hollow marks are censored rows, each a seeded draw from its range."
    return Panel(title, description, draw, note)


def influence_panels(words: Wording) -> list[Panel]:
    """Residuals against leverage, with the largest Cook's distances ringed."""
    fit = by_rows(words.fit, "a plot") if words.fit.data.matrix is None else words.fit
    measures = influence.measures(fit)
    leverage, residuals = measures["leverage"], plot_data.standardised_residuals(fit)
    name = _residual_axis(fit, standardised=True)
    # Under a family, a row's outcome bears on its leverage too.
    meaning = "the row's weight in its own fit"
    meaning = meaning if fit.distribution or fit.mixed else "how unusual the row's predictors are"
    distances = np.nan_to_num(measures["cooks_d"])
    if not distances.any():
        raise NotAvailableError("the fit is exact, so no row pulls on it.")
    # The copies of a counted row are neighbours, and are named once.
    distinct = np.where(np.diff(distances, prepend=-1.0) == 0, 0.0, distances)
    top = np.argpartition(-distinct, min(_NAMED_ROWS, len(distinct) - 1))[:_NAMED_ROWS]
    top = top[np.argsort(-distinct[top])]
    # A stream's rows have no labels that the reader could look up.
    names = [str(n) for n in fit.data.visible[1].index()[top]] * (fit.data.matrix is not None)

    def draw(ax: Axes) -> None:
        points.scatter(ax, leverage, residuals, censored=points.censored_rows(fit))
        ax.axhline(0, color=GREY, linewidth=0.7)
        ax.plot(leverage[top], residuals[top], "o", mfc="none", mec=RED, markersize=8, mew=1.2)
        ax.margins(0.08, 0.1)
        ax.set_xlim(left=0)
        _name_dots(ax, leverage[top], residuals[top], names)
        panel.frame(ax, f"leverage: {meaning}", name)
        points.mark_sample(ax, fit)

    largest = plain_number(distances[top[0]], 2)
    note = f"Rings mark the rows that move the fit most{': ' * bool(names)}{in_words(names)}."
    note += f" The largest Cook's distance is {largest}."
    description = f"{name.capitalize()}s against leverage. {note}"
    return [Panel("Influence", description, draw, note + _dots_note(fit))]


def _name_dots(ax: Axes, x: Floats, y: Floats, names: list[str]) -> None:
    """A name that would land on an earlier one is left out."""
    places = np.column_stack([x / ax.get_xlim()[1], y / np.ptp(ax.get_ylim())])
    for index, name in enumerate(names):
        if (np.abs(places[:index] - places[index]) < (0.15, 0.05)).all(axis=1).any():
            continue
        side = -1 if places[index, 0] > 0.5 else 1
        style = panel.plain_text(FONT - 1)
        style.update(ha="left" if side > 0 else "right", va="center")
        text, dot = panel.shortened(name, 16), (x[index], y[index])
        ax.annotate(text, dot, (7 * side, 0), textcoords="offset points", **style)


def added_variable_panels(
    words: Wording, coefficient: str | Sequence[str] | None = None
) -> list[Panel]:
    """A panel for each coefficient named, or else for the first few."""
    known = slopes(words)
    if not known:
        raise NotAvailableError("an added-variable plot needs a predictor that has an estimate.")
    names = known[:_MOST_ADDED] if coefficient is None else coefficient
    return [_added(words, name, known) for name in ([names] if isinstance(names, str) else names)]


def _added(words: Wording, name: str, known: list[str]) -> Panel:
    check_choice("coefficient", name, known)
    fit, label = words.fit, words.coefficients[name]
    x, y, slope = plot_data.added_variable(fit, name)

    def draw(ax: Axes) -> None:
        points.scatter(ax, x, y)
        ends = np.array([x.min(), x.max()])
        ax.plot(ends, slope * ends, color=BLUE, linewidth=1.6)
        panel.frame(ax, f"{label}, adjusted", f"{words.modelled}, adjusted")
        points.mark_sample(ax, fit)

    note = f"The line's slope is the coefficient, {plain_number(slope, 3)}."
    description = f"The response against {label}, with the other columns taken out of both. {note}"
    return Panel(f"Added variable: {label}", description, draw, note + points.rows_note(fit))
