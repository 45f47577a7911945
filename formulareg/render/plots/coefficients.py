"""Forest plots of coefficients, for one model or several, and variance inflation."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from formulareg.diagnostics import conditioning, plot_data
from formulareg.errors import NotAvailableError, check_choice, check_whole
from formulareg.inference import aliasing, curves
from formulareg.render.numbers import plain_number
from formulareg.render.plots import panel
from formulareg.render.plots.panel import BLUE, GREY, Panel
from formulareg.render.wording import NO_ERROR, TUKEY, Wording, capitalised, plural

_MOST_ROWS = 20


def slopes(words: Wording) -> list[str]:
    """The coefficients that have estimates, without the intercept."""
    spec, is_lost = words.fit.spec, aliasing.is_lost(words.fit)
    return [
        name for i, name in enumerate(spec.names) if i >= spec.recipe.intercept and not is_lost[i]
    ]


def ratio_of(words: Wording) -> str:
    """What every slope's exponential is, if anything. With no intercept, some are not ratios."""
    return words.outcome.ratio * words.fit.spec.recipe.intercept


def coefficient_panels(words: Wording, scale: str = "sd", most: int = _MOST_ROWS) -> list[Panel]:
    """The forest plot of one model."""
    return [forest([words], [], scale, most)]


def forest(
    models: Sequence[Wording],
    titles: Sequence[str],
    scale: str = "sd",
    most: int = _MOST_ROWS,
    adjust: bool = False,
    part: tuple[int, int] = (0, 1),
) -> Panel:
    """A coefficient takes its name and its step from the first model that has it.

    With `adjust`, differences between levels have the intervals of the report's tables. The models
    must share a link. `part` is which of how many runs of rows to draw, all on the same axis.
    """
    check_choice("scale", scale, ("sd", "raw"))
    check_whole("most", most)
    rows: dict[str, tuple[str, float, bool]] = {}
    for words in models:
        steps = dict(zip(words.fit.names, plot_data.column_steps(words.fit)))
        for name in slopes(words):
            rows.setdefault(name, _row(words, name, steps[name] if scale == "sd" else math.nan))
    if not rows:
        raise NotAvailableError("the model has no coefficient to plot but its intercept.")
    limits = np.full((len(models), 3, len(rows)), np.nan)
    for words, own in zip(models, limits):
        find = curves.adjusted_coefficients if adjust else plot_data.coefficient_limits
        known = dict(zip(words.fit.names, find(words.fit)[:3].T))
        for place, (name, (_, step, _)) in enumerate(rows.items()):
            own[:, place] = known.get(name, math.nan) * step
    limits[:, 1:][np.isinf(limits[:, 1:])] = np.nan  # a bar with no ends is not drawn
    sizes = np.nan_to_num(np.abs(limits[:, 0])).max(axis=0)
    kept = np.sort(np.argsort(-sizes, kind="stable")[:most])
    cut = f"the {len(kept)} largest of {len(rows):,}" if len(kept) < len(rows) else ""
    extent = limits[:, :, kept][np.isfinite(limits[:, :, kept])]
    kept = np.array_split(kept, min(part[1], len(kept)))[min(part[0], len(kept) - 1)]
    withheld = np.array([curves.is_withheld(w.fit, own[:, kept]) for w, own in zip(models, limits)])
    every = [label for label, *_ in rows.values()]
    names, responses = [every[place] for place in kept], {words.linked for words in models}
    axis = f"difference in {responses.pop() if len(responses) == 1 else 'the response'}"
    if ratio := ratio_of(models[0]):
        axis = f"{ratio}, log scale"

    def draw(ax: Axes) -> None:
        ax.update_datalim(np.column_stack([extent, 0 * extent]))
        ax.axvline(0, color=GREY, linewidth=0.7, linestyle=panel.GUIDE)
        marks = [panel.intervals(ax, own[:, kept], i, len(models)) for i, own in enumerate(limits)]
        panel.mark_withheld(ax, limits[:, 0, kept], withheld)
        panel.frame(ax, axis, cut)
        if ratio:
            panel.as_powers(ax.xaxis, math.e)
        panel.name_rows(ax, names)
        panel.legend(ax, marks, titles)

    note = "Bars are 95% confidence intervals. " * bool(np.isfinite(limits[:, 1]).any())
    if note and adjust and curves.families(models[0].fit).max() > 2:
        note += f"Those marked † in the table {TUKEY}. "
    note += f"A marker without a bar has {NO_ERROR}. " * bool(withheld.any())
    if any(is_sd for *_, is_sd in rows.values()):
        note += "So that units can be compared, a number is moved by one standard deviation (SD)"
        absorbed = models[0].labelled(models[0].fit.data.roles.absorb)
        note += f" within {absorbed}. " if absorbed else ". "
    note += f"Shown: {cut}. Among so many, some stand out by chance." if cut else ""
    description = f"Forest plot of the coefficients. The largest is {every[sizes.argmax()]}."
    height = panel.rows_height(names, len(models)) + panel.legend_height(titles)
    title = plural(ratio) if ratio else "Coefficients"
    return Panel(f"{capitalised(title)} on one scale", description, draw, note.strip(), height)


def _row(words: Wording, name: str, step: float) -> tuple[str, float, bool]:
    """The label, the step, and whether that is a standard deviation."""
    label = words.coefficients[name]
    if not step > 0:
        return label, 1.0, False
    if name not in words.fit.data.variables:
        return f"{label}, per SD", step, True
    if values := words.fit.data.variables[name].two_values:
        low, high = (words.value(name, value) for value in values)
        return f"{label}: {high} against {low}", values[1] - values[0], False
    return f"{label}, per {words.amount(name, plain_number(step, 3))}", step, True


def vif_panels(words: Wording) -> list[Panel]:
    """The largest variance inflation factors."""
    factors = conditioning.vif(words.fit)
    factors = factors[np.isfinite(factors)]
    if len(factors) < 2:
        raise NotAvailableError("variance inflation needs two terms or more that have estimates.")
    spelt = {":".join(term): words.term(term) for term in words.fit.spec.recipe.terms}
    note = ""
    if any(len(columns) > 1 for columns in words.fit.spec.term_columns().values()):
        note = "A term with several columns has a generalised factor, which runs higher."
    return [inflation_panel([(spelt[str(term)], size) for term, size in factors.items()], note)]


def inflation_panel(factors: Sequence[tuple[str, float]], note: str = "") -> Panel:
    """The largest of some named factors."""
    names, sizes = zip(*sorted(factors, key=lambda own: -own[1])[:8])
    shown = np.array(sizes)

    def draw(ax: Axes) -> None:
        ax.hlines(np.arange(len(shown)), 1, shown, color=BLUE, linewidth=1.8)
        ax.plot(shown, np.arange(len(shown)), "o", color=BLUE, markersize=5, clip_on=False)
        ax.set_xscale("log")
        ax.set_xlim(0.9, max(shown.max() * 1.5, 12))
        panel.frame(ax, "variance inflation factor, log scale")
        if shown.max() < 60:
            ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        panel.name_rows(ax, names)

    description = f"Variance inflation is largest for {names[0]}: {plain_number(shown.max(), 3)}."
    if len(shown) < len(factors):
        note = f"The {len(shown)} largest of {len(factors):,} terms. {note}"
    return Panel("Variance inflation", description, draw, note.strip(), panel.rows_height(names))
