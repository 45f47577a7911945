"""Which estimator the options ask for."""

import numpy as np

from formulareg.linalg.residuals import Line
from formulareg.models import custom, gaussian, laplace
from formulareg.models.problem import Problem
from formulareg.models.solution import LEAST_CURVATURE, Solution, closed_form
from formulareg.models.validation import RidgePath, ridge_path


def ridge_strength(problem: Problem) -> tuple[float, RidgePath | None]:
    ridge = problem.options.ridge
    if ridge is None or ridge.strength != "cv":
        return 0.0 if ridge is None else float(ridge.strength), None
    path = ridge_path(problem)
    return path.best, path


def solve(problem: Problem, strength: float) -> Solution:
    options, closed = problem.options, closed_form(problem, strength)
    if options.is_least_squares:
        return gaussian.maximise(problem, closed, options.solver)
    if options.loss == "absolute":
        return laplace.minimise(problem, closed)
    solution = custom.minimise(problem, closed, options.solver)
    matrix, sample = problem.whole()
    residuals = Line(solution.coefficients).residuals(matrix)
    curvatures = np.ones(sample.count) if sample.weights is None else sample.weights
    if not isinstance(options.loss, str):
        step, slope = (
            1e-6 * (np.abs(residuals) + 1e-3 * np.abs(residuals).mean()),
            options.loss.gradient,
        )
        curvatures = curvatures * (slope(residuals + step) - slope(residuals - step)) / (2 * step)
    solution.curvatures = curvatures.clip(LEAST_CURVATURE * np.abs(curvatures).mean())
    return solution
