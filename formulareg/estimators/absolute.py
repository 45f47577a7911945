"""The Laplace likelihood: least absolute deviations, solved exactly."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from formulareg.arrays import EPS, Floats, row_norms
from formulareg.design.model_data import Problem, design_matrix
from formulareg.estimators.custom import with_bread
from formulareg.estimators.least_squares.coordinates import Coordinates, whitened
from formulareg.estimators.least_squares.solution import (
    LEAST_CURVATURE,
    Solution,
    Verification,
    residual_ss,
)
from formulareg.numerics.residuals import Line
from formulareg.numerics.ridge import spectrum

_NEAR_ROWS, _FEW_VALUES, _TIED_ROWS = 2.0, 3, 0.75
_MANY_ROWS = 15
_FLAT = 1.5  # times the kernel's interval, which chance alone seldom makes the sign test's


def log_likelihood(nobs: int, total_loss: float, scale: float, log_weights: float) -> float:
    """A row with weight w has the density (w / 2b)·exp(−w|r| / b), where b is the `scale`."""
    if not scale:
        return math.inf
    return log_weights - nobs * math.log(2 * scale) - total_loss / scale


def total_loss(problem: Problem, coefficients: Floats, strength: float) -> float:
    """Σ weight·|residual| + ½·λ·wᵀDw, for coefficients of the design's shifted columns."""
    sample = problem.dataset.whole('loss="absolute"')
    matrix = design_matrix(problem.spec, sample, problem.raw_shift)
    penalty = strength / 2 * float(np.sum((problem.design_penalty_scales * coefficients) ** 2))
    return Line(coefficients).absolute_error(matrix) + penalty


def minimise(problem: Problem, closed: Solution) -> Solution:
    """The exact minimum, in coordinates that the closed form whitens, with a kernel bread."""
    from formulareg.numerics.solvers.absolute import least_absolute

    purpose = 'loss="absolute"'
    (matrix, sample), space = problem.whole(purpose), _coordinates(problem, closed)
    design, response = matrix.dense(purpose, space.basis), matrix.response()
    penalty = of_penalty = None
    if closed.strength:
        penalty = (closed.strength**0.5 * problem.penalty_scales)[:, None] * space.basis
        of_penalty = penalty.T @ penalty
    found = least_absolute(design, response, sample.weights, penalty)

    residuals = response - design @ found.point
    rounding = (
        64 * EPS * (np.abs(response) + abs(problem.y_shift) + np.abs(design) @ np.abs(found.point))
    )
    residuals[np.abs(residuals) <= rounding] = 0.0
    weights = np.ones(sample.count) if sample.weights is None else sample.weights
    total = float(weights @ np.abs(residuals)) if closed.rss or closed.strength else 0.0
    counts = weights if problem.dataset.counted else np.ones(sample.count)
    precisions = weights if problem.options.has_precisions else 1.0
    densities = _density_at_median(precisions * residuals, counts)
    curvatures = 2 * weights * precisions * densities
    curvatures = curvatures.clip(LEAST_CURVATURE * curvatures.mean())
    hessian = design.T @ (design * curvatures[:, None])
    if of_penalty is not None:
        hessian += of_penalty
    coefficients = space.coefficients(found.point)
    gaps = found.violation, found.gap * problem.nobs, math.nan
    solution = replace(
        closed,
        coefficients=coefficients,
        rss=residual_ss(problem, coefficients) if total else 0.0,
        scores=weights * found.dual,
        curvatures=curvatures,
        total_loss=total,
        trace=found.trace,
        route=space.coefficients(np.array(found.trace.points)),
        verification=Verification(True, *gaps, "duality", "exact", len(found.trace.rows) - 1),
        unique=found.unique,
        ties=_is_coarse(sample.used(sample.y), residuals, counts, len(found.point)),
    )
    solution = with_bread(solution, space, hessian, of_penalty)
    if total and not (closed.strength or solution.ties):
        # Each coefficient's own direction, but the middle of the rows in place of the intercept.
        combinations = np.eye(len(solution.root))
        if problem.spec.recipe.intercept:
            combinations[0] = problem.summary.sums
        directions = combinations @ solution.root
        directions = directions[directions.any(axis=1)]
        directions /= row_norms(directions)[:, None]
        axes = matrix.dense(purpose, solution.root @ directions.T).T
        lengths = np.array([_stretch(axis, residuals, weights, counts) for axis in axes])
        solution.stretches = (directions * lengths[:, None])[lengths > 1]
    return solution


