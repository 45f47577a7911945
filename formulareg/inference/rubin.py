"""Rubin's rules for quantities, in the coordinates of a pooled fit.

Those are each imputation's whitened coordinates in turn, and then one for each imputation's
distance from the average. A quantity's variance is then its within and between parts together.
"""

import math
from collections.abc import Sequence

import numpy as np

from formulareg.arrays import Floats
from formulareg.estimate import Estimate
from formulareg.inference.linear import Linearised


def combined(fit: Estimate, parts: Sequence[Linearised]) -> Linearised:
    """From the same quantities in each imputation. Any other fit has only its own."""
    if not fit.imputations:
        return parts[0]
    values, whitened, is_known = zip(*parts)
    return Linearised(*pooled(fit.imputations, values, whitened), np.all(is_known, axis=0))


def pooled(
    fits: Sequence[Estimate], values: Sequence[Floats], whitened: Sequence[Floats]
) -> tuple[Floats, Floats]:
    """The averages, and their whitened rows."""
    count, average = len(fits), np.mean(values, axis=0)
    within = [rows * math.sqrt(own.covariance.scale / count) for own, rows in zip(fits, whitened)]
    between = (np.array(values) - average).T * math.sqrt((1 + 1 / count) / (count - 1))
    return average, np.hstack([*within, between])
