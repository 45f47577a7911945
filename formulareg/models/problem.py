"""A formula and data, reduced to the summary that every estimator and solver works from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from formulareg.arrays import Floats, row_norms
from formulareg.design.dataset import Dataset, layout_of, make_spec, no_rows, recoded
from formulareg.design.expansion import Expansion
from formulareg.design.learning import is_rowwise, may_use_other_rows, needs_all_rows
from formulareg.design.matrix import Matrix
from formulareg.design.recipe import columns_of
from formulareg.design.rows import Rows, make_rows
from formulareg.design.sample import Dropped, Sample, draw
from formulareg.design.spec import Spec
from formulareg.design.variables import Variable, describe
from formulareg.errors import FormulaRegError, counted
from formulareg.linalg.summary import NOISE, Columns, Summary, summarise
from formulareg.models import absorbed, census
from formulareg.models.options import NeweyWest, Options

_GLIMPSE_ROWS = 1_000


@dataclass
class Problem:
    """The working columns are the design's, less any absorbed effects.

    With more columns than rows they are a basis of the row space instead, and `embedding` takes
    their coefficients to the design's. `shift` and `y_shift` are the design's provisional means.
    """

    dataset: Dataset
    spec: Spec
    options: Options
    nobs: int
    dropped: Dropped
    log_weights: float
    raw_shift: Floats
    summary: Summary
    matrix: Matrix | None = None  # of the working columns, for data in memory
    absorption: absorbed.Absorption | None = None
    embedding: Floats | None = None
    embedding_scales: Floats = field(
        default_factory=partial(np.empty, 0)
    )  # the root of D's diagonal
    census: "census.Census | None" = None

    @cached_property
    def shift(self) -> Floats:
        return self.spec.expansion.from_dense(self.raw_shift)

    @property
    def y_shift(self) -> float:
        return float(self.raw_shift[-1])

    def embed(self, working: Floats) -> Floats:
        return working if self.embedding is None else self.embedding @ working

    def whole(self, purpose: str) -> tuple[Matrix, Sample]:
        sample = self.dataset.whole(purpose)
        assert self.matrix is not None
        return self.matrix, sample

    def scan(self, task: Callable[[Matrix, Sample], Any], merge: Callable[[Any, Any], Any]) -> Any:
        """One pass over the working columns."""
        if self.matrix is not None:
            return task(*self.whole(""))
        return self.dataset.reduce(partial(_on_sample, self.spec, self.raw_shift, task), merge)

    @cached_property
    def variables(self) -> Mapping[str, Variable]:
        if self.census is not None:
            return self.census.variables
        return describe(self.dataset.recipe, self.dataset.whole(""))

    @cached_property
    def glimpse(self) -> Mapping[str, Variable]:
        """The variables on a few of the rows: their kinds, and a range within the true one."""
        sample = self.dataset.sample
        if sample is None or sample.count <= _GLIMPSE_ROWS:
            return self.variables
        few = np.arange(0, sample.count, sample.count // _GLIMPSE_ROWS)
        rows = few if sample.positions is None else sample.positions[few]
        return describe(self.dataset.recipe, replace(sample, positions=rows))

    @cached_property
    def visible(self) -> tuple[Matrix, Sample]:
        """The rows that a plot can show: all of them, or a stream's random sample."""
        if self.census is None:
            return self.whole("")
        if self.census.preview is None:
            self.dataset.whole("a plot or check")
        assert self.census.preview is not None
        sample = recoded(draw(self.dataset.recipe, self.census.preview.chunk()), self.spec)
        return design_matrix(self.spec, sample, self.raw_shift), sample

    @cached_property
    def factor(self) -> Floats:
        """R in X = Q·R, for the design's shifted columns."""
        factor = self.summary.fit.factor
        if self.embedding is None:
            return factor
        return factor @ (
            self.embedding.T * np.where(self.embedding_scales > 0, self.embedding_scales, 1.0) ** 2
        )

    @cached_property
    def ones(self) -> Floats:
        """The constant column at unit length, as far as Q spans it."""
        summary = self.summary
        return summary.sums @ summary.fit.root / math.sqrt(summary.total_weight)

    @cached_property
    def has_constant(self) -> bool:
        """Whether the columns can make a constant, as `0 + group` can with no intercept."""
        if self.spec.recipe.intercept or self.ones @ self.ones < 1 - 1e-6:
            return self.spec.recipe.intercept
        if self.embedding is not None:
            return False  # so many columns can make anything
        recipe_for_one = self.summary.fit.root @ self.ones * math.sqrt(self.summary.total_weight)
        return bool(np.abs(self.visible[0].times(recipe_for_one) - 1).max() < 1e-9)

    def centred(self, values: Floats) -> Floats:
        """Coordinates on Q, less their part along the constant if the model has one."""
        if self.spec.recipe.intercept and self.embedding is None:
            return values[1:]
        if not self.has_constant:
            return values
        return values - np.multiply.outer(self.ones, self.ones @ values)

    @cached_property
    def spreads(self) -> Floats:
        """Each column's weighted standard deviation, with n as the divisor."""
        length = math.sqrt(self.summary.total_weight)
        means = self.ones @ self.factor / length
        spreads = row_norms(self.centred(self.factor).T) / length
        if not self.has_constant:
            sines = 1 - np.nan_to_num(means / spreads) ** 2
            spreads *= np.sqrt(np.where(sines > 1e-13, sines, 0.0))
        return np.where(spreads > NOISE * np.abs(means + self.shift), spreads, 0.0)

    @cached_property
    def design_penalty_scales(self) -> Floats:
        """The root of D's diagonal."""
        if self.embedding is not None:
            return self.embedding_scales
        ridge, ones = self.options.ridge, np.ones(len(self.shift))
        return _penalty_scales(
            self.options, self.spec, self.spreads if ridge and ridge.standardize else ones
        )

    @cached_property
    def penalty_scales(self) -> Floats:
        """The same for the working columns. A basis of the row space has D built into it."""
        if self.embedding is None:
            return self.design_penalty_scales
        return np.append(self.embedding_scales[:1] > 0, np.ones(self.embedding.shape[1] - 1))

    @cached_property
    def time_kinds(self) -> dict[str, str]:
        """Which inputs are dates or durations, and so are measured in days."""
        sample = self.dataset.sample
        known: Mapping[str, Any] = self.variables if sample is None else sample.chunk.columns
        expressions = [
            e
            for e in self.spec.recipe.expressions()
            if e.name not in self.spec.levels and ".dt." not in e.name
        ]
        names = columns_of(expressions)
        return {
            name: known[name].kind for name in names if known[name].kind in ("date", "duration")
        }


