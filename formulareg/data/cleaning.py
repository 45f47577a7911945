"""The one cleaning step: a column of any dtype becomes numbers or coded levels."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from formulareg.arrays import Mask
from formulareg.data.columns import Column, any_or_none, coded, numeric, plain_levels
from formulareg.data.labels import Labelled
from formulareg.errors import FormulaRegError

_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64("1970-01-01")
_BOOLEAN_LEVELS = np.array([False, True])


def clean(name: str, raw: Any, copy: bool = False) -> Column:
    """Clean a pandas Series, a numpy array or an Arrow array. `copy` detaches it from `raw`."""
    if isinstance(raw, np.ndarray):
        if raw.dtype.kind in "fiub":
            return _from_numpy(raw, copy)
        raw = pd.Series(raw)
    elif not isinstance(raw, pd.Series):
        return _from_arrow(name, raw, copy)
    elif isinstance(raw, Labelled):
        codes = raw.to_numpy(np.float64, copy=copy)
        unused = frozenset(raw.labels.texts).difference(pd.unique(codes))
        return replace(numeric(codes), labels=replace(raw.labels, unused=unused))
    dtype = raw.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        column = _from_numpy(raw.values, copy)
        column.source = None if copy else raw
        return column
    if isinstance(raw.array, pd.arrays.ArrowExtensionArray):
        return _from_arrow(name, raw.array.__arrow_array__(), True)  # numpy may own the memory
    if isinstance(dtype, pd.StringDtype):
        return _from_text(raw.array)
    if isinstance(dtype, pd.CategoricalDtype):
        raw = raw.copy() if copy else raw
        column = coded("category", raw.array.codes, plain_levels(dtype.categories))
        column.source = raw
        return column
    if isinstance(dtype, pd.SparseDtype):
        return clean(name, raw.sparse.to_dense())
    if isinstance(dtype, pd.PeriodDtype):
        return _from_times(raw.dt.to_timestamp())
    if dtype.kind in "Mm":
        return _from_times(raw.copy() if copy else raw)
    if dtype.kind == "f":
        return _from_numpy(raw.to_numpy(dtype.type, na_value=np.nan), True)
    if dtype.kind in "iub":
        return _with_gaps(raw.to_numpy(dtype.type, na_value=0), raw.isna().to_numpy())
    return _from_objects(name, raw.to_numpy(object))


def joined(name: str, columns: Sequence[Column]) -> Column:
    """Concatenate columns. If the first is a category, the others take its order."""
    labels = columns[0].labels
    if labels or all(column.kind == "number" and column.integers is None for column in columns):
        return replace(numeric(np.concatenate([c.values for c in columns])), labels=labels)
    parts = [column.series() for column in columns]
    if columns[0].kind == "category":
        values = [part.astype(object) for part in parts]
        order = pd.Index(pd.concat(values).dropna().unique())
        known = parts[0].cat.categories
        order = known if order.isin(known).all() else known.append(order[~order.isin(known)])
        parts = [pd.Series(pd.Categorical(v, order, parts[0].cat.ordered)) for v in values]
    whole = clean(name, pd.concat(parts, ignore_index=True))
    if whole.kind == "boolean":  # `series` turned its missing values into False.
        return _with_gaps(whole.values == 1, np.concatenate([c.values < 0 for c in columns]))
    return whole


def _from_numpy(values: np.ndarray, copy: bool) -> Column:
    if values.dtype.kind == "b":
        return Column("boolean", values.astype(np.int8), levels=_BOOLEAN_LEVELS)
    if values.dtype.kind == "f":
        column = numeric(values.astype(np.float64, copy=copy))
        column.single = values.itemsize < 8
        return column
    return Column("number", values.astype(np.float64), integers=values.copy() if copy else values)


def _with_gaps(filled: np.ndarray, missing: Mask) -> Column:
    column = _from_numpy(filled, True)
    column.missing = any_or_none(missing.copy())
    column.values[missing] = -1 if column.kind == "boolean" else np.nan
    return column


def _from_times(times: pd.Series) -> Column:
    is_date = times.dtype.kind == "M"
    plain = times.dt.tz_convert(None) if getattr(times.dtype, "tz", None) else times
    column = numeric((plain.to_numpy() - _EPOCH if is_date else plain.to_numpy()) / _DAY)
    column.kind, column.source = "date" if is_date else "duration", times
    return column


def _from_text(values: Any) -> Column:
    codes, levels = pd.factorize(values)
    return coded("text", codes, np.asarray(levels, dtype=object))


def _from_arrow(name: str, array: Any, copy: bool) -> Column:
    kind = array.type
    if pa.types.is_null(kind) or pa.types.is_decimal(kind):
        # Decimals go through text, since Arrow's own cast is not correctly rounded.
        array = array.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_string_view(kind):
        array = array.cast(pa.large_string())
    elif pa.types.is_dictionary(kind) and pa.types.is_unsigned_integer(kind.index_type):
        # Polars gives such indices, which cannot hold the -1 of a missing value.
        array = array.cast(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
    kind = array.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return text_from_arrow(array)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        if array.null_count:
            filled = array.fill_null(False if pa.types.is_boolean(kind) else 0)
            return _with_gaps(np.asarray(filled), np.asarray(array.is_null()))
    elif not pa.types.is_floating(kind):
        return clean(name, array.to_pandas(date_as_object=False), copy)
    return _from_numpy(np.asarray(in_one_piece(array)), copy)


def text_from_arrow(array: Any) -> Column:
    """Arrow labels, which may be dictionary-encoded already, as text with no declared order."""
    if not len(array):  # older pyarrow cannot combine the zero chunks that encoding gives
        return _from_text(np.empty(0, object))
    encoded = in_one_piece(array.dictionary_encode())
    codes = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
    levels = encoded.dictionary.to_numpy(zero_copy_only=False)
    if levels.dtype != object:
        levels = plain_levels(pd.Index(levels))
    return coded("text", codes.to_numpy(), levels)


def in_one_piece(array: Any) -> Any:
    """Return a chunked array as one array. `combine_chunks` would copy even a single chunk."""
    if not hasattr(array, "chunks"):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def _from_objects(name: str, values: np.ndarray) -> Column:
    starts_with_text = len(values) and isinstance(values[0], str)
    found = "string" if starts_with_text else pd.api.types.infer_dtype(values)
    try:
        if found == "string":
            return _from_text(values)
        missing = pd.isna(values)
        present = values[~missing]
        found = pd.api.types.infer_dtype(present)
        if found in ("date", "datetime", "datetime64"):
            zones = {str(getattr(time, "tzinfo", None)) for time in present}
            if len(zones) > 1 and "None" in zones:
                raise TypeError("some times have a zone and some have none")
            return _from_times(pd.Series(pd.to_datetime(values, utc=len(zones) > 1)))
        if found in ("timedelta", "timedelta64"):
            return _from_times(pd.Series(pd.to_timedelta(values)))
        if found == "boolean":
            return _with_gaps(np.where(missing, False, values).astype(bool), missing)
        if found == "integer":
            filled = np.array(np.where(missing, 0, values).tolist())
            if filled.dtype.kind in "iu":
                return _with_gaps(filled, missing)
        if found == "complex":
            raise TypeError("complex numbers")
        if found != "floating" and not all(isinstance(v, numbers.Real | Decimal) for v in present):
            return _from_text(values)
        column = numeric(np.where(missing, np.nan, values).astype(np.float64))
        if found == "integer":  # too large for 64 bits, and still distinct as labels
            column.integers = np.where(missing, 0, values)
        return column
    except (TypeError, ValueError, OverflowError) as error:
        raise FormulaRegError(
            f"column {name!r} holds values that are not numbers, text or dates ({error}).\n"
            "Convert it so that each cell holds one real number or one label."
        ) from None
