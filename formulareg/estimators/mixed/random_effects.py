"""V = I + Z·Γ·Zᵀ: random effects beside independent errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from formulareg.arrays import Floats
from formulareg.estimators.mixed.elimination import EffectSums, Solved, eliminate
from formulareg.estimators.mixed.group_sums import Groups
from formulareg.estimators.mixed.shapes import Factored
from formulareg.estimators.mixed.structure import Products, Slopes
from formulareg.numerics import stacks

_STEP = 1e-3  # in θ, for a second difference


@dataclass(frozen=True)
class RandomEffects:
    """θ is each factor's parameters, in the order of elimination."""

    sums: EffectSums
    shapes: tuple[Factored, ...]

    @property
    def is_exact(self) -> bool:
        """With several factors, ZᵀV⁻¹Z has entries off its diagonal, which are left out."""
        return len(self.shapes) == 1

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *accumulate(s.size for s in self.shapes)])]

    def solve(self, theta: Floats) -> tuple[float, Floats, list[Solved]]:
        return eliminate(
            self.sums, [s.root(theta[span]) for s, span in zip(self.shapes, self.spans)]
        )

    def at(self, theta: Floats) -> Products:
        log_det, products, solved = self.solve(theta)
        return Products(log_det, products, partial(self._slopes, theta, solved))

    def _slopes(self, theta: Floats, factors: list[Solved], k: Floats) -> Slopes:
        traces, products = np.empty(len(theta)), np.empty((len(theta), *k.shape))
        second = np.zeros((len(theta),) * 2)
        for shape, span, solved in zip(self.shapes, self.spans, factors):
            changes, size = shape.at(theta[span])[1], len(solved.own)
            flat, own = changes.reshape(len(changes), -1), solved.own.reshape(size**2, -1)
            seen = stacks.paired_blocks(k @ solved.fixed, solved.fixed, size).reshape(own.shape)
            total = own.sum(axis=1)
            traces[span], products[span] = flat @ total, _changes_of_products(solved, changes)
            both = (own @ (2 * seen - own).T).reshape((size,) * 4).transpose(3, 0, 1, 2)
            bend = shape.bend(theta[span], (total - seen.sum(axis=1)).reshape(size, size))
            second[span, span] = flat @ both.reshape(size**2, -1) @ flat.T + bend
        return Slopes(traces, products, second)

    def recharted(self, theta: Floats) -> tuple[Self, Floats]:
        shapes, parts = zip(*(s.recharted(theta[span]) for s, span in zip(self.shapes, self.spans)))
        return replace(self, shapes=shapes), np.concatenate(parts)

    def twice_along(self, theta: Floats, directions: Floats) -> Floats:
        return self.second_differences(theta, directions, lambda step: self)

    def second_differences(
        self, theta: Floats, directions: Floats, after: Callable[[Floats], "RandomEffects"]
    ) -> Floats:
        """Half of MᵀV⁻¹M's second derivatives along straight lines in V.

        Our parameters are the directions' last. `after` gives the structure after a step in others.
        """
        _, products, factors = self.solve(theta)
        total = np.zeros(products.shape)
        for direction in directions:
            length = _STEP / np.abs(direction).max()
            for step in (length * direction, -length * direction):
                moved = theta + step[-len(theta) :]
                change = after(step).solve(moved)[1] - products
                for shape, span, solved in zip(self.shapes, self.spans, factors):
                    # Γ is not linear in θ, and its curve is taken back out.
                    curve = shape.at(moved[span])[0] - shape.at(theta[span])[0]
                    change -= _changes_of_products(solved, curve[None])[0]
                total += change / (2 * length**2)
        return total

    def normal_equations(self, theta: Floats, combination: Floats) -> Floats:
        """V⁻¹ times a residual is that residual less the predicted effects."""
        sums, matrices = (
            self.sums,
            [s.at(theta[span])[0] for s, span in zip(self.shapes, self.spans)],
        )

        def predicted(parts: Sequence[Floats]) -> Floats:
            return np.concatenate(
                [(m @ p.reshape(len(m), -1)).ravel() for m, p in zip(matrices, parts)]
            )

        effects = predicted([combination @ solved.fixed for solved in self.solve(theta)[2]])
        return np.asarray(sums.products @ combination - sums.fixed @ effects)


def _changes_of_products(solved: Solved, changes: Floats) -> Floats:
    """MᵀV⁻¹M's derivative along each of these changes in one factor's Γ."""
    width, size = len(solved.fixed), len(solved.own)
    rows = solved.fixed.reshape(width * size, -1)
    both = (rows @ rows.T).reshape(width, size, width, size).transpose(1, 3, 0, 2)
    return -(changes.reshape(-1, size**2) @ both.reshape(size**2, -1)).reshape(-1, width, width)


def starting(groups: Sequence[Groups], rows: float) -> tuple[tuple[Factored, ...], Floats]:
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
    within = min(max(1 - max(shares), 0.02), 1.0)
    shapes = tuple(Factored(np.eye(len(own.names)), own.blocks) for own in groups)
    return shapes, np.concatenate(
        [
            shape.parameters((moment / within - np.eye(len(moment))) / square)
            for shape, moment, square in zip(shapes, moments, squares)
        ]
    )
