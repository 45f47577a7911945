"""Which estimator the options ask for."""

from formulareg.design.model_data import Problem
from formulareg.estimators import absolute, custom
from formulareg.estimators.least_squares import newton_check
from formulareg.estimators.least_squares.ridge_cv import RidgePath, ridge_path
from formulareg.estimators.least_squares.solution import Solution, closed_form


def ridge_strength(problem: Problem) -> tuple[float, RidgePath | None]:
    ridge = problem.options.ridge
    if ridge is None or ridge.strength != "cv":
        return 0.0 if ridge is None else float(ridge.strength), None
    path = ridge_path(problem)
    return path.best, path


def solve(problem: Problem, strength: float) -> Solution:
    options, closed = problem.options, closed_form(problem, strength)
    if options.is_least_squares:
        return newton_check.maximise(problem, closed, options.solver)
    if options.loss == "absolute":
        return absolute.minimise(problem, closed)
    return custom.minimise(problem, closed, options.solver)
