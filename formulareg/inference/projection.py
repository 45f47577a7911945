"""Least squares of other columns on a model's own, on the visible rows."""

from functools import cached_property
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints, row_norms
from formulareg.design.absorbed import effect_codes
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample
from formulareg.estimate.scores import outer_sum
from formulareg.numerics.blocks import Whitener

OUTSIDE = 1e-7  # the share of its length that a column may keep, and still lie in a space


class Projection:
    """Columns are k × n, and already multiplied by the roots of the weights.

    A family's `curvatures` take the place of the data's own weights.
    """

    def __init__(self, data: ModelData, curvatures: Floats | None = None) -> None:
        self.data = data
        self.matrix, self.sample = data.visible
        self.weights = weights = self.sample.weights if curvatures is None else curvatures
        self.root_weights = np.ones(self.sample.count) if weights is None else np.sqrt(weights)

    def coordinates(self, columns: Floats) -> Floats:
        """On Q, the orthonormal basis of the model's columns within any absorbed effects."""
        if self.weights is not None:
            columns = columns * self.root_weights
        sums = sum(columns[:, span] @ block for span, block in self.matrix.blocks(sparse=True))
        return sums @ self._root

    def unexplained(self, columns: Floats) -> Floats:
        """What the columns and the absorbed effects leave."""
        if self.data.absorption is None:
            left = columns.copy()
        else:
            left = self._absorber.solve(columns / self.root_weights)[0] * self.root_weights
        coefficients = self._root @ self.coordinates(left).T
        for span, block in self.matrix.blocks(sparse=True):
            left[:, span] -= (block @ coefficients).T * self.root_weights[span]
        return left

    @cached_property
    def _absorber(self) -> Any:
        from formulareg.numerics.absorb import Absorber

        return Absorber(effect_codes(self.data.dataset, self.sample), self.weights)

    @cached_property
    def _root(self) -> Floats:
        """It makes the columns orthonormal on the visible rows, which may be only a sample."""
        root = self.data.qr.root
        if self.sample.count == self.data.rows and self.weights is self.sample.weights:
            return root
        gram = outer_sum(self.matrix, Whitener(root), self.root_weights, sparse=False)
        values, vectors = np.linalg.eigh(gram)
        kept = values > 1e-10 * values[-1]
        return root @ (vectors[:, kept] / np.sqrt(values[kept]))


def is_nested(small: ModelData, space: Projection, order: Ints) -> bool:
    """A space holds another if it holds a random member of it."""
    matrix, sample = small.whole()
    random, root = np.random.default_rng(0), small.qr.root
    members = [matrix.times(root @ random.normal(size=root.shape[1])) for _ in range(2)]
    for codes in effect_codes(small.dataset, sample):
        members.append(random.normal(size=int(codes.max()) + 1)[codes])
    columns = [member[order] for member in members]
    if sample.offset is not None or space.sample.offset is not None:
        columns.append(offset_of(sample)[order] - offset_of(space.sample))
    probes = np.array(columns) * space.root_weights
    return bool((row_norms(space.unexplained(probes)) <= OUTSIDE * row_norms(probes)).all())


def offset_of(sample: Sample) -> Floats:
    return np.zeros(sample.count) if sample.offset is None else sample.used(sample.offset)
