"""The outcome's mean at chosen settings of the variables, and differences between those means."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints, Mask
from formulareg.data.columns import Column
from formulareg.design.grid import Grid
from formulareg.design.model_data import ModelData, design_matrix
from formulareg.design.sample import Sample
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import VARIANCE, per_log_variance
from formulareg.inference import aliasing, linear
from formulareg.inference.nesting import nests
from formulareg.inference.quantities import Predictors, Quantity, is_linear_in_coefficients
from formulareg.numerics.matrix import Matrix

Settings = Mapping[str, Column]
# Estimates, their standard errors, and their degrees of freedom.
Estimates = tuple[Floats, Floats, Floats]


def grid_of(data: ModelData) -> Grid:
    return Grid(data.spec, data.variables, data.raw_shift, data.weighting == "sampling")


def estimate_rows(fit: Estimate, rows: Floats) -> Estimates:
    """For shifted rows, without the fit's constant. NaN where the data cannot tell."""
    values, whitened = rows @ fit.coefficients.shifted, rows @ fit.coefficients.shifted_root
    return _estimates(fit, values, whitened, aliasing.is_determined(fit, rows))


def _estimates(fit: Estimate, values: Floats, whitened: Floats, is_known: Mask) -> Estimates:
    errors = np.where(is_known, linear.errors_of(fit.covariance, whitened), np.nan)
    df = linear.df_of(fit.covariance, np.where(is_known[:, None], whitened, 0.0))
    return np.where(is_known, values, np.nan), errors, np.where(np.isnan(errors), np.nan, df)


@dataclass(frozen=True)
class LinearMeans:
    """A difference of these can be estimated although neither mean can."""

    fit: Estimate
    rows: Floats
    offsets: Floats

    def means(self) -> Estimates:
        values, errors, df = estimate_rows(self.fit, self.rows)
        return values + (self.fit.coefficients.constant + self.offsets), errors, df

    def differences(self, first: Ints, second: Ints) -> Estimates:
        values, errors, df = estimate_rows(self.fit, self.rows[first] - self.rows[second])
        return values + (self.offsets[first] - self.offsets[second]), errors, df

    def limits(self, values: Floats, margins: Floats) -> Floats:
        return np.array([values - margins, values + margins])


@dataclass(frozen=True)
class LinkedMeans:
    """Means that are a curved function of the parameters, and are taken as straight nearby."""

    fit: Estimate
    quantity: Quantity
    values: Floats
    whitened: Floats
    is_known: Mask

    def means(self) -> Estimates:
        return _estimates(self.fit, self.values, self.whitened, self.is_known)

    def differences(self, first: Ints, second: Ints) -> Estimates:
        steps = (own[first] - own[second] for own in (self.values, self.whitened))
        return _estimates(self.fit, *steps, self.is_known[first] & self.is_known[second])  # type: ignore[call-arg, arg-type]

    def limits(self, values: Floats, margins: Floats) -> Floats:
        return self.quantity.limits(values, margins)


def means_at(
    fit: Estimate, settings: Settings, count: int, seen: Sample | None = None
) -> LinearMeans | LinkedMeans:
    """Other factors count equally, on the link's scale, and numbers and weights are at their means.

    With `seen`, the fit's rows, each mean is instead the average of theirs on the outcome's scale.
    """
    grid = grid_of(fit.data)
    if is_linear_in_coefficients(fit):
        if seen is None:
            return LinearMeans(fit, *grid.rows(settings, count, nests(fit)))
        return LinearMeans(fit, *grid.observed_rows(settings, count, seen))
    assert fit.distribution is not None
    quantity = Quantity.mean(fit.distribution)
    if seen is not None:
        return _over_rows(fit, quantity, settings, count, seen)
    rows, offsets = grid.rows(settings, count, nests(fit))
    others, of_sigma = [own.values[0] for own in fit.distribution.parameters], None
    for place, own in enumerate(fit.distribution.parameters):
        if own.spec is not None and not quantity.is_plain:
            part = grid_of(fit.data.parts[VARIANCE])
            of_sigma, added = part.rows(_only(settings, part), count, ())
            others[place] = per_log_variance(own.link) * (of_sigma @ own.values + added)
        if fit.distribution.has_precisions and own.name == fit.distribution.family.sigma:
            weight = fit.data.total_weight / fit.data.nobs
            others[place] = others[place] - per_log_variance(own.link) * np.log(weight)
    eta, whitened = rows @ fit.coefficients.shifted + offsets, rows @ fit.coefficients.shifted_root
    values, whitened = quantity.linearised(Predictors.of(fit, eta, whitened, others, of_sigma))
    return LinkedMeans(fit, quantity, values, whitened, aliasing.is_determined(fit, rows))


def _only(settings: Settings, grid: Grid) -> Settings:
    return {name: column for name, column in settings.items() if name in grid.variables}


def _over_rows(
    fit: Estimate, quantity: Quantity, settings: Settings, count: int, seen: Sample
) -> LinkedMeans:
    data, null = fit.data, fit.coefficients.null
    shares = np.ones(seen.count) if seen.weights is None else seen.weights
    shares, size = shares / shares.sum(), fit.coefficients.root.shape[1]
    values, whitened, is_known = np.zeros(count), np.zeros((count, size)), np.ones(count, bool)
    grids = {name: grid_of(part) for name, part in data.parts.items()}
    of_parts = {n: g.observed(_only(settings, g), count, seen.parts[n]) for n, g in grids.items()}
    for index, sample in enumerate(grid_of(data).observed(settings, count, seen)):
        sample.parts = {name: next(samples) for name, samples in of_parts.items()}
        sample.weights, matrix = seen.weights, design_matrix(data.spec, sample, data.raw_shift)
        eta = matrix.times(fit.coefficients.shifted) + (
            0 if sample.offset is None else sample.offset
        )
        totals = _totals(fit, quantity, sample, matrix, eta, shares)
        values[index], whitened[index], is_open = totals[0], totals[1:], False
        if fit.coefficients.undetermined.size:
            is_open = True
            for _, block in matrix.blocks():
                is_known[index] &= aliasing.is_estimable(fit, block @ null, null).all()
                is_open &= not aliasing.is_determined(fit, block).any()
        # A row whose estimate is unbounded counts at its limit, if it has one and is not alone.
        is_known[index] &= not (is_open or aliasing.is_endless(fit, matrix).any())
    return LinkedMeans(fit, quantity, values, whitened, is_known)


def _totals(
    fit: Estimate, quantity: Quantity, sample: Sample, matrix: Matrix, eta: Floats, shares: Floats
) -> Floats:
    """The average of the rows' means, and then its whitened row."""
    if quantity.is_plain:  # the rows can then be summed first, and whitened once

        def summed(span: slice, block: Any) -> Floats:
            slopes = shares[span] * quantity.link.slope(eta[span])
            return np.append(shares[span] @ quantity.link.inverse(eta[span]), slopes @ block)

        totals = matrix.sum_blocks(summed, sparse=True)
        return np.append(totals[0], totals[1:] @ fit.coefficients.shifted_root)
    others, totals = quantity.distribution.linked(sample), 0.0
    for span, block in matrix.blocks():
        means, rows = quantity.linearised(Predictors.on_span(fit, sample, eta, others, span, block))
        totals += np.append(shares[span] @ means, shares[span] @ rows)
    return np.asarray(totals)
