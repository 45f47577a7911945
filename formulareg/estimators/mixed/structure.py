"""What the likelihood needs of a covariance σ²·V(θ) of the rows, whatever its structure.

It is all in terms of M, the model's columns made orthonormal, with the least-squares residual
last and at unit length. So neither the units nor the collinearity of the columns plays a part.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample
from formulareg.estimators.mixed.elimination import Solved
from formulareg.estimators.mixed.shapes import Chart
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.residuals import Line


class Slopes(NamedTuple):
    """Derivatives by θ, given the K in log|V| + Σ K∘(MᵀV⁻¹M)."""

    log_det: Floats
    products: Floats  # one matrix for each parameter
    second: Floats  # of that sum, with K held


class Products(NamedTuple):
    log_det: float  # of V, without the weights
    products: Floats  # MᵀV⁻¹M
    slopes: Callable[[Floats], Slopes]


@dataclass(frozen=True)
class Structure(ABC):
    chart: Chart

    @property
    def is_exact(self) -> bool:
        """Whether `Slopes.second` is. With random effects, θ must be one factor's alone."""
        return not self.chart.factors or self.chart.factors[-1][1].start == 0

    @abstractmethod
    def at(self, theta: Floats) -> Products: ...

    @abstractmethod
    def twice_along(self, theta: Floats, directions: Floats) -> Floats:
        """Σ MᵀV⁻¹·V'·V⁻¹·V'·V⁻¹M over the derivatives V' along these rows, for Kenward–Roger."""

    @abstractmethod
    def normal_equations(self, theta: Floats, combination: Floats) -> Floats:
        """MᵀV⁻¹·M·combination, worked another way than `at` does, to check it."""

    def factors(self, theta: Floats) -> list[Solved]:
        """Each grouping factor's part in the solution."""
        return []


@dataclass(frozen=True)
class Basis:
    """From the design's rows to M's, before they are weighted."""

    root: Floats
    line: Line
    length: float

    @classmethod
    def of(cls, data: ModelData) -> "Basis":
        return cls(data.qr.root, Line(data.qr.solution, data.qr.remainder), math.sqrt(data.qr.rss))

    def lines(self, matrix: Matrix, span: slice) -> Floats:
        """M's columns × some rows."""
        block = matrix.block(span, sparse=matrix.is_sparse)
        residuals = self.line.on_block(matrix, span, block) / self.length
        return np.vstack([self.root.T @ block.T, residuals])

    def whole(self, matrix: Matrix, sample: Sample) -> Floats:
        """Every row, times the root of its weight."""
        rows = matrix.dense("a mixed model", self.root, spare=1)
        rows[:, -1] = self.line.residuals(matrix) / self.length
        return rows if sample.weights is None else rows * np.sqrt(sample.weights)[:, None]

    def from_raw(self, matrix: Matrix) -> Floats:
        """raw columns × M's."""
        found = matrix.expansion.times(np.column_stack([self.root, -self.line.coefficients]))
        found[len(matrix.rows.dense) - 1, -1] = 1.0
        found[:, -1] /= self.length
        return found
