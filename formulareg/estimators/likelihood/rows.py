"""A family's log-likelihood, gradient and Hessian on blocks of rows.

A point holds the coordinates of each linear predictor in turn: eta's, and then those of the
family's other parameters.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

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
from formulareg.numerics.passes import Blocks

_LEAST_WIDTH = 32  # values a row, as the family's own arrays take up the cache too
_LEAST_CURVATURE = 1e-12  # as a share of the mean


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
        form, on_block = "written", basis
        # Sums of products square the conditioning, so poorly conditioned rows are whitened first.
        if data.qr.amplification >= SPARSE_AMPLIFICATION:
            form, on_block = "whitened", np.eye(basis.shape[1])
        elif codes_pay(matrix):
            form, on_block = "coded", matrix.expansion.times(basis)
        if not name:
            return cls(name, link, basis, on_block, form)
        on_block = per_log_variance(link) * on_block
        return cls(name, link, basis, on_block, form, data.spec, data.raw_shift)

    def matrix(self, sample: Sample) -> Matrix | None:
        """That of a design other than eta's."""
        if self.spec is None or self.raw_shift is None:
            return None
        return design_matrix(self.spec, sample.parts[VARIANCE], self.raw_shift)

    def block(self, matrix: Matrix | None, span: slice) -> DesignBlock:
        if matrix is None:
            return DesignBlock(np.ones((1, span.stop - span.start)))
        if self.form == "coded":
            return DesignBlock.coded(matrix, span)
        columns = matrix.block(span).T
        return DesignBlock(columns if self.form == "written" else self.basis.T @ columns)


class Block(NamedTuple):
    """Some rows, with all that does not depend on the point."""

    span: slice
    designs: Sequence[DesignBlock]  # for each predictor
    offsets: Sequence[Any]
    weights: Floats  # of the log-densities
    derivatives: Callable[..., Derivatives]


class RowLikelihood:
    """It holds no rows, so it can be sent to where they are.

    With `has_precisions`, weights divide σ². Otherwise they multiply the log-density.
    """

    def __init__(
        self, family: Family, predictors: Sequence[LinearPredictor], has_precisions: bool
    ) -> None:
        self.family, self.predictors, self.has_precisions = family, predictors, has_precisions
        # Each predictor's coordinates in a point, and its columns among those of a block's designs.
        self.spans = spans_of(own.basis.shape[1] for own in predictors)
        self.places = spans_of(len(own.on_block) for own in predictors)
        self.on_blocks = np.zeros((self.places[-1].stop, self.spans[-1].stop))
        for own, place, span in zip(predictors, self.places, self.spans):
            self.on_blocks[place, span] = own.on_block

    def blocks(self, matrix: Matrix, sample: Sample) -> Blocks:
        rows, is_coded = matrix.rows, self.predictors[0].form == "coded"
        size = len(rows.dense) if is_coded else rows.size
        width = max(size, _LEAST_WIDTH)
        matrices = [matrix, *(own.matrix(sample) for own in self.predictors[1:])]
        builders = [partial(self._block, matrices, sample, span) for span in rows.spans(width)]
        return Blocks(builders, rows.count * size, rows.count * width)

    def _block(self, matrices: Sequence[Matrix | None], sample: Sample, span: slice) -> Block:
        rows = span if sample.positions is None else sample.positions[span]
        designs = [own.block(matrix, span) for own, matrix in zip(self.predictors, matrices)]
        ones = np.ones(span.stop - span.start)
        weights = ones if sample.weights is None else sample.weights[span]
        offsets: list[Any] = [0.0 if sample.offset is None else sample.offset[rows]]
        for own in self.predictors[1:]:
            logs: Any = 0.0  # what is added to log σ²
            if own.spec is not None and (offset := sample.parts[VARIANCE].offset) is not None:
                logs = offset[rows]
            if self.has_precisions and own.name == self.family.sigma:
                logs, weights = logs - np.log(weights), ones
            offsets.append(per_log_variance(own.link) * logs)
        return Block(span, designs, offsets, weights, self.family.given(sample.outcome[rows]))

    def _linked(self, coefficients: Floats, block: Block) -> list[Any]:
        """Each predictor's values, from coefficients of the block's columns."""
        linked = []
        for own, design, place in zip(self.predictors, block.designs, self.places):
            some = coefficients[place]
            linked.append(some[0] if own.form == "constant" else design.times(some))
        return list(map(operator.add, linked, block.offsets))

    def _named(self, linked: Sequence[Any]) -> dict[str, Any]:
        return {p.name: LINKS[p.link].inverse(x) for p, x in zip(self.predictors[1:], linked)}

    def _derivatives(self, coefficients: Floats, block: Block) -> Derivatives:
        eta, *others = self._linked(coefficients, block)
        return block.derivatives(eta, **self._named(others))

    def arguments(self, point: Floats, blocks: Blocks) -> tuple[Floats, dict[str, Any]]:
        """Eta and the other parameters as the family's methods take them, for all these rows."""
        parts = zip(*map(partial(self._linked, self.on_blocks @ point), blocks))
        eta, *others = (np.concatenate(own) if np.ndim(own[0]) else own[0] for own in parts)
        return eta, self._named(others)

    def totals(self, coefficients: Floats, block: Block) -> tuple[float, Floats, Floats, bool]:
        """The value, gradient and Hessian, and whether some row's is not concave in eta."""
        (value, first, second), weights = self._derivatives(coefficients, block), block.weights
        gradient, hessian = np.empty(len(coefficients)), np.empty((len(coefficients),) * 2)
        for i, (design, place) in enumerate(zip(block.designs, self.places)):
            gradient[place] = design.sums(first[i] * weights)
            for j, (other, beside) in enumerate(zip(block.designs[: i + 1], self.places)):
                hessian[place, beside] = part = design.products(other, second[j][i] * weights)
                if j < i:
                    hessian[beside, place] = part.T
        return float(np.dot(value, weights)), gradient, hessian, np.asarray(second[0][0]).max() > 0

    def scores(
        self, point: Floats, roots: Sequence[Floats], matrix: Matrix, sample: Sample
    ) -> RowScores:
        """For a sandwich. `roots` whiten the coordinates of each of the other parameters."""
        wanted = [
            (place, column)
            for place, root in enumerate(roots, 1)
            for column in (self.predictors[place].on_block @ root).T
        ]
        found, coefficients = np.empty((2 + len(wanted), sample.count)), self.on_blocks @ point

        def store(block: Block) -> tuple[()]:
            (_, first, second), own = self._derivatives(coefficients, block), found[:, block.span]
            own[0], own[1] = first[0] * block.weights, _positive(second[0][0] * block.weights)
            for line, (place, column) in zip(own[2:], wanted):
                line[:] = block.designs[place].times(column) * first[place] * block.weights
            return ()

        self.blocks(matrix, sample).total(store)
        return found[0], found[1], found[2:] if wanted else None

    def curvature(self, point: Floats, block: Block) -> tuple[Floats]:
        """Eta's Hessian as the sandwich's curvatures make it, in its block's columns."""
        design, bends = block.designs[0], self._derivatives(self.on_blocks @ point, block).second
        return (design.products(design, _positive(bends[0][0] * block.weights)),)


def _positive(bends: Floats) -> Floats:
    """A leverage needs a positive curvature, which a heavy tail does not give."""
    sizes = np.abs(bends)
    return np.maximum(sizes, _LEAST_CURVATURE * sizes.sum() / len(sizes) + 1e-300)
