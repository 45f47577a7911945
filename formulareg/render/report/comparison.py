"""The page of a comparison: which model is preferred and why, and then the evidence."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from formulareg.diagnostics.preference import LEVEL, Preference, deciding_p
from formulareg.errors import counted
from formulareg.inference import aliasing, coefficients
from formulareg.render import comparison, optional
from formulareg.render.document import Facts, Table
from formulareg.render.numbers import UNBROKEN, p_phrase, p_value, rounded_ratio, significant
from formulareg.render.plots.coefficients import forest, ratio_of
from formulareg.render.plots.panel import TALLEST, Panel
from formulareg.render.report import methods
from formulareg.render.report.page import (
    Analyst,
    Block,
    Bullets,
    Code,
    Heading,
    Lead,
    Note,
    Pictures,
    Section,
)
from formulareg.render.wording import Wording, capitalised, in_words

Models = dict[str, Wording]


def sections(
    models: Models,
    criteria: pd.DataFrame,
    tests: pd.DataFrame,
    preferred: Preference,
    notes: Sequence[str],
) -> list[Section]:
    """`notes` are the summary's, on the likelihoods and the tests."""
    fits = [words.fit for words in models.values()]
    choice, *reasons = comparison.verdict(preferred)
    steps = [
        _step(models, small, large, p)
        for small, large, p in zip(tests["smaller"], tests["larger"], deciding_p(tests))
    ]
    if ((tests["smaller"] == preferred.name) & (deciding_p(tests) < LEVEL)).any():
        reasons.append("A larger model passes its test, but gains too little for what it adds.")
    caveat = (
        "This is a choice among these models only. It does not show that the preferred one is "
        "sound, and a variable that the study's design calls for should stay whatever it adds."
    )
    finding: list[Block] = [Lead([choice]), " ".join(reasons), Bullets(steps), Note(caveat)]
    calls: list[Block] = []
    for name, fit in zip(models, fits):
        calls += [Heading(name), comparison.description(fit), Code(methods.call(fit))]
    key = (
        "AIC and BIC weigh how well a model fits against its size, and lower is better. BIC asks "
        "more of each added term, so it can favour a smaller model."
    )
    if criteria["rsquared"].notna().any():
        key += " R² is the share of the variation that a model accounts for."
    details: list[Block] = [*comparison.test_tables(tests), *notes]
    described = Facts([(name, _description(words)) for name, words in models.items()])
    return [
        Section("Finding", finding),
        Section("Models", [described, Analyst(calls)]),
        Section("Fit", [comparison.measures(fits, criteria), Note(key), Analyst(details)]),
        Section("Coefficients", _coefficients(models)),
    ]


def _step(models: Models, small: str, large: str, p: float) -> str:
    if math.isnan(p):
        return f"There is no valid test of “{large}” against “{small}”."
    inner, outer = (models[name].fit.spec.recipe.terms for name in (small, large))
    added = [models[large].term(term) for term in outer if term not in inner]
    which = f", which adds {in_words(added)}," * (set(inner) < set(outer))
    result = "fits better than" if p < LEVEL else "does not clearly fit better than"
    return f"“{large}”{which} {result} “{small}” ({p_phrase(p, UNBROKEN)})."


def _description(words: Wording) -> str:
    fit, roles = words.fit, words.fit.data.roles
    terms = in_words([words.term(term) for term in fit.spec.recipe.terms], 12) or "no predictors"
    text = f"{capitalised(fit.method.regression)} on {terms}"
    text += f", within {words.labelled(roles.absorb)}" * bool(roles.absorb)
    text += ", with a penalty that shrinks the estimates" * fit.is_penalised
    sentences = [f"{text}.", *methods.grouping(words), words.errors]
    if dropped := fit.data.dropped.count:
        sentences.append(f"It leaves out {counted(dropped, 'row')}.")
    return " ".join(sentences)


def _coefficients(models: Models) -> list[Block]:
    rows: dict[str, list[list[str]]] = {}
    scales: dict[object, Models] = {}
    ratios = {ratio_of(words) for words in models.values()}
    ratio = ratios.pop() if len(ratios) == 1 else ""
    for name, words in models.items():
        scales.setdefault((comparison.scale_of(words.fit), ratio_of(words)), {})[name] = words
        table = coefficients.table(words.fit).reindex(columns=["estimate", "lower", "upper", "p"])
        lost = aliasing.absences(words.fit)
        table = table.iloc[1:] if ratio else table  # an intercept is no ratio
        for term, *limits, p in table.itertuples():
            with np.errstate(over="ignore"):
                cells = rounded_ratio(*np.exp(limits)) if ratio else [*map(significant, limits)]
            cells[0] = lost.get(term, cells[0])
            rows.setdefault(term, []).append([words.with_unit(term), name, *cells, p_value(p)])
    header = ["Coefficient", "Model", capitalised(ratio or "estimate"), "95% from", "to", "p"]
    pictures = [panel for own in scales.values() for panel in optional(_forests, own) or []]
    linked = dict.fromkeys(words.linked for words in models.values())
    note = f"Estimates are differences in {' or '.join(linked)}."
    note = "A ratio of 1 means no difference." if ratio else note
    note += " The models' scales differ, so do not compare sizes." * (len(scales) > 1)
    every = Table(header, [row for own in rows.values() for row in own], labels=2)
    return [Pictures(pictures), every, Note(note)] if rows else []


def _forests(models: Models) -> list[Panel]:
    """In as many parts as printed pages need."""
    words, names = [*models.values()], [*models]
    count = math.ceil(forest(words, names).height / TALLEST)
    parts = [forest(words, names, part=(place, count)) for place in range(count)]
    return parts[:1] + [replace(own, title=f"{own.title}, continued") for own in parts[1:]]
