"""The Laplace likelihood: least absolute deviations, solved exactly."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from formulareg.arrays import EPS, Floats, row_norms
from formulareg.design.model_data import ModelData, design_matrix
from formulareg.errors import FormulaRegError
from formulareg.estimate import Estimate
from formulareg.estimate.scores import LEAST_CURVATURE
from formulareg.estimate.words import Method, Verification
from formulareg.estimators import words
from formulareg.estimators.custom import check_loss_options, row_scores, with_bread
from formulareg.estimators.least_squares.coordinates import Coordinates, whitened
from formulareg.estimators.least_squares.solution import (
    Solution,
    as_estimate,
    closed_form,
    residual_ss,
)
from formulareg.estimators.options import Options
from formulareg.numerics.residuals import Line
from formulareg.numerics.ridge import spectrum

_NEAR_ROWS, _FEW_VALUES, _TIED_ROWS = 2.0, 3, 0.75
_MANY_ROWS = 15
_FLAT = 1.5  # times the kernel's interval, which chance alone seldom makes the sign test's
_LABEL = 'loss="absolute"'
_TIES = (
    "the outcome takes few values near the fit, so its median moves in jumps. Compare means, with "
    'loss="squared" and se="jackknife".'
)
_NOT_UNIQUE = "Other coefficients reach the same absolute loss; this is one of the best fits."


def check(options: Options) -> None:
    if options.penalty:
        raise FormulaRegError(
            'penalty= needs a smooth loss, and loss="absolute" is not. Use ridge=.',
            options=["loss", "ridge"],
        )
    if options.solver != "auto":
        raise FormulaRegError(
            'loss="absolute" is not smooth and has its own exact method, so '
            f"solver={options.solver!r} does not apply. Leave solver= out.",
            options=["loss", "solver"],
        )
    check_loss_options(options, _LABEL)


def default_se(options: Options) -> str:
    return "kernel"


def needs_all_rows(options: Options) -> str:
    return _LABEL


def describe(data: ModelData, options: Options, is_unique: bool) -> Method:
    likelihood = " (Laplace maximum likelihood)" * (data.weighting != "sampling")
    return words.method(
        options,
        data.spec,
        name=f"Least absolute deviations{likelihood}",
        label=_LABEL,
        summed=f"Σ {'weight·' * bool(data.roles.weights)}|residual|",
        cautions=() if is_unique else (_NOT_UNIQUE,),
    )


def scale_and_llf(data: ModelData, total_loss: float) -> tuple[float, float]:
    """Sampling weights have no scale of their own, so they count as if their mean were 1."""
    scale = total_loss / (data.total_weight if data.weighting == "sampling" else data.nobs)
    return scale, log_likelihood(data.nobs, total_loss, scale, data.log_weights)


def log_likelihood(nobs: int, total_loss: float, scale: float, log_weights: float) -> float:
    """A row with weight w has the density (w / 2b)·exp(−w|r| / b), where b is the `scale`."""
    if not scale:
        return math.inf
    return log_weights - nobs * math.log(2 * scale) - total_loss / scale


def total_loss(data: ModelData, coefficients: Floats, penalty: Floats | None) -> float:
    """Σ weight·|residual| + ½·λ·wᵀDw, for coefficients of the design's shifted columns."""
    sample = data.dataset.whole(_LABEL)
    matrix = design_matrix(data.spec, sample, data.raw_shift)
    squares = 0.0 if penalty is None else float(np.sum((penalty * coefficients) ** 2))
    return Line(coefficients).absolute_error(matrix) + squares / 2


def fit(data: ModelData, options: Options, strength: float) -> Estimate:
    """The exact minimum, in coordinates that the closed form whitens, with a kernel bread."""
    from formulareg.numerics.solvers.absolute import least_absolute

    closed = closed_form(data, options.ridge, strength)
    (matrix, sample), space = data.whole(_LABEL), _coordinates(data, closed)
    design, response = matrix.dense(_LABEL, space.basis), matrix.response()
    penalty = of_penalty = None
    if closed.strength:
        penalty = (closed.strength**0.5 * closed.scales)[:, None] * space.basis
        of_penalty = penalty.T @ penalty
    found = least_absolute(design, response, sample.weights, penalty)

    residuals = response - design @ found.point
    rounding = (
        64 * EPS * (np.abs(response) + abs(data.y_shift) + np.abs(design) @ np.abs(found.point))
    )
    residuals[np.abs(residuals) <= rounding] = 0.0
    weights = np.ones(sample.count) if sample.weights is None else sample.weights
    total = float(weights @ np.abs(residuals)) if closed.rss or closed.strength else 0.0
    counts = weights if data.dataset.counted else np.ones(sample.count)
    precisions = weights if data.has_precisions else 1.0
    densities = _density_at_median(precisions * residuals, counts)
    curvatures = 2 * weights * precisions * densities
    curvatures = curvatures.clip(LEAST_CURVATURE * curvatures.mean())
    hessian = design.T @ (design * curvatures[:, None])
    if of_penalty is not None:
        hessian += of_penalty
    coefficients = space.coefficients(found.point)
    gaps = found.violation, found.gap * data.nobs, math.nan
    solution = replace(
        closed,
        coefficients=coefficients,
        rss=residual_ss(data, coefficients) if total else 0.0,
        trace=found.trace,
        route=space.coefficients(np.array(found.trace.points)),
        verification=Verification(True, *gaps, "duality", "exact", len(found.trace.rows) - 1),
    )
    solution = with_bread(solution, space, hessian, of_penalty)
    rows = row_scores(weights * found.dual, curvatures)
    if _is_coarse(sample.used(sample.y), residuals, counts, len(found.point)):
        rows["obstacle"] = _TIES
    elif total and not strength:
        # Each coefficient's own direction, but the middle of the rows in place of the intercept.
        combinations = np.eye(len(solution.root))
        if data.spec.recipe.intercept:
            combinations[0] = data.sums.columns
        directions = combinations @ solution.root
        directions = directions[directions.any(axis=1)]
        directions /= row_norms(directions)[:, None]
        axes = matrix.dense(_LABEL, solution.root @ directions.T).T
        lengths = np.array([_stretch(axis, residuals, weights, counts) for axis in axes])
        rows["stretches"] = (directions * lengths[:, None])[lengths > 1]
    method = describe(data, options, found.unique)
    scale, llf = scale_and_llf(data, total)
    return replace(
        as_estimate(data, options, solution, method, llf, rows), quantile=0.5, scale=scale
    )


def _coordinates(data: ModelData, closed: Solution) -> Coordinates:
    """Under ridge, a direction that no row sees is zero at the optimum, and is left out."""
    fit = data.qr
    if not (closed.strength and len(fit.aliased)):
        return whitened(closed)
    directions = spectrum(fit, closed.scales)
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
