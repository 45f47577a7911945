"""The small print under a finding: what its words mean, and what it takes for granted."""

import math
from collections.abc import Sequence

from formulareg.inference.findings import Finding
from formulareg.inference.variables import predictors
from formulareg.render.wording import TUKEY, Wording, in_words


def outcome_notes(words: Wording, findings: Sequence[Finding]) -> str:
    """What the fitted value and the measures of its change are, where that is not plain."""
    return " ".join(_kind_notes(words) + _measure_notes(words, findings))


def _kind_notes(words: Wording) -> list[str]:
    notes = {
        "time": "The median is the time by which half have had the event. Censored rows are taken "
        "to have the same outlook as like rows that were still followed.",
        "bounded": "Figures are for the underlying value, as if it could always be measured "
        "exactly. Where it could not, they rest on the model's distribution.",
        "risk": "A risk is the chance of the outcome, whether that is good or bad.",
    }
    if words.outcome.exposure is not None:
        return [f"Rates are {words.fitted_unit}."]
    return [notes[words.outcome.kind]] if words.outcome.kind in notes else []


def _measure_notes(words: Wording, findings: Sequence[Finding]) -> list[str]:
    outcome, notes = words.outcome, []
    changes = [change for found in findings for change in found.every_change]
    if any(change.other_ratio is not None for change in changes):
        sooner = "the event comes sooner" if outcome.kind == "time" else "values are lower"
        notes.append(
            f"A hazard ratio above 1 means that {sooner}."
            if outcome.is_relative
            else f"An odds ratio is not a ratio of {words.noun}s: it lies further from 1."
        )
    if outcome.is_linear:
        return notes
    has_others = len(predictors(words.fit)) > 1
    changes = [change for own in findings if not own.taken[0].over_rows for change in own.changes]
    if outcome.is_relative and has_others and any(own.fitted is not None for own in changes):
        notes.append(
            f"The {words.noun}s given have other numbers at their means, and other categories' "
            "levels counted equally."
        )
    if any(own.taken[0].over_rows for own in findings):
        noun = words.noun
        notes.append(f"A {noun} over all the rows is their average, if each had the value named.")
    return notes


def reading_notes(words: Wording, findings: Sequence[Finding], others: Sequence[str]) -> str:
    """What the sentences take for granted."""
    fit, notes = words.fit, []
    changes = [change for found in findings for change in found.every_change]
    if others:
        bar = ", apart from those that are nested" * any(own.curve.nested for own in findings)
        notes.append(f"Each figure compares rows that are alike in {in_words(list(others))}{bar}.")
    if fit.data.roles.random:
        notes.append("Figures are for the average group.")
    notes.append(
        "An instrumented figure is an effect only if the instruments act on the outcome in no "
        "other way, which the data cannot show."
        if fit.each[0].covariance.identification
        else "These are associations: the fit alone cannot show cause and effect."
    )
    if words.outcome.scale == "log" and fit.describes_mean and fit.distribution is None:
        notes.append("“Typical” is the geometric mean.")
    elif words.centre == "typical" and fit.distribution is not None:
        notes.append("“Typical” is the centre of the fitted distribution, not the rows' average.")
    is_penalised = fit.is_penalised
    if not is_penalised and any(not math.isnan(change.lower) for change in changes):
        notes.append(
            "A 95% CI, or confidence interval, is the range that the data leave plausible."
        )
        if names := [own.curve.name for own in findings if own.changes and own.family > 2]:
            notes.append(
                f"Those for {words.labelled(names)} {TUKEY}. They are wider than those of an "
                "analysis that compares levels only with the reference (Dunnett's)."
            )
    if any(not math.isnan(p) for own in findings for p in own.interactions.values()):
        notes.append(
            "A small interaction p is evidence that a link does differ; without one, the figures "
            "for groups may differ by chance alone."
        )
        if not (words.outcome.is_linear or words.outcome.is_relative):
            notes.append(f"It is a test on the scale of {words.linked}.")
    if any(change.is_open for change in changes):
        doubt = "A difference lost in noise" if is_penalised else "An uncertain direction"
        notes.append(f"{doubt} is not evidence that there is no link.")
    return " ".join(notes)
