"""Random effects beside errors that have a covariance of their own: `repeated` or `variance`.

Whitening the rows by that covariance leaves plain random effects. Its own parameters are
differentiated numerically.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from formulareg.arrays import Floats
from formulareg.errors import NotAvailableError
from formulareg.estimators.mixed.elimination import EffectSums, Solved
from formulareg.estimators.mixed.group_sums import GroupSums, later_products
from formulareg.estimators.mixed.random_effects import RandomEffects, change_of_products
from formulareg.estimators.mixed.structure import Products, Slopes, Structure
from formulareg.estimators.mixed.visits import VisitTable
from formulareg.numerics.coded import DesignBlock

_STEP = 1e-4


@dataclass(frozen=True)
class Combined(Structure):
    plain: EffectSums  # of the rows as they are
    groups: Sequence[GroupSums]
    rows: Floats  # rows × (M's columns, then each factor's Z), times the roots of the weights
    table: VisitTable | None
    columns: Floats  # of log σ²
    offset: Floats
    copies: Floats  # how many rows each stands for

    def _whitened(self, theta: Floats, step: Floats | None = None) -> tuple[float, RandomEffects]:
        """With the errors' log determinant. A `step` moves their covariance in a straight line."""
        chart, step = self.chart, 0 * theta if step is None else step
        logs = self.columns @ theta[chart.of_logs] + self.offset
        logs += np.log1p(self.columns @ step[chart.of_logs])
        rows, log_det = self.rows * np.exp(-logs / 2)[:, None], float(logs @ self.copies)
        if self.table is not None and chart.visits is not None:
            covariance, changes = chart.visits.at(theta[chart.of_visits])
            covariance = covariance + changes.T @ step[chart.of_visits]
            of_visits, whiteners = self.table.whiteners(covariance)
            if np.isinf(log_det := log_det + of_visits):
                return np.inf, RandomEffects(chart, self.plain)
            rows = self.table.times(whiteners, self.table.spread(rows))[self.table.places]
        return log_det, RandomEffects(chart, self._sums(np.ascontiguousarray(rows.T)))

    def _sums(self, lines: Floats) -> EffectSums:
        width, shapes = len(self.plain.products), self.plain.shapes
        own = np.split(lines[width:], np.cumsum([size for size, _ in shapes])[:-1])

        def by_group(block: Floats, place: int) -> Floats:
            summed = partial(DesignBlock(block).sums_by, self.groups[place].codes, shapes[place][1])
            return np.stack(list(map(summed, own[place])), axis=1)

        fixed = np.hstack([by_group(lines[:width], i).reshape(width, -1) for i in range(len(own))])
        later = later_products(self.groups, own) if len(own) > 1 else None
        products, first = lines[:width] @ lines[:width].T, by_group(own[0], 0)
        return self.plain._replace(products=products, first=first, fixed=fixed, later=later)

    def factors(self, theta: Floats) -> list[Solved]:
        return self._whitened(theta)[1].factors(theta)

    def at(self, theta: Floats) -> Products:
        of_errors, effects = self._whitened(theta)
        here = effects.at(theta)
        here = here._replace(log_det=here.log_det + of_errors)
        return here._replace(slopes=partial(self._slopes, theta, here))

    def _slopes(self, theta: Floats, here: Products, k: Floats) -> Slopes:
        traces, products, guide = found = here.slopes(k)
        for place, step in enumerate(_STEP * np.eye(self.chart.of_logs.stop, len(theta))):
            ahead, behind = self.at(theta + step), self.at(theta - step)
            traces[place] = (ahead.log_det - behind.log_det) / (2 * _STEP)
            products[place] = (ahead.products - behind.products) / (2 * _STEP)
            values = [own.log_det + np.vdot(k, own.products) for own in (ahead, here, behind)]
            guide[place, place] = np.diff(values, 2)[0] / _STEP**2
        return found

    def twice_along(self, theta: Floats, directions: Floats) -> Floats:
        if self.table is not None and self.columns.size:
            raise NotAvailableError(
                'se="KR" is not given for random effects, repeated= and variance= all together. '
                "Leave se= out, for Satterthwaite's df.",
                options=["se", "repeated", "variance"],
            )
        _, products, factors = self._whitened(theta)[1].solve(theta)
        total, matrices = np.zeros(products.shape), self.chart.matrices
        for direction in directions:  # half of the second difference, along a straight line in V
            length = 10 * _STEP / np.abs(direction).max()
            for step in (length * direction, -length * direction):
                change = self._whitened(theta, step)[1].solve(theta + step)[1] - products
                # Γ is not linear in θ, so its own part is taken out to first order.
                curves = list(map(np.subtract, matrices(theta + step), matrices(theta)))
                total += (change - change_of_products(factors, curves)) / (2 * length**2)
        return total

    def normal_equations(self, theta: Floats, combination: Floats) -> Floats:
        return self._whitened(theta)[1].normal_equations(theta, combination)
