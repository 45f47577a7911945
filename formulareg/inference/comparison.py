"""Several fits of the same rows: their coefficients, criteria, and tests between nested pairs."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import VARIANCE, linear_predictor
from formulareg.families import Family, Gaussian
from formulareg.inference import coefficients, likelihood_ratio, statistics, wald
from formulareg.inference.mixed_comparison import is_reml, is_variance_by_visit, variances_at_zero
from formulareg.inference.projection import Projection, is_nested

_CRITERIA: dict[str, Callable[[Estimate], float]] = {
    "nobs": lambda fit: fit.data.nobs,
    "df": lambda fit: fit.coefficient_count,
    "df_resid": lambda fit: fit.df_resid,
    "llf": lambda fit: fit.require_llf("llf"),
    "aic": statistics.aic,
    "bic": statistics.bic,
    "rsquared": statistics.rsquared,
    "rsquared_adj": statistics.rsquared_adj,
}
_NO_RATIO = "no likelihood ratio, which needs independent errors of one known form"
_NOT_NESTED = "not nested, so there is no test; see AIC and BIC"
_BY_REML = "the likelihoods are REML's"
_REFITTED = "the likelihoods are from refits by maximum likelihood"
_TESTS = ("smaller", "larger", "df", "df_denom", "F", "p", "lr", "lr_p", "note")


def table(fits: Sequence[Estimate], names: Sequence[str]) -> pd.DataFrame:
    """By coefficient, under each fit's name: `estimate`, `se` and `p`."""
    parts = [coefficients.table(fit).reindex(columns=["estimate", "se", "p"]) for fit in fits]
    return pd.concat(parts, axis=1, keys=names, sort=False)


def criteria(fits: Sequence[Estimate], names: Sequence[str]) -> pd.DataFrame:
    """A row for each fit, with NaN for what it does not have."""

    def value(criterion: Callable[[Estimate], float], fit: Estimate) -> float:
        try:
            return criterion(fit)
        except NotAvailableError:
            return math.nan

    return pd.DataFrame(
        {key: [value(c, fit) for fit in fits] for key, c in _CRITERIA.items()}, names
    )


def tests(
    fits: Sequence[Estimate],
    judged: Sequence[Estimate],
    names: Sequence[str],
    orders: Sequence[Ints],
) -> pd.DataFrame:
    """A row for each fit after the first, which it tests against the fit before.

    The likelihoods are those of `judged`, in which a REML fit may have been refitted.
    """
    rows, llfs = [], np.array([fit.llf for fit in judged], float)
    for pair in pairwise(range(len(fits))):
        small, large = sorted(pair, key=lambda i: fits[i].parameter_count)
        order = np.empty_like(orders[small])
        order[orders[large]] = orders[small]
        ratio = 2 * np.maximum(llfs[large] - llfs[small], 0.0)
        found = _test(fits[small], fits[large], order, float(ratio))
        if is_reml(fits[small]) or is_reml(fits[large]):
            basis = _BY_REML if is_reml(judged[large]) else _REFITTED
            found["note"] = _joined(found["note"], basis)
        rows.append({"smaller": names[small], "larger": names[large], **found})
    return pd.DataFrame(rows, list(names[1:]), _TESTS)


def _test(small: Estimate, large: Estimate, order: Ints, ratio: float) -> dict[str, Any]:
    """`order` puts the smaller fit's rows in the larger's order."""
    if small.is_penalised or large.is_penalised:
        return {"note": "a penalty biases the estimates, so there is no valid test"}
    if small.stages or large.stages:
        return {"note": "instruments leave no sums of squares to compare: use test() in one fit"}
    if small.require_refits("compare()").loss != large.require_refits("compare()").loss:
        return {"note": "the losses differ, so neither fit is a special case of the other"}
    first, second = _family(small), _family(large)
    if reason := unlike([small, large]):
        return {"note": f"{reason}, so not even AIC compares them"}
    space, df = Projection(large.data), round(large.parameter_count - small.parameter_count)
    nesting = second.contains(first)
    if not (
        nesting and is_nested(small.data, space, order) and _has_variance_of(small, large, order)
    ):
        return {"note": _NOT_NESTED}
    zeros = variances_at_zero(small, large, order)
    if not df and (zeros is None) != (variances_at_zero(large, small, np.argsort(order)) is None):
        # A random intercept is an exchangeable covariance whose ρ cannot be negative.
        return {"df": 0, "note": "one covariance only has a wider range, so there is no test"}
    if zeros is None:
        return {"note": _NOT_NESTED}
    if not df:
        return {"df": 0, "note": "the same model in other terms, so there is nothing to test"}
    if large.is_exact or not large.df_resid:
        return {"df": df, "note": "the larger fit is exact, so there is no noise to test against"}
    if df > round(large.coefficient_count - small.coefficient_count):
        return {"df": df, **_of_distributions(large, ratio, df, zeros + (nesting == "boundary"))}
    return {"df": df, **_of_coefficients(small, large, space, order, df, ratio)}


def unlike(fits: Sequence[Estimate]) -> str:
    """Why the fits' likelihoods cannot be compared, or nothing if they can."""
    if len({_family(fit).is_discrete for fit in fits}) > 1:
        return "only one family is of whole numbers"
    if len({fit.off_median for fit in fits}) > 1:
        return "the fits describe different parts of the outcome's distribution"
    is_mixed = len({(fit.distribution or fit.data).has_precisions for fit in fits}) > 1
    return "the weights divide σ² in only one fit" * is_mixed


