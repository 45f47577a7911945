"""Parquet and Feather files, alone or in partitioned folders."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from formulareg.data.files.header import column_names
from formulareg.data.files.locate import Location, explaining_failures, root_folder
from formulareg.data.files.options import File, Wanted
from formulareg.data.files.reader import Reader
from formulareg.data.pandas_metadata import PLAIN_TEXT, described_columns, stored_index
from formulareg.errors import FormulaRegError

BATCH_ROWS = 2**18
_BATCH_CELLS = 2**22
_KEY_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.timestamp("ns"), pa.timestamp("ns", "UTC"))


class ArrowReader(Reader):
    """Gives pyarrow Tables that have the same schema whichever file their rows are from."""

    def __init__(self, file: File, wanted: Wanted, locations: Sequence[Location]) -> None:
        # This makes pandas register its period and interval types with Arrow.
        pa.array(pd.PeriodIndex([], freq="D"))
        self._parts = [_ArrowFile(location) for location in locations]
        self._described = described_columns(self._parts[0].schema)
        for part, keys in zip(self._parts, _partition_keys(file, locations, self._described)):
            part.name_columns(keys, wanted)
        super().__init__(file, locations, [part.names for part in self._parts])

    def _read(self, names: list[str]) -> pa.Table:
        schema = self._schema(names)
        return _joined(list(self._tables(schema, None)) or [schema.empty_table()])

    def _streamable_rows(self) -> float:
        return sum(part.count_rows() for part in self._parts)

    def _chunks(self, names: list[str]) -> Iterator[pa.Table]:
        """Tables of about a batch each, however small the files and their row groups are."""
        schema = self._schema(names)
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
            with explaining_failures(part.location, part.kind):
                for columns in part.columns(schema.names, size):
                    yield pa.table(list(map(_cast, columns, schema.types)), schema=schema)

    def _schema(self, names: list[str]) -> pa.Schema:
        stored = self._parts[0].stored_names
        described = [{**self._described.get(stored[n], {}), "field_name": n} for n in names]
        return pa.schema(map(self._field, names), {"pandas": json.dumps({"columns": described})})

    def _field(self, name: str) -> pa.Field:
        """The one type that holds this column's values from every file."""
        found = {part.type_of(name): part.location for part in self._parts}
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
        if common == pa.string():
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


class _ArrowFile:
    """One file's columns, and those that the names of its folders add.

    pyarrow.dataset's scanner would hold whole row groups, so the file's own reader is used.
    """

    def __init__(self, location: Location) -> None:
        import pyarrow.parquet as pq

        self.location, self.path, self.kind = location, str(location.path), location.format
        self._parquet = partial(pq.ParquetFile, self.path, coerce_int96_timestamp_unit="us")
        with explaining_failures(location, self.kind):
            if self.kind == "Parquet":
                with self._parquet() as source:
                    self.schema, self._rows = source.schema_arrow, source.metadata.num_rows
            else:
                with pa.OSFile(self.path) as source:
                    self.schema = pa.ipc.open_file(source).schema

    def name_columns(self, keys: dict[str, pa.Scalar], wanted: Wanted) -> None:
        self._keys = {key: value for key, value in keys.items() if key not in self.schema.names}
        stored, index = [*self.schema.names, *self._keys], stored_index(self.schema)
        self.names = [
            name if name in wanted.names or column not in index else ""
            for name, column in zip(column_names(stored, wanted), stored)
        ]
        self.stored_names = dict(zip(self.names, stored))

    def type_of(self, name: str) -> pa.DataType:
        stored = self.stored_names[name]
        return (self._keys[stored] if stored in self._keys else self.schema.field(stored)).type

    def count_rows(self) -> int:
        if self.kind == "Parquet":
            return int(self._rows)
        import pyarrow.dataset as ds

        return int(ds.dataset(self.path, format="ipc").count_rows())

    def columns(self, names: list[str], size: int | None) -> Iterator[list[pa.Array]]:
        """These columns, in pieces of at most `size` rows."""
        stored, keys = [self.stored_names[name] for name in names], self._keys
        read = self._parquet_pieces if self.kind == "Parquet" else self._feather_pieces
        for piece in read(sorted(set(stored).difference(keys)), size):
            yield [_repeated(keys[n], len(piece)) if n in keys else piece[n] for n in stored]

    def _parquet_pieces(self, names: list[str], size: int | None) -> Iterator[Any]:
        texts = [name for name in names if "string" in str(self.schema.field(name).type)]
        # Without a buffer, each column of a row group is held whole, and a group can be huge.
        buffer = 2**20 if size else 0
        with self._parquet(read_dictionary=texts, pre_buffer=False, buffer_size=buffer) as source:
            yield from source.iter_batches(size, columns=names) if size else [source.read(names)]

    def _feather_pieces(self, names: list[str], size: int | None) -> Iterator[Any]:
        fields = [self.schema.get_field_index(name) for name in names]
        options = pa.ipc.IpcReadOptions(included_fields=fields or [0])
        with pa.OSFile(self.path) as source:
            reader = pa.ipc.open_file(source, options=options)
            for batch in map(reader.get_batch, range(reader.num_record_batches)):
                yield from pa.Table.from_batches([batch]).to_batches(size)


def _repeated(key: pa.Scalar, rows: int) -> pa.Array:
    if key.is_valid and key.type == pa.string():
        return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, "int32"), rows), [key.as_py()])
    return pa.repeat(key, rows)


def _partition_keys(
    file: File, locations: Sequence[Location], described: dict[str, Any]
) -> list[dict[str, pa.Scalar]]:
    """For each file, the values that folders such as year=2024 give to all of its rows."""
    root = root_folder(file.path)
    paths = [each.path.parent.relative_to(root).as_posix() + "/" for each in locations]
    names = dict.fromkeys(map(unquote, re.findall("([^/=]+)=[^/]*", "".join(paths))))
    if not names:
        return [{} for _ in paths]
    import pyarrow.dataset as ds

    hive = ds.partitioning(pa.schema([(name, pa.string()) for name in names]), flavor="hive")
    found = [ds.get_partition_keys(hive.parse(path)) for path in paths]
    columns = {
        name: _typed([each.get(name) for each in found], described.get(name, {})) for name in names
    }
    return [
        {name: columns[name][at] for name in names if name in each} for at, each in enumerate(found)
    ]


def _typed(keys: list[str | None], described: dict[str, Any]) -> pa.Array:
    """Keys in the first type that keeps them apart, unless pandas says that they were text."""
    texts = pa.array(keys, pa.string())
    was_text = described.get("pandas_type") in ("unicode", "object")
    for kind in () if was_text else _KEY_TYPES:
        with suppress(pa.ArrowInvalid):
            if len(texts.cast(kind).unique()) == len(texts.unique()):
                return texts.cast(kind)
    return texts
