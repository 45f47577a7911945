"""Absorbed effects that cross the clusters, as years cross states.

Leaving out a cluster changes such effects, which adds to the cluster's leverage. Effects that lie
within clusters leave with them, and add nothing.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from formulareg.arrays import Floats, Ints, lies_within
from formulareg.design.sample import Sample
from formulareg.numerics import absorb_levels
from formulareg.numerics.absorb import Absorber

_ROUNDING = 1e-9


@dataclass(frozen=True)
class CrossedEffects:
    clusters: Ints
    crossed: list[Ints]
    nested: list[Ints]
    weights: Floats
    rank: int  # of all the effects together

    @classmethod
    def of(
        cls, sample: Sample, absorb: tuple[str, ...], rank: int, cluster: str, include_nested: bool
    ) -> "CrossedEffects | None":
        """None if no effect crosses. With `include_nested`, every effect counts as crossing."""
        clusters = sample.grouping(cluster)[0]
        effects = [sample.grouping(name)[0] for name in absorb]
        inside = [not include_nested and lies_within(codes, clusters) for codes in effects]
        crossed: list[Ints] = []
        # Years add nothing to the years of each region, so finer effects come first.
        for codes in sorted(
            (codes for codes, is_inside in zip(effects, inside) if not is_inside),
            key=lambda codes: -absorb_levels.level_count(codes),
        ):
            if not any(lies_within(finer, codes) for finer in crossed):
                crossed.append(codes)
        if not crossed:
            return None
        nested = [codes for codes, is_inside in zip(effects, inside) if is_inside]
        weights = sample.weights_or_ones
        return cls(clusters, crossed, nested, weights, rank)

    @property
    def levels(self) -> int:
        return sum(map(absorb_levels.level_count, self.crossed))

    def basis(self) -> Floats:
        """Orthonormal weighted columns for what the crossing effects add to the nested ones."""
        dummies = np.vstack(
            [
                codes == np.arange(absorb_levels.level_count(codes))[:, None]
                for codes in self.crossed
            ],
            dtype=float,
        )
        dummies /= np.sqrt(dummies @ self.weights)[:, None]
        if self.nested:
            dummies = Absorber(self.nested, self.weights).solve(dummies)[0]
        dummies *= np.sqrt(self.weights)
        values, vectors = np.linalg.eigh(dummies @ dummies.T)
        return dummies.T @ (vectors[:, values > _ROUNDING] / np.sqrt(values[values > _ROUNDING]))

    def largest_share(self) -> float:
        """The most that one cluster holds of any level."""
        cells = (self._cells(codes, []) for codes in self.crossed)
        return max(float((sums[0] / totals).max()) for _, totals, sums in cells)

    def _cells(self, codes: Ints, columns: list[Floats]) -> tuple[Ints, Floats, list[Floats]]:
        """For each cluster and level with rows: the cluster, the level's weight, and its own sums.

        Those are of the weights, and then of the columns.
        """
        shape, columns = (
            (absorb_levels.level_count(self.clusters), absorb_levels.level_count(codes)),
            [self.weights, *columns],
        )
        sums: list[Any]
        if shape[0] * shape[1] <= len(codes):
            cells = self.clusters.astype(np.intp) * shape[1] + codes
            filled = np.flatnonzero(np.bincount(cells))
            sums = [np.bincount(cells, column)[filled] for column in columns]
            clusters, levels = np.divmod(filled, shape[1])
        else:
            tables = [sparse.csr_array((column, (self.clusters, codes))) for column in columns]
            sums, levels = [table.data for table in tables], tables[0].indices
            clusters = np.repeat(np.arange(shape[0]), np.diff(tables[0].indptr))
        return clusters, np.bincount(levels, sums[0]).astype(float)[levels], sums

    def shifts(self, rows: Floats) -> list[tuple[Floats, Ints]]:
        """Rows, with their clusters, that add what re-estimating the effects takes from the rest.

        Without a cluster, each level's mean is no longer zero, and is taken out again. That is
        exact for one effect or a balanced panel, and otherwise the first of several sweeps.
        """
        found, roots = [], np.sqrt(self.weights)
        for codes in self.crossed:
            clusters, totals, (own, *sums) = self._cells(codes, [*(rows.T * roots)])
            others = np.where(totals - own > _ROUNDING * totals, totals - own, np.inf)
            found.append(((np.array(sums) / np.sqrt(others)).T, clusters))
        return found

    def shortfall(self) -> float:
        """How much further residuals shrink, on average, than those shifts make up for."""
        rows, within = (
            len(self.clusters),
            max(map(absorb_levels.level_count, self.nested), default=0),
        )
        levels = np.array(list(map(absorb_levels.level_count, self.crossed)))
        made_up = 1 + float(np.sum(levels / (rows - levels)))
        return max((rows - within) / max(rows - self.rank, 1) / made_up, 1.0)

    def exact_shift(self, rows: Floats, cluster: int) -> Floats:
        """The same for one cluster, by absorbing the effects again without it."""
        others = self.clusters != cluster
        effects = [_renumbered(codes[others]) for codes in (*self.nested, *self.crossed)]
        roots = np.sqrt(self.weights[others])
        columns = rows[others].T / roots
        explained = columns - Absorber(effects, self.weights[others]).solve(columns.copy())[0]
        return np.asarray(np.linalg.qr((explained * roots).T, "r"))


def _renumbered(codes: Ints) -> Ints:
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
