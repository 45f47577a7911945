"""Means over the rows of the fit, with some variables set for all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.data.frames import Chunk
from formulareg.design import nudging
from formulareg.design.cells import CellWeights, cell_sums, weighted_columns
from formulareg.design.model_data import ModelData, design_matrix
from formulareg.design.sample import Sample
from formulareg.design.split import Split
from formulareg.errors import FormulaRegError
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import VARIANCE, linear_predictor
from formulareg.formula.moments import Moments
from formulareg.inference import aliasing
from formulareg.inference.linear import Linearised
from formulareg.inference.nesting import column_means
from formulareg.inference.quantities import Quantity
from formulareg.inference.reference_grid import LinearMeans, LinkedMeans, grid_of
from formulareg.numerics.coded import DesignBlock
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.residuals import Line
from formulareg.threads import share

_SETTING = ""  # the name of an axis, which no factor can have
# Each setting takes a pass, which costs at least this many rows.
_MOST_ROWS, _LEAST_PASS = 500_000_000, 25_000


@dataclass(frozen=True)
class Averaging:
    """What to average. With no `quantity` it is the design's rows.

    The means run through the groups, then the settings, and then, `along` a number, through a
    point a little below each row's own value and one as far above: see `nudging.STEP`.
    """

    settings: Chunk
    quantity: Quantity | None = None
    split: Split = field(default_factory=Split)
    along: tuple[str, Moments] | None = None


def over_rows(fit: Estimate, wanted: Averaging, purpose: str) -> LinearMeans | LinkedMeans:
    """It takes one pass over a stream."""
    data, count = fit.data, wanted.settings.length
    if count > (most := max(_MOST_ROWS // max(data.rows, _LEAST_PASS), 20)):
        raise FormulaRegError(
            f"{purpose} goes over {data.rows:,} rows for each of {count:,} settings, and the "
            f"limit at this size is {most:,}. Give fewer values in at= and by."
        )
    if data.dataset.chunks.stream is None:
        seen = data.dataset.with_columns(wanted.split.columns, purpose).whole(purpose)
        totals = _on_sample(fit, wanted, None, seen)
    else:
        totals = data.scan(partial(_on_sample, fit, wanted), np.add)
    means = totals.reshape(-1, totals.shape[-1])
    means = means[:, 1:] / means[:, :1]
    if wanted.quantity is None:
        return LinearMeans(fit, means)
    link, (values, lost, finite) = wanted.quantity.link, means[:, :3].T
    # NaN is kept for a group with no rows. Infinite means give it too, when they are subtracted.
    values = link.forward(np.where(np.isnan(values) & ~np.isnan(finite), np.inf, values))
    whitened = means[:, 3:] / link.slope(values)[:, None]
    # A row whose estimate is unbounded counts at its limit, if it has one and is not alone.
    is_known = (lost == 0) & (finite > 0) & np.isfinite(values)
    return LinkedMeans(Linearised(values, whitened, is_known), link)


def _on_sample(fit: Estimate, wanted: Averaging, _: Matrix | None, seen: Sample) -> Floats:
    """groups × settings × points × sums. The first of the sums is the weight."""
    codes = wanted.split.codes(seen)
    weights, codes = seen.weights_or_ones * (codes >= 0), codes.clip(0)
    if (form := fit.spec.recipe.form) and form.kind == "cbind":  # as if the trials were written out
        weights *= seen.used(seen.outcome).sum(axis=1)

    def points(data: ModelData, rows: Sample) -> Iterator[list[Sample]]:
        grid = grid_of(data)
        for sample in grid.observed(grid.known(wanted.settings), rows):
            yield nudging.nudged(data.spec, sample, *wanted.along) if wanted.along else [sample]

    each = [points(fit.data, seen)]
    if wanted.quantity and wanted.quantity.function and VARIANCE in fit.data.parts:
        each.append(points(fit.data.parts[VARIANCE], seen.parts[VARIANCE]))
    found = []
    for setting in zip(*each):
        samples = (replace(own, parts=dict(zip([VARIANCE], part))) for own, *part in zip(*setting))
        totals = [_totals(fit, wanted, sample, codes, weights) for sample in samples]
        if wanted.along:  # the points were as near as the transforms need, and are now set apart
            moments, (below, above) = wanted.along[1], totals
            rise = (above - below) * (nudging.STEP * moments.sd(0) / nudging.reach(moments))
            totals = [(below + above - rise) / 2, (below + above + rise) / 2]
        found.append(totals)
    return np.array(found).transpose(2, 0, 1, 3)


def _totals(
    fit: Estimate, wanted: Averaging, sample: Sample, codes: Ints, weights: Floats
) -> Floats:
    """By group: the weight, and then the row and the offset, or the sums of a quantity."""
    matrix, quantity = design_matrix(fit.spec, sample, fit.data.raw_shift), wanted.quantity
    groups = wanted.split.count

    def total(values: Any, weights: Floats = weights) -> Floats:
        if groups == 1:
            return np.array([weights @ values if np.ndim(values) else weights.sum() * values])
        return np.bincount(codes, weights * values, groups).astype(float)

    if quantity is None:
        offsets = total(0.0 if sample.offset is None else sample.used(sample.offset))
        return np.column_stack([total(1.0), _row_sums(matrix, codes, groups, weights), offsets])
    eta = linear_predictor(Line(fit.coefficients.shifted), matrix, sample)
    others = quantity.distribution.linked(sample) if quantity.function else []
    linked = quantity.linked(eta, others)
    values, gains = quantity.link.inverse(linked), weights * quantity.link.slope(linked)
    # The rows are summed first, each by its slope, and so are whitened only once.
    by_eta, *slopes = quantity.slopes(eta, others) if quantity.function else [1.0]
    whitened = _row_sums(matrix, codes, groups, gains * by_eta) @ fit.coefficients.shifted_root
    for own, slope in zip(quantity.distribution.parameters, slopes):
        if own.spec is None:
            whitened += np.outer(total(slope, gains), own.root)
        else:
            whitened += _row_sums(own.matrix(sample), codes, groups, gains * slope) @ own.root
    weight, null = total(1.0), fit.coefficients.null
    if not fit.coefficients.undetermined.size:
        return np.column_stack([weight, total(values), 0 * weight, weight, whitened])
    is_lost, is_finite = aliasing.is_endless(fit, matrix), np.ones(len(eta))
    for span, block in matrix.blocks():
        is_lost[span] |= ~aliasing.is_estimable(fit, block @ null, null)
        is_finite[span] = aliasing.is_determined(fit, block)
    return np.column_stack([weight, *map(total, (values, is_lost, is_finite)), whitened])


def _row_sums(matrix: Matrix, codes: Ints, groups: int, weights: Floats) -> Floats:
    """groups × columns."""

    def add_up(spans: Sequence[slice]) -> Any:
        blocks = ((DesignBlock.coded(matrix, span), span) for span in spans)
        if groups == 1:
            return sum(block.sums(weights[span]) for block, span in blocks)[:, None]  # type: ignore[index]
        return sum(block.sums_by(codes[span], groups, weights[span]) for block, span in blocks)

    width = len(matrix.rows.dense)
    raw = np.sum(share(add_up, matrix.rows.spans(width), len(codes) * width), axis=0)
    return np.array([matrix.expansion.from_raw(sums) for sums in raw.T])


def from_sums(fit: Estimate, settings: Chunk) -> LinearMeans | None:
    """With arm set, arm:x needs only the mean of x. A model that has the term x holds that."""
    spec, shift, means, grid = fit.spec, fit.data.shift, column_means(fit), grid_of(fit.data)
    given, count = settings.columns.keys(), settings.length
    touched = {name for name, inputs in grid.inputs.items() if given & inputs}
    if means is None or any(set(grid.inputs[name]) - given for name in touched):
        return None
    sample, rows = grid.factors_at(settings), np.tile(np.append(means, 0.0), (count, 1))
    rows[:, -1] = 0.0 if sample.offset is None else sample.offset

    def values(name: str) -> Floats:
        if name in spec.levels:
            return np.asarray(sample.codes[name][:, None] == np.arange(spec.sizes[name]), float)
        return sample.values[name].values.reshape(count, -1)

    for subterm, span in zip(spec.layout.subterms, spec.spans):
        tables: list[CellWeights] = [
            (values(n), (_SETTING, n)) for n in subterm.factors if n in touched
        ]
        if not tables:
            continue
        if rest := tuple(name for name in subterm.factors if name not in touched):
            if (cells := cell_sums(spec, rest, means + shift)) is None:
                return None
            tables.append((cells, rest))
        rows[:, span] = weighted_columns(spec, subterm, tables, (_SETTING,)) - shift[span]
    return LinearMeans(fit, rows)
