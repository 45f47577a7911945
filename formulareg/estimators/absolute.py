"""Least absolute deviations, solved exactly, and any other quantile q by tilting them.

A row's loss is |r| + tilt·r, with a tilt of 2q − 1. That is twice the pinball loss.
"""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from formulareg.arrays import EPS, Floats, Ints, row_norms
from formulareg.design.model_data import ModelData, design_matrix
from formulareg.errors import FormulaRegError
from formulareg.estimate import Estimate
from formulareg.estimate.scores import LEAST_CURVATURE
from formulareg.estimate.words import Method, Verification, percentile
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
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.residuals import Line
from formulareg.numerics.ridge import spectrum
from formulareg.threads import blas_for, share

_NEAR_ROWS, _FEW_VALUES, _TIED_ROWS = 2.0, 3, 0.75
_FEWEST_CROSSED = 0.49  # rows, under which a side of the sign test shows nothing
_FLAT = 1.5  # times the kernel's interval, which chance alone seldom makes the sign test's
_ROUNDING, _MANY_ROWS = 1e-9, 10_000
_LABEL = 'loss="absolute"'
_TIES = (
    "the outcome takes few values near the fit, so its {} moves in jumps. Compare means, with "
    'loss="squared" and se="jackknife".'
)
_NOT_UNIQUE = "Other coefficients reach the same {} loss; this is one of the best fits."


def _label(options: Options) -> str:
    return _LABEL if options.quantile == 0.5 else f"quantile={options.quantile!r}"


def check(options: Options) -> None:
    label = _label(options)
    if options.penalty:
        raise FormulaRegError(
            f"penalty= needs a smooth loss, and {label} is not. Use ridge=.",
            options=[options.loss_option, "ridge"],
        )
    if options.solver != "auto":
        raise FormulaRegError(
            f"{label} is not smooth and has its own exact method, so "
            f"solver={options.solver!r} does not apply. Leave solver= out.",
            options=[options.loss_option, "solver"],
        )
    check_loss_options(options, label)


def default_se(options: Options) -> str:
    return "kernel"


needs_all_rows = _label


