"""Newey and West's meat, for errors that are correlated between nearby rows."""

from dataclasses import replace

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.design.sample import Sample
from formulareg.errors import FormulaRegError, counted
from formulareg.inference.meat import Meat
from formulareg.inference.robust import robust
from formulareg.inference.scores import Scores
from formulareg.models.fitted import Estimate
from formulareg.models.options import NeweyWest
from formulareg.models.problem import Problem
from formulareg.models.solution import Solution


def newey_west(
    problem: Problem, solution: Solution, estimate: Estimate, scores: Scores, se: NeweyWest
) -> Meat:
    """HC0's meat, with the autocovariances added."""
    matrix, sample = problem.whole("NeweyWest")
    if se.lags >= problem.nobs:
        raise FormulaRegError(
            f"NeweyWest's {se.lags:,} lags need more than {problem.nobs:,} rows. Use fewer."
        )
    rows = matrix.dense("NeweyWest", scores.whitener.root)
    for span, _, multipliers in scores.blocks(matrix):
        rows[span] *= multipliers[:, None]
    if se.time is not None:
        rows = rows[time_order(se.time, sample)]
    return replace(
        robust(problem, solution, estimate, scores, "HC0"),
        description=f"Newey–West ({counted(se.lags, 'lag')})",
        matrix=bartlett_sum(rows, se.lags),
    )


def bartlett_sum(rows: Floats, lags: int) -> Floats:
    """Autocovariances under Bartlett's weights: a mean square of moving sums. Overwrites `rows`."""
    running = np.cumsum(rows, axis=0, out=rows)
    sums = np.vstack([running, np.tile(running[-1], (lags, 1))])
    sums[lags + 1 :] -= running[:-1]
    return sums.T @ sums / (lags + 1)


def time_order(name: str, sample: Sample) -> Ints:
    """The rows in the order of a column of distinct times."""
    column = sample.chunk.columns[name]
    if column.kind == "text":
        raise FormulaRegError(
            f"time={name!r} is text, which has no order in time. Convert it to dates."
        )
    times = sample.used(column.values if column.integers is None else column.integers)
    order = np.argsort(times, kind="stable")
    if (np.diff(times[order]) == 0).any():
        raise FormulaRegError(
            f"time={name!r} repeats, and NeweyWest takes one row for each time. "
            "For a panel, use cluster=."
        )
    return order
