"""A finding in plain words. It says what goes with what, and never what causes what."""

import math
import re

import numpy as np
from markupsafe import Markup

from formulareg.inference.curves import MOST_COMPARED, Curve
from formulareg.inference.findings import Change, Finding
from formulareg.inference.variables import predictors
from formulareg.render.numbers import (
    UNBROKEN,
    UNDEFINED,
    p_phrase,
    plain_number,
    rounded,
    rounded_ratio,
    significant,
)
from formulareg.render.report.page import Block, Bullets
from formulareg.render.wording import NO_ERROR, Wording, capitalised, in_words, quantity

# Units that read well after "each extra". Any other is put in brackets.
_COUNTABLE = re.compile(
    "(second|minute|hour|day|week|month|year|point|dollar|euro|pound|mile|degree|unit|visit"
    "|(kilo|centi|milli)?(metre|meter|gram|litre|liter))s?|[mck]?[mglL]|mmHg|h|min|kWh|lbs?|oz|ft"
)
_PERIOD = re.compile("(hour|day|week|month)s?")  # a name that is its own unit


def _amount(words: Wording, number: str) -> str:
    if words.outcome.scale == "log" or words.outcome.is_relative:
        return number + "%"
    text = number + " percentage points"
    if words.outcome.scale == "plain":
        text = words.amount(words.outcome.name, number)
    is_one = number == "1" and _COUNTABLE.fullmatch(text.split()[-1])
    return text.removesuffix("s") if is_one else text


def fitted_amount(words: Wording, number: str) -> str:
    """'30%', or '12 days'."""
    return quantity(number, words.fitted_unit)


def _each(words: Wording, found: Finding, step: float) -> str:
    """The step along a line: 'each extra mm of tumour size'."""
    name = found.curve.name
    label, unit = words.label(name), words.unit(name)
    if found.shape == "log":
        return f"each doubling of {label}" if step == 2 else f"each {step - 1:.0%} rise in {label}"
    if words.is_date(name) and step >= 1:
        return f"each {'day' if step == 1 else 'year'} later in {label}"
    if step != 1 or not quantity("1", unit).startswith("1"):  # as in "$1"
        return f"each extra {words.amount(name, plain_number(step))} of {label}"
    if unit == "%":
        return f"each extra percentage point of {label}"
    if _COUNTABLE.fullmatch(unit):
        return f"each extra {unit.removesuffix('s')} of {label}"
    if not unit and (period := _PERIOD.fullmatch(label.lower())):
        return f"each extra {period[1]}"
    return f"each extra unit of {words.axis(name)}"


def _step(
    words: Wording, found: Finding, change: Change, between: str = "than for", quote: str = "“{}”"
) -> str:
    """What is compared with what."""
    if found.shape in ("line", "log"):
        return _each(words, found, change.end)
    name, label = found.curve.name, words.label(found.curve.name)
    start, end = words.value(name, change.start), words.value(name, change.end)
    if found.shape == "levels":
        return f"{label} {quote.format(end)} {between} {quote.format(start)}"
    return f"a step in {label} from {start} to {end}"


def _groups(words: Wording, found: Finding, change: Change, between: str, quote: str) -> str:
    """The two groups of a difference in differences."""
    by = str(found.curve.by)
    end, start = (quote.format(words.value(by, value)) for value in (change.group, found.base))
    return f"{words.label(by)} {end} {between} {start}"


def _compared(words: Wording, found: Finding, change: Change, quote: str = "“{}”") -> str:
    step = _step(words, found, change, "against", quote)
    if found.base is None:
        return step
    return f"{step}, between {_groups(words, found, change, 'and', quote)},"


def _without_direction(words: Wording, found: Finding, change: Change) -> str | None:
    """The sentence for a change that has no size and direction to give."""
    outcome, step = words.fitted, _compared(words, found, change)
    if math.isnan(change.estimate):
        return f"the difference for {step} cannot be estimated."
    if change.is_withheld:
        size = _amount(words, plain_number(change.estimate, 3))
        return (
            f"the difference in {outcome} for {step} is estimated at {size}, but has "
            f"{NO_ERROR}, so the data cannot tell it from chance."
        )
    if words.fit.is_penalised and change.is_open:
        return f"the difference in {outcome} for {step} cannot be told from noise."
    if change.estimate or not math.isnan(change.lower):
        return None
    if words.fit.lasso:
        return f"the lasso set the difference in {outcome} for {step} to zero."
    if found.base is not None:
        return f"the difference in {outcome} for {step} is the same."
    if found.shape == "levels":
        return f"{outcome} is no different for {_step(words, found, change)}."
    return f"{step} goes with no change in {outcome}."


