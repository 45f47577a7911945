"""From a mixed model to an `Estimate`: the optimum, its check, and its small-sample inference."""

import math

import numpy as np

from formulareg.arrays import Floats, norm
from formulareg.design.groups import terms_by_group
from formulareg.design.model_data import ModelData
from formulareg.estimate import Estimate
from formulareg.estimate.mixed import Grouping, Mixed, Uncertain, Visits
from formulareg.estimate.parameters import Coefficients, Covariance
from formulareg.estimate.words import Verification
from formulareg.estimators.mixed import account
from formulareg.estimators.mixed.elimination import Solved
from formulareg.estimators.mixed.group_sums import GroupSums
from formulareg.estimators.mixed.optimum import Optimum, best_of_starts
from formulareg.estimators.mixed.profile import MixedProfile
from formulareg.estimators.mixed.setting import MixedSetting
from formulareg.estimators.mixed.shapes import Factored
from formulareg.estimators.options import Options
from formulareg.numerics import stacks
from formulareg.numerics.model_df import ModelDf
from formulareg.numerics.residuals import Line
from formulareg.numerics.solvers.base import Trace
from formulareg.numerics.solvers.climb import NEAR
from formulareg.numerics.solvers.newton import Newton

_WIDEST = 1e12  # a ratio of variances, past which the result is mostly rounding


def fit(data: ModelData, options: Options, is_adjusted: bool) -> Estimate:
    setting, chosen = MixedSetting.of(data), options.chosen_solver
    tolerance = float(np.clip(1e-8 * data.rows, 1e-7, NEAR))
    newton = chosen if isinstance(chosen, Newton) else Newton(tolerance=tolerance)
    best, trace = best_of_starts(setting, setting.deviance(options.reml is not False), newton)
    if best is None or _is_rounding(best):
        raise account.no_maximum(setting, trace, newton)
    if best.curvature.flat.size or best.curvature.downhill is not None:
        raise account.undetermined(best, trace)
    point, qr = best.point, data.qr
    line = Line(qr.solution - qr.root @ point.combination[:-1] * math.sqrt(qr.rss))
    root = qr.root @ point.inverse[:-1, :-1].T * math.sqrt(best.sigma2)
    coefficients = Coefficients.of(data, line, root, data.y_shift, False)
    mixed = _capability(best)
    return Estimate(
        data,
        account.describe(options, setting, mixed),
        coefficients,
        _covariance(best, is_adjusted),
        len(qr.target),
        -point.value,
        _verify(best, coefficients, trace, newton),
        trace,
        mixed=mixed,
        likelihood=MixedProfile(best, mixed),
    )


def _is_rounding(best: Optimum) -> bool:
    sizes = best.point.inverse.diagonal() ** 2
    return bool(max(sizes.max(), 1.0) > _WIDEST * min(sizes.min(), 1.0))


def _covariance(best: Optimum, is_adjusted: bool) -> Covariance:
    (of_theta, of_sigma2), point = best.errors, best.point
    size = len(point.inverse) - 1
    changes = (of_theta @ point.slopes[:, :-1, :-1].reshape(-1, size**2)).reshape(-1, size, size)
    meat, kind, description = np.eye(size), "classical", "from the fitted covariance"
    forms = of_sigma2[:, None, None] * meat - changes
    if is_adjusted:
        twice = best.deviance.structure.twice_along(point.theta, of_theta[:-1])
        twice = (point.inverse @ twice @ point.inverse.T)[:-1, :-1]
        twice -= (changes @ changes).sum(axis=0)
        meat, kind, description = meat + twice + twice.T, "KR", "Kenward and Roger's"
    most = best.setting.data.nobs - size
    name = description if is_adjusted else Covariance.df_name
    return Covariance(
        kind, description, 1.0, meat, most, (ModelDf(forms, is_adjusted),), df_name=name
    )


