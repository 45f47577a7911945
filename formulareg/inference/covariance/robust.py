"""The meat for independent rows of unequal variance."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.sample import Sample
from formulareg.estimate import Estimate
from formulareg.estimate.scores import Scores
from formulareg.inference.covariance.kinds import (
    FEW_UNITS,
    LEVERAGE_POWERS,
    LOW_LEVERAGE,
    leverage_adjusted,
    small_sample_factor,
)
from formulareg.inference.covariance.meat import Meat, degrees_of_freedom, rest_of
from formulareg.numerics.leave_out import Adjusted
from formulareg.numerics.matrix import Matrix

_DESCRIPTIONS = {
    "jackknife": "robust (jackknife)",
    "kernel": "kernel sandwich",
    "sandwich": "sandwich",
}
_HIGH_LEVERAGE, _ROUGH_SLACK = 0.3, 0.1
_MOST_VALUES = 20_000_000


@dataclass(frozen=True)
class _Sums:
    outer: Any
    of_others: Any  # the other parameters' scores against the rows' x, and then against themselves
    leverages: Floats  # of the rows that are not kept: their sum, and that of their squares
    kept: list[Floats]  # whitened rows, each with its slack and its copies at the end

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(
            self.outer + other.outer,
            self.of_others + other.of_others,
            self.leverages + other.leverages,
            self.kept + other.kept,
        )


def robust(fit: Estimate, se: str) -> Meat:
    """HC0 to HC3, the kernel sandwich, or the jackknife: HC3 with Satterthwaite's df."""
    data, scores, size, df = fit.data, fit.scores, fit.scores.size, fit.df_resid
    is_jackknife, least = se in ("jackknife", "sandwich"), _HIGH_LEVERAGE
    if is_jackknife:
        least = 0.0 if data.nobs <= FEW_UNITS else max(LOW_LEVERAGE, size**2 / _MOST_VALUES)
    # Several effects' leverages are rough. A residual of nothing then shows a row that fits itself.
    is_partial = len(data.roles.absorb) > 1
    nothing = 1e-7 * math.sqrt(scores.typical) if is_partial else 0.0
    rule = "HC3" if is_jackknife else se
    if se == "kernel":  # the rows' derivatives have one variance, though the fit meets some rows
        sample, quantile = data.whole()[1], fit.quantile or 0.5
        signs = sample.weights_or_ones
        scores = replace(scores, multipliers=signs * math.sqrt(4 * quantile * (1 - quantile)))
    sums = data.scan(
        partial(_sums, scores, rule, min(least, _HIGH_LEVERAGE), nothing), _Sums.__add__
    )

    kept = np.concatenate([np.empty((0, size + 2)), *sums.kept])
    rows, slack, copies = kept[:, :size], kept[:, size], kept[:, size + 1]
    is_sole = slack < scores.least_slack
    scale = small_sample_factor(se, data.nobs, df)
    matrix = scores.whitener.finish(sums.outer)
    if np.ndim(sums.of_others):
        links = scores.whitener.root.T @ sums.of_others[: len(scores.whitener.root)]
        matrix = np.block([[matrix, links], [links.T, sums.of_others[len(scores.whitener.root) :]]])
    meat = Meat(_DESCRIPTIONS.get(se, f"robust ({se})"), matrix, scale, df, rows[is_sole])
    if not is_jackknife or not len(rows):
        return meat
    total, squares = sums.leverages
    rest = rest_of([rows], size, total, squares, least) if squares else None
    each = np.repeat(np.flatnonzero(~is_sole), copies[~is_sole].astype(np.intp))
    links, slack = (rows / np.sqrt(copies)[:, None])[each, None], slack[each, None]
    stacks = [Adjusted(links, slack, links / slack[..., None])] * bool(len(each))
    found = degrees_of_freedom(fit, stacks, -np.ones(size), meat.sole, rest)
    return replace(meat, satterthwaite=found)


def _sums(
    scores: Scores, rule: str, least: float, nothing: float, matrix: Matrix, sample: Sample
) -> _Sums:
    """The scores' outer products, and the rows whose leverage is `least` or more."""
    scores = scores.on(matrix, sample)

    def of_block(span: slice, block: Any) -> _Sums:
        copies = scores.copies(matrix, span)
        multipliers = scores.multipliers_of(block, matrix, span) / np.sqrt(copies)
        prepared = scores.whitener.prepare(block)
        leverages = scores.leverages(prepared, matrix, span)
        slack = 1 - leverages
        if scores.effect_leverages is not None:  # which ties up no coefficient
            leverages -= scores.effect_leverages[span] / copies
        if nothing:
            slack = np.maximum(slack, _ROUGH_SLACK * (slack + leverages))
            slack[(leverages > _ROUGH_SLACK) & (np.abs(multipliers) < nothing)] = 0.0
        if rule in LEVERAGE_POWERS:
            multipliers = leverage_adjusted(multipliers, slack, scores.least_slack, rule)
        is_kept = (leverages >= least) | ((slack < scores.least_slack) & (leverages > 1e-12))
        kept = []
        if len(picks := np.flatnonzero(is_kept)):
            rows = scores.whitened(matrix, span.start + picks, scores.whitener.root)[:, :-1]
            counts = np.broadcast_to(copies, slack.shape)[picks]
            kept.append(np.column_stack([rows, slack[picks], counts]))
            leverages[picks] = 0.0
        totals = np.array([np.sum(leverages * copies), np.dot(leverages, leverages * copies)])
        of_others: Any = 0.0
        if scores.others is not None:
            others = scores.others[:, span] / np.sqrt(copies)
            of_others = np.vstack([block.T.dot((others * multipliers).T), others.dot(others.T)])
        return _Sums(scores.whitener.outer_sum(prepared, multipliers), of_others, totals, kept)

    return matrix.sum_blocks(of_block, scores.sparse)
