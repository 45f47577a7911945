"""Clustered covariance: CR1 on one column or two, and the jackknife CR3."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints
from formulareg.design.limits import MAX_DENSE_VALUES
from formulareg.design.matrix import Matrix
from formulareg.design.sample import Sample
from formulareg.design.text_checks import check_types
from formulareg.errors import FormulaRegError, listing, warn
from formulareg.inference.scores import Scores, small_sample_factor
from formulareg.linalg.blocks import add_by_group
from formulareg.models.absorbed import effect_codes
from formulareg.models.fitted import Covariance, Estimate
from formulareg.models.problem import Problem
from formulareg.models.solution import Solution


def clustered(
    problem: Problem, solution: Solution, estimate: Estimate, scores: Scores, se: str, scale: float
) -> Covariance:
    """`scale` is the covariance's scale before the small-sample factor."""
    names = problem.options.roles.cluster
    if se == "CR3":
        labels, steps = _cluster_deletions(problem, scores)
        every, meat = [labels], steps.T @ steps
    else:
        tables = problem.scan(partial(_cluster_sums, scores, names, False), _merge_all)
        every = [table.labels[0] for table in tables[: len(names)]]
        meat = np.sum([sign * (t.sums @ t.sums.T) for sign, t in zip((1, 1, -1), tables)], axis=0)
    for name, labels in zip(names, every):
        check_types(f"cluster={name!r}", labels)
        if len(labels) < 2:
            raise FormulaRegError(
                f"cluster={name!r} has one value. Clustered errors need many clusters."
            )
    fewest = min(map(len, every))
    spare = problem.nobs - _clustered_parameters(problem, solution) if se == "CR1" else math.nan
    scale *= small_sample_factor(se, problem.nobs, spare, fewest)
    if len(names) == 2:
        meat = _without_negative_variances(meat, estimate.natural_root[bool(problem.absorption) :])
    by = " and ".join(f"{name} ({len(labels):,})" for name, labels in zip(names, every))
    return Covariance(f"clustered ({se}) by {by}", scale, meat, fewest - 1)


@dataclass
class _ByCluster:
    """Sums with one column for each cluster, which merge by label across chunks."""

    labels: list[np.ndarray]  # one array for each clustering column
    sums: Floats

    def merge(self, other: "_ByCluster") -> "_ByCluster":
        labels = [np.concatenate(pair) for pair in zip(self.labels, other.labels)]
        codes, firsts = _joint_codes([pd.factorize(values)[0] for values in labels])
        sums = np.zeros((len(self.sums), len(firsts)))
        sums[:, : self.sums.shape[1]] = self.sums
        sums[:, codes[self.sums.shape[1] :]] += other.sums
        return _ByCluster([values[firsts] for values in labels], sums)


def _joint_codes(codes: list[Ints]) -> tuple[Ints, Ints]:
    """Codes for the combinations, in order of appearance, and a row that holds each."""
    joint = codes[0]
    if len(codes) > 1:
        joint = pd.factorize(codes[0].astype(np.int64) * (int(codes[1].max()) + 1) + codes[1])[0]
    rows = np.empty(int(joint.max()) + 1, np.intp)
    rows[joint] = np.arange(len(joint))
    return joint, rows


def _check_table(values: int) -> None:
    if values > MAX_DENSE_VALUES // 4:
        raise FormulaRegError(
            f"cluster= needs a table of {values:,} values for this many clusters and columns, and "
            f"the limit is {MAX_DENSE_VALUES // 4:,}. Move large factors to absorb=, or use CR1."
        )


