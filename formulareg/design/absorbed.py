"""Fixed effects in a fit: the columns with the effects taken out, and the effects themselves."""

from dataclasses import dataclass, replace

import numpy as np

from formulareg.arrays import Floats, Ints, lies_within, row_norms
from formulareg.design.dataset import Dataset
from formulareg.design.sample import Sample
from formulareg.numerics.matrix import Matrix
from formulareg.numerics.sums import NOISE

_EXACT = 1e-12


@dataclass(frozen=True)
class AbsorbedEffect:
    """One absorbed column. Levels in different components cannot be compared."""

    name: str
    levels: np.ndarray
    values: Floats
    components: Ints
    aliases: Floats  # aliased columns × levels: this effect's part in each dependency
    redundancy: Floats | None  # see Absorber.redundancy


@dataclass
class Absorption:
    rank: int  # of the effects' dummies
    means: Floats  # of each shifted column after the intercept, and then of y
    sizes: Floats  # the root mean square of every shifted column
    total_ss: float  # of the response about its mean, before the effects are taken out
    components: list[Ints]
    of_columns: list[Floats]  # for each effect, its part in each of those columns
    redundancy: list[Floats] | None = None


def recover_effects(
    dataset: Dataset, absorption: Absorption, slopes: Floats, constant: float, null: Floats
) -> tuple[AbsorbedEffect, ...]:
    """The effects that go with these slopes. The first effect takes the `constant`."""
    sample, effects = dataset.whole("absorb="), []
    for index, name in enumerate(dataset.recipe.roles.absorb):
        parts, levels = absorption.of_columns[index], sample.grouping(name)[1].values
        values = np.append(-slopes, 1.0) @ parts + (0.0 if index else constant)
        aliases = null[1:].T @ parts[:-1]
        redundancy = None if absorption.redundancy is None else absorption.redundancy[index]
        components = absorption.components[index]
        effects.append(AbsorbedEffect(name, levels, values, components, aliases, redundancy))
    return tuple(effects)


def effect_codes(dataset: Dataset, sample: Sample) -> list[Ints]:
    return [sample.grouping(name)[0] for name in dataset.recipe.roles.absorb]


def without_singletons(dataset: Dataset) -> Dataset:
    """A row that is alone in its level is fitted exactly, and says nothing about the slopes."""
    from formulareg.numerics.absorb_levels import singletons

    sample = dataset.whole("absorb=")
    if not sample.count or all(
        sample.grouping(n)[1].counts.min() > 1 for n in dataset.recipe.roles.absorb
    ):
        return dataset
    codes = effect_codes(dataset, sample)
    if dataset.counted and sample.weights is not None:  # two copies of a row are not alone
        codes = [np.append(code, code[sample.weights > 1]) for code in codes]
    return dataset.without(singletons(codes)[: sample.count], "singletons")


def with_implied_terms(dataset: Dataset) -> Dataset:
    """Unit effects hold `treated`, so in treated:C(year, Treatment(1999)) a year must go.

    Coded as if beside that term, it is the chosen year, and not whichever comes last.
    """
    recipe, sample = dataset.recipe, dataset.whole("absorb=")

    def is_held(name: str) -> bool:
        values = sample.used(sample.values[name].values)
        return any(lies_within(codes, values) for codes in effect_codes(dataset, sample))

    coded = {name for name in sample.levels if recipe.factors[name].contrast is not None}
    pairs = [term for term in recipe.terms if len(term) == 2 and not coded.isdisjoint(term)]
    names = dict.fromkeys(name for term in pairs for name in term if (name,) not in recipe.terms)
    implied = tuple((name,) for name in names if is_held(name))
    return replace(dataset, recipe=replace(recipe, implied=implied)) if implied else dataset


def absorb(dataset: Dataset, matrix: Matrix) -> tuple[Floats, Floats, Floats, Absorption]:
    """The slopes' columns and y within the effects; each one's error, and length as stored."""
    from formulareg.numerics.absorb import SWALLOWED_TOLERANCE, Absorber

    codes, weights = effect_codes(dataset, dataset.whole("absorb=")), matrix.rows.weights
    # The intercept's place is needed no longer, and the response takes one at the end.
    columns = matrix.dense("absorb=", spare=1).T[1:]
    columns[-1] = matrix.response()
    lengths = row_norms(columns if weights is None else columns * np.sqrt(weights))
    means = columns.mean(axis=1) if weights is None else columns @ (weights / weights.sum())
    centred = columns[-1] - means[-1]
    total_ss = float(centred @ (centred if weights is None else centred * weights))
    absorber = Absorber(codes, weights)
    within, of_columns = absorber.solve(columns)
    offsets = np.append(matrix.expansion.from_dense(matrix.shift)[1:], matrix.shift[-1])
    length = np.sqrt(len(centred) if weights is None else weights.sum())
    sizes = np.append(1.0, lengths[:-1] / length)
    # One effect is taken out exactly. A wide tolerance for y would make a close fit seem perfect.
    doubts = np.full(len(lengths), SWALLOWED_TOLERANCE if len(codes) > 1 else _EXACT)
    doubts[-1] = _EXACT
    noise = np.append(0.0, doubts * lengths + NOISE * np.abs(offsets) * length)
    of_effects = absorber.components, of_columns, absorber.redundancy
    stored = np.append(0.0, lengths + np.abs(offsets) * length)
    return within, noise, stored, Absorption(absorber.rank, means, sizes, total_ss, *of_effects)
