"""The mean on the outcome's own scale, after a model of its logarithm."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.errors import FormulaRegError, NotAvailableError
from formulareg.estimate import Estimate
from formulareg.inference.outcome import outcome_of
from formulareg.inference.prediction import Predictor
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.residuals import Line


def outcome_means(asked: Predictor, new: Any) -> Any:
    """A quantile needs only the exponential. A mean also depends on the errors' spread."""
    fit, outcome, recipe = asked.fit, outcome_of(asked.fit), asked.fit.spec.recipe
    is_log, columns = outcome.scale == "log", recipe.response.program.columns
    # The outcome of log(cost / days) is that ratio, but that of log(y + 1) is not y + 1.
    is_undone = outcome.name in columns or (len(columns) > 1 if is_log else bool(recipe.form))
    if not is_undone and (is_log or asked.time is None):
        raise NotAvailableError(
            f'scale="outcome" undoes log(y), log2(y) and log10(y), and not {recipe.response.name}. '
            'For an outcome with zeros, use family="poisson".',
            options=["scale", "family"],
        )
    if not is_log:
        return asked.all(new)
    if asked.time is not None:  # it is in the outcome's units too
        time = math.log(asked.time, outcome.base) if asked.time > 0 else -math.inf
        return replace(asked, time=time).all(new)
    if fit.imputations:
        means = [outcome_means(replace(asked, fit=own), new) for own in fit.imputations]
        return sum(means) / len(means)
    factor = math.log(outcome.base)
    if asked.quantile is not None or fit.quantile is not None or outcome.kind == "time":
        return np.exp(factor * asked.all(new))
    if fit.stages:
        raise NotAvailableError(
            "with instruments the errors go with a predictor, so no one factor turns a logarithm "
            "into a mean. Leave out scale=, or fit the outcome itself.",
            options=["scale"],
        )
    if fit.squares and not fit.data.has_precisions:
        return np.exp(factor * asked.all(new)) * smearing(fit)
    if not (fit.squares or fit.mixed or (fit.distribution and fit.distribution.family.is_normal)):
        raise NotAvailableError(
            f"the outcome's mean needs errors with a bell curve, and {fit.method.label} has other "
            'tails. Model the outcome itself, with family="gamma".',
            options=["family"],
        )
    whole, of_mean = (replace(asked, kind=kind).all(new) for kind in ("prediction", "confidence"))
    variances = whole["se"] ** 2 - of_mean["se"] ** 2
    return np.exp(factor * whole["estimate"] + factor**2 * variances / 2).rename(None)


def smearing(fit: Estimate) -> float:
    """Duan's factor: the mean of the exponentials of the residuals. It takes a pass, so is kept."""
    if fit.smearing is None:
        outcome = outcome_of(fit)
        if not fit.squares or outcome.scale != "log":
            raise FormulaRegError("smearing is for least squares on a logarithm.")
        task = partial(_total, fit.coefficients.line, outcome.base)
        fit.smearing = float(fit.data.scan(task, np.add)) / fit.data.total_weight
    return fit.smearing


def _total(line: Line, base: float, matrix: Matrix, _: Any) -> Floats:
    weights = 1.0 if matrix.rows.weights is None else matrix.rows.weights
    return np.asarray(np.sum(weights * base ** line.residuals(matrix)))
