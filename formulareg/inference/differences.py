"""Means and their differences, ratios and odds ratios, each with a test and limits that agree."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.estimate import Estimate
from formulareg.families.links import LINKS, Link
from formulareg.inference import linear
from formulareg.inference.anderson_rubin import AndersonRubin
from formulareg.inference.linear import Linearised
from formulareg.inference.reference_grid import LinearMeans, LinkedMeans
from formulareg.inference.rubin import combined

# A comparison is a difference of two means on one of these scales.
SCALES = {"difference": LINKS["identity"], "ratio": LINKS["log"], "odds_ratio": LINKS["logit"]}
_ANGLES, _ZOOMS = 24, 5


@dataclass(frozen=True)
class Differences:
    """`t` tests that each is zero, by the `whitened` rows. A `curve` gives unequal margins."""

    estimates: Floats
    errors: Floats
    df: Floats
    t: Floats
    whitened: Floats
    curve: Callable[[Floats], Floats] | None = None

    @classmethod
    def of(cls, fit: Estimate, steps: Linearised) -> "Differences":
        estimates, errors, df = steps.estimates(fit.covariance)
        found = cls(estimates, errors, df, linear.t_values(estimates, errors), steps.whitened)
        robust = AndersonRubin.of(fit.covariance)
        return found if robust is None else _with_weak_instruments(found, robust)

    def limits(self, critical: Floats) -> Floats:
        """The lower ones and then the upper, at these values of t."""
        if self.curve is not None:
            return self.curve(critical)
        return self.estimates + np.outer([-1, 1], critical * self.errors)

    def t_against(self, value: float) -> Floats:
        """The t at which a limit reaches the value."""
        gaps = self.estimates - value
        if not value or self.curve is None:
            return linear.t_values(gaps, self.errors) if value else self.t
        low, high = np.zeros(len(gaps)), np.full(len(gaps), 40.0)
        for _ in range(36):
            lower, upper = self.limits(middle := (low + high) / 2)
            is_inside = (lower <= value) & (value <= upper)
            low, high = np.where(is_inside, low, middle), np.where(is_inside, middle, high)
        return np.where(np.isnan(self.t), np.nan, np.sign(gaps) * high)


def _with_weak_instruments(found: Differences, robust: AndersonRubin) -> Differences:
    """Anderson and Rubin's tests, each as the t that would give its p."""
    is_known, t = found.errors > 0, np.full(len(found.t), np.nan)
    df = np.where(is_known, robust.form.df, np.nan)
    p = robust.p(found.whitened[is_known], -found.estimates[is_known])
    t[is_known] = special.stdtrit(robust.form.df, p.clip(1e-300) / 2)
    curve = partial(_robust_limits, found, robust, df)
    return replace(found, df=df, t=np.copysign(t, found.estimates), curve=curve)


def _robust_limits(
    found: Differences, robust: AndersonRubin, df: Floats, critical: Floats
) -> Floats:
    alphas, moves = linear.two_sided_p(critical, df), np.full((2, len(df)), np.nan)
    for alpha in np.unique(alphas[~np.isnan(alphas)]):
        moves[:, alphas == alpha] = robust.limits(found.whitened[alphas == alpha], alpha)
    return found.estimates + moves


@dataclass(frozen=True)
class Means:
    """`parts` has them for each imputation of a pooled fit, or else for the fit alone."""

    fit: Estimate
    parts: Sequence[LinearMeans | LinkedMeans]

    @classmethod
    def of(cls, fit: Estimate, find: Callable[[Estimate], LinearMeans | LinkedMeans]) -> "Means":
        return cls(fit, [find(own) for own in fit.each])

    def with_limits(self, alpha: float) -> tuple[Floats, Floats, Floats, Floats]:
        """Estimates, errors, df and limits. The limits are made on the link's scale."""
        link = self.parts[0].link
        levels = combined(self.fit, [part.levels(slice(None)) for part in self.parts])
        found = Differences.of(self.fit, levels)
        values, errors, df = found.estimates, found.errors, found.df
        ends = link.inverse(found.limits(linear.critical_t(df, alpha)))
        return link.inverse(values), errors * np.abs(link.slope(values)), df, np.sort(ends, axis=0)

    def differences(
        self, ends: Ints, starts: Ints, scale: Link = SCALES["difference"], gain: float = 1.0
    ) -> Differences:
        """Each end less its start, times the `gain`. The test is on the link's scale."""
        fit, link = self.fit, self.parts[0].link
        steps = [part.steps(ends, starts, gain) for part in self.parts]
        straight = Differences.of(fit, combined(fit, steps))
        if scale is link:
            return straight
        levels = [part.levels(starts) for part in self.parts]
        each = [_on_scale(link, scale, gain, *pair) for pair in zip(levels, steps)]
        estimates, errors, _ = combined(fit, each).estimates(fit.covariance)
        measure = partial(_measure, link, scale, gain)
        curve = partial(_over_ellipse, fit, measure, combined(fit, levels), straight)
        t = np.where(np.isnan(errors), np.nan, np.copysign(straight.t, estimates))
        df = np.where(np.isnan(t), np.nan, straight.df)
        return Differences(estimates, errors, df, t, straight.whitened, curve)


def _measure(link: Link, scale: Link, gain: float, levels: Floats, steps: Floats) -> Floats:
    """A mean that the scale cannot take, such as one below zero in a ratio, is at its edge."""
    low, high = scale.inverse(np.array([-np.inf, np.inf]))
    start, end = (
        scale.forward(link.inverse(own).clip(low, high)) for own in (levels, levels + steps / gain)
    )
    return np.asarray(gain * (end - start))


def _on_scale(
    link: Link, scale: Link, gain: float, levels: Linearised, steps: Linearised
) -> Linearised:
    """By the delta method."""
    start, end = (
        (link.slope(own) / scale.slope(scale.forward(link.inverse(own))))[:, None]
        for own in (levels.values, levels.values + steps.values / gain)
    )
    values = _measure(link, scale, gain, levels.values, steps.values)
    whitened = gain * (end - start) * levels.whitened + end * steps.whitened
    return Linearised(values, whitened, levels.is_known & steps.is_known & np.isfinite(values))


def _over_ellipse(
    fit: Estimate,
    measure: Callable[[Floats, Floats], Floats],
    levels: Linearised,
    steps: Differences,
    critical: Floats,
) -> Floats:
    """A measure's least and most over the confidence ellipse of a level and a step.

    They take in zero just when the step's own limits do. For a ratio of means, they are Fieller's.
    """
    values, spreads, df = levels.estimates(fit.covariance)
    spreads[np.isnan(df)] = np.nan
    units = [
        own.whitened / np.where(size > 0, size, 1.0)[:, None]
        for own, size in ((levels, spreads), (steps, steps.errors))
    ]
    together = np.nan_to_num(linear.errors_of(fit.covariance, np.nan_to_num(units[0] + units[1])))
    turn = np.arccos((together**2 / 2 - 1).clip(-1, 1))
    signs = np.array([-1.0, 1.0])[:, None]
    best, reach = np.zeros((2, len(values))), math.pi
    for _ in range(_ZOOMS):
        angles = best + np.linspace(-reach, reach, _ANGLES + 1)[:, None, None]
        found = signs * measure(
            values + critical * spreads * np.cos(angles - turn),
            steps.estimates + critical * steps.errors * np.cos(angles),
        )
        picks = np.where(np.isnan(found), -np.inf, found).argmax(axis=0)[None]
        best, reach = np.take_along_axis(angles, picks, 0)[0], 2 * reach / _ANGLES
    return np.asarray(signs * np.take_along_axis(found, picks, 0)[0])
