"""Random effects beside errors that have a covariance of their own: `repeated` or `variance`.

Whitening the rows by that covariance leaves plain random effects. Its own parameters are
differentiated numerically.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from formulareg.arrays import Floats
from formulareg.errors import NotAvailableError
from formulareg.estimators.mixed.group_sums import GroupSums, later_products
from formulareg.estimators.mixed.random_effects import RandomEffects, change_of_products
from formulareg.estimators.mixed.shapes import Shape
from formulareg.estimators.mixed.structure import Products, Slopes
from formulareg.estimators.mixed.visits import VisitTable
from formulareg.numerics.coded import DesignBlock

_STEP = 1e-4


@dataclass(frozen=True)
class Combined:
    """θ is the parameters of the visits' shape, then of log σ², then of the random effects."""

    plain: RandomEffects
    groups: Sequence[GroupSums]
    rows: Floats  # rows × (M's columns, then each factor's Z), times the roots of the weights
    table: VisitTable | None
    shape: Shape | None
    columns: Floats  # of log σ²
    offset: Floats
    copies: Floats  # how many rows each stands for
    is_exact = False

    @property
    def _of_visits(self) -> int:
        return self.shape.size if self.shape else 0

    @property
    def size(self) -> int:
        """The number of the errors' own parameters."""
        return self._of_visits + int(self.columns.shape[1])

    def whitened(self, theta: Floats, step: Floats | None = None) -> tuple[float, RandomEffects]:
        """With the errors' log determinant. A `step` moves their covariance in a straight line."""
        logs = self.columns @ theta[self._of_visits : self.size] + self.offset
        if step is not None:
            logs += np.log1p(self.columns @ step[self._of_visits : self.size])
        rows, log_det = self.rows * np.exp(-logs / 2)[:, None], float(logs @ self.copies)
        if self.table is not None and self.shape is not None:
            covariance, changes = self.shape.at(theta[: self._of_visits])
            if step is not None:
                covariance = covariance + np.tensordot(step[: self._of_visits], changes, 1)
            of_visits, whiteners = self.table.whiteners(covariance)
            if np.isinf(log_det := log_det + of_visits):
                return np.inf, self.plain
            rows = self.table.times(whiteners, self.table.spread(rows))[self.table.places]
        return log_det, self._of_rows(np.ascontiguousarray(rows.T))

    def _of_rows(self, lines: Floats) -> RandomEffects:
        sums, width = self.plain.sums, len(self.plain.sums.products)
        own = np.split(lines[width:], np.cumsum([size for size, _ in sums.shapes])[:-1])

        def by_group(block: Floats, place: int) -> Floats:
            codes, count = self.groups[place].codes, sums.shapes[place][1]
            assert codes is not None
            summed = partial(DesignBlock(block).sums_by, codes, count)
            return np.stack(list(map(summed, own[place])), axis=1)

        fixed = np.hstack([by_group(lines[:width], i).reshape(width, -1) for i in range(len(own))])
        later = later_products(self.groups, own) if len(own) > 1 else None
        products, first = lines[:width] @ lines[:width].T, by_group(own[0], 0)
        sums = sums._replace(products=products, first=first, fixed=fixed, later=later)
        return replace(self.plain, sums=sums)

    def at(self, theta: Floats) -> Products:
        of_errors, effects = self.whitened(theta)
        log_det, products, slopes = effects.at(theta[self.size :])
        return Products(of_errors + log_det, products, partial(self._slopes, theta, slopes))

    def _slopes(self, theta: Floats, of_effects: Callable[[Floats], Slopes], k: Floats) -> Slopes:
        traces, products = np.empty(self.size), np.empty((self.size, *k.shape))
        second = of_effects(k)
        guide, here = np.zeros((len(theta),) * 2), self.at(theta)
        guide[self.size :, self.size :] = second.second
        for place, step in enumerate(_STEP * np.eye(self.size, len(theta))):
            ahead, behind = self.at(theta + step), self.at(theta - step)
            traces[place] = (ahead.log_det - behind.log_det) / (2 * _STEP)
            products[place] = (ahead.products - behind.products) / (2 * _STEP)
            values = [own.log_det + np.vdot(k, own.products) for own in (ahead, here, behind)]
            guide[place, place] = np.diff(values, 2)[0] / _STEP**2
        return Slopes(
            np.append(traces, second.log_det), np.vstack([products, second.products]), guide
        )

    def recharted(self, theta: Floats) -> tuple[Self, Floats]:
        plain, of_effects = self.plain.recharted(theta[self.size :])
        shape, own = self.shape.recharted(theta[: self._of_visits]) if self.shape else (None, [])
        theta = np.concatenate([own, theta[self._of_visits : self.size], of_effects])
        return replace(self, plain=plain, shape=shape), theta

    def twice_along(self, theta: Floats, directions: Floats) -> Floats:
        if self.shape is not None and self.columns.size:
            raise NotAvailableError(
                'se="KR" is not given for random effects, repeated= and variance= all together. '
                "Leave se= out, for Satterthwaite's df.",
                options=["se", "repeated", "variance"],
            )
        own, plain = theta[self.size :], self.plain
        _, products, factors = self.whitened(theta)[1].solve(own)
        total = np.zeros(products.shape)
        for direction in directions:  # half of the second difference, along a straight line in V
            length = 10 * _STEP / np.abs(direction).max()
            for step in (length * direction, -length * direction):
                moved = own + step[self.size :]
                change = self.whitened(theta, step)[1].solve(moved)[1] - products
                # Γ is not linear in θ, so its own part is taken out to first order.
                curves = list(map(np.subtract, plain.matrices(moved), plain.matrices(own)))
                total += (change - change_of_products(factors, curves)) / (2 * length**2)
        return total

    def normal_equations(self, theta: Floats, combination: Floats) -> Floats:
        return self.whitened(theta)[1].normal_equations(theta[self.size :], combination)
