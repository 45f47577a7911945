"""A formula and data, reduced to the summary that every estimator and solver works from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from formulareg.arrays import EPS, Floats, row_norms
from formulareg.design import absorbed
from formulareg.design.dataset import Dataset
from formulareg.design.first_pass import Census
from formulareg.design.freezing import recoded
from formulareg.design.raw_columns import make_rows
from formulareg.design.sample import Dropped, Sample, draw
from formulareg.design.spec import Spec
from formulareg.design.variables import Variable, describe
from formulareg.estimators.options import Options
from formulareg.formula.recipe import columns_of
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.sums import NOISE, Summary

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
    rows: int
    dropped: Dropped
    log_weights: float
    raw_shift: Floats
    summary: Summary
    matrix: Matrix | None = None  # of the working columns, for data in memory
    absorption: absorbed.Absorption | None = None
    embedding: Floats | None = None
    embedding_scales: Floats = field(default_factory=partial(np.empty, 0))  # the root of D
    census: Census | None = None

    @property
    def nobs(self) -> int:
        """The rows, or with Frequency weights the observations that they stand for."""
        is_counted = self.options.weighting == "frequency"
        return round(self.summary.total_weight) if is_counted else self.rows

    @cached_property
    def shift(self) -> Floats:
        return self.spec.expansion.from_dense(self.raw_shift)

    @property
    def y_shift(self) -> float:
        return float(self.raw_shift[-1])

    @property
    def least_slack(self) -> float:
        """How near 1 a leverage is taken to be 1. A gross outlier comes near, and still counts."""
        known = self.absorption is None and self.embedding is None
        return min(100 * EPS * self.summary.fit.amplification, 1e-10) if known else 1e-10

    def embed(self, working: Floats) -> Floats:
        return working if self.embedding is None else self.embedding @ working

    def whole(self, purpose: str = "this") -> tuple[Matrix, Sample]:
        sample = self.dataset.whole(purpose)
        assert self.matrix is not None
        return self.matrix, sample

    def scan(self, task: Callable[[Matrix, Sample], Any], merge: Callable[[Any, Any], Any]) -> Any:
        """One pass over the working columns."""
        if self.matrix is not None:
            return task(*self.whole())
        return self.dataset.reduce(partial(on_sample, self.spec, self.raw_shift, task), merge)

    @cached_property
    def variables(self) -> Mapping[str, Variable]:
        if self.census is not None:
            return self.census.variables
        return describe(self.dataset.recipe, self.dataset.whole(), self.dataset.counted)

    @cached_property
    def glimpse(self) -> Mapping[str, Variable]:
        """The variables on a few of the rows: their kinds, and a range within the true one."""
        sample = self.dataset.sample
        if sample is None or sample.count <= _GLIMPSE_ROWS:
            return self.variables
        few = np.arange(0, sample.count, sample.count // _GLIMPSE_ROWS)
        rows = few if sample.positions is None else sample.positions[few]
        return describe(self.dataset.recipe, replace(sample, positions=rows))

    @property
    def visible(self) -> tuple[Matrix, Sample]:
        """The rows that a plot can show: all of them, or a stream's random sample."""
        return self.whole() if self.census is None else self._preview

    @cached_property
    def _preview(self) -> tuple[Matrix, Sample]:
        assert self.census is not None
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
        if indicators := self._indicators():  # their sum needs no cancelling
            return summary.fit.factor[:, indicators].sum(axis=1) / math.sqrt(summary.total_weight)
        return summary.sums @ summary.fit.root / math.sqrt(summary.total_weight)

    @cached_property
    def has_constant(self) -> bool:
        """Whether the columns can make a constant, as `0 + group` can with no intercept."""
        if self.spec.recipe.intercept or self._indicators():
            return True
        if self.ones @ self.ones < 1 - 1e-6:
            return False
        if self.embedding is not None:
            return False  # so many columns can make anything
        recipe_for_one = self.summary.fit.root @ self.ones * math.sqrt(self.summary.total_weight)
        rounding = min(100 * EPS * math.sqrt(self.summary.fit.amplification), 1e-6)
        return bool(np.abs(self.visible[0].times(recipe_for_one) - 1).max() < max(rounding, 1e-9))

    def _indicators(self) -> range | None:
        """With no intercept: the columns of a factor or crossing that has one for each cell."""
        spec = self.spec
        if not spec.recipe.intercept and self.embedding is None:
            for subterm, span in zip(spec.layout.subterms, spec.spans):
                if subterm.full == set(subterm.factors) and all(
                    spec.contrast(name, True).matrix is None for name in subterm.factors
                ):
                    return span
        return None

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
        return root_of_penalty(self.options, self.spec, lambda: self.spreads)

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
            for e in self.spec.recipe.expressions
            if e.name not in self.spec.levels and ".dt." not in e.name
        ]
        names = columns_of(expressions)
        return {
            name: known[name].kind for name in names if known[name].kind in ("date", "duration")
        }


def design_matrix(spec: Spec, sample: Sample, raw_shift: Floats) -> Matrix:
    return Matrix(make_rows(spec.layout, sample, spec.sizes), spec.expansion, raw_shift)


def on_sample(spec: Spec, shift: Floats, task: Callable[..., Any], sample: Sample) -> Any:
    if not sample.count:
        return None
    sample = recoded(sample, spec)
    return task(design_matrix(spec, sample, shift), sample)


def root_of_penalty(options: Options, spec: Spec, find_spreads: Callable[[], Floats]) -> Floats:
    ridge, scales = options.ridge, np.ones(len(spec.names))
    if ridge is not None and ridge.standardize:
        spreads = find_spreads()
        scales = np.where(spreads > 0, spreads, 1.0)
    if spec.recipe.intercept:
        scales[0] = ridge is not None and ridge.penalize_intercept
    return scales
