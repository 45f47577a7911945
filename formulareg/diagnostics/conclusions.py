"""What a fit concludes about an estimate, and how another analysis can change that."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.estimate import Estimate
from formulareg.inference import aliasing, linear
from formulareg.inference.differences import Differences
from formulareg.inference.tukey import range_sf

# A move is large if either estimate is outside the other's interval, and it is this much of one.
_LARGE_SHARE = 0.5


@dataclass(frozen=True)
class Targets:
    """What is concluded about: every column's coefficient, and then some differences of rows."""

    rows: Floats  # each has its offset as a last column
    families: Ints  # for each target, the number of levels whose every pair its test allows for

    @classmethod
    def coefficients(cls, fit: Estimate) -> "Targets":
        count = len(fit.spec.names)
        return cls(np.empty((0, count + 1)), np.full(count, 2))

    def whitened(self, fit: Estimate) -> Floats:
        return np.vstack([fit.coefficients.root, self.rows[:, :-1] @ fit.coefficients.shifted_root])

    def moved(self, places: Ints, count: int) -> "Targets":
        """For a design of `count` columns, which has these columns at `places`, or not at −1."""
        rows, families = np.zeros((len(self.rows), count + 1)), np.full(count, 2)
        kept = np.flatnonzero(places >= 0)
        rows[:, places[kept]], rows[:, -1] = self.rows[:, kept], self.rows[:, -1]
        rows[self.rows[:, :-1][:, places < 0].any(axis=1), -1] = np.nan
        families[places[kept]] = self.families[kept]
        return Targets(rows, np.append(families, self.families[len(places) :]))


@dataclass(frozen=True)
class Conclusion:
    estimate: float = math.nan
    se: float = math.nan
    df: float = math.nan
    family: int = 2

    @cached_property
    def p(self) -> float:
        return float(linear.two_sided_p(np.divide(self.estimate, self.se or math.nan), self.df))

    @cached_property
    def adjusted_p(self) -> float:
        """Tukey's, for a difference among three levels or more."""
        if self.family == 2 or math.isnan(self.p):
            return self.p
        spread = np.array([abs(self.estimate / self.se) * 2**0.5])
        return float(range_sf(spread, self.family, self.df)[0])

    def margin(self, alpha: float) -> float:
        """Half the width of the interval."""
        return -float(special.stdtrit(self.df, alpha / 2)) * self.se

    def direction(self, alpha: float) -> int:
        """+1 or −1 for a significant estimate, and 0 for any other."""
        # Tukey's p is slow to work out, and lies between the plain one and Bonferroni's.
        is_clear = self.p * math.comb(self.family, 2) < alpha
        is_settled = is_clear or (self.p < alpha and self.adjusted_p < alpha)
        return int(math.copysign(1, self.estimate)) if is_settled else 0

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

    def closeness(self, other: "Conclusion", alpha: float) -> float:
        """How far another analysis goes towards another conclusion, to rank it among others."""
        direction = self.direction(alpha)
        if math.isnan(other.p):
            return math.inf if direction or math.isnan(other.estimate) else -math.inf
        # A normal score, since df differ. Where p underflows, t itself takes over.
        score = max(special.ndtri(other.p / 2), -40) - 1e-6 * abs(other.estimate / other.se)
        return float(score if other.estimate * direction > 0 else -score)


def conclusions(fit: Estimate, targets: Targets) -> list[Conclusion]:
    """For every target."""
    values, whitened = fit.coefficients.values.copy(), targets.whitened(fit)
    values[aliasing.is_lost(fit)] = np.nan
    rows = targets.rows[:, :-1]
    is_known = aliasing.is_determined(fit, rows) if len(rows) else True
    differences = np.where(is_known, rows @ fit.coefficients.shifted + targets.rows[:, -1], np.nan)
    values = np.append(values, differences)
    found = Differences.of(fit, linear.Linearised(values, whitened, np.ones(len(values), bool)))
    errors = found.errors if found.curve is None else values / found.t  # which gives its own p
    parts = values, errors, found.df, targets.families
    return list(map(Conclusion, *(part.tolist() for part in parts)))
