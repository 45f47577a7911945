"""Deletions of a mixed fit's whole groups or units."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from formulareg.arrays import Ints, Mask, row_norms
from formulareg.diagnostics.conclusions import Conclusion, Targets
from formulareg.diagnostics.deletion import Deletions, Forecast
from formulareg.diagnostics.group_moves import GroupMoves
from formulareg.diagnostics.mixed_rows import Level, group_label, mixed_rows
from formulareg.estimate import Estimate
from formulareg.inference.covariance.meat import depends_on

_LOST = 1e4  # a variance that grows this many times has no forecast


class GroupDeletions(Deletions):
    """Forecasts hold the variances, and only rank the groups."""

    is_exact = False

    def __init__(self, fit: Estimate, level: Level, targets: Targets) -> None:
        self.fit, self.level, self.cluster = fit, level, level.name
        self.codes, self.count = level.codes, level.count
        self.matrix, self.sample = fit.data.whole()
        self.found = GroupMoves(mixed_rows(fit), level)
        whitened = targets.whitened(fit)
        self.lengths = row_norms(whitened)
        self.targets = whitened / self.lengths.clip(1e-300)[:, None]

    @property
    def kind(self) -> str:
        return f"groups of {self.cluster}"

    def label(self, unit: int) -> Any:
        return group_label(self.level.labels, unit)

    def is_lost(self, unit: int) -> Mask:
        """That depends on the design alone, so least squares can tell."""
        rows, qr = np.flatnonzero(self.rows(unit)), self.fit.data.qr
        own = self.matrix.take(rows).dense("sensitivity()", qr.root)
        if self.sample.weights is not None:
            own *= np.sqrt(self.sample.weights[rows, None])
        _, singular, directions = np.linalg.svd(own, full_matrices=False)
        turn = qr.factor @ self.fit.coefficients.working_root
        lost = np.linalg.qr(np.linalg.solve(turn, directions[singular**2 > 1 - 1e-9].T))[0]
        return depends_on(lost.T, self.targets)

    def forecasts(self, columns: Ints, own: Sequence[Conclusion]) -> Iterator[Forecast]:
        for column in columns:
            direction, before = self.targets[column], own[column]
            moves, widening = self.found.moves @ direction, self.found.widening(direction)
            # A group that moves an estimate far has also swollen the variance behind its error.
            left = (1 - moves**2 / widening / max(moves @ moves, 1.0)).clip(0.01)
            errors = before.se * np.sqrt(np.where(widening < _LOST, widening * left, np.nan))
            estimates = before.estimate - moves * self.lengths[column]
            yield Forecast(estimates, errors, self.found.shares(direction))
