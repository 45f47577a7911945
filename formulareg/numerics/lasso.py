"""The lasso and the elastic net, solved exactly by an active-set method."""

import numpy as np
from scipy.linalg import lapack, qr_delete

from formulareg.arrays import EPS, Floats, Ints, norm
from formulareg.errors import ConvergenceError
from formulareg.numerics.solvers.base import Trace

GAP = 1e-9  # the most that an answer may have, as a share of the objective
_ROUNDING, _MOST_ROUNDS, _FEW_COLUMNS, _MANY_COLUMNS = 1e-13, 1_000, 16, 200
_FIRM_PIVOT, _LEAST_PIVOT, _REFINEMENTS = 1e-8, 1e-20, 3  # the pivots are squared


def not_solved(trace: Trace) -> ConvergenceError:
    return trace.failure(
        "the lasso's optimum could not be certified, as can happen when columns nearly repeat each "
        "other, or are in wildly different units. Use a larger strength, standardize each penalty, "
        "or write powers with poly()."
    )


class ActiveSet:
    """Minimises ½·|target − w·columns|² + strength·Σ scales·|w| + ½·Σ ridge·w².

    `columns` has one column to a row, of unit length or zero. With the nonzero coefficients and
    their signs known the problem is linear. So columns enter and leave a Cholesky factor until the
    optimality conditions hold. Each strength starts from the answer for the one before.
    """

    def __init__(self, columns: Floats, target: Floats, scales: Floats, ridge: Floats) -> None:
        self.columns, self.target, self.scales, self.ridge = columns, target, scales, ridge
        self.active: Ints = np.empty(0, np.intp)
        self.signs, self.factor, self.is_wide = np.empty(0), np.empty((0, 0)), False
        self.point, self.size = np.zeros(len(columns)), norm(target)
        self._update()
        self.largest = float(np.max(np.abs(self.pulls) / scales, initial=0.0))  # leaves all at zero

    def _update(self) -> None:
        values = self.point[self.active]
        self.residuals = self.target - np.dot(values, self.columns[self.active])
        self.pulls = np.dot(self.columns, self.residuals) - self.ridge * self.point
        self.rounding = _ROUNDING * (self.size + np.abs(values).sum())

    def solve(self, strength: float) -> Floats:
        limits, refinements = strength * self.scales, 0
        for _ in range(_MOST_ROUNDS):
            # Ridge can keep far more columns than there are rows. Their factor is then given up.
            self.is_wide |= len(self.active) > len(self.target) + _MANY_COLUMNS
            if self.is_wide:
                return self._solve_dual(limits)
            excess = self.violations(limits)
            is_settled = excess[self.active].max(initial=0.0) <= self.rounding
            excess[self.active] = 0.0
            if len(entering := (excess > self.rounding).nonzero()[0]):
                # With fewer digits, equal columns tie, and the first of them enters.
                order = np.argsort(-(excess[entering] / self.size).astype("f4"), kind="stable")
                self._enter(entering[order[: _FEW_COLUMNS + len(self.active) // 4]], is_settled)
            elif is_settled:
                refinements += 1  # along a weak direction, a tiny slope can hide a long step
                if self.is_firm or refinements > _REFINEMENTS:
                    return self.point.copy()
            self._descend(limits)
            self._update()
        raise not_solved(Trace())

    def path(self, strengths: Floats) -> Floats:
        """A point for each falling strength."""
        points: list[Floats] = []
        while (done := len(points)) < len(strengths):
            points.append(self.solve(strengths[done]))
            if len(self.active) and done + 1 < len(strengths) and self.is_firm and not self.is_wide:
                points.extend(self._glide(strengths[done], strengths[done + 1 :]))
        return np.array(points)

    def _glide(self, strength: float, lower: Floats) -> Floats:
        """The path is straight until a column comes or goes. These are its points up to there."""
        active, rates = self.active, np.zeros(len(self.point))
        rates[active] = own = lapack.dpotrs(self.factor, self.scales[active] * self.signs)[0]
        change = np.dot(own, self.columns[active])
        drifts = np.dot(self.columns, change) + self.ridge * rates
        # How fast a pull nears its limits, or a coefficient zero, as a share of the room it has.
        limits, falls = strength * self.scales, strength - lower
        with np.errstate(divide="ignore", invalid="ignore"):  # no room means no points
            rising = (self.scales - drifts) / np.abs(limits - self.pulls)
            speeds = np.maximum(rising, (self.scales + drifts) / np.abs(limits + self.pulls))
            speeds[active] = leaving = -own * self.signs / np.abs(self.point[active])
        points = self.point + falls[falls * speeds.max() < 1, None] * rates
        # Going on to the next strength shows which columns will enter there.
        fall = falls[min(len(points), len(falls) - 1)]
        fall /= max(1.0, 1.01 * fall * leaving.max())
        self.point += fall * rates
        self.residuals, self.pulls = self.residuals - fall * change, self.pulls - fall * drifts
        return points

    @property
    def is_firm(self) -> bool:
        return bool(abs(self.factor.diagonal()).min(initial=1.0) ** 2 > _FIRM_PIVOT)

    def _slope(self, limits: Floats) -> Floats:
        return self.pulls[self.active] - limits[self.active] * self.signs

    def violations(self, limits: Floats) -> Floats:
        """How far each column is from its optimality condition. Negative is room to spare."""
        excess = np.abs(self.pulls) - limits
        excess[self.active] = np.abs(self._slope(limits))
        return excess

    def _enter(self, entering: Ints, is_settled: bool) -> None:
        """As many as are independent. At a minimum a dependent one may enter, to push one out."""
        new, old, used = self.columns[entering], len(self.active), self.columns[self.active]
        above = np.dot(used, new.T)
        if old:
            above = lapack.dtrtrs(self.factor, above, trans=1)[0]
        left = np.dot(new, new.T) + np.diag(self.ridge[entering]) - np.dot(above.T, above)
        corner, failed = lapack.dpotrf(left)
        is_firm = corner.diagonal()[: failed - 1 if failed else None] ** 2 > _FIRM_PIVOT
        count = int(np.append(is_firm, False).argmin())
        if is_settled and not count:  # its pivot has more digits as the length of a residual
            mix = lapack.dtrtrs(self.factor, above[:, 0])[0]
            ridge = self.ridge[entering[0]] + self.ridge[self.active] @ mix**2
            pivot = max(norm(new[0] - mix @ used) ** 2 + ridge, _LEAST_PIVOT)
            corner[0, 0], count = pivot**0.5, 1
        factor = np.zeros((old + count, old + count), order="F")
        factor[:old, :old], factor[:old, old:] = self.factor, above[:, :count]
        factor[old:, old:] = corner[:count, :count]
        self.factor, self.active = factor, np.concatenate([self.active, entering[:count]])
        self.signs = np.concatenate([self.signs, np.sign(self.pulls[entering[:count]])])

    def _descend(self, limits: Floats) -> None:
        """To the minimum for these signs. A coefficient that reaches zero on the way leaves."""
        slope = self._slope(limits)
        while len(slope):
            step, values = lapack.dpotrs(self.factor, slope)[0], self.point[self.active]
            crossing = ((values + step) * self.signs < 0).nonzero()[0]
            if not len(crossing):
                self.point[self.active] = values + step
                return
            shares = -values[crossing] / step[crossing]
            share, stays = shares.min(), np.ones(len(slope), bool)
            stays[crossing[shares == share]] = False
            self.point[self.active] = np.where(stays, values + share * step, 0.0)
            for place in (~stays).nonzero()[0][::-1]:
                pair = np.eye(len(self.factor), order="F"), self.factor
                less = qr_delete(*pair, place, 1, "col", overwrite_qr=True, check_finite=False)[1]
                self.factor = np.asfortranarray(less[:-1])
            self.active, self.signs = self.active[stays], self.signs[stays]
            slope = slope[stays] * (1 - share)

    def _solve_dual(self, limits: Floats) -> Floats:
        """Newton's method for the residuals, which has one unknown to a row."""

        def at(residuals: Floats) -> tuple[Floats, Floats, float]:
            pulls = self.columns @ residuals
            point = (pulls - pulls.clip(-limits, limits)) / self.ridge
            value = residuals @ (residuals / 2 - self.target) + self.ridge @ point**2 / 2
            return residuals, point, value

        residuals, point, value = at(self.residuals)
        for _ in range(_MOST_ROUNDS):
            used = self.columns[point != 0] / np.sqrt(self.ridge[point != 0, None])
            slope, signs = self.target - residuals - point @ self.columns, np.sign(point)
            step = np.linalg.solve(np.eye(len(slope)) + used.T @ used, slope)
            trial = at(residuals + step)
            if np.array_equal(np.sign(trial[1]), signs) or step @ slope < self.rounding**2:
                self.point, self.active = trial[1], trial[1].nonzero()[0]
                self.signs = np.sign(self.point[self.active])
                self._update()
                return self.point.copy()
            while trial[2] > value + _ROUNDING * abs(value):
                step /= 2
                trial = at(residuals + step)
            residuals, point, value = trial
        raise not_solved(Trace())

    @property
    def squares(self) -> float:
        """Twice the smooth part of the objective."""
        return float(self.residuals @ self.residuals + self.ridge @ self.point**2)

    def gap(self, limits: Floats) -> float:
        """The most that any other point could gain: the objective less that of a dual point."""
        point, step = self.point, np.zeros(len(self.point))
        if self.is_wide:  # with ridge, the residuals are feasible as they stand
            pulls = self.pulls + self.ridge * point
            held = pulls.clip(-limits, limits)
            squares = np.sum((pulls - held - self.ridge * point) ** 2 / self.ridge)
            return float(squares / 2 + abs(limits @ np.abs(point) - held @ point))
        if len(self.active):
            step[self.active] = lapack.dpotrs(self.factor, self._slope(limits))[0]
        # The residuals after one more step, shrunk until they are feasible to the last digit.
        dual = self.residuals - step @ self.columns
        pulls = self.columns @ dual - self.ridge * (point + step)
        share = 1 / np.max((np.abs(pulls) - 8 * EPS * self.squares**0.5) / limits, initial=1.0)
        squares = norm(self.residuals - share * dual) ** 2
        squares += self.ridge @ (point - share * (point + step)) ** 2
        return float(squares / 2 + abs(limits @ np.abs(point) - share * pulls @ point))

    def objective(self, limits: Floats) -> float:
        return float(self.squares / 2 + limits @ np.abs(self.point))

    def is_certified(self, limits: Floats, rss: float) -> bool:
        """`rss` is the part of the outcome's squares that lies outside `target`."""
        allowed = GAP * (self.objective(limits) + rss / 2) + _ROUNDING * self.size**2
        return self.gap(limits) <= allowed

    def df(self) -> float:
        """The trace of the fit's derivative by the target. Without ridge it is a count."""
        if not (len(self.active) and self.ridge.any()):
            return float(len(self.active))
        used = self.columns[self.active] / np.sqrt(self.ridge[self.active, None])
        squares = np.linalg.eigvalsh(used @ used.T if len(used) < len(used.T) else used.T @ used)
        return float(np.sum(1 - 1 / (1 + squares.clip(0))))
