"""The raw columns of some rows, filled one block at a time and never stored whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats, Ints

Product = tuple[Floats, ...]  # of no columns, it is 1

_BLOCK_VALUES = 2**19
_PILOT_ROWS = 256


@dataclass(slots=True)
class Crossing:
    """A group of raw columns: each product of numeric columns within each cell."""

    start: int
    cells: int
    codes: list[tuple[Ints, int]]  # each factor's codes and its stride
    products: list[Product]

    @property
    def size(self) -> int:
        return self.cells * len(self.products)

    def cell(self, span: slice) -> Ints:
        cell = self.codes[0][0][span].astype(np.intp)
        for codes, stride in self.codes[1:]:
            cell += np.multiply(codes[span], stride, dtype=np.intp)
        return cell

    def raw_columns(self, span: slice) -> Ints:
        """products × rows: the raw column that each value belongs in."""
        starts = self.start + self.cells * np.arange(len(self.products))
        return starts[:, None] + self.cell(span)


@dataclass(slots=True)
class Rows:
    """Products span the chunk and are picked by `positions`; weights and codes already are."""

    dense: list[Product]  # 1, the numeric terms, and last the response
    crossings: list[Crossing]
    size: int  # the number of raw columns
    count: int
    positions: Ints | None = None
    weights: Floats | None = None

    @classmethod
    def of_columns(cls, columns: Sequence[Floats], weights: Floats | None) -> "Rows":
        """Numeric columns, of which the last is the response."""
        dense: list[Product] = [(), *((column,) for column in columns)]
        return cls(dense, [], len(dense), len(columns[-1]), None, weights)

    def spans(self, width: int) -> list[slice]:
        """Blocks of rows that fit the processor's cache at this many values a row.

        They are even, so that threads finish together.
        """
        most = max(_BLOCK_VALUES // width, 2048)
        step = math.ceil(self.count / math.ceil(self.count / most)) if self.count else 1
        return [slice(i, min(i + step, self.count)) for i in range(0, self.count, step)]

    def provisional_means(self, centre: bool) -> Floats:
        """A shift for each dense column, from a few rows. Anything near the mean will do."""
        if not centre:
            return np.zeros(len(self.dense))
        values = self.fill(self.dense, slice(0, self.count, self.count // _PILOT_ROWS + 1))
        means = values @ np.full(values.shape[1], 1 / values.shape[1])
        means[0] = 0.0
        return means

    def fill(
        self,
        products: Sequence[Product],
        span: slice,
        shift: Floats | None = None,
        out: Floats | None = None,
    ) -> Floats:
        """The products on a span of the rows, less `shift`, one product to a row of the result."""
        rows = span if self.positions is None else self.positions[span]
        if out is None:
            out = np.empty((len(products), len(range(self.count)[span])))
        shifts = [0.0] * len(products) if shift is None else shift.tolist()
        for line, product, amount in zip(out, products, shifts):
            if not product:
                line.fill(1.0)
                continue
            # take() is the quicker way to pick rows, unless it must first copy a strided column.
            first, is_whole = product[0], product[0].flags.c_contiguous
            values = first.take(rows) if is_whole and not isinstance(rows, slice) else first[rows]
            for column in product[1:]:
                values = values * column[rows]
            np.subtract(values, amount, out=line)
        return out
