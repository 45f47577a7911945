"""The dependencies behind aliased columns: what they are, and which rows obey them."""

import numpy as np
from scipy.linalg import null_space

from formulareg.arrays import Floats, Mask, row_norms
from formulareg.estimate import Estimate
from formulareg.numerics.matrix import Matrix

_MOST_TERMS = 6


def dependencies(fit: Estimate) -> list[str]:
    """Each aliased column in terms of the earlier ones, as in 'total = a + b'."""
    combinations = zip(fit.coefficients.aliased, natural_null(fit).T)
    return [
        f"{fit.spec.names[column]} = {_sum_in_words(fit, -combination[:column])}"
        for column, combination in combinations
    ]


def _sum_in_words(fit: Estimate, multiples: Floats) -> str:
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


def is_estimable(fit: Estimate, leaks: Floats, null: Floats) -> Mask:
    """Given shifted rows times the `null` directions: which rows have no part in any of those."""
    slack = 1e-5 * fit.data.column_sizes + 1e-12 * np.abs(fit.data.shift)
    return np.asarray((np.abs(leaks) <= slack @ np.abs(null)).all(axis=1))


def is_determined(fit: Estimate, rows: Floats) -> Mask:
    """Which shifted rows have a finite estimate."""
    null = fit.coefficients.undetermined
    return is_estimable(fit, rows @ null, null)


def is_endless(fit: Estimate, matrix: Matrix) -> Mask:
    """Which rows' predictions grow without end. A chance or a count has a limit instead."""
    found, lost = np.zeros(matrix.rows.count, dtype=bool), fit.coefficients.unbounded
    if fit.distribution is not None and lost.size and not fit.distribution.family.is_discrete:
        for span, block in matrix.blocks(sparse=True):
            found[span] = ~is_estimable(fit, block @ lost, lost)
    return found


def is_lost(fit: Estimate) -> Mask:
    """Which coefficients are aliased, or have no finite estimate."""
    lost = np.zeros(len(fit.spec.names), dtype=bool)
    if fit.coefficients.unbounded.size:
        lost[:] = fit.data.natural_directions(fit.coefficients.unbounded).any(axis=1)
    lost[fit.coefficients.aliased] = True
    return lost


def absences(fit: Estimate) -> dict[str, str]:
    """By name, what a table shows in place of each estimate that is lost."""
    return {
        fit.spec.names[column]: "aliased" if column in fit.coefficients.aliased else "not finite"
        for column in np.flatnonzero(is_lost(fit))
    }


def natural_null(fit: Estimate) -> Floats:
    """The dependencies among the columns as they are, with rounding noise set to zero."""
    null = fit.data.natural_directions(fit.coefficients.null)
    null[fit.coefficients.aliased, np.arange(null.shape[1])] = 1.0
    return null


def estimable_part(fit: Estimate, constraints: Floats, with_unbounded: bool = True) -> Floats:
    """As much of constraints·coefficients = 0 as the data give a finite estimate of."""
    null = natural_null(fit) if len(fit.coefficients.aliased) else fit.coefficients.null
    if with_unbounded and fit.coefficients.unbounded.size:
        null = np.hstack([null, fit.data.natural_directions(fit.coefficients.unbounded)])
    if not (null.shape[1] and len(constraints)):
        return constraints
    sizes = np.where(fit.data.column_sizes > 0, fit.data.column_sizes, 1.0)
    constraints = constraints / row_norms(constraints / sizes)[:, None]
    leaks = constraints @ (null / row_norms(null.T * sizes))
    if (largest := np.abs(leaks).max()) <= 1e-8:
        return constraints
    return np.asarray(null_space(leaks.T, 1e-8 / largest).T @ constraints)
