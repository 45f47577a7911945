"""How often ordinary data would match the sums or means of its groups by accident."""

import math

import numpy as np

from formulareg.arrays import Floats
from formulareg.data.files.total_groups import SAMPLE, Subtotal, Subtotals

ROUNDING = 0.01  # the share of its scale by which a total may miss
_LUCK = 1e-6  # the chance below which a match is no accident
_HIGHEST_ODDS = 3e4  # the largest factor by which rows that stand out may raise _LUCK
_COARSE = 0.1  # a match that is as likely as this, as between small counts, is no evidence
_FEW_COLUMNS = 30  # how much less a sum counts if most columns do not confirm it


def beyond_luck(
    statistic: str, series: Subtotals, misses: Floats, table: Floats, odds: Floats
) -> int | None:
    """The first group that matches well, if luck cannot explain the series.

    `misses` is by group and column: infinite if far off, and NaN if there is nothing to compare.
    """
    shapes: list[Floats] = []
    chances = [_of_row(statistic, *each, table, shapes) for each in zip(series, misses)]
    matched = [odds[group.row] for group, chance in zip(series, chances) if chance < 1]
    if _of_several(chances) >= _LUCK * min([_HIGHEST_ODDS, *matched]):
        return None
    return next(at for at, chance in enumerate(chances) if chance**2 <= min(chances))


def _of_several(chances: list[float]) -> float:
    """The chance that the best few of so many tries are as good as these."""
    products = np.cumprod(sorted(chances))
    return min([1, *(math.comb(len(chances), n + 1) * each for n, each in enumerate(products))])


def _of_row(
    statistic: str, group: Subtotal, misses: Floats, table: Floats, shapes: list[Floats]
) -> float:
    """The chance that an ordinary row matches its group as closely, in as many columns."""
    chances, tail, is_sum = [], 1.0, statistic == "sum"
    for column, miss in zip(table, misses):
        value, cells = column[group.row], column[group.start : group.stop]
        if np.isnan(miss):
            continue
        parts = cells[:SAMPLE]
        chances.append(1.0)
        if np.isinf(miss) or not (value and parts.any()):
            continue
        if (chance := _of_cell(is_sum, value, miss, parts)) < _COARSE:
            ties = np.count_nonzero(column == value) - 1 + (statistic == "median")
            novelty = _novelty(parts if is_sum else parts - value, shapes)
            chances[-1] = min(1, max(chance, 2 * ties / len(column)) / novelty)
        # A value that towers over its parts is rare, even in a skewed column.
        if is_sum and chances[-1] < 1 and (height := abs(value) / np.abs(cells).max()) > 2:
            tail = min(tail, height**-3)
    if 2 * sum(chance < 1 for chance in chances) <= len(chances):
        tail *= _FEW_COLUMNS if is_sum else np.inf
    return min(1, _of_several(chances) * tail * group.tries)


def _of_cell(is_sum: bool, value: float, miss: float, parts: Floats) -> float:
    """The chance of so close a match: its precision over the range of plausible values."""
    sizes = np.abs(parts)
    spread = 2.5 * float(np.median(sizes if is_sum else np.abs(parts - value)))
    scale = max(spread, abs(value) * is_sum)
    step = _step(value, parts)
    # A value that repeats one part, or is twice the largest, matches a sum too easily to count.
    largest = sizes.max() / sizes.sum()
    if is_sum and (largest > 1 - ROUNDING or abs(largest - 0.5) < ROUNDING or value in parts):
        return 1
    if not scale or miss > max(step / 2, ROUNDING * (abs(value) if is_sum else scale)):
        return 1
    is_off_ladder = step < _step(parts[0], parts) / 1.5  # as a mean often is, and data seldom
    return max(2 * miss, step) / scale / (len(parts) if is_off_ladder else 1)


def _step(value: float, parts: Floats) -> float:
    """The spacing of the values, such as 25 for doses of 25 and 50, or else their last decimal."""
    values = np.append(parts, value)
    gaps = np.diff(np.unique(np.append(parts, 0)))
    smallest = gaps[gaps > 1e-9 * gaps.max()].min()
    for steps, slack in ((smallest / np.arange(1, 5), 0.02), (0.1 ** np.arange(9), 1e-5)):
        rungs = values / steps[:, None]
        fits = (np.abs(rungs - np.rint(rungs)) < slack).all(axis=1)
        if fits.any():
            return float(steps[fits.argmax()])
    return 1e-9 * abs(value)


def _novelty(parts: Floats, shapes: list[Floats]) -> float:
    """How independent a match is of the earlier ones, from 0 to 1.

    Parts in the same proportions as before, as in a repeated design, are no new evidence.
    """
    shape = parts / np.linalg.norm(parts)
    cosine = max((abs(shape @ each) for each in shapes if len(each) == len(shape)), default=0)
    shapes.append(shape)
    return math.sqrt(max(1 - cosine**2, 1e-30))
