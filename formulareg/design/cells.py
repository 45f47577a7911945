"""The design's columns as functions of cells: each level of a factor, or column of a number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Mask
from formulareg.design.layout import Names, Subterm
from formulareg.design.spec import Spec

CellWeights = tuple[Floats, Names]  # weights, and the name of each of their axes
_MOST_VALUES = 10**8  # in a partial product


@dataclass(frozen=True)
class Nest:
    """A factor whose levels lie within those of others. `cells` marks those that have rows."""

    parents: Names
    child: str
    cells: Mask  # an axis for each of `factors`

    @property
    def factors(self) -> Names:
        return (*self.parents, self.child)

    @property
    def shares(self) -> Floats:
        """Equal weights for the child's levels within each cell of the parents."""
        return np.asarray(self.cells / self.cells.sum(axis=-1, keepdims=True).clip(1))

    @property
    def fixes_parents(self) -> bool:
        """False if the child's labels are used again, as with plots 1 to 3 in each block."""
        return int(self.cells.sum()) == self.cells.shape[-1]


def with_parents(factors: Sequence[str], nests: Sequence[Nest]) -> Names:
    """These factors, and then all that they lie within."""
    found = list(factors)
    for name in found:
        found += [p for nest in nests if nest.child == name for p in nest.parents if p not in found]
    return tuple(found)


def shape_of(spec: Spec, factors: Names) -> list[int]:
    return [spec.layout.widths[name] or spec.sizes[name] for name in factors]


def numbers_of(spec: Spec, factors: Names) -> frozenset[str]:
    return frozenset(name for name in factors if spec.layout.widths[name])


def weighted_columns(
    spec: Spec, subterm: Subterm, tables: Sequence[CellWeights], kept: Names
) -> Floats:
    """A subterm's columns, summed over cells with the tables' product as weights.

    The result has an axis for each name that is `kept`, and then one for the columns.
    """
    names = list(dict.fromkeys([*subterm.factors, *(name for _, own in tables for name in own)]))
    operands: list[Any] = [np.ones(()), []]
    for weights, own in tables:
        operands += [weights, [*map(names.index, own)]]
    for place, name in enumerate(subterm.factors):
        width = spec.layout.widths[name]
        coding = np.eye(width) if width else spec.contrast(name, name in subterm.full).dense()
        operands += [coding, [place, len(names) + place]]
    columns = range(len(names), len(names) + len(subterm.factors))[::-1]  # the leftmost is fastest
    axes = [*map(names.index, kept), *columns]
    found = np.einsum(*operands, axes, optimize=("greedy", _MOST_VALUES))
    return np.asarray(found).reshape(*found.shape[: len(kept)], -1)


def cell_rows(spec: Spec, subterm: Subterm, factors: Names, nests: Sequence[Nest] = ()) -> Floats:
    """A subterm's columns in each cell of `factors`. Its other factors are weighted equally."""
    within = {nest.child: nest for nest in nests}
    tables: list[CellWeights] = []
    for name in with_parents(list(dict.fromkeys((*factors, *subterm.factors))), nests):
        (size,) = shape_of(spec, (name,))
        if name in within and name not in factors:
            tables.append((within[name].shares, within[name].factors))
        else:
            tables.append((np.full(size, 1.0 if name in factors else 1 / size), (name,)))
    return weighted_columns(spec, subterm, tables, factors)


def cell_sums(spec: Spec, factors: Names, column_sums: Floats) -> Floats | None:
    """From sums of the columns, the same sums within each cell: the last axis becomes the cells'.

    A cell's sum is that of the product of its numbers. None if the columns do not span the cells.
    """
    shape, numbers = shape_of(spec, factors), numbers_of(spec, factors)
    parts = [
        (subterm, span)
        for subterm, span in zip(spec.layout.subterms, spec.spans)
        if numbers <= set(subterm.factors) <= set(factors)
    ]
    columns = [column for _, span in parts for column in span]
    if len(columns) != math.prod(shape):
        return None
    coding = np.concatenate([cell_rows(spec, subterm, factors) for subterm, _ in parts], axis=-1)
    try:
        sums = np.linalg.solve(coding.reshape(len(columns), -1).T, column_sums[..., columns].T)
    except np.linalg.LinAlgError:  # a user's own contrasts need not be independent
        return None
    return sums.T.reshape(*column_sums.shape[:-1], *shape)
