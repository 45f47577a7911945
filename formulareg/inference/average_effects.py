"""A variable's effect on the outcome, averaged over the rows of the fit."""

import itertools
import math
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulareg.arrays import Ints, Mask
from formulareg.design import nudging
from formulareg.design.grid import Grid
from formulareg.design.spec import Spec
from formulareg.design.split import Split
from formulareg.errors import FormulaRegError, NotAvailableError, check_choice, listing, warn
from formulareg.estimate import Estimate
from formulareg.families.links import Link
from formulareg.inference import linear, ratios, wald
from formulareg.inference.adjustment import ADJUSTMENTS
from formulareg.inference.anderson_rubin import AndersonRubin
from formulareg.inference.averaging import Averaging, from_sums, over_rows
from formulareg.inference.differences import SCALES, Means, Testing, table
from formulareg.inference.means import base_of, pairs_of, values_at
from formulareg.inference.outcome import outcome_of
from formulareg.inference.quantities import mean_of, quantity_of
from formulareg.inference.reference_grid import LinearMeans, LinkedMeans, grid_of
from formulareg.inference.rubin import combined

_PURPOSE = "effect()"
_HAZARD = "hazard_ratio"
_REPEATED = 1e-7


@dataclass(frozen=True)
class Question:
    """The arguments of `Results.effect`."""

    variable: str
    by: Any = None
    at: Any = None
    scale: str = "difference"
    reference: Any = None
    time: float | None = None
    quantile: float | None = None
    adjust: str = "none"
    margin: float | None = None
    alternative: str = "two-sided"
    alpha: float = 0.05


class _Plan(NamedTuple):
    wanted: Averaging
    pairs: Ints  # 2 × families × comparisons: the places of the means at each end and start
    gain: float
    labels: dict[str, list[Any]]
    names: list[str]


def effect(fit: Estimate, asked: Question) -> pd.DataFrame:
    """A penalised fit has no tests or intervals, so those columns are left out."""
    _check(asked)
    (wanted, pairs, gain, labels, names), (scale, factor) = _plan(fit, asked), _scale(fit, asked)
    if wanted.along:
        factor /= wanted.along[1].sd(0)
    means = Means(fit, [_means(own, wanted, asked, scale) for own in fit.each])
    back = SCALES["difference" if asked.scale == "difference" else "ratio"]
    null = 0.0 if asked.margin is None else back.forward(asked.margin) / factor
    test = Testing(asked.alpha, asked.adjust, asked.alternative, null)
    found, index = means.compared(pairs, len(names) + 1, test, scale, gain), _index(labels, names)
    if labels:  # a group with no rows is left out
        has_rows = ~np.isnan(means.parts[0].levels(pairs[1].ravel()).values)
        found, index = found[:, has_rows], index[has_rows]
    if wanted.along and not asked.at and not found[:2].any():
        raise _only_steps(fit.spec, names[0])  # age // 10 shows its steps only on the rows
    _check_known(means, index, np.isnan(found[0]), scale, asked.scale)
    found[:4] *= factor
    found[1] *= back.slope(found[0])
    found[[0, 2, 3]] = back.inverse(found[[0, 2, 3]])
    shown = table(fit, found, index)
    return shown[["estimate", "se"]] if fit.is_penalised else shown


def equality_p(fit: Estimate, asked: Question) -> float:
    """Wald's test that the groups of `by` have the same effects, on the link's scale."""
    wanted, pairs, gain, *_ = _plan(fit, asked)
    ends, starts = pairs.reshape(2, -1)
    each = [over_rows(own, wanted, _PURPOSE).steps(ends, starts, gain) for own in fit.each]
    steps = combined(fit, each)
    if not steps.is_known.all():
        return math.nan
    size = len(steps.values) // wanted.split.count
    gaps, rows = (own[size:] - own[:-size] for own in (steps.values, steps.whitened))
    # Comparisons can repeat each other, as those at three points of a straight line do.
    left, lengths, axes = np.linalg.svd(rows, full_matrices=False)
    is_new = lengths > _REPEATED * lengths[0]
    return wald.test(fit.covariance, axes[is_new], gaps @ left[:, is_new] / lengths[is_new]).pvalue


