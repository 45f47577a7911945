"""A mixed fit's variance components, with their errors and intervals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Mask, norm
from formulareg.design.model_data import ModelData
from formulareg.estimate.distribution import VARIANCE
from formulareg.estimate.mixed import Grouping, Mixed, Uncertain

_PERFECT, _ROUNDS = 1 - 1e-9, 12


@dataclass(frozen=True)
class Component:
    """`kind` says how the estimate is shown.

    It is "sd" for the root of a variance, "icc" for a variance over all the others, shown as a
    share, "cor" for a correlation, or "log" for a coefficient of log σ².
    """

    name: str
    kind: str
    estimate: Uncertain
    noise: float = 0.0  # in a variance's units: the error with which each group shows its effect
    most_df: float = math.inf
    other_df: float = math.inf  # of the variances that it is divided by
    counts: Floats | None = None  # of each group's rows

    def shown(self, values: Floats) -> Floats:
        if self.kind in ("cor", "log"):
            return values
        values = np.maximum(values, 0.0)
        return np.sqrt(values) if self.kind == "sd" else values / (1 + values)

    def row(self, alpha: float) -> list[float]:
        """`estimate`, `se`, `lower` and `upper`. On the boundary there is no standard error."""
        value, error = float(self.estimate.value), norm(self.estimate.slopes)
        if self.kind == "log":
            # A log variance with this error has about 2 / error² degrees of freedom.
            margin = error * float(special.stdtrit(2 / error**2 if error else math.inf, alpha / 2))
            return [value, error, value + margin, value - margin]
        if self.kind == "cor":
            if not abs(value) < _PERFECT:
                return [float(np.sign(value)), math.nan, math.nan, math.nan]
            margins = special.ndtri([alpha / 2, 1 - alpha / 2]) * error / (1 - value**2)
            return [value, error, *np.tanh(np.arctanh(value) + margins)]
        # The groups' own estimates have this variance, and its estimate is nearly a multiple of χ².
        noise, most_df = self._as_weighted(value)
        total = value + noise
        share = (error / total) ** 2 / 2 - 1 / self.other_df
        df = 1 / max(share, 1 / most_df, 1e-12)
        ratios = special.chdtri(df, [alpha / 2, 1 - alpha / 2]) / df
        if math.isfinite(self.other_df):
            ratios = special.fdtri(df, self.other_df, [1 - alpha / 2, alpha / 2])
        limits = total / ratios - noise
        slope = 0.5 / math.sqrt(value or math.nan) if self.kind == "sd" else (1 + value) ** -2
        estimate, lower, upper = self.shown(np.array([value, *limits])).tolist()
        return [estimate, error * slope if value else math.nan, lower, upper]

    def _as_weighted(self, value: float) -> tuple[float, float]:
        """The noise and the most df, when each group counts by its precision squared.

        That is how the likelihood weights them, so uneven groups are worth fewer even ones.
        """
        if self.counts is None or not self.noise:
            return self.noise, self.most_df
        sizes, groups = np.unique(self.counts, return_counts=True)
        errors = self.noise / sizes
        for _ in range(_ROUNDS):  # `noise` is their mean, weighted by precision
            errors *= self.noise / np.average(errors, weights=groups / (value + errors))
        weights = groups / (value + errors) ** 2
        evenness = np.sum(groups / (value + errors)) ** 2 / (weights.sum() * groups.sum())
        return float(np.average(errors, weights=weights)), self.most_df * float(evenness)


def components(mixed: Mixed, data: ModelData) -> list[Component]:
    found = [own for grouping in mixed.groupings for own in _of_grouping(grouping)]
    time, visits = data.roles.free_visits, mixed.visits
    if visits and time:
        names = [f"{time} {label}" for label in visits.labels.tolist()]
        found += _of_matrix(visits.covariance, names, np.ones((len(names),) * 2, dtype=bool))
    elif mixed.log_variance is None:
        found.append(Component("sigma", "sd", mixed.sigma2))
    if visits and not time:
        found.append(Component("rho", "cor", _correlation(visits.covariance, 0, 1)))
    if (logs := mixed.log_variance) is not None:
        part = data.parts[VARIANCE]
        values, slopes = part.unshifted(logs.value), part.unshifted(logs.slopes.T)
        values[part.qr.aliased] = slopes[part.qr.aliased] = math.nan
        for name, *own in zip(part.spec.names, values, slopes):
            found.append(Component(f"log_sigma2:{name}", "log", Uncertain(*own)))
    return [*found, *_intraclass(mixed)]


def _of_grouping(own: Grouping) -> list[Component]:
    found = _of_matrix(own.covariance, own.names, own.is_free, f" | {own.name}")
    for i, noise in enumerate(own.noise.diagonal().clip(0).tolist()):
        found[i] = replace(found[i], noise=noise, most_df=len(own.counts) - 1, counts=own.counts)
    return found


def _of_matrix(
    covariance: Uncertain, names: Sequence[str], is_free: Mask, suffix: str = ""
) -> list[Component]:
    found = [Component(f"sd({n}{suffix})", "sd", covariance[i, i]) for i, n in enumerate(names)]
    for i, j in (pair for pair in combinations(range(len(names)), 2) if is_free[pair]):
        name = f"cor({names[i]}, {names[j]}{suffix})"
        found.append(Component(name, "cor", _correlation(covariance, i, j)))
    return found


def _correlation(covariance: Uncertain, i: int, j: int) -> Uncertain:
    first, second, both = covariance[i, i], covariance[j, j], covariance[i, j]
    scale = np.sqrt(first.value * second.value)
    growth = (first.slopes / first.value + second.slopes / second.value) / 2
    return Uncertain(both.value / scale, (both.slopes - both.value * growth) / scale)


def _intraclass(mixed: Mixed) -> Iterator[Component]:
    """Each grouping's share of a row's variance. With slopes, it is that of the average row."""
    parts = [*(own.variance for own in mixed.groupings), mixed.sigma2]
    for place, (grouping, own) in enumerate(zip(mixed.groupings, parts)):
        others = parts[:place] + parts[place + 1 :]
        rest, slopes = sum(float(p.value) for p in others), sum(p.slopes for p in others)
        ratio = Uncertain(own.value / rest, (own.slopes - own.value * slopes / rest) / rest)
        noise = max(float(np.sum(grouping.noise * grouping.moments)), 0.0) / rest
        other_df = 2 * (rest / norm(np.asarray(slopes))) ** 2
        most_df = (len(grouping.counts) - 1) * len(grouping.names)
        yield Component(
            f"icc({grouping.name})", "icc", ratio, noise, most_df, other_df, grouping.counts
        )
