"""Stata files."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals

from formulareg.data.files.cells import Texts
from formulareg.data.files.header import column_names
from formulareg.data.files.locate import Location, reading
from formulareg.data.files.options import File, Wanted
from formulareg.data.files.table import Table
from formulareg.errors import FormulaRegError


class StataTable(Table):
    """Variables with value labels are factors, with their levels in the order of the codes."""

    def __init__(self, file: File, wanted: Wanted, locations: Sequence[Location]) -> None:
        headers, self._stored_names = [], []
        for location in locations:
            with reading(location, "Stata"), pd.read_stata(location.path, iterator=True) as reader:
                stored = list(reader.variable_labels())
            headers.append(column_names(stored, wanted))
            self._stored_names.append(dict(zip(headers[-1], stored)))
        super().__init__(file, locations, headers)

    def _read(self, names: list[str]) -> pd.DataFrame:
        frames = []
        for location, stored in zip(self.locations, self._stored_names):
            columns = [stored[name] for name in names]
            with reading(location, "Stata"):
                frame = pd.read_stata(location.path, columns=columns, order_categoricals=False)
            frames.append(frame.set_axis(names, axis=1))
        return pd.DataFrame({name: _joined([each[name] for each in frames]) for name in names})


def _joined(parts: list[pd.Series]) -> Any:
    labelled = [isinstance(part.dtype, pd.CategoricalDtype) for part in parts]
    if any(labelled):
        if not all(labelled):
            raise FormulaRegError(
                f"column {parts[0].name!r} has value labels in only some of the files. "
                "Label it in all of them, or in none."
            )
        # Codes that have no label stay numbers, which would not sort among the labels.
        named = [part.cat.rename_categories(_level_name) for part in parts]
        factor = union_categoricals(named)
        unlabelled = sum(sum(map(_is_code, part)) for part in parts)
        # An age with a label only for 99 is a measurement with odd cells, not a factor.
        if 2 * unlabelled > factor.notna().sum():
            return np.asarray(factor, dtype=object)
        return factor
    column = pd.concat(parts, ignore_index=True)
    if column.dtype.kind == "f" and _are_integers_with_gaps(column.to_numpy()):
        return column.astype("Int64")
    if column.dtype.kind == "i":
        return column.astype(np.int64)
    if pd.api.types.is_string_dtype(column):
        cells = Texts.of(pa.array(column.to_numpy(object), pa.string()), frozenset([""]))
        return cells.spread(pa.array(cells.texts, pa.string())).to_pandas()
    return column


def _are_integers_with_gaps(values: np.ndarray) -> bool:
    """Whether these floats are what pandas makes of integers of which some are missing."""
    known = values[~np.isnan(values)]
    is_whole = (known == np.rint(known)) & (np.abs(known) < 2**53)
    return len(known) < len(values) and bool(is_whole.all())


def _is_code(level: Any) -> bool:
    return not isinstance(level, str) and pd.notna(level)


def _level_name(level: Any) -> str:
    return level if isinstance(level, str) else f"{level:.15g}"
