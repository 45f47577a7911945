"""How often ordinary data would match the sums or means of its groups by accident."""

import math

import numpy as np

from formulareg.arrays import Floats

ROUNDING = 0.01  # the share of its scale by which a total may miss
_COARSE = 0.1  # a match that is as likely as this, as between small counts, is no evidence


def chance_of_match(statistic: str, value: float, miss: float, parts: Floats) -> float:
    """The width of the target that a value hit, over the scale on which it could have fallen."""
    is_sum, sizes = statistic == "sum", np.abs(parts)
    spread = 2.5 * float(np.median(sizes if is_sum else np.abs(parts - value)))
    scale = max(spread, abs(value) * is_sum)
    step = _step(value, parts)
    # A copy of one part is no sum, nor is a value that keeps doubling.
    largest = sizes.max() / sizes.sum()
    if is_sum and (largest > 1 - ROUNDING or abs(largest - 0.5) < ROUNDING or value in parts):
        return 1
    if not scale or miss > max(step / 2, ROUNDING * (abs(value) if is_sum else scale)):
        return 1
    chance = max(2 * miss, step) / scale
    if step < _step(parts[0], parts) / 1.5:  # a mean can fall between the rungs, as data seldom do
        chance /= len(parts)
    return chance if chance < _COARSE else 1


def _step(value: float, parts: Floats) -> float:
    """The ladder that the values lie on, such as doses of 25 and 50, or else their last decimal."""
    values = np.append(parts, value)
    gaps = np.diff(np.unique(np.append(parts, 0)))
    smallest = gaps[gaps > 1e-9 * gaps.max()].min()
    for steps, slack in ((smallest / np.arange(1, 5), 0.02), (0.1 ** np.arange(9), 1e-5)):
        rungs = values / steps[:, None]
        fits = (np.abs(rungs - np.rint(rungs)) < slack).all(axis=1)
        if fits.any():
            return float(steps[fits.argmax()])
    return 1e-9 * abs(value)


def novelty(shape: Floats, earlier: list[Floats]) -> float:
    """0 for parts in the proportions of an earlier match, as a repeated design gives; up to 1."""
    cosine = max((abs(shape @ each) for each in earlier if len(each) == len(shape)), default=0)
    return math.sqrt(max(1 - cosine**2, 0))


def chance_of_several(chances: list[float], tried: int) -> float:
    """The chance that the best few of so many tries are as good as these."""
    products = np.cumprod(sorted(chances))
    return min([1, *(math.comb(tried, n + 1) * each for n, each in enumerate(products))])
