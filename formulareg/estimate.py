"""A finished fit as plain data: what the inference functions and the renderers read."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from formulareg.arrays import Floats, Ints, norm, row_norms
from formulareg.design.absorbed import Effect
from formulareg.design.dataset import changed_since_fit
from formulareg.design.model_data import Problem
from formulareg.design.spec import Spec
from formulareg.errors import NotAvailableError
from formulareg.estimators.least_squares.ridge_cv import RidgePath, ridge_path
from formulareg.estimators.least_squares.solution import Solution, line_of
from formulareg.estimators.options import Options
from formulareg.numerics.satterthwaite import Satterthwaite

_SAME_LENGTH, _ROUNDING = 1e-6, 1e-7


@dataclass(frozen=True)
class Estimate:
    """The solution on the design's columns. Aliased columns hold zeros.

    `centred` and `root` are for rows less the problem's shift, which keeps digits when a column has
    a large offset. `coefficients` and `natural_root` differ from them only at the intercept. With
    absorbed effects, the intercept is their average, and is not reported.
    """

    coefficients: Floats
    natural_root: Floats
    centred: Floats
    root: Floats
    aliased: Ints
    null: Floats  # p × aliased, for shifted rows


@dataclass(frozen=True)
class Covariance:
    """The coefficients' covariance is scale·root·meat·rootᵀ, and a meat of None is the identity."""

    description: str
    scale: float
    meat: Floats | None
    df: float  # of the t and F distributions, or the most that a combination can have
    satterthwaite: tuple[Satterthwaite, ...] = ()  # a combination has the least df of these
    withheld: Floats | None = None  # a combination with weight on one of these rows has no error
    borrowed: Floats | None = None  # a root of the meat's part that no row of its own showed
    rounding: float = 0.0  # an entry of the meat that counts as zero
    cautions: tuple[str, ...] = ()


def make_estimate(problem: Problem, solution: Solution) -> Estimate:
    factorisation = problem.summary.fit
    centred, root = problem.embed(solution.coefficients), problem.embed(solution.root)
    if problem.absorption is not None:
        means, centred, root = problem.absorption.means, centred.copy(), root.copy()
        centred[0] = means[-1] - means[:-1] @ centred[1:]
        root[0] -= means[:-1] @ root[1:]
    coefficients, natural_root = centred.copy(), root.copy()
    as_factorised = problem.absorption is None and root is factorisation.root
    if as_factorised and factorisation.origin is not None:
        natural_root[0] = factorisation.origin
    else:
        natural_root[0] -= problem.shift @ root
    if as_factorised and factorisation.origin is not None and solution.is_closed_form:
        coefficients[0] = factorisation.intercept
    else:
        coefficients[0] += problem.y_shift - problem.shift @ centred
    aliased, null = factorisation.aliased, factorisation.null
    if solution.strength:  # ridge estimates every column
        aliased, null = aliased[:0], np.empty((len(centred), 0))
    return Estimate(coefficients, natural_root, centred, root, aliased, null)


def parameter_count(problem: Problem, solution: Solution) -> float:
    """Coefficients and absorbed effects, which hold the intercept's place between them."""
    return solution.df + (problem.absorption.rank - 1 if problem.absorption else 0)


def residual_df(problem: Problem, solution: Solution) -> float:
    return max(problem.nobs - parameter_count(problem, solution), 0)


@dataclass
class Fit:
    problem: Problem
    solution: Solution
    estimate: Estimate
    covariance: Covariance
    effects: tuple[Effect, ...] = ()
    path: RidgePath | None = None  # set if it was needed to choose the strength
    # These two take a pass over the rows, and are set when they are first wanted.
    mae: float | None = None
    leverages: Floats | None = None

    @property
    def spec(self) -> Spec:
        return self.problem.spec

    @property
    def options(self) -> Options:
        return self.problem.options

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
    def df_resid(self) -> float:
        return residual_df(self.problem, self.solution)

    @cached_property
    def residuals(self) -> Floats:
        """On the rows that a plot can show: all of them, or a stream's random sample."""
        matrix = self.problem.visible[0]
        if not self.solution.rss:
            return np.zeros(matrix.rows.count)
        residuals = line_of(self.problem, self.solution).residuals(matrix)
        if self.problem.census is None:
            self._check_unchanged(residuals, matrix.rows.weights)
        return residuals

    def _check_unchanged(self, residuals: Floats, weights: Floats | None) -> None:
        """The fit's sum of squares shows whether a single value has been overwritten since."""
        summed, length = self.problem.summary.fit, math.sqrt(self.solution.rss)
        terms = row_norms(summed.factor.T) @ np.abs(self.solution.coefficients)
        found = norm(residuals if weights is None else residuals * np.sqrt(weights))
        if abs(found - length) > _SAME_LENGTH * length + _ROUNDING * terms:
            raise changed_since_fit()

    @cached_property
    def fitted_values(self) -> Floats:
        """On the same rows as `residuals`."""
        sample = self.problem.visible[1]
        fitted = sample.used(sample.y) - self.residuals
        return fitted if sample.offset is None else fitted + sample.used(sample.offset)

    def ridge_path(self) -> RidgePath:
        """It takes a pass over the rows, so it is kept."""
        if not (self.options.ridge and self.options.is_least_squares):
            raise NotAvailableError(
                'path needs ridge with squared loss alone: pass ridge="cv".', options=["ridge"]
            )
        self.path = self.path or ridge_path(self.problem, include=self.solution.strength)
        return self.path

    def without_row_labels(self) -> "Fit":
        """The same fit with its rows known by position, since an index can identify people."""
        sample = self.problem.dataset.sample
        if sample is None:
            return self
        sample = replace(sample, chunk=replace(sample.chunk, index=None))
        dataset = replace(self.problem.dataset, sample=sample)
        return replace(self, problem=replace(self.problem, dataset=dataset))

    def require_squared_loss(self, member: str, remedy: str = "See mse and mae.") -> None:
        if self.options.loss != "squared":
            raise NotAvailableError(
                f"{member} belongs to squared loss, and has no meaning for {self.options.method}. "
                + remedy,
                options=["loss", "kind"],
            )

    def require_no_penalty(self, member: str) -> None:
        if self.options.is_penalised:
            option = "ridge" if self.options.ridge else "penalty"
            raise NotAvailableError(
                f"{member} is not given for a {option} fit: the penalty biases the estimates, and "
                "their standard errors ignore the bias, so tests and intervals would mislead. "
                f"Fit without {option}= for inference.",
                options=[option],
            )
