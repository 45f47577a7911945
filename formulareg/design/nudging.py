"""The rows moved a little way along one number, for slopes through any transform."""

import math
from dataclasses import replace

import numpy as np

from formulareg.arrays import Floats
from formulareg.data.columns import Column
from formulareg.design.newdata import evaluate_new
from formulareg.design.sample import Sample
from formulareg.design.spec import Spec
from formulareg.errors import FormulaRegError
from formulareg.formula.expression import Expression
from formulareg.formula.moments import Moments

STEP = 1e-4  # in standard deviations
_SMOOTH = 0.01  # the most that the slopes on each side differ, as a share of their sum


def moving(spec: Spec, name: str) -> list[Expression]:
    """The numeric terms that follow a variable. One with levels has no slope."""
    return [
        e
        for e in spec.recipe.predictors
        if e.name not in spec.levels
        and (e.name == name or (e.rowwise and name in e.program.columns))
    ]


def reach(moments: Moments) -> float:
    """How far to move. Near zero a logarithm bends fast. A power of two adds no rounding."""
    size = moments.sd(0) if moments.low <= 0 else min(moments.low, moments.sd(0))
    return float(2.0 ** math.floor(math.log2(STEP * max(size, STEP * moments.sd(0)))))


def nudged(spec: Spec, sample: Sample, name: str, moments: Moments) -> list[Sample]:
    """The sample at `reach` below, and above. Each term moves along its own tangent."""
    pairs = {}
    for e in moving(spec, name):
        here = sample.values.get(e.name) or e.evaluate(sample.chunk)
        is_itself = name in (e.name, e.program.column)
        pairs[e.name] = here, 1.0 if is_itself else _slopes(e, here, sample, name, moments)
    found = []
    for distance in (-reach(moments), reach(moments)):
        moved = {n: Column(c.kind, c.values + distance * s) for n, (c, s) in pairs.items()}
        own = evaluate_new(spec, sample.chunk, sample.values | moved, sample.gone)
        found.append(replace(own, weights=sample.weights))
    return found


def _slopes(e: Expression, here: Column, sample: Sample, name: str, moments: Moments) -> Floats:
    """At a jump or a corner, the gentler side counts."""
    column, sd = sample.chunk.columns[name], moments.sd(0)
    steps = STEP * (sd if moments.low <= 0 else column.values.clip(STEP**2 * sd, sd))
    if column.is_typed and (np.nan_to_num(column.values) % 1 == 0).all():
        steps = 1.0  # .dt.days sees no move of less than a day
    sides = []
    for values in (column.values - steps, column.values + steps):
        moved = sample.chunk.columns | {name: Column(column.kind, values, column.missing)}
        there = e.evaluate(replace(sample.chunk, columns=moved))
        sides.append((there.floats() - here.floats()).T / (values - column.values))
    below, above = sides
    if (is_lost := sample.used(~np.isfinite(np.atleast_2d(below + above)).all(axis=0))).any():
        raise FormulaRegError(
            f"{e.name} has no slope in {sample.name_rows(is_lost)}, where {name} is at the edge of "
            f"its domain. Compare two values, with at={{{name!r}: [a, b]}}.",
            options=["at"],
        )
    gentler = np.where(below * above > 0, np.where(abs(below) < abs(above), below, above), 0.0)
    is_smooth = abs(above - below) <= _SMOOTH * abs(above + below)
    return np.asarray(np.where(is_smooth, (below + above) / 2, gentler).T)
