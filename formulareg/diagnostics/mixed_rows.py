"""A mixed fit as least squares, at its own variances.

The rows are whitened by their errors' covariance, and each random effect adds a row that pulls it
to zero. A "long" column has the data's rows and then those. Nothing dense is n × n.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from formulareg.arrays import Floats, Ints
from formulareg.diagnostics.visit_rows import VisitRows
from formulareg.estimate import Estimate
from formulareg.estimate.mixed import Grouping
from formulareg.inference.group_prediction import residual_variances

_PURPOSE = "examining a mixed model's rows"
_BATCH_VALUES = 2**22
_LEAST_SLACK = 1e-9


@dataclass(frozen=True)
class Level:
    """A way in which rows belong together: a grouping factor, or the units of `repeated`."""

    name: str
    columns: tuple[str, ...]
    codes: Ints
    labels: list[np.ndarray]
    effect_columns: Floats  # random effects × rows
    grouping: Grouping | None = None

    @property
    def count(self) -> int:
        return len(self.labels[0])

    def holders(self, inner: "Level") -> Ints | None:
        """The group that holds each of another level's groups, if each lies within one."""
        found = np.zeros(inner.count, np.intp)
        found[inner.codes] = self.codes
        return found if (found[inner.codes] == self.codes).all() else None

    def means(self, values: Floats) -> Floats:
        """At each row, its group's mean."""
        return (np.bincount(self.codes, values) / np.bincount(self.codes))[self.codes]

    def by_group(self, columns: Floats) -> Any:
        """rows × (groups · columns), sparse: each group has its own copy of the columns."""
        size, count = columns.shape
        places = (self.codes[:, None] * size + np.arange(size)).ravel()
        parts = columns.T.ravel(), places, np.arange(count + 1) * size
        return sparse.csr_array(parts, shape=(count, self.count * size))


def group_label(labels: list[np.ndarray], group: int) -> Any:
    """What the user calls a group."""
    own = [each[[group]].tolist()[0] for each in labels]
    return own[0] if len(own) == 1 else ":".join(map(str, own))


def has_groups(fit: Estimate) -> bool:
    return fit.mixed is not None and bool(fit.data.roles.groups)


def mixed_rows(fit: Estimate) -> "MixedRows":
    """It is kept, since checks, plots and deletions all want it."""
    fit.data.whole(_PURPOSE)
    if MixedRows not in fit.kept:
        fit.kept[MixedRows] = MixedRows(fit)
    found: MixedRows = fit.kept[MixedRows]
    return found


