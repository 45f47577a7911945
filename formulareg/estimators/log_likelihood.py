"""A model's log-likelihood at any parameters, as `MLE` and its relatives give it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import block_diag

from formulareg.arrays import Floats
from formulareg.design.model_data import ModelData
from formulareg.errors import NotAvailableError
from formulareg.estimate.tally import tally_outcomes
from formulareg.estimators import absolute, least_squares, likelihood, mixed
from formulareg.estimators.least_squares.newton_check import in_design_columns
from formulareg.estimators.likelihood.estimate import setting_of
from formulareg.estimators.likelihood.setting import Setting
from formulareg.estimators.model import Model, estimator_for
from formulareg.estimators.ridge import design_scales


class LogLikelihood(Protocol):
    @property
    def other_names(self) -> Sequence[str]: ...

    def value(self, theta: Floats) -> float: ...

    def derivatives(self, theta: Floats) -> tuple[Floats, Floats]:
        """The gradient and the Hessian."""


def log_likelihood_of(model: Model) -> LogLikelihood:
    data, options, estimator = model.data, model.options, estimator_for(model.options)
    if estimator is mixed:
        raise NotAvailableError(
            f"the likelihood at given parameters is not available with {mixed.label(options)}. Use "
            'fit(), and conf_int(method="profile").'
        )
    if estimator is likelihood:
        if data.embedding is not None:
            raise NotAvailableError(
                "the likelihood of a family is not given with more columns than rows. Use fit()."
            )
        setting = setting_of(data, options, model.strength)
        tally_outcomes(data, setting.family)
        return _OfFamily(setting)
    penalty = model.strength**0.5 * design_scales(data, options.ridge) if model.strength else None
    return (_Gaussian if estimator is least_squares else _Laplace)(data, penalty)


@dataclass
class _OfFamily:
    setting: Setting

    def __post_init__(self) -> None:
        self.problem = self.setting.as_reported()

    @property
    def other_names(self) -> list[str]:
        names = []
        for own in self.problem.likelihood.predictors[1:]:
            linked = {"identity": own.name, "log_square": f"log_{own.name}2"}
            single = [linked.get(own.link, f"{own.link}_{own.name}")]
            names += [f"log_sigma2:{name}" for name in own.spec.names] if own.spec else single
        return names

    def value(self, theta: Floats) -> float:
        return -self.problem.at(theta).value

    def derivatives(self, theta: Floats) -> tuple[Floats, Floats]:
        state = self.problem.at(theta)
        return -state.gradient, -state.hessian


@dataclass
class _OfResiduals:
    """`penalty` is the root of λD's diagonal."""

    data: ModelData
    penalty: Floats | None

    def point(self, theta: Floats) -> Floats:
        """With the coefficients of the design's shifted columns."""
        if self.data.absorption is not None:
            return np.append(0.0, theta)
        return np.append(self.data.shifted(theta[:-1], self.data.y_shift), theta[-1])


class _Gaussian(_OfResiduals):
    """From the sums over the rows, so it takes no pass."""

    other_names = ("log_sigma2",)

    @cached_property
    def _slopes(self) -> Floats:
        """Of `point`, by theta."""
        units = np.eye(len(self.data.spec.names))
        own = self.data.shifted(units) if self.data.absorption is None else units[:, 1:]
        return np.asarray(block_diag(own, 1.0))

    def value(self, theta: Floats) -> float:
        return -in_design_columns(self.data, self.penalty).evaluate(self.point(theta))[0]

    def derivatives(self, theta: Floats) -> tuple[Floats, Floats]:
        objective = in_design_columns(self.data, self.penalty)
        point, slopes = self.point(theta), self._slopes
        return -objective.evaluate(point)[1] @ slopes, -slopes.T @ objective.hessian(point) @ slopes


class _Laplace(_OfResiduals):
    other_names = ("log_scale",)

    def value(self, theta: Floats) -> float:
        data = self.data
        total = absolute.total_loss(data, self.point(theta)[:-1], self.penalty)
        return absolute.log_likelihood(data.nobs, total, math.exp(theta[-1]), data.log_weights)

    def derivatives(self, theta: Floats) -> tuple[Floats, Floats]:
        raise NotAvailableError("the Laplace likelihood has corners, and so no derivatives.")
