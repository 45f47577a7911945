"""From a nearly optimal interior point to an exact solution of least absolute deviations."""

import numpy as np

from formulareg.arrays import EPS, Floats, Mask, row_norms
from formulareg.numerics.solvers.absolute_problem import AbsoluteProblem

_DEPENDENT = 1e-11
_INSIDE = 1 - 1e-9


def snap(
    problem: AbsoluteProblem, point: Floats, dual: Floats, zeros: Mask
) -> tuple[Floats, Floats]:
    """The point and dual vector that solve the problem if `zeros` are the zero residuals."""
    dual, zeros = np.where(zeros, dual, np.sign(dual)), zeros.copy()
    point, free = _interpolate(problem, point, zeros)
    while len(problem.penalty_rows) and free.shape[1]:
        target = _minimise_along(problem, point, dual, free)
        # A weak penalty can press a residual to zero too gently for the guess to have seen it.
        before, after = dual * problem.residuals(point), dual * problem.residuals(target)
        crossing = np.flatnonzero(~zeros & (after < -problem.rounding(target)))
        if not len(crossing) or before[crossing].min() < 0:
            point = target
            break
        shares = before[crossing] / (before - after)[crossing]
        zeros[crossing[shares.argmin()]] = True
        point, free = _interpolate(problem, point + shares.min() * (target - point), zeros)
    if zeros.any():
        # Rebalance the dual vector, mostly in the entries that have room to move.
        room = np.sqrt(np.maximum(1 - dual[zeros] ** 2, EPS))
        rows = problem.design[zeros].T * room
        change = np.linalg.lstsq(rows, problem.subgradient(point, dual), rcond=None)[0]
        dual[zeros] = np.clip(dual[zeros] + room * change, -1.0, 1.0)
    return point, dual


def to_vertex(problem: AbsoluteProblem, point: Floats, dual: Floats) -> tuple[Floats, bool]:
    """Slide a solution to a corner of the set of solutions, and say whether it is the only one."""
    zeros = abs(dual) < _INSIDE
    held = np.vstack([problem.design[np.flatnonzero(zeros)], problem.penalty_rows])
    flat = _split(_unit_rows(held))[1]
    if not flat.shape[1]:
        return point, True
    while flat.shape[1]:
        # The objective is constant along `flat` until the nearest residual reaches zero.
        residuals, rates = problem.residuals(point), problem.design @ flat[:, 0]
        moving = np.flatnonzero(~zeros & (abs(rates) > _DEPENDENT * problem.row_norms))
        if not len(moving):
            flat = flat[:, 1:]
            continue
        row = moving[np.argmin(abs(residuals[moving] / rates[moving]))]
        point = point + residuals[row] / rates[row] * flat[:, 0]
        zeros[row] = True
        flat = flat @ _split(_unit_rows(problem.design[[row]] @ flat))[1]
    zeros |= abs(problem.residuals(point)) <= problem.rounding(point)
    return _interpolate(problem, point, zeros)[0], False


def _minimise_along(problem: AbsoluteProblem, point: Floats, signs: Floats, free: Floats) -> Floats:
    """The minimum over the free directions that the penalty curves, with the signs held fixed."""
    directions = free @ _split(_unit_rows(problem.penalty_rows) @ free)[0]
    inverse = np.linalg.pinv(problem.penalty_rows @ directions, EPS)
    for _ in range(2):
        slope = problem.subgradient(point, signs) @ directions
        point = point - directions @ (inverse @ (slope @ inverse))
    return point


def _interpolate(problem: AbsoluteProblem, point: Floats, zeros: Mask) -> tuple[Floats, Floats]:
    """The nearest point that fits these rows exactly, and the directions that keep it so."""
    chosen = np.flatnonzero(zeros & (problem.row_norms > 0))
    norms = problem.row_norms[chosen]
    rows, targets = problem.design[chosen] / norms[:, None], problem.response[chosen] / norms
    spanned, free = _split(rows)
    point = free @ (point @ free)
    if spanned.shape[1]:
        # Least squares over tied rows spreads their rounding errors, where a basis would amplify.
        inverse = spanned @ np.linalg.pinv(rows @ spanned, EPS)
        for _ in range(2):
            point = point + inverse @ (targets - rows @ point)
    return point, free


def _unit_rows(rows: Floats) -> Floats:
    norms = row_norms(rows)
    return rows / np.where(norms > 0, norms, 1.0)[:, None]


def _split(rows: Floats) -> tuple[Floats, Floats]:
    """Orthonormal bases, as columns, of the span of some unit rows and of its complement."""
    count, width = rows.shape
    if not count:
        return np.empty((width, 0)), np.eye(width)
    _, values, vectors = np.linalg.svd(rows, full_matrices=count < width)
    rank = np.count_nonzero(values > _DEPENDENT * max(values[0], 1.0))
    return vectors[:rank].T, vectors[rank:].T
