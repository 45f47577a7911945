"""A user's own smooth loss or penalty, minimised by an iterative solver."""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from formulareg.arrays import EPS, Floats, norm, row_norms
from formulareg.design.model_data import Problem
from formulareg.errors import FormulaRegError, listing
from formulareg.estimators.least_squares import coordinates
from formulareg.estimators.least_squares.newton_check import relative_gap
from formulareg.estimators.least_squares.solution import (
    LEAST_CURVATURE,
    Solution,
    Verification,
    residual_ss,
)
from formulareg.numerics.solvers.base import MUST_BE_SMOOTH, VALUE_NOISE, Solver, Trace
from formulareg.numerics.solvers.newton import Newton
from formulareg.numerics.solvers.rowwise import RowObjective

# One further Newton step may move a coefficient by this many standard errors, or 100 tolerances.
_LARGEST_STEP = 1e-3
# A direction is flat if its curvature is under this share of what the rows give on average.
_FLAT = 1e-9


def minimise(problem: Problem, closed: Solution, chosen: Solver | None) -> Solution:
    """The minimum by the chosen solver, or else Newton's, checked by one further Newton step."""
    solver, options, aliased = chosen or Newton(), problem.options, problem.summary.fit.aliased
    if options.penalty is not None and len(aliased) and not closed.strength:
        raise FormulaRegError(
            "a custom penalty needs independent columns, and "
            f"{listing(problem.spec.names[i] for i in aliased)} "
            "can be made from others. Remove them, or add a small ridge=.",
            options=["ridge"],
        )
    space = coordinates.whitened(closed) if solver.scale else coordinates.unscaled(problem, closed)
    objective = coordinates.row_objective(problem, closed, space, options.method)
    trace = solver.minimise(objective)
    point = trace.points[-1]
    value, gradient = objective.evaluate(point)
    hessian, scores, curvatures = objective.sandwich_parts(point)
    route = space.coefficients(np.array(trace.points))
    rss = residual_ss(problem, route[-1])
    if not (closed.rss or options.is_penalised) and rss <= EPS * norm(objective.response) ** 2:
        rss = 0.0
    solution = replace(
        closed,
        coefficients=route[-1],
        rss=rss,
        scores=scores,
        curvatures=curvatures.clip(LEAST_CURVATURE * np.abs(curvatures).mean()),
        total_loss=value,
        trace=trace,
        route=route,
    )
    solution = with_bread(solution, space, hessian, objective.penalty_hessian(point))

    # There is no closed form to compare with, so the check is that Newton would stay put.
    root = _inverse_root(hessian)
    reach = objective.design @ root
    if not np.isfinite(root).all() or (rss and _is_flat(objective, point, reach, scores)):
        raise _no_minimum(solver, trace)
    step = root @ (gradient @ root)
    # A row that fits itself has no score, so each row counts for a little of the typical one.
    pulls = np.hypot(scores, 0.1 * norm(scores) / math.sqrt(len(scores)))
    reach *= pulls[:, None]
    spread = row_norms(root @ reach.T)
    gain = 0.5 * float(gradient @ step)
    # An exact fit has no standard errors. It agrees with the closed form, which `rss` has shown.
    se_gap = _largest_ratio(step, spread) if rss else math.nan
    if rss and not se_gap <= max(_LARGEST_STEP, 100 * solver.tolerance):
        raise trace.failure(
            f"the {solver.name} solver stopped {se_gap:.2g} standard errors from the minimum. "
            f'Lower its tolerance, or use solver="newton". {MUST_BE_SMOOTH}'
        )
    # The gradient and Hessian are the user's word, so the values on every side are looked at too.
    floor = value - 2 * gain - VALUE_NOISE * abs(trace.rows[0][0])
    sides = (root * row_norms(reach.T)).T if rss else root[:0]
    if any(objective.evaluate(point + k * side)[0] < floor for side in sides for k in (-0.1, 0.1)):
        raise _no_minimum(solver, trace)
    size = math.sqrt(scores @ scores / problem.summary.total_weight)
    coef_gap = relative_gap(problem, solution, space.basis @ step, size)
    if not math.isfinite(coef_gap + gain):
        raise _no_minimum(solver, trace)
    gaps = coef_gap, gain, se_gap
    solution.verification = Verification(True, *gaps, "gradient", solver.name, len(trace.rows) - 1)
    return solution


def _largest_ratio(step: Floats, spread: Floats) -> float:
    """No step is no gap, even where nothing varies."""
    moved = step != 0
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.max(np.abs(step[moved]) / spread[moved], initial=0.0))


def _is_flat(objective: RowObjective, point: Floats, reach: Floats, scores: Floats) -> bool:
    """Rounding can leave a flat direction with a trace of curvature, which Cholesky accepts."""
    residuals, weights = objective.response - objective.design @ point, objective.weights
    chord = np.abs(scores) @ np.abs(residuals) / (weights @ residuals**2 or 1.0)
    return bool(_FLAT * chord * np.einsum("i,ij,ij->", weights, reach, reach) > 1)


def _no_minimum(solver: Solver, trace: Trace) -> FormulaRegError:
    return trace.failure(
        f"the {solver.name} solver stopped where the objective is flat or still falls in some "
        "direction, so it has not found a single minimum. Widen the loss's curved part, add a "
        "small ridge=, or use a convex loss and penalty whose gradients match their values."
    )


def _inverse_root(hessian: Floats) -> Floats:
    """NaN if the loss has no curvature in some direction, which leaves no standard errors."""
    factor, failed = lapack.dpotrf(hessian)
    return np.full(hessian.shape, np.nan) if failed else lapack.dtrtri(factor)[0]


def with_bread(
    solution: Solution, space: coordinates.Coordinates, hessian: Floats, of_penalty: Floats | None
) -> Solution:
    """The solution with the root of this Hessian, and the effective df that its penalty leaves."""
    root = _inverse_root(hessian) if solution.rss else np.eye(len(hessian))  # its errors are 0
    lost = 0.0 if of_penalty is None else float(np.sum(root * (of_penalty @ root)))
    df = len(hessian) - lost if math.isfinite(lost) else solution.df
    return replace(solution, root=space.basis @ root, meat=None, df=df, is_closed_form=False)
