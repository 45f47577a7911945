"""Formula functions that learn from the data and remember: center, standardize, poly, splines.

`learn` is a generator that takes the call's settings. For each pass it yields a task, to run on the
finite rows of every chunk, and a way to merge two answers. It is sent the merged answer. It returns
plain data, the state. `apply` needs only that, so a saved model never evaluates the settings again.
"""

import math
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import patsy
from numpy.polynomial.chebyshev import chebvander

from formulareg.arrays import Floats
from formulareg.formula.limits import MAX_COLUMNS, TooLarge
from formulareg.formula.moments import Moments, merge_each
from formulareg.formula.quantiles import Window, quantiles

State = dict[str, Any]
Learning = Generator[tuple[Callable[..., Any], Callable[[Any, Any], Any]], Any, State]

_MOST_DISTINCT = 5_000_000
_MOST_BASIS_COLUMNS = 1_000
_BLOCK_ROWS = 8_192


class Transform(NamedTuple):
    learn: Callable[..., Learning]
    apply: Callable[..., Floats]


def _column_moments(x: Floats) -> list[Moments]:
    return [Moments.of(column) for column in x.reshape(len(x), -1).T]


def _learn_standardize(center: bool = True, rescale: bool = True, ddof: float = 0) -> Learning:
    columns = yield _column_moments, merge_each
    if rescale and any(column.low == column.high for column in columns):
        raise ValueError("the column is constant, so it has no spread to divide by")
    return {
        "mean": [column.mean if center else 0.0 for column in columns],
        "sd": [column.sd(ddof) if rescale else 1.0 for column in columns],
    }


def _learn_center() -> Learning:
    return _learn_standardize(rescale=False)


def _standardize(state: State, x: Floats) -> Floats:
    return (x - np.asarray(state["mean"])) / np.asarray(state["sd"])


def _whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__int__") or value != int(value) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    if value > _MOST_BASIS_COLUMNS:
        raise ValueError(f"{name} is {value}, and the limit is {_MOST_BASIS_COLUMNS:,}")
    return int(value)


def _triangle(*blocks: Floats) -> Floats:
    """The R of their rows' QR factorisation."""
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def _chebyshev(state: State, x: Floats) -> Floats:
    return chebvander((x.reshape(len(x)) - state["middle"]) / state["radius"], state["degree"])


def _chebyshev_triangle(state: State, x: Floats) -> Floats:
    return _triangle(_chebyshev(state, x))


def _learn_poly(degree: int = 1, raw: bool = False) -> Learning:
    state: State = {"degree": _whole_number("degree", degree, 1)}
    if raw:
        return state
    (moments,) = yield _column_moments, merge_each
    radius = moments.high / 2 - moments.low / 2
    state |= {"middle": moments.low + radius, "radius": radius or 1.0}
    factor = yield partial(_chebyshev_triangle, state), _triangle
    pivots = np.diag(factor)
    if len(pivots) <= degree or np.abs(pivots).min() < 1e-13 * abs(pivots[0]):
        raise ValueError("the degree must be less than the number of distinct values")
    # Unit columns, orthogonal to lower degrees and with a positive leading coefficient, as in R.
    return state | {"mix": (np.linalg.inv(factor) * np.sign(pivots))[:, 1:].tolist()}


def _poly(state: State, x: Floats) -> Floats:
    if "mix" not in state:
        return x.reshape(len(x), 1) ** np.arange(1, state["degree"] + 1)
    return _chebyshev(state, x) @ np.asarray(state["mix"])


def _inner_knots(knots: Any, wanted: int | None, low: float, high: float) -> Floats:
    inner = np.sort(np.asarray(knots, dtype=float).ravel())
    if wanted is not None and len(inner) != wanted:
        raise ValueError(f"that df implies {wanted} knots, but {len(inner)} are given")
    if not low < high:
        raise ValueError("a spline needs a column with a range of values")
    if not ((inner >= low) & (inner <= high)).all():
        raise ValueError(f"the knots must lie between {low:g} and {high:g}")
    return inner


