"""The coefficients' covariance under each kind of errors, and what it cannot vouch for."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from formulareg.arrays import EPS, Mask
from formulareg.errors import listing, warn
from formulareg.estimate import Estimate
from formulareg.estimate.parameters import Covariance
from formulareg.estimate.words import percentile
from formulareg.inference import linear
from formulareg.inference.covariance.clustered import clustered
from formulareg.inference.covariance.kinds import CAUTIOUS, NeweyWest
from formulareg.inference.covariance.meat import Meat, depends_on
from formulareg.inference.covariance.newey_west import newey_west
from formulareg.inference.covariance.piles import piled_directions
from formulareg.inference.covariance.robust import robust
from formulareg.inference.covariance.tail import tail_df
from formulareg.inference.identification import identified, second_stage

# By whether the errors are a default.
_OPENINGS = {True: "No standard error is given", False: "The standard error is not valid"}
_SOLE_REMEDIES = {
    "cluster": "A test needs two or more clusters on each side of a comparison.",
    "period": "That happens to a term for each period. To test those, cluster by the unit.",
    "row": "That happens to a level's only row, or a wild value: merge levels, or check the row.",
}
_OR_CLASSICAL = ' Or take the spread that the family implies on trust, with se="classical".'
_FLAT = "No standard error is given: the loss has no curvature in some direction. Soften it."


def sandwich(fit: Estimate, se: str | NeweyWest) -> Covariance:
    """Under `se`, which need not be the fit's own.

    Where no test is valid, the default errors are withheld. Others are given, with a warning.
    """
    if fit.stages is not None:
        return identified(fit, sandwich(second_stage(fit), se), partial(sandwich, se=se))
    scores, root = fit.scores, fit.coefficients.root
    meat = _meat(fit, se)
    scale = meat.scale * (not fit.is_exact) if fit.df_resid else math.nan
    kind, lags = ("NeweyWest", se.lags) if isinstance(se, NeweyWest) else (se, None)
    found = Covariance(
        kind, meat.description, scale, meat.matrix, meat.df, meat.satterthwaite, lags=lags
    )
    if not scale > 0:
        return found
    if not np.isfinite(meat.matrix).all():
        return replace(found, cautions=(_FLAT,))

    def names(chosen: Mask) -> str:
        return listing(np.array(fit.names)[chosen[fit.shown]].tolist(), 5, str)

    # Rounding leaves a trace of variance in a whitened direction that has none.
    amplification = fit.data.qr.amplification if scores.sparse else 1.0
    found = replace(found, rounding=scores.typical * max(100 * EPS * amplification, 1e-13))
    is_cautious, cautions = se in CAUTIOUS, list(meat.warnings)
    is_sole, unit = depends_on(meat.sole, root), "cluster" if fit.data.roles.cluster else "row"
    unit = "period" if lags is not None and fit.data.roles.unit else unit
    if is_cautious and not fit.is_penalised:
        found = _widened(found, fit)
    if len(meat.sole) and is_cautious:
        found = replace(found, withheld=np.asarray(np.linalg.qr(meat.sole, "r")))
    if sole := names(is_sole):
        cautions.append(
            f"{_OPENINGS[is_cautious]} for {sole}: one {unit} alone determines the estimate, so "
            f"the data cannot show how it varies by chance. {_SOLE_REMEDIES[unit]}"
            + _OR_CLASSICAL
            * (unit == "row" and fit.distribution is not None)
        )
    if scores.obstacle:
        found = replace(found, scale=math.nan) if is_cautious else found
        cautions.append(f"{_OPENINGS[is_cautious]} for any coefficient: {scores.obstacle}")
    for caution in () if is_cautious else cautions:
        warn(caution, options=["se"])
    is_lost = np.isnan(linear.errors_of(found, root)) & ~(is_sole & is_cautious)
    if found.scale > 0 and (lost := names(is_lost)):
        cautions.append(
            f"{_OPENINGS[True]} for {lost}: the {unit}s that bear on the estimate show no "
            "variation beyond rounding, so there is nothing to work an error out from."
        )
    if fit.off_median:
        tail = (*found.satterthwaite, *tail_df(fit, fit.off_median))
        limited = replace(found, satterthwaite=tail, may_lack_df=True)
        if found.scale > 0 and (short := names(np.isnan(linear.df_of(limited, root)))):
            cautions.append(
                f"{_OPENINGS[is_cautious]} for {short}: too few of the rows that bear on the "
                f"estimate lie beyond the {percentile(fit.off_median)}. Choose a quantile nearer "
                "the middle, merge small groups, or take the log of a skewed predictor."
            )
            if not is_cautious:
                warn(cautions[-1], options=["se"])
        found = limited if is_cautious else found
    return replace(found, cautions=(*cautions, *meat.cautions))


def with_row_df(fit: Estimate) -> Covariance:
    """The fit's own errors, on the degrees of freedom that the jackknife would have."""
    meat = _meat(fit, "jackknife")
    return replace(fit.covariance, meat=np.eye(len(meat.matrix)), satterthwaite=meat.satterthwaite)


def _meat(fit: Estimate, se: str | NeweyWest) -> Meat:
    is_clustered, scores = bool(fit.data.roles.cluster), fit.scores
    if isinstance(se, NeweyWest):
        meat = newey_west(fit, se)
    else:
        if scores.line is None and (fit.is_exact or not np.isfinite(scores.whitener.root).all()):
            # There are no leverages to adjust by.
            se = "CR1" if is_clustered else se if se == "kernel" else "HC1"
        meat = (clustered if is_clustered else robust)(fit, se)
    return meat if scores.turn is None else meat.turned_back(scores.turn, scores.size)


def _widened(found: Covariance, fit: Estimate) -> Covariance:
    """Add the variance that a sandwich is known to miss: beside a gap, or in a pile."""
    meat, scores = found.meat, fit.scores
    assert meat is not None
    if scores.stretches is not None:
        images = scores.stretches @ meat
        variances = np.einsum("ij,ij->i", images, scores.stretches).clip(1e-300)
        gains = np.einsum("ij,ij->i", scores.stretches, scores.stretches) - 1
        return replace(found, meat=meat + (images.T * (gains / variances)) @ images)
    if scores.line is None or not len(piled := piled_directions(fit.data, scores)):
        return found
    # As a score test does, these directions get the variance that the others show.
    borrowed = piled * math.sqrt(max(scores.typical, meat.trace() / len(meat)))
    return replace(found, meat=meat + borrowed.T @ borrowed, borrowed=borrowed)


def cautious_se(fit: Estimate) -> str:
    """The most cautious errors for unequal variance. HC3 needs the leverages."""
    return "HC1" if len(fit.effects) > 1 else "HC3"
