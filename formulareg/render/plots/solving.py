"""How the answer was found: a penalty's path, convergence, and the likelihood surface."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from formulareg.arrays import Floats, Ints
from formulareg.diagnostics import plot_data
from formulareg.errors import FormulaRegError, NotAvailableError, check_choice, counted
from formulareg.render.numbers import plain_number
from formulareg.render.plots import panel
from formulareg.render.plots.coefficients import slopes
from formulareg.render.plots.panel import BLUE, GREY, HEIGHT, INK, RED, Panel
from formulareg.render.wording import Wording

_NAMED_PATHS, _MOST_PATHS = 6, 40
_MOST_STEPS = 500


def path_panels(words: Wording) -> list[Panel]:
    """Coefficients by the penalty's strength, then the cross-validated error if there is one."""
    fit = words.fit
    strengths, paths, errors = plot_data.path_curves(fit)
    (penalty, strength), first = next(iter(fit.strengths.items())), int(fit.spec.recipe.intercept)
    order = np.argsort(-np.abs(paths).max(axis=0), kind="stable")[:_MOST_PATHS]
    names = [words.coefficients[fit.spec.names[first + i]] for i in order[:_NAMED_PATHS]]
    used = f"The dashed upright marks the strength used, λ = {plain_number(strength, 3)}."

    def finish(ax: Axes, label: str) -> None:
        ax.axvline(strength, color=INK, linewidth=0.8, linestyle=panel.GUIDE)
        ax.set_xscale("log")
        panel.frame(ax, f"{penalty} strength λ, log scale", label)

    def draw_paths(ax: Axes) -> None:
        ax.plot(strengths, paths[:, order[_NAMED_PATHS:]], color=GREY, alpha=0.4, linewidth=0.6)
        named = paths[:, order[:_NAMED_PATHS]].T
        lines = [panel.line(ax, strengths, path, index, 1.5) for index, path in enumerate(named)]
        finish(ax, "coefficient, per SD of its column")
        panel.legend(ax, lines, names)

    def draw_errors(ax: Axes) -> None:
        ax.plot(strengths, errors, color=BLUE, linewidth=1.7)
        if errors.max() > 30 * errors.min() > 0:
            ax.set_yscale("log")
        finish(ax, "cross-validated mean squared error")

    note = used + f" The {len(order)} largest are drawn." * (len(order) < paths.shape[1])
    height = HEIGHT + panel.legend_height(names)
    description = f"The coefficients shrinking towards zero as the {penalty} strength grows."
    panels = [Panel(f"{penalty.capitalize()} path", description, draw_paths, note, height)]
    if np.isfinite(errors).any():
        best = plain_number(strengths[np.nanargmin(errors)], 3)
        description = f"Prediction error by {penalty} strength. It is least near λ = {best}."
        panels.append(Panel("Cross-validation", description, draw_errors, used, height))
    return panels


def _steps_shown(count: int) -> Ints:
    """Which of many iterations to draw: the early ones, where most happens, and a spread."""
    spread = np.linspace(0, count - 1, min(count, _MOST_STEPS)).astype(int)
    return np.union1d(np.arange(min(count, _MOST_STEPS // 5)), spread)


def convergence_panels(words: Wording) -> list[Panel]:
    """The gradient norm and the objective, by iteration."""
    trace, check = words.fit.trace, words.fit.verification
    if not trace.rows:
        remedy = "Two-stage least squares has no steps." if words.fit.stages else "Fit it again."
        raise NotAvailableError(f"this model holds no trace of its solver. {remedy}")
    steps, table = _steps_shown(len(trace.rows)), np.array(trace.rows)
    unit = "epoch" if check.solver == "sgd" else "iteration"

    def curve(title: str, label: str, values: Floats, is_log: bool) -> Panel:
        def draw(ax: Axes) -> None:
            marker = "o" if len(steps) <= 40 else ""
            ax.plot(steps, values[steps], color=BLUE, marker=marker, markersize=4, linewidth=1.5)
            if is_log and (values > 0).any():
                ax.set_yscale("log", nonpositive="mask")
            panel.frame(ax, unit, label)
            ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))

        ends = f"from {plain_number(values[0], 4)} to {plain_number(values[-1], 4)}"
        note = f"It goes {ends} in {counted(len(values) - 1, unit)}."
        return Panel(title, f"The {label} by {unit}. {note}", draw, note)

    return [
        curve("Convergence", "gradient norm", table[:, 1], is_log=True),
        curve("Objective", "objective", table[:, 0], is_log=False),
    ]


def draw_contours(ax: Axes, surface: plot_data.Surface) -> None:
    """Shade the rings, darker towards the peak."""
    for ring in surface.rings:
        ax.fill(*ring, facecolor=(BLUE, 0.06), edgecolor=(BLUE, 0.5), linewidth=0.5)


def likelihood_panels(
    words: Wording, coefficients: Sequence[str] | None = None, steps: pd.DataFrame | None = None
) -> list[Panel]:
    """Contours over two coefficients, with the optimiser's path, or else that of `steps`."""
    fit = words.fit
    known = slopes(words)
    if fit.spec.recipe.intercept and not fit.effects:
        known.append(fit.names[0])
    if len(known) < 2:
        raise NotAvailableError("the likelihood surface needs two coefficients with estimates.")
    names = known[:2] if coefficients is None else list(coefficients)
    if isinstance(coefficients, str) or len(names) != 2 or names[0] == names[1]:
        raise FormulaRegError(f"coefficients= takes two different names, such as {known[:2]}.")
    for name in names:
        check_choice("coefficients", name, known)
    if not (steps is None or (isinstance(steps, pd.DataFrame) and {*names} <= {*steps.columns})):
        raise FormulaRegError(
            "steps= takes the table that this fit's steps() gives.", options=["steps"]
        )
    points = None if steps is None else steps[names].to_numpy()
    finite = None if points is None else points[np.isfinite(points).all(axis=1)].T
    surface = plot_data.likelihood_surface(fit, names, finite)
    route = surface.route[:, _steps_shown(surface.route.shape[1])]
    across, up = (words.coefficients[name] for name in names)

    def draw(ax: Axes) -> None:
        draw_contours(ax, surface)
        size = 3.5 if route.shape[1] <= 40 else 0
        marks = ax.plot(*route[:, :1], "s", color=RED, markersize=6)
        marks += ax.plot(*route, "o-", color=RED, markersize=size, linewidth=1.2)
        marks += ax.plot(*surface.peak, "+", color=INK, markersize=11, mew=1.4)
        panel.frame(ax, f"coefficient of {across}", f"coefficient of {up}")
        panel.legend(ax, marks, ["start", "optimiser", "estimate"])

    what = "penalised log-likelihood" if fit.ridge else "log-likelihood"
    inner, outer = (plain_number(drop, 2) for drop in surface.drops[[-1, 0]])
    note = (
        f"Contours of the {what}, from {inner} to {outer} below its peak of "
        f"{plain_number(surface.height)}, with every other parameter at its best."
    )
    towards = "to" if steps is None else "and"
    description = f"The optimiser's path {towards} the peak of the {what} over {across} and {up}."
    return [Panel("Likelihood surface", description, draw, note)]
