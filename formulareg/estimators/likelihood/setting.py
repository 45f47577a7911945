"""A family on its data: the problem to solve, and its parameters as users know them."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag, null_space

from formulareg.arrays import Floats, row_norms
from formulareg.design.model_data import ModelData, design_matrix
from formulareg.errors import ConvergenceError
from formulareg.estimate.distribution import VARIANCE, per_log_variance
from formulareg.estimators.likelihood.maximum import Maximum
from formulareg.estimators.likelihood.objective import Problem, RidgePenalty, RowClimb
from formulareg.estimators.likelihood.rows import LinearPredictor, RowLikelihood
from formulareg.families import Family
from formulareg.numerics.passes import scanned
from formulareg.numerics.ridge import solve_ridge
from formulareg.numerics.solvers.newton import Newton

_SLACK = 1e3  # stands for an infinite standard error


@dataclass(frozen=True)
class Setting:
    """`penalty` is the root of λD's diagonal, for the working columns."""

    data: ModelData
    family: Family
    penalty: Floats | None

    @cached_property
    def problem(self) -> Problem:
        """In coordinates where the columns are uncorrelated, and have a mean square of 1."""
        data, part = self.data, self.data.parts.get(VARIANCE)
        root = data.qr.root if self.penalty is None else solve_ridge(data.qr, self.penalty).root
        length = math.sqrt(data.total_weight)
        return self.in_bases(root * length, None if part is None else part.qr.root * length)

    def in_bases(self, basis: Floats, of_variance: Floats | None) -> Problem:
        data, family, (matrix, sample) = self.data, self.family, self.data.visible
        predictors = [LinearPredictor.of("", "identity", data, matrix, basis)]
        log_variance = [np.zeros(basis.shape[1])]
        for name, link in family.parameters.items():
            if name == family.sigma and of_variance is not None:
                part = data.parts[VARIANCE]
                rows = design_matrix(part.spec, sample.parts[VARIANCE], part.raw_shift)
                predictors.append(LinearPredictor.of(name, link, part, rows, of_variance))
                log_variance.append(part.sums.columns @ of_variance / part.total_weight)
            else:
                predictors.append(LinearPredictor.constant(name, link))
                log_variance.append(np.array([(name == family.sigma) / per_log_variance(link)]))
        has_precisions = data.has_precisions and family.sigma is not None
        likelihood, penalty = RowLikelihood(family, predictors, has_precisions), None
        if self.penalty is not None:
            shrunk = np.zeros((len(basis), likelihood.spans[-1].stop))
            shrunk[:, likelihood.spans[0]] = self.penalty[:, None] * basis
            penalty = RidgePenalty(shrunk, np.concatenate(log_variance))
        is_scaled = has_precisions or data.roles.has_counts
        weight = 1.0 if is_scaled else data.total_weight / data.rows
        weight *= family.dispersion(sample.used(sample.outcome)[:: sample.count // 1_000 + 1])
        return Problem(likelihood, partial(scanned, data.scan, likelihood.blocks), penalty, weight)

    @cached_property
    def to_reported(self) -> Floats:
        """From a point to the coefficients, and then the other parameters, as they are reported."""
        eta, *others = self.problem.likelihood.predictors
        part = self.data.parts.get(VARIANCE)
        maps = [part.unshifted(p.basis) if part and p.spec else p.basis for p in others]
        return np.asarray(block_diag(self.data.unshifted(self.data.embed(eta.basis)), *maps))

    def as_reported(self) -> Problem:
        """The problem whose point is those parameters themselves."""
        data, part = self.data, self.data.parts.get(VARIANCE)
        of_variance = None if part is None else part.shifted(np.eye(len(part.spec.names)))
        return self.in_bases(data.shifted(np.eye(len(data.spec.names))), of_variance)


@dataclass(frozen=True)
class Profile:
    """The capability `Likelihood`: the maximum again, under linear constraints."""

    setting: Setting
    maximum: Maximum
    start: Floats

    def deviance(self, constraints: Floats, values: Floats) -> float:
        problem, best, data = self.setting.problem, self.maximum, self.setting.data
        if data.matrix is not None:
            problem = problem.on(problem.likelihood.blocks(*data.whole()).kept())
        rows = constraints @ self.setting.to_reported[: constraints.shape[1]]
        lengths = row_norms(rows)
        if not (is_live := lengths > 0).any():  # aliased columns are held at zero already
            return 0.0
        rows, values = (rows / lengths[:, None])[is_live], (values / lengths)[is_live]
        cold = self.start + np.linalg.lstsq(rows, values - rows @ self.start, rcond=1e-12)[0]
        # The information shows how the others will follow. An unbounded direction gives way first.
        moves = np.hstack([best.root, _SLACK * block_diag(*best.unbounded)])
        move = np.linalg.lstsq(rows @ moves, values - rows @ best.point, rcond=1e-12)[0]
        starts = [cold, best.point + moves @ move]
        if not any(own.size for own in best.unbounded):  # far out, a climb can stall on the level
            starts = [min(starts, key=lambda point: problem.at(point).value)]
        least = np.fmin.reduce([_least(problem, own, null_space(rows, 1e-12)) for own in starts])
        return float(np.maximum(2 * (least - best.value), 0.0))


def _least(problem: Problem, start: Floats, free: Floats) -> float:
    """NaN if the climb fails. Where it only nears a limit, that value serves."""
    climb = RowClimb(problem, start, free)
    try:
        Newton(tolerance=1e-5).minimise(climb)
    except ConvergenceError:
        return math.nan
    return climb.least if math.isfinite(climb.state.value) else math.nan
