"""How far leaving out each whole group moves a mixed fit's coefficients, at the fit's variances.

That is exact for a level that holds all the others. Otherwise the wider groups' effects are held.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from formulareg.arrays import Floats
from formulareg.diagnostics.mixed_rows import Level, MixedRows

_MOST_VALUES, _MOST_WORK = 2e7, 2e9  # groups × columns²; rows × columns²
_LEAST_SLACK = 1e-8


class GroupMoves:
    """Directions and moves are whitened, so their lengths are in standard errors."""

    def __init__(self, rows: MixedRows, level: Level) -> None:
        self.rows, self.level, self.codes = rows, level, rows.effects_of(level)
        count = len(self.codes)
        parts = np.ones(count), (self.codes, np.arange(count))
        self._add_up = sparse.csr_array(parts, shape=(level.count + 1, count))[:-1]

    @cached_property
    def _inverses(self) -> Floats | None:
        """The coefficients' covariance without each group, if that is within reach."""
        basis = self.rows.basis
        size = basis.shape[1]
        if self.level.count * size**2 > _MOST_VALUES or len(basis) * size**2 > _MOST_WORK:
            return None
        own = np.stack([self._add_up @ (basis * column[:, None]) for column in basis.T], axis=1)
        return np.asarray(np.linalg.inv((1 + _LEAST_SLACK) * np.eye(size) - own), float)

    @cached_property
    def moves(self) -> Floats:
        """groups × coefficients: the estimates, less those without the group."""
        scores = self._add_up @ (self.rows.basis * self.rows.errors[:, None])
        if self._inverses is None:
            return np.asarray(scores)
        return np.asarray(np.einsum("gab,gb->ga", self._inverses, scores))

    @property
    def cooks_distances(self) -> Floats:
        return np.asarray(np.mean(self.moves**2, axis=1))

    def shares(self, direction: Floats) -> Floats:
        """Each group's share of the information on a direction of unit length."""
        return np.asarray(self._add_up @ (self.rows.basis @ direction) ** 2)

    def widening(self, direction: Floats) -> Floats:
        """Its variance without each group."""
        if self._inverses is None:
            return 1 / (1 + _LEAST_SLACK - self.shares(direction))
        return np.asarray(self._inverses @ direction @ direction)
