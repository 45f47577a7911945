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
from formulareg.design.sample import Sample
from formulareg.errors import NotAvailableError
from formulareg.estimate import Fit, parameter_count
from formulareg.inference import coefficients, statistics, wald
from formulareg.inference.projection import Projection

_OUTSIDE = 1e-7  # the share of its length that a column may keep, and still lie in a space
_CRITERIA: dict[str, Callable[[Fit], float]] = {
    "nobs": lambda fit: fit.problem.nobs,
    "df": lambda fit: parameter_count(fit.problem, fit.solution),
    "df_resid": lambda fit: fit.df_resid,
    "llf": statistics.llf,
    "aic": statistics.aic,
    "bic": statistics.bic,
    "rsquared": statistics.rsquared,
    "rsquared_adj": statistics.rsquared_adj,
}
_TESTS = ("smaller", "larger", "df", "df_denom", "F", "p", "lr", "lr_p", "note")


def table(fits: Sequence[Fit], names: Sequence[str]) -> pd.DataFrame:
    """By coefficient, under each fit's name: `estimate`, `se` and `p`."""
    parts = [coefficients.table(fit).reindex(columns=["estimate", "se", "p"]) for fit in fits]
    return pd.concat(parts, axis=1, keys=names, sort=False)


def criteria(fits: Sequence[Fit], names: Sequence[str]) -> pd.DataFrame:
    """A row for each fit, with NaN for what it does not have."""

    def value(criterion: Callable[[Fit], float], fit: Fit) -> float:
        try:
            return criterion(fit)
        except NotAvailableError:
            return math.nan

    return pd.DataFrame(
        {key: [value(c, fit) for fit in fits] for key, c in _CRITERIA.items()}, names
    )


def tests(fits: Sequence[Fit], names: Sequence[str], orders: Sequence[Ints]) -> pd.DataFrame:
    """A row for each fit after the first, which it tests against the fit before."""
    rows = []
    for pair in pairwise(range(len(fits))):
        small, large = sorted(pair, key=lambda i: -fits[i].df_resid)
        order = np.empty_like(orders[small])
        order[orders[large]] = orders[small]
        found = _test(fits[small], fits[large], order)
        rows.append({"smaller": names[small], "larger": names[large], **found})
    return pd.DataFrame(rows, list(names[1:]), _TESTS)


def _test(small: Fit, large: Fit, order: Ints) -> dict[str, Any]:
    """`order` puts the smaller fit's rows in the larger's order."""
    if small.options.is_penalised or large.options.is_penalised:
        return {"note": "a penalty biases the estimates, so there is no valid test"}
    if small.options.loss != large.options.loss:
        return {"note": "the losses differ, so neither fit is a special case of the other"}
    space, df = Projection(large.problem), int(small.df_resid - large.df_resid)
    if not _is_nested(small, space, order):
        return {"note": "not nested, so there is no test; see AIC and BIC"}
    if not df:
        return {"df": 0, "note": "the same model in other terms, so there is nothing to test"}
    if not (large.df_resid and large.solution.rss):
        return {"df": df, "note": "the larger fit is exact, so there is no noise to test against"}

    found: dict[str, Any] = {"df": df}
    gain, notes = (small.residuals[order] - large.residuals) * space.root_weights, []
    errors = large.covariance
    if large.options.se == "classical":
        test = wald.Wald.of(float(gain @ gain) / errors.scale, df, errors.df)
    elif set(small.options.roles.absorb) != set(large.options.roles.absorb):
        test = wald.Wald.of(math.nan, df, errors.df)
        notes.append(f"no F: {errors.description} errors do not cover the absorbed effects")
    else:
        test = _wald_test(small, large, space, order, gain)
        notes.append(
            f"no F: {errors.description} errors cannot support {df} constraints"
            if math.isnan(test.fvalue)
            else f"F is a Wald test with {errors.description} errors"
        )
    found |= {"df_denom": test.df_denom, "F": test.fvalue, "p": test.pvalue}
    is_plain = large.options.se in ("classical", "kernel") and statistics.has_likelihood(large)
    if is_plain and large.options.se == small.options.se:
        ratio = max(2 * (statistics.llf(large) - statistics.llf(small)), 0.0)
        found |= {"lr": ratio, "lr_p": float(special.chdtrc(df, ratio))}
        if large.options.loss == "absolute":
            notes.append("the likelihood ratio assumes Laplace errors")
    else:
        if large.options.se == "classical":
            notes.append("F uses the larger fit's classical errors")
        notes.append("no likelihood ratio, which needs independent errors of one known form")
    return found | {"note": "; ".join(notes)}


def _is_nested(small: Fit, space: Projection, order: Ints) -> bool:
    """A space holds another if it holds a random member of it."""
    matrix, sample = small.problem.whole()
    random, root = np.random.default_rng(0), small.problem.summary.fit.root
    members = [matrix.times(root @ random.normal(size=root.shape[1])) for _ in range(2)]
    for codes in effect_codes(small.problem.dataset, sample):
        members.append(random.normal(size=int(codes.max()) + 1)[codes])
    columns = [member[order] for member in members]
    if sample.offset is not None or space.sample.offset is not None:
        columns.append(_offset(sample)[order] - _offset(space.sample))
    probes = np.array(columns) * space.root_weights
    return bool((row_norms(space.unexplained(probes)) <= _OUTSIDE * row_norms(probes)).all())


def _offset(sample: Sample) -> Floats:
    return np.zeros(sample.count) if sample.offset is None else sample.used(sample.offset)


def _wald_test(small: Fit, large: Fit, space: Projection, order: Ints, gain: Floats) -> wald.Wald:
    """That the larger fit has no part outside the smaller's space, under its own covariance."""
    shared = small.problem.whole()[0].dense("compare()", small.problem.summary.fit.root)
    inside = space.coordinates(shared[order].T * space.root_weights)
    outside = np.linalg.svd(inside)[2][len(inside) :]
    whitened = outside @ large.problem.summary.fit.factor @ large.solution.root
    left, sizes, directions = np.linalg.svd(whitened, full_matrices=False)
    distances = outside @ space.coordinates(gain[None])[0] @ left / sizes
    return wald.test(large.covariance, directions, distances)
