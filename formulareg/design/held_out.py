"""One fold of a cross-validation: the rows to train on, and those held out."""

from dataclasses import replace

from formulareg.arrays import Mask
from formulareg.data.sources import Chunks
from formulareg.design.dataset import Dataset, taught
from formulareg.design.sample import Sample, draw
from formulareg.formula.recipe import Recipe


def hold_out(dataset: Dataset, is_held: Mask) -> tuple[Dataset, Sample]:
    """The recipe learns from the other rows in use. Both parts keep their places among all."""
    whole, recipe, untaught = dataset.whole(), dataset.recipe, dataset.untaught
    chunk, places = whole.chunk, whole.places
    if any(e.program.body for own in (recipe, *recipe.parts.values()) for e in own.predictors):
        assert untaught is not None
        training = Chunks(chunk.take(places[~is_held]), None, dataset.chunks.columns)
        recipe = _relearnt(recipe, untaught, training)

    def only(recipe: Recipe, rows: Mask) -> Sample:
        return draw(recipe, chunk, exclude=~whole.on_chunk(rows))

    sample = only(recipe, ~is_held)
    if (reduced := _without_constants(recipe, sample)) is not None:
        recipe, sample = reduced, only(reduced, ~is_held)
    return replace(dataset, recipe=recipe, sample=sample), only(recipe, is_held)


def _relearnt(recipe: Recipe, untaught: Recipe, training: Chunks) -> Recipe:
    """Every fold has the same outcome, and a shift or a rank needs the rows of the other folds."""
    names = {e.name for e in recipe.predictors if e.rowwise}
    fresh = {e.name: e for e in untaught.predictors if e.name in names}
    learnt = recipe.with_expressions(fresh)
    if fresh:  # a predictor takes the outcome's place, so that nothing is learnt of the outcome
        alone = replace(learnt, response=learnt.predictors[0], form=None, parts={})
        learnt = taught(alone, training)
    parts = {n: _relearnt(own, untaught.parts[n], training) for n, own in recipe.parts.items()}
    return replace(recipe, factors=learnt.factors, offsets=learnt.offsets, parts=parts)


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
