"""The objective as a sum over rows: any smooth loss, with ridge and any smooth penalty."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulareg.arrays import EPS, Floats, Ints, norm
from formulareg.numerics.solvers.iterative import Iterate, visit
from formulareg.numerics.solvers.linesearch import line_search, value_noise
from formulareg.numerics.solvers.losses import SQUARED, Loss, Penalty, check_loss, check_penalty

_DIFFERENCE = 1e-6
_ROUNDING = 8 * EPS
_FARTHER = 1e6
_NEGLIGIBLE_EIGENVALUE = 1e-14


@dataclass(eq=False)
class RowObjective:
    """Σ weightᵢ·loss(responseᵢ − designᵢ·u) + ½ Σ ridgeⱼ·wⱼ² + penalty(w), as a function of u.

    The coefficients are w = origin + to_coefficients·u. A faulty loss or penalty is refused here.
    """

    design: Floats
    response: Floats
    given_weights: Floats | None
    loss: Loss
    to_coefficients: Floats
    origin: Floats
    ridge: Floats
    penalty: Penalty | None = None

    def __post_init__(self) -> None:
        self.design, self.nobs = np.ascontiguousarray(self.design), len(self.response)
        self.weights = np.ones(self.nobs) if self.given_weights is None else self.given_weights
        self._penalised = self.penalty is not None or bool(self.ridge.any())
        self._ridge_hessian = (self.to_coefficients.T * self.ridge) @ self.to_coefficients
        self._square_norms = np.einsum("ij,ij->i", self.design, self.design)
        gram = self._gram(self.weights)
        self._root, self._condition = _inverse_root(gram, blind_spots_as_weakest=True)
        self._column_sizes = np.sqrt(np.diag(gram) / self.weights.sum())
        # How far each coordinate must move to change the fit by about 1.
        sizes = self._column_sizes
        self._units = 1 / np.where(sizes > 0, sizes, sizes.max(initial=0.0) or 1.0)
        self._response_size = _typical_size(self.response)
        self._latest: tuple[Floats, Floats, Floats] | None = None

        if self.loss is not SQUARED:
            check_loss(self.loss, self.response)
        if self.penalty is not None:
            sizes = abs(self.to_coefficients) @ self._units * self._response_size
            check_penalty(self.penalty, self.origin, sizes)

    def start(self) -> Floats:
        """The point whose coefficients are `origin`."""
        return np.zeros(self.design.shape[1])

    def coefficients(self, point: Floats) -> Floats:
        """The coefficients w at a point u."""
        return self.origin + self.to_coefficients @ point

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        """The value and the gradient. The point is remembered for `converged`."""
        # A trial step may overflow a steep loss; the solver then shortens it.
        with np.errstate(all="ignore"):
            residuals = self._residuals(point)
            slopes = self._slopes(residuals)
            value = float(self.weights @ self.loss.value(residuals))
            if self._penalised:
                coefficients = self.coefficients(point)
                value += 0.5 * float(self.ridge @ coefficients**2)
                if self.penalty is not None:
                    value += float(self.penalty.value(coefficients))
            self._latest = point, residuals, slopes
            return value, self._penalty_gradient(point) - (self.weights * slopes) @ self.design

    def converged(self, value: float, gradient: Floats, tolerance: float) -> bool:
        """Whether the point evaluated last is within `tolerance` standard errors of the minimum.

        The distance is H⁻¹g and its covariance H⁻¹·Var(g)·H⁻¹, so the Hessian cancels: measuring
        the gradient against its own sampling error is free of the units of y and of the loss.
        """
        assert self._latest is not None
        point, residuals, slopes = self._latest
        length, slope_norm = norm(gradient @ self._root), self._weighted_norm(slopes)
        if not math.isfinite(value + length + slope_norm):
            return False
        summing_error = _ROUNDING * math.sqrt(self._condition)
        if length <= max(tolerance / math.sqrt(self.nobs), summing_error) * slope_norm:
            return True
        return length <= self._gradient_rounding(point, residuals, slopes)

    def newton_step(self, point: Floats, gradient: Floats) -> Floats:
        """Newton's step, blended far from the minimum with that of reweighted least squares.

        A robust loss has almost no curvature at large residuals, where Newton's step is useless.
        """
        with np.errstate(all="ignore"):
            residuals = self._residuals(point)
            curvatures, bounds = self._curvatures(point, residuals)
            slope_norm = self._weighted_norm(self._slopes(residuals))
            length = norm(gradient @ self._root)
            blend = length / max(slope_norm, length)
            hessian = self._hessian(point, curvatures + blend * (bounds - curvatures))
            root, _ = _inverse_root(hessian)
            direction = -root @ (gradient @ root)
            here = Iterate(point, self.evaluate(point)[0], gradient, 0.0)
            found = line_search(self, here, direction, 1.0, flatness=0.1, noise=self._value_noise)
            return found.step * direction if found else direction

    def sandwich_parts(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """The Hessian, penalties included; each row's weight·loss′, and its weight·loss″."""
        with np.errstate(all="ignore"):
            residuals = self._residuals(point)
            curvatures, _ = self._curvatures(point, residuals)
            scores = self.weights * self._slopes(residuals)
            return self._hessian(point, curvatures), scores, self.weights * curvatures

    def penalty_hessian(self, point: Floats) -> Floats | None:
        """The penalties' part of the Hessian, if there are any."""
        return self._hessian(point, np.zeros(self.nobs)) if self._penalised else None

    def batch_gradient(self, point: Floats, rows: Ints) -> Floats:
        """An unbiased estimate of the gradient from rows drawn uniformly."""
        block = self.design[rows]
        scores = self.weights[rows] * self._slopes(self.response[rows] - block @ point)
        return self._penalty_gradient(point) - self.nobs / len(rows) * (scores @ block)

    def gradient_change(self, anchor: Floats, counts: Floats) -> Callable[[Floats, Ints], Floats]:
        """A function of (offset, rows) that estimates gradient(anchor + offset) − gradient(anchor).

        A row that is drawn stands for `counts` rows.
        """
        residuals = self._residuals(anchor)
        slopes, pull = self._slopes(residuals), self._penalty_gradient(anchor)
        weights = self.weights * counts

        def change(offset: Floats, rows: Ints) -> Floats:
            block = self.design.take(rows, axis=0)
            scores = weights[rows] * (slopes[rows] - self._slopes(residuals[rows] - block @ offset))
            return scores @ block + (self._penalty_gradient(anchor + offset) - pull)

        return change

    def stiffness(self, point: Floats) -> tuple[Floats, float, float]:
        """Cautious curvatures to size a step by: each row's, and the least and most of the sum."""
        _, bounds = self._curvatures(point, self._residuals(point))
        eigenvalues = abs(np.linalg.eigvalsh(self._hessian(point, bounds)))
        return self.weights * bounds * self._square_norms, eigenvalues.min(), eigenvalues.max()

    @cached_property
    def _value_noise(self) -> float:
        return value_noise(visit(self, self.start(), 0.0))

    def _residuals(self, point: Floats) -> Floats:
        return self.response - self.design @ point

    def _slopes(self, residuals: Floats) -> Floats:
        return np.asarray(self.loss.gradient(residuals), dtype=float)

    def _gram(self, weights: Floats) -> Floats:
        return (self.design.T * weights) @ self.design

    def _weighted_norm(self, values: Floats) -> float:
        return math.sqrt(self.weights @ values**2)

    def _fit_size(self, point: Floats) -> float:
        return float(self._column_sizes @ abs(point))

    def _pull(self, coefficients: Floats) -> Floats:
        """The gradient of both penalties with respect to the coefficients."""
        pull = self.ridge * coefficients
        return pull if self.penalty is None else pull + self.penalty.gradient(coefficients)

    def _penalty_gradient(self, point: Floats) -> Floats | float:
        if not self._penalised:
            return 0.0
        return self._pull(self.coefficients(point)) @ self.to_coefficients

    def _curvatures(self, point: Floats, residuals: Floats) -> tuple[Floats, Floats]:
        """The loss's second derivative at each row, and a bound that holds on the way to 0."""
        if self.loss is SQUARED:
            return np.ones(self.nobs), np.ones(self.nobs)
        floor = 1e-3 * _typical_size(residuals) + _DIFFERENCE * self._fit_size(point)
        width = _DIFFERENCE * (abs(residuals) + floor)
        above, below = self._slopes(residuals + width), self._slopes(residuals - width)
        curvatures = (above - below) / (2 * width)
        chords = ((above + below) / 2 - self._slopes(np.zeros(1))) / residuals
        chords[abs(residuals) <= width] = 0.0
        return curvatures, np.maximum(abs(curvatures), chords)

    def _hessian(self, point: Floats, curvatures: Floats) -> Floats:
        hessian = self._gram(self.weights * curvatures) + self._ridge_hessian
        if self.penalty is None:
            return hessian
        coefficients, slope = self.coefficients(point), self.penalty.gradient
        reach = (self._response_size + self._fit_size(point)) / math.sqrt(self.nobs)
        widths = _DIFFERENCE * reach * self._units
        changes = [
            np.subtract(slope(coefficients + shift), slope(coefficients - shift))
            for shift in (self.to_coefficients * widths).T
        ]
        added = np.array(changes) @ self.to_coefficients / (2 * widths[:, None])
        return hessian + (added + added.T) / 2

    def _gradient_rounding(self, point: Floats, residuals: Floats, slopes: Floats) -> float:
        """How much of the whitened gradient can come from rounding residuals and coefficients."""
        with np.errstate(all="ignore"):
            error = _ROUNDING * (abs(self.response) + self._fit_size(point))
            total = self._weighted_norm(_smooth_change(self._slopes, residuals, slopes, error))
            if self._penalised:
                coefficients, sizes = self.coefficients(point), abs(self.to_coefficients)
                error = _ROUNDING * (abs(self.origin) + sizes @ abs(point))
                change = _smooth_change(self._pull, coefficients, self._pull(coefficients), error)
                total += norm(change @ sizes @ abs(self._root))
            return total


