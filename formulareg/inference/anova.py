"""Tests of whole terms, from the summary of the rows and with no refitting."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from formulareg.arrays import Floats, Mask, row_norms
from formulareg.design.cells import Nest, cell_rows, numbers_of, shape_of, with_parents
from formulareg.design.layout import Names, Subterm
from formulareg.design.spec import Spec
from formulareg.errors import FormulaRegError
from formulareg.estimate import Fit
from formulareg.inference import aliasing, wald
from formulareg.inference.nesting import nests

# A sum of squares, and the Wald test under the fit's covariance.
_Test = tuple[float, wald.Wald]
# Orthonormal whitened directions, and how far the fit is along each.
_Hypothesis = tuple[Floats, Floats]
_TYPES = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}


def anova(fit: Fit, kind: int | str) -> pd.DataFrame:
    """A row for each term."""
    fit.require_squared_loss("anova()", "Use test() for a Wald test of a term.")
    fit.require_no_penalty("anova()")
    if not isinstance(kind, int | str | np.integer) or kind not in _TYPES:
        raise FormulaRegError(f"type={kind!r} is not a type of ANOVA. Choose 1, 2 or 3.")
    tests = (_sequential, _respecting_margins, _equally_weighted)[_TYPES[kind] - 1](fit)
    rows = [(t.df_num, sum_sq, t.fvalue, t.pvalue, t.df_denom) for sum_sq, t in tests]
    index = [":".join(term) for term in fit.spec.term_columns()]
    names = ["df", "sum_sq", "F", "p", *["df_denom"] * fit.options.has_own_df]
    return pd.DataFrame([row[: len(names)] for row in rows], index, names)


def _test(fit: Fit, directions: Floats, distances: Floats) -> _Test:
    return float(distances @ distances), wald.test(fit.covariance, directions, distances)


def _units(count: int, picks: list[int]) -> Floats:
    rows = np.zeros((len(picks), count))
    rows[np.arange(len(picks)), picks] = 1.0
    return rows


def _sequential(fit: Fit) -> Iterator[_Test]:
    """Q was built in the order of the terms, so each term owns some of its columns."""
    target = fit.problem.summary.fit.target
    live = np.setdiff1d(np.arange(len(fit.spec.names)), fit.estimate.aliased)
    for columns in fit.spec.term_columns().values():
        own = np.flatnonzero(np.isin(live, columns)).tolist()
        yield _test(fit, _units(len(target), own), target[own])


def _constrained(fit: Fit, null: Floats, constraints: Floats) -> _Hypothesis:
    """As much of constraints·w = 0 as the data can estimate."""
    if null.shape[1] and len(constraints):
        sizes = aliasing.column_sizes(fit)
        sizes[sizes == 0] = 1.0
        constraints = constraints / row_norms(constraints / sizes)[:, None]
        leaks = constraints @ (null / row_norms(null.T * sizes))
        if (largest := np.abs(leaks).max()) > 1e-8:
            constraints = null_space(leaks.T, 1e-8 / largest).T @ constraints
    if not len(constraints):
        return np.empty((0, fit.estimate.root.shape[1])), np.empty(0)
    return wald.standardised(fit, constraints)


def _null(fit: Fit) -> Floats:
    return aliasing.natural_null(fit) if len(fit.estimate.aliased) else fit.estimate.null


def _respecting_margins(fit: Fit) -> Iterator[_Test]:
    """Each term after all others but those that contain it."""
    terms, count, null = fit.spec.term_columns(), len(fit.spec.names), _null(fit)
    interactions = [(frozenset(term), columns) for term, columns in terms.items() if len(term) > 1]
    for term, own in terms.items():
        above = [c for other, columns in interactions if other > frozenset(term) for c in columns]
        both = _constrained(fit, null, _units(count, own + above))
        rest = _constrained(fit, null, _units(count, above))
        yield _beyond(fit, both, rest) if len(rest[1]) else _test(fit, *both)


def _beyond(fit: Fit, both: _Hypothesis, rest: _Hypothesis) -> _Test:
    """What one hypothesis adds to another that it contains."""
    added = np.linalg.svd(rest[0] @ both[0].T)[2][len(rest[0]) :]
    sum_sq, test = _test(fit, added @ both[0], added @ both[1])
    if fit.covariance.meat is None or fit.covariance.satterthwaite:
        return sum_sq, test
    # As in car, it is the gain in Wald's statistic. Satterthwaite's df need a fixed hypothesis.
    whole, part = (wald.test(fit.covariance, *hypothesis) for hypothesis in (both, rest))
    gain = np.maximum(whole.fvalue * whole.df_num - part.fvalue * part.df_num, 0.0)
    return sum_sq, wald.Wald.of(float(gain), len(added), fit.covariance.df)


def _equally_weighted(fit: Fit) -> Iterator[_Test]:
    """Each term's contrasts, averaged equally over the levels of other factors.

    A nested factor is averaged, and compared, within each cell of its parents.
    """
    spec, null, nested = fit.spec, _null(fit), nests(fit)
    by_numeric: dict[frozenset[str], list[tuple[Subterm, range]]] = {}
    by_term: dict[int, list[Subterm]] = {}
    for subterm, span in zip(spec.layout.subterms, spec.spans):
        by_numeric.setdefault(numbers_of(spec, subterm.factors), []).append((subterm, span))
        by_term.setdefault(subterm.term, []).append(subterm)
    by_term.pop(-1, None)
    for subterms in by_term.values():
        parts = []
        for tested in subterms:
            factors = with_parents(tested.factors, nested)
            cells = np.zeros((*shape_of(spec, factors), len(spec.names)))
            for other, span in by_numeric[numbers_of(spec, factors)]:
                cells[..., span.start : span.stop] = cell_rows(spec, other, factors, nested)
            compared = set(tested.factors) & set(spec.levels) - tested.full
            axes = [place for place, name in enumerate(factors) if name in compared]
            parts.append(_contrasts(cells, axes, _occupied(spec, factors, nested)))
        constraints = np.vstack(parts)
        constraints[np.abs(constraints) < 1e-13] = 0.0
        yield _test(fit, *_constrained(fit, null, constraints[constraints.any(axis=1)]))


def _occupied(spec: Spec, factors: Names, nested: Sequence[Nest]) -> Mask:
    """The cells in which every nested level is within its own parents."""
    found = np.ones(shape_of(spec, factors), dtype=bool)
    places = np.indices(found.shape, sparse=True)
    for nest in (nest for nest in nested if nest.child in factors):
        found &= nest.cells[tuple(places[factors.index(name)] for name in nest.factors)]
    return found


def _contrasts(cells: Floats, axes: list[int], occupied: Mask) -> Floats:
    """Combinations of the occupied cells' rows whose weights add to zero along each axis."""
    if occupied.all() or not axes:
        for axis in axes:
            cells = np.delete(cells, 0, axis) - cells.take([0], axis)
        return cells.reshape(-1, cells.shape[-1]) if axes else cells[occupied]
    places = np.argwhere(occupied)
    lines = [
        np.unique(places * (np.arange(occupied.ndim) != a), axis=0, return_inverse=True)
        for a in axes
    ]
    sums = [np.arange(len(own))[:, None] == line.ravel() for own, line in lines]
    return np.asarray(null_space(np.vstack(sums).astype(float)).T @ cells[occupied])


def joint_test(fit: Fit, columns: list[int]) -> wald.Wald:
    """That these coefficients are all zero, as far as they can be estimated."""
    return _test(fit, *_constrained(fit, _null(fit), _units(len(fit.spec.names), columns)))[1]
