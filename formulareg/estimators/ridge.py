"""Ridge's penalty, ½·λ·wᵀDw, as every estimator takes it."""

from collections.abc import Callable

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.model_data import ModelData
from formulareg.design.spec import Spec
from formulareg.estimate.capabilities import Shrinkage
from formulareg.estimators.options import Options, Ridge


def root_of_penalty(ridge: Ridge | None, spec: Spec, find_spreads: Callable[[], Floats]) -> Floats:
    """The root of D's diagonal."""
    scales = np.ones(len(spec.names))
    if ridge is not None and ridge.standardize:
        spreads = find_spreads()
        scales = np.where(spreads > 0, spreads, 1.0)
    if spec.recipe.intercept:
        scales[0] = ridge is not None and ridge.penalize_intercept
    return scales


def design_scales(data: ModelData, ridge: Ridge | None) -> Floats:
    if data.embedding is not None:
        return data.embedding_scales
    return root_of_penalty(ridge, data.spec, lambda: data.spreads)


def working_scales(data: ModelData, ridge: Ridge | None) -> Floats:
    """The same for the working columns. A basis of the row space has D built into it."""
    if data.embedding is None:
        return design_scales(data, ridge)
    return np.append(data.embedding_scales[:1] > 0, np.ones(data.embedding.shape[1] - 1))


def shrinkage(data: ModelData, options: Options, strength: float) -> Shrinkage | None:
    if not options.is_penalised:
        return None
    scales = design_scales(data, options.ridge)
    return Shrinkage(strength, scales, is_custom=options.penalty is not None)