class MixedRows:
    """Columns are rows × k. `levels` has the one with most groups first."""

    def __init__(self, fit: Estimate) -> None:
        assert fit.mixed is not None
        self.mixed, self.matrix, self.sample = fit.mixed, *fit.data.whole(_PURPOSE)
        sample, self.count = self.sample, self.sample.count
        self.root = fit.coefficients.working_root
        self.marginal = fit.coefficients.line.residuals(self.matrix)
        self.spreads = np.sqrt(residual_variances(fit, self.mixed, sample).value)
        is_counted = fit.data.dataset.counted and sample.weights is not None
        self.copies: Floats = np.asarray(sample.weights) if is_counted else np.ones(self.count)
        self.whitener = _diagonal(np.sqrt(self.copies) / self.spreads)
        levels = [
            Level(own.name, own.terms[0].columns, codes, own.labels, columns, own)
            for own in self.mixed.groupings
            for codes, columns in [own.on(fit.data.parts, sample)]
        ]
        self.random = sorted(levels, key=lambda level: -level.count)
        self.visits: VisitRows | None = None
        if (repeated := fit.data.roles.repeated) and (visits := self.mixed.visits):
            unit, time = repeated.unit, repeated.time
            (units, of_units), (times, of_times) = map(sample.grouping, (unit, time))
            units = units.astype(np.intp)
            order = pd.Index(visits.labels).get_indexer(of_times.values)
            self.visits = VisitRows(unit, time, units, order[times])
            scales = np.sqrt(visits.covariance.value.diagonal())
            self.correlations = visits.covariance.value / np.outer(scales, scales)
            self.whitener = self.visits.within(self.correlations, _inverse_root) @ self.whitener
            if all(level.columns != (unit,) for level in levels):
                levels.insert(
                    0, Level(unit, (unit,), units, [of_units.values], np.empty((0, self.count)))
                )
        self.levels = sorted(levels, key=lambda level: -level.count)
        self._eliminate()

    def _eliminate(self) -> None:
        """The largest factor goes first, which leaves a far smaller system for the others."""
        empty = sparse.csr_array((self.count, 0))
        first, *others = [self._effects(level) for level in self.random] or [empty]
        self._unturned = first
        self._turn = _block_roots(first.T @ first)
        self._first = first @ self._turn
        self._others = sparse.hstack(others, format="csr") if others else empty
        self._shared = self._first.T @ self._others
        self._others_root = _block_roots(
            self._others.T @ self._others - self._shared.T @ self._shared
        )

    def _effects(self, level: Level) -> Any:
        """The whitened columns of effects that are independent, with a variance of 1."""
        assert level.grouping is not None
        covariance = level.grouping.covariance.value
        scales = np.sqrt(covariance.diagonal())
        safe = np.where(scales > 0, scales, 1.0)
        values, vectors = np.linalg.eigh(covariance / np.outer(safe, safe))
        root = scales[:, None] * vectors * np.sqrt(values.clip(0)) @ vectors.T
        return self.whitener @ level.by_group(root.T @ level.effect_columns)

    def times_effects(self, effects: Floats) -> Floats:
        """What these independent effects add to the whitened rows."""
        first, others = np.split(effects, [self._first.shape[1]])
        return np.asarray(self._unturned @ first + self._others @ others)

    def _less_effects(self, whitened: Floats) -> Floats:
        """The long columns that the random effects leave."""
        first = self._first.T @ whitened
        others = self._others.T @ whitened - self._shared.T @ first
        others = self._others_root @ (self._others_root.T @ others)
        first -= self._shared @ others
        left = whitened - self._first @ first - self._others @ others
        return np.vstack([left, -(self._turn @ first), -others])

    @cached_property
    def basis(self) -> Floats:
        """The design's long columns, times the coefficients' root. They are orthonormal."""
        return self._less_effects(self.whitener @ self.matrix.dense(_PURPOSE, self.root))

    def unexplained(self, whitened: Floats) -> Floats:
        """The long columns that the whole model leaves."""
        left = self._less_effects(whitened)
        return left - self.basis @ (self.basis.T @ left)

    @cached_property
    def errors(self) -> Floats:
        """The long residuals."""
        return self._less_effects(self.whitener @ self.marginal[:, None])[:, 0]

    def effects_of(self, level: Level) -> Ints:
        """For each long row, its group. An effect that spans several gets one more, the last."""
        found = [level.codes]
        for own in self.random:
            holders = level.holders(own)
            holders = np.full(own.count, level.count) if holders is None else holders
            found.append(holders.repeat(len(own.effect_columns)))
        return np.concatenate(found)

    def _variances(self, combinations: Any) -> Floats:
        """Of combinations of the whitened residuals, one to a row, for one copy of each."""
        first, fixed = combinations @ self._first, combinations @ self.basis[: self.count]
        taken = _squares(first) + _squares(fixed)
        if size := (root := self._others_root).shape[0]:
            others = combinations @ self._others
            step = _BATCH_VALUES // int(np.diff(root.indptr).max()) + 1
            # Crossed effects fill their root, and a dense product is then far faster.
            root = root.toarray() if root.nnz > size**2 / 4 else root
            for span in (slice(start, start + step) for start in range(0, self.count, step)):
                taken[span] += _squares((others[span] - first[span] @ self._shared) @ root)
        whole = _squares(combinations)
        left = whole - taken / self.copies
        return np.where(left > _LEAST_SLACK * whole, left, 0.0)

    @cached_property
    def slack(self) -> Floats:
        """The variance of each whitened residual, or 0 where the fit passes through the row."""
        return self._variances(_diagonal(np.ones(self.count)))

    @cached_property
    def standard(self) -> Floats:
        """Residuals with a variance of 1, each given the unit's earlier visits."""
        variances = np.where(self.slack > 0, self.slack * self.copies, np.nan)
        return np.asarray(self.errors[: self.count] / np.sqrt(variances))

    @cached_property
    def deletions(self) -> tuple[Floats, ...]:
        """The measures of `influence` in their order, for each row given all the others."""
        back = self.whitener.T.tocsr()
        whole = _squares(back) / self.copies
        left = self._variances(back) / self.copies if self.visits else self.slack * whole
        leverage, left = (1 - left / whole).clip(0), np.where(left > 0, left, np.nan)
        missed = back @ self.errors[: self.count] / self.copies / left
        pulls = back @ self.basis[: self.count]
        moves = np.sqrt(_squares(pulls)) / self.copies * missed
        standard, df = missed * np.sqrt(left), self.copies.sum() - self.root.shape[1]
        # REML makes the long residuals' squares add up to the df, and maximum likelihood to n.
        widening = np.sqrt((df - 1) / np.maximum(self.errors @ self.errors - standard**2, 0.0))
        cooks = moves**2 / self.root.shape[1]
        return leverage, standard * widening, cooks, standard, moves * widening, missed


def _diagonal(values: Floats) -> Any:
    places = np.arange(len(values) + 1)
    return sparse.csr_array((values, places[:-1], places), shape=(len(values),) * 2)


def _squares(rows: Any) -> Floats:
    if isinstance(rows, np.ndarray):
        return np.asarray(np.einsum("ij,ij->i", rows, rows))
    return np.asarray(rows.multiply(rows).sum(axis=1), float).ravel()


def _inverse_root(matrices: Floats) -> Floats:
    return np.asarray(np.linalg.inv(np.linalg.cholesky(matrices)), float)


def _block_roots(products: Any) -> Any:
    """T with T·Tᵀ = (I + products)⁻¹. Effects that share no rows fall into separate blocks."""
    if not products.shape[0]:
        return sparse.csr_array(products)
    labels = csgraph.connected_components(sparse.csr_matrix(products) != 0, directed=False)[1]
    sizes, entries = np.bincount(labels)[labels], products.tocoo()
    order, places, parts = np.argsort(labels, kind="stable"), np.zeros(len(labels), np.intp), []
    for size in np.unique(sizes).tolist():
        members = order[sizes[order] == size]
        places[members] = np.arange(len(members))
        own = (sizes[entries.row] == size) & (entries.data != 0)
        blocks = np.zeros((len(members), size))
        blocks[places[entries.row[own]], places[entries.col[own]] % size] = entries.data[own]
        roots = _inverse_root(blocks.reshape(-1, size, size) + np.eye(size))
        (i, j), members = np.tril_indices(size), members.reshape(-1, size)
        parts.append((roots[:, i, j].ravel(), members[:, j].ravel(), members[:, i].ravel()))
    values, first, second = map(np.concatenate, zip(*parts))
    return sparse.csr_array((values, (first, second)), shape=products.shape)
