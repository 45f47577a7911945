"""The outcome's mean at chosen settings of the variables, with the others at typical values."""

from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.data.frames import Chunk
from formulareg.design.grid import Grid
from formulareg.design.model_data import ModelData
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import VARIANCE, per_log_variance
from formulareg.families.links import LINKS, Link
from formulareg.inference import aliasing
from formulareg.inference.linear import Linearised
from formulareg.inference.nesting import nests
from formulareg.inference.quantities import mean_of


def grid_of(data: ModelData) -> Grid:
    return Grid(data.spec, data.variables, data.raw_shift, data.weighting == "sampling")


def of_rows(fit: Estimate, rows: Floats, constant: float = 0.0) -> Linearised:
    """Shifted rows times the coefficients. The last column has their offsets."""
    own, rows, added = fit.coefficients, rows[:, :-1], rows[:, -1] + constant
    is_known = aliasing.is_determined(fit, rows)
    return Linearised(rows @ own.shifted + added, rows @ own.shifted_root, is_known)


@dataclass(frozen=True)
class LinearMeans:
    """A difference of these can be estimated although neither mean can."""

    fit: Estimate
    rows: Floats  # with the offsets as a last column
    link: Link = LINKS["identity"]

    def levels(self, picks: Ints | slice = slice(None)) -> Linearised:
        return of_rows(self.fit, self.rows[picks], self.fit.coefficients.constant)

    def steps(self, ends: Ints, starts: Ints, gain: float) -> Linearised:
        return of_rows(self.fit, gain * (self.rows[ends] - self.rows[starts]))


@dataclass(frozen=True)
class LinkedMeans:
    """Means on the scale of a link, on which they are nearly straight in the parameters."""

    linked: Linearised
    link: Link

    def levels(self, picks: Ints | slice = slice(None)) -> Linearised:
        return Linearised._make(own[picks] for own in self.linked)

    def steps(self, ends: Ints, starts: Ints, gain: float) -> Linearised:
        values, whitened, is_known = self.linked
        values, whitened = (gain * (own[ends] - own[starts]) for own in (values, whitened))
        return Linearised(values, whitened, is_known[ends] & is_known[starts])


def typical_means(fit: Estimate, settings: Chunk) -> LinearMeans | LinkedMeans:
    """Other factors count equally, on the link's scale. Numbers and weights are at their means."""
    rows = grid_of(fit.data).rows(settings, nests(fit))
    if (quantity := mean_of(fit)) is None:
        return LinearMeans(fit, rows)
    distribution, others, of_sigma = quantity.distribution, [], None
    for own in distribution.parameters if quantity.function else ():
        value = own.values[0]
        if own.spec is not None:
            part = grid_of(fit.data.parts[VARIANCE])
            of_sigma, added = np.hsplit(part.rows(part.known(settings), ()), [-1])
            value = per_log_variance(own.link) * (of_sigma @ own.values + added[:, 0])
        if distribution.has_precisions and own.name == distribution.family.sigma:
            value -= per_log_variance(own.link) * np.log(fit.data.total_weight / fit.data.nobs)
        others.append(value)
    eta, _, is_known = of_rows(fit, rows)
    whitened = quantity.whitened(eta, others, rows[:, :-1], of_sigma)
    return LinkedMeans(Linearised(quantity.linked(eta, others), whitened, is_known), quantity.link)
