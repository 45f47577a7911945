"""The parameters that are not coefficients, such as σ, with their errors and intervals."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from formulareg.arrays import Floats
from formulareg.estimate import Estimate
from formulareg.estimate.capabilities import MixedLikelihood
from formulareg.estimate.distribution import VARIANCE
from formulareg.families.links import LINKS, Link
from formulareg.inference import likelihood_ratio, linear, statistics
from formulareg.inference.components import components

_COLUMNS = ["estimate", "se", "lower", "upper"]


class _Reported(NamedTuple):
    name: str
    link: Link
    value: float  # on the link's scale
    whitened: Floats | None  # None if it has no finite estimate
    is_scalar: bool


def _reported(fit: Estimate) -> Iterator[_Reported]:
    for own in fit.distribution.parameters if fit.distribution else ():
        names, link, values, root = [own.name], LINKS[own.link], own.values, own.root
        if own.spec is not None:
            part, link = fit.data.parts[VARIANCE], LINKS["identity"]
            names = [f"log_sigma2:{name}" for name in own.spec.names]
            values, root = part.unshifted(values), part.unshifted(root)
        for name, value, row, is_lost in zip(names, values, root, own.is_lost):
            yield _Reported(name, link, value, None if is_lost else row, own.spec is None)


def table(fit: Estimate, alpha: float = 0.05) -> pd.DataFrame:
    """Wald's intervals are made on the scale of each parameter's link."""
    linear.check_alpha(alpha)
    if fit.imputations and not fit.distribution:
        return _pooled([table(own, alpha) for own in fit.imputations])
    rows = {own.name: _wald(fit, own, alpha) for own in _reported(fit)}
    if fit.mixed is not None:
        rows = {own.name: own.row(alpha) for own in components(fit.mixed, fit.data)}
    if fit.scale is not None:
        rows["scale"] = [fit.scale, math.nan, math.nan, math.nan]
    elif fit.squares is not None:
        rows["sigma"] = _of_least_squares(fit, alpha, "auto")
    elif fit.covariance.identification is not None:
        rows["sigma"] = [math.sqrt(statistics.sigma2(fit)), math.nan, math.nan, math.nan]
    return pd.DataFrame([*rows.values()], pd.Index([*rows], dtype=str), _COLUMNS, dtype=float)


def _pooled(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Averages with Rubin's errors. These are too skewed for his intervals."""
    every = pd.concat(tables).assign(within=lambda own: own.se**2).groupby(level=0, sort=False)
    variances = every.within.mean() + (1 + 1 / len(tables)) * every.estimate.var()
    found = pd.DataFrame({"estimate": every.estimate.mean(), "se": np.sqrt(variances)})
    return found.reindex(columns=_COLUMNS)


def _wald(fit: Estimate, own: _Reported, alpha: float) -> list[float]:
    if own.whitened is None:  # the limit that the estimate is heading for
        limit = own.link.inverse(math.copysign(math.inf, own.value)) if own.is_scalar else math.nan
        return [limit, math.nan, math.nan, math.nan]
    error = linear.errors_of(fit.covariance, own.whitened[None])[0]
    margin = error * linear.critical_t(linear.df_of(fit.covariance, own.whitened[None]), alpha)[0]
    margin = math.nan if fit.is_penalised else margin
    lower, upper = own.link.inverse(own.value + margin * np.array([-1, 1]))
    return [own.link.inverse(own.value), error * own.link.slope(own.value), lower, upper]


def _of_least_squares(fit: Estimate, alpha: float, method: str) -> list[float]:
    """The error and the interval rest on the bell curve, so they go only with classical errors."""
    sigma = math.sqrt(statistics.sigma2(fit))
    if fit.is_penalised or fit.covariance.is_robust or not fit.df_resid:
        return [sigma, math.nan, math.nan, math.nan]
    limits = np.sqrt(statistics.sigma2_interval(fit, alpha, method))
    return [sigma, sigma / math.sqrt(2 * fit.df_resid), *limits]


def profiles(fit: Estimate, alpha: float) -> pd.DataFrame:
    """Their profile-likelihood intervals."""
    rows = {"sigma": _of_least_squares(fit, alpha, "likelihood")[2:]} if fit.squares else {}
    for place, part in enumerate(components(fit.mixed, fit.data) if fit.mixed else ()):
        limits = cast(MixedLikelihood, fit.likelihood).limits(place, alpha)
        rows[part.name] = list(part.shown(np.array(limits)))
    for place, own in enumerate(_reported(fit), len(fit.spec.names)):
        ends = likelihood_ratio.profile(fit, place, own.value, own.whitened, alpha)
        rows[own.name] = list(own.link.inverse(np.array(ends)))
    return pd.DataFrame([*rows.values()], pd.Index([*rows], dtype=str), _COLUMNS[2:], dtype=float)
