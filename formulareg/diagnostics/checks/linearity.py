"""Would a square and a cube of the predicted value (RESET), or of one predictor, fit better?"""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special

from formulareg.arrays import Floats
from formulareg.diagnostics.checks.advice import as_code
from formulareg.diagnostics.checks.residuals import FITTED, Residuals
from formulareg.diagnostics.checks.verdicts import OK, SLIGHT, Axis, Check, Label, not_checked

LIMITS = (0.01, 0.05)
_MEASURE = "share of the residual variance that a curve explains"
_SUSPECTS = 3  # predictors that get the exact test, which takes a pass over the design
_FEW_VALUES = 6
_BATCH = 12  # predictors that are ranked at once
_NEW_DIRECTION = 1e-10  # the squared length that a power must keep outside the model's columns


class _Curve(NamedTuple):
    p: float
    share: float
    along: Axis
    basis: Floats


def linearity(residuals: Residuals, label: Label) -> Check:
    """The most evident curve, with its p-value corrected for the number of variables tried."""
    suspects, tried = _suspects(residuals)
    if not suspects:
        return not_checked("The model has no predictor along which the outcome could curve.")
    columns = np.empty((2 * len(suspects) + 1, residuals.count))
    for index, (_, values) in enumerate(suspects):
        columns[2 * index : 2 * index + 2] = _powers(values[None], residuals.root_weights, 2)[0]
    columns[-1] = residuals.misfit()
    columns = residuals.unexplained(columns)
    errors = columns[-1] / residuals.length(columns[-1])
    curves = []
    for index, suspect in enumerate(suspects):
        if len(basis := _orthonormal(columns[2 * index : 2 * index + 2])):
            share = min(float(np.sum((basis @ errors) ** 2)), 1.0)
            df = residuals.curve_df - len(basis)
            p = float(special.betainc(df / 2, len(basis) / 2, 1 - share))
            share = min(share * (residuals.count / residuals.worth), 1.0)
            curves.append(_Curve(p, share, Axis(*suspect), basis))
    if not curves:
        return not_checked("The model already fits any curve that this check could try.")
    # With one predictor the two curves are the same, and the predictor's name is of more use.
    best = max(
        curves, key=lambda c: (-float(f"{c.p:.4e}"), round(c.share, 8), c.along.name != FITTED)
    )
    p = min(max(best.p, sandwich_p(residuals, best.basis, errors)) * tried, 1.0)
    textbook_p = min([best.p * tried, *(c.p for c in curves if c.along.name == FITTED)])
    check, name = Check.graded(best.share, LIMITS, _MEASURE, p, textbook_p), label(best.along.name)
    if check.verdict == OK:
        return check.saying("There is no clear sign of a curve that the model misses.")
    check, finding = replace(check, along=best.along), f"The model misses a curve along {name}, "
    if check.verdict == SLIGHT:
        finding += f"but it accounts for under {LIMITS[0]:.0%} of the unexplained variation."
        return check.saying(finding)
    finding += f"which accounts for {best.share:.0%} of the variation that it leaves unexplained."
    if not check.is_flagged:
        finding = f"The residuals curve along {name}, but chance or a few rows could explain it."
    return check.saying(finding, formula=_remedy(residuals, best.along))


def _remedy(residuals: Residuals, along: Axis) -> str:
    """A term that can be fitted to these values, and bends more than those that the model has."""
    if along.name == FITTED:
        return "Add an interaction, as in a * b, or let a predictor bend, as in bs(x, df=5)."
    spec, name = residuals.fit.spec, along.name
    factors = spec.recipe.factors
    sources = set(factors[name].program.columns if name in factors else [name])
    width = sum(
        len(columns)
        for term, columns in spec.term_columns().items()
        if len(term) == 1 and set(factors[term[0]].program.columns) == sources
    )
    code = as_code(residuals.fit, name)
    df = max(5, 2 * width)
    is_coarse = len(np.unique(along.values[residuals.pilot])) <= max(_FEW_VALUES, df + 1)
    term = f"C({code})" if is_coarse else f"bs({code}, df={df})"
    return f"Let it bend: put {term} in the formula, in place of its present terms."


def _suspects(residuals: Residuals) -> tuple[list[tuple[str, Floats]], int]:
    """The variables to test, and the number that they were chosen from."""
    rows, predictors = residuals.pilot, residuals.predictors()
    ranked: list[tuple[float, tuple[str, Floats]]] = []
    tried = 0
    errors = residuals.misfit() if residuals.fit.distribution else residuals.weighted
    while batch := list(islice(predictors, _BATCH)):
        tried += len(batch)
        values = np.array([column[rows] for _, column in batch])
        ranked += zip(_promise(values, residuals.root_weights[rows], errors[rows]), batch)
        ranked = sorted(ranked, key=lambda pair: -pair[0])[:_SUSPECTS]
    suspects = [predictor for _, predictor in ranked]
    if residuals.fitted.any():
        suspects.append((FITTED, residuals.fitted))
        tried += len(residuals.fit.spec.names) > 2 or not tried or bool(residuals.fit.effects)
    return suspects, tried


def _promise(values: Floats, root_weights: Floats, errors: Floats) -> Floats:
    """What a cubic in each row of `values` explains, with no regard to the other predictors."""
    powers = _powers(values, root_weights, 0)
    sums = (powers @ errors)[..., None]
    grams = powers @ powers.swapaxes(1, 2) + _NEW_DIRECTION * np.eye(4)
    return np.sum(sums * np.linalg.solve(grams, sums), axis=(1, 2))


def _powers(values: Floats, root_weights: Floats, lowest: int) -> Floats:
    """For each row of `values`, its powers from the `lowest` to the cube, at unit length."""
    values = values - values.mean(axis=1, keepdims=True)
    values /= np.abs(values).max(axis=1, keepdims=True).clip(1e-300)
    powers = np.empty((len(values), 4 - lowest, values.shape[1]))
    np.multiply(values**lowest, root_weights, out=powers[:, 0])
    for step in range(1, 4 - lowest):
        np.multiply(powers[:, step - 1], values, out=powers[:, step])
    powers /= np.sqrt(np.einsum("kij,kij->ki", powers, powers)).clip(1e-300)[..., None]
    return powers


def _orthonormal(rows: Floats) -> Floats:
    """A basis for what is left of rows that once had unit length."""
    values, vectors = np.linalg.eigh(rows @ rows.T)
    kept = values > _NEW_DIRECTION
    return (vectors[:, kept] / np.sqrt(values[kept])).T @ rows


def sandwich_p(residuals: Residuals, basis: Floats, errors: Floats) -> float:
    """The same test with a robust covariance: uneven or linked errors must not pass for a curve."""
    sizes, df = basis @ errors, residuals.curve_df - len(basis)
    slack = 1 - np.einsum("ij,ij->j", basis, basis)
    scores = residuals.independent_sums(basis * ((errors - sizes @ basis) / slack.clip(1e-8)))
    df = max(min(df, scores.shape[1] - len(basis)), 1)
    values, vectors = np.linalg.eigh(scores @ scores.T)
    statistic = np.sum((sizes @ vectors) ** 2 / values.clip(1e-300))
    return float(special.fdtrc(len(basis), df, statistic / len(basis)))
