"""A DuckDB relation, read through Arrow: whole, or in chunks if it is large."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from formulareg.data.files import reader
from formulareg.data.streams import FunctionStream


class Relation:
    """Asks DuckDB for only the columns in use. Each pass runs the query again."""

    must_stream = False

    def __init__(self, relation: Any) -> None:
        self._relation = relation
        self.names: list[str] = relation.columns

    def is_large(self, names: Sequence[str]) -> bool:
        return len(self._relation) * len(names) * 8 > reader.LARGE_BYTES

    def read(self, names: Sequence[str]) -> pa.Table:
        return self._reader(names).read_all()

    def stream(self, names: Sequence[str], in_threads: bool) -> FunctionStream:
        return FunctionStream(partial(self._reader, names))

    def _reader(self, names: Sequence[str]) -> pa.RecordBatchReader:
        types, columns = dict(zip(self.names, map(str, self._relation.types))), []
        for name in names or self.names[:1]:
            quoted = '"' + name.replace('"', '""') + '"'
            in_days = types[name] in ("INTERVAL", "TIME")  # pandas would get objects
            columns.append(f"epoch({quoted}) / 86400 AS {quoted}" if in_days else quoted)
        return pa.RecordBatchReader.from_stream(self._relation.project(", ".join(columns)))
