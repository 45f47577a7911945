"""A family's fit in words: its method, what has no finite estimate, or why there is no fit."""

import numpy as np

from formulareg.arrays import Floats, norm
from formulareg.errors import ConvergenceError, listing, warn
from formulareg.estimate.distribution import VARIANCE
from formulareg.estimate.words import Method
from formulareg.estimators import words
from formulareg.estimators.likelihood.maximum import Maximum, NoMaximum
from formulareg.estimators.likelihood.setting import Setting
from formulareg.estimators.options import Options
from formulareg.families import Family, Gaussian
from formulareg.families.censored import Censored
from formulareg.numerics.solvers.base import Trace
from formulareg.numerics.solvers.newton import Newton

_FAR = 10.0  # on the scale of log σ²


def family_of(options: Options) -> Family:
    return options.family or Gaussian()


def label(options: Options) -> str:
    family = family_of(options)
    if family == Gaussian():
        return "variance="
    return (
        "a censored outcome with " * isinstance(family, Censored)
        + f"family={words.as_code(family.argument)}"
    )


def describe(setting: Setting, options: Options, tally: dict[str, float], best: Maximum) -> Method:
    family, data = setting.family, setting.data
    variance = f", with log σ² {options.variance}" * bool(options.variance)
    is_pseudo = data.weighting == "sampling" or family.objection(tally)
    how = "pseudo-likelihood" if is_pseudo else "maximum likelihood"
    counts = "; ".join(f"{name.lower()} {count:,.0f}" for name, count in tally.items())
    return words.method(
        options,
        data.spec,
        name=f"{family.title} ({how}){variance}",
        label=label(options),
        summed="−log-likelihood",
        per="/σ²" * (family.sigma is not None),
        regression=family.regression + variance,
        estimation=f"Estimation was by {'penalised ' * bool(options.ridge)}{how}.",
        facts=(("Outcomes", counts),) * bool(counts),
        cautions=(*_unbounded(setting, best), *filter(None, [family.objection(tally)])),
    )


def _unbounded(setting: Setting, best: Maximum) -> tuple[str, ...]:
    data, family, likelihood = setting.data, setting.family, setting.problem.likelihood
    found = []
    for own, span, lost in zip(likelihood.predictors, likelihood.spans, best.unbounded):
        if not lost.size:
            continue
        if own.form == "constant":
            is_upper = bool(best.point[span.start] > 0)
            text = f"The likelihood is highest as {own.name} {'rises' if is_upper else 'falls'}"
            found.append(f"{text} without end. {family.limit(own.name, is_upper)}".strip())
            continue
        part = data.parts[VARIANCE] if own.name else data
        is_lost = part.natural_directions(part.embed(own.basis @ lost)).any(axis=1)
        names = listing(np.array(part.spec.names)[is_lost].tolist(), 5, str)
        found.append(
            f"There is no finite estimate for {names}{' in log σ²' * bool(own.name)}: the "
            f"likelihood keeps rising without a maximum. {family.separation} The rest are "
            "estimated as if that limit were reached."
        )
        warn(found[-1], options=["ridge"])
    return tuple(found)


def out_of_iterations(newton: Newton, trace: Trace) -> ConvergenceError:
    return trace.failure(
        f"Newton's method did not converge in {newton.max_iter} iterations. Raise max_iter in "
        "solver=Newton(...)."
    )


def no_maximum(
    setting: Setting, failure: NoMaximum, start: Floats, newton: Newton, is_sigma_zero: bool
) -> ConvergenceError:
    likelihood, family, trace = setting.problem.likelihood, setting.family, failure.trace
    spans = {own.name: span for own, span in zip(likelihood.predictors, likelihood.spans)}
    if is_sigma_zero or (
        family.sigma and norm((failure.point - start)[spans[family.sigma]]) > _FAR
    ):
        groups = " Give each group of variance= several rows." * (VARIANCE in setting.data.parts)
        return trace.failure(
            "the likelihood has no finite maximum: it keeps rising as σ goes to zero or to "
            "infinity, as it does where the model can fit some rows exactly. Use fewer terms."
            f"{groups} {family.limit('sigma', False)}".strip()
        )
    if newton.max_iter < min(len(trace.rows), Newton().max_iter):
        return out_of_iterations(newton, trace)
    return trace.failure(
        "the likelihood has no finite maximum that can be found: it keeps rising as the estimates "
        f"grow. {family.separation}"
    )
