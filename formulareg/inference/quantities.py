"""Smooth functions of a row's distribution, such as its mean, with errors by the delta method."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from formulareg.arrays import Floats, norm
from formulareg.errors import FormulaRegError, NotAvailableError
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import Distribution, per_log_variance
from formulareg.families.links import LINKS, Link

_STEP = 1e-3  # in standard errors, so that it suits any units
# The log of the cumulative hazard, for a chance of being event-free.
_LOG_HAZARD = Link(
    lambda x: np.log(-np.log(x)), lambda x: np.exp(-np.exp(x)), lambda x: -np.exp(x - np.exp(x))
)


@dataclass(frozen=True)
class Quantity:
    """Its intervals are made on the scale of the `link`, on which it is nearly linear.

    The methods take eta, and the `others` as `Distribution.linked` gives them.
    """

    fit: Estimate
    distribution: Distribution
    link: Link
    function: Callable[..., Floats] | None  # on the link's scale. None if that is just eta.

    def linked(self, eta: Floats, others: list[Any]) -> Floats:
        if self.function is None:
            return eta
        return self.function(eta, **self.distribution.named(others))

    @cached_property
    def _steps(self) -> list[float]:
        """For eta, from about the error of a typical row. A formula's log σ² has no units."""
        data, root = self.fit.data, self.fit.coefficients.shifted_root
        sizes = [norm(data.factor.sum(axis=0) @ root) / math.sqrt(data.total_weight)]
        sizes += [0.1 if own.spec else norm(own.root[0]) for own in self.distribution.parameters]
        return [max(_STEP * size, 1e-300) for size in sizes]

    def slopes(self, eta: Floats, others: list[Any]) -> list[Floats]:
        """Of `linked`: by eta, and by what each other parameter's root is the error of."""

        def moved(place: int, step: float) -> Floats:
            first, *rest = (v + step if i == place else v for i, v in enumerate([eta, *others]))
            return self.linked(first, rest)

        gains = [per_log_variance(p.link) if p.spec else 1.0 for p in self.distribution.parameters]
        return [
            (moved(place, gain * step) - moved(place, -gain * step)) / (2 * step)
            for place, (gain, step) in enumerate(zip([1.0, *gains], self._steps))
        ]

    def whitened(self, eta: Floats, others: list[Any], rows: Any, of_sigma: Any) -> Floats:
        """For `linked`, from the shifted rows of the design and of any formula for σ."""
        found: Floats = rows @ self.fit.coefficients.shifted_root
        if self.function is not None:
            by_eta, *slopes = self.slopes(eta, others)
            found *= by_eta[:, None]
            for own, slope in zip(self.distribution.parameters, slopes):
                found += slope[:, None] * (of_sigma @ own.root if own.spec else own.root)
        return found


def quantity_of(fit: Estimate, quantile: Any = None, time: Any = None) -> Quantity | None:
    """The mean, a quantile, or the chance of an outcome above `time`. None without a family."""
    if quantile is not None or time is not None:
        _check_target(fit, quantile, time)
    if (distribution := fit.distribution) is None:
        return None
    family = distribution.family
    link = LINKS[family.link or "identity"]
    value = family.mean if quantile is None else partial(family.quantile, quantile)

    def linked(eta: Floats, **parameters: Any) -> Floats:
        if time is not None:
            return np.log(-family.logsf(np.full(len(eta), time), eta, **parameters))
        return np.asarray(link.forward(value(eta, **parameters)))

    if time is not None:
        return Quantity(fit, distribution, _LOG_HAZARD, linked)
    is_plain = family.is_plain and quantile is None
    return Quantity(fit, distribution, link, None if is_plain else linked)


def _check_target(fit: Estimate, quantile: Any, time: Any) -> None:
    option, value = ("quantile", quantile) if time is None else ("time", time)
    if fit.distribution is None or fit.distribution.family.is_discrete:
        raise NotAvailableError(
            f"{option}= needs a continuous family, such as a censored outcome's, and is not "
            f"given for {fit.method.label}.",
            options=["quantile", "time"],
        )
    low = 0 if time is None or fit.distribution.family.link == "log" else -math.inf
    high, is_both = 1 if time is None else math.inf, quantile is not None and time is not None
    if (
        is_both
        or isinstance(value, bool)
        or not (isinstance(value, Real) and low < float(value) < high)
    ):
        raise FormulaRegError(
            "give either quantile=, one number between 0 and 1, or time=, one number that the "
            "outcome can take. A duration is in days.",
            options=["quantile", "time"],
        )


def mean_of(fit: Estimate) -> Quantity | None:
    """None if the mean is the linear predictor itself."""
    return None if is_linear_in_coefficients(fit) else quantity_of(fit)


def is_linear_in_coefficients(fit: Estimate) -> bool:
    """Whether the outcome's mean is the linear predictor itself."""
    own = fit.distribution
    return own is None or (own.family.is_plain and own.family.link == "identity")
