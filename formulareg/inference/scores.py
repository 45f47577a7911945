"""The rows of a fit in blocks, each with its score: the narrow interface under robust inference."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.matrix import Matrix
from formulareg.linalg.blocks import Whitener
from formulareg.linalg.residuals import Line
from formulareg.models.problem import Problem
from formulareg.models.solution import Solution, line_of

# Sparse blocks square the conditioning, so they serve only where that costs few digits.
SPARSE_AMPLIFICATION = 1e6
LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}


def small_sample_factor(se: str, rows: int, spare: float, clusters: int = 0) -> float:
    """What multiplies the scores' outer products. `spare` is the rows less the parameters."""
    if se == "CR3":
        return (clusters - 1) / clusters
    if se not in ("HC1", "sandwich", "CR1"):
        return 1.0
    if spare <= 0 or clusters == 1:
        return math.nan
    return clusters / (clusters - 1) * (rows - 1) / spare if se == "CR1" else rows / spare


def leverage_adjusted(scores: Floats, slack: Floats, least_slack: float, se: str) -> Floats:
    """Scores for HC2 or HC3, given one less each leverage. A row with no slack is left out."""
    return scores / np.where(slack < least_slack, np.inf, slack) ** LEVERAGE_POWERS[se]


@dataclass
class Scores:
    """A row's score is its x times a multiplier: weight × residual under squared loss."""

    line: Line
    whitener: Whitener
    sparse: bool
    least_slack: float
    multipliers: Floats | None  # if the loss is not squared
    effect_leverages: Floats | None  # what one absorbed effect adds to each row's leverage

    @classmethod
    def of(cls, problem: Problem, solution: Solution, unit: bool = False) -> "Scores":
        """With `unit`, every row's derivative counts as ±1, as under absolute loss."""
        multipliers, added, sample = solution.scores, None, problem.dataset.sample
        absorb = problem.options.roles.absorb
        if sample is not None and (unit or len(absorb) == 1):
            weights = np.ones(sample.count) if sample.weights is None else sample.weights
            if unit:
                multipliers = weights
            else:
                codes = sample.grouping(absorb[0])[0]
                added = weights / np.bincount(codes, weights)[codes] - weights / weights.sum()
        sparse = problem.summary.fit.amplification < SPARSE_AMPLIFICATION
        return cls(
            line_of(problem, solution),
            Whitener(solution.root),
            sparse,
            problem.least_slack,
            multipliers,
            added,
        )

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

    def leverages(self, prepared: Any, matrix: Matrix, span: slice) -> Floats:
        """The leverages of a block that the whitener has prepared."""
        leverages = self.whitener.square_norms(prepared)
        if matrix.rows.weights is not None:
            leverages *= matrix.rows.weights[span]
        if self.effect_leverages is not None:
            leverages += self.effect_leverages[span]
        return leverages
