"""From a dataset to `ModelData`: freeze the design, choose the working columns, sum the rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.design import absorbed
from formulareg.design.dataset import Dataset
from formulareg.design.first_pass import first_pass
from formulareg.design.freezing import make_spec
from formulareg.design.model_data import ModelData, design_matrix, on_sample
from formulareg.design.sample import Dropped, Sample
from formulareg.design.spec import Spec
from formulareg.errors import FormulaRegError, counted
from formulareg.numerics.expansion import Expansion
from formulareg.numerics.in_memory import summarise_matrix
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.rows import Rows
from formulareg.numerics.sums import Columns, summarise

# From a design with more columns than rows: fewer columns, their embedding and its scales.
Narrowing = Callable[[Matrix, Spec, bool], tuple[Floats, Floats, Floats]]


def prepare(
    dataset: Dataset,
    centre: bool = True,
    may_be_wide: bool = False,
    narrow: Narrowing | None = None,
) -> ModelData:
    """`centre` allows the columns to be shifted, for which the intercept must be free."""
    if dataset.recipe.roles.absorb:
        dataset = absorbed.with_implied_terms(absorbed.without_singletons(dataset))
    recipe, sample, centre = dataset.recipe, dataset.sample, centre and dataset.recipe.intercept
    pilot, found = first_pass(dataset, centre)
    chunk = None if sample is None else sample.chunk
    spec = make_spec(recipe, pilot.layout, found.levels, chunk, found.dropped)
    is_wide = len(spec.names) > found.count
    # One of many fits can have columns for levels that only the others hold.
    if is_wide and not may_be_wide and all(own.counts.all() for own in found.levels.values()):
        raise _too_few_rows(spec, found.count, found.dropped)
    products = spec.layout.products(spec.sizes)
    columns = Columns(spec.expansion, pilot.shift, products, found.count, found.single)
    held: dict[str, Any] = {}
    if sample is None:
        sums = summarise(partial(_scan, dataset, spec, pilot.shift), columns, found.raw)
        held = {"known_variables": found.variables}
        held["preview"] = None if dataset.parent else found.preview and found.preview.trimmed()
    else:
        matrix = design_matrix(spec, sample, pilot.shift)
        if recipe.roles.absorb:
            matrix, columns, held["absorption"] = _within(dataset, matrix, columns)
        if is_wide and narrow is not None:
            basis, held["embedding"], held["embedding_scales"] = narrow(matrix, spec, centre)
            matrix, columns = _working(basis, sample, centre)
        sums, held["matrix"] = summarise_matrix(matrix, columns), matrix
    parts = {name: prepare(dataset.part(name)) for name in recipe.parts}
    counts = found.count, found.dropped, found.log_weights
    return ModelData(dataset, spec, *counts, pilot.shift, sums, parts, **held)


def _within(
    dataset: Dataset, matrix: Matrix, columns: Columns
) -> tuple[Matrix, Columns, absorbed.Absorption]:
    """The columns less the absorbed effects."""
    within, noise, stored, absorption = absorbed.absorb(dataset, matrix)
    if (single := columns.single) is not None:
        single = np.append(matrix.expansion.from_dense(single.astype(float)) > 0, False)
    matrix, columns = _working(within, dataset.whole(), True)
    return matrix, replace(columns, single=single, noise=noise, stored=stored), absorption


def _working(values: Floats, sample: Sample, intercept: bool) -> tuple[Matrix, Columns]:
    """Columns that stand in for the design's, with the response last. They need no shift."""
    rows = Rows.of_columns(list(values), sample.weights)
    picks = np.arange(0 if intercept else 1, len(values))
    expansion, shift = Expansion((rows.size, len(picks)), picks), np.zeros(rows.size)
    columns = Columns(expansion, shift, np.arange(rows.size), sample.count)
    return Matrix(rows, expansion, shift), columns


def _scan(dataset: Dataset, spec: Spec, shift: Floats, task: Any, merge: Any) -> Any:
    return dataset.reduce(partial(on_sample, spec, {}, shift, partial(_matrix_only, task)), merge)


def _matrix_only(task: Callable[[Matrix], Any], matrix: Matrix, sample: Sample) -> Any:
    return task(matrix)


def _too_few_rows(spec: Spec, count: int, dropped: Dropped) -> FormulaRegError:
    return FormulaRegError(
        f"the design has {len(spec.names):,} columns but only {counted(count, 'row')}"
        + (f", with {dropped}" if dropped.count else "")
        + ", so no single fit is best.\n"
        'Use fewer terms, or shrink the coefficients with ridge="cv" or lasso="cv".',
        options=["ridge", "lasso"],
    )
