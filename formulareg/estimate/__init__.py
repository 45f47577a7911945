"""What an estimator returns: all that inference, diagnostics, pages and files know of a fit.

Every fit has the fields up to `is_exact`. The rest are capabilities, which a fit may lack. A member
that needs one asks through a `require_` method, so that nothing falls back to least squares.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from formulareg.arrays import Floats, norm, row_norms
from formulareg.design.absorbed import AbsorbedEffect
from formulareg.design.dataset import Dataset, changed_since_fit
from formulareg.design.model_data import ModelData
from formulareg.design.spec import Spec
from formulareg.errors import NotAvailableError
from formulareg.estimate.capabilities import Likelihood, PenaltyPath, Shrinkage, SumsOfSquares
from formulareg.estimate.distribution import Distribution
from formulareg.estimate.mixed import Mixed
from formulareg.estimate.parameters import Coefficients, Covariance
from formulareg.estimate.scores import Scores
from formulareg.estimate.stages import Stages
from formulareg.estimate.words import Method, Verification
from formulareg.numerics.solvers.base import Trace

_SAME_LENGTH, _ROUNDING = 1e-6, 1e-7


class Refits(Protocol):
    """Other fits of a model whose rows are at hand. They do not warn, unless they say so."""

    @property
    def loss(self) -> object:
        """What is summed over the rows, to tell whether two fits minimise the same thing."""

    def refit(self, dataset: Dataset) -> "Estimate":
        """The same model on other rows."""

    def afresh(self, dataset: Dataset) -> "Estimate":
        """The same, as `fit` would give it: any penalty is tuned again, and it may warn."""

    def retrain(self, dataset: Dataset) -> "Estimate":
        """As `afresh`, but for predictions, so with no robust errors."""

    def steps(self, solver: Any, count: int) -> tuple[Floats, list[int]]:
        """A solver's first points as working coefficients, and the number of each one's step."""

    def by_maximum_likelihood(self) -> "Estimate":
        """The same model and rows, without REML."""

    def least_squares(self, dataset: Dataset) -> "Estimate":
        """The same formula by plain least squares, with the default errors for these roles."""

    def without_penalty(self, data: ModelData) -> "Estimate":
        """The same rows, with classical errors and no penalty."""

    def resistant(self, data: ModelData) -> "Estimate":
        """A fit of the same quantity that wild rows barely move, or NotAvailableError."""

    def path(self) -> PenaltyPath:
        """The fits at other strengths."""


@dataclass
class Estimate:
    data: ModelData
    method: Method
    coefficients: Coefficients
    covariance: Covariance
    rank: float  # of the coefficients, or under a penalty their effective number
    llf: float | None
    verification: Verification
    trace: Trace
    is_exact: bool = False  # whether the fit passes through every row

    squares: SumsOfSquares | None = None
    is_linear: bool = False  # in the outcome, which gives leverages and a quadratic objective
    quantile: float | None = None  # of the outcome, if that is what the coefficients describe
    scale: float | None = None  # of the Laplace distribution
    distribution: Distribution | None = None
    mixed: Mixed | None = None
    shrinkage: Shrinkage | None = None
    effects: tuple[AbsorbedEffect, ...] = ()
    imputations: tuple["Estimate", ...] = ()  # the fits that this one pools

    # A saved model has none of these five.
    stages: Stages | None = None
    refits: Refits | None = None
    likelihood: Likelihood | None = None
    find_scores: Callable[[], Scores] | None = None
    route: Floats | None = None  # the trace's points as working coefficients, one to a row

    # Where these take a pass over the rows, they are set when they are first wanted.
    mse: float | None = None
    mae: float | None = None
    leverages: Floats | None = None
    smearing: float | None = None

    @property
    def spec(self) -> Spec:
        return self.data.spec

    @property
    def each(self) -> tuple["Estimate", ...]:
        """The fits that it pools, or else itself."""
        return self.imputations or (self,)

    @property
    def describes_mean(self) -> bool:
        """Whether the coefficients are those of the outcome's mean, or of its distribution."""
        first = self.each[0]
        return bool(
            first.squares or first.distribution or first.mixed or first.covariance.identification
        )

    @property
    def off_median(self) -> float | None:
        """The quantile, unless it is the median."""
        return None if self.quantile == 0.5 else self.quantile

    @property
    def shown(self) -> slice:
        """The columns that are reported."""
        return slice(1 if self.effects else 0, None)

    @property
    def names(self) -> list[str]:
        return self.spec.names[self.shown]

    @property
    def absorbed_levels(self) -> dict[str, np.ndarray]:
        return {effect.name: effect.levels for effect in self.effects}

    @property
    def coefficient_count(self) -> float:
        """Coefficients and absorbed effects, which hold the intercept's place between them."""
        absorption = self.data.absorption
        return self.rank + (absorption.rank - 1 if absorption else 0)

    @property
    def parameter_count(self) -> float:
        """With the parameters that are not coefficients, such as σ."""
        others = self.distribution or self.each[0].mixed
        return self.coefficient_count + (others.count if others else 1)

    @property
    def df_resid(self) -> float:
        return max(self.data.nobs - self.coefficient_count, 0)

    @property
    def is_penalised(self) -> bool:
        return self.shrinkage is not None

    @property
    def ridge(self) -> float:
        return self.shrinkage.strength if self.shrinkage else 0.0

    @property
    def lasso(self) -> float:
        return self.shrinkage.lasso if self.shrinkage else 0.0

    @property
    def strengths(self) -> dict[str, float]:
        """By the option that gave each. The path is along the first."""
        return {n: own for n, own in [("lasso", self.lasso), ("ridge", self.ridge)] if own}

    @property
    def has_errors(self) -> bool:
        """Whether the method has standard errors at all."""
        return self.covariance.kind != "none"

    @cached_property
    def kept(self) -> dict[object, Any]:
        """What diagnostics have worked out from the rows, and will want again."""
        return {}

    @cached_property
    def scores(self) -> Scores:
        if self.find_scores is None:
            self.data.dataset.whole()
            raise NotAvailableError(
                f"the rows have no scores of their own under {self.method.label}."
            )
        return self.find_scores()

    @cached_property
    def residuals(self) -> Floats:
        """On the rows that a plot can show: all of them, or a stream's random sample."""
        matrix, sample = self.data.visible
        if self.distribution is not None:
            return (
                self.distribution.family.observed(sample.used(sample.outcome)) - self.fitted_values
            )
        if self.is_exact:
            return np.zeros(matrix.rows.count)
        residuals = self.coefficients.line.residuals(matrix)
        if self.mixed is not None:
            return residuals - self.mixed.group_effects(self.data.parts, sample)
        if self.data.matrix is not None and self.mse is not None:
            self._check_unchanged(residuals, math.sqrt(self.mse * self.data.total_weight))
        return residuals

    def _check_unchanged(self, residuals: Floats, length: float) -> None:
        """The fit's sum of squares shows whether a single value has been overwritten since."""
        weights = self.data.whole()[1].weights
        terms = row_norms(self.data.qr.factor.T) @ np.abs(self.coefficients.line.coefficients)
        found = norm(residuals if weights is None else residuals * np.sqrt(weights))
        if abs(found - length) > _SAME_LENGTH * length + _ROUNDING * terms:
            raise changed_since_fit()

    @cached_property
    def fitted_values(self) -> Floats:
        """On the same rows as `residuals`."""
        matrix, sample = self.data.visible
        if self.distribution is not None:
            return self.distribution.fitted(self.coefficients.line, matrix, sample)
        return sample.used(sample.outcome) - self.residuals

    @cached_property
    def quantile_residuals(self) -> Floats:
        """On the same rows. They are standard normal if the family is right."""
        if self.distribution is None:
            raise NotAvailableError(
                f"quantile_resid needs a family, and is not given for {self.method.label}. See "
                "resid and influence()."
            )
        return self.distribution.quantile_residuals(self.coefficients.line, *self.data.visible)

    def path(self) -> PenaltyPath:
        """It takes a pass over the rows, so it is kept."""
        if not (self.shrinkage and self.squares) or self.shrinkage.is_custom:
            raise NotAvailableError(
                'path needs ridge or lasso with squared loss alone: pass ridge="cv" or lasso="cv".',
                options=["ridge", "lasso"],
            )
        self.shrinkage.path = self.shrinkage.path or self.require_refits("path").path()
        return self.shrinkage.path

    def without_row_labels(self) -> "Estimate":
        """The same fit with its rows known by position, since an index can identify people."""
        sample = self.data.dataset.sample
        if sample is None:
            return self
        sample = replace(sample, chunk=replace(sample.chunk, index=None))
        dataset = replace(self.data.dataset, sample=sample)
        return replace(self, data=replace(self.data, dataset=dataset))

    def require_refits(self, member: str) -> Refits:
        if self.refits is None:
            self.data.dataset.whole(member)
        assert self.refits is not None
        return self.refits

    def require_squares(self, member: str, remedy: str = "See mse, mae or aic.") -> SumsOfSquares:
        if self.squares is None:
            raise NotAvailableError(
                f"{member} belongs to squared loss, and has no meaning for {self.method.label}. "
                + remedy,
                options=["loss", "kind"],
            )
        return self.squares

    def require_mixed(self, member: str, needs: str) -> Mixed:
        """`needs` is "random effects" or "repeated="."""
        mixed = self.mixed
        if mixed is None or not (mixed.visits if needs == "repeated=" else mixed.groupings):
            remedy = " Ask each of the fits that were pooled." * bool(self.imputations)
            raise NotAvailableError(
                f"{member} needs a fit with {needs}.{remedy}", options=["repeated"]
            )
        return mixed

    def require_linear(self, member: str) -> None:
        if not self.is_linear:
            raise NotAvailableError(
                f"{member} is defined for least squares, not for {self.method.label}."
            )

    def require_llf(self, member: str) -> float:
        if self.llf is None:
            cause = "a weighted sample" if self.data.weighting == "sampling" else self.method.label
            raise NotAvailableError(
                f"{member} needs a likelihood, and {cause} has none. See mse and mae."
            )
        return self.llf

    def require_no_penalty(self, member: str) -> None:
        if self.shrinkage is not None:
            option = next(iter(self.strengths), "penalty")
            raise NotAvailableError(
                f"{member} is not given for a {option} fit: the penalty biases the estimates, and "
                "standard errors would ignore the bias, so tests and intervals would mislead. "
                f"Fit without {option}= for inference"
                + (", with columns that were not chosen on these rows." if self.lasso else "."),
                options=[option],
            )
