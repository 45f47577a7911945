"""Adjusted means, and the differences between them."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints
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
from formulareg.inference import linear
from formulareg.inference.adjustment import ADJUSTMENTS, adjusted
from formulareg.inference.averaging import Averaging, over_rows
from formulareg.inference.differences import Differences, Means
from formulareg.inference.nesting import nests
from formulareg.inference.quantities import mean_of
from formulareg.inference.reference_grid import Settings, grid_of, typical_means

_MOST_CONTRASTS, _BLOCK_VALUES = 200_000, 4_000_000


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


def _listed(values: Any) -> list[Any]:
    """A range or a generator is read no further than it takes to pass the limit."""
    is_several = pd.api.types.is_list_like(values)
    return list(itertools.islice(values, MOST_GRID_ROWS + 1)) if is_several else [values]


def _reference(
    fit: Estimate, grid: Grid, values: Mapping[str, list[Any]], labels: list[str], average: str
) -> tuple[pd.MultiIndex, Means]:
    """The focal variable is the index's last level. A nested level is only within its parents."""
    check_choice("average", average, ("equal", "observed"))
    settings = grid.combinations(values)
    index = pd.MultiIndex.from_product([values[name] for name in labels], names=labels)
    if not (kept := grid.occur(settings, len(index), nests(fit))).all():
        if not kept.any():
            raise FormulaRegError(
                f"these levels of {listing(values)} never occur together, since one lies within "
                "another. Choose others in at=."
            )
        index = index[kept]
        settings = {name: own.take(np.flatnonzero(kept)) for name, own in settings.items()}
    return index, means_at(fit, settings, len(index), average == "observed")


def means_at(fit: Estimate, settings: Settings, count: int, is_observed: bool) -> Means:
    """At typical values of the other variables, or else averaged over the rows of the fit."""
    if not is_observed:
        return Means.of(fit, lambda own: typical_means(own, settings, count))
    purpose = 'average="observed"'
    return Means.of(
        fit, lambda own: over_rows(own, Averaging(settings, count, mean_of(own)), purpose)
    )


def _levels(grid: Grid, name: str) -> list[Any]:
    if groups := grid.variables[name].groups:
        return groups
    raise FormulaRegError(
        f"{name} is numeric, so it has no levels. Give values with at={{{name!r}: [...]}}, "
        f"or write C({name}) in the formula."
    )


def warn_if_unknown(fit: Estimate, estimates: Floats, noun: str) -> None:
    cause = "an empty cell (see `aliased`)"
    if fit.coefficients.unbounded.size:
        cause = "a coefficient with no finite estimate (see the summary)"
    if count := int(np.isnan(estimates).sum()):
        warn(
            f"{counted(count, noun)} cannot be estimated and came out as NaN, for a reason such as "
            f'{cause}. Try by=, at= or average="observed".',
            options=["by"],
        )


def own_df(fit: Estimate, df: Floats) -> dict[str, Floats]:
    return {"df": df} if fit.covariance.has_own_df else {}


def _flat(index: pd.MultiIndex) -> pd.Index:
    return index.get_level_values(0) if index.nlevels == 1 else index


def means(fit: Estimate, factor: str, by: Any, at: Any, average: str, alpha: float) -> pd.DataFrame:
    fit.require_no_penalty("means()")
    if fit.effects:
        raise NotAvailableError(
            "means() needs the uncertainty of the effects, which absorb= does not estimate. "
            "contrasts() gives the differences, in which the effects cancel.",
            options=["absorb"],
        )
    grid = grid_of(fit.data)
    index, found = _reference(fit, grid, *_settings(grid, factor, by, at), average)
    estimates, errors, df, limits = found.with_limits(alpha)
    warn_if_unknown(fit, estimates, "mean")
    return linear.interval_table(estimates, errors, limits, _flat(index), **own_df(fit, df))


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
    linear.check_alpha(alpha)
    grid = grid_of(fit.data)
    values, labels = _settings(grid, factor, by, at)
    values = {name: list(dict.fromkeys(own)) for name, own in values.items()}
    against = grid.level(labels[-1], against)
    if against is None and adjust == "dunnett":
        against = base_of(fit, labels[-1], values[labels[-1]])
    groups = [len(values[name]) for name in labels[:-1]]
    _check_pairs(values[labels[-1]], 1 if nests(fit) else math.prod(groups), against, factor)
    index, found = _reference(fit, grid, values, labels, average)
    levels = index.get_level_values(-1).tolist()
    families = _families(index, levels, against)
    first, second = np.hstack([pairs.reshape(2, -1) for _, pairs in families])
    parts = [_tested(found, size, pairs, adjust, alpha) for size, pairs in families]
    estimates, errors, *limits, p, df = np.hstack(parts)
    names = pd.Index([f"{levels[a]} - {levels[b]}" for a, b in zip(first, second)], name="contrast")
    if len(labels) > 1:
        names = pd.MultiIndex.from_arrays(
            [*(index.get_level_values(name)[first] for name in labels[:-1]), names]
        )
    warn_if_unknown(fit, estimates, "contrast")
    return linear.interval_table(estimates, errors, np.array(limits), names, p=p, **own_df(fit, df))


