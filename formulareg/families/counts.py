"""Counts, whose mean is the exponential of eta: Poisson, and the negative binomial."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Mask
from formulareg.families.base import BuiltIn, Family
from formulareg.families.differences import Derivatives
from formulareg.families.stirling import by_count, log_factorial, stirling_error

_FRACTIONS = "Not whole"


class Poisson(BuiltIn):
    """With robust errors it suits any outcome from zero up, whole or not."""

    name, title, regression = "poisson", "Poisson regression", "Poisson regression"
    link, ratio, is_discrete, needs_robust_errors = "log", "rate ratio", True, True
    separation = (
        "That happens where a level has no counts at all. Merge such levels, use fewer terms, or "
        "add a small ridge=."
    )

    def derivatives(self, y: Floats, eta: Floats, **parameters: Any) -> Derivatives:
        means = np.exp(eta)
        return Derivatives(y * eta - means - log_factorial(y), [y - means], [[-means]])

    def logcdf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        return np.log(np.where(y < 0, 0.0, special.gammaincc(y + 1, np.exp(eta))))

    def logsf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        return np.asarray(np.log(special.gammainc(y + 1, np.exp(eta))))

    def faults(self, y: Floats) -> Sequence[tuple[Mask, str]]:
        text = "a count cannot be negative, and the outcome is in {rows}. Correct those rows, or "
        return [(y < 0, text + "set a code such as -99 to NaN to leave them out.")]

    def tally(self, y: Floats) -> Mapping[str, Any]:
        found = {"Total count": y, "Zeros": y == 0}
        return found | ({_FRACTIONS: odd} if (odd := y != np.floor(y)).any() else {})

    def scarcest(self, tally: Mapping[str, float], rows: float) -> tuple[float, str]:
        return rows - tally["Zeros"], "non-zero count"

    def objection(self, tally: Mapping[str, float]) -> str:
        text = (
            "Some outcomes are not whole numbers, so this is Poisson pseudo-likelihood: estimates "
            "and robust errors hold, but there is no log-likelihood. For a rate, model the count "
            "with offset(log(exposure))."
        )
        return text if tally.get(_FRACTIONS) else ""

    def dispersion(self, y: Floats) -> float:
        return float(min(y[y > 0].mean(), 1.0)) if y.any() else 1.0

    def working_responses(self, y: Floats) -> Sequence[Floats]:
        """Halfway to the overall mean, so that a zero has a log."""
        logs = np.log((y + (y.mean() or 1.0)) / 2)
        return [2 * logs - np.log(np.mean(np.exp(2 * logs)) / (y.mean() or 1.0))]

    def lift(self, y: Floats, eta: Floats, guess: Mapping[str, float]) -> float:
        return float(np.log(y.sum() / np.exp(eta).sum()))


class NegativeBinomial(Poisson):
    """A count's variance is mean + mean² / theta."""

    name, title = "negative_binomial", "Negative binomial regression"
    regression, parameters = "negative binomial regression", {"theta": "log"}

    def derivatives(self, y: Floats, eta: Floats, **parameters: Any) -> Derivatives:
        theta, means = parameters["theta"], np.exp(eta)
        rising, slope, bend = by_count(lambda counts: _log_rising(counts, theta), y)
        logs = np.log1p(means / theta)
        share, rest = means / (theta + means), theta / (theta + means)
        score, curvature = (y - means) * rest, (y + theta) * share * rest
        value = rising - log_factorial(y) + y * eta - (y + theta) * logs
        first = [score, slope - theta * logs + (y + theta) * share]
        twice = bend - theta * (logs - 2 * share) - curvature
        return Derivatives(value, first, [[-curvature, score * share], [score * share, twice]])

    def logcdf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        theta, means = parameters["theta"], np.exp(eta)
        return np.log(np.where(y < 0, 0.0, special.betaincc(y + 1, theta, means / (theta + means))))

    def logsf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        theta, means = parameters["theta"], np.exp(eta)
        return np.asarray(np.log(special.betainc(y + 1, theta, means / (theta + means))))

    def faults(self, y: Floats) -> Sequence[tuple[Mask, str]]:
        text = (
            "the negative binomial is for whole numbers, and the outcome is not one in {rows}. For "
            'a rate, model the count with offset(log(exposure)). Otherwise use family="poisson".'
        )
        return [*super().faults(y), (y != np.floor(y), text)]

    def starts(self, residuals: Floats) -> Sequence[Mapping[str, float]]:
        return [{"theta": 2.0}]

    def contains(self, other: Family) -> Literal["same", "inside", "boundary"] | None:
        return "boundary" if type(other) is Poisson else super().contains(other)

    def limit(self, parameter: str, is_upper: bool) -> str:
        return "The counts vary no more than Poisson's, so this is the Poisson fit." * is_upper


def _log_rising(y: Floats, theta: float) -> Floats:
    """log Γ(y + θ) − log Γ(θ) − y·log θ, and its two derivatives by log θ."""
    error, slope, bend = (a - b for a, b in zip(stirling_error(y + theta), stirling_error(theta)))
    logs, share = np.log1p(y / theta), y / (theta + y)
    common = theta * (logs + slope)
    twice = common - theta * share * (1 + 0.5 / (theta + y)) + theta * theta * bend
    return np.array([(y + theta - 0.5) * logs - y + error, common - y + share / 2, twice])
