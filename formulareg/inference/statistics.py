"""Numbers that describe a whole fit."""

import math
import operator
from functools import partial

import numpy as np
from scipy import special

from formulareg.arrays import EPS
from formulareg.design.sample import Sample
from formulareg.errors import NotAvailableError
from formulareg.estimate import Fit, parameter_count
from formulareg.estimators import absolute
from formulareg.estimators.least_squares import newton_check
from formulareg.estimators.least_squares.solution import line_of
from formulareg.inference import linear, wald
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.residuals import Line

_MOST_MISSES = 1.4  # times as often as an interval claims


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom else math.nan


def _weight_unit(fit: Fit) -> float:
    """Sampling weights have no scale of their own, so they count as if their mean were 1."""
    is_sampled = fit.options.weighting == "sampling"
    return fit.problem.summary.total_weight / fit.problem.nobs if is_sampled else 1.0


def has_likelihood(fit: Fit) -> bool:
    return isinstance(fit.options.loss, str) and fit.options.weighting != "sampling"


def _require_likelihood(fit: Fit, member: str) -> None:
    if not has_likelihood(fit):
        cause = "a custom loss" if fit.options.weighting != "sampling" else "a weighted sample"
        raise NotAvailableError(
            f"{member} needs a likelihood, and {cause} has none. See mse and mae."
        )


def sigma2(fit: Fit) -> float:
    fit.require_squared_loss("sigma2", "See scale, mse and mae.")
    return _ratio(fit.solution.rss / _weight_unit(fit), fit.df_resid)


def sigma2_mle(fit: Fit) -> float:
    fit.require_squared_loss("sigma2_mle", "See scale, mse and mae.")
    return fit.solution.rss / _weight_unit(fit) / fit.problem.nobs


def sigma2_interval(fit: Fit, alpha: float, method: str) -> tuple[float, float]:
    """The values of σ² that a likelihood-ratio test keeps, or the exact χ² interval."""
    fit.require_squared_loss("sigma2_interval()")
    fit.require_no_penalty("sigma2_interval()")
    _require_likelihood(fit, "sigma2_interval()")
    linear.check_alpha(alpha)
    nobs, df = fit.problem.nobs, fit.df_resid
    if not df:
        return math.nan, math.nan
    # With u = σ̂²/σ², the deviance is n(u − 1 − log u): one root on each branch of Lambert's W.
    level = -math.exp(-1 - special.chdtri(1, alpha) / nobs)
    divisors = nobs * -special.lambertw(level, [-1, 0], tol=1e-15).real
    # The likelihood ignores the df that coefficients take, so with many its interval is too low.
    misses = special.chdtrc(df, divisors[0]) + special.chdtr(df, divisors[1])
    if method == "exact" or (method == "auto" and misses > _MOST_MISSES * alpha):
        divisors = special.chdtri(df, [alpha / 2, 1 - alpha / 2])
    ends = fit.solution.rss / divisors
    return float(ends[0]), float(ends[1])


def scale(fit: Fit) -> float:
    if fit.options.loss == "absolute":
        return fit.solution.total_loss / _weight_unit(fit) / fit.problem.nobs
    fit.require_squared_loss("scale")
    return sigma2(fit)


def llf(fit: Fit, member: str = "llf") -> float:
    _require_likelihood(fit, member)
    problem, solution = fit.problem, fit.solution
    if fit.options.loss == "absolute":
        return absolute.log_likelihood(
            problem.nobs, solution.total_loss, scale(fit), problem.log_weights
        )
    return newton_check.log_likelihood(problem.nobs, solution.rss, problem.log_weights)


def aic(fit: Fit) -> float:
    return 2 * (parameter_count(fit.problem, fit.solution) + 1) - 2 * llf(fit, "aic")


def bic(fit: Fit) -> float:
    count = parameter_count(fit.problem, fit.solution) + 1
    return math.log(fit.problem.nobs) * count - 2 * llf(fit, "bic")


def df_model(fit: Fit) -> float:
    return max(fit.solution.df - fit.problem.has_constant, 0)


def total_ss(fit: Fit) -> float:
    """About the mean if the model has a constant, and within any absorbed effects."""
    problem, factorisation = fit.problem, fit.problem.summary.fit
    explained = problem.centred(factorisation.target)
    total = float(explained @ explained) + factorisation.rss
    size = math.hypot(
        *factorisation.target[:1], problem.y_shift * math.sqrt(problem.summary.total_weight)
    )
    return total if factorisation.rss or math.sqrt(total) > 4 * EPS * size else 0.0


def response_sd(fit: Fit) -> float:
    problem, total = fit.problem, total_ss(fit)
    if not problem.has_constant:
        total = max(total - problem.summary.y_sum**2 / problem.summary.total_weight, 0.0)
    return math.sqrt(total / problem.summary.total_weight) or math.nan


def _explained_share(fit: Fit, total: float) -> float:
    problem, factorisation = fit.problem, fit.problem.summary.fit
    if fit.solution.rss != factorisation.rss or fit.effects:
        return 1 - _ratio(fit.solution.rss, total)
    explained = problem.centred(factorisation.target)  # 1 − RSS/TSS would cancel at a small R²
    return _ratio(float(explained @ explained), total)


def rsquared(fit: Fit, member: str = "rsquared") -> float:
    fit.require_squared_loss(member)
    absorption = fit.problem.absorption
    return _explained_share(fit, total_ss(fit) if absorption is None else absorption.total_ss)


def rsquared_adj(fit: Fit) -> float:
    unexplained = 1 - rsquared(fit, "rsquared_adj")
    return 1 - unexplained * _ratio(fit.problem.nobs - fit.problem.has_constant, fit.df_resid)


def rsquared_within(fit: Fit) -> float:
    if not fit.effects:
        raise NotAvailableError(
            "rsquared_within needs absorbed effects: pass absorb=. See rsquared.",
            options=["absorb"],
        )
    return _explained_share(fit, total_ss(fit))


def model_test(fit: Fit, member: str = "fvalue") -> wald.Wald:
    """That every coefficient but the constant is zero, under the fit's own covariance."""
    fit.require_squared_loss(member, "Use test() for a Wald test.")
    fit.require_no_penalty(member)
    problem, target = fit.problem, fit.problem.summary.fit.target
    distances = problem.centred(target)
    if fit.covariance.meat is not None:
        directions = problem.centred(np.eye(len(target)))
        if len(directions) > df_model(fit):
            directions = np.linalg.svd(directions)[2][:-1]
        return wald.test(fit.covariance, directions, directions @ target)
    statistic = _ratio(float(distances @ distances), fit.covariance.scale)
    return wald.Wald.of(statistic, int(df_model(fit)), fit.covariance.df)


def mse(fit: Fit) -> float:
    return fit.solution.rss / fit.problem.summary.total_weight


def mae(fit: Fit) -> float:
    """It takes a pass over the rows, so it is kept."""
    if fit.mae is None:
        problem = fit.problem
        if problem.matrix is not None:
            fit.mae = float(np.average(np.abs(fit.residuals), weights=problem.matrix.rows.weights))
        else:
            task = partial(_absolute_error, line_of(problem, fit.solution))
            total = problem.scan(task, operator.add) if fit.solution.rss else 0.0
            fit.mae = total / problem.summary.total_weight
    return fit.mae


def _absolute_error(line: Line, matrix: Matrix, sample: Sample) -> float:
    return line.absolute_error(matrix)
