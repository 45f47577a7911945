"""The effects, and the fit as a whole."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from formulareg.arrays import Floats
from formulareg.diagnostics import influence
from formulareg.estimate import Estimate
from formulareg.inference import anova, curves, measures, statistics, variables
from formulareg.inference.course import Course
from formulareg.inference.measures import Fitted
from formulareg.inference.outcome import follow_up
from formulareg.render import instruments, numbers, optional, summary
from formulareg.render.document import Facts, Table
from formulareg.render.numbers import interval_cells, plain_number, significant
from formulareg.render.plots.effects import MOST_EFFECTS, effect_panel, observed_panel
from formulareg.render.plots.solving import likelihood_panels
from formulareg.render.report.coefficients import withheld_note
from formulareg.render.report.page import Analyst, Block, Heading, Note, Pictures, Section
from formulareg.render.wording import TUKEY, Wording, capitalised, plural

_MOST_MEANS, _MOST_PAIRS, _MOST_TERMS = 30, 30, 100
MOST_COLUMNS = 600  # past this, a part that decomposes a whole term takes seconds


def effect_section(words: Wording, focus: Sequence[str], course: Course | None = None) -> Section:
    """Effect plots, each factor's means and differences, and tests of whole terms.

    The means of a `course` have a section of their own, and are not given again.
    """
    fit, every = words.fit, variables.predictors(words.fit)
    names = list(dict.fromkeys([*focus, *variables.kept(fit)]))[: max(MOST_EFFECTS, len(focus))]
    found = [curve for name in names if (curve := optional(curves.curve_of, fit, name))]
    shown = [Fitted(fit, curve) for curve in found if not curves.is_swallowed(fit, curve)]
    blocks: list[Block] = []
    # The finding has the only variable's plot, unless survival curves took its place.
    is_new = len(every) > 1 or words.outcome.kind == "time"
    pair = {course.arm, course.time} if course else set()
    given = {e.name for e in found if e.is_factor and {e.name, e.by or e.name} <= pair}
    fresh = [own for own in shown if is_new and own.curve.name not in given]
    panels = [optional(effect_panel, words, own) for own in fresh]
    if drawn := [panel for panel in panels if panel is not None]:
        weighted = "weighted " * (fit.data.weighting == "sampling")
        text = f"Each plot moves one variable. Other numbers stay at their {weighted}means"
        text += ", and the levels of other categories count equally." if fit.spec.levels else "."
        if not words.outcome.is_linear:
            text = "Each plot moves one variable, and says how it treats any others."
        elif any(own.curve.over_rows for own in shown):
            text += " A plot that uses the mix of values in the rows instead says so."
        if len(names) < len(every):
            text += f" {len(names)} of the {len(every):,} variables are shown."
        blocks += [text, Pictures(drawn)]
    for fitted in shown:
        if fitted.curve.is_factor and not fit.is_penalised and len(fitted.curve.values) > 1:
            for table in (_means, _differences)[fitted.curve.name in given :]:
                blocks += optional(table, words, fitted) or []
    return Section("Effects", blocks + (optional(_term_tests, words) or []))


def on_own_scale(words: Wording, fitted: Floats) -> tuple[Floats, list[str]]:
    """On the outcome's scale, and a note if a share had to be cut to what a share can be."""
    limits = words.outcome.level(fitted)
    if words.outcome.scale != "share" or not (np.abs(limits - 50) > 50 + 1e-9).any():
        return limits, []
    note = (
        "The model gives figures below 0% or above 100%, which no share can be. They are shown as "
        "0 or 100 here, but differences use them as they are."
    )
    return limits.clip(0, 100), [note]


def _means(words: Wording, fitted: Fitted) -> list[Block]:
    curve = fitted.taken
    if words.fit.effects or len(curve.values) * len(curve.groups) > _MOST_MEANS:
        return []
    limits, notes = on_own_scale(words, fitted.limits)
    by = [words.label(curve.by)] if curve.by else []
    rows = [
        [words.value(curve.name, level), *group, *interval_cells(limits[:, i, j])]
        for i, group in enumerate(words.cells(curve.by, curve.groups))
        for j, level in enumerate(curve.values)
    ]
    label = words.label(curve.name)
    notes += [f"Values are {words.averaged(curve)}."] * bool(curve.averaged)
    notes += withheld_note(words.fit, limits)
    if (is_late := fitted.limits[0].ravel() > follow_up(words.fit)).any():
        for place in np.flatnonzero(is_late):
            rows[place][0] += " ‡"
        notes.append("‡ Beyond the longest follow-up, so an extrapolation.")
    heading = Heading(f"Adjusted {words.noun}s by {label}")
    table = Table([label, *by, words.fitted_title, "95% CI"], rows, 1 + len(by))
    return [heading, table, Note(" ".join(notes))]


