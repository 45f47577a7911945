"""What each row does to the fit."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats
from formulareg.design.folds import widest_clusters
from formulareg.design.sample import Sample
from formulareg.diagnostics.family_rows import FamilyRows
from formulareg.diagnostics.group_moves import GroupMoves
from formulareg.diagnostics.mixed_rows import mixed_rows
from formulareg.errors import NotAvailableError, warn
from formulareg.estimate import Estimate
from formulareg.estimate.scores import Scores
from formulareg.inference import statistics
from formulareg.inference.covariance.cluster_rows import RowReader
from formulareg.inference.group_prediction import residual_variances
from formulareg.numerics.leave_out import ClusterRows
from formulareg.numerics.matrix import Matrix

_MEASURES = ("leverage", "student_resid", "cooks_d", "std_resid", "dffits", "loo_resid")
_CLUSTER_ROUNDING = 100  # times that of one row


def _require_leverages(fit: Estimate, member: str) -> None:
    if fit.distribution is None:
        fit.require_linear(member)
    if len(fit.effects) > 1:
        raise NotAvailableError(
            f"{member} needs leverages, which absorb= with several effects does not give. "
            "Absorb one, and put the others in the formula as C(...) terms.",
            options=["absorb"],
        )


def row_leverages(scores: Scores, matrix: Matrix) -> Floats:
    leverages = np.empty(matrix.rows.count)

    def store(span: slice, block: Any) -> None:
        leverages[span] = scores.leverages(scores.whitener.prepare(block), matrix, span)

    matrix.sum_blocks(store, scores.sparse)
    leverages[leverages > 1 - scores.least_slack] = 1.0
    return leverages


def leverages(fit: Estimate) -> Floats:
    """On the rows that a plot can show. It is kept, since checks and plots all want it."""
    _require_leverages(fit, "leverage")
    if fit.leverages is None:
        fit.leverages = row_leverages(fit.scores.on(*fit.data.visible), fit.data.visible[0])
    return fit.leverages


def _slack(leverage: Floats) -> Floats:
    """NaN where a row fits itself."""
    return np.where(leverage < 1, 1 - leverage, np.nan)


def quantile_residuals(fit: Estimate) -> Floats:
    """Standard normal if the model is right. NaN where a mixed fit passes through a row."""
    return fit.quantile_residuals if fit.mixed is None else mixed_rows(fit).standard


def weighted_residuals(fit: Estimate) -> Floats:
    """Residuals that the model takes to have one spread. A Laplace weight is 1 over a scale."""
    if fit.distribution is not None:
        return FamilyRows(fit).residuals
    if fit.mixed is not None and fit.data.matrix is not None:
        return np.nan_to_num(mixed_rows(fit).standard)
    if fit.mixed is not None:  # a sample of a stream's rows does not show their leverages
        variances = residual_variances(fit, fit.mixed, fit.data.visible[1]).value
        return np.asarray(fit.residuals / np.sqrt(variances))
    weights = fit.data.visible[1].weights
    if weights is None or fit.data.weighting == "frequency":
        return fit.residuals
    return fit.residuals * (weights if fit.quantile else np.sqrt(weights))


def measures(fit: Estimate) -> dict[str, Floats]:
    """Deletion diagnostics on the rows that a plot can show; NaN where a row fits itself."""
    if fit.mixed is not None:
        found = mixed_rows(fit).deletions
    else:
        _require_leverages(fit, "influence()")
        if fit.ridge:
            raise NotAvailableError(
                "influence() is not given for a ridge fit, whose residuals are biased."
            )
        found = _exactly(fit) if fit.distribution is None else _one_step(FamilyRows(fit))
    return dict(zip(_MEASURES, found)) | {"resid": fit.residuals, "fitted": fit.fitted_values}


def _exactly(fit: Estimate) -> tuple[Floats, ...]:
    leverage, df = leverages(fit), fit.df_resid
    slack = _slack(leverage)
    standard = weighted_residuals(fit) / np.sqrt(statistics.sigma2(fit) * slack)
    squares, odds = standard**2, leverage / slack
    student = standard * np.sqrt((df - 1 if df > 1 else np.nan) / np.maximum(df - squares, 0.0))
    cooks, dffits = squares * odds / fit.coefficient_count, student * np.sqrt(odds)
    return leverage, student, cooks, standard, dffits, fit.residuals / slack


def cooks_distances(rows: FamilyRows) -> Floats:
    """From one Newton step without each row, with the other parameters held."""
    return _steps(rows) ** 2 / rows.fit.coefficient_count


def _steps(rows: FamilyRows) -> Floats:
    """How far each row moves its own eta, in the standard errors that the family implies."""
    leverage = leverages(rows.fit)
    return np.asarray(rows.multipliers / _slack(leverage) * np.sqrt(leverage / rows.curvatures))


def _one_step(rows: FamilyRows) -> tuple[Floats, ...]:
    leverage, steps = leverages(rows.fit), _steps(rows)
    root = np.sqrt(_slack(leverage))
    standard = rows.score_residuals / root
    student = standard if rows.obstacle else rows.normal_scores(0.5) / root
    without = rows.eta - steps * np.sqrt(leverage / rows.curvatures)
    missed = rows.family.observed(rows.y) - rows.family.mean(without, **rows.parameters)
    return leverage, student, cooks_distances(rows), standard, steps, missed


def influence(fit: Estimate) -> pd.DataFrame:
    sample = fit.data.dataset.whole("influence()")
    columns = measures(fit)
    if fit.mixed is not None:
        rows = mixed_rows(fit)
        for level in rows.levels:
            columns[f"cooks_d({level.name})"] = GroupMoves(rows, level).cooks_distances[level.codes]
    return pd.DataFrame(np.array([*columns.values()]).T, sample.index(), [*columns], copy=False)


def loo_mse(fit: Estimate) -> float:
    """The mean squared error of predicting each row, or each cluster, from the others.

    It is NaN if a row fits itself.
    """
    fit.require_linear("loo_mse")
    _require_leverages(fit, "loo_mse")
    if (error := cluster_mse(fit)) is not None:
        return error
    if fit.data.roles.cluster:
        warn(
            "loo_mse leaves out single rows here, since the model has absorbed effects or terms "
            "that rest on one cluster. For the error in new clusters, use cross_validate()."
        )
    if fit.data.matrix is None:
        total = fit.data.scan(partial(_deleted_ss, fit.scores), np.add)
    else:
        total = (fit.residuals / _slack(leverages(fit))) ** 2 @ fit.data.whole()[1].weights_or_ones
    return float(total) / fit.data.total_weight


def _deleted_ss(scores: Scores, matrix: Matrix, sample: Sample) -> float:
    assert scores.line is not None
    misses = scores.line.residuals(matrix) / _slack(row_leverages(scores, matrix))
    return float(misses**2 @ sample.weights_or_ones)


def cluster_mse(fit: Estimate) -> float | None:
    """The same for whole clusters. None if there are none, or the others cannot predict one."""
    if not (fit.data.roles.cluster and fit.squares and fit.is_linear) or fit.effects:
        return None
    (name, levels), total = widest_clusters(fit.data), fit.squares.rss
    gather = partial(RowReader(fit.scores, name).gather, levels.values, levels.counts.astype(float))
    for _, stack in fit.data.scan(gather, ClusterRows.merge).stacks():
        slack = 1 - np.sum(stack[..., :-1] ** 2, axis=2)
        if slack.min() < _CLUSTER_ROUNDING * fit.scores.least_slack:
            return None
        total += float(np.sum(stack[..., -1] ** 2 * (slack**-2 - 1)))
    return 0.0 if fit.is_exact else total / fit.data.total_weight
