"""The lasso, and with ridge the elastic net: exact zeros, certified by the duality gap."""

import math

import numpy as np

from formulareg.arrays import norm
from formulareg.design.model_data import ModelData
from formulareg.errors import FormulaRegError, listing
from formulareg.estimate import Estimate
from formulareg.estimate.parameters import Covariance
from formulareg.estimate.words import Verification
from formulareg.estimators import least_squares
from formulareg.estimators.lasso.path import fold_obstacle
from formulareg.estimators.lasso.problem import LassoProblem
from formulareg.estimators.least_squares.newton_check import log_likelihood
from formulareg.estimators.least_squares.solution import Solution, as_estimate
from formulareg.estimators.options import Options
from formulareg.numerics.lasso import GAP, not_solved
from formulareg.numerics.solvers.base import Trace


def check(options: Options) -> None:
    roles, ridge = options.roles, options.ridge
    for option, is_given in {
        "family": not options.is_gaussian,
        "variance": options.variance,
        "repeated": roles.repeated,
        "random effects": roles.random,
        "reml": options.reml,
        "instruments": options.instruments,
        options.loss_option: options.loss != "squared",
        "penalty": options.penalty,
        "solver": options.solver != "auto",
        "se": options.se,
        "penalize_intercept": ridge and ridge.penalize_intercept,
    }.items():
        if is_given:
            raise FormulaRegError(
                f"lasso= does not combine with {option}{'=' * option.isidentifier()}: it is for "
                "squared loss with a free intercept, has its own solver, and gives no standard "
                "errors. Leave one of them out.",
                options=["lasso", option],
            )
    if options.is_cross_validated:
        raise FormulaRegError(
            'ridge="cv" does not combine with lasso=. Give ridge a strength: lasso\'s can be "cv".',
            options=["ridge", "lasso"],
        )
    if options.lasso and options.lasso.strength == "cv" and (obstacle := fold_obstacle(options)):
        raise FormulaRegError(
            f'lasso="cv" does not work with {obstacle}. Give a strength.',
            options=["lasso", "absorb", "cluster"],
        )


def default_se(options: Options) -> str:
    return "none"


def needs_all_rows(options: Options) -> str:
    return ""


def fit(data: ModelData, options: Options, strength: float) -> Estimate:
    """The strength is halved step by step, which keeps the set of columns small on the way."""
    problem, trace = LassoProblem.whole(data, options), Trace()
    solver, limits = problem.solver, strength * problem.solver.scales
    halvings = np.log2(solver.largest) - np.log2(strength) if solver.largest > strength else 0
    for own in np.geomspace(max(solver.largest, strength), strength, math.ceil(halvings) + 2):
        point = solver.solve(own)
        objective = solver.objective(limits) + data.qr.rss / 2
        trace.record(point, objective, solver.violations(limits).clip(0), math.nan)
    if not solver.is_certified(limits, data.qr.rss):
        raise not_solved(trace)
    gap, excess = solver.gap(limits), solver.violations(limits)

    shifted, rss = problem.coefficients(point), data.qr.rss + norm(solver.residuals) ** 2
    gaps = float(excess.max(initial=0.0)) / (solver.size or 1.0), gap * data.nobs / (rss or 1.0)
    solution = Solution(
        data.working(shifted),
        data.qr.root,
        None,
        problem.df(),
        rss,
        float(options.ridge.strength) if options.ridge else 0.0,
        np.empty(0),
        is_closed_form=False,
        trace=trace,
        verification=Verification(True, *gaps, math.nan, "duality", "active set", trace.iterations),
        sparse=shifted,
    )
    # A dropped column that pulls as hard as the kept ones, and is made from them, could stand in.
    tied, cautions = (point == 0) & (excess > -GAP * limits), list[str]()
    if tied.any() and point.any() and len(data.factor) < len(shifted) and not options.ridge:
        names = np.array(data.spec.names[-len(point) :])[tied].tolist()
        cautions.append(
            f"Other coefficients fit as well, with weight for {listing(names, 8, str)}: the kept "
            "columns repeat what those hold. This is one of the best fits."
        )
    method = least_squares.describe(data, options, tuple(cautions))
    llf = log_likelihood(data.nobs, rss, data.log_weights)
    found = as_estimate(data, options, solution, method, llf)
    assert found.shrinkage is not None
    found.shrinkage.lasso, found.find_scores = strength, None
    found.covariance = Covariance("none", "none", math.nan, None, found.df_resid)
    return found
