"""Would a square and a cube of the predicted value (RESET), or of one predictor, fit better?"""

import heapq
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from formulareg.arrays import Floats
from formulareg.inference.checks.residuals import FITTED, Residuals, pilot_rows
from formulareg.inference.checks.verdicts import EVIDENCE, OK, Check, grade, not_checked
from formulareg.models.options import NeweyWest

LIMITS = (0.01, 0.05)
_MEASURE = "share of the residual variance that a curve explains"
_SUSPECTS = 3  # predictors that get the exact test, which takes a pass over the design
_NEW_DIRECTION = 1e-10  # the squared length that a power must keep outside the model's columns


class _Curve(NamedTuple):
    p: float
    share: float
    name: str
    basis: Floats


def linearity(residuals: Residuals) -> Check:
    suspects, tried = _suspects(residuals)
    if not suspects:
        return not_checked("The model has no predictor along which the outcome could curve.")
    columns = np.empty((2 * len(suspects) + 1, residuals.count))
    for index, (_, values) in enumerate(suspects):
        _fill_powers(columns[2 * index : 2 * index + 2], values, residuals.root_weights)
    columns[-1] = residuals.weighted
    if not residuals.is_squared:  # such a fit ignores wild rows, and so must its check
        limit = 4 * np.median(np.abs(residuals.weighted[residuals.free])) or 1.0
        np.clip(columns[-1], -limit, limit, out=columns[-1])
    columns = residuals.unexplained(columns)
    errors = columns[-1] / np.linalg.norm(columns[-1])
    curves = []
    for index, (name, _) in enumerate(suspects):
        if len(basis := _orthonormal(columns[2 * index : 2 * index + 2])):
            share = min(float(np.sum((basis @ errors) ** 2)), 1.0)
            p = float(special.betainc((residuals.df - len(basis)) / 2, len(basis) / 2, 1 - share))
            curves.append(_Curve(p, share, name, basis))
    if not curves:
        return Check(0.0, _MEASURE, math.nan, OK, "The model leaves no room for a missed curve.")
    # With one predictor the two curves are the same, and the predictor's name is of more use.
    best = max(curves, key=lambda c: (-float(f"{c.p:.4e}"), round(c.share, 8), c.name != FITTED))
    p = min(max(best.p, _sandwich_p(residuals, best.basis, errors)) * tried, 1.0)
    verdict = grade(best.share, LIMITS, p < EVIDENCE)
    if verdict == OK:
        finding = "There is no clear sign of a curve that the model misses."
        if p < EVIDENCE:
            finding = f"A curve along {best.name} can be detected, but is too slight to matter."
        return Check(best.share, _MEASURE, p, OK, finding)
    finding = (
        f"The model misses a curve along {best.name}, which accounts for {best.share:.0%} of the "
        "variation that it leaves unexplained."
    )
    remedy = f"Let it bend: put poly({best.name}, 3) or bs({best.name}, df=5) in the formula."
    if best.name == FITTED:
        remedy = (
            "Add an interaction (a * b) or a curve (poly(x, 2)), or model log() of the outcome."
        )
    return Check(best.share, _MEASURE, p, verdict, finding, remedy)


def _suspects(residuals: Residuals) -> tuple[list[tuple[str, Floats]], int]:
    """The variables to test, and the number that they were chosen from."""
    rows, tried = pilot_rows(residuals.count), 0
    root_weights, errors = residuals.root_weights[rows], residuals.weighted[rows]

    def promise(predictor: tuple[str, Floats]) -> float:
        nonlocal tried
        tried += 1
        values, powers = _centred(predictor[1][rows]), np.empty((2, len(errors)))
        _fill_powers(powers, values, root_weights)
        line = _orthonormal(_unit(np.array([root_weights, values * root_weights])))
        return float(np.sum((_orthonormal(powers - powers @ line.T @ line) @ errors) ** 2))

    suspects = heapq.nlargest(_SUSPECTS, residuals.predictors(), key=promise)
    if residuals.fitted.any():
        suspects.append((FITTED, residuals.fitted))
        tried += len(residuals.fit.spec.names) > 2 or not tried or bool(residuals.fit.effects)
    return suspects, tried


def _centred(values: Floats) -> Floats:
    values = values - values.mean()
    return values / (np.abs(values).max() or 1.0)


def _unit(rows: Floats) -> Floats:
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(1e-300)[:, None]
    return rows


def _fill_powers(out: Floats, values: Floats, root_weights: Floats) -> None:
    values = _centred(values)
    np.multiply(values * values, root_weights, out=out[0])
    np.multiply(out[0], values, out=out[1])
    _unit(out)


def _orthonormal(rows: Floats) -> Floats:
    """A basis for what is left of rows that once had unit length."""
    values, vectors = np.linalg.eigh(rows @ rows.T)
    kept = values > _NEW_DIRECTION
    return (vectors[:, kept] / np.sqrt(values[kept])).T @ rows


def _sandwich_p(residuals: Residuals, basis: Floats, errors: Floats) -> float:
    """The same test with a robust covariance: uneven or linked errors must not pass for a curve."""
    sizes, se = basis @ errors, residuals.fit.options.se
    slack = 1 - np.einsum("ij,ij->j", basis, basis)
    scores = basis * ((errors - sizes @ basis) / np.maximum(slack, 1e-8))
    df, groups = residuals.df - len(basis), residuals.clusters()
    if isinstance(se, NeweyWest):  # runs of rows that outlast the lags stand in for clusters
        groups = [residuals.places() // (2 * se.lags + 1)]
    if groups:
        codes = min(groups, key=np.max)
        scores = np.array([np.bincount(codes, row) for row in scores])
        df = max(min(df, scores.shape[1] - len(basis)), 1)
    values, vectors = np.linalg.eigh(scores @ scores.T)
    statistic = np.sum((sizes @ vectors) ** 2 / values.clip(1e-300))
    return float(special.fdtrc(len(basis), df, statistic / len(basis)))
