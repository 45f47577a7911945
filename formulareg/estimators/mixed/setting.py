"""A mixed model on its data: which structure its covariance has, and where the climb starts."""

import math
from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats, lies_within
from formulareg.design.model_data import ModelData
from formulareg.errors import FormulaRegError
from formulareg.estimate.distribution import VARIANCE
from formulareg.estimators.mixed import group_sums
from formulareg.estimators.mixed.combined import Combined
from formulareg.estimators.mixed.deviance import Deviance
from formulareg.estimators.mixed.group_sums import GroupSums
from formulareg.estimators.mixed.random_effects import RandomEffects, starting
from formulareg.estimators.mixed.repeated import OverVisits
from formulareg.estimators.mixed.shapes import Chart
from formulareg.estimators.mixed.structure import Basis, Structure
from formulareg.estimators.mixed.variance import Diagonal, LogVariance
from formulareg.estimators.mixed.visits import VisitTable

_ALL_FIXED = 1 - 1e-9  # the share of an effect's columns that the design's own span


@dataclass(frozen=True)
class MixedSetting:
    data: ModelData
    structure: Structure
    start: Floats
    groups: list[GroupSums]  # in the order of their elimination
    table: VisitTable | None
    log_variance: LogVariance | None

    @classmethod
    def of(cls, data: ModelData) -> "MixedSetting":
        if not data.qr.rss or data.nobs <= len(data.qr.target):
            raise FormulaRegError(
                "the coefficients alone fit every row exactly, which leaves no variance to model. "
                "Use fewer terms, and check that the outcome is not among the predictors."
            )
        basis, part, repeated = Basis.of(data), data.parts.get(VARIANCE), data.roles.repeated
        log_variance = None if part is None else LogVariance.of(part)
        groups, nested = group_sums.sum_groups(data, basis)
        for own in groups:
            _check_not_fixed(own)
        shapes, starts = starting(groups, data.nobs - len(data.qr.target))
        chart = Chart(None, log_variance.size if log_variance else 0, shapes)
        start = np.concatenate([np.zeros(chart.logs), *starts])
        sums = group_sums.effect_sums(data, groups, nested) if groups else None
        if sums and not (repeated or log_variance):
            return cls(data, RandomEffects(chart, sums), start, groups, None, None)
        if log_variance and not (repeated or sums):
            return cls(data, Diagonal.of(data, basis, log_variance), start, [], None, log_variance)

        matrix, sample = data.whole()
        table = VisitTable.of(repeated, sample, len(data.qr.target) + 1) if repeated else None
        rows = basis.whole(matrix, sample)
        columns, offset = np.empty((sample.count, 0)), np.zeros(sample.count)
        if log_variance:
            columns, offset = log_variance.on(sample)
        if table:
            visits, first = table.shape(rows[:, -1])
            chart, start = Chart(visits, chart.logs, shapes), np.append(first, start)
            _check_units(table, groups)
        if not sums:
            assert table is not None
            tables = map(table.spread, (rows, columns, offset[:, None]))
            return cls(data, OverVisits(chart, table, *tables), start, [], table, log_variance)
        rows = np.hstack([rows, *(own.T for own in group_sums.weighted_columns(data, groups))])
        copies = sample.weights_or_ones if data.roles.has_counts else np.ones(sample.count)
        structure = Combined(chart, sums, groups, rows, table, columns, offset, copies)
        return cls(data, structure, start, groups, table, log_variance)

    def deviance(self, is_reml: bool, structure: Structure | None = None) -> Deviance:
        """Its constant makes the REML value that of lme4 and nlme."""
        data, qr = self.data, self.data.qr
        df = data.nobs - len(qr.target) * is_reml
        constant = df * (1 + math.log(2 * math.pi * qr.rss / df)) / 2 - data.log_weights / 2
        if is_reml:
            constant += float(np.linalg.slogdet(np.delete(qr.factor, qr.aliased, axis=1))[1])
        return Deviance(structure or self.structure, df, is_reml, constant)


def _check_not_fixed(groups: GroupSums) -> None:
    """Each effect as it was written must vary in some way that the coefficients cannot."""
    turn, rows = np.linalg.inv(groups.to_natural), groups.fixed[:-1].reshape(-1, *groups.shape)
    sums = np.einsum("pag,pbg->ab", rows, rows), groups.own.sum(axis=2)
    inside, whole = (np.sum(turn * (own @ turn), axis=0) for own in sums)
    if (is_fixed := inside > _ALL_FIXED * whole).any():
        raise FormulaRegError(
            f"the coefficients already give each group of {groups.name} its own "
            f"{groups.names[int(is_fixed.argmax())]}, which leaves nothing for that random effect "
            "to describe. Keep either the fixed effects or the random one."
        )


def _check_units(table: VisitTable, groups: list[GroupSums]) -> None:
    for own in groups:
        if not lies_within(table.places[1], own.codes):
            raise FormulaRegError(
                f"with repeated=, each {table.repeated.unit} must lie within one group of "
                f"{own.name}, and some do not. Make {own.name} a fixed effect, or use random "
                "effects alone.",
                options=["repeated"],
            )
