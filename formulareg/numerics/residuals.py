"""Residuals, with extra digits where the fit cancels nearly all of the response."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.numerics import exact
from formulareg.numerics.matrix import Matrix


@dataclass(frozen=True)
class Line:
    """Coefficients of the shifted columns. A `remainder` is what float64 rounded off them."""

    coefficients: Floats
    remainder: Floats | None = None
    response: float = 1.0  # the multiple of it that the columns are taken from

    def residuals(self, matrix: Matrix) -> Floats:
        if self.remainder is None:
            return self.response * matrix.response() - matrix.times(self.coefficients)
        spans = matrix.rows.spans(8 * len(matrix.rows.dense))
        return np.concatenate([self._precise(matrix, span, self.remainder) for span in spans])

    def on_block(self, matrix: Matrix, span: slice, block: Any) -> Floats:
        if self.remainder is None:
            return self.response * matrix.response(span) - block @ self.coefficients
        return self._precise(matrix, span, self.remainder)

    def absolute_error(self, matrix: Matrix) -> float:
        sizes, weights = np.abs(self.residuals(matrix)), matrix.rows.weights
        return float(sizes.sum() if weights is None else sizes @ weights)

    def _precise(self, matrix: Matrix, span: slice, remainder: Floats) -> Floats:
        rows, width = matrix.rows, len(matrix.rows.dense)
        high, low = (-matrix.expansion.to_raw(part) for part in (self.coefficients, remainder))
        high[width - 1] = 1.0  # the response
        dense, errors = exact.two_sum(rows.fill(rows.dense, span), -matrix.shift[:, None])
        groups: list[tuple[Floats, Any]] = [(dense, np.arange(width)[:, None])]
        groups += [(rows.fill(c.products, span), c.raw_columns(span)) for c in rows.crossings]
        parts, small = [], high[:width] @ errors
        for values, columns in groups:
            products, errors = exact.two_product(values, high[columns])
            parts += list(products)
            small += (errors + values * low[columns]).sum(axis=0)
        return exact.total([*parts, small])[0]
