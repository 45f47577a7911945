"""The structure of fixed effects: singletons, connected components, nesting and counts.

`codes` is a list with one integer array for each effect, which gives every row's level from 0 up.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from formulareg.arrays import Ints, Mask, lies_within

# Below this many rows a round of array operations costs more than a Python loop.
_SMALLEST_ROUND = 32
# A sample of this many rows a level nearly always connects a well-mixed panel.
_SAMPLE_PER_LEVEL = 10


def as_indices(codes: Sequence[Ints]) -> list[Ints]:
    """The codes in the type that numpy indexes and counts with, so that it converts them once."""
    return [np.ascontiguousarray(code, dtype=np.intp) for code in codes]


def level_count(code: Ints) -> int:
    """The number of levels of one effect."""
    return int(code.max(initial=0)) + 1


def singletons(codes: Sequence[Ints]) -> Mask:
    """The rows that go when levels with one row are dropped, again and again until none is left."""
    codes = as_indices(codes)
    dropped = np.zeros(len(codes[0]), dtype=bool)
    counts = [np.bincount(code) for code in codes]
    if not any((count == 1).any() for count in counts):
        return dropped

    # When a level has one row left, the sum of its row numbers is that row.
    row_sums = [np.zeros(len(count), dtype=np.intp) for count in counts]
    row_numbers = np.arange(len(dropped))
    for code, row_sum in zip(codes, row_sums):
        np.add.at(row_sum, code, row_numbers)

    found = [row_sum[count == 1] for count, row_sum in zip(counts, row_sums)]
    while len(rows := _distinct(np.concatenate(found))) >= _SMALLEST_ROUND:
        dropped[rows] = True
        found = []
        for code, count, row_sum in zip(codes, counts, row_sums):
            levels = code[rows]
            np.subtract.at(count, levels, 1)
            np.subtract.at(row_sum, levels, rows)
            found.append(row_sum[levels[count[levels] == 1]])
    _drop_one_by_one(rows.tolist(), dropped, codes, counts, row_sums)
    return dropped


def _distinct(values: Ints) -> Ints:
    # Many times faster on large integer arrays than np.unique, which hashes them.
    values = np.sort(values)
    return values[np.diff(values, prepend=-1) != 0]


def _drop_one_by_one(
    pending: list[int],
    dropped: Mask,
    codes: Sequence[Ints],
    counts: Sequence[Ints],
    row_sums: Sequence[Ints],
) -> None:
    """Follow chains, in which each dropped row exposes only the next one."""
    # Memory views read and write single items much faster than arrays do.
    is_dropped = dropped.data
    effects = [[array.data for array in arrays] for arrays in zip(codes, counts, row_sums)]
    while pending:
        row = pending.pop()
        if is_dropped[row]:
            continue
        is_dropped[row] = True
        for code, count, row_sum in effects:
            level = code[row]
            count[level] -= 1
            row_sum[level] -= row
            if count[level] == 1:
                pending.append(row_sum[level])


def components(codes: Sequence[Ints], sizes: Sequence[int]) -> list[Ints]:
    """Label each level of two or more effects by its connected component, from 0 up.

    Levels are connected when they share a row. `sizes` holds each effect's number of levels.
    """
    largest = int(np.argmax(sizes))
    others = [effect for effect in range(len(codes)) if effect != largest]
    starts = np.cumsum([0] + [sizes[effect] for effect in others])
    # Any one neighbour stands in for a level of the largest effect, which shrinks the graph.
    stand_in = np.empty(sizes[largest], dtype=np.int32)
    stand_in[codes[largest]] = codes[others[0]]

    count = int(starts[-1])
    labels = np.arange(count, dtype=np.int32)
    batches: list[Ints | slice] = [slice(None)]
    if 2 * _SAMPLE_PER_LEVEL * count < len(codes[0]):
        # Evenly spaced rows could all fall in one period of a sorted panel.
        generator = np.random.default_rng(0)
        batches.insert(0, generator.integers(len(codes[0]), size=_SAMPLE_PER_LEVEL * count))
    for rows in batches:
        tails = np.tile(labels[stand_in[codes[largest][rows]]], len(others))
        heads = np.concatenate(
            [labels[start:][codes[effect][rows]] for effect, start in zip(others, starts)]
        )
        links = np.flatnonzero(tails != heads)
        graph = sparse.csr_array(
            (np.ones(len(links)), (tails[links], heads[links])), shape=(count, count)
        )
        count, merged = csgraph.connected_components(graph, directed=False)
        labels = merged[labels]
        if count == 1:
            break

    by_effect: list[Ints] = list(np.split(labels, starts[1:-1]))
    by_effect.insert(largest, labels[stand_in])
    return by_effect


class Overlap(NamedTuple):
    """The components of two effects. In each, a constant can move freely from one to the other."""

    parent: int
    child: int
    parent_labels: Ints
    child_labels: Ints

    @property
    def size(self) -> int:
        """The number of components, and so of redundant dummies."""
        return level_count(self.child_labels)


def overlaps(codes: Sequence[Ints], sizes: Sequence[int]) -> list[Overlap]:
    """A tree over the effects, grown from the first, that finds the most redundant dummies.

    Redundancies along a tree are independent of each other, so their numbers add up.
    """
    pairs = []
    for i, j in combinations(range(len(codes)), 2):
        first, second = components([codes[i], codes[j]], [sizes[i], sizes[j]])
        pairs += [Overlap(i, j, first, second), Overlap(j, i, second, first)]
    tree, reached = [], {0}
    while len(reached) < len(codes):
        leaving = [pair for pair in pairs if pair.parent in reached and pair.child not in reached]
        tree.append(max(leaving, key=lambda pair: pair.size))
        reached.add(tree[-1].child)
    return tree


def cluster_parameter_count(codes: Sequence[Ints], cluster_codes: Sequence[Ints]) -> int:
    """What the effects add to K in the clustered factor (n − 1)/(n − K), by fixest's default.

    That is one for the constant, and all levels but one of each effect that is not nested in a
    cluster variable. Like fixest, this takes no notice of connected components.
    """
    return 1 + sum(
        level_count(code) - 1
        for code in codes
        if not any(lies_within(code, cluster) for cluster in cluster_codes)
    )
