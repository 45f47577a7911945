"""Families in which the outcome, or its log, is eta plus σ times a standard variable z."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.families.base import BuiltIn
from formulareg.families.differences import STEP, Derivatives
from formulareg.families.links import LINKS

# A function of z, and its first two derivatives.
Curve = tuple[Floats, Floats, Floats]


class LocationScale(BuiltIn):
    """A subclass describes z alone. Any further parameters are those of z's shape."""

    link = "identity"
    parameters = {"sigma": "log_square"}  # noqa: RUF012
    spread = 1.0  # z's standard deviation

    def density(self, z: Floats, **shape: Any) -> Curve:
        """Of its log."""
        raise NotImplementedError

    def tail(self, z: Floats, is_upper: bool, **shape: Any) -> Curve:
        """Of the log of the chance of lying beyond z."""
        raise NotImplementedError

    def standard_quantile(self, share: Any, **shape: Any) -> Any:
        raise NotImplementedError

    def standardised(self, y: Floats, eta: Floats, sigma: Any) -> Floats:
        return np.asarray((LINKS[str(self.link)].forward(y) - eta) / sigma)

    def derivatives(self, y: Floats, eta: Floats, **parameters: Any) -> Derivatives:
        sigma = parameters.pop("sigma")
        z = self.standardised(y, eta, sigma)
        value, slope, bend = self.density(z, **parameters)
        value = value - np.log(sigma) - (np.log(y) if self.link == "log" else 0.0)
        return _chained((value, slope, bend), z, sigma, has_jacobian=True)

    def logcdf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        return self.tail(self.standardised(y, eta, parameters.pop("sigma")), False, **parameters)[0]

    def logsf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        return self.tail(self.standardised(y, eta, parameters.pop("sigma")), True, **parameters)[0]

    def tail_derivatives(
        self, y: Floats, eta: Floats, is_upper: bool, **parameters: Any
    ) -> Derivatives:
        if len(parameters) > 1:  # no formula gives a tail's derivative by its shape
            return super().tail_derivatives(y, eta, is_upper, **parameters)
        z = self.standardised(y, eta, parameters["sigma"])
        return _chained(self.tail(z, is_upper), z, parameters["sigma"], has_jacobian=False)

    def quantile(self, share: Any, eta: Floats, **parameters: Any) -> Floats:
        sigma = parameters.pop("sigma")
        z = self.standard_quantile(share, **parameters)
        return np.asarray(LINKS[str(self.link)].inverse(eta + sigma * z))

    def step(self, y: Floats, at: Sequence[Any], parameters: Mapping[str, Any]) -> Any:
        return STEP * parameters["sigma"]

    def working_responses(self, y: Floats) -> Sequence[Floats]:
        return [LINKS[str(self.link)].forward(y)]

    def starts(self, residuals: Floats) -> Sequence[Mapping[str, float]]:
        return [{"sigma": float(np.sqrt(np.mean(residuals**2))) / self.spread or 1.0}]


def _chained(curve: Curve, z: Floats, sigma: Any, has_jacobian: bool) -> Derivatives:
    """From derivatives by z to those by eta and log σ². A tail's chance has no Jacobian."""
    value, slope, bend = curve
    mixed = bend * z + slope
    cross = mixed * (0.5 / sigma)
    first = [slope * (-1 / sigma), (slope * z + has_jacobian) * -0.5]
    second = [[bend * sigma**-2.0, cross], [cross, mixed * z * 0.25]]
    return Derivatives(value, first, second)