def _smooth_change(
    function: Callable[[Floats], Floats], at: Floats, value: Floats, error: Floats
) -> Floats:
    """How much a rounding error in the argument changes a function, ignoring any jump in it.

    The least of three estimates is used. A jump on one side does not affect the other side, and
    one on both sides becomes small when a far larger error is scaled back down.
    """
    multiples = (1, -1, _FARTHER)
    return np.fmin.reduce([abs((function(at + k * error) - value) / k) for k in multiples])


def _typical_size(values: Floats) -> float:
    sizes = abs(values)
    return float(np.median(sizes) or sizes.mean() or 1.0)


def _inverse_root(matrix: Floats, blind_spots_as_weakest: bool = False) -> tuple[Floats, float]:
    """R with R·Rᵀ the inverse of a symmetric matrix made positive definite, and its condition.

    Directions in which the matrix is zero get a tiny eigenvalue, or else the weakest real one.
    """
    scales = np.sqrt(abs(np.diag(matrix)))
    scales[scales == 0] = scales.max(initial=0.0) or 1.0
    eigenvalues, vectors = np.linalg.eigh(matrix / np.outer(scales, scales))
    eigenvalues = abs(eigenvalues)
    largest = eigenvalues.max(initial=1.0)
    floor = _NEGLIGIBLE_EIGENVALUE * largest
    if blind_spots_as_weakest:
        floor = eigenvalues[eigenvalues > floor].min(initial=largest)
    return vectors / np.sqrt(np.maximum(eigenvalues, floor)) / scales[:, None], largest / floor
