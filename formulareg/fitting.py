"""From a prepared problem to a finished fit: solve, then estimate the covariance."""

from formulareg.design.absorbed import recover_effects
from formulareg.design.model_data import Problem
from formulareg.errors import listing, warn
from formulareg.estimate import Fit, make_estimate
from formulareg.estimators.model import ridge_strength, solve
from formulareg.inference.aliasing import dependencies
from formulareg.inference.covariance.sandwich import covariance
from formulareg.threads import blas_for


def complete(problem: Problem) -> Fit:
    strength, path = ridge_strength(problem)
    with blas_for(len(problem.summary.shift)):
        solution = solve(problem, strength)
        estimate = make_estimate(problem, solution)
    errors = covariance(problem, solution, estimate, problem.options.se)
    fit = Fit(problem, solution, estimate, errors, path=path)
    if problem.absorption is not None:
        slopes = estimate.centred[1:]
        constant = problem.y_shift - float(problem.shift[1:] @ slopes)
        fit.effects = recover_effects(
            problem.dataset, problem.absorption, slopes, constant, estimate.null
        )
    if len(estimate.aliased):
        warn(
            "some columns add nothing to those before them, so their coefficients are NaN and "
            f"listed in `aliased`: {listing(dependencies(fit), 8, str)}. "
            "Take them out of the formula to silence this."
        )
    return fit
