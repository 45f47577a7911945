"""Cross-products of the raw columns: the sums over the rows that every fit starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.numerics import exact
from formulareg.numerics.rows import Crossing, Rows
from formulareg.threads import share

_WIDE, _WIDEST_SHARED = 64, 1_500


@dataclass(frozen=True)
class Precision:
    """How to form the products. Arrays have one value for each product, dense ones first."""

    shift: Floats  # dense products only
    units: Floats | None = None  # powers of two that bring extreme columns into range
    slices: int = 1  # more than one gives extra digits, and needs units that keep norms under 1


class _Entry(NamedTuple):
    """One value in each row, which belongs in the column `start + cell`."""

    start: int
    cells: int
    cell: Ints
    values: Floats | None  # None is all ones


class _Block(NamedTuple):
    dense: Floats
    entries: list[_Entry]


def largest_values(rows: Rows, shift: Floats) -> Floats:
    """The largest weighted magnitude of each product."""
    products = rows.dense + [product for c in rows.crossings for product in c.products]
    shifts = np.concatenate([shift, np.zeros(len(products) - len(shift))])
    largest = np.zeros(len(products))
    for span in rows.spans(len(products)):
        sizes = np.abs(rows.fill(products, span, shifts))
        if rows.weights is not None:
            sizes *= np.sqrt(rows.weights[span])
        largest = np.maximum(largest, sizes.max(axis=1))
    return largest


def cross_products(rows: Rows, precision: Precision) -> tuple[Floats, ...]:
    """ZᵀWZ: one matrix, or with several slices a (high, low) pair."""
    # BLAS beats counting for a crossing with few columns, and sooner when there are many pairs.
    few = 20 if len(rows.crossings) > 8 else 12
    builder = _Builder(rows, precision, few)
    count = precision.slices
    # Exact products are summed apart. The rest are too small for their rounding to matter.
    pairs = {
        (i, j): (i, j) if i + j < count - 1 else None for i in range(count) for j in range(i, count)
    }

    def add_up(spans: Sequence[slice]) -> list[Floats]:
        halves = {key: np.zeros((rows.size, rows.size)) for key in dict.fromkeys(pairs.values())}
        for span in spans:
            blocks = builder.blocks(span)
            for (i, j), key in pairs.items():
                _add_half(halves[key], blocks[i], blocks[j])
        return list(halves.values())

    # Each thread needs sums of its own, which a very wide design cannot afford.
    values = rows.count * builder.width * count if rows.size * count <= _WIDEST_SHARED else 0
    # Threads queue for Python's lock at each column that they fill, so wide blocks are made longer.
    width = max(min(builder.width, _WIDE), builder.width // 4) if count == 1 else builder.width
    halves, *others = share(add_up, rows.spans(width * count), values)
    for other in others:
        halves = list(map(np.add, halves, other))
    parts: Any = [half + half.T for half in halves]
    if count > 1:
        parts = exact.total(parts)
    if builder.order is not None:
        parts = [part.take(builder.order, 0).take(builder.order, 1) for part in parts]
    return tuple(parts)


def _add_half(half: Floats, left: _Block, right: _Block) -> None:
    """Add H, such that H + Hᵀ is leftᵀ·right + rightᵀ·left, or leftᵀ·left for one block."""
    same, width = left is right, len(left.dense)
    products = np.dot(left.dense, right.dense.T)  # not @: see threads.py
    half[:width, :width] += 0.5 * products if same else products
    for entries, dense in [(left.entries, right.dense), (right.entries, left.dense)][: 2 - same]:
        for start, cells, cell, values in entries:
            for index, line in enumerate(dense if values is None else dense * values):
                half[index, start : start + cells] += np.bincount(cell, line, cells)
    for index, one in enumerate(left.entries):
        for other in right.entries[index if same else 0 :]:
            _add_pair(half, one, other, 0.5 if one is other else 1.0)


def _add_pair(half: Floats, one: _Entry, other: _Entry, share: float) -> None:
    values = one.values if other.values is None else other.values
    if one.values is not None and other.values is not None:
        values = one.values * other.values
    if one.cell is other.cell:
        diagonal = np.arange(one.cells)
        sums = np.bincount(one.cell, values, one.cells)
        half[one.start + diagonal, other.start + diagonal] += share * sums
    elif one.cells * other.cells <= len(one.cell):
        sums = np.bincount(one.cell * other.cells + other.cell, values, one.cells * other.cells)
        corner = half[one.start : one.start + one.cells, other.start : other.start + other.cells]
        corner += sums.reshape(corner.shape)
    else:
        places = (one.start + one.cell) * len(half) + other.start + other.cell
        np.add.at(half.reshape(-1), places, 1.0 if values is None else values)


class _Builder:
    """Fills blocks. Crossings with few columns are written out beside the dense columns."""

    def __init__(self, rows: Rows, precision: Precision, few: int) -> None:
        self.rows, self.precision = rows, precision
        self.products = rows.dense + [product for c in rows.crossings for product in c.products]
        self.shift = precision.shift
        self.width = len(rows.dense)
        self.places: list[tuple[Crossing, int, int, bool]] = []
        self.order: Ints | None = None
        if not rows.crossings:
            return
        self.shift = np.concatenate([self.shift, np.zeros(len(self.products) - self.width)])
        first = position = len(rows.dense)
        self.width += sum(crossing.size for crossing in rows.crossings if crossing.size <= few)
        later, starts = self.width, [np.arange(first)]
        for crossing in rows.crossings:
            size, written = crossing.size, crossing.size <= few
            start = position if written else later
            self.places.append((crossing, first, start, written))
            starts.append(np.arange(start, start + size))
            first += len(crossing.products)
            position, later = (position + size, later) if written else (position, later + size)
        if any(start != crossing.start for crossing, _, start, _ in self.places):
            self.order = np.concatenate(starts)

    def blocks(self, span: slice) -> list[_Block]:
        cells = [crossing.cell(span) for crossing in self.rows.crossings]
        return [self._arrange(values, cells) for values in self._slices(span)]

    def _slices(self, span: slice) -> list[Floats]:
        rows, precision = self.rows, self.precision
        roots = None if rows.weights is None else np.sqrt(rows.weights[span])
        if precision.slices == 1:
            values = rows.fill(self.products, span, self.shift)
            if precision.units is not None:
                values *= precision.units[:, None]
            if roots is not None:
                values *= roots
            return [values]
        assert precision.units is not None
        high, low = exact.two_sum(rows.fill(self.products, span), -self.shift[:, None])
        high, low = high * precision.units[:, None], low * precision.units[:, None]
        if roots is not None:
            high, error = exact.two_product(high, roots)
            low = low * roots + error
        return exact.slices(high, low, 1.0, rows.count, precision.slices)

    def _arrange(self, values: Floats, cells: list[Ints]) -> _Block:
        rows, precision = self.rows, self.precision
        dense = values[: len(rows.dense)]
        if self.width > len(dense):
            dense = np.empty((self.width, values.shape[1]))
            dense[: len(rows.dense)] = values[: len(rows.dense)]
        unscaled = rows.weights is None and precision.slices == 1 and precision.units is None
        entries = []
        for (crossing, first, start, written), cell in zip(self.places, cells):
            indicators = cell == np.arange(crossing.cells)[:, None] if written else None
            for line, product in zip(values[first:], crossing.products):
                if indicators is not None:
                    np.multiply(indicators, line, out=dense[start : start + crossing.cells])
                elif unscaled and not product:
                    entries.append(_Entry(start, crossing.cells, cell, None))
                elif precision.slices == 1 or line.any():
                    entries.append(_Entry(start, crossing.cells, cell, line))
                start += crossing.cells
        return _Block(dense, entries)
