"""The coordinates that a solver works in, and the objectives written in them."""

from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats, Ints, row_norms
from formulareg.design.model_data import ModelData
from formulareg.errors import ConvergenceError
from formulareg.estimators.least_squares.solution import Solution
from formulareg.estimators.options import Options
from formulareg.numerics.solvers.base import Objective, Solver, Trace
from formulareg.numerics.solvers.losses import SQUARED, Loss
from formulareg.numerics.solvers.rowwise import RowObjective

# Past this, unit-length columns are still too correlated for a gradient method to finish soon.
_WHITEN_FROM_CONDITION = 1e4


@dataclass
class Coordinates:
    """A point u stands for the coefficients origin + basis·u. Aliased columns have no coordinate.

    A one-dimensional `basis` is a diagonal, over the `live` columns.
    """

    basis: Floats
    root: Floats  # the closed form's root, in these coordinates
    size: int
    live: Ints | slice
    origin: Floats | None = None
    condition: float = 1.0  # roughly that of the Hessian, with its columns at unit length

    def coefficients(self, points: Floats) -> Floats:
        """For one point, or for one to a row."""
        if self.basis.ndim == 2:
            values = points @ self.basis.T
        elif len(self.basis) == self.size:
            values = points * self.basis
        else:
            values = np.zeros((*points.shape[:-1], self.size))
            values[..., self.live] = points * self.basis
        return values if self.origin is None else values + self.origin

    def minimise(self, solver: Solver, objective: Objective) -> tuple[Trace, Floats]:
        """The run, and its points as coefficients. A failed run leaves them on its error."""

        def route(trace: Trace) -> Floats:  # a point can end with log σ²
            return self.coefficients(np.array(trace.points)[:, : self.basis.shape[-1]])

        try:
            trace = solver.minimise(objective)
        except ConvergenceError as error:
            error.route = route(error.run) if error.run else None
            raise
        return trace, route(trace)

    def columns(self, matrix: Floats) -> Floats:
        return matrix @ self.basis if self.basis.ndim == 2 else matrix[:, self.live] * self.basis


def stacked(data: ModelData, closed: Solution) -> tuple[Floats, Floats]:
    """The factor and target whose squared distance is the RSS plus the ridge penalty."""
    penalty = closed.strength**0.5 * closed.scales if closed.strength else None
    return stack(data.qr.factor, data.qr.target, penalty)


def stack(factor: Floats, target: Floats, penalty: Floats | None) -> tuple[Floats, Floats]:
    if penalty is None:
        return factor, target
    return np.vstack([factor, np.diag(penalty)]), np.append(target, np.zeros(len(penalty)))


def _live(data: ModelData, closed: Solution) -> Ints | slice:
    aliased = data.qr.aliased
    if closed.strength or not len(aliased):
        return slice(None)
    return np.setdiff1d(np.arange(len(closed.coefficients)), aliased)


def whitened(closed: Solution) -> Coordinates:
    """Coordinates with a unit Hessian. They depend on X and λ, and owe nothing to y."""
    size, rank = closed.root.shape
    return Coordinates(closed.root, np.eye(rank), size, slice(None), condition=max(rank, 1))


def scaled(data: ModelData, closed: Solution, factor: Floats, whiten: bool = True) -> Coordinates:
    """Centred columns of unit length, or whitened ones if those are very correlated."""
    live = _live(data, closed)
    lengths = row_norms(factor[:, live].T)
    root = closed.root[live] * lengths[:, None]
    condition = max(float(np.vdot(root, root)), 1.0)
    if whiten and condition > _WHITEN_FROM_CONDITION:
        return whitened(closed)
    return Coordinates(1 / lengths, root, len(closed.root), live, None, condition)


def unscaled(data: ModelData, closed: Solution) -> Coordinates:
    """The coefficients of the columns as they are."""
    sums, live, size = data.sums, _live(data, closed), len(closed.root)
    basis, root, origin = np.eye(size), closed.root.copy(), np.zeros(size)
    basis[0] += sums.shift
    root[0] -= sums.shift @ closed.root
    origin[0] = -sums.y_shift
    balanced = (root * row_norms((stacked(data, closed)[0] @ basis).T)[:, None])[live]
    condition = max(float(np.vdot(balanced, balanced)), 1.0)
    return Coordinates(basis[:, live], root[live], size, live, origin, condition)


def row_objective(
    data: ModelData, options: Options, closed: Solution, space: Coordinates, purpose: str
) -> RowObjective:
    """The loss summed over the rows, for a custom loss or penalty and for minibatches."""
    matrix, sample = data.whole(purpose)
    response = matrix.response()
    origin = np.zeros(space.size) if space.origin is None else space.origin
    if space.origin is not None:
        response -= matrix.times(origin)
    to_coefficients, start = space.basis, origin
    if options.penalty is not None:  # it is written in the coefficients that users see
        to_coefficients, start = data.unshifted(space.basis), data.unshifted(origin, data.y_shift)
    loss = options.loss if isinstance(options.loss, Loss) else SQUARED
    ridge = closed.strength * closed.scales**2
    design = matrix.dense(purpose, space.basis)
    return RowObjective(
        design, response, sample.weights, loss, to_coefficients, start, ridge, options.penalty
    )
