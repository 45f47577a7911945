"""Where the climb starts: a least-squares fit of rough values of eta, improved on a few rows."""

import math
from contextlib import suppress

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample
from formulareg.errors import ConvergenceError, FormulaRegError
from formulareg.estimate.distribution import VARIANCE
from formulareg.estimators.likelihood.objective import Climb, Curvature, Problem, on_rows
from formulareg.estimators.likelihood.rows import RowLikelihood
from formulareg.families import is_built_in
from formulareg.families.links import LINKS
from formulareg.families.own import check_at_start, log_densities
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.solvers.newton import Newton

Batch = tuple[Matrix, Sample]

_PILOT_RUNS, _RUN_ROWS = 500, 64
# The pilot's own error is several of its standard errors, and a rare level must not run away in it.
_ROUGHLY = Newton(tolerance=0.5, max_iter=25)


def pilot_rows(data: ModelData) -> Batch:
    """Enough rows to come near the maximum. They are in short runs, which are quick to fetch."""
    matrix, sample = data.visible
    stride = sample.count // _PILOT_RUNS
    if stride < 3 * _RUN_ROWS:
        return matrix, sample
    starts = np.random.default_rng(0).integers(stride - _RUN_ROWS, size=_PILOT_RUNS)
    starts += stride * np.arange(_PILOT_RUNS)
    picks = np.add.outer(starts, np.arange(_RUN_ROWS)).ravel()
    return matrix.take(picks), sample.take(picks)


def cold_start(data: ModelData, problem: Problem, rows: Batch) -> Floats:
    """The likeliest of the family's guesses."""
    likelihood = problem.likelihood
    family, (_, sample) = likelihood.family, rows
    guesses = []
    for response in family.working_responses(sample.used(sample.outcome)):
        if np.isfinite(response).all():
            eta, residuals = least_squares(data, problem, response, rows)
            if likelihood.has_precisions and sample.weights is not None:
                residuals = residuals * np.sqrt(sample.weights)
            for guess in family.starts(residuals):
                others = (_level(data, likelihood, name, guess[name]) for name in family.parameters)
                guesses.append(np.concatenate([eta, *others]))
    if is_built_in(family) and len(guesses) == 1:
        return guesses[0]
    by_row = [log_densities(family, *likelihood.arguments(point, *rows)) for point in guesses]
    totals = np.nan_to_num([values.sum() for values in by_row], nan=-np.inf, neginf=-np.inf)
    if not math.isfinite(totals.max()):
        impossible = min((~np.isfinite(values) for values in by_row), key=np.count_nonzero)
        raise FormulaRegError(
            f"the log-density is not finite in {sample.name_rows(impossible)} at any start "
            "tried. Check that the family can give those outcomes, or give it a method starts()."
        )
    if not is_built_in(family):
        check_at_start(family, *likelihood.arguments(guesses[totals.argmax()], *rows))
    return guesses[totals.argmax()]


def warmed(problem: Problem, start: Floats, rows: Batch, share: float) -> Floats:
    """Near the maximum on some of the rows, from which the whole needs only a few passes."""
    climb = Climb(on_rows(problem, rows, share), start)
    with suppress(ConvergenceError):  # a few rows can lack a maximum that all of them have
        _ROUGHLY.minimise(climb)
        if math.isfinite(climb.state.value):
            return climb.state.point + climb.step
    return start


def _level(data: ModelData, likelihood: RowLikelihood, name: str, value: float) -> Floats:
    """The coordinates at which a parameter has this value on every row, as near as it can."""
    own = next(predictor for predictor in likelihood.predictors if predictor.name == name)
    linked = LINKS[own.link].forward(value)
    if own.spec is None:
        return np.array([linked], dtype=float)
    part = data.parts[VARIANCE]
    sample = data.visible[1].parts[VARIANCE]
    offset = 0.0 if sample.offset is None else float(sample.used(sample.offset).mean())
    return np.asarray(
        (linked / own.gain - offset) * part.sums.columns @ own.basis / part.total_weight
    )


def least_squares(
    data: ModelData, problem: Problem, response: Floats, rows: Batch
) -> tuple[Floats, Floats]:
    """Eta's coordinates, and the residuals. A level that these rows lack gets the average."""
    (matrix, sample), own = rows, problem.likelihood.predictors[0]
    if sample.offset is not None:
        response = response - sample.used(sample.offset)
    weights = sample.weights_or_ones
    point = np.zeros(own.basis.shape[1])
    if data.has_constant:
        level = float(weights @ response / weights.sum())
        point += level * data.sums.columns @ own.basis / data.total_weight
    residuals, size = response - matrix.times(own.basis @ point), len(own.on_block)
    gram, sums = np.zeros((size, size)), np.zeros(size)
    for span in matrix.rows.spans(problem.likelihood.width(matrix)):
        block = own.block(matrix, span)
        assert block is not None
        gram += block.products(block, weights[span])
        sums += block.sums(weights[span] * residuals[span])
    hessian, share = own.on_block.T @ gram @ own.on_block, sample.count / data.rows
    if problem.penalty is not None:
        shrunk = problem.penalty.rows[:, : len(point)]
        hessian += share * shrunk.T @ shrunk
    if share < 1:
        hessian += 1e-9 * hessian.trace() / len(hessian) * np.eye(len(hessian))
    root = Curvature.of(hessian).root
    point += root @ (sums @ own.on_block @ root)
    return point, response - matrix.times(own.basis @ point)
