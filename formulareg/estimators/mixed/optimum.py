"""The best variance parameters, on the boundary or inside it, and the variances that they give."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from formulareg.arrays import Floats, Mask, norm, row_norms
from formulareg.estimate.mixed import Uncertain
from formulareg.estimators.mixed.combined import Combined
from formulareg.estimators.mixed.deviance import (
    Deviance,
    Point,
    VarianceClimb,
    curvature_of,
    minimise,
)
from formulareg.estimators.mixed.random_effects import RandomEffects
from formulareg.estimators.mixed.repeated import OverVisits
from formulareg.estimators.mixed.setting import MixedSetting
from formulareg.estimators.mixed.shapes import Factored, Shape
from formulareg.numerics.solvers.base import Trace
from formulareg.numerics.solvers.climb import Curvature
from formulareg.numerics.solvers.newton import Newton

_FEW_GROUPS, _SOME_GROUPS = 8, 20  # the first is for each of a group's effects
_MOST_ROWS = 20_000  # past which the groups are either many or well measured
_OTHER_SIZES = (0.05, 4.0)  # of Λ's diagonal, for further starts
_BETTER = 1e-7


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
    def effects(self) -> RandomEffects | None:
        """On the rows as they are, which gives the shapes but not always the sums."""
        own = self.deviance.structure
        own = own.plain if isinstance(own, Combined) else own
        return own if isinstance(own, RandomEffects) else None

    @property
    def shapes(self) -> list[tuple[Factored, slice]]:
        """Each grouping factor's, with its place in θ."""
        if (effects := self.effects) is None:
            return []
        first = len(self.point.theta) - effects.spans[-1].stop
        spans = (slice(first + span.start, first + span.stop) for span in effects.spans)
        return list(zip(effects.shapes, spans))

    @property
    def of_visits(self) -> Shape | None:
        own = self.deviance.structure
        return own.shape if isinstance(own, Combined | OverVisits) else None

    @property
    def is_near_boundary(self) -> bool:
        return any(shape.is_near_boundary(self.point.theta[span]) for shape, span in self.shapes)

    @cached_property
    def vanished(self) -> Mask:
        """The parameters that are zero on the boundary. They have no error of the usual kind."""
        found = np.zeros(len(self.point.theta), dtype=bool)
        for shape, span in self.shapes:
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

        pairs = zip(self.shapes, self.setting.groups)
        of_effects = [scaled(shape, span, own.to_natural) for (shape, span), own in pairs]
        typical, first, of_visits = Uncertain(np.array(sigma2), sigma2 * of_sigma2), 0, None
        if (shape := self.of_visits) is not None:
            first, of_visits = shape.size, scaled(shape, slice(shape.size))
            mean = np.eye(len(of_visits.value)) / len(of_visits.value)
            typical = of_visits.summed(mean)
        logs = None
        if (own := self.setting.log_variance) is not None:
            span, level = slice(first, first + own.size), typical.slopes / typical.value
            logs = Uncertain(
                own.basis @ theta[span] + own.constant * math.log(typical.value),
                of_theta[:, span] @ own.basis.T + np.outer(level, own.constant),
            )
        return Variances(typical, of_effects, of_visits, logs)


def climb(
    setting: MixedSetting, deviance: Deviance, theta: Floats, newton: Newton, trace: Trace
) -> Optimum | None:
    """Near the boundary it ends in coordinates that show which variances are zero."""

    def reached(found: VarianceClimb | None) -> Optimum | None:
        return Optimum(setting, found.deviance, found.state) if found else None

    best = reached(minimise(deviance, theta, newton, trace))
    for _ in range(3):
        if best is None or not (best.is_near_boundary or best.curvature.flat.size):
            break
        structure, theta = best.deviance.structure.recharted(best.point.theta)
        steps = len(trace.rows)
        best = reached(minimise(replace(deviance, structure=structure), theta, newton, trace))
        if len(trace.rows) <= steps + 2:
            break
    return best


def best_of_starts(
    setting: MixedSetting, deviance: Deviance, newton: Newton
) -> tuple[Optimum | None, Trace]:
    """A doubtful optimum gets further starts: small variances, large ones, and mixtures."""
    trace = Trace()
    best = climb(setting, deviance, setting.start, newton, trace)
    if not setting.groups or setting.data.rows > _MOST_ROWS or (best and not _is_doubtful(best)):
        return best, trace
    for start in _other_starts(Optimum(setting, deviance, deviance.at(setting.start))):
        other = climb(setting, deviance, start, newton, own := Trace())
        if other and (best is None or other.point.value < best.point.value - _BETTER):
            best, trace = other, own
    return best, trace


def _diagonal(optimum: Optimum) -> list[int]:
    """The places in θ of Λ's diagonal."""
    return [
        span.start + place
        for shape, span in optimum.shapes
        for place in np.flatnonzero(np.equal(*shape.entries)).tolist()
    ]


def _is_doubtful(best: Optimum) -> bool:
    """With few groups, or some more and a variance near zero, there can be several peaks."""
    places = _diagonal(best)
    is_weak = (np.abs(best.point.theta[places]) <= row_norms(best.curvature.root[places])).any()
    shapes = (own.shape for own in best.setting.groups)
    return any(count < _SOME_GROUPS and (is_weak or count < _FEW_GROUPS * q) for q, count in shapes)


def _other_starts(first: Optimum) -> list[Floats]:
    diagonal = _diagonal(first)
    small, large = np.arcsinh(_OTHER_SIZES)
    sizes = [np.full(len(diagonal), size) for size in (small, large)]
    if len(diagonal) > 1:
        sizes += list(np.where(np.eye(len(diagonal), dtype=bool), large, small))
    starts = np.tile(first.point.theta, (len(sizes), 1))
    starts[:, first.shapes[0][1].start :] = 0.0
    starts[:, diagonal] = sizes
    below = np.setdiff1d(np.arange(first.shapes[0][1].start, starts.shape[1]), diagonal)
    tied = np.tile(starts[1], (2 * bool(len(below)), 1))  # large, and strongly correlated
    tied[:, below] = np.array([[-2], [2]])[: len(tied)] * large
    return [*starts, *tied]
