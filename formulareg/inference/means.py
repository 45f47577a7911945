"""Adjusted means, and the differences between them."""

import itertools
import math
from collections.abc import Mapping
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
from formulareg.inference.nesting import nests
from formulareg.inference.reference_grid import LinearMeans, LinkedMeans, grid_of, means_at

ADJUSTMENTS = ("tukey", "holm", "bonferroni", "none")
_MOST_CONTRASTS, _MOST_DISTINCT_DF = 200_000, 50


def _settings(
    grid: Grid, factor: str, by: Any, at: Mapping[str, Any] | None
) -> tuple[dict[str, list[Any]], list[str]]:
    """The values of each variable that is set, the focal one last, and those that label a row."""
    if at is not None and not isinstance(at, Mapping):
        raise FormulaRegError('at= takes values by name, as in at={"age": [40, 60]}.')
    fixed = {grid.find(name): _listed(values) for name, values in (at or {}).items()}
    for name in fixed.keys() & grid.spec.recipe.labels.keys():
        fixed[name] = [grid.level(name, value) for value in fixed[name]]
    focus = grid.find(factor)
    splits = [grid.find(name) for name in ([by] if isinstance(by, str) else by or [])]
    if focus in splits or not all(fixed.values()):
        raise FormulaRegError("by= must name other variables, and at= must give each a value.")
    splits += [name for name, v in fixed.items() if len(v) > 1 and name not in (*splits, focus)]
    single = [name for name in fixed if name not in (*splits, focus)]
    values = {name: fixed.get(name) or _levels(grid, name) for name in (*single, *splits, focus)}
    return values, [*splits, focus]


def _listed(values: Any) -> list[Any]:
    """A range or a generator is read no further than it takes to pass the limit."""
    is_several = pd.api.types.is_list_like(values)
    return list(itertools.islice(values, MOST_GRID_ROWS + 1)) if is_several else [values]


def _reference(
    fit: Estimate, grid: Grid, values: Mapping[str, list[Any]], labels: list[str], average: str
) -> tuple[pd.MultiIndex, LinearMeans | LinkedMeans]:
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
    seen = fit.data.dataset.whole('average="observed"') if average == "observed" else None
    return index, means_at(fit, settings, len(index), seen)


def _levels(grid: Grid, name: str) -> list[Any]:
    if groups := grid.variables[name].groups:
        return groups
    raise FormulaRegError(
        f"{name} is numeric, so it has no levels. Give values with at={{{name!r}: [...]}}, "
        f"or write C({name}) in the formula."
    )


def _warn_if_unknown(fit: Estimate, estimates: Floats, noun: str) -> None:
    cause = "an empty cell (see `aliased`)"
    if fit.coefficients.unbounded.size:
        cause = "a coefficient with no finite estimate (see the summary)"
    if count := int(np.isnan(estimates).sum()):
        warn(
            f"{counted(count, noun)} cannot be estimated and came out as NaN, for a reason such as "
            f'{cause}. Try by=, at= or average="observed".'
        )


def _own(fit: Estimate, df: Floats) -> dict[str, Floats]:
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
    estimates, errors, df = found.means()
    _warn_if_unknown(fit, estimates, "mean")
    limits = found.limits(estimates, linear.critical_t(df, alpha) * errors)
    return linear.interval_table(estimates, errors, limits, _flat(index), **_own(fit, df))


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
    groups = [len(values[name]) for name in labels[:-1]]
    _check_pairs(values[labels[-1]], 1 if nests(fit) else math.prod(groups), against, factor)
    index, found = _reference(fit, grid, values, labels, average)
    levels = index.get_level_values(-1).tolist()
    families = _families(index, levels, against)
    first, second = np.hstack([pairs.reshape(2, -1) for _, pairs in families])
    step = max(4_000_000 // len(fit.spec.names), 1)
    parts = [
        found.differences(first[i : i + step], second[i : i + step])
        for i in range(0, len(first), step)
    ]
    estimates, errors, df = map(np.concatenate, zip(*parts))
    t, adjusted, start = linear.t_values(estimates, errors), [], 0
    for size, pairs in families:
        own = start + np.arange(pairs[0].size).reshape(pairs[0].shape)
        adjusted.append(_adjusted(t[own], df[own], size, adjust, alpha).reshape(2, -1))
        start += own.size
    p, critical = np.hstack(adjusted)
    names = pd.Index([f"{levels[a]} - {levels[b]}" for a, b in zip(first, second)], name="contrast")
    if len(labels) > 1:
        names = pd.MultiIndex.from_arrays(
            [*(index.get_level_values(name)[first] for name in labels[:-1]), names]
        )
    _warn_if_unknown(fit, estimates, "contrast")
    limits = estimates + np.outer([-1, 1], critical * errors)
    return linear.interval_table(estimates, errors, limits, names, p=p, **_own(fit, df))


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
            "give fewer values in at= and by=."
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
            "lies within the other. Leave out by=."
        )
    return found


def _adjusted(t: Floats, df: Floats, levels: int, adjust: str, alpha: float) -> Floats:
    """Adjusted p-values, and critical values for simultaneous intervals. A row is a family."""
    counts = (~np.isnan(t)).sum(axis=1, keepdims=True).clip(1)
    if adjust == "none":
        counts[:] = 1
    if adjust == "tukey":
        return tukey(t, df, np.where(counts > 1, levels, 2), alpha)
    p, critical = linear.two_sided_p(t, df), np.empty(t.shape)
    if adjust == "holm":
        order = np.argsort(p, axis=1)
        steps = np.take_along_axis(p, order, 1) * (counts - np.arange(t.shape[1]))
        np.put_along_axis(p, order, np.maximum.accumulate(steps, axis=1), 1)
    else:
        p *= counts
    for count in np.unique(counts).tolist():
        # Holm's procedure has no intervals of its own, so it takes Bonferroni's.
        own = np.broadcast_to(counts == count, t.shape)
        critical[own] = linear.critical_t(df[own], alpha / count)
    return np.array([np.minimum(p, 1.0), critical])


def tukey(t: Floats, df: Floats, levels: Ints | int, alpha: float) -> Floats:
    """p-values and critical values that allow for every pair among so many levels.

    With two levels they are the t distribution's.
    """
    p, sizes = linear.two_sided_p(t, df), np.broadcast_to(levels, t.shape)
    critical = linear.critical_t(df.ravel(), alpha).reshape(t.shape).copy()
    if (known := (sizes > 2) & ~np.isnan(t)).any():
        from formulareg.inference.tukey import range_isf, range_sf

        if len(np.unique(df[known])) > _MOST_DISTINCT_DF:  # each costs some milliseconds
            df = 1.02 ** np.floor(np.log(df) / np.log(1.02))
        for size, each in set(zip(sizes[known].tolist(), df[known].tolist())):
            own = known & (df == each) & (sizes == size)
            p[own] = range_sf(np.abs(t[own]) * 2**0.5, size, each)
            critical[own] = range_isf(alpha, size, each) / 2**0.5
    return np.array([p, critical])
