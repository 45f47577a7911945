"""`fit`, and the likelihood classes behind it."""

import math
import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any, ClassVar, Literal

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.dataset import Dataset
from formulareg.design.model_data import Problem
from formulareg.design.preparing import prepare
from formulareg.errors import FormulaRegError, NotAvailableError, user_facing
from formulareg.estimators import absolute
from formulareg.estimators.least_squares import newton_check
from formulareg.estimators.least_squares.coordinates import shifted
from formulareg.estimators.model import ridge_strength
from formulareg.estimators.options import (
    Frequency,
    NeweyWest,
    Options,
    Ridge,
    Sampling,
    make_options,
    with_solver,
)
from formulareg.fitting import complete
from formulareg.numerics.solvers.base import Solver
from formulareg.numerics.solvers.losses import Loss, Penalty
from formulareg.results import Results


def callers_scope() -> Mapping[str, Any]:
    """The names in the first frame outside this package, where the formula was written."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame = frame.f_back
    return ChainMap(frame.f_locals, frame.f_globals)


def make_problem(formula: str, data: Any, options: Options, scope: Mapping[str, Any]) -> Problem:
    strict, counted = options.missing == "raise", options.weighting == "frequency"
    dataset = Dataset.open(formula, data, options.roles, scope, strict, counted)
    return prepare(dataset, options)


@user_facing
def fit(
    formula: str,
    data: Any,
    *,
    weights: str | Frequency | Sampling | None = None,
    se: str | NeweyWest | None = None,
    cluster: str | Sequence[str] | None = None,
    absorb: str | Sequence[str] | None = None,
    ridge: float | Literal["cv"] | Ridge = 0.0,
    loss: str | Loss = "squared",
    penalty: Penalty | None = None,
    solver: str | Solver = "auto",
    missing: str = "drop",
) -> Results:
    """Fit a linear model by maximum likelihood, and check the optimum.

    formula: such as "y ~ x + group". It is Python code, so take it only from someone you trust.
    data: a pandas, Polars, Arrow or Dask table, a dict of columns, a path or File, or a function
        that returns a fresh iterator of frames.
    weights: the column of precision weights; Frequency(column) for counts of identical rows; or
        Sampling(column) for survey weights.
    se: "classical", "HC0" to "HC3" or NeweyWest(lags); with `cluster`, "CR1" to "CR3". The default
        for clusters and survey weights is "jackknife", with Satterthwaite's degrees of freedom.
    cluster: one or two columns that say which rows' errors go together.
    absorb: columns of fixed effects, which get no coefficients.
    ridge: a strength, "cv", or Ridge(...).
    loss: "squared" (Gaussian likelihood), "absolute" (Laplace), or a Loss of your own.
    penalty: a Penalty of your own, added to the loss.
    solver: "closed_form", "newton", "lbfgs", "cg", "gd", "sgd", or a solver object.
    missing: "drop" incomplete rows, or "raise".
    """
    options = make_options(weights, se, cluster, absorb, ridge, loss, penalty, solver, missing)
    return Results(complete(make_problem(formula, data, options, callers_scope())))


class _Likelihood:
    """A model's likelihood. `theta` is the coefficients, in the order of `names`, and one more."""

    _loss: ClassVar[str]

    @user_facing
    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        weights: str | Frequency | Sampling | None = None,
        se: str | NeweyWest | None = None,
        cluster: str | Sequence[str] | None = None,
        absorb: str | Sequence[str] | None = None,
        ridge: float | Literal["cv"] | Ridge = 0.0,
        missing: str = "drop",
    ) -> None:
        options = make_options(weights, se, cluster, absorb, ridge, self._loss, missing=missing)
        self._problem = make_problem(formula, data, options, callers_scope())
        self._strength = ridge_strength(self._problem)[0]

    @property
    def names(self) -> list[str]:
        """The coefficients' names."""
        return self._problem.spec.names[bool(self._problem.absorption) :]

    @user_facing
    def fit(self, solver: str | Solver = "auto") -> Results:
        """Maximise the likelihood, as `formulareg.fit` does."""
        self._check_not_overridden("fit()")
        return Results(
            complete(replace(self._problem, options=with_solver(self._problem.options, solver)))
        )

    def _check_not_overridden(self, member: str) -> None:
        """The solvers work from sums over the rows, and never call these methods."""
        ours = next(kind for kind in type(self).__mro__ if kind.__module__ == __name__)
        for name in ("loglike", "score", "hessian"):
            own = getattr(ours, name, None)
            if own and getattr(getattr(self, name), "__func__", None) is not own:
                raise NotAvailableError(
                    f"{type(self).__name__} overrides {name}(), but {member} works with "
                    f"{ours.__name__}'s own likelihood, and would ignore that. Write the change as "
                    "loss=Loss(...) or penalty=Penalty(...), or pass your loglike to "
                    "scipy.optimize.minimize."
                )

    def _split(self, theta: Any) -> tuple[Floats, float]:
        """Coefficients of the shifted columns, and the last parameter. NaN, as if aliased, is 0."""
        values = np.asarray(theta, dtype=float)
        if values.shape != (len(self.names) + 1,):
            raise FormulaRegError(
                f"theta needs {len(self.names) + 1} values, and has shape {values.shape}: one for "
                "each coefficient, then the log of the variance or scale."
            )
        return shifted(self._problem, np.where(np.isnan(values[:-1]), 0.0, values[:-1])), float(
            values[-1]
        )


