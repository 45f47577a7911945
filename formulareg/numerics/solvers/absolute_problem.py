"""The least-absolute-deviations problem, and the certificate that a point solves it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from formulareg.arrays import EPS, Floats, row_norms


class Certificate(NamedTuple):
    """Evidence of optimality: both numbers are 0 exactly when point and dual vector are optimal.

    `gap` is the duality gap as a share of the objective, less what rounding the residuals can
    cause. `violation` is the largest relative breach of the dual constraints.
    """

    gap: float
    violation: float

    def holds(self, tolerance: float = 1e-9) -> bool:
        """Whether both numbers are within the tolerance."""
        return self.gap <= tolerance and self.violation <= tolerance


@dataclass
class AbsoluteProblem:
    """Minimise Σ(|r| + tilt·r) + ½‖penalty_rows·u‖², where r = response − design·u.

    A tilt of 2q − 1 gives the quantile q. Weights are folded into the rows, and the columns are of
    similar size. A point is optimal when some d in [−1, 1]ⁿ has the sign of every non-zero residual
    and designᵀ(d + tilt) equals the gradient of the penalty.
    """

    design: Floats
    response: Floats
    penalty_rows: Floats
    tilt: float = 0.0

    @cached_property
    def row_norms(self) -> Floats:
        """The length of each row of the design."""
        return row_norms(self.design)

    @cached_property
    def penalty_hessian(self) -> Floats:
        """The second derivative of the penalty."""
        return self.penalty_rows.T @ self.penalty_rows

    @cached_property
    def _column_totals(self) -> Floats:
        return np.array([np.abs(column).sum() for column in self.design.T])

    def with_rows(self, design: Floats, response: Floats) -> "AbsoluteProblem":
        """The same penalty on other rows."""
        design = np.asfortranarray(design)
        return AbsoluteProblem(design, response, self.penalty_rows, self.tilt)

    def residuals(self, point: Floats) -> Floats:
        """The response less the fit at a point."""
        return self.response - self.design @ point

    def rounding(self, point: Floats) -> Floats:
        """The size below which each residual cannot be told from zero."""
        sizes = abs(self.response) + self.row_norms * math.sqrt(point @ point)
        return 4 * EPS * math.sqrt(len(point) + 1) * sizes

    def value(self, point: Floats, residuals: Floats) -> float:
        """The objective, given the point's residuals."""
        penalised = self.penalty_rows @ point
        return float(
            abs(residuals).sum() + self.tilt * residuals.sum() + 0.5 * (penalised @ penalised)
        )

    def subgradient(self, point: Floats, dual: Floats) -> Floats:
        """The gradient of the objective, with `dual` standing for the signs of the residuals."""
        return self.penalty_rows @ point @ self.penalty_rows - (dual + self.tilt) @ self.design

    def row_gaps(self, point: Floats, residuals: Floats, dual: Floats) -> Floats:
        """Each row's part of the duality gap, beyond rounding error."""
        return np.maximum(abs(residuals) - dual * residuals - 2 * self.rounding(point), 0.0)

    def certify(self, point: Floats, dual: Floats) -> Certificate:
        """Judge any point and dual vector, from the data alone."""
        residuals = self.residuals(point)
        gap = self.row_gaps(point, residuals, dual).sum() / (self.value(point, residuals) or 1.0)
        sizes = abs(self.penalty_rows)
        reach = sizes.sum(axis=1) * abs(point).max(initial=0.0)
        scales = self._column_totals + reach @ sizes
        imbalance = abs(self.subgradient(point, dual)) / np.where(scales > 0, scales, 1.0)
        violation = np.maximum(imbalance.max(initial=0.0), abs(dual).max() - 1)
        return Certificate(float(gap), float(violation))
