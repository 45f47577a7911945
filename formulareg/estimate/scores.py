"""The rows of a fit in blocks, each with its score: the narrow interface under robust inference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample
from formulareg.numerics.blocks import Whitener
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.residuals import Line

# Sparse blocks square the conditioning, so they serve only where that costs few digits.
SPARSE_AMPLIFICATION = 1e6
LEAST_CURVATURE = 1e-7  # as a share of the mean, so that every row has some leverage


def outer_sum(matrix: Matrix, whitener: Whitener, roots: Floats, sparse: bool) -> Any:
    """The whitener's `outer_sum` over all the rows, each times its entry of `roots`."""
    return matrix.sum_blocks(
        lambda span, block: whitener.outer_sum(whitener.prepare(block), roots[span]), sparse
    )


# For some rows: their multipliers, their curvatures, and their scores for the other parameters.
RowScores = tuple[Floats, Floats, Floats | None]


@dataclass
class Scores:
    """A row's score is x times a multiplier, and its part of the Hessian x·xᵀ times a curvature.

    Under squared loss those are weight × residual and the weight, and come from the `line`. Other
    fits give them as arrays, or for a stream as a function of each chunk: see `on`.
    """

    whitener: Whitener  # its root is that of the inverse of the Hessian so made
    sparse: bool
    least_slack: float
    typical: float  # the variance of a whitened score
    effect_leverages: Floats | None  # what absorbed effects add to each row's leverage
    is_absorbed: bool
    counted: bool  # whether a row stands for as many copies as its weight says
    line: Line | None = None
    multipliers: Floats | None = None
    curvatures: Floats | None = None
    others: Floats | None = None  # other parameters × rows
    of_chunk: Callable[[Matrix, Sample], RowScores] | None = None
    # From the estimate's whitened coordinates to these, the other parameters' last, if they differ.
    turn: Floats | None = None
    # Whitened directions in which the loss is flat, each as long as its error must be stretched.
    stretches: Floats | None = None
    obstacle: str = ""  # why no sandwich is valid, if none is

    @classmethod
    def of(cls, data: ModelData, root: Floats, typical: float, **given: Any) -> "Scores":
        added, sample, absorb = None, data.dataset.sample, data.roles.absorb
        if sample is not None and absorb and (len(absorb) == 1 or not data.roles.cluster):
            weights = sample.weights_or_ones
            codes = [sample.grouping(name)[0] for name in absorb]
            shares = [weights / np.bincount(code, weights)[code] for code in codes]
            # Exact for one effect, and for a balanced panel.
            added = reduce(lambda a, b: a + b - a * b, shares) - weights / weights.sum()
        sparse = data.qr.amplification < SPARSE_AMPLIFICATION
        slack = data.least_slack if "line" in given else 100 * LEAST_CURVATURE
        counted = data.roles.has_counts
        return cls(Whitener(root), sparse, slack, typical, added, bool(absorb), counted, **given)

    def on(self, matrix: Matrix, sample: Sample) -> "Scores":
        """The same, with the arrays of one chunk."""
        if self.of_chunk is None:
            return self
        multipliers, curvatures, others = self.of_chunk(matrix, sample)
        return replace(
            self, multipliers=multipliers, curvatures=curvatures, others=others, of_chunk=None
        )

    @property
    def size(self) -> int:
        """The number of whitened coordinates that the rows' x have."""
        return int(self.whitener.root.shape[1])

    def turned(self, whitened: Floats) -> Floats:
        """Whitened combinations of the estimate, in the scores' coordinates."""
        return whitened if self.turn is None else whitened @ self.turn.T

    @property
    def within_root(self) -> Floats:
        """The root, less the intercept's row if absorbed effects hold the intercept."""
        root = self.whitener.root
        return np.vstack([0 * root[0], root[1:]]) if self.is_absorbed else root

    def blocks(self, matrix: Matrix) -> Iterator[tuple[slice, Any, Floats]]:
        """Each block's place, its rows and their multipliers."""
        for span, block in matrix.blocks(self.sparse):
            yield span, block, self.multipliers_of(block, matrix, span)

    def multipliers_of(self, block: Any, matrix: Matrix, span: slice) -> Floats:
        """The multipliers of one block's rows."""
        if self.multipliers is not None:
            return self.multipliers[span]
        assert self.line is not None
        residuals, weights = self.line.on_block(matrix, span, block), matrix.rows.weights
        return residuals if weights is None else residuals * weights[span]

    def curvatures_of(self, matrix: Matrix) -> Floats | None:
        """None is all ones."""
        return matrix.rows.weights if self.curvatures is None else self.curvatures

    def shares(self, prepared: Any, matrix: Matrix, span: slice) -> Floats:
        """Each row's part of the Hessian's trace, for a block that the whitener has prepared."""
        shares, curvatures = self.whitener.square_norms(prepared), self.curvatures_of(matrix)
        return shares if curvatures is None else shares * curvatures[span]

    def leverages(self, prepared: Any, matrix: Matrix, span: slice) -> Floats:
        """The same with the absorbed effects' part, and for one copy of a counted row."""
        leverages = self.shares(prepared, matrix, span)
        if self.effect_leverages is not None:
            leverages += self.effect_leverages[span]
        return leverages / self.copies(matrix, span)

    def copies(self, matrix: Matrix, span: slice | Ints) -> Any:
        """How many rows each stands for."""
        weights = matrix.rows.weights
        return weights[span] if self.counted and weights is not None else 1.0

    def whitened(self, matrix: Matrix, picks: Ints, root: Floats) -> Floats:
        """Some rows, with a residual at the end of each: their products are Hessian and score."""
        some, curvatures = matrix.take(picks), self.curvatures_of(matrix)
        rows = np.empty((len(picks), root.shape[1] + 1))
        for span, block in some.blocks(sparse=True):
            rows[span, :-1] = block @ root
            if self.line is not None:
                rows[span, -1] = self.line.on_block(some, span, block)
        if self.multipliers is not None and curvatures is not None:
            rows[:, -1] = self.multipliers[picks] / curvatures[picks]
        if curvatures is not None:
            rows *= np.sqrt(curvatures[picks])[:, None]
        return rows
