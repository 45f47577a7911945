"""Parquet and Feather files, alone or in partitioned folders."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from formulareg.data.files.header import column_names
from formulareg.data.files.locate import Location, reading
from formulareg.data.files.numerals import is_int64
from formulareg.data.files.options import File, Wanted
from formulareg.data.files.table import PLAIN_TEXT, Table
from formulareg.errors import FormulaRegError
from formulareg.threads import one_ahead

BATCH_ROWS = 2**18
_BATCH_CELLS = 2**22
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ArrowTable(Table):
    """Gives pyarrow Tables that have the same schema whichever file their rows are from."""

    def __init__(
        self, file: File, wanted: Wanted, locations: Sequence[Location], kind: str
    ) -> None:
        part_type = _ParquetPart if kind == "Parquet" else _FeatherPart
        self._kind = kind
        self._parts: list[_Part] = []
        for location, keys in zip(locations, _partition_keys(file.path, locations)):
            with reading(location, kind):
                self._parts.append(part_type(location, keys, wanted))
        super().__init__(file, locations, [part.names for part in self._parts])

    def _read(self, names: list[str]) -> pa.Table:
        schema = self._schema(names)
        return _joined(list(self._tables(schema, None)) or [schema.empty_table()])

    def _chunks(self, names: list[str]) -> Iterator[pa.Table]:
        return one_ahead(self._batches(self._schema(names)))

    def _streamable_rows(self) -> float:
        return sum(part.count_rows() for part in self._parts)

    def _batches(self, schema: pa.Schema) -> Iterator[pa.Table]:
        """Tables of about a batch each, however small the files and their row groups are."""
        size = max(min(BATCH_ROWS, _BATCH_CELLS // max(len(schema), 1)), 1)
        held, rows, total = [], 0, 0
        for table in self._tables(schema, size):
            held.append(table)
            rows += len(table)
            if 2 * rows >= size:
                yield _joined(held)
                held, rows, total = [], 0, total + rows
        if held or not total:
            yield _joined(held or [schema.empty_table()])

    def _tables(self, schema: pa.Schema, size: int | None) -> Iterator[pa.Table]:
        for part in self._parts:
            with reading(part.location, self._kind):
                for columns in part.columns(schema.names, size):
                    yield pa.table(list(map(_cast, columns, schema.types)), schema=schema)

    def _schema(self, names: list[str]) -> pa.Schema:
        return pa.schema([self._field(name) for name in names])

    def _field(self, name: str) -> pa.Field:
        """The one type that holds this column's values from every file."""
        found: dict[pa.DataType, Location] = {}
        for part in self._parts:
            found.setdefault(part.type_of(name), part.location)
        declared = [each for each in found if pa.types.is_dictionary(each)]
        schemas = [pa.schema([(name, _value_type(each))]) for each in found]
        try:
            common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except pa.ArrowException:
            types = "; ".join(f"{each} in {location}" for each, location in found.items())
            raise FormulaRegError(
                f"column {name!r} has types that do not go together: {types}.\n"
                "Write it with one type in every file."
            ) from None
        if declared:
            return pa.field(name, pa.dictionary(pa.int32(), common, declared[0].ordered))
        if common == pa.string() and self._kind == "Parquet":
            return pa.field(name, pa.dictionary(pa.int32(), common), metadata=PLAIN_TEXT)
        return pa.field(name, common)


