"""The forest plot of subgroups, with its figures beside it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from formulareg.estimate import Estimate
from formulareg.inference.average_effects import Question
from formulareg.inference.means import values_at
from formulareg.inference.reference_grid import grid_of
from formulareg.inference.subgroups import sizes
from formulareg.render.numbers import UNDEFINED, p_value, plain_number, rounded_ratio, significant
from formulareg.render.plots import NotebookFigure, given_axes, panel
from formulareg.render.wording import Wording, checked_words, names_in

_ROW, _SPAN = 0.24, 4.0  # inches; and overall intervals' widths, past which a bar is cut


class _Line(NamedTuple):
    name: str
    rows: pd.DataFrame | None  # one for each comparison. A heading has none.
    last: str = ""


def forest(
    fit: Estimate,
    asked: Question,
    table: pd.DataFrame,
    overall: pd.DataFrame,
    ax: Any,
    labels: Mapping[str, str] | None,
    units: Mapping[str, str] | None,
) -> Figure:
    known = [*names_in(fit), *table.index.get_level_values(0)]
    words = Wording(
        fit, checked_words("labels", labels, known), checked_words("units", units, known)
    )
    lines = list(_lines(words, table, overall.assign(n=sizes(fit)[0])))
    count, is_ratio = len(overall), asked.scale != "difference"
    heights = np.array([1 if line.rows is None else count for line in lines])
    if ax is None:
        size = 8.0, _ROW * (heights.sum() + 1) + 0.7 + panel.LEGEND_ROW * (count > 1)
        ax = NotebookFigure(figsize=size, dpi=120, layout="constrained").add_subplot()
    ax = given_axes(ax)[0]

    def write(place: float, row: float, text: str, side: str, weight: str = "normal") -> None:
        """`place` is in points, to the left of the axes if negative and else to their right."""
        where = {"xycoords": ax.get_yaxis_transform(), "textcoords": "offset points"}
        style = panel.plain_text() | {"ha": side, "va": "center", "weight": weight}
        edge = int(place > 0), row
        ax.annotate(text, edge, (place, 0), annotation_clip=False, **where, **style)

    left = -50 - 5.4 * max(8, *(len(line.name) for line in lines))
    size_head = "Rows" if fit.data.roles.random and not fit.data.roles.repeated else "n"
    level = f"{100 * (1 - asked.alpha):g}%"
    heads = ["Subgroup", size_head, f"Estimate ({level} CI)", "Interaction p"]
    columns = [(left, "left"), (-8, "right"), (8, "left"), (205, "right")]
    for (place, side), head in zip(columns, heads):
        write(place, -1.2, head, side, "bold")
    marks: dict[Any, Any] = {}
    drawn, series = [], {key: i for i, key in enumerate(overall.index.to_frame().itertuples(False))}
    for line, top in zip(lines, np.cumsum(heights) - heights):
        is_head = line.rows is None or not top
        write(left + 8 * (not is_head), top, line.name, "left", "bold" if is_head else "normal")
        write(columns[3][0], top, line.last, "right")
        if line.rows is None:
            continue
        write(columns[1][0], top, f"{line.rows['n'].iloc[0]:,}", "right")
        limits = line.rows[["estimate", "lower", "upper"]].to_numpy()
        for key, values in zip(line.rows.index.to_frame().itertuples(False), limits):
            row, (colour, _, marker) = top + series[key], panel.series(series[key])
            write(columns[2][0], row, _figures(values, is_ratio), "left")
            drawn.append(shown := np.log(values) if is_ratio else values)
            ax.plot(shown[1:].clip(-1e12, 1e12), [row, row], color=colour, linewidth=1.6)
            marks[key] = ax.plot(shown[0], row, marker, color=colour, markersize=6)[0]
    ax.axvline(0, color=panel.GREY, linewidth=0.8)
    if count == 1:
        ax.axvline(drawn[0][0], color=panel.BLUE, linewidth=0.7, linestyle=panel.GUIDE)
    ax.set(xlim=_extent(np.array(drawn)), ylim=(heights.sum() - 0.4, -1.8))
    panel.frame(ax, "")
    ax.set_xlabel(_axis(words, asked, overall), wrap=True, **panel.plain_text())
    ax.yaxis.set_visible(False)
    ax.spines["left"].set_visible(False)
    if is_ratio:
        panel.as_powers(ax.xaxis, math.e)
    if count > 1:
        panel.legend(ax, [*marks.values()], [_series(words, overall, key) for key in marks])
    figure: Figure = ax.figure.figure
    return figure


def _series(words: Wording, overall: pd.DataFrame, key: Any) -> str:
    settings = (f"{words.label(name)} {own}" for name, own in zip(overall.index.names[:-1], key))
    return ", ".join([*settings, key[-1]])


def _lines(words: Wording, table: pd.DataFrame, overall: pd.DataFrame) -> Iterator[_Line]:
    yield _Line("All", overall)
    keys = table.index.tolist()
    for text in dict.fromkeys(key[0] for key in keys):
        own = [place for place, key in enumerate(keys) if key[0] == text]
        p = table["interaction_p"].iloc[own[0]]
        yield _Line(panel.shortened(words.label(text), 32), None, p_value(p))
        for level in dict.fromkeys(keys[place][1] for place in own):
            rows = table.iloc[[place for place in own if keys[place][1] == level]]
            name = ("yes" if level else "no") if isinstance(level, bool) else Wording.visit(level)
            yield _Line(panel.shortened(name, 30), rows.droplevel([0, 1]))


def _figures(values: Any, is_ratio: bool) -> str:
    if math.isnan(values[0]):
        return "cannot be estimated"
    spelt = rounded_ratio(*values) if is_ratio else [significant(value, 3) for value in values]
    estimate, lower, upper = (text.replace("-", "−") for text in spelt)
    return f"{estimate} ({panel.NO_INTERVAL if lower == UNDEFINED else f'{lower} to {upper}'})"


def _extent(drawn: Any) -> tuple[float, float]:
    """Every estimate and zero, and the bars as far as they leave the others readable."""
    ends = np.append(drawn[np.isfinite(drawn)], 0.0)
    centres = np.append(drawn[np.isfinite(drawn[:, 0]), 0], 0.0)
    widths = drawn[:, 2] - drawn[:, 1]
    reach = _SPAN * np.median(widths[np.isfinite(widths)]) if np.isfinite(widths).any() else np.inf
    low, high = max(ends.min(), centres.min() - reach), min(ends.max(), centres.max() + reach)
    margin = 0.05 * (high - low) or 1.0
    return low - margin, high + margin


def _axis(words: Wording, asked: Question, overall: pd.DataFrame) -> str:
    measure = f"{asked.scale.replace('_', ' ')} {'in' if asked.scale == 'difference' else 'of'}"
    name, outcome = grid_of(words.fit.data).find(asked.variable), words.label(words.outcome.name)
    if asked.scale == "hazard_ratio":
        subject = "the event"
    elif asked.time is not None:
        subject = f"the chance of no event by {plain_number(asked.time)}"
    elif asked.quantile is not None:
        subject = f"the {asked.quantile:g} quantile of {outcome}"
    elif asked.scale == "difference" and words.outcome.scale == "log":
        subject = words.modelled
    else:
        is_count = asked.scale == "difference" and words.outcome.exposure is not None
        subject = outcome if is_count or asked.scale == "odds_ratio" else words.fitted
        unit = words.unit(words.outcome.name) * (asked.scale == "difference")
        subject += f" ({unit})" * bool(unit)
    comparisons = set(overall.index.get_level_values(-1))
    step = f"{words.label(name)}: {min(comparisons)}" if len(comparisons) == 1 else ""
    step = f"per unit of {words.axis(name)}" if comparisons == {name} else step
    given = values_at(grid_of(words.fit.data), asked.at).items()
    at = [f"at {words.label(n)} {Wording.visit(own[0])}" for n, own in given if len(own) == 1]
    return "\n".join(filter(None, [", ".join([f"{measure} {subject}", *at]), step]))
