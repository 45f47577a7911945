"""The dependencies behind aliased columns: what they are, and which rows obey them."""

import math

import numpy as np

from formulareg.arrays import Floats, Mask, row_norms
from formulareg.estimate import Fit

_MOST_TERMS = 6


def dependencies(fit: Fit) -> list[str]:
    """Each aliased column in terms of the earlier ones, as in 'total = a + b'."""
    combinations = zip(fit.estimate.aliased, natural_null(fit).T)
    return [
        f"{fit.spec.names[column]} = {_sum_in_words(fit, -combination[:column])}"
        for column, combination in combinations
    ]


def _sum_in_words(fit: Fit, multiples: Floats) -> str:
    columns = [column for column in np.flatnonzero(multiples) if column >= fit.shown.start]
    parts = []
    for column in columns[:_MOST_TERMS]:
        term, name = f"{abs(multiples[column]):.6g}", fit.spec.names[column]
        if column or not fit.spec.recipe.intercept:
            term = name if term == "1" else f"{term}*{name}"
        parts.append(f"{'+' if multiples[column] > 0 else '-'} {term}")
    parts += ["+ ..."] * (len(columns) > _MOST_TERMS) + ["+ absorbed effects"] * bool(fit.effects)
    text = " ".join(parts).removeprefix("+ ") or "0 on every row"
    return "-" + text[2:] if text.startswith("- ") else text


def column_sizes(fit: Fit) -> Floats:
    """The root mean square of each shifted column."""
    sizes = row_norms(fit.problem.factor.T) / math.sqrt(fit.problem.summary.total_weight)
    if fit.effects:  # the effects may have taken all of a column
        sizes = np.maximum(sizes, fit.problem.absorption.sizes)  # type: ignore[union-attr]
    return sizes


def is_estimable(fit: Fit, leaks: Floats) -> Mask:
    """Given shifted rows times the null vectors: which rows obey every dependency in the design."""
    slack = 1e-5 * column_sizes(fit) + 1e-12 * np.abs(fit.problem.shift)
    return np.asarray((np.abs(leaks) <= slack @ np.abs(fit.estimate.null)).all(axis=1))


def natural_null(fit: Fit) -> Floats:
    """The dependencies among the columns as they are, with rounding noise set to zero."""
    shift, sizes, null = fit.problem.shift, column_sizes(fit), fit.estimate.null.copy()
    parts = np.abs(null) * sizes[:, None]
    null[(parts < 1e-7 * parts.max(axis=0)) & (parts > 0)] = 0.0
    null[fit.estimate.aliased, np.arange(null.shape[1])] = 1.0
    if shift.any():
        null[0] -= shift @ null
        noise = (1e-7 * sizes + 1e-12 * np.abs(shift))[1:] @ np.abs(null[1:])
        null[0, np.abs(null[0]) <= noise] = 0.0
    return null
