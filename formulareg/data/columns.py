"""The one cleaning step: a column of any dtype becomes numbers or coded levels."""

import numbers
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints, Mask
from formulareg.errors import FormulaRegError

Kind = Literal["number", "date", "duration", "boolean", "text", "category"]

_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64("1970-01-01")
_BOOLEAN_LEVELS = np.array([False, True])


@dataclass(slots=True)
class Column:
    """Clean values. Nothing writes to the arrays, which may be the user's own.

    With `levels`, `values` are codes into them and -1 is missing. Otherwise they are float64 and
    NaN is missing; dates and durations are in days, and a basis such as a spline is n × k.
    """

    kind: Kind
    values: np.ndarray
    missing: Mask | None = None
    levels: np.ndarray | None = None
    invalid: Mask | None = None  # infinite, or made from present values and not a number
    integers: np.ndarray | None = None  # exact, since float64 merges ids above 2**53
    single: bool = False  # was float32, so it is rounded to seven digits
    # Keeps time zones and category order, and tells copy-on-write that the memory is shared.
    source: pd.Series | None = None

    def floats(self) -> Floats:
        """The values as numbers; a boolean is 0 or 1."""
        if self.kind != "boolean":
            return self.values
        return np.where(self.values < 0, np.nan, self.values.astype(float))

    def take(self, rows: Ints) -> "Column":
        def pick(array: Any) -> Any:
            return None if array is None else array[rows]

        return replace(
            self,
            values=self.values[rows],
            missing=any_or_none(pick(self.missing)),
            invalid=any_or_none(pick(self.invalid)),
            integers=pick(self.integers),
            source=self.source.iloc[rows] if self.source is not None and self.is_typed else None,
        )

    @property
    def is_typed(self) -> bool:
        return self.kind in ("date", "duration", "category")

    def series(self) -> pd.Series:
        """What an expression in a formula sees: a pandas Series, indexed by position."""
        if self.is_typed and self.source is not None:
            return self.source.reset_index(drop=True)
        if self.kind in ("date", "duration"):
            span = pd.Series(pd.to_timedelta(self.values, unit="D"))
            return span + pd.Timestamp(0) if self.kind == "date" else span
        if self.levels is None:
            values = self.bare()
            gaps = None if self.is_bare else pd.arrays.IntegerArray(values, self.missing)
            return pd.Series(values if gaps is None else gaps, copy=False)
        if self.kind == "boolean":
            return pd.Series(self.values == 1, copy=False)
        if self.kind == "category":
            return pd.Series(pd.Categorical.from_codes(self.values, self.levels))
        return pd.Series(np.append(self.levels, np.nan)[self.values], dtype=object)

    @property
    def is_bare(self) -> bool:
        """Whether a numpy array can hold all of it."""
        return self.kind == "number" and (self.integers is None or self.missing is None)

    def bare(self) -> np.ndarray:
        if self.integers is None:
            return _read_only(self.values)
        return self.integers.astype(np.uint64 if self.integers.dtype == np.uint64 else np.int64)

    def as_factor(self) -> "Column":
        """The same column as levels, whatever its type. Integers keep their labels."""
        if self.levels is not None:
            return self
        if self.kind != "number":
            codes, dates = self.series().factorize(sort=True)
            return coded("category", codes, _plain_levels(dates))
        values = self.values if self.integers is None else self.integers
        codes, levels = _factorize(values)
        if self.missing is not None:
            codes[self.missing] = -1
        return Column("text", codes, self.missing, levels, self.invalid)


def clean(name: str, raw: Any, copy: bool = False) -> Column:
    """Clean a pandas Series, a numpy array or an Arrow array. `copy` detaches it from `raw`."""
    if isinstance(raw, np.ndarray):
        if raw.dtype.kind in "fiub":
            return _from_numpy(raw, copy)
        raw = pd.Series(raw)
    elif not isinstance(raw, pd.Series):
        return _from_arrow(name, raw, copy)
    dtype = raw.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        column = _from_numpy(raw.values, copy)
        column.source = None if copy else raw
        return column
    if isinstance(raw.array, pd.arrays.ArrowExtensionArray):
        return _from_arrow(name, raw.array.__arrow_array__(), copy)
    if isinstance(dtype, pd.StringDtype):
        return _from_text(raw.array)
    if isinstance(dtype, pd.CategoricalDtype):
        raw = raw.copy() if copy else raw
        column = coded("category", raw.array.codes, _plain_levels(dtype.categories))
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


