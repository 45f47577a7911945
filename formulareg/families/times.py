"""Families for positive outcomes such as times, whose logs are eta plus σ times a standard z.

A coefficient is then the log of a ratio of times, which is the accelerated failure time model.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Mask
from formulareg.families.gaussian import Gaussian
from formulareg.families.location_scale import Curve, LocationScale


class _OnLogs(LocationScale):
    link, ratio = "log", "ratio of means"

    def faults(self, y: Floats) -> list[tuple[Mask, str]]:
        text = (
            f'family="{self.name}" is for outcomes above zero, and the outcome is zero or less in '
            "{rows}. A value too small to measure is censored, as in interval(0, limit) or "
            "censored(y, left=limit). Otherwise correct those rows, or filter them out."
        )
        return [(y <= 0, text)]


class Lognormal(_OnLogs, Gaussian):
    name, title, regression = "lognormal", "Lognormal regression", "lognormal regression"

    def mean(self, eta: Floats, **parameters: Any) -> Floats:
        return np.asarray(np.exp(eta + parameters["sigma"] ** 2 / 2))


class Weibull(_OnLogs):
    """Its shape is 1/σ, and a coefficient over −σ is the log of a hazard ratio."""

    name, title, regression = "weibull", "Weibull regression", "Weibull regression"
    has_proportional_hazards, spread = True, np.pi / 6**0.5

    def density(self, z: Floats, **shape: Any) -> Curve:
        hazards = np.exp(z)
        return z - hazards, 1 - hazards, -hazards

    def tail(self, z: Floats, is_upper: bool, **shape: Any) -> Curve:
        hazards = np.exp(z if is_upper else np.minimum(z, 700.0))
        if is_upper:
            return -hazards, -hazards, -hazards
        slope = 1 / special.exprel(hazards)
        value = np.where(z < 0, z + np.log(special.exprel(-hazards)), np.log1p(-np.exp(-hazards)))
        return value, slope, np.minimum(slope * (1 - hazards - slope), 0.0)

    def standard_quantile(self, share: Any, **shape: Any) -> Any:
        return np.log(-np.log1p(-share))

    def lift(self, y: Floats, eta: Floats, guess: Mapping[str, float]) -> float:
        return np.euler_gamma * guess["sigma"]

    def mean(self, eta: Floats, **parameters: Any) -> Floats:
        return np.asarray(np.exp(eta + special.gammaln(1 + parameters["sigma"])))


class LogLogistic(_OnLogs):
    name, title, regression = "loglogistic", "Log-logistic regression", "log-logistic regression"
    spread = np.pi / 3**0.5

    def density(self, z: Floats, **shape: Any) -> Curve:
        below, above, bend = log_expit(z)
        return 2 * below - z, 2 * above - 1, 2 * bend

    def tail(self, z: Floats, is_upper: bool, **shape: Any) -> Curve:
        value, slope, bend = log_expit(-z if is_upper else z)
        return value, -slope if is_upper else slope, bend

    def standard_quantile(self, share: Any, **shape: Any) -> Any:
        return special.logit(share)

    def mean(self, eta: Floats, **parameters: Any) -> Floats:
        """From a σ of 1, the tail is so heavy that the mean is infinite."""
        sigma = parameters["sigma"]
        return np.asarray(np.exp(eta) * np.where(sigma < 1, 1 / np.sinc(sigma), np.inf))


def log_expit(z: Floats) -> Curve:
    """The log of the logistic distribution function, from one exponential."""
    small = np.exp(-np.abs(z))
    larger = 1 / (1 + small)
    smaller = small * larger
    return np.minimum(z, 0.0) - np.log1p(small), np.where(z > 0, smaller, larger), -smaller * larger
