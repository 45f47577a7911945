"""Find out whether an expression means a labelled column's codes or its labels.

It is run on both readings. One wins if the other fails, or ignores a column that this one uses.
"""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from formulareg.data.columns import Column
from formulareg.data.frames import Chunk
from formulareg.data.labels import ValueLabels, spelt
from formulareg.errors import FormulaRegError, listing
from formulareg.formula import trials
from formulareg.formula.compiler import called_name
from formulareg.formula.expression import Expression
from formulareg.formula.names import as_code
from formulareg.formula.vocabulary import CONTRASTS

Learn = Callable[[Expression], Expression]

_MOST_MIXED = 3  # more columns are read all as codes or all as labels


class _Trial(NamedTuple):
    expression: Expression
    values: Column


def settled(expression: Expression, chunk: Chunk, learn: Learn, is_term: bool) -> Expression:
    """Choose the reading. If the expression only moves a factor's values, give it the levels."""
    chunk = expression.inputs(chunk)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A wrong reading's warnings would only confuse.
        found = (_read(expression, names, chunk, learn) for names in _choices(expression))
        readings = [reading for reading in found if reading is not None]
        if not readings:
            return expression  # the fit reports why it fails on the codes
        if not all(trials.same_values(readings[0].values, r.values) for r in readings[1:]):
            mattering = [
                _columns_that_matter(reading.expression, reading.values, chunk)
                for reading in readings
            ]
            readings = [
                r for r, own in zip(readings, mattering) if not any(own < f for f in mattering)
            ]
    first = readings[0]
    others = [r.values for r in readings[1:] if not trials.same_values(first.values, r.values)]
    # A saved model holds only the code, so plain code must mean the same without a trial.
    if first.expression.by_label and expression.program.plain:
        raise _ambiguous(expression)
    expression = replace(expression, by_label=first.expression.by_label)
    if not others:
        return expression
    for labels in expression.labels.values():
        if all(_are_labels_of(first.values, other, labels) for other in others):
            return _passing_on(expression, first.values, labels) if is_term else expression
    raise _ambiguous(expression)


def _choices(expression: Expression) -> list[tuple[str, ...]]:
    names = tuple(expression.labels)
    sizes = range(len(names) + 1) if len(names) <= _MOST_MIXED else (0, len(names))
    return [chosen for size in sizes for chosen in itertools.combinations(names, size)]


def _read(
    expression: Expression, by_label: tuple[str, ...], chunk: Chunk, learn: Learn
) -> _Trial | None:
    try:
        taught = replace(learn(replace(expression, by_label=by_label)), levels=None)
        return _Trial(taught, taught.run(chunk))
    except FormulaRegError:
        return None


def _columns_that_matter(expression: Expression, values: Column, chunk: Chunk) -> set[str]:
    """The labelled columns that the values depend on."""
    mattering, random = set(), np.random.default_rng(0)
    for name, labels in expression.labels.items():
        column = chunk.columns[name]
        gaps = np.isnan(column.values)
        drawn = random.choice(np.union1d(column.values[~gaps], list(labels.texts)), chunk.length)
        changed = {name: replace(column, values=np.where(gaps, np.nan, drawn))}
        other = replace(chunk, columns=chunk.columns | changed)
        if not trials.agrees(expression.run, other, values, np.arange(chunk.length)):
            mattering.add(name)
    return mattering


def _are_labels_of(codes: Column, named: Column, labels: ValueLabels) -> bool:
    """Whether one reading gave codes, and the other the labels of those same codes."""
    if named.levels is None or codes.values.ndim > 1:
        return False
    codes = codes.as_factor()
    assert codes.levels is not None
    if not all(isinstance(code, Real) for code in codes.levels.tolist()):
        return False

    def texts(column: Column) -> np.ndarray:
        assert column.levels is not None
        levels = column.levels.tolist()
        own = [labels.texts.get(v) or spelt(v) if isinstance(v, int | float) else v for v in levels]
        places = (
            column.values if column.missing is None else np.where(column.missing, -1, column.values)
        )
        return np.array([*own, None], dtype=object)[places]

    return np.array_equal(texts(codes), texts(named))


def _passing_on(expression: Expression, values: Column, labels: ValueLabels) -> Expression:
    """Values that are only moved, as by shift(), stay a factor unless they are inside I()."""
    program = expression.program
    if not program.is_factor and (called_name(program.tree) == "I" or not labels.complete):
        return expression
    factor = values.as_factor()
    assert factor.levels is not None
    codes = np.sort(factor.levels[np.unique(factor.values[factor.values >= 0])]).tolist()
    if not program.is_factor and (strays := [c for c in codes if c not in labels.texts]):
        raise FormulaRegError(
            f"{expression.name} could be a factor or a number: it mixes labelled values with "
            f"{listing(strays, show=spelt)}.\nWrite C({program.code}) for a factor. For a number, "
            f"use the codes in it: {_each(expression, 'float')}."
        )
    expression = replace(expression, levels=tuple(map(labels.level, codes)))
    if (naming := expression.level_labels) and naming.texts != labels.texts:
        raise _ambiguous(expression)
    return expression


def _each(expression: Expression, kind: str) -> str:
    return ", ".join(f"{as_code(name)}.astype({kind})" for name in expression.labels)


def _ambiguous(expression: Expression) -> FormulaRegError:
    return FormulaRegError(
        f"{expression.name} gives one result on the codes of {listing(expression.labels)} and "
        f"another on the labels.\nSay which you mean in it: {_each(expression, 'float')} for the "
        f"codes, or {_each(expression, 'str')} for the labels."
    )


def with_named_levels(expression: Expression, labels: ValueLabels) -> Expression:
    """C()'s settings may give levels by their codes, as they would if there were no labels."""
    levels = expression.levels and tuple(map(labels.level, expression.levels))
    contrast = expression.contrast
    if type(contrast) in (CONTRASTS["Treatment"], CONTRASTS["Sum"]):
        contrast = type(contrast)(**{k: _level(v, labels) for k, v in vars(contrast).items()})
    return replace(expression, levels=levels, contrast=contrast)


def _level(value: Any, labels: ValueLabels) -> Any:
    is_position = isinstance(value, int) and value <= 0 and value not in labels.texts
    return value if is_position else labels.level(value)
