"""Adjusted means, and the differences between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats
from formulareg.design.grid import Grid
from formulareg.errors import (
    FormulaRegError,
    NotAvailableError,
    check_choice,
    counted,
    listing,
    warn,
)
from formulareg.inference import aliasing, linear
from formulareg.models.fitted import Fit

ADJUSTMENTS = ("tukey", "holm", "bonferroni", "none")
_MOST_CONTRASTS, _MOST_DISTINCT_DF = 200_000, 50


def grid_of(fit: Fit) -> Grid:
    return Grid(fit.spec, fit.problem.variables, fit.problem.raw_shift)


@dataclass(frozen=True)
class Reference:
    """Design rows at chosen settings. The focal variable is the index's last level."""

    index: pd.MultiIndex
    rows: Floats
    offsets: Floats


def reference_rows(
    fit: Fit,
    factor: str,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    average: str = "equal",
) -> Reference:
    check_choice("average", average, ("equal", "observed"))
    if at is not None and not isinstance(at, Mapping):
        raise FormulaRegError('at= takes values by name, as in at={"age": [40, 60]}.')
    grid = grid_of(fit)
    fixed = {
        grid.find(n): list(v) if pd.api.types.is_list_like(v) else [v]
        for n, v in (at or {}).items()
    }
    focus = grid.find(factor)
    splits = [grid.find(name) for name in ([by] if isinstance(by, str) else by or [])]
    if focus in splits or not all(fixed.values()):
        raise FormulaRegError("by= must name other variables, and at= must give each a value.")
    splits += [name for name, v in fixed.items() if len(v) > 1 and name not in (*splits, focus)]
    single = [name for name in fixed if name not in (*splits, focus)]
    values = {name: fixed.get(name) or _levels(grid, name) for name in (*single, *splits, focus)}
    settings, index = grid.combinations(values)
    if average == "observed":
        seen = fit.problem.dataset.whole('average="observed"')
        rows, offsets = grid.observed_rows(settings, len(index), seen)
    else:
        rows, offsets = grid.rows(settings, len(index))
    shown = [index.get_level_values(name) for name in (*splits, focus)]
    return Reference(pd.MultiIndex.from_arrays(shown), rows, offsets)


def _levels(grid: Grid, name: str) -> list[Any]:
    variable = grid.variables[name]
    if variable.levels is not None:
        return variable.levels.values.tolist()
    if variable.is_indicator:
        return [0, 1]
    raise FormulaRegError(
        f"{name} is numeric, so it has no levels. Give values with at={{{name!r}: [...]}}, "
        f"or write C({name}) in the formula."
    )


def estimate_rows(fit: Fit, rows: Floats) -> tuple[Floats, Floats, Floats]:
    """The estimate, standard error and df of each shifted row; NaN where the data cannot tell."""
    estimates, whitened = rows @ fit.estimate.centred, rows @ fit.estimate.root
    errors = linear.errors_of(fit.covariance, whitened)
    unknown = ~aliasing.is_estimable(fit, rows @ fit.estimate.null)
    estimates[unknown] = errors[unknown] = np.nan
    df = linear.df_of(fit.covariance, whitened)
    return estimates, errors, np.where(np.isnan(errors), np.nan, df)


def _warn_if_unknown(estimates: Floats, noun: str) -> None:
    if count := int(np.isnan(estimates).sum()):
        warn(
            f"{counted(count, noun)} cannot be estimated and came out as NaN, for a reason such as "
            'an empty cell (see `aliased`). Try by=, at= or average="observed".'
        )


def _own(fit: Fit, df: Floats) -> dict[str, Floats]:
    return {"df": df} if fit.options.has_own_df else {}


def _flat(index: pd.MultiIndex) -> pd.Index:
    return index.get_level_values(0) if index.nlevels == 1 else index


def means(fit: Fit, factor: str, by: Any, at: Any, average: str, alpha: float) -> pd.DataFrame:
    fit.require_no_penalty("means()")
    if fit.effects:
        raise NotAvailableError(
            "means() needs the uncertainty of the effects, which absorb= does not estimate. "
            "contrasts() gives the differences, in which the effects cancel."
        )
    reference = reference_rows(fit, factor, by, at, average)
    estimates, errors, df = estimate_rows(fit, reference.rows)
    _warn_if_unknown(estimates, "mean")
    estimates += fit.problem.y_shift + reference.offsets
    critical = linear.critical_t(df, alpha)
    return linear.interval_table(
        estimates, errors, critical, _flat(reference.index), **_own(fit, df)
    )


