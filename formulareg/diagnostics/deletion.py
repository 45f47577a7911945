"""What leaving out each row, or each cluster, would do to an estimate, without refitting.

With Q = √W·X·root, a coefficient is a weighted sum of the rows' errors, and its weights are Q times
its row of the root. Nothing n × n is built.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints, Mask, row_norms
from formulareg.diagnostics import influence
from formulareg.diagnostics.conclusions import Conclusion, Targets
from formulareg.diagnostics.group_moves import GroupMoves
from formulareg.diagnostics.mixed_rows import Level, group_label, mixed_rows
from formulareg.diagnostics.naming import Label, group_name
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import per_log_variance
from formulareg.inference.covariance.meat import depends_on
from formulareg.inference.identification import second_stage

_BATCH_VALUES = 2**24
_PURPOSE = "sensitivity()"
_CANCELLED = 1e-6  # a difference that keeps less than this share has lost too many digits
_LOST = 1e4  # a variance that grows this many times has no forecast


@dataclass(frozen=True)
class Forecast:
    """For one target, by unit: its estimate and error without it, and the unit's share."""

    estimates: Floats
    errors: Floats
    shares: Floats


class Deletions:
    """A unit is a level of the column `cluster`, or without one, a row.

    Forecasts are exact if `is_exact`, except where they are NaN. Otherwise they are right to first
    order, and only rank the units.
    """

    def __init__(self, fit: Estimate, cluster: str | None, targets: Targets) -> None:
        whitened = targets.whitened(fit)
        fit = second_stage(fit) if fit.stages else fit  # whose rows have scores
        self.fit, self.cluster, scores = fit, cluster, fit.scores
        self.kind = "clusters" if cluster else "rows"
        self.matrix, self.sample = fit.data.whole(_PURPOSE)
        curvatures, self.root = scores.curvatures_of(self.matrix), scores.whitener.root
        self.root_weights = None if curvatures is None else np.sqrt(curvatures)
        self.is_exact = fit.is_linear and not fit.covariance.is_robust and len(fit.effects) < 2
        self.lengths = row_norms(whitened)
        self.targets, self.on_others = self._weights(_unit_rows(whitened))
        if scores.multipliers is not None and self.root_weights is not None:
            self.errors = scores.multipliers / self.root_weights
        else:
            self.errors = influence.weighted_residuals(fit)
        self.codes: Ints | None = None
        self.labels: Any = self.sample.index()
        if cluster:
            codes, levels = self.sample.grouping(cluster)
            self.codes, self.labels = codes.astype(np.intp), levels.values
        self.count = len(self.labels)  # of units

    def _weights(self, whitened: Floats) -> list[Floats]:
        """Some combinations' weights on eta's scores, and on those of the other parameters."""
        return np.split(self.fit.scores.turned(whitened), [self.fit.scores.size], axis=1)

    def _by_unit(self, values: Floats) -> Floats:
        return values if self.codes is None else np.bincount(self.codes, values).astype(float)

    @cached_property
    def _slack(self) -> Floats:
        """One less each row's leverage, which takes in one absorbed effect but not several."""
        scores = self.fit.scores
        scores = replace(scores, effect_leverages=None) if len(self.fit.effects) > 1 else scores
        return _unless_cancelled(1 - influence.row_leverages(scores, self.matrix))

    @cached_property
    def _narrowing(self) -> Floats:
        """The share of σ² that is left without each unit, where the errors rest on one σ."""
        fit, others = self.fit, self.fit.scores.others
        if fit.squares is not None:
            left = 1 - self.errors**2 / self._slack / fit.squares.rss
            return _unless_cancelled(left * (fit.df_resid / max(fit.df_resid - 1, 0.5)))
        if fit.distribution is None or fit.distribution.sigma is None or others is None:
            return np.ones(self.count)
        (own,) = (p for p in fit.distribution.parameters if p.name == fit.distribution.family.sigma)
        on_eta, on_others = self._weights(own.root / per_log_variance(own.link))
        moves = self.matrix.times(self.root @ on_eta[0]) * np.asarray(fit.scores.multipliers)
        return (1 - self._by_unit(moves + on_others[0] @ others)).clip(0.01)

    def rows(self, unit: int) -> Mask:
        """Which rows belong to a unit."""
        return (np.arange(self.count) if self.codes is None else self.codes) == unit

    def label(self, unit: int) -> Any:
        """What the user calls a unit: a row's index, or a cluster's level."""
        return self.labels[unit : unit + 1].tolist()[0]

    def phrase(self, unit: int, label: Label | None) -> str:
        """'firm IBM'. With a `label` it is for a reader, to whom no person is named."""
        if label is None or self.cluster is None:
            return f"{self.cluster or 'row'} {self.label(unit)}"
        row = self.sample.index()[self.rows(unit).argmax()]
        return group_name(self.fit, self.cluster, self.label(unit), row, label)

    def is_lost(self, unit: int) -> Mask:
        """Which targets cannot be estimated without the unit."""
        rows = np.flatnonzero(self.rows(unit))
        own = self.matrix.take(rows).dense(_PURPOSE, self.root)
        if self.root_weights is not None:
            own *= self.root_weights[rows, None]
        _, singular, directions = np.linalg.svd(own, full_matrices=False)
        return depends_on(directions[singular**2 > 1 - 1e-9], self.targets)

    def forecasts(self, columns: Ints, own: Sequence[Conclusion]) -> Iterator[Forecast]:
        """For each of these targets, given what the fit concludes about them all."""
        size = max(_BATCH_VALUES // self.sample.count, 1)
        for start in range(0, len(columns), size):
            batch = columns[start : start + size]
            pulls = self.matrix.dense(_PURPOSE, self.root @ self.targets[batch].T).T
            if self.root_weights is not None:
                pulls *= self.root_weights
            for column, pull in zip(batch, pulls):
                yield self._forecast(column, pull, own[column])

    def _forecast(self, column: int, pull: Floats, own: Conclusion) -> Forecast:
        fit, moves, shares = self.fit, pull * self.errors, self._by_unit(pull * pull)
        if fit.scores.others is not None:  # under censoring, a row also acts through σ
            moves += self.on_others[column] @ fit.scores.others
        slack = self._slack if self.codes is None else _unless_cancelled(1 - shares)
        moves, widening = self._by_unit(moves) / slack, 1 + shares / slack
        if (fit.squares or fit.distribution) and not fit.covariance.is_robust:
            widening *= self._narrowing
        else:
            widening *= widening * _unless_cancelled(1 - moves**2 / np.nansum(moves**2))
        estimates, errors = own.estimate - moves * self.lengths[column], own.se * np.sqrt(widening)
        # A unit with no slack fits itself. If it has no share either, it changes nothing.
        is_idle = np.isnan(slack) & (shares < 1e-12)
        estimates[is_idle], errors[is_idle] = own.estimate, own.se
        return Forecast(estimates, errors, shares)


class GroupDeletions(Deletions):
    """Of a mixed fit's whole groups. Forecasts hold the variances, and only rank the groups."""

    def __init__(self, fit: Estimate, level: Level, targets: Targets) -> None:
        self.fit, self.cluster, self.kind = fit, level.name, f"groups of {level.name}"
        self.level, self.codes, self.count, self.is_exact = level, level.codes, level.count, False
        self.matrix, self.sample = fit.data.whole()
        self.found, self.whitened = GroupMoves(mixed_rows(fit), level), targets.whitened(fit)
        # Which targets are lost depends on the design alone, so least squares can tell.
        self.root, self.root_weights = fit.data.qr.root, np.sqrt(self.sample.weights_or_ones)
        turn = fit.data.qr.factor @ fit.coefficients.working_root
        self.targets = _unit_rows(self.whitened @ np.linalg.inv(turn))

    def label(self, unit: int) -> Any:
        return group_label(self.level.labels, unit)

    def forecasts(self, columns: Ints, own: Sequence[Conclusion]) -> Iterator[Forecast]:
        for column, direction in zip(columns, _unit_rows(self.whitened[columns])):
            moves, widening = self.found.moves @ direction, self.found.widening(direction)
            # A group that moves an estimate far has also swollen the variance behind its error.
            left = (1 - moves**2 / widening / max(moves @ moves, 1.0)).clip(0.01)
            errors = own[column].se * np.sqrt(np.where(widening < _LOST, widening * left, np.nan))
            estimates = own[column].estimate - self.found.moves @ self.whitened[column]
            yield Forecast(estimates, errors, self.found.shares(direction))


def _unless_cancelled(differences: Floats) -> Floats:
    return np.where(differences < _CANCELLED, np.nan, differences)


def _unit_rows(matrix: Floats) -> Floats:
    """Each at unit length, so that squares are safe in any units."""
    return matrix / row_norms(matrix).clip(1e-300)[:, None]
