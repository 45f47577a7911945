"""A layout bound to a sample: which of its arrays make each raw column."""

from collections.abc import Mapping

from formulareg.arrays import Floats
from formulareg.design.layout import Group, Layout
from formulareg.design.sample import Sample
from formulareg.numerics.rows import Crossing, Product, Rows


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
