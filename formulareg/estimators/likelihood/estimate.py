"""From a family and data to an `Estimate`: climb to the maximum, and verify it."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import null_space

from formulareg.arrays import Floats
from formulareg.design.model_data import ModelData
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import VARIANCE, Distribution, Parameter
from formulareg.estimate.parameters import Coefficients, Covariance, df_for_bias
from formulareg.estimate.scores import Scores
from formulareg.estimate.tally import tally_outcomes
from formulareg.estimate.words import Verification
from formulareg.estimators.likelihood.account import describe, family_of, no_maximum
from formulareg.estimators.likelihood.maximum import Maximum, NoMaximum, maximise
from formulareg.estimators.likelihood.peaks import highest
from formulareg.estimators.likelihood.rows import RowLikelihood
from formulareg.estimators.likelihood.setting import Profile, Setting
from formulareg.estimators.likelihood.start import Pilot, cold_start, least_squares, warmed
from formulareg.estimators.options import Options
from formulareg.estimators.ridge import shrinkage, working_scales
from formulareg.families import Family, is_built_in
from formulareg.families.censored import Censored
from formulareg.families.integrated import Integrated
from formulareg.families.own import check_smooth
from formulareg.numerics.residuals import Line
from formulareg.numerics.solvers.climb import NEAR, Curvature
from formulareg.numerics.solvers.newton import Newton

_ZERO_SIGMA = 1e-13  # as a share of eta, where only rounding is left


def setting_of(data: ModelData, options: Options, strength: float) -> Setting:
    penalty = strength**0.5 * working_scales(data, options.ridge) if strength else None
    return Setting(data, family_of(options), penalty)


def fit(data: ModelData, options: Options, strength: float) -> Estimate:
    setting = setting_of(data, options, strength)
    problem, family = setting.problem, setting.family
    tally, likelihood = tally_outcomes(data, family), problem.likelihood
    pilot = Pilot.of(data, likelihood)
    start = cold = cold_start(data, problem, pilot)
    if data.matrix is None or pilot.share < 1:
        start = warmed(problem, cold, pilot)
    else:
        problem = problem.on(pilot.blocks)
    if not isinstance(newton := options.chosen_solver, Newton):
        # The last step takes no pass, and with many rows the information hardly changes over it.
        newton = Newton(tolerance=min(max(1e-9 * data.rows, 1e-7), NEAR))
    try:
        best = highest(data, problem, pilot, maximise(problem, start, newton), newton)
        is_lost = best.unbounded[0].shape[1] == likelihood.spans[0].stop
        if is_lost or _is_sigma_zero(pilot, best.point):
            raise NoMaximum(best.trace, best.point)
    except NoMaximum as failure:
        if not is_built_in(family) and np.isfinite(failure.trace.rows[-1][0]):
            check_smooth(family, *pilot.arguments(failure.point))
        is_sigma_zero = _is_sigma_zero(pilot, failure.point)
        raise no_maximum(setting, failure, cold, newton, is_sigma_zero) from None
    if not is_built_in(family):
        family = _completed(data, likelihood, best.point)
    span, eta = likelihood.spans[0], likelihood.predictors[0]
    line, root = Line(eta.basis @ best.point[span]), eta.basis @ best.root[span]
    coefficients = Coefficients.of(data, line, root, 0.0, bool(strength))
    llf, meat, rank = -best.value, None, float(span.stop)
    if problem.penalty is not None:
        penalty, _, hessian = problem.penalty.at(best.point)
        shrunk = best.root[span].T @ hessian[span, span] @ best.root[span]
        llf, meat, rank = llf + penalty, np.eye(len(shrunk)) - shrunk, rank - shrunk.trace()
    distribution = Distribution(
        family, _parameters(setting, best), likelihood.has_precisions, tally
    )
    df = math.inf
    if family.parameters and options.se is None:
        left = max(family.information(tally, data.nobs) - rank, 1)
        df = df_for_bias(left, rank * distribution.overfit)
    kind = "classical" if math.isinf(df) else "information"
    errors = Covariance(kind, "from the observed information", 1.0, meat, df)
    return Estimate(
        data,
        describe(setting, options, tally, best),
        replace(coefficients, unbounded=data.embed(eta.basis @ best.unbounded[0])),
        replace(errors, is_erratic=not best.state.is_concave),
        rank,
        None if data.weighting == "sampling" or family.objection(tally) else llf,
        _verify(setting, best, pilot, newton),
        best.trace,
        distribution=distribution,
        shrinkage=shrinkage(data, options, strength),
        likelihood=Profile(setting, best, cold),
        find_scores=partial(_scores, setting, best),
    )


def _completed(data: ModelData, likelihood: RowLikelihood, point: Floats) -> Family:
    family, (matrix, sample) = likelihood.family, data.visible
    y = sample.used(sample.outcome)
    eta, parameters = likelihood.arguments(point, likelihood.blocks(matrix, sample))
    check_smooth(family, y, eta, parameters)
    typical = {name: float(np.median(values)) for name, values in parameters.items()}
    if isinstance(family, Censored):
        return Censored(Integrated(family.family, family.observed(y), eta, typical), family.is_time)
    return Integrated(family, y, eta, typical)


def _parameters(setting: Setting, best: Maximum) -> tuple[Parameter, ...]:
    likelihood, found = setting.problem.likelihood, []
    for own, span, lost in [*zip(likelihood.predictors, likelihood.spans, best.unbounded)][1:]:
        is_lost = np.array([lost.size > 0])
        if own.spec is not None:
            part = setting.data.parts[VARIANCE]
            is_lost = np.asarray(part.natural_directions(own.basis @ lost).any(axis=1))
            is_lost[part.qr.aliased] = True
        values, root = own.basis @ best.point[span], own.basis @ best.root[span]
        design = own.spec, own.raw_shift
        found.append(Parameter(own.name, own.link, values, root, len(lost), is_lost, *design))
    return tuple(found)


def _scores(setting: Setting, best: Maximum) -> Scores:
    """Eta's part is whitened on its own, so that its rows have leverages as in least squares."""
    data, problem, likelihood = setting.data, setting.problem, setting.problem.likelihood
    spans, eta = likelihood.spans, likelihood.predictors[0]
    hessians = [best.state.hessian[span, span] for span in spans]
    if not best.state.is_concave:
        (own,) = problem.total(partial(likelihood.curvature, best.point))
        hessians[0] = eta.on_block.T @ own @ eta.on_block
        if problem.penalty is not None:
            hessians[0] += problem.penalty.at(best.point)[2][spans[0], spans[0]]
    roots = [
        Curvature.of(hessian, null_space(lost.T) if lost.size else None).root
        for hessian, lost in zip(hessians, best.unbounded)
    ]
    pairs = zip(roots, spans)
    back = np.vstack([np.linalg.lstsq(root, best.root[span], 1e-15)[0] for root, span in pairs])
    of_chunk = partial(likelihood.scores, best.point, roots[1:])
    scores = Scores.of(data, eta.basis @ roots[0], problem.weight, of_chunk=of_chunk, turn=back)
    return scores if data.matrix is None else scores.on(*data.whole())


