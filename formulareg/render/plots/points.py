"""Rows as dots, or as shading where there are too many for dots."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from formulareg.arrays import Floats, Ints
from formulareg.estimate import Estimate
from formulareg.render.plots.panel import FONT, GREY, plain_text, series

_MOST_DOTS = 2_500
_MOST_STRAYS = 400
_SHADES = LinearSegmentedColormap.from_list("rows", ["#e6eaee", "#7b8794"])


def scatter(ax: Axes, x: Floats, y: Floats, groups: Ints | None = None) -> None:
    """Draw the rows. Groups take their series' colours, unless there are too many rows for dots."""
    known = np.isfinite(x) & np.isfinite(y)
    if not known.all():
        x, y, groups = x[known], y[known], None if groups is None else groups[known]
    count = len(x)
    if count > _MOST_DOTS:
        strays = _shade(ax, x, y)
        x, y, groups = x[strays], y[strays], None
    size, alpha = (4.5, 0.7) if count <= 60 else (3.4, 0.5) if count <= 500 else (2.4, 0.4)
    if groups is None:
        alpha = alpha if count <= _MOST_DOTS else 0.6
        ax.plot(x, y, "o", color=GREY, markersize=size, alpha=alpha, mew=0, zorder=1)
        return
    for index in np.unique(groups):
        own, (colour, _, marker) = groups == index, series(index)
        ax.plot(x[own], y[own], marker, color=colour, ms=size, alpha=0.8 * alpha, mew=0, zorder=1)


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
    extremes = [x.argmin(), x.argmax(), y.argmin(), y.argmax()]
    return np.union1d(np.flatnonzero(counts[cells] < crowded), extremes)


def _cells(values: Floats, side: int) -> tuple[Ints, float, float]:
    low, high = float(values.min()), float(values.max())
    if high - low <= 1e-12 * abs(high):
        low, high = low - (abs(low) or 1) / 20, high + (abs(high) or 1) / 20
    return np.minimum(((values - low) * (side / (high - low))).astype(np.intp), side - 1), low, high


def mark_sample(ax: Axes, fit: Estimate) -> None:
    """Say on the picture itself that a stream's dots are a sample, since captions get lost."""
    shown = len(fit.residuals)
    if shown < fit.data.rows:
        text = f"random sample of {shown:,} of {fit.data.rows:,} rows"
        style = plain_text(FONT - 1.5, GREY)
        ax.text(1, 0.01, text, transform=ax.transAxes, ha="right", va="bottom", **style)


def rows_note(fit: Estimate) -> str:
    """What a caption must add about the dots."""
    shown, note = len(fit.residuals), ""
    if shown < fit.data.rows:
        note += f" Drawn from a seeded random sample of {shown:,} rows."
    if shown > _MOST_DOTS:
        note += " Darker shading holds more rows; isolated and extreme rows are dots."
    return note
