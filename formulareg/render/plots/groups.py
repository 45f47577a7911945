"""A mixed fit's groups: their predicted effects, and where the variance lies."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from formulareg.errors import NotAvailableError, check_choice, check_flag
from formulareg.estimate.mixed import Grouping
from formulareg.inference import variation
from formulareg.render.plots import panel
from formulareg.render.plots.panel import BLUE, GREY, Panel
from formulareg.render.wording import Wording, capitalised

MOST_PANELS = 6
_MOST_BARS, _MOST_NAMED, _MOST_VISITS, _MOST_WRITTEN = 200, 30, 30, 8
# Pale at both ends, so that the figures on it can be read.
_CORRELATIONS = LinearSegmentedColormap.from_list("correlation", ["#eb9a5c", "white", "#5aa7d4"])


def group_panels(words: Wording, group: str | None = None, names: bool = False) -> list[Panel]:
    """A panel for each of the first few effects that vary. Labels appear only with `names`."""
    groupings = words.fit.require_mixed('plot("groups")', "random effects").groupings
    check_flag("names", names)
    if group is not None:
        check_choice("group", group, [own.name for own in groupings])
    varying = [
        (own, column)
        for own in groupings
        for column in np.flatnonzero(own.covariance.value.diagonal()).tolist()
        if group in (None, own.name)
    ]
    if not varying:
        raise NotAvailableError(
            "the variance between the groups is estimated as zero, so every predicted effect is "
            "zero too. other_params shows how large the variance could still be."
        )
    return [_caterpillar(words, own, column, names) for own, column in varying[:MOST_PANELS]]


def _caterpillar(words: Wording, grouping: Grouping, column: int, is_named: bool) -> Panel:
    found, who = variation.ranked(grouping, column), words.members(grouping.terms[0].columns)
    count, effect = len(found.order), grouping.names[column]
    what = "level" if effect == "Intercept" else f"effect of {words.label(effect)}"
    unit = words.unit(words.outcome.name) if effect == "Intercept" else ""
    unit = "log scale" if words.outcome.scale == "log" else unit
    axis, names = "above the average" + f" ({unit})" * bool(unit), []
    kept = panel.evenly_spread(count, _MOST_BARS)
    cut = f" Only {len(kept)} are drawn, evenly spread from the lowest to the highest."
    if is_named:
        kept = np.delete(np.arange(count), slice(_MOST_NAMED // 2, -_MOST_NAMED // 2))[::-1]
        names = [
            ":".join(words.visit(own[at]) for own in grouping.labels) for at in found.order[kept]
        ]
        cut = f" The highest and lowest {len(kept) // 2} are drawn."
    limits = found.limits[:, kept]

    def draw_named(ax: Axes) -> None:
        ax.axvline(0, color=GREY, linewidth=0.9, linestyle=panel.GUIDE)
        panel.intervals(ax, limits)
        panel.frame(ax, axis, f"{len(kept)} of {count:,}" * (len(kept) < count))
        panel.name_rows(ax, names)

    def draw(ax: Axes) -> None:
        is_few = count <= _MOST_NAMED
        ax.vlines(kept + 1, *limits[1:], color=BLUE, alpha=0.4, linewidth=1.6 if is_few else 0.7)
        ax.plot(kept + 1, limits[0], "o", color=BLUE, markersize=5 if is_few else 2.2, mew=0)
        ax.axhline(0, color=GREY, linewidth=0.9, linestyle=panel.GUIDE)
        panel.frame(ax, f"{who}, from lowest to highest", axis)
        ax.locator_params(axis="x", integer=True)

    title = f"{capitalised(who)}: predicted {what}"
    note = f"The 95% interval excludes the average for {found.apart:,} of {count:,}."
    if effect == "Intercept" and len(grouping.names) > 1:
        note += f" The level is taken with {words.labelled(grouping.names[1:])} at 0."
    note += cut * (len(kept) < count)
    if is_named:
        return Panel(title, f"{title}.", draw_named, note, panel.rows_height(names))
    return Panel(title, f"{title}, in rank order.", draw, note)


def variance_panels(words: Wording) -> list[Panel]:
    """The groups' shares of the variance, and the correlations between visits."""
    mixed = words.fit.mixed
    if mixed is None or not (mixed.groupings or mixed.visits):
        raise NotAvailableError(
            'plot("variance") needs a fit with random effects or repeated=.', options=["repeated"]
        )
    panels = [shares_panel(words)] if mixed.groupings else []
    return panels + ([correlation_panel(words)] if mixed.visits else [])


def shares_panel(words: Wording) -> Panel:
    """A bar for each grouping factor, and one for the rest."""
    shares = 100 * variation.shares(words.fit)
    assert words.fit.mixed is not None
    names = [f"between {words.members(own.terms[0].columns)}" for own in words.fit.mixed.groupings]
    names.append("from row to row within them")

    def draw(ax: Axes) -> None:
        places = np.arange(len(names))
        ax.barh(places, shares[0], 0.36, color=[BLUE] * (len(names) - 1) + [GREY], alpha=0.45)
        ax.plot(shares[1:, :-1], [places[:-1]] * 2, color=panel.INK, linewidth=1.2)
        ax.set_xlim(0, 100)
        panel.frame(ax, "share of the unexplained variance (%)")
        panel.name_rows(ax, [f"{name}: {share:.0f}%" for name, share in zip(names, shares[0])])

    description = "The shares of the variance that lie between groups and within them."
    note = "Lines are 95% confidence intervals."
    return Panel("Where the variance lies", description, draw, note, 0.8 + 0.5 * len(names))


def correlation_panel(words: Wording) -> Panel:
    """A shaded matrix, with its figures where they fit."""
    table = variation.visit_correlations(words.fit)
    values, time = table.to_numpy()[:_MOST_VISITS, :_MOST_VISITS], words.axis(str(table.index.name))
    size = len(values)
    names = [panel.shortened(words.visit(label), 12) for label in table.index[:size]]

    def draw(ax: Axes) -> None:
        ax.imshow(values, _CORRELATIONS, vmin=-1, vmax=1, aspect="auto", interpolation="none")
        written = np.ndindex(size, size) if size <= _MOST_WRITTEN else ()
        for i, j in written:
            text = f"{values[i, j]:.2f}".replace("-", "−")
            ax.text(j, i, text, ha="center", va="center", **panel.plain_text(8.5))
        panel.frame(ax, time, time)
        across = -(-size * (max(map(len, names)) + 1) // 36)
        for axis, step in ((ax.xaxis, across), (ax.yaxis, -(-size // 12))):
            panel.set_marks(axis, range(0, size, step), names[::step], **panel.plain_text(8.5))

    note = "Deeper blue is nearer 1, white is 0, and orange is negative."
    note += f" The first {size} of {len(table):,} visits are drawn." * (size < len(table))
    title = "Correlation between visits"
    return Panel(title, f"{title}, as a shaded table.", draw, note)
