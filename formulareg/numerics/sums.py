"""The p × p sums over the rows, made only as precisely as the problem needs."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from formulareg.arrays import Floats, Ints, Mask
from formulareg.errors import FormulaRegError
from formulareg.numerics import exact, factorise
from formulareg.numerics.expansion import Expansion
from formulareg.numerics.factorise import Factorisation
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.products import Precision, cross_products, largest_values
from formulareg.numerics.rebase import Rebase
from formulareg.numerics.refine import refined
from formulareg.threads import blas_for

# Past this magnification of float64's rounding, the rows are summed again with more digits. A small
# problem is summed again sooner, and with more digits still, since that takes it little time.
_AMPLIFICATION_PER_VALUE, _MOST_AMPLIFICATION = 5, 3e4
_TINY_PROBLEM_VALUES, _SMALL_PROBLEM_VALUES, _CHEAP_VALUES = 1_000, 20_000, 300_000
_LONG_SUM = 1_000
# A rebased pass magnifies a single rounding, and not a long sum's, so this leaves ten digits.
_MOST_AMPLIFICATION_REBASED = 5e5
_FEW_WEAK_COLUMNS = 10
_AMPLIFICATION_TWO_SLICES = 1e9
# Relative rounding of a column that was computed in float64, or written with 15 digits; of float32.
NOISE, COARSE_NOISE = 2e-14, 1.2e-7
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
    stored: Floats | None = None  # each one's length before any effects were taken out of it


@dataclass
class Sums:
    """Sums over the rows of X and y less their shifts, in the columns' own units."""

    qr: Factorisation
    shift: Floats
    y_shift: float
    total_weight: float
    columns: Floats  # Xᵀ1, weighted
    y_sum: float
    gram: Floats | None  # of [X y], if plain float64 was enough


def summarise(scan: Scan, columns: Columns, raw: Floats | None = None) -> Sums:
    """`raw` is the cross-products, if a pass has made them already."""
    if raw is None:
        raw = scan(partial(_products, Precision(columns.shift)), _add)[0]
    units = None
    squares = np.bincount(columns.products, raw.diagonal()).tolist()
    if not (min(squares) > 1 / _SAFE_SQUARES and sum(squares) < _SAFE_SQUARES):
        units, raw = _in_safe_units(scan, columns, raw)

    expansion = columns.expansion.with_column(len(columns.shift) - 1)
    gram: Any = _project(raw, expansion)
    shift, sums = expansion.from_dense(columns.shift), expansion.from_raw(raw[0])
    lengths, total_weight, unit = np.sqrt(gram.diagonal()), float(raw[0, 0]), None
    if units is not None:
        unit = units[columns.products[expansion.picks]]
        lengths, sums = lengths / unit, sums / unit / units[0]
        total_weight = float(total_weight / units[0] / units[0])
    noise, coarse = _rounding(columns, expansion, lengths + np.abs(shift) * math.sqrt(total_weight))

    both = noise if coarse is None else noise + coarse
    with blas_for(len(gram)):
        qr, amplification = factorise.quick(
            gram, both if unit is None else both * unit, columns.count
        )
    values = columns.count * len(gram)
    # With factors alone, responses often repeat, and the rounding in their long sums builds up.
    drifts = len(columns.shift) == 2 and columns.count > _LONG_SUM and values < _CHEAP_VALUES
    if drifts or amplification > most_amplification(values):
        can_rebase = unit is None and not drifts and values > _TINY_PROBLEM_VALUES
        qr = _rebased(scan, columns, qr, gram, shift) if qr and can_rebase else None
        gram = None
    if qr is None:
        bounds = exact.power_of_two(np.sqrt(np.bincount(columns.products, raw.diagonal())))
        units = (1.0 if units is None else units) / bounds
        is_mild = amplification < _AMPLIFICATION_TWO_SLICES and values > _SMALL_PROBLEM_VALUES
        precision = Precision(columns.shift, units, slices=2 if is_mild else 4)
        precise = _project_exactly(scan(partial(_products, precision), _add), expansion)
        unit = units[columns.products[expansion.picks]]
        coarse = np.zeros(len(unit)) if coarse is None else coarse * unit
        with blas_for(len(unit)):
            qr = refined(precise, noise * unit, coarse, shift * unit / unit[0])
    if unit is not None:
        _undo_units(qr, unit)
        gram = None
    y_shift, y_sum = float(shift[-1]), float(sums[-1])
    return Sums(qr, shift[:-1], y_shift, total_weight, sums[:-1], y_sum, gram)