def numeric(values: Floats) -> Column:
    """A column of float64, with its missing and infinite rows found."""
    finite = np.isfinite(values)
    if np.count_nonzero(finite) == finite.size:
        return Column("number", values)
    missing: Any = ~finite
    infinite: Any = None
    if np.isinf(values[missing]).any():
        missing, infinite = np.isnan(values), np.isinf(values)
    if values.ndim > 1:
        missing, infinite = missing.any(axis=1), None if infinite is None else infinite.any(axis=1)
    return Column("number", values, any_or_none(missing), invalid=infinite)


def numeric_rows(table: Floats) -> list[Column]:
    """The same for each row of a table."""
    complete: Any = np.isfinite(table).all(axis=1).tolist()
    return [Column("number", row) if ok else numeric(row) for row, ok in zip(table, complete)]


def coded(kind: Kind, codes: Ints, levels: np.ndarray) -> Column:
    """A column of levels, in which blank text is missing."""
    if levels.dtype == object:
        blank = [
            i for i, level in enumerate(levels) if isinstance(level, str) and not level.strip()
        ]
        if blank:
            codes = np.where(np.isin(codes, blank), -1, codes)
    missing = codes < 0 if len(codes) and codes.min() < 0 else None
    return Column(kind, codes.astype(code_type(len(levels)), copy=False), missing, levels)


def code_type(levels: int) -> type[np.signedinteger]:
    return np.int8 if levels < 2**7 else np.int16 if levels < 2**15 else np.int32


def any_or_none(mask: Mask | None) -> Mask | None:
    return mask if mask is not None and mask.any() else None


def either(first: Mask | None, second: Mask | None) -> Mask | None:
    """The union of two masks, where None is a mask with nothing in it."""
    return second if first is None else first if second is None else first | second


def _read_only(values: np.ndarray) -> np.ndarray:
    view = values.view()
    view.flags.writeable = False
    return view


def _factorize(values: np.ndarray) -> tuple[Ints, np.ndarray]:
    if values.dtype.kind == "i" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low < 2 * len(values):  # dense ids are their own codes
            return np.subtract(values, low, dtype=np.intp), low + np.arange(high - low + 1)
    return pd.factorize(values)


def _plain_levels(categories: pd.Index) -> np.ndarray:
    if categories.dtype.kind in "Mm" or isinstance(categories.dtype, pd.PeriodDtype):
        return np.array([str(time).removesuffix(" 00:00:00") for time in categories], dtype=object)
    return categories.to_numpy(None if categories.dtype.kind in "iuf" else object)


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
    import pyarrow as pa

    kind = array.type
    if pa.types.is_null(kind) or pa.types.is_decimal(kind):
        # Decimals go through text, since Arrow's own cast is not correctly rounded.
        array = array.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_string_view(kind):
        array = array.cast(pa.large_string())
    elif pa.types.is_dictionary(kind) and pa.types.is_unsigned_integer(kind.index_type):
        array = array.cast(pa.dictionary(pa.int32(), kind.value_type))  # as from Polars
    kind = array.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        # Older pyarrow cannot combine the zero chunks that encoding no rows gives.
        encoded = (array if len(array) else pa.array([], kind)).dictionary_encode()
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.chunk(0) if encoded.num_chunks == 1 else encoded.combine_chunks()
        codes = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
        return coded("text", codes.to_numpy(), encoded.dictionary.to_numpy(zero_copy_only=False))
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        if array.null_count:
            filled = array.fill_null(False if pa.types.is_boolean(kind) else 0)
            return _with_gaps(np.asarray(filled), np.asarray(array.is_null()))
    elif not pa.types.is_floating(kind):
        return clean(name, array.to_pandas(date_as_object=False), copy)
    return _from_numpy(np.asarray(array), copy)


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
            zoned = getattr(present[0], "tzinfo", None) is not None
            return _from_times(pd.Series(pd.to_datetime(values, utc=zoned)))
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
