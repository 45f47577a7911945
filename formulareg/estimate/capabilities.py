"""What only some fits have."""

from dataclasses import dataclass
from typing import Protocol

from formulareg.arrays import Floats


@dataclass(frozen=True)
class SumsOfSquares:
    """Of a fit under squared loss."""

    rss: float
    target: Floats  # the response on an orthonormal basis of the columns, taken in their order
    least: float  # the least RSS that the columns allow, which a penalty stays above


@dataclass(frozen=True)
class PenaltyPath:
    """Effective df, cross-validated error and coefficients, at each of a grid of strengths."""

    strengths: Floats
    df: Floats
    errors: Floats
    coefficients: Floats  # strengths × p
    best: float
    limit: str | None  # "none" or "all" if the error falls all the way to no or total shrinkage
    folds: int = 0  # none is leave-one-out. A file keeps this only in `Shrinkage.chosen_by`.


@dataclass
class Shrinkage:
    """A penalty: ridge's ½·strength·Σ (scale·coefficient)², the lasso's, or a user's own."""

    strength: float
    scales: Floats
    chosen_by: str = ""  # the kind of cross-validation, if any
    is_custom: bool = False
    path: PenaltyPath | None = None  # along the lasso's strength if there is one
    lasso: float = 0.0


class Likelihood(Protocol):
    def deviance(self, constraints: Floats, values: Floats) -> float:
        """Twice what the log-likelihood loses under constraints·parameters = values.

        The parameters are the coefficients, and then those of `Distribution`, as they are reported.
        Columns that are left off the end are zero. A constraint is on one of those parts alone.
        """


class MixedLikelihood(Likelihood, Protocol):
    def limits(self, place: int, alpha: float) -> tuple[float, float]:
        """The profile-likelihood interval of one of the variance components."""
