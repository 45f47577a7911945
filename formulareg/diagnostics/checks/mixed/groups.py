"""The groups themselves: their number, and the tails and outliers of their predicted effects."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from formulareg.arrays import Floats
from formulareg.diagnostics.checks.tails import (
    FEWEST_FOR_SHAPE,
    SHAPE_LIMITS,
    doornik_hansen,
    moments_of,
)
from formulareg.diagnostics.checks.verdicts import (
    CAUTION,
    EVIDENCE,
    OK,
    PROBLEM,
    Check,
    Label,
    grade,
    not_checked,
)
from formulareg.diagnostics.mixed_rows import group_label
from formulareg.diagnostics.naming import group_name
from formulareg.estimate import Estimate
from formulareg.estimate.mixed import Grouping, Mixed

_FEW, _FEW_FOR_ML = 5, 30
_FEWEST_FOR_OK = 10
_LEAST_SHARE = 1e-8  # of an effect's variance, which its prediction must have


class Effects(NamedTuple):
    """One effect's predictions over their own standard deviations; NaN where that is zero."""

    grouping: Grouping
    name: str
    values: Floats
    df: float


def standardised_effects(mixed: Mixed) -> Iterator[Effects]:
    for own in mixed.groupings:
        for i, name in enumerate(own.names):
            whole = own.covariance.value[i, i]
            variances = whole - own.errors[:, i] ** 2
            is_free = (variances > _LEAST_SHARE * whole) & (whole > 0)
            if own.conditional is not None and is_free.any():
                values = own.effects[:, i] / np.sqrt(np.where(is_free, variances, np.nan))
                # Coefficients that compare whole groups use some of them up.
                df = np.sum(variances[is_free] / (whole - own.conditional[i, i, is_free]))
                yield Effects(own, name, values, float(df))


def group_effects(fit: Estimate, label: Label, discreet: bool) -> Check:
    """If `discreet`, a group is known by one of its rows, since its label can identify a person."""
    assert fit.mixed is not None
    effects = {
        i: own for i, own in enumerate(standardised_effects(fit.mixed)) if own.df > _FEW - 1.5
    }
    if not effects:
        return not_checked("The groups are too few, or too alike, for their effects to be judged.")
    far = min(
        (replace(_farthest(fit, own, label, discreet), effect=i) for i, own in effects.items()),
        key=lambda c: c.p,
    )
    shapes = [
        replace(_shape(own, label), effect=i)
        for i, own in effects.items()
        if own.df + 1 >= FEWEST_FOR_SHAPE
    ]
    tried, found = len(effects) + len(shapes), min([far, *shapes], key=lambda check: check.p)
    # One far group gives heavy tails too, and its name is of more use.
    found = far if far.p * tried < EVIDENCE else found
    p = min(found.p * tried, 1.0)
    verdict = grade(found.statistic, (0 if found is far else SHAPE_LIMITS[0], math.inf), p)
    if verdict == OK and max(own.df for own in effects.values()) < _FEWEST_FOR_OK:
        return not_checked("There are too few groups to show any but a gross fault.")
    check = replace(far if verdict == OK else found, p=p, verdict=verdict)
    sound = "The groups' effects show no clear departure from a bell curve, and no outlier."
    return check.worded(sound, found.finding, ", but only slightly.", **found.remedies)


def _farthest(fit: Estimate, own: Effects, label: Label, discreet: bool) -> Check:
    squares = own.values**2
    group, count = int(np.nanargmax(squares)), np.count_nonzero(np.isfinite(squares))
    share = min(squares[group] / (np.nanmean(squares) * own.df or 1.0), 1 - 1e-12)
    t = math.sqrt(share / (1 - share) * (own.df - 1))
    column, value = own.grouping.name, group_label(own.grouping.labels, group)
    name, row = f"{label(column)} {value}", None
    if discreet:
        if (sample := fit.data.dataset.sample) is not None:
            row = sample.index()[(own.grouping.on(fit.data.parts, sample)[0] == group).argmax()]
        name = group_name(fit, column, value, row, label)
    side = "above" if own.values[group] > 0 else "below"
    finding = f"The {effect_name(own, label)} of {name} lies far {side} those of the others"
    remedy = "Look for what sets that group apart. sensitivity() shows the fit without it."
    p = float(2 * count * special.stdtr(own.df - 1, -t))
    return Check(t, "largest studentised group effect", p, "").saying(finding, data=remedy)


def _shape(own: Effects, label: Label) -> Check:
    values = own.values[np.isfinite(own.values)]
    skewness, kurtosis = moments_of(values)
    fault = f"has {'more' if kurtosis > 0 else 'fewer'} extreme values than a bell curve"
    if skewness**2 > abs(kurtosis) / 4:
        fault = f"has a long tail of {'high' if skewness > 0 else 'low'} values"
    finding = (
        f"From one {label(own.grouping.name)} to another, the {effect_name(own, label)} {fault}"
    )
    remedy = (
        "Look for a missing predictor that describes whole groups. The coefficients suffer little, "
        "but do not rely on the variances' intervals, or on predictions for new groups."
    )
    p = doornik_hansen(skewness, kurtosis, min(round(own.df) + 1, len(values)))
    measure = "√(skewness² + excess kurtosis² / 4) of the groups' effects"
    return Check(math.hypot(skewness, kurtosis / 2), measure, p, "").saying(finding, formula=remedy)


def effect_name(own: Effects, label: Label) -> str:
    return "level" if own.name == "Intercept" else f"slope on {label(own.name)}"


def few_groups(fit: Estimate, label: Label) -> Check:
    """A count, and no test."""
    mixed, repeated = fit.mixed, fit.data.roles.repeated
    assert mixed is not None
    counts = [(len(own.counts), own.name) for own in mixed.groupings]
    count, name = min(
        counts + ([(mixed.visits.units, repeated.unit)] if repeated and mixed.visits else [])
    )
    verdict, finding, remedy = OK, f"By {label(name)}, there are {count:,} groups", ""
    if count < _FEW:
        verdict = PROBLEM if count < 3 else CAUTION
        finding += ", so their variance is poorly known, as is any comparison between whole groups."
        remedy = f"If only these groups matter, make {name} a fixed effect, with C(...)."
    elif count < _FEW_FOR_ML and not mixed.is_reml:
        verdict, remedy = CAUTION, "Leave out reml=False."
        finding += ". With so few, maximum likelihood makes variances and errors too small."
    else:
        finding += ", which is enough to estimate how they vary"
        finding += "." if count >= _FEW_FOR_ML else ", though roughly."
    return Check(count, "fewest groups", math.nan, verdict).saying(finding, model=remedy)
