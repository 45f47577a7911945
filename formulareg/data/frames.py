"""One table in memory, from pandas, a dict, Polars or Arrow, as a chunk of clean columns."""

import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from formulareg.arrays import Ints, Mask
from formulareg.data.cleaning import clean, text_from_arrow
from formulareg.data.columns import Column, numeric_rows
from formulareg.data.pandas_metadata import PLAIN_TEXT, described_columns, restored, stored_index
from formulareg.errors import FormulaRegError, listing, suggestion
from formulareg.threads import share

# Before pandas 3, a frame can be changed in place under a column that we hold.
_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_ARROW = pa.Table | pa.RecordBatch
_FLOAT = np.dtype(np.float64)
# Floats are read in one call from a frame of at most this many rows, if this many columns are used.
_SHORT, _MANY = 4_000, 6
_LONG = 100_000  # rows; cleaning a shorter column is mostly Python, which threads cannot share


@dataclass(slots=True)
class Chunk:
    """The used columns of some rows. `index` labels the rows; without one they are counted."""

    columns: dict[str, Column]
    length: int
    index: pd.Index | None = None
    number: int = 0  # its place in a stream
    start: int = 0

    def labels(self) -> pd.Index:
        if self.index is None:
            return pd.RangeIndex(self.start, self.start + self.length)
        return self.index

    def take(self, rows: Ints) -> "Chunk":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Chunk(columns, len(rows), self.labels()[rows])

    def name_rows(self, mask: Mask) -> str:
        """'row 3', or 'rows 14, 88', for an error message."""
        rows = np.flatnonzero(mask)
        shown = listing(self.labels()[rows[:5]], show=str)
        more = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
        return f"row{'s' if len(rows) > 1 else ''} {shown}{more}"

    def frame(self) -> pd.DataFrame:
        frame = pd.DataFrame({name: column.series() for name, column in self.columns.items()})
        return frame.set_axis(self.labels())


def _is_polars(table: Any) -> bool:
    polars = sys.modules.get("polars")  # It is optional, and already imported if it is in use.
    return polars is not None and isinstance(table, polars.DataFrame | polars.LazyFrame)


def is_table(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | Mapping | Chunk | _ARROW) or _is_polars(data)


def _keys(table: Any) -> list[Any]:
    if isinstance(table, pd.DataFrame):
        return table.columns.tolist()
    if isinstance(table, Chunk):
        return list(table.columns)
    if isinstance(table, Mapping):
        return list(table)
    if _is_polars(table):
        return table.collect_schema().names()
    if not is_table(table):
        raise FormulaRegError(
            f"a chunk of data must be a table, not {type(table).__name__}. "
            "Yield pandas, Polars or Arrow frames, or dicts of columns."
        )
    return table.schema.names


def check_columns(names: Sequence[str], distinct: Collection[str], every: Sequence[Any]) -> None:
    """Refuse a name that no column has, or that several have."""
    for name in names:
        if name not in distinct:
            raise FormulaRegError(f"the data has no column {name!r}. {suggestion(name, distinct)}")
    if len(distinct) < len(every):
        counts = Counter(map(str, every))
        if repeated := [name for name in names if counts[name] > 1]:
            raise FormulaRegError(
                f"more than one column is named {listing(repeated)}. Rename or drop the repeats."
            )


