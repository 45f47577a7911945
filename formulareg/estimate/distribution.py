"""The fitted distribution of each row's outcome: a family, and its other parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Mask
from formulareg.design.model_data import design_matrix
from formulareg.design.sample import Sample
from formulareg.design.spec import Spec
from formulareg.families.base import Family
from formulareg.families.links import LINKS
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.residuals import Line

VARIANCE = "variance"  # the part of the data whose formula is for log σ²
_SEED = 1996  # not one that made-up data is likely to share


def per_log_variance(link: str) -> float:
    """How far σ moves on the scale of its link when log σ² rises by one."""
    return 1.0 if link == "log_square" else 0.5


@dataclass(frozen=True)
class Parameter:
    """One value on its link's scale, or for a σ with a formula, log σ²'s shifted coefficients."""

    name: str
    link: str
    values: Floats
    root: Floats  # its rows of the root that the coefficients' covariance has
    rank: int
    is_lost: Mask  # which of its own coefficients are aliased, or have no finite estimate
    spec: Spec | None = None
    raw_shift: Floats | None = None

    def matrix(self, sample: Sample) -> Matrix:
        assert self.spec is not None and self.raw_shift is not None
        return design_matrix(self.spec, sample.parts[VARIANCE], self.raw_shift)

    def linked(self, sample: Sample) -> Any:
        """On its link's scale, for each row that has a weight of 1."""
        if self.spec is None:
            return self.values[0]
        logs, own = self.matrix(sample).times(self.values), sample.parts[VARIANCE]
        logs = logs if own.offset is None else logs + own.used(own.offset)
        return per_log_variance(self.link) * logs


@dataclass(frozen=True)
class Distribution:
    family: Family
    parameters: tuple[Parameter, ...]
    has_precisions: bool  # whether a row's σ² is divided by its weight
    tally: Mapping[str, float]  # what the family counts in the outcomes, such as events

    @property
    def count(self) -> int:
        return sum(parameter.rank for parameter in self.parameters)

    @property
    def sigma(self) -> float | None:
        """None unless the family has a σ, and no formula for it."""
        own = (p for p in self.parameters if p.name == self.family.sigma and p.spec is None)
        return next((float(LINKS[p.link].inverse(p.values[0])) for p in own), None)

    def linked(self, sample: Sample) -> list[Any]:
        """Each other parameter for these rows, on the scale of its link."""
        found = [parameter.linked(sample) for parameter in self.parameters]
        for place, own in enumerate(self.parameters):
            if self.has_precisions and own.name == self.family.sigma and sample.weights is not None:
                found[place] = found[place] - per_log_variance(own.link) * np.log(sample.weights)
        return found

    @property
    def overfit(self) -> float:
        shared = {p.name: LINKS[p.link].inverse(p.values[0]) for p in self.parameters if not p.spec}
        return float(self.family.overfit(**shared))

    def named(self, linked: list[Any]) -> dict[str, Any]:
        """The same as the family's methods take them."""
        return {p.name: LINKS[p.link].inverse(value) for p, value in zip(self.parameters, linked)}

    def fitted(self, line: Line, matrix: Matrix, sample: Sample) -> Floats:
        eta = linear_predictor(line, matrix, sample)
        return self.family.mean(eta, **self.named(self.linked(sample)))

    def quantile_residuals(self, line: Line, matrix: Matrix, sample: Sample) -> Floats:
        """Each outcome's place in its fitted distribution, as a standard normal score.

        A count, or a censored outcome, spans a range of places, and gets a seeded draw from it.
        """
        y, eta = sample.used(sample.outcome), linear_predictor(line, matrix, sample)
        parameters = self.named(self.linked(sample))
        below, above = self.family.tails(y, eta, **parameters)
        if np.any(is_lumped := self.family.is_lumped(y)):
            own = np.where(is_lumped, self.family.logpdf(y, eta, **parameters), -np.inf)
            draws = np.random.default_rng(_SEED).random(len(eta))
            below = np.logaddexp(below, own + np.log(draws))
            above = np.logaddexp(above, own + np.log1p(-draws))
        scores = special.ndtri_exp(np.minimum(below, above).clip(-1e300))
        return np.where(below < above, scores, -scores)


def linear_predictor(line: Line, matrix: Matrix, sample: Sample) -> Floats:
    eta = matrix.times(line.coefficients)
    return eta if sample.offset is None else eta + sample.used(sample.offset)
