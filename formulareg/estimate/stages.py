"""What a fit by instruments knows: its two stages, and how well they identify it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from formulareg.arrays import Floats, Ints


@dataclass(frozen=True)
class Stages:
    """Bases are orthonormal columns, in the coordinates of the joint design's Q."""

    endogenous: Ints  # columns of the joint design
    excluded: Ints  # the instruments that add something to the exogenous columns
    exogenous_basis: Floats
    excluded_basis: Floats  # what the instruments add
    fitted_basis: Floats  # the part of that which the first stage uses


class Test(NamedTuple):
    """F, or χ² if `df_denom` is infinite."""

    statistic: float
    df: int
    df_denom: float
    p: float


@dataclass(frozen=True)
class ReducedForm:
    """One endogenous column x, and the residual u, on the exogenous and the excluded bases.

    If x's coefficient is δ more than its estimate, the instruments' moments are u − δ·x, and have
    the covariance forms[0] + δ·forms[1] + δ²·forms[2].
    """

    u: Floats  # this and x are on the excluded basis alone
    x: Floats
    forms: Floats
    factor: float  # for the F statistic
    df: float


@dataclass(frozen=True)
class Relevance:
    """The first stage, under the fit's own kind of errors. Tests are by their names."""

    coefficients: dict[tuple[str, str], tuple[float, float, float]]  # estimate, error and p
    strengths: dict[str, Test]  # by endogenous column; conditional, if there are several
    least: float  # of those and of the effective F
    needed: float  # for Wald's tests to keep their level
    reduced: ReducedForm | None  # if it is needed, and there is one endogenous column

    @property
    def is_weak(self) -> bool:
        return not self.least >= self.needed


@dataclass
class Identification:
    """Each part takes passes over the rows, so it is found when it is first wanted."""

    find_relevance: Callable[[], Relevance]
    find_tests: Callable[[], dict[str, Test]]

    @cached_property
    def relevance(self) -> Relevance:
        return self.find_relevance()

    @cached_property
    def tests(self) -> dict[str, Test]:
        """Of over-identification, if there are instruments to spare, and of endogeneity."""
        return self.find_tests()
