"""The outcome's own values: their ties, and a pile at the lowest or the highest."""

import numpy as np
from scipy import special

from formulareg.arrays import Floats
from formulareg.diagnostics.checks.verdicts import (
    MAY_BE_CHANCE,
    OK,
    SLIGHT,
    UNCLEAR,
    Check,
    grade,
    not_checked,
)
from formulareg.estimate import Estimate

LIMITS = (0.05, 0.2)
_MEASURE = "share of the rows at the outcome's lowest or highest value"
_NEIGHBOURS = 10
_TAPER = 0.5  # the end of a tail holds at most this many rows for each at a value next to it
_TIED = 0.02  # the chance that two rows have the same outcome
_SCALE_POINTS = 11


class OutcomeValues:
    """The response on the visible rows, with no offset taken out."""

    def __init__(self, fit: Estimate) -> None:
        sample, self.response = fit.data.visible[1], fit.spec.recipe.response
        self.values: Floats = sample.used(sample.outcome)
        self.distinct, self.counts = np.unique(self.values, return_counts=True)
        self.is_binary = len(self.distinct) == 2
        rows = len(self.values)
        self.is_tied = bool(self.counts @ self.counts - rows > _TIED * rows * (rows - 1))
        self.is_rating = self.is_tied and len(self.distinct) <= _SCALE_POINTS


def censoring(outcome: OutcomeValues) -> Check:
    """A binomial test of the rows at each end against those at the values next to it."""
    if len(outcome.distinct) < 3:
        return not_checked("An outcome with two values has no tail that a limit could cut off.")
    reach = min(max(len(outcome.distinct) // 4, 1), _NEIGHBOURS)
    ends = outcome.counts[[0, -1]]
    beside = [outcome.counts[1 : reach + 1].sum(), outcome.counts[-reach - 1 : -1].sum()]
    ps = np.minimum(2 * special.betainc(ends, np.add(beside, 1), _TAPER / (_TAPER + reach)), 1)
    p, shares = float(ps.min()), ends / len(outcome.values)
    sides = [side for side in (0, 1) if grade(shares[side], LIMITS, ps[side]) != OK]
    if not sides:
        finding = "The outcome does not pile up at its lowest or its highest value."
        return Check(float(shares.max()), _MEASURE, p, OK, finding)
    share = float(shares[sides].sum())
    verdict = grade(share, LIMITS, p)
    limits = [np.format_float_positional(value, trim="-") for value in outcome.distinct[[0, -1]]]
    piles = " and ".join(
        f"{ends[side]:,} at its {('lowest', 'highest')[side]} value, {float(limits[side]):.6g}"
        + "," * (side < sides[-1])
        for side in sides
    )
    finding = f"Of {len(outcome.values):,} rows, the outcome has {piles}"
    if verdict == UNCLEAR:
        finding += ". That hints at a floor or a ceiling" + MAY_BE_CHANCE
        return Check(share, _MEASURE, p, verdict, finding)
    if verdict == SLIGHT:
        finding += f". That looks like censoring, but of under {LIMITS[0]:.0%} of the rows."
        return Check(share, _MEASURE, p, verdict, finding)
    limit = " and a ".join(("floor", "ceiling")[side] for side in sides)
    if outcome.is_rating:
        finding += f". It takes only {len(outcome.distinct)} values, as a rating or a count does"
    finding += (
        f". If a {limit} hides values beyond, that is censoring, and the coefficients understate "
        "the effects on what was meant to be measured."
    )
    side = max(sides, key=lambda side: ends[side])
    remedy = (
        "Read the coefficients as effects on the recorded values, and keep the piled rows in. To "
        f"model the share of rows clear of the limit, use I({outcome.response.name} "
        f"{'><'[side]} {limits[side]}) as the outcome. Effects beyond the limit need a censored "
        "(Tobit) model, from another package."
    )
    return Check(share, _MEASURE, p, verdict, finding, remedy)
