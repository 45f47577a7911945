"""Whether the outcomes follow the family's distribution: its shape, and its share of zeros."""

import math

import numpy as np
from scipy import special

from formulareg.arrays import Floats
from formulareg.diagnostics.checks import advice, tails
from formulareg.diagnostics.checks.moments import departure, polynomials
from formulareg.diagnostics.checks.residuals import FamilyResiduals
from formulareg.diagnostics.checks.skew import skew_statistic
from formulareg.diagnostics.checks.verdicts import (
    ALLOWED,
    CAUTION,
    EVIDENCE,
    FLAGGED,
    SLIGHT,
    Check,
    not_checked,
)

LIMITS = (0.15, 0.5)
_CENSORED_LIMITS = (0.07, 0.5)  # the unseen tail rests on the shape, so less of a departure matters
_MEASURE = "distance from the family's shape, √(χ² / rows)"


def distribution(residuals: FamilyResiduals, spread: Check, spreads: Floats | None) -> Check:
    """The least of up to three p-values, times their number."""
    rows, family = residuals.rows, residuals.rows.family
    if rows.is_binary:
        return not_checked("A yes or a no can have no other distribution than its chance implies.")
    if rows.obstacle:
        return not_checked(rows.obstacle)
    if residuals.df + 1 < tails.FEWEST_FOR_SHAPE:
        return not_checked("There are too few rows to judge the distribution's shape.")
    if rows.is_censored and spread.verdict in FLAGGED:
        return not_checked("An uneven spread distorts the shape too. Model that, and check again.")
    # Skewness and kurtosis see the far tails best, but a lumped row's random draw blurs them.
    skewness, kurtosis = tails.shape_of(residuals, spreads)
    ps = [tails.doornik_hansen(skewness, kurtosis, residuals.df + 1)]
    size, lean, weight = math.hypot(skewness, kurtosis / 2) / 6**0.5, skewness, kurtosis / 2
    if family.is_discrete:
        smooth = departure(residuals, polynomials(rows, [3, 4]))
        ps.append(smooth.p)
        size = math.sqrt(smooth.statistic / residuals.worth) if ps[1] < ps[0] else size
    elif rows.is_censored:
        z = skew_statistic(rows, residuals.pilot)
        ps.append(2 * float(special.ndtr(-abs(z))))
        if ps[1] < max(ps[0], EVIDENCE):
            share = len(residuals.free[residuals.pilot]) / residuals.count
            size = max(size, abs(z) / math.sqrt(share * residuals.worth))
        # The draws follow the family, so only the skew's test can tell which way it errs.
        lean, weight = (z, 0.0) if ps[1] < ps[0] else (lean, weight)
    zeros_p, zeros = _excess_zeros(residuals) if family.is_discrete else (1.0, "")
    if zeros_p < EVIDENCE:
        size = max(size, -special.ndtri(max(zeros_p, 1e-300)) / math.sqrt(residuals.worth))
    p = min(min(*ps, zeros_p) * (len(ps) + family.is_discrete), 1.0)
    if family.is_discrete and spreads is not None and spread.verdict != SLIGHT:
        # A count's spread is part of its shape, which the tests above take as given.
        size, p = max(size, LIMITS[0]), min(p, spread.p)
    check = Check.graded(size, _CENSORED_LIMITS if rows.is_censored else LIMITS, _MEASURE, p)
    is_lopsided = abs(lean) > abs(weight)
    if has_zeros := zeros_p < EVIDENCE or zeros_p < min(*ps, spread.p):
        finding = zeros
    elif family.is_discrete:
        finding = "The counts are not distributed as the family says"
    elif is_lopsided:
        side = "high" if lean > 0 else "low"
        finding = f"The outcomes lean further towards {side} values than the family allows"
    else:
        more = "more" if weight > 0 else "fewer"
        finding = f"The outcomes have {more} extreme values than the family implies"
    if not check.is_flagged:
        sound = "The outcomes show no clear departure from the family's distribution."
        return check.worded(sound, finding, ", but the departure is slight.")
    if family.is_discrete:
        remedies = advice.for_counts(rows, has_zeros)
    else:
        remedies = {"family": advice.for_shape(rows, lean if is_lopsided else 0.0, weight)}
    verdict = check.verdict
    if rows.is_censored:
        finding += ". What lies beyond the censored values is taken from that shape, so the "
        finding += "estimates and predictions may be biased."
    elif family.needs_robust_errors and residuals.fit.covariance.is_robust:
        verdict = ALLOWED
        finding += ". The estimates and this fit's robust standard errors hold all the same; "
        finding += "likelihood-ratio tests and AIC do not."
    elif residuals.df >= tails.AMPLE_DF and family.has_closed_form and family.is_plain:
        verdict = CAUTION
        finding += "; with this many rows that mainly harms predictions for single rows."
    else:
        finding += ", so p-values, intervals and predictions are only rough."
    return check.saying(finding, verdict, **remedies)


def _excess_zeros(residuals: FamilyResiduals) -> tuple[float, str]:
    """A one-sided p-value, and the counts in words."""
    rows = residuals.rows
    none = np.zeros_like(rows.y)
    if none.ndim > 1:  # all of a row's trials fail
        none[:, 1] = rows.y.sum(axis=1)
    is_zero, chances = residuals.outcome.values == 0, rows.chances(none)
    seen, expected = np.count_nonzero(is_zero), float(chances.sum())
    if seen <= expected:
        return 1.0, ""
    found = departure(residuals, (is_zero - chances)[None])
    # A few zeros where none should be are too few for a variance, so Poisson's tail judges them.
    p = min(found.p if found.z[0] > 0 else 1.0, 2 * float(special.gammainc(seen, expected)))
    return p, f"The outcome is zero in {seen:,} rows, where the family expects {expected:,.0f}"
