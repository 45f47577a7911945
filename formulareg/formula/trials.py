"""Test whether a user's function works row by row, by running it on chosen rows."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from formulareg.arrays import Ints
from formulareg.data.cleaning import joined
from formulareg.data.columns import Column, either
from formulareg.data.frames import Chunk
from formulareg.errors import FormulaRegError
from formulareg.formula.levels import locate

Run = Callable[[Chunk], Column]

_MOST_KEYS, _MOST_NUMBERS, _MOST_ALONE = 5_000, 200, 8


def stacked(chunks: Sequence[Chunk]) -> Chunk:
    """Concatenate the chunks' rows, keeping the columns that the first one has."""
    columns = {n: joined(n, [chunk.columns[n] for chunk in chunks]) for n in chunks[0].columns}
    return Chunk(columns, sum(chunk.length for chunk in chunks))


def spread(rows: Ints, most: int) -> Ints:
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(np.intp)]


def extremes(columns: Sequence[Column], rows: Ints) -> list[int]:
    """Those of the rows at which some column is least or greatest."""
    found = []
    for column in columns:
        values = column.values.reshape(len(column.values), -1)[rows, 0]
        if not np.isnan(values).all():
            found += [rows[np.nanargmin(values)], rows[np.nanargmax(values)]]
    return list(dict.fromkeys(found))


def varied_rows(chunk: Chunk) -> Ints:
    """Choose each column's extremes, some rows between, and each value that could be a key."""
    columns, keys = list(chunk.columns.values()), {}
    rows: list[Ints] = [np.array(extremes(columns, np.arange(chunk.length)), np.intp)]
    for name, column in chunk.columns.items():
        first = np.flatnonzero(~pd.Series(column.values).duplicated())
        if not (column.values[first] % 1 > 0).any():  # labels or whole numbers
            keys[name] = column.values
        rows.append(spread(first, _MOST_KEYS if name in keys else _MOST_NUMBERS))
    if len(keys) > 1:
        rows.append(spread(np.flatnonzero(~pd.DataFrame(keys).duplicated()), _MOST_KEYS))
    return np.unique(np.concatenate(rows))


def same_values(first: Column, second: Column, tolerance: float = 1e-10) -> bool:
    """Whether the same rows are missing, and the others agree up to rounding."""
    gone = either(first.missing, second.missing)
    if gone is not None:
        if not np.array_equal(first.missing, second.missing):  # type: ignore[arg-type]
            return False
        if gone.all():
            return True
    one, other = (c.values if gone is None else c.values[~gone] for c in (first, second))
    if one.shape != other.shape or (first.levels is None) != (second.levels is None):
        return False
    if first.levels is not None and second.levels is not None:
        return np.array_equal(locate(first.levels, second.levels)[one], other)
    sizes = np.abs(one[np.isfinite(one)])
    near_zero = tolerance * float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
    return np.allclose(one, other, tolerance, near_zero, equal_nan=True)


def agrees(run: Run, chunk: Chunk, whole: Column, rows: Ints, tolerance: float = 1e-10) -> bool:
    """Whether running only these rows gives the values that they have in `whole`."""
    try:
        return same_values(whole.take(rows), run(chunk.take(rows)), tolerance)
    except FormulaRegError:
        return False


def holds_alone(run: Run, chunk: Chunk, whole: Column) -> bool:
    """Whether extreme rows keep their values when run alone, or beside one incomplete row."""
    columns = [whole, *chunk.columns.values()]
    gaps = [column.missing for column in columns if column.missing is not None]
    complete = np.flatnonzero(~np.any(gaps, axis=0)) if gaps else np.arange(chunk.length)
    ends = extremes(columns, complete)[:_MOST_ALONE]
    firsts = list(dict.fromkeys(gap.argmax() for gap in gaps))[:_MOST_ALONE]
    trials = [[row] for row in ends] + [[gap, row] for gap in firsts for row in ends[:2]]
    return all(agrees(run, chunk, whole, np.array(rows)) for rows in trials)


def holds_shuffled(run: Run, chunk: Chunk, whole: Column, rows: Ints) -> bool:
    """Whether these rows keep their values without the others, repeated and in another order."""
    repeated = np.concatenate([rows, rows, rows[: len(rows) // 2 + 1]])
    return agrees(run, chunk, whole, np.random.default_rng(0).permutation(repeated))


def stays_within(run: Run, chunk: Chunk, whole: Column, units: Column) -> bool:
    """Whether the values hold when each unit keeps its rows' order, and the units change places."""
    orders = _rearranged(pd.factorize(units.as_factor().values)[0])
    # A mean over other rows is rounded differently in another order.
    return all(agrees(run, chunk, whole, rows, 1e-6) for rows in orders)


def subdivides(inner: Column, outer: Column) -> bool:
    """Whether each group of `inner` lies within one of `outer`, and some share one."""
    pairs = pd.DataFrame({"inner": inner.as_factor().values, "outer": outer.as_factor().values})
    pairs = pairs[(pairs >= 0).all(axis=1)].drop_duplicates()
    return bool(pairs["inner"].is_unique and not pairs["outer"].is_unique)


def _rearranged(units: Ints) -> Iterator[Ints]:
    by_unit, mixed = np.argsort(units, kind="stable"), np.empty(len(units), np.intp)
    mixed[np.argsort(np.random.default_rng(0).permutation(units), kind="stable")] = by_unit
    yield mixed
    yield np.argsort(-units, kind="stable")
