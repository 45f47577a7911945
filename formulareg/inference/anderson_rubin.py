"""Tests and limits that hold however weak the instruments of one endogenous column are.

The statistic is Anderson and Rubin's, as a function of δ, that coefficient's distance from its
estimate. For any other combination it is the least over δ, with the exogenous moments added.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from formulareg.arrays import Floats, norm
from formulareg.estimate.parameters import Covariance
from formulareg.estimate.stages import ReducedForm

_ANGLES = np.linspace(-1, 1, 401) * (math.pi / 2 - 1e-7)
_NODES = (1 - np.cos(np.linspace(0, math.pi, 101))) / 2
_BLOCK_VALUES = 4_000_000


@dataclass(frozen=True)
class AndersonRubin:
    """δ is its standard error times the tangent of an angle, so that a grid reaches infinity."""

    form: ReducedForm

    @classmethod
    def of(cls, covariance: Covariance) -> "AndersonRubin | None":
        """None if the usual tests serve, or if these cannot be made."""
        form = covariance.identification and covariance.identification.relevance.reduced
        return cls(form) if form else None

    @cached_property
    def _split(self) -> int:
        return self.form.forms.shape[1] - len(self.form.u)

    @cached_property
    def _unit(self) -> float:
        along, first = self.form.x / norm(self.form.x), self._split
        return math.sqrt(along @ self.form.forms[0, first:, first:] @ along) / norm(self.form.x)

    def _moments(self, deltas: Floats) -> tuple[Floats, Floats, Floats]:
        """Powers of δ, the instruments' moments, and the inverse of their covariance."""
        powers, first = deltas[:, None] ** np.arange(3), self._split
        spread = np.tensordot(powers, self.form.forms[:, first:, first:], 1)
        # Two-way clustering's repairs are not quadratic, and can leave a negative variance.
        values, vectors = np.linalg.eigh(spread)
        sizes = np.maximum(np.abs(values), 1e-13 * values[:, -1:])
        inverse = vectors / sizes[:, None] @ vectors.transpose(0, 2, 1)
        return powers, self.form.u - deltas[:, None] * self.form.x, inverse

    def statistic(self, angles: Floats) -> Floats:
        _, moments, inverse = self._moments(self._unit * np.tan(angles))
        return np.asarray(np.einsum("gi,gij,gj->g", moments, inverse, moments))

    def _profile(self, angles: Floats, whitened: Floats) -> tuple[Floats, Floats, Floats]:
        """By angle: the statistic, and each combination's likeliest move, with its variance."""
        deltas, first, forms = self._unit * np.tan(angles), self._split, self.form.forms
        powers, moments, inverse = self._moments(deltas)
        rows, pulls = whitened[:, :first], np.einsum("gij,gj->gi", inverse, moments)
        links = np.tensordot(powers, rows @ forms[:, :first, first:], 1)
        moves = np.outer(deltas * norm(self.form.x), whitened[:, first])
        moves -= np.einsum("gnk,gk->gn", links, pulls)
        variances = powers @ np.sum(rows @ forms[:, :first, :first] * rows, axis=2)
        variances -= np.sum(links @ inverse * links, axis=2)
        return np.sum(moments * pulls, axis=1)[:, None], moves, variances.clip(0)

    def _blocks(self, count: int) -> list[slice]:
        step = max(_BLOCK_VALUES // (len(_ANGLES) * len(self.form.u)), 1)
        return [slice(start, start + step) for start in range(0, count, step)]

    def p(self, whitened: Floats, moves: Floats) -> Floats:
        """That each combination lies so far from its estimate."""
        found = np.full(len(moves), np.nan)
        if self.rejects_all:
            return found
        for span in self._blocks(len(moves)):
            statistics, centres, variances = self._profile(_ANGLES, whitened[span])
            # Within each step of the grid, the least is found as if all but the gap were straight.
            cosines = np.cos(_ANGLES)[:, None]  # which keep both finite at the ends
            gaps, variances = (moves[span] - centres) * cosines, variances * cosines**2
            gaps, rises = gaps[:-1], -np.diff(gaps, axis=0)
            slopes = np.diff(statistics, axis=0)
            spreads = (variances[1:] + variances[:-1]) / 2 + 1e-14 * rises**2
            shares = np.nan_to_num((gaps * rises - slopes * spreads / 2) / rises**2).clip(0, 1)
            totals = statistics[:-1] + shares * slopes + (gaps - shares * rises) ** 2 / spreads
            found[span] = np.nan_to_num(totals, nan=np.inf).min(axis=0)
        # The endogenous coefficient's own needs no grid.
        is_own = np.abs(whitened[:, :-1]).max(axis=1, initial=0) <= 1e-9 * np.abs(whitened[:, -1])
        deltas = moves[is_own] / (whitened[is_own, -1] * norm(self.form.x))
        found[is_own] = self.statistic(np.arctan(np.nan_to_num(deltas) / self._unit))
        count = len(self.form.u)
        return np.asarray(special.fdtrc(count, self.form.df, self.form.factor * found / count))

    def _critical(self, alpha: float) -> float:
        count = len(self.form.u)
        return float(special.fdtri(count, self.form.df, 1 - alpha)) * count / self.form.factor

    @cached_property
    def rejects_all(self) -> bool:
        """The instruments disagree. Every p would then be small, and say nothing of an effect."""
        return bool(self._on_grid.min() > self._critical(0.05))

    def _kept(self, critical: float) -> Floats:
        """The first and last angles that the value keeps, if it keeps any."""
        if self.rejects_all or not len(inside := np.flatnonzero(self._on_grid <= critical)):
            return np.empty(0)
        inner = _ANGLES[inside[[0, -1]]]
        outer = _ANGLES[(inside[[0, -1]] + [-1, 1]).clip(0, len(_ANGLES) - 1)]
        for _ in range(2):  # by false position, on finer and finer steps
            trials = np.linspace(inner, outer, 33)
            excess = self.statistic(trials.ravel()).reshape(trials.shape) - critical
            last = np.minimum((excess <= 0).cumprod(axis=0).sum(axis=0), 32) - 1
            (inner, outer), ends = (own[[last, last + 1], [0, 1]] for own in (trials, excess))
        shares = np.nan_to_num(ends[0] / (ends[0] - ends[1])).clip(0, 1)
        return np.asarray(inner + (outer - inner) * shares)

    @cached_property
    def _on_grid(self) -> Floats:
        return self.statistic(_ANGLES)

    def limits(self, whitened: Floats, alpha: float) -> Floats:
        """How far down and up each can lie from its estimate. NaN if no value is kept."""
        ends = self._kept(critical := self._critical(alpha))
        found = np.full((2, len(whitened)), np.nan)
        if len(ends) and np.abs(ends).max() >= _ANGLES[-1] - 1e-9:
            found[:] = [[-np.inf], [np.inf]]
        elif len(ends):
            for span in self._blocks(len(whitened)):
                angles = ends[0] + _NODES * (ends[1] - ends[0])
                statistics, centres, variances = self._profile(angles, whitened[span])
                margins = np.sqrt((critical - statistics).clip(0) * variances)
                found[:, span] = (centres - margins).min(axis=0), (centres + margins).max(axis=0)
        return found
