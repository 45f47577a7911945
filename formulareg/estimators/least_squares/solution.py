"""What an estimator returns, and the closed form that the others start from or are checked by."""

from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.model_data import Problem
from formulareg.numerics.residuals import Line
from formulareg.numerics.ridge import solve_ridge
from formulareg.numerics.solvers.base import Trace

LEAST_CURVATURE = 1e-7  # as a share of the mean, so that every row has some leverage


@dataclass(frozen=True)
class Verification:
    """The check on a fit's optimum. A fit that fails it raises an error.

    With `method` "closed form", `coef_gap` is the optimiser's largest distance from that form,
    relative to the coefficient or its standard error, whichever is larger; `se_gap` bounds every
    coefficient's distance in standard errors; and `loglik_gap` is the difference in log-likelihood.
    With "duality" (absolute loss) they are the violation of the optimality conditions, NaN, and a
    bound on the log-likelihood left to gain. With "gradient" (a custom loss or penalty) the gaps
    are those of one further Newton step.
    """

    agrees: bool
    coef_gap: float
    loglik_gap: float
    se_gap: float
    method: str
    solver: str
    iterations: int


@dataclass
class Solution:
    """Coefficients of the shifted working columns, and the bread of their covariance."""

    coefficients: Floats
    root: Floats  # root·rootᵀ is the inverse Hessian of the objective
    meat: Floats | None  # rootᵀ·XᵀWX·root for ridge; None is the identity
    df: float  # the rank, or for ridge the effective degrees of freedom
    rss: float
    strength: float = 0.0
    is_closed_form: bool = True
    scores: Floats | None = None  # weight × the loss's derivative, unless the loss is squared
    curvatures: Floats | None = None  # the same for its second derivative
    total_loss: float = np.nan  # the same
    trace: Trace | None = None
    route: Floats | None = None  # the trace's points as coefficients, one to a row
    verification: Verification | None = None
    unique: bool = True
    # Whitened directions in which the loss is flat, each as long as its error must be stretched.
    stretches: Floats | None = None
    ties: bool = False  # whether the outcome is too coarse for a median to have a standard error


def line_of(problem: Problem, solution: Solution) -> Line:
    fit = problem.summary.fit
    is_least_squares = solution.is_closed_form and not solution.strength
    return Line(solution.coefficients, fit.remainder if is_least_squares else None)


def residual_ss(problem: Problem, coefficients: Floats) -> float:
    fit = problem.summary.fit
    gap = fit.factor @ coefficients - fit.target
    return fit.rss + float(gap @ gap)


def closed_form(problem: Problem, strength: float) -> Solution:
    """Solve (XᵀWX + λD)w = XᵀWy."""
    fit = problem.summary.fit
    if not strength:
        return Solution(fit.solution, fit.root, None, len(fit.target), fit.rss)
    ridge = solve_ridge(fit, strength**0.5 * problem.penalty_scales)
    rss = residual_ss(problem, ridge.solution)
    return Solution(
        ridge.solution, ridge.root, ridge.meat, float(ridge.meat.trace()), rss, strength
    )
