"""A mixed fit in words: its method, an optimum on the boundary, or why there is no fit."""

from collections.abc import Iterator

import numpy as np

from formulareg.errors import ConvergenceError, listing
from formulareg.estimate.mixed import Grouping, Mixed
from formulareg.estimate.words import Method
from formulareg.estimators import words
from formulareg.estimators.likelihood.account import out_of_iterations
from formulareg.estimators.mixed.optimum import Optimum
from formulareg.estimators.mixed.setting import MixedSetting
from formulareg.estimators.options import Options
from formulareg.numerics.solvers.base import Trace
from formulareg.numerics.solvers.newton import Newton

_STRUCTURES = {"unstructured": "unstructured", "ar1": "AR(1)", "exchangeable": "exchangeable"}
_FEW_GROUPS = 5
_NO_RESIDUAL = 1e-6  # as a share of the groups' variance


def describe(options: Options, setting: MixedSetting, mixed: Mixed) -> Method:
    roles, facts = setting.data.roles, []
    how = "restricted maximum likelihood (REML)" if mixed.is_reml else "maximum likelihood"
    kind = "linear mixed model" if roles.random else "generalised least squares"
    details = [f"log σ² {options.variance}"] * bool(options.variance)
    if sizes := [f"{own.name} ({len(own.counts):,})" for own in mixed.groupings]:
        facts.append(("Groups", ", ".join(sizes)))
    if (repeated := roles.repeated) and (visits := mixed.visits):
        kind = "mixed model for repeated measures"
        details.insert(0, f"an {_STRUCTURES[repeated.structure]} covariance")
        units = f"{visits.units:,} units ({repeated.unit})"
        times = f"{len(visits.labels):,} visits ({repeated.time})"
        facts.append(("Repeated", f"{units}, each seen at up to {times}"))
    detail = f", with {' and '.join(details)}" * bool(details)
    return words.method(
        options,
        setting.data.spec,
        name=f"{kind.capitalize()} ({'REML' if mixed.is_reml else how}){detail}",
        label=words.mixed_label(options),
        summed="−restricted log-likelihood" if mixed.is_reml else "−log-likelihood",
        regression=kind if roles.groups else f"{kind} regression{detail}",
        estimation=f"Estimation was by {how}.",
        facts=tuple(facts),
        cautions=tuple(_cautions(setting, mixed)),
    )


def _cautions(setting: MixedSetting, mixed: Mixed) -> Iterator[str]:
    for own in mixed.groupings:
        if own.rank < len(own.names):
            yield _on_boundary(own)
        if len(own.counts) < _FEW_GROUPS:
            yield (
                f"{own.name} has only {len(own.counts)} groups, so its variance is poorly known, "
                "and so is any comparison between whole groups."
            )
    if mixed.sigma2.value < _NO_RESIDUAL * sum(own.variance.value for own in mixed.groupings):
        yield "The residual variance is next to zero: the random effects account for the rest."
    repeated, visits = setting.data.roles.repeated, mixed.visits
    if repeated and visits and repeated.structure == "ar1" and visits.labels.dtype.kind in "iuf":
        gaps = np.diff(visits.labels.astype(float))
        if not np.allclose(gaps, gaps[0]):
            yield (
                f"The values of {repeated.time} are unevenly spaced. AR(1) counts visits, so ρ is "
                "the correlation from one to the next, however long that is."
            )


def _on_boundary(own: Grouping) -> str:
    covariance = own.covariance.value
    variances = covariance.diagonal()
    if zero := [name for name, variance in zip(own.names, variances) if not variance]:
        which = f" in {listing(zero, 5, str)}" * (own.names != ["Intercept"])
        return (
            f"The variance between the groups of {own.name}{which} is estimated as zero: they "
            "differ no more than chance would make them. That is the best fit, and not a failure. "
            "other_params shows how large the variance could still be."
        )
    cause = "some mixture of them does not vary"
    if len(variances) == 2:
        cause = f"their correlation is {'+' if covariance[0, 1] > 0 else '−'}1"
    return (
        f"The random effects of {own.name} are on the boundary: {cause}. That is the best fit, and "
        "not a failure, but the data cannot tell these effects apart. Fewer of them may serve."
    )


def no_maximum(setting: MixedSetting, trace: Trace, newton: Newton) -> ConvergenceError:
    if newton.max_iter < Newton().max_iter:
        return out_of_iterations(newton, trace)
    remedies = [
        "use fewer random effects, and check that the outcome varies within groups"
        * bool(setting.groups),
        "use a simpler structure, and leave out a visit that is fitted exactly, such as a "
        "baseline's change from itself" * bool(setting.table),
        "give each group of variance= several different outcomes" * bool(setting.log_variance),
    ]
    return trace.failure(
        "the likelihood has no finite maximum: it keeps rising as some variance of the errors "
        "goes to zero, as it does where the model can fit some rows exactly. To mend that, "
        f"{', or '.join(filter(None, remedies))}."
    )


def undetermined(best: Optimum, trace: Trace) -> ConvergenceError:
    """Names the parts of the covariance along which the likelihood is level."""
    shares = np.abs(best.curvature.flat).max(axis=1, initial=0)
    is_level, setting = shares >= 1e-2 * shares.max(), best.setting
    spans = {"repeated=": best.chart.of_visits, "variance=": best.chart.of_logs}
    for own, (_, span) in zip(setting.groups, best.chart.factors):
        spans[f"the random effects of {own.name}"] = span
    parts = " and ".join(name for name, span in spans.items() if is_level[span].any())
    return trace.failure(
        f"the data cannot tell apart the variances in {parts}: different values fit equally well. "
        "One part repeats another, or too few rows bear on it. Simplify it, or leave one out."
    )
