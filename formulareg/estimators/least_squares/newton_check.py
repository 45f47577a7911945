"""The Gaussian likelihood, maximised numerically and checked against the closed form."""

import math
from dataclasses import dataclass, replace

import numpy as np

from formulareg.arrays import EPS, Floats, row_norms
from formulareg.design.model_data import ModelData
from formulareg.errors import FormulaRegError
from formulareg.estimate.words import Verification
from formulareg.estimators.least_squares import coordinates
from formulareg.estimators.least_squares.solution import Solution, residual_ss
from formulareg.estimators.options import Options
from formulareg.numerics.solvers.base import Objective, Solver
from formulareg.numerics.solvers.newton import Newton
from formulareg.numerics.solvers.quadratic import Quadratic

_LOG_2PI = math.log(2 * math.pi)
_NEWTON = Newton()
# Newton's joint step in w and log σ² is trusted once both are this near, relative to the curvature.
_NEAR = 1e-2


def log_likelihood(nobs: int, sum_of_squares: float, log_weights: float) -> float:
    """The likelihood's value once σ² is at its best, sum_of_squares / n."""
    if not sum_of_squares:
        return math.inf
    return 0.5 * (log_weights - nobs * (_LOG_2PI + math.log(sum_of_squares / nobs) + 1))


@dataclass
class NormalEquations(Quadratic):
    """Takes its gradient from XᵀX and Xᵀy, so that it cannot inherit a faulty factorisation."""

    gram: Floats
    cross: Floats

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        gap = self.factor @ point - self.target
        return 0.5 * (float(gap @ gap) + self.floor), self.gram @ point - self.cross


class NegativeLogLikelihood:
    """−ℓ + λ·wᵀDw / (2σ²) as a function of the coefficients followed by log σ²."""

    def __init__(self, squares: Quadratic, log_weights: float) -> None:
        self.squares, self.half_n = squares, squares.nobs / 2
        self._constant = self.half_n * _LOG_2PI - log_weights / 2
        self._half_ss = self._variance = math.nan  # at the point evaluated last

    def start(self) -> Floats:
        squares = self.squares
        point = np.zeros(squares.factor.shape[1] + 1)
        point[-1] = math.log(squares.size**2 / squares.nobs)
        return point

    def evaluate(self, point: Floats) -> tuple[float, Floats]:
        log_variance = float(point[-1])
        self._half_ss, slope = self.squares.evaluate(point[:-1])
        self._variance = float(np.exp(log_variance))
        gradient = np.empty(len(point))
        np.divide(slope, self._variance, out=gradient[:-1])
        misfit = self._half_ss / self._variance if self._variance else math.inf
        gradient[-1] = self.half_n - misfit
        return self._constant + self.half_n * log_variance + misfit, gradient

    def hessian(self, point: Floats) -> Floats:
        gradient, factor = self.evaluate(point)[1], self.squares.factor
        hessian = np.empty((len(point), len(point)))
        hessian[:-1, :-1] = factor.T @ factor / self._variance
        hessian[-1] = hessian[:, -1] = -gradient
        hessian[-1, -1] = self._half_ss / self._variance
        return hessian

    def newton_step(self, point: Floats, gradient: Floats) -> Floats:
        """Far from the optimum the joint Hessian is indefinite, so each block steps on its own."""
        step = np.empty(len(point))
        step[:-1] = self.squares.newton_step(point[:-1], gradient[:-1] * self._variance)
        curvature, slope = self._half_ss / self._variance, float(gradient[-1])
        decrement = -float(gradient[:-1] @ step[:-1])
        if max(decrement, abs(slope)) < _NEAR * curvature:
            step[-1] = -(slope + decrement) / (curvature - decrement)
            step[:-1] *= 1 + step[-1]
        else:
            # From above, Newton's step in log σ² overshoots exponentially. The log undoes that.
            step[-1] = -np.log1p(slope / curvature)
        return step

    def converged(self, value: float, gradient: Floats, tolerance: float) -> bool:
        rounding = self.half_n * self.squares.rounding / math.sqrt(self._half_ss)
        if abs(gradient[-1]) > max(tolerance * math.sqrt(self.half_n), rounding):
            return False
        return self.squares.converged(self._half_ss, gradient[:-1] * self._variance, tolerance)


def in_design_columns(data: ModelData, penalty: Floats | None) -> NegativeLogLikelihood:
    """The same objective in the design's shifted columns, to be evaluated and not optimised."""
    qr = data.qr
    factor, target = coordinates.stack(data.factor, qr.target, penalty)
    squares = Quadratic(factor, target, qr.rss, np.empty((0, 0)), data.nobs, 1.0)
    return NegativeLogLikelihood(squares, data.log_weights)