def _interval(words: Wording, found: Finding, change: Change, lower: str, upper: str) -> str:
    """The end of a sentence. `lower` and `upper` are the limits without their signs."""
    percent = "%" * (words.outcome.scale == "log")
    ends = [lower + percent, upper + percent]
    if change.is_open:
        is_gap = found.shape == "levels" or found.base is not None
        span = "{} lower to {} higher" if is_gap else "a fall of {} to a rise of {}"
        return f", but the direction is uncertain (95% CI from {span.format(*ends)})"
    return f" (95% CI {' to '.join(ends[::-1] if change.estimate < 0 else ends)})"


def _as_ratio(words: Wording, change: Change, has_interval: bool) -> tuple[str, str]:
    """The size in percent, from the ratio as it is rounded so that they agree, and the ending."""
    estimate, *limits = change.ratio
    ratio, lower, upper = rounded_ratio(estimate, *(limits if has_interval else [math.nan] * 2))
    size = plain_number(100 * abs(float(ratio.replace(",", "")) - 1))
    if not has_interval:
        return size, f" ({words.outcome.ratio} {ratio})"
    doubt = ", but the direction is uncertain" * change.is_open
    return size, f"{doubt} ({words.outcome.ratio} {ratio}, 95% CI {lower} to {upper})"


def _visit(words: Wording, time: str, value: object) -> str:
    """'week 12', '12 weeks', or 'AVISIT “VIS4”'."""
    label, text = words.label(time), words.value(time, value)
    unit = words.unit(time)
    if label.lower() in text.lower().split() or (unit and text.endswith(unit)):
        return text
    return f"{label} “{text}”" if isinstance(value, str) else f"{label} {text}"


def _where(words: Wording, found: Finding, change: Change, whole: Curve) -> str:
    if found.is_by_visit:
        last = "the last visit, " * (change.group == found.curve.groups[-1])
        return f"at {_visit(words, str(found.curve.by), change.group)}, {last}"
    if (by := found.curve.by) is not None and change.group is not None and found.base is None:
        return f"where {words.label(by)} is {words.value(by, change.group)}, "
    return f"{words.averaging(whole)}, " if whole.averaged else ""


def name_of(words: Wording, found: Finding, change: Change) -> str:
    """The quantity that a sentence states, as `Change.row` has it."""
    where = _where(words, found, change, found.whole).removesuffix(", ")
    return _compared(words, found, change, "{}").removesuffix(",") + f" ({where})" * bool(where)


def _sentence(words: Wording, found: Finding, change: Change) -> str:
    where = _where(words, found, change, found.taken[0])
    if text := _without_direction(words, found, change):
        more = _in_other_terms(words, found, change) if math.isnan(change.estimate) else ""
        return _continued(capitalised(where + text), more)
    numbers = rounded(change.estimate, change.lower, change.upper)
    size, lower, upper = (number.removeprefix("−") for number in numbers)
    has_interval = not (words.fit.is_penalised or math.isnan(change.lower))
    interval = _interval(words, found, change, lower, upper) if has_interval else ""
    if words.outcome.is_relative:
        size, interval = _as_ratio(words, change, has_interval)
    is_settled, falls = has_interval and not change.is_open, change.estimate < 0
    outcome, step = words.fitted, _step(words, found, change)
    amount, hedge = _amount(words, size), "an estimated " * (not is_settled)
    if found.base is not None:
        gap = "ratio of" if words.outcome.scale == "log" else "difference in"
        against = _step(words, found, change, "against")
        before = f"{where}the {gap} {outcome} for {against} is {hedge}"
        main = f"{amount} {'lower' if falls else 'higher'}"
        after = f" for {_groups(words, found, change, 'than for', '“{}”')}"
    elif found.shape == "levels":
        before = f"{where}{outcome} is {hedge}"
        up, down = ("longer", "shorter") if words.outcome.kind == "time" else ("higher", "lower")
        main, after = f"{amount} {down if falls else up}", f" for {step}"
    else:
        before = f"{where}{step} goes with {hedge or 'a '}"
        main, after = f"{'fall' if falls else 'rise'} of {amount}", f" in {outcome}"
    # Only a settled direction is set in bold, so that a skimming eye is not misled.
    shown = Markup("<strong>{}</strong>").format(main) if is_settled else main
    sentence = Markup("{}{}{}{}.").format(capitalised(before), shown, after, interval)
    return _continued(sentence, _in_other_terms(words, found, change))


