"""The fit over the data: effect curves, adjusted means, and observed against fitted."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from formulareg.arrays import Floats, Ints
from formulareg.errors import FormulaRegError, NotAvailableError
from formulareg.inference import curves, findings, variables
from formulareg.inference.curves import Curve
from formulareg.inference.measures import Fitted
from formulareg.inference.outcome import follow_up
from formulareg.render import optional
from formulareg.render.numbers import plain_number
from formulareg.render.plots import outcomes, panel, points
from formulareg.render.plots.panel import BLUE, GREY, HEIGHT, Panel
from formulareg.render.wording import NO_ERROR, Wording

MOST_EFFECTS = 6
_MOST_LEVELS = 20
_Dots = tuple[Floats, Floats, Ints] | None  # along the variable, along the outcome, and group
_Drawing = tuple[Callable[[Axes], None], str, float]  # a panel's draw, note and height


def fit_panels(words: Wording) -> list[Panel]:
    """The line through the data if one picture can hold it, and else observed against fitted."""
    fit = words.fit
    names = variables.predictors(fit)
    if words.outcome.kind == "time":
        return outcomes.survival_panels(words)
    if 1 <= len(names) <= 2:
        name = min(names, key=lambda name: variables.levels_of(fit, name) is not None)
        with suppress(NotAvailableError):
            if curves.stands_alone(fit, curve := curves.curve_of(fit, name)):
                return [effect_panel(words, Fitted(fit, curve))]
    return [observed_panel(words)]


def observed_panel(words: Wording) -> Panel:
    """Observed against fitted values, or what stands for that where dots would show nothing."""
    if words.outcome.kind == "risk":
        return outcomes.calibration_panels(words)[0]
    if words.outcome.kind == "time":
        return outcomes.survival_panel(words, None)
    fit, censored = words.fit, points.censored_rows(words.fit)
    fitted, seen = _drawn(words, fit.fitted_values), _drawn(words, variables.observed_outcome(fit))
    if not np.isfinite(fitted).any():
        raise NotAvailableError("the fitted distribution has no finite mean to draw.")
    # These are counts, whatever the exposure.
    axis = outcome_axis(words) if words.outcome.exposure is None else words.modelled

    def draw(ax: Axes) -> None:
        points.scatter(ax, fitted, seen, censored=censored)
        ends = [np.nanmin(fitted), np.nanmax(fitted)]
        ax.plot(ends, ends, color=BLUE, linewidth=1.6)
        panel.frame(ax, f"fitted {axis}", axis)
        mark_outcome(words, ax.xaxis, ax.yaxis)
        points.mark_sample(ax, fit)

    description = f"Observed {words.label(words.outcome.name)} against the model's fitted values."
    note = "The nearer the dots lie to the line, the better the model describes these rows."
    if fit.off_median:
        share = f"{100 * fit.off_median:.10g}%"
        note = f"About {share} of the dots should lie under the line, all along it."
    note += " Fitted values include each group's own effects." * bool(fit.data.roles.random)
    return Panel("Observed against fitted", description, draw, note + points.rows_note(fit))


def effect_panels(
    words: Wording, variable: str | Sequence[str] | None = None, by: Any = None
) -> list[Panel]:
    """A panel for each variable named, or else for those of the first few that can be drawn.

    `by` gives a curve for each value of another variable: its name, or {name: values}.
    """
    fit, split = words.fit, by is None or curves.groups_of(words.fit, by)

    def of(name: str) -> Panel:
        if isinstance(split, tuple) and split[0] == name:
            raise FormulaRegError(f"by= must name another variable than {name}.", options=["by"])
        return effect_panel(words, Fitted(fit, curves.curve_of(fit, name, split=split)))

    if variable is not None:
        return list(map(of, variables.chosen(fit, variable)))
    names = variables.kept(fit) or variables.predictors(fit)
    others = [name for name in names if split is True or name != split[0]]
    if not (panels := [own for name in others[:MOST_EFFECTS] if (own := optional(of, name))]):
        raise NotAvailableError("the model has no predictor whose effect can be drawn.")
    return panels


def effect_panel(words: Wording, fitted: Fitted) -> Panel:
    """A number's curves or a factor's adjusted means, over the partial residuals."""
    fit, curve, limits = words.fit, fitted.curve, fitted.limits
    name = words.label(curve.name)
    if not np.isfinite(limits[0]).any():
        raise NotAvailableError(f"the effect of {curve.name} cannot be estimated: see `aliased`.")
    dots = _dots(words, curve, limits[0])
    groups = words.groups(curve.by, curve.groups)
    subject = f"{words.noun} of " * (words.noun in ("risk", "rate"))
    title = f"Fitted {subject}{words.label(words.outcome.name)} by {name}"
    title += f" and {words.label(curve.by)}" if curve.by else ""
    ends = words.outcome.level(np.array([np.nanmin(limits[0]), np.nanmax(limits[0])]))
    low, high = (plain_number(end, 3) for end in ends)
    description = f"{title}."
    if not words.is_date(words.outcome.name):
        percent = "%" * (words.outcome.scale == "share")
        description += f" It ranges from {low} to {high}{percent}."
    make = _levels if curve.is_factor else _curves
    draw, note, height = make(words, curve, _drawn(words, limits), dots, groups)
    is_late = np.nanmax(limits[0]) > (longest := follow_up(fit))

    def marked(ax: Axes) -> None:
        line = ax.axvline if curve.is_factor else ax.axhline
        line(float(_drawn(words, np.array(longest))), color=GREY, linewidth=0.8)
        draw(ax)

    if is_late:
        note += " Past the grey line, the longest follow-up, a median is an extrapolation."
    note, height = (
        note + _conditions(words, fitted.taken, dots),
        height + panel.legend_height(groups),
    )
    return Panel(title, description, marked if is_late else draw, note, height)


def _dots(words: Wording, curve: Curve, fitted: Floats) -> _Dots:
    """A count or a yes cannot be adjusted for the other variables, so it is drawn only as it is."""
    outcome, is_alone = words.outcome, curves.stands_alone(words.fit, curve)
    can_adjust = outcome.link == "identity" or outcome.is_multiplicative
    if not (can_adjust or is_alone) or (outcome.kind == "risk" and curve.is_factor):
        return None
    try:
        x, y, groups = curves.partial_residuals(words.fit, curve, fitted)
    except NotAvailableError:  # a saved model
        return None
    return x, _drawn(words, y), groups


def _drawn(words: Wording, values: Floats) -> Floats:
    """Fitted or observed values as the outcome's axis takes them."""
    if words.outcome.is_multiplicative:
        return np.log(np.where(values > 0, values, np.nan))
    return 100 * values if words.outcome.scale == "share" else values


