"""The outcome's mean at chosen settings of the variables, with the others at typical values."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.data.columns import Column
from formulareg.design.grid import Grid
from formulareg.design.model_data import ModelData
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import VARIANCE, per_log_variance
from formulareg.families.links import LINKS, Link
from formulareg.inference import aliasing
from formulareg.inference.linear import Linearised
from formulareg.inference.nesting import nests
from formulareg.inference.quantities import Predictors, Quantity, is_linear_in_coefficients

Settings = Mapping[str, Column]


def grid_of(data: ModelData) -> Grid:
    return Grid(data.spec, data.variables, data.raw_shift, data.weighting == "sampling")


def of_rows(fit: Estimate, rows: Floats, added: Floats | float = 0.0) -> Linearised:
    """Shifted rows times the coefficients, without the fit's constant."""
    own = fit.coefficients
    is_known = aliasing.is_determined(fit, rows)
    return Linearised(rows @ own.shifted + added, rows @ own.shifted_root, is_known)


@dataclass(frozen=True)
class LinearMeans:
    """A difference of these can be estimated although neither mean can."""

    fit: Estimate
    rows: Floats
    offsets: Floats
    link: Link = LINKS["identity"]

    def levels(self, picks: Ints | slice) -> Linearised:
        added = self.offsets[picks] + self.fit.coefficients.constant
        return of_rows(self.fit, self.rows[picks], added)

    def steps(self, ends: Ints, starts: Ints, gain: float) -> Linearised:
        rows, offsets = (gain * (own[ends] - own[starts]) for own in (self.rows, self.offsets))
        return of_rows(self.fit, rows, offsets)


@dataclass(frozen=True)
class LinkedMeans:
    """Means on the scale of a link, on which they are nearly straight in the parameters."""

    linked: Linearised
    link: Link

    def levels(self, picks: Ints | slice) -> Linearised:
        return Linearised._make(own[picks] for own in self.linked)

    def steps(self, ends: Ints, starts: Ints, gain: float) -> Linearised:
        values, whitened, is_known = self.linked
        values, whitened = (gain * (own[ends] - own[starts]) for own in (values, whitened))
        return Linearised(values, whitened, is_known[ends] & is_known[starts])


def typical_means(fit: Estimate, settings: Settings, count: int) -> LinearMeans | LinkedMeans:
    """Other factors count equally, on the link's scale. Numbers and weights are at their means."""
    rows, offsets = grid_of(fit.data).rows(settings, count, nests(fit))
    if is_linear_in_coefficients(fit):
        return LinearMeans(fit, rows, offsets)
    assert fit.distribution is not None
    quantity = Quantity.mean(fit.distribution)
    others, of_sigma = [own.values[0] for own in fit.distribution.parameters], None
    for place, own in enumerate(fit.distribution.parameters):
        if own.spec is not None and not quantity.is_plain:
            part = grid_of(fit.data.parts[VARIANCE])
            of_sigma, added = part.rows(known_to(part, settings), count, ())
            others[place] = per_log_variance(own.link) * (of_sigma @ own.values + added)
        if fit.distribution.has_precisions and own.name == fit.distribution.family.sigma:
            weight = fit.data.total_weight / fit.data.nobs
            others[place] = others[place] - per_log_variance(own.link) * np.log(weight)
    eta, whitened, is_known = of_rows(fit, rows, offsets)
    values, whitened = quantity.linked(Predictors.of(fit, eta, whitened, others, of_sigma))
    return LinkedMeans(Linearised(values, whitened, is_known), quantity.link)


def known_to(grid: Grid, settings: Settings) -> Settings:
    return {name: column for name, column in settings.items() if name in grid.variables}
