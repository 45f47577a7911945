"""Whether a predictor has one slope within groups and another between them (Mundlak's test)."""

from scipy import special

from formulareg.arrays import norm
from formulareg.diagnostics.checks.linearity import sandwich_p
from formulareg.diagnostics.checks.mixed.residuals import MixedResiduals
from formulareg.diagnostics.checks.verdicts import Check, Label, not_checked

LIMITS = (0.5, 2.0)
_MEASURE = "most that an estimate moves once the groups' means are added, in standard errors"
_NEW = 1e-6


def within_and_between(residuals: MixedResiduals, label: Label) -> Check:
    rows, schedule, tests = residuals.rows, residuals.schedule, []
    for level in rows.levels:
        for own in residuals.varying(level):
            # A unit's mean visit says only when it left, which may rightly depend on its outcomes.
            if schedule is not None and schedule.time in own.sources:
                continue
            means = level.means(own.values - own.values.mean())
            if not means.std() > _NEW * own.values.std():
                continue
            whitened = rows.whitener @ (means / means.std())[:, None]
            left = rows.unexplained(whitened)[:, 0]
            if not (length := norm(left)) > _NEW * norm(whitened[:, 0]):
                continue
            z = float(left @ rows.errors) / length
            move = norm(whitened[:, 0] @ rows.basis[: rows.count]) * abs(z) / length
            robust = sandwich_p(residuals, left[None] / length, rows.errors)
            tests.append((max(float(2 * special.ndtr(-abs(z))), robust), move, z, level, own))
    if not tests:
        return not_checked("No predictor but time varies both within groups and between them.")
    p, move, z, level, own = min(tests, key=lambda test: (test[0], -test[1]))
    fault = f"The slope of {label(own.name)} is {'higher' if z > 0 else 'lower'}"
    fault = f"The effect of {label(own.name)} is different" if own.levels else fault
    what = f"share of each level of {own.name}" if own.levels else f"mean of {own.name}"
    remedy = (
        f"Add each {level.name}'s {what} as a predictor, from df.groupby({list(level.columns)}) "
        f'and transform("mean"). The coefficient of {own.name} is then its effect within groups. '
        "But if it is time, drop-out can cause this, and the model is better left as it is."
    )
    sound = "There is no clear sign that a slope differs within groups and between them."
    return Check.graded(move, LIMITS, _MEASURE, min(p * len(tests), 1.0)).worded(
        sound + residuals.untried,
        f"{fault} from one {label(level.name)} to another than within each",
        ", but that hardly moves the estimates.",
        ", so its coefficient is a blend of the two.",
        formula=remedy,
    )
