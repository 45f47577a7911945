"""A user's own smooth loss or penalty, minimised by an iterative solver."""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from formulareg.arrays import Floats, row_norms
from formulareg.errors import FormulaRegError, listing
from formulareg.models import coordinates
from formulareg.models.gaussian import relative_gap
from formulareg.models.problem import Problem
from formulareg.models.solution import Solution, Verification, residual_ss
from formulareg.solvers.base import Solver
from formulareg.solvers.newton import Newton

# One further Newton step may move a coefficient by this many standard errors, or 100 tolerances.
_LARGEST_STEP = 1e-3


def minimise(problem: Problem, closed: Solution, chosen: Solver | None) -> Solution:
    """The minimum by the chosen solver, or else Newton's, checked by one further Newton step."""
    solver, options, aliased = chosen or Newton(), problem.options, problem.summary.fit.aliased
    if options.penalty is not None and len(aliased) and not closed.strength:
        raise FormulaRegError(
            "a custom penalty needs independent columns, and "
            f"{listing(problem.spec.names[i] for i in aliased)} "
            "can be made from others. Remove them, or add a small ridge=."
        )
    space = coordinates.whitened(closed) if solver.scale else coordinates.unscaled(problem, closed)
    objective = coordinates.row_objective(problem, closed, space, options.method)
    trace = solver.minimise(objective)
    point = trace.points[-1]
    value, gradient = objective.evaluate(point)
    hessian, scores = objective.sandwich_parts(point)
    route = space.coefficients(np.array(trace.points))
    rss = residual_ss(problem, route[-1]) if closed.rss or options.is_penalised else 0.0
    solution = replace(
        closed,
        coefficients=route[-1],
        rss=rss,
        scores=scores,
        total_loss=value,
        trace=trace,
        route=route,
    )
    solution = with_bread(solution, space, hessian, objective.penalty_hessian(point))

    # There is no closed form to compare with, so the check is that Newton would stay put.
    root = _inverse_root(hessian)
    step = root @ (gradient @ root)
    spread = row_norms((objective.design @ root @ root.T * scores[:, None]).T)
    se_gap = float(np.max(np.abs(step) / spread, initial=0.0)) if rss else math.nan
    if se_gap > max(_LARGEST_STEP, 100 * solver.tolerance):
        raise trace.failure(
            f"the {solver.name} solver stopped {se_gap:.2g} standard errors from the minimum. "
            'Lower its tolerance, or use solver="newton".'
        )
    size = math.sqrt(scores @ scores / problem.summary.total_weight)
    coef_gap = relative_gap(problem, solution, space.basis @ step, size)
    gaps = coef_gap, 0.5 * float(gradient @ step), se_gap
    solution.verification = Verification(True, *gaps, "gradient", solver.name, len(trace.rows) - 1)
    return solution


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
