"""V = I + Z·Γ·Zᵀ: random effects beside independent errors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from formulareg.arrays import Floats
from formulareg.estimators.mixed.elimination import EffectSums, Solution, Solved, eliminate
from formulareg.estimators.mixed.group_sums import GroupSums
from formulareg.estimators.mixed.shapes import Factored
from formulareg.estimators.mixed.structure import Products, Slopes, Structure
from formulareg.numerics import stacks
from formulareg.threads import blas_for

_STEP = 1e-4  # in θ
_WORTH_BLAS_THREADS = 2_500  # crossed effects. Idle threads spin, which slows the sparse work.


@dataclass(frozen=True)
class RandomEffects(Structure):
    """With several factors, `Slopes.second` leaves out ZᵀV⁻¹Z's entries off its diagonal."""

    sums: EffectSums
    _latest: dict[bytes, Solution] = field(default_factory=dict, init=False)

    def solve(self, theta: Floats) -> Solution:
        """The latest answer is kept, since the one at the optimum is wanted several times."""
        if (found := self._latest.get(key := theta.tobytes())) is None:
            self._latest.clear()
            roots = [shape.root(theta[span]) for shape, span in self.chart.factors]
            crossed = sum(size * count for size, count in self.sums.shapes[self.sums.nested :])
            with blas_for(crossed, largest=_WORTH_BLAS_THREADS):
                found = self._latest[key] = eliminate(self.sums, roots)
        return found

    def factors(self, theta: Floats) -> list[Solved]:
        return self.solve(theta)[2]

    def at(self, theta: Floats) -> Products:
        log_det, products, solved = self.solve(theta)
        return Products(log_det, products, partial(self._slopes, theta, solved))

    def _slopes(self, theta: Floats, factors: list[Solved], k: Floats) -> Slopes:
        traces, products = np.zeros(len(theta)), np.zeros((len(theta), *k.shape))
        second = np.zeros((len(theta),) * 2)
        for (shape, span), solved in zip(self.chart.factors, factors):
            changes, size = shape.at(theta[span])[1], len(solved.own)
            flat, own = changes.reshape(len(changes), -1), solved.own.reshape(size**2, -1)
            seen = stacks.paired_blocks(k @ solved.fixed, solved.fixed, size).reshape(own.shape)
            total = own.sum(axis=1)
            traces[span], products[span] = flat @ total, _changes_of_products(solved, changes)
            both = (own @ (2 * seen - own).T).reshape((size,) * 4).transpose(3, 0, 1, 2)
            bend = shape.bend(theta[span], (total - seen.sum(axis=1)).reshape(size, size))
            second[span, span] = flat @ both.reshape(size**2, -1) @ flat.T + bend
        return Slopes(traces, products, second)

    def twice_along(self, theta: Floats, directions: Floats) -> Floats:
        """It is half the rate at which MᵀV⁻¹M's slope changes, with V' held."""
        total = np.zeros(self.sums.products.shape)
        for direction in directions:
            length = _STEP / np.abs(direction).max()
            pairs = self.chart.factors
            changes = [np.tensordot(direction[span], s.at(theta[span])[1], 1) for s, span in pairs]
            for step in (length, -length):
                total += change_of_products(self.factors(theta + step * direction), changes) / (
                    4 * step
                )
        return total

    def normal_equations(self, theta: Floats, combination: Floats) -> Floats:
        """V⁻¹ times a residual is that residual less the predicted effects."""
        effects = [
            (matrix @ (combination @ solved.fixed).reshape(len(matrix), -1)).ravel()
            for matrix, solved in zip(self.chart.matrices(theta), self.factors(theta))
        ]
        sums = self.sums
        return np.asarray(sums.products @ combination - sums.fixed @ np.concatenate(effects))


def change_of_products(factors: Sequence[Solved], changes: Sequence[Floats]) -> Floats:
    """MᵀV⁻¹M's derivative along a change in every factor's Γ."""
    return np.asarray(sum(_changes_of_products(*pair)[0] for pair in zip(factors, changes)))


def _changes_of_products(solved: Solved, changes: Floats) -> Floats:
    """MᵀV⁻¹M's derivative along each of these changes in one factor's Γ."""
    width, size = len(solved.fixed), len(solved.own)
    rows = solved.fixed.reshape(width * size, -1)
    both = (rows @ rows.T).reshape(width, size, width, size).transpose(1, 3, 0, 2)
    return -(changes.reshape(-1, size**2) @ both.reshape(size**2, -1)).reshape(-1, width, width)


def starting(groups: Sequence[GroupSums], rows: float) -> tuple[list[Factored], list[Floats]]:
    """The shapes, and a start from the moments of the groups' least-squares residuals."""
    moments, squares, shares = [], [], []
    for own in groups:
        size, count = own.shape
        totals = own.fixed[-1].reshape(size, count)
        moments.append(rows * totals @ totals.T / count)
        squares.append(float(np.vdot(own.own, own.own)) / (size * count))
        shares.append(
            (moments[-1].trace() - size) / squares[-1] * count / (rows - size * count or 1)
        )
    within = min(max(1 - max(shares, default=0.0), 0.02), 1.0)
    shapes = [Factored(np.eye(len(own.names)), own.blocks) for own in groups]
    return shapes, [
        shape.parameters((moment / within - np.eye(len(moment))) / square)
        for shape, moment, square in zip(shapes, moments, squares)
    ]
