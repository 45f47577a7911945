"""Means and their differences, ratios and odds ratios, each with a test and limits that agree."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import pandas as pd
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.estimate import Estimate
from formulareg.families.links import LINKS, Link
from formulareg.inference import adjustment, linear
from formulareg.inference.anderson_rubin import AndersonRubin
from formulareg.inference.linear import Linearised
from formulareg.inference.reference_grid import LinearMeans, LinkedMeans
from formulareg.inference.rubin import combined

# A comparison is a difference of two means on one of these scales.
SCALES = {"difference": LINKS["identity"], "ratio": LINKS["log"], "odds_ratio": LINKS["logit"]}
_ANGLES, _ZOOMS = 24, 5
_BLOCK_VALUES = 4_000_000


@dataclass(frozen=True)
class Testing:
    """How comparisons are tested: each against the value `null`."""

    alpha: float
    adjust: str = "none"
    alternative: str = "two-sided"
    null: float = 0.0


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
        t = linear.t_values(estimates, errors)
        if (robust := AndersonRubin.of(fit.covariance)) is None:
            return cls(estimates, errors, df, t, steps.whitened)
        # Anderson and Rubin's tests, each as the t that would give its p.
        is_known = errors > 0
        df = np.where(is_known, robust.form.df, np.nan)
        p = robust.p(steps.whitened[is_known], -estimates[is_known])
        t[is_known] = special.stdtrit(robust.form.df, p.clip(1e-300) / 2)
        curve = partial(_robust_limits, robust, estimates, steps.whitened, df)
        return cls(estimates, errors, df, np.copysign(t, estimates), steps.whitened, curve)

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


def _robust_limits(
    robust: AndersonRubin, estimates: Floats, whitened: Floats, df: Floats, critical: Floats
) -> Floats:
    alphas, moves = linear.two_sided_p(critical, df), np.full((2, len(df)), np.nan)
    for alpha in np.unique(alphas[~np.isnan(alphas)]):
        moves[:, alphas == alpha] = robust.limits(whitened[alphas == alpha], alpha)
    return estimates + moves


@dataclass(frozen=True)
class Means:
    """`parts` has them for each imputation of a pooled fit, or else for the fit alone."""

    fit: Estimate
    parts: Sequence[LinearMeans | LinkedMeans]

    def with_limits(self, alpha: float) -> Floats:
        """Estimates, errors, limits and df. The limits are made on the link's scale."""
        link = self.parts[0].link
        levels = combined(self.fit, [part.levels() for part in self.parts])
        found = Differences.of(self.fit, levels)
        ends = np.sort(link.inverse(found.limits(linear.critical_t(found.df, alpha))), axis=0)
        errors = found.errors * np.abs(link.slope(found.estimates))
        return np.vstack([link.inverse(found.estimates), errors, ends, found.df])

    def differences(self, ends: Ints, starts: Ints, scale: Link, gain: float = 1.0) -> Differences:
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

    def compared(
        self,
        pairs: Ints,
        levels: int,
        test: Testing,
        scale: Link = SCALES["difference"],
        gain: float = 1.0,
    ) -> Floats:
        """Estimates, errors, limits, p and df. `pairs` is 2 × families × comparisons."""
        ends, starts = pairs.reshape(2, -1)
        step = max(_BLOCK_VALUES // max(self.fit.coefficients.root.shape[1], 100), 1)
        if test.adjust == "dunnett":  # which needs the whitened rows
            step = len(ends)
            adjustment.check_dunnett(levels)

        @lru_cache(1)  # there can be too many to hold all their whitened rows
        def block(first: int) -> Differences:
            span = slice(first, first + step)
            return self.differences(ends[span], starts[span], scale, gain)

        firsts = range(0, len(ends), step)
        found = np.hstack(
            [(d.estimates, d.errors, d.t_against(test.null), d.df) for d in map(block, firsts)]
        )
        t, df = found[2:]
        p, critical, opening = linear.tested_against(t, df, test.alternative, test.alpha)
        t, df = found[2:].reshape(pairs.shape)
        if test.adjust == "dunnett":
            families = zip(t, df, block(0).whitened.reshape(*t.shape, -1))
            each = [adjustment.dunnett(self.fit.covariance, *own, test.alpha) for own in families]
            p, critical = np.hstack(each)
        elif test.adjust != "none":
            p, critical = adjustment.adjusted(t, df, levels, test.adjust, test.alpha).reshape(2, -1)
        limits = np.hstack([block(i).limits(critical[i : i + step]) for i in firsts])
        return np.vstack([found[:2], limits + opening, p, found[3]])


def table(fit: Estimate, found: Floats, index: pd.Index) -> pd.DataFrame:
    """From estimates, errors, limits, any p, and df. Those are shown only if they can differ."""
    names = ["estimate", "se", "lower", "upper", "p"][: len(found) - 1]
    names += ["df"] * fit.covariance.has_own_df
    return pd.DataFrame(found[: len(names)].T, index, names, copy=False)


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
