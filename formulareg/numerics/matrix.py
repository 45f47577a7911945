"""The design matrix of some rows, as an operator that builds only the block in hand."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.errors import NotAvailableError
from formulareg.numerics.expansion import Expansion
from formulareg.numerics.rows import Rows
from formulareg.threads import share

# A block stays sparse when the design has this many times more columns than a row has entries.
_SPARSE_RATIO = 12
# Values in a design that has to be built whole, as for absolute loss or absorption: 8 GB.
MAX_DENSE_VALUES = 1_000_000_000
_FEW_VALUES = 2**21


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

    def take(self, picks: Ints) -> "Matrix":
        """Some of the rows, without their weights."""
        rows = self.rows
        crossings = [
            replace(crossing, codes=[(codes[picks], stride) for codes, stride in crossing.codes])
            for crossing in rows.crossings
        ]
        positions = picks if rows.positions is None else rows.positions[picks]
        some = Rows(rows.dense, crossings, rows.size, len(picks), positions)
        return replace(self, rows=some)

    def times(self, coefficients: Floats) -> Floats:
        """X·w."""
        rows, raw = self.rows, self.expansion.to_raw(coefficients)
        products, out = rows.dense[:-1], np.empty(rows.count)

        def multiply(spans: Sequence[slice]) -> None:
            for span in spans:
                total = raw[: len(products)] @ rows.fill(products, span, self.shift)
                for crossing in rows.crossings:
                    cell = crossing.cell(span)
                    for index, values in enumerate(rows.fill(crossing.products, span)):
                        total += raw[crossing.start + index * crossing.cells :].take(cell) * values
                out[span] = total

        share(multiply, rows.spans(len(rows.dense)), rows.count * len(rows.dense))
        return out

    def blocks(self, sparse: bool = False) -> Iterator[tuple[slice, Any]]:
        """Each span of rows with its block of X, dense unless `sparse` allows otherwise."""
        sparse = sparse and self.is_sparse
        return ((span, self.block(span, sparse)) for span in self._spans(sparse, 0))

    def sum_blocks(
        self, task: Callable[[slice, Any], Any], sparse: bool = False, width: int = 0
    ) -> Any:
        """The sum of a task's answers on those blocks, shared among threads. None counts as zero.

        `width` is the number of values a row that the task makes.
        """
        sparse = sparse and self.is_sparse

        def run(spans: Sequence[slice]) -> Any:
            return _total(task(span, self.block(span, sparse)) for span in spans)

        values = self.rows.count * max(self.expansion.shape[1], width)
        return _total(share(run, self._spans(sparse, width), values))

    def _spans(self, sparse: bool, width: int) -> list[slice]:
        width = max(self._entries_per_row if sparse else self.rows.size, width)
        # A few small blocks reuse their memory, where one large one waits for new pages.
        return self.rows.spans(width * (4 if self.rows.count * width < _FEW_VALUES else 1))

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

        def store(span: slice, block: Any) -> None:
            out[span, :width] = block if right is None else (right.T @ block.T).T

        self.sum_blocks(store, sparse=right is not None)
        return out

    @cached_property
    def _sparse_expansion(self) -> Any:
        return self.expansion.sparse()

    def block(self, span: slice, sparse: bool = False) -> Any:
        rows, expansion = self.rows, self.expansion
        if not rows.crossings:  # the design is every dense column in order, with or without the 1
            used = slice(len(rows.dense) - 1 - expansion.shape[1], -1)
            return rows.fill(rows.dense[used], span, self.shift[used]).T
        dense = rows.fill(rows.dense[:-1], span, self.shift)
        width, count = dense.shape
        values = np.vstack([rows.fill(crossing.products, span) for crossing in rows.crossings])
        places = np.vstack([crossing.raw_columns(span) for crossing in rows.crossings])
        if sparse:
            from scipy.sparse import csr_array

            data = np.vstack([dense, values]).T.ravel()
            indices = np.vstack([np.broadcast_to(np.arange(width)[:, None], dense.shape), places])
            pointers = np.arange(count + 1) * len(indices)
            raw = csr_array((data, indices.T.ravel(), pointers), shape=(count, rows.size))
            return raw @ self._sparse_expansion
        # Columns that are only picked go straight to their places, and the rest to a spare one.
        size, targets = rows.size, np.arange(rows.size)
        if expansion.entries is None:
            size = expansion.shape[1]
            targets[:] = size
            targets[expansion.picks] = np.arange(size)
        out = np.zeros((size + 1, count))
        out[targets[:width]] = dense
        out.reshape(-1)[(targets * count).take(places) + np.arange(count)] = values
        return (out[:-1] if expansion.entries is None else self._sparse_expansion.T @ out[:-1]).T


def _total(parts: Iterable[Any]) -> Any:
    total = None
    for part in parts:
        total = part if total is None else total + part
    return total