def _value_type(stored: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(stored):
        stored = stored.value_type
    if stored in (pa.large_string(), pa.string_view()):
        return pa.string()
    return pa.timestamp("ms") if pa.types.is_date(stored) else stored


def _cast(column: pa.Array, wanted: pa.DataType) -> pa.Array:
    is_coded = pa.types.is_dictionary
    if is_coded(column.type) and not is_coded(wanted):
        column = column.cast(column.type.value_type)
    if is_coded(wanted) and not is_coded(column.type):
        column = column.cast(wanted.value_type).dictionary_encode()
    return column if column.type == wanted else column.cast(wanted)


def _joined(tables: list[pa.Table]) -> pa.Table:
    """Pieces that declare different levels agree on no order, so their column is plain text."""
    table = pa.concat_tables(tables)
    for number, (field, column) in enumerate(zip(table.schema, table.columns)):
        if pa.types.is_dictionary(field.type) and not field.metadata:
            levels = [piece.dictionary for piece in column.chunks if piece.null_count < len(piece)]
            if not all(each.equals(levels[0]) for each in levels):
                table = table.set_column(number, field.with_metadata(PLAIN_TEXT), column)
    return table


class _Part(ABC):
    """One file's columns, and those that the names of its folders add."""

    def __init__(self, location: Location, keys: dict[str, Any], wanted: Wanted) -> None:
        self.location, self.path = location, str(location.path)
        self.schema = self._read_schema()
        self._keys = {key: value for key, value in keys.items() if key not in self.schema.names}
        stored = [*self.schema.names, *self._keys]
        self.names = column_names(stored, wanted)
        self._stored_names = dict(zip(self.names, stored))

    def type_of(self, name: str) -> pa.DataType:
        stored = self._stored_names[name]
        holder = (
            pa.scalar(self._keys[stored]) if stored in self._keys else self.schema.field(stored)
        )
        return holder.type

    def columns(self, names: list[str], size: int | None) -> Iterator[list[pa.Array]]:
        """These columns, in pieces of at most `size` rows."""
        stored = [self._stored_names[name] for name in names]
        for table in self._tables(sorted(set(stored).difference(self._keys)), size):
            yield [
                _repeated(self._keys[name], len(table)) if name in self._keys else table[name]
                for name in stored
            ]

    @abstractmethod
    def count_rows(self) -> int: ...

    @abstractmethod
    def _read_schema(self) -> pa.Schema: ...

    @abstractmethod
    def _tables(self, names: list[str], size: int | None) -> Iterator[Any]: ...


def _repeated(value: str | int | None, rows: int) -> pa.Array:
    if isinstance(value, str):
        return pa.DictionaryArray.from_arrays(np.zeros(rows, dtype=np.int32), [value])
    return pa.repeat(value, rows)


class _ParquetPart(_Part):
    def count_rows(self) -> int:
        return int(self._rows)

    def _read_schema(self) -> pa.Schema:
        import pyarrow.parquet as pq

        with pq.ParquetFile(self.path) as source:
            self._rows = source.metadata.num_rows
            return source.schema_arrow

    def _tables(self, names: list[str], size: int | None) -> Iterator[Any]:
        import pyarrow.parquet as pq

        texts = [name for name in names if "string" in str(self.schema.field(name).type)]
        # Without a buffer, each column of a row group is held whole, and a group can be huge.
        buffer = 0 if size is None else 2**20
        with pq.ParquetFile(
            self.path, read_dictionary=texts, pre_buffer=False, buffer_size=buffer
        ) as source:
            if size is None:
                yield source.read(names)
            else:
                yield from source.iter_batches(size, columns=names)


class _FeatherPart(_Part):
    def count_rows(self) -> int:
        import pyarrow.dataset as ds

        return int(ds.dataset(self.path, format="ipc").count_rows())

    def _read_schema(self) -> pa.Schema:
        with pa.OSFile(self.path) as source:
            return pa.ipc.open_file(source).schema

    def _tables(self, names: list[str], size: int | None) -> Iterator[Any]:
        fields = [self.schema.get_field_index(name) for name in names]
        options = pa.ipc.IpcReadOptions(included_fields=fields or [0])
        with pa.OSFile(self.path) as source:
            reader = pa.ipc.open_file(source, options=options)
            for number in range(reader.num_record_batches):
                batch = reader.get_batch(number)
                step = size or max(len(batch), 1)
                yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def _partition_keys(
    path: str | os.PathLike[str], locations: Sequence[Location]
) -> list[dict[str, Any]]:
    """For each file, the values that folders such as year=2024 give to all of its rows."""
    root = os.path.expanduser(path)
    while not os.path.exists(root) and os.path.dirname(root) != root:
        root = os.path.dirname(root) or os.curdir  # the fixed start of a pattern
    keys: list[dict[str, Any]] = []
    for location in locations:
        folders = os.path.relpath(location.path, root).split(os.sep)[:-1]
        pairs = [map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder]
        keys.append({key: None if value == _NULL_PARTITION else value for key, value in pairs})
    for key in {key for each in keys for key in each}:
        holders = [each for each in keys if each.get(key) is not None]
        # Writers pad months and days (month=01), so only zeros that tell values apart are kept.
        texts = {each[key] for each in holders}
        numbers = {text.lstrip("0") or "0" for text in texts}
        if len(numbers) == len(texts) and all(map(is_int64, numbers)):
            for each in holders:
                each[key] = int(each[key])
    return keys
