"""From a dataset to a problem: freeze the design, choose the working columns, sum the rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.design import absorbed, first_pass
from formulareg.design.dataset import Dataset, no_rows
from formulareg.design.freezing import layout_of, make_spec
from formulareg.design.model_data import Problem, on_sample
from formulareg.design.raw_columns import make_rows
from formulareg.design.sample import Dropped, Sample
from formulareg.design.spec import Spec
from formulareg.errors import FormulaRegError, counted
from formulareg.estimators.least_squares.row_space import row_space
from formulareg.estimators.options import NeweyWest, Options
from formulareg.numerics.expansion import Expansion
from formulareg.numerics.in_memory import summarise_matrix
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.rows import Rows
from formulareg.numerics.sums import Columns, summarise


def prepare(dataset: Dataset, options: Options) -> Problem:
    # Shifting the columns changes only the intercept, which must then be free to follow.
    centre = dataset.recipe.intercept and not (options.ridge and options.ridge.penalize_intercept)
    if dataset.sample is None:
        return _prepare_stream(dataset, options, centre)
    if options.roles.absorb:
        dataset = absorbed.without_singletons(dataset)
    recipe, sample = dataset.recipe, dataset.whole()
    if not sample.count:
        raise no_rows(sample.dropped)
    spec = make_spec(recipe, layout_of(recipe, sample), sample.levels, sample.chunk)
    _check_enough_rows(spec, sample.count, sample.dropped, options)
    rows = make_rows(spec.layout, sample, spec.sizes)
    shift = rows.provisional_means(centre)
    matrix = Matrix(rows, spec.expansion, shift)
    products, single = (
        spec.layout.products(spec.sizes),
        first_pass.single_columns(spec.layout, sample),
    )
    columns = Columns(spec.expansion, shift, products, sample.count, single)
    changes: dict[str, Any] = {}
    if options.roles.absorb:
        within, noise, stored, changes["absorption"] = absorbed.absorb(dataset, matrix)
        matrix, columns = _working(within, sample, True)
        if single is not None:
            single = np.append(spec.expansion.from_dense(single.astype(float)) > 0, False)
        columns = replace(columns, single=single, noise=noise, stored=stored)
    if len(spec.names) > sample.count and options.penalty is None:
        basis, changes["embedding"], changes["embedding_scales"] = row_space(
            matrix, spec, options, centre
        )
        matrix, columns = _working(basis, sample, centre)
    summary = summarise_matrix(matrix, columns)
    counted_rows = sample.count, sample.dropped, first_pass.log_weights(sample, dataset.counted)
    return Problem(dataset, spec, options, *counted_rows, shift, summary, matrix, **changes)


def _working(values: Floats, sample: Sample, intercept: bool) -> tuple[Matrix, Columns]:
    """Columns that stand in for the design's, with the response last. They need no shift."""
    rows = Rows.of_columns(list(values), sample.weights)
    picks = np.arange(0 if intercept else 1, len(values))
    expansion, shift = Expansion((rows.size, len(picks)), picks), np.zeros(rows.size)
    columns = Columns(expansion, shift, np.arange(rows.size), sample.count)
    return Matrix(rows, expansion, shift), columns


def _matrix_only(task: Callable[[Matrix], Any], matrix: Matrix, sample: Sample) -> Any:
    return task(matrix)


def _prepare_stream(dataset: Dataset, options: Options, centre: bool) -> Problem:
    for purpose, wanted in [
        ("absorb=", options.roles.absorb),
        (options.method, not options.is_least_squares),
        ("NeweyWest", isinstance(options.se, NeweyWest)),
        ('solver="sgd"', options.solver and options.solver.name == "sgd"),
        ("k-fold cross-validation", options.ridge and options.ridge.folds),
    ]:
        if wanted:
            dataset.whole(purpose)
    pilot, counts = first_pass.take_census(dataset, centre)
    assert counts.preview is not None
    counts.preview = counts.preview.trimmed()
    spec = make_spec(dataset.recipe, pilot.layout, counts.levels, None, counts.dropped)
    _check_enough_rows(spec, counts.count, counts.dropped, options)

    def scan(task: Callable[[Matrix], Any], merge: Callable[[Any, Any], Any]) -> Any:
        task_on_sample = partial(on_sample, spec, pilot.shift, partial(_matrix_only, task))
        return dataset.reduce(task_on_sample, merge)

    products = spec.layout.products(spec.sizes)
    columns = Columns(spec.expansion, pilot.shift, products, counts.count, pilot.single)
    summary, counts.raw = summarise(scan, columns, counts.raw), None
    counted_rows = counts.count, counts.dropped, counts.log_weights
    return Problem(dataset, spec, options, *counted_rows, pilot.shift, summary, census=counts)


def _check_enough_rows(spec: Spec, count: int, dropped: Dropped, options: Options) -> None:
    if len(spec.names) <= count or options.ridge:
        return
    raise FormulaRegError(
        f"the design has {len(spec.names):,} columns but only {counted(count, 'row')}"
        + (f", with {dropped}" if dropped.count else "")
        + ", so no single fit is best.\n"
        'Use fewer terms, or shrink the coefficients with ridge="cv".',
        options=["ridge"],
    )
