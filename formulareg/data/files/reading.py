"""One settled way to read a column, applied alike to every stretch of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulareg.data.files.cells import Cells, Numbers, Texts


@dataclass(frozen=True)
class Reading:
    """The type of a column, and the spelling (one of `cells.READINGS`) of its values.

    A text column has a spelling when it is mostly numbers. These are then written plainly, so
    that whoever checks the column can tell them from the odd cells.
    """

    kind: str  # "integer", "float", "boolean", "date" or "text"
    spelling: str | None = None
    thousands: str | None = None
    has_gaps: bool = True

    def convert(self, cells: Cells) -> Any:
        """A stretch of the column as an array."""
        if isinstance(cells, Numbers):
            return self._from_numbers(cells.values)
        if self.spelling is None:
            return cells.spread(cells.texts, str)
        return self._from_texts(cells, cells.parsed(self.spelling, self.thousands))

    def _from_numbers(self, values: np.ndarray) -> Any:
        if self.kind == "float":
            return values.astype(float, copy=False)
        if not self.has_gaps:
            return values
        gaps = np.isnan(values)
        return pd.arrays.IntegerArray(np.where(gaps, 0, values).astype(np.int64), gaps)

    def _from_texts(self, cells: Texts, values: np.ndarray) -> Any:
        if self.kind == "text":
            return cells.spread([plain or text for plain, text in zip(values, cells.texts)], str)
        if self.kind == "date":
            return cells.spread(values, "datetime64[us]")
        if self.kind == "float":
            return np.append(values.astype(float), np.nan)[cells.codes]
        if self.kind == "integer":
            column = cells.spread(np.array(list(map(int, values)), dtype=np.int64), "Int64")
        else:
            column = cells.spread(values, "boolean")
        return column if self.has_gaps else column.to_numpy(column.dtype.numpy_dtype)
