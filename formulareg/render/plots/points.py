"""Rows as dots, or as shading where there are too many for dots."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from formulareg.arrays import Floats, Ints, Mask
from formulareg.data.columns import any_or_none
from formulareg.estimate import Estimate
from formulareg.render.plots.panel import FONT, GREY, INK, plain_text, series

_MOST_DOTS = 2_500
_MOST_STRAYS = 400
_SHADES = LinearSegmentedColormap.from_list("rows", ["#e6eaee", "#7b8794"])


def scatter(
    ax: Axes, x: Floats, y: Floats, groups: Ints | None = None, *, censored: Mask | None = None
) -> None:
    """Draw the rows. Groups take their series' colours, unless there are too many rows for dots.

    Censored rows are hollow. Shading would hide that, so among many rows some stand for the rest.
    """
    known = np.isfinite(x) & np.isfinite(y)
    is_hollow = np.zeros(len(x), bool) if censored is None else censored
    solid, hollow = np.flatnonzero(known & ~is_hollow), np.flatnonzero(known & is_hollow)
    count = len(solid) + len(hollow)
    size, alpha = (4.5, 0.7) if count <= 60 else (3.4, 0.5) if count <= 500 else (2.4, 0.4)
    if count > _MOST_DOTS:
        groups, alpha = None, 0.6
        if len(solid) > _MOST_STRAYS:
            solid = solid[_shade(ax, x[solid], y[solid])]
        if len(hollow) > _MOST_STRAYS:
            some = np.random.default_rng(0).choice(len(hollow), _MOST_STRAYS, replace=False)
            hollow = hollow[np.union1d(some, _extremes(x[hollow], y[hollow]))]

    def draw(own: Mask, marker: str, colour: str, edge: str, alpha: float) -> None:
        dots, rings = solid[own[solid]], hollow[own[hollow]]
        ax.plot(x[dots], y[dots], marker, color=colour, ms=size, alpha=alpha, mew=0, zorder=1)
        if len(rings):
            style: dict[str, Any] = {"mfc": "none", "mec": edge, "mew": 0.6, "ms": size + 0.6}
            ax.plot(x[rings], y[rings], marker, alpha=alpha + 0.1, zorder=1, **style)

    if groups is None:
        draw(known, "o", GREY, INK, alpha)
        return
    for index in np.unique(groups[known]):
        colour, _, marker = series(index)
        draw(groups == index, marker, colour, colour, 0.8 * alpha)


def censored_rows(fit: Estimate) -> Mask | None:
    """Which of the rows that a plot can show are known only to a range. None if none is."""
    if fit.spec.recipe.form is None or not fit.distribution or fit.distribution.family.is_discrete:
        return None
    sample = fit.data.visible[1]
    lower, upper = sample.used(sample.outcome).T
    return any_or_none(lower < upper)


def _extremes(x: Floats, y: Floats) -> Ints:
    return np.array([x.argmin(), x.argmax(), y.argmin(), y.argmax()])


def _shade(ax: Axes, x: Floats, y: Floats) -> Ints:
    """Shade the crowded cells of a grid. Return the rows of the others, and the extremes."""
    side = int(np.clip(len(x) ** 0.4, 36, 80))
    (across, left, right), (up, bottom, top) = _cells(x, side), _cells(y, side)
    cells = up * side + across
    counts = np.bincount(cells, minlength=side * side)
    sizes = np.sort(counts)
    crowded = sizes[np.searchsorted(np.cumsum(sizes), _MOST_STRAYS, side="right")]
    image = np.ma.masked_less(counts, crowded).reshape(side, side)
    shading = ax.imshow(
        np.ma.sqrt(image),
        _SHADES,
        vmin=0,
        extent=(left, right, bottom, top),
        origin="lower",
        aspect="auto",
        interpolation="none",
    )
    shading.sticky_edges.x[:] = shading.sticky_edges.y[:] = []
    ax.autoscale()
    return np.union1d(np.flatnonzero(counts[cells] < crowded), _extremes(x, y))


def _cells(values: Floats, side: int) -> tuple[Ints, float, float]:
    low, high = float(values.min()), float(values.max())
    if high - low <= 1e-12 * abs(high):
        low, high = low - (abs(low) or 1) / 20, high + (abs(high) or 1) / 20
    return np.minimum(((values - low) * (side / (high - low))).astype(np.intp), side - 1), low, high


def mark_sample(ax: Axes, fit: Estimate) -> None:
    """Say on the picture itself that a stream's dots are a sample, since captions get lost."""
    shown = fit.data.visible[1].count
    if shown < fit.data.rows:
        text = f"random sample of {shown:,} of {fit.data.rows:,} rows"
        style = plain_text(FONT - 1.5, GREY)
        ax.text(1, 0.01, text, transform=ax.transAxes, ha="right", va="bottom", **style)


def sample_note(fit: Estimate) -> str:
    """What a caption must add about a stream."""
    shown = fit.data.visible[1].count
    return f" Drawn from a seeded random sample of {shown:,} rows." * (shown < fit.data.rows)


def rows_note(fit: Estimate) -> str:
    """What a caption must add about the dots."""
    shown, note = fit.data.visible[1].count, sample_note(fit)
    if shown > _MOST_DOTS:
        note += " Darker shading holds more rows; isolated and extreme rows are dots."
    if (censored := censored_rows(fit)) is not None:
        note += " Hollow marks are censored rows, whose true values were not seen"
        is_thinned = shown > _MOST_DOTS and censored.sum() > _MOST_STRAYS
        note += f"; about {_MOST_STRAYS} of them are drawn." if is_thinned else "."
    return note
