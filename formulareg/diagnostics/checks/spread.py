"""Whether the outcomes vary as much as their family says, and everywhere alike."""

import math

import numpy as np
from scipy import special

from formulareg.arrays import Floats
from formulareg.diagnostics.checks import advice
from formulareg.diagnostics.checks.residuals import FamilyResiduals
from formulareg.diagnostics.checks.variance import constant_variance
from formulareg.diagnostics.checks.verdicts import (
    ALLOWED,
    EVIDENCE,
    OK,
    Check,
    Label,
    grade,
    not_checked,
)
from formulareg.diagnostics.family_rows import FamilyRows

LIMITS = (1.2, 2.0)
_MEASURE = "variance over that which the family implies"
_STEP = 1e-2  # in eta


def spread(residuals: FamilyResiduals, label: Label) -> tuple[Check, Floats | None]:
    """The check, and if the spread is not the family's, its relative width at each row."""
    rows = residuals.rows
    if rows.is_binary:
        return not_checked("A yes or a no can have no other spread than its chance implies."), None
    # A parameter at its limit leaves the spread tied to the mean.
    if rows.family.is_discrete and all(own.is_lost.all() for own in rows.distribution.parameters):
        return _dispersion(residuals)
    if rows.obstacle and (rows.family.is_discrete or rows.family.sigma is None):
        return not_checked(rows.obstacle), None  # no σ puts its scores on one scale
    check, spreads = constant_variance(residuals, label)
    return (_with_formula(rows, check) if check.verdict == OK else check), spreads


def _with_formula(rows: FamilyRows, check: Check) -> Check:
    """Nothing is left over, but variance= may itself have found an uneven spread."""
    own = next((own for own in rows.distribution.parameters if own.spec), None)
    if own is None or own.spec is None or not own.spec.recipe.intercept or own.rank < 2:
        return check
    whitened = np.linalg.lstsq(own.root[1:], own.values[1:], rcond=None)[0]
    if (p := float(special.chdtrc(own.rank - 1, whitened @ whitened))) >= EVIDENCE:
        return check
    sigmas = rows.distribution.named([own.linked(rows.sample)])[own.name]
    ratio = float(sigmas.max() / sigmas.min())
    finding = (
        f"The widest spread is {ratio:,.1f} times the narrowest, which the model allows for. "
        "There is no clear sign of more unevenness than that."
    )
    return Check(ratio, "largest fitted σ over smallest", p, ALLOWED, finding)


def _dispersion(residuals: FamilyResiduals) -> tuple[Check, Floats | None]:
    """Dean's score test, two-sided, against a χ² that has the same first three moments."""
    rows, fit = residuals.rows, residuals.fit
    scores, curvatures = rows.multipliers, rows.curvatures
    up, down = (
        np.asarray(rows.family.derivatives(rows.y, rows.eta + step, **rows.parameters)[2][0][0])
        for step in (_STEP, -_STEP)
    )
    skew = np.nan_to_num((up - down) / (_STEP * (up + down)))
    implied = curvatures * residuals.slack
    excess = float(np.sum(scores**2 - skew * scores - implied))
    # A single trial shows nothing of the spread.
    pairs = 1 - 1 / rows.y.sum(axis=1) if rows.y.ndim > 1 else 1.0
    variance = 2 * float(np.sum(pairs * curvatures * implied))
    third = 8 * float(np.sum(pairs * curvatures**2 * implied)) + 2 * variance
    df = 8 * variance**3 / third**2
    statistic = max(df + excess * math.sqrt(2 * df / variance), 0.0)
    p = float(2 * min(special.chdtrc(df, statistic), special.chdtr(df, statistic)))
    ratio = max(1 + excess / float(implied.sum()), 1e-3)
    check = Check(ratio, _MEASURE, p, grade(max(ratio, 1 / ratio), LIMITS, p))
    kind = "overdispersion" if ratio > 1 else "underdispersion"
    finding = f"The outcomes' variance is {ratio:,.2f} times what the family implies ({kind})"
    if not check.is_flagged:
        sound = "There is no clear sign that the counts vary more or less than the family says."
        return check.worded(sound, finding, ", which is a small difference."), None
    verdict, harm = "", f", so the standard errors are too {'small' if ratio > 1 else 'large'}."
    if fit.covariance.is_robust:
        verdict, harm = ALLOWED, ". This fit's robust standard errors allow for that."
    check = check.saying(finding + harm, verdict, **advice.for_counts(rows, has_zeros=False))
    return check, np.full(residuals.count, residuals.standard.std())
