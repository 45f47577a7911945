"""The shape of the residuals: their distance from a bell curve, and single wild rows."""

import math

import numpy as np
from scipy import special

from formulareg.arrays import Floats
from formulareg.errors import counted, listing
from formulareg.inference.checks.residuals import Residuals, rescaling_advice
from formulareg.inference.checks.verdicts import CAUTION, EVIDENCE, OK, PROBLEM, Check, grade

SHAPE_LIMITS = (1.0, 2.0)
# Jarque and Bera's p-value runs far too small in short data, so it must be smaller still.
SHAPE_EVIDENCE = 1e-4
# With this many spare rows, tests and confidence intervals hardly depend on the errors' shape.
_AMPLE_DF = 200
_MOST_OUTLIERS = 0.1  # as a share of the spare rows
_SHAPE = "√(skewness² + excess kurtosis² / 4), which is 0 for a bell curve"
_EVENED = ", after evening out the scatter"


def normality(residuals: Residuals, spreads: Floats | None) -> Check:
    """`spreads` takes out uneven scatter, which would otherwise show here as heavy tails."""
    evened = residuals.standard if spreads is None else residuals.standard / spreads
    values = evened[residuals.free]
    values = (values - values.mean()) / (values.std() or 1.0)
    squares, count = values * values, len(values)
    skewness, kurtosis = squares @ values / count, squares @ squares / count - 3
    size = math.hypot(skewness, kurtosis / 2)
    p = math.exp(-count * size**2 / 12)
    measure, verdict = _SHAPE + _EVENED * (spreads is not None), OK
    # Residuals that share their rows with many coefficients hold less evidence than their count.
    if math.exp(-min(residuals.df, count) * size**2 / 12) < SHAPE_EVIDENCE:
        verdict = grade(size, SHAPE_LIMITS)
    if verdict == OK:
        return Check(size, measure, p, OK, "The errors show no marked departure from a bell curve.")
    if skewness**2 > kurtosis / 4:
        shape = f"are lopsided, with a long tail of {'high' if skewness > 0 else 'low'} values"
    else:
        shape = f"have {'more' if kurtosis > 0 else 'fewer'} extreme values than a bell curve"
    if not residuals.is_squared:
        finding = f"The errors {shape}, but this fit's loss does not assume a bell curve."
        return Check(size, measure, p, OK, finding)
    harm = "p-values and intervals are only rough"
    if residuals.df >= _AMPLE_DF:
        verdict, harm = CAUTION, "with this many rows that mainly harms prediction intervals"
    finding = f"The errors {shape}; {harm}."
    advice = rescaling_advice(residuals.fit)
    remedy = f"{advice[0].upper()}{advice[1:]}{_or_absolute_loss(residuals)}."
    return Check(size, measure, p, verdict, finding, remedy)


def _or_absolute_loss(residuals: Residuals) -> str:
    return "" if residuals.fit.effects else ', or use loss="absolute"'


def outliers(residuals: Residuals, spreads: Floats | None) -> Check:
    """Bonferroni's test of the largest residual, then of the next without it, and so on.

    Going on past a row that passes finds outliers that hide each other by widening the scale.
    """
    df, evened = residuals.df, 1.0 if spreads is None else spreads
    squares = (residuals.standard / evened) ** 2
    most = max(int(_MOST_OUTLIERS * df), 1)
    rows = np.argpartition(squares, -most)[-most:]
    rows = rows[np.argsort(-squares[rows])]
    # Exact for the first row. Later ones can share a part, as the rows of an absorbed pair do.
    plain = (residuals.weighted / evened) ** 2
    left = plain.sum() - np.append(squares[rows[0]], np.cumsum(plain[rows])[1:])
    dfs, tests = df - np.arange(1, most + 1), 2 * np.count_nonzero(residuals.free)
    t = np.sqrt(squares[rows] * dfs / left.clip(0))
    # No t below the normal distribution's limit can pass, which spares most of the work.
    near = np.flatnonzero(t > -special.ndtri(EVIDENCE / tests))
    wild = near[tests * special.stdtr(dfs[near], -t[near]) < EVIDENCE]
    count = int(wild[-1]) + 1 if len(wild) else 0
    decisive = int(wild[0]) if count else 0
    p = min(float(tests * special.stdtr(dfs[decisive], -t[decisive])), 1.0)
    size, measure = float(t[0]), "largest studentised residual" + _EVENED * (spreads is not None)
    if not count:
        return Check(size, measure, p, OK, "No row lies further from the fit than chance allows.")
    named = listing(residuals.sample.index()[rows[:count]], 3, str)
    finding = f"Row {named} lies" if count == 1 else f"{counted(count, 'row')} ({named}) lie"
    finding += " much further from the fit than chance allows"
    remedy = "Look for recording errors there"
    if not residuals.is_squared:
        if residuals.fit.options.loss != "absolute":
            return Check(size, measure, p, CAUTION, finding + ".", remedy + ".")
        finding += ", which absolute loss gives little say."
        return Check(size, measure, p, OK, finding, remedy + ".")
    # The most that leaving a row out can move any estimate, in standard errors.
    slack = residuals.slack[rows[:count]]
    shift = np.nanmax(t[:count] * np.sqrt((1 - slack) / slack), initial=0.0)
    remedy += f"; see influence() and sensitivity(){_or_absolute_loss(residuals)}."
    if shift >= 1:
        finding += ", enough to move the estimates by a standard error or more."
        return Check(size, measure, p, PROBLEM, finding, remedy)
    finding += ", though no single row moves an estimate by as much as a standard error."
    return Check(size, measure, p, CAUTION, finding, remedy)
