"""Whether the outcome piles up at a limit that the model does not know of."""

import numpy as np
from scipy import special

from formulareg.diagnostics.checks import advice
from formulareg.diagnostics.checks.residuals import FamilyResiduals, Residuals
from formulareg.diagnostics.checks.verdicts import (
    MAY_BE_CHANCE,
    OK,
    SLIGHT,
    Check,
    grade,
    not_checked,
)
from formulareg.diagnostics.family_rows import FamilyRows
from formulareg.diagnostics.outcome_values import TAPER, OutcomeValues

LIMITS = (0.05, 0.2)
_MEASURE = "share of the rows at the outcome's lowest or highest value"
# A family's density need not taper at its ends, nor do the values beside a known limit.
_FAMILY_TAPER = 1.5


def censoring(residuals: Residuals) -> Check:
    """Among the rows that the model takes as exact."""
    outcome, fit = residuals.outcome, residuals.fit
    rows = residuals.rows if isinstance(residuals, FamilyResiduals) else None
    if rows and rows.family.is_discrete and (rows.is_binary or rows.y.ndim > 1):
        return not_checked("The family already knows this outcome's lowest and highest values.")
    if len(outcome.distinct) < 3:
        if outcome.is_censored is not None:
            return not_checked("Too few rows are known exactly to show a pile.")
        return not_checked("An outcome with two values has no tail that a limit could cut off.")
    if rows and rows.family.is_discrete:
        return _capped(rows, outcome)
    ends = outcome.counts[[0, -1]]
    ps = outcome.pile_ps(_FAMILY_TAPER if fit.distribution else TAPER)
    p, shares = float(ps.min()), ends / len(outcome.values)
    sides = [side for side in (0, 1) if grade(shares[side], LIMITS, ps[side]) != OK]
    if not sides:
        finding = "The outcome does not pile up at its lowest or its highest value."
        if outcome.is_censored is not None:
            finding = "The rows that are not censored show no pile at either end."
        return Check(float(shares.max()), _MEASURE, p, OK, finding)
    check = Check.graded(float(shares[sides].sum()), LIMITS, _MEASURE, p)
    limits = [np.format_float_positional(value, trim="-") for value in outcome.distinct[[0, -1]]]
    piles = " and ".join(
        f"{ends[side]:,} at its {('lowest', 'highest')[side]} value, {float(limits[side]):.6g}"
        + "," * (side < sides[-1])
        for side in sides
    )
    exact = " that are not censored" * (outcome.is_censored is not None)
    finding = f"Of {len(outcome.values):,} rows{exact}, the outcome has {piles}"
    if not check.is_flagged:
        hint = ". That hints at a floor or a ceiling" + MAY_BE_CHANCE
        slight = f". That looks like censoring, but of under {LIMITS[0]:.0%} of the rows."
        return check.saying(finding + (slight if check.verdict == SLIGHT else hint))
    limit = " and a ".join(("floor", "ceiling")[side] for side in sides)
    if outcome.is_rating:
        finding += f". It takes only {len(outcome.distinct)} values, as a rating or a count does"
    finding += (
        f". If a {limit} hides values beyond, that is censoring, and the coefficients understate "
        "the effects on what was meant to be measured."
    )
    hidden = advice.for_pile(fit, {("left", "right")[side]: limits[side] for side in sides})
    side = max(sides, key=lambda side: ends[side])
    recorded = (
        "Otherwise read the coefficients as effects on the recorded values, and keep the piled "
        "rows in. To model the share of rows clear of the limit, fit "
        f'I({outcome.response.name} {"><"[side]} {limits[side]}) with family="binomial".'
    )
    return check.saying(finding, censored=hidden, family="" if fit.spec.recipe.form else recorded)


def _capped(rows: FamilyRows, outcome: OutcomeValues) -> Check:
    """A count's highest value must hold more rows than its neighbours, and than the family says."""
    top, seen = outcome.distinct[-1], outcome.counts[-1]
    p, count, name = float(outcome.pile_ps(TAPER)[1]), len(rows.y), outcome.response.name
    if not rows.obstacle and seen > 1:  # some row has to be the highest, so one is not counted
        p = max(p, float(special.gammainc(seen - 1, rows.chances(0 * rows.y + top).sum())))
    check = Check.graded(seen / count, LIMITS, "share of the rows at the highest count", p)
    remedy = (
        f"If it is a count out of {top:.6g}, use cbind({name}, {top:.6g} - {name}) as the outcome, "
        'with family="binomial".'
    )
    return check.worded(
        "The counts do not pile up at their highest value.",
        f"Of {count:,} rows, {seen:,} have the highest count, {top:.6g}",
        ", which is a small pile.",
        ". If counting stopped there, the coefficients understate the effects.",
        family=remedy * check.is_flagged,
        reading="Otherwise read the coefficients as effects on the capped count."
        * check.is_flagged,
    )
