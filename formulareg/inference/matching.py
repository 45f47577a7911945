"""Whether several fits are of the same rows, response and weights."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from formulareg.arrays import Ints, Mask
from formulareg.design.sample import Sample
from formulareg.errors import FormulaRegError, listing
from formulareg.estimate import Estimate


def _samples(fits: Sequence[Estimate]) -> list[Sample]:
    return [fit.data.dataset.whole("compare()") for fit in fits]


def _keys(samples: Sequence[Sample]) -> list[pd.Index]:
    """What identifies each fit's rows: their places if the tables share an index, or labels."""
    tables = [sample.chunk.labels() for sample in samples]
    if all(tables[0].equals(table) for table in tables):
        return [sample.used(pd.RangeIndex(len(tables[0]))) for sample in samples]
    labels = [sample.index() for sample in samples]
    if all(labels[0].equals(own) for own in labels):
        return [pd.RangeIndex(len(labels[0]))] * len(samples)
    if not all(table.is_unique for table in tables):
        raise FormulaRegError(
            "the fits are of different tables with repeated index labels, so their rows cannot be "
            "matched. Fit them all on one table, or give its rows distinct labels first."
        )
    return labels


def unshared_rows(fits: Sequence[Estimate]) -> list[Mask]:
    """For each fit, its rows that some other fit lacks."""
    keys = _keys(_samples(fits))
    masks = [~np.all([own.isin(other) for other in keys], axis=0) for own in keys]
    if masks[0].all():
        raise FormulaRegError("the fits have no rows in common. Fit them on the same table.")
    return masks


def row_orders(fits: Sequence[Estimate], names: Sequence[str]) -> list[Ints]:
    """Where each fit holds the first fit's rows. Fits that cannot be compared are an error."""
    samples = _samples(fits)
    keys, orders = _keys(samples), []
    for name, key in zip(names, keys):
        orders.append(key.get_indexer(keys[0]))
        if len(key) != len(keys[0]) or orders[-1].min() < 0:
            counts = listing(zip(names, keys), 8, lambda pair: f"{pair[0]} uses {len(pair[1]):,}")
            raise FormulaRegError(
                f"{names[0]} and {name} are fitted to different rows ({counts}), so their "
                "likelihoods cannot be compared.\nPass common_rows=True to refit on the rows that "
                "they share. Rows are matched by their index labels."
            )
    responses = [s.used(s.outcome)[order] for s, order in zip(samples, orders)]
    weights = [1.0 if s.weights is None else s.weights[order] for s, order in zip(samples, orders)]
    for i in range(1, len(fits)):
        pair = f"{names[0]} and {names[i]} have different"
        if not np.array_equal(responses[0], responses[i]):
            first, other = (fits[k].spec.recipe.response_name for k in (0, i))
            what = f"{first} and {other}" if first != other else f"other values of {first}"
            raise FormulaRegError(
                f"{pair} responses ({what}), so their likelihoods cannot be compared. "
                "Fit the same response, on the same rows of one table."
            )
        if np.any(weights[0] != weights[i]) or fits[0].data.weighting != fits[i].data.weighting:
            raise FormulaRegError(
                f"{pair} weights. Fit both with the same weights=.", options=["weights"]
            )
    return orders
