"""Numbers that describe a whole fit."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from formulareg.arrays import Floats
from formulareg.design.groups import Design
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import Distribution
from formulareg.inference import aliasing, linear, wald
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.residuals import Line

_MOST_MISSES = 1.4  # times as often as an interval claims
_SEE_SCALE = "See scale, other_params, mse and mae."


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom else math.nan


def _weight_unit(fit: Estimate) -> float:
    """Sampling weights have no scale of their own, so they count as if their mean were 1."""
    return fit.data.total_weight / fit.data.nobs if fit.data.weighting == "sampling" else 1.0


def _averaged(measure: Callable[[Estimate], float], fit: Estimate) -> float:
    return float(np.mean([measure(own) for own in fit.imputations]))


def sigma2(fit: Estimate) -> float:
    if fit.imputations:
        return _averaged(sigma2, fit)
    if fit.mixed is not None:
        if not fit.mixed.has_one_sigma:
            raise NotAvailableError("σ² differs from row to row in this fit. See other_params.")
        return float(fit.mixed.sigma2.value)
    return _ratio(_rss(fit, "sigma2", _SEE_SCALE) / _weight_unit(fit), fit.df_resid)


def _rss(fit: Estimate, member: str, *remedy: str) -> float:
    """A fit by instruments has one, although it is not the least that its columns allow."""
    if fit.covariance.identification is not None:
        return mse(fit) * fit.data.total_weight
    return fit.require_squares(member, *remedy).rss


def penalised_rss(fit: Estimate, member: str) -> float:
    """With ridge's penalty, if there is one."""
    shrunk = fit.shrinkage.scales * fit.coefficients.shifted if fit.shrinkage else 0.0
    return fit.require_squares(member).rss + fit.ridge * float(np.sum(shrunk**2))


def sigma2_mle(fit: Estimate) -> float:
    if fit.mixed is not None:
        if fit.mixed.is_reml:
            raise NotAvailableError("sigma2_mle needs reml=False. See sigma2.", options=["reml"])
        return sigma2(fit)
    if fit.distribution is not None and (sigma := fit.distribution.sigma) is not None:
        return sigma**2
    return fit.require_squares("sigma2_mle", _SEE_SCALE).rss / _weight_unit(fit) / fit.data.nobs


def sigma2_interval(fit: Estimate, alpha: float, method: str) -> tuple[float, float]:
    """The values of σ² that a likelihood-ratio test keeps, or the exact χ² interval."""
    squares = fit.require_squares("sigma2_interval()", "See other_params.")
    fit.require_no_penalty("sigma2_interval()")
    fit.require_llf("sigma2_interval()")
    linear.check_alpha(alpha)
    nobs, df = fit.data.nobs, fit.df_resid
    if not df:
        return math.nan, math.nan
    # With u = σ̂²/σ², the deviance is n(u − 1 − log u): one root on each branch of Lambert's W.
    level = -math.exp(-1 - special.chdtri(1, alpha) / nobs)
    divisors = nobs * -special.lambertw(level, [-1, 0], tol=1e-15).real
    # The likelihood ignores the df that coefficients take, so with many its interval is too low.
    misses = special.chdtrc(df, divisors[0]) + special.chdtr(df, divisors[1])
    if method == "exact" or (method == "auto" and misses > _MOST_MISSES * alpha):
        divisors = special.chdtri(df, [alpha / 2, 1 - alpha / 2])
    ends = squares.rss / divisors
    return float(ends[0]), float(ends[1])


def scale(fit: Estimate) -> float:
    if fit.scale is not None:
        return fit.scale
    if fit.each[0].mixed is None:
        _rss(fit.each[0], "scale", "See other_params, mse and mae.")
    return sigma2(fit)


def aic(fit: Estimate) -> float:
    return 2 * fit.parameter_count - 2 * fit.require_llf("aic")


def bic(fit: Estimate) -> float:
    return math.log(fit.data.nobs) * fit.parameter_count - 2 * fit.require_llf("bic")


def tuned_mse(fit: Estimate) -> float | None:
    """The error in the folds that chose λ, where leaving out one row is no guide or not known."""
    path = fit.shrinkage.path if fit.shrinkage and fit.shrinkage.chosen_by else None
    is_by_row = fit.is_linear and not fit.data.roles.cluster
    return None if path is None or is_by_row else float(path.errors.min())


def df_model(fit: Estimate) -> float:
    return max(fit.rank - fit.data.has_constant, 0)