def _conditions(words: Wording, curve: Curve, dots: _Dots) -> str:
    fit, note = words.fit, ""
    if curve.averaged:
        note += f" Values are {words.averaged(curve)}."
    if fit.is_penalised:
        note += " A penalised fit has no interval to draw, so a pattern here may be only noise."
    elif fit.effects:
        note += " The intervals take the groups' own levels as known."
    if dots is None:
        return note
    if not curves.stands_alone(fit, curve):
        groups = " and for their groups" * bool(fit.data.roles.random)
        note += f" Small dots are rows, adjusted for the other variables{groups}."
    return note + points.rows_note(fit)


def outcome_axis(words: Wording) -> str:
    """The label of an axis of fitted values."""
    outcome = words.outcome
    if words.noun in ("risk", "rate"):
        return f"{words.noun} ({words.fitted_unit})"
    if outcome.scale == "share":
        return f"share with {words.label(outcome.name)} (%)"
    is_log = outcome.scale == "log" or outcome.is_multiplicative
    return words.axis(outcome.name) + ", log scale" * is_log


def mark_outcome(words: Wording, *axes: Any) -> None:
    """Ticks on the outcome's own scale."""
    for axis in axes:
        if words.outcome.scale == "log" or words.outcome.is_multiplicative:
            panel.as_powers(axis, words.outcome.base)
        elif words.is_date(words.outcome.name):
            panel.as_dates(axis)
        elif words.outcome.kind in ("risk", "count"):  # a cut axis would magnify a difference
            limits = axis.get_view_interval()
            axis.axes.set(**{f"{axis.axis_name}lim": (min(limits[0], 0), limits[1])})


def _shown(words: Wording) -> str:
    if words.noun in ("risk", "rate"):
        return f"fitted {words.noun}"
    if words.outcome.kind == "time":
        return f"fitted {words.centre} time"
    return f"{words.centre} {'underlying ' * (words.outcome.kind == 'bounded')}value"


