"""The coefficients, as ratios where they are those, and a family's other parameters."""

from functools import partial
from itertools import chain

import numpy as np

from formulareg.arrays import Floats
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import VARIANCE
from formulareg.inference import coefficients, curves, measures
from formulareg.render import numbers, summary
from formulareg.render.document import Table
from formulareg.render.numbers import interval_cells, significant
from formulareg.render.plots.coefficients import forest, ratio_of, slopes
from formulareg.render.report.page import Analyst, Beside, Block, Heading, Note, Section, optional
from formulareg.render.wording import NO_ERROR, TUKEY, Wording, capitalised


def coefficient_section(words: Wording) -> Section:
    """The forest plot, and the table with a row for each reference level."""
    fit, spec = words.fit, words.fit.spec
    if not fit.names:
        return Section("Coefficients", [])
    table, references = summary.coefficient_table(fit), summary.reference_levels(fit)
    first_columns = {
        spec.names[span.start]: subterm.factors[0]
        for subterm, span in zip(spec.layout.subterms, spec.spans)
        if span and len(subterm.factors) == 1 and not subterm.full
    }
    # The interval comes before the standard error, so that a phone shows it without scrolling.
    width = len(table.header)
    order = [*range(1, width)] if fit.is_penalised else [1, 3, 4, 2, *range(5, width)]
    header, ratios = list(table.header), _ratio_columns(words)
    if ratios:  # they take the place of the interval on the log scale
        first, *others = ([len(header) + i, len(header) + i + 1] for i in range(0, len(ratios), 2))
        order = [*first, 6, *chain(*others), 1, 2, 5, *range(7, len(header))]
        if fit.is_penalised:
            order = [*range(len(header), len(header) + len(ratios), 2), 1, 2]
        header += [title for title, *_ in ratios]
        header[1] = f"Log {words.outcome.ratio}"
    cells = [[*row, *(own[i] for own in ratios)] for i, row in enumerate(table.rows, 1)]
    adjusted = curves.adjusted_coefficients(fit)
    is_adjusted = (curves.families(fit)[fit.shown] > 2) & ~np.isnan(adjusted[3])
    sizes = fit.data.column_sizes[fit.shown]
    is_zero = np.isnan(adjusted[1]) & (sizes > 0) & curves.is_rounding(fit, adjusted[0] * sizes)
    rows = []
    is_dropped = coefficients.is_dropped(fit)
    marks = zip(cells, is_adjusted, is_zero, is_dropped, adjusted.T)
    for row, mark, zero, dropped, (_, lower, upper, p) in marks:
        if dropped and is_dropped.sum() > summary.MOST_DROPPED:
            continue
        if zero or dropped:
            row[1] = "dropped" if dropped else "0"
        if mark:
            row[3], row[4], row[6] = significant(lower), significant(upper), numbers.p_value(p)
        if (factor := first_columns.get(row[0])) in references:
            level = f"{words.factor(factor)}: {references.pop(factor)}"
            rows.append([level, "reference", *[""] * (len(order) - 1)])
        rows.append([words.with_unit(row[0]) + " †" * bool(mark), *(row[place] for place in order)])
    notes, details = [words.errors], list[Block]()
    details.append(f"Standard errors: {fit.covariance.description}.")
    if is_adjusted.any():
        notes.append(
            f"† The interval and p {TUKEY}, here as everywhere on this page. The other rows are "
            "not adjusted."
        )
        details.append(
            f"No row is adjusted in result.summary(){' or ratios()' * bool(ratios)}. To allow only "
            'for comparisons with the reference, use result.effect(name, adjust="dunnett").'
        )
    if renamed := [[own, name] for name, own in words.coefficients.items() if own != name]:
        details.append(Table(["On this page", "In result.params"], renamed, labels=2))
    notes += withheld_note(fit, adjusted) + summary.dropped_note(fit)
    notes += [f"The reference for {words.factor(f)} is {level}." for f, level in references.items()]
    notes += summary.time_notes(fit)
    blocks: list[Block] = [
        Table(["Coefficient", *(header[place] for place in order)], rows),
        Note(" ".join(notes)),
        Analyst(details + _other_parameters(words)),
    ]
    picture = (
        optional(partial(forest, adjust=True), [words], []) if len(slopes(words)) > 1 else None
    )
    return Section("Coefficients", [Beside([_how_to_read(words)], picture), *blocks])


def _ratio_columns(words: Wording) -> list[list[str]]:
    """For each kind of ratio, a column of estimates and one of intervals, under their titles."""
    columns = []
    for name, limits in measures.coefficient_ratios(words.fit).items():
        estimates, intervals = zip(*(interval_cells(own, is_ratio=True) for own in limits.T))
        columns += [[capitalised(name), *estimates], ["95% CI", *intervals]]
    return columns


def _other_parameters(words: Wording) -> list[Block]:
    fit, tables = words.fit, summary.other_table(words.fit)
    if fit.data.roles.groups or not tables:  # groups have a section of their own
        return []
    text = "These describe how the outcome scatters about its fitted value."
    for own in fit.distribution.parameters if fit.distribution else ():
        if fit.distribution and own.name == fit.distribution.family.sigma:
            text += f" The scale of that scatter is {own.name}, or σ"
            text += ", on the log scale." if words.outcome.link == "log" else "."
    if VARIANCE in fit.data.parts:
        text += " The rows log_sigma2 are coefficients for log σ²: 1.39 more doubles σ."
    table = Table(["Parameter", *tables[0].header[1:]], tables[0].rows)
    return [Heading("Other parameters"), table, Note(text)]


def _how_to_read(words: Wording) -> str:
    spec = words.fit.spec
    if not spec.recipe.terms:
        return "The model has no predictors, so the intercept is its only coefficient."
    has_references = bool(summary.reference_levels(words.fit))
    text = (
        f"A coefficient is the difference in {words.linked} that goes with one more unit of its "
        f"column{', or with a level in place of the reference' * has_references}"
        f"{', when the other columns stay the same' * (len(spec.names) > 2)}."
    )
    if ratio := ratio_of(words):
        text += f" Its exponential is the {ratio}, for which 1 means no difference."
    elif words.outcome.link == "log" and not words.outcome.ratio:
        text += f" Since σ varies too, its exponential need not be a ratio of {words.noun}s."
    for (name, is_full), contrast in spec.contrasts.items():
        if contrast.matrix is not None:
            text += f" The columns of {words.factor(name)} are contrasts, not single levels."
        elif is_full and (name,) in spec.recipe.terms and not spec.recipe.intercept:
            text += f" Each level of {words.factor(name)} has an intercept, not a difference."
    if any(len(term) > 1 for term in spec.recipe.terms):
        text += " Where variables interact (×), a variable's own row holds only where its"
        text += " partners' columns are zero, so it can differ from the finding."
        text += " An interaction's row is a ratio of ratios." * bool(ratio)
        text += " The effect plots are easier to read." * (not words.fit.effects)
    if any(spec.layout.widths.values()):
        text += " The finding may use another step, such as a doubling, and fewer digits."
    if any(width > 1 for width in spec.layout.widths.values()):
        text += " The numbered columns of a curve mean little one at a time: see its plot."
    return text


def withheld_note(fit: Estimate, limits: Floats) -> list[str]:
    """For a table in which an estimate has no interval."""
    text = (
        f"An estimate without an interval has {NO_ERROR}: the data cannot show how far chance "
        "could move it."
    )
    return [text] * bool(curves.is_withheld(fit, limits).any())
