"""Several fits side by side."""

import math
from collections.abc import Callable, Sequence

import pandas as pd

from formulareg.estimate import Estimate
from formulareg.inference.mixed_comparison import is_reml
from formulareg.render import numbers
from formulareg.render.document import Block, Document, Facts, Table
from formulareg.render.numbers import UNDEFINED, count, decimals, significant
from formulareg.render.wording import Wording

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
    "p": ("p", numbers.p_value),
    "lr": ("LR χ²", significant),
    "lr_p": ("p", numbers.p_value),
}


def comparison(
    fits: Sequence[Estimate],
    judged: Sequence[Estimate],
    table: pd.DataFrame,
    criteria: pd.DataFrame,
    tests: pd.DataFrame,
) -> Document:
    """Lay out the three tables of `inference.comparison`. `judged` gave the likelihoods."""
    names = list(criteria.index)
    criteria = criteria.assign(df=[fit.parameter_count for fit in fits])  # as AIC counts them
    measures = [[label, *map(show, criteria[key])] for key, (label, show) in _CRITERIA.items()]
    has_families = any(fit.distribution or fit.mixed for fit in fits)
    measures = [row for row in measures if not has_families or set(row[1:]) != {UNDEFINED}]
    blocks: list[Block] = [
        Facts(list(zip(names, map(_description, fits)))),
        Table(["", *names], _coefficient_rows(fits, names, table)),
        "Standard errors are in brackets.",
        Table(["", *names], measures),
    ]
    rows, notes = [], _on_likelihoods(fits, judged, names)
    if len({scale_of(fit) for fit in fits}) > 1:
        notes.append("The models' coefficients are on different scales, so do not compare sizes.")
    for test in tests.to_dict("records"):
        pair = f"{test['larger']} against {test['smaller']}"
        cells = [UNDEFINED if math.isnan(test[k]) else f(test[k]) for k, (_, f) in _TESTS.items()]
        if set(cells[1:]) != {UNDEFINED}:
            rows.append([pair, *cells])
        if test["note"]:
            notes.append(f"{pair}: {test['note']}.")
    if rows:
        blocks.append(Table(["", *(label for label, _ in _TESTS.values())], rows))
    for name, fit in zip(names, fits):
        if fit.data.dropped.count:
            notes.append(f"{name}: {fit.data.dropped}.")
    return Document(f"Models of {fits[0].spec.recipe.response_name}", [*blocks, *notes])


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


def _description(fit: Estimate) -> str:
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
    elif not fit.is_linear:
        parts.append(fit.method.label)
    if fit.ridge:
        parts.append(f"ridge with λ = {fit.ridge:.4g}")
    if roles.weights:
        parts.append(f"{roles.weighting} weights {roles.weights}")
    if roles.absorb:
        parts.append(f"absorbing {', '.join(roles.absorb)}")
    if fit.covariance.is_robust or fit.covariance.kind == "KR":
        parts.append(f"errors {fit.covariance.description}")
    return "; ".join(parts)


def _coefficient_rows(
    fits: Sequence[Estimate], names: Sequence[str], table: pd.DataFrame
) -> list[list[str]]:
    """Two rows for each coefficient: its estimates, and their standard errors beneath."""
    columns = [[cell for term in table.index for cell in (term, "")]]
    for fit, name in zip(fits, names):
        own, cells = dict.fromkeys(fit.names, "not finite"), []
        own |= {fit.spec.names[column]: "aliased" for column in fit.coefficients.aliased}
        for term, estimate, se in table[name][["estimate", "se"]].itertuples():
            if math.isnan(estimate):
                cells += [own.get(term, ""), ""]
            else:
                cells += [significant(estimate), f"({significant(se)})"]
        columns.append(cells)
    return list(map(list, zip(*columns)))