def _curves(
    words: Wording, curve: Curve, limits: Floats, dots: _Dots, groups: list[str]
) -> _Drawing:
    fit, is_log = words.fit, findings.is_logarithmic(curve)
    x = np.log(curve.values) if is_log else np.array(curve.values)
    withheld, has_band = curves.is_withheld(fit, limits), bool(np.isfinite(limits[1]).any())
    spread = None
    if not groups and curves.stands_alone(fit, curve) and words.outcome.scale != "share":
        spread = curves.prediction_limits(fit, curve)

    def draw(ax: Axes) -> None:
        if dots is not None:
            across = np.log(dots[0]) if is_log else dots[0]
            censored = points.censored_rows(fit)
            points.scatter(ax, across, dots[1], dots[2] if groups else None, censored=censored)
            points.mark_sample(ax, fit)
        lines = []
        for index, (middle, lower, upper) in enumerate(limits.transpose(1, 0, 2)):
            colour = panel.series(index)[0]
            ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0, zorder=2)
            lines.append(panel.line(ax, x, middle, index))
        if spread is not None:
            ax.plot(x, spread[:, 0].T, color=BLUE, linestyle=(0, (4, 3)), linewidth=0.8)
        panel.frame(ax, words.axis(curve.name) + ", log scale" * is_log, outcome_axis(words))
        if is_log:
            panel.as_powers(ax.xaxis, np.e)
        elif words.is_date(curve.name):
            panel.as_dates(ax.xaxis)
        mark_outcome(words, ax.yaxis)
        if withheld.any():
            text = panel.NO_INTERVAL + " where there is no band" * has_band
            style = panel.plain_text(panel.FONT - 1.5)
            ax.text(0.02, 1, text, transform=ax.transAxes, va="top", **style)
        panel.legend(ax, lines, groups)

    note = f"{'Each' if groups else 'The'} line is the {_shown(words)}"
    if has_band:
        note += ", and the band its 95% confidence interval"
        if spread is not None:
            note += ". If the model holds, about 95% of new rows fall between the dashes"
    note += f". A line without a band has {NO_ERROR}" * bool(withheld.any())
    return draw, note + ".", HEIGHT


def _levels(
    words: Wording, curve: Curve, limits: Floats, dots: _Dots, groups: list[str]
) -> _Drawing:
    count, kept = limits.shape[1], np.arange(len(curve.values))
    note = f"Each marker is the {_shown(words)}"
    note += ", and the bar its 95% confidence interval." if np.isfinite(limits[1]).any() else "."
    if len(kept) > _MOST_LEVELS:
        order = np.argsort(-np.nan_to_num(limits[0]).mean(axis=0), kind="stable")
        kept = np.delete(order, slice(_MOST_LEVELS // 2, -_MOST_LEVELS // 2))
        note += f" Of {len(order):,} levels, the highest and lowest {len(kept) // 2} are shown."
    withheld = curves.is_withheld(words.fit, limits)[:, kept]
    note += f" A marker without a bar has {NO_ERROR}." * bool(withheld.any())
    note += " A missing marker cannot be estimated." * bool(np.isnan(limits[0][:, kept]).any())
    names = [words.value(curve.name, curve.values[place]) for place in kept]
    cut = f" ({len(kept)} of {len(curve.values):,})" * (len(kept) < len(curve.values))

    def draw(ax: Axes) -> None:
        if dots is not None:
            rows = np.full(len(curve.values) + 1, np.nan)
            rows[kept] = np.arange(len(kept))
            jitter = np.random.default_rng(0).uniform(-0.22, 0.22, len(dots[0])) / count
            places = rows[np.nan_to_num(dots[0], nan=-1).astype(int)] + panel.dodge(dots[2], count)
            series, censored = dots[2] if groups else None, points.censored_rows(words.fit)
            points.scatter(ax, dots[1], places + jitter, series, censored=censored)
            points.mark_sample(ax, words.fit)
        marks = [panel.intervals(ax, limits[:, i, kept], i, count) for i in range(count)]
        panel.mark_withheld(ax, limits[0][:, kept], withheld)
        panel.frame(ax, outcome_axis(words), words.label(curve.name) + cut)
        panel.name_rows(ax, names)
        mark_outcome(words, ax.xaxis)
        panel.legend(ax, marks, groups)

    return draw, note, max(panel.rows_height(names, count), 0 if dots is None else HEIGHT)
