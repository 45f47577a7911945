"""Exact least absolute deviations, or any other quantile, with or without a ridge penalty."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from formulareg.arrays import Floats, row_norms
from formulareg.numerics.exact import power_of_two
from formulareg.numerics.solvers.absolute_interior import cholesky, interior_path, whitened_path
from formulareg.numerics.solvers.absolute_problem import AbsoluteProblem
from formulareg.numerics.solvers.absolute_vertex import snap, to_vertex
from formulareg.numerics.solvers.base import Trace

_BALANCED = 1e-13
_FEWEST_TO_SAMPLE = 4_000
# The half-width of the band of rows whose signs are in doubt, in standard errors of a pilot fit.
_BAND = 2.5


@dataclass(frozen=True)
class AbsoluteSolution:
    """The minimiser, with the evidence that it is one.

    `dual` lies in [−1, 1] and is the sign of each non-zero residual. `gap` and `violation` are
    those of `Certificate`. If `unique` is false, `point` is one corner of a set of minimisers.
    """

    point: Floats
    trace: Trace
    gap: float
    violation: float
    dual: Floats
    value: float
    unique: bool


class _Run(NamedTuple):
    point: Floats
    dual: Floats
    path: list[tuple[Floats, float]]  # the points on the way, each with its step


def least_absolute(
    design: Floats,
    response: Floats,
    weights: Floats | None = None,
    penalty_rows: Floats | None = None,
    tilt: float = 0.0,
) -> AbsoluteSolution:
    """Minimise Σ weight·(|r| + tilt·r) + ½‖penalty_rows·u‖² exactly; r = response − design·u."""
    problem, scales = _standardise(design, response, weights, penalty_rows)
    problem.tilt = tilt
    if len(scales):
        point, dual, path = _solve(problem, np.random.default_rng(0))
        point, unique = to_vertex(problem, point, dual)
    else:
        point, dual, path, unique = np.empty(0), np.sign(problem.response), [], True

    trace = Trace()

    def record(at: Floats, step: float, signs: Floats | None = None) -> None:
        residuals = problem.residuals(at)
        slope = problem.subgradient(at, np.sign(residuals) if signs is None else signs)
        trace.record(at / scales, problem.value(at, residuals), slope * scales, step)

    for visited, step in [(np.zeros_like(point), 0.0), *path]:
        record(visited, step)
    record(point, 1.0, dual)
    certificate = problem.certify(point, dual)
    if not certificate.holds():
        raise trace.failure(
            "The fit could not be proved optimal (relative duality gap "
            f"{certificate.gap:.1e}, dual violation {certificate.violation:.1e}). Remove nearly "
            "dependent columns, or narrow the range of the weights."
        )
    return AbsoluteSolution(trace.points[-1], trace, *certificate, dual, trace.rows[-1][0], unique)


def _standardise(
    design: Floats,
    response: Floats,
    weights: Floats | None,
    penalty_rows: Floats | None,
) -> tuple[AbsoluteProblem, Floats]:
    """Fold the weights into the rows, and scale the columns by powers of 2, which is exact."""
    design, response = np.asarray(design, dtype=float), np.asarray(response, dtype=float)
    norms = row_norms(design.T) / math.sqrt(len(design))
    scales = power_of_two(norms)
    design = np.divide(design, scales, order="F")
    if weights is not None:
        design *= weights[:, None]
        response = response * weights
    if penalty_rows is None:
        penalty_rows = np.empty((0, len(scales)))
    return AbsoluteProblem(design, response, penalty_rows / scales), scales


def _solve(problem: AbsoluteProblem, rng: np.random.Generator) -> _Run:
    """Portnoy and Koenker's method: a pilot fit to a sample settles the signs of most residuals.

    Rows of one settled sign act as a single row, their sum. The smaller problem has the same
    solution if those signs turn out right, which is checked.
    """
    nobs, width = problem.design.shape
    sample_size = 0.6 * (nobs * width) ** (2 / 3)
    if nobs < _FEWEST_TO_SAMPLE or sample_size > nobs / 3:
        return _solve_directly(problem)

    reach = _root_leverages(problem)
    chances = np.minimum(
        sample_size * np.maximum(reach / (reach.sum() or 1.0), reach**2 / width), 1
    )
    chances = np.maximum(chances, 0.1 * sample_size / nobs)
    rows = np.flatnonzero(rng.random(nobs) < chances)
    sample = problem.with_rows(
        problem.design[rows] / chances[rows, None], problem.response[rows] / chances[rows]
    )
    point = _solve(sample, rng).point
    path = [(point, 1.0)]

    residuals = problem.residuals(point)
    above = residuals > 0
    margins = np.maximum(abs(residuals) - problem.rounding(point), 0.0) / np.maximum(reach, 1e-100)
    band = int(_BAND * nobs * math.sqrt(width / sample_size))
    doubtful = margins <= np.partition(margins, band)[band]
    while np.count_nonzero(doubtful) < 0.8 * nobs:
        groups = np.array([above & ~doubtful, ~above & ~doubtful], dtype=float)
        rows = np.flatnonzero(doubtful)
        reduced = problem.with_rows(
            np.vstack([problem.design[rows], groups @ problem.design]),
            np.concatenate([problem.response[rows], groups @ problem.response]),
        )
        point, reduced_dual, _ = _solve_directly(reduced)
        dual = reduced_dual[-2:] @ groups
        dual[rows] = reduced_dual[:-2]
        residuals = problem.residuals(point)
        if not problem.row_gaps(point, residuals, dual).any():
            return _Run(point, dual, path)
        path.append((point, 1.0))
        crossed = ~doubtful & ((residuals > 0) != above)
        few = np.count_nonzero(crossed) <= band / 4
        if few:
            doubtful |= crossed
        if not (few and crossed.any() and len(path) % 3):
            band = min(2 * band, nobs - 1)
            doubtful |= margins <= np.partition(margins, band)[band]
    return _solve_directly(problem)


def _root_leverages(problem: AbsoluteProblem) -> Floats:
    """The root of each row's leverage, which is proportional to its fitted value's error."""
    columns = problem.design.T
    return row_norms((dtrtri(cholesky(columns @ columns.T))[0].T @ columns).T)


def _solve_directly(problem: AbsoluteProblem) -> _Run:
    """Follow an interior path until its guess at the zero residuals proves right."""
    path: list[tuple[Floats, float]] = []
    best, least_error = None, math.inf
    for iterate in itertools.chain(interior_path(problem), whitened_path(problem)):
        path.append((iterate.point, iterate.step))
        if iterate.zeros is None:
            continue
        point, dual = snap(problem, iterate.point, iterate.dual, iterate.zeros)
        gap, violation = problem.certify(point, dual)
        # One wild response can dwarf the others' gaps, so nothing above rounding is let through.
        if gap == 0 and violation <= _BALANCED:
            return _Run(point, dual, path)
        if gap + violation < least_error:
            best, least_error = _Run(point, dual, path), gap + violation
    return best or _Run(iterate.point, iterate.dual, path)
