"""A pass over the rows of chosen clusters, which leaving them out needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.design.sample import Sample
from formulareg.estimate.scores import Scores
from formulareg.formula.levels import locate
from formulareg.numerics.leave_out import ClusterRows
from formulareg.numerics.matrix import Matrix
from formulareg.threads import share

_BATCH_VALUES, _ROWS_AT_ONCE = 2**19, 200


@dataclass(frozen=True)
class RowReader:
    """Whitens the rows of chosen clusters, chunk by chunk."""

    scores: Scores
    name: str
    mean_weight: float | None = None  # set if the working model ignores the weights
    dummies: Floats | None = None

    @property
    def width(self) -> int:
        columns = self.scores.whitener.root.shape[1]
        columns += 0 if self.dummies is None else self.dummies.shape[1]
        return columns if self.mean_weight is None else 2 * columns

    def rows(self, matrix: Matrix, picks: Ints) -> Floats:
        rows = self.scores.whitened(matrix, picks, self.scores.within_root)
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
        reader = replace(self, scores=self.scores.on(matrix, sample))
        places = locate(levels.values, labels).astype(np.min_scalar_type(-len(labels)))[codes]
        picks, step = np.flatnonzero(places >= 0), max(_BATCH_VALUES // (self.width + 1), 2048)
        # Rows are sorted within stretches: long enough to hold many of each cluster, and no longer.
        stretch = max(step, _ROWS_AT_ONCE * len(labels))

        def read(starts: Sequence[int]) -> ClusterRows:
            found = ClusterRows.empty(counts, self.width + 1)
            for start in starts:
                some = picks[start : start + stretch]
                some = some[np.argsort(places[some], kind="stable")]
                for batch in np.split(some, range(step, len(some), step)):
                    found.add(reader.rows(matrix, batch), places[batch].astype(np.intp))
            return found

        parts = share(read, range(0, len(picks), stretch), len(picks) * self.width)
        return reduce(ClusterRows.merge, parts)
