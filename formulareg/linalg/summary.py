"""The p × p summary of the rows, made only as precisely as the problem needs."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from formulareg.arrays import Floats, Ints, Mask
from formulareg.design.matrix import Matrix
from formulareg.design.spec import Expansion
from formulareg.errors import FormulaRegError
from formulareg.linalg import exact, factorise
from formulareg.linalg.factorise import Factorisation
from formulareg.linalg.products import Precision, cross_products, largest_values

# How far plain float64 may magnify its rounding before extra digits are bought. A small problem
# gets them sooner, and more of them, since they cost it little.
_AMPLIFICATION_PER_VALUE, _MOST_AMPLIFICATION = 5, 3e4
_SMALL_PROBLEM_VALUES = 20_000
_AMPLIFICATION_TWO_SLICES = 1e9
# Relative rounding of a column that was computed in float64, or written with 15 digits; of float32.
NOISE, _COARSE_NOISE = 2e-14, 1.2e-7
_SAFE_SQUARES = 1e250


class Scan(Protocol):
    def __call__(self, task: Callable[[Matrix], Any], merge: Callable[[Any, Any], Any]) -> Any:
        """One pass over the rows."""


@dataclass(frozen=True)
class Columns:
    """What is known of the columns before the rows are summed. The response comes last."""

    expansion: Expansion  # raw columns to X
    shift: Floats  # of each dense raw column
    products: Ints  # which product each raw column holds
    count: int  # of rows
    single: Mask | None = None  # for each dense raw column: was it stored as float32?
    noise: Floats | None = None  # the length of any known error in each dense raw column


@dataclass
class Summary:
    """The least-squares problem in X and y less their shifts, in the columns' own units."""

    fit: Factorisation
    shift: Floats
    y_shift: float
    total_weight: float
    sums: Floats  # Xᵀ1, weighted
    y_sum: float
    gram: Floats | None  # of [X y], if plain float64 was enough


def summarise(scan: Scan, columns: Columns, raw: Floats | None = None) -> Summary:
    """`raw` is the cross-products, if a pass has made them already."""
    precision = Precision(columns.shift)
    if raw is None:
        raw = scan(partial(_products, precision), _add)[0]
    squares = np.bincount(columns.products, raw.diagonal())
    if not (squares.min() > 1 / _SAFE_SQUARES and squares.max() < _SAFE_SQUARES):
        precision, raw = _in_safe_units(scan, columns, precision, raw)
        squares = np.bincount(columns.products, raw.diagonal())

    response = len(columns.shift) - 1
    expansion = columns.expansion.with_column(response)
    product = columns.products[expansion.first_rows()]
    padding = np.zeros(len(squares) - len(columns.shift))
    shift = np.concatenate([columns.shift, padding])[product]
    gram: Any = _project(raw, expansion)
    units = np.ones(len(squares)) if precision.units is None else precision.units
    total_weight = float(raw[0, 0] / units[0] ** 2)
    sums = expansion.from_raw(raw[0]) / units[product] / units[0]

    lengths = np.sqrt(np.maximum(gram.diagonal(), 0.0)) / units[product]
    lengths += np.abs(shift) * math.sqrt(total_weight)
    noise, coarse = NOISE * lengths, np.zeros(len(lengths))
    if columns.noise is not None:
        noise += columns.noise[product]
    if columns.single is not None:
        coarse = _COARSE_NOISE * lengths * np.concatenate([columns.single, padding])[product]
        coarse[-1] = 0.0

    fit, amplification = factorise.quick(gram, (noise + coarse) * units[product], columns.count)
    values = columns.count * len(gram)
    if fit is None or amplification > min(_AMPLIFICATION_PER_VALUE * values, _MOST_AMPLIFICATION):
        units = units / exact.power_of_two(np.sqrt(squares))
        slices = (
            2 if amplification < _AMPLIFICATION_TWO_SLICES and values > _SMALL_PROBLEM_VALUES else 4
        )
        precise = scan(partial(_products, Precision(columns.shift, units, slices)), _add)
        unit = units[product]
        fit = factorise.refined(
            _project_exactly(precise, expansion),
            noise * unit,
            coarse * unit,
            shift * unit / unit[0],
        )
        _undo_units(fit, unit)
        gram = None
    elif precision.units is not None:
        _undo_units(fit, units[product])
        gram = None
    return Summary(
        fit, shift[:-1], float(shift[-1]), total_weight, sums[:-1], float(sums[-1]), gram
    )


def _products(precision: Precision, matrix: Matrix) -> tuple[Floats, ...]:
    return cross_products(matrix.rows, precision)


def _add(first: tuple[Floats, ...], second: tuple[Floats, ...]) -> tuple[Floats, ...]:
    if len(first) == 1:
        return tuple(map(operator.add, first, second))
    return exact.total([*first, *second])


def _largest(shift: Floats, matrix: Matrix) -> Floats:
    return largest_values(matrix.rows, shift)


def _in_safe_units(
    scan: Scan, columns: Columns, precision: Precision, raw: Floats
) -> tuple[Precision, Floats]:
    """Sum again if any column is so large or small that its squares leave the range of float64."""
    largest = scan(partial(_largest, columns.shift), np.maximum)
    if not np.isfinite(largest).all() or (largest[largest > 0] < 1e-300).any():
        raise FormulaRegError(
            "a term's values are too large or too small for floating point. Rescale its columns."
        )
    response = largest[len(columns.shift) - 1]
    if response and not 1e-130 < response < 1e130:
        raise FormulaRegError(
            f"the response is on a scale of {response:.0e}, at which its variance does not fit in "
            "floating point. Rescale it."
        )
    if ((largest == 0) | ((largest > 1e-120) & (largest < 1e115))).all():
        return precision, raw  # a constant column caused the alarm
    precision = Precision(columns.shift, 1 / exact.power_of_two(largest))
    return precision, scan(partial(_products, precision), _add)[0]


def _project(raw: Floats, expansion: Expansion) -> Floats:
    if expansion.picks is not None:
        return raw.take(expansion.picks, 0).take(expansion.picks, 1)
    transposed = expansion.sparse().T
    return transposed @ (transposed @ raw).T


def _project_exactly(raw: exact.Double, expansion: Expansion) -> exact.Double:
    if expansion.picks is not None:
        return _project(raw[0], expansion), _project(raw[1], expansion)
    sparse = expansion.sparse()
    return exact.product(exact.transposed(exact.product(raw, sparse)), sparse)


def _undo_units(fit: Factorisation, units: Floats) -> None:
    of_columns, of_response = units[:-1], units[-1]
    fit.factor = fit.factor / of_columns
    fit.root = fit.root * of_columns[:, None]
    fit.null = fit.null * of_columns[:, None] / of_columns[fit.aliased]
    fit.target = fit.target / of_response
    fit.rss = float(fit.rss / of_response**2)
    fit.solution = fit.solution * (of_columns / of_response)
    if fit.origin is not None:
        fit.intercept *= of_columns[0] / of_response
        fit.origin = fit.origin * of_columns[0]