def most_amplification(values: Any) -> Any:
    """How far plain float64 may magnify its rounding, in problems of so many values."""
    return np.minimum(_AMPLIFICATION_PER_VALUE * values, _MOST_AMPLIFICATION)


def gram_of(matrix: Matrix) -> Floats:
    """The weighted cross-products of [1 X y] in float64. An intercept is that first column."""
    raw = cross_products(matrix.rows, Precision(matrix.shift))[0]
    expansion = matrix.expansion.with_column(len(matrix.shift) - 1)
    gram = _project(raw, expansion)
    if expansion.picks[0] == 0:
        return gram
    sums = expansion.from_raw(raw[0])
    return np.block([[raw[:1, :1], sums], [sums[:, None], gram]])


def _rebased(
    scan: Scan, columns: Columns, first: Factorisation, gram: Floats, shift: Floats
) -> Factorisation | None:
    """The quicker kind of second pass, if it is accurate enough."""
    rebase = Rebase(first, gram, shift)
    # The new columns are dense, so a large factor's would cost more than extra digits do.
    if len(rebase.weak) > len(columns.shift) + _FEW_WEAK_COLUMNS:
        return None
    if rebase.amplification(columns.count) > _MOST_AMPLIFICATION_REBASED:
        return None
    gram = rebase.gram(scan(rebase.products, np.add))
    with blas_for(len(gram)):
        qr, _ = factorise.quick(gram, np.zeros(len(gram)), columns.count)
        return rebase.undo(qr) if qr and qr.amplification < _MOST_AMPLIFICATION else None


def _rounding(
    columns: Columns, expansion: Expansion, lengths: Floats
) -> tuple[Floats, Floats | None]:
    """The length of the error in each column's values, and of float32's where there is any."""
    noise = NOISE * lengths
    if columns.noise is not None:
        noise += expansion.from_dense(columns.noise)
    if columns.single is None:
        return noise, None
    if columns.stored is not None:
        lengths = expansion.from_dense(columns.stored)
    return noise, COARSE_NOISE * lengths * expansion.from_dense(columns.single.astype(float))


def _products(precision: Precision, matrix: Matrix) -> tuple[Floats, ...]:
    return cross_products(matrix.rows, precision)


def _add(first: tuple[Floats, ...], second: tuple[Floats, ...]) -> tuple[Floats, ...]:
    if len(first) == 1:
        return tuple(map(operator.add, first, second))
    return exact.total([*first, *second])


def _largest(shift: Floats, matrix: Matrix) -> Floats:
    return largest_values(matrix.rows, shift)


def _in_safe_units(scan: Scan, columns: Columns, raw: Floats) -> tuple[Floats | None, Floats]:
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
        return None, raw  # only a constant column had squares out of range
    precision = Precision(columns.shift, 1 / exact.power_of_two(largest))
    return precision.units, scan(partial(_products, precision), _add)[0]


def _project(raw: Floats, expansion: Expansion) -> Floats:
    if expansion.entries is None:
        return raw.take(expansion.picks, 0).take(expansion.picks, 1)
    transposed = expansion.sparse().T
    return transposed @ (transposed @ raw).T


def _project_exactly(raw: exact.Double, expansion: Expansion) -> exact.Double:
    if expansion.entries is None:
        return _project(raw[0], expansion), _project(raw[1], expansion)
    sparse = expansion.sparse()
    return exact.product(exact.transposed(exact.product(raw, sparse)), sparse)


def _undo_units(qr: Factorisation, units: Floats) -> None:
    of_columns, of_response = units[:-1], units[-1]
    qr.factor = qr.factor / of_columns
    qr.root = qr.root * of_columns[:, None]
    qr.null = qr.null * of_columns[:, None] / of_columns[qr.aliased]
    qr.target = qr.target / of_response
    qr.rss = float(qr.rss / of_response**2)
    qr.solution = qr.solution * (of_columns / of_response)
    if qr.remainder is not None:
        qr.remainder = qr.remainder * (of_columns / of_response)
    if qr.origin is not None:
        qr.intercept *= of_columns[0] / of_response
        qr.origin = qr.origin * of_columns[0]
