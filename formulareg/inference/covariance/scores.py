"""The rows of a fit in blocks, each with its score: the narrow interface under robust inference."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.design.model_data import Problem
from formulareg.estimators.least_squares.solution import LEAST_CURVATURE, Solution, line_of
from formulareg.numerics.blocks import Whitener
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.residuals import Line

# Sparse blocks square the conditioning, so they serve only where that costs few digits.
SPARSE_AMPLIFICATION = 1e6
LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0, "CR2": 0.5, "CR3": 1.0, "jackknife": 1.0}
# A row or cluster with less leverage widens no interval by over about 2%, so it needs no exact
# treatment. Among no more than `FEW_UNITS`, every one gets it.
LOW_LEVERAGE, FEW_UNITS = 0.01, 500


def small_sample_factor(se: str, rows: int, spare: float, clusters: int = 0) -> float:
    """What multiplies the scores' outer products. `spare` is the rows less the parameters."""
    if clusters and se in ("CR3", "jackknife"):
        return (clusters - 1) / clusters
    if se not in ("HC1", "CR1"):
        return 1.0
    if spare <= 0 or clusters == 1:
        return math.nan
    return clusters / (clusters - 1) * (rows - 1) / spare if se == "CR1" else rows / spare


def leverage_adjusted(scores: Floats, slack: Floats, least_slack: float, se: str) -> Floats:
    """Scores for HC2 or HC3, given one less each leverage. A row with no slack is left out."""
    return scores / np.where(slack < least_slack, np.inf, slack) ** LEVERAGE_POWERS[se]


def outer_sum(matrix: Matrix, whitener: Whitener, roots: Floats, sparse: bool) -> Any:
    """The whitener's `outer_sum` over all the rows, each times its entry of `roots`."""
    return matrix.sum_blocks(
        lambda span, block: whitener.outer_sum(whitener.prepare(block), roots[span]), sparse
    )


@dataclass
class Scores:
    """A row's score is its x times a multiplier: weight × residual under squared loss.

    Its part of the Hessian is x·xᵀ times a curvature: the weight under squared loss.
    """

    line: Line
    whitener: Whitener
    sparse: bool
    least_slack: float
    multipliers: Floats | None  # this and the curvatures are set if the loss is not squared
    curvatures: Floats | None
    effect_leverages: Floats | None  # what absorbed effects add to each row's leverage
    is_absorbed: bool
    counted: bool  # whether a row stands for as many copies as its weight says

    @classmethod
    def of(cls, problem: Problem, solution: Solution) -> "Scores":
        added, sample, absorb = None, problem.dataset.sample, problem.options.roles.absorb
        if (
            sample is not None
            and absorb
            and (len(absorb) == 1 or not problem.options.roles.cluster)
        ):
            weights = np.ones(sample.count) if sample.weights is None else sample.weights
            codes = [sample.grouping(name)[0] for name in absorb]
            shares = [weights / np.bincount(code, weights)[code] for code in codes]
            # Exact for one effect, and for a balanced panel.
            added = reduce(lambda a, b: a + b - a * b, shares) - weights / weights.sum()
        return cls(
            line_of(problem, solution),
            Whitener(solution.root),
            problem.summary.fit.amplification < SPARSE_AMPLIFICATION,
            problem.least_slack if solution.curvatures is None else 100 * LEAST_CURVATURE,
            solution.scores,
            solution.curvatures,
            added,
            bool(absorb),
            problem.options.weighting == "frequency",
        )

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
            rows[span, -1] = self.line.on_block(some, span, block)
        if self.multipliers is not None and curvatures is not None:
            rows[:, -1] = self.multipliers[picks] / curvatures[picks]
        if curvatures is not None:
            rows *= np.sqrt(curvatures[picks])[:, None]
        return rows
