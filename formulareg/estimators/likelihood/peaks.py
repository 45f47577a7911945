"""A second climb, for a likelihood in which wild rows of high leverage make a peak of their own."""

from contextlib import suppress

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.model_data import ModelData
from formulareg.errors import FormulaRegError
from formulareg.estimators.likelihood.maximum import Maximum, NoMaximum, maximise
from formulareg.estimators.likelihood.objective import Problem
from formulareg.estimators.likelihood.start import Pilot, cold_start, least_squares, warmed
from formulareg.numerics.blocks import Whitener
from formulareg.numerics.solvers.newton import Newton

_DOUBTED = 1e-4  # a row's say in the start. Above zero, so that a rare level keeps an estimate.
_REFITS = 2


def highest(
    data: ModelData, problem: Problem, pilot: Pilot, first: Maximum, newton: Newton
) -> Maximum:
    """The peak nearest to least squares, unless one that resists those rows is clearly higher.

    In a small sample, chance makes narrow peaks through a few rows. So the gain must be over one
    for each parameter.
    """
    if problem.likelihood.family.is_log_concave and first.state.is_concave:
        return first
    size = len(first.point)
    with suppress(NoMaximum, FormulaRegError):
        start = cold_start(data, problem, pilot, _trust(data, problem, pilot))
        gap = (near := warmed(problem, start, pilot)) - first.point
        # A pilot's own error would pass for another peak, which takes passes to rule out.
        noise = 1 if pilot.share == 1 else 4 * size / pilot.share
        if gap @ first.state.hessian @ gap > noise * problem.weight:
            second = maximise(problem, near, newton)
            if second.value < first.value - size * problem.weight:
                return second
    return first


def _trust(data: ModelData, problem: Problem, pilot: Pilot) -> Floats:
    """The half of the rows with least leverage, and then the half that their fit suits best."""
    whitener = Whitener(problem.likelihood.predictors[0].basis)
    blocks = pilot.matrix.blocks(sparse=True)
    doubts = np.concatenate([whitener.square_norms(whitener.prepare(own)) for _, own in blocks])
    response = problem.likelihood.family.working_responses(pilot.y)[0]
    for _ in range(_REFITS):
        doubts = np.abs(least_squares(data, problem, response, pilot, _lower_half(doubts))[1])
    return _lower_half(doubts)


def _lower_half(doubts: Floats) -> Floats:
    return np.where(doubts <= np.median(doubts), 1.0, _DOUBTED)