class GaussianMLE(_Likelihood):
    """The likelihood of y ~ N(Xw, σ²/weight). `theta` is the coefficients followed by log σ².

    With ridge it is the penalised likelihood, ℓ − λ·wᵀDw / (2σ²). Absorbed effects are held at
    their best values. The arguments are those of `fit`.
    """

    _loss = "squared"

    def _at(self, theta: Any) -> tuple[newton_check.NegativeLogLikelihood, Floats]:
        coefficients, log_variance = self._split(theta)
        return newton_check.in_design_columns(self._problem, self._strength), np.append(
            coefficients, log_variance
        )

    @user_facing
    def loglike(self, theta: Any) -> float:
        """The log-likelihood."""
        objective, point = self._at(theta)
        return -objective.evaluate(point)[0]

    @user_facing
    def score(self, theta: Any) -> Floats:
        """Its gradient."""
        objective, point = self._at(theta)
        return -self._unshift(objective.evaluate(point)[1])

    @user_facing
    def hessian(self, theta: Any) -> Floats:
        """Its matrix of second derivatives."""
        objective, point = self._at(theta)
        return -self._unshift(self._unshift(objective.hessian(point)).T)

    @user_facing
    def to_statsmodels(self) -> Any:
        """This likelihood as a statsmodels model, for its optimisers and tools."""
        from formulareg.interop.bridge import as_likelihood_model

        self._check_not_overridden("to_statsmodels()")
        return as_likelihood_model(self._problem, self)

    def _unshift(self, derivatives: Floats) -> Floats:
        """The chain rule from shifted to reported coefficients, along the first axis."""
        if self._problem.absorption is not None:
            return derivatives[1:]
        return derivatives + np.multiply.outer(np.append(self._problem.shift, 0.0), derivatives[0])


class LaplaceMLE(_Likelihood):
    """The likelihood of y = Xw + Laplace noise. `theta` is the coefficients followed by log b.

    With ridge it is ℓ − λ·wᵀDw / (2b). It has corners, so there is no score or Hessian.
    """

    _loss = "absolute"

    @user_facing
    def loglike(self, theta: Any) -> float:
        """The log-likelihood."""
        coefficients, log_scale = self._split(theta)
        total = absolute.total_loss(self._problem, coefficients, self._strength)
        return absolute.log_likelihood(
            self._problem.nobs, total, math.exp(log_scale), self._problem.log_weights
        )
