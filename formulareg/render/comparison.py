"""Several fits side by side."""

import math
from collections.abc import Callable, Sequence

import pandas as pd

from formulareg.diagnostics.preference import CLOSE, Preference
from formulareg.estimate import Estimate
from formulareg.estimate.parameters import Covariance
from formulareg.inference import aliasing, statistics
from formulareg.inference.mixed_comparison import is_reml
from formulareg.render import numbers
from formulareg.render.document import Block, Document, Facts, Table
from formulareg.render.numbers import UNDEFINED, count, decimals, plain_number, significant
from formulareg.render.wording import Wording, in_words

_CRITERIA: dict[str, tuple[str, Callable[[float], str]]] = {
    "nobs": ("Rows", count),
    "df": ("Parameters", count),
    "llf": ("Log-likelihood", decimals),
    "aic": ("AIC", decimals),
    "bic": ("BIC", decimals),
    "rsquared": ("R²", numbers.share),
    "rsquared_adj": ("Adjusted R²", numbers.share),
}
_TESTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "df": ("df", count),
    "F": ("F", significant),
    "p": ("p of F", numbers.p_value),
    "lr": ("LR χ²", significant),
    "lr_p": ("p of LR", numbers.p_value),
}


def comparison(
    fits: Sequence[Estimate],
    judged: Sequence[Estimate],
    table: pd.DataFrame,
    criteria: pd.DataFrame,
    tests: pd.DataFrame,
    preferred: Preference,
) -> Document:
    """Lay out the three tables of `inference.comparison`. `judged` gave the likelihoods."""
    names = list(criteria.index)
    blocks: list[Block] = [
        Facts(list(zip(names, map(description, fits)))),
        Table(["", *names], _coefficient_rows(fits, names, table)),
        "Standard errors are in brackets.",
        measures(fits, criteria),
        *test_tables(tests),
        " ".join(verdict(preferred)),
        *notes(fits, judged, names, tests),
    ]
    return Document(f"Models of {fits[0].spec.recipe.response_name}", blocks)


def verdict(preferred: Preference) -> list[str]:
    """Sentences: which model is preferred, and then why."""
    name, scores = preferred.name, preferred.scores
    if name is None:
        return [
            "No model can be preferred on this evidence.",
            "Neither AIC nor the leave-one-out error is a valid guide for these fits, and the "
            "tests do not single one out. To choose one for prediction, cross-validate each.",
        ]
    choice = f"Model “{name}” is preferred."
    if scores is None:
        return [choice, "AIC is no valid guide for these fits, so the tests between them decide."]
    others = scores.drop(name)
    rival, gap = others.idxmin(), others.min() - scores[name]
    if preferred.rule == "prediction":
        own, other = (plain_number(error, 4) for error in (scores[name], others.min()))
        return [
            choice,
            f"It best predicts each row from all the others: it misses by {own} (root mean "
            f"square), against {other} for “{rival}”. A small gap may be chance.",
        ]
    meaning = "AIC, a score that weighs fit against size"
    if gap >= CLOSE:
        return [choice, f"It has the lowest {meaning}: {gap:,.1f} below that of “{rival}”."]
    close = in_words([f"“{own}”" for own in others.index[others < scores.min() + CLOSE]])
    return [
        f"Model “{name}” is preferred, though the data cannot tell it from {close}.",
        f"They differ by under {CLOSE:g} in {meaning}. Of models so close the simplest is taken, "
        "and of equally simple ones that with the lowest AIC.",
    ]


def measures(fits: Sequence[Estimate], criteria: pd.DataFrame) -> Table:
    """A row for each criterion that some fit has."""
    criteria = criteria.assign(df=[fit.parameter_count for fit in fits])  # as AIC counts them
    rows = [[label, *map(show, criteria[key])] for key, (label, show) in _CRITERIA.items()]
    within = (statistics.rsquared_within(f) if f.effects and f.squares else math.nan for f in fits)
    rows.append(["R² within fixed effects", *map(numbers.share, within)])
    return Table(["Measure", *criteria.index], [row for row in rows if set(row[1:]) != {UNDEFINED}])