def base_of(fit: Estimate, name: str, values: list[Any]) -> Any:
    """The coefficients' reference level, if it is among these values, and otherwise the first."""
    levels = fit.data.variables[name].groups or values
    return own if (own := levels[reference_of(fit, name)]) in values else values[0]


def _tested(found: Means, levels: int, pairs: Ints, adjust: str, alpha: float) -> Floats:
    """Estimates, errors, limits, p and df. `pairs` is 2 × families × comparisons."""
    covariance, shape = found.fit.covariance, pairs.shape[1:]
    step = max(_BLOCK_VALUES // max(found.fit.coefficients.root.shape[1], 100), 1)

    def parts() -> Iterator[tuple[slice, Differences]]:
        """There can be too many to hold all their whitened rows."""
        for start in range(0, pairs[0].size, step):
            span = slice(start, start + step)
            yield span, found.differences(*pairs.reshape(2, -1)[:, span])

    held = list(parts()) if pairs[0].size <= step or adjust == "dunnett" else []
    estimates, errors, df, t = np.hstack(
        [(own.estimates, own.errors, own.df, own.t) for _, own in held or parts()]
    )
    rows = np.vstack([own.whitened for _, own in held] or [t[:, None]])
    tests = t.reshape(shape), df.reshape(shape), rows.reshape(*shape, -1)
    p, critical = adjusted(covariance, tests, levels, adjust, alpha).reshape(2, -1)
    limits = np.hstack([own.limits(critical[span]) for span, own in held or parts()])
    return np.vstack([estimates, errors, limits, p, df])


def _check_pairs(levels: list[Any], groups: int, against: Any, factor: str) -> None:
    if len(levels) < 2:
        raise FormulaRegError(f"contrasts need two or more values of {factor}. Give more in at=.")
    if against is not None and against not in levels:
        raise FormulaRegError(
            f"reference={against!r} is not a level of {factor}: {listing(levels, 12)}."
        )
    pairs = math.comb(len(levels), 2) if against is None else len(levels) - 1
    if groups * pairs > _MOST_CONTRASTS:
        raise FormulaRegError(
            f"{len(levels):,} levels{f' in {groups:,} groups' * (groups > 1)} make over "
            f"{_MOST_CONTRASTS:,} pairs, the limit. Compare with one level, by reference=, or "
            "give fewer values in at= and by=.",
            options=["by"],
        )


def _families(index: pd.MultiIndex, levels: list[Any], against: Any) -> list[tuple[int, Ints]]:
    """For each run of groups with the same levels: their count, and the rows of each pair."""
    is_new = np.diff(np.array(index.codes)[:-1]).any(axis=0)
    bounds = [0, *(np.flatnonzero(is_new) + 1).tolist(), len(levels)]
    found = []
    for own, spans in itertools.groupby(itertools.pairwise(bounds), lambda s: levels[s[0] : s[1]]):
        starts = np.array([start for start, _ in spans])[:, None]
        if len(own) < 2 or not (against is None or against in own):
            continue
        _check_pairs(own, len(starts), against, "")
        if against is None:
            first, second = np.triu_indices(len(own), 1)
        else:
            first = np.delete(np.arange(len(own)), own.index(against))
            second = np.full(len(first), own.index(against))
        found.append((len(own), np.array([starts + first, starts + second])))
    if not found:
        raise FormulaRegError(
            f"no group of by= has two levels of {index.names[-1]} to compare, since one factor "
            "lies within the other. Leave out by=.",
            options=["by"],
        )
    return found
