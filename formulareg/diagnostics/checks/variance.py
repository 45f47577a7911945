"""Whether the residuals' size follows a variable: by Levene's test, or Glejser's."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.diagnostics.checks import advice
from formulareg.diagnostics.checks.moments import departure, polynomials
from formulareg.diagnostics.checks.residuals import FITTED, FamilyResiduals, Residuals
from formulareg.diagnostics.checks.verdicts import (
    ALLOWED,
    EVIDENCE,
    OK,
    Axis,
    Check,
    Label,
    not_checked,
)
from formulareg.inference.covariance.sandwich import cautious_se

LIMITS = (1.2, 2.0)
_MEASURE = "widest scatter over narrowest, among groups of rows"
_SMALLEST_GROUP = 5
# Among more groups than this the extremes are mostly chance, so a tenth is cut from each end.
_MANY_GROUPS = 12
_WEIGHT = "the weight"
_THIRDS = ("low", "middling", "high")
# A number's share of false alarms that goes to a steady trend. The rest goes to a bow-tie.
_TREND = 0.8


def constant_variance(residuals: Residuals, label: Label) -> tuple[Check, Floats | None]:
    """The check, and if the scatter is uneven, its relative width at each row."""
    sizes = _sizes(residuals)
    tests = [
        (p, variable)
        for variable in _variables(residuals)
        if (p := (_levene if variable.levels else _glejser)(residuals, variable, sizes)) is not None
    ]
    is_biasing = False
    if isinstance(residuals, FamilyResiduals):
        rows = residuals.rows
        # Where σ bears on the fitted mean, a wrong one is a bias that no standard error mends.
        is_biasing = rows.is_censored or not rows.family.is_plain
        if rows.is_censored and not rows.obstacle:
            widths = polynomials(rows, [2])[0]
            tests = [(_of_ranges(residuals, axis, widths, p), axis) for p, axis in tests]
    if not tests:
        finding = f"No predictor splits the rows into groups of {_SMALLEST_GROUP} or more"
        return not_checked(f"{finding} to compare."), None
    least, along = min(tests, key=lambda test: float(f"{test[0]:.4e}"))
    p = min(least * len(tests), 1.0)
    ratio, wide, narrow, spreads = _compare_groups(residuals, along)
    check, fit = Check.graded(ratio, LIMITS, _MEASURE, p, _breusch_pagan(residuals)), residuals.fit
    if check.verdict == OK:
        sound = "There is no clear sign that the scatter around the fit is uneven."
        return check.saying(sound), None
    times = f"{ratio:.{1 + (ratio < LIMITS[0])}f}" if ratio < 1000 else "over 1,000"
    finding = (
        f"The scatter around the fit is {times} times as wide where {label(along.name)} is {wide} "
        f"as where it is {narrow}"
    )
    modelled = advice.for_spread(fit, None if along.name in (FITTED, _WEIGHT) else along.name)
    harm, remedies = ", so the standard errors may be wrong.", {"variance": modelled}
    if is_biasing:
        harm = ". In this model that can bias the estimates, whatever their standard errors."
        if check.is_flagged and not modelled:
            remedies["family"] = 'Try family="lognormal" or family="weibull", which take variance=.'
    elif fit.covariance.is_robust:
        unmended = "AIC and predictions" if fit.distribution else "prediction intervals"
        harm = f". This fit's robust standard errors allow for that; {unmended} do not."
        remedies = remedies if check.is_flagged and fit.distribution else {}
        check = replace(check, verdict=ALLOWED) if check.is_flagged else check
    elif fit.mixed is None:
        use = "Use" if check.is_flagged else "To be safe, use"
        remedies = {"se": f'{use} se="{cautious_se(fit)}".'}
        if check.is_flagged and not residuals.outcome.is_tied:
            known = "If each row's variance is known, give its inverse as weights=."
            remedies |= {"variance": modelled, "weights": "" if fit.distribution else known}
    check = check.worded("", finding, ", which is a small difference.", harm, **remedies)
    return replace(check, along=along), spreads if p < EVIDENCE else None


def _variables(residuals: Residuals) -> Iterator[Axis]:
    sample, spec = residuals.sample, residuals.fit.spec
    for name, codes in sample.codes.items():
        yield Axis(name, codes, spec.levels[name].tolist())
    yield from (Axis(*predictor) for predictor in residuals.predictors())
    if sample.weights is not None:
        yield Axis(_WEIGHT, sample.weights)
    if len(spec.recipe.factors) > 1 or len(spec.names) > 2 or residuals.fit.effects:
        yield Axis(FITTED, residuals.fitted)


def _sizes(residuals: Residuals) -> Floats:
    """Absolute residuals with a mean of 0, and 0 at rows that are not free.

    Under lopsided errors the fit's own error leaks into them. Im's correction takes it out.
    """
    errors, free = residuals.standard, np.count_nonzero(residuals.free)
    sizes = np.abs(errors) - np.sign(errors).sum() / free * errors
    mean = sizes.sum() / free
    sizes -= mean
    sizes *= residuals.free
    return sizes if sizes @ sizes > 1e-12 * free * mean**2 else np.zeros(len(sizes))


def _f_test(residuals: Residuals, between: float, total: float, rows: float, df: int) -> float:
    """The p-value of a regression with `df` slopes, from its sums of squares."""
    share = min(residuals.share * between / total, 1.0) if total > 0 else 0.0
    return float(special.betainc(max(rows - df - 1, 1) / 2, df / 2, 1 - share))


def _glejser(residuals: Residuals, variable: Axis, sizes: Floats) -> float | None:
    """Against the number, and against its distance from its mean."""
    ordered = np.sort(variable.values[residuals.pilot])
    low, high = ordered[_SMALLEST_GROUP - 1], ordered[-_SMALLEST_GROUP]
    if not low < high:
        return None
    # A few far rows would otherwise decide the test.
    values = (np.clip(variable.values, low, high) - low) / (high - low)
    total, ps = float(sizes @ sizes), []
    for share in (_TREND, 1 - _TREND):
        values -= values.mean()
        between = (values @ sizes) ** 2 / max(values @ values, 1e-12)
        ps.append(_f_test(residuals, between, total, residuals.count, 1) / share)
        np.abs(values, out=values)
    return min(ps)


def _levene(residuals: Residuals, variable: Axis, sizes: Floats) -> float | None:
    codes = variable.values.astype(np.intp)
    counts, means = _group_means(residuals, codes, sizes)
    kept = counts >= _SMALLEST_GROUP
    if np.count_nonzero(kept) < 2:
        return None
    if not kept.all():
        sizes = sizes[kept[codes]]
    counts, means = counts[kept], means[kept]
    rows = counts.sum()
    overall = counts @ means / rows
    # A level's own coefficient ties its residuals together, which adds up over many levels.
    between = (counts - 1) @ (means - overall) ** 2
    return _f_test(residuals, between, sizes @ sizes - rows * overall**2, rows, len(counts) - 1)


def _of_ranges(residuals: FamilyResiduals, variable: Axis, widths: Floats, drawn: float) -> float:
    """A test that takes a censored row as its range. `drawn` is the p-value from random draws."""
    if variable.levels and len(variable.levels) > _MANY_GROUPS:
        return drawn
    codes = variable.values if variable.levels else _thirds(residuals, variable.values)
    columns = np.array([codes == code for code in np.unique(codes)], dtype=float)
    contrasts = columns[1:] if variable.levels else columns[-1:] - columns[:1]
    contrasts = contrasts - contrasts.mean(axis=1, keepdims=True)
    along = contrasts if variable.levels else [*contrasts, variable.values - variable.values.mean()]
    return 2 * min(departure(residuals, contrasts * widths, *along).p, drawn)


def _breusch_pagan(residuals: Residuals) -> float:
    """Koenker's form, on all the model's columns. It runs small with skewed predictors."""
    df = len(residuals.fit.spec.names) - len(residuals.fit.data.qr.aliased) - 1
    is_plain = residuals.fit.spec.recipe.intercept and residuals.sample.weights is None
    if df < 1 or not (is_plain and residuals.fit.squares):
        return 1.0
    squares = residuals.weighted**2
    squares -= squares.mean()
    explained = residuals.coordinates(squares[None])[0]
    share = explained @ explained / max(squares @ squares, 1e-12)
    return float(special.chdtrc(df, residuals.count * share))


def _group_means(residuals: Residuals, codes: Ints, values: Floats) -> tuple[Ints, Floats]:
    counts = np.bincount(codes, None if residuals.free.all() else residuals.free)
    return counts, np.bincount(codes, values) / counts.clip(1)


def _compare_groups(residuals: Residuals, along: Axis) -> tuple[float, str, str, Floats]:
    """The widest scatter over the narrowest, those two groups, and each row's relative width."""
    codes = (along.values if along.levels else _thirds(residuals, along.values)).astype(np.intp)
    sizes, labels = np.abs(residuals.standard), along.levels or _THIRDS
    counts, means = _group_means(residuals, codes, sizes)
    # A third can be short of rows, where values tie or the fit passes through some.
    groups = np.flatnonzero(counts >= min(_SMALLEST_GROUP, np.sort(counts)[-2]))
    trim = len(groups) // 10 if len(groups) > _MANY_GROUPS else 0
    narrow, wide = groups[np.argsort(means[groups])[[trim, -1 - trim]]]
    relative = np.ones(len(counts))
    relative[groups] = np.maximum(means[groups] * counts.sum() / sizes.sum(), 1e-3)
    ratio = float(means[wide] / means[narrow]) if means[narrow] else math.inf
    return ratio, labels[wide], labels[narrow], relative[codes]


def _thirds(residuals: Residuals, values: Floats | Ints) -> Ints:
    ordered = np.sort(values[residuals.pilot])
    low, high = ordered[(len(ordered) - 1) // 3], ordered[-((len(ordered) + 2) // 3)]
    # If one value fills the middle third, it is a group of its own.
    above = (values > low, values >= high) if low < high else (values >= low, values > high)
    return np.add(*above, dtype=np.int8)
