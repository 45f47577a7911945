"""Which factors lie within which. The fit's sums show it, so streams and saved models do too."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.design.cells import Nest, cell_sums, shape_of
from formulareg.estimate import Estimate

_EMPTY = 1e-10  # a cell with this share of the weight holds only rounding
_MOST_CELLS = 50_000_000


def column_means(fit: Estimate) -> Floats | None:
    """The weighted mean of each shifted column. None with more columns than rows."""
    data = fit.data
    if data.absorption is not None:
        return np.append(1.0, data.absorption.means[:-1])
    if data.embedding is not None:
        return None
    return data.sums.columns / data.total_weight


def nests(fit: Estimate) -> tuple[Nest, ...]:
    """A nest leaves cells empty, and so columns aliased. Without those there is nothing to find."""
    if not len(fit.coefficients.aliased):
        return ()
    if "nests" not in fit.kept:
        fit.kept["nests"] = {nest.child: nest for nest in (*_in_formula(fit), *_in_data(fit))}
    return tuple(fit.kept["nests"].values())


def _in_formula(fit: Estimate) -> Iterator[Nest]:
    """A factor that is in no term without certain others, as unit is in `arm / unit`."""
    spec, means = fit.spec, column_means(fit)
    company = {
        name: set.intersection(*(set(term) for term in spec.recipe.terms if name in term))
        for name in spec.levels
    }
    for child, beside in company.items():
        parents = tuple(name for name in company if name in beside and child not in company[name])
        if parents and means is not None:
            shares = cell_sums(spec, (*parents, child), means)
            if shares is not None and (shares < _EMPTY).any():
                yield Nest(parents, child, shares > _EMPTY)


def _in_data(fit: Estimate) -> Iterator[Nest]:
    """A factor of which each level occurs with one level of a coarser factor."""
    spec = fit.spec
    if len(spec.levels) < 2:
        return
    # Each level's indicator on an orthonormal basis, so that their products count shared rows.
    found = {name: cell_sums(spec, (name,), fit.data.factor) for name in spec.levels}
    indicators = {name: own for name, own in found.items() if own is not None}
    homes: dict[str, dict[str, Ints]] = {}
    for child, parent in itertools.permutations(indicators, 2):
        if spec.sizes[child] > spec.sizes[parent]:
            home = _home(fit, indicators[child], indicators[parent])
            if home is not None:
                homes.setdefault(child, {})[parent] = home
    for child, own in homes.items():
        shape = shape_of(spec, (*own, child))
        if math.prod(shape) <= _MOST_CELLS:
            cells = np.zeros(shape, dtype=bool)
            cells[(*own.values(), np.arange(shape[-1]))] = True
            yield Nest(tuple(own), child, cells)


def _home(fit: Estimate, children: Floats, parents: Floats) -> Ints | None:
    """Each child's parent, if every parent's indicator is the sum of its children's."""
    if fit.effects:  # the effects have taken the constant, and part of every indicator
        children, parents = children[1:], parents[1:]
        weights = np.linalg.lstsq(children, parents, rcond=1e-9)[0]
        home = (weights - weights.min(axis=0)).argmax(axis=1)
    else:
        home = (children.T @ parents).argmax(axis=1)
    gaps = children @ np.eye(parents.shape[1])[home] - parents
    is_whole = len(np.unique(home)) == parents.shape[1]
    return home if is_whole and np.sum(gaps**2) < _EMPTY * np.sum(parents**2) else None
