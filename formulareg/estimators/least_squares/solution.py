"""A minimum of a loss on the residuals: the closed form, or one that starts from it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.absorbed import recover_effects
from formulareg.design.model_data import ModelData
from formulareg.estimate import Estimate
from formulareg.estimate.capabilities import SumsOfSquares
from formulareg.estimate.parameters import Coefficients, Covariance
from formulareg.estimate.scores import Scores
from formulareg.estimate.words import Method, Verification
from formulareg.estimators.options import Options, Ridge
from formulareg.estimators.ridge import shrinkage, working_scales
from formulareg.numerics.residuals import Line
from formulareg.numerics.ridge import solve_ridge
from formulareg.numerics.solvers.base import Trace


@dataclass
class Solution:
    """Coefficients of the shifted working columns, and the bread of their covariance."""

    coefficients: Floats
    root: Floats  # root·rootᵀ is the inverse Hessian of the objective
    meat: Floats | None  # rootᵀ·XᵀWX·root for ridge; None is the identity
    df: float  # the rank, or for ridge the effective degrees of freedom
    rss: float
    strength: float
    scales: Floats  # the root of ridge's D
    is_closed_form: bool = True
    trace: Trace | None = None
    route: Floats | None = None  # the trace's points as coefficients, one to a row
    verification: Verification | None = None
    sparse: Floats | None = None  # the lasso's, on the design's columns: no embedding gives zeros


def residual_ss(data: ModelData, coefficients: Floats) -> float:
    gap = data.qr.factor @ coefficients - data.qr.target
    return data.qr.rss + float(gap @ gap)


def closed_form(data: ModelData, ridge: Ridge | None, strength: float) -> Solution:
    """Solve (XᵀWX + λD)w = XᵀWy."""
    qr, scales = data.qr, working_scales(data, ridge)
    if not strength:
        return Solution(qr.solution, qr.root, None, len(qr.target), qr.rss, 0.0, scales)
    found = solve_ridge(qr, strength**0.5 * scales)
    rss, df = residual_ss(data, found.solution), float(found.meat.trace())
    return Solution(found.solution, found.root, found.meat, df, rss, strength, scales)


def as_estimate(
    data: ModelData,
    options: Options,
    solution: Solution,
    method: Method,
    llf: float | None,
    rows: dict[str, Any] | None = None,
) -> Estimate:
    """With classical errors. `rows` are the fields of `Scores`, unless the loss is squared."""
    assert solution.verification is not None and solution.trace is not None
    is_factorised = solution.root is data.qr.root
    is_least_squares = is_factorised and solution.is_closed_form
    line = Line(solution.coefficients, data.qr.remainder if is_least_squares else None)
    is_shrunk = bool(solution.strength or options.lasso)
    coefficients = Coefficients.of(
        data, line, solution.root, data.y_shift, is_shrunk, solution.sparse
    )
    # A second pass has found the intercept with more digits than undoing the shift leaves.
    if data.qr.origin is not None and data.absorption is None and data.embedding is None:
        if is_factorised:
            coefficients.root[0] = data.qr.origin
        if is_least_squares:
            coefficients.values[0] = data.qr.intercept
    rows = rows or {"line": line, "typical": solution.rss / data.nobs}
    fit = Estimate(
        data,
        method,
        coefficients,
        Covariance("classical", "classical", np.nan, None, np.nan),
        solution.df,
        None if data.weighting == "sampling" else llf,
        solution.verification,
        solution.trace,
        is_exact=not solution.rss,
        shrinkage=shrinkage(data, options, solution.strength),
        find_scores=partial(Scores.of, data, solution.root, **rows),
        route=solution.route,
        mse=solution.rss / data.total_weight,
    )
    variance = solution.rss * (1 / fit.df_resid) if fit.df_resid else np.nan
    fit.covariance = Covariance("classical", "classical", variance, solution.meat, fit.df_resid)
    if options.loss == "squared":
        fit.squares = SumsOfSquares(solution.rss, data.qr.target, data.qr.rss)
    if data.absorption is not None and data.matrix is not None:
        slopes = coefficients.shifted[1:]
        constant = data.y_shift - float(data.shift[1:] @ slopes)
        fit.effects = recover_effects(
            data.dataset, data.absorption, slopes, constant, coefficients.null
        )
    return fit
