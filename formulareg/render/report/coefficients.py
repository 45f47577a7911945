"""The coefficients, as ratios where they are those, and a family's other parameters."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from formulareg.arrays import Floats, Mask
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import VARIANCE
from formulareg.inference import coefficients, curves, measures
from formulareg.render import optional, summary
from formulareg.render.document import Table
from formulareg.render.numbers import interval_cells, p_value, significant
from formulareg.render.plots.coefficients import forest, ratio_of, slopes
from formulareg.render.report.page import Analyst, Beside, Block, Heading, Note, Section
from formulareg.render.wording import NO_ERROR, TUKEY, Wording, capitalised


def coefficient_section(words: Wording) -> Section:
    """The forest plot, and the table with a row for each reference level."""
    fit, spec = words.fit, words.fit.spec
    if not fit.names:
        return Section("Coefficients", [])
    references, adjusted = summary.reference_levels(fit), curves.adjusted_coefficients(fit)
    is_adjusted = (curves.families(fit)[fit.shown] > 2) & ~np.isnan(adjusted[3])
    first_columns = {
        spec.names[span.start]: subterm.factors[0]
        for subterm, span in zip(spec.layout.subterms, spec.spans)
        if span and len(subterm.factors) == 1 and not subterm.full
    }
    header, columns = zip(*_columns(words, adjusted, is_adjusted))
    rows = []
    for name, mark, *cells in compress(
        zip(fit.names, is_adjusted, *columns), summary.is_listed(fit)
    ):
        if (factor := first_columns.get(name)) in references:
            level = f"{words.factor(factor)}: {references.pop(factor)}"
            rows.append([level, "reference", *[""] * (len(cells) - 1)])
        rows.append([words.with_unit(name) + " †" * bool(mark), *cells])
    notes = [words.errors]
    details: list[Block] = [f"Standard errors: {fit.covariance.description}."]
    if is_adjusted.any():
        notes.append(
            f"† The interval and p {TUKEY}, here as everywhere on this page. The other rows are "
            "not adjusted."
        )
        ratios = " or ratios()" * bool(words.outcome.ratio)
        details.append(
            f"No row is adjusted in result.summary(){ratios}. To allow only for comparisons with "
            'the reference, use result.effect(name, adjust="dunnett").'
        )
    if renamed := [[own, name] for name, own in words.coefficients.items() if own != name]:
        details.append(Table(["On this page", "In result.params"], renamed, labels=2))
    notes += withheld_note(fit, adjusted) + summary.dropped_note(fit)
    notes += [f"The reference for {words.factor(f)} is {level}." for f, level in references.items()]
    notes += summary.time_notes(fit)
    picture = optional(forest, [words], [], adjust=True) if len(slopes(words)) > 1 else None
    table, analyst = Table(["Coefficient", *header], rows), details + _other_parameters(words)
    blocks = Beside([_how_to_read(words)], picture), table, Note(" ".join(notes)), Analyst(analyst)
    return Section("Coefficients", blocks)


def _columns(
    words: Wording, adjusted: Floats, is_adjusted: Mask
) -> list[tuple[str, Sequence[str]]]:
    """The interval comes before the standard error, so that a phone shows it without scrolling."""
    fit, columns = words.fit, summary.coefficient_columns(words.fit)
    sizes, is_dropped = fit.data.column_sizes[fit.shown], coefficients.is_dropped(fit)
    is_zero = np.isnan(adjusted[1]) & (sizes > 0) & curves.is_rounding(fit, adjusted[0] * sizes)
    for place in np.flatnonzero(is_zero | is_dropped):
        columns["Estimate"][place] = "dropped" if is_dropped[place] else "0"
    for place in np.flatnonzero(is_adjusted):
        columns["95% from"][place], columns["to"][place] = map(significant, adjusted[1:3, place])
        columns["p"][place] = p_value(adjusted[3, place])
    first: list[tuple[str, Sequence[str]]]
    first = [(own, columns.pop(own)) for own in ("Estimate", "95% from", "to") if own in columns]
    if ratios := measures.coefficient_ratios(fit):  # in place of the interval on the log scale
        logs, first = first[0][1], []
        for name, limits in ratios.items():
            estimates, intervals = zip(*(interval_cells(own, is_ratio=True) for own in limits.T))
            first += [(capitalised(name), estimates), ("95% CI", intervals)][: 2 - fit.is_penalised]
            first += [("p", columns.pop("p"))] if "p" in columns else []
        first.append((f"Log {words.outcome.ratio}", logs))
    return [*first, *columns.items()]


def _other_parameters(words: Wording) -> list[Block]:
    fit, tables = words.fit, summary.other_table(words.fit)
    if fit.data.roles.groups or not tables:  # groups have a section of their own
        return []
    text = "These describe how the outcome scatters about its fitted value."
    if sigma := fit.distribution and fit.distribution.family.sigma:
        text += f" The scale of that scatter is {sigma}, or σ"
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
