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
from formulareg.diagnostics.naming import Label, group_name
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import per_log_variance
from formulareg.inference.covariance.meat import depends_on
from formulareg.inference.identification import second_stage

_BATCH_VALUES = 2**24
_PURPOSE = "sensitivity()"
_CANCELLED = 1e-6  # a difference that keeps less than this share has lost too many digits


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
        self.matrix, self.sample = fit.data.whole(_PURPOSE)
        curvatures, self.root = scores.curvatures_of(self.matrix), scores.whitener.root
        self.root_weights = None if curvatures is None else np.sqrt(curvatures)
        self.is_exact = fit.is_linear and not fit.covariance.is_robust and len(fit.effects) < 2
        # Each target at unit length, so that squares are safe in any units.
        self.lengths = row_norms(whitened)
        self.targets, self.on_others = self._weights(whitened / self.lengths.clip(1e-300)[:, None])
        if scores.multipliers is not None and self.root_weights is not None:
            self.errors = scores.multipliers / self.root_weights
        else:
            self.errors = influence.weighted_residuals(fit)
        self.codes: Ints | None = None
        self.count = self.sample.count  # of units
        if cluster:
            codes, levels = self.sample.grouping(cluster)
            self.codes, self._levels = codes.astype(np.intp), levels.values
            self.count = len(levels.values)

    def _weights(self, whitened: Floats) -> list[Floats]:
        """Some combinations' weights on eta's scores, and on those of the other parameters."""
        return np.split(self.fit.scores.turned(whitened), [self.fit.scores.size], axis=1)

    def _by_unit(self, values: Floats) -> Floats:
        return values if self.codes is None else np.bincount(self.codes, values).astype(float)

    @cached_property
    def _narrowing(self) -> Floats:
        """The share of σ² that is left without each unit, where the errors rest on one σ."""
        fit, others = self.fit, self.fit.scores.others
        if fit.distribution is None or fit.distribution.sigma is None or others is None:
            return np.ones(self.count)
        (own,) = (p for p in fit.distribution.parameters if p.name == fit.distribution.family.sigma)
        on_eta, on_others = self._weights(own.root / per_log_variance(own.link))
        moves = self.matrix.times(self.root @ on_eta[0]) * np.asarray(fit.scores.multipliers)
        return (1 - self._by_unit(moves + on_others[0] @ others)).clip(0.01)

    @property
    def kind(self) -> str:
        """What the units are."""
        return "clusters" if self.cluster else "rows"

    def rows(self, unit: int) -> Mask:
        """Which rows belong to a unit."""
        return (np.arange(self.count) if self.codes is None else self.codes) == unit

    def label(self, unit: int) -> Any:
        """What the user calls a unit: a row's index, or a cluster's level."""
        return (self.sample.index() if self.codes is None else self._levels)[[unit]].tolist()[0]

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
        scores, slack = self.fit.scores, None
        if self.codes is None:
            # Leverages take in absorbed effects only where one row leaves one effect.
            scores = replace(scores, effect_leverages=None) if len(self.fit.effects) > 1 else scores
            slack = 1 - influence.row_leverages(scores, self.matrix)
        for start in range(0, len(columns), size):
            batch = columns[start : start + size]
            pulls = self.matrix.dense(_PURPOSE, self.root @ self.targets[batch].T).T
            if self.root_weights is not None:
                pulls *= self.root_weights
            for column, pull in zip(batch, pulls):
                yield self._forecast(column, pull, slack, own[column])

    def _forecast(
        self, column: int, pull: Floats, slack: Floats | None, own: Conclusion
    ) -> Forecast:
        fit, error, moves, shares = self.fit, own.se, pull * self.errors, pull * pull
        if fit.scores.others is not None:  # under censoring, a row also acts through σ
            moves += self.on_others[column] @ fit.scores.others
        moves, shares = self._by_unit(moves), self._by_unit(shares)
        slack = 1 - shares if slack is None else slack
        # A unit with no slack fits itself. If it has no share either, it changes nothing.
        is_idle = (slack < _CANCELLED) & (shares < 1e-12)
        slack = np.where(slack < _CANCELLED, np.where(is_idle, np.inf, np.nan), slack)
        moves /= slack
        widening = 1 + shares / slack
        if fit.squares is not None and not fit.covariance.is_robust:
            left = 1 - self.errors**2 / slack / fit.squares.rss
            left *= np.where(is_idle, 1.0, fit.df_resid / max(fit.df_resid - 1, 0.5))
        elif fit.distribution is not None and not fit.covariance.is_robust:
            left = self._narrowing
        else:
            total = np.nansum(moves**2)
            left, widening = 1 - moves**2 / total, widening**2
        errors = error * np.sqrt(np.where(left < _CANCELLED, np.nan, left) * widening)
        return Forecast(own.estimate - moves * self.lengths[column], errors, shares)
