"""The coefficients, and their covariance as a root and a meat.

A combination of coefficients, as a row times the root, is "whitened". Tests and intervals need
only such rows, so they keep their digits however the columns are scaled or correlated.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.design.model_data import ModelData
from formulareg.estimate.stages import Identification
from formulareg.numerics.residuals import Line

MODEL_BASED = ("classical", "information", "KR", "none")  # the kinds of error that need no sandwich


@dataclass(frozen=True)
class Coefficients:
    """On the design's columns. Aliased columns hold zeros.

    `shifted` and `shifted_root` are for rows less the data's shift, which keeps digits when a
    column has a large offset. With absorbed effects, the intercept is their unreported average.
    """

    values: Floats
    root: Floats
    shifted: Floats
    shifted_root: Floats
    constant: float  # added to a shifted row's product with `shifted`
    line: Line  # this and `working_root` are for the working columns
    working_root: Floats
    aliased: Ints
    null: Floats  # p × aliased, for shifted rows
    # Columns like those of `null`, along which the likelihood rises without end.
    unbounded: Floats

    @property
    def undetermined(self) -> Floats:
        """Every direction that the data leave open."""
        return np.hstack([self.null, self.unbounded]) if self.unbounded.size else self.null

    @classmethod
    def of(
        cls,
        data: ModelData,
        line: Line,
        root: Floats,
        constant: float,
        is_shrunk: bool,
        shifted: Floats | None = None,
    ) -> "Coefficients":
        """From those of the working columns. Shrinkage estimates every column: none is aliased."""
        shifted = data.embed(line.coefficients) if shifted is None else shifted
        shifted_root = data.embed(root)
        if data.absorption is not None:
            means = data.absorption.means
            shifted, shifted_root = shifted.copy(), shifted_root.copy()
            shifted[0] = means[-1] - means[:-1] @ shifted[1:]
            shifted_root[0] -= means[:-1] @ shifted_root[1:]
        aliased, null = data.qr.aliased, data.qr.null
        if is_shrunk:
            aliased, null = aliased[:0], np.empty((len(shifted), 0))
        natural = data.unshifted(shifted, constant), data.unshifted(shifted_root)
        return cls(
            *natural, shifted, shifted_root, constant, line, root, aliased, null, null[:, :0]
        )


def df_for_bias(residual_df: float, rank: float, count: int = 1) -> float:
    """Those on which a 5% test from a maximum-likelihood σ equals least squares' exact one.

    To first order, `count` constraints' critical F on ν df is 1 + excess / ν times the χ² test's.
    """
    excess = (special.chdtri(count, 0.05) - count + 2) / 2
    return float(residual_df / (1 + rank / excess))


class OwnDf(Protocol):
    """Degrees of freedom that differ from one combination of coefficients to another."""

    def df(self, whitened: Floats) -> Floats:
        """For each row."""

    def joint(self, axes: Floats, most: float, distances: Floats) -> tuple[float, float]:
        """For orthonormal rows: a factor for their F statistic, and its denominator's df."""


@dataclass(frozen=True)
class Covariance:
    """It is scale·root·meat·rootᵀ, and a meat of None is the identity."""

    kind: str  # such as "classical", "HC1", "jackknife" or "NeweyWest"
    description: str
    scale: float
    meat: Floats | None
    df: float  # of the t and F distributions, or the most that a combination can have
    satterthwaite: tuple[OwnDf, ...] = ()  # a combination has their least df
    withheld: Floats | None = None  # a combination with weight on one of these rows has no error
    borrowed: Floats | None = None  # a root of the meat's part that no row of its own showed
    rounding: float = 0.0  # an entry of the meat that counts as zero
    cautions: tuple[str, ...] = ()
    lags: int | None = None  # how far apart the rows may be whose correlation it allows for
    is_erratic: bool = False  # whether a few rows can sway it, as they do a heavy-tailed family's
    may_lack_df: bool = False  # whether a combination's df can be NaN, which leaves it no error
    df_name: str = "Satterthwaite's"  # of those in `satterthwaite`
    identification: Identification | None = None  # by instruments, as these errors judge it

    def df_for(self, count: int) -> float:
        """`df` for several constraints. Those that make up for a biased σ are then more."""
        if self.kind != "information" or count < 2:
            return self.df
        # The gain is least if the fit has no coefficients but those that are tested.
        return self.df * df_for_bias(1, count, count) / df_for_bias(1, count)

    @property
    def is_weak(self) -> bool:
        """Whether instruments are too weak for t and F tests to keep their level."""
        return self.identification is not None and self.identification.relevance.is_weak

    @property
    def is_robust(self) -> bool:
        """Whether it holds although the model is wrong about the outcome's spread."""
        return self.kind not in MODEL_BASED

    @property
    def is_model_based(self) -> bool:
        """Whether the scores are taken to vary as the model says, as a likelihood ratio does."""
        return not self.is_robust or self.kind == "kernel"

    @property
    def has_own_df(self) -> bool:
        """Whether each combination of coefficients has degrees of freedom of its own."""
        return self.kind in ("jackknife", "sandwich", "CR2") or bool(self.satterthwaite)
