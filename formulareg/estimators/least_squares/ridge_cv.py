"""Cross-validated error of ridge across strengths, from one decomposition."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.linalg import eigh

from formulareg.arrays import Floats
from formulareg.design.folds import Dealer, dealer
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample
from formulareg.errors import FormulaRegError
from formulareg.estimate.capabilities import PenaltyPath
from formulareg.estimators.options import Ridge
from formulareg.estimators.ridge import working_scales
from formulareg.numerics.matrix import MAX_DENSE_VALUES, Matrix
from formulareg.numerics.ridge import Spectrum, spectrum

# The error is analytic in log λ within π of the real line, so at this spacing a polynomial through
# the nearest points locates its minimum, and one pass over the rows is enough.
_LOG_STEP, _NEIGHBOURS = 0.5, 8
_MOST_STRENGTHS = 400
_MARGIN = 1e4
# Keeps the system solvable at the least strengths, when one fold holds all of a rare level. It
# shrinks towards zero, since the whole fit has seen the fold's outcomes.
_FOLD_FLOOR = 1e-12
_CLUSTER_FOLDS = 10
# One decomposition serves strengths that span this ratio, and keeps eight digits at its ends.
_BAND = 1e16


def ridge_path(data: ModelData, ridge: Ridge, include: float | None = None) -> PenaltyPath:
    """A grid from no shrinkage to total shrinkage, with the best strength or `include` added."""
    directions = spectrum(data.qr, working_scales(data, ridge))
    strengths = _grid(directions, data)
    if include is not None:
        strengths = np.union1d(strengths, [include])
    folds = 0
    if data.absorption is not None:
        errors = np.full(len(strengths), np.nan)
    elif ridge.folds is None and not data.roles.cluster:
        errors = data.scan(
            partial(_leave_one_out, directions, strengths, data.least_slack), operator.add
        )
    else:
        errors, folds = _k_fold(data, directions, strengths, ridge)
    errors = errors / data.total_weight
    best, limit = include, None
    if best is None:
        best, error, limit = _minimum(strengths, errors)
        if limit is None:
            place = np.searchsorted(strengths, best)
            strengths, errors = np.insert(strengths, place, best), np.insert(errors, place, error)
    coefficients = data.unshifted(data.embed(directions.coefficients(strengths)), data.y_shift).T
    df = directions.kept(strengths).sum(axis=0)
    return PenaltyPath(strengths, df, errors, coefficients, best, limit, folds)


def _grid(directions: Spectrum, data: ModelData) -> Floats:
    penalised = np.isfinite(directions.squares) & (directions.squares > 0)
    if not penalised.any() or data.nobs < 3:
        raise FormulaRegError(
            "a ridge path needs three rows or more, and a predictor that varies. Drop ridge=.",
            options=["ridge"],
        )
    squares, target = directions.squares[penalised], directions.target[penalised]
    low, high = squares.min() / _MARGIN, squares.max() * _MARGIN**1.5
    # With little noise the best strength is near σ² over the coefficients' mean square.
    noise = data.qr.rss / data.nobs
    if noise:
        low = max(min(low, noise / np.sum(target**2 / squares) / _MARGIN), low * 1e-12)
    count = min(math.ceil(math.log(high / low) / _LOG_STEP), _MOST_STRENGTHS)
    return np.geomspace(low, high, count + 1)


def _minimum(strengths: Floats, errors: Floats) -> tuple[float, float, str | None]:
    index = int(np.nanargmin(errors))
    for edge, limit in ((0, "none"), (-1, "all")):
        if errors[edge] <= errors[index] * (1 + 1e-13):
            return float(strengths[edge]), float(errors[edge]), limit
    logs, near = np.log(strengths), slice(max(index - _NEIGHBOURS, 0), index + _NEIGHBOURS + 1)
    curve = Chebyshev.fit(logs[near], errors[near] - errors[index], len(logs[near]) - 1)
    roots = curve.deriv().roots()
    roots = roots.real[
        (abs(roots.imag) < 1e-9) & (abs(roots.real - logs[index]) < logs[1] - logs[0])
    ]
    best = min([logs[index], *roots], key=curve)
    return math.exp(best), float(errors[index] + curve(best)), None


def _whitened(
    directions: Spectrum, matrix: Matrix, span: slice, block: Any
) -> tuple[Floats, Floats]:
    """Weighted rows in the spectrum's directions, and their least-squares residuals."""
    rows = block @ directions.root
    residuals = matrix.response(span) - rows @ directions.target
    if matrix.rows.weights is None:
        return rows, residuals
    roots = np.sqrt(matrix.rows.weights[span])
    return rows * roots[:, None], residuals * roots


