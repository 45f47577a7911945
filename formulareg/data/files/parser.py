"""From a block of delimited text to the cells of some columns, through pandas' parser."""

import io
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulareg.data.files.cells import Cells, Numbers, Texts
from formulareg.data.files.rows import Grid

NO_MARK = "\x01"  # as the decimal mark, it leaves all but integers as text
_POWERS_OF_TEN = 10 ** np.arange(1, 19)
# Before 3.1, pandas can be off in the last digits unless it is told to take 2 to 4 times as long.
_PARSES_EXACTLY = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)


@dataclass(frozen=True)
class Parser:
    """Gives a column as numbers where that loses nothing, and otherwise as text."""

    columns: list[int]
    texts: Collection[int]  # the columns that are not worth trying as numbers
    labels: Collection[int]
    mark: str
    missing: frozenset[str]
    is_small: bool

    def parse(self, data: bytes, separator: str, grid: Grid | None) -> dict[int, Cells]:
        """The cells of rows that all have the same length. Without a grid, labels are text."""
        if not data:
            return {column: Texts(np.empty(0, dtype=int), []) for column in self.columns}
        cells: dict[int, Cells] = {}
        tried = [column for column in self.labels if column not in self.texts]
        lengths = grid.cell_lengths(tried) if grid and tried else {}
        for column, values in self._read(data, separator, self.columns, self.texts).items():
            if column in self.texts:
                cells[column] = Texts.of(values, self.missing)
            elif self._is_lossless(column, values, lengths):
                cells[column] = Numbers(values.to_numpy(), self.mark)
        if again := [column for column in self.columns if column not in cells]:
            for column, values in self._read(data, separator, again, again).items():
                cells[column] = Texts.of(values, self.missing)
        return cells

    def _is_lossless(self, column: int, values: pd.Series, lengths: dict[int, np.ndarray]) -> bool:
        if column not in self.labels:
            return values.dtype in (np.int64, np.float64)
        if column not in lengths or values.dtype != np.int64:
            return False
        # A cell that is longer than its number has a sign or a leading zero.
        digits = np.searchsorted(_POWERS_OF_TEN, values.to_numpy(), side="right") + 1
        return np.array_equal(digits, lengths[column])

    def _read(
        self, data: bytes, separator: str, columns: list[int], texts: Collection[int]
    ) -> pd.DataFrame:
        be_exact = self.is_small and self.mark == "." and not _PARSES_EXACTLY
        return pd.read_csv(
            io.BytesIO(data),
            sep=separator,
            header=None,
            usecols=columns,
            dtype=dict.fromkeys(texts, str),
            na_values=list(self.missing),
            keep_default_na=False,
            skipinitialspace=f"{separator} ".encode() in data[:1000],  # it slows the parser
            decimal=self.mark,
            low_memory=False,
            **({"float_precision": "round_trip"} if be_exact else {}),
        )