def _verify(
    best: Optimum, coefficients: Coefficients, trace: Trace, newton: Newton
) -> Verification:
    """The variances must be the best, and the coefficients generalised least squares at them."""
    point = best.point
    if not best.distance <= 2 * max(NEAR, newton.tolerance):  # the climb measures it its own way
        raise trace.failure(
            f"the variances are {best.distance:.1e} standard errors from the maximum, so the fit "
            "cannot be trusted. Simplify the covariance, and please report this."
        )
    left = best.deviance.structure.normal_equations(point.theta, point.combination)
    step = (point.inverse @ left)[:-1] * math.sqrt(best.deviance.df / point.rss)
    if not norm(step) <= NEAR:
        raise trace.failure(
            f"the fit is {norm(step):.1e} standard errors from generalised least squares at its "
            "own variances, so it cannot be trusted. The residual variance may be next to "
            "zero: simplify the random effects."
        )
    values, root = coefficients.values, coefficients.root
    distance, method = math.hypot(best.distance, norm(step)), "generalised least squares"
    return Verification.of_step(root @ step, values, root, distance, method, trace)


def _capability(best: Optimum) -> Mixed:
    setting, chart, data = best.setting, best.chart, best.setting.data
    theta, groupings, visits = np.where(best.vanished, 0.0, best.point.theta), {}, None
    found, factors = (
        best.variances(theta, best.sigma2, best.errors),
        best.deviance.structure.factors(theta),
    )
    for own, (shape, span), solved, covariance in zip(
        setting.groups, chart.factors, factors, found.of_effects
    ):
        groupings[own.name] = _grouping(best, own, shape, theta[span], solved, covariance)
    if (table := setting.table) is not None and found.of_visits is not None:
        counts, levels = table.pairs.diagonal(), np.zeros(len(table.labels))
        if setting.log_variance is not None:
            columns, offset = setting.log_variance.on(data.whole()[1])
            logs = columns @ theta[chart.of_logs] + offset
            levels = np.bincount(table.places[0], logs) / counts
        units = int(table.counts.sum())
        visits = Visits(table.labels, counts.astype(np.int64), units, found.of_visits, levels)
    written = tuple(groupings[name] for name in terms_by_group(data.roles.random))
    is_reml = best.deviance.is_reml
    return Mixed(is_reml, len(theta) + 1, found.sigma2, written, visits, found.log_variance)


def _grouping(
    best: Optimum,
    groups: GroupSums,
    shape: Factored,
    theta: Floats,
    solved: Solved,
    covariance: Uncertain,
) -> Grouping:
    data, point, sigma2, turn = best.setting.data, best.point, best.sigma2, groups.to_natural
    (size, count), relative = groups.shape, shape.at(theta)[0]
    pulls = turn @ relative @ (point.inverse @ solved.fixed).reshape(-1, size, count)
    effects = pulls[-1].T * math.sqrt(data.qr.rss * point.rss)
    pulls = pulls[:-1] * math.sqrt(sigma2)
    conditional = solved.posterior
    if np.ndim(solved.explained):
        conditional = conditional + stacks.between(relative, solved.explained)
    conditional = stacks.between(turn * math.sqrt(sigma2), conditional)
    variances = np.einsum("aag->ag", conditional) + np.einsum("pag,pag->ag", pulls, pulls)
    back, noise = np.linalg.inv(turn), np.linalg.pinv(solved.own.mean(axis=2)) - relative
    return Grouping(
        groups.name,
        groups.terms,
        groups.names,
        groups.labels,
        groups.counts,
        covariance,
        groups.blocks[:, None] == groups.blocks,
        int(np.count_nonzero(shape.lower(theta).any(axis=0))),
        back.T @ groups.own.sum(axis=2) @ back / data.total_weight,
        sigma2 * turn @ noise @ turn.T,
        effects,
        np.sqrt(variances.clip(0)).T,
        conditional,
        pulls,
    )
