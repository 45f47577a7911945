"""The least-squares objective on the p × p factor of the rows."""

import math
from dataclasses import dataclass

import numpy as np

from formulareg.arrays import EPS, Floats


@dataclass
class Quadratic:
    """½‖factor·u − target‖² + ½·floor, which is ½·RSS plus any ridge penalty.

    `root` satisfies root·rootᵀ = (factorᵀfactor)⁻¹. It serves the stopping rule and the exact
    Newton step; a first-order solver does not see it.
    """

    factor: Floats
    target: Floats
    floor: float
    root: Floats
    nobs: int
    condition: float  # of factorᵀfactor, roughly

    def __post_init__(self) -> None:
        self.size = math.sqrt(self.target @ self.target + self.floor)
        self.rounding = 16 * EPS * math.sqrt(self.condition) * self.size

    def start(self) -> Floats:
        return np.zeros(self.factor.shape[1])

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        gap = self.factor @ point - self.target
        return 0.5 * (float(gap @ gap) + self.floor), gap @ self.factor

    def curvature(self, direction: Floats) -> float:
        """The second derivative along a direction."""
        image = self.factor @ direction
        return float(image @ image)

    def newton_step(self, point: Floats, gradient: Floats) -> Floats:
        return -self.root @ (gradient @ self.root)

    def converged(self, value: float, gradient: Floats, tolerance: float) -> bool:
        whitened = gradient @ self.root
        sigma = math.sqrt(2 * value / self.nobs)
        return math.sqrt(whitened @ whitened) <= max(tolerance * sigma, self.rounding)
