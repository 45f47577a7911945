"""Positive amounts, such as costs, whose spread is in proportion to their mean."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Mask
from formulareg.families.base import BuiltIn
from formulareg.families.differences import Derivatives
from formulareg.families.stirling import LOG_ROOT_2PI, stirling_error


class Gamma(BuiltIn):
    """The variance is mean² / shape."""

    name, title, regression = "gamma", "Gamma regression", "gamma regression"
    link, ratio, needs_robust_errors = "log", "ratio of means", True
    parameters = {"shape": "log"}  # noqa: RUF012

    def derivatives(self, y: Floats, eta: Floats, **parameters: Any) -> Derivatives:
        shape, logs = parameters["shape"], np.log(y)
        error, slope, bend = stirling_error(shape)
        score = shape * np.expm1(logs - eta)
        misfit = shape * (logs - eta) - score
        value = misfit - logs + (np.log(shape) / 2 - LOG_ROOT_2PI - error)
        first = [score, misfit + (0.5 - shape * slope)]
        twice = misfit - shape * (slope + shape * bend)
        return Derivatives(value, first, [[-score - shape, score], [score, twice]])

    def logcdf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        return _log_tail(parameters["shape"], parameters["shape"] * y * np.exp(-eta), False)

    def logsf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        return _log_tail(parameters["shape"], parameters["shape"] * y * np.exp(-eta), True)

    def quantile(self, share: Any, eta: Floats, **parameters: Any) -> Floats:
        shape = parameters["shape"]
        return np.asarray(np.exp(eta) * special.gammaincinv(shape, share) / shape)

    def faults(self, y: Floats) -> Sequence[tuple[Mask, str]]:
        text = (
            'family="gamma" is for outcomes above zero, and the outcome is zero or less in {rows}. '
            'For amounts that can be zero, use family="poisson", whose default errors suit them.'
        )
        return [(y <= 0, text)]

    def working_responses(self, y: Floats) -> Sequence[Floats]:
        return [np.log(y)]

    def starts(self, residuals: Floats) -> Sequence[Mapping[str, float]]:
        """From the variance of the logs, which is near 1/shape + 0.6/shape²."""
        variance = float(np.mean(residuals**2)) or 1.0
        return [{"shape": (1 + (1 + 2.5 * variance) ** 0.5) / (2 * variance)}]

    def lift(self, y: Floats, eta: Floats, guess: Mapping[str, float]) -> float:
        return float(np.log(np.mean(y * np.exp(-eta))))


def _log_tail(shape: Any, x: Floats, is_upper: bool) -> Floats:
    """Where the chance underflows, the first term of its series takes over."""
    chances = (special.gammaincc if is_upper else special.gammainc)(shape, x)
    rest = x - shape + 1 if is_upper else shape * (1 - x / (shape + 1))
    far = shape * np.log(x) - x - special.gammaln(shape) - np.log(rest)
    return np.where(chances > 1e-290, np.log(chances), far)
