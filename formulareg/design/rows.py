"""The raw columns of some rows, filled one block at a time and never stored whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.design.layout import Group, Layout
from formulareg.design.sample import Sample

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
        """Blocks of rows that fit the processor's cache at this many values a row."""
        step = max(_BLOCK_VALUES // width, 2048)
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
            values = product[0][rows]
            for column in product[1:]:
                values = values * column[rows]
            np.subtract(values, amount, out=line)
        return out


def make_rows(layout: Layout, sample: Sample, sizes: Mapping[str, int]) -> Rows:
    """Bind a layout to a sample whose factors are coded among `sizes` levels."""

    def products(group: Group) -> list[Product]:
        return [tuple([_column(sample, *pair) for pair in value]) for value in group.values]

    offsets = layout.offsets(sizes)
    crossings = []
    for group, start in zip(layout.groups[1:], offsets[1:]):
        codes, stride = [], 1
        for name in group.factors:
            codes.append((sample.codes[name], stride))
            stride *= sizes[name]
        crossings.append(Crossing(start, stride, codes, products(group)))
    dense = [*products(layout.groups[0]), (sample.y,)]
    return Rows(dense, crossings, offsets[-1], sample.count, sample.positions, sample.weights)


def _column(sample: Sample, name: str, column: int) -> Floats:
    values = sample.values[name].values
    return values if values.ndim == 1 else values[:, column]
