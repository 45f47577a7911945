"""Independent rows whose log σ² follows a formula. Each pass goes through the chunks."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.linalg import null_space

from formulareg.arrays import Floats
from formulareg.design.model_data import ModelData, design_matrix
from formulareg.design.sample import Sample
from formulareg.design.spec import Spec
from formulareg.errors import FormulaRegError
from formulareg.estimate.distribution import VARIANCE
from formulareg.estimators.mixed.structure import Basis, Products, Slopes
from formulareg.numerics.matrix import Matrix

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


@dataclass(frozen=True)
class Diagonal:
    scan: Any
    basis: Basis
    log_variance: LogVariance
    counted: bool  # whether a row stands for as many copies as its weight says
    is_exact = True

    def _sum(self, theta: Floats, task: Any, *given: Any) -> Any:
        rows = partial(_sum_rows, self.basis, self.log_variance, self.counted, theta)
        return self.scan(partial(rows, partial(task, *given)), np.add)

    def at(self, theta: Floats) -> Products:
        log_det, products = self._sum(theta, _products)
        return Products(log_det, products, lambda k: Slopes(*self._sum(theta, _slopes, k)))

    def recharted(self, theta: Floats) -> tuple[Self, Floats]:
        return self, theta

    def twice_along(self, theta: Floats, directions: Floats) -> Floats:
        return np.asarray(self._sum(theta, _twice_along, directions)[0])

    def normal_equations(self, theta: Floats, combination: Floats) -> Floats:
        return np.asarray(self._sum(theta, _normal_equations, combination)[0])


def _sum_rows(
    basis: Basis,
    log_variance: LogVariance,
    counted: bool,
    theta: Floats,
    task: Any,
    matrix: Matrix,
    sample: Sample,
) -> Any:
    """A task gets M's rows over their σ, the columns, log σ², and each row's copies."""
    columns, offset = log_variance.on(sample)
    logs, weights = columns @ theta + offset, sample.weights_or_ones
    roots, copies = np.sqrt(weights * np.exp(-logs)), weights if counted else np.ones(sample.count)

    def on_block(span: slice, block: Floats) -> Any:
        rows = basis.rows(matrix, span, block) * roots[span, None]
        parts = task(rows, columns[span], logs[span], copies[span])
        return np.fromiter(parts, object, len(parts))

    return matrix.sum_blocks(on_block, sparse=True, width=_COPIES * basis.root.shape[1])


def _products(rows: Floats, columns: Floats, logs: Floats, copies: Floats) -> tuple[Any, ...]:
    return float(logs @ copies), np.dot(rows.T, rows)


def _slopes(
    k: Floats, rows: Floats, columns: Floats, logs: Floats, copies: Floats
) -> tuple[Any, ...]:
    products = np.array([-np.dot(rows.T * column, rows) for column in columns.T])
    second = np.dot(columns.T * np.einsum("ij,ij->i", rows @ k, rows), columns)
    return copies @ columns, products.reshape(-1, *k.shape), second


def _twice_along(directions: Floats, rows: Floats, columns: Floats, *_: Any) -> tuple[Any, ...]:
    return (np.dot(rows.T * np.sum((columns @ directions.T) ** 2, axis=1), rows),)


def _normal_equations(combination: Floats, rows: Floats, *_: Any) -> tuple[Any, ...]:
    return (rows @ combination @ rows,)
