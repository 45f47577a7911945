"""Parquet and Feather files, alone or in partitioned folders."""

import os
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from formulareg.data.files.header import column_names
from formulareg.data.files.locate import Location, reading
from formulareg.data.files.numerals import is_int64
from formulareg.data.files.options import File, Wanted
from formulareg.data.files.prefetch import one_ahead
from formulareg.data.files.table import PLAIN_TEXT, Table
from formulareg.errors import FormulaRegError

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
        self._parts = []
        for location in locations:
            with reading(location, kind):
                self._parts.append(part_type(location))
        self._keys = _partition_keys(file, locations)
        self._stored_names = [
            part.schema.names + [key for key in keys if key not in part.schema.names]
            for part, keys in zip(self._parts, self._keys)
        ]
        self._headers = [column_names(stored, wanted) for stored in self._stored_names]
        super().__init__(file, locations, self._headers)

    def _read(self, names: list[str]) -> Any:
        schema = self._schema(names)
        return _joined(list(self._tables(schema, None)) or [schema.empty_table()])

    def _chunks(self, names: list[str]) -> Iterator[Any]:
        return one_ahead(self._batches(self._schema(names)))

    def _streamable_rows(self) -> float:
        return sum(part.count_rows() for part in self._parts)

    def _batches(self, schema: Any) -> Iterator[Any]:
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

    def _tables(self, schema: Any, size: int | None) -> Iterator[Any]:
        for number, (location, part) in enumerate(zip(self.locations, self._parts)):
            stored = [self._stored_name(number, name) for name in schema.names]
            inside = set(stored).intersection(part.schema.names)
            with reading(location, self._kind):
                for table in part.tables(sorted(inside), size):
                    columns = [
                        table[name] if name in inside else self._constant(number, name, len(table))
                        for name in stored
                    ]
                    yield pa.table(list(map(self._cast, columns, schema)), schema=schema)

    def _stored_name(self, number: int, name: str) -> str:
        return self._stored_names[number][self._headers[number].index(name)]

    def _constant(self, number: int, key: str, rows: int) -> Any:
        value = self._keys[number][key]
        if isinstance(value, str):
            return pa.DictionaryArray.from_arrays(np.zeros(rows, dtype=np.int32), [value])
        return pa.repeat(value, rows)

    def _cast(self, column: Any, field: Any) -> Any:
        types = pa.types
        if types.is_dictionary(column.type) and not types.is_dictionary(field.type):
            column = column.cast(column.type.value_type)
        if types.is_dictionary(field.type) and not types.is_dictionary(column.type):
            column = column.cast(field.type.value_type).dictionary_encode()
        return column if column.type == field.type else column.cast(field.type)

    def _schema(self, names: list[str]) -> Any:
        return pa.schema([self._field(name) for name in names])

    def _field(self, name: str) -> Any:
        """The one type that holds this column's values from every file."""
        found: dict[Any, Location] = {}
        for number, (location, part) in enumerate(zip(self.locations, self._parts)):
            stored = self._stored_name(number, name)
            if part.schema.get_field_index(stored) >= 0:
                found.setdefault(part.schema.field(stored).type, location)
            else:
                found.setdefault(pa.scalar(self._keys[number][stored]).type, location)
        declared = [each for each in found if pa.types.is_dictionary(each)]
        schemas = [pa.schema([(name, self._value_type(each))]) for each in found]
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

    def _value_type(self, stored: Any) -> Any:
        if pa.types.is_dictionary(stored):
            stored = stored.value_type
        if stored in (pa.large_string(), pa.string_view()):
            return pa.string()
        return pa.timestamp("ms") if pa.types.is_date(stored) else stored


def _joined(tables: list[pa.Table]) -> pa.Table:
    """Pieces that declare different levels agree on no order, so their column is plain text."""
    table = pa.concat_tables(tables)
    for number, (field, column) in enumerate(zip(table.schema, table.columns)):
        if pa.types.is_dictionary(field.type) and not field.metadata:
            levels = [piece.dictionary for piece in column.chunks if piece.null_count < len(piece)]
            if not all(each.equals(levels[0]) for each in levels):
                table = table.set_column(number, field.with_metadata(PLAIN_TEXT), column)
    return table


class _ParquetPart:
    def __init__(self, location: Location) -> None:
        import pyarrow.parquet as pq

        self.path = location.path
        with pq.ParquetFile(self.path) as source:
            self.schema = source.schema_arrow
            self._rows = source.metadata.num_rows

    def count_rows(self) -> int:
        return int(self._rows)

    def tables(self, names: list[str], size: int | None) -> Iterator[Any]:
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


class _FeatherPart:
    def __init__(self, location: Location) -> None:
        self.path = str(location.path)
        with pa.OSFile(self.path) as source:
            self.schema = pa.ipc.open_file(source).schema

    def count_rows(self) -> int:
        import pyarrow.dataset as ds

        return int(ds.dataset(self.path, format="ipc").count_rows())

    def tables(self, names: list[str], size: int | None) -> Iterator[Any]:
        fields = [self.schema.get_field_index(name) for name in names]
        options = pa.ipc.IpcReadOptions(included_fields=fields or [0])
        with pa.OSFile(self.path) as source:
            reader = pa.ipc.open_file(source, options=options)
            for number in range(reader.num_record_batches):
                batch = reader.get_batch(number)
                step = size or max(len(batch), 1)
                yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def _partition_keys(file: File, locations: Sequence[Location]) -> list[dict[str, Any]]:
    """For each file, the values that folders such as year=2024 give to all of its rows."""
    root = os.path.expanduser(file.path)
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
