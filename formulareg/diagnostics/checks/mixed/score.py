"""Score tests for a further part of a mixed fit's covariance.

A part D has the score eᵀDe less its mean. That mean, and the score's variance and skew, are traces
of n × n matrices, which seeded noise estimates. What the fitted variances could take up of D is
taken out of it first.
"""

import math
from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from formulareg.arrays import Floats
from formulareg.diagnostics.mixed_rows import MixedRows

Part = Callable[[Floats], Floats]  # multiplies whitened columns

LIMITS = (1.05, 1.25)
MEASURE = "factor by which it would change a standard error, at most and roughly"
_PROBE_VALUES, _PROBES = 60_000, (4, 100)
_SEED = 1971
_MOST_CROSSED = 4  # effects in a group whose covariances are allowed for
_WILD = 4.0  # one wild row must not pass for a pattern
_NEW = 1e-3  # the share of a part's information that must be its own
_ROUNDING = 1e-12


class Scored(NamedTuple):
    above: float  # the chance of a higher score
    size: float


class Scorer:
    def __init__(self, rows: MixedRows, structure: str | None) -> None:
        self.rows, count = rows, rows.count
        probes = int(np.clip(_PROBE_VALUES // count, *_PROBES))
        noise = np.random.default_rng(_SEED).standard_normal((len(rows.errors), probes))
        # The effects' own rows take noise too, which gives the probes the residuals' covariance.
        self.probes = self._left(noise[:count] + rows.times_effects(noise[count:]))
        limits = _WILD * np.sqrt(rows.slack)
        self.errors = rows.errors[:count].clip(-limits, limits)[:, None]
        self.fitted = list(self._fitted_parts(structure))
        self.images = np.array([self._left(part(self.probes)).ravel() for part in self.fitted])
        gram = np.array([self.images @ part(self.probes).ravel() for part in self.fitted])
        scales = 1 / np.sqrt(gram.diagonal().clip(1e-300))
        scales = np.outer(scales, scales)
        self.inverse = np.linalg.pinv(gram * scales, 1e-9) * scales

    def _left(self, whitened: Floats) -> Floats:
        return self.rows.unexplained(whitened)[: self.rows.count]

    def of_effects(self, columns: Any, others: Any = None) -> Part:
        """The variance of effects with these sparse columns, or their covariance with others."""
        first = self.rows.whitener @ columns
        if others is None:
            return lambda values: np.asarray(first @ (first.T @ values))
        second = self.rows.whitener @ others
        return lambda values: np.asarray(first @ (second.T @ values) + second @ (first.T @ values))

    def of_errors(self, correlations: Any) -> Part:
        """A change in the errors' correlations, as a sparse matrix."""
        scaled = self.rows.whitener.multiply(self.rows.spreads[None]).tocsr()
        return lambda values: np.asarray(scaled @ (correlations @ (scaled.T @ values)))

    def _fitted_parts(self, structure: str | None) -> Iterator[Part]:
        rows = self.rows
        yield np.asarray
        for level in rows.random:
            assert level.grouping is not None
            columns = [level.by_group(own[None]) for own in level.effect_columns]
            for i, j in combinations_with_replacement(range(len(columns)), 2):
                if i == j or (level.grouping.is_free[i, j] and len(columns) <= _MOST_CROSSED):
                    yield self.of_effects(columns[i], None if i == j else columns[j])
        if rows.visits is not None and structure != "unstructured":
            powers = rows.visits.lags.clip(max=None if structure == "ar1" else 1, min=0)
            slopes = powers * rows.correlations[0, 1] ** (powers - 1).clip(0)
            yield self.of_errors(rows.visits.within(slopes))

    def test(self, part: Part) -> Scored | None:
        """None if the fitted covariance has this part already."""
        probes, count = self.probes, self.probes.shape[1]
        image = part(probes)
        shared = self.images @ image.ravel()
        weights = self.inverse @ shared

        def new(values: Floats) -> Floats:
            taken = sum(weight * own(values) for weight, own in zip(weights, self.fitted))
            return np.asarray(part(values) - taken)

        once = new(probes)
        left = self._left(once)
        information = float(np.vdot(once, left))
        taken = _NEW * (information + abs(weights @ shared))
        if not information > taken + _ROUNDING * np.vdot(image, image):
            return None
        information /= count
        score = float(np.vdot(self.errors, new(self.errors)) - np.vdot(probes, once) / count)
        variance = 2 * information * (1 + 1 / count)
        skew = 8 * float(np.vdot(left, new(left))) / count / variance**1.5
        basis = self.rows.basis[: self.rows.count]
        change = np.abs(np.linalg.eigvalsh(basis.T @ new(basis))).max() * abs(score) / information
        return Scored(_above(score / math.sqrt(variance), skew), math.sqrt(1 + change))


def _above(z: float, skew: float) -> float:
    """By a χ² with this skew. Its short tail ends too soon, so there the normal's is the least."""
    normal = float(special.ndtr(-z))
    if z * skew < 1e-3:
        return normal
    df = 8 / skew**2
    beyond = float(special.chdtrc(df, df + abs(z) * math.sqrt(2 * df)))
    return beyond if z > 0 else 1 - beyond
