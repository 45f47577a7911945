"""Errors, t tests and intervals of linear combinations, under the fit's own covariance and df."""

import math

import numpy as np
import pandas as pd
from scipy import special

from formulareg.arrays import Floats, row_norms
from formulareg.errors import FormulaRegError
from formulareg.models.fitted import Covariance

MEAT_ROUNDING = 1e-12  # a share of the meat's largest entry that counts as zero


def errors_of(covariance: Covariance, whitened: Floats) -> Floats:
    """Standard errors of combinations, given each as a row times the root."""
    lengths = row_norms(whitened)
    if covariance.meat is not None:
        directions = whitened / np.where(lengths > 0, lengths, 1.0)[:, None]
        variances = np.einsum("ij,ij->i", directions @ covariance.meat, directions)
        rounding = MEAT_ROUNDING * np.abs(covariance.meat).max(initial=0)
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