def _family(fit: Estimate) -> Family:
    return fit.distribution.family if fit.distribution else Gaussian()


def _of_distributions(large: Estimate, ratio: float, df: int, edges: int) -> dict[str, Any]:
    """The larger fit has a further parameter, such as a variance for each group.

    `edges` of them are at the end of their range in the smaller fit. An even mixture of two χ²
    laws is right for one, and an upper bound for more.
    """
    if large.llf is None or large.data.roles.cluster or large.covariance.lags is not None:
        return {"note": _NO_RATIO}
    p = float(special.chdtrc(df, ratio))
    if not edges:
        shape = "normal errors" if large.mixed else "the family's shape"
        return {"lr": ratio, "lr_p": p, "note": f"the likelihood ratio assumes {shape}"}
    fewer = float(special.chdtrc(df - 1, ratio)) if df > 1 else 0.0
    note = "the smaller fit is at the edge of the larger's range, which the p-value allows for"
    note += ", erring on the large side" * (edges > 1)
    return {"lr": ratio, "lr_p": (p + fewer) / 2 if ratio >= 1e-5 else 1.0, "note": note}


def _of_coefficients(
    small: Estimate, large: Estimate, space: Projection, order: Ints, df: int, ratio: float
) -> dict[str, Any]:
    errors, note, directions = large.covariance, "", np.empty((0, 0))
    if any(fit.distribution or fit.mixed for fit in (small, large)):
        gain = _linear_predictor(large) - _linear_predictor(small)[order]
    else:  # residuals keep more digits
        gain = small.residuals[order] - large.residuals
    gain, test = gain * space.root_weights, wald.Wald.of(math.nan, df, errors.df)
    if large.squares is not None and not errors.is_robust:
        test = wald.Wald.of(float(gain @ gain) / errors.scale, df, errors.df)
        note = "F uses the larger fit's classical errors" * small.covariance.is_robust
    elif set(small.data.roles.absorb) != set(large.data.roles.absorb):
        note = f"no F: {errors.description} errors do not cover the absorbed effects"
    elif large.coefficients.unbounded.size:
        note = "no F: some coefficients have no finite estimate"
    else:
        directions, distances = _outside(small, large, space, order, gain)
        test = wald.test(errors, directions, distances)
        note = "F is a Wald test" + f" with {errors.description} errors" * errors.is_robust
        if math.isnan(test.fvalue):
            note = f"no F: {errors.description} errors cannot support {df} constraints"
        elif large.mixed is not None:
            note = f"F is {errors.df_name} test in the larger fit"
    found = _by_likelihood(small, large, ratio, df, directions)
    found["note"] = _joined(note, found["note"])
    return found | {"df_denom": test.df_denom, "F": test.fvalue, "p": test.pvalue}


def _by_likelihood(
    small: Estimate, large: Estimate, ratio: float, df: int, directions: Floats
) -> dict[str, Any]:
    errors, statistic, note = large.covariance, ratio, ""
    is_plain = errors.is_model_based and errors.kind == small.covariance.kind
    is_plain &= not large.off_median  # there the ratio is far from χ², even under a bell curve
    if math.isnan(ratio) or not (is_plain or large.distribution or large.mixed):
        return {"note": _NO_RATIO}
    if small.scale and large.scale:
        # The ratio is χ² only if the noise is Laplace. The fall in loss has a law for any noise.
        statistic = 2 * large.data.nobs * max(small.scale - large.scale, 0.0)
        note = "the likelihood ratio's p-value allows for the density at the median"
    elif errors.is_robust:
        note = "the likelihood ratio's p-value allows for those errors"
    p = likelihood_ratio.test(large, statistic, df, directions).pvalue
    return {"lr": ratio, "lr_p": p, "note": note}


def _joined(*notes: str) -> str:
    return "; ".join(filter(None, notes))


def _linear_predictor(fit: Estimate) -> Floats:
    """Without the groups' effects."""
    if not (fit.distribution or fit.mixed):
        return fit.fitted_values
    return linear_predictor(fit.coefficients.line, *fit.data.whole())


def _has_variance_of(small: Estimate, large: Estimate, order: Ints) -> bool:
    """Whether the larger fit's formula for σ can give whatever the smaller's does."""
    inner, outer = (fit.data.parts.get(VARIANCE) for fit in (small, large))
    if is_variance_by_visit(small, large, order):
        return outer is None or not outer.spec.recipe.offsets
    if inner is not None and outer is not None:
        return is_nested(inner, Projection(outer), order)
    only = inner or outer
    if only is None:
        return True
    is_constant = only.has_constant and not only.spec.recipe.offsets
    return is_constant and (only is outer or len(only.qr.factor) == 1)


def _outside(
    small: Estimate, large: Estimate, space: Projection, order: Ints, gain: Floats
) -> tuple[Floats, Floats]:
    """The larger fit's whitened directions outside the smaller's space, and its part in each."""
    shared = small.data.whole()[0].dense("compare()", small.data.qr.root)
    inside = space.coordinates(shared[order].T * space.root_weights)
    outside = np.linalg.svd(inside)[2][len(inside) :]
    whitened = outside @ large.data.qr.factor @ large.coefficients.working_root
    left, sizes, directions = np.linalg.svd(whitened, full_matrices=False)
    return directions, outside @ space.coordinates(gain[None])[0] @ left / sizes
