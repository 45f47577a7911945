"""A variable's effect within subgroups, each from the model with that interaction added."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.design.dataset import Dataset
from formulareg.design.instruments import INSTRUMENTS
from formulareg.design.split import Split
from formulareg.errors import ConvergenceError, FormulaRegError
from formulareg.estimate import Estimate
from formulareg.formula.recipe import Recipe
from formulareg.inference import variables
from formulareg.inference.average_effects import Question, effect, equality_p
from formulareg.inference.pooling import pool
from formulareg.inference.reference_grid import grid_of

_MOST_LEVELS = 30
_PURPOSE = "subgroups()"


def table(fit: Estimate, asked: Question, by: Any, scope: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each subgroup and comparison."""
    fit.require_no_penalty(_PURPOSE)
    texts = list(dict.fromkeys(by)) if isinstance(by, list | tuple) else [by]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise FormulaRegError(
            'by= takes columns or expressions: by=["sex", "age > 65"].', options=["by"]
        )
    name, parts, keys = grid_of(fit.data).find(asked.variable), [], []
    for text in texts:
        fits, factors = zip(*(_crossed(own, name, text, scope) for own in fit.each))
        whole, factor = pool(fits) if fit.imputations else fits[0], factors[0]
        found = effect(whole, replace(asked, by=factor))
        if asked.at:  # the added terms would also test the visits that are not shown
            found["interaction_p"] = equality_p(whole, replace(asked, by=factor))
        else:
            partner = grid_of(whole.data).inputs[factor][0]
            found["interaction_p"] = variables.interaction_p(whole, name, partner)
        counts = dict(zip(fits[0].spec.levels[factor].tolist(), sizes(whole, [factor])))
        found.insert(0, "n", [counts[key[0]] for key in found.index])
        keys += [(text, *key) for key in found.index]
        parts.append(found)
    if len({key[1] for key in keys}) < len({(key[1], isinstance(key[1], bool)) for key in keys}):
        # An index takes 1 for True, and would show one subgroup under another's label.
        keys = [(t, own if isinstance(own, bool) else str(own), *rest) for t, own, *rest in keys]
    names = ["by", "level", *found.index.names[1:]]
    return pd.concat(parts, ignore_index=True).set_axis(
        pd.MultiIndex.from_tuples(keys, names=names)
    )


def sizes(fit: Estimate, factors: Sequence[str] = ()) -> list[int]:
    """The rows in each subgroup, or under `repeated` the units. Imputations are averaged."""
    found = []
    for data in (own.data for own in fit.each):
        split, sample = Split.of(data, factors), data.dataset.whole()
        codes = split.codes(sample)
        if data.roles.repeated:
            codes = np.unique([codes, sample.grouping(data.roles.repeated.unit)[0]], axis=1)[0]
        found.append(np.bincount(codes, sample.weights if data.dataset.counted else None))
    return [round(size) for size in np.mean(found, axis=0)]


def _crossed(fit: Estimate, name: str, text: str, scope: Mapping[str, Any]) -> tuple[Estimate, str]:
    """The fit in which the variable interacts with the subgroups, and the name of their factor."""
    refits, inputs = fit.require_refits(_PURPOSE), grid_of(fit.data).inputs
    dataset, factor = _with_factor(fit, text, scope)
    if name in dataset.recipe.factors[factor].program.columns or name == factor:
        raise FormulaRegError(f"subgroups must be made from other variables than {name}.")
    own = {each for each, reads in inputs.items() if name in reads}
    recipe = _with_terms(dataset.recipe, own, factor)
    if fit.stages and any(
        own & set(t)
        for t, c in fit.spec.term_columns().items()
        if set(c) & set(fit.stages.endogenous)
    ):
        part = recipe.parts[INSTRUMENTS]  # each subgroup needs a first stage of its own
        recipe = replace(recipe, parts={INSTRUMENTS: _with_terms(part, set(part.factors), factor)})
    try:
        return refits.refit(dataset.under(recipe)), factor
    except ConvergenceError as error:
        raise ConvergenceError(f"in the subgroups of {text}: {error}", error.trace) from None


def _with_factor(fit: Estimate, text: str, scope: Mapping[str, Any]) -> tuple[Dataset, str]:
    """The model's own factor serves, if it has one for these subgroups."""
    dataset = fit.data.dataset
    same = (n for n in fit.spec.levels if text in (n, fit.spec.recipe.factors[n].program.column))
    if (factor := next(same, None)) is None:
        dataset = dataset.with_factor(text, scope, _PURPOSE)
        factor = list(dataset.recipe.factors)[-1]
    sample = dataset.whole(_PURPOSE)
    if not 2 <= (count := len(sample.levels[factor].values) if sample.count else 0) <= _MOST_LEVELS:
        raise FormulaRegError(
            f"subgroups need 2 to {_MOST_LEVELS} values, and {text} has {count:,} on the fit's "
            f'rows. For a number, give a condition such as "{text} > {text}.median()".'
        )
    return dataset, factor


def _with_terms(recipe: Recipe, own: set[str], factor: str) -> Recipe:
    """Each term of the variable, and the rest of that term, may differ between subgroups."""
    terms = {frozenset(term): term for term in recipe.terms}
    for term in (term for term in recipe.terms if own & set(term)):
        for start in ((), tuple(name for name in term if name not in own), term):
            crossed = tuple(dict.fromkeys([*start, factor]))
            terms.setdefault(frozenset(crossed), crossed)
    return replace(recipe, terms=tuple(sorted(terms.values(), key=len)))
