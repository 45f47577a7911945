"""Newey and West's meat, for errors that are correlated between nearby rows."""

from dataclasses import replace

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.design.sample import Sample
from formulareg.errors import FormulaRegError, counted
from formulareg.estimate import Estimate
from formulareg.inference.covariance.kinds import NeweyWest
from formulareg.inference.covariance.meat import Meat
from formulareg.inference.covariance.robust import robust

_TOO_MANY = 0.1
_SHORT = (
    "Newey–West errors are likely to be too small here: the series is short for the way its errors "
    "persist, or the lags are too few. Errors clustered by about five equal blocks of consecutive "
    "rows keep their level better."
)


def newey_west(fit: Estimate, se: NeweyWest) -> Meat:
    """HC0's meat, with the autocovariances added."""
    data, scores = fit.data, fit.scores
    matrix, sample = data.whole("NeweyWest")
    if se.lags >= data.nobs:
        raise FormulaRegError(
            f"NeweyWest's {se.lags:,} lags need more than {data.nobs:,} rows. Use fewer."
        )
    rows = matrix.dense("NeweyWest", scores.whitener.root)
    for span, _, multipliers in scores.blocks(matrix):
        rows[span] *= multipliers[:, None]
    if scores.others is not None:
        rows = np.hstack([rows, scores.others.T])
    if se.time is not None:
        rows = rows[time_order(se.time, sample)]
    slopes = scores.turned(fit.coefficients.root[1:])
    is_short = _false_positives(rows @ slopes.T, se.lags) > _TOO_MANY
    return replace(
        robust(fit, "HC0"),
        description=f"Newey–West ({counted(se.lags, 'lag')})",
        matrix=bartlett_sum(rows, se.lags),
        cautions=(_SHORT,) * is_short,
    )


def _false_positives(scores: Floats, lags: int) -> float:
    """The worst rate at the 5% level, if each column of scores is a first-order autoregression."""
    count = len(scores)
    scores = scores / np.abs(scores).max(axis=0).clip(1e-300)
    products = np.einsum("ij,ij->j", scores[1:], scores[:-1])
    correlation = np.max(products / np.einsum("ij,ij->j", scores, scores).clip(1e-300), initial=0)
    correlation = min(correlation + (1 + 3 * correlation) / count, 0.999)  # it runs low
    steps = np.arange(1, lags + 1)
    caught = 1 + 2 * (1 - steps / (lags + 1)) @ correlation**steps
    share = caught * (1 - correlation) / (1 + correlation) * (1 - (lags + 1) / count)
    return float(2 * special.stdtr(1.5 * count / (lags + 1), -1.96 * share**0.5))


def bartlett_sum(rows: Floats, lags: int) -> Floats:
    """Autocovariances under Bartlett's weights: a mean square of moving sums. Overwrites `rows`."""
    running = np.cumsum(rows, axis=0, out=rows)
    sums = np.vstack([running, np.tile(running[-1], (lags, 1))])
    sums[lags + 1 :] -= running[:-1]
    return sums.T @ sums / (lags + 1)


def time_order(name: str, sample: Sample) -> Ints:
    """The rows in the order of a column of distinct times."""
    column = sample.chunk.columns[name]
    if column.kind == "text":
        raise FormulaRegError(
            f"time={name!r} is text, which has no order in time. Convert it to dates.",
            options=["time"],
        )
    times = sample.used(column.values if column.integers is None else column.integers)
    order = np.argsort(times, kind="stable")
    if (np.diff(times[order]) == 0).any():
        raise FormulaRegError(
            f"time={name!r} repeats, and NeweyWest takes one row for each time. "
            "For a panel, use cluster=.",
            options=["time", "cluster"],
        )
    return order
