"""One coefficient's estimates in many fits, from the lowest to the highest."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from formulareg.arrays import Floats, Ints, Mask
from formulareg.diagnostics.naming import PUBLIC, relabelled
from formulareg.errors import FormulaRegError, check_flag, suggestion
from formulareg.estimate.many import ManyEstimates
from formulareg.formula.names import mentioned
from formulareg.formula.recipe import columns_of
from formulareg.inference import many
from formulareg.render.plots import panel
from formulareg.render.plots.panel import BLUE, GREY, Panel

RATE = 0.05  # of false discoveries
_MOST_PANELS, _MOST_NAMED, _MOST_BARS = 6, 25, 200


@dataclass(frozen=True)
class Ranking:
    fits: ManyEstimates
    name: str
    values: Mapping[str, Floats]  # the table's columns, for this coefficient
    is_named: bool
    labels: Mapping[str, str]

    @classmethod
    def each(cls, fits: ManyEstimates, focus: Any, names: Any, labels: Any) -> list["Ranking"]:
        """`focus` holds coefficients or variables. By default they are the first few slopes."""
        labels = labels or {}
        if not isinstance(labels, Mapping) or not all(isinstance(v, str) for v in labels.values()):
            raise FormulaRegError("labels= takes text by column name.", options=["labels"])
        if names is None:
            kinds = (labels.get(column, column) for column in fits.keys.names)
            names = fits.noun == "outcome" or all(map(PUBLIC.fullmatch, kinds))
        check_flag("names", names)
        chosen = []
        for word in [focus] if isinstance(focus, str) else focus or []:
            own = [n for n in fits.names if word in mentioned(n.partition("[")[0])]
            if not (own := [word] if word in fits.names else own):
                raise FormulaRegError(
                    f"focus={word!r} is no coefficient. {suggestion(word, fits.names)}",
                    options=["focus"],
                )
            chosen += own
        slopes = [name for name in fits.names if name != "Intercept"] or fits.names
        columns, found = many.columns(fits), []
        for name in dict.fromkeys(chosen or slopes[:_MOST_PANELS]):
            values = {key: own[:, fits.names.index(name)] for key, own in columns.items()}
            blank = dict.fromkeys(["lower", "upper", "p", "q"], np.full(len(fits.keys), np.nan))
            found.append(cls(fits, name, blank | values, names, labels))
        return found

    @property
    def limits(self) -> Floats:
        return np.array([self.values[key] for key in ("estimate", "lower", "upper")])

    @property
    def is_clear(self) -> Mask:
        return self.values["q"] < RATE

    @property
    def ratio(self) -> str:
        return self.fits.ratio * (self.name != "Intercept")

    def label(self, text: str) -> str:
        return self.labels.get(text) or relabelled(text, self.labels, self.labels.__getitem__)

    @property
    def change(self) -> str:
        """What the coefficient is the effect of. One part of a curve or an interaction has none."""
        spec = self.fits.spec
        factors, place = spec.recipe.factors, spec.names.index(self.name)
        for term, span in spec.term_columns().items():
            others = (factors[name] for own in spec.recipe.terms if own != term for name in own)
            is_shared = set(columns_of(others)) & set(factors[term[0]].program.columns)
            if place not in span or len(term) > 1 or is_shared or not spec.recipe.intercept:
                continue
            name = self.label(factors[term[0]].program.column or term[0])
            if term[0] not in spec.levels:
                return f"one unit more of {name}" * (len(span) == 1)
            if (reference := spec.contrast(term[0], False).reference) is not None:
                levels = spec.levels[term[0]].tolist()
                base = levels.pop(reference)
                return f"having {name} “{levels[span.index(place)]}” rather than “{base}”"
        return ""

    def keys(self, places: Ints) -> list[str]:
        keys = self.fits.keys[places]
        if self.fits.noun == "outcome":
            return [self.labels.get(key, key) for key in keys]
        return [", ".join(map(str, key if isinstance(key, tuple) else [key])) for key in keys]

    def panel(self) -> Panel:
        estimates, noun = self.values["estimate"], self.fits.noun
        count = int(np.isfinite(estimates).sum())
        ranks = panel.evenly_spread(count, _MOST_BARS)
        places = np.argsort(estimates)[ranks]
        limits, is_clear = self.limits[:, places], self.is_clear[places]
        finite = np.append(limits[np.isfinite(limits)], 0.0)
        limits = limits.clip(finite.min(), finite.max())  # an endless interval runs to the edge
        is_named = self.is_named and 0 < count <= _MOST_NAMED
        names, axis = self.keys(places[::-1]) if is_named else [], self.ratio or "estimate"

        def draw(ax: Axes) -> None:
            is_few, marks = count <= _MOST_NAMED, {}
            rows = count - 1 - ranks if is_named else ranks + 1
            turn = slice(None, None, -1 if is_named else 1)  # named fits run down the page
            for own, colour, text in (is_clear, BLUE, "clear"), (~is_clear, GREY, "not clear"):
                style: dict[str, Any] = {"color": colour, "alpha": 0.8 if is_few else 0.4}
                bars = ax.hlines if is_named else ax.vlines
                bars(rows[own], *limits[1:, own], linewidth=1.6 if is_few else 0.7, **style)
                style = {"color": colour, "ms": 5 if is_few else 2.2, "mew": float(is_few)}
                style["mfc"] = "white" if is_few and colour == GREY else colour
                marks[text] = ax.plot(*(rows[own], limits[0, own])[turn], "o", **style)[0]
            guide = ax.axvline if is_named else ax.axhline
            guide(0, color=GREY, linewidth=0.9, linestyle=panel.GUIDE)
            across = f"{noun}s, from lowest to highest"
            across += f" ({len(ranks)} of {count:,} drawn)" * (len(ranks) < count)
            panel.frame(ax, *("" if is_named else across, axis)[turn])
            if is_named:
                panel.name_rows(ax, names)
            else:
                ax.locator_params(axis="x", integer=True)
            if not is_few and np.isfinite(limits[1]).any():  # a few long lines would hide the rest
                ends = np.nanquantile(limits[1], 0.05), np.nanquantile(limits[2], 0.95)
                low, high = min(ends[0], limits[0, 0], 0), max(ends[1], limits[0, -1], 0)
                ax.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
            if self.ratio:
                panel.as_powers(ax.xaxis if is_named else ax.yaxis, np.e)
            if not self.fits.is_penalised:
                panel.legend(ax, [*marks.values()], [f"q < {RATE}: clear", "not clear"])

        title = self.label(self.name)
        note = "Lines are 95% intervals, each for one fit alone." * (not self.fits.is_penalised)
        height = panel.rows_height(names) + panel.LEGEND_ROW if is_named else panel.HEIGHT
        return Panel(title, f"Each {noun}'s estimate for {title}, in order.", draw, note, height)
