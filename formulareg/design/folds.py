"""Dealing rows, or whole clusters, into the folds of a cross-validation."""

from collections.abc import Callable
from functools import partial

import numpy as np

from formulareg.arrays import Ints
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample
from formulareg.errors import FormulaRegError
from formulareg.formula.levels import Levels, locate

Dealer = Callable[[Sample], Ints]  # gives each row's fold, counted from 0


def dealt(size: int, count: int, seed: int, chunk: int = 0) -> Ints:
    """A fold for each of `size` things. Chunks start in turn, so short ones fill all the folds."""
    return (np.random.default_rng([seed, chunk]).permutation(size) + chunk) % count


def dealer(data: ModelData, count: int, seed: int) -> tuple[int, Dealer]:
    """The number of folds, at most `count`, and their dealer. It keeps clusters whole."""
    if not data.roles.cluster:
        count = min(count, data.rows)
        return count, partial(_deal_rows, count, seed)
    name, levels = widest_clusters(data)
    if (count := min(count, len(levels.values))) < 2:
        raise FormulaRegError(
            f"folds keep clusters whole, and {name!r} has only one. Drop cluster=.",
            options=["cluster"],
        )
    folds = dealt(len(levels.values), count, seed)
    return count, partial(_deal_clusters, name, levels.values, folds)


def widest_clusters(data: ModelData) -> tuple[str, Levels]:
    """The cluster column with fewest levels. Of nested clusters, those keep the others whole."""
    found = {
        n: data.dataset.reduce(partial(_clusters, n), Levels.merge) for n in data.roles.cluster
    }
    return min(found.items(), key=lambda own: len(own[1].values))


def _deal_rows(count: int, seed: int, sample: Sample) -> Ints:
    return dealt(sample.count, count, seed, sample.chunk.number)


def _clusters(name: str, sample: Sample) -> Levels | None:
    return sample.grouping(name)[1] if sample.count else None


def _deal_clusters(name: str, levels: np.ndarray, folds: Ints, sample: Sample) -> Ints:
    codes, own = sample.grouping(name)
    return folds[locate(own.values, levels)][codes]
