"""The shape of the residuals: their distance from a bell curve, and single wild rows."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.diagnostics.checks.advice import proviso
from formulareg.diagnostics.checks.mixed.residuals import MixedResiduals
from formulareg.diagnostics.checks.residuals import FamilyResiduals, Residuals
from formulareg.diagnostics.checks.verdicts import (
    ALLOWED,
    CAUTION,
    EVIDENCE,
    HINT,
    MAY_BE_CHANCE,
    OK,
    PROBLEM,
    UNCLEAR,
    Check,
    not_checked,
)
from formulareg.diagnostics.influence import measures
from formulareg.errors import counted, listing
from formulareg.inference.covariance.sandwich import cautious_se

SHAPE_LIMITS = (0.7, 2.0)
# With this many spare rows, tests and confidence intervals hardly depend on the errors' shape.
AMPLE_DF = 200
_AMPLE_EVENTS = 30  # the same, for the rows with the rarer of two outcomes
FEWEST_FOR_SHAPE = 8
_MOST_OUTLIERS = 0.1  # as a share of the spare rows
# Absolute loss passes through a wild row whose leverage is much higher than this.
_RESISTED_LEVERAGE = 0.2
_SHAPE = "√(skewness² + excess kurtosis² / 4), which is 0 for a bell curve"
_EVENED = ", after evening out the scatter"
_NO_INTERVALS = "Do not rely on prediction intervals."
_TWO_HUMPS = "If the errors fall in two humps, add the predictor that tells them apart."
_STUDENTISED = "largest studentised residual"
_TWO_VALUES = not_checked("An outcome with two values has no wild ones, however rare either is.")


def normality(residuals: Residuals, spreads: Floats | None) -> Check:
    """`spreads` takes out uneven scatter, which would otherwise show here as heavy tails."""
    if not residuals.is_squared:
        return not_checked("This fit's loss does not assume a bell curve.")
    fit, (skewness, kurtosis) = residuals.fit, shape_of(residuals, spreads)
    size, measure = math.hypot(skewness, kurtosis / 2), _SHAPE + _EVENED * (spreads is not None)
    if residuals.outcome.is_binary:
        return _of_two_values(residuals, Check(size, measure, math.nan, CAUTION))
    # Residuals that share their rows with many coefficients hold less evidence than their count.
    rows = min(residuals.df + 1, int(np.count_nonzero(residuals.free)))
    if rows < FEWEST_FOR_SHAPE:
        return not_checked("There are too few rows to judge the shape of the errors.")
    check = Check.graded(size, SHAPE_LIMITS, measure, doornik_hansen(skewness, kurtosis, rows))
    if is_lopsided := skewness**2 > abs(kurtosis) / 4:
        finding = f"are lopsided, with a long tail of {'high' if skewness > 0 else 'low'} values"
    else:
        finding = f"have {'more' if kurtosis > 0 else 'fewer'} extreme values than a bell curve"
    if not check.is_flagged:
        sound = "The errors show no clear departure from a bell curve."
        return check.worded(sound, f"The errors {finding}", ", but only slightly.")
    verdict, harm = check.verdict, "p-values and intervals are only rough"
    if residuals.df >= AMPLE_DF:
        verdict, harm = CAUTION, "with this many rows that mainly harms prediction intervals"
    remedies = {"intervals": _NO_INTERVALS}
    if kurtosis < 0 and not residuals.outcome.is_tied:
        remedies["formula"] = _TWO_HUMPS
    elif _suits_absolute_loss(residuals):
        remedies["loss"] = 'loss="absolute" fits the median, and assumes no bell curve.'
    if kurtosis > 0 and not (is_lopsided or residuals.outcome.is_tied):
        remedies["family"] = f'To model the heavy tails, use family="student"{proviso(fit)}.'
    return check.saying(f"The errors {finding}; {harm}.", verdict, **remedies)


def shape_of(residuals: Residuals, spreads: Floats | None) -> tuple[float, float]:
    evened = residuals.standard if spreads is None else residuals.standard / spreads
    return moments_of(evened[residuals.free])


def moments_of(values: Floats) -> tuple[float, float]:
    """The skewness and the excess kurtosis."""
    values = (values - values.mean()) / (values.std() or 1.0)
    squares, count = values * values, len(values)
    return float(squares @ values) / count, float(squares @ squares) / count - 3


def doornik_hansen(skewness: float, excess_kurtosis: float, n: int) -> float:
    """The p-value. Unlike Jarque and Bera's, it holds in short data."""
    beta = 3 * (n**2 + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    omega2 = math.sqrt(2 * (beta - 1)) - 1
    scaled = skewness * math.sqrt((omega2 - 1) * (n + 1) * (n + 3) / (12 * (n - 2)))
    of_skewness = math.asinh(scaled) / math.sqrt(math.log(omega2) / 2)
    # Given the skewness, the kurtosis is close to a gamma variable, whose cube root is normal.
    common = (n + 5) * (n + 7) / (6 * (n - 3) * (n + 1) * (n**2 + 15 * n - 4))
    shape = common * ((n - 2) * (n**2 + 27 * n - 70) + skewness**2 * (n - 7) * (n**2 + 2 * n - 5))
    gamma = common / 2 * (n**3 + 37 * n**2 + 11 * n - 313) * (excess_kurtosis + 2 - skewness**2)
    of_kurtosis = (math.cbrt(gamma / shape) - 1 + 1 / (9 * shape)) * math.sqrt(9 * shape)
    return math.exp(-(of_skewness**2 + of_kurtosis**2) / 2)


def _of_two_values(residuals: Residuals, check: Check) -> Check:
    """No test is needed."""
    finding = "The outcome takes only two values, so its errors cannot follow a bell curve"
    rarer = int(residuals.outcome.counts.min())
    if rarer < _AMPLE_EVENTS:
        finding += f". With the rarer one in only {counted(rarer, 'row')}, p-values are rough."
        return check.saying(finding, test="Confirm them with an exact test, such as Fisher's.")
    if residuals.fit.mixed is not None:
        return check.saying(finding + ".", intervals=_NO_INTERVALS)
    if not residuals.fit.covariance.is_robust:
        remedy = f'Use se="{cautious_se(residuals.fit)}", and no prediction intervals.'
        return check.saying(finding + ".", se=remedy)
    finding += ". This fit's robust standard errors allow for that; prediction intervals do not."
    return check.saying(finding, ALLOWED)


def _suits_absolute_loss(residuals: Residuals) -> bool:
    """The median of tied values moves in jumps, and absolute loss takes no absorb= or penalty=."""
    return bool(residuals.fit.squares) and not (residuals.outcome.is_tied or residuals.fit.effects)


def outliers(residuals: Residuals, spreads: Floats | None) -> Check:
    """Bonferroni's test of the largest residual, then of the next without it, and so on.

    Going on past a row that passes finds outliers that hide each other by widening the scale.
    """
    if not residuals.is_squared:
        return not_checked("The test for outliers needs least squares. Check that fit for them.")
    if residuals.outcome.is_binary:
        return _TWO_VALUES
    df, evened = residuals.df, 1.0 if spreads is None else spreads
    # Evening out may excuse a row, but not accuse one that a plot would show close to the fit.
    squares = (residuals.standard / np.maximum(evened, 1.0)) ** 2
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
    # Rows taken out narrow the scale, so later ones must pass a stricter limit.
    levels = np.where(near, EVIDENCE / 4, EVIDENCE)
    wild = near[tests * special.stdtr(dfs[near], -t[near]) < levels]
    count = int(wild[-1]) + 1 if len(wild) else 0
    decisive = int(wild[0]) if count else 0
    p = min(float(tests * special.stdtr(dfs[decisive], -t[decisive])), 1.0)
    # The most that leaving a row out can move any estimate, in standard errors.
    slack = residuals.slack[rows[:count]]
    shifts = t[:count] * np.sqrt((1 - slack) / slack)
    check = Check(float(t[0]), _STUDENTISED, p, OK)
    return _of_wild_rows(residuals, check, rows, shifts, spreads)


def improbable_rows(residuals: FamilyResiduals, spreads: Floats | None) -> Check:
    """Bonferroni's test of each row's chance of an outcome at least as extreme as its own."""
    if residuals.rows.obstacle:
        return not_checked(residuals.rows.obstacle)
    sizes = np.abs(residuals.rows.normal_scores(1.0)) * residuals.free
    sizes /= 1.0 if spreads is None else np.maximum(spreads, 1.0)
    mildest = ", with a range taken at its mildest" * bool(residuals.rows.is_lumped.any())
    return _bonferroni(residuals, sizes, math.inf, f"largest quantile residual{mildest}", spreads)


def deleted_rows(residuals: MixedResiduals, spreads: Floats | None) -> Check:
    """Bonferroni's test for a mixed fit, of each row against what all the others predict."""
    if residuals.outcome.is_binary:
        return _TWO_VALUES
    # A wild row swells the errors' variance, which rests only on the df within groups.
    df = max(residuals.df, 2)
    evened = measures(residuals.fit)["std_resid"] / (1 if spreads is None else spreads.clip(1))
    squares = np.nan_to_num(evened) ** 2
    t = np.sqrt(squares * (df - 1) / (df - squares).clip(1))
    return _bonferroni(residuals, t, df - 1, _STUDENTISED, spreads, residuals.rows.levels[0].codes)


def _bonferroni(
    residuals: Residuals,
    t: Floats,
    df: float,
    measure: str,
    spreads: Floats | None,
    groups: Ints | None = None,
) -> Check:
    tests = 2 * np.count_nonzero(residuals.free)
    wild = np.flatnonzero(t > -special.stdtrit(df, EVIDENCE / tests))
    wild = wild[np.argsort(-t[wild])]
    if groups is not None:  # a wild row drags its group's effect, so its companions look wild too
        wild = wild[np.sort(np.unique(groups[wild], return_index=True)[1])]
    shifts = np.sqrt(residuals.pulls()[wild] * residuals.fit.coefficient_count)
    rows = wild if len(wild) else np.argmax(t, keepdims=True)
    p = min(float(tests * special.stdtr(df, -t[rows[0]])), 1.0)
    return _of_wild_rows(residuals, Check(float(t[rows[0]]), measure, p, OK), rows, shifts, spreads)


def _of_wild_rows(
    residuals: Residuals, check: Check, rows: Ints, shifts: Floats, spreads: Floats | None
) -> Check:
    """`rows` has the furthest first. Those that are wild have `shifts`, in standard errors."""
    count, (puller, pull) = len(shifts), _pull(residuals)
    check = check if spreads is None else replace(check, measure=check.measure + _EVENED)
    remedies = {"influence": "Look for recording errors there; see influence() and sensitivity()."}
    if not count:
        given = ", given the spread that was found" * (spreads is not None)
        finding = f"No row lies further from the fit than chance allows{given}."
        if check.p < HINT:
            finding = f"Row {_named(residuals, rows[:1])} lies far from the fit{MAY_BE_CHANCE}"
        elif not pull:
            return check.saying(finding)
        return check.saying(finding + pull, UNCLEAR, **remedies)
    named = _named(residuals, rows[:count])
    finding = f"Row {named} lies" if count == 1 else f"{counted(count, 'row')} ({named}) lie"
    finding += " much further from the fit than chance allows"
    shift = np.nanmax(shifts, initial=0.0)
    leverage = 1 - residuals.slack[np.append(rows[:count], puller)].min()
    if _suits_absolute_loss(residuals) and leverage < _RESISTED_LEVERAGE:
        remedies["loss"] = 'loss="absolute" gives such rows less say.'
    if shift >= 1:
        finding += ", enough to move the estimates by a standard error or more."
    else:
        finding += ", but not enough to move an estimate by a standard error."
    return check.saying(finding + pull, PROBLEM if shift >= 1 or pull else CAUTION, **remedies)


def _pull(residuals: Residuals) -> tuple[Ints, str]:
    """The row with the largest Cook's distance and a sentence on it, if that is 1 or more."""
    pulls = residuals.pulls()
    row = np.argmax(pulls, keepdims=True)
    if not (distance := pulls[row[0]]) >= 1:
        return row[:0], ""
    named = _named(residuals, row)
    return row, f" Row {named} pulls the fit to itself (Cook's distance {distance:.1f})."


def _named(residuals: Residuals, rows: Ints) -> str:
    return listing(residuals.sample.index()[rows], 3, str)
