"""One pass over the rows for a family's log-likelihood, gradient and Hessian.

A point holds the coordinates of each linear predictor in turn: eta's, and then those of the
family's other parameters.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from formulareg.arrays import Floats, spans_of
from formulareg.design.model_data import ModelData, design_matrix
from formulareg.design.sample import Sample
from formulareg.design.spec import Spec
from formulareg.estimate.distribution import VARIANCE, per_log_variance
from formulareg.estimate.scores import SPARSE_AMPLIFICATION, RowScores
from formulareg.families.base import Family
from formulareg.families.differences import Derivatives
from formulareg.families.links import LINKS
from formulareg.numerics.coded import DesignBlock, codes_pay
from formulareg.numerics.matrix import Matrix
from formulareg.threads import share

_LEAST_WIDTH = 32  # values a row, as the family's own arrays take up the cache too
_THREAD_COST = 4  # A pass is many short calls, so threads pay only on a job this much larger.
_LEAST_CURVATURE = 1e-12  # as a share of a row's squared score


@dataclass(frozen=True)
class LinearPredictor:
    """Its coefficients are `basis` times its coordinates. One with no design has one value."""

    name: str
    link: str
    basis: Floats
    on_block: Floats  # the same map, to the columns of the blocks that it makes
    form: str = "constant"  # or its blocks are "coded", "written" or "whitened"
    spec: Spec | None = None  # this and the shift are set for a design other than eta's
    raw_shift: Floats | None = None

    @classmethod
    def constant(cls, name: str, link: str) -> "LinearPredictor":
        return cls(name, link, np.ones((1, 1)), np.ones((1, 1)))

    @classmethod
    def of(
        cls, name: str, link: str, data: ModelData, matrix: Matrix, basis: Floats
    ) -> "LinearPredictor":
        """`matrix` is that of any of the rows."""
        own = (data.spec, data.raw_shift) if data.dataset.parent else (None, None)
        # Sums of products square the conditioning, so poorly conditioned rows are whitened first.
        if data.qr.amplification >= SPARSE_AMPLIFICATION:
            return cls(name, link, basis, np.eye(basis.shape[1]), "whitened", *own)
        if codes_pay(matrix):
            return cls(name, link, basis, matrix.expansion.times(basis), "coded", *own)
        return cls(name, link, basis, basis, "written", *own)

    @property
    def gain(self) -> float:
        """From what its design gives to the scale of its link."""
        return 1.0 if self.spec is None else per_log_variance(self.link)

    def block(self, matrix: Matrix | None, span: slice) -> DesignBlock | None:
        if matrix is None:
            return None
        kept, key = matrix.kept, (id(self), span.start, span.stop)
        if kept is None:
            return self._built(matrix, span)
        return kept.get(key) or kept.setdefault(key, self._built(matrix, span))

    def _built(self, matrix: Matrix, span: slice) -> DesignBlock:
        if self.form == "coded":
            return DesignBlock.coded(matrix, span)
        columns = matrix.block(span).T
        return DesignBlock.written_out(
            columns if self.form == "written" else self.basis.T @ columns
        )


@dataclass(frozen=True)
class Totals:
    """Of the log-likelihood. `is_concave` says that every row's is concave in eta."""

    value: float
    gradient: Floats
    hessian: Floats
    is_concave: bool

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.value + other.value,
            self.gradient + other.gradient,
            self.hessian + other.hessian,
            self.is_concave and other.is_concave,
        )