def design_matrix(spec: Spec, sample: Sample, raw_shift: Floats) -> Matrix:
    return Matrix(make_rows(spec.layout, sample, spec.sizes), spec.expansion, raw_shift)


def _on_sample(spec: Spec, shift: Floats, task: Callable[..., Any], sample: Sample) -> Any:
    if not sample.count:
        return None
    sample = recoded(sample, spec)
    return task(design_matrix(spec, sample, shift), sample)


def _matrix_only(task: Callable[[Matrix], Any], matrix: Matrix, sample: Sample) -> Any:
    return task(matrix)


def _penalty_scales(options: Options, spec: Spec, spreads: Floats) -> Floats:
    ridge = options.ridge
    standardize = ridge is not None and ridge.standardize
    scales = np.where(spreads > 0, spreads, 1.0) if standardize else np.ones(len(spreads))
    if spec.recipe.intercept:
        scales[0] = ridge is not None and ridge.penalize_intercept
    return scales


def prepare(dataset: Dataset, options: Options) -> Problem:
    """Freeze the design and summarise the rows."""
    # Shifting the columns changes only the intercept, which must then be free to follow.
    centre = dataset.recipe.intercept and not (options.ridge and options.ridge.penalize_intercept)
    if dataset.sample is None:
        return _prepare_stream(dataset, options, centre)
    if options.roles.absorb:
        dataset = absorbed.without_singletons(dataset)
    recipe, sample = dataset.recipe, dataset.whole("")
    if not sample.count:
        raise no_rows(sample.dropped)
    spec = make_spec(recipe, layout_of(recipe, sample), sample.levels, sample.chunk)
    _check_enough_rows(spec, sample.count, sample.dropped, options)
    rows = make_rows(spec.layout, sample, spec.sizes)
    raw_shift = rows.provisional_means(centre)
    matrix = Matrix(rows, spec.expansion, raw_shift)
    single, noise, absorption, embedding = (
        census.single_columns(spec.layout, sample),
        None,
        None,
        None,
    )
    scales = np.empty(0)
    if options.roles.absorb:
        within, noise, absorption = absorbed.absorb(dataset, matrix)
        matrix, single = _of_columns(within, sample, True), None
    if len(spec.names) > sample.count and options.penalty is None:
        matrix, embedding, scales = _row_space(matrix, sample, spec, options, centre)
        single = noise = None
    as_designed = absorption is None and embedding is None
    products = spec.layout.products(spec.sizes) if as_designed else np.arange(matrix.rows.size)
    columns = Columns(matrix.expansion, matrix.shift, products, sample.count, single, noise)
    summary = summarise(lambda task, merge: task(matrix), columns)
    log_weights = census.log_weights(sample)
    return Problem(
        dataset,
        spec,
        options,
        sample.count,
        sample.dropped,
        log_weights,
        raw_shift,
        summary,
        matrix,
        absorption,
        embedding,
        scales,
    )


