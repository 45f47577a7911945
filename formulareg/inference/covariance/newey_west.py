"""Newey and West's meat, for errors that are correlated between nearby rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.design.timeline import Timeline
from formulareg.errors import FormulaRegError, counted
from formulareg.estimate import Estimate
from formulareg.inference.covariance.kinds import FEW_PERIODS, NeweyWest
from formulareg.inference.covariance.meat import Meat, depends_on
from formulareg.inference.covariance.robust import robust
from formulareg.inference.projection import Projection

_TOO_MANY = 0.1
_SHORT = (
    "{} errors are likely to be too small here: the series is short for the way its errors "
    "persist, or the lags are too few. "
)
_BLOCKS = "Errors clustered by about five equal blocks of consecutive rows keep their level better."
_UNITS = "Unless shocks link the units, errors clustered by unit keep their level better."


def newey_west(fit: Estimate, se: NeweyWest) -> Meat:
    """HC0's meat, with the autocovariances added. A panel's are those of each period's sum."""
    data, scores = fit.data, fit.scores
    matrix, sample = data.whole("NeweyWest")
    periods = Timeline.of(sample, data.roles).periods if data.roles.time else None
    count = data.nobs if periods is None else len(pd.unique(periods))
    if se.lags >= count or count < 2:
        raise FormulaRegError(
            f"NeweyWest's {se.lags:,} lags need more than {counted(count, 'period')}. "
            "Use fewer lags, or other errors."
        )
    rows = matrix.dense("NeweyWest", scores.whitener.root)
    for span, _, multipliers in scores.blocks(matrix):
        rows[span] *= multipliers[:, None]
    if scores.others is not None:
        rows = np.hstack([rows, scores.others.T])
    if periods is not None:
        rows = _by_period(rows, periods, se.lags)
    meat, name, advice = robust(fit, "HC0"), "Newey–West", _BLOCKS
    if periods is not None and count < data.nobs:
        # The periods are the evidence, and Bartlett's weights leave it this many df.
        df = min(count - 1, 1.5 * count / (se.lags + 1))
        meat = replace(meat, df=df, sole=_sole(fit, rows, periods))
        name, advice = "Driscoll–Kraay", _UNITS
    slopes = scores.turned(fit.coefficients.root[1:])
    is_short = _false_positives(rows @ slopes.T, se.lags, meat.df) > _TOO_MANY
    is_short |= count < min(FEW_PERIODS, data.nobs)
    return replace(
        meat,
        description=f"{name} ({counted(se.lags, 'lag')})",
        matrix=bartlett_sum(rows, se.lags),
        cautions=(_SHORT.format(name) + advice,) * is_short,
    )


def _false_positives(scores: Floats, lags: int, df: float) -> float:
    """The worst rate at the 5% level, if each column of scores is a first-order autoregression."""
    count = len(scores)
    scores = scores / np.abs(scores).max(axis=0).clip(1e-300)
    products = np.einsum("ij,ij->j", scores[1:], scores[:-1])
    correlation = np.max(products / np.einsum("ij,ij->j", scores, scores).clip(1e-300), initial=0)
    correlation = min(correlation + (1 + 3 * correlation) / count, 0.999)  # it runs low
    steps = np.arange(1, lags + 1)
    caught = 1 + 2 * (1 - steps / (lags + 1)) @ correlation**steps
    share = caught * (1 - correlation) / (1 + correlation) * (1 - (lags + 1) / count)
    return float(
        2 * special.stdtr(1.5 * count / (lags + 1), special.stdtrit(df, 0.025) * share**0.5)
    )


def bartlett_sum(rows: Floats, lags: int) -> Floats:
    """Autocovariances under Bartlett's weights: a mean square of moving sums. Overwrites `rows`."""
    running = np.cumsum(rows, axis=0, out=rows)
    sums = np.vstack([running, np.tile(running[-1], (lags, 1))])
    sums[lags + 1 :] -= running[:-1]
    return sums.T @ sums / (lags + 1)


def _by_period(rows: Floats, periods: Ints, lags: int) -> Floats:
    """Sums in time order, with zeros for a gap. One that outlasts the lags is cut short."""
    codes, seen = pd.factorize(periods, sort=True)
    places = np.append(0, np.diff(seen).clip(max=lags + 1).cumsum())[codes]
    return np.column_stack([np.bincount(places, column) for column in rows.T])


def _sole(fit: Estimate, sums: Floats, periods: Ints) -> Floats:
    """The directions that the model fits afresh in each period, so no period's sum varies."""
    scores = fit.scores
    values, vectors = np.linalg.eigh((sums.T @ sums)[: scores.size, : scores.size])
    flat = vectors[:, values < 1e-12 * scores.typical].T
    shown = scores.turned(fit.coefficients.root[fit.shown])[:, : scores.size]
    if not depends_on(flat, shown).any():
        return flat[:0]
    # Such a direction stays within the model when each period has a multiplier of its own.
    space = Projection(fit.data)
    columns = space.matrix.dense("NeweyWest", scores.whitener.root @ flat.T).T * space.root_weights
    left = space.unexplained(columns * np.cos(periods)) / np.linalg.norm(columns, axis=1).max()
    values, vectors = np.linalg.eigh(left @ left.T)
    return vectors[:, values < 1e-10].T @ flat
