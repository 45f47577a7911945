"""Row-by-row quantities of a block of the design, dense or sparse."""

from functools import cached_property
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints


class Whitener:
    """Works with q = x·root for the rows x of a block, without forming q for a sparse one."""

    def __init__(self, root: Floats) -> None:
        self.root = root

    @cached_property
    def _bread(self) -> Floats:
        return self.root @ self.root.T

    def prepare(self, block: Any) -> Any:
        """A dense block is whitened now, which keeps the digits that sums of x·xᵀ would lose."""
        return (self.root.T @ block.T).T if isinstance(block, np.ndarray) else block

    def square_norms(self, prepared: Any) -> Floats:
        if isinstance(prepared, np.ndarray):
            return np.einsum("ij,ij->i", prepared, prepared)
        counts = np.diff(prepared.indptr)
        filled = np.arange(counts.max(initial=0)) < counts[:, None]
        values, columns = np.zeros(filled.shape), np.zeros(filled.shape, np.intp)
        values[filled], columns[filled] = prepared.data, prepared.indices
        pairs = self._bread[columns[:, :, None], columns[:, None, :]]
        return np.einsum("ia,iab,ib->i", values, pairs, values)

    def outer_sum(self, prepared: Any, multipliers: Floats) -> Any:
        """Σ m²·q·qᵀ, to be added up over blocks and then passed to `finish`."""
        if isinstance(prepared, np.ndarray):
            scores = prepared * multipliers[:, None]
        else:
            scores = prepared.multiply(multipliers[:, None]).tocsr()
        return scores.T.dot(scores)

    def finish(self, total: Any) -> Floats:
        return total if isinstance(total, np.ndarray) else self.root.T @ (total @ self.root)


def add_by_group(sums: Floats, groups: Ints, block: Any, multipliers: Floats) -> None:
    """Add each row of the block, times its multiplier, to its group's column of p × G `sums`."""
    if isinstance(block, np.ndarray):
        for total, column in zip(sums, block.T):
            np.add.at(total, groups, column * multipliers)
        return
    entries = block.tocoo()
    places = entries.col.astype(np.intp) * sums.shape[1] + groups[entries.row]
    np.add.at(sums.reshape(-1), places, entries.data * multipliers[entries.row])
