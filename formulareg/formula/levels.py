"""A factor's levels: their order and their counts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulareg.arrays import Ints
from formulareg.data.columns import Column, code_type


@dataclass(frozen=True)
class Levels:
    """The levels that have rows, in coding order. `declared` is a category's own order."""

    values: np.ndarray
    counts: Ints
    declared: np.ndarray | None = None

    def merge(self, other: "Levels") -> "Levels":
        agree = self.declared is not None and np.array_equal(self.declared, other.declared)  # type: ignore[arg-type]
        declared = self.declared if agree else None
        if np.array_equal(self.values, other.values) and (agree or self.declared is other.declared):
            values = self.values if self.values.dtype.kind == "f" else other.values
            return Levels(values, self.counts + other.counts, declared)
        codes, values = pd.factorize(np.concatenate([self.values, other.values]))
        counts = np.bincount(codes, np.concatenate([self.counts, other.counts])).astype(np.int64)
        order = _sorting(values) if declared is None else np.argsort(locate(values, declared))
        return Levels(values[order], counts[order], declared)


def sizes_of(levels: Mapping[str, Levels]) -> dict[str, int]:
    return {name: len(found.values) for name, found in levels.items()}


def locate(values: np.ndarray, known: np.ndarray) -> Ints:
    """Each value's position among the known ones, or -1."""
    if values.dtype == known.dtype and values.dtype != object and len(known) > 100:
        return pd.Index(known).get_indexer(values)
    positions = {level: position for position, level in enumerate(known.tolist())}
    return np.array([positions.get(value, -1) for value in values.tolist()], dtype=np.intp)


def _sorting(values: np.ndarray) -> Ints:
    try:
        return np.argsort(values, kind="stable")
    except TypeError:
        return np.argsort(values.astype(str), kind="stable")


def present_levels(column: Column, rows: Ints | None) -> tuple[Ints, Levels]:
    """The codes on these complete rows, renumbered over the levels that they hold."""
    assert column.levels is not None
    codes = column.values if rows is None else column.values[rows]
    counts = np.bincount(codes, minlength=len(column.levels))
    order = counts.nonzero()[0]
    declared = column.levels if column.kind == "category" else None
    if declared is None:
        order = order[_sorting(column.levels[order])]
    if len(order) < len(counts) or (order[1:] < order[:-1]).any():
        lookup = np.zeros(len(counts), code_type(len(order)))
        lookup[order] = np.arange(len(order))
        codes = lookup.take(codes)
    return codes, Levels(column.levels[order], counts[order], declared)
