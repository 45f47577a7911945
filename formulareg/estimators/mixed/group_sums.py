"""One pass over the rows for all that random effects need: cross-products by group."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from formulareg.arrays import Floats, Ints, lies_within, row_norms
from formulareg.design.groups import (
    Design,
    Parts,
    effect_columns,
    effect_names,
    terms_by_group,
)
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample, group_codes
from formulareg.errors import FormulaRegError, counted, listing
from formulareg.estimators.mixed.elimination import EffectSums
from formulareg.estimators.mixed.structure import Basis
from formulareg.formula.grouping import RandomTerm
from formulareg.formula.text_checks import check_types
from formulareg.inference.covariance.cluster_sums import ClusterSums
from formulareg.numerics import stacks
from formulareg.numerics.coded import DesignBlock
from formulareg.numerics.matrix import Matrix
from formulareg.threads import share

MOST_EFFECTS, MOST_CROSSED, _MOST_VALUES = 20, 8_000, 250_000_000


@dataclass(frozen=True)
class GroupSums:
    """One grouping factor. Its Z is the effects' shifted columns times `basis`.

    In those units, an average group's ZᵀZ is the identity within each block of correlated effects.
    """

    name: str
    terms: tuple[RandomTerm, ...]
    names: list[str]
    labels: list[np.ndarray]
    counts: Floats
    basis: Floats
    to_natural: Floats  # from Z's effects to those of the columns as they were written
    blocks: Ints
    own: Floats  # the stack ZᵀZ
    fixed: Floats  # MᵀZ
    codes: Ints  # of the rows. A stream has none.

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.names), len(self.counts)


def sum_groups(data: ModelData, basis: Basis) -> tuple[list[GroupSums], int]:
    """In the order of their elimination, and how many are eliminated group by group."""
    by_group, sample = terms_by_group(data.roles.random), data.dataset.sample
    coded = {n: group_codes(sample, own[0].columns) for n, own in by_group.items() if sample}
    chain, rest = list(by_group), list[str]()
    if len(by_group) > 1:
        sizes = {name: len(effect_names(own, data.parts)) for name, own in by_group.items()}
        chain, rest = _elimination_order(sizes, {name: own[0] for name, own in coded.items()})
    return [_groups(data, basis, n, by_group[n], coded.get(n)) for n in chain + rest], len(chain)


def _groups(
    data: ModelData, basis: Basis, name: str, terms: Sequence[RandomTerm], coded: Any
) -> GroupSums:
    names = effect_names(terms, data.parts)
    _check_effects(name, terms, names, data.parts)
    parts = {n: Design(p.spec, p.raw_shift) for n, p in data.parts.items()}  # for workers
    task = partial(_chunk_sums, basis, tuple(terms), parts, data.dataset.counted, coded)
    table = data.scan(task, ClusterSums.merge)
    for column, labels in zip(terms[0].columns, table.labels):
        check_types(column, labels)
    if coded is None:
        order = pd.MultiIndex.from_arrays(table.labels).argsort()
        table = ClusterSums([own[order] for own in table.labels], table.sums[:, order])
    size, counts = len(names), table.sums[-1]
    _check_counts(name, names, counts)
    turn, to_natural, blocks = _coordinates(data, terms, len(counts))
    sums = table.sums[:-1].reshape(-1, size, len(counts))
    own, fixed = stacks.between(turn.T, sums[:size]), turn.T @ sums[size:]
    found = table.labels, counts, turn, to_natural, blocks, own, fixed.reshape(len(fixed), -1)
    return GroupSums(name, tuple(terms), names, *found, coded[0] if coded else np.empty(0, int))


def _chunk_sums(
    basis: Basis,
    terms: tuple[RandomTerm, ...],
    parts: Parts,
    is_counted: bool,
    coded: Any,
    matrix: Matrix,
    sample: Sample,
) -> ClusterSums:
    codes, labels = coded or group_codes(sample, terms[0].columns)
    columns, count = effect_columns(terms, parts, sample, shifted=True), len(labels[0])
    if count * len(columns) * (matrix.rows.size + len(columns)) > _MOST_VALUES:
        raise FormulaRegError(
            f"{terms[0].group} has {count:,} groups and the design {matrix.rows.size:,} columns, "
            f"which need more than the limit of {_MOST_VALUES:,} sums. Use fewer columns, or make "
            "a large factor a random effect."
        )
    from_raw, rows = basis.from_raw(matrix), matrix.rows

    def on_spans(spans: Sequence[slice]) -> Floats:
        total = np.zeros((rows.size + len(columns), len(columns), count))
        for span in spans:
            block, own = DesignBlock.coded(matrix, span), DesignBlock(columns[:, span])
            response, cell = matrix.response(span), codes[span]
            for place, column in enumerate(own.dense):
                weights = None if not column.strides[0] else column
                if rows.weights is not None:
                    weights = column * rows.weights[span]
                total[: len(columns), place] += own.sums_by(cell, count, weights)
                total[len(columns) :, place] += block.sums_by(cell, count, weights)
                values = response if weights is None else response * weights
                total[len(columns) + len(rows.dense) - 1, place] += np.bincount(cell, values, count)
        return total

    step = max(4 * count, 2**15)
    spans = [slice(start, start + step) for start in range(0, rows.count, step)]
    total = reduce(np.add, share(on_spans, spans, rows.count * len(rows.dense) * len(columns)))
    fixed = from_raw.T @ total[len(columns) :].reshape(rows.size, -1)
    counts = np.bincount(codes, sample.weights if is_counted else None, count)
    sums = total[: len(columns)].reshape(-1, count), fixed.reshape(-1, count), counts
    return ClusterSums(labels, np.vstack(sums))


def _coordinates(
    data: ModelData, terms: Sequence[RandomTerm], count: int
) -> tuple[Floats, Floats, Ints]:
    turns, naturals, blocks = [], [], list[int]()
    for term in terms:
        turn = natural = np.array([[math.sqrt(count / data.total_weight)]])
        if term.has_slopes:
            part = data.parts[term.name]
            turn = part.qr.root if term.is_correlated else part.shifted(np.eye(len(part.qr.root)))
            turn = turn * math.sqrt(count) / row_norms((part.qr.factor @ turn).T)
            natural = part.unshifted(turn)
            natural = natural if term.is_correlated else np.diag(natural.diagonal())
        turns.append(turn)
        naturals.append(natural)
        blocks += [len(blocks) + place * (not term.is_correlated) for place in range(len(turn))]
    if len(terms) == 1:  # block_diag is slow
        return turns[0], naturals[0], np.array(blocks)
    return block_diag(*turns), block_diag(*naturals), np.array(blocks)


def _check_effects(
    name: str, terms: Sequence[RandomTerm], names: list[str], parts: Mapping[str, ModelData]
) -> None:
    if len(names) > MOST_EFFECTS:
        raise FormulaRegError(
            f"each group of {name} has {len(names):,} random effects, and the limit is "
            f"{MOST_EFFECTS}. For an effect at each level of a factor f, write (1 | {name}:f)."
        )
    if twice := [own for place, own in enumerate(names) if own in names[:place]]:
        raise FormulaRegError(
            f"{name} has the random effect {twice[0]} twice. A term has an intercept unless it "
            f"starts with 0, as in (1 | {name}) + (0 + x | {name})."
        )
    for term in (term for term in terms if term.has_slopes):
        part = parts[term.name]
        if part.spec.recipe.offsets:
            raise FormulaRegError(f"{term.name} has an offset. Move it out of the brackets.")
        if aliased := [part.spec.names[column] for column in part.qr.aliased]:
            raise FormulaRegError(
                f"in {term.name}, {listing(aliased, 5, str)} adds nothing to the columns before "
                "it. Take it out."
            )


def _check_counts(name: str, names: list[str], counts: Floats) -> None:
    if len(counts) < 2:
        raise FormulaRegError(
            f"{name} has one group, so there is no variance between groups to estimate. Take its "
            "random effect out."
        )
    if counts.max() <= len(names):
        remedy = "Take it out." if len(names) == 1 else f"Use fewer, as in (1 | {name})."
        raise FormulaRegError(
            f"no group of {name} has more than {counted(int(counts.max()), 'row')}, so its "
            f"{counted(len(names), 'random effect')} cannot be told from the rows' own errors. "
            + remedy
        )


def _elimination_order(
    sizes: Mapping[str, int], codes: Mapping[str, Ints]
) -> tuple[list[str], list[str]]:
    """The largest factor and those that it is nested in; and the rest."""
    counts = {name: int(own.max()) + 1 for name, own in codes.items()}
    by_count = sorted(counts, key=lambda name: -counts[name])
    largest, splits = max(by_count, key=lambda name: counts[name] * sizes[name]), []
    for first in dict.fromkeys([by_count[0], largest]):
        chain, rest = [first], list[str]()
        for name in (name for name in by_count if name != first):
            (chain if lies_within(codes[chain[-1]], codes[name]) else rest).append(name)
        splits.append((sum(counts[name] * sizes[name] for name in rest), chain, rest))
    crossed, chain, rest = min(splits)
    if crossed > MOST_CROSSED:
        raise FormulaRegError(
            f"{listing(rest, 5, str)} crosses {chain[0]} with {crossed:,} random effects, and the "
            f"limit is {MOST_CROSSED:,}. If one lies within the other, write (1 | outer/inner). "
            "Otherwise use fewer levels, or absorb= without random effects.",
            options=["absorb"],
        )
    return chain, rest


def later_products(groups: Sequence[GroupSums], columns: Sequence[Floats]) -> Any:
    """The later factors' Zᵀ times all of Z, given each factor's rows of Zᵀ."""
    from scipy.sparse import csc_array

    places, start = list[Ints](), 0
    for own in groups:
        size, count = own.shape
        places += [start + count * effect + own.codes for effect in range(size)]
        start += size * count
    values, rows = np.vstack(columns), columns[0].shape[1]
    entries = values.T.ravel(), np.transpose(places).ravel(), np.arange(rows + 1) * len(values)
    effects = csc_array(entries, shape=(start, rows)).tocsr()
    return stacks.dense_if_quicker(effects[math.prod(groups[0].shape) :] @ effects.T)


def weighted_columns(data: ModelData, groups: Sequence[GroupSums]) -> list[Floats]:
    """Each factor's Zᵀ as effects × rows, times the roots of the weights."""
    sample = data.whole()[1]
    roots = 1.0 if sample.weights is None else np.sqrt(sample.weights)
    return [g.basis.T @ effect_columns(g.terms, data.parts, sample, True) * roots for g in groups]


def effect_sums(data: ModelData, groups: Sequence[GroupSums], nested: int) -> EffectSums:
    """`groups` are in the order of their elimination."""
    later, fixed = None, groups[0].fixed
    if len(groups) > 1:
        later = later_products(groups, weighted_columns(data, groups))
        fixed = np.hstack([own.fixed for own in groups])
    shapes = [own.shape for own in groups]
    return EffectSums(np.eye(len(fixed)), groups[0].own, fixed, later, shapes, nested)
