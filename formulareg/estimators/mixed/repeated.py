"""A covariance over visits, times each row's σ where that follows a formula."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from formulareg.arrays import Floats
from formulareg.estimators.mixed.shapes import Shape
from formulareg.estimators.mixed.structure import Products, Slopes, Structure
from formulareg.estimators.mixed.visits import VisitTable


@dataclass(frozen=True)
class OverVisits(Structure):
    """Arrays are visits × units × values."""

    table: VisitTable
    rows: Floats
    columns: Floats  # of log σ²
    offset: Floats

    @property
    def shape(self) -> Shape:
        assert self.chart.visits is not None
        return self.chart.visits

    def _scaled(self, theta: Floats) -> tuple[float, Floats]:
        if not (self.columns.size or self.offset.any()):
            return 0.0, self.rows
        logs = self.columns @ theta[self.shape.size :, None] + self.offset
        return float(logs.sum()), self.rows * np.exp(-logs / 2)

    def _inverses(self, covariance: Floats) -> tuple[float, Floats]:
        """Each pattern's, with zeros at its missed visits."""
        log_det, roots = self.table.whiteners(covariance)
        roots *= self.table.patterns[:, None]
        return log_det, roots.transpose(0, 2, 1) @ roots

    def at(self, theta: Floats) -> Products:
        of_logs, rows = self._scaled(theta)
        log_det, inverses = self._inverses(self.shape.at(theta[: self.shape.size])[0])
        solved = self.table.times(inverses, rows)
        slopes = partial(self._slopes, theta[: self.shape.size], inverses, rows, solved)
        return Products(log_det + of_logs, _gram(rows, solved), slopes)

    def _slopes(
        self, theta: Floats, inverses: Floats, rows: Floats, solved: Floats, k: Floats
    ) -> Slopes:
        table, changes, size = self.table, self.shape.at(theta)[1], len(rows)
        weighted = (solved.reshape(-1, len(k)) @ k).reshape(size, -1)
        flat, totals = solved.reshape(size, -1), inverses * table.counts[:, None, None]
        seen = np.array([weighted[:, span] @ flat[:, span].T for span in table.spans(len(k))])
        second = _paired_traces(changes, inverses, 2 * seen - totals)
        second += self.shape.bend(theta, (totals - seen).sum(axis=0))
        traces = changes.reshape(len(changes), -1) @ totals.sum(axis=0).ravel()
        products = -_sandwiches(changes, solved)
        if not self.columns.size:
            return Slopes(traces, products, second)
        columns = self.columns.reshape(-1, self.columns.shape[2])
        own = np.einsum("ij,ij->i", rows.reshape(-1, len(k)), weighted.reshape(-1, len(k)))
        pulled = (rows.reshape(-1, len(k)) @ k).reshape(rows.shape)
        mixed, twice, of_logs = [], (columns.T * own) @ columns / 2, []
        for place in range(columns.shape[1]):
            moved = rows * self.columns[..., place, None]
            half, moved_solved = _gram(moved, solved), table.times(inverses, moved)
            of_logs.append(-(half + half.T) / 2)
            mixed.append(np.tensordot(changes, moved_solved.reshape(size, -1) @ weighted.T))
            twice[place] += np.einsum("vuc,vuc->vu", moved_solved, pulled).ravel() @ columns / 2
        second = np.block([[second, np.transpose(mixed)], [np.array(mixed), twice]])
        return Slopes(
            np.append(traces, columns.sum(axis=0)), np.vstack([products, of_logs]), second
        )

    def twice_along(self, theta: Floats, directions: Floats) -> Floats:
        size, rows = self.shape.size, self._scaled(theta)[1]
        covariance, changes = self.shape.at(theta[:size])
        inverses = self._inverses(covariance)[1]
        solved, total = self.table.times(inverses, rows), np.zeros((rows.shape[2],) * 2)
        for direction in directions:
            moved = np.tensordot(np.tensordot(direction[:size], changes, 1), solved, 1)
            if self.columns.size:
                halves = self.columns @ direction[size:, None] / 2
                moved += halves * rows + np.tensordot(covariance, halves * solved, 1)
            total += _gram(moved, self.table.times(inverses, moved))
        return total

    def normal_equations(self, theta: Floats, combination: Floats) -> Floats:
        rows, table = self._scaled(theta)[1], self.table
        covariances = table.of_patterns(self.shape.at(theta[: self.shape.size])[0])
        residuals = rows @ combination
        solved = [np.linalg.solve(c, residuals[:, s]) for c, s in zip(covariances, table.spans(1))]
        return np.asarray(np.hstack(solved).ravel() @ rows.reshape(-1, len(combination)))


def _gram(first: Floats, second: Floats) -> Floats:
    return first.reshape(-1, first.shape[2]).T @ second.reshape(-1, second.shape[2])


def _paired_traces(changes: Floats, first: Floats, second: Floats) -> Floats:
    """The sum over the patterns of tr(changes[i]·first·changes[j]·second)."""
    count, size, _ = changes.shape
    if count < size:
        left, right = (
            (changes[:, None] @ own).reshape(count, -1, size, size) for own in (first, second)
        )
        return np.asarray(np.einsum("ipab,jpba->ij", left, right))
    both = (first.reshape(len(first), -1).T @ second.reshape(len(second), -1)).reshape((size,) * 4)
    flat = changes.reshape(count, -1)
    return np.asarray(flat @ both.transpose(3, 0, 1, 2).reshape(size**2, -1) @ flat.T)


def _sandwiches(changes: Floats, solved: Floats) -> Floats:
    """For each change: the sum over the units of solvedᵀ·change·solved."""
    size, units, width = solved.shape
    if len(changes) < size:
        return np.array([_gram(solved, np.tensordot(change, solved, 1)) for change in changes])
    by_unit = solved.transpose(1, 0, 2).reshape(units, -1)
    both = (by_unit.T @ by_unit).reshape(size, width, size, width)
    return np.asarray(np.tensordot(changes, both, ((1, 2), (0, 2))))
