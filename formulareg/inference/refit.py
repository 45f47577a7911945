"""The same rows fitted another way, for a diagnostic. Absorbed effects are not recovered."""

from dataclasses import replace

from formulareg.inference.covariance import covariance
from formulareg.models.estimators import solve
from formulareg.models.fitted import Fit, make_estimate
from formulareg.models.options import NeweyWest
from formulareg.models.problem import Problem
from formulareg.models.solution import Solution, closed_form


def _finish(problem: Problem, solution: Solution, se: str | NeweyWest) -> Fit:
    estimate = make_estimate(problem, solution)
    return Fit(problem, solution, estimate, covariance(problem, solution, estimate, se))


def refit(problem: Problem) -> Fit:
    """By the problem's own options, which must have no penalty."""
    return _finish(problem, solve(problem, 0.0), problem.options.se)


def least_squares(fit: Fit, within: bool = False) -> Fit:
    """Plain least squares with classical errors. `within` keeps the effects out of leverages."""
    roles = replace(fit.options.roles, absorb=()) if within else fit.options.roles
    options = replace(fit.options, roles=roles, loss="squared", ridge=None, penalty=None)
    problem = replace(fit.problem, options=options)
    plain = _finish(problem, closed_form(problem, 0.0), "classical")
    return plain if within else replace(plain, effects=fit.effects)