def test_tables(tests: pd.DataFrame) -> list[Table]:
    """One table, unless no pair has a test."""
    rows = []
    for test in tests.to_dict("records"):
        cells = [UNDEFINED if math.isnan(test[k]) else f(test[k]) for k, (_, f) in _TESTS.items()]
        if set(cells[1:]) != {UNDEFINED}:
            rows.append([f"{test['larger']} against {test['smaller']}", *cells])
    return [Table(["Test", *(label for label, _ in _TESTS.values())], rows)] * bool(rows)


def notes(
    fits: Sequence[Estimate], judged: Sequence[Estimate], names: Sequence[str], tests: pd.DataFrame
) -> list[str]:
    """On the likelihoods, the tests and the rows left out."""
    found = _on_likelihoods(fits, judged, names)
    if len({scale_of(fit) for fit in fits}) > 1:
        found.append("The models' coefficients are on different scales, so do not compare sizes.")
    for test in tests.to_dict("records"):
        if test["note"]:
            found.append(f"{test['larger']} against {test['smaller']}: {test['note']}.")
    for name, fit in zip(names, fits):
        if fit.data.dropped.count:
            found.append(f"{name}: {fit.data.dropped}.")
    return found


def _on_likelihoods(
    fits: Sequence[Estimate], judged: Sequence[Estimate], names: Sequence[str]
) -> list[str]:
    if all(map(is_reml, judged)):
        return ["The fits have the same fixed effects, so they are compared by REML."]
    if refitted := [name for name, fit in zip(names, fits) if is_reml(fit)]:
        return [
            "REML compares only REML fits with the same fixed effects. So the log-likelihood, AIC, "
            f"BIC and likelihood ratios of {', '.join(refitted)} are from refits by maximum "
            "likelihood. The coefficients and F tests are those of the fits as they were made."
        ]
    return []


def scale_of(fit: Estimate) -> str:
    """The same for fits whose coefficients can be compared. An unknown link is its family's own."""
    family = fit.distribution.family if fit.distribution else None
    return "identity" if family is None else family.link or family.title


def description(fit: Estimate) -> str:
    """The formula, and each option that sets a fit apart."""
    roles, parts = fit.data.roles, [fit.spec.recipe.formula]
    if fit.distribution is not None:
        parts.append(fit.method.regression)
        if (words := Wording(fit)).outcome.link != "identity":
            parts.append(f"coefficients for {words.linked}")
    elif fit.mixed is not None:
        parts.append(fit.method.regression)
        if roles.repeated:
            parts.append(f"{roles.repeated.unit} repeated over {roles.repeated.time}")
        parts.append("REML" if fit.mixed.is_reml else "maximum likelihood")
    elif not (fit.is_linear or fit.lasso):
        parts.append(fit.method.label)
    parts += [f"{name} with λ = {strength:.4g}" for name, strength in fit.strengths.items()]
    if roles.weights:
        parts.append(f"{roles.weighting} weights {roles.weights}")
    if roles.absorb:
        parts.append(f"absorbing {', '.join(roles.absorb)}")
    if fit.covariance.is_robust or fit.covariance.df_name != Covariance.df_name:
        parts.append(f"errors {fit.covariance.description}")
    return "; ".join(parts)


def _coefficient_rows(
    fits: Sequence[Estimate], names: Sequence[str], table: pd.DataFrame
) -> list[list[str]]:
    """Two rows for each coefficient: its estimates, and their standard errors beneath."""
    columns = [[cell for term in table.index for cell in (term, "")]]
    for fit, name in zip(fits, names):
        own, cells = aliasing.absences(fit), []
        for term, estimate, se in table[name][["estimate", "se"]].itertuples():
            if math.isnan(estimate):
                cells += [own.get(term, ""), ""]
            else:
                cells += [significant(estimate), f"({significant(se)})"]
        columns.append(cells)
    return list(map(list, zip(*columns)))
