"""A variable's effect on the outcome, averaged over the rows of the fit."""

import itertools
import math
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints
from formulareg.design import nudging
from formulareg.design.grid import Grid
from formulareg.design.spec import Spec
from formulareg.design.split import Split
from formulareg.errors import FormulaRegError, NotAvailableError, check_choice, listing, warn
from formulareg.estimate import Estimate
from formulareg.families.links import Link
from formulareg.inference import linear, ratios, wald
from formulareg.inference.adjustment import ADJUSTMENTS, adjusted
from formulareg.inference.anderson_rubin import AndersonRubin
from formulareg.inference.averaging import Averaging, from_sums, over_rows
from formulareg.inference.differences import SCALES, Means
from formulareg.inference.means import base_of, own_df, values_at
from formulareg.inference.outcome import outcome_of
from formulareg.inference.prediction import Predictor
from formulareg.inference.quantities import mean_of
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
    """`places` has a row of means for each family of comparisons, and `base` is its reference."""

    wanted: Averaging
    places: Ints
    base: int
    gain: float
    labels: dict[str, list[Any]]
    names: list[str]

    @property
    def pairs(self) -> tuple[Ints, Ints]:
        """The places of each comparison's end, and of its start."""
        ends = np.delete(self.places, self.base, axis=1)
        return ends.ravel(), np.broadcast_to(self.places[:, [self.base]], ends.shape).ravel()


def effect(fit: Estimate, asked: Question) -> pd.DataFrame:
    """A penalised fit has no tests or intervals, so those columns are left out."""
    _check(asked)
    plan, (scale, factor) = _plan(fit, asked), _scale(fit, asked)
    if plan.wanted.along:
        factor /= plan.wanted.along[1].sd(0)
    means = Means.of(fit, lambda each: _means(each, plan.wanted, asked, scale))
    table = _tested(means, plan, asked, scale, factor)
    table.index = _index(plan.labels, plan.names)
    if plan.labels:  # a group with no rows is left out
        table = table[np.repeat(_has_rows(means)[plan.places[:, 0]], len(plan.names))]
    if plan.wanted.along and not asked.at:
        is_flat = table["estimate"].eq(float(asked.scale != "difference")) & table["se"].eq(0)
        if is_flat.all():  # a number such as age // 10 shows its steps only on the rows
            raise _only_steps(fit.spec, plan.names[0])
    _warn_if_unknown(fit, table["estimate"])
    return table[["estimate", "se"]] if fit.is_penalised else table


def equality_p(fit: Estimate, asked: Question) -> float:
    """Wald's test that the groups of `by` have the same effects, on the link's scale."""
    plan = _plan(fit, asked)
    each = (over_rows(own, plan.wanted, _PURPOSE).steps(*plan.pairs, plan.gain) for own in fit.each)
    steps = combined(fit, list(each))
    if not steps.is_known.all():
        return math.nan
    size = len(steps.values) // plan.wanted.split.count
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
    if is_slope := len(own) < 2:
        _check_slope(grid, name, asked)
        base, gain, names = 0, 0.5 / nudging.STEP, [name]
        wanted = _averaging(grid, values | {name: own} if own else values, split)
        wanted = replace(wanted, along=(name, grid.variables[name].moments[0]))
    else:
        base, gain = own.index(_reference(fit, grid, name, own, asked.reference)), 1.0
        sign = "-" if asked.scale == "difference" else "/"
        names = [f"{level} {sign} {own[base]}" for level in own if level != own[base]]
        wanted = _averaging(grid, values | {name: own}, split)
    places = np.arange(split.count * wanted.count * (1 + is_slope)).reshape(-1, len(names) + 1)
    return _Plan(wanted, places, base, gain, labels, names)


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


def _reference(fit: Estimate, grid: Grid, name: str, values: list[Any], given: Any) -> Any:
    if given is None:
        return base_of(fit, name, values) if grid.variables[name].levels else values[0]
    if (level := grid.level(name, given)) not in values:
        raise FormulaRegError(
            f"reference={given!r} is not a level of {name}: {listing(values, 12)}."
        )
    return level


def _averaging(grid: Grid, values: dict[str, list[Any]], split: Split) -> Averaging:
    count = math.prod(map(len, values.values()))
    return Averaging(grid.combinations(values) if values else {}, count, None, split)


