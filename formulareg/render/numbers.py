"""Numbers as a reader wants them: significant digits, whatever the scale."""

import math
import re
from collections.abc import Iterable

UNDEFINED = "–"
UNBROKEN = "\N{NO-BREAK SPACE}"


def significant(value: float, digits: int = 4) -> str:
    """Never 0.000 for a small number, and no exponent for an everyday large one."""
    if math.isnan(value):
        return UNDEFINED
    if not value or math.isinf(value):
        return f"{value + 0.0:g}"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    if -4 <= exponent < 7:
        return f"{value:.{max(digits - 1 - exponent, 0)}f}"
    return f"{value:.{digits - 1}e}"


def plain_number(value: float, digits: int = 6) -> str:
    """With thousands marked, no trailing zeros and a true minus sign. A year has no comma."""
    rounded = float(f"{value:.{digits}g}") + 0.0
    return f"{rounded:{',' if abs(rounded) >= 1e4 else ''}.12g}".replace("-", "−")


def written_out(text: str) -> str:
    """With 505,300,000 for each 5.053e+08, up to the trillions."""
    large = r"(?<![\w.])\d(\.\d+)?e\+(0\d|1[0-4])\b"
    return re.sub(large, lambda found: f"{float(found[0]):,.0f}", text)


def decimals(value: float, places: int = 2) -> str:
    """For a log-likelihood or an AIC, where differences matter and not ratios."""
    return UNDEFINED if math.isnan(value) else f"{value:.{places}f}"


def p_value(p: float) -> str:
    """Two or three digits, and never zero."""
    if p < 1e-300:
        return "<1e-300"
    return f"{p:.1e}" if p < 1e-3 else significant(p, 2 if p < 0.01 else 3)


def p_phrase(p: float, space: str = " ") -> str:
    """'p = 0.03', or 'p < 1e-300'."""
    text = p_value(p)
    return space.join(["p", "<" if text.startswith("<") else "=", text.removeprefix("<")])


def count(value: float) -> str:
    """Rows, or degrees of freedom, which under a penalty need not be whole."""
    return f"{round(value):,}" if value == round(value) else f"{value:,.2f}"


def share(value: float) -> str:
    """An R², with enough digits to tell it from 1."""
    if not 0.9999 < value < 1:
        return significant(value)
    return f"{value:.{min(2 - math.floor(math.log10(1 - value)), 15)}f}"


def rounded_ratio(estimate: float, lower: float, upper: float) -> list[str]:
    """Two decimals, and more where the interval is narrow. No limit is rounded onto one."""
    gaps = [(upper - lower) / (estimate or math.nan) / 10, 2 * abs(lower - 1), 2 * abs(upper - 1)]
    gap = min((own for own in gaps if own > 0), default=abs(estimate - 1) / 2)
    places = min(max(2, -math.floor(math.log10(gap))), 8) if 0 < gap < math.inf else 2

    def spell(value: float) -> str:
        if math.isnan(value):
            return UNDEFINED
        if 0.1 <= value < 10:
            return f"{value:.{places}f}"
        return plain_number(value, places + (value > 1))

    return [spell(value) for value in (estimate, lower, upper)]


def rounded(estimate: float, lower: float, upper: float) -> list[str]:
    """The digits that the interval supports. No limit is rounded onto zero."""
    margin = (upper - lower) / 2
    if not 0 < margin < math.inf:
        return [
            UNDEFINED if math.isnan(v) else plain_number(v, 3) for v in (estimate, lower, upper)
        ]
    margin = min(margin, max(abs(estimate - lower), 0.01 * margin))  # a ratio's is lopsided
    size = math.floor(math.log10(max(abs(estimate), margin)))
    wanted = max(1 - size, -math.floor(math.log10(margin)))
    if wanted < 0:  # zeros that only hold a place would pass for digits, and differ from the tables
        wanted = min(max(wanted + 1, 1 - math.floor(math.log10(abs(estimate) or margin))), 0)
    places = min(max(wanted, int(margin < 10)) if margin < 100 else wanted, 7 - size)

    def spell(value: float) -> str:
        if abs(value) < 1e-12 * margin:  # a zero that came out as rounding error
            return "0"
        if not round(value, places):
            return plain_number(value, 1)
        if places <= 0 or not -5 < size < 12:
            return plain_number(round(value, places), 9)
        return f"{value:{',' if abs(value) >= 1e4 else ''}.{places}f}".replace("-", "−")

    return [spell(value) for value in (estimate, lower, upper)]


def interval_cells(limits: Iterable[float], is_ratio: bool = False) -> list[str]:
    """Two cells: an estimate, and its interval."""
    estimate, lower, upper = limits
    value, low, high = (rounded_ratio if is_ratio else rounded)(estimate, lower, upper)
    return [value, UNDEFINED if math.isnan(lower) else f"{low} to {high}"]
