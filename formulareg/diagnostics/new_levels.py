"""Held-out rows whose level the fit never saw. They get the average of the levels that it did."""

from dataclasses import replace

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.design.sample import Sample
from formulareg.estimate import Estimate
from formulareg.formula.levels import locate
from formulareg.inference.prediction import Predictor


def with_known_levels(fit: Estimate, held: Sample, whole: Sample) -> tuple[Sample, dict[str, int]]:
    """The rows in the fit's codes, and by factor how many had a new level.

    Such a row takes the commonest level, and an offset from there to the average. `whole` is the
    same rows with every factor, even one that the fit lost for having a single level.
    """
    training, shifts = fit.data.dataset.whole(), np.zeros(held.count)
    held = replace(held, weights=held.weights if fit.data.has_precisions else None)
    parts = {name: _recoded(own, training.parts[name])[0] for name, own in held.parts.items()}
    held, new = _recoded(replace(held, parts=parts), training)
    columns = dict(held.chunk.columns)
    for effect in fit.effects:
        (codes, levels), known = held.grouping(effect.name), training.grouping(effect.name)[0]
        rows: Ints = np.flatnonzero(locate(levels.values, effect.levels)[codes] < 0)
        common, sources = np.bincount(known).argmax(), np.arange(held.chunk.length)
        sources[held.used(sources)[rows]] = training.used(sources)[np.argmax(known == common)]
        columns[effect.name], new[effect.name] = columns[effect.name].take(sources), rows
        shifts[rows] += np.average(effect.values[known], weights=training.weights)
        shifts[rows] -= effect.values[common]
    held = replace(held, chunk=replace(held.chunk, columns=columns))
    for name in training.codes:
        if len(rows := new[name]):
            shifts[rows] += _to_average(fit, held.take(rows), name, training)
    offset = np.zeros(held.chunk.length) if held.offset is None else held.offset.copy()
    offset[held.positions] += shifts
    counts = {name: len(rows) for name, rows in new.items()}
    for name in whole.codes.keys() - training.codes.keys():
        totals = whole.levels[name].counts
        own = np.bincount(whole.codes[name], minlength=len(totals))
        counts[name] = int(own[own == totals].sum())
    return replace(held, offset=offset), {name: rows for name, rows in counts.items() if rows}


def _recoded(held: Sample, training: Sample) -> tuple[Sample, dict[str, Ints]]:
    codes, new = {}, dict[str, Ints]()
    for name, known in training.levels.items():
        places = locate(held.levels[name].values, known.values)[held.codes[name]]
        new[name] = np.flatnonzero(places < 0)
        codes[name] = np.where(places < 0, known.counts.argmax(), places)
    return replace(held, codes=codes, levels=training.levels), new


def _to_average(fit: Estimate, rows: Sample, name: str, training: Sample) -> Floats:
    """Each level counts as often as it was seen, if the fit can predict these rows at it."""
    asked, sums, totals = Predictor(fit), np.zeros(rows.count), np.zeros(rows.count)
    for code, weight in enumerate(np.bincount(training.codes[name], training.weights)):
        values = asked.linear(replace(rows, codes=rows.codes | {name: np.full(rows.count, code)}))
        sums += weight * np.nan_to_num(values)
        totals += weight * ~np.isnan(values)
    return sums / totals - asked.linear(rows)
