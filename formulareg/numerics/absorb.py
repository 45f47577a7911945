"""Project columns off fixed effects without building their dummies."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from formulareg.arrays import EPS, Floats, Ints
from formulareg.errors import ConvergenceError
from formulareg.numerics import absorb_levels
from formulareg.numerics.absorb_sparse import inner
from formulareg.numerics.absorb_system import LevelSystem
from formulareg.threads import share

SWALLOWED_TOLERANCE = 1e-8
"""A column in the span of the effects keeps less than this share of its centred norm."""

# As shares of a column's norm: the residual of the normal equations that a sweep aims for, the one
# that makes another sweep needless, and the change in the column that counts as none.
_TARGET_GRADIENT = 1e-13
_SETTLED_GRADIENT = 3e-12
_SETTLED_CHANGE = 1e-10
# A residual below this share of the centred norm is only rounding error.
_NOTHING_LEFT = 1e-14
_MAX_SWEEPS = 20
# Shorter columns spend their time in Python, which threads cannot share.
_THREADED_ROWS = 100_000
# Eigenvalues of the dummies' cross-products, scaled to a unit diagonal, that count as zero.
_ZERO_EIGENVALUE = 1e-11
# A probe costs as much as a column. There are at most this many, on this many rows in all.
_MOST_PROBES, _PROBE_ROWS = 500, 30_000_000
# A redundancy leaves a gap of about 1 in the planted effects; the solver leaves far less than this.
_NOTHING_MISSED = 1e-4
# A new row can join levels that are many rows apart, and gather the error of each.
_LEAST_PROBE_ERROR, _PROBE_MARGIN = 1e-11, 1e3


class Absorber:
    """Weighted least squares on any number of fixed effects.

    `codes` holds, for each effect, every row's level from 0 up. Every level has a row, and the
    weights are positive.

    A sweep solves the normal equations for what is left of a column and subtracts the fit. What
    it misses is at most the equations' residual over the root of their least nonzero eigenvalue.
    On a poorly connected panel that can be large, so sweeps go on until one changes nothing.
    """

    def __init__(self, codes: Sequence[Ints], weights: Floats | None = None) -> None:
        self._codes = absorb_levels.as_indices(codes)
        self._weights = None if weights is None else weights / np.max(weights)
        counts = [np.bincount(code) for code in self._codes]
        self._sizes = [len(count) for count in counts]
        # Vectors with an item for each level hold the effects end to end, the largest first.
        self._order = sorted(range(len(codes)), key=lambda effect: -self._sizes[effect])
        self._ends = np.cumsum([self._sizes[effect] for effect in self._order])
        self._counts = np.concatenate([counts[effect] for effect in self._order], dtype=float)
        self._totals = self._counts if self._weights is None else self._level_sums(self._weights)
        # The equations are singular. Raising each diagonal entry by a bound on its rounding error
        # makes them definite, whatever the redundancies are, and further sweeps remove the bias.
        self._lift = EPS * (self._counts + 16)
        self._system = None
        if len(codes) > 1:
            self._system = self._build_system(self._weights, self._totals * (1 + self._lift))

    def solve(self, columns: Floats) -> tuple[Floats, list[Floats]]:
        """The residuals of k × n `columns`, which may be overwritten, and k × L effects for each.

        The first effect is free. In each later one, the lowest level of every component that it
        forms with another effect is zero. That fixes the effects unless three or more are
        redundant together, as age, period and cohort are; they are then one solution of many.
        """
        residuals = np.require(columns, np.float64, ["C_CONTIGUOUS", "WRITEABLE"])
        stacked = np.zeros((len(residuals), len(self._totals)))

        def unsettled(indices: Sequence[int]) -> list[int]:
            return [i for i in indices if not self._project(residuals[i], stacked[i])]

        work = residuals.size if residuals.shape[1] >= _THREADED_ROWS else 0
        for i in chain(*share(unsettled, range(len(residuals)), work)):
            if not self._project(residuals[i], stacked[i], thorough=True):
                raise ConvergenceError(
                    "The absorbed effects did not converge: too few rows, or rows of too little "
                    "weight, connect their levels.\nAbsorb fewer effects, merge sparse levels, or "
                    "fit a well-connected part of the data."
                )
        return residuals, self._from_references(stacked)

    @cached_property
    def rank(self) -> int:
        """The number of independent dummies.

        It is too high if three or more effects hide more redundancies than can be probed for.
        """
        by_pairs = sum(self._sizes) - sum(overlap.size for overlap in self._overlaps)
        if self._system is None or len(self._codes) == 2:
            return by_pairs
        if self._system.complement is None:
            return by_pairs - self._unweighted._hidden_redundancies()
        complement = self._build_system(None, self._counts).complement
        scale = np.sqrt(self._counts[self._ends[0] :])
        eigenvalues = np.linalg.eigvalsh(complement / np.outer(scale, scale))
        return int(self._ends[0] + np.count_nonzero(eigenvalues > _ZERO_EIGENVALUE))

    @cached_property
    def components(self) -> list[Ints]:
        """For each effect, the connected component of each level.

        A new row whose levels lie in different components cannot be predicted. With one or two
        effects every other row can be; with more, see `redundancy`.
        """
        if len(self._codes) == 1:
            return [np.zeros(self._sizes[0], dtype=np.int32)]
        if len(self._codes) == 2:
            return [self._overlaps[0].parent_labels, self._overlaps[0].child_labels]
        return absorb_levels.components(self._codes, self._sizes)

    @cached_property
    def redundancy(self) -> list[Floats] | None:
        """For three or more effects: a random change to each level's effect that alters no row.

        Its sum over a new row's levels is within ±1 if the data determine that row's prediction,
        and almost surely far outside if they do not.
        """
        missed = self._unweighted._first_probe if len(self._codes) > 2 else None
        if missed is None:
            return None
        error = max(float(np.abs(self._row_values(missed)).max()), _LEAST_PROBE_ERROR)
        return self._by_effect(missed / (_PROBE_MARGIN * error))

    @property
    def _unweighted(self) -> "Absorber":
        """Probes ignore weights, which cannot change the rank but make it harder to detect."""
        return self._without_weights or self

    @cached_property
    def _without_weights(self) -> "Absorber | None":
        return None if self._weights is None else Absorber(self._codes)

    @cached_property
    def _first_probe(self) -> Floats | None:
        return self._probe(0)

    @cached_property
    def _overlaps(self) -> list[absorb_levels.Overlap]:
        return absorb_levels.overlaps(self._codes, self._sizes)

    def _from_references(self, stacked: Floats) -> list[Floats]:
        """Shift k × L effects in place, so that each component's lowest level is zero."""
        effects = self._by_effect(stacked)
        for overlap in reversed(self._overlaps):
            _, references = np.unique(overlap.child_labels, return_index=True)
            shifts = effects[overlap.child][:, references]
            effects[overlap.child] -= shifts.take(overlap.child_labels, axis=1)
            effects[overlap.parent] += shifts.take(overlap.parent_labels, axis=1)
        return effects

    def _hidden_redundancies(self) -> int:
        """How many dummies are redundant besides those that the overlaps account for.

        Each probe finds a new one, until none is left.
        """
        most = min(max(_PROBE_ROWS // len(self._codes[0]), 1), _MOST_PROBES)
        basis = np.empty((most, len(self._counts)))
        for count in range(most):
            if (probe := self._probe(count) if count else self._first_probe) is None:
                return count
            missed = probe.copy()
            self._from_references(missed[None])
            for _ in range(2):  # Gram–Schmidt is orthogonal only after a second round
                missed -= basis[:count] @ missed @ basis[:count]
            if (length := math.sqrt(inner(missed, missed))) < _NOTHING_MISSED:
                return count
            basis[count] = missed / length
        return most

    def _probe(self, seed: int) -> Floats | None:
        """Build a column from random effects and solve for them. The error is a null vector."""
        planted = np.random.default_rng(seed).standard_normal(len(self._counts))
        column = self._row_values(planted)
        recovered = self._fit(column, _TARGET_GRADIENT * self._norm(column), thorough=False)
        if recovered is None:
            recovered = np.zeros_like(planted)
            if not self._project(column, recovered, thorough=True):
                return None
        return planted - recovered

    def _build_system(self, weights: Floats | None, diagonal: Floats) -> LevelSystem:
        return LevelSystem(
            [self._codes[effect] for effect in self._order],
            [self._sizes[effect] for effect in self._order],
            np.ones(len(self._codes[0])) if weights is None else weights,
            diagonal,
        )

    def _project(self, column: Floats, coefficients: Floats, thorough: bool = False) -> bool:
        """Move what the effects explain from a column to `coefficients`; say if that was all."""
        low, high = column.min(), column.max()
        if low == high:
            self._by_effect(coefficients)[0] += low
            column[:] = 0.0
            return True
        # A power of two scales without rounding, and keeps squares from overflowing.
        scale = 2.0 ** max(math.frexp(max(-low, high))[1] - 1, -1022)
        column *= 1 / scale
        mean = self._weighted(column).sum() / self._totals[: self._ends[0]].sum()
        column -= mean
        found = np.zeros_like(coefficients)
        settled = self._sweep_until_settled(column, found, thorough)
        self._by_effect(found)[0] += mean
        coefficients += found * scale
        column *= scale
        return settled

    def _sweep_until_settled(self, column: Floats, coefficients: Floats, thorough: bool) -> bool:
        norm = centred_norm = self._norm(column)
        for _ in range(_MAX_SWEEPS):
            tolerance = _TARGET_GRADIENT * norm
            step = self._fit(column, tolerance, thorough)
            if step is None:
                break
            coefficients += step
            change = self._row_values(step)
            column -= change
            norm = self._norm(column)

            bias = self._lift * step
            gradient = tolerance + math.sqrt(inner(bias, self._totals * bias))
            if (
                (not thorough and gradient <= _SETTLED_GRADIENT * norm)
                or norm <= _NOTHING_LEFT * centred_norm
                or self._norm(change) <= _SETTLED_CHANGE * norm
            ):
                return True
        return False

    def _fit(self, column: Floats, tolerance: float, thorough: bool) -> Floats | None:
        sums = self._level_sums(self._weighted(column))
        if self._system is None:
            return sums / self._totals
        solve = self._system.solve_thoroughly if thorough else self._system.solve_quickly
        return solve(sums, tolerance)

    def _by_effect(self, stacked: Floats) -> list[Floats]:
        """A view of each effect's levels, in the caller's order."""
        ends = dict(zip(self._order, self._ends))
        return [stacked[..., ends[i] - size : ends[i]] for i, size in enumerate(self._sizes)]

    def _level_sums(self, values: Floats) -> Floats:
        return np.concatenate([np.bincount(self._codes[effect], values) for effect in self._order])

    def _row_values(self, stacked: Floats) -> Floats:
        parts = (effect.take(code) for effect, code in zip(self._by_effect(stacked), self._codes))
        total = next(parts)
        for part in parts:
            total += part
        return total

    def _weighted(self, column: Floats) -> Floats:
        return column if self._weights is None else column * self._weights

    def _norm(self, column: Floats) -> float:
        return math.sqrt(inner(column, self._weighted(column)))
