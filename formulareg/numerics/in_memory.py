"""The sums over rows that are all in memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import starmap
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.numerics.expansion import Expansion
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.rows import Rows
from formulareg.numerics.sums import Columns, Sums, summarise

_MANY_CROSSINGS = 8


def summarise_matrix(matrix: Matrix, columns: Columns) -> Sums:
    """From the raw columns, unless they far outnumber the design's, as in (a + b + c + ...)**3."""
    rows = matrix.rows
    if len(rows.crossings) > _MANY_CROSSINGS and rows.size > 2 * matrix.expansion.shape[1]:
        return _summarise_written_out(matrix, columns)
    return summarise(lambda task, merge: task(matrix), columns)


def _summarise_written_out(matrix: Matrix, columns: Columns) -> Sums:
    """Each block of the design stands as a chunk of numeric columns."""
    first = int(matrix.expansion.picks[0] == 0)  # an intercept is a raw column already

    def placed(dense: np.ndarray) -> np.ndarray:
        values = [dense[:1], matrix.expansion.from_dense(dense)[first:], dense[-1:]]
        return np.concatenate(values).astype(dense.dtype)

    shift, width = placed(matrix.shift), matrix.expansion.shape[1]
    expansion = Expansion((len(shift), width), np.arange(width) + 1 - first)
    unshifted, weights = replace(matrix, shift=np.zeros_like(matrix.shift)), matrix.rows.weights

    def written(span: slice, block: Floats) -> Matrix:
        values = [*block.T[first:], unshifted.response(span)]
        rows = Rows.of_columns(values, None if weights is None else weights[span])
        return Matrix(rows, expansion, shift)

    def scan(task: Callable[[Matrix], Any], merge: Callable[[Any, Any], Any]) -> Any:
        return reduce(merge, map(task, starmap(written, unshifted.blocks())))

    single = None if columns.single is None else placed(columns.single)
    return summarise(scan, Columns(expansion, shift, np.arange(len(shift)), columns.count, single))
