"""One set of axes waiting to be drawn, and the look that all of them share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D

from formulareg.arrays import Floats, Ints, Mask
from formulareg.render.numbers import plain_number

# Okabe and Ito's colours, which stay apart under colour blindness. Dashes and markers repeat them.
BLUE, RED = "#0072b2", "#d55e00"
_COLOURS = (BLUE, RED, "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_DASHES = ("-", "--", "-.", ":", (0, (6, 1.5)), (0, (3, 1, 1, 1, 1, 1)))
_MARKERS = "os^DvP"
GUIDE = (0, (3, 3))  # the dashes of a line that marks a value
INK, GREY, FAINT = "#1f2933", "#66727f", "#e4e8ec"
# A panel is as wide as a phone, so that its text is never scaled down. Sizes are inches and points.
WIDTH, HEIGHT, FONT = 4.0, 2.9, 9.0
TALLEST = 9.0  # what a printed page holds, under a heading and over a note
LEGEND_ROW = 0.19
_SHORT_NAME = 16
NO_INTERVAL = "no valid interval"
_BACKING = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1}


def plain_text(size: float = FONT, colour: str = INK) -> dict[str, Any]:
    """The style of every name: a dollar sign in one must not start mathematics."""
    return {"parse_math": False, "usetex": False, "fontsize": size, "color": colour}


@dataclass(frozen=True)
class Panel:
    """`description` stands in for the picture, and `note` says how to read it."""

    title: str
    description: str
    draw: Callable[[Axes], None]
    note: str = ""
    height: float = HEIGHT


def shortened(text: str, most: int) -> str:
    """On one line, and cut in the middle, since names often differ only at their ends."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def evenly_spread(count: int, most: int) -> Ints:
    """Which of many things to draw, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def series(index: int) -> tuple[str, Any, str]:
    """The colour, dash and marker of a series."""
    place = index % len(_COLOURS)
    turn = (place + index // len(_COLOURS)) % len(_COLOURS)
    return _COLOURS[place], _DASHES[turn], _MARKERS[turn]


def line(ax: Axes, x: Any, y: Any, index: int, width: float = 1.7) -> Line2D:
    """Draw one of several lines, in the style of its series."""
    colour, dash, _ = series(index)
    return ax.plot(x, y, color=colour, linestyle=dash, linewidth=width)[0]


class _Ticks(ticker.Formatter):
    """Whole values with no offset in a corner, where a reader would miss it."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        low, high = -math.inf, math.inf
        if isinstance(self.axis, Axis):
            low, high = sorted(self.axis.get_view_interval())
            if self.axis.get_scale() == "linear":  # its zero may come out as rounding error
                values = [value * (abs(value) > 1e-10 * (high - low)) for value in values]
        # One notation for the whole axis.
        sizes = [abs(value) for value in values if value and low <= value <= high]
        if all(1e-4 <= size < 1e7 for size in sizes):
            return [plain_number(value, 12) for value in values]
        spelt = (np.format_float_scientific(v + 0.0, 11, trim="-", exp_digits=1) for v in values)
        return [text.replace("+", "").replace("-", "−").removesuffix("e0") for text in spelt]


def frame(ax: Axes, x: str, y: str = "") -> None:
    """Label the axes and give them the shared look."""
    ax.set_xlabel(shortened(x, 54), **plain_text())
    ax.set_ylabel(shortened(y, 38), **plain_text())
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(labelsize=FONT - 0.5, color=GREY, labelcolor=INK, length=2.5)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() == "log":
            axis.set_major_locator(ticker.LogLocator(numticks=6))
            axis.set_minor_locator(ticker.NullLocator())
        else:
            axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
        axis.set_major_formatter(_Ticks())
    marks = ax.xaxis.get_major_formatter().format_ticks(list(ax.get_xticks()))
    if ax.get_xscale() == "linear" and sum(map(len, marks)) > 50:  # they would touch
        ax.xaxis.set_major_locator(ticker.MaxNLocator(3, steps=[1, 2, 5, 10]))


def set_marks(axis: Any, places: Any, names: Sequence[str], **style: Any) -> None:
    """As set_ticks does with labels, but that changes the process's warning filters meanwhile."""
    axis.set_ticks(places)
    axis.set_major_formatter(ticker.FixedFormatter(names))
    for tick, name in zip(axis.get_major_ticks(len(names)), names):
        tick.label1.set(text=name, **style)


def as_dates(axis: Any) -> None:
    """Mark an axis of days since 1970 with dates."""
    locator = dates.AutoDateLocator(minticks=3, maxticks=6)
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))


