"""Coefficients on a log scale as ratios: of odds, rates, times or hazards."""

import numpy as np
import pandas as pd

from formulareg.errors import NotAvailableError, check_choice
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import Distribution
from formulareg.inference import coefficients, linear
from formulareg.inference.differences import Differences
from formulareg.inference.linear import Linearised


def name_of(fit: Estimate) -> str:
    """What the exponential of a coefficient is, or nothing if that has no meaning."""
    if fit.distribution is None or _moves_with_sigma(fit.distribution):
        return ""
    family = fit.distribution.family
    return family.ratio or {"log": "ratio of means", "logit": "odds ratio"}.get(
        str(family.link), ""
    )


def _moves_with_sigma(distribution: Distribution) -> bool:
    """Whether a formula for σ moves the mean too, which the coefficients then do not show."""
    if distribution.family.is_plain or not any(own.spec for own in distribution.parameters):
        return False
    trials = [np.array([-2.0, -1.0]) if p.spec else p.values[0] for p in distribution.parameters]
    try:
        return not np.isclose(*distribution.family.mean(np.zeros(2), **distribution.named(trials)))
    except NotAvailableError:
        return True


def has_hazard_ratios(fit: Estimate) -> bool:
    """With a σ that differs from row to row, hazards are not in proportion."""
    own = fit.distribution
    return bool(
        own and own.family.has_proportional_hazards and own.sigma and not own.has_precisions
    )


def require_hazard_ratios(fit: Estimate) -> None:
    if not has_hazard_ratios(fit):
        raise NotAvailableError(
            'hazard ratios need family="weibull" with one σ for all rows: no variance= or '
            "precision weights. Otherwise they change with time.",
            options=["family", "variance"],
        )


def log_hazards(fit: Estimate, logs: Linearised) -> Linearised:
    """From logs of time ratios. The error counts that of σ, whose parameter is log σ²."""
    assert fit.distribution is not None and fit.distribution.sigma is not None
    (own,), sigma = fit.distribution.parameters, fit.distribution.sigma
    whitened = np.outer(np.nan_to_num(logs.values) / 2, own.root[0]) - logs.whitened
    return Linearised(-logs.values / sigma, whitened / sigma, logs.is_known)


def table(fit: Estimate, kind: str | None = None, alpha: float = 0.05) -> pd.DataFrame:
    """Without the intercept, which is no ratio. A penalised fit has no limits or p-values."""
    check_choice("kind", kind, (None, "hazard"))
    if kind == "hazard":
        require_hazard_ratios(fit)
    if fit.distribution and fit.distribution.family.ratio and not name_of(fit):
        raise NotAvailableError(
            f"ratios() is not given for {fit.method.label} with variance=, since σ then moves the "
            "outcome too. See means(), or leave variance= out.",
            options=["variance"],
        )
    if not name_of(fit):
        raise NotAvailableError(
            f"ratios() needs coefficients on a log scale, which {fit.method.label} does not have. "
            "See contrasts()."
        )
    logs = coefficients.linearised(fit)
    found = Differences.of(fit, log_hazards(fit, logs) if kind == "hazard" else logs)
    df = np.where(fit.is_penalised, np.nan, found.df)
    lower, upper = np.exp(found.limits(linear.critical_t(df, alpha)))
    columns = {"estimate": np.exp(found.estimates), "lower": lower, "upper": upper}
    shown = pd.DataFrame(columns | {"p": linear.two_sided_p(found.t, df)}, fit.names)
    # The intercept, or the columns for every level that stand in for it.
    is_baseline = [set(own.factors) <= own.full for own in fit.spec.layout.subterms]
    return shown[~np.repeat(is_baseline, [*map(len, fit.spec.spans)])]
