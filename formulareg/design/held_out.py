"""One fold of a cross-validation: the rows to train on, and those held out."""

from dataclasses import replace

import numpy as np

from formulareg.arrays import Mask
from formulareg.data.sources import Chunks
from formulareg.design.dataset import Dataset, taught
from formulareg.design.sample import Sample, draw
from formulareg.formula.recipe import Recipe


def hold_out(dataset: Dataset, is_held: Mask) -> tuple[Dataset, Sample]:
    """The recipe learns from the other rows in use. Both parts keep their places among all."""
    whole, untaught = dataset.whole(), dataset.untaught
    assert untaught is not None
    chunk, places = whole.chunk, whole.used(np.arange(whole.chunk.length))
    recipe = dataset.recipe
    if any(own.computed for own in (recipe, *recipe.parts.values())):
        training = Chunks(chunk.take(places[~is_held]), None, dataset.chunks.columns)
        fresh = taught(_with_fixed(untaught, recipe, with_outcome=False), training)
        recipe = _with_fixed(fresh, recipe, with_outcome=True)

    def only(recipe: Recipe, rows: Mask) -> Sample:
        exclude = np.ones(chunk.length, dtype=bool)
        exclude[places[rows]] = False
        return draw(recipe, chunk, exclude=exclude)

    sample = only(recipe, ~is_held)
    if (reduced := _without_constants(recipe, sample)) is not None:
        recipe, sample = reduced, only(reduced, ~is_held)
    return replace(dataset, recipe=recipe, sample=sample), only(recipe, is_held)


def _with_fixed(recipe: Recipe, whole: Recipe, with_outcome: bool) -> Recipe:
    """Every fold has the same outcome, and a lag or a rank needs the rows of the other folds."""
    outcome = {e.name for e in whole.responses if with_outcome}
    fixed = {e.name: e for e in whole.expressions if not e.rowwise or e.name in outcome}
    parts = {n: _with_fixed(own, whole.parts[n], with_outcome) for n, own in recipe.parts.items()}
    return replace(recipe.with_expressions(fixed), parts=parts)


def _without_constants(recipe: Recipe, sample: Sample) -> Recipe | None:
    """A factor that is left with one level is a constant. None if there is no such factor."""
    constants = {name for name, own in sample.levels.items() if len(own.values) < 2}
    parts = {n: _without_constants(own, sample.parts[n]) for n, own in recipe.parts.items()}
    if not (constants or any(parts.values())):
        return None
    recipe = replace(recipe, parts={n: own or recipe.parts[n] for n, own in parts.items()})
    terms = dict.fromkeys(tuple(n for n in term if n not in constants) for term in recipe.terms)
    factors = {name: own for name, own in recipe.factors.items() if name not in constants}
    intercept = recipe.intercept or () in terms
    return replace(recipe, factors=factors, terms=tuple(filter(None, terms)), intercept=intercept)
