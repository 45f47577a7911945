"""A block of a design whose factors stay as codes, for sums whose weights change at every pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.numerics.matrix import Matrix

# Nanoseconds a row: for one count by cell, to write out one column, and for one product in BLAS.
_COUNTING, _WRITING, _MULTIPLYING = 2.0, 2.0, 0.1


class _Coded(NamedTuple):
    """One value in each row, which belongs in the column `columns.start + cell`."""

    columns: slice
    cells: int
    cell: Ints
    values: Floats | None  # None is all ones


class DesignBlock:
    """Its columns are those of `dense`, one to a row, and then those of the entries."""

    def __init__(self, dense: Floats, entries: Sequence[_Coded] = (), size: int = 0) -> None:
        self.dense, self.entries, self.size = dense, entries, size or len(dense)

    @classmethod
    def coded(cls, matrix: Matrix, span: slice) -> "DesignBlock":
        """The raw columns. The response's stays empty."""
        rows, entries = matrix.rows, []
        for crossing in rows.crossings:
            cell, cells = crossing.cell(span), crossing.cells
            for index, product in enumerate(crossing.products):
                start = crossing.start + index * cells
                values = rows.fill([product], span)[0] if product else None
                entries.append(_Coded(slice(start, start + cells), cells, cell, values))
        return cls(rows.fill(rows.dense[:-1], span, matrix.shift), entries, rows.size)

    def times(self, coefficients: Floats) -> Floats:
        total = np.dot(coefficients[: len(self.dense)], self.dense)
        for columns, _, cell, values in self.entries:
            part = coefficients[columns].take(cell)
            total += part if values is None else part * values
        return np.asarray(total)

    def sums(self, weights: Floats) -> Floats:
        """Xᵀ·weights."""
        sums = np.zeros(self.size)
        sums[: len(self.dense)] = np.dot(self.dense, weights)
        for columns, cells, cell, values in self.entries:
            sums[columns] = np.bincount(cell, _times(weights, values), cells)
        return sums

    def sums_by(self, cell: Ints, cells: int, weights: Floats | None) -> Floats:
        """columns × cells: the same within each cell of another factor."""
        other, sums = _Coded(slice(0, cells), cells, cell, weights), np.zeros((self.size, cells))
        for place, line in enumerate(self.dense):
            sums[place] = np.bincount(cell, _times(line, weights), cells)
        for entry in self.entries:
            sums[entry.columns] = _paired(entry, other, np.ones(len(cell)))
        return sums

    def products(self, other: "DesignBlock", weights: Floats) -> Floats:
        """Xᵀ·diag(weights)·Z, with Z the other block. The weights may have either sign."""
        products, weighted = np.zeros((self.size, other.size)), self.dense * weights
        left, right = len(self.dense), len(other.dense)
        products[:left, :right] = np.dot(weighted, other.dense.T)  # not @: see threads.py
        for entry in other.entries:
            products[:left, entry.columns] = _by_cell(weighted, entry)
        if other is self:
            products[left:, :left] = products[:left, left:].T
        for place, entry in enumerate(self.entries):
            if other is not self:
                products[entry.columns, :right] = _by_cell(other.dense * weights, entry).T
            for partner in other.entries[place if other is self else 0 :]:
                products[entry.columns, partner.columns] = pair = _paired(entry, partner, weights)
                if other is self:
                    products[partner.columns, entry.columns] = pair.T
        return products


def codes_pay(matrix: Matrix) -> bool:
    """Whether counting by cell is quicker than writing the design out for BLAS."""
    rows, width = matrix.rows, matrix.expansion.shape[1]
    entries = sum(len(crossing.products) for crossing in rows.crossings)
    dense = len(rows.dense)
    counting = _COUNTING * entries * (dense + entries) + _WRITING * dense + _MULTIPLYING * dense**2
    return counting < _WRITING * width + _MULTIPLYING * width**2


def _times(weights: Floats, values: Floats | None) -> Floats:
    return weights if values is None else weights * values


def _by_cell(lines: Floats, entry: _Coded) -> Floats:
    return np.array([np.bincount(entry.cell, _times(x, entry.values), entry.cells) for x in lines])


def _paired(one: _Coded, other: _Coded, weights: Floats) -> Floats:
    values = _times(_times(weights, one.values), other.values)
    if one.cell is other.cell:
        return np.diag(np.bincount(one.cell, values, one.cells))
    sums = np.bincount(one.cell * other.cells + other.cell, values, one.cells * other.cells)
    return sums.reshape(one.cells, other.cells).astype(float, copy=False)
