"""A methods paragraph for a paper, the call that makes the fit again, and versions."""

import json
import platform
import sys

from formulareg.diagnostics.naming import relabelled
from formulareg.errors import counted
from formulareg.estimate import Estimate
from formulareg.inference import curves, variables
from formulareg.inference.anderson_rubin import AndersonRubin
from formulareg.inference.course import time_of
from formulareg.render import summary
from formulareg.render.numbers import count
from formulareg.render.report.page import Analyst, Block, Code, Heading, Note, Section
from formulareg.render.wording import Wording, in_words, plural
from formulareg.version import __version__

_LIBRARIES = ("numpy", "scipy", "pandas", "patsy", "matplotlib")
_STRUCTURES = {"ar1": "first-order autoregressive"}


def methods_section(words: Wording) -> Section:
    """The report's last section."""
    versions = [f"formulareg {__version__}", f"Python {platform.python_version()}"]
    versions += [f"{name} {sys.modules[name].__version__}" for name in _LIBRARIES]
    code: list[Block] = [Heading("To reproduce it"), Code(call(words.fit))]
    return Section("Methods", [paragraph(words), Analyst([*code, Note(", ".join(versions) + ".")])])


def paragraph(words: Wording) -> str:
    """The analysis in the past tense, as a paper would give it."""
    fit = words.fit
    data, roles, outcome = fit.data, fit.data.roles, words.outcome
    response = "the logarithm of " * (outcome.scale == "log") + words.label(outcome.name)
    predictors = in_words([words.label(name) for name in variables.predictors(fit)], 12)
    dropped = relabelled(str(data.dropped), data.dropped.columns, words.label)
    text = [
        f"We modelled {response}{f' on {predictors}' * bool(predictors)} by "
        f"{'a ' * bool(roles.groups)}{fit.method.regression}, with the formula "
        f"“{fit.spec.recipe.formula}”.",
        *grouping(words),
        fit.method.estimation,
        f"The analysis used {counted(data.nobs, 'observation')}"
        + (f", with {dropped}." if data.dropped.count else "."),
    ]
    if (instruments := fit.each[0].covariance.identification) is not None:
        pairs = zip(*instruments.relevance.coefficients)
        endogenous, excluded = (in_words([*map(words.name, dict.fromkeys(own))]) for own in pairs)
        text.append(f"We instrumented {endogenous} with {excluded}.")
    if fit.distribution is not None:
        text += _measures(words)
    has_gaps = roles.groups and (roles.repeated or data.dropped.count or time_of(fit))
    if has_gaps and not fit.imputations:
        text.append("Missing outcomes were not imputed, and were taken to be missing at random.")
    if roles.weights:
        text.append(f"Observations had {fit.data.weighting} weights, {words.label(roles.weights)}.")
    if roles.absorb:
        text.append(f"The model had fixed effects for {words.labelled(roles.absorb)}.")
    if fit.strengths:
        text.append(
            f"The objective was {fit.method.objective}, with λ = {summary.strength(fit)}, "
            f"which leaves {count(fit.rank)} effective df."
        )
    text.append(_inference(words))
    is_tested = fit.covariance.scale > 0 and not fit.is_penalised
    if is_tested and (curves.families(fit) > 2).any():
        text.append(
            "Those for differences among three or more levels, including each against the "
            "reference, were adjusted for all pairwise comparisons by Tukey's method."
        )
    text.append(f"Computations used formulareg {__version__}.")
    return " ".join(text)