def _plan(fit: Estimate, asked: Question) -> _Plan:
    grid = grid_of(fit.data)
    name, values = grid.find(asked.variable), values_at(grid, asked.at)
    own = list(dict.fromkeys(values.pop(name, None) or grid.variables[name].groups or ()))
    split = _split(fit, _names(asked.by, values))
    labels = {n: levels.tolist() for n, levels in split.levels.items()}
    labels |= {n: given for n, given in values.items() if len(given) > 1}
    if len(own) < 2:
        _check_slope(grid, name, asked)
        base, gain, names = 0, 0.5 / nudging.STEP, [name]
        along = name, grid.variables[name].moments[0]
    else:
        base, gain, along = own.index(base_of(fit, grid, name, own, asked.reference)), 1.0, None
        sign = "-" if asked.scale == "difference" else "/"
        names = [f"{level} {sign} {own[base]}" for level in own if level != own[base]]
    settings, size = grid.combinations(values | {name: own} if own else values), len(names) + 1
    firsts = size * np.arange(math.prod(map(len, labels.values())))[:, None]
    pairs = firsts + pairs_of(size, base)[:, None]
    return _Plan(Averaging(settings, None, split, along), pairs, gain, labels, names)


def _split(fit: Estimate, names: list[str]) -> Split:
    first, *others = (Split.of(own.data, names) for own in fit.each)
    for other, name in itertools.product(others, names):
        if odd := set(first.levels[name].tolist()) ^ set(other.levels[name].tolist()):
            raise FormulaRegError(
                f"only some imputations have {name} = {listing(sorted(odd, key=str))}, so its "
                "effect cannot be pooled. Merge rare levels before imputing."
            )
    return first


def _check(asked: Question) -> None:
    check_choice("scale", asked.scale, [*SCALES, _HAZARD])
    if asked.scale == _HAZARD and (asked.time, asked.quantile) != (None, None):
        raise FormulaRegError(
            "a hazard ratio is the same at all times, so leave time= and quantile= out.",
            options=["time", "quantile"],
        )
    check_choice("adjust", asked.adjust, ADJUSTMENTS)
    if asked.adjust != "none" and asked.alternative != "two-sided":
        raise FormulaRegError(
            "adjust= is for two-sided tests. For one-sided ones, divide alpha by their number.",
            options=["adjust", "alpha"],
        )
    if asked.margin is not None:
        linear.check_margin(asked.margin)
        if asked.scale != "difference" and asked.margin <= 0:
            raise FormulaRegError("the margin of a ratio is above 0, as in 0.8 or 1.25.")


def _names(by: Any, values: dict[str, list[Any]]) -> list[str]:
    names = list(by) if isinstance(by, list | tuple) else [] if by is None else [by]
    if not all(isinstance(own, str) for own in names) or len(set(names)) < len(names):
        raise FormulaRegError("by= takes the names of columns, each once.", options=["by"])
    # A variable that is set has no groups of its own.
    return [own for own in names if own not in values]


def _scale(fit: Estimate, asked: Question) -> tuple[Link, float]:
    """The scale on which means are subtracted, and what makes a natural logarithm of that."""
    if asked.scale == _HAZARD:
        ratios.require_hazard_ratios(fit.each[0])
        return SCALES["difference"], 1.0
    outcome, scale = outcome_of(fit), SCALES[asked.scale]
    is_chance = asked.time is not None or outcome.scale == "share"
    if asked.scale == "odds_ratio" and not is_chance:
        raise NotAvailableError(
            'scale="odds_ratio" needs a yes-or-no outcome, or time=. Use scale="ratio".',
            options=["scale", "time"],
        )
    if is_chance and asked.scale == "difference" and abs(asked.margin or 0) >= 1:
        raise FormulaRegError(
            f"margin={asked.margin!r} is beyond any difference of two chances. For 10 percentage "
            'points give 0.1, or for a ratio add scale="ratio".',
            options=["margin", "scale"],
        )
    if asked.scale == "ratio" and not is_chance:
        if outcome.scale == "log":
            return SCALES["difference"], math.log(outcome.base)
        if re.search(r"\b(log(1p|2|10)?|arcsinh)\(", outcome.name):
            raise NotAvailableError(
                f"a ratio of two averages of {outcome.name} is no ratio of the outcome. Make the "
                "response one logarithm, as in log(y + 1) or log(after / before).",
                options=["scale"],
            )
    if asked.scale != "difference" and fit.effects:
        raise NotAvailableError(
            "a ratio needs the means, whose uncertainty absorb= does not estimate. Model log(y), "
            "or put the effects in the formula as C(...) terms.",
            options=["absorb"],
        )
    return scale, 1.0