def _explained_share(fit: Estimate, member: str, total: float) -> float:
    rss, squares = _rss(fit, member), fit.squares
    if squares is None or rss != squares.least or fit.effects:
        return 1 - _ratio(rss, total)
    explained = fit.data.centred(squares.target)  # 1 − RSS/TSS would cancel at a small R²
    return _ratio(float(explained @ explained), total)


def rsquared(fit: Estimate, member: str = "rsquared") -> float:
    """Imputations are averaged on Fisher's scale for the correlation, if they all have one."""
    if fit.imputations:
        shares = np.array([rsquared(own, member) for own in fit.imputations])
        if shares.min() < 0:  # as it can be with instruments
            return float(shares.mean())
        return math.tanh(np.arctanh(shares**0.5).mean()) ** 2
    return _explained_share(fit, member, (fit.data.absorption or fit.data).total_ss)


def rsquared_adj(fit: Estimate) -> float:
    unexplained = 1 - rsquared(fit, "rsquared_adj")
    return 1 - unexplained * _ratio(fit.data.nobs - fit.data.has_constant, fit.df_resid)


def rsquared_within(fit: Estimate) -> float:
    if fit.imputations:
        return _averaged(rsquared_within, fit)
    if not fit.effects:
        raise NotAvailableError(
            "rsquared_within needs absorbed effects: pass absorb=. See rsquared.",
            options=["absorb"],
        )
    return _explained_share(fit, "rsquared_within", fit.data.total_ss)


def _off_constant(data: ModelData) -> Floats:
    """Orthonormal rows on Q for all but the constant. A spare row of rounding would test it too."""
    rows = data.centred(np.eye(len(data.factor)))
    has_spare = data.has_constant and len(rows) == len(data.factor)
    return np.linalg.svd(rows)[2][:-1] if has_spare else rows


def model_test(fit: Estimate, member: str = "fvalue") -> wald.Wald:
    """That every coefficient but the constant is zero, under the fit's own covariance."""
    data = fit.data
    if fit.describes_mean and not fit.squares:
        fit.require_no_penalty(member)
        slopes = _off_constant(data) @ data.factor @ data.shifted(np.eye(len(fit.spec.names)))
        slopes = aliasing.estimable_part(fit, slopes)
        found = wald.test(fit.covariance, *wald.standardised(fit, slopes))
        return wald.if_whole(found, int(df_model(fit)))
    target = fit.require_squares(member, "Use test() for a Wald test.").target
    fit.require_no_penalty(member)
    if fit.covariance.meat is not None:
        directions = _off_constant(data)
        return wald.test(fit.covariance, directions, directions @ target)
    distances = data.centred(target)
    statistic = _ratio(float(distances @ distances), fit.covariance.scale)
    return wald.Wald.of(statistic, int(df_model(fit)), fit.covariance.df)


def mse(fit: Estimate) -> float:
    return _mean_errors(fit)[0] if fit.mse is None else fit.mse


def mae(fit: Estimate) -> float:
    return _mean_errors(fit)[1] if fit.mae is None else fit.mae


def _mean_errors(fit: Estimate) -> tuple[float, float]:
    """They take a pass over the rows, so they are kept."""
    data = fit.data
    if fit.imputations:
        return _averaged(mse, fit), _averaged(mae, fit)
    if fit.distribution is not None:
        fit.distribution.family.require_exact("a mean error")
    if data.matrix is not None:
        totals = _totals(fit.residuals, data.matrix)
    elif fit.is_exact:
        totals = np.zeros(2)
    else:
        parts = {name: Design(part.spec, part.raw_shift) for name, part in data.parts.items()}
        effects = partial(fit.mixed.group_effects, parts) if fit.mixed else None
        task = partial(_chunk_totals, fit.distribution, effects, fit.coefficients.line)
        totals = data.scan(task, np.add)
    squared, absolute = (totals / data.total_weight).tolist()
    fit.mse, fit.mae = squared if fit.mse is None else fit.mse, absolute
    return fit.mse, fit.mae


def _totals(residuals: Floats, matrix: Matrix) -> Floats:
    sizes = np.abs(residuals)
    weighted = sizes if matrix.rows.weights is None else sizes * matrix.rows.weights
    return np.array([weighted @ sizes, weighted.sum()])


def _chunk_totals(
    distribution: Distribution | None,
    effects: Callable[[Sample], Floats] | None,
    line: Line,
    matrix: Matrix,
    sample: Sample,
) -> Floats:
    if distribution is None:
        return _totals(line.residuals(matrix) - (effects(sample) if effects else 0.0), matrix)
    observed = distribution.family.observed(sample.used(sample.outcome))
    return _totals(observed - distribution.fitted(line, matrix, sample), matrix)
