"""Adjusted means, and the differences between them."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints
from formulareg.data.frames import Chunk
from formulareg.design.grid import MOST_GRID_ROWS, Grid
from formulareg.errors import (
    FormulaRegError,
    NotAvailableError,
    check_choice,
    counted,
    listing,
    warn,
)
from formulareg.estimate import Estimate
from formulareg.inference.adjustment import ADJUSTMENTS
from formulareg.inference.averaging import Averaging, over_rows
from formulareg.inference.differences import Means, Testing, table
from formulareg.inference.nesting import nests
from formulareg.inference.quantities import mean_of
from formulareg.inference.reference_grid import grid_of, typical_means

_MOST_CONTRASTS = 200_000


def _settings(
    grid: Grid, factor: str, by: Any, at: Mapping[str, Any] | None
) -> tuple[dict[str, list[Any]], list[str]]:
    """The values of each variable that is set, the focal one last, and those that label a row."""
    fixed, focus = values_at(grid, at), grid.find(factor)
    splits = [grid.find(name) for name in ([by] if isinstance(by, str) else by or [])]
    if focus in splits:
        raise FormulaRegError(f"by= must name other variables than {factor}.", options=["by"])
    splits += [name for name, v in fixed.items() if len(v) > 1 and name not in (*splits, focus)]
    single = [name for name in fixed if name not in (*splits, focus)]
    values = {name: fixed.get(name) or _levels(grid, name) for name in (*single, *splits, focus)}
    return values, [*splits, focus]


def values_at(grid: Grid, at: Any) -> dict[str, list[Any]]:
    """The user's `at`, as a list for each variable."""
    if at is not None and not isinstance(at, Mapping):
        raise FormulaRegError('at= takes values by name, as in at={"age": [40, 60]}.')
    fixed = {grid.find(name): _listed(values) for name, values in (at or {}).items()}
    if not all(fixed.values()):
        raise FormulaRegError("at= must give each a value.")
    for name in fixed.keys() & grid.spec.recipe.labels.keys():
        fixed[name] = [grid.level(name, value) for value in fixed[name]]
    return fixed


def reference_of(fit: Estimate, name: str) -> int:
    """The place of the level that the coefficients are measured from."""
    for (factor, _), contrast in fit.spec.contrasts.items():
        if name in (factor, fit.spec.recipe.factors[factor].program.column) and contrast.reference:
            return contrast.reference
    return 0


def base_of(fit: Estimate, grid: Grid, name: str, values: list[Any], given: Any) -> Any:
    """The user's `reference`, or the coefficients' if it is among the values, or else the first."""
    if given is not None:
        if (level := grid.level(name, given)) not in values:
            raise FormulaRegError(
                f"reference={given!r} is not a level of {name}: {listing(values, 12)}."
            )
        return level
    levels = grid.variables[name].levels
    own = levels.values.tolist()[reference_of(fit, name)] if levels else None
    return own if own in values else values[0]


def _listed(values: Any) -> list[Any]:
    """A range or a generator is read no further than it takes to pass the limit."""
    is_several = pd.api.types.is_list_like(values)
    return list(itertools.islice(values, MOST_GRID_ROWS + 1)) if is_several else [values]


def _reference(
    fit: Estimate, grid: Grid, values: Mapping[str, list[Any]], labels: list[str], average: str
) -> tuple[Ints, Means]:
    """labels × means: the places of each mean's values. A nested level is only in its parents."""
    check_choice("average", average, ("equal", "observed"))
    settings = grid.combinations(values)
    if not len(kept := np.flatnonzero(grid.occur(settings, nests(fit)))):
        raise FormulaRegError(
            f"these levels of {listing(values)} never occur together, since one lies within "
            "another. Choose others in at=."
        )
    places = np.array(np.unravel_index(kept, [len(values[name]) for name in labels]))
    return places, means_at(fit, settings.take(kept), average == "observed")


def means_at(fit: Estimate, settings: Chunk, is_observed: bool) -> Means:
    """At typical values of the other variables, or else averaged over the rows of the fit."""
    if not is_observed:
        return Means(fit, [typical_means(own, settings) for own in fit.each])
    purpose = 'average="observed"'
    return Means(fit, [over_rows(f, Averaging(settings, mean_of(f)), purpose) for f in fit.each])


def _levels(grid: Grid, name: str) -> list[Any]:
    if groups := grid.variables[name].groups:
        return groups
    raise FormulaRegError(
        f"{name} is numeric, so it has no levels. Give values with at={{{name!r}: [...]}}, "
        f"or write C({name}) in the formula."
    )


