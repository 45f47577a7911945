"""The best variance parameters, on the boundary or inside it, and the variances that they give."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulareg.arrays import Floats, Mask, norm, row_norms
from formulareg.estimate.mixed import Uncertain
from formulareg.estimators.mixed.deviance import (
    Deviance,
    Point,
    curvature_of,
    minimise,
)
from formulareg.estimators.mixed.setting import MixedSetting
from formulareg.estimators.mixed.shapes import Chart, Shape
from formulareg.numerics.solvers.base import Trace
from formulareg.numerics.solvers.climb import Curvature
from formulareg.numerics.solvers.newton import Newton

_FEW_GROUPS, _SOME_GROUPS = 8, 20  # the first is for each of a group's effects
_MOST_ROWS = 20_000  # past which the groups are either many or well measured
_OTHER_SIZES = (0.05, 4.0)  # of Λ's diagonal, for further starts
_BETTER, _MOST_RECHARTS = 1e-7, 3


@dataclass(frozen=True)
class Variances:
    """The model's covariances, each with its slopes along some directions in θ and log σ²."""

    sigma2: Uncertain
    of_effects: list[Uncertain]  # in the order of elimination
    of_visits: Uncertain | None
    log_variance: Uncertain | None


@dataclass(frozen=True)
class Optimum:
    setting: MixedSetting
    deviance: Deviance
    point: Point

    @property
    def chart(self) -> Chart:
        return self.deviance.structure.chart

    @property
    def is_near_boundary(self) -> bool:
        return any(
            shape.is_near_boundary(self.point.theta[span]) for shape, span in self.chart.factors
        )

    @cached_property
    def vanished(self) -> Mask:
        """The parameters that are zero on the boundary. They have no error of the usual kind."""
        found = np.zeros(len(self.point.theta), dtype=bool)
        for shape, span in self.chart.factors:
            found[span] = shape.vanished(self.point.theta[span])
        return found

    @cached_property
    def curvature(self) -> Curvature:
        return curvature_of(self.point.hessian, np.eye(len(self.vanished))[:, ~self.vanished])

    @property
    def distance(self) -> float:
        """To the maximum, in standard errors."""
        return norm(self.point.gradient @ self.curvature.root)

    @property
    def sigma2(self) -> float:
        return self.setting.data.qr.rss * self.point.rss / self.deviance.df

    @cached_property
    def errors(self) -> tuple[Floats, Floats]:
        """Independent errors of variance 1, one to a row: their parts in θ, and in log σ²."""
        of_theta = np.vstack([self.curvature.root.T, 0 * self.point.theta])
        of_sigma2 = of_theta @ self.point.slopes[:, -1, -1]
        of_sigma2[-1] = math.sqrt(2 / self.deviance.df)
        return of_theta, of_sigma2

    def variances(self, theta: Floats, sigma2: float, errors: tuple[Floats, Floats]) -> Variances:
        of_theta, of_sigma2 = errors

        def scaled(shape: Shape, span: slice, turn: Floats | None = None) -> Uncertain:
            value, changes = shape.at(theta[span])
            slopes = of_theta[:, span] @ changes.reshape(len(changes), -1)
            slopes = (slopes + of_sigma2[:, None] * value.ravel()).reshape(-1, *value.shape)
            if turn is not None:
                value, slopes = turn @ value @ turn.T, turn @ slopes @ turn.T
            return Uncertain(sigma2 * value, sigma2 * slopes)

        pairs = zip(self.chart.factors, self.setting.groups)
        of_effects = [scaled(shape, span, own.to_natural) for (shape, span), own in pairs]
        typical, of_visits = Uncertain(np.array(sigma2), sigma2 * of_sigma2), None
        if self.chart.visits is not None:
            of_visits = scaled(self.chart.visits, self.chart.of_visits)
            typical = of_visits.summed(np.eye(len(of_visits.value)) / len(of_visits.value))
        logs = None
        if (own := self.setting.log_variance) is not None:
            span, level = self.chart.of_logs, typical.slopes / typical.value
            logs = Uncertain(
                own.basis @ theta[span] + own.constant * math.log(typical.value),
                of_theta[:, span] @ own.basis.T + np.outer(level, own.constant),
            )
        return Variances(typical, of_effects, of_visits, logs)


_Attempt = tuple[Optimum | None, Trace]


def _climb(setting: MixedSetting, deviance: Deviance, theta: Floats, newton: Newton) -> _Attempt:
    """Near the boundary it ends in coordinates that show which variances are zero."""
    trace = Trace()
    for again in range(1 + _MOST_RECHARTS):
        steps = len(trace.rows)
        if (found := minimise(deviance, theta, newton, trace)) is None:
            return None, trace
        best = Optimum(setting, found.deviance, found.state)
        has_settled = again and len(trace.rows) <= steps + 2
        if has_settled or not (best.is_near_boundary or best.curvature.flat.size):
            break
        deviance, theta = best.deviance.recharted(best.point.theta)
    return best, trace


def best_of_starts(setting: MixedSetting, deviance: Deviance, newton: Newton) -> _Attempt:
    """A doubtful optimum gets further starts: small variances, large ones, and mixtures."""
    best, trace = _climb(setting, deviance, setting.start, newton)
    if not setting.groups or setting.data.rows > _MOST_ROWS or (best and not _is_doubtful(best)):
        return best, trace
    for start in _other_starts(setting.structure.chart, setting.start):
        other, own = _climb(setting, deviance, start, newton)
        if other and (best is None or other.point.value < best.point.value - _BETTER):
            best, trace = other, own
    return best, trace


def _is_doubtful(best: Optimum) -> bool:
    """With few groups, or some more and a variance near zero, there can be several peaks."""
    places = best.chart.diagonal
    is_weak = (np.abs(best.point.theta[places]) <= row_norms(best.curvature.root[places])).any()
    shapes = (own.shape for own in best.setting.groups)
    return any(count < _SOME_GROUPS and (is_weak or count < _FEW_GROUPS * q) for q, count in shapes)


def _other_starts(chart: Chart, first: Floats) -> Iterator[Floats]:
    diagonal, (small, large) = chart.diagonal, np.arcsinh(_OTHER_SIZES)
    choices = [(small, 0.0), (large, 0.0)]  # for Λ's diagonal, and for the entries below it
    if len(diagonal) > 1:
        choices += [(own, 0.0) for own in np.where(np.eye(len(diagonal)), large, small)]
    if len(diagonal) < len(first) - chart.of_logs.stop:
        choices += [(large, -2 * large), (large, 2 * large)]  # strongly correlated
    for sizes, below in choices:
        start = first.copy()
        start[chart.of_logs.stop :], start[diagonal] = below, sizes
        yield start
