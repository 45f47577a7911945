"""Linear combinations of the coefficients, under the fit's own covariance and df."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import solve_triangular

from formulareg.arrays import Floats, Mask, row_norms
from formulareg.errors import FormulaRegError
from formulareg.models.fitted import Covariance, Fit

_RANK_TOLERANCE = 1e-12
_INDEPENDENT = 1e-6  # constraints this far apart need no SVD to tell their rank


def errors_of(covariance: Covariance, whitened: Floats) -> Floats:
    """Standard errors of combinations, given each as a row times the root."""
    lengths = row_norms(whitened)
    if covariance.meat is not None:
        directions = whitened / np.where(lengths > 0, lengths, 1.0)[:, None]
        variances = np.einsum("ij,ij->i", directions @ covariance.meat, directions)
        rounding = _RANK_TOLERANCE * np.abs(covariance.meat).max(initial=0)
        lengths *= np.sqrt(np.where(variances > -rounding, np.abs(variances), np.nan))
    return lengths * math.sqrt(covariance.scale)


def check_alpha(alpha: float) -> None:
    """Refuse a significance level that is not between 0 and 1."""
    if not (isinstance(alpha, int | float | np.floating) and 0 < alpha < 1):
        raise FormulaRegError(
            f"alpha={alpha!r} must lie between 0 and 1: 0.05 gives 95% intervals."
        )


def critical_t(df: float, alpha: float) -> float:
    """The half-width of an interval, in standard errors."""
    check_alpha(alpha)
    return -float(special.stdtrit(df, alpha / 2)) if df else math.nan


def two_sided_p(t: Floats, df: float) -> Floats:
    """The chance of a t at least this far from zero."""
    return 2 * special.stdtr(df, -np.abs(t))


def t_values(estimates: Floats, errors: Floats) -> Floats:
    """Undefined, not infinite, where a perfect fit leaves no error."""
    return estimates / np.where(errors > 0, errors, np.nan)


def interval_table(
    estimates: Floats, errors: Floats, critical: float, index: pd.Index
) -> pd.DataFrame:
    """Each estimate, with an interval of `critical` standard errors to either side."""
    margin = critical * errors
    values = np.array([estimates, errors, estimates - margin, estimates + margin]).T
    return pd.DataFrame(values, index, ["estimate", "se", "lower", "upper"], copy=False)


def column_sizes(fit: Fit) -> Floats:
    """The root mean square of each shifted column."""
    sizes = row_norms(fit.problem.factor.T) / math.sqrt(fit.problem.summary.total_weight)
    if fit.effects:  # the effects may have taken all of a column
        sizes = np.maximum(sizes, fit.problem.absorption.sizes)  # type: ignore[union-attr]
    return sizes


def is_estimable(fit: Fit, leaks: Floats) -> Mask:
    """Given shifted rows times the null vectors: which rows obey every dependency in the design."""
    slack = 1e-5 * column_sizes(fit) + 1e-12 * np.abs(fit.problem.shift)
    return np.asarray((np.abs(leaks) <= slack @ np.abs(fit.estimate.null)).all(axis=1))


def natural_null(fit: Fit) -> Floats:
    """The dependencies among the columns as they are, with rounding noise set to zero."""
    shift, sizes, null = fit.problem.shift, column_sizes(fit), fit.estimate.null.copy()
    parts = np.abs(null) * sizes[:, None]
    null[(parts < 1e-7 * parts.max(axis=0)) & (parts > 0)] = 0.0
    null[fit.estimate.aliased, np.arange(null.shape[1])] = 1.0
    if shift.any():
        null[0] -= shift @ null
        noise = (1e-7 * sizes + 1e-12 * np.abs(shift))[1:] @ np.abs(null[1:])
        null[0, np.abs(null[0]) <= noise] = 0.0
    return null


@dataclass(frozen=True)
class Wald:
    """A test of linear constraints: F on `df_num` and `df_denom` degrees of freedom."""

    fvalue: float
    pvalue: float
    df_num: int
    df_denom: float

    @classmethod
    def of(cls, statistic: float, count: int, df: float) -> "Wald":
        """From the χ² form of the statistic, for `count` constraints."""
        fvalue = statistic / count if count else math.nan
        return cls(fvalue, float(special.fdtrc(count, df, fvalue)), count, df)

    F = property(lambda self: self.fvalue)
    p = property(lambda self: self.pvalue)

    def __str__(self) -> str:
        return f"F({self.df_num}, {self.df_denom:g}) = {self.fvalue:.4g}, p = {self.pvalue:.3g}"


def standardised(
    fit: Fit, constraints: Floats, values: Floats | float = 0.0
) -> tuple[Floats, Floats]:
    """Independent constraints as orthonormal directions, and how far the fit is along each."""
    whitened = constraints @ fit.estimate.natural_root
    gaps = constraints @ fit.estimate.coefficients - values
    if not np.isfinite(whitened).all():  # a loss with no curvature leaves no covariance
        return whitened, np.full(len(gaps), np.nan)
    lengths = row_norms(whitened)
    lengths[lengths == 0] = 1.0
    whitened, gaps = whitened / lengths[:, None], gaps / lengths
    directions, triangle = np.linalg.qr(whitened.T)
    if len(triangle) == len(gaps) and np.abs(triangle.diagonal()).min() > _INDEPENDENT:
        return directions.T, solve_triangular(triangle, gaps, trans="T", check_finite=False)
    left, singular, right = np.linalg.svd(whitened, full_matrices=False)
    rank = int(np.count_nonzero(singular > _RANK_TOLERANCE))
    return right[:rank], gaps @ left[:, :rank] / singular[:rank]


def wald_statistic(covariance: Covariance, directions: Floats | None, distances: Floats) -> float:
    """NaN if the covariance cannot support the test, as with fewer clusters than constraints."""
    if not covariance.scale > 0:
        return math.nan
    if covariance.meat is None or not len(distances):
        return float(distances @ distances) / covariance.scale
    assert directions is not None
    spread = directions @ covariance.meat @ directions.T
    if not np.isfinite(spread).all():
        return math.nan
    values, vectors = np.linalg.eigh(spread)
    if values[0] <= _RANK_TOLERANCE * np.abs(covariance.meat).max():
        return math.nan
    return float(np.sum((distances @ vectors) ** 2 / values)) / covariance.scale
