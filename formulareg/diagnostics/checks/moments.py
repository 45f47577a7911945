"""Tests that some functions of each row's place in its fitted distribution average zero.

A lumped row gives the function's mean over its range. That keeps the power which a random draw
from the range would lose.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from formulareg.arrays import Floats, row_norms
from formulareg.diagnostics.checks.residuals import FamilyResiduals
from formulareg.diagnostics.family_rows import FamilyRows

_FEWEST_DF = 3


class Departure(NamedTuple):
    p: float
    statistic: float  # χ²
    z: Floats  # each function's own


def polynomials(rows: FamilyRows, degrees: list[int]) -> Floats:
    """Legendre's, with a variance of 1, as in Neyman's smooth test. The highest degree is 5."""
    low, high = 2 * np.exp(rows.tails[0]) - 1, 1 - 2 * np.exp(rows.tails[1])
    means = np.zeros((len(degrees), len(low)))
    for node, weight in zip(*legendre.leggauss(3)):
        places = (low + high + node * (high - low)) / 2
        means += weight / 2 * legendre.legvander(places, max(degrees)).T[degrees]
    return np.asarray(means * np.sqrt(2 * np.array(degrees) + 1)[:, None])


def departure(residuals: FamilyResiduals, moments: Floats, *along: Floats) -> Departure:
    """Hotelling's test of k × n moments, less the part that fitting has already set to zero.

    That is their regression on the scores: of the constant, of the fitted values, of the columns
    `along`, and of the other parameters.
    """
    first = residuals.rows.first_derivatives
    scores = np.vstack([first, first[0] * np.array([residuals.fitted, *along])])
    moments, scores = map(residuals.independent_sums, (moments, scores))
    scores /= row_norms(scores).clip(1e-300)[:, None]
    centred = scores - scores.mean(axis=1, keepdims=True)
    slopes, _, rank, _ = np.linalg.lstsq(centred @ centred.T, centred @ moments.T, rcond=1e-10)
    left = moments - slopes.T @ scores
    (size, count), totals = left.shape, left.sum(axis=1)
    if (df := min(count, residuals.worth) - rank - size) < _FEWEST_DF:
        return Departure(1.0, 0.0, np.zeros(size))
    left -= totals[:, None] / count
    # One more row's variance stands for the rare outcomes that the sample happens to lack.
    covariance = left @ left.T * (count / (count - rank - size)) + np.eye(size)
    statistic = float(totals @ np.linalg.solve(covariance, totals))
    p = float(special.fdtrc(size, df, statistic / size))
    return Departure(p, statistic, totals / np.sqrt(covariance.diagonal()))