def maximise(data: ModelData, options: Options, closed: Solution) -> Solution:
    """Run the optimiser from a cold start and hold it to the closed form.

    By default the closed form is reported: it has been refined where that matters, so it is never
    the less accurate of the two. A solver that the user chose reports its own answer.
    """
    chosen = options.chosen_solver
    solver = chosen or _NEWTON
    factor, target = coordinates.stacked(data, closed)
    gram = data.sums.gram if chosen is None and not closed.strength else None
    if not solver.scale:
        space = coordinates.unscaled(data, closed)
    elif solver.name == "sgd":
        space = coordinates.whitened(closed)
    else:
        space = coordinates.scaled(data, closed, factor, whiten=gram is None)
    squares = _sum_of_squares(data, factor, target, space, gram)

    best = closed.rss
    if closed.strength:
        best += closed.strength * float(np.sum((closed.scales * closed.coefficients) ** 2))
    # A perfect fit leaves the likelihood unbounded in σ², so only the coefficients are sought.
    bounded = best > (squares.rounding if closed.strength else 0.0) ** 2
    objective: Objective = squares
    if solver.name == "sgd":
        objective = coordinates.row_objective(data, options, closed, space, 'solver="sgd"')
    elif bounded and isinstance(solver, Newton):
        objective = NegativeLogLikelihood(squares, data.log_weights)
    trace, route = space.minimise(solver, objective)

    found = route[-1]
    if isinstance(objective, NegativeLogLikelihood):
        reached = -trace.rows[-1][0]
    else:
        reached = log_likelihood(data.nobs, 2 * trace.rows[-1][0], data.log_weights)
    gap = abs(reached - log_likelihood(data.nobs, best, data.log_weights)) if bounded else None
    gaps = _verify(data, closed, found - closed.coefficients, factor, best, gap, squares, solver)
    check = Verification(*gaps, "closed form", solver.name, trace.iterations)
    if not check.agrees:
        raise FormulaRegError(
            f"the {solver.name} solver and the closed form disagree: by {check.coef_gap:.1e} in "
            f"the coefficients and {check.loglik_gap:.1e} in the log-likelihood, which is more "
            "than its tolerance and the conditioning explain. Neither answer can be trusted.\n"
            "Try another solver or centred columns, and please report this."
        )
    closed.trace, closed.route, closed.verification = trace, route, check
    if chosen is None:
        return closed
    rss = residual_ss(data, found) if closed.rss else 0.0
    return replace(closed, coefficients=found, rss=rss, is_closed_form=False)


def _sum_of_squares(
    data: ModelData,
    factor: Floats,
    target: Floats,
    space: coordinates.Coordinates,
    gram: Floats | None,
) -> Quadratic:
    target = target if space.origin is None else target - factor @ space.origin
    parts = space.columns(factor), target, data.qr.rss, space.root, data.nobs
    if gram is None:
        return Quadratic(*parts, space.condition)
    rows = space.columns(gram[:, :-1])
    return NormalEquations(*parts, space.condition**2, space.columns(rows[:-1].T), rows[-1])


def relative_gap(data: ModelData, at: Solution, step: Floats, sigma: float) -> float:
    """A step's largest part, relative to each coefficient or its standard error."""
    steps = data.unshifted(data.embed(step)).tolist()
    sizes = data.unshifted(data.embed(at.coefficients), data.y_shift).tolist()
    errors = row_norms(data.embed(at.root)).tolist()
    return max(abs(a) / (max(abs(b), sigma * c) or 1.0) for a, b, c in zip(steps, sizes, errors))


def _verify(
    data: ModelData,
    closed: Solution,
    step: Floats,
    factor: Floats,
    best: float,
    loglik_gap: float | None,
    squares: Quadratic,
    solver: Solver,
) -> tuple[bool, float, float, float]:
    image = factor @ step
    distance, sigma = math.sqrt(image @ image), math.sqrt(best / data.nobs)
    # Whitening a badly conditioned design rounds its columns, which moves their optimum a little.
    size = squares.size
    rounding = 10 * squares.rounding + 100 * EPS * size * math.sqrt(data.qr.amplification)
    allowed = 10 * solver.tolerance * sigma + rounding
    agrees = distance <= allowed
    if loglik_gap is not None:
        in_value = data.nobs * (1e-13 * (10 + abs(math.log(sigma))) + rounding / math.sqrt(best))
        agrees &= loglik_gap <= (allowed / sigma) ** 2 + in_value + 1e-13 * abs(data.log_weights)
    coef_gap = relative_gap(data, closed, step, max(sigma, math.sqrt(EPS) * size))
    loglik_gap = math.nan if loglik_gap is None else loglik_gap
    return bool(agrees), coef_gap, loglik_gap, distance / sigma if sigma else math.nan
