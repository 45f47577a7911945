"""One fit's numbers, on the scale that the table shows them, and each as a cell."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from formulareg.inference import aliasing, coefficients, ratios
from formulareg.render.numbers import UNDEFINED, rounded_ratio, significant
from formulareg.render.tables.sheet import Numeric
from formulareg.render.wording import Wording

NUMBERS = ["estimate", "se", "lower", "upper", "p"]
DIFFERENCE = "Difference"


@dataclass(frozen=True)
class Style:
    statistics: Sequence[str]
    stars: Sequence[float]  # the p-value that earns each further star
    digits: int | None
    alpha: float
    is_stacked: bool

    @property
    def level(self) -> str:
        return f"{100 * (1 - self.alpha):g}%"

    @property
    def has_brackets(self) -> bool:
        """Whether an interval in parentheses could be taken for an error."""
        return self.is_stacked or "se" in self.statistics

    def enclosed(self, interval: str) -> str:
        return f"[{interval}]" if self.has_brackets else f"({interval})"

    def stars_for(self, p: float) -> str:
        return "*" * sum(p < level for level in self.stars)


@dataclass(frozen=True)
class FitColumn:
    name: str
    words: Wording
    measure: str  # what the estimates are, such as "Odds ratio"
    is_ratio: bool
    numbers: Mapping[str, Mapping[str, float]]  # by coefficient; NaN for what the fit lacks

    @classmethod
    def of(cls, name: str, words: Wording, as_ratios: bool | str, alpha: float) -> "FitColumn":
        fit, outcome = words.fit, words.outcome
        kind = "hazard" if as_ratios == "hazard" and outcome.has_hazards else None
        is_ratio = bool(as_ratios and outcome.ratio)
        table: pd.DataFrame
        if is_ratio:
            table = ratios.table(fit, kind, alpha)
            measure = "Hazard ratio" if kind else outcome.ratio.capitalize()
        else:
            table = coefficients.table(fit, alpha)
            measure = DIFFERENCE if outcome.link == "identity" else "Coefficient"
            measure = f"Log {outcome.ratio}" if outcome.ratio else measure
        return cls(name, words, measure, is_ratio, table.reindex(columns=NUMBERS).to_dict("index"))

    def absence(self, coefficient: str | None) -> str | None:
        """What stands in place of an estimate, if there is none."""
        if coefficient is None:
            return ""
        if coefficient not in self.numbers:
            return "no ratio"
        if not math.isnan(self.numbers[coefficient]["estimate"]):
            return None
        return aliasing.absences(self.words.fit).get(coefficient, "not finite")

    def cells(self, coefficient: str | None, style: Style) -> list[str]:
        """The estimate and then each statistic. Inline, only a p-value has a cell of its own."""
        if coefficient is None or self.absence(coefficient):
            others = [own for own in style.statistics if style.is_stacked or own == "p"]
            return [self.absence(coefficient) or "", *[""] * len(others)]
        own = self.numbers[coefficient]
        estimate, se, lower, upper = self._rounded(own, style.digits)
        stars, p = style.stars_for(own["p"]), p_cell(own["p"])
        limits = f"{lower}, {upper}" if style.has_brackets else f"{lower} to {upper}"
        interval = style.enclosed(UNDEFINED if math.isnan(own["lower"]) else limits)
        if style.is_stacked:
            p = f"p {p.replace('<', '< ')}" if "<" in p else f"p = {p}"
            under = {"se": f"({se})", "ci": interval, "p": p}
            return [Numeric(estimate + stars), *(Numeric(under[s]) for s in style.statistics)]
        beside = {"se": f" ({se})", "ci": f" {interval}", "p": ""}
        joined = estimate + "".join(beside[s] for s in style.statistics) + stars
        return [Numeric(joined), *[Numeric(p)] * ("p" in style.statistics)]

    def _rounded(self, own: Mapping[str, float], digits: int | None) -> list[str]:
        values = [own[name] for name in NUMBERS[:4]]
        if self.is_ratio and digits is None:
            estimate, *limits = rounded_ratio(own["estimate"], own["lower"], own["upper"])
            return [estimate, UNDEFINED, *limits]
        return rounded(values, digits)


def fixed(value: float, places: int) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:,.{places}f}"


def rounded(values: Sequence[float], places: int | None) -> list[str]:
    """The same decimals for all: by default, three digits of the estimate and two of its error."""
    if places is not None or not math.isfinite(values[0]):
        return [fixed(value, places or 0) for value in values]
    size, error = abs(values[0]), values[1] if 0 < values[1] < math.inf else 0.0
    first = math.floor(math.log10(max(size, error) or 1.0))
    digits = min(max(3, first + 2 - math.floor(math.log10(error)) if error else 0), 7)
    if not -5 < first < 12:
        return [significant(value, 2 if i == 1 else digits) for i, value in enumerate(values)]
    places = max(digits - 1 - first, 0)
    found = [fixed(value, places) for value in values]
    if 0 < error < 10**-places:  # it would read as no error at all
        found[1] = significant(error, 2)
    return found


def p_cell(p: float) -> str:
    return "<0.001" if p < 0.001 else fixed(p, 3)
