"""Leaving out each cluster of one column: the meat of CR2, CR3 and the default errors."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from formulareg.arrays import Floats, Ints, Mask
from formulareg.design.model_data import ModelData
from formulareg.errors import FormulaRegError
from formulareg.estimate.scores import Scores
from formulareg.inference.covariance.cluster_rows import RowReader
from formulareg.inference.covariance.cluster_sums import (
    MOST_VALUES,
    ClusterSums,
    check_size,
    largest_shares,
    may_be_sole,
)
from formulareg.inference.covariance.kinds import FEW_UNITS, LEVERAGE_POWERS, LOW_LEVERAGE
from formulareg.inference.covariance.meat import rest_of
from formulareg.numerics.leave_out import ClusterRows, LeftOut, leave_out
from formulareg.numerics.satterthwaite import Rest

if TYPE_CHECKING:
    from formulareg.inference.covariance.crossed_effects import CrossedEffects

# Clusters get exact treatment from the first of these leverages that leaves few enough values.
_LEVERAGES, _EASY_VALUES = (LOW_LEVERAGE, 0.03, 0.1, 0.25), 20_000_000
# A cluster that alone determines a direction holds at least half of it within any effects.
_DOMINANT = 0.4
# Crossing effects become columns if these are few enough: rows × levels, and the clusters' work.
_EASY_DUMMIES, _EASY_WORK, _MOST_WORK = 1_000_000, 1e9, 1e12


class Jackknife:
    """The clusters of one column, with any absorbed effects that cross them."""

    def __init__(
        self, data: ModelData, scores: Scores, name: str, table: ClusterSums, se: str
    ) -> None:
        self.data, self.name, self.table, self.se = data, name, table, se
        self.size, self.count = scores.size, len(table.counts)
        # As in estimatr, CR2 takes the errors to have equal variances whatever the weights.
        is_uneven = se == "CR2" and bool(data.roles.weights) and not scores.counted
        self.effects: CrossedEffects | None = None
        # Rounding builds up over a cluster's rows.
        self.least_slack = scores.least_slack * min(math.sqrt(table.counts.max()), 100)
        if scores.line is None:
            self.least_slack = scores.least_slack
        if data.absorption is not None:
            from formulareg.inference.covariance import crossed_effects

            self.effects = crossed_effects.CrossedEffects.of(
                data.whole()[1], data.roles.absorb, data.absorption.rank, name, is_uneven
            )
        mean_weight = data.total_weight / data.nobs if is_uneven else None
        self._reader = RowReader(scores, name, mean_weight)

    def makes_no_difference(self) -> bool:
        """Whether the clusters are so many and so even that CR1 gives the same intervals."""
        return (
            self.count > FEW_UNITS
            # A joint test feels a small bias the more, the more coefficients it takes in.
            and self.table.leverages.max() * max(math.sqrt(self.size) / 2, 1) <= LOW_LEVERAGE
            and (self.effects is None or self.effects.largest_share() <= LOW_LEVERAGE)
        )

    def sole(self) -> Floats:
        """The directions that one cluster alone determines, as far as is quick to find."""
        leverages = self.table.leverages
        order = np.flatnonzero(leverages > (0.99 if self.effects is None else _DOMINANT))
        if len(order) and self.effects is None:
            suspects = may_be_sole(
                self.data, self._reader.scores, self.name, self.table, self.least_slack
            )
            order = order[suspects[order]]
        order = order[np.argsort(-leverages[order])]
        chosen = np.zeros(self.count, dtype=bool)
        chosen[order[np.cumsum(self._values(self.size)[order]) <= _EASY_VALUES]] = True
        if not chosen.any():
            return np.empty((0, self.size))
        return self._chosen(chosen, []).sole

    def run(self, targets: Floats) -> tuple[LeftOut, Rest | None]:
        """Each cluster's step, and a stand-in for those that got no exact treatment.

        `targets` are the whitened coefficients.
        """
        is_default, effects = self.se == "jackknife", self.effects
        if effects is not None:
            dummies, work = self._cost_as_columns(effects, np.ones(self.count, dtype=bool))
            is_easy = dummies <= _EASY_DUMMIES and work <= _EASY_WORK and self.count <= FEW_UNITS
            if not is_default and (dummies > MOST_VALUES or work > _MOST_WORK):
                raise FormulaRegError(
                    f"se={self.se!r} needs a column for each of {effects.levels:,} absorbed "
                    f"levels, which is too many for {len(effects.clusters):,} rows. Leave se= out: "
                    "the default jackknife needs none.",
                    options=["se"],
                )
            if is_easy or not is_default:
                return self._exactly(replace(self._reader, dummies=effects.basis())), None
        return (
            self._where_it_matters(targets) if is_default else (self._exactly(self._reader), None)
        )

    def _where_it_matters(self, targets: Floats) -> tuple[LeftOut, Rest | None]:
        """Clusters of much leverage are left out exactly, and the others to first order."""
        effects, every = self.effects, np.ones(self.count, dtype=bool)
        scores, leverages, shifts = self.table.scores.copy(), self.table.leverages.copy(), []
        if effects is not None:
            shifts = effects.shifts(self._all_rows())
        for rows, clusters in shifts:
            leverages += np.bincount(clusters, np.einsum("ij,ij->i", rows[:, :-1], rows[:, :-1]))
            scores += [np.bincount(clusters, column * rows[:, -1]) for column in rows.T[:-1]]
        values = self._values(self.size)
        chosen = every if self.count <= FEW_UNITS else leverages > LOW_LEVERAGE
        if values[chosen].sum() > _EASY_VALUES:
            # In a wide design, leverage adds up over many coefficients, each of which has little.
            leverages += largest_shares(self.data, self._reader.scores, self.name, targets)
            leverages -= self.table.leverages
            choices = [leverages > least for least in _LEVERAGES]
            chosen = next((c for c in choices if values[c].sum() <= _EASY_VALUES), choices[-1])
            check_size(values[chosen].sum(), ', or use se="CR1"')
        found = self._chosen(chosen, shifts)
        gain = 1.0 if effects is None else effects.shortfall()
        if len(found.signs) == self.size:  # the effects were not written out
            found = replace(found, steps=found.steps * gain)
        if chosen.all():
            return found, None
        scores, leverages = scores[:, ~chosen], leverages[~chosen]
        spare = 1 - self.size / self.data.nobs  # what the other coefficients leave, on average
        steps = np.empty((self.count, self.size))
        steps[chosen] = found.steps
        steps[~chosen] = (scores * gain / np.sqrt(spare * (1 - leverages))).T
        exact = [stack.links[..., : self.size].reshape(-1, self.size) for stack in found.adjusted]
        totals = leverages.sum(), leverages @ leverages, leverages.max()
        return replace(found, steps=steps), rest_of(exact, self.size, *totals)

    def _values(self, width: int) -> Floats:
        """What each cluster's rows take, when a large one is held as its Gram matrix."""
        return np.minimum(self.table.counts, width + 1) * (width + 1)

    def _cost_as_columns(self, effects: "CrossedEffects", chosen: Mask) -> tuple[int, float]:
        """The values and the work that it takes to write the effects out."""
        width, dummies = self.size + effects.levels, len(effects.clusters) * effects.levels
        work = self._values(width) * np.minimum(self.table.counts, width)
        return dummies, float(work[chosen].sum()) + dummies * effects.levels

    def _exactly(self, reader: RowReader) -> LeftOut:
        check_size(self._values(reader.width).sum(), ", or leave se= out")
        rows, coupling = self._gather(reader, np.ones(self.count, dtype=bool)), None
        if reader.mean_weight is not None:
            half = reader.width // 2
            gram = rows.grams.sum(axis=0) + sum(kept.T @ kept for kept, _ in rows.kept)
            one = np.eye(half)
            coupling = np.block([[0 * one, -one], [-one, gram[:half, :half]]])
        return self._leave_out(rows, LEVERAGE_POWERS[self.se], coupling)

    def _leave_out(
        self, rows: ClusterRows, power: float, coupling: Floats | None = None
    ) -> LeftOut:
        return leave_out(rows, self.size, power, self.least_slack, coupling)

    def _all_rows(self) -> Floats:
        matrix = self.data.whole()[0]
        return self._reader.rows(matrix, np.arange(matrix.rows.count))

    def _gather(self, reader: RowReader, chosen: Mask) -> ClusterRows:
        labels, counts = self.table.labels[0][chosen], self.table.counts[chosen]
        if not len(labels):
            return ClusterRows.empty(counts, reader.width + 1)
        if self.table.grams is not None and reader.width == self.size:
            return ClusterRows(np.arange(len(labels)), self.table.grams[chosen])
        return self.data.scan(partial(reader.gather, labels, counts), ClusterRows.merge)

    def _chosen(self, chosen: Mask, shifts: list[tuple[Floats, Ints]]) -> LeftOut:
        """Leave out some clusters. What crossing effects add must be exact for dominant ones."""
        rows, clusters = self._gather(self._reader, chosen), np.flatnonzero(chosen)
        effects, shares = self.effects, np.zeros(len(clusters))
        if effects is None or not len(clusters):
            return self._leave_out(rows, 1.0)
        if self.table.leverages.max() > _DOMINANT:
            for members, stack in rows.stacks():
                shares[members] = (stack[..., :-1] ** 2).sum(axis=2).max(axis=1)
        dominant = np.flatnonzero(shares > _DOMINANT)
        dummies, work = self._cost_as_columns(effects, chosen)
        if (
            len(dominant) * self.size > effects.levels
            and dummies <= MOST_VALUES
            and work <= _MOST_WORK
        ):
            reader = replace(self._reader, dummies=effects.basis())
            return self._leave_out(self._gather(reader, chosen), 1.0)
        whole = self._all_rows() if len(dominant) else np.empty(0)
        for place in dominant:
            shift = effects.exact_shift(whole, clusters[place])
            rows.add(shift, np.full(len(shift), place))
        places = np.where(chosen, np.cumsum(chosen) - 1, -1)
        places[clusters[dominant]] = -1
        for shift, owners in shifts:
            is_wanted = places[owners] >= 0
            rows.add(shift[is_wanted], places[owners[is_wanted]])
        return self._leave_out(rows, 1.0)
