"""The outcome's own values: their ties, and a pile at the lowest or the highest."""

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Mask
from formulareg.estimate import Estimate

_NEIGHBOURS = 10
TAPER = 0.5  # the end of a tail holds at most this many rows for each at a value next to it
_TIED = 0.02  # the chance that two rows have the same outcome
_SCALE_POINTS = 11


class OutcomeValues:
    """The response on the visible rows, with no offset taken out.

    `recorded` has a number for every row, and `values` leaves out the censored ones.
    """

    def __init__(self, fit: Estimate) -> None:
        sample, self.response = fit.data.visible[1], fit.spec.recipe.response
        self.recorded: Floats = sample.used(sample.outcome)
        self.is_censored: Mask | None = None
        if fit.distribution is not None:
            family = fit.distribution.family
            if not family.is_discrete and np.any(is_range := family.is_lumped(self.recorded)):
                self.is_censored = is_range
            self.recorded = family.observed(self.recorded)
        self.values = self.recorded if self.is_censored is None else self.recorded[~is_range]
        self.distinct, self.counts = np.unique(self.values, return_counts=True)
        self.is_binary = len(self.distinct) == 2
        rows = len(self.values)
        self.is_tied = bool(self.counts @ self.counts - rows > _TIED * rows * (rows - 1))
        self.is_rating = self.is_tied and len(self.distinct) <= _SCALE_POINTS

    def pile_ps(self, taper: float) -> Floats:
        """A binomial test of the rows at each end against those at the values next to it."""
        reach = min(max(len(self.distinct) // 4, 1), _NEIGHBOURS)
        beside = [self.counts[1 : reach + 1].sum(), self.counts[-reach - 1 : -1].sum()]
        ps = special.betainc(self.counts[[0, -1]], np.add(beside, 1), taper / (taper + reach))
        return np.asarray(np.minimum(2 * ps, 1))

    @property
    def has_ceiling(self) -> bool:
        return bool(self.pile_ps(TAPER)[1] < 0.01)
