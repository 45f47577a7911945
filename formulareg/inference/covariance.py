"""The meat of the sandwich, from the rows' scores. The bread is the solution's root."""

import math
from functools import partial
from typing import Any

import numpy as np

from formulareg.design.matrix import Matrix
from formulareg.design.sample import Sample
from formulareg.errors import counted, warn
from formulareg.inference.clustered import clustered
from formulareg.inference.newey_west import newey_west
from formulareg.inference.scores import (
    LEVERAGE_POWERS,
    Scores,
    leverage_adjusted,
    small_sample_factor,
)
from formulareg.models.fitted import Covariance, Estimate, Fit, residual_df
from formulareg.models.options import CLUSTERED, NeweyWest
from formulareg.models.problem import Problem
from formulareg.models.solution import Solution

_DESCRIPTIONS = {"kernel": "kernel sandwich", "sandwich": "sandwich"}


def covariance(
    problem: Problem, solution: Solution, estimate: Estimate, se: str | NeweyWest
) -> Covariance:
    """The coefficients' covariance under `se`, which need not be the problem's own."""
    df_resid = residual_df(problem, solution)
    if se == "classical":
        per_df = 1 / df_resid if df_resid else math.nan
        return Covariance("classical", solution.rss * per_df, solution.meat, df_resid)
    scores = Scores.of(problem, solution, unit=se == "kernel")
    scale = math.nan if not df_resid else float(solution.rss > 0)
    if isinstance(se, NeweyWest):
        meat = newey_west(problem, scores, se)
        return Covariance(f"Newey–West ({counted(se.lags, 'lag')})", scale, meat, df_resid)
    if se in CLUSTERED:
        return clustered(problem, solution, estimate, scores, se, scale)
    total, exact_rows = problem.scan(partial(_outer_sum, scores, se), _add)
    if exact_rows and df_resid:
        warn(
            f"{se} is undefined for a row with leverage 1, such as a level's only row or a gross "
            f"outlier. It leaves out {counted(exact_rows, 'such row')}, so the errors of the "
            "coefficients that they determine are too small. Merge rare levels, or check the rows."
        )
    scale *= small_sample_factor(se, problem.nobs, df_resid)
    description = _DESCRIPTIONS.get(se, f"robust ({se})")
    return Covariance(description, scale, scores.whitener.finish(total), df_resid)


def cautious_se(fit: Fit) -> str:
    """The most cautious errors for unequal variance. HC3 needs the leverages."""
    return "HC1" if len(fit.effects) > 1 else "HC3"


def _add(first: tuple[Any, int], second: tuple[Any, int]) -> tuple[Any, int]:
    return first[0] + second[0], first[1] + second[1]


def _outer_sum(scores: Scores, se: str, matrix: Matrix, sample: Sample) -> tuple[Any, int]:
    """The sum of the scores' outer products, and the number of rows with leverage 1."""
    exact_rows = [0]

    def of_block(span: slice, block: Any) -> Any:
        multipliers = scores.multipliers_of(block, matrix, span)
        prepared = scores.whitener.prepare(block)
        if se in LEVERAGE_POWERS:
            slack = 1 - scores.leverages(prepared, matrix, span)
            exact_rows.append(int(np.count_nonzero(slack < scores.least_slack)))
            multipliers = leverage_adjusted(multipliers, slack, scores.least_slack, se)
        return scores.whitener.outer_sum(prepared, multipliers)

    return matrix.sum_blocks(of_block, scores.sparse), sum(exact_rows)
