"""A mixed model's likelihood under a constraint: on its coefficients, or on one variance."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special
from scipy.linalg import null_space

from formulareg.arrays import Floats, row_norms
from formulareg.estimate.mixed import Mixed, Uncertain
from formulareg.estimators.mixed.deviance import Deviance, Point, minimise
from formulareg.estimators.mixed.optimum import Optimum
from formulareg.inference.components import components
from formulareg.numerics.solvers.base import Trace
from formulareg.numerics.solvers.newton import Newton

_ZERO = 1e-9  # a lower limit, as a share of the upper
_NUDGE = 0.3  # in θ: off the boundary, where every slope is zero


@dataclass(frozen=True)
class MixedProfile:
    """The capability `Likelihood`."""

    best: Optimum
    mixed: Mixed

    def _least(self, deviance: Deviance) -> float:
        found = minimise(deviance, self.best.point.theta, Newton(tolerance=1e-5), Trace())
        return found.state.value if found else math.nan

    @cached_property
    def _unrestricted(self) -> tuple[Deviance, float]:
        """REML cannot compare coefficients, so these are always by maximum likelihood."""
        deviance = self.best.setting.deviance(False, self.best.deviance.structure)
        return deviance, self._least(deviance)

    def deviance(self, constraints: Floats, values: Floats) -> float:
        data, (deviance, least) = self.best.setting.data, self._unrestricted
        constraints = constraints @ np.eye(constraints.shape[1], len(data.spec.names))
        rows = constraints @ data.unshifted(data.qr.root) * math.sqrt(data.qr.rss)
        gaps = values - constraints @ data.unshifted(data.qr.solution, data.y_shift)
        lengths = row_norms(rows).clip(1e-300)
        rows, gaps = rows / lengths[:, None], gaps / lengths
        free, move = null_space(rows, 1e-12), np.linalg.lstsq(rows, gaps, rcond=1e-12)[0]
        columns = np.block([[free, -move[:, None]], [np.zeros(free.shape[1]), 1.0]])
        return max(2 * (self._least(replace(deviance, columns=columns)) - least), 0.0)

    def limits(self, place: int, alpha: float) -> tuple[float, float]:
        """The least and the most that one of `components` is, where a test keeps the variances."""
        from scipy.optimize import minimize

        best, critical, seen = self.best, float(special.chdtri(1, alpha)), dict[bytes, Point]()
        of_theta, df = best.errors[0][:-1], best.deviance.df
        # In these coordinates the deviance is near the sum of squares. The last is for σ².
        axes = np.vstack([of_theta, _NUDGE * np.eye(len(best.vanished))[best.vanished]])
        unit = math.sqrt(2 / df)

        def at(x: Floats) -> Point:
            if x.tobytes() not in seen:
                seen[x.tobytes()] = best.deviance.at(best.point.theta + x[:-1] @ axes)
            return seen[x.tobytes()]

        def slack(x: Floats) -> float:
            of_sigma2 = df * (np.expm1(-unit * x[-1]) + unit * x[-1])
            lost = 2 * (at(x).value - best.point.value) + of_sigma2
            return float(max(critical - lost, -1e6))

        def slack_slopes(x: Floats) -> Floats:
            return np.append(-2 * axes @ at(x).gradient, df * unit * np.expm1(-unit * x[-1]))

        def component(x: Floats) -> Uncertain:
            point = at(x) if math.isfinite(at(x).value) else best.point
            sigma2 = best.sigma2 * point.rss / best.point.rss * math.exp(unit * x[-1])
            of_sigma2 = np.append(axes @ point.slopes[:, -1, -1], unit)
            moved = self._with(point.theta, sigma2, (np.vstack([axes, 0 * point.theta]), of_sigma2))
            return components(moved, best.setting.data)[place].estimate

        origin = np.append(np.arange(len(axes)) >= len(of_theta), 0.0)
        slopes = component(origin).slopes
        scale = float(np.linalg.norm(slopes)) or 1.0

        def end(sign: int) -> float:
            def objective(x: Floats) -> tuple[float, Floats]:
                own = component(x)
                return float(-sign * own.value / scale), -sign * own.slopes / scale

            keep = {"type": "ineq", "fun": slack, "jac": slack_slopes}
            settings = {"method": "SLSQP", "bounds": [(-30, 30)] * len(origin), "tol": 1e-9}
            start = origin + sign * slopes / scale / 2
            found = minimize(objective, start, jac=True, constraints=keep, **settings)
            return float(component(found.x).value) if slack(found.x) > -1e-3 else math.nan

        lower, upper = end(-1), end(1)
        return 0.0 if abs(lower) < _ZERO * abs(upper) else lower, upper

    def _with(self, theta: Floats, sigma2: float, errors: tuple[Floats, Floats]) -> Mixed:
        mixed, found = self.mixed, self.best.variances(theta, sigma2, errors)
        by_name = dict(zip((own.name for own in self.best.setting.groups), found.of_effects))
        return replace(
            mixed,
            sigma2=found.sigma2,
            groupings=tuple(replace(own, covariance=by_name[own.name]) for own in mixed.groupings),
            visits=mixed.visits and replace(mixed.visits, covariance=found.of_visits),  # type: ignore[arg-type]
            log_variance=found.log_variance,
        )
