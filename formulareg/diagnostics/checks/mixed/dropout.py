"""Whether the units that left early differed, at their last visit, from those that stayed."""

import math

import numpy as np
from scipy import special

from formulareg.diagnostics.checks.mixed.residuals import MixedResiduals
from formulareg.diagnostics.checks.verdicts import ALLOWED, Check, Label, grade, not_checked
from formulareg.diagnostics.visit_rows import VisitRows

_FEWEST_LEAVERS = 10
_MEASURE = "leavers' last residual less that of the others, in standard deviations"
_UNSEEN = " No data can show whether leaving depends on the outcomes that were not seen."


def dropout(residuals: MixedResiduals, schedule: VisitRows, label: Label) -> Check:
    visits, last = schedule.visits, np.zeros(schedule.units.max() + 1, np.intp)
    np.maximum.at(last, schedule.units, visits)
    leaves = (visits == last[schedule.units]) & (visits < visits.max())
    count, unit = int(leaves.sum()), label(schedule.unit)
    finding = (
        f"Of {len(last):,} groups by {unit}, {count:,} stop before the last {label(schedule.time)}"
    )
    sizes = np.bincount(visits)
    errors = residuals.rows.marginal / np.abs(residuals.rows.marginal).max()
    errors, left = (v - (np.bincount(visits, v) / sizes)[visits] for v in (errors, 1.0 * leaves))
    errors /= np.sqrt(np.bincount(visits, errors**2) / (sizes - 1).clip(1)).clip(1e-300)[visits]
    if count < _FEWEST_LEAVERS or not left.any():
        return not_checked(f"{finding}: too few to compare." if count else f"No {unit} left early.")
    gap = float(left @ errors / (left @ left))
    p = float(2 * special.ndtr(-abs(gap) * math.sqrt(left @ left)))
    side = "higher" if gap > 0 else "lower"
    check = Check(gap, _MEASURE, p, grade(abs(gap), (0, 0), p))
    check = check.worded(
        f"{finding}. There is no clear sign that their earlier outcomes differed.",
        f"{finding}, and their last outcomes were {side} than the others'",
        harm=". This fit allows for that if its covariance is right; least squares does not.",
    )
    return check.saying(check.finding + _UNSEEN, ALLOWED if check.is_flagged else "")
