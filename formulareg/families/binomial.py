"""Yes-or-no outcomes: one to a row, or counted as successes and failures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Mask
from formulareg.families.base import BuiltIn
from formulareg.families.differences import Derivatives
from formulareg.families.gaussian import Gaussian
from formulareg.families.links import LINKS
from formulareg.families.location_scale import Curve
from formulareg.families.stirling import log_factorial
from formulareg.families.times import log_expit

_LONGEST_STEP = 4.0  # on the scale of the link, which a rare event would otherwise overshoot


@dataclass(frozen=True)
class Binomial(BuiltIn):
    """Grouped outcomes have a column of successes and one of failures."""

    is_grouped: bool = False

    name, title, regression = "binomial", "Logistic regression", "logistic regression"
    link, ratio, is_discrete = "logit", "odds ratio", True
    separation = (
        "That is separation: the predictors tell some rows' outcomes without fail, as when a level "
        "has no events. Merge such levels, use fewer terms, or add a small ridge=."
    )

    @property
    def needs_robust_errors(self) -> bool:  # type: ignore[override]
        """A single yes or no can have no other spread than its mean implies."""
        return self.is_grouped

    def log_chance(self, eta: Floats) -> Curve:
        """Of a success. That of a failure is the same at −eta."""
        return log_expit(eta)

    def derivatives(self, y: Floats, eta: Floats, **parameters: Any) -> Derivatives:
        if not self.is_grouped:
            signs = 2 * y - 1
            value, slope, bend = self.log_chance(signs * eta)
            return Derivatives(value, [signs * slope], [[bend]])
        (yes, no), up, down = y.T, self.log_chance(eta), self.log_chance(-eta)
        ways = log_factorial(yes + no) - log_factorial(yes) - log_factorial(no)
        value, bend = (yes * up[order] + no * down[order] for order in (0, 2))
        return Derivatives(value + ways, [yes * up[1] - no * down[1]], [[bend]])

    def tails(self, y: Floats, eta: Floats, **parameters: Any) -> tuple[Floats, Floats]:
        if not self.is_grouped:  # the only other outcome lies in one tail
            other = self.log_chance((1 - 2 * y) * eta)[0]
            return np.where(y == 1, other, -np.inf), np.where(y == 1, -np.inf, other)
        yes, no = self._counts(y)
        inverse = LINKS[str(self.link)].inverse
        fewer = np.where(yes > 0, special.betainc(no + 1, yes, inverse(-eta)), 0.0)
        more = np.where(no > 0, special.betainc(yes + 1, no, inverse(eta)), 0.0)
        return np.log(fewer), np.log(more)

    def faults(self, y: Floats) -> Sequence[tuple[Mask, str]]:
        text = (
            f'family="{self.name}" needs an outcome of 0 or 1, and it is neither in {{rows}}. Say '
            "which value is a yes, as in I(y == 2) ~ x. For counts out of a total, or proportions, "
            "write cbind(successes, failures) ~ x."
        )
        return () if self.is_grouped else [((y != 0) & (y != 1), text)]

    def tally(self, y: Floats) -> Mapping[str, Floats]:
        yes, no = self._counts(y)
        return {"Events": yes, "Non-events": no}

    def scarcest(self, tally: Mapping[str, float], rows: float) -> tuple[float, str]:
        return min((tally["Events"], "event"), (tally["Non-events"], "non-event"))

    def observed(self, y: Floats) -> Floats:
        return y[:, 0] / y.sum(axis=1) if self.is_grouped else y

    def working_responses(self, y: Floats) -> Sequence[Floats]:
        """One step of scoring from the overall share, which is near whenever effects are mild."""
        (yes, no), link = self._counts(y), LINKS[str(self.link)]
        if self.is_grouped:
            return [link.forward((yes + 0.5) / (yes + no + 1))]
        share = (yes.sum() + 0.5) / (len(yes) + 1)
        steps = (yes - share) / link.slope(middle := link.forward(share))
        steps = steps.clip(-_LONGEST_STEP, _LONGEST_STEP)
        return [middle + steps - steps.mean()]

    def _counts(self, y: Floats) -> tuple[Floats, Floats]:
        return (y[:, 0], y[:, 1]) if self.is_grouped else (y, 1 - y)


class Probit(Binomial):
    name, title, regression = "probit", "Probit regression", "probit regression"
    link, ratio = "probit", ""

    def log_chance(self, eta: Floats) -> Curve:
        return Gaussian().tail(eta, is_upper=False)
