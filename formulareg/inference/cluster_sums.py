"""One pass over the rows for each cluster's score, leverage and size."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints
from formulareg.design.limits import MAX_DENSE_VALUES
from formulareg.design.matrix import Matrix
from formulareg.design.sample import Sample
from formulareg.design.text_checks import check_types
from formulareg.errors import FormulaRegError
from formulareg.inference.cluster_rows import RowReader
from formulareg.inference.scores import FEW_UNITS, Scores
from formulareg.linalg.blocks import add_by_group
from formulareg.models.problem import Problem

MOST_VALUES = MAX_DENSE_VALUES // 4
_NARROW = 100  # columns


@dataclass
class ClusterSums:
    """Sums with one column for each cluster, which merge by label across chunks."""

    labels: list[np.ndarray]  # one array for each clustering column
    sums: Floats
    grams: Floats | None = None  # of each cluster's whitened rows, to spare a stream another pass

    scores = property(lambda self: self.sums[:-2], doc="Whitened.")
    leverages = property(lambda self: self.sums[-2], doc="Less the absorbed effects' part.")
    counts = property(lambda self: self.sums[-1])

    def merge(self, other: "ClusterSums") -> "ClusterSums":
        labels = [np.concatenate(pair) for pair in zip(self.labels, other.labels)]
        codes, firsts = _joint_codes([pd.factorize(values)[0] for values in labels])
        sums = np.zeros((len(self.sums), len(firsts)))
        sums[:, : self.sums.shape[1]] = self.sums
        sums[:, codes[self.sums.shape[1] :]] += other.sums
        merged = ClusterSums([values[firsts] for values in labels], sums)
        if self.grams is not None and other.grams is not None and len(firsts) <= FEW_UNITS:
            merged.grams = np.zeros((len(firsts), *self.grams.shape[1:]))
            merged.grams[: len(self.grams)] = self.grams
            merged.grams[codes[len(self.grams) :]] += other.grams
        return merged


def cluster_sums(problem: Problem, scores: Scores, se: str) -> list[ClusterSums]:
    """For each cluster column, and with two, for their intersections too."""
    names = problem.options.roles.cluster
    with_grams = problem.matrix is None and se != "CR1" and len(problem.spec.names) <= _NARROW
    tables = problem.scan(partial(_sums, scores, names, with_grams), _merge_all)
    for name, table in zip(names, tables):
        check_types(f"cluster={name!r}", table.labels[0])
        if len(table.counts) < 2:
            raise FormulaRegError(
                f"cluster={name!r} has one value. Clustered errors need many clusters."
            )
    return list(tables)


def check_size(values: float, remedy: str = "") -> None:
    if values > MOST_VALUES:
        raise FormulaRegError(
            f"cluster= needs a table of {values:,.0f} values for this many clusters and columns, "
            f"and the limit is {MOST_VALUES:,}. Move large factors to absorb={remedy}."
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
    root = scores.whitener.root
    check_size(len(labels[-1][0]) * len(root))
    totals = [np.zeros((len(root) + 2, len(keys[0]))) for keys in labels]
    for span, block, multipliers in scores.blocks(matrix):
        shares = scores.shares(scores.whitener.prepare(block), matrix, span)
        for total, groups in zip(totals, codes):
            places = groups[span].astype(np.intp)
            add_by_group(total[:-2], places, block, multipliers)
            np.add.at(total[-2], places, shares)
    for total, (_, levels) in zip(totals, groupings):
        total[-1] = levels.counts
    sums = [np.vstack([root.T @ total[:-2], total[-2:]]) for total in totals]
    tables = list(map(ClusterSums, labels, sums))
    for name, table in zip(names, tables):
        if with_grams and len(table.counts) <= FEW_UNITS:
            reader, large = RowReader(scores, root, name), np.full(len(table.counts), np.inf)
            table.grams = reader.gather(table.labels[0], large, matrix, sample).grams
    return tables


def _merge_all(first: list[ClusterSums], second: list[ClusterSums]) -> list[ClusterSums]:
    return list(map(ClusterSums.merge, first, second))