def _verify(setting: Setting, best: Maximum, pilot: Pilot, newton: Newton) -> Verification:
    """The climb has ended at a positive definite information. A closed form must agree too."""
    data, problem, span = setting.data, setting.problem, setting.problem.likelihood.spans[0]
    step, distance, method = best.step, best.distance, "information"
    has_one_sigma = all(
        len(part.spec.names) == 1 and part.has_constant and not part.spec.recipe.offsets
        for part in data.parts.values()
    )
    if setting.family.has_closed_form and has_one_sigma and pilot.share == 1:
        (response,) = setting.family.working_responses(pilot.y)
        step, method = np.zeros(len(step)), "closed form"
        step[span] = best.point[span] - least_squares(data, problem, response, pilot)[0]
        distance = math.sqrt(abs(float(step @ best.state.hessian @ step)) / problem.weight)
    if not distance <= max(NEAR, newton.tolerance):
        raise best.trace.failure(
            f"Newton's method and the closed form disagree by {distance:.1e} standard errors, so "
            "neither can be trusted. Centre the columns, and please report this."
        )
    to_coefficients = data.unshifted(data.embed(problem.likelihood.predictors[0].basis))
    step, values, root = (to_coefficients @ own[span] for own in (step, best.point, best.root))
    return Verification.of_step(step, values, root, distance, method, best.trace)


def _is_sigma_zero(pilot: Pilot, point: Floats) -> bool:
    if (name := pilot.likelihood.family.sigma) is None:
        return False
    _, eta, parameters = pilot.arguments(point)
    sigma = np.asarray(parameters[name])
    return bool(sigma.min() <= _ZERO_SIGMA * max(np.abs(eta).max(), sigma.max()))
