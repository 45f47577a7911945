"""One pass over the rows for each cluster's score, leverage and size."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints, Mask, row_norms
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample
from formulareg.errors import FormulaRegError
from formulareg.estimate.scores import Scores, outer_sum
from formulareg.formula.levels import locate
from formulareg.formula.text_checks import check_types
from formulareg.inference.covariance.cluster_rows import RowReader
from formulareg.inference.covariance.kinds import FEW_UNITS
from formulareg.numerics.blocks import Whitener, add_by_group
from formulareg.numerics.matrix import MAX_DENSE_VALUES, Matrix

MOST_VALUES = MAX_DENSE_VALUES // 4
_NARROW = 100  # columns


@dataclass
class ClusterSums:
    """Sums with one column for each cluster, which merge by label across chunks."""

    labels: list[np.ndarray]  # one array for each clustering column
    sums: Floats
    grams: Floats | None = None  # of each cluster's whitened rows, which spare another pass
    size: int = 0  # of the rows' whitened x

    scores = property(lambda self: self.sums[: self.size], doc="Whitened.")
    others = property(lambda self: self.sums[self.size : -2], doc="For the other parameters.")
    leverages = property(lambda self: self.sums[-2], doc="Less the absorbed effects' part.")
    counts = property(lambda self: self.sums[-1])

    def merge(self, other: "ClusterSums") -> "ClusterSums":
        labels = [np.concatenate(pair) for pair in zip(self.labels, other.labels)]
        codes, firsts = _joint_codes([pd.factorize(values)[0] for values in labels])
        sums = np.zeros((len(self.sums), len(firsts)))
        sums[:, : self.sums.shape[1]] = self.sums
        sums[:, codes[self.sums.shape[1] :]] += other.sums
        merged = ClusterSums([values[firsts] for values in labels], sums, size=self.size)
        if self.grams is not None and other.grams is not None and len(firsts) <= FEW_UNITS:
            merged.grams = np.zeros((len(firsts), *self.grams.shape[1:]))
            merged.grams[: len(self.grams)] = self.grams
            merged.grams[codes[len(self.grams) :]] += other.grams
        return merged


def cluster_sums(data: ModelData, scores: Scores, se: str) -> list[ClusterSums]:
    """For each cluster column, and with two, for their intersections too."""
    names = data.roles.cluster
    size, with_grams = len(data.spec.names), se != "CR1" and len(data.spec.names) <= _NARROW
    if data.matrix is not None:  # the rows of small clusters are less work than their Grams
        sample = data.whole()[1]
        with_grams &= sample.count > size * max(len(sample.grouping(n)[1].counts) for n in names)
    tables = data.scan(partial(_sums, scores, names, with_grams), _merge_all)
    for name, table in zip(names, tables):
        check_types(f"cluster={name!r}", table.labels[0])
        if len(table.counts) < 2:
            raise FormulaRegError(
                f"cluster={name!r} has one value. Clustered errors need many clusters.",
                options=["cluster"],
            )
    return list(tables)


def check_size(values: float, remedy: str = "") -> None:
    if values > MOST_VALUES:
        raise FormulaRegError(
            f"cluster= needs a table of {values:,.0f} values for this many clusters and columns, "
            f"and the limit is {MOST_VALUES:,}. Move large factors to absorb={remedy}.",
            options=["cluster", "absorb"],
        )


def _joint_codes(codes: list[Ints]) -> tuple[Ints, Ints]:
    """Codes for the combinations, in order of appearance, and a row that holds each."""
    joint = codes[0]
    if len(codes) > 1:
        joint = pd.factorize(codes[0].astype(np.int64) * (int(codes[1].max()) + 1) + codes[1])[0]
    rows = np.empty(int(joint.max()) + 1, np.intp)
    rows[joint] = np.arange(len(joint))
    return joint, rows


def _sums(
    scores: Scores, names: tuple[str, ...], with_grams: bool, matrix: Matrix, sample: Sample
) -> list[ClusterSums]:
    groupings = [sample.grouping(name) for name in names]
    codes = [found for found, _ in groupings]
    labels = [[levels.values] for _, levels in groupings]
    if len(names) == 2:
        joint, rows = _joint_codes(codes)
        labels.append([levels.values[found[rows]] for found, levels in groupings])
        codes.append(joint)
    scores, size = scores.on(matrix, sample), scores.size
    others = np.empty((0, sample.count)) if scores.others is None else scores.others
    check_size(len(labels[-1][0]) * len(scores.whitener.root))
    height = size + len(others) + 2
    tables = [ClusterSums(keys, np.zeros((height, len(keys[0]))), size=size) for keys in labels]
    for table, groups in zip(tables, codes):
        for total, values in zip(table.others, others):
            total[:] = np.bincount(groups, values)
    for name, table, (_, levels) in zip(names, tables, groupings):
        table.counts[:] = levels.counts
        if with_grams and len(levels.counts) <= FEW_UNITS:
            large = np.full(len(levels.counts), np.inf)
            grams = table.grams = (
                RowReader(scores, name).gather(levels.values, large, matrix, sample).grams
            )
            table.scores[:], table.leverages[:] = (
                grams[:, -1, :-1].T,
                grams[:, :-1, :-1].trace(0, 1, 2),
            )
    if pending := [(table, groups) for table, groups in zip(tables, codes) if table.grams is None]:
        _add_up(scores, matrix, pending)
    return tables


def _add_up(scores: Scores, matrix: Matrix, tables: list[tuple[ClusterSums, Ints]]) -> None:
    root = scores.whitener.root
    totals = [np.zeros((len(root), len(table.counts))) for table, _ in tables]
    for span, block, multipliers in scores.blocks(matrix):
        shares = scores.shares(scores.whitener.prepare(block), matrix, span)
        for total, (table, groups) in zip(totals, tables):
            places = groups[span].astype(np.intp)
            add_by_group(total, places, block, multipliers)
            np.add.at(table.leverages, places, shares)
    for total, (table, _) in zip(totals, tables):
        table.scores[:] = root.T @ total


def largest_shares(data: ModelData, scores: Scores, name: str, targets: Floats) -> Floats:
    """The most that each cluster holds of any of these whitened combinations' weights."""
    targets = targets / row_norms(targets).clip(1e-300)[:, None]
    task = partial(_shares, scores, name, scores.within_root @ targets.T)
    return np.asarray(data.scan(task, ClusterSums.merge).sums.max(axis=0))


