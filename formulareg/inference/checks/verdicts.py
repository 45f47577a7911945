"""One check's result, and the rule that turns size and evidence into a verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass

Label = Callable[[str], str]

OK, CAUTION, PROBLEM, NOT_CHECKED = "ok", "caution", "problem", "not checked"
# Strict, since five tests run on every fit and a sound model should seldom fail any of them.
EVIDENCE = 0.005


@dataclass(frozen=True)
class Check:
    """A row of `checks()`. `measure` says what the statistic is."""

    statistic: float
    measure: str
    p: float
    verdict: str
    finding: str
    remedy: str = ""


def not_checked(reason: str) -> Check:
    """A check that could not be made, with the reason as its finding."""
    return Check(math.nan, "", math.nan, NOT_CHECKED, reason)


def grade(size: float, limits: tuple[float, float], is_evident: bool = True) -> str:
    """`limits` are the sizes at which a departure earns a caution, and counts as a problem."""
    if not (is_evident and size >= limits[0]):
        return OK
    return PROBLEM if size >= limits[1] else CAUTION
