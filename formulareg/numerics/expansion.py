"""The matrix T that takes raw columns to the design's: X = Z·T."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints

Entries = tuple[Ints, Ints, Floats]  # the row, column and value of each that is not zero


@dataclass(slots=True)
class Expansion:
    """Under the default contrasts T only picks raw columns, and needs no `entries`.

    Otherwise `picks` holds one of the raw columns that each column draws on. Its others hold the
    same numeric product.
    """

    shape: tuple[int, int]
    picks: Ints
    entries: Entries | None = None

    @classmethod
    def of_entries(cls, shape: tuple[int, int], entries: Entries) -> "Expansion":
        rows, columns, values = entries
        picks = np.zeros(shape[1], np.intp)
        picks[columns] = rows
        # With one entry a column on average, none is empty only if each has exactly one.
        only_picks = len(rows) == shape[1] and (values == 1).all() and picks.sum() == rows.sum()
        return cls(shape, picks, None if only_picks else entries)

    def _entries(self) -> Entries:
        return self.entries or (self.picks, np.arange(self.shape[1]), np.ones(self.shape[1]))

    def sparse(self) -> Any:
        from scipy.sparse import csr_array

        rows, columns, values = self._entries()
        return csr_array((values, (rows, columns)), shape=self.shape)

    def with_column(self, raw: int) -> "Expansion":
        """This expansion followed by one more raw column."""
        join, entries = np.concatenate, self.entries
        if entries is not None:
            rows, columns, values = entries
            entries = join([rows, [raw]]), join([columns, [self.shape[1]]]), join([values, [1.0]])
        return Expansion((self.shape[0], self.shape[1] + 1), join([self.picks, [raw]]), entries)

    def from_dense(self, values: Floats) -> Floats:
        """Values for the dense raw columns, placed at the design's columns; zero elsewhere."""
        if len(values) < self.shape[0]:
            values = np.concatenate([values, np.zeros(self.shape[0] - len(values))])
        return values[self.picks]

    def as_dense(self, values: Floats, count: int, last: float) -> Floats:
        """The way back from `from_dense`, for so many dense columns, and then one more value."""
        dense, is_dense = np.append(np.zeros(count), last), self.picks < count
        dense[self.picks[is_dense]] = values[is_dense]
        return dense

    def to_raw(self, coefficients: Floats) -> Floats:
        rows, columns, values = self._entries()
        return np.bincount(rows, values * coefficients[columns], self.shape[0]).astype(float)

    def times(self, matrix: Floats) -> Floats:
        """T·matrix."""
        if self.entries is not None:
            return np.asarray(self.sparse() @ matrix)
        raw = np.zeros((self.shape[0], matrix.shape[1]))
        raw[self.picks] = matrix
        return raw

    def from_raw(self, sums: Floats) -> Floats:
        if self.entries is None:
            return sums[self.picks]
        rows, columns, values = self.entries
        return np.bincount(columns, values * sums[rows], self.shape[1]).astype(float)
