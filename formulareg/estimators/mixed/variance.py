"""Independent rows whose log σ² follows a formula. Each pass goes through the chunks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from formulareg.arrays import Floats
from formulareg.design.model_data import ModelData, design_matrix
from formulareg.design.sample import Sample
from formulareg.design.spec import Spec
from formulareg.errors import FormulaRegError
from formulareg.estimate.distribution import VARIANCE
from formulareg.estimators.mixed.shapes import Chart
from formulareg.estimators.mixed.structure import Basis, Products, Slopes, Structure
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.passes import Blocks, Parts, Task, scanned

_COPIES = 4  # of a block, that a task holds at once


@dataclass(frozen=True)
class LogVariance:
    """The columns of `variance` less their constant, which σ² supplies. Each has variance 1."""

    spec: Spec
    raw_shift: Floats
    basis: Floats
    constant: Floats  # the shifted coefficients that make a 1

    @classmethod
    def of(cls, part: ModelData) -> "LogVariance":
        if not part.has_constant:
            raise FormulaRegError(
                f"variance={part.spec.recipe.formula!r} has no constant, so the fit would depend "
                "on the outcome's units. Keep the intercept.",
                options=["variance"],
            )
        root = part.qr.root * math.sqrt(part.total_weight)
        return cls(part.spec, part.raw_shift, root @ null_space(part.ones[None]), root @ part.ones)

    @property
    def size(self) -> int:
        return int(self.basis.shape[1])

    def on(self, sample: Sample) -> tuple[Floats, Floats]:
        """rows × columns, and the offset."""
        own = sample.parts[VARIANCE]
        columns = design_matrix(self.spec, own, self.raw_shift).dense("variance=", self.basis)
        return columns, np.zeros(own.count) if own.offset is None else own.used(own.offset)


class _Block(NamedTuple):
    """Each array has the rows on its last axis."""

    lines: Floats  # of M, times the roots of the weights
    columns: Floats  # of log σ²
    offset: Floats
    copies: Floats  # how many rows each stands for

    def at(self, theta: Floats) -> tuple[Floats, Floats]:
        """log σ², and the lines over σ."""
        logs = np.dot(theta, self.columns) + self.offset
        return logs, self.lines * np.exp(-logs / 2)


@dataclass(frozen=True)
class Diagonal(Structure):
    total: Callable[[Task], Parts]  # one pass over the blocks of rows

    @classmethod
    def of(cls, data: ModelData, basis: Basis, log_variance: LogVariance) -> "Diagonal":
        blocks = partial(_blocks, basis, log_variance, data.roles.has_counts)
        chart = Chart(None, log_variance.size, ())
        if data.matrix is None:
            return cls(chart, partial(scanned, data.scan, blocks))
        return cls(chart, blocks(*data.whole()).kept().total)

    def at(self, theta: Floats) -> Products:
        log_det, products = self.total(partial(_products, theta))
        return Products(
            log_det, products, lambda k: Slopes(*self.total(partial(_slopes, theta, k)))
        )

    def twice_along(self, theta: Floats, directions: Floats) -> Floats:
        return np.asarray(self.total(partial(_twice_along, theta, directions))[0])

    def normal_equations(self, theta: Floats, combination: Floats) -> Floats:
        return np.asarray(self.total(partial(_normal_equations, theta, combination))[0])


def _blocks(
    basis: Basis, log_variance: LogVariance, counted: bool, matrix: Matrix, sample: Sample
) -> Blocks:
    size = basis.root.shape[1] + log_variance.size
    (columns, offset), weights = log_variance.on(sample), sample.weights_or_ones
    copies = weights if counted else np.ones(sample.count)
    build = partial(_block, basis, matrix, (weights, columns.T, offset, copies))
    builders = [partial(build, span) for span in matrix.rows.spans(_COPIES * size)]
    return Blocks(builders, sample.count * size, sample.count * size * _COPIES)


def _block(basis: Basis, matrix: Matrix, by_row: tuple[Floats, ...], span: slice) -> _Block:
    weights, *rest = (own[..., span] for own in by_row)
    return _Block(basis.lines(matrix, span) * np.sqrt(weights), *rest)


def _products(theta: Floats, block: _Block) -> Parts:
    logs, lines = block.at(theta)
    return float(np.dot(logs, block.copies)), np.dot(lines, lines.T)


def _slopes(theta: Floats, k: Floats, block: _Block) -> Parts:
    lines, columns = block.at(theta)[1], block.columns
    products = np.array([-np.dot(lines * column, lines.T) for column in columns])
    second = np.dot(columns * np.einsum("ij,ij->j", k @ lines, lines), columns.T)
    return np.dot(columns, block.copies), products.reshape(-1, *k.shape), second


def _twice_along(theta: Floats, directions: Floats, block: _Block) -> Parts:
    lines = block.at(theta)[1]
    return (np.dot(lines * np.sum((directions @ block.columns) ** 2, axis=0), lines.T),)


def _normal_equations(theta: Floats, combination: Floats, block: _Block) -> Parts:
    lines = block.at(theta)[1]
    return (np.dot(lines, combination @ lines),)
