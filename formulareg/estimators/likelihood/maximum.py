"""The climb to the maximum, and what to make of a likelihood that has none."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, null_space

from formulareg.arrays import Floats
from formulareg.errors import ConvergenceError
from formulareg.estimators.likelihood.objective import Evaluation, Problem, RowClimb
from formulareg.numerics.solvers.base import Trace
from formulareg.numerics.solvers.climb import Curvature
from formulareg.numerics.solvers.newton import Newton

_VANISHED = 0.5  # the share of its curvature that a direction keeps, some Newton steps further on
_USUAL_STEPS = 12  # in which no direction without a maximum can lose all its slope
_STEPS_AHEAD = (10.0, 3.0, 1.5)


class NoMaximum(Exception):
    """The climb failed. `point` is as far as it came."""

    def __init__(self, trace: Trace, point: Floats) -> None:
        self.trace, self.point = trace, point


@dataclass(frozen=True)
class Maximum:
    """Along an `unbounded` direction the likelihood only nears a limit, and `point` is far out."""

    point: Floats
    value: float
    root: Floats  # of the inverse information, in every other direction
    unbounded: list[Floats]  # for each predictor, columns in its own coordinates
    step: Floats  # the last, which was taken without a further pass
    distance: float  # its length in standard errors
    state: Evaluation  # before that step
    trace: Trace


def maximise(problem: Problem, start: Floats, newton: Newton) -> Maximum:
    """Unbounded directions are kept apart by predictor, since each has units of its own."""
    trace, spans = Trace(), problem.likelihood.spans
    unbounded = [np.empty((span.stop - span.start, 0)) for span in spans]
    free: list[Floats] = []  # for each predictor, orthonormal columns along which it still moves
    while True:
        climb = RowClimb(problem, start, block_diag(*free) if free else None)
        _climb(climb, newton, trace)
        is_slow = climb.is_creeping or len(trace.rows) > _USUAL_STEPS
        if not (is_slow or climb.curvature.flat.size):
            break
        state, ahead = climb.state, _further_on(climb)
        if not (count := _vanished(climb.curvature, ahead.hessian).shape[1]):
            break  # rounding alone has slowed the steps, if anything has
        free = free or [np.eye(len(own)) for own in unbounded]
        for place, (span, own) in enumerate(zip(spans, free)):
            here, there = (own.T @ at.hessian[span, span] @ own for at in (state, ahead))
            lost = np.linalg.qr(_vanished(Curvature.of(here), there))[0]
            unbounded[place] = np.hstack([unbounded[place], own @ lost])
            free[place] = own @ null_space(lost.T) if lost.size else own
            count -= lost.shape[1]
        if count:  # some direction moves two predictors together, and leaves nothing to estimate
            raise NoMaximum(trace, ahead.point)
        start = ahead.point
    state, step = climb.state, climb.step
    root, distance = climb.curvature.root, climb.distance
    return Maximum(state.point + step, climb.least, root, unbounded, step, distance, state, trace)


def _climb(climb: RowClimb, newton: Newton, trace: Trace) -> None:
    try:
        own = newton.minimise(climb)
    except ConvergenceError as error:
        trace.rows += error.run.rows
        raise NoMaximum(trace, climb.state.point) from None
    trace.rows += own.rows
    trace.points += own.points
    if not math.isfinite(climb.state.value):
        raise NoMaximum(trace, climb.origin)


def _further_on(climb: RowClimb) -> Evaluation:
    """Several steps at once. Where the climb has all but ended, they change next to nothing."""
    state, slack = climb.state, 1e-3 * climb.problem.weight
    trials = (climb.problem.at(state.point + k * climb.step) for k in _STEPS_AHEAD)
    return next((trial for trial in trials if trial.value <= state.value + slack), state)


def _vanished(here: Curvature, ahead: Floats) -> Floats:
    """The directions whose curvature dies away as the climb goes on, given the Hessian ahead."""
    values, vectors = np.linalg.eigh(here.root.T @ ahead @ here.root)
    return np.hstack([here.flat, here.root @ vectors[:, values < _VANISHED]])