@dataclass(frozen=True)
class RowLikelihood:
    """It holds no rows, so it can be sent to where they are."""

    family: Family
    predictors: tuple[LinearPredictor, ...]
    has_precisions: bool  # whether weights divide σ². Otherwise they multiply the log-density.

    @cached_property
    def spans(self) -> list[slice]:
        """Each predictor's coordinates in a point."""
        return spans_of([predictor.basis.shape[1] for predictor in self.predictors])

    def totals(self, point: Floats, matrix: Matrix, sample: Sample) -> Totals:
        """The task of a pass. The sums are over the blocks' columns: see `in_coordinates`."""
        places = spans_of([len(predictor.on_block) for predictor in self.predictors])
        size = places[-1].stop

        def add_up(spans: Sequence[slice]) -> Totals:
            value, gradient, hessian, is_concave = 0.0, np.zeros(size), np.zeros((size, size)), True
            for _, blocks, found in self._blocks(point, matrix, sample, spans):
                value += float(found.value.sum())
                is_concave &= bool(found.second[0][0].max() <= 0)
                for i, (block, place) in enumerate(zip(blocks, places)):
                    gradient[place] += _products(block, None, found.first[i])[:, 0]
                    for j in range(i, len(blocks)):
                        hessian[place, places[j]] += _products(block, blocks[j], found.second[i][j])
            return Totals(value, gradient, hessian, is_concave)

        return reduce(Totals.__add__, self._share(add_up, matrix))

    def in_coordinates(self, totals: Totals) -> Totals:
        maps = [predictor.gain * predictor.on_block for predictor in self.predictors]
        places, size = spans_of(list(map(len, maps))), self.spans[-1].stop
        gradient, hessian = np.empty(size), np.empty((size, size))
        for i, (one, place, span) in enumerate(zip(maps, places, self.spans)):
            gradient[span] = totals.gradient[place] @ one
            for other, beside, far in zip(maps[i:], places[i:], self.spans[i:]):
                hessian[span, far] = one.T @ totals.hessian[place, beside] @ other
                hessian[far, span] = hessian[span, far].T
        return Totals(totals.value, gradient, hessian, totals.is_concave)

    def scores(self, point: Floats, turn: Floats, matrix: Matrix, sample: Sample) -> RowScores:
        """For a sandwich. `turn` takes the other parameters' coordinates to those wanted."""
        multipliers, curvatures = np.empty(sample.count), np.empty(sample.count)
        others = np.empty((turn.shape[1], sample.count)) if turn.shape[1] else None
        matrices = self._matrices(matrix, sample)

        def store(spans: Sequence[slice]) -> None:
            for span, _, found in self._blocks(point, matrix, sample, spans):
                multipliers[span], sizes = found.first[0], np.abs(found.second[0][0])
                # A leverage needs a positive curvature, which a heavy tail does not give.
                curvatures[span] = np.maximum(sizes, _LEAST_CURVATURE * np.mean(sizes) + 1e-300)
                if others is not None:
                    own = zip(self.predictors[1:], matrices[1:], found.first[1:])
                    rows = [
                        score if m is None else p.gain * p.basis.T @ m.block(span).T * score
                        for p, m, score in own
                    ]
                    others[:, span] = turn.T @ np.vstack(rows)

        self._share(store, matrix)
        return multipliers, curvatures, others

    def arguments(
        self, point: Floats, matrix: Matrix, sample: Sample
    ) -> tuple[Floats, Floats, dict[str, Any]]:
        """What the family's methods take, for all these rows at once."""
        ((_, _, y, eta, parameters),) = self._predicted(point, matrix, sample, [slice(None)])
        return y, eta, parameters

    def width(self, matrix: Matrix) -> int:
        rows = matrix.rows
        return max(
            len(rows.dense) if self.predictors[0].form == "coded" else rows.size, _LEAST_WIDTH
        )

    def _share(self, task: Callable[[Sequence[slice]], Any], matrix: Matrix) -> list[Any]:
        width = self.width(matrix)
        return share(task, matrix.rows.spans(width), matrix.rows.count * width // _THREAD_COST)

    def _matrices(self, matrix: Matrix, sample: Sample) -> list[Matrix | None]:
        return [matrix] + [
            None
            if own.spec is None or own.raw_shift is None
            else design_matrix(own.spec, sample.parts[VARIANCE], own.raw_shift)
            for own in self.predictors[1:]
        ]

    def _predicted(
        self, point: Floats, matrix: Matrix, sample: Sample, spans: Sequence[slice]
    ) -> Iterator[tuple[slice, list[DesignBlock | None], Floats, Floats, dict[str, Any]]]:
        matrices, sigma = self._matrices(matrix, sample), self.family.sigma
        coefficients = [
            own.on_block @ point[span] for own, span in zip(self.predictors, self.spans)
        ]
        for span in spans:
            rows = span if sample.positions is None else sample.positions[span]
            blocks, values = [], {}
            for own, design, weights in zip(self.predictors, matrices, coefficients):
                blocks.append(block := own.block(design, span))
                value = weights[0] if block is None else block.times(weights)
                offset = (sample if own.spec is None else sample.parts[VARIANCE]).offset
                if block is not None and offset is not None:
                    value += offset[rows]
                if own.spec is not None:
                    value *= own.gain
                if self.has_precisions and own.name == sigma and sample.weights is not None:
                    value = value - per_log_variance(own.link) * np.log(sample.weights[span])
                values[own.name] = LINKS[own.link].inverse(value)
            yield span, blocks, sample.outcome[rows], values.pop(""), values

    def _blocks(
        self, point: Floats, matrix: Matrix, sample: Sample, spans: Sequence[slice]
    ) -> Iterator[tuple[slice, list[DesignBlock | None], Derivatives]]:
        for span, blocks, y, eta, parameters in self._predicted(point, matrix, sample, spans):
            value, first, second = self.family.derivatives(y, eta, **parameters)
            is_weighted = sample.weights is not None and not self.has_precisions
            weights = sample.weights[span] if is_weighted else None  # type: ignore[index]
            first = [_by_row(each, weights, eta) for each in first]
            second = [
                [_by_row(each, weights, eta) if i <= j else each for j, each in enumerate(row)]
                for i, row in enumerate(second)
            ]
            yield span, blocks, Derivatives(_by_row(value, weights, eta), first, second)


def _by_row(values: Any, weights: Floats | None, like: Floats) -> Floats:
    if weights is not None:
        return np.asarray(values * weights)
    return np.asarray(values) if np.ndim(values) else np.full(len(like), values)


def _products(left: DesignBlock | None, right: DesignBlock | None, weights: Floats) -> Floats:
    """None is a column of ones."""
    if left is None:
        return np.array([[weights.sum()]]) if right is None else right.sums(weights)[None]
    return left.sums(weights)[:, None] if right is None else left.products(right, weights)