def _means(
    fit: Estimate, wanted: Averaging, asked: Question, scale: Link
) -> LinearMeans | LinkedMeans:
    if asked.scale == _HAZARD:
        logs, whitened, is_known = over_rows(fit, wanted, _PURPOSE).levels(slice(None))
        hazards = linear.Linearised(*ratios.log_hazards(fit, logs, whitened), is_known)
        return LinkedMeans(hazards, scale)
    is_mean = asked.time is None and asked.quantile is None
    target = Predictor(fit, time=asked.time, quantile=asked.quantile)
    wanted = replace(wanted, quantity=mean_of(fit) if is_mean else target.quantity)
    is_plain = wanted.quantity is None and scale is SCALES["difference"] and not wanted.split.levels
    return (is_plain and _without_rows(fit, wanted)) or over_rows(fit, wanted, _PURPOSE)


def _without_rows(fit: Estimate, wanted: Averaging) -> LinearMeans | None:
    """The fit's sums give the differences, unless a transform makes them depend on the rows."""
    settings, count = dict(wanted.settings), wanted.count
    if wanted.along is not None:
        name, moments = wanted.along
        if any(name not in (e.name, e.program.column) for e in nudging.moving(fit.spec, name)):
            return None
        readers = (e for e in fit.spec.recipe.predictors if name in e.program.columns)
        if any(e.name in fit.spec.levels for e in readers):
            return None
        # A line's slope is the same anywhere, and about zero a small step loses no digits.
        ends = np.tile([-1.0, 1.0], count) * nudging.STEP * moments.sd(0)
        settings = {n: column.take(np.arange(count).repeat(2)) for n, column in settings.items()}
        settings[name], count = grid_of(fit.data).column(name, ends), 2 * count
    return from_sums(fit, settings, count)


def _has_rows(means: Means) -> Any:
    return ~np.isnan(means.parts[0].levels(slice(None)).values)


def _tested(means: Means, plan: _Plan, asked: Question, scale: Link, factor: float) -> pd.DataFrame:
    found, shown = means.differences(*plan.pairs, scale, plan.gain), asked.scale
    _check_means(means, found.estimates, scale, shown)
    back = SCALES["difference" if shown == "difference" else "ratio"]
    t = found.t_against(0.0 if asked.margin is None else back.forward(asked.margin) / factor)
    p, critical, opening = linear.tested_against(t, found.df, asked.alternative, asked.alpha)
    if asked.adjust != "none":
        count, size = plan.places.shape
        tests = t.reshape(count, -1), found.df.reshape(count, -1)
        rows = found.whitened.reshape(count, size - 1, -1)
        both = adjusted(means.fit.covariance, (*tests, rows), size, asked.adjust, asked.alpha)
        p, critical = both.reshape(2, -1)
    estimates, limits = factor * found.estimates, factor * found.limits(critical) + opening
    errors = factor * found.errors * back.slope(estimates)
    more = own_df(means.fit, found.df)
    estimates, limits = back.inverse(estimates), back.inverse(limits)
    return linear.interval_table(estimates, errors, limits, pd.RangeIndex(len(p)), p=p, **more)


def _check_means(means: Means, estimates: Floats, scale: Link, shown: str) -> None:
    if scale is not SCALES["difference"] and np.isnan(estimates).any():
        values, (low, high) = means.with_limits(0.05)[0], scale.inverse(np.array([-np.inf, np.inf]))
        if (is_out := (values < low) | (values > high)).any():
            raise NotAvailableError(
                f'scale="{shown}" has no meaning here, since a mean is {values[is_out][0]:.3g}. '
                'Use scale="difference", or a family whose means stay in range.',
                options=["scale"],
            )


def _index(labels: dict[str, list[Any]], names: list[str]) -> pd.Index:
    if not labels:
        return pd.Index(names, name="effect")
    rows = itertools.product(*labels.values(), names)
    return pd.MultiIndex.from_tuples(list(rows), names=[*labels, "effect"])


def _warn_if_unknown(fit: Estimate, estimates: pd.Series) -> None:
    if any(own.covariance.is_weak for own in fit.each) and not AndersonRubin.of(fit.covariance):
        warn("the instruments are too weak for intervals or tests: see the summary.")
    if len(lost := estimates.index[estimates.isna()]):
        cause = "an empty cell, or a variable that the others determine (see `aliased`)"
        if fit.coefficients.unbounded.size:
            cause = "a coefficient with no finite estimate (see the summary)"
        warn(f"the effect {listing(lost)} is NaN, since it rests on {cause}.")
