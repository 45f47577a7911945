"""One fold of a cross-validation: the rows to train on, and those held out."""

from dataclasses import replace

import numpy as np

from formulareg.arrays import Ints, Mask
from formulareg.data.frames import Chunk
from formulareg.data.sources import Chunks
from formulareg.design.dataset import Dataset, taught
from formulareg.design.sample import Sample, draw
from formulareg.design.timeline import with_derived
from formulareg.errors import NotAvailableError
from formulareg.formula.expression import Expression
from formulareg.formula.recipe import Recipe, columns_of
from formulareg.formula.trials import same_values

_PROBES = 12


def hold_out(dataset: Dataset, is_held: Mask) -> tuple[Dataset, Sample]:
    """The recipe learns from the other rows in use. Both parts keep their places among all."""
    whole, recipe, untaught = dataset.whole(), dataset.recipe, dataset.untaught
    chunk = whole.chunk
    if any(e.program.body for own in (recipe, *recipe.parts.values()) for e in own.readers):
        assert untaught is not None
        recipe, chunk = _relearnt(recipe, untaught, chunk, whole.places[~is_held])
        dataset = replace(dataset, chunks=Chunks(chunk, None, dataset.chunks.columns), witness=None)

    def only(recipe: Recipe, rows: Mask) -> Sample:
        return draw(recipe, chunk, exclude=~whole.on_chunk(rows))

    sample = only(recipe, ~is_held)
    if (reduced := _without_constants(recipe, sample)) is not None:
        recipe, sample = reduced, only(reduced, ~is_held)
    return replace(dataset, recipe=recipe, sample=sample), only(recipe, is_held)


def _relearnt(recipe: Recipe, untaught: Recipe, chunk: Chunk, rows: Ints) -> tuple[Recipe, Chunk]:
    """The recipe as these rows teach it, and the chunk with its lags worked out afresh.

    Every fold has the same outcome, and a shift or a rank needs the rows of the other folds.
    """

    def learnt(own: Recipe) -> Recipe:
        """A predictor takes the outcome's place, so that nothing is learnt of the outcome."""
        alone = replace(own, response=own.predictors[0], form=None, parts={})
        return taught(alone, Chunks(chunk.take(rows)))

    fixed = columns_of([*recipe.responses, *(e for e in recipe.readers if not e.rowwise)])
    changed: set[str] = set()
    for name, shift in list(recipe.shifts.items()):
        program = shift.argument.program
        is_stale = program.steps or changed.intersection(program.columns)
        if is_stale and shift.argument.rowwise and name not in fixed:
            blank = {shift.argument.name: untaught.shifts[name].argument}
            (argument,) = learnt(replace(recipe, factors=blank, offsets=(), terms=())).predictors
            recipe = replace(
                recipe, shifts={**recipe.shifts, name: replace(shift, argument=argument)}
            )
            chunk = _derived_again(recipe, chunk, name)
            changed.add(name)
    names = {e.name for e in recipe.predictors if e.rowwise}
    if fresh := {e.name: e for e in untaught.predictors if e.name in names}:
        found = learnt(recipe.with_expressions(fresh))
        recipe = replace(recipe, factors=found.factors, offsets=found.offsets)
    parts = {}
    for name, part in recipe.parts.items():
        parts[name], chunk = _relearnt(part, untaught.parts[name], chunk, rows)
    return replace(recipe, parts=parts), chunk


def with_lags_of(dataset: Dataset, recipe: Recipe) -> Dataset:
    """The same rows under a recipe whose lags hold transforms that learnt from other rows."""
    whole = dataset.whole()
    chunk = whole.chunk
    for own in (recipe, *recipe.parts.values()):
        if any(shift.argument.program.steps for shift in own.shifts.values()):
            for name in own.shifts:
                chunk = _derived_again(own, chunk, name)
    if chunk is not whole.chunk:
        chunks, sample = Chunks(chunk, None, dataset.chunks.columns), replace(whole, chunk=chunk)
        dataset = replace(dataset, chunks=chunks, sample=sample, witness=None)
    return dataset.under(recipe)


def _derived_again(recipe: Recipe, chunk: Chunk, name: str) -> Chunk:
    others = {key: column for key, column in chunk.columns.items() if key != name}
    found = with_derived(recipe, replace(chunk, columns=others), [name])
    before, after = (own.columns[name].missing for own in (chunk, found))
    if after is not None and (before is None or (after & ~before).any()):
        raise NotAvailableError(
            f"{name} reads rows outside this fit's group, so it cannot be learnt afresh. Put "
            "the transform on the outside, as in center(lag(x))."
        )
    return found


def reads_own_outcome(recipe: Recipe, term: Expression, sample: Sample) -> bool:
    """Whether, in a few rows, the term changes when that row alone gets another's outcome."""
    chunk, places, before = sample.chunk, sample.places, term.run(sample.chunk)
    given = {name: own for name, own in chunk.columns.items() if name not in recipe.shifts}
    outcomes = recipe.sources(recipe.response.program.columns)
    outcomes = [name for name in outcomes if name not in (recipe.roles.panel or ())]
    for place in np.random.default_rng(0).integers(sample.count, size=_PROBES):
        picks, y, row = np.arange(chunk.length), sample.used(sample.y), places[[place]]
        picks[row] = places[np.argmax(np.abs(y - y[place]))]
        changed = replace(chunk, columns=given | {n: given[n].take(picks) for n in outcomes})
        after = term.run(with_derived(recipe, changed, term.program.columns))
        if not same_values(before.take(row), after.take(row)):
            return True
    return False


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
