"""Whether the covariance lacks a random slope, or a correlation between a unit's rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from formulareg.diagnostics.checks.advice import as_code
from formulareg.diagnostics.checks.mixed.residuals import MixedResiduals, Regressor
from formulareg.diagnostics.checks.mixed.score import LIMITS, MEASURE, Part, Scorer
from formulareg.diagnostics.checks.verdicts import Check, Label, not_checked
from formulareg.diagnostics.mixed_rows import Level

_MOST_WORK, _FEWEST_TRIED = 4e6, 4  # rows × slopes
_FEW_VISITS = 12


class _Suspect(NamedTuple):
    part: Part
    finding: str
    remedy: str
    opposite: str = ""  # the finding for a low score, if that is a fault too


def _judged(scorer: Scorer, suspects: Iterator[_Suspect], sound: str, none: str) -> Check:
    """The most evident, with its p-value corrected for the number tried."""
    tests = []
    for suspect in suspects:
        if (scored := scorer.test(suspect.part)) is not None:
            p, finding = scored.above, suspect.finding
            if suspect.opposite:
                p, finding = 2 * min(p, 1 - p), finding if p < 0.5 else suspect.opposite
            tests.append((p, -scored.size, finding, suspect.remedy))
    if not tests:
        return not_checked(none)
    p, size, finding, remedy = min(tests)
    check = Check.graded(-size, LIMITS, MEASURE, min(p * len(tests), 1.0))
    harm = ". The model leaves that out, so standard errors and p-values may be wrong."
    return check.worded(sound, finding, ", but too little to matter.", harm, covariance=remedy)


def random_slopes(residuals: MixedResiduals, label: Label) -> Check:
    scorer = residuals.scorer
    wanted = [
        (level, own)
        for level in residuals.rows.levels
        for own in residuals.varying(level)
        if _may_vary(residuals, level, own)
    ]
    most = max(int(_MOST_WORK / residuals.count), _FEWEST_TRIED)
    sound = "There is no clear sign of a slope that varies between groups and has no random effect."
    sound += residuals.untried
    if len(wanted) > most:
        sound += f" At this size only the first {most} of {len(wanted)} were tried."
    suspects = (_slope(scorer, *pair, label) for pair in wanted[:most])
    return _judged(scorer, suspects, sound, "No other slope could vary between the groups.")


def _may_vary(residuals: MixedResiduals, level: Level, own: Regressor) -> bool:
    """Whether the slope is not in the covariance yet, and the groups have rows enough for it."""
    visits, parts = residuals.rows.visits, residuals.fit.spec.recipe.parts
    held = {visits.time} if visits and level.columns == (visits.unit,) else set()
    for term in level.grouping.terms if level.grouping else ():
        held |= set(parts[term.name].inputs if term.has_slopes else ())
    effects = len(level.grouping.names) if level.grouping else 0
    needed = (effects + max(own.levels - 1, 1)) * level.count
    return not own.sources <= held and residuals.count > needed


def _slope(scorer: Scorer, level: Level, own: Regressor, label: Label) -> _Suspect:
    values = (own.values - own.values.mean()) / own.values.std()
    group = ":".join(name if name.isidentifier() else f"`{name}`" for name in level.columns)
    remedy = f"Add (0 + {own.code} | {group}) to the formula."
    if level.grouping is not None:
        term = level.grouping.terms[0]
        effects = f"{term.effects} + {own.code}" if term.has_slopes else own.code
        bar = "|" if term.is_correlated else "||"
        remedy = f"Use ({effects} {bar} {group}) in place of {term.name}."
    finding = f"The effect of {label(own.name)} varies from one {label(level.name)} to another"
    return _Suspect(scorer.of_effects(level.by_group(values[None])), finding, remedy)


def independence_within(residuals: MixedResiduals, label: Label) -> Check:
    """Within the units, or the smallest groups."""
    repeated, level = residuals.fit.data.roles.repeated, residuals.rows.levels[0]
    if residuals.fit.data.roles.free_visits:
        return not_checked(
            "An unstructured covariance fits every pair of visits, which leaves no pattern to test."
        )
    schedule, unit = residuals.schedule, label(repeated.unit if repeated else level.name)
    order = label(schedule.time) if schedule else "the order of the rows"
    sound = (
        f"Within each {unit}, along {order}, there is no clear sign of a correlation that the "
        "model misses. Links between groups were not tested."
    )
    suspects = (_of_structure if repeated else _of_neighbours)(residuals, unit, order)
    none = f"Each {unit} has too few rows to show a correlation that the model does not fit."
    return _judged(residuals.scorer, suspects, sound, none)


def _neighbours(part: Part, unit: str, order: str, remedy: str) -> _Suspect:
    start = f"Within each {unit}, errors that are neighbours in {order} are"
    more, less = (f"{start} {side} alike than the model says" for side in ("more", "less"))
    return _Suspect(part, more, remedy, less)


def _of_structure(residuals: MixedResiduals, unit: str, order: str) -> Iterator[_Suspect]:
    visits, scorer = residuals.rows.visits, residuals.scorer
    repeated = residuals.fit.data.roles.repeated
    assert visits is not None and repeated is not None
    call = f'repeated=Repeated("{visits.unit}", "{visits.time}"'
    level = next(own for own in residuals.rows.levels if own.columns == (visits.unit,))
    is_short = len(visits.lags) <= _FEW_VISITS
    remedy = f"Use {call}), which is unstructured."
    if not is_short:
        group = as_code(residuals.fit, visits.unit)
        remedy = f'Use {call}, "ar1") with (1 | {group}) in the formula, or a random slope.'
    ones, start = level.by_group(residuals.rows.spreads[None]), f"Within each {unit},"
    if repeated.structure == "exchangeable":
        yield _neighbours(
            scorer.of_errors(visits.within(1.0 * (visits.lags == 1))), unit, order, remedy
        )
    else:
        slower = f"{start} the correlation fades along {order} more slowly than AR(1) says"
        faster = f"{start} the correlation fades along {order} faster than AR(1) says"
        yield _Suspect(scorer.of_effects(ones), slower, remedy, faster)
    # Courses that fan out raise the late visits' variances and correlations together.
    times = (visits.visits - visits.visits.mean()) * residuals.rows.spreads
    part = scorer.of_effects(level.by_group(times[None]), ones)
    start += " variances and correlations"
    yield _Suspect(part, f"{start} grow along {order}", remedy, f"{start} shrink along {order}")


def _of_neighbours(residuals: MixedResiduals, unit: str, order: str) -> Iterator[_Suspect]:
    schedule, level = residuals.schedule, residuals.rows.levels[0]
    rows = np.lexsort((schedule.visits if schedule else np.arange(residuals.count), level.codes))
    is_pair = np.diff(level.codes[rows]) == 0
    pairs = rows[:-1][is_pair], rows[1:][is_pair]
    links = sparse.csr_array((np.ones(len(pairs[0])), pairs), shape=(residuals.count,) * 2)
    remedy = 'If the rows are in time order, number them within each group as "visit", and add '
    if schedule is not None:
        remedy = "If random slopes are not the cause, add "
    name = level.name if len(level.columns) == 1 else "unit"
    remedy += f'repeated=Repeated("{name}", "{schedule.time if schedule else "visit"}", "ar1").'
    yield _neighbours(residuals.scorer.of_errors(links + links.T), unit, order, remedy)
