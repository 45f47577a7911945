"""Errors, t tests and intervals of linear combinations, under the fit's own covariance and df."""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Mask, row_norms
from formulareg.errors import FormulaRegError, check_choice
from formulareg.estimate.parameters import Covariance
from formulareg.inference.covariance.meat import depends_on

_PRODUCT_ROUNDING = 1e-14


class Linearised(NamedTuple):
    """Quantities, each with the whitened row that gives its error."""

    values: Floats
    whitened: Floats
    is_known: Mask  # whether the data determine it

    def estimates(self, covariance: Covariance) -> tuple[Floats, Floats, Floats]:
        """Values, errors and df. NaN where the data cannot tell."""
        whitened = np.where(self.is_known[:, None], self.whitened, 0.0)
        errors = np.where(self.is_known, errors_of(covariance, whitened), np.nan)
        df = np.where(np.isnan(errors), np.nan, df_of(covariance, whitened))
        return np.where(self.is_known, self.values, np.nan), errors, df


def errors_of(covariance: Covariance, whitened: Floats) -> Floats:
    """Standard errors of combinations, given each as a row times the root. NaN if there is none."""
    lengths = row_norms(whitened)
    if covariance.meat is not None and covariance.scale:
        directions = whitened / np.where(lengths > 0, lengths, 1.0)[:, None]
        variances = np.einsum("ij,ij->i", directions @ covariance.meat, directions)
        is_known = (variances > rounding_of(covariance, directions)) | (lengths == 0)
        if covariance.withheld is not None:
            is_known &= ~depends_on(covariance.withheld, directions)
        if covariance.may_lack_df:
            is_known &= ~np.isnan(df_of(covariance, directions))
        lengths *= np.sqrt(np.where(is_known, variances, np.nan))
    return lengths * math.sqrt(covariance.scale)


def covariance_of(covariance: Covariance, whitened: Floats) -> Floats:
    """The covariance matrix of the same combinations, whether or not it can be relied on."""
    weighted = whitened if covariance.meat is None else whitened @ covariance.meat
    matrix = covariance.scale * (weighted @ whitened.T)
    return np.asarray((matrix + matrix.T) / 2)


def rounding_of(covariance: Covariance, directions: Floats) -> Floats:
    """Along each unit direction, the variance that it has even if its own rows show none."""
    assert covariance.meat is not None
    sizes = np.abs(directions) @ np.sqrt(np.abs(covariance.meat.diagonal()))
    rounding = covariance.rounding + _PRODUCT_ROUNDING * sizes**2
    if covariance.borrowed is not None:
        rounding += row_norms(directions @ covariance.borrowed.T) ** 2
    return rounding


def df_of(covariance: Covariance, whitened: Floats) -> Floats:
    """The degrees of freedom of the same combinations. NaN if they have no t distribution."""
    df = np.full(len(whitened), math.nan if covariance.is_weak else float(covariance.df))
    for part in covariance.satterthwaite:
        df = np.minimum(df, part.df(whitened))
    return df


def check_alpha(alpha: float) -> None:
    """Refuse a significance level that is not between 0 and 1."""
    if not (isinstance(alpha, int | float | np.floating) and 0 < alpha < 1):
        raise FormulaRegError(
            f"alpha={alpha!r} must lie between 0 and 1: 0.05 gives 95% intervals.",
            options=["alpha"],
        )


def critical_t(df: Floats, alpha: float) -> Floats:
    """The half-width of each interval, in standard errors."""
    check_alpha(alpha)
    is_shared = len(df) > 1 and (df == df[0]).all()  # the quantile is slow to work out
    some = df[:1] if is_shared else df
    critical = -special.stdtrit(np.where(some > 0, some, np.nan), alpha / 2)
    return np.broadcast_to(critical, df.shape)


def two_sided_p(t: Floats, df: Floats | float) -> Floats:
    """The chance of a t at least this far from zero."""
    return 2 * special.stdtr(df, -np.abs(t))


def tested_against(
    t: Floats, df: Floats, alternative: str, alpha: float
) -> tuple[Floats, Floats, Floats]:
    """p-values, critical values, and what to add to the limits to leave the far one open."""
    check_choice("alternative", alternative, ("two-sided", "greater", "less"))
    check_alpha(alpha)
    if alternative == "two-sided":
        return two_sided_p(t, df), critical_t(df, alpha), np.zeros((2, 1))
    is_greater = alternative == "greater"
    opening = np.array([[0.0], [np.inf]] if is_greater else [[-np.inf], [0.0]])
    return special.stdtr(df, -t if is_greater else t), -special.stdtrit(df, alpha), opening


def check_margin(margin: object) -> None:
    if isinstance(margin, bool) or not (isinstance(margin, Real) and math.isfinite(margin)):
        raise FormulaRegError(f"margin={margin!r} must be a finite number.", options=["margin"])


def t_values(estimates: Floats, errors: Floats) -> Floats:
    """Undefined, not infinite, where a perfect fit leaves no error."""
    return estimates / np.where(errors > 0, errors, np.nan)
