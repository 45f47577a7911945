"""A pass over the rows of chosen clusters, which leaving them out needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.design.levels import locate
from formulareg.design.matrix import Matrix
from formulareg.design.sample import Sample
from formulareg.inference.scores import Scores
from formulareg.linalg.leave_out import ClusterRows
from formulareg.threads import share

_BATCH_VALUES = 2**19


@dataclass(frozen=True)
class RowReader:
    """Whitens the rows of chosen clusters, chunk by chunk."""

    scores: Scores
    root: Floats
    name: str
    mean_weight: float | None = None  # set if the working model ignores the weights
    dummies: Floats | None = None

    @property
    def width(self) -> int:
        columns = self.root.shape[1] + (0 if self.dummies is None else self.dummies.shape[1])
        return columns if self.mean_weight is None else 2 * columns

    def rows(self, matrix: Matrix, picks: Ints) -> Floats:
        rows = self.scores.whitened(matrix, picks, self.root)
        if self.dummies is not None:
            rows = np.hstack([rows[:, :-1], self.dummies[picks], rows[:, -1:]])
        if self.mean_weight is None or matrix.rows.weights is None:
            return rows
        roots = np.sqrt(matrix.rows.weights[picks, None] / self.mean_weight)
        return np.hstack([rows[:, :-1] * roots, rows / roots])

    def gather(
        self, labels: np.ndarray, counts: Floats, matrix: Matrix, sample: Sample
    ) -> ClusterRows:
        codes, levels = sample.grouping(self.name)
        places = locate(levels.values, labels).astype(np.min_scalar_type(-len(labels)))[codes]
        picks = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
        step = max(_BATCH_VALUES // (self.width + 1), 2048)

        def read(starts: Sequence[int]) -> ClusterRows:
            found = ClusterRows.empty(counts, self.width + 1)
            for start in starts:
                batch = picks[start : start + step]
                found.add(self.rows(matrix, batch), places[batch].astype(np.intp))
            return found

        parts = share(read, range(0, len(picks), step), len(picks) * self.width)
        return reduce(ClusterRows.merge, parts)