def _continued(sentence: str, more: str) -> str:
    return Markup('{} <small class="note">{}</small>').format(sentence, more) if more else sentence


def _in_other_terms(words: Wording, found: Finding, change: Change) -> str:
    """The two fitted values, in the sentence's order, and the odds or hazard ratio."""
    text = []
    if change.fitted is not None and np.isfinite(change.fitted).all():
        start, end = _apart(*words.outcome.level(change.fitted))
        first, last = (end, start) if found.shape == "levels" else (start, end)
        # A unit that is a word of its own is given once.
        first, last = fitted_amount(words, first), fitted_amount(words, last)
        first = first.removesuffix(f" {words.fitted_unit}")
        if found.shape == "levels":
            text.append(f"The {words.noun}s are {first} against {last}.")
        else:
            text.append(f"The {words.noun} goes from {first} to {last}.")
    if change.other_ratio is not None and not math.isnan(change.other_ratio[0]):
        ratio, lower, upper = rounded_ratio(*change.other_ratio)
        interval = f" (95% CI {lower} to {upper})" * (lower != UNDEFINED)
        adjusted = "adjusted " * (len(predictors(words.fit)) > 1)
        text.append(f"The {adjusted}{words.outcome.other_ratio} is {ratio}{interval}.")
    return " ".join(text)


def _apart(start: float, end: float) -> list[str]:
    """Three digits, or as many as tell the two apart."""

    def spell(value: float, digits: int) -> str:
        is_small = 1e-4 < abs(value) < 100  # which keeps its trailing zeros
        return (significant if is_small else plain_number)(value, digits).replace("-", "−")

    pairs = [[spell(start, digits), spell(end, digits)] for digits in range(3, 9)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])


def statement(words: Wording, found: Finding) -> list[Block]:
    """A sentence for each level or step, with what a reader must know of them all."""
    curve, label, opening = found.curve, words.label(found.curve.name), ""
    if found.shape == "curve" and found.base is None:
        opening = (
            f"The model lets {words.fitted} follow a curve in {label}, so no one number "
            "describes it: see its plot."
        )
    elif not found.changes and (found.shape != "levels" or len(curve.values) <= MOST_COMPARED):
        opening = f"The model's terms allow no overall difference with {label}."
    elif not found.changes:
        opening = (
            f"The {len(curve.values):,} levels of {label} make too many comparisons for a "
            "sentence: see its plot."
        )
    sentences = [_sentence(words, found, change) for change in found.changes]
    if opening and sentences:
        return [opening, Bullets(sentences)]
    return [opening] if opening else [*sentences]


def qualification(words: Wording, found: Finding) -> list[Block]:
    """How far the statement holds for every row: its interactions, and then each group."""
    curve, text = found.curve, []
    label = words.label(curve.name)
    for inner, outer in curve.nested:
        units = f"levels of {words.label(inner)}"
        text.append(
            f"The {units} lie within those of {words.label(outer)}, so the two cannot be varied "
            "apart."
        )
        if outer == curve.name:
            text.append(f"The figures are for these {units} only, counted equally.")
    if partners := [
        words.label(name) + ("" if math.isnan(p) else f" (interaction {p_phrase(p, UNBROKEN)})")
        for name, p in found.interactions.items()
    ]:
        link = f"the link between {label} and {words.fitted}"
        if found.base is not None:
            text.append("That is a difference in differences.")
        text.append(f"The model lets {link} differ with {in_words(partners)}.")
    if found.by_group and found.taken[1].averaged:
        text.append(f"Below, figures are {words.averaged(found.taken[1])}.")
    sentences = [_sentence(words, found, change) for change in found.by_group]
    blocks: list[Block] = [" ".join(text)] * bool(text)
    return blocks + [Bullets(sentences)] * bool(sentences)
