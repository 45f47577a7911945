"""Where a mixed fit's variance lies: its shares, the visits' correlations, and ranked groups."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.estimate import Estimate
from formulareg.estimate.mixed import Grouping
from formulareg.inference import other_parameters, random_effects
from formulareg.inference.curves import ALPHA


def shares(fit: Estimate) -> Floats:
    """Estimates and limits, 3 × groupings, then the residual share, which has no limits."""
    groupings = fit.require_mixed("the variance's shares", "random effects").groupings
    table = other_parameters.table(fit).loc[[f"icc({own.name})" for own in groupings]]
    found = table[["estimate", "lower", "upper"]].to_numpy().T
    return np.column_stack([found, [1 - found[0].sum(), np.nan, np.nan]])


def visit_correlations(fit: Estimate) -> pd.DataFrame:
    """`residual_covariance` as correlations."""
    covariance = random_effects.over_visits(fit)
    spreads = np.sqrt(np.diag(covariance))
    return covariance / np.outer(spreads, spreads)


@dataclass(frozen=True)
class Ranked:
    """One effect of each group, from the lowest to the highest."""

    order: Ints  # the groups' places in `random_effects`
    limits: Floats  # 3 × groups

    @property
    def apart(self) -> int:
        """How many intervals exclude the average group."""
        return int(np.count_nonzero((self.limits[1] > 0) | (self.limits[2] < 0)))


def ranked(grouping: Grouping, column: int) -> Ranked:
    """The intervals take the variances as known."""
    order = np.argsort(grouping.effects[:, column], kind="stable")
    margins = np.outer([0, 1, -1], special.ndtri(ALPHA / 2) * grouping.errors[order, column])
    return Ranked(order, grouping.effects[order, column] + margins)
