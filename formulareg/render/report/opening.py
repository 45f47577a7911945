"""What every reader needs: the finding, its warnings, and the data behind it."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
from markupsafe import Markup

from formulareg.design.variables import Variable
from formulareg.diagnostics.naming import relabelled
from formulareg.errors import counted
from formulareg.formula.recipe import columns_of
from formulareg.inference import curves, findings, measures, observed, variables
from formulareg.inference.outcome import follow_up
from formulareg.inference.reference_grid import grid_of
from formulareg.render import optional, summary
from formulareg.render.document import Facts, Table
from formulareg.render.numbers import UNDEFINED, count, plain_number, rounded
from formulareg.render.plots.effects import effect_panel, observed_panel
from formulareg.render.plots.outcomes import survival_panel
from formulareg.render.plots.panel import Panel
from formulareg.render.report import sentences
from formulareg.render.report.estimates import on_own_scale
from formulareg.render.report.notes import outcome_notes, reading_notes
from formulareg.render.report.page import Alert, Analyst, Beside, Block, Lead, Note, Section
from formulareg.render.wording import NO_ERROR, Wording, capitalised, in_words

MOST_FINDINGS = 4
_MANY_DROPPED = 0.1
_MOST_LEVELS, _MOST_SELECTED = 8, 12
# In a fit's cautions: where they list names, and what marks a sentence as code.
_NAMES = re.compile(r"(?<= for ).*?(?=: )|(?<=groups of )\S+|(?<=values of )\S+|^\S+(?= has only)")
_CODE = re.compile(r'\w=[" .,]|\w\(\)|other_params')


def finding_section(
    words: Wording,
    gathered: findings.Findings,
    warnings: Sequence[str],
    remedies: Sequence[str],
    standing: str,
    course: Panel | None = None,
    dropout: Sequence[str] = (),
) -> Section:
    """`standing` is how the checks came out. `course` takes the place of the usual picture."""
    fit, every = words.fit, variables.predictors(words.fit)
    found, unstated = gathered.stated, _unstated(words, gathered)
    selection = _selection(words) if fit.lasso and every else []
    if found:
        lead = sentences.statement(words, found[0])
        # The effects hold the levels about which a difference in differences would be drawn.
        picture = (course or _picture(words, found[0].curve)) if found[0].base is None else None
    elif course:
        lead, picture = ["This is an event study, so its finding is the plot."], course
    else:
        lead, unstated = unstated or selection[:1] or [_without_predictors(words)], []
        selection = [text for text in selection if text not in lead]
        has_fit = every or fit.effects or words.outcome.kind == "time"
        picture = optional(observed_panel, words) if has_fit else None
    first = (sentences.qualification(words, found[0]) if found else []) + selection
    rest: list[Block] = []
    for own in found[1:]:
        rest += sentences.statement(words, own) + sentences.qualification(words, own)
    rest += unstated
    closing: list[Block] = [Note(standing), Note(outcome_notes(words, found))]
    if found:
        others = ["the model's other variables"] * (len(every) > 1)
        others += [words.label(effect.name) for effect in fit.effects]
        notes = reading_notes(words, found, others)
        covered = {*gathered.swallowed, *(own.curve.name for own in found)}
        if more := len(every) - len(covered):
            notes += f" The coefficients cover {counted(more, 'more variable')}."
        closing.append(Note(notes))
    changes = [change for own in found for change in own.every_change]
    cautions, details = _cautions(words)
    warned = [*cautions, *dropout, *_left_out(words, bool(dropout))]
    warned += [*_beyond_follow_up(words, changes), *warnings]
    # The fit explains its coefficients, and every one of them may have an error.
    if not fit.covariance.cautions and any(change.is_withheld for change in changes):
        warned.insert(0, f"A figure has {NO_ERROR} if the rows that bear on it do not vary.")
    under: list[Block] = [Alert("Before you rely on this", warned), Analyst([*details, *remedies])]
    # A short finding stays whole beside its picture. A long one runs on under the warnings.
    lines = sum(len(getattr(block, "items", [block])) for block in lead + first + rest)
    beside: list[Block] = [Lead(lead), *first]
    (beside if lines <= (3 if warned else 5) else under).extend(rest)
    (beside if lines <= 2 else under).extend(closing)
    return Section("Finding", [Beside(beside, picture), *under])


def _selection(words: Wording) -> list[Block]:
    """What the lasso kept and dropped, and what that does not mean."""
    every, kept = variables.predictors(words.fit), dict.fromkeys(variables.kept(words.fit))
    names, dropped = (
        in_words([*map(words.label, own)], _MOST_SELECTED)
        for own in (kept, [name for name in every if name not in kept])
    )
    return [
        f"The lasso kept {len(kept):,} of {counted(len(every), 'variable')}"
        + f": {names}" * bool(names)
        + f". It dropped {dropped}" * bool(dropped)
        + ".",
        "That is a choice for prediction, not a test. A dropped variable may still matter: its "
        "link may be weak, or a similar variable may stand in for it. A kept one may be there by "
        "chance, and its estimate is shrunk. Another sample could give another list.",
    ]


def _picture(words: Wording, curve: curves.Curve) -> Panel | None:
    panel = optional(survival_panel, words, curve.name) if words.outcome.kind == "time" else None
    return panel or optional(effect_panel, words, measures.Fitted(words.fit, curve))


def _unstated(words: Wording, gathered: findings.Findings) -> list[Block]:
    """Why some variables have no finding of their own."""
    text: list[Block] = [f"No finding: {reason}" for reason in gathered.refused]
    if gathered.swallowed:
        absorbed = words.labelled([effect.name for effect in words.fit.effects])
        names = " or ".join(map(words.label, gathered.swallowed))
        text.append(
            f"The model gives each {absorbed} its own level, which leaves no estimate for {names} "
            "alone."
        )
    return text


def _without_predictors(words: Wording) -> str:
    fit = words.fit
    has_offset = fit.spec.recipe.offsets and words.outcome.exposure is None
    if fit.effects or has_offset or (fitted := optional(measures.overall, fit)) is None:
        return "The model has no predictors, so there is no link to describe."
    limits, name = on_own_scale(words, fitted)[0], words.outcome.name
    if words.is_date(name):
        value, lower, upper = (UNDEFINED if np.isnan(v) else words.value(name, v) for v in limits)
    else:
        value, lower, upper = rounded(*limits)
        if words.outcome.scale == "share":
            value, lower, upper = f"{value}%", f"{lower}%", f"{upper}%"
        else:
            value = sentences.fitted_amount(words, value)
    interval = "" if math.isnan(limits[1]) else f" (95% CI {lower} to {upper})"
    subject = capitalised(words.fitted)
    if curves.is_withheld(fit, limits):
        return f"{subject} is estimated at {value}, but has {NO_ERROR}."
    return Markup("{} is <strong>{}</strong>{}.").format(subject, value, interval)


def _beyond_follow_up(words: Wording, changes: Sequence[findings.Change]) -> list[str]:
    if math.isinf(longest := follow_up(words.fit)):
        return []
    medians = [value for own in changes if own.fitted is not None for value in own.fitted]
    if not medians and (overall := optional(measures.overall, words.fit)) is not None:
        medians = [overall[0]]

    def spelt(time: float) -> str:
        return sentences.fitted_amount(
            words, plain_number(float(words.outcome.level(np.array(time))), 3)
        )

    late = list(dict.fromkeys(spelt(time) for time in medians if longest < time < math.inf))
    text = (
        f"A fitted median lies beyond the longest follow-up, {spelt(longest)}: {in_words(late)}. "
        "That is an extrapolation, which rests on the model's shape where there are no data."
    )
    return [text] * bool(late)


def _cautions(words: Wording) -> tuple[list[str], list[str]]:
    """The fit's cautions in the reader's words, and in full those that held code."""
    fit, given = words.fit, summary.cautions(words.fit)
    names = [*fit.spec.names, *fit.data.roles.groups, *fit.spec.recipe.columns]
    plain = [
        " ".join([first, *(own for own in rest if not _CODE.search(own))])
        for first, *rest in (re.split(r"(?<=\.) (?=[A-Z]|other_params)", text) for text in given)
    ]
    details = [text for text, short in zip(given, plain) if short != text]
    plain = [_NAMES.sub(lambda own: relabelled(own[0], names, words.name), text) for text in plain]
    if aliased := [f"“{words.name(fit.spec.names[i])}”" for i in fit.coefficients.aliased]:
        details.append(given[0])
        plain[0] = (
            f"The data cannot tell {in_words(aliased, 8)} from the rest of the model, so the "
            "table of coefficients says “aliased” in place of an estimate."
        )
    return plain, details


def _left_out(words: Wording, has_dropout: bool) -> list[str]:
    """The warning of drop-out speaks for rows that lack only their outcome."""
    dropped, responses = words.fit.data.dropped, columns_of(words.fit.spec.recipe.responses)
    share = dropped.count / (words.fit.data.rows + dropped.count)
    if share < _MANY_DROPPED or (has_dropout and set(dropped.columns) <= set(responses)):
        return []
    return [
        f"{share:.0%} of the rows were left out. If they differ from the rest, the finding may "
        "not hold for them."
    ]


def data_section(words: Wording, focus: Sequence[str]) -> Section:
    """The rows used and left out, and what each variable looks like on those used."""
    fit = words.fit
    data, roles, dropped = fit.data, fit.data.roles, fit.data.dropped
    total = data.rows + dropped.count
    text = f"All {data.rows:,} rows were used." if total > 1 else "There is one row."
    if dropped.count:
        text = f"{data.rows:,} of {total:,} rows were used, and {dropped.count:,} left out."
    text += " The tables count imputed values, on average." * bool(fit.imputations)
    weighting = fit.data.weighting if roles.weights else None
    if weighting == "frequency":
        text += f" They stand for {counted(data.nobs, 'observation')}, which the tables count."
    elif weighting:
        text += " The tables here count each row once, whatever its weight."
    blocks: list[Block] = [text]
    causes = [(f"missing {words.label(name)}", n) for name, n in dropped.columns.items()]
    if causes := causes + dropped.reasons()[len(causes) :]:
        rows = [[capitalised(cause), f"{n:,}", f"{n / total:.1%}"] for cause, n in causes]
        blocks.append(Table(["Why rows were left out", "Rows", "Share"], rows))
        if sum(n for _, n in causes) > dropped.count:
            blocks.append(Note("A row can have more than one reason."))
    blocks += _outcome_counts(words, focus)
    outcomes = columns_of([fit.spec.recipe.response])
    is_censored = words.outcome.kind in ("time", "bounded")
    role = ", as recorded" if is_censored else ", the outcome"
    numbers, factors = [], []
    grid = grid_of(fit.data)
    for name in (*columns_of(fit.spec.recipe.expressions), *grid.derived):
        variable = data.variables[name]
        if name in grid.uncoded and variable.shares is None:
            continue
        label = words.axis(name) + role * (outcomes == [name])
        if variable.groups:
            factors.append([label, _level_counts(words, name)])
        elif len(variable.moments) == 1:
            numbers.append([label, *_moments(variable)])
    if numbers:
        blocks.append(Table(["Number", "Mean", "SD", "Lowest", "Highest"], numbers))
        note = (
            "A recorded value that is censored is only a bound, so this mean is not the outcome's."
        )
        blocks.append(Note(note * is_censored))
    if factors:
        noun = "Observations" if weighting == "frequency" else "Rows"
        blocks.append(Table(["Category", f"{noun} in each level"], factors, labels=2))
    return Section("Data", [*blocks, Facts([own for own in _structure(words) if own[1]])])


def _structure(words: Wording) -> Iterator[tuple[str, str]]:
    """The columns that weigh, order and group the rows."""
    fit, roles, mixed = words.fit, words.fit.data.roles, words.fit.each[0].mixed
    if roles.weights:
        yield "Weighted by", summary.weights(fit, words.label(roles.weights))
    yield "Clustered by", words.labelled(roles.cluster)
    yield "Ordered by", words.labelled([name for name in (roles.unit, roles.time) if name])
    absorbed = [f"{words.label(e.name)} ({counted(len(e.levels), 'level')})" for e in fit.effects]
    yield "Compared within", in_words(absorbed)
    if mixed is not None:
        sizes = (f"{words.label(own.name)} ({len(own.counts):,})" for own in mixed.groupings)
        yield "Groups", ", ".join(sizes)
    if mixed and mixed.visits and roles.repeated:
        units = f"{mixed.visits.units:,} units ({words.label(roles.repeated.unit)})"
        visits = f"{len(mixed.visits.labels):,} visits ({words.label(roles.repeated.time)})"
        yield "Repeated", f"{units}, each seen at up to {visits}"


def _outcome_counts(words: Wording, focus: Sequence[str]) -> list[Block]:
    """Events and the like: in all, and by each category in the finding if every row is at hand."""
    fit = words.fit
    whole = optional(observed.strata_of, fit, None) if fit.distribution else None
    if whole is None or len(whole.members[0]) < fit.data.rows:
        return [Facts(fit.method.facts)] if fit.distribution else []
    parts = [(["All"], whole)]
    for name in focus:
        if 0 < len(levels := variables.levels_of(fit, name) or []) <= _MOST_LEVELS:
            names = [f"{words.label(name)}: {words.value(name, level)}" for level in levels]
            parts.append((names, observed.strata_of(fit, name)))
    rows: list[list[str]] = []
    for names, groups in parts:
        tallies = observed.tallies(fit, groups)
        columns = {key: [*map(count, own)] for key, own in tallies.items()}
        if words.outcome.kind == "time":
            medians = np.array([observed.kaplan_meier(fit, own).median for own in groups.members])
            title = "Kaplan–Meier median" + ", weighted" * (fit.data.weighting == "sampling")
            columns[title + f" ({words.fitted_unit})" * bool(words.fitted_unit)] = [
                "not reached" if np.isnan(own) else plain_number(own, 4)
                for own in words.outcome.level(medians)
            ]
        rows += map(list, zip(names, *columns.values()))
    return [Table(["Outcomes", *columns], rows)] * bool(columns)


def _level_counts(words: Wording, name: str) -> str:
    counts = variables.level_counts(words.fit, name)
    sizes = counts.values()
    if len(counts) > _MOST_LEVELS:
        extent = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
        return f"{len(counts):,} levels, with {extent} in each"
    return ", ".join(
        f"{words.value(name, level)}: {n:,} ({n / sum(sizes):.0%})" for level, n in counts.items()
    )


def _moments(variable: Variable) -> list[str]:
    moments = variable.moments[0]
    places, sd = (moments.mean, moments.low, moments.high), moments.sd()
    spread = UNDEFINED if math.isnan(sd) else plain_number(sd, 3)
    if variable.kind == "date":
        mean, low, high = map(variable.spell, places)
        return [mean, f"{spread} days", low, high]
    # A calendar year needs more digits than its spread does.
    size = abs(moments.mean)
    digits = 3 + (math.ceil(math.log10(size / sd)) if size > sd > 0 else 0)
    low, high = (plain_number(value, min(max(digits, 6), 12)) for value in places[1:])
    return [plain_number(moments.mean, min(digits, 12)), spread, low, high]
