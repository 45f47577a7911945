"""Whether there are enough events for the coefficients."""

import math

import numpy as np

from formulareg.diagnostics.checks.verdicts import CAUTION, OK, PROBLEM, Check, Label
from formulareg.errors import counted, listing
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import Distribution
from formulareg.inference import aliasing

LIMITS = (10.0, 5.0)  # for each coefficient
_REMEDY = "Use fewer terms, or merge sparse levels. For prediction, add a small ridge=."


def events(fit: Estimate, distribution: Distribution, label: Label) -> Check:
    """Over all the rows, since a stream's sample can miss rare events."""
    count, noun = distribution.family.scarcest(distribution.tally, fit.data.nobs)
    # A penalty's effective number is not whole.
    slopes = max(round(fit.rank) - fit.spec.recipe.intercept, 1)
    check = Check(count / slopes, f"{noun}s for each coefficient", math.nan, OK)
    finding = f"The fit rests on {counted(round(count), noun)} for {counted(slopes, 'coefficient')}"
    is_unbounded = aliasing.is_lost(fit)
    is_unbounded[fit.coefficients.aliased] = False
    if is_unbounded.any():
        names = listing(np.array(fit.spec.names)[is_unbounded].tolist(), 3, label)
        finding += f", and has no finite estimate for {names}."
        return check.saying(finding, PROBLEM, formula=distribution.family.separation)
    if count >= LIMITS[0] * slopes:
        return check.saying(f"{finding}, which is {LIMITS[0]:.0f} or more for each.")
    finding += ". With so few, estimates tend to be too large, and p-values are only rough."
    verdict = CAUTION if count >= LIMITS[1] * slopes or fit.is_penalised else PROBLEM
    return check.saying(finding, verdict, formula=_REMEDY)
