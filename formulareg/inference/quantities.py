"""Smooth functions of a row's distribution, such as its mean, with errors by the delta method."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from formulareg.arrays import Floats, row_norms
from formulareg.design.sample import Sample
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import Distribution, per_log_variance
from formulareg.families.links import LINKS, Link

_STEP = 1e-3  # in standard errors, so that it suits any units
_LOG_HAZARD = Link(
    lambda x: np.log(-np.log(x)), lambda x: np.exp(-np.exp(x)), lambda x: -np.exp(x - np.exp(x))
)


@dataclass(frozen=True)
class Predictors:
    """At some rows: eta and then each other parameter on its link's scale, also whitened."""

    values: list[Any]
    whitened: list[Floats]

    @classmethod
    def of(
        cls, fit: Estimate, eta: Floats, whitened: Floats, others: list[Any], rows: Any
    ) -> "Predictors":
        """`rows` are the shifted rows of the formula for σ, if it has one and it matters."""
        assert fit.distribution is not None
        roots = [
            own.root[:1] if own.spec is None or rows is None else rows @ own.root
            for own in fit.distribution.parameters
        ]
        gains = [per_log_variance(p.link) if p.spec else 1.0 for p in fit.distribution.parameters]
        return cls([eta, *others], [whitened, *(g * root for g, root in zip(gains, roots))])

    @classmethod
    def on_span(
        cls, fit: Estimate, sample: Sample, eta: Floats, others: list[Any], span: slice, block: Any
    ) -> "Predictors":
        """For one block of a sample, given the values on all its rows."""
        assert fit.distribution is not None
        own = [p for p in fit.distribution.parameters if p.spec is not None and sample.parts]
        rows = own[0].matrix(sample).block(span) if own else None
        others = [value[span] if np.ndim(value) else value for value in others]
        return cls.of(fit, eta[span], block @ fit.coefficients.shifted_root, others, rows)


@dataclass(frozen=True)
class Quantity:
    """Its intervals are made on the scale of the `link`, on which it is nearly linear."""

    distribution: Distribution
    function: Callable[..., Floats]  # of eta and the other parameters, on the link's scale
    link: Link
    is_plain: bool = False  # whether it is just the inverse link of eta

    @classmethod
    def mean(cls, distribution: Distribution) -> "Quantity":
        family = distribution.family
        link = LINKS[family.link or "identity"]
        return cls(distribution, partial(_forward, link, family.mean), link, family.is_plain)

    @classmethod
    def quantile(cls, distribution: Distribution, share: float) -> "Quantity":
        family, link = distribution.family, LINKS[distribution.family.link or "identity"]
        return cls(distribution, partial(_forward, link, partial(family.quantile, share)), link)

    @classmethod
    def event_free(cls, distribution: Distribution, time: float) -> "Quantity":
        """The chance of an outcome above `time`. Its link is the log of the cumulative hazard."""

        def function(eta: Floats, **parameters: Any) -> Floats:
            return np.log(-distribution.family.logsf(np.full(len(eta), time), eta, **parameters))

        return cls(distribution, function, _LOG_HAZARD)

    def values(self, eta: Floats, others: list[Any]) -> Floats:
        linked = eta if self.is_plain else self.function(eta, **self.distribution.named(others))
        return np.asarray(self.link.inverse(linked))

    def linked(self, at: Predictors) -> tuple[Floats, Floats]:
        """On the link's scale: the values, and the whitened rows that give their errors."""
        if self.is_plain:
            return at.values[0], at.whitened[0]

        def moved(place: int, step: Any) -> Floats:
            eta, *others = (v + step if i == place else v for i, v in enumerate(at.values))
            return self.function(eta, **self.distribution.named(others))

        total = np.zeros(at.whitened[0].shape)
        for place, whitened in enumerate(at.whitened):
            if whitened.any():
                step = _STEP * row_norms(whitened).clip(1e-300)
                step = step if np.ndim(at.values[place]) else float(step[0])
                slopes = (moved(place, step) - moved(place, -step)) / (2 * step)
                total += slopes[:, None] * whitened
        return moved(0, 0.0), total

    def linearised(self, at: Predictors) -> tuple[Floats, Floats]:
        """The same on the quantity's own scale."""
        values, whitened = self.linked(at)
        return self.link.inverse(values), self.link.slope(values)[:, None] * whitened


def _forward(link: Link, function: Callable[..., Floats], eta: Floats, **parameters: Any) -> Floats:
    return np.asarray(link.forward(function(eta, **parameters)))


def mean_of(fit: Estimate) -> Quantity | None:
    """None if the mean is the linear predictor itself."""
    is_linear = fit.distribution is None or is_linear_in_coefficients(fit)
    return None if is_linear else Quantity.mean(fit.distribution)  # type: ignore[arg-type]


def is_linear_in_coefficients(fit: Estimate) -> bool:
    """Whether the outcome's mean is the linear predictor itself."""
    own = fit.distribution
    return own is None or (own.family.is_plain and own.family.link == "identity")
