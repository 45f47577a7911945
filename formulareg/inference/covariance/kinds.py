"""The kinds of standard errors, and the small-sample rules that set them apart."""

import math
from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats
from formulareg.errors import FormulaRegError, is_whole

ROBUST = ("HC0", "HC1", "HC2", "HC3")
CLUSTERED = ("CR1", "CR2", "CR3")
# The defaults among sandwich errors. They give no error where no test would be valid.
CAUTIOUS = ("jackknife", "kernel", "sandwich")
LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0, "CR2": 0.5, "CR3": 1.0, "jackknife": 1.0}
# A row or cluster with less leverage widens no interval by over about 2%, so it needs no exact
# treatment. Among no more than `FEW_UNITS`, every one gets it.
LOW_LEVERAGE, FEW_UNITS = 0.01, 500
FEW_PERIODS = 20  # With fewer, Driscoll–Kraay errors run small even if nothing persists.


def small_sample_factor(se: str, rows: int, spare: float, clusters: int = 0) -> float:
    """What multiplies the scores' outer products. `spare` is the rows less the parameters."""
    if clusters and se in ("CR3", "jackknife"):
        return (clusters - 1) / clusters
    if se not in ("HC1", "CR1"):
        return 1.0
    if spare <= 0 or clusters == 1:
        return math.nan
    return clusters / (clusters - 1) * (rows - 1) / spare if se == "CR1" else rows / spare


def leverage_adjusted(scores: Floats, slack: Floats, least_slack: float, se: str) -> Floats:
    """Scores for HC2 or HC3, given one less each leverage. A row with no slack is left out."""
    return scores / np.where(slack < least_slack, np.inf, slack) ** LEVERAGE_POWERS[se]


@dataclass(frozen=True)
class NeweyWest:
    """Standard errors that allow for correlation up to `lags` periods apart (Bartlett kernel).

    Each row is a period, unless `time` or panel= names a column. On a panel they are Driscoll and
    Kraay's.
    """

    lags: int
    time: str | None = None

    def __post_init__(self) -> None:
        if not is_whole(self.lags, 0):
            raise FormulaRegError(
                f"NeweyWest's lags={self.lags!r} must be a whole number, 0 or more.",
                options=["lags"],
            )
