"""What a fit concludes about a coefficient, and how another analysis can change that."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from formulareg.inference import linear
from formulareg.models.fitted import Fit

# A move is large if either estimate is outside the other's interval, and it is this much of one.
_LARGE_SHARE = 0.5


@dataclass(frozen=True)
class Conclusion:
    estimate: float = math.nan
    se: float = math.nan
    df: float = math.nan

    @cached_property
    def p(self) -> float:
        return float(linear.two_sided_p(np.divide(self.estimate, self.se or math.nan), self.df))

    def margin(self, alpha: float) -> float:
        """Half the width of the interval."""
        return -float(special.stdtrit(self.df, alpha / 2)) * self.se

    def direction(self, alpha: float) -> int:
        """+1 or −1 for a significant estimate, and 0 for any other."""
        return int(math.copysign(1, self.estimate)) if self.p < alpha else 0

    def change(self, other: "Conclusion", alpha: float) -> str | None:
        """How another analysis departs from this one, to end a phrase; None if it does not."""
        before, after = self.direction(alpha), other.direction(alpha)
        if math.isnan(other.estimate):
            return ", without which it cannot be estimated"
        if before * after < 0:
            return ", which reverses the sign"
        move = abs(other.estimate - self.estimate)
        is_far = move > _LARGE_SHARE * min(abs(self.estimate), abs(other.estimate))
        if is_far and (move > self.margin(alpha) or move > other.margin(alpha) > 0):
            return f", which moves the estimate from {self.estimate:.3g} to {other.estimate:.3g}"
        if before == after:
            return None
        return ", without which there is no valid test" if math.isnan(other.p) else ""


def conclusions(fit: Fit) -> list[Conclusion]:
    """For every column of the design."""
    estimate, covariance = fit.estimate, fit.covariance
    values = estimate.coefficients.copy()
    values[estimate.aliased] = np.nan
    errors = linear.errors_of(covariance, estimate.natural_root)
    df = linear.df_of(covariance, estimate.natural_root)
    return list(map(Conclusion, values.tolist(), errors.tolist(), df.tolist()))
