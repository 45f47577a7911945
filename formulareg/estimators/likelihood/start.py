"""Where the climb starts: a least-squares fit of rough values of eta, improved on a few rows."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample
from formulareg.errors import ConvergenceError, FormulaRegError
from formulareg.estimate.distribution import VARIANCE, per_log_variance
from formulareg.estimators.likelihood.objective import Problem, RowClimb
from formulareg.estimators.likelihood.rows import Block, LinearPredictor, RowLikelihood
from formulareg.families import is_built_in
from formulareg.families.links import LINKS
from formulareg.families.own import check_at_start, log_densities
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.passes import Blocks
from formulareg.numerics.solvers.climb import Curvature
from formulareg.numerics.solvers.newton import Newton

_PILOT_RUNS, _RUN_ROWS = 500, 64
# The pilot's own error is several of its standard errors, and a rare level must not run away in it.
_ROUGHLY = Newton(tolerance=0.5, max_iter=25)


class Pilot(NamedTuple):
    """Enough of the rows to come near the maximum, or all of them."""

    likelihood: RowLikelihood
    matrix: Matrix
    sample: Sample
    blocks: Blocks
    share: float

    @classmethod
    def of(cls, data: ModelData, likelihood: RowLikelihood) -> "Pilot":
        """They are in short runs, which are quick to fetch."""
        matrix, sample = data.visible
        if (stride := sample.count // _PILOT_RUNS) >= 3 * _RUN_ROWS:
            starts = np.random.default_rng(0).integers(stride - _RUN_ROWS, size=_PILOT_RUNS)
            starts += stride * np.arange(_PILOT_RUNS)
            picks = np.add.outer(starts, np.arange(_RUN_ROWS)).ravel()
            matrix, sample = matrix.take(picks), sample.take(picks)
        blocks = likelihood.blocks(matrix, sample).kept()
        return cls(likelihood, matrix, sample, blocks, sample.count / data.rows)

    @property
    def y(self) -> Floats:
        return np.asarray(self.sample.used(self.sample.outcome))

    def arguments(self, point: Floats) -> tuple[Floats, Floats, dict[str, Any]]:
        """What the family's methods take."""
        return self.y, *self.likelihood.arguments(point, self.blocks)


def cold_start(data: ModelData, problem: Problem, pilot: Pilot, trust: Any = 1.0) -> Floats:
    """The likeliest of the family's guesses. `trust` is each row's say in them."""
    likelihood = problem.likelihood
    family, sample, guesses = likelihood.family, pilot.sample, []
    of_eta, *others = likelihood.predictors
    precisions = sample.weights_or_ones if likelihood.has_precisions else np.ones(1)
    for response in family.working_responses(y := pilot.y):
        if np.isfinite(response).all():
            point, residuals = least_squares(data, problem, response, pilot, trust)
            for guess in family.starts(residuals * np.sqrt(precisions * trust)):
                typical = {**guess}  # σ is for a row of weight 1, which need not be typical
                if family.sigma:
                    typical[family.sigma] /= math.sqrt(precisions.mean())
                lift = family.lift(y, response - residuals, typical) if data.has_constant else 0.0
                eta = point + lift * _ones(data, of_eta) if math.isfinite(lift) else point
                levels = (_level(data, own, guess[own.name]) for own in others)
                guesses.append(np.concatenate([eta, *levels]))
    if is_built_in(family) and len(guesses) == 1:
        return guesses[0]
    by_row = [log_densities(family, *pilot.arguments(point)) for point in guesses]
    totals = np.nan_to_num([values.sum() for values in by_row], nan=-np.inf, neginf=-np.inf)
    if not math.isfinite(totals.max()):
        impossible = min((~np.isfinite(values) for values in by_row), key=np.count_nonzero)
        raise FormulaRegError(
            f"the log-density is not finite in {sample.name_rows(impossible)} at any start "
            "tried. Check that the family can give those outcomes, or give it a method starts()."
        )
    if not is_built_in(family):
        check_at_start(family, *pilot.arguments(guesses[totals.argmax()]))
    return guesses[totals.argmax()]


def warmed(problem: Problem, start: Floats, pilot: Pilot) -> Floats:
    """Near the maximum on some of the rows, from which the whole needs only a few passes."""
    climb = RowClimb(problem.on(pilot.blocks, pilot.share), start)
    with suppress(ConvergenceError):  # a few rows can lack a maximum that all of them have
        _ROUGHLY.minimise(climb)
        if math.isfinite(climb.state.value):
            return climb.state.point + climb.step
    return start


def _level(data: ModelData, own: LinearPredictor, value: float) -> Floats:
    """The coordinates at which a parameter has this value on every row, as near as it can."""
    linked = LINKS[own.link].forward(value)
    if own.spec is None:
        return np.array([linked], dtype=float)
    part, sample = data.parts[VARIANCE], data.visible[1].parts[VARIANCE]
    offset = 0.0 if sample.offset is None else float(sample.used(sample.offset).mean())
    return (linked / per_log_variance(own.link) - offset) * _ones(part, own)


def _ones(data: ModelData, own: LinearPredictor) -> Floats:
    """The coordinates that come nearest to making a 1 on every row."""
    return data.sums.columns @ own.basis / data.total_weight


def least_squares(
    data: ModelData, problem: Problem, response: Floats, pilot: Pilot, trust: Any = 1.0
) -> tuple[Floats, Floats]:
    """Eta's coordinates, and the residuals. A level that these rows lack gets the average."""
    sample, own = pilot.sample, problem.likelihood.predictors[0]
    if sample.offset is not None:
        response = response - sample.used(sample.offset)
    weights = sample.weights_or_ones * trust
    level = data.has_constant * float(weights @ response / weights.sum())
    response = response - level

    def sums(block: Block) -> tuple[Floats, Floats]:
        design, some = block.designs[0], weights[block.span]
        return design.products(design, some), design.sums(some * response[block.span])

    gram, pulls = pilot.blocks.total(sums)
    hessian = own.on_block.T @ gram @ own.on_block
    if problem.penalty is not None:
        shrunk = problem.penalty.rows[:, : len(hessian)]
        hessian += pilot.share * shrunk.T @ shrunk
    if pilot.share < 1:
        hessian += 1e-9 * hessian.trace() / len(hessian) * np.eye(len(hessian))
    root = Curvature.of(hessian).root
    point = root @ (pulls @ own.on_block @ root)
    fitted = [block.designs[0].times(own.on_block @ point) for block in pilot.blocks]
    return point + level * _ones(data, own), response - np.concatenate(fitted)
