"""The lasso's fits across strengths, and their cross-validated errors."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.linalg import lapack

from formulareg.arrays import Floats, row_norms
from formulareg.design.folds import Dealer, dealer
from formulareg.design.model_data import ModelData, design_matrix
from formulareg.design.sample import Sample
from formulareg.errors import FormulaRegError
from formulareg.estimate.capabilities import PenaltyPath
from formulareg.estimators.lasso.problem import LassoProblem
from formulareg.estimators.least_squares.solution import closed_form
from formulareg.estimators.options import Options
from formulareg.numerics.matrix import MAX_DENSE_VALUES, Matrix
from formulareg.numerics.sums import gram_of
from formulareg.threads import blas_for, share

_GRID = np.logspace(0, -16, 16 * 20 + 1)  # as shares of the least strength that drops every column
_UNSHRUNK = 1e-3  # of σ²: the path ends this near the fit with no lasso
_SATURATED = 0.9  # df for each row, past which a fit does little but pass through the rows


def fold_obstacle(options: Options) -> str:
    """Why the rows cannot be dealt into folds, if they cannot."""
    roles = options.roles
    if roles.absorb:
        return "absorb=, since leaving rows out changes the effects"
    if len(roles.cluster) > 1:
        return "two columns in cluster=, since folds can keep only one of them whole"
    if roles.weighting == "frequency" and not roles.cluster:
        return "Frequency weights, since a fold would take all of a row's copies"
    return ""


def lasso_path(data: ModelData, options: Options, include: float | None = None) -> PenaltyPath:
    """With the strength `include`, or else the best is the one with the least error."""
    with blas_for(min(data.factor.shape)):
        strengths, df, shifted = _fits(data, options, include)
        errors, folds = np.full(len(strengths), np.nan), 0
        if not fold_obstacle(options):
            errors, folds = _cross_validate(data, options, strengths)
    best, limit = include, None
    if best is None:
        place = int(np.argmin(errors))
        best, limit = float(strengths[place]), {len(errors) - 1: "none", 0: "all"}.get(place)
    values = data.unshifted(shifted.T, data.y_shift).T
    return PenaltyPath(strengths[::-1], df[::-1], errors[::-1], values[::-1], best, limit, folds)


def _fits(data: ModelData, options: Options, include: float | None) -> tuple[Floats, ...]:
    """Falling strengths, with the df and the coefficients at each."""
    problem, ridge = LassoProblem.whole(data, options), options.ridge
    solver, fits = problem.solver, []
    if not (solver.largest and data.total_ss) or data.rows < 3:
        raise FormulaRegError(
            "a lasso path needs three rows or more, and an outcome and a predictor that vary. "
            "Drop lasso=.",
            options=["lasso"],
        )
    plain = closed_form(data, ridge, float(ridge.strength) if ridge else 0.0)
    least = plain.rss + plain.strength * np.sum((plain.scales * plain.coefficients) ** 2)
    for strength in np.union1d(solver.largest * _GRID, [include or solver.largest])[::-1]:
        point, may_end = solver.solve(strength), strength < (include or np.inf)
        if may_end and not solver.is_certified(strength * solver.scales, data.qr.rss):
            break  # from here on the fit would turn on the columns' last digits
        fits.append((strength, point, df := problem.df()))
        squares = solver.squares + data.qr.rss
        is_unshrunk = (
            squares - least < _UNSHRUNK * squares / data.nobs + solver.size * solver.rounding
        )
        is_saturated = not data.qr.rss and df > _SATURATED * data.rows
        if (is_unshrunk or is_saturated) and strength <= (include or np.inf):
            break
    strengths, points, dfs = map(np.array, zip(*fits))
    return strengths, dfs, problem.coefficients(points)


def _cross_validate(data: ModelData, options: Options, strengths: Floats) -> tuple[Floats, int]:
    """The mean squared error, and the number of folds. Each fold has its own means and spreads."""
    assert options.lasso is not None
    count, deal = dealer(data, options.lasso.folds, options.lasso.seed)
    split, first = _splitter(data, count, deal), int(not data.spec.recipe.intercept)

    def errors(folds: Sequence[int]) -> Floats:
        total = np.zeros(len(strengths))
        for kept, held in map(split, folds):
            ones, columns = kept[:, 0], kept.T[first:-1]
            weight = float(ones @ ones)
            spreads = row_norms(columns - np.outer(columns @ ones / weight, ones)) / weight**0.5
            problem = LassoProblem.of(
                data, options, kept[:, first:], spreads, weight / data.total_weight
            )
            values = problem.coefficients(problem.solver.path(strengths))
            total += row_norms(held[:, -1] - values @ held.T[first:-1]) ** 2
        return total

    return np.sum(share(errors, range(count), data.factor.size), axis=0) / data.total_weight, count


def _splitter(data: ModelData, count: int, deal: Dealer) -> Callable[[int], tuple[Floats, Floats]]:
    """For a fold: few rows with the cross-products of [1 X y] outside it, and those inside it."""
    if data.embedding is not None:
        sample = data.whole()[1]
        matrix, folds = design_matrix(data.spec, sample, data.raw_shift), deal(sample)
        design = matrix.dense("lasso=")[:, int(data.spec.recipe.intercept) :]
        rows = np.column_stack([np.ones(sample.count), design, matrix.response()])
        rows *= 1.0 if sample.weights is None else np.sqrt(sample.weights)[:, None]
        return lambda fold: (rows[folds != fold], rows[folds == fold])
    sizes = data.column_sizes[data.column_sizes > 0]
    if count * len(data.factor.T) ** 2 > MAX_DENSE_VALUES / 4 or any(abs(np.log10(sizes)) > 140):
        raise FormulaRegError(
            f"the cross-products of {count:,} folds do not fit in memory or in floating point. Use "
            "fewer folds or columns, or rescale any column of extreme size.",
            options=["folds"],
        )
    grams = data.scan(partial(_fold_grams, count, deal), np.add)
    total = grams.sum(axis=0)
    return lambda fold: (_root(total - grams[fold]), _root(grams[fold]))


def _fold_grams(count: int, deal: Dealer, matrix: Matrix, sample: Sample) -> Floats:
    folds, grams = deal(sample), []
    for picks in (np.flatnonzero(folds == fold) for fold in range(count)):
        some = matrix.take(picks)
        some.rows.weights = None if sample.weights is None else sample.weights[picks]
        grams.append(gram_of(some))
    return np.array(grams)


def _root(gram: Floats) -> Floats:
    """Rows with these cross-products, of any rank."""
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    factor, order, rank, _ = lapack.dpstrf(gram / lengths / lengths[:, None])
    return np.triu(factor[:rank])[:, np.argsort(order)] * lengths
