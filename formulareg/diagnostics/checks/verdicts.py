"""One check's result, and the rule that turns size and evidence into a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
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
_PREFERRED = ("suited_family", "log")  # remedies that take the place of those after them
Limits = tuple[float, float]  # the sizes at which a departure is a caution, and a problem


class Axis(NamedTuple):
    """What a departure runs along, on the visible rows. With `levels`, the values are codes."""

    name: str
    values: Floats | Ints
    levels: Sequence[Any] | None = None


@dataclass(frozen=True)
class Check:
    """A row of `checks()`. `measure` says what the statistic is.

    Each of the `remedies` is under the name of what it uses, so that one which a fit would refuse
    can be taken out. `along`, `pairs`, `effect` and `inflation` let a plot show the finding.
    """

    statistic: float
    measure: str
    p: float
    verdict: str
    finding: str = ""
    remedies: Mapping[str, str] = field(default_factory=dict)
    along: Axis | None = None
    pairs: tuple[Ints, Ints] | None = None
    effect: int = 0  # its place among a mixed fit's standardised effects
    inflation: Sequence[tuple[str, float]] = ()

    @classmethod
    def graded(
        cls, size: float, limits: Limits, measure: str, p: float, textbook_p: float = 1.0
    ) -> "Check":
        return cls(size, measure, p, grade(size, limits, p, textbook_p))

    @property
    def is_flagged(self) -> bool:
        return self.verdict in FLAGGED

    @property
    def remedy(self) -> str:
        text = ""
        for name, sentence in reversed(list(self.remedies.items())):
            if text and name in _PREFERRED:
                text = f"Or else {text[0].lower()}{text[1:]}"
            text = f"{sentence} {text}".strip()
        return text

    def saying(self, finding: str, verdict: str = "", **remedies: str) -> "Check":
        """With its words, and perhaps another verdict. A blank remedy is left out."""
        kept = {name: sentence for name, sentence in remedies.items() if sentence}
        return replace(self, finding=finding, verdict=verdict or self.verdict, remedies=kept)

    def worded(
        self, sound: str, fault: str, slight: str = ".", harm: str = ".", **remedies: str
    ) -> "Check":
        """`sound` is the finding if all is well. `slight` and `harm` are endings for `fault`."""
        if self.verdict in (OK, SLIGHT):
            return self.saying(sound if self.verdict == OK else fault + slight)
        return self.saying(fault + (MAY_BE_CHANCE if self.verdict == UNCLEAR else harm), **remedies)


def not_checked(reason: str) -> Check:
    """A check that could not be made, with the reason as its finding."""
    return Check(math.nan, "", math.nan, NOT_CHECKED, reason)


def grade(size: float, limits: Limits, p: float, textbook_p: float = 1.0) -> str:
    """`textbook_p` is from the usual test, which assumes more. It can only withhold "ok"."""
    if p < EVIDENCE:
        return PROBLEM if size >= limits[1] else CAUTION if size >= limits[0] else SLIGHT
    return OK if p >= HINT and textbook_p >= EVIDENCE else UNCLEAR