def _learn_bs(
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Learning:
    degree = _whole_number("degree", degree, 0)
    fewest = degree + include_intercept
    count = None if df is None and knots is not None else _whole_number("df", df, fewest) - fewest
    whole = yield Window.whole, Window.merge
    low = whole.moments.low if lower_bound is None else float(lower_bound)
    high = whole.moments.high if upper_bound is None else float(upper_bound)
    if knots is None:
        knots = yield from quantiles(whole, np.linspace(0, 1, (count or 0) + 2)[1:-1])
    inner = _inner_knots(knots, count, low, high).tolist()
    return {"knots": [low, *inner, high], "degree": degree, "first": int(not include_intercept)}


def _bs(state: State, x: Floats) -> Floats:
    from scipy.interpolate import BSpline

    (low, *inner, high), degree = state["knots"], state["degree"]
    # A knot that ties with a boundary gives a basis function that is zero everywhere.
    knots = [low] * (degree + 1) + [k for k in inner if low < k < high] + [high] * (degree + 1)
    mix = np.eye(len(knots) - degree - 1, len(inner) + degree + 1, inner.count(low))
    # scipy refuses an unaligned array, which is how a partition can arrive at a Dask worker.
    x = np.require(x.reshape(len(x)), requirements="A")
    spline = BSpline(knots, mix[:, state["first"] :], degree)
    basis = np.empty((len(x), spline.c.shape[1]), order="F")
    for start in range(0, len(x), _BLOCK_ROWS):  # a block is turned into columns while in cache
        basis[start : start + _BLOCK_ROWS] = spline(x[start : start + _BLOCK_ROWS])
    return basis


def _learn_ns(
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Learning:
    """R's knots: at quantiles of the values within the bounds, and kept off the bounds."""
    count = None if df is None and knots is not None else 0
    if df is not None:
        count = _whole_number("df", df, 1 + intercept) - 1 - intercept
    whole = yield Window.whole, Window.merge
    low = whole.moments.low if lower_bound is None else float(lower_bound)
    high = whole.moments.high if upper_bound is None else float(upper_bound)
    if knots is None:
        shares = np.linspace(0, 1, (count or 0) + 2)[1:-1]
        if count and (low > whole.moments.low or high < whole.moments.high):
            below, inside = yield partial(_counts, low, high), np.add
            shares = (below + shares * (inside - 1)) / (whole.moments.count - 1)
        knots = yield from quantiles(whole, shares)
        others = knots[(knots > low) & (knots < high)]
        if len(knots) and not len(others):
            raise ValueError("its knots all fall on the lowest or highest value: give knots=[...]")
        for bound, nearest in zip((low, high), others[[0, -1]] if len(others) else ()):
            knots[knots == bound] += (nearest - bound) / 8
    inner = _inner_knots(knots, count, low, high).tolist()
    if low in inner or high in inner:
        raise ValueError(f"the knots must lie strictly between {low:g} and {high:g}")
    return {"knots": [low, *inner, high], "first": int(not intercept)}


def _counts(low: float, high: float, x: Floats) -> list[int]:
    return [int(np.sum(own)) for own in (x < low, (x >= low) & (x <= high))]


def _ns(state: State, x: Floats) -> Floats:
    """The cubic B-splines that are straight at both bounds, and stay so beyond them."""
    from scipy.interpolate import BSpline

    (low, *inner, high), x = state["knots"], x.reshape(len(x))
    every = BSpline([low] * 4 + inner + [high] * 4, np.eye(len(inner) + 4)[:, state["first"] :], 3)
    mix = np.linalg.qr(every([low, high], 2).T, "complete")[0][:, 2:]
    spline, inside = BSpline(every.t, every.c @ mix, 3), x.clip(low, high)
    basis = np.asfortranarray(spline(inside))
    beyond = np.flatnonzero(inside != x)
    basis[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], 1)
    return basis


def _union(first: Floats, second: Floats) -> Floats:
    if len(values := np.union1d(first, second)) > _MOST_DISTINCT:
        raise ValueError(
            f"placing its knots needs every distinct value at once, and there are over "
            f"{_MOST_DISTINCT:,}. Give knots=[...], or use bs()"
        )
    return values


def _basis_moments(apply: Callable[..., Floats], state: State, *data: Floats) -> list[Moments]:
    return _column_moments(apply(state, *data))


def _constrain(apply: Callable[..., Floats], state: State, constraints: Any) -> Learning:
    if isinstance(constraints, str) and constraints == "center":
        columns = yield partial(_basis_moments, apply, state), merge_each
        constraints = [column.mean for column in columns]
    if constraints is None:
        return state
    return state | {"constraints": np.atleast_2d(np.asarray(constraints, dtype=float)).tolist()}


def _learn_cubic(
    cyclic: bool,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
) -> Learning:
    fewest = 2 - cyclic - (0 if constraints is None else len(np.atleast_2d(constraints)))
    count = None
    if df is not None or knots is None:
        count = _whole_number("df", df, max(fewest, 1)) - fewest
    if knots is None:
        values = yield np.unique, _union
    else:
        (moments,) = yield _column_moments, merge_each
        values = np.array([moments.low, moments.high])
    low = float(values[0] if lower_bound is None else lower_bound)
    high = float(values[-1] if upper_bound is None else upper_bound)
    if knots is None:
        inside = values[(values >= low) & (values <= high)]
        knots = np.quantile(inside, np.linspace(0, 1, (count or 0) + 2))[1:-1]
    inner = _inner_knots(np.unique(knots), count, low, high).tolist()
    state = {"knots": [low, *inner, high], "cyclic": cyclic}
    return (yield from _constrain(_cubic, state, constraints))


def _cubic(state: State, x: Floats) -> Floats:
    low, *inner, high = state["knots"]
    spline = patsy.cc if state["cyclic"] else patsy.cr
    constraints = state.get("constraints")
    return spline(x, knots=inner, lower_bound=low, upper_bound=high, constraints=constraints)


def _learn_te(constraints: Any = None) -> Learning:
    return _constrain(_te, {}, constraints)


def _te(state: State, *bases: Floats) -> Floats:
    if (count := math.prod(basis[0].size for basis in bases)) > MAX_COLUMNS:
        raise TooLarge(
            f"te() needs {count:,} columns, and the limit is {MAX_COLUMNS:,}. It has the product "
            "of its splines' columns: give them a smaller df."
        )
    return patsy.te(*bases, constraints=state.get("constraints"))


TRANSFORMS = {
    "center": Transform(_learn_center, _standardize),
    "standardize": Transform(_learn_standardize, _standardize),
    "scale": Transform(_learn_standardize, _standardize),
    "poly": Transform(_learn_poly, _poly),
    "bs": Transform(_learn_bs, _bs),
    "ns": Transform(_learn_ns, _ns),
    "cr": Transform(partial(_learn_cubic, False), _cubic),
    "cc": Transform(partial(_learn_cubic, True), _cubic),
    "te": Transform(_learn_te, _te),
}
CURVES = frozenset(["poly", "bs", "ns", "cr", "te"])