def _check_slope(grid: Grid, name: str, asked: Question) -> None:
    variable = grid.variables[name]
    if variable.levels is not None:
        raise FormulaRegError(f"an effect of {name} compares two or more of its levels. Give more.")
    if len(variable.moments) != 1 or not variable.moments[0].spread:
        raise NotAvailableError(f"{name} is constant, or has several columns, so it has no slope.")
    if not nudging.moving(grid.spec, name):
        raise _only_steps(grid.spec, name)
    if asked.reference is not None:
        raise FormulaRegError(f"{name} has a slope, and no reference. Give its values in at=.")


def _only_steps(spec: Spec, name: str) -> FormulaRegError:
    terms = [n for n in spec.levels if name in spec.recipe.factors[n].program.columns]
    start = f"Ask for {listing(terms)}, or compare" if terms else "Compare"
    return FormulaRegError(
        f"the model has no slope in {name}, only steps. {start} two values with "
        f"at={{{name!r}: [a, b]}}.",
        options=["at"],
    )


def _means(
    fit: Estimate, wanted: Averaging, asked: Question, scale: Link
) -> LinearMeans | LinkedMeans:
    if asked.scale == _HAZARD:
        logs = over_rows(fit, wanted, _PURPOSE).levels()
        return LinkedMeans(ratios.log_hazards(fit, logs), scale)
    is_mean = asked.time is None and asked.quantile is None
    quantity = mean_of(fit) if is_mean else quantity_of(fit, asked.quantile, asked.time)
    wanted = replace(wanted, quantity=quantity)
    is_plain = quantity is None and scale is SCALES["difference"] and not wanted.split.levels
    return (is_plain and _without_rows(fit, wanted)) or over_rows(fit, wanted, _PURPOSE)


def _without_rows(fit: Estimate, wanted: Averaging) -> LinearMeans | None:
    """The fit's sums give the differences, unless a transform makes them depend on the rows."""
    settings, count = wanted.settings, wanted.settings.length
    if wanted.along is not None:
        name, moments = wanted.along
        if any(name not in (e.name, e.program.column) for e in nudging.moving(fit.spec, name)):
            return None
        readers = (e for e in fit.spec.recipe.predictors if name in e.program.columns)
        if any(e.name in fit.spec.levels for e in readers):
            return None
        # A line's slope is the same anywhere, and about zero a small step loses no digits.
        ends = np.tile([-1.0, 1.0], count) * nudging.STEP * moments.sd(0)
        settings = settings.take(np.arange(count).repeat(2))
        settings.columns[name] = grid_of(fit.data).column(name, ends)
    return from_sums(fit, settings)


def _index(labels: dict[str, list[Any]], names: list[str]) -> pd.Index:
    if not labels:
        return pd.Index(names, name="effect")
    rows = itertools.product(*labels.values(), names)
    return pd.MultiIndex.from_tuples(list(rows), names=[*labels, "effect"])


def _check_known(means: Means, index: pd.Index, is_lost: Mask, scale: Link, shown: str) -> None:
    fit = means.fit
    if is_lost.any() and scale is not SCALES["difference"]:
        values, (low, high) = means.with_limits(0.05)[0], scale.inverse(np.array([-np.inf, np.inf]))
        if (is_out := (values < low) | (values > high)).any():
            raise NotAvailableError(
                f'scale="{shown}" has no meaning here, since a mean is {values[is_out][0]:.3g}. '
                'Use scale="difference", or a family whose means stay in range.',
                options=["scale"],
            )
    if any(own.covariance.is_weak for own in fit.each) and not AndersonRubin.of(fit.covariance):
        warn("the instruments are too weak for intervals or tests: see the summary.")
    if is_lost.any():
        cause = "an empty cell, or a variable that the others determine (see `aliased`)"
        if fit.coefficients.unbounded.size:
            cause = "a coefficient with no finite estimate (see the summary)"
        elif any(np.isinf(own.levels().values).any() for own in means.parts):
            cause = "a mean that is infinite. Compare medians, with quantile=0.5"
        warn(f"the effect {listing(index[is_lost])} is NaN, since it rests on {cause}.")
