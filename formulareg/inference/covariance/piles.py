"""Groups whose outcomes all sit at one value, as when none of the treated has a rare event.

Such a group shows no variation by chance alone, and a sandwich would take its mean for certain.
"""

import operator
from functools import partial
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample
from formulareg.estimate.scores import Scores, outer_sum
from formulareg.numerics.matrix import Matrix

_PILE = 0.3  # of the rows, at the lowest or highest outcome
_UNSEEN = 0.02  # of the share that the other rows have of a typical direction


def piled_directions(data: ModelData, scores: Scores) -> Floats:
    """Orthonormal whitened directions on which only the rows of a pile bear."""
    sample = data.visible[1]
    outcomes, found = sample.used(sample.y), [np.empty((0, scores.whitener.root.shape[1]))]
    for value in (outcomes.min(), outcomes.max()):
        if _PILE * sample.count <= np.count_nonzero(outcomes == value) < sample.count:
            total = data.scan(partial(_gram_of_others, scores, value), operator.add)
            values, vectors = np.linalg.eigh(scores.whitener.finish(total))
            found.append(vectors.T[values < _UNSEEN * values.mean()])
    return np.vstack(found)


def _gram_of_others(scores: Scores, value: float, matrix: Matrix, sample: Sample) -> Any:
    roots = (sample.used(sample.y) != value) * np.sqrt(
        1 if sample.weights is None else sample.weights
    )
    return outer_sum(matrix, scores.whitener, roots, scores.sparse)
