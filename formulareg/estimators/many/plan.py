"""What many fits share, and the ordinary single fit for each one that is not solved in a stack."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints, Mask
from formulareg.design.absorbed import without_singletons
from formulareg.design.dataset import Dataset
from formulareg.design.first_pass import first_pass
from formulareg.design.freezing import make_spec, recoded
from formulareg.design.model_data import design_matrix
from formulareg.design.sample import Sample
from formulareg.design.spec import Spec
from formulareg.errors import FormulaRegError, counted, listing, warn, without_warnings
from formulareg.estimate import Estimate
from formulareg.estimate.many import OK, ManyEstimates
from formulareg.estimators.model import Model
from formulareg.estimators.options import Options
from formulareg.formula.levels import Levels, locate
from formulareg.formula.recipe import Roles
from formulareg.inference import aliasing, coefficients
from formulareg.inference.outcome import outcome_of
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.sums import COARSE_NOISE, NOISE
from formulareg.progress import progress

MOST_ESTIMATES = 20_000_000
# It gives one fit's own rows, or raises the error that `fit` has for them.
Opener = Callable[[], tuple[Dataset, Options]]


@dataclass(frozen=True)
class Plan:
    """The columns, learnt once from all the rows, so that they mean the same in every fit."""

    spec: Spec
    levels: dict[str, Levels]
    options: Options
    noise: float  # the relative rounding of the predictors

    @classmethod
    def of(cls, dataset: Dataset, options: Options) -> "Plan":
        pilot, found = first_pass(dataset, False)
        chunk = dataset.chunks.whole
        spec = make_spec(dataset.recipe, pilot.layout, found.levels, chunk, found.dropped)
        return cls(spec, found.levels, options, NOISE if found.single is None else COARSE_NOISE)

    @property
    def is_least_squares(self) -> bool:
        """With classical errors and nothing else. An option that is not named here rules it out."""
        given = self.options
        roles = Roles(given.roles.weights, weighting=given.roles.weighting)
        return (
            given == Options(roles, se=given.se, missing=given.missing, family=given.family)
            and given.se in (None, "classical")
            and given.is_gaussian
            and roles.weighting in ("precision", "frequency")
            and not (self.spec.recipe.form or self.spec.recipe.parts)
        )

    def matrix(self, sample: Sample) -> Matrix:
        """With no shift, since each fit needs its own."""
        unshifted = np.zeros(self.spec.layout.response + 1)
        return design_matrix(self.spec, recoded(sample, self.spec), unshifted)

    def blank(self, formula: str, noun: str, keys: pd.Index) -> ManyEstimates:
        if not (names := self.spec.names[bool(self.options.roles.absorb) :]):
            raise FormulaRegError("the model has no coefficients to compare. Add a predictor.")
        if len(keys) * len(names) > MOST_ESTIMATES:
            raise FormulaRegError(
                f"{counted(len(keys), noun)} with {len(names):,} coefficients each are over the "
                f"limit of {MOST_ESTIMATES:,} estimates. Fit them in parts, or use fewer terms."
            )
        numbers, nobs = np.full((len(keys), 3, len(names)), np.nan), np.zeros(len(keys), np.int64)
        status = np.full(len(keys), "", object)
        penalised = self.options.is_penalised
        return ManyEstimates(
            formula, self.spec, noun, keys, names, numbers, nobs, status, penalised
        )


class Many(Protocol):
    """Groups or outcomes. `fits` holds those that were solved in a stack, and blanks."""

    plan: Plan
    fits: ManyEstimates

    def each(self, places: Ints) -> Iterator[Opener]:
        """For the fits at these places among the keys."""


def record(fits: ManyEstimates, places: Ints, numbers: Floats, nobs: Floats, keep: Mask) -> None:
    """Keep some of a stack's solutions."""
    kept = places[keep]
    fits.numbers[kept], fits.nobs[kept], fits.status[kept] = numbers[keep], nobs[keep].round(), OK


def finish(many: Many) -> None:
    """Fit the rest one by one."""
    fits = many.fits
    places = np.flatnonzero(fits.status == "")
    pairs = zip(places.tolist(), many.each(places))  # with no places, no rows are looked for
    for place, opener in progress(pairs, "Fitting", len(places), fits.noun):
        try:
            with without_warnings() as notes:
                _fit_one(many.plan, *opener(), fits, place)
        except (FormulaRegError, np.linalg.LinAlgError) as error:
            notes.append(str(error))
        fits.status[place] = " ".join(" ".join(dict.fromkeys(notes)).split()) or OK
    if len(amiss := np.flatnonzero(fits.status != OK)):
        warn(
            f"the status is not ok for {len(amiss):,} of {counted(len(fits.keys), fits.noun)}. "
            f"The first is {fits.keys[amiss[:1]].tolist()[0]!r}: {fits.status[amiss[0]]}"
        )


def _fit_one(
    plan: Plan, dataset: Dataset, options: Options, fits: ManyEstimates, place: int
) -> None:
    if options.roles.absorb and dataset.whole().count:
        dataset = without_singletons(dataset)
    fit = Model.of(_with_all_levels(dataset, plan), options).estimate()
    if fit.names != fits.names:
        raise FormulaRegError("its terms make other columns than they do on all the rows.")
    tests = coefficients.tests(fit)
    numbers = np.array([tests.estimates, tests.errors, tests.df])
    if tests.curve is not None:
        fits.own_tests[place] = tests
    if len(fit.coefficients.aliased):
        # `fit` sets one column of a dependency aside, which changes what the others mean.
        numbers[:, aliasing.natural_null(fit)[fit.shown].any(axis=1)] = np.nan
    for note in _notes(fit, numbers):
        warn(note)
    fits.numbers[place], fits.nobs[place] = numbers, fit.data.nobs
    fits.regression = fit.method.regression
    fits.ratio = outcome_of(fit).ratio * bool(fit.distribution and fit.spec.recipe.intercept)


def _with_all_levels(dataset: Dataset, plan: Plan) -> Dataset:
    """A level with no rows keeps its column, so no other level becomes the reference."""
    sample = dataset.whole()
    if not sample.levels:
        return dataset
    levels = {}
    for name, known in plan.levels.items():
        own = sample.levels.get(name)
        if own is None or (places := locate(own.values, known.values)).min() < 0:
            raise FormulaRegError(f"{name} has other levels than it has on all the rows.")
        counts = np.bincount(places, own.counts, len(known.values)).astype(np.int64)
        levels[name] = replace(known, counts=counts)
        if lacking := known.values[counts == 0].tolist():
            warn(f"{name} lacks the level{'s' * (len(lacking) > 1)} {listing(lacking)}.")
    if plan.options.is_penalised and not all(own.counts.all() for own in levels.values()):
        raise FormulaRegError("The penalty alone would decide some of the coefficients.")
    return replace(dataset, sample=replace(recoded(sample, plan.spec), levels=levels))


def _notes(fit: Estimate, numbers: Floats) -> Iterable[str]:
    if lost := [name for name, value in zip(fit.names, numbers[0]) if np.isnan(value)]:
        causes = listing(aliasing.dependencies(fit), 3, str)
        yield (
            f"Its rows do not determine {listing(lost, 5, str)}"
            + f": {causes}" * bool(causes)
            + "."
        )
    if fit.is_exact or not fit.df_resid:
        yield "The model fits its rows exactly."
    yield from fit.covariance.cautions
    yield from fit.method.cautions
