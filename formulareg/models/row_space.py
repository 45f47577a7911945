"""More columns than rows: ridge coefficients lie in the span of the rows, of dimension n."""

import numpy as np

from formulareg.arrays import Floats, row_norms
from formulareg.design.matrix import Matrix
from formulareg.design.spec import Spec
from formulareg.models.options import Options
from formulareg.models.problem import root_of_penalty


def row_space(
    matrix: Matrix, spec: Spec, options: Options, centre: bool
) -> tuple[Floats, Floats, Floats]:
    """The working columns and y, the map to the design's coefficients, and the root of D."""
    weights = matrix.rows.weights
    design, free = matrix.dense("ridge with more columns than rows"), int(centre)
    means = np.average(design, axis=0, weights=weights)
    spreads = np.sqrt(np.average((design - means) ** 2, axis=0, weights=weights))
    spreads[np.ptp(design, axis=0) == 0] = 0.0
    scales = root_of_penalty(options, spec, spreads)[free:]
    scaled = design[:, free:] / scales
    order = np.argsort(-row_norms(scaled.T))  # longest first keeps short columns accurate
    # A basis taken from the rows themselves would spell out the first one in a saved model.
    roots = np.ones(len(scaled)) if weights is None else np.sqrt(weights)
    mixing, mixed = np.linalg.qr(scaled[:, order] * roots[:, None])
    directions, triangle = np.linalg.qr(mixed.T)
    triangle = triangle @ mixing.T / roots
    embedding = np.eye(design.shape[1], free + len(triangle))
    embedding[free + order, free:] = directions / scales[order, None]
    return np.vstack([triangle, matrix.response()]), embedding, np.append(np.zeros(free), scales)
