"""Which unit and visit each row is of, and sparse matrices that act within each unit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from formulareg.arrays import Floats, Ints
from formulareg.errors import NotAvailableError

_MOST_PAIRS = 50_000_000
_NEGLIGIBLE = 1e-13


@dataclass(frozen=True)
class VisitRows:
    unit: str
    time: str
    units: Ints
    visits: Ints  # counted from the first

    @cached_property
    def lags(self) -> Ints:
        """visits × visits: how far apart they are."""
        places = np.arange(self.visits.max() + 1)
        return np.abs(places[:, None] - places)

    @cached_property
    def _patterns(self) -> list[Ints]:
        """For each pattern of visits, its rows as units × visits."""
        table = np.full((self.units.max() + 1, len(self.lags)), -1, np.int32)
        table[self.units, self.visits] = np.arange(len(self.units))
        keys = np.packbits(table >= 0, axis=1)
        which = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), return_inverse=True)[1]
        found = (table[units] for units in pd.Series(which).groupby(which).indices.values())
        return [rows[:, rows[0] >= 0] for rows in found]

    def within(self, matrix: Floats, change: Callable[[Floats], Floats] = np.asarray) -> Any:
        """rows × rows, sparse. A unit's block is a `change` of its visits' part of the matrix."""
        parts, total = [], 0
        for rows in self._patterns:
            seen = self.visits[rows[0]]
            block = change(matrix[np.ix_(seen, seen)])
            i, j = np.nonzero(np.abs(block) > _NEGLIGIBLE)
            if (total := total + len(i) * len(rows)) > _MOST_PAIRS:
                raise NotAvailableError(
                    f"the residuals are not decorrelated past {_MOST_PAIRS:,} pairs of visits. "
                    f"Fit a sample of {self.unit} to examine them."
                )
            parts.append((np.tile(block[i, j], len(rows)), rows[:, i].ravel(), rows[:, j].ravel()))
        values, first, second = map(np.concatenate, zip(*parts))
        return sparse.csr_array((values, (first, second)), shape=(len(self.units),) * 2)