def _of_columns(columns: Floats, sample: Sample, intercept: bool) -> Matrix:
    """A matrix of these columns, the last of which is the response. They need no shift."""
    rows = Rows.of_columns(list(columns), sample.weights)
    picks = np.arange(0 if intercept else 1, len(columns))
    return Matrix(rows, Expansion((rows.size, len(picks)), picks), np.zeros(rows.size))


def _row_space(
    matrix: Matrix, sample: Sample, spec: Spec, options: Options, centre: bool
) -> tuple[Matrix, Floats, Floats]:
    """Ridge coefficients lie in the span of the rows, which has at most n dimensions."""
    design, free = matrix.dense("ridge with more columns than rows"), int(centre)
    means = np.average(design, axis=0, weights=sample.weights)
    spreads = np.sqrt(np.average((design - means) ** 2, axis=0, weights=sample.weights))
    spreads[np.ptp(design, axis=0) == 0] = 0.0
    scales = _penalty_scales(options, spec, spreads)[free:]
    scaled = design[:, free:] / scales
    order = np.argsort(-row_norms(scaled.T))  # longest first keeps short columns accurate
    # A basis taken from the rows themselves would spell out the first one in a saved model.
    roots = np.ones(len(scaled)) if sample.weights is None else np.sqrt(sample.weights)
    mixing, mixed = np.linalg.qr(scaled[:, order] * roots[:, None])
    directions, triangle = np.linalg.qr(mixed.T)
    triangle = triangle @ mixing.T / roots
    embedding = np.eye(design.shape[1], free + len(triangle))
    embedding[free + order, free:] = directions / scales[order, None]
    working = _of_columns(np.vstack([triangle, matrix.response()]), sample, centre)
    return working, embedding, np.append(np.zeros(free), scales)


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
    pilot, counts = census.take_census(dataset, centre)
    assert counts.preview is not None
    counts.preview = counts.preview.trimmed()
    # A function that looks at other rows can pass for row by row within one uniform chunk.
    for expression in filter(may_use_other_rows, dataset.recipe.expressions()):
        if not is_rowwise(expression, counts.preview.chunk()):
            raise needs_all_rows(expression)
    spec = make_spec(dataset.recipe, pilot.layout, counts.levels, None)
    _check_enough_rows(spec, counts.count, counts.dropped, options)

    def scan(task: Callable[[Matrix], Any], merge: Callable[[Any, Any], Any]) -> Any:
        on_sample = partial(_on_sample, spec, pilot.shift, partial(_matrix_only, task))
        return dataset.reduce(on_sample, merge)

    products = spec.layout.products(spec.sizes)
    columns = Columns(spec.expansion, pilot.shift, products, counts.count, pilot.single)
    summary, counts.raw = summarise(scan, columns, counts.raw), None
    return Problem(
        dataset,
        spec,
        options,
        counts.count,
        counts.dropped,
        counts.log_weights,
        pilot.shift,
        summary,
        census=counts,
    )


def _check_enough_rows(spec: Spec, count: int, dropped: Dropped, options: Options) -> None:
    if len(spec.names) <= count or options.ridge:
        return
    raise FormulaRegError(
        f"the design has {len(spec.names):,} columns but only {counted(count, 'row')}"
        + (f", with {dropped}" if dropped.count else "")
        + ", so no single fit is best.\n"
        'Use fewer terms, or shrink the coefficients with ridge="cv".'
    )