def _index(values: Mapping[str, list[Any]], labels: list[str], places: Ints) -> list[pd.Index]:
    return [pd.Index(values[name], name=name).take(own) for name, own in zip(labels, places)]


def _table(fit: Estimate, found: Floats, index: list[pd.Index], noun: str) -> pd.DataFrame:
    cause = "an empty cell (see `aliased`)"
    if fit.coefficients.unbounded.size:
        cause = "a coefficient with no finite estimate (see the summary)"
    if count := int(np.isnan(found[0]).sum()):
        warn(
            f"{counted(count, noun)} cannot be estimated and came out as NaN, for a reason such as "
            f'{cause}. Try by=, at= or average="observed".',
            options=["by"],
        )
    return table(fit, found, index[0] if len(index) == 1 else pd.MultiIndex.from_arrays(index))


def means(fit: Estimate, factor: str, by: Any, at: Any, average: str, alpha: float) -> pd.DataFrame:
    fit.require_no_penalty("means()")
    if fit.effects:
        raise NotAvailableError(
            "means() needs the uncertainty of the effects, which absorb= does not estimate. "
            "contrasts() gives the differences, in which the effects cancel.",
            options=["absorb"],
        )
    grid = grid_of(fit.data)
    values, labels = _settings(grid, factor, by, at)
    places, found = _reference(fit, grid, values, labels, average)
    return _table(fit, found.with_limits(alpha), _index(values, labels, places), "mean")


def contrasts(
    fit: Estimate,
    factor: str,
    by: Any,
    adjust: str,
    at: Any,
    against: Any,
    average: str,
    alpha: float,
) -> pd.DataFrame:
    """Each group of `by` is a family of its own."""
    fit.require_no_penalty("contrasts()")
    check_choice("adjust", adjust, ADJUSTMENTS)
    grid = grid_of(fit.data)
    values, labels = _settings(grid, factor, by, at)
    values = {name: list(dict.fromkeys(own)) for name, own in values.items()}
    *splits, focus = labels
    if len(levels := values[focus]) < 2:
        raise FormulaRegError(f"contrasts need two or more values of {factor}. Give more in at=.")
    base = None
    if against is not None or adjust == "dunnett":
        base = levels.index(base_of(fit, grid, focus, levels, against))
    _check_count(len(levels), 1 if nests(fit) else math.prod(len(values[n]) for n in splits), base)
    places, found = _reference(fit, grid, values, labels, average)
    if not (families := list(_families(places, base))):
        raise FormulaRegError(
            f"no group of by= has two levels of {focus} to compare, since one factor lies within "
            "the other. Leave out by=.",
            options=["by"],
        )
    parts = [found.compared(pairs, size, Testing(alpha, adjust)) for size, pairs in families]
    ends, starts = np.hstack([pairs.reshape(2, -1) for _, pairs in families])
    names = [f"{levels[a]} - {levels[b]}" for a, b in zip(places[-1, ends], places[-1, starts])]
    index = [*_index(values, splits, places[:, ends]), pd.Index(names, name="contrast")]
    return _table(fit, np.hstack(parts), index, "contrast")


def _check_count(levels: int, groups: int, base: int | None) -> None:
    if groups * (math.comb(levels, 2) if base is None else levels - 1) > _MOST_CONTRASTS:
        raise FormulaRegError(
            f"{levels:,} levels{f' in {groups:,} groups' * (groups > 1)} make over "
            f"{_MOST_CONTRASTS:,} pairs, the limit. Compare with one level, by reference=, or "
            "give fewer values in at= and by=.",
            options=["by"],
        )


def _families(places: Ints, base: int | None) -> Iterator[tuple[int, Ints]]:
    """For each run of groups with the same levels: their count, and the means of each pair."""
    levels, is_new = places[-1].tolist(), np.diff(places[:-1]).any(axis=0)
    bounds = [0, *(np.flatnonzero(is_new) + 1).tolist(), len(levels)]
    for own, spans in itertools.groupby(itertools.pairwise(bounds), lambda s: levels[s[0] : s[1]]):
        starts = np.array([start for start, _ in spans])[:, None]
        if len(own) > 1 and (base is None or base in own):
            _check_count(len(own), len(starts), base)
            place = None if base is None else own.index(base)
            yield len(own), starts + pairs_of(len(own), place)[:, None]


def pairs_of(count: int, base: int | None) -> Ints:
    """The ends and the starts of every pair, or else of each against the base."""
    if base is None:
        return np.array(np.triu_indices(count, 1))
    return np.array([np.delete(np.arange(count), base), np.full(count - 1, base)])
