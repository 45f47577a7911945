"""Wald tests of linear constraints, under the fit's own covariance and df."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from formulareg.arrays import Floats, row_norms
from formulareg.estimate import Estimate
from formulareg.estimate.parameters import Covariance
from formulareg.inference import linear
from formulareg.inference.anderson_rubin import AndersonRubin

_RANK_TOLERANCE = 1e-12
_INDEPENDENT = 1e-6  # constraints this far apart need no SVD to tell their rank


@dataclass(frozen=True)
class Wald:
    """A test of linear constraints: F on `df_num` and `df_denom` degrees of freedom.

    Where `df_denom` is infinite it is a χ² test, of `chi2` on `df_num` degrees of freedom.
    """

    fvalue: float
    pvalue: float
    df_num: int
    df_denom: float

    @classmethod
    def of(cls, statistic: float, count: int, df: float) -> "Wald":
        """From the χ² form of the statistic, for `count` constraints."""
        fvalue = statistic / count if count else math.nan
        p = special.chdtrc(count, statistic) if math.isinf(df) else special.fdtrc(count, df, fvalue)
        return cls(fvalue, float(p) if count else math.nan, count, df)

    F = property(lambda self: self.fvalue)
    p = property(lambda self: self.pvalue)
    chi2 = property(lambda self: self.fvalue * self.df_num)

    def __str__(self) -> str:
        if math.isinf(self.df_denom):
            return f"chi2({self.df_num}) = {self.chi2:.4g}, p = {self.pvalue:.3g}"
        df = round(self.df_denom, 1)
        return f"F({self.df_num}, {df:g}) = {self.fvalue:.4g}, p = {self.pvalue:.3g}"


def standardised(
    fit: Estimate, constraints: Floats, values: Floats | float = 0.0
) -> tuple[Floats, Floats]:
    """Independent constraints as orthonormal directions, and how far the fit is along each."""
    whitened = constraints @ fit.coefficients.root
    gaps = constraints @ fit.coefficients.values - values
    if not np.isfinite(whitened).all():  # a loss with no curvature leaves no covariance
        return whitened, np.full(len(gaps), np.nan)
    lengths = row_norms(whitened)
    lengths[lengths == 0] = 1.0
    whitened, gaps = whitened / lengths[:, None], gaps / lengths
    if len(gaps) < 2 and whitened.any(axis=1).all():
        return whitened, gaps
    directions, triangle = np.linalg.qr(whitened.T)
    if len(triangle) == len(gaps) and np.abs(triangle.diagonal()).min() > _INDEPENDENT:
        return directions.T, solve_triangular(triangle, gaps, trans="T", check_finite=False)
    left, singular, right = np.linalg.svd(whitened, full_matrices=False)
    rank = int(np.count_nonzero(singular > _RANK_TOLERANCE))
    return right[:rank], gaps @ left[:, :rank] / singular[:rank]


def test(covariance: Covariance, directions: Floats | None, distances: Floats) -> Wald:
    """NaN if the covariance cannot support the test, as with fewer clusters than constraints."""
    df = covariance.df_for(count := len(distances))
    if not covariance.scale > 0:
        return Wald.of(math.nan, count, df)
    if covariance.is_weak and count:
        return _with_weak_instruments(covariance, directions, distances)
    if covariance.meat is None or not count:
        return Wald.of(float(distances @ distances) / covariance.scale, count, df)
    assert directions is not None
    spread = directions @ covariance.meat @ directions.T
    if not np.isfinite(spread).all():
        return Wald.of(math.nan, count, df)
    vectors = np.linalg.eigh(spread)[1].T
    axes = vectors @ directions
    statistic = float(np.sum((vectors @ distances / linear.errors_of(covariance, axes)) ** 2))
    factor, df = (
        (1.0, df) if math.isnan(statistic) else joint(covariance, axes, vectors @ distances)
    )
    return Wald.of(factor * statistic, count, df)


def _with_weak_instruments(
    covariance: Covariance, directions: Floats | None, distances: Floats
) -> Wald:
    """One constraint gets Anderson and Rubin's p, with the F that would give it."""
    robust = AndersonRubin.of(covariance)
    if robust is None or directions is None or len(distances) > 1:
        return Wald.of(math.nan, len(distances), math.nan)
    p, df = float(robust.p(directions, -distances)[0]), robust.form.df
    return Wald(float(special.stdtrit(df, p / 2) ** 2), p, 1, df)


def joint(covariance: Covariance, axes: Floats, distances: Floats) -> tuple[float, float]:
    """For orthonormal rows: a factor for their F statistic, and its denominator's df."""
    most = covariance.df_for(len(axes))
    found = [part.joint(axes, most, distances) for part in covariance.satterthwaite]
    return found[int(np.argmin([df for _, df in found]))] if found else (1.0, most)


def if_whole(found: Wald, count: int) -> Wald:
    """Wald's test cannot see a level with no finite estimate, which is the most extreme of all."""
    return found if found.df_num >= count else Wald.of(math.nan, count, math.nan)
