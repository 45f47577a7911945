"""Numbers, arrays and labels as strict JSON, and back without losing a bit."""

import base64
import datetime
import math
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from formulareg.arrays import Floats

Record = dict[str, Any]

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_AS_TEXT: dict[str, Any] = {
    "float": float,
    "Decimal": Decimal,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
}


class Unsavable(TypeError):
    """A value of a type that the format does not have."""


def write_number(value: float) -> float | str:
    """JSON has no NaN or infinity, so those are the strings "nan", "inf" and "-inf"."""
    if isinstance(value, int | np.integer):
        return int(value)
    return float(value) if math.isfinite(value) else str(float(value))


def read_number(stored: Any) -> float:
    return stored if isinstance(stored, int) else float(stored)


def write_array(values: Floats) -> Record:
    """Base64 of little-endian doubles. A triangular or symmetric matrix keeps its upper part."""
    part, kept = "all", values
    if values.ndim == 2 and len(values) == values.shape[1] > 1:
        upper = _upper(len(values))
        if not values[~upper].any():
            part, kept = "upper", values[upper]
        elif np.array_equal(values, values.T):
            part, kept = "symmetric", values[upper]
    # The order in memory decides how BLAS rounds, so a model needs it to give the same last digit.
    is_by_column = values.ndim == 2 and values.strides[0] < values.strides[1]
    return {
        "shape": list(values.shape),
        "part": part,
        "order": "F" if is_by_column else "C",
        "data": base64.b64encode(kept.astype("<f8", copy=False).tobytes()).decode(),
    }


def read_array(stored: Record, *shape: int | None) -> Floats:
    """`shape` is what the model needs; None is any length."""
    found = tuple(stored["shape"])
    if len(found) != len(shape) or any(n not in (None, m) for n, m in zip(shape, found)):
        raise ValueError(f"an array has the shape {found}, which does not fit the rest")
    data = np.frombuffer(base64.b64decode(stored["data"], validate=True), "<f8")
    if stored["part"] == "all":
        return np.array(data.reshape(found), np.float64, order=stored["order"])
    if len(data) != math.comb(found[0] + 1, 2) or found != found[:1] * 2:
        raise ValueError("an array's data does not fit its shape")
    values, upper = np.zeros(found, order=stored["order"]), _upper(found[0])
    values[upper] = data
    if stored["part"] == "symmetric":
        values.T[upper] = data
    return values


def _upper(size: int) -> np.ndarray:
    return np.arange(size)[:, None] <= np.arange(size)


def _zone_name(zone: datetime.tzinfo | None) -> str | None:
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def write_zone(zone: datetime.tzinfo) -> str:
    """A name such as Europe/Paris, or a fixed offset such as +0530."""
    if name := _zone_name(zone):
        return name
    if zone.utcoffset(None) is None:
        raise Unsavable(type(zone).__name__)
    return datetime.time(tzinfo=zone).strftime("%z")


def read_zone(stored: str) -> datetime.tzinfo | None:
    is_offset = stored.startswith(("+", "-"))
    return datetime.datetime.strptime(stored, "%z").tzinfo if is_offset else ZoneInfo(stored)


def write_value(value: Any) -> Any:
    """A level or a constant. What JSON has no type for is an object with one key, its type."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind in (float, Decimal, datetime.date, datetime.time):
        return {kind.__name__: str(value)}
    if kind in _COLLECTIONS.values():
        return {kind.__name__: list(map(write_value, value))}
    if kind is dict:
        return {"dict": [list(map(write_value, pair)) for pair in value.items()]}
    if kind is np.ndarray and value.ndim == 1:
        return {"array": write_labels(value)}
    if isinstance(value, np.generic):
        return {"scalar": write_labels(np.array([value]))}
    if kind is pd.Interval:
        return {"interval": [write_value(value.left), write_value(value.right), value.closed]}
    if kind in (pd.Timestamp, datetime.datetime):
        return {"timestamp": [value.isoformat(), _zone_name(value.tzinfo)]}
    if kind in (pd.Timedelta, datetime.timedelta):
        return {"duration": write_value(pd.Timedelta(value).to_timedelta64())}
    raise Unsavable(kind.__name__)


def read_value(stored: Any) -> Any:
    if stored is None or isinstance(stored, bool | int | float | str):
        return stored
    ((kind, content),) = stored.items()
    match kind, content:
        case "dict", _:
            return {read_value(key): read_value(value) for key, value in content}
        case "array", _:
            return read_labels(content)
        case "scalar", _:
            return read_labels(content)[0]
        case "interval", [left, right, closed]:
            return pd.Interval(read_value(left), read_value(right), closed)
        case "timestamp", [text, zone]:
            return pd.Timestamp(text).tz_convert(ZoneInfo(zone)) if zone else pd.Timestamp(text)
        case "duration", _:
            return pd.Timedelta(read_value(content))
        case _ if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](map(read_value, content))
    return _AS_TEXT[kind](content)


def write_labels(values: np.ndarray) -> Record:
    """A factor's levels, with the dtype that decides how they are matched and spelt."""
    dtype = values.dtype
    if dtype.kind not in "biufMmOU" or (dtype.kind == "f" and dtype.itemsize > 8):
        raise Unsavable(dtype.name)
    items = (values.astype(np.int64) if dtype.kind in "Mm" else values).tolist()
    is_json = set(map(type, items)) <= {int, str}
    return {
        "dtype": "str" if dtype.kind == "U" else dtype.name,
        "values": items if is_json else list(map(write_value, items)),
    }


def read_labels(stored: Record) -> np.ndarray:
    dtype, items = np.dtype(str(stored["dtype"])), stored["values"]
    if dtype.kind not in "biufMmO" and stored["dtype"] != "str":
        raise ValueError(f"labels cannot have the type {dtype}")
    if not set(map(type, items)) <= {int, str}:
        items = list(map(read_value, items))
    return np.array(items, str) if dtype.kind == "U" else np.fromiter(items, dtype, len(items))
