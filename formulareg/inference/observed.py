"""The outcomes as they were seen, by group, to set beside the fit: counts, survival and shares."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints, Mask
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import linear_predictor
from formulareg.inference import curves, variables
from formulareg.inference.outcome import outcome_of

MOST_AVERAGED = 20_000  # rows of a group, whose fitted curves are averaged
_TIMES, _BINS, _LEAST_IN_BIN = 60, 10, 15


@dataclass(frozen=True)
class Strata:
    """The visible rows by the levels of a variable, or if it has `cuts`, by thirds of a number."""

    members: list[Mask]
    levels: list[Any]
    cuts: list[float]  # a group holds the values up to its cut


def strata_of(fit: Estimate, name: str | None) -> Strata:
    """With no name, all the rows are one group."""
    if name is None:
        return Strata([np.ones(fit.data.visible[1].count, bool)], [], [])
    levels, values = variables.levels_of(fit, name), variables.observed(fit, name)
    if values.ndim > 1:
        raise NotAvailableError(f"{name} has several columns, so it makes no groups.")
    if levels is not None:
        return Strata([values == place for place in range(len(levels))], levels, [])
    cuts = np.nanquantile(values, [1 / 3, 2 / 3], method="lower")
    cuts = np.round(cuts, 1 - int(np.floor(np.log10(np.ptp(cuts) or abs(cuts[0]) or 1.0))))
    cuts = np.unique(cuts[(np.nanmin(values) <= cuts) & (cuts < np.nanmax(values))])
    places = np.where(np.isnan(values), -1, np.searchsorted(cuts, values))
    return Strata([places == place for place in range(len(cuts) + 1)], [], cuts.tolist())


def _weights(fit: Estimate, *kinds: str) -> Floats:
    sample = fit.data.visible[1]
    if sample.weights is None or fit.data.weighting not in kinds:
        return np.ones(sample.count)
    return sample.weights


def tallies(fit: Estimate, groups: Strata) -> dict[str, list[float]]:
    """What the family counts, such as events, in each group."""
    assert fit.distribution is not None
    sample, weights = fit.data.visible[1], _weights(fit, "frequency")
    counted = fit.distribution.family.tally(sample.used(sample.outcome))
    return {
        name: [float(weights[own] @ counts[own]) for own in groups.members]
        for name, counts in counted.items()
    }


@dataclass(frozen=True)
class KaplanMeier:
    """The share that is event-free just after each distinct time."""

    times: Floats
    shares: Floats
    is_censored: Mask  # whether a row was censored at that time

    @property
    def median(self) -> float:
        """NaN if it is not reached. Where the curve rests on a half, the middle of that stretch."""
        reached, passed = (self.times[self.shares < 0.5 + slack] for slack in (1e-9, -1e-9))
        return float(np.mean([reached[0], *passed[:1]])) if len(reached) else np.nan


def _times(fit: Estimate) -> Floats:
    if outcome_of(fit).kind != "time":
        raise NotAvailableError("survival curves need times to an event: Surv(time, event) ~ x.")
    sample = fit.data.visible[1]
    return np.asarray(sample.used(sample.outcome))


def kaplan_meier(fit: Estimate, rows: Mask) -> KaplanMeier:
    """A precision says nothing of how many a row stands for, so it is not a weight here."""
    (lower, upper), weights = _times(fit)[rows].T, _weights(fit, "frequency", "sampling")[rows]
    times, places = np.unique(lower, return_inverse=True)
    at_risk = np.cumsum(np.bincount(places, weights)[::-1])[::-1]
    shares = np.cumprod(1 - np.bincount(places, weights * (lower == upper)) / at_risk)
    return KaplanMeier(times, shares.astype(float), np.bincount(places, lower < upper) > 0)


def at_risk(fit: Estimate, rows: Mask, times: Floats) -> Floats:
    """How many observations were still followed, and yet to have the event, at each time."""
    recorded, counts = _times(fit)[rows, 0], _weights(fit, "frequency")[rows]
    return np.array([counts[recorded >= time].sum() for time in times])


def fitted_survival(fit: Estimate, groups: list[Mask]) -> list[tuple[Floats, Floats]]:
    """Times within each group's follow-up, and the average of its rows' event-free chances."""
    recorded, (matrix, sample) = _times(fit)[:, 0], fit.data.visible
    distribution = fit.distribution
    assert distribution is not None
    eta = linear_predictor(fit.coefficients.line, matrix, sample)
    parameters, found = distribution.named(distribution.linked(sample)), []
    weights, start = _weights(fit, "frequency", "sampling"), min(recorded.min(), 0.0)
    for rows in map(np.flatnonzero, groups):
        # Closer together at the start, where a curve can fall steeply.
        times = start + (recorded[rows].max() - start) * np.linspace(0, 1, _TIMES + 1)[1:] ** 2
        if len(rows) > MOST_AVERAGED:
            rows = np.random.default_rng(0).choice(rows, MOST_AVERAGED, replace=False)
        own = {name: value[rows] if np.ndim(value) else value for name, value in parameters.items()}
        logs = (distribution.family.logsf(np.full(len(rows), t), eta[rows], **own) for t in times)
        found.append(
            (times, np.array([np.average(np.exp(v), weights=weights[rows]) for v in logs]))
        )
    return found


def calibration(fit: Estimate) -> Floats:
    """For rows of like fitted risk: its average, the share seen, and Wilson's limits for that."""
    if outcome_of(fit).kind != "risk":
        raise NotAvailableError(
            'calibration needs a yes-or-no outcome, as family="binomial" has.', options=["family"]
        )
    sample, fitted = fit.data.visible[1], fit.fitted_values
    trials = sample.used(sample.outcome).sum(axis=1) if sample.outcome.ndim > 1 else 1.0
    counts = _weights(fit, "frequency") * trials
    weights = _weights(fit, "precision", "sampling")
    bins = _bins(fitted, counts)

    def total(values: Floats) -> Floats:
        return np.bincount(bins, counts * weights * values).astype(float)

    sizes = total(np.ones(len(bins)))
    shares = total(variables.observed_outcome(fit)) / sizes
    # The normal quantile squared, over the effective number of trials.
    pull = special.ndtri(curves.ALPHA / 2) ** 2 * total(weights) / sizes**2
    margins = np.sqrt(pull * (shares * (1 - shares)).clip(0) + pull**2 / 4)
    limits = (shares + pull / 2 + np.outer([-1, 1], margins)) / (1 + pull)
    return np.vstack([total(fitted) / sizes, shares, limits])


def _bins(fitted: Floats, counts: Floats) -> Ints:
    """About equal in size. Rows with the same fitted value stay together."""
    places = np.unique(fitted.round(12), return_inverse=True)[1]
    sizes = np.bincount(places, counts)
    wanted = np.clip(sizes.sum() // _LEAST_IN_BIN, 2, _BINS)
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    return np.unique(np.floor(middles * wanted), return_inverse=True)[1][places]
