"""What an Arrow schema records, so that a column comes back as its frame or file had it."""

from typing import Any

import pandas as pd
import pyarrow as pa

# Marks a column that is dictionary-encoded only for speed, and is no declared factor.
PLAIN_TEXT = {b"formulareg": b"text"}


def described_columns(schema: pa.Schema) -> dict[str, Any]:
    """pandas' description of each column, by its name in the schema."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    return {each.get("field_name", each.get("name")): each for each in columns}


def stored_index(schema: pa.Schema) -> list[str]:
    """The columns that were the frame's index."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in index if isinstance(name, str)]


def restored(column: Any, described: dict[str, Any]) -> Any:
    """A Series where Arrow's type does not say all that the frame's did, or else the column."""
    kind, dtype = column.type, described.get("numpy_type") or ""
    if pa.types.is_dictionary(kind):
        if not isinstance(kind.value_type, pa.BaseExtensionType):
            return column
        whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        levels = pd.Index(whole.dictionary.to_pandas())
        return pd.Series(pd.Categorical.from_codes(whole.indices.fill_null(-1), levels))
    if dtype.startswith(("period[", "interval[")) and not pa.types.is_string(kind):
        return pd.Series(pd.api.types.pandas_dtype(dtype).__from_arrow__(column))
    if described.get("pandas_type") == "categorical":  # Parquet keeps only text as categories
        values = column.to_pandas(integer_object_nulls=True, date_as_object=False)
        return values.astype("category")
    return column
