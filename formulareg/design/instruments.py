"""A model's own columns and its instruments', summed and absorbed together in one pass."""

from dataclasses import replace

import numpy as np

from formulareg.arrays import Ints
from formulareg.design.absorbed import without_singletons
from formulareg.design.dataset import Dataset
from formulareg.design.layout import make_layout
from formulareg.design.model_data import ModelData, design_matrix
from formulareg.design.preparing import prepare
from formulareg.design.spec import Spec
from formulareg.errors import FormulaRegError
from formulareg.numerics.expansion import Expansion
from formulareg.numerics.factorise import Factorisation
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.sums import Sums

INSTRUMENTS = "instruments"  # the part of a recipe that holds them


def with_instruments(dataset: Dataset) -> ModelData:
    """The model's columns come first in the joint design, so its sums are the leading block."""
    if dataset.recipe.roles.absorb:
        dataset = without_singletons(dataset)
    joint, recipe = prepare(_joined(dataset)), dataset.recipe
    widths = tuple(joint.spec.layout.widths[name] for name in recipe.factors)
    recipe = replace(recipe, implied=joint.spec.recipe.implied)
    layout = make_layout(
        recipe.terms, recipe.intercept, tuple(recipe.factors), widths, recipe.implied
    )
    if zones := joint.spec.layout.zones:
        layout, recipe = replace(layout, zones=zones), recipe.with_zones(zones)
    spec = Spec(recipe, layout, {n: v for n, v in joint.spec.levels.items() if n in recipe.factors})
    if spec.names != joint.spec.names[: (count := len(spec.names))]:
        raise FormulaRegError(
            "an instrument is a factor that one of the model's interactions already holds. Put it "
            "in the formula, and choose another instrument.",
            options=["instruments"],
        )
    shift = spec.expansion.as_dense(joint.shift[:count], layout.response, joint.y_shift)
    matrix, absorption = joint.matrix, joint.absorption
    if matrix is not None and absorption is not None:
        dense, picks = matrix.rows.dense, np.r_[: count - 1, -1]
        rows = replace(matrix.rows, dense=dense[:count] + dense[-1:], size=count + 1)
        matrix = Matrix(rows, Expansion((count + 1, count), np.arange(count)), np.zeros(count + 1))
        parts = [own[picks] for own in absorption.of_columns]
        means, sizes = absorption.means[picks], absorption.sizes[:count]
        absorption = replace(absorption, means=means, sizes=sizes, of_columns=parts)
    elif matrix is not None:
        matrix = design_matrix(spec, dataset.whole(), shift)
    own = replace(joint, dataset=dataset, spec=spec, sums=_leading(joint.sums, count), joint=joint)
    return replace(own, raw_shift=shift, matrix=matrix, absorption=absorption)


def _joined(dataset: Dataset) -> Dataset:
    recipe, sample = dataset.recipe, dataset.sample
    part, known = recipe.parts[INSTRUMENTS], set(map(frozenset, recipe.terms))
    terms = (*recipe.terms, *(term for term in part.terms if frozenset(term) not in known))
    recipe = replace(recipe, factors={**recipe.factors, **part.factors}, terms=terms, parts={})
    recipe = replace(recipe, shifts={**recipe.shifts, **part.shifts})
    if sample is not None and sample.count:
        own = sample.parts[INSTRUMENTS]
        both = {name: getattr(sample, name) | getattr(own, name) for name in ("codes", "levels")}
        sample = replace(sample, values=sample.values | own.values, parts={}, **both)
    return replace(dataset, recipe=recipe, sample=sample)


def reduced_form(data: ModelData, endogenous: Ints) -> Dataset:
    """The response on the exogenous terms and the instruments."""
    assert data.joint is not None
    dataset, columns = data.joint.dataset, data.joint.spec.term_columns()
    terms = tuple(term for term, own in columns.items() if not np.isin(own, endogenous).any())
    used = {name for term in terms for name in term}
    factors = {name: e for name, e in dataset.recipe.factors.items() if name in used}
    recipe = replace(dataset.recipe, terms=terms, factors=factors)
    return dataset.under(recipe) if dataset.sample else replace(dataset, recipe=recipe)


def _leading(sums: Sums, count: int) -> Sums:
    qr = sums.qr
    is_own = qr.aliased < count
    rank = count - int(is_own.sum())
    root, target, rest = qr.root[:count, :rank], qr.target[:rank], qr.target[rank:]
    own = Factorisation(
        qr.factor[:rank, :count],
        root,
        target,
        qr.rss + float(rest @ rest),
        root @ target,
        qr.aliased[is_own],
        qr.null[:count, is_own],
        qr.amplification,
    )
    return replace(sums, qr=own, shift=sums.shift[:count], columns=sums.columns[:count], gram=None)
