"""Derivatives of a function of each row, by finite differences whose steps find their own units."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from formulareg.arrays import Floats

# A step changes the function by about this much. Five points then leave about ten digits.
STEP = 3e-3
_NEARLY_CERTAIN = -0.01  # the log of a chance
_PROBED_ROWS, _MOST_PROBES = 64, 40

# Takes the rows to use, and each argument on those rows.
RowFunction = Callable[[Any, Sequence[Any]], Floats]


class Derivatives(NamedTuple):
    """By row: a value, its derivative by each argument, and by each pair of them."""

    value: Floats
    first: Sequence[Floats]
    second: Sequence[Sequence[Floats]]


def differentiate(function: RowFunction, at: Sequence[Any], steps: Sequence[Any]) -> Derivatives:
    """Each argument is an array by row, or one number. So is each step."""
    value, count = function(slice(None), at), len(at)

    def along(*moved: int) -> tuple[Floats, Floats]:
        """The first and second derivatives, in steps, as these arguments move together."""
        far_below, below, above, far_above = (
            function(slice(None), [x + k * steps[i] if i in moved else x for i, x in enumerate(at)])
            - value
            for k in (-2, -1, 1, 2)
        )
        slope = (8 * (above - below) - (far_above - far_below)) / 12
        return slope, (16 * (above + below) - (far_above + far_below)) / 12

    slopes, bends = zip(*map(along, range(count)))
    second = [[bends[i] / steps[i] ** 2] * count for i in range(count)]
    for i in range(count):
        for j in range(i):
            cross = (along(i, j)[1] - bends[i] - bends[j]) / (2 * steps[i] * steps[j])
            second[i][j] = second[j][i] = cross
    return Derivatives(value, [slope / step for slope, step in zip(slopes, steps)], second)


def find_step(function: RowFunction, at: Sequence[Any], place: int, unit: Any) -> Any:
    """A step for one argument, as a multiple of `unit`, over which a typical row bends."""
    rows = slice(None, None, len(at[0]) // _PROBED_ROWS + 1)
    scale, *some = (x[rows] if np.ndim(x) else x for x in (unit, *at))
    value, before, after = function(rows, some), some[:place], some[place + 1 :]
    # A chance near 1 is flat however small the true unit is, so such rows are passed over.
    is_telling = ~((value <= 0) & (value > _NEARLY_CERTAIN))
    # Eta bears on every row, but another parameter may bear on few, as in a mixture.
    step, typical = STEP, np.mean if place else np.median
    for _ in range(_MOST_PROBES * bool(is_telling.any())):
        moved = (some[place] + k * step * scale for k in (-1, 1))
        below, above = (function(rows, [*before, own, *after]) for own in moved)
        # Where a row is nearly straight, its slope shows the unit instead.
        sizes = np.sqrt(np.abs(above + below - 2 * value))
        sizes = np.maximum(sizes, np.abs(above - below) / 2 / (1 + np.abs(value)))
        change = float(typical(np.nan_to_num(sizes[is_telling], nan=np.inf, posinf=np.inf)))
        if STEP / 3 <= change <= 3 * STEP:
            break
        step *= float(np.clip(STEP / (change or 1e-300), 1e-3, 1e3))
    return step * unit
