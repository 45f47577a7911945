"""Several fits of the same rows: their coefficients, criteria, and tests between nested pairs."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from formulareg.arrays import Floats, Ints, row_norms
from formulareg.design.absorbed import effect_codes
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import VARIANCE, linear_predictor
from formulareg.families import Family, Gaussian
from formulareg.inference import coefficients, likelihood_ratio, statistics, wald
from formulareg.inference.projection import Projection

_OUTSIDE = 1e-7  # the share of its length that a column may keep, and still lie in a space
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


def tests(fits: Sequence[Estimate], names: Sequence[str], orders: Sequence[Ints]) -> pd.DataFrame:
    """A row for each fit after the first, which it tests against the fit before."""
    rows = []
    for pair in pairwise(range(len(fits))):
        small, large = sorted(pair, key=lambda i: fits[i].parameter_count)
        order = np.empty_like(orders[small])
        order[orders[large]] = orders[small]
        found = _test(fits[small], fits[large], order)
        rows.append({"smaller": names[small], "larger": names[large], **found})
    return pd.DataFrame(rows, list(names[1:]), _TESTS)


def _test(small: Estimate, large: Estimate, order: Ints) -> dict[str, Any]:
    """`order` puts the smaller fit's rows in the larger's order."""
    if small.is_penalised or large.is_penalised:
        return {"note": "a penalty biases the estimates, so there is no valid test"}
    if small.require_refits("compare()").loss != large.require_refits("compare()").loss:
        return {"note": "the losses differ, so neither fit is a special case of the other"}
    first, second = _family(small), _family(large)
    if first.is_discrete != second.is_discrete:
        return {"note": "only one family is of whole numbers, so not even AIC compares them"}
    if len({(fit.distribution or fit.data).has_precisions for fit in (small, large)}) > 1:
        return {"note": "the weights divide σ² in only one fit, so not even AIC compares them"}
    space, df = Projection(large.data), round(large.parameter_count - small.parameter_count)
    nesting = second.contains(first)
    if not (
        nesting and _is_nested(small.data, space, order) and _has_variance_of(small, large, order)
    ):
        return {"note": "not nested, so there is no test; see AIC and BIC"}
    if not df:
        return {"df": 0, "note": "the same model in other terms, so there is nothing to test"}
    if large.is_exact or not large.df_resid:
        return {"df": df, "note": "the larger fit is exact, so there is no noise to test against"}
    if df > round(large.coefficient_count - small.coefficient_count):
        return {"df": df, **_of_distributions(small, large, df, nesting == "boundary")}
    return {"df": df, **_of_coefficients(small, large, space, order, df)}


def _family(fit: Estimate) -> Family:
    return fit.distribution.family if fit.distribution else Gaussian()


def _ratio(small: Estimate, large: Estimate) -> float:
    is_known = large.llf is not None and small.llf is not None
    return max(2 * (large.llf - small.llf), 0.0) if is_known else math.nan  # type: ignore[operator]


def _of_distributions(
    small: Estimate, large: Estimate, df: int, at_boundary: bool
) -> dict[str, Any]:
    """The larger fit has a further parameter, such as a variance for each group."""
    if large.llf is None or large.data.roles.cluster or large.covariance.lags is not None:
        return {"note": _NO_RATIO}
    ratio = _ratio(small, large)
    p = float(special.chdtrc(df, ratio))
    if not at_boundary:
        return {"lr": ratio, "lr_p": p, "note": "the likelihood ratio assumes the family's shape"}
    fewer = float(special.chdtrc(df - 1, ratio)) if df > 1 else 0.0
    note = "the smaller fit is at the edge of the larger's range, which the p-value allows for"
    return {"lr": ratio, "lr_p": (p + fewer) / 2 if ratio >= 1e-5 else 1.0, "note": note}


def _of_coefficients(
    small: Estimate, large: Estimate, space: Projection, order: Ints, df: int
) -> dict[str, Any]:
    errors, notes, directions = large.covariance, [], np.empty((0, 0))
    if small.distribution or large.distribution:
        gain = _linear_predictor(large) - _linear_predictor(small)[order]
    else:  # residuals keep more digits
        gain = small.residuals[order] - large.residuals
    gain = gain * space.root_weights
    if large.squares is not None and not errors.is_robust:
        test = wald.Wald.of(float(gain @ gain) / errors.scale, df, errors.df)
    elif set(small.data.roles.absorb) != set(large.data.roles.absorb):
        test = wald.Wald.of(math.nan, df, errors.df)
        notes.append(f"no F: {errors.description} errors do not cover the absorbed effects")
    elif large.coefficients.unbounded.size:
        test = wald.Wald.of(math.nan, df, errors.df)
        notes.append("no F: some coefficients have no finite estimate")
    else:
        directions, distances = _outside(small, large, space, order, gain)
        test = wald.test(errors, directions, distances)
        notes.append(
            f"no F: {errors.description} errors cannot support {df} constraints"
            if math.isnan(test.fvalue)
            else "F is a Wald test" + f" with {errors.description} errors" * errors.is_robust
        )
    found = {"df_denom": test.df_denom, "F": test.fvalue, "p": test.pvalue}
    ratio = _ratio(small, large)
    is_plain = errors.kind in ("classical", "kernel") and errors.kind == small.covariance.kind
    if large.distribution is not None and not math.isnan(ratio):
        found |= {"lr": ratio, "lr_p": likelihood_ratio.test(large, ratio, df, directions).pvalue}
        notes += ["the likelihood ratio's p-value allows for those errors"] * errors.is_robust
    elif is_plain and not math.isnan(ratio):
        found |= {"lr": ratio, "lr_p": float(special.chdtrc(df, ratio))}
        notes += ["the likelihood ratio assumes Laplace errors"] * (large.quantile is not None)
    else:
        notes += ["F uses the larger fit's classical errors"] * (errors.kind == "classical")
        notes.append(_NO_RATIO)
    return found | {"note": "; ".join(notes)}


def _linear_predictor(fit: Estimate) -> Floats:
    if fit.distribution is None:
        return fit.fitted_values
    return linear_predictor(fit.coefficients.line, *fit.data.whole())


def _is_nested(small: ModelData, space: Projection, order: Ints) -> bool:
    """A space holds another if it holds a random member of it."""
    matrix, sample = small.whole()
    random, root = np.random.default_rng(0), small.qr.root
    members = [matrix.times(root @ random.normal(size=root.shape[1])) for _ in range(2)]
    for codes in effect_codes(small.dataset, sample):
        members.append(random.normal(size=int(codes.max()) + 1)[codes])
    columns = [member[order] for member in members]
    if sample.offset is not None or space.sample.offset is not None:
        columns.append(_offset(sample)[order] - _offset(space.sample))
    probes = np.array(columns) * space.root_weights
    return bool((row_norms(space.unexplained(probes)) <= _OUTSIDE * row_norms(probes)).all())


def _has_variance_of(small: Estimate, large: Estimate, order: Ints) -> bool:
    """Whether the larger fit's formula for σ can give whatever the smaller's does."""
    inner, outer = (fit.data.parts.get(VARIANCE) for fit in (small, large))
    if inner is not None and outer is not None:
        return _is_nested(inner, Projection(outer), order)
    only = inner or outer
    if only is None:
        return True
    is_constant = only.has_constant and not only.spec.recipe.offsets
    return is_constant and (only is outer or len(only.qr.factor) == 1)


def _offset(sample: Sample) -> Floats:
    return np.zeros(sample.count) if sample.offset is None else sample.used(sample.offset)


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
