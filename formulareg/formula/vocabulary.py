"""What a formula can use with no import, and the arithmetic that keeps its values right."""

import datetime
import operator
from typing import Any

import numpy as np
import pandas as pd
import patsy

from formulareg.data.cleaning import clean

_TIME_SCALARS = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


def _power(base: Any, exponent: Any) -> Any:
    """Round whole powers of whole numbers, which numpy 1.26 with AVX-512 misses by one bit."""
    powers = base**exponent
    is_real = isinstance(powers, np.ndarray) and powers.dtype == np.float64
    if is_real and isinstance(exponent, int) and exponent > 2:
        np.rint(powers, out=powers, where=base == np.rint(base))
    return powers


OPERATORS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "Pow": _power,
}
_AS_IN_PYTHON = OPERATORS | {
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "LShift": operator.lshift,
    "RShift": operator.rshift,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
}


def _identity(value: Any) -> Any:
    return value


def _log(x: Any, base: float | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _misplaced(*_: Any, **__: Any) -> Any:
    raise ValueError("C() must be the outermost call of its factor")


def _is_time(value: Any) -> bool:
    is_column = isinstance(value, pd.Series)
    return value.dtype.kind in "Mm" if is_column else isinstance(value, _TIME_SCALARS)


def real(value: Any, kinds: str = "iu") -> Any:
    """A column as float64 if its dtype is of one of these kinds, so that it cannot overflow."""
    if "M" in kinds and _is_time(value):
        if isinstance(value, pd.Series):
            return pd.Series(clean("", value).values)
        return clean("", pd.Series([value])).values[0]
    if isinstance(value, pd.Series) and value.dtype.kind in kinds:
        return pd.Series(value.to_numpy(np.float64, na_value=np.nan), value.index, copy=False)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in kinds:
        return value.astype(np.float64)
    return value


def arithmetic(value: Any, *links: Any) -> Any:
    """Apply operators from left to right. Each is a name, whether to use floats, and an operand."""
    for name, on_reals, right in zip(links[::3], links[1::3], links[2::3]):
        value = _on_reals(name, value, right) if on_reals else _AS_IN_PYTHON[name](value, right)
    return value


def _on_reals(name: str, left: Any, right: Any) -> Any:
    """One operator on real numbers. True + True is 2, and a date times a number is in days."""
    if any(isinstance(side, pd.Series) and side.dtype == object for side in (left, right)):
        raise TypeError("text has no arithmetic; to join two factors, write C(a + b)")
    if name == "Pow" and all(getattr(side, "dtype", None) == np.bool_ for side in (left, right)):
        raise TypeError("^ is a power here; for one or the other but not both, write a != b")
    if not (_is_time(left) and _is_time(right)) and not isinstance(right, pd.DateOffset):
        left, right = real(left, "iubM"), real(right, "iubM")
    return OPERATORS[name](left, right)


def comparable(value: Any) -> Any:
    """Nullable integers as floats, so that a comparison gives plain booleans."""
    is_nullable = isinstance(value, pd.Series) and not isinstance(value.dtype, np.dtype)
    return real(value) if is_nullable else value


MATHS = {
    "log": _log,
    **{name: getattr(np, name) for name in ["log2", "log10", "log1p", "exp", "expm1", "sqrt"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "floor", "abs"]},
}
CONTRASTS = {
    name: getattr(patsy, name)
    for name in ["Treatment", "Sum", "Poly", "Helmert", "Diff", "ContrastMatrix"]
}
SHIFTS = ("lag", "lead", "diff")
MODULES = {"np": np, "numpy": np, "pd": pd}
# The formula language's own words, which nothing in the caller's scope replaces.
KEYWORDS = {"I": _identity, "offset": _identity, "C": _misplaced, "Q": None}
VOCABULARY = {**MATHS, **CONTRASTS, **MODULES, **KEYWORDS, "pi": np.pi}
