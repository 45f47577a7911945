"""Degrees of freedom for a quantile off the median, which rests on the few rows beyond it."""

from dataclasses import dataclass

import numpy as np

from formulareg.arrays import Floats, row_norms
from formulareg.estimate import Estimate
from formulareg.inference.covariance.meat import degrees_of_freedom
from formulareg.numerics.leave_out import Adjusted
from formulareg.numerics.satterthwaite import Rest, Satterthwaite

_FEWEST_BEYOND, _PLENTY_BEYOND = 1.0, 100


@dataclass(frozen=True)
class TailDf:
    """A combination rests on so many `rows`, of which this `share` is expected beyond the fit."""

    rows: Satterthwaite
    share: float

    def df(self, whitened: Floats) -> Floats:
        """NaN where too few lie beyond for any interval."""
        return self._of(self.rows.df(whitened))

    def joint(self, axes: Floats, most: float, distances: Floats) -> tuple[float, float]:
        return 1.0, min(float(self._of(np.array(self.rows.joint_df(axes)))), most)

    def _of(self, rows: Floats) -> Floats:
        beyond = rows * self.share
        df = (beyond + 1) / np.sqrt(1 - 2 * self.share)  # it sets no limit at the median
        return np.where(beyond >= _FEWEST_BEYOND * (1 - 2 * self.share), df, np.nan)


def tail_df(fit: Estimate, quantile: float) -> tuple[TailDf, ...]:
    """Rows that weigh q₁, q₂, … in a combination are worth (Σq²)² / Σq⁴ equal ones."""
    (matrix, sample), share = fit.data.whole(), min(quantile, 1 - quantile)
    copies = np.broadcast_to(fit.scores.copies(matrix, slice(None)), sample.count)
    rows = matrix.dense(fit.method.label, fit.scores.whitener.root)
    if sample.weights is not None:
        rows *= (sample.weights / np.sqrt(copies))[:, None]
    rows /= np.sqrt(np.mean(row_norms(rows.T) ** 2))
    gram = rows.T @ rows
    leverages = np.einsum("ij,ij->i", rows @ np.linalg.pinv(gram, hermitian=True), rows) / copies
    # A leverage bounds the row's part in any combination, so the low ones need only be counted.
    is_high = leverages > share / _PLENTY_BEYOND
    each = np.repeat(np.flatnonzero(is_high), copies[is_high].astype(np.intp))
    pulls = rows[each] / np.sqrt(copies[each])[:, None]
    rest = None if is_high.all() else Rest(gram - pulls.T @ pulls, 1 / leverages[~is_high].max())
    stack = Adjusted(np.zeros((len(each), 1, 1)), np.ones((len(each), 1)), pulls[:, None])
    found = degrees_of_freedom(fit, [stack] * bool(len(each)), np.ones(1), gram[:0], rest)
    return tuple(TailDf(own, share) for own in found)
