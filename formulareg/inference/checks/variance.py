"""Levene's test of the residuals' size, across each factor and the thirds of each number."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints, Mask
from formulareg.inference.checks.residuals import FITTED, Residuals, pilot_rows, rescaling_advice
from formulareg.inference.checks.verdicts import EVIDENCE, OK, Check, Label, grade, not_checked
from formulareg.inference.covariance import cautious_se

LIMITS = (1.5, 2.0)
_MEASURE = "widest scatter over narrowest, among groups of rows"
_SMALLEST_GROUP = 5
# Among more groups than this the extremes are mostly chance, so a tenth is cut from each end.
_MANY_GROUPS = 12
_THIRDS = ("low", "middling", "high")


class _Spread(NamedTuple):
    p: float
    ratio: float
    name: str
    wide: Any
    narrow: Any
    codes: Ints
    relative: Floats  # each group's scatter over that of all the rows


def constant_variance(residuals: Residuals, label: Label) -> tuple[Check, Floats | None]:
    """The check, and if the scatter is uneven, its relative width at each row."""
    sizes, free = np.abs(residuals.standard), None if residuals.free.all() else residuals.free
    best, tried = None, 0
    # The rows of an absorbed level share their evidence: a pair's residuals mirror each other.
    worth = residuals.df / residuals.count if residuals.fit.effects else 1.0
    for name, codes, labels in _groupings(residuals):
        if found := _levene(name, codes, labels, sizes, free, worth):
            tried += 1
            if best is None or (found.p, -found.ratio) < (best.p, -best.ratio):
                best = found
    if best is None:
        reason = (
            f"No predictor splits the rows into groups of {_SMALLEST_GROUP} or more to compare."
        )
        return not_checked(reason), None
    p = min(best.p * tried, 1.0)
    verdict, name = grade(best.ratio, LIMITS, p < EVIDENCE), label(best.name)
    spreads = best.relative[best.codes] if p < EVIDENCE else None
    if verdict == OK:
        finding = "There is no clear sign that the scatter around the fit is uneven."
        if p < EVIDENCE:
            finding = f"The scatter changes with {name}, but too little to matter."
        return Check(best.ratio, _MEASURE, p, OK, finding), spreads
    times = f"{best.ratio:.1f} times" if best.ratio < 1000 else "over 1,000 times"
    finding = (
        f"The scatter around the fit is {times} as wide where {name} is {best.wide} as where "
        f"it is {best.narrow}"
    )
    fit = residuals.fit
    if fit.options.se != "classical":
        finding += ", which this fit's robust standard errors allow for."
        remedy = "None is needed for tests. Prediction intervals need weights= as well."
        return Check(best.ratio, _MEASURE, p, OK, finding, remedy), spreads
    weights = "revise weights=" if fit.options.roles.weights else "pass weights= if they are known"
    remedy = f'Use se="{cautious_se(fit)}", or {weights}, or {rescaling_advice(fit)}.'
    finding += ", so the standard errors may be wrong."
    return Check(best.ratio, _MEASURE, p, verdict, finding, remedy), spreads


def _groupings(residuals: Residuals) -> Iterator[tuple[str, Ints, Sequence[Any]]]:
    sample, spec, rows = residuals.sample, residuals.fit.spec, pilot_rows(residuals.count)

    def thirds(name: str, values: Floats) -> tuple[str, Ints, Sequence[Any]]:
        ordered = np.sort(values[rows])
        low, high = ordered[(len(ordered) - 1) // 3], ordered[-((len(ordered) + 2) // 3)]
        # If one value fills the middle third, it is a group of its own.
        above = (values > low, values >= high) if low < high else (values >= low, values > high)
        return name, np.add(*above, dtype=np.int8), _THIRDS

    for name, codes in sample.codes.items():
        yield name, codes, spec.levels[name].tolist()
    for name, values in residuals.predictors():
        yield thirds(name, values)
    if sample.weights is not None:
        yield thirds("the weight", sample.weights)
    if len(spec.recipe.factors) > 1 or len(spec.names) > 2 or residuals.fit.effects:
        yield thirds(FITTED, residuals.fitted)


def _levene(
    name: str, codes: Ints, labels: Sequence[Any], sizes: Floats, free: Mask | None, worth: float
) -> _Spread | None:
    codes = codes.astype(np.intp)
    counts = np.bincount(codes, free, len(labels))
    groups = np.flatnonzero(counts >= _SMALLEST_GROUP)
    if len(groups) < 2:
        return None
    means = np.bincount(codes, sizes, len(labels))[groups] / counts[groups]
    if counts[groups].sum() < counts.sum():
        sizes = sizes[counts[codes] >= _SMALLEST_GROUP]
    counts = counts[groups]
    count = counts.sum()
    overall = counts @ means / count
    between, total = counts @ (means - overall) ** 2, sizes @ sizes - count * overall**2
    if labels is not _THIRDS:
        # A level's own coefficient ties its residuals together, which adds up over many levels.
        between = (counts - 1) @ (means - overall) ** 2
    share = min(worth * between / total, 1.0) if total > 1e-12 * count * overall**2 else 0.0
    p = special.betainc((count - len(groups)) / 2, (len(groups) - 1) / 2, 1 - share)
    trim = len(groups) // 10 if len(groups) > _MANY_GROUPS else 0
    narrow, wide = np.argsort(means)[[trim, -1 - trim]]
    relative = np.ones(len(labels))
    relative[groups] = np.maximum(means / overall, 1e-3)
    ends = labels[groups[wide]], labels[groups[narrow]]
    return _Spread(float(p), float(means[wide] / means[narrow]), name, *ends, codes, relative)
