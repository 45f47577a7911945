"""Tests of whole terms. Wald's need no refitting, and so no rows."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from formulareg.arrays import Floats, Mask, row_norms
from formulareg.design.cells import Nest, cell_rows, numbers_of, shape_of, with_parents
from formulareg.design.layout import Names, Subterm
from formulareg.design.spec import Spec
from formulareg.errors import FormulaRegError, check_choice, listing, warn
from formulareg.estimate import Estimate
from formulareg.inference import likelihood_ratio, wald
from formulareg.inference.aliasing import estimable_part
from formulareg.inference.nesting import nests

# A sum of squares, and the Wald test under the fit's covariance.
_Test = tuple[float, wald.Wald]
# Constraints that remove a term and those that it is tested before, and then only the latter.
_Hypothesis = tuple[Floats, Floats]
_TYPES = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}


def anova(fit: Estimate, kind: int | str, method: str = "wald") -> pd.DataFrame:
    """A row for each term."""
    if not fit.describes_mean:
        fit.require_squares("anova()", "Use test() for a Wald test of a term.")
    fit.require_no_penalty("anova()")
    if not isinstance(kind, int | str | np.integer) or kind not in _TYPES:
        raise FormulaRegError(f"type={kind!r} is not a type of ANOVA. Choose 1, 2 or 3.")
    check_choice("method", method, ("wald", "lr"))
    find = (_sequential, _respecting_margins, _equally_weighted)[_TYPES[kind] - 1]
    index = [":".join(term) for term in fit.spec.term_columns()]
    if method == "lr":
        likelihood_ratio.require_likelihood(fit, 'anova(method="lr")')
        ratios = (_by_likelihood(fit, *hypothesis) for hypothesis in find(fit))
        return pd.DataFrame(
            [(t.df_num, lr, t.pvalue) for lr, t in ratios], index, ["df", "lr", "p"]
        )
    tests: Iterable[_Test] = (_by_wald(fit, *hypothesis) for hypothesis in find(fit))
    if _TYPES[kind] == 1 and fit.squares is not None:
        tests = _along_basis(fit, fit.squares.target)
    rows = [(t.df_num, sum_sq, t.fvalue, t.pvalue, t.df_denom) for sum_sq, t in tests]
    df, sum_sq, *others = np.reshape(rows, (-1, 5)).T
    columns = {"df": df.astype(np.int64)} | ({"sum_sq": sum_sq} if fit.squares else {})
    names = ["F", "p"] + ["df_denom"] * (fit.squares is None or fit.covariance.has_own_df)
    return pd.DataFrame(columns | dict(zip(names, others)), index, copy=False)


def warn_if_withheld(fit: Estimate, table: pd.DataFrame) -> None:
    if fit.coefficients.unbounded.size and "F" in table and table["F"].isna().any():
        warn(
            f"there is no Wald test of {listing(table.index[table['F'].isna()], 5, str)}, since a "
            'coefficient has no finite estimate. Use anova(method="lr").'
        )


def _count(fit: Estimate, removed: Floats, before: Floats) -> int:
    """A hypothesis's degrees of freedom, with those of any unbounded coefficients."""
    pair = (estimable_part(fit, own, with_unbounded=False) for own in (removed, before))
    ranks = [
        np.linalg.matrix_rank(own / row_norms(own)[:, None]) if len(own) else 0 for own in pair
    ]
    return int(ranks[0] - ranks[1])


def _test(fit: Estimate, directions: Floats, distances: Floats) -> _Test:
    return float(distances @ distances), wald.test(fit.covariance, directions, distances)


def _units(count: int, picks: list[int]) -> Floats:
    rows = np.zeros((len(picks), count))
    rows[np.arange(len(picks)), picks] = 1.0
    return rows


def _along_basis(fit: Estimate, target: Floats) -> Iterator[_Test]:
    """Type I for least squares. Q was built in the order of the terms, so each owns some of it."""
    live = np.setdiff1d(np.arange(len(fit.spec.names)), fit.coefficients.aliased)
    for columns in fit.spec.term_columns().values():
        own = np.flatnonzero(np.isin(live, columns)).tolist()
        yield _test(fit, _units(len(target), own), target[own])


def _by_wald(fit: Estimate, removed: Floats, before: Floats) -> _Test:
    sum_sq, test = _of_finite_part(fit, removed, before)
    if fit.coefficients.unbounded.size:
        test = wald.if_whole(test, _count(fit, removed, before))
    return sum_sq, test


def _of_finite_part(fit: Estimate, removed: Floats, before: Floats) -> _Test:
    both = wald.standardised(fit, estimable_part(fit, removed))
    if not len(before := estimable_part(fit, before)):
        return _test(fit, *both)
    rest = wald.standardised(fit, before)
    added = _beyond(both[0], rest[0])
    sum_sq, test = _test(fit, added @ both[0], added @ both[1])
    if fit.covariance.meat is None or fit.covariance.satterthwaite:
        return sum_sq, test
    # As in car, it is the gain in Wald's statistic. Satterthwaite's df need a fixed hypothesis.
    whole, part = (wald.test(fit.covariance, *hypothesis) for hypothesis in (both, rest))
    gain = np.maximum(whole.fvalue * whole.df_num - part.fvalue * part.df_num, 0.0)
    return sum_sq, wald.Wald.of(float(gain), len(added), fit.covariance.df)


def _beyond(both: Floats, rest: Floats) -> Floats:
    """The combinations of some directions that are orthogonal to others among them."""
    return np.linalg.svd(rest @ both.T)[2][len(rest) :] if len(rest) else np.eye(len(both))


def _by_likelihood(fit: Estimate, removed: Floats, before: Floats) -> tuple[float, wald.Wald]:
    """A level with no finite estimate takes its full part in this test."""
    pair = [estimable_part(fit, own, with_unbounded=False) for own in (removed, before)]
    whole, part = (likelihood_ratio.deviance(fit, own, np.zeros(len(own))) for own in pair)
    both, rest = (wald.standardised(fit, estimable_part(fit, own))[0] for own in pair)
    ratio, count = max(whole - part, 0.0), _count(fit, removed, before)
    return ratio, likelihood_ratio.test(fit, ratio, count, _beyond(both, rest) @ both)


def _sequential(fit: Estimate) -> Iterator[_Hypothesis]:
    """Each term after those before it."""
    terms, count = list(fit.spec.term_columns().values()), len(fit.spec.names)
    for place, own in enumerate(terms):
        later = [column for columns in terms[place + 1 :] for column in columns]
        yield _units(count, own + later), _units(count, later)


def _respecting_margins(fit: Estimate) -> Iterator[_Hypothesis]:
    """Each term after all others but those that contain it."""
    terms, count = fit.spec.term_columns(), len(fit.spec.names)
    interactions = [(frozenset(term), columns) for term, columns in terms.items() if len(term) > 1]
    for term, own in terms.items():
        above = [c for other, columns in interactions if other > frozenset(term) for c in columns]
        yield _units(count, own + above), _units(count, above)


def _equally_weighted(fit: Estimate) -> Iterator[_Hypothesis]:
    """Each term's contrasts, averaged equally over the levels of other factors.

    A nested factor is averaged, and compared, within each cell of its parents.
    """
    spec, nested = fit.spec, nests(fit)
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
        yield constraints[constraints.any(axis=1)], constraints[:0]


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


def joint_test(fit: Estimate, columns: list[int]) -> wald.Wald:
    """That these coefficients are all zero, but for aliased ones. NaN if one is not finite."""
    constraints = _units(len(fit.spec.names), columns)
    return _by_wald(fit, constraints, constraints[:0])[1]
