"""A formula on its data, as every estimator gets it: the rows, their columns, and sums of those."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from formulareg.arrays import EPS, Floats, row_norms
from formulareg.design.absorbed import Absorption
from formulareg.design.dataset import Dataset
from formulareg.design.freezing import recoded
from formulareg.design.preview import Preview
from formulareg.design.raw_columns import make_rows
from formulareg.design.sample import Dropped, Sample, draw
from formulareg.design.spec import Spec
from formulareg.design.variables import Variable, describe
from formulareg.formula.recipe import Roles, columns_of
from formulareg.numerics.factorise import Factorisation
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.sums import NOISE, Sums

_GLIMPSE_ROWS = 1_000


@dataclass
class ModelData:
    """The working columns are the design's, less any absorbed effects.

    With more columns than rows they are a basis of the row space instead, and `embedding` takes
    their coefficients to the design's. `shift` and `y_shift` are the design's provisional means.
    """

    dataset: Dataset
    spec: Spec
    rows: int
    dropped: Dropped
    log_weights: float
    raw_shift: Floats
    sums: Sums
    parts: Mapping[str, "ModelData"] = field(default_factory=dict)  # for further formulas
    matrix: Matrix | None = None  # of the working columns, for data in memory
    absorption: Absorption | None = None
    embedding: Floats | None = None
    embedding_scales: Floats = field(default_factory=partial(np.empty, 0))  # the root of D
    known_variables: Mapping[str, Variable] | None = None  # where the rows are not held
    preview: Preview | None = None  # of a stream
    joint: "ModelData | None" = None  # these columns and then the instruments', if there are any

    @property
    def roles(self) -> Roles:
        return self.spec.recipe.roles

    @property
    def weighting(self) -> str:
        return self.roles.weighting

    @property
    def has_precisions(self) -> bool:
        """Whether the rows' variances differ by their weights."""
        return bool(self.roles.weights) and self.weighting == "precision"

    @property
    def total_weight(self) -> float:
        return self.sums.total_weight

    @property
    def qr(self) -> Factorisation:
        """Of the weighted working columns."""
        return self.sums.qr

    @property
    def nobs(self) -> int:
        """The rows, or with Frequency weights the observations that they stand for."""
        return round(self.total_weight) if self.roles.has_counts else self.rows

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
        return min(100 * EPS * self.qr.amplification, 1e-10) if known else 1e-10

    def embed(self, working: Floats) -> Floats:
        return working if self.embedding is None else self.embedding @ working

    def working(self, shifted: Floats) -> Floats:
        """Coefficients of the working columns with the same fitted values."""
        if self.embedding is None:
            return shifted
        return (shifted * self._embedding_weights) @ self.embedding

    @property
    def _embedding_weights(self) -> Floats:
        """The embedding's columns are orthonormal under these weights."""
        return np.where(self.embedding_scales > 0, self.embedding_scales, 1.0) ** 2

    def unshifted(self, shifted: Floats, constant: float = 0.0) -> Floats:
        """Coefficients of the shifted columns, one set to a column, as those of the design's own.

        `constant` is what the fit adds to every row. Only the intercept changes.
        """
        values = shifted.copy()
        values[:1] += constant - self.shift @ shifted
        return values

    def shifted(self, values: Floats, constant: float = 0.0) -> Floats:
        """The way back from `unshifted`."""
        shifted = values.copy()
        shifted[:1] += self.shift @ values - constant
        return shifted

    def natural_directions(self, shifted: Floats) -> Floats:
        """The same for directions, with the parts that are only rounding set to zero."""
        parts, directions = np.abs(shifted) * self.column_sizes[:, None], shifted.copy()
        directions[(parts < 1e-7 * parts.max(axis=0)) & (parts > 0)] = 0.0
        if self.shift.any():
            directions = self.unshifted(directions)
            noise = (1e-7 * self.column_sizes + 1e-12 * np.abs(self.shift))[1:]
            directions[0, np.abs(directions[0]) <= noise @ np.abs(directions[1:])] = 0.0
        return directions

    def whole(self, purpose: str = "this") -> tuple[Matrix, Sample]:
        sample = self.dataset.whole(purpose)
        assert self.matrix is not None
        return self.matrix, sample

    def scan(self, task: Callable[[Matrix, Sample], Any], merge: Callable[[Any, Any], Any]) -> Any:
        """One pass over the working columns."""
        if self.matrix is not None:
            return task(*self.whole())
        return self.dataset.reduce(self._on_sample(task), merge)

    def _on_sample(self, task: Callable[[Matrix, Sample], Any]) -> Callable[[Sample], Any]:
        parts = {name: part.spec for name, part in self.parts.items()}
        return partial(on_sample, self.spec, parts, self.raw_shift, task)

    @cached_property
    def variables(self) -> Mapping[str, Variable]:
        return self.known_variables or describe(self.dataset.recipe, self.dataset.whole())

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
        return self.whole("a plot or check") if self.preview is None else self._previewed

    @cached_property
    def _previewed(self) -> tuple[Matrix, Sample]:
        assert self.preview is not None
        return self._on_sample(lambda *pair: pair)(draw(self.dataset.recipe, self.preview.chunk()))

    @cached_property
    def factor(self) -> Floats:
        """R in X = Q·R, for the design's shifted columns."""
        if self.embedding is None:
            return self.qr.factor
        return self.qr.factor @ (self.embedding.T * self._embedding_weights)

    @cached_property
    def ones(self) -> Floats:
        """The constant column at unit length, as far as Q spans it."""
        if indicators := self._indicators():  # their sum needs no cancelling
            return self.qr.factor[:, indicators].sum(axis=1) / math.sqrt(self.total_weight)
        return self.sums.columns @ self.qr.root / math.sqrt(self.total_weight)

    @cached_property
    def has_constant(self) -> bool:
        """Whether the columns can make a constant, as `0 + group` can with no intercept."""
        if self.spec.recipe.intercept or self._indicators():
            return True
        if self.ones @ self.ones < 1 - 1e-6:
            return False
        if self.embedding is not None:
            return False  # so many columns can make anything
        recipe_for_one = self.qr.root @ self.ones * math.sqrt(self.total_weight)
        rounding = min(100 * EPS * math.sqrt(self.qr.amplification), 1e-6)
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
        length = math.sqrt(self.total_weight)
        means = self.ones @ self.factor / length
        spreads = row_norms(self.centred(self.factor).T) / length
        if not self.has_constant:
            sines = 1 - np.nan_to_num(means / spreads) ** 2
            spreads *= np.sqrt(np.where(sines > 1e-13, sines, 0.0))
        return np.where(spreads > NOISE * np.abs(means + self.shift), spreads, 0.0)

    @cached_property
    def column_sizes(self) -> Floats:
        """The root mean square of each shifted column."""
        sizes = row_norms(self.factor.T) / math.sqrt(self.total_weight)
        # Absorbed effects may have taken all of a column.
        return sizes if self.absorption is None else np.maximum(sizes, self.absorption.sizes)

    @cached_property
    def total_ss(self) -> float:
        """Of the response: about its mean if there is a constant, and within absorbed effects."""
        explained = self.centred(self.qr.target)
        total = float(explained @ explained) + self.qr.rss
        size = math.hypot(*self.qr.target[:1], self.y_shift * math.sqrt(self.total_weight))
        return total if self.qr.rss or math.sqrt(total) > 4 * EPS * size else 0.0

    @property
    def response_sd(self) -> float:
        """NaN if the response is constant."""
        total = self.total_ss
        if not self.has_constant:
            total = max(total - self.sums.y_sum**2 / self.total_weight, 0.0)
        return math.sqrt(total / self.total_weight) or math.nan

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


def on_sample(
    spec: Spec, parts: Mapping[str, Spec], shift: Floats, task: Callable[..., Any], sample: Sample
) -> Any:
    """A task on one chunk of a stream, with its levels coded as those of the whole data are."""
    if not sample.count:
        return None
    sample = recoded(sample, spec)
    sample.parts = {name: recoded(sample.parts[name], own) for name, own in parts.items()}
    return task(design_matrix(spec, sample, shift), sample)
