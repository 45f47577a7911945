"""Synthetic tables for the search for totals: some that only look like sums, and some with sums.

Run this file to print how often each kind is refused.
"""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from formulareg import File, FormulaRegError
from formulareg.data.files import Wanted, open_table


def _likert(rng, shape):
    return np.clip(np.rint(3 + rng.normal(size=(shape[0], 1)) + rng.normal(0, 0.6, shape)), 1, 5)


def _with_percentages(rng, shape):
    counts = rng.poisson(4, shape).astype(float)
    return np.hstack([counts, (counts / 0.37).round(1), counts.sum(axis=1, keepdims=True)])


def _doses(rng, shape):
    """Steps of a dose, for each subject's weight."""
    steps = [[1, 2, 3], [1, 2, 3, 6], [0, 1, 1, 2, 4]][rng.integers(3)]
    weights = rng.normal(70, 12, shape[0]).round(1).repeat(len(steps))[: shape[0]]
    return np.column_stack([weights * np.resize(steps, shape[0]), rng.normal(size=shape).round(2)])


def _imputed(rng, shape):
    values = rng.normal(50, 10, (shape[0], shape[1] + 1)).round(1)
    for column in values.T:
        gaps = rng.integers(shape[0], size=1 + shape[0] // 20)
        column[gaps] = np.delete(column, gaps).mean()
    return values


ORDINARY = {
    "small counts": lambda rng, shape: rng.poisson(rng.uniform(0.2, 6, shape[1]), shape),
    "overdispersed counts": lambda rng, shape: rng.poisson(
        rng.lognormal(2, 1.5, (shape[0], 1)), shape
    ),
    "mostly zeros": lambda rng, shape: rng.geometric(0.1, shape) * (rng.random(shape) < 0.2),
    "counts and percentages": _with_percentages,
    "proportions": lambda rng, shape: rng.binomial(17, 0.2, shape) / 17,
    "Likert": _likert,
    "zeros and ones": lambda rng, shape: rng.integers(2, size=shape),
    "cumulative": lambda rng, shape: rng.poisson(rng.uniform(1, 50), shape).cumsum(axis=0),
    "growth": lambda rng, shape: rng.random(shape[1]) * 2.0 ** (np.arange(shape[0]) % 20)[:, None],
    "sorted": lambda rng, shape: np.sort(rng.lognormal(3, 1.5, shape).round(), axis=0),
    "largest first": lambda rng, shape: -np.sort(-rng.pareto(1, shape).round(2), axis=0),
    "repeated rows": lambda rng, shape: rng.random(shape).round(3).repeat(2, axis=0)[: shape[0]],
    "measurements": lambda rng, shape: rng.normal(rng.choice([0, 20]), 3, shape).round(
        rng.integers(4)
    ),
    "prices": lambda rng, shape: rng.choice([0, 4.99, 5, 9.99, 10, 15, 19.99, 20, 25, 50], shape),
    "doses": _doses,
    "imputed means": _imputed,
}


def ordinary(kind, rng, rows):
    """Rows of data, with labels in groups (some of one row), in turn or at random, and gaps."""
    values = ORDINARY[kind](rng, (rows, rng.integers(1, 6))).astype(float)
    values[rng.random(values.shape) < rng.choice([0, 0, 0.03])] = np.nan
    frame = pd.DataFrame(values).add_prefix("v")
    groups = [
        np.arange(rows).repeat(rng.geometric(rng.uniform(0.1, 0.7), rows))[:rows],
        np.arange(rows) % rng.integers(2, 6),
        rng.geometric(0.5, rows),
        np.arange(rows),
    ][rng.integers(4)]
    frame.insert(0, "g", [f"group {each}" for each in groups])
    return frame


MEASURES = {
    "amounts": lambda rng, shape: rng.lognormal(4, 1, shape).round(2),
    "counts": lambda rng, shape: rng.poisson(20, shape),
    "centred": lambda rng, shape: rng.normal(size=shape).round(3),
    "ratings": _likert,
}


def summarised(kind, rng, sizes, columns, statistic, label, above=False):
    """Groups of rows, each with a row of its sums or means. `label` may hold {} for its name."""
    parts = []
    for number, size in enumerate(sizes):
        part = pd.DataFrame(MEASURES[kind](rng, (size, columns))).add_prefix("v")
        total = part.agg([statistic]).round(3).assign(g=label.format(f"town {number}"))
        parts += [part.assign(g=f"town {number}"), total][:: -1 if above else 1]
    return pd.concat(parts, ignore_index=True)


def _is_refused(frame):
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "table.csv"), index=False)
        try:
            open_table(File(path), Wanted(("v0",))).read(["v0"])
        except FormulaRegError:
            return True
    return False


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for kind in ORDINARY:
        small = sum(_is_refused(ordinary(kind, rng, n)) for n in [6, 10, 20, 60, 300] * 50)
        large = sum(_is_refused(ordinary(kind, rng, n)) for n in [5_000, 20_000, 300_000])
        print(f"{kind}: {small} of 250 small tables, {large} of 3 large ones")
    for statistic, sizes, columns in itertools.product(["sum", "mean"], [[30], [15] * 3], [1, 2]):
        cases = list(itertools.product(MEASURES, ["{} Total", ""])) * 10
        tables = (summarised(kind, rng, sizes, columns, statistic, text) for kind, text in cases)
        print(
            f"{statistic}, groups {sizes}, {columns} columns: {sum(map(_is_refused, tables))} of 80"
        )
