"""Many least-squares problems at once. The problems are the first axis of every array."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from formulareg.arrays import Floats, Ints, Mask, spans_of
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.sums import most_amplification
from formulareg.threads import share

_BLOCK_VALUES, _SLAB_VALUES = 2**17, 2**24  # in one product; and written out at a time
_SAFE_SQUARES = 1e200
_TOLERANCE = 1e-8  # standard errors


class Grams(NamedTuple):
    """The weighted cross-products of [X y] less `shifts`. Only an intercept allows a shift."""

    products: Floats
    shifts: Floats
    nobs: Floats

    def pooled(self, codes: Ints, count: int) -> "Grams":
        """Add up those of each code, after moving them to their joint means."""
        if np.array_equal(np.bincount(codes, minlength=count), np.ones(count)):
            return Grams(*(own[np.argsort(codes)] for own in self))
        shifts, totals = np.zeros((count, self.shifts.shape[1])), self.products[:, 0, 0]
        shares = np.nan_to_num(totals / np.bincount(codes, totals)[codes])
        np.add.at(shifts, codes, self.shifts * shares[:, None])
        moves = self.shifts - shifts[codes]
        moved = self.products + moves[:, :, None] * self.products[:, None, 0]
        moved += moved[:, :, :1] * moves[:, None]
        products = np.zeros((count, *moved.shape[1:]))
        np.add.at(products, codes, moved)
        return Grams(products, shifts, np.bincount(codes, self.nobs, count).astype(float))


def grams_by_group(matrix: Matrix, codes: Ints, count: int, centre: bool, counted: bool) -> Grams:
    """Each group is shifted by its own means, so one far from the others keeps its digits."""
    size, is_weighted = matrix.expansion.shape[1] + 1, matrix.rows.weights is not None
    # The rows are laid out by group and the groups by size, so one call multiplies many of them.
    sizes = np.bincount(codes, minlength=count)
    by_size, places = np.argsort(sizes, kind="stable"), np.empty(len(codes), np.intp)
    places[rows_by_group(np.argsort(by_size)[codes], count)] = np.arange(len(codes))
    ends, slab = sizes[by_size].cumsum(), _SLAB_VALUES // size
    cuts = np.union1d(ends, np.arange(0, len(codes), slab))
    starts, lengths = cuts[:-1], np.diff(cuts)
    products, shifts = np.empty((len(starts), size, size)), np.zeros((len(starts), size))
    pieces = Grams(products, shifts, lengths.astype(float))

    def multiply(table: Floats, batches: Sequence[slice]) -> None:
        for batch in batches:
            first, length = starts[batch.start] % slab, lengths[batch.start]
            own = table[:, first : first + lengths[batch].sum()].reshape(len(table), -1, length)
            values, weights = own[:size], own[size] if is_weighted else np.ones(own.shape[1:])
            totals = weights.sum(axis=1)
            if counted:
                pieces.nobs[batch] = totals
            if centre:
                means = np.einsum("cgr,gr->cg", values[1:], weights) / totals
                values[1:] -= means[:, :, None]
                pieces.shifts[batch, 1:] = means.T
            if is_weighted:
                values *= np.sqrt(weights)
            pieces.products[batch] = values.transpose(1, 0, 2) @ values.transpose(1, 2, 0)

    kinds = np.array([lengths, starts // (_BLOCK_VALUES // size), starts // slab])
    firsts = np.flatnonzero(np.diff(kinds, prepend=-1).any(axis=0))
    batches = spans_of(np.diff(firsts, append=len(starts)).tolist())
    for number, some in groupby(batches, lambda batch: starts[batch.start] // slab):
        table = _laid_out(matrix, places - number * slab, slab)
        share(partial(multiply, table), list(some), table.size)
    return pieces.pooled(by_size[np.searchsorted(ends, starts, side="right")], count)


def _laid_out(matrix: Matrix, places: Ints, most: int) -> Floats:
    """[X y] and any weights, a column to a row, with the rows whose places are from 0 to `most`.

    Reading in order and writing to a place for each group is far quicker than the other way round.
    """
    weights = matrix.rows.weights
    if len(places) > most:
        picks = np.flatnonzero((places >= 0) & (places < most))
        matrix, places = matrix.take(picks), places[picks]
        weights = None if weights is None else weights[picks]
    table = np.empty((matrix.expansion.shape[1] + 1 + (weights is not None), len(places)))

    def store(span: slice, block: Floats) -> None:
        lines = [*block.T, matrix.response(span), *([] if weights is None else [weights[span]])]
        for line, values in zip(table, lines):
            line[places[span]] = values

    matrix.sum_blocks(store)
    return table


def rows_by_group(codes: Ints, count: int) -> Ints:
    """The rows in order of their codes. numpy sorts 16-bit numbers in linear time."""
    if count <= 2**16:
        return np.argsort(codes.astype(np.uint16), kind="stable")
    return np.lexsort([codes.astype(np.uint16), (codes >> 16).astype(np.uint16)])


def solve(
    grams: Floats, which: Ints, last: Floats, shifts: Floats, nobs: Floats, noise: float
) -> tuple[Floats, Mask]:
    """Estimates, errors and df; and which problems those are right for.

    Problem i has the XᵀX `grams[which[i]]`, and `last[i]` is its Xᵀy and then yᵀy. `noise` is the
    relative rounding of the data's values.
    """
    size = grams.shape[1]
    lengths, y_lengths = np.sqrt(grams.diagonal(0, 1, 2)), np.sqrt(last[:, -1:])
    unit = grams / lengths[:, :, None] / lengths[:, None]
    is_regular = np.isfinite(np.linalg.slogdet(np.nan_to_num(unit))[1])
    unit[~is_regular] = np.eye(size)  # one singular matrix would stop the whole stack
    inverse, unit, lengths = np.linalg.inv(unit)[which], unit[which], lengths[which]
    target = last[:, :-1] / lengths / y_lengths
    solution = _times(inverse, target)
    rss, df = 1 - _dots(solution, target), nobs - size

    # The check: the length of a further Newton step, in standard errors.
    gradient = target - _times(unit, solution)
    gap = _dots(gradient, _times(inverse, gradient)) * df / rss
    variances, both = inverse.diagonal(0, 1, 2).copy(), np.hstack([lengths, y_lengths])
    # The rounding is held to the bounds past which a single fit would sum its rows again.
    of_columns, of_response = np.abs(variances).max(axis=1), (1 + _dots(solution, solution)) / rss
    smallest_t = np.sqrt((solution**2 / variances).min(axis=1) * nobs / rss)
    of_solution = np.sqrt(of_columns * of_response * nobs) / smallest_t.clip(1) / 10
    amplification = np.max([of_columns, of_response, of_solution], axis=0)
    # A column that varies little beside its mean may be nothing but rounding.
    offsets = np.abs(shifts) * lengths[:, :1] / both
    is_sound = is_regular[which] & (df > 0) & (np.abs(gap) < _TOLERANCE**2)
    is_sound &= amplification < most_amplification(nobs * (size + 1))
    is_sound &= noise * (1 + offsets.max(axis=1)) * np.sqrt(amplification) < 1e-3
    is_sound &= ((both**2 > 1 / _SAFE_SQUARES) & (both**2 < _SAFE_SQUARES)).all(axis=1)

    estimates = solution * y_lengths / lengths
    estimates[:, 0] += shifts[:, -1] - _dots(shifts[:, :-1], estimates)
    origin = (np.eye(1, size) - shifts[:, :-1]) * lengths[:, :1] / lengths
    variances[:, 0] = _dots(origin, _times(inverse, origin))
    errors = np.sqrt(variances * (rss / df)[:, None]) * y_lengths / lengths
    return np.stack(np.broadcast_arrays(estimates, errors, df[:, None]), axis=1), is_sound


def _times(matrices: np.ndarray, vectors: np.ndarray) -> Floats:
    return np.asarray(np.einsum("gij,gj->gi", matrices, vectors))


def _dots(first: np.ndarray, second: np.ndarray) -> Floats:
    return np.asarray(np.einsum("gi,gi->g", first, second))