def _coordinates(problem: Problem, closed: Solution) -> Coordinates:
    """Under ridge, a direction that no row sees is zero at the optimum, and is left out."""
    fit = problem.summary.fit
    if not (closed.strength and len(fit.aliased)):
        return whitened(closed)
    directions = spectrum(fit, problem.penalty_scales)
    kept = directions.kept(np.array([closed.strength]))[:, 0]
    return whitened(replace(closed, root=directions.to_coefficients * np.sqrt(kept)))


def _quantiles(values: Floats, counts: Floats, shares: list[float]) -> Floats:
    """Those of the values, each repeated as its count says."""
    if counts.sum() == len(values):
        return np.quantile(values, shares)
    order = np.argsort(values)
    ends = np.cumsum(counts[order])
    ranks = np.column_stack([ends - counts[order], ends - 1]).ravel()
    return np.interp(np.multiply(shares, ends[-1] - 1), ranks, np.repeat(values[order], 2))


def _density_at_median(residuals: Floats, counts: Floats) -> Floats:
    """Each row's share of a Gaussian kernel estimate, with Hall and Sheather's bandwidth."""
    total = counts.sum()
    step = total ** (-1 / 3) * (1.5 * special.ndtri(0.975) ** 2 / (2 * math.pi)) ** (1 / 3)
    while step >= 0.5:
        step /= 2
    low, high = _quantiles(residuals, counts, [0.25, 0.75])
    centred = residuals - counts @ residuals / total
    deviation = math.sqrt(counts @ centred**2 / max(total - 1, 1))
    width = 2 * special.ndtri(0.5 + step) * min(deviation, (high - low) / 1.34 or deviation)
    return np.exp(-0.5 * (residuals / width) ** 2) / (width * math.sqrt(2 * math.pi))


def _stretch(axis: Floats, residuals: Floats, weights: Floats, counts: Floats) -> float:
    """How much wider than the kernel says an interval must be, along one whitened direction.

    The kernel smooths over a gap at the median. The sign test, which needs no density, shows it:
    the fit can then move far before enough residuals change their sign.
    """
    pulls = weights * np.abs(axis)
    shares = pulls**2 / counts
    if not shares.sum() ** 2 > _MANY_ROWS * (shares**2 @ (1 / counts)):
        return 1.0  # the kernel's interval is wide enough there, and the sign test's is erratic
    critical = 2 * math.sqrt(shares.sum())
    needed = (critical - pulls[residuals == 0].sum()) / 2
    crossings, stretch = residuals / axis, 1.0
    for ahead in (crossings, -crossings):
        if pulls @ ((ahead > 0) & (ahead < _FLAT * critical)) < needed:
            rows = np.flatnonzero((ahead > 0) & (pulls > 0))
            rows = rows[np.argsort(ahead[rows])]
            enough = rows[np.cumsum(pulls[rows]) >= needed]
            stretch = max([stretch, *ahead[enough[:1]] / critical])
    return stretch


def _is_coarse(outcomes: Floats, residuals: Floats, counts: Floats, rank: int) -> bool:
    """Whether the outcome's steps are large beside the standard errors.

    Chance moves the fit past about √n rows. Those rows are then tied with it, or take few values.
    """
    reach = math.sqrt(counts.sum() * rank / 2)
    if counts[residuals == 0].sum() - rank > max(_TIED_ROWS * reach, 2):
        return True
    share = min((rank + _NEAR_ROWS * reach) / counts.sum(), 1.0)
    sizes = np.abs(residuals)
    is_near = sizes <= _quantiles(sizes, counts, [share])[0]
    values = len(np.unique(outcomes[is_near]))
    return values <= _FEW_VALUES and counts[is_near].sum() > 2 * values
