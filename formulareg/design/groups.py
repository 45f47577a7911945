"""The groups and visits that rows belong to, and the columns that random effects multiply."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints
from formulareg.design.model_data import ModelData, design_matrix
from formulareg.design.newdata import place_groups
from formulareg.design.sample import Sample
from formulareg.design.spec import Spec
from formulareg.formula.grouping import RandomTerm

_NUMBER = re.compile(r"(?:(?<![^\s(])-)?\d+(?:\.\d+)?")


class Design(NamedTuple):
    """All that it takes to make a formula's columns on any rows."""

    spec: Spec
    raw_shift: Floats


Parts = Mapping[str, ModelData | Design]


def terms_by_group(terms: Sequence[RandomTerm]) -> dict[str, list[RandomTerm]]:
    """(1 | a:b) and (0 + x | b:a) have the same groups, which go by the first spelling."""
    found: dict[frozenset[str], list[RandomTerm]] = {}
    for term in terms:
        found.setdefault(frozenset(term.columns), []).append(term)
    return {own[0].group: own for own in found.values()}


def find_groups(sample: Sample, columns: Sequence[str], labels: Sequence[np.ndarray]) -> Ints:
    """Each row's place among a fit's groups, or -1 for a new group."""
    rows, groups = np.zeros(sample.count, np.int64), np.zeros(len(labels[0]), np.int64)
    for name, own in zip(columns, labels):
        codes, known = pd.factorize(own)
        places = place_groups(name, sample, known)
        rows = np.where((rows < 0) | (places < 0), -1, rows * len(known) + places)
        groups = groups * len(known) + codes
    return np.asarray(pd.Index(groups).get_indexer(rows))


def effect_names(terms: Sequence[RandomTerm], parts: Parts) -> list[str]:
    names = (parts[term.name].spec.names if term.has_slopes else ["Intercept"] for term in terms)
    return [name for own in names for name in own]


def effect_columns(
    terms: Sequence[RandomTerm], parts: Parts, sample: Sample, shifted: bool
) -> Floats:
    """effects × rows. `shifted` columns are less their provisional means."""
    found = []
    for term in terms:
        if term.has_slopes:
            part = parts[term.name]
            matrix = design_matrix(part.spec, sample.parts[term.name], part.raw_shift * shifted)
            found.append(matrix.dense(term.name).T)
        else:
            found.append(np.broadcast_to(1.0, (1, sample.count)))
    return found[0] if len(found) == 1 else np.vstack(found)


def visit_order(sample: Sample, time: str) -> tuple[Ints, bool]:
    """The levels of `time` from first to last, and whether that order is certain.

    Text goes by the one number in each label, so "week 2" comes before "week 10".
    """
    levels, source = sample.grouping(time)[1], sample.chunk.columns[time].source
    labels, order = levels.values.tolist(), np.arange(len(levels.values))
    if not all(isinstance(label, str) for label in labels):
        return order, True
    is_ordered = source is not None and getattr(source.dtype, "ordered", False)
    if is_ordered or (levels.declared is not None and labels != sorted(labels)):
        return order, True
    if sample.chunk.columns[time].labels:  # in the order of their codes
        return order, True
    numbers = [_NUMBER.findall(label) for label in labels]
    wordings = {_NUMBER.sub("", label).casefold().strip() for label in labels}
    if len(wordings) > 1 or any(len(own) != 1 for own in numbers):
        return order, len(labels) == 2
    return np.argsort([float(own[0]) for own in numbers], kind="stable"), True
