"""A primal-dual interior-point method (Frisch–Newton) for least absolute deviations."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from formulareg.arrays import EPS, Floats, Mask
from formulareg.numerics.solvers.absolute_problem import AbsoluteProblem

_MOST_ITERATIONS = 200
_TO_BOUNDARY = 0.9995
# The share of the objective below which the gap is small enough to guess the zero residuals.
_CLOSE = 1e-6
_EXHAUSTED = 1e-40
_SIGNS = np.array([[-1.0], [1.0]])


class InteriorPoint(NamedTuple):
    """One iterate. `zeros` guesses which residuals end at zero, once the end is near."""

    point: Floats
    dual: Floats
    step: float
    zeros: Mask | None


def interior_path(problem: AbsoluteProblem) -> Iterator[InteriorPoint]:
    """Iterates that approach the centre of the set of solutions, by Mehrotra's method.

    Each residual is split into positive and negative `parts`. The dual vector d has the `slacks`
    1 − d and 1 + d. At a solution every part times its slack is zero.
    """
    point = _least_squares(replace(problem, tilt=0.0))
    residuals = problem.residuals(point)
    rounding, dual = problem.rounding(point), np.full(len(residuals), -problem.tilt)
    perfect = abs(residuals) <= 16 * rounding
    yield InteriorPoint(point, dual, 1.0, perfect if perfect.all() else None)

    spread = max(abs(residuals).mean(), rounding.mean()) or 1.0
    parts = np.maximum(-_SIGNS * residuals, 0.0) + spread
    slacks = 1 + _SIGNS * dual
    for _ in range(_MOST_ITERATIONS):
        # Rounding error is left alone: correcting it would shake the tiny parts near the end.
        drift = residuals - parts[0] + parts[1]
        drift[abs(drift) <= problem.rounding(point)] = 0.0
        move, part_move, slack_move = _direction(problem, point, dual, parts, slacks, drift)
        primal_step = _longest_step(part_move / parts)
        dual_step = _longest_step(slack_move / slacks)
        if len(problem.penalty_rows):
            # The penalty ties the dual constraints to the point, so both must move together.
            primal_step = dual_step = min(primal_step, dual_step)
        old_parts, old_slacks = parts, slacks
        point = point + primal_step * move
        parts = parts + primal_step * part_move
        slacks = slacks + dual_step * slack_move
        residuals, dual = problem.residuals(point), (slacks[1] - slacks[0]) / 2

        gap, zeros = np.vdot(parts, slacks), None
        if not gap > _EXHAUSTED * spread:
            return
        if gap <= _CLOSE * max(problem.value(point, residuals), spread):
            # Of a residual and its slack, the one that is heading for zero shrinks faster.
            shrinkage = parts.sum(axis=0) / old_parts.sum(axis=0)
            zeros = shrinkage < slacks.min(axis=0) / old_slacks.min(axis=0)
        yield InteriorPoint(point, dual, primal_step, zeros)


def whitened_path(problem: AbsoluteProblem) -> Iterator[InteriorPoint]:
    """The same path in orthonormal coordinates: slower, but safe from very unequal rows."""
    size = abs(problem.response).mean() or 1.0
    stacked = np.vstack([problem.design, np.sqrt(size) * problem.penalty_rows])
    back = np.linalg.pinv(np.linalg.qr(stacked, mode="r"), EPS)
    whitened = replace(
        problem, design=problem.design @ back, penalty_rows=problem.penalty_rows @ back
    )
    for iterate in interior_path(whitened):
        yield iterate._replace(point=back @ iterate.point)


def cholesky(matrix: Floats) -> Floats:
    """The upper Cholesky factor, with the diagonal raised as little as it takes to have one."""
    diagonal = matrix.diagonal()
    lift = np.diag(np.where(diagonal > 0, diagonal, 1.0))
    for share in (4 * EPS, 1e-13, 1e-10, 1e-6, 1.0):
        factor, failed = dpotrf(matrix + share * lift)
        if not failed:
            break
    return np.asarray(factor)


def _least_squares(problem: AbsoluteProblem) -> Floats:
    """A starting point. Dividing by the response's size gives squares the penalty's units."""
    design, size = problem.design, abs(problem.response).mean() or 1.0
    factor = cholesky(design.T @ design / size + problem.penalty_hessian)
    point = np.zeros(design.shape[1])
    for _ in range(2):  # The second round refines, so that a perfect fit is seen as one.
        point -= dpotrs(factor, problem.subgradient(point, problem.residuals(point) / size))[0]
    return point


def _direction(
    problem: AbsoluteProblem,
    point: Floats,
    dual: Floats,
    parts: Floats,
    slacks: Floats,
    drift: Floats,
) -> tuple[Floats, Floats, Floats]:
    """The predictor-corrector moves of the point, the parts and the slacks."""
    design, ratios = problem.design, parts / slacks
    weights = 1 / (ratios[0] + ratios[1])
    factor = cholesky((design.T * weights) @ design + problem.penalty_hessian)
    imbalance = problem.subgradient(point, dual)

    def newton(wanted: Floats) -> tuple[Floats, Floats, Floats]:
        """The moves that change parts·slacks by wanted·slacks, to first order."""
        target = drift - wanted[0] + wanted[1]
        move = dpotrs(factor, (weights * target) @ design - imbalance)[0]
        slack_move = _SIGNS * (weights * (target - design @ move))
        return move, wanted - ratios * slack_move, slack_move

    _, part_move, slack_move = newton(-parts)
    gap = np.vdot(parts, slacks)
    predicted = np.vdot(
        parts + _longest_step(part_move / parts) * part_move,
        slacks + _longest_step(slack_move / slacks) * slack_move,
    )
    centre = (predicted / gap) ** 3 * gap / parts.size
    return newton((centre - part_move * slack_move) / slacks - parts)


def _longest_step(relative_moves: Floats) -> float:
    """The longest step, up to 1, that keeps positive numbers positive."""
    return _TO_BOUNDARY / max(-float(relative_moves.min()), _TO_BOUNDARY)
