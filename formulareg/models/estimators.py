"""Which estimator the options ask for."""

from formulareg.models import custom, gaussian, laplace
from formulareg.models.problem import Problem
from formulareg.models.solution import Solution, closed_form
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
    return custom.minimise(problem, closed, options.solver)
