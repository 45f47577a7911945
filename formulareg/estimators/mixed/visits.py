"""Rows as a table of visits by units. Units that came to the same visits sit side by side."""

from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats, Ints, Mask, spans_of
from formulareg.design.groups import visit_order
from formulareg.design.sample import Sample
from formulareg.errors import FormulaRegError, listing
from formulareg.estimators.mixed.shapes import Factored, Powers, Shape
from formulareg.formula.grouping import Repeated
from formulareg.formula.text_checks import check_spelling, check_types

MOST_VISITS = {"unstructured": 30, "ar1": 1_000, "exchangeable": 1_000}
_MOST_VALUES = 100_000_000


@dataclass(frozen=True)
class VisitTable:
    repeated: Repeated
    labels: np.ndarray
    places: tuple[Ints, Ints]  # each row's visit and unit
    patterns: Mask  # patterns × visits
    counts: Ints  # of the units with each pattern

    @classmethod
    def of(cls, repeated: Repeated, sample: Sample, width: int) -> "VisitTable":
        """`width` is the number of values that a row will have."""
        units, visits, labels = _coded(repeated, sample)
        count, size = int(units.max()) + 1, len(labels)
        _check_size(repeated, size, count * size * width)
        seen = np.bincount(units * size + visits, minlength=count * size)
        if (is_twice := seen[units * size + visits] > 1).any():
            first = is_twice & (units == units[is_twice][0]) & (visits == visits[is_twice][0])
            raise FormulaRegError(
                f"repeated= needs one row for each {repeated.unit} at each {repeated.time}, and "
                f"{sample.name_rows(first)} have the same pair. Remove or average such rows. If "
                "ids are reused, as they may be across sites, make a column that tells them apart.",
                options=["repeated"],
            )
        if size < 2 or count == sample.count:
            raise FormulaRegError(
                f"no {repeated.unit} has two rows, so there is no correlation to estimate. Check "
                "that the unit comes first in Repeated(unit, time), or leave repeated= out.",
                options=["repeated"],
            )
        present = seen.reshape(count, size) > 0
        keys = np.packbits(present, axis=1)
        _, firsts, which, counts = np.unique(
            keys.view(f"V{keys.shape[1]}").ravel(), True, True, True
        )
        _check_size(repeated, size, len(counts) * size**2 * 4)
        ranks = np.argsort(np.argsort(which, kind="stable"))
        return cls(repeated, labels, (visits, ranks[units]), present[firsts], counts)

    @property
    def pairs(self) -> Floats:
        """How many units came to each pair of visits."""
        return np.asarray((self.patterns.T * self.counts.astype(float)) @ self.patterns)

    def spans(self, width: int) -> list[slice]:
        """Each pattern's columns, in a table with this many values a unit."""
        return spans_of((self.counts * width).tolist())

    def spread(self, rows: Floats) -> Floats:
        """visits × units × values, with zeros for the visits that were missed."""
        table = np.zeros((len(self.labels), int(self.counts.sum()), rows.shape[1]))
        table[self.places] = rows
        return table

    def of_patterns(self, covariance: Floats) -> Floats:
        """Each pattern's own covariance, with the identity at its missed visits."""
        is_seen = self.patterns[:, :, None] & self.patterns[:, None]
        return np.where(is_seen, covariance, np.eye(len(covariance)))

    def whiteners(self, covariance: Floats) -> tuple[float, Floats]:
        """The log determinant over all the units, and each pattern's inverse Cholesky factor."""
        covariances = self.of_patterns(covariance)
        try:
            lower = np.linalg.cholesky(covariances)
        except np.linalg.LinAlgError:  # the infinite value turns the step down
            return np.inf, covariances
        log_det = 2 * float(self.counts @ np.log(lower.diagonal(axis1=1, axis2=2)).sum(axis=1))
        return log_det, np.asarray(np.linalg.inv(lower))

    def times(self, matrices: Floats, table: Floats) -> Floats:
        """Each unit's visits, times the matrix of its pattern."""
        flat = table.reshape(len(table), -1)
        found = np.empty(flat.shape)
        for matrix, span in zip(matrices, self.spans(table.shape[2])):
            np.matmul(matrix, flat[:, span], out=found[:, span])
        return found.reshape(table.shape)

    def shape(self, residuals: Floats) -> tuple[Shape, Floats]:
        """The covariance's shape, and a start from the residuals' own moments."""
        table, pairs, size = self.spread(residuals[:, None])[..., 0], self.pairs, len(self.labels)
        moments = table @ table.T / pairs.clip(1)
        if self.repeated.structure == "unstructured":
            self._check_pairs(pairs)
            spreads = np.sqrt(moments.diagonal() / moments.diagonal().mean()).clip(1e-6)
            correlations = moments / moments.diagonal().mean() / np.outer(spreads, spreads)
            values, vectors = np.linalg.eigh(correlations)
            root = np.linalg.cholesky(vectors * values.clip(0.02) @ vectors.T) * spreads[:, None]
            free = Factored(root, np.zeros(size, np.intp), is_pinned=True)
            return free, free.parameters(np.eye(size))
        lags = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
        shape = Powers(lags, -1.0)
        if self.repeated.structure == "exchangeable":
            shape = Powers(lags.clip(max=1), -1 / (self.patterns.sum(axis=1).max() - 1))
        nearest = shape.powers[(pairs > 0) & (lags > 0)].min()
        rho = np.average(moments, weights=pairs * (shape.powers == nearest)) / np.mean(residuals**2)
        return shape, shape.parameters(rho if nearest == 1 else max(rho, 0.1) ** (1 / nearest))

    def _check_pairs(self, pairs: Floats) -> None:
        if len(apart := np.argwhere(pairs == 0)):
            first, second = self.labels[apart[0]].tolist()
            raise FormulaRegError(
                f"no {self.repeated.unit} is seen at both {first!r} and {second!r} of "
                f"{self.repeated.time}, so an unstructured covariance cannot be estimated. Merge "
                'or drop a visit, or use the structure "ar1" or "exchangeable".',
                options=["structure"],
            )


def _coded(repeated: Repeated, sample: Sample) -> tuple[Ints, Ints, np.ndarray]:
    (units, of_units), (visits, of_visits) = map(sample.grouping, (repeated.unit, repeated.time))
    check_types(repeated.unit, of_units.values)
    check_types(repeated.time, of_visits.values)
    if sample.chunk.columns[repeated.time].kind == "text":
        check_spelling(repeated.time, repeated.time, of_visits.values)
    order, is_certain = visit_order(sample, repeated.time)
    if repeated.structure == "ar1" and not is_certain:
        raise FormulaRegError(
            f'the structure "ar1" needs the visits in order, and that of {repeated.time} is not '
            f"known: {listing(of_visits.values.tolist(), 8)}. Make it a number, or an ordered "
            "category."
        )
    return units.astype(np.intp), np.argsort(order)[visits], of_visits.values[order]


def _check_size(repeated: Repeated, visits: int, values: float) -> None:
    most = MOST_VISITS[repeated.structure]
    if visits > most or values > _MOST_VALUES:
        limit = f"{most:,} visits" if visits > most else f"a table of {_MOST_VALUES:,} values"
        raise FormulaRegError(
            f"{repeated.time} has {visits:,} different values, and the limit for the structure "
            f"{repeated.structure!r} is {limit}. Give the scheduled visit as the time. For times "
            f"that differ from unit to unit, use a random effect: (1 | {repeated.unit}).",
            options=["repeated"],
        )
