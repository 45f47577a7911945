"""Leaving out one row or one cluster, by downdating the least-squares fit.

With Q = √W·X·root, leaving out the rows g turns QᵀQ = I into I − Q_gᵀQ_g. Its inverse follows from
the few directions that those rows span, so nothing is refitted and nothing n × n is built.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints, Mask, row_norms
from formulareg.design.matrix import Matrix
from formulareg.inference import influence, linear
from formulareg.inference.newey_west import bartlett_sum, time_order
from formulareg.inference.refit import least_squares
from formulareg.inference.scores import LEVERAGE_POWERS, leverage_adjusted, small_sample_factor
from formulareg.models.fitted import Fit
from formulareg.models.options import NeweyWest

_BATCH_VALUES = 2**24
_PURPOSE = "sensitivity()"


@dataclass(frozen=True)
class Removal:
    """One row's or cluster's absence, in whitened coordinates."""

    rows: Ints
    directions: Floats  # orthonormal rows
    gains: Floats  # the inverse of what is left is I + Σ gain·direction·directionᵀ
    lost: Floats  # directions that no other row determines
    step: Floats  # what the coefficients lose


class Deletions:
    """A unit is a row, or in a clustered fit a level of the first cluster column.

    Everything here is exact if `is_exact`. Otherwise it only ranks the units, to first order in
    what it cannot follow: absorbed effects, or another loss.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, options = fit, fit.options
        self.matrix, self.sample = fit.problem.whole(_PURPOSE)
        weights, scores = self.sample.weights, fit.solution.scores
        self.root_weights = None if weights is None else np.sqrt(weights)
        self.is_exact = options.is_least_squares and not fit.effects
        # Leverages take in absorbed effects only where one row leaves one effect.
        is_whole = self.is_exact or (len(fit.effects) == 1 and not options.roles.cluster)
        plain = fit if is_whole else least_squares(fit, within=True)
        self.leverages = influence.leverages(plain)
        self.root = np.ascontiguousarray(plain.solution.root)
        # Each coefficient at unit length, so that squares are safe in any units.
        self.lengths = row_norms(plain.estimate.natural_root)
        self.targets = plain.estimate.natural_root / self.lengths.clip(1e-300)[:, None]
        self.errors = influence.weighted_residuals(fit)
        if scores is not None:
            self.errors = scores if self.root_weights is None else scores / self.root_weights
        self.codes: Ints | None = None
        self.count = self.sample.count  # of units
        if options.roles.cluster:
            codes, levels = self.sample.grouping(options.roles.cluster[0])
            self.codes, self._levels = codes.astype(np.intp), levels.values
            self.count = len(levels.values)
            self._ends = np.append(0, np.cumsum(np.bincount(self.codes)))
            self._sorted = np.argsort(codes, kind="stable")

    def _rows(self, unit: int) -> Ints:
        if self.codes is None:
            return np.array([unit])
        return self._sorted[self._ends[unit] : self._ends[unit + 1]]

    def labels(self, units: Ints) -> list[Any]:
        """What the user calls each unit: a row's index, or a cluster's level."""
        return list((self.sample.index() if self.codes is None else self._levels)[units].tolist())

    def _times(self, whitened: Floats) -> Floats:
        """Q times each of k vectors, as k × n."""
        out = self.matrix.dense(_PURPOSE, self.root @ whitened.T).T
        if self.root_weights is not None:
            out *= self.root_weights
        return out

    def _batches(self, count: int) -> Iterator[slice]:
        size = max(_BATCH_VALUES // self.sample.count, 1)
        return (slice(start, start + size) for start in range(0, count, size))

    def removal(self, unit: int) -> Removal:
        """What leaving out one unit does to the fit."""
        rows = self._rows(unit)
        own = _take(self.matrix, rows).dense(_PURPOSE, self.root)
        if self.root_weights is not None:
            own *= self.root_weights[rows, None]
        if len(own) < own.shape[1]:
            _, singular, directions = np.linalg.svd(own, full_matrices=False)
            shares = singular**2
        else:
            shares, vectors = np.linalg.eigh(own.T @ own)
            directions = vectors.T
        kept = shares < 1 - self.fit.problem.least_slack
        gains, sums = shares[kept] / (1 - shares[kept]), self.errors[rows] @ own
        step = sums + (directions[kept] @ sums * gains) @ directions[kept]
        return Removal(rows, directions[kept], gains, directions[~kept], step)

    def is_lost(self, removal: Removal, columns: Ints) -> Mask:
        """Which coefficients cannot be estimated without the unit."""
        return np.asarray(
            np.abs(self.targets @ removal.lost.T)[columns].max(axis=1, initial=0) > 1e-6
        )

    def suspects(self, columns: Ints, count: int) -> Ints:
        """For each coefficient, the `count` units that move it most, in order."""
        found = []
        for moves in self._moves(columns):
            top = [moves.argmax()] if count == 1 else np.argpartition(moves, -count)[-count:]
            found.append(sorted(top, key=lambda unit: (-moves[unit], unit)))
        return np.array(found)

    def _pulls(self, columns: Ints) -> Iterator[Floats]:
        """For each coefficient, the weight that it gives to each row's error."""
        for batch in self._batches(len(columns)):
            yield from self._times(self.targets[columns[batch]])

    def _moves(self, columns: Ints) -> Iterator[Floats]:
        """For each coefficient, how far each unit moves it: infinitely, if it is lost."""
        if self.codes is not None:
            yield from self._cluster_moves(columns, self.codes)
            return
        alone = np.flatnonzero(self.leverages == 1)
        deleted = self.errors / (1 - self.leverages)
        for pull in self._pulls(columns):
            moves = np.abs(pull * deleted)
            moves[alone] = np.where(np.abs(pull[alone]) > 1e-6, np.inf, 0.0)
            yield moves

    def _cluster_moves(self, columns: Ints, codes: Ints) -> Floats:
        """Only the clusters that a bound leaves in the running are worked out. Others get zero."""
        shares, sizes = np.bincount(codes, self.leverages), np.bincount(codes, self.errors**2)
        running = shares > 0.99
        odds = np.where(running, 0.0, shares / (1 - shares)) * np.sqrt(sizes)
        for pull in self._pulls(columns):
            rough = np.abs(np.bincount(codes, pull * self.errors)) * (shares <= 0.99)
            doubt = np.sqrt(np.bincount(codes, pull * pull)) * odds
            running |= rough + doubt > (rough - doubt).max()
            # The leaders always run, so that there are several suspects to offer.
            running[np.argpartition(rough, -min(3, len(rough)))[-3:]] = True
        targets, units = self.targets[columns], np.flatnonzero(running)
        moves = np.zeros((len(columns), len(shares)))
        for unit in units.tolist():
            removal = self.removal(unit)
            moves[:, unit] = np.abs(targets @ removal.step)
            if len(removal.lost):
                moves[self.is_lost(removal, columns), unit] = np.inf
        return moves

    @property
    def has_errors(self) -> bool:
        """Whether `without` knows the fit's covariance."""
        options = self.fit.options
        return self.is_exact and options.se != "CR3" and len(options.roles.cluster) < 2

    def without(self, columns: Ints, removals: Sequence[Removal]) -> tuple[Floats, Floats]:
        """Each coefficient's estimate and p-value after its own removal."""
        targets = self.targets[columns]
        steps = np.array([removal.step for removal in removals])
        moves = np.einsum("ij,ij->i", targets, steps) * self.lengths[columns]
        estimates, p = self.fit.estimate.coefficients[columns] - moves, np.empty(len(columns))
        for target, removal in zip(targets, removals):
            target += (removal.directions @ target * removal.gains) @ removal.directions
        for batch in self._batches(len(columns)):
            pulls, changes = self._times(targets[batch]), self._times(steps[batch])
            links: Any = [None] * len(pulls)
            if self.fit.options.se in LEVERAGE_POWERS:
                links = self._times(
                    np.array([r.gains**0.5 @ r.directions for r in removals[batch]])
                )
            for i, pull, errors, link in zip(range(len(p))[batch], pulls, changes, links):
                errors += self.errors
                errors[removals[i].rows] = pull[removals[i].rows] = 0.0
                variance, df = self._variance(removals[i], pull, errors, link)
                t = estimates[i] / self.lengths[columns[i]] / np.sqrt(variance or math.nan)
                p[i] = linear.two_sided_p(t, df)
        return estimates, p

    def _variance(
        self, removal: Removal, pull: Floats, errors: Floats, link: Floats
    ) -> tuple[Any, float]:
        """One coefficient's variance and df. The removal adds `link` squared to the leverages."""
        se, count = self.fit.options.se, self.sample.count - len(removal.rows)
        df = count - self.fit.solution.df + len(removal.lost)
        if df <= 0 or (rss := errors @ errors) <= 1e-26 * self.fit.solution.rss:
            return math.nan, math.nan
        if se == "classical":
            return rss / df * (pull @ pull), df
        scores = pull * errors
        if isinstance(se, NeweyWest):
            kept = np.arange(len(scores)) if se.time is None else time_order(se.time, self.sample)
            return bartlett_sum(scores[kept[kept != removal.rows[0]], None], se.lags).item(), df
        if self.codes is not None:
            sums, left = np.bincount(self.codes, scores), self.count - 1
            return sums @ sums * small_sample_factor(se, count, df, left), left - 1
        if se in LEVERAGE_POWERS:
            slack = 1 - self.leverages - link * link
            scores = leverage_adjusted(scores, slack, self.fit.problem.least_slack, se)
        return scores @ scores * small_sample_factor(se, count, df), df


def _take(matrix: Matrix, picks: Ints) -> Matrix:
    """Some of a matrix's rows, without their weights."""
    rows = matrix.rows
    crossings = [
        replace(crossing, codes=[(codes[picks], stride) for codes, stride in crossing.codes])
        for crossing in rows.crossings
    ]
    positions = picks if rows.positions is None else rows.positions[picks]
    some = replace(rows, crossings=crossings, count=len(picks), positions=positions, weights=None)
    return replace(matrix, rows=some)