def describe(data: ModelData, options: Options, is_unique: bool) -> Method:
    likelihood = " (Laplace maximum likelihood)" * (data.weighting != "sampling")
    name, loss = f"Least absolute deviations{likelihood}", "|residual|"
    estimation = ""
    if tilt := 2 * options.quantile - 1:
        name = f"Quantile regression for the {percentile(options.quantile)}"
        loss = f"(|residual| {'+' if tilt > 0 else '−'} {abs(tilt):.10g}·residual)"
        estimation = f"The {percentile(options.quantile)} was fitted by minimising {{}}."
    return words.method(
        options,
        data.spec,
        name=name,
        label=_label(options),
        summed=f"Σ {'weight·' * bool(data.roles.weights)}{loss}",
        regression="linear quantile regression" if tilt else "linear regression",
        estimation=estimation,
        cautions=() if is_unique else (_NOT_UNIQUE.format("pinball" if tilt else "absolute"),),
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
    """Its many thin products lose more in waiting for BLAS's threads than they gain."""
    with blas_for(len(data.factor), 0) if data.rows > _MANY_ROWS else nullcontext():
        return _fit(data, options, strength)


def _fit(data: ModelData, options: Options, strength: float) -> Estimate:
    """The exact minimum, in coordinates that the closed form whitens, with a kernel bread."""
    from formulareg.numerics.solvers.absolute import least_absolute

    closed, quantile = closed_form(data, options.ridge, strength), options.quantile
    tilt = 2 * quantile - 1
    spread = math.sqrt(1 - tilt**2)  # of a row's derivative, which is tilt ± 1
    (matrix, sample), space = data.whole(_LABEL), _coordinates(data, closed)
    design, response = matrix.dense(_LABEL, space.basis), matrix.response()
    penalty = of_penalty = None
    if closed.strength:
        penalty = (closed.strength**0.5 * closed.scales)[:, None] * space.basis
        of_penalty = penalty.T @ penalty
    found = least_absolute(design, response, sample.weights, penalty, tilt)

    residuals = response - design @ found.point
    rounding = (
        64 * EPS * (np.abs(response) + abs(data.y_shift) + np.abs(design) @ np.abs(found.point))
    )
    residuals[np.abs(residuals) <= rounding] = 0.0
    weights = sample.weights_or_ones
    losses = np.abs(residuals) + tilt * residuals
    total = float(weights @ losses) if closed.rss or closed.strength else 0.0
    counts = weights if data.dataset.counted else np.ones(sample.count)
    precisions = weights if data.has_precisions else 1.0
    densities = _densities(precisions * residuals, counts, quantile)
    curvatures = 2 * weights * precisions * densities
    curvatures = curvatures.clip(LEAST_CURVATURE * curvatures.mean())
    design *= (scales := np.sqrt(curvatures))[:, None]
    hessian = design.T @ design
    if of_penalty is not None:
        hessian += of_penalty
    coefficients = space.coefficients(found.point)
    if not strength:  # tied outcomes often make a slope exactly zero, and it should read so
        parts = np.abs(coefficients) * data.column_sizes
        coefficients[parts < 64 * EPS * parts.max()] = 0.0
    gaps = found.violation, found.gap * data.nobs, math.nan
    solution = replace(
        closed,
        coefficients=coefficients,
        rss=residual_ss(data, coefficients) if total else 0.0,
        trace=found.trace,
        route=space.coefficients(np.array(found.trace.points)),
        verification=Verification(True, *gaps, "duality", "exact", found.trace.iterations),
    )
    solution = with_bread(solution, space, hessian, of_penalty)
    rows = row_scores(signs := weights * (found.dual + tilt), curvatures)
    if _is_coarse(sample.used(sample.y), residuals, counts, len(found.point), spread):
        rows["obstacle"] = _TIES.format(percentile(quantile))
    elif total and not strength and np.isfinite(solution.root).all():
        root = (data.factor @ space.basis).T @ (data.factor @ solution.root)  # for `design`
        directions = _directions(matrix, design, scales, root)
        del design  # the axes are as large
        axes = matrix.dense(_LABEL, solution.root @ directions.T).T
        clusters = [sample.grouping(name)[0] for name in data.roles.cluster]
        stretch = partial(_stretch, residuals, weights, counts, spread, signs, clusters)
        lengths = np.concatenate(share(lambda some: [*map(stretch, some)], [*axes], axes.size))
        rows["stretches"] = (directions * lengths[:, None])[lengths > 1]
    method = describe(data, options, found.unique)
    scale, llf = scale_and_llf(data, total)
    llf += 2 * data.nobs * math.log(spread)  # the asymmetric Laplace density's constant
    return replace(
        as_estimate(data, options, solution, method, llf, rows), quantile=quantile, scale=scale
    )


def _coordinates(data: ModelData, closed: Solution) -> Coordinates:
    """Under ridge, a direction that no row sees is zero at the optimum, and is left out."""
    qr = data.qr
    if not (closed.strength and len(qr.aliased)):
        return whitened(closed)
    directions = spectrum(qr, closed.scales)
    kept = directions.kept(np.array([closed.strength]))[:, 0]
    return whitened(replace(closed, root=directions.to_coefficients * np.sqrt(kept)))


def _quantiles(values: Floats, counts: Floats, shares: list[float]) -> Floats:
    """Those of the values, each repeated as its count says."""
    if counts.sum() == len(values):  # one sort is quicker than np.quantile's partitions
        ranks, ordered = np.arange(float(len(values))), np.sort(values)
    else:
        order = np.argsort(values)
        ends = np.cumsum(counts[order])
        ranks = np.column_stack([ends - counts[order], ends - 1]).ravel()
        ordered = np.repeat(values[order], 2)
    return np.interp(np.multiply(shares, ranks[-1]), ranks, ordered)


def _densities(residuals: Floats, counts: Floats, quantile: float) -> Floats:
    """Each row's share of a Gaussian kernel estimate, with Hall and Sheather's bandwidth."""
    total, z = counts.sum(), special.ndtri(quantile)
    shape = 1.5 * math.exp(-(z**2)) / (2 * math.pi * (2 * z**2 + 1))
    step = (special.ndtri(0.975) ** 2 * shape / total) ** (1 / 3)
    while step >= min(quantile, 1 - quantile):
        step /= 2
    low, high = _quantiles(residuals, counts, [0.25, 0.75])
    centred = residuals - counts @ residuals / total
    deviation = math.sqrt(counts @ centred**2 / max(total - 1, 1))
    width = special.ndtri(quantile + step) - special.ndtri(quantile - step)
    width *= min(deviation, (high - low) / 1.34 or deviation)
    return np.exp(-0.5 * (residuals / width) ** 2) / (width * math.sqrt(2 * math.pi))


def _directions(matrix: Matrix, design: Floats, scales: Floats, root: Floats) -> Floats:
    """Whitened directions for the sign test, which are the same however the columns are coded.

    One moves each cell of the factors alone. The others are the principal axes of the density.
    The rows of `design` are already multiplied by the `scales`, their curvatures' roots.
    """
    cells = np.empty((0, len(root)))
    for crossing in matrix.rows.crossings:
        codes = crossing.cell(slice(None))
        sums = np.column_stack([np.bincount(codes, scales * column) for column in design.T])
        cells = np.vstack([cells, sums[sums.any(axis=1)] @ root])
    cells /= row_norms(cells)[:, None]
    _, sizes, others = np.linalg.svd(cells)
    others = others[np.count_nonzero(sizes > _ROUNDING) :]
    return np.vstack([cells, np.linalg.svd(root @ others.T)[2] @ others])


def _stretch(
    residuals: Floats,
    weights: Floats,
    counts: Floats,
    spread: float,
    signs: Floats,
    clusters: list[Ints],
    axis: Floats,
) -> float:
    """How much wider than the kernel says an interval must be, along one whitened direction.

    The kernel smooths over a gap at the quantile, and is too narrow for a small group with a wide
    spread. The sign test, which needs no density, shows both: the fit can then move far before
    enough residuals change their sign. It takes more of them if a cluster's `signs` go together.
    """
    shared = [float(np.linalg.norm(np.bincount(codes, signs * axis))) for codes in clusters]
    pulls = weights * np.abs(axis)
    if not (moves := pulls > _ROUNDING * pulls.max()).all():  # a cell leaves most rows still
        rows = np.flatnonzero(moves)
        residuals, pulls, counts, axis = residuals[rows], pulls[rows], counts[rows], axis[rows]
    shares = pulls * (each := pulls / counts)
    critical = 2 * max([spread * math.sqrt(total := shares.sum()), *shared])
    typical = np.dot(shares, each) / total  # the pull of a row that matters
    crossings, stretch = residuals / axis, 1.0
    near = np.flatnonzero(np.abs(crossings) < _FLAT * critical)
    passed = pulls[near] @ (crossings[near] == 0)
    for side, is_ahead in ((1, crossings > 0), (-1, crossings < 0)):
        # Past the last rows that matter the sign test has no limit, so it goes only half way.
        reach = min(critical, passed + np.dot(shares, is_ahead) / typical)
        needed = (reach - passed) * (0.5 - _ROUNDING)  # a cell's equal rows can make exactly half
        soon = is_ahead[near] & (abs(crossings[near]) < _FLAT * reach)
        if needed > _FEWEST_CROSSED * typical and pulls[near] @ soon < needed:
            ahead = side * crossings
            rows = np.flatnonzero(is_ahead)
            rows = rows[np.argsort(ahead[rows])]
            enough = rows[np.cumsum(pulls[rows]) >= needed]
            stretch = max([stretch, *ahead[enough[:1]] / reach])
    return stretch


def _is_coarse(
    outcomes: Floats, residuals: Floats, counts: Floats, rank: int, spread: float
) -> bool:
    """Whether the outcome's steps are large beside the standard errors.

    Chance moves the fit past about √n rows. Those rows are then tied with it, or take few values.
    """
    reach = spread * math.sqrt(counts.sum() * rank / 2)
    if counts[residuals == 0].sum() - rank > max(_TIED_ROWS * reach, 2):
        return True
    near = min((rank + _NEAR_ROWS * reach) / counts.sum(), 1.0)
    sizes = np.abs(residuals)
    is_near = sizes <= _quantiles(sizes, counts, [near])[0]
    values = len(np.unique(outcomes[is_near]))
    return values <= _FEW_VALUES and counts[is_near].sum() > 2 * values