def as_powers(axis: Any, base: float) -> None:
    """Mark an axis of logarithms with the round numbers that they stand for."""
    ends = np.clip(np.array(axis.get_view_interval()) * math.log10(base), -300, 300)
    low, high = 10.0**ends
    if high < 8 * low:
        marks = np.asarray(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))
    else:
        subs = (1, 2, 5) if high < 300 * low else (1,)
        marks = np.asarray(ticker.LogLocator(subs=subs, numticks=8).tick_values(low, high))
    marks = marks[(marks >= low) & (marks <= high)]
    set_marks(axis, np.log(marks) / math.log(base), _Ticks().format_ticks(list(marks)))


def legend_height(names: Sequence[str]) -> float:
    """The inches that a legend of these names takes."""
    return LEGEND_ROW * math.ceil(len(names) / _legend_columns(names))


def legend_names(ax: Axes) -> list[str]:
    """The names in the legend, if one was drawn."""
    box = ax.get_legend()
    return [text.get_text() for text in box.get_texts()] if box else []


def _legend_columns(names: Sequence[str]) -> int:
    return max(54 // (max(map(len, names), default=0) + 7), 1)


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Above the axes, where it hides nothing. With no names there is none."""
    if not names:
        return
    box = ax.legend(
        handles,
        [""] * len(names),  # matplotlib would drop a name that starts with an underscore
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=_legend_columns(names),
        frameon=False,
        fontsize=FONT - 0.5,
        borderpad=0,
        borderaxespad=0.3,
        columnspacing=1.2,
        handletextpad=0.5,
    )
    for text, name in zip(box.get_texts(), names):
        text.set(text=shortened(name, 48), **plain_text(FONT - 0.5))


def rows_height(names: Sequence[str], groups: int = 1) -> float:
    """The height of a panel with one row for each name."""
    each = 0.1 + 0.1 * groups + (0.06 + 0.08 * groups) * (max(map(len, names)) > _SHORT_NAME)
    return max(0.7 + each * len(names), 1.1 + 0.3 * min(len(names), 4))


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """Name rows 0, 1, … from the top. Long names go above their rows, to leave room for data."""
    places = np.arange(len(names))
    ax.spines["left"].set_visible(False)
    if max(map(len, names)) > _SHORT_NAME:
        spelt = [shortened(name, 58) for name in names]
        set_marks(ax.yaxis, places - 0.42, spelt, ha="left", va="center", **plain_text())
        ax.tick_params(axis="y", length=0, pad=0)
        ax.set_axisbelow(False)
        rules = places - 0.7  # between rows, so that a name cannot be read with the bar above it
    else:
        spelt = [shortened(name, _SHORT_NAME) for name in names]
        set_marks(ax.yaxis, places, spelt, **plain_text())
        ax.tick_params(axis="y", length=0)
        rules = places - 0.0
    ax.set_ylim(len(names) - 0.6, -0.72)
    across = ax.get_yaxis_transform()
    ax.hlines(rules, 0, 1, transform=across, color=FAINT, linewidth=0.7, zorder=0)


def dodge(index: Any, count: int) -> Any:
    """How far a series sits from the middle of its row."""
    return (index - (count - 1) / 2) * 0.5 / count


def intervals(ax: Axes, limits: Floats, index: int = 0, count: int = 1) -> Any:
    """A series of estimates with their limits, one to a row."""
    colour, _, marker = series(index)
    places = np.arange(limits.shape[1]) + dodge(index, count)
    gap = np.full(len(places), np.nan)
    ends = np.column_stack([limits[1], limits[2], gap]).ravel()
    ax.plot(ends, np.repeat(places, 3), color=colour, linewidth=1.8, solid_capstyle="butt")
    style: dict[str, Any] = {"color": colour, "markersize": 6, "mec": "white", "mew": 0.7}
    return ax.plot(limits[0], places, marker, **style)[0]


def mark_withheld(ax: Axes, estimates: Floats, withheld: Mask) -> None:
    """Series × rows. A bare marker would pass for a precise one, and captions get lost."""
    for index, row in np.argwhere(withheld):
        place = estimates[index, row], row + dodge(index, len(estimates))
        is_right = place[0] > np.mean(ax.get_xlim())  # the words go towards the middle
        style = plain_text(FONT - 1.5)
        style.update(ha="right" if is_right else "left", va="center", bbox=_BACKING)
        offset = (-6 if is_right else 6, 0)
        ax.annotate(NO_INTERVAL, place, offset, textcoords="offset points", **style)