def _shares(
    scores: Scores, name: str, pulls: Floats, matrix: Matrix, sample: Sample
) -> ClusterSums:
    from scipy.sparse import csr_array

    codes, levels = sample.grouping(name)
    curvatures = scores.on(matrix, sample).curvatures_of(matrix)
    curvatures = np.ones(sample.count) if curvatures is None else curvatures
    sums = np.zeros((len(levels.values), pulls.shape[1]))
    for span in matrix.rows.spans(pulls.shape[1]):
        squares = matrix.take(np.arange(span.start, span.stop)).dense("cluster=", pulls) ** 2
        present, places = np.unique(codes[span], return_inverse=True)
        sums[present] += csr_array((curvatures[span], (places, np.arange(len(places))))) @ squares
    return ClusterSums([levels.values], sums.T)


def may_be_sole(
    data: ModelData, scores: Scores, name: str, table: ClusterSums, least_slack: float
) -> Mask:
    """Rules out, in one pass, nearly every cluster that alone determines no direction.

    Each cluster's part of the whitened Hessian is multiplied by a mark of its own. A direction
    that one cluster alone determines is then an eigenvector, with that mark as its eigenvalue.
    """
    whitener, marks = Whitener(scores.within_root), np.linspace(0, 1, len(table.counts) + 1)[1:]

    def of_chunk(matrix: Matrix, sample: Sample) -> Any:
        codes, levels = sample.grouping(name)
        curvatures = scores.on(matrix, sample).curvatures_of(matrix)
        squares = marks[locate(levels.values, table.labels[0])][codes]
        roots = np.sqrt(squares if curvatures is None else squares * curvatures)
        return outer_sum(matrix, whitener, roots, scores.sparse)

    values = np.linalg.eigvalsh(whitener.finish(data.scan(of_chunk, operator.add)))
    reach = 2 * np.sqrt(least_slack)
    return np.searchsorted(values, marks - reach) < np.searchsorted(values, marks + reach)


def _merge_all(first: list[ClusterSums], second: list[ClusterSums]) -> list[ClusterSums]:
    return list(map(ClusterSums.merge, first, second))