def _differences(words: Wording, fitted: Fitted) -> list[Block]:
    """Over all the partners, as the finding has them, and then in each group."""
    fit, outcome, curve = words.fit, words.outcome, fitted.curve
    pairs = math.comb(len(curve.values), 2)
    if pairs > _MOST_PAIRS or fit.is_exact:
        return []
    parts = [fitted]
    if curve.by is not None:
        whole = Fitted(fit, curves.curve_of(fit, curve.name, split=False))
        parts = [whole] + parts * (pairs * len(curve.groups) <= _MOST_PAIRS)
    earlier, later = np.triu_indices(len(curve.values), 1)
    found = np.hstack([part.differences(earlier, later).reshape(4, -1) for part in parts])
    levels = [words.value(curve.name, level) for level in curve.values]
    by = [words.label(own.curve.by) for own in parts if own.curve.by]
    names = [
        [words.versus(second, first)]
        + [words.value(part.curve.by, group) if part.curve.by else "all"] * len(by)
        for part in parts
        for group in part.curve.groups
        for first, second in combinations(levels, 2)
    ]
    if outcome.is_relative:
        title, column = plural(outcome.ratio), outcome.ratio
        cells = [interval_cells(own, is_ratio=True) for own in np.exp(found[:3]).T]
        notes = ["Above 1 means that the first level named is higher."]
    else:
        kind = "risk " * (outcome.kind == "risk")
        title, column = f"{kind}differences", kind + words.difference
        cells = [interval_cells(own) for own in outcome.change(found[:3]).T]
        notes = ["Positive means that the first level named is higher."]
    header = ["Comparison", *by, capitalised(column), "95% CI", "p"]
    rows = [[*name, *own, numbers.p_value(p)] for name, own, p in zip(names, cells, found[3])]
    steps = np.vstack([p.curve.rows[:, later] - p.curve.rows[:, earlier] for p in parts])
    if (others := measures.other_ratios(fit, steps, curve.family)) is not None:
        header += [capitalised(outcome.other_ratio), "95% CI"]
        for row, own in zip(rows, others.reshape(3, -1).T):
            row += interval_cells(own, is_ratio=True)
        notes.append(f"The p is for the {column.partition(' (')[0]}.")
    # The plot shows which cells are empty.
    rows = [row for row, estimate in zip(rows, found[0]) if not math.isnan(estimate)]
    taken = parts[0].curve if outcome.is_relative else parts[0].taken
    if taken.averaged:
        subject = "Those marked “all”" if by else "They"
        notes.append(f"{subject} are taken {words.averaging(taken)}.")
    if pairs > 1 and not np.isnan(found[3]).all():
        notes.append(f"Intervals and p-values {TUKEY}.")
    notes += withheld_note(fit, found)
    heading = Heading(f"{capitalised(title)} by {words.label(curve.name)}")
    signs = "result.contrasts() names each pair the other way round, so has the opposite sign."
    table, code = Table(header, rows, 1 + len(by)), Analyst([signs] * (not outcome.is_relative))
    return [heading, table, Note(" ".join(notes)), code] if rows else []


