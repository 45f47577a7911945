"""A clean column: float64 numbers or coded levels, with its missing rows known."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints, Mask
from formulareg.data.labels import Labelled, ValueLabels

Kind = Literal["number", "date", "duration", "boolean", "text", "category"]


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
    # The original keeps time zones and category order. Holding it also makes pandas copy the
    # memory before the user writes to it.
    source: pd.Series | None = None
    labels: ValueLabels | None = None  # of numbers that are codes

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

    def series(self, every_gap: bool = False) -> pd.Series:
        """What an expression in a formula sees: a pandas Series, indexed by position.

        A boolean's gaps are False unless `every_gap` is set, since np.where refuses them.
        """
        if self.labels:
            return Labelled.of(self.bare(), self.labels)
        if self.is_typed and self.source is not None:
            return self.source.reset_index(drop=True)
        if self.kind in ("date", "duration"):
            span = pd.Series(pd.to_timedelta(self.values, unit="D"))
            return span + pd.Timestamp(0) if self.kind == "date" else span
        if self.levels is None:
            values = self.bare()
            gaps = None if self.is_bare else pd.arrays.IntegerArray(values, self.missing)
            return pd.Series(values if gaps is None else gaps, copy=False)
        if self.kind == "boolean" and every_gap and self.missing is not None:
            return pd.Series(pd.arrays.BooleanArray(self.values == 1, self.values < 0))
        if self.kind == "boolean":
            return pd.Series(self.values == 1, copy=False)
        if self.kind == "category":
            return pd.Series(pd.Categorical.from_codes(self.values, self.levels))
        return pd.Series(np.append(self.levels, np.nan)[self.values], dtype=object)

    @property
    def is_bare(self) -> bool:
        """Whether a numpy array can hold it without losing its type, labels or missing values."""
        is_whole = self.integers is None or self.missing is None
        return self.kind == "number" and is_whole and not self.labels

    def bare(self) -> np.ndarray:
        if self.integers is None:
            return _read_only(self.values)
        return self.integers.astype(np.uint64 if self.integers.dtype == np.uint64 else np.int64)

    def as_factor(self) -> "Column":
        """The same column as levels, whatever its type. Integers keep their labels."""
        if self.levels is not None:
            return self
        if self.labels:
            places, found = pd.factorize(self.values, sort=True)
            names = list(map(self.labels.level, found.tolist()))
            return coded("category", places, np.array(names, dtype=object))
        if self.kind != "number":
            codes, dates = self.series().factorize(sort=True)
            return coded("category", codes, plain_levels(dates))
        values = self.values if self.integers is None else self.integers
        codes, levels = _factorize(values)
        if self.missing is not None:
            codes[self.missing] = -1
        return Column("text", codes, self.missing, levels, self.invalid)


def numeric(values: Floats) -> Column:
    """A column of float64, with its missing and infinite rows found."""
    finite = np.isfinite(values)
    if finite.all():
        return Column("number", values)
    missing: Any = ~finite
    infinite: Any = None
    if np.isinf(values[missing]).any():
        missing, infinite = np.isnan(values), np.isinf(values)
    if values.ndim > 1:
        missing, infinite = missing.any(axis=1), None if infinite is None else infinite.any(axis=1)
    return Column("number", values, any_or_none(missing), invalid=infinite)


def numeric_rows(table: Floats) -> list[Column]:
    """A column for each row of a table. One check of them all is quicker when they are many."""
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


def plain_levels(categories: pd.Index) -> np.ndarray:
    if categories.dtype.kind in "Mm" or isinstance(categories.dtype, pd.PeriodDtype):
        return np.array([str(time).removesuffix(" 00:00:00") for time in categories], dtype=object)
    return categories.to_numpy(None if categories.dtype.kind in "iuf" else object)
