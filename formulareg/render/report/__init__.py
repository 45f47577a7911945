"""One self-contained HTML page about a fit, for a clinician or a manager first."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
from markupsafe import Markup

from formulareg.diagnostics.preference import Preference
from formulareg.errors import counted
from formulareg.estimate import Estimate
from formulareg.inference import findings, variables
from formulareg.inference.attendance import attendance_of
from formulareg.inference.course import course_of
from formulareg.output import check_writable
from formulareg.render import optional
from formulareg.render.plots.course import course_panel, event_study_panels
from formulareg.render.report import (
    coefficients,
    comparison,
    diagnostics,
    estimates,
    methods,
    opening,
    variation,
)
from formulareg.render.report.course import course_section, dropout_section, dropout_warnings
from formulareg.render.report.page import Pictures, Section, check_title, write_page
from formulareg.render.wording import Wording, capitalised, in_words

_LONGEST_FORMULA = 160


def write_report(
    fit: Estimate,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    labels: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    focus: str | Sequence[str] | None = None,
) -> Path:
    """Write the report. With no `focus`, the finding is about the formula's first variables."""
    check_title(title)
    check_writable(path)
    fit = _public(fit.without_row_labels())
    words = Wording.checked(fit, labels, units)
    names = [] if focus is None else variables.chosen(fit, focus)
    course, attendance = optional(course_of, fit, names), optional(attendance_of, fit, names)
    names = names or findings.leading(fit, opening.MOST_FINDINGS, course)
    found = findings.gather(fit, names, course)
    leads = course and found.stated and found.stated[0].curve.name in (course.arm, course.time)
    picture = optional(course_panel, words, course) if leads else None
    study = optional(event_study_panels, words)
    if study and not found.stated:  # the effects leave nothing else to say
        picture = study.pop()
    examined = diagnostics.Diagnostics(words, found.stated)
    sections = [
        opening.finding_section(
            words,
            found,
            *examined.warnings(),
            examined.standing(),
            picture,
            dropout_warnings(words, attendance),
        ),
        course_section(words, course, picture is not None),
        Section("Event study", [Pictures(study or [])]),
        dropout_section(words, attendance),
        variation.variation_section(words),
        opening.data_section(words, names),
        coefficients.coefficient_section(words),
        estimates.instrument_section(words),
        estimates.effect_section(words, names, course),
        estimates.fit_section(words),
        *examined.sections(),
        methods.methods_section(words),
    ]
    formula = fit.spec.recipe.formula
    if len(formula) > _LONGEST_FORMULA:
        formula = formula[:_LONGEST_FORMULA] + " …"
    size = counted(fit.data.rows, "row")
    if fit.data.weighting == "frequency":
        size = f"{counted(fit.data.nobs, 'observation')} in {size}"
    size += f", pooled over {len(fit.imputations)} imputations" * bool(fit.imputations)
    subtitle = Markup("{} on {}: <code>{}</code>").format(
        capitalised(fit.method.regression), size, formula
    )
    if course and picture and course.time not in names:
        names.insert(1, course.time)
    return write_page(path, title or _title(words, names), subtitle, sections)


def _public(fit: Estimate) -> Estimate:
    """The fit without the values of text that its formula does not name."""
    if all(variable.stand_ins is None for variable in fit.data.variables.values()):
        return fit
    data = copy.copy(fit.data)
    data.variables = {name: own.public for name, own in fit.data.variables.items()}
    return replace(fit, data=data)


def _title(words: Wording, focus: Sequence[str]) -> str:
    outcome = words.label(words.outcome.name)
    if not focus:
        return f"A summary of {outcome}"
    return f"How {outcome} varies with {in_words([words.label(name) for name in focus], 4)}"


def write_comparison(
    fits: Mapping[str, Estimate],
    criteria: pd.DataFrame,
    tests: pd.DataFrame,
    preferred: Preference,
    notes: Sequence[str],
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    labels: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
) -> Path:
    """Write the report on several fits, which are given by name."""
    check_title(title)
    check_writable(path)
    first, *others = fits.values()
    words = Wording.checked(first, labels, units, *others)
    models = {name: replace(words, fit=fit) for name, fit in fits.items()}
    sections = comparison.sections(models, criteria, tests, preferred, notes)
    subtitle = f"{counted(len(fits), 'regression')}: {in_words(list(fits), 8)}"
    title = title or f"Models of {words.label(words.outcome.name)}"
    return write_page(path, title, subtitle, sections)
