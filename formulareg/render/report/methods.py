"""A methods paragraph for a paper, the call that makes the fit again, and versions."""

import dataclasses
import json
import platform
import sys
from typing import Any

from formulareg.errors import counted
from formulareg.estimate import Fit
from formulareg.inference import effects
from formulareg.numerics.solvers.losses import Loss, Penalty
from formulareg.render import summary
from formulareg.render.numbers import count
from formulareg.render.report.page import Block, Code, Heading, Note, Section
from formulareg.render.wording import TUKEY, Wording, in_words
from formulareg.version import __version__

_LIBRARIES = ("numpy", "scipy", "pandas", "patsy", "matplotlib")


def methods_section(words: Wording) -> Section:
    """The report's last section."""
    versions = [f"formulareg {__version__}", f"Python {platform.python_version()}"]
    versions += [f"{name} {sys.modules[name].__version__}" for name in _LIBRARIES]
    blocks: list[Block] = [paragraph(words), Heading("To reproduce it"), Code(call(words.fit))]
    return Section("Methods", [*blocks, Note(", ".join(versions) + ".")])


def paragraph(words: Wording) -> str:
    """The analysis in the past tense, as a paper would give it."""
    fit = words.fit
    problem, roles, outcome = fit.problem, fit.options.roles, words.outcome
    response = "the logarithm of " * (outcome.scale == "log") + words.label(outcome.name)
    predictors = in_words([words.label(name) for name in effects.predictors(fit)], 12)
    model = summary.model_name(fit)
    text = [
        f"We modelled {response}{f' on {predictors}' * bool(predictors)} by linear regression, "
        f"with the formula “{fit.spec.recipe.formula}”.",
        f"Estimation was by {model[0].lower()}{model[1:]}."
        if isinstance(fit.options.loss, str)
        else f"The estimates minimised {summary.objective(fit)} for the loss "
        f"“{fit.options.loss.name}”.",
        f"The analysis used {counted(problem.nobs, 'observation')}"
        + (f", with {problem.dropped}." if problem.dropped.count else "."),
    ]
    if roles.weights:
        text.append(
            f"Observations had {fit.options.weighting} weights, {words.label(roles.weights)}."
        )
    if roles.absorb:
        text.append(
            f"Fixed effects were absorbed for {in_words([*map(words.label, roles.absorb)])}."
        )
    if fit.options.ridge:
        text.append(
            f"The objective was {summary.objective(fit)}, with λ = {summary.ridge_strength(fit)}, "
            f"which leaves {count(fit.solution.df)} effective df."
        )
    if fit.options.is_penalised:
        text.append("The penalty biases the estimates, so no intervals or tests are reported.")
    elif not fit.solution.rss:
        text.append("The fit was exact, which left no noise to base intervals or tests on.")
    else:
        errors = fit.covariance
        df = "Satterthwaite's" if errors.satterthwaite else f"{errors.df:,.0f}"
        text.append(
            f"Standard errors were {errors.description}; 95% confidence intervals and two-sided "
            f"tests used the t distribution on {df} degrees of freedom."
            if errors.scale > 0
            else "No valid standard errors could be given, so there are no intervals or tests."
        )
    is_tested = fit.covariance.scale > 0 and not fit.options.is_penalised
    if is_tested and (effects.families(fit) > 2).any():
        text.append(f"Those for differences among three or more levels {TUKEY}.")
    text.append(f"Computations used formulareg {__version__}.")
    return " ".join(text)


def call(fit: Fit) -> str:
    """Python that repeats the fit on a table named `data`. Defaults are left out."""
    options, roles, ridge = fit.options, fit.options.roles, fit.options.ridge
    usual = "jackknife" if roles.cluster or options.weighting == "sampling" else "classical"
    is_simple = ridge is not None and ridge == type(ridge)(ridge.strength)
    given = {
        "weights": options.given_weights,
        "se": None if options.se in (usual, "kernel", "sandwich") else options.se,
        "cluster": roles.cluster,
        "absorb": roles.absorb,
        "ridge": ridge.strength if ridge and is_simple else ridge,
        "loss": None if options.loss == "squared" else options.loss,
        "penalty": options.penalty,
        "solver": options.solver,
        "missing": None if options.missing == "drop" else options.missing,
    }
    given = {name: value for name, value in given.items() if value}
    classes = {type(value).__name__ for value in given.values() if dataclasses.is_dataclass(value)}
    arguments = [_spelt(fit.spec.recipe.formula), "data"]
    arguments += [f"{name}={_spelt(value)}" for name, value in given.items()]
    line = f"result = fit({', '.join(arguments)})"
    if len(line) > 80:
        line = "result = fit(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"
    if fit.problem.dropped.excluded:
        line = "# data must hold only the rows that every compared fit could use\n" + line
    return f"from formulareg import {', '.join([*sorted(classes), 'fit'])}\n\n{line}"


def _spelt(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, tuple):
        return _spelt(value[0]) if len(value) == 1 else f"[{', '.join(map(_spelt, value))}]"
    if isinstance(value, Loss | Penalty):
        return f"{type(value).__name__}(value, gradient, name={_spelt(value.name)})"
    if dataclasses.is_dataclass(value):
        settings = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
        changed = [f"{f.name}={_spelt(own)}" for f, own in settings if own != f.default]
        return f"{type(value).__name__}({', '.join(changed)})"
    return "schedule" if callable(value) else str(value)
