"""Each package's way from a formula and a frame to coefficients and standard errors.

Answers are sorted, since the packages name and order their columns differently.
"""

from collections.abc import Callable
from typing import Any

import glum
import numpy as np
import polars as pl
import polars_ds
import pyfixest
import statsmodels.formula.api as smf

import formulareg
from benchmarks.harness import Contender

Formula = str | Callable[[Any], str]  # a function makes a new formula for each frame


def in_order(arrays: Any) -> tuple[np.ndarray, ...]:
    return tuple(np.sort(np.asarray(values)) for values in arrays)


def _text(formula: Formula, data: Any) -> str:
    return formula if isinstance(formula, str) else formula(data)


def ours(formula: Formula, **options: Any) -> Contender:
    def run(data: Any) -> Any:
        result = formulareg.fit(_text(formula, data), data, **options)
        return result.params, result.bse

    return Contender("formulareg", run, answer=in_order)


def statsmodels(
    formula: Formula, weights: str | None = None, cluster: str | None = None, **options: Any
) -> Contender:
    def run(data: Any) -> Any:
        text = _text(formula, data)
        model = (
            smf.ols(text, data) if weights is None else smf.wls(text, data, weights=data[weights])
        )
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": data[cluster]}} if cluster else {}
        result = model.fit(**errors, **options)
        return result.params, result.bse

    return Contender("statsmodels", run, answer=in_order)


def polars(columns: list[str], **options: Any) -> Contender:
    """It takes no formula, and gets its own kind of frame ready made."""

    def run(data: pl.DataFrame) -> Any:
        report = polars_ds.lin_reg_report(*columns, target="y", add_bias=True, **options)
        table = data.select(report.alias("report")).unnest("report")
        return table["beta"], table[:, 2]

    return Contender(
        "polars-ds",
        run,
        lambda data: data if isinstance(data, pl.DataFrame) else pl.from_pandas(data),
        in_order,
    )


def glum_with_covariance(formula: Formula, weights: str | None = None, **options: Any) -> Contender:
    def run(data: Any) -> Any:
        model = glum.GeneralizedLinearRegressor(
            formula=_text(formula, data), alpha=0, drop_first=True, robust=False, **options
        )
        model.fit(
            data,
            sample_weight=None if weights is None else data[weights],
            store_covariance_matrix=True,
        )
        return [model.intercept_, *model.coef_], np.sqrt(np.diag(model.covariance_matrix_))

    return Contender("glum", run, answer=in_order)


def fixest(formula: str, **options: Any) -> Contender:
    def run(data: Any) -> Any:
        result = pyfixest.feols(formula, data, **{"vcov": "iid"} | options)
        return result.coef(), result.se()

    return Contender("pyfixest", run, answer=in_order)
