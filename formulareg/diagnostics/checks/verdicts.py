"""One check's result, and the rule that turns size and evidence into a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from formulareg.arrays import Floats, Ints
from formulareg.diagnostics.naming import Label as Label

NOT_CHECKED, OK, UNCLEAR = "not checked", "ok", "unclear"
SLIGHT, ALLOWED, CAUTION, PROBLEM = "slight", "allowed for", "caution", "problem"
FLAGGED = (CAUTION, PROBLEM)
# Five tests at this level flag about one sound model in twenty between them.
EVIDENCE = 0.01
HINT = 0.05
MAY_BE_CHANCE = ", but chance could explain it."


class Axis(NamedTuple):
    """What a departure runs along, on the visible rows. With `levels`, the values are codes."""

    name: str
    values: Floats | Ints
    levels: Sequence[Any] | None = None


@dataclass(frozen=True)
class Check:
    """A row of `checks()`. `measure` says what the statistic is.

    `along`, `pairs`, `effect` and `inflation` let a plot show what the finding describes.
    """

    statistic: float
    measure: str
    p: float
    verdict: str
    finding: str
    remedy: str = ""
    along: Axis | None = None
    pairs: tuple[Ints, Ints] | None = None
    effect: int = 0  # its place among a mixed fit's standardised effects
    inflation: Sequence[tuple[str, float]] = ()


def not_checked(reason: str) -> Check:
    """A check that could not be made, with the reason as its finding."""
    return Check(math.nan, "", math.nan, NOT_CHECKED, reason)


def grade(size: float, limits: tuple[float, float], p: float, textbook_p: float = 1.0) -> str:
    """`limits` are the sizes at which a departure earns a caution, and counts as a problem.

    `textbook_p` is from the usual test, which assumes more. It can withhold "ok", and no more.
    """
    if p < EVIDENCE:
        return PROBLEM if size >= limits[1] else CAUTION if size >= limits[0] else SLIGHT
    return OK if p >= HINT and textbook_p >= EVIDENCE else UNCLEAR
