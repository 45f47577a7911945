"""A user's own smooth loss or penalty, minimised by an iterative solver."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from formulareg.arrays import EPS, Floats, norm, row_norms
from formulareg.design.model_data import ModelData
from formulareg.errors import FormulaRegError, listing
from formulareg.estimate import Estimate
from formulareg.estimate.scores import LEAST_CURVATURE
from formulareg.estimate.words import Method, Verification
from formulareg.estimators import least_squares, words
from formulareg.estimators.least_squares import coordinates
from formulareg.estimators.least_squares.newton_check import log_likelihood, relative_gap
from formulareg.estimators.least_squares.solution import (
    Solution,
    as_estimate,
    closed_form,
    residual_ss,
)
from formulareg.estimators.options import Options, refuse_closed_form_options
from formulareg.numerics.solvers.base import MUST_BE_SMOOTH, VALUE_NOISE, Solver, Trace
from formulareg.numerics.solvers.newton import Newton
from formulareg.numerics.solvers.rowwise import RowObjective

# One further Newton step may move a coefficient by this many standard errors, or 100 tolerances.
_LARGEST_STEP = 1e-3
# A direction is flat if its curvature is under this share of what the rows give on average.
_FLAT = 1e-9


def _label(options: Options) -> str:
    return "a custom penalty" if options.loss == "squared" else "a custom loss"


def check(options: Options) -> None:
    check_loss_options(options, _label(options))


def check_loss_options(options: Options, label: str) -> None:
    """For a loss that is no likelihood of the usual kind, so that it has only a sandwich."""
    if options.se in ("classical", "HC2", "HC3", "CR2", "CR3"):
        raise FormulaRegError(
            f"se={options.se!r} is defined for least squares, not for {label}. Leave se= out, or "
            'use "HC0", "HC1", cluster= or NeweyWest.',
            options=["se", "cluster"],
        )
    refuse_closed_form_options(options, label)


def default_se(options: Options) -> str:
    return "sandwich"


needs_all_rows = _label


def describe(data: ModelData, options: Options) -> Method:
    if isinstance(options.loss, str):
        return least_squares.describe(data, options)
    name = options.loss.name.replace("{", "{{").replace("}", "}}")
    return words.method(
        options,
        data.spec,
        name=f"Linear regression with the loss {options.loss.name!r}",
        label=_label(options),
        summed=f"Σ {'weight·' * bool(data.roles.weights)}loss(residual)",
        estimation=f"The estimates minimised {{}} for the loss “{name}”.",
    )


def fit(data: ModelData, options: Options, strength: float) -> Estimate:
    solution, scores, curvatures = _minimise(
        data, options, closed_form(data, options.ridge, strength)
    )
    llf = log_likelihood(data.nobs, solution.rss, data.log_weights)
    llf_if_any = llf if options.loss == "squared" else None
    rows = row_scores(scores, curvatures)
    return as_estimate(data, options, solution, describe(data, options), llf_if_any, rows)


def row_scores(multipliers: Floats, curvatures: Floats) -> dict[str, Any]:
    """Fields of `Scores`, from each row's weight times the loss's first and second derivatives."""
    curvatures = curvatures.clip(LEAST_CURVATURE * np.abs(curvatures).mean())
    typical = float(multipliers @ multipliers / curvatures.sum())
    return {"typical": typical, "multipliers": multipliers, "curvatures": curvatures}


def _minimise(
    data: ModelData, options: Options, closed: Solution
) -> tuple[Solution, Floats, Floats]:
    """The minimum by the chosen solver, or else Newton's, checked by one further Newton step."""
    solver, aliased = options.chosen_solver or Newton(), data.qr.aliased
    if options.penalty is not None and len(aliased) and not closed.strength:
        raise FormulaRegError(
            "a custom penalty needs independent columns, and "
            f"{listing(data.spec.names[i] for i in aliased)} "
            "can be made from others. Remove them, or add a small ridge=.",
            options=["ridge"],
        )
    space = coordinates.whitened(closed) if solver.scale else coordinates.unscaled(data, closed)
    objective = coordinates.row_objective(data, options, closed, space, _label(options))
    trace, route = space.minimise(solver, objective)
    point = trace.points[-1]
    value, gradient = objective.evaluate(point)
    hessian, scores, curvatures = objective.sandwich_parts(point)
    rss = residual_ss(data, route[-1])
    if not (closed.rss or options.is_penalised) and rss <= EPS * norm(objective.response) ** 2:
        rss = 0.0
    solution = replace(closed, coefficients=route[-1], rss=rss, trace=trace, route=route)
    solution = with_bread(solution, space, hessian, objective.penalty_hessian(point))

    # There is no closed form to compare with, so the check is that Newton would stay put.
    root = _cholesky_root(hessian)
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
    # The user's gradient may be wrong, so the values on every side must be no lower too.
    floor = value - 2 * gain - VALUE_NOISE * abs(trace.rows[0][0])
    sides = (root * row_norms(reach.T)).T if rss else root[:0]
    if any(objective.evaluate(point + k * side)[0] < floor for side in sides for k in (-0.1, 0.1)):
        raise _no_minimum(solver, trace)
    size = math.sqrt(scores @ scores / data.total_weight)
    coef_gap = relative_gap(data, solution, space.basis @ step, size)
    if not math.isfinite(coef_gap + gain):
        raise _no_minimum(solver, trace)
    gaps = coef_gap, gain, se_gap
    solution.verification = Verification(True, *gaps, "gradient", solver.name, trace.iterations)
    return solution, scores, curvatures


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


def _cholesky_root(hessian: Floats) -> Floats:
    """NaN if the loss has no curvature in some direction, which leaves no standard errors."""
    factor, failed = lapack.dpotrf(hessian)
    return np.full(hessian.shape, np.nan) if failed else lapack.dtrtri(factor)[0]


def with_bread(
    solution: Solution, space: coordinates.Coordinates, hessian: Floats, of_penalty: Floats | None
) -> Solution:
    """The solution with the root of this Hessian, and the effective df that its penalty leaves."""
    root = _cholesky_root(hessian) if solution.rss else np.eye(len(hessian))  # its errors are 0
    lost = 0.0 if of_penalty is None else float(np.sum(root * (of_penalty @ root)))
    df = len(hessian) - lost if math.isfinite(lost) else solution.df
    return replace(solution, root=space.basis @ root, meat=None, df=df, is_closed_form=False)
