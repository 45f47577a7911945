"""Remedies that name another model: a family, a form of response, or a formula for the spread."""

import numpy as np

from formulareg.diagnostics.family_rows import FamilyRows
from formulareg.diagnostics.outcome_values import OutcomeValues
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import VARIANCE
from formulareg.families import FAMILIES
from formulareg.formula.names import as_code as column_code

_LOW_COUNT, _SKEWED = 3, 0.2
# For positive outcomes: by the side to which their logs lean, or for heavy tails on both.
_ON_LOGS = {
    "high": ("lognormal", "loglogistic"),
    "low": ("weibull", "gamma"),
    "heavy": ("loglogistic",),
    "light": ("lognormal", "weibull"),
}


def as_code(fit: Estimate, name: str) -> str:
    """A variable as a formula takes it."""
    return name if name in fit.spec.recipe.factors else column_code(name)


def proviso(fit: Estimate) -> str:
    """What must change before a family can be fitted, to end a sentence."""
    if fit.effects:
        return ", with the absorbed effects as C(...) terms"
    if fit.mixed is not None and (groups := fit.data.roles.groups):
        own = "the random effects" if fit.data.roles.random else "repeated="
        return f', with cluster="{groups[0]}" in place of {own}'
    if fit.distribution is None and fit.squares is None:
        return ", without loss="
    return ", without penalty=" if fit.shrinkage and fit.shrinkage.is_custom else ""


def for_outcome(fit: Estimate, outcome: OutcomeValues) -> tuple[str, str]:
    """For a continuous model of a discrete outcome: what that is, and the call. Or two blanks."""
    if fit.spec.recipe.form or (fit.distribution and fit.distribution.family.is_discrete):
        return "", ""
    values, (low, high) = outcome.values, outcome.distinct[[0, -1]]
    if outcome.is_binary:
        top = np.format_float_positional(high, trim="-")
        recoded = f" on I({outcome.response.name} == {top})" * bool((low, high) != (0, 1))
        remedy = f'For chances and odds ratios, use family="binomial"{recoded}{proviso(fit)}.'
        return "The outcome takes only two values.", remedy
    # A rating from 1 is no count, and a count's upper tail tapers.
    starts_low = low == 0 or (0 < low <= _LOW_COUNT and not outcome.is_rating)
    if not (starts_low and (outcome.distinct % 1 == 0).all()) or outcome.has_ceiling:
        return "", ""
    if not np.mean((values - values.mean()) ** 3) > _SKEWED * values.std() ** 3:
        return "", ""
    remedy = f'If it is a count, use family="poisson"{proviso(fit)}, which gives rate ratios.'
    return "The outcome is in whole numbers, with a long upper tail.", remedy


def for_pile(fit: Estimate, limits: dict[str, str]) -> str:
    """`limits` holds the piled values as code, under "left" or "right"."""
    recipe, given = fit.spec.recipe, ", ".join(f"{side}={at}" for side, at in limits.items())
    if recipe.form is None:
        call = f"censored({recipe.response.name}, {given})"
        return f"If a limit hides values, use {call} as the outcome{proviso(fit)}."
    if recipe.form.kind == "censored":
        return f"If a limit hides values, give {given} in censored(...)."
    if recipe.form.kind == "Surv" and "left" not in limits:
        return f"If follow-up ended at {limits['right']}, give those rows an event of 0 in Surv()."
    return "If a limit hides values, give those rows an open end in interval(lower, upper)."


def for_spread(fit: Estimate, name: str | None) -> str:
    """`name` is the variable that the spread follows, if it is one."""
    has_sigma = fit.distribution.family.sigma if fit.distribution else fit.is_linear or fit.mixed
    if fit.effects or not has_sigma:
        return ""
    if name is None:
        return "To model the spread, give the predictors that it follows in variance=."
    code = as_code(fit, name).replace('"', "'")
    if VARIANCE in fit.data.parts:
        return f"Add {code} to variance=, or let it bend there."
    return f'To model the spread, use variance="~ {code}".'


def for_counts(rows: FamilyRows, has_zeros: bool) -> dict[str, str]:
    is_count, name = rows.y.ndim == 1 and not rows.obstacle, rows.fit.spec.recipe.response.name
    is_wide = is_count and not rows.parameters and rows.dispersion > 1
    zeros = f'To study the zeros on their own, fit I({name} > 0) with family="binomial".'
    return {
        "se": 'Use se="jackknife", which allows for it.' * (not rows.fit.covariance.is_robust),
        "family": 'To model the extra spread, use family="negative_binomial".' * is_wide,
        "zeros": zeros * (is_count and has_zeros),
    }


def for_shape(rows: FamilyRows, lean: float, weight: float) -> str:
    """`lean` is positive for a long upper tail, and `weight` for two heavy ones."""
    family = rows.family
    kind = ("high" if lean > 0 else "low") if lean else "heavy" if weight > 0 else "light"
    names: tuple[str, ...] = ("student",) if kind != "light" else ()
    if family.link == "log" or (kind == "high" and family.observed(rows.y).min() > 0):
        names = _ON_LOGS[kind]
    elif lean:
        names = ()
    if rows.fit.data.parts or rows.distribution.has_precisions:  # these need a σ to act on
        names = tuple(name for name in names if FAMILIES[name]().sigma)
    names = tuple(name for name in names if name != family.name)
    if not names:
        return "Look for a predictor that is missing, and do not rely on predictions in the tails."
    calls = " or ".join(f'family="{name}"' for name in names)
    return f"Try {calls}, and keep the fit with the lowest aic."