def contrasts(
    fit: Fit, factor: str, by: Any, adjust: str, at: Any, against: Any, average: str, alpha: float
) -> pd.DataFrame:
    """Each group of `by` is a family of its own."""
    fit.require_no_penalty("contrasts()")
    check_choice("adjust", adjust, ADJUSTMENTS)
    linear.check_alpha(alpha)
    reference = reference_rows(fit, factor, by, at, average)
    levels = list(dict.fromkeys(reference.index.get_level_values(-1).tolist()))
    first, second = _pairs(levels, against, factor)
    labels = [f"{levels[a]} - {levels[b]}" for a, b in zip(first, second)]
    tables = []
    for start in range(0, len(reference.rows), len(levels)):
        rows, offsets = reference.rows[start:], reference.offsets[start:]
        step = max(4_000_000 // rows.shape[1], 1)
        parts = [
            estimate_rows(fit, rows[first[i : i + step]] - rows[second[i : i + step]])
            for i in range(0, len(first), step)
        ]
        estimates, errors, df = map(np.concatenate, zip(*parts))
        estimates += offsets[first] - offsets[second]
        p, critical = _adjusted(linear.t_values(estimates, errors), df, len(levels), adjust, alpha)
        index = pd.MultiIndex.from_tuples(
            [(*reference.index[start][:-1], label) for label in labels],
            names=[*reference.index.names[:-1], "contrast"],
        )
        tables.append(
            linear.interval_table(estimates, errors, critical, _flat(index), p=p, **_own(fit, df))
        )
    table = tables[0] if len(tables) == 1 else pd.concat(tables)
    _warn_if_unknown(table["estimate"].to_numpy(), "contrast")
    return table


def _pairs(levels: list[Any], against: Any, factor: str) -> tuple[np.ndarray, np.ndarray]:
    if len(levels) < 2:
        raise FormulaRegError(f"contrasts need two or more values of {factor}. Give more in at=.")
    if against is None:
        if len(levels) * (len(levels) - 1) // 2 > _MOST_CONTRASTS:
            raise FormulaRegError(
                f"{len(levels):,} levels make over {_MOST_CONTRASTS:,} pairs, the limit. "
                "Compare with one level, by reference=."
            )
        return np.triu_indices(len(levels), 1)
    if against not in levels:
        raise FormulaRegError(
            f"reference={against!r} is not a level of {factor}: {listing(levels, 12)}."
        )
    others = np.delete(np.arange(len(levels)), levels.index(against))
    return others, np.full(len(others), levels.index(against))


def _adjusted(
    t: Floats, df: Floats, levels: int, adjust: str, alpha: float
) -> tuple[Floats, Floats]:
    """Adjusted p-values, and the critical values for simultaneous intervals."""
    p, known = linear.two_sided_p(t, df), ~np.isnan(t)
    count = int(known.sum())
    if adjust == "none" or count < 2:
        return p, linear.critical_t(df, alpha)
    if adjust == "tukey":
        from formulareg.inference.tukey import range_isf, range_sf

        critical = np.full(len(t), np.nan)
        if len(np.unique(df[known])) > _MOST_DISTINCT_DF:  # each costs some milliseconds
            df = 1.02 ** np.floor(np.log(df) / np.log(1.02))
        for each in np.unique(df[known]).tolist():
            own = known & (df == each)
            p[own] = range_sf(np.abs(t[own]) * 2**0.5, levels, each)
            critical[own] = range_isf(alpha, levels, each) / 2**0.5
        return p, critical
    if adjust == "holm":
        order = np.argsort(p)[:count]
        p[order] = np.maximum.accumulate(p[order] * np.arange(count, 0, -1))
    else:
        p *= count
    # Holm's procedure has no intervals of its own, so it takes Bonferroni's.
    return np.minimum(p, 1.0), linear.critical_t(df, alpha / count)