def _term_tests(words: Wording) -> list[Block]:
    terms = words.fit.spec.term_columns()
    # With one column to a term, the tests would repeat the coefficients' own.
    if all(len(term) == len(own) == 1 for term, own in terms.items()):
        return []
    if len(terms) > _MOST_TERMS or len(words.fit.names) > MOST_COLUMNS:
        text = "Tests of whole terms are left out at this size. result.anova() gives them."
        return [Analyst([text])]
    table = anova.anova(words.fit, 2)
    rows = [
        [words.term(term), f"{df:,}", significant(f), numbers.p_value(p)]
        for term, df, f, p in zip(terms, table["df"], table["F"], table["p"])
    ]
    note = (
        "Each term is tested as a whole, after the others that do not contain it (type II). "
        "A small p is evidence of a link; a large one is not evidence that there is none."
    )
    if any(len(term) > 1 for term in terms):
        note += " A variable that interacts is not averaged here as it is in the finding."
    if summary.uses_z(words.fit):
        note += " F is Wald's χ² divided by its df."
    if table["p"].isna().any():
        note += " A dash means that the data allow no valid test of the term."
    return [Heading("Tests of whole terms"), Table(["Term", "df", "F", "p"], rows), Note(note)]


def instrument_section(words: Wording) -> Section:
    """Empty for a fit without instruments."""
    text = (
        "Only the part of a variable that its instruments predict is used. The first stage shows "
        "how much that is. A small p for over-identification means that the instruments disagree; "
        "for endogeneity, that a fit without them gives another answer."
    )
    tables = instruments.tables(words)
    return Section("Instruments", [text, *tables] if tables else [])


def fit_section(words: Wording) -> Section:
    """How well the model describes the rows, and how well it predicts them."""
    fit, text = words.fit, []
    *sizes, verified = summary.fit_facts(fit)
    share = optional(statistics.rsquared, fit)
    if share is not None and share >= 0 and fit.data.has_constant:
        text.append(_explained(words, share))
    tuned = statistics.tuned_mse(fit)
    each_row = _leave_one_out(fit) if tuned is None else None
    held_out = each_row or tuned
    if held_out is not None:
        error, own = (plain_number(math.sqrt(mse), 3) for mse in (held_out, statistics.mse(fit)))
        name = words.outcome.name if words.outcome.scale == "plain" else ""
        unit = "observation" if fit.data.weighting == "frequency" else "row"
        others = "the other clusters" if fit.data.roles.cluster else "all the others"
        others = others if each_row else "the other folds"
        text.append(
            f"Predicting each {unit} from {others} misses by about "
            f"{words.amount(name, error)} (root mean square), against {own} on the {unit}s that "
            "were fitted."
        )
        if fit.shrinkage and fit.shrinkage.chosen_by:
            text.append("That is a little hopeful, since λ was chosen on the same rows.")
        elif fit.covariance.lags is not None:
            text.append("Rows that are related help to predict each other, so new data may differ.")
        sizes += [("Leave-one-out", f"MSE {significant(held_out)}")] * bool(each_row)
    picture = optional(observed_panel, words) if variables.predictors(fit) else None
    if picture and fit.effects:
        own = f" Fitted values include the level of each {words.labelled(fit.data.roles.absorb)}."
        picture = replace(picture, note=picture.note + own)
    facts = Facts([("Model", fit.method.name), *summary.penalty(fit), *sizes, verified])
    surface = Pictures(optional(likelihood_panels, words) or [])
    return Section("Fit", [" ".join(text), Pictures([picture]), Analyst([facts, surface])])


def _explained(words: Wording, share: float) -> str:
    """Absorbed effects can account for nearly everything, which is no credit to the predictors."""
    fit = words.fit
    variation = f"the variation in {words.modelled}"
    variation += " that the offset leaves" * bool(fit.spec.recipe.offsets)
    within = statistics.rsquared_within(fit) if fit.effects else math.nan
    if not within < 1:
        return f"The model accounts for {_percent(share)} of {variation}."
    return (
        f"The levels of {words.labelled(fit.data.roles.absorb)} alone account for "
        f"{_percent(1 - (1 - share) / (1 - within))} of {variation}. The predictors account for "
        f"{_percent(within)} of the rest, which makes {_percent(share)} in all."
    )


def _percent(share: float) -> str:
    if share < 0.001:
        return "under 0.1%"
    return "over 99%" if 0.99 < share < 1 else f"{plain_number(100 * share, 2)}%"


def _leave_one_out(fit: Estimate) -> float | None:
    if fit.data.matrix is None:  # a stream would be read all over again
        return None
    error = optional(influence.cluster_mse if fit.data.roles.cluster else influence.loo_mse, fit)
    return error if error is not None and 0 < error < math.inf else None