class Frame:
    """A table whose columns are cleaned only when they are asked for."""

    def __init__(self, table: Any, private: bool = False) -> None:
        """`private` says that nobody else holds the table, so that it need not be copied."""
        self._table, self._copy = table, not private
        self._keys = _keys(table)
        self.names = {str(key): key for key in self._keys}
        self.stored_index = stored_index(table.schema) if isinstance(table, _ARROW) else []

    def read(self, names: Sequence[str]) -> Chunk:
        check_columns(names, self.names, self._keys)
        table = self._table
        if isinstance(table, pd.DataFrame):
            return self._read_pandas(names)
        if isinstance(table, Chunk):
            return replace(table, columns={name: table.columns[name] for name in names})
        if isinstance(table, Mapping):
            return _read_mapping({name: table[self.names[name]] for name in names or self.names})
        if _is_polars(table):
            return self._read_polars(names)
        described = described_columns(table.schema)
        columns = {name: self._read_arrow(name, described.get(name, {})) for name in names}
        return Chunk(columns, table.num_rows)

    def _read_pandas(self, names: Sequence[str]) -> Chunk:
        table, length = self._table, len(self._table.index)
        ready = self._read_floats(names) if length <= _SHORT and len(names) >= _MANY else {}
        raw = [(name, table[self.names[name]]) for name in names if name not in ready]
        copy = self._copy and not _COPY_ON_WRITE

        def clean_some(some: Sequence[tuple[str, pd.Series]]) -> None:
            ready.update({name: clean(name, values, copy) for name, values in some})

        # Text is slow and tends to come together at the end, so neighbours get different threads.
        share(clean_some, raw[::2] + raw[1::2], length * len(raw) if length > _LONG else 0)
        return Chunk({name: ready[name] for name in names}, length, table.index)

    def _read_floats(self, names: Sequence[str]) -> dict[str, Column]:
        """The float64 columns, copied in one call: pandas is slow to hand them over one by one."""
        wanted, table = set(names), self._table
        places = {
            str(key): place
            for place, (key, dtype) in enumerate(zip(self._keys, table.dtypes.tolist()))
            if dtype is _FLOAT and str(key) in wanted
        }
        if len(places) < len(self._keys):
            table = table.take(list(places.values()), axis=1)
        return dict(zip(places, numeric_rows(np.array(table.to_numpy(_FLOAT).T, order="C"))))

    def _read_arrow(self, name: str, described: dict[str, Any]) -> Column:
        if self._table.schema.field(name).metadata == PLAIN_TEXT:
            return text_from_arrow(self._table.column(name))
        return clean(name, restored(self._table.column(name), described), self._copy)

    def _read_polars(self, names: Sequence[str]) -> Chunk:
        polars = sys.modules["polars"]
        table = self._table
        if isinstance(table, polars.LazyFrame):
            table = table.select(list(names or self.names)).collect()
        columns = {}
        for name in names:
            series = table.get_column(name)
            if series.dtype == polars.Object:
                columns[name] = clean(name, series.to_numpy())
            elif series.dtype == polars.Categorical:  # Unlike an Enum, it declares no order.
                text = series.cast(polars.String)
                enum = polars.Enum(text.drop_nulls().unique().sort())
                columns[name] = clean(name, text.cast(enum).to_arrow())
            else:  # A numpy array may own the memory, and be written to later.
                columns[name] = clean(name, series.to_arrow(), self._copy)
        return Chunk(columns, table.height)


def _read_mapping(cells: dict[str, Any]) -> Chunk:
    sized = {name: v for name, v in cells.items() if pd.api.types.is_list_like(v)}
    for name, values in sized.items():
        if getattr(values, "ndim", 1) != 1 or not hasattr(values, "__len__"):
            raise FormulaRegError(f"column {name!r} must be a list or a one-dimensional array.")
    lengths = {name: len(values) for name, values in sized.items()}
    if len(set(lengths.values())) > 1:
        sizes = listing(lengths, show=lambda name: f"{name} has {lengths[name]:,}")
        raise FormulaRegError(f"the columns differ in length: {sizes}. Give each a value per row.")
    indexes = [values.index for values in sized.values() if isinstance(values, pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
        raise FormulaRegError(
            "the columns are pandas Series with different indexes, so their rows may not match.\n"
            "Pass pd.DataFrame(data) to match them by label, or plain arrays to match by position."
        )
    length = next(iter(lengths.values()), 1)
    columns = {}
    for name, values in cells.items():
        if name not in sized:
            values = [values] * length
        if type(values) is not np.ndarray and not isinstance(values, pd.Series):
            # The object dtype keeps integers exact when there is a None among them.
            gaps = isinstance(values, list | tuple) and any(value is None for value in values)
            values = pd.Series(values, dtype=object if gaps else None)
        columns[name] = clean(name, values, copy=True)
    return Chunk(columns, length, indexes[0] if indexes else None)
