"""Tests and intervals from how far the likelihood falls under a constraint."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from formulareg.arrays import Floats, norm
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.inference import linear, wald

_FARTHEST = 1e4  # times Wald's margin, beyond which a limit is taken to be infinite
# So it is where a profile that has risen this far has become this level.
_RISEN, _LEVEL = 1e-2, 1e-6
_NEAREST = 1e-6  # times Wald's margin: a profile that fails even there cannot be followed
_AT_EDGE = 1.05


def require_likelihood(fit: Estimate, member: str) -> None:
    fit.require_no_penalty(member)
    fit.require_llf(member)
    if fit.distribution or fit.mixed:
        fit.require_refits(member)
    elif not fit.is_linear or fit.covariance.is_robust:
        cause = f"{fit.covariance.description} errors" if fit.is_linear else fit.method.label
        raise NotAvailableError(f"{member} is not given with {cause}. Use the default, Wald's.")


def deviance(fit: Estimate, constraints: Floats, values: Floats) -> float:
    """Twice the fall in log-likelihood. The constraints' first columns are the coefficients'."""
    if not len(constraints):
        return 0.0
    if fit.likelihood is not None:
        return fit.likelihood.deviance(constraints, values)
    distances = wald.standardised(fit, constraints, values)[1]
    rss = fit.require_squares("a likelihood ratio").rss
    return fit.data.nobs * math.log1p(float(distances @ distances) / rss) if rss else math.nan


def test(fit: Estimate, statistic: float, count: int, directions: Floats) -> wald.Wald:
    """`directions` are the whitened ones that the hypothesis is about, as far as it has any.

    Under robust errors, the statistic is divided by the variance that those have in excess of the
    likelihood's own, and has the df of Wald's test. That is Rao and Scott's correction.
    """
    errors = fit.covariance
    if small := _as_least_squares(fit):
        rows, df = small
        return wald.Wald.of(df * float(special.expm1(statistic / rows)), count, df)
    if not errors.is_robust or errors.meat is None:
        return wald.Wald.of(statistic, count, math.inf)
    if not len(directions):
        return wald.Wald.of(
            statistic / (errors.scale * errors.meat.diagonal().mean()), count, errors.df
        )
    excess = float(np.mean(linear.errors_of(errors, directions) ** 2))
    df = wald.test(errors, directions, np.zeros(len(directions))).df_denom
    return wald.Wald.of(statistic / excess, count, df)


def _as_least_squares(fit: Estimate) -> tuple[float, float] | None:
    """A fitted σ swells the ratio in a small sample, so the default errors use least squares' law.

    There the ratio is rows·log(1 + count·F / df). These are the rows and df that stand in.
    """
    if fit.covariance.kind != "information" or (own := fit.distribution) is None:
        return None
    rows = own.family.information(own.tally, fit.data.nobs) / own.overfit
    df = max(rows - fit.coefficient_count, 1.0)
    return df + fit.coefficient_count, df


def profile(
    fit: Estimate, place: int, estimate: float, whitened: Floats | None, alpha: float
) -> tuple[float, float]:
    """The values of one parameter that a likelihood-ratio test keeps.

    A parameter with no finite estimate has no whitened row, and `estimate` is far out on its way.
    """
    constraint, errors = np.eye(1, place + 1, place), fit.covariance
    if fit.likelihood is None:
        constraint = np.eye(1, len(fit.spec.names), place)
    unit = abs(estimate) / 20 if whitened is None else norm(whitened)
    critical = -float(special.ndtri(alpha / 2))
    if small := _as_least_squares(fit):
        rows, df = small
        critical = math.sqrt(rows * math.log1p(special.stdtrit(df, alpha / 2) ** 2 / df))
    elif errors.is_robust and errors.meat is not None:
        row = np.ones((1, len(errors.meat))) if whitened is None else whitened[None]
        excess = linear.errors_of(errors, row)[0] / norm(row[0])
        critical = float(excess * linear.critical_t(linear.df_of(errors, row), alpha)[0])
    if fit.likelihood is None:
        unit *= math.sqrt(errors.scale)
    if not (unit > 0 and math.isfinite(critical)):
        return math.nan, math.nan
    unit *= 1.0 if whitened is None else critical

    def end(sign: int) -> float:
        def excess(steps: float) -> float:
            at = np.array([estimate + sign * steps * unit])
            return math.sqrt(deviance(fit, constraint, at) if steps else 0.0) / critical - 1

        if whitened is None and sign * estimate > 0:
            return sign * math.inf
        return estimate + sign * unit * _crossing(excess)

    return end(-1), end(1)


def _crossing(excess: Callable[[float], float]) -> float:
    """Where a function that rises from −1 reaches zero, near 1.

    It is infinite if the function stays below zero for as far as it can be computed.
    """
    from scipy.optimize import brentq

    near, far, last, edge = 0.0, 1.0, -1.0, math.inf
    while not (found := excess(far)) >= 0:
        if math.isnan(found):  # so far out that the likelihood overflows, or has no maximum
            edge = far
        elif far > _FARTHEST or abs(found - last) < _LEVEL * (found + 1 - _RISEN):
            return math.inf
        else:
            near, last = far, found
        if edge < _NEAREST:
            return math.nan
        if edge < _AT_EDGE * near:
            return math.inf
        far = min(1.5 * near, (near + edge) / 2) if near else edge / 2
    try:
        return float(brentq(excess, near, far, xtol=5e-7))
    except ValueError:  # it is NaN somewhere between
        return math.nan