def _inference(words: Wording) -> str:
    fit, errors = words.fit, words.fit.covariance
    if fit.is_penalised:
        return "The penalty biases the estimates, so no intervals or tests are reported."
    if fit.is_exact:
        return "The fit was exact, which left no noise to base intervals or tests on."
    if errors.is_weak and not AndersonRubin.of(errors):
        return f"Standard errors were {words.error_kind}; weak instruments allowed no valid tests."
    if not errors.scale > 0:
        return "No valid standard errors could be given, so there are no intervals or tests."
    df = errors.df_name if errors.satterthwaite else summary.degrees(errors.df).removesuffix(".0")
    test = f"the t distribution on {df} degrees of freedom"
    if errors.is_weak:
        test = "Anderson and Rubin's statistic"
    elif summary.uses_z(fit):
        test = "the normal distribution (z tests)"
    return (
        f"Standard errors were {words.error_kind}; 95% confidence intervals and two-sided tests "
        f"used {test}."
    )


def grouping(words: Wording) -> list[str]:
    """How a mixed fit lets rows belong together."""
    mixed, roles, text = words.fit.each[0].mixed, words.fit.data.roles, list[str]()
    if mixed is None or not roles.groups:
        return text
    for own in mixed.groupings:
        slopes = [name for name in own.names if name != "Intercept"]
        parts = ["a random intercept"] * ("Intercept" in own.names)
        if slopes:
            noun = "random slopes" if len(slopes) > 1 else "a random slope"
            parts.append(f"{noun} for {words.labelled(slopes)}")
        how = "partly correlated" if own.is_free.sum() > len(own.names) else "uncorrelated"
        how = "correlated" if own.is_free.all() else how
        text.append(
            f"Each of the {len(own.counts):,} {words.members(own.terms[0].columns)} had "
            f"{in_words(parts)}{f', which were {how}' * (len(own.names) > 1)}."
        )
        if own.rank < len(own.names):
            text.append("Their variance was estimated on the boundary (a singular fit).")
    if (repeated := roles.repeated) and mixed.visits:
        structure = _STRUCTURES.get(repeated.structure, repeated.structure)
        text.append(
            f"Within each of the {mixed.visits.units:,} {words.members([repeated.unit])}, errors "
            f"had {'an' if structure[0] in 'ue' else 'a'} {structure} covariance over the "
            f"{len(mixed.visits.labels):,} values of {words.label(repeated.time)}."
        )
    if variance := words.fit.method.arguments.get("variance"):
        text.append(f"The log of the errors' variance had the formula “{json.loads(variance)}”.")
    return text


def _measures(words: Wording) -> list[str]:
    """What a family's fit counted, what it assumes of censoring, and how its effects are given."""
    outcome, text, distribution = words.outcome, [], words.fit.distribution
    if distribution and distribution.tally:
        counts = "; ".join(f"{name.lower()} {n:,.0f}" for name, n in distribution.tally.items())
        text.append(f"The outcomes were: {counts}.")
    if outcome.kind in ("time", "bounded"):
        text.append("Censoring was taken to be independent of the outcome, given the predictors.")
    if outcome.exposure is not None:
        text.append(f"An offset made the counts into rates {words.fitted_unit}.")
    if outcome.is_linear or not variables.predictors(words.fit):
        return text
    measures = [f"differences in {words.fitted} (by the delta method)"] * (not outcome.is_relative)
    measures += map(plural, dict.fromkeys(filter(None, [outcome.ratio, outcome.other_ratio])))
    return [*text, f"Effects are given as {in_words(measures)}."]


def call(fit: Estimate) -> str:
    """Python that repeats the fit on a table named `data`. Defaults are left out."""
    arguments = [json.dumps(fit.spec.recipe.formula, ensure_ascii=False), "data"]
    arguments += [f"{option}={code}" for option, code in fit.method.arguments.items()]
    line = f"result = fit({', '.join(arguments)})"
    if len(line) > 80:
        line = "result = fit(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"
    if fit.imputations:
        line = f"result = pool([fit({', '.join(arguments)}) for data in imputed])"
    if fit.data.dropped.excluded:
        line = "# data must hold only the rows that every compared fit could use\n" + line
    names = [*fit.method.imports, "fit", *["pool"] * bool(fit.imputations)]
    return f"from formulareg import {', '.join(names)}\n\n{line}"