def _leave_one_out(
    directions: Spectrum, strengths: Floats, least_slack: float, matrix: Matrix, sample: Sample
) -> Floats:
    shrinkage = directions.shrinkage(strengths)
    taken = directions.target[:, None] * shrinkage

    def of_block(span: slice, block: Any) -> Floats:
        rows, residuals = _whitened(directions, matrix, span, block)
        squares = rows * rows
        slack = 1 - squares.sum(axis=1)
        # A row that least squares fits exactly leaves rounding here, which would swamp a small λ.
        exact = slack < least_slack
        slack[exact] = residuals[exact] = 0.0
        errors, slacks = rows @ taken, squares @ shrinkage
        errors += residuals[:, None]
        slacks += slack[:, None]
        errors /= slacks
        return np.einsum("ij,ij->j", errors, errors)

    return matrix.sum_blocks(of_block, width=len(strengths))


def _k_fold(
    data: ModelData, directions: Spectrum, strengths: Floats, ridge: Ridge
) -> tuple[Floats, int]:
    """The summed errors, and the number of folds. Each fold's fit is a downdate of the whole."""
    if ridge.folds and ridge.folds > data.nobs:
        raise FormulaRegError(
            f"folds={ridge.folds} is more than the {data.nobs:,} rows. Use fewer.",
            options=["folds"],
        )
    count, deal = dealer(data, ridge.folds or _CLUSTER_FOLDS, ridge.seed)
    total = np.zeros(len(strengths))
    # One pass over the rows serves as many folds as fit in memory, which is nearly always all.
    at_once = max(MAX_DENSE_VALUES // 16 // (len(directions.target) + 1) ** 2, 1)
    for first in range(0, count, at_once):
        folds = range(count)[first : first + at_once]
        grams = data.scan(partial(_fold_grams, directions, folds, deal), np.add)
        whole = grams.sum(axis=0)  # the identity, but for rounding, which a small λ would feel
        for gram in grams[:-1]:
            total += _held_out_errors(directions, strengths, gram, whole - gram)
    return total, count


def _held_out_errors(directions: Spectrum, strengths: Floats, gram: Floats, rest: Floats) -> Floats:
    """One fold's, from directions in which the other rows and the penalty are both diagonal."""
    held, pull, squares = gram[:-1, :-1], gram[-1, :-1], gram[-1, -1]
    errors, bands = [], math.ceil(math.log(strengths[-1] / strengths[0]) / math.log(_BAND))
    edges = np.geomspace(strengths[0], strengths[-1], bands + 1)
    for band in filter(len, np.split(strengths, np.searchsorted(strengths, edges[1:-1]))):
        middle = math.sqrt(band[0]) * math.sqrt(band[-1])
        penalty, ratios = middle / directions.squares, band / middle
        shares, turn = eigh(np.diag(penalty), np.diag(_FOLD_FLOOR + penalty) + rest[:-1, :-1])
        pulls = np.outer((penalty * directions.target) @ turn, ratios)
        pulls += ((_FOLD_FLOOR * directions.target - rest[-1, :-1]) @ turn)[:, None]
        moves = turn @ (pulls / (1 + np.outer(shares, ratios - 1)))
        errors.append(squares + 2 * pull @ moves + np.sum(moves * (held @ moves), axis=0))
    return np.concatenate(errors)


def _fold_grams(
    directions: Spectrum, folds: range, deal: Dealer, matrix: Matrix, sample: Sample
) -> Floats:
    """The cross-products of whitened rows and residuals: for each of the folds, then the rest."""
    own, size = deal(sample) - folds.start, len(directions.target) + 1
    own[(own < 0) | (own > len(folds))] = len(folds)
    grams = np.zeros((len(folds) + 1, size, size))
    for span, block in matrix.blocks():
        rows = np.column_stack(_whitened(directions, matrix, span, block))
        for fold, gram in enumerate(grams):
            held = rows[own[span] == fold]
            gram += held.T @ held
    return grams
