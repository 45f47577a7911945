"""A model's log-likelihood at any parameters, as `MLE` and its relatives give it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from formulareg.arrays import Floats
from formulareg.design.model_data import ModelData
from formulareg.errors import NotAvailableError
from formulareg.estimate.tally import tally_outcomes
from formulareg.estimators import absolute, least_squares, likelihood, mixed
from formulareg.estimators.least_squares.newton_check import in_design_columns
from formulareg.estimators.likelihood.estimate import setting_of
from formulareg.estimators.likelihood.objective import Problem
from formulareg.estimators.likelihood.rows import LinearPredictor
from formulareg.estimators.model import Model, estimator_for
from formulareg.estimators.ridge import design_scales


class LogLikelihood(NamedTuple):
    other_names: Sequence[str]
    value: Callable[[Floats], float]
    derivatives: Callable[[Floats], tuple[Floats, Floats]]  # the gradient and the Hessian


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
        problem = setting.as_reported()
        names = [name for own in problem.likelihood.predictors[1:] for name in _names(own)]
        return LogLikelihood(names, partial(_of_family, problem), partial(_family_slopes, problem))
    penalty = model.strength**0.5 * design_scales(data, options.ridge) if model.strength else None
    if estimator is least_squares:
        methods = partial(_gaussian, data, penalty), partial(_gaussian_slopes, data, penalty)
        return LogLikelihood(["log_sigma2"], *methods)
    return LogLikelihood(["log_scale"], partial(_laplace, data, penalty), _laplace_slopes)


def _names(own: LinearPredictor) -> list[str]:
    if own.spec:
        return [f"log_sigma2:{name}" for name in own.spec.names]
    linked = {"identity": own.name, "log_square": f"log_{own.name}2"}
    return [linked.get(own.link, f"{own.link}_{own.name}")]


def _of_family(problem: Problem, theta: Floats) -> float:
    return -problem.at(theta).value


def _family_slopes(problem: Problem, theta: Floats) -> tuple[Floats, Floats]:
    state = problem.at(theta)
    return -state.gradient, -state.hessian


def _shifted(data: ModelData, theta: Floats) -> Floats:
    """With the coefficients of the design's shifted columns."""
    if data.absorption is not None:
        return np.append(0.0, theta)
    return np.append(data.shifted(theta[:-1], data.y_shift), theta[-1])


def _gaussian(data: ModelData, penalty: Floats | None, theta: Floats) -> float:
    """From the sums over the rows, so it takes no pass. `penalty` is the root of λD's diagonal."""
    return -in_design_columns(data, penalty).evaluate(_shifted(data, theta))[0]


def _gaussian_slopes(
    data: ModelData, penalty: Floats | None, theta: Floats
) -> tuple[Floats, Floats]:
    objective, point = in_design_columns(data, penalty), _shifted(data, theta)
    units = np.eye(len(data.spec.names))
    turn = block_diag(data.shifted(units) if data.absorption is None else units[:, 1:], 1.0)
    return -objective.evaluate(point)[1] @ turn, -turn.T @ objective.hessian(point) @ turn


def _laplace(data: ModelData, penalty: Floats | None, theta: Floats) -> float:
    total = absolute.total_loss(data, _shifted(data, theta)[:-1], penalty)
    return absolute.log_likelihood(data.nobs, total, math.exp(theta[-1]), data.log_weights)


def _laplace_slopes(theta: Floats) -> tuple[Floats, Floats]:
    raise NotAvailableError("the Laplace likelihood has corners, and so no derivatives.")
