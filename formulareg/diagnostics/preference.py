"""Which of several fits the data prefer, by the first rule that is valid for them all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from formulareg.diagnostics.influence import loo_mse
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.inference import comparison

LEVEL = 0.05
CLOSE = 2.0  # a gap in AIC that is too small to choose by


@dataclass(frozen=True)
class Preference:
    """`scores` holds each fit's AIC, or its root mean square error of prediction."""

    name: str | None = None
    rule: Literal["aic", "tests", "prediction"] | None = None
    scores: "pd.Series[float] | None" = None


def deciding_p(tests: pd.DataFrame) -> "pd.Series[float]":
    """That of F, or where there is none, that of the likelihood ratio."""
    return tests["p"].astype(float).fillna(tests["lr_p"].astype(float))


def preference(
    fits: Sequence[Estimate], aic: "pd.Series[float]", tests: pd.DataFrame
) -> Preference:
    """`aic` is indexed by the fits' names."""
    # Robust errors say that the likelihood is not to be trusted, and AIC rests on it.
    is_trusted = all(fit.covariance.is_model_based for fit in fits)
    is_trusted &= not any(
        fit.is_penalised or fit.data.roles.cluster or fit.off_median for fit in fits
    )
    # Unless the noise is Laplace, a median's AIC is too ready to take a larger model.
    is_trusted &= not (all(fit.quantile for fit in fits) and (tests["df"] > 0).all())
    if is_trusted and np.isfinite(aic).all() and not comparison.unlike(fits):
        close = [
            (fit.parameter_count, score, name)
            for fit, name, score in zip(fits, aic.index, aic)
            if score < aic.min() + CLOSE
        ]
        return Preference(min(close, key=lambda own: own[:2])[2], "aic", aic)
    p = deciding_p(tests)
    beaten = {*tests["smaller"][p < LEVEL], *tests["larger"][p >= LEVEL]}
    if len(left := [name for name in aic.index if name not in beaten]) == 1:
        return Preference(left[0], "tests")
    errors = pd.Series([*map(_prediction_error, fits)], aic.index)
    if np.isfinite(errors).all():
        return Preference(str(errors.idxmin()), "prediction", errors)
    return Preference()


def _prediction_error(fit: Estimate) -> float:
    """Related rows predict each other, which would favour the largest model."""
    if fit.data.roles.cluster or fit.data.roles.groups or fit.covariance.lags is not None:
        return math.nan
    try:
        return math.sqrt(loo_mse(fit))
    except NotAvailableError:
        return math.nan
