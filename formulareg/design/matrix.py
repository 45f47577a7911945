"""The design matrix of some rows, as an operator that builds only the block in hand."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.expansion import Expansion
from formulareg.design.limits import MAX_DENSE_VALUES
from formulareg.design.rows import Rows
from formulareg.errors import NotAvailableError

# A block stays sparse when the design has this many times more columns than a row has entries.
_SPARSE_RATIO = 12


@dataclass
class Matrix:
    """X and y, each less its provisional mean: `shift` has a value for each dense raw column."""

    rows: Rows
    expansion: Expansion
    shift: Floats

    @property
    def is_sparse(self) -> bool:
        return self.expansion.shape[1] > _SPARSE_RATIO * self._entries_per_row

    @property
    def _entries_per_row(self) -> int:
        return len(self.rows.dense) + sum(len(c.products) for c in self.rows.crossings)

    def response(self, span: slice = slice(None)) -> Floats:
        return self.rows.fill(self.rows.dense[-1:], span, self.shift[-1:])[0]

    def times(self, coefficients: Floats) -> Floats:
        """X·w."""
        rows, raw = self.rows, self.expansion.to_raw(coefficients)
        products, out = rows.dense[:-1], np.empty(rows.count)
        for span in rows.spans(len(rows.dense)):
            total = raw[: len(products)] @ rows.fill(products, span, self.shift)
            for crossing in rows.crossings:
                cell = crossing.cell(span)
                for index, values in enumerate(rows.fill(crossing.products, span)):
                    total += raw[crossing.start + index * crossing.cells :].take(cell) * values
            out[span] = total
        return out

    def absolute_error(self, coefficients: Floats) -> float:
        sizes = np.abs(self.response() - self.times(coefficients))
        return float(sizes.sum() if self.rows.weights is None else sizes @ self.rows.weights)

    def blocks(self, sparse: bool = False, width: int = 0) -> Iterator[tuple[slice, Any]]:
        """Each span of rows with its block of X, dense unless `sparse` allows otherwise.

        `width` is the number of values a row that the caller will make from a block.
        """
        rows, picks = self.rows, self.expansion.picks
        if not rows.crossings:
            # The design is then every dense column in order, with or without the 1.
            used = slice(len(rows.dense) - 1 - len(picks), -1)
            for span in rows.spans(max(len(rows.dense), width)):
                yield span, rows.fill(rows.dense[used], span, self.shift[used]).T
            return
        expansion = self.expansion.sparse()
        sparse = sparse and self.is_sparse
        for span in rows.spans(
            max(self._entries_per_row if sparse else self.expansion.shape[1], width)
        ):
            block = self._raw_block(span) @ expansion
            yield span, block if sparse else block.toarray()

    def dense(self, purpose: str, right: Floats | None = None, spare: int = 0) -> Floats:
        """All of X, or of X·right, stored column by column, and `spare` empty columns after."""
        width = self.expansion.shape[1] if right is None else right.shape[1]
        if self.rows.count * width > MAX_DENSE_VALUES:
            raise NotAvailableError(
                f"{purpose} needs the whole design in memory: {self.rows.count:,} rows × {width:,} "
                f"columns is over the limit of {MAX_DENSE_VALUES:,} values. Use fewer rows or "
                "columns."
            )
        out = np.empty((self.rows.count, width + spare), order="F")
        for span, block in self.blocks(sparse=right is not None):
            out[span, :width] = block if right is None else block @ right
        return out

    def _raw_block(self, span: slice) -> Any:
        from scipy.sparse import csr_array

        rows = self.rows
        values = [rows.fill(rows.dense[:-1], span, self.shift)]
        count = values[0].shape[1]
        columns = [np.broadcast_to(np.arange(len(values[0]))[:, None], values[0].shape)]
        for crossing in rows.crossings:
            values.append(rows.fill(crossing.products, span))
            starts = crossing.start + crossing.cells * np.arange(len(crossing.products))
            columns.append(starts[:, None] + crossing.cell(span))
        data, indices = np.vstack(values).T.ravel(), np.vstack(columns).T.ravel()
        pointers = np.arange(count + 1) * (len(data) // count)
        return csr_array((data, indices, pointers), shape=(count, rows.size))
