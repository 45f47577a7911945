"""Minus the log-likelihood, restricted or not, with the coefficients and σ² profiled out."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from formulareg.arrays import Floats
from formulareg.errors import ConvergenceError
from formulareg.estimators.mixed.structure import Structure
from formulareg.numerics.solvers.base import Trace
from formulareg.numerics.solvers.climb import NEAR, Climb, Curvature
from formulareg.numerics.solvers.newton import Newton

_LONGEST_STEP, _DIFFERENCE, _NEARBY = 2.0, 3e-6, 1e-4  # in θ
_FLAT = 1e-5  # once each parameter's own curvature is 1
_LEVEL = 1e-10  # one parameter's own curvature, before that
_SLOW = 0.25  # Near a maximum, each step is far less than this share of the last.
_ROUND = 12  # iterations in one set of coordinates


class Point(NamedTuple):
    theta: Floats
    value: float
    gradient: Floats
    hessian: Floats
    inverse: Floats  # of the lower Cholesky factor of MᵀV⁻¹M
    slopes: Floats  # of MᵀV⁻¹M, whitened by it

    @property
    def rss(self) -> float:
        """Generalised, as a share of least squares'."""
        return float(self.inverse[-1, -1] ** -2)

    @property
    def combination(self) -> Floats:
        """Of M's columns, which makes the generalised least-squares residual."""
        return np.asarray(self.inverse[-1] / self.inverse[-1, -1])


@dataclass(frozen=True)
class Deviance:
    """Half of log|V| + df·log RSS, and under REML + log|XᵀV⁻¹X|, plus a constant."""

    structure: Structure
    df: float  # the rows, less under REML the coefficients
    is_reml: bool
    constant: float
    columns: Floats | None = None  # combinations of M's that stand in for them, under a constraint

    def recharted(self, theta: Floats) -> tuple["Deviance", Floats]:
        chart, theta = self.structure.chart.recharted(theta)
        return replace(self, structure=replace(self.structure, chart=chart)), theta

    def at(self, theta: Floats) -> Point:
        log_det, products, find_slopes = self.structure.at(theta)
        if self.columns is not None:
            products = self.columns.T @ products @ self.columns
        lower, failed = lapack.dpotrf(products, lower=True)
        weights = np.append(np.full(len(lower) - 1, float(self.is_reml)), self.df)
        value = log_det / 2 + float(weights @ np.log(lower.diagonal())) + self.constant
        if failed or not math.isfinite(value):
            return Point(theta, math.inf, 0 * theta, np.eye(len(theta)), lower, lower)
        inverse = lapack.dtrtri(lower, lower=True)[0]
        wide = inverse if self.columns is None else inverse @ self.columns.T
        traces, slopes, second = find_slopes(wide.T * weights @ wide)
        slopes = wide @ slopes @ wide.T
        gradient = traces + slopes.diagonal(axis1=1, axis2=2) @ weights
        flat = slopes.reshape(len(slopes), inverse.size)
        hessian = second - (flat * np.maximum.outer(weights, weights).ravel()) @ flat.T
        return Point(theta, value, gradient / 2, (hessian + hessian.T) / 4, inverse, slopes)


def curvature_of(hessian: Floats, free: Floats | None = None) -> Curvature:
    is_level = np.abs(hessian.diagonal()) < _LEVEL
    if is_level.any():  # scaling would make much of their rounding
        hessian = np.where(is_level[:, None] | is_level, 0.0, hessian)
    return Curvature.of(hessian, free, _FLAT / max(len(hessian if free is None else free.T), 1))


class VarianceClimb(Climb[Point]):
    """An inexact Hessian is corrected by differences when that is needed."""

    def __init__(self, deviance: Deviance, origin: Floats) -> None:
        super().__init__(deviance.at, origin)
        self.deviance = deviance
        self._correction, self._corrected = np.zeros((len(origin),) * 2), origin + math.inf

    def is_near(self, tolerance: float) -> bool:
        before, latest = self.distance, self.latest
        self._accept()
        is_stale = np.abs(latest.theta - self._corrected).max(initial=0) > _NEARBY
        is_needed = self.distance <= tolerance or self.distance > _SLOW * before
        if is_stale and is_needed and not self.deviance.structure.is_exact:
            steps = _DIFFERENCE * np.eye(len(latest.theta))
            moved = np.array([self.deviance.at(latest.theta + step).gradient for step in steps])
            differences = (moved - latest.gradient) / _DIFFERENCE
            self._correction = (differences + differences.T) / 2 - latest.hessian
            self._corrected = latest.theta
            self._accept()
        is_creeping = 2 * _SLOW * before < self.distance <= NEAR / 10  # at the limit of rounding
        return self.distance <= tolerance or is_creeping

    def _accept(self) -> None:
        self.state = self.latest._replace(hessian=self.latest.hessian + self._correction)
        self.measure(curvature_of(self.state.hessian))

    def excess(self, step: Floats) -> float:
        return float(np.abs(step).max()) / _LONGEST_STEP


def minimise(
    deviance: Deviance, theta: Floats, newton: Newton, trace: Trace
) -> VarianceClimb | None:
    """None if there is no minimum to be found. The coordinates are renewed if the climb is slow."""
    left = newton.max_iter
    while left > 0:
        climb = VarianceClimb(deviance, theta)
        try:
            trace.rows += replace(newton, max_iter=min(left, _ROUND)).minimise(climb).rows
        except ConvergenceError as error:
            trace.rows += error.run.rows
            (deviance, theta), left = deviance.recharted(climb.state.theta), left - _ROUND
        else:
            return climb if math.isfinite(climb.state.value) else None
    return None
