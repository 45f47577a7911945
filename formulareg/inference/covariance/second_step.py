"""A second Newton step for the few clusters that sway a family's fit.

The jackknife takes one step towards the fit without a cluster. That is exact for least squares,
but under a log link it falls short for the largest clusters, which make most of the variance.
"""

import operator
from functools import partial

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.sample import Sample
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import Distribution, linear_predictor
from formulareg.formula.levels import locate
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.residuals import Line

_SWAYS = 0.1  # of the steps' sum of squares


def lengthened(fit: Estimate, name: str, labels: np.ndarray, steps: Floats) -> Floats:
    """The whitened steps of these clusters, each of the largest taken further along its line."""
    squares = np.einsum("ij,ij->i", steps, steps)
    chosen = np.flatnonzero(squares > _SWAYS * squares.sum())
    if fit.distribution is None or fit.is_penalised or not len(chosen):
        return steps
    moves = -steps[chosen] @ fit.scores.whitener.root.T
    task = partial(_along, fit.distribution, fit.coefficients.line, name, labels[chosen], moves)
    slopes, curvatures = fit.data.scan(task, operator.add).T
    gains = np.ones(len(steps))
    gains[chosen] += np.nan_to_num(slopes / curvatures).clip(0, 1)
    return steps * gains[:, None]


def _along(
    distribution: Distribution,
    line: Line,
    name: str,
    labels: np.ndarray,
    moves: Floats,
    matrix: Matrix,
    sample: Sample,
) -> Floats:
    """For each cluster: the other rows' slope and curvature along its move, at the move's end."""
    codes, levels = sample.grouping(name)
    places, y = locate(levels.values, labels)[codes], sample.used(sample.outcome)
    eta, found = linear_predictor(line, matrix, sample), []
    parameters = distribution.named(distribution.linked(sample))
    weights = 1.0 if distribution.has_precisions else sample.weights_or_ones
    for place, change in enumerate(map(matrix.times, moves)):
        _, first, second = distribution.family.derivatives(y, eta + change, **parameters)
        pulls = (places != place) * weights * change
        found.append([np.sum(pulls * first[0]), np.sum(pulls * change * np.abs(second[0][0]))])
    return np.array(found)