def _cluster_sums(
    scores: Scores, names: tuple[str, ...], with_grams: bool, matrix: Matrix, sample: Sample
) -> list[_ByCluster]:
    groupings = [sample.grouping(name) for name in names]
    codes = [found for found, _ in groupings]
    labels = [[levels.values] for _, levels in groupings]
    if len(names) == 2:
        joint, rows = _joint_codes(codes)
        labels.append([levels.values[found[rows]] for found, levels in groupings])
        codes.append(joint)
    root = scores.whitener.root
    _check_table(len(labels[-1][0]) * len(root) ** (1 + with_grams))
    totals = [np.zeros((len(root), len(keys[0]))) for keys in labels]
    for span, block, multipliers in scores.blocks(matrix):
        for total, groups in zip(totals, codes):
            add_by_group(total, groups[span].astype(np.intp), block, multipliers)
    totals = [root.T @ total for total in totals]
    if with_grams:
        totals[0] = np.vstack([totals[0], _grams(root, codes[0], matrix)])
    return list(map(_ByCluster, labels, totals))


def _grams(root: Floats, codes: Ints, matrix: Matrix) -> Floats:
    """Each cluster's part of the whitened XᵀWX, flattened into a column."""
    rows = matrix.dense('se="CR3"', root)
    if matrix.rows.weights is not None:
        rows *= np.sqrt(matrix.rows.weights)[:, None]
    parts = np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    return np.array([(part.T @ part).ravel() for part in parts]).T


def _merge_all(first: list[_ByCluster], second: list[_ByCluster]) -> list[_ByCluster]:
    return list(map(_ByCluster.merge, first, second))


def _cluster_deletions(problem: Problem, scores: Scores) -> tuple[np.ndarray, Floats]:
    """The first cluster column's labels, and the whitened change from leaving out each cluster."""
    name, size = problem.options.roles.cluster[0], scores.whitener.root.shape[1]
    if problem.absorption is not None:
        _check_nested(problem, name)
    (table,) = problem.scan(partial(_cluster_sums, scores, (name,), True), _merge_all)
    sums, grams = table.sums[:size].T, table.sums[size:].T.reshape(-1, size, size)
    # A direction that one cluster alone determines cannot be estimated without it, and stays put.
    values, vectors = np.linalg.eigh(np.eye(size) - grams)
    if lost := int((values[:, 0] <= scores.least_slack).sum()):
        warn(
            f"CR3 leaves out each cluster in turn, and without {lost:,} of them some coefficient "
            "cannot be estimated, so its error is too small. That happens when a column is "
            "non-zero in one cluster only, or has a gross outlier."
        )
    steps = np.einsum("gij,gi->gj", vectors, sums) / np.where(
        values > scores.least_slack, values, np.inf
    )
    return table.labels[0], -np.einsum("gij,gj->gi", vectors, steps)


def _check_nested(problem: Problem, cluster: str) -> None:
    from formulareg.linalg.panel import is_nested

    sample, absorb = problem.dataset.whole("absorb="), problem.options.roles.absorb
    outer = sample.grouping(cluster)[0].astype(np.intp)
    crossing = [n for n in absorb if not is_nested(sample.grouping(n)[0].astype(np.intp), outer)]
    if crossing:
        raise FormulaRegError(
            'leaving out a cluster (se="CR3") needs absorbed effects that lie within clusters, '
            f'and {listing(crossing)} does not. Put it in the formula as C(...), or use se="CR1".'
        )


def _clustered_parameters(problem: Problem, solution: Solution) -> float:
    if problem.absorption is None:
        return solution.df
    from formulareg.linalg.panel import cluster_parameter_count

    sample = problem.dataset.whole("absorb=")
    clusters = [sample.grouping(name)[0] for name in problem.options.roles.cluster]
    return (
        solution.df - 1 + cluster_parameter_count(effect_codes(problem.dataset, sample), clusters)
    )


def _without_negative_variances(meat: Floats, root: Floats) -> Floats:
    if not (np.einsum("ij,ij->i", root @ meat, root) < 0).any():
        return meat
    warn(
        "two-way clustering gave a negative variance, so the covariance's negative eigenvalues "
        "were set to zero. One of the two columns may have too few clusters: consider clustering "
        "on one."
    )
    values, vectors = np.linalg.eigh(meat)
    return vectors * np.maximum(values, 0.0) @ vectors.T
