"""A second pass in plain float64, in which weak columns stand aside for their residuals.

A first factorisation gives a unit triangular B for which [X y]·B is well conditioned. Cancelling in
the rows, as QR does, magnifies rounding by only the root of what cross-products do.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from formulareg.arrays import Floats, row_norms
from formulareg.numerics import exact
from formulareg.numerics.factorise import CANCELLATION, FIRM_PIVOT, Factorisation
from formulareg.numerics.matrix import Matrix


class Rebase:
    """B differs from the identity in the `weak` columns of X, and in the response's."""

    def __init__(self, first: Factorisation, gram: Floats, shift: Floats) -> None:
        self._first, self._gram, self._shift, self._y_shift = first, gram, shift[:-1], shift[-1]
        squares = gram.diagonal()
        live = np.delete(np.arange(len(first.solution)), first.aliased)
        pivots = first.factor[np.arange(len(live)), live]
        is_weak = pivots**2 < FIRM_PIVOT * squares[live]
        self.weak = live[is_weak]
        # Those columns of B, one to a row, without the response's own 1.
        self._recipes = np.vstack([(first.root[:, is_weak] * pivots[is_weak]).T, -first.solution])
        self._recipes[np.arange(len(self.weak)), self.weak] = 1.0
        self._cancellation = (first.solution**2 @ squares[:-1] + squares[-1]) / first.rss

    def amplification(self, count: int) -> float:
        """Of the pass's rounding, in the covariance, the RSS or the weakest coefficient.

        Rows that repeat are rounded alike, so nothing is assumed to average out.
        """
        first = self._first
        sizes, errors = first.solution.copy(), row_norms(first.root)
        sizes[0] += self._y_shift - self._shift @ first.solution
        errors[0] = np.linalg.norm(first.root[0] - self._shift @ first.root)
        smallest_t = np.nanmin(np.abs(sizes) / errors) * math.sqrt(count / first.rss)
        of_response = math.sqrt(self._cancellation) * max(math.sqrt(count) / 10 / smallest_t, 1.0)
        return max(math.sqrt(first.amplification) / min(smallest_t, 1.0), of_response)

    def products(self, matrix: Matrix) -> Floats:
        """The task of the pass: each new column against those of X, and against the new ones."""
        weights = matrix.rows.weights

        def of_block(span: slice, block: Floats) -> Floats:
            columns = self._recipes @ block.T
            columns[-1] += matrix.response(span)
            weighted = columns if weights is None else columns * weights[span]
            return np.hstack([block.T.dot(weighted.T).T, weighted.dot(columns.T)])

        return matrix.sum_blocks(of_block, sparse=True, width=len(self._recipes))

    def gram(self, products: Floats) -> Floats:
        """The cross-products of [X y]·B. Those among the columns that stay were good enough."""
        gram = self._gram.copy()
        changed = np.append(self.weak, len(gram) - 1)
        gram[changed, :-1], gram[changed[:, None], changed] = np.hsplit(products, [len(gram) - 1])
        gram[:, changed] = gram[changed].T
        return gram

    def undo(self, qr: Factorisation) -> Factorisation:
        """The factorisation of [X y], from that of [X y]·B."""
        first, basis = self._first, np.eye(len(qr.solution))
        basis[:, self.weak] = self._recipes[:-1].T
        factor = qr.factor @ lapack.dtrtri(basis)[0]
        solution, remainder = exact.two_sum(first.solution, basis @ qr.solution)
        root = basis @ qr.root
        # Undoing the shift cancels leading digits, so the intercept is summed without rounding.
        shifted_out = np.ravel([*exact.two_product(self._shift, solution), self._shift * remainder])
        return replace(
            qr,
            factor=factor,
            root=root,
            target=qr.target + factor @ first.solution,
            solution=solution,
            amplification=first.amplification,
            intercept=math.fsum([self._y_shift, solution[0], remainder[0], *-shifted_out]),
            origin=root[0] - self._shift @ root,
            remainder=remainder if self._cancellation > CANCELLATION else None,
        )
