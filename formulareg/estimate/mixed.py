"""The capability of a fit whose rows belong together: its variances, and its groups' effects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints, Mask
from formulareg.design.groups import Parts, effect_columns, find_groups
from formulareg.design.sample import Sample
from formulareg.formula.grouping import RandomTerm


@dataclass(frozen=True)
class Uncertain:
    """An estimate that errs by Σ slopes[l]·(an independent error of variance 1).

    A fit's variances share those errors, so any function of them has its own by the delta method.
    """

    value: Floats
    slopes: Floats

    def __getitem__(self, place: tuple[Any, Any]) -> "Uncertain":
        return Uncertain(self.value[place], self.slopes[:, *place])

    def summed(self, weights: Floats) -> "Uncertain":
        """A weighted sum of a matrix's entries."""
        total = np.array(np.vdot(self.value, weights))
        return Uncertain(total, np.sum(self.slopes * weights, axis=(1, 2)))


@dataclass(frozen=True)
class Grouping:
    """One grouping factor, with q effects in each of its groups."""

    name: str
    terms: tuple[RandomTerm, ...]
    names: list[str]  # of the effects
    labels: list[np.ndarray]  # each group's level, in each of the terms' columns
    counts: Floats  # of each group's rows
    covariance: Uncertain
    is_free: Mask  # q × q: which covariances are estimated, and not fixed at zero
    rank: int  # of the covariance: less than q on the boundary
    moments: Floats  # q × q: the mean over the rows of the products of the effects' columns
    noise: Floats  # q × q: the covariance of the error with which a typical group shows its effects
    effects: Floats  # groups × q, as predicted
    errors: Floats  # of those predictions, with the coefficients' part
    # These two would disclose the groups' predictors, so a saved model has neither.
    conditional: Floats | None = None  # q × q × groups: the covariance, given the coefficients
    pulls: Floats | None = None  # whitened × q × groups: how the coefficients lower the effects

    @property
    def variance(self) -> Uncertain:
        """What the effects add to the variance of the average row."""
        return self.covariance.summed(self.moments)

    def on(self, parts: Parts, sample: Sample, as_new: bool = False) -> tuple[Ints, Floats]:
        """Each row's group, or -1 for a new one, and the columns that its effects multiply."""
        columns = self.terms[0].columns
        places = np.full(sample.count, -1) if as_new else find_groups(sample, columns, self.labels)
        return places, effect_columns(self.terms, parts, sample, shifted=False)


@dataclass(frozen=True)
class Visits:
    """Under `repeated`."""

    labels: np.ndarray  # from first to last
    counts: Ints  # of units, seen at each visit
    units: int
    covariance: Uncertain  # where log σ² has its mean over the rows
    levels: Floats  # how far above that mean log σ² is at each visit, under `variance`


@dataclass(frozen=True)
class Mixed:
    is_reml: bool
    count: int  # of variance parameters, with σ²
    sigma2: Uncertain  # for a weight of 1, where log σ² has its mean over the rows
    groupings: tuple[Grouping, ...] = ()
    visits: Visits | None = None
    log_variance: Uncertain | None = None  # the shifted coefficients of `variance`

    @property
    def has_one_sigma(self) -> bool:
        """Whether every row of the same weight has the same residual variance."""
        return self.log_variance is None and not (
            self.visits and np.ptp(self.visits.covariance.value.diagonal())
        )

    def group_effects(self, parts: Parts, sample: Sample) -> Floats:
        """What the predicted effects add to each row. A new group is the average one."""
        total = np.zeros(sample.count)
        for grouping in self.groupings:
            places, columns = grouping.on(parts, sample)
            total += np.einsum("an,na->n", columns, grouping.effects[places]) * (places >= 0)
        return total
