"""Satterthwaite's degrees of freedom for a sandwich variance, as a function of the combination.

The variance is a sum of squares, one for each cluster. With independent errors those terms have a
covariance Γ, and the degrees of freedom are (tr Γ)² / ‖Γ‖². For a combination z, in coordinates
where tr Γ = zᵀz, the norm is a quartic. It is a sum over clusters, so it is kept without the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from formulareg.arrays import Floats, row_norms
from formulareg.numerics.leave_out import Adjusted

# A quartic in q dimensions has q⁴/4 entries, so a wide design has one for its leading coefficients.
MOST_DIMENSIONS = 20
_MOST_WORK, _MOST_VALUES = 2e10, 2e7
_MOST_HELD = 1_000_000  # values of the clusters that a fit keeps, to put off work on them
_BLOCK_VALUES = 2**20
_UNSEEN = 1e-9  # an expected variance that counts as none; in any other direction it is near 1
_PARALLEL, _HAIR = 1 - 1e-12, 1e-6
# The terms that link clusters cancel as 1/slack² does. At this slack, df is 1 whatever they are.
_LEAST_SLACK = 1e-4


@dataclass(frozen=True)
class Rest:
    """The clusters of little leverage, which count as `df` equal ones."""

    gram: Floats
    df: float


class Singles(NamedTuple):
    """What the coefficients' own degrees of freedom need."""

    root: Floats  # from whitened combinations to z
    directions: Floats  # a unit column for each coefficient, as far as the work allows
    norms: Floats  # ‖Γ‖² along each
    rest: Floats  # a quadratic form whose square is the other clusters' part of ‖Γ‖²


class Forms(NamedTuple):
    """What any other combination needs. They are exact within the span of `basis`."""

    basis: Floats  # orthonormal columns
    quartic: Floats  # a quadratic form in the products of pairs of coordinates on the basis
    bounds: Floats  # elsewhere: three quadratic forms, a, b and c, of which ‖Γ‖² ≤ a + b²


class Quartic(Protocol):
    @property
    def singles(self) -> Singles: ...

    @property
    def forms(self) -> Forms: ...


class Finished(NamedTuple):
    """A source that holds no clusters."""

    singles: Singles
    forms: Forms


@dataclass(frozen=True)
class Satterthwaite:
    """Where it is not exact, it gives a lower bound."""

    source: Quartic
    turn: Floats | None = None  # from the estimate's whitened coordinates to the source's

    @cached_property
    def singles(self) -> Singles:
        own = self.source.singles
        return own if self.turn is None else own._replace(root=self.turn @ own.root)

    def df(self, whitened: Floats) -> Floats:
        """For each row."""
        step = max(_BLOCK_VALUES // max(MOST_DIMENSIONS**2 // 2, len(self.singles.root)), 1)
        starts = range(0, max(len(whitened), 1), step)
        norms = np.concatenate([self._norms(whitened[start : start + step]) for start in starts])
        return 1 / np.clip(norms, 1e-300, 1.0)

    def joint(self, axes: Floats, most: float, distances: Floats) -> tuple[float, float]:
        """A factor for these rows' F statistic, and its denominator's df. NaN if they are too many.

        The estimated covariance is taken for a Wishart matrix, which makes this Hotelling's T².
        """
        count, wishart = len(axes), min(most, self.joint_df(axes))
        df = wishart - count + 1 if wishart > count - _HAIR else np.nan
        return df / wishart, df

    def joint_df(self, whitened: Floats) -> float:
        """Those of a Wishart matrix that varies as much as the covariance of these rows does."""
        if len(whitened) < 2:
            return float(self.df(whitened)[0])
        singles, (basis, quartic, bounds) = self.singles, self.source.forms
        z = np.linalg.qr((whitened @ singles.root).T)[0].T
        count, inside = len(z), z @ basis
        if count < 2:
            return float(self.df(whitened)[0])
        rest = z @ singles.rest @ z.T if len(singles.rest) else np.zeros((1, 1))
        moments = count * (count + 2)  # the mean of ‖z‖⁴ for a normal z in their span
        of_rest = (rest.trace() ** 2 + 2 * np.sum(rest**2)) / moments
        if len(bounds) and row_norms(inside).min() < _PARALLEL:
            own, ties, traces = (_form(form, z).sum() for form in np.split(bounds, 3))
            bound = (own + traces) * (1 + ties / count) / (count * (count + 1))
            return max(1 / (bound + of_rest), 1 / float(np.mean(1 / self.df(whitened))))
        # The mean of ‖Γ‖² over every direction in the span, by Isserlis's theorem.
        span, (i, j) = inside.T @ inside, _pairs(inside.shape[1])
        pairs = np.outer(span[i, j], span[i, j])
        pairs += span[np.ix_(i, i)] * span[np.ix_(j, j)] + span[np.ix_(i, j)] * span[np.ix_(j, i)]
        return 1 / max(float(np.sum(quartic * pairs)) / moments + of_rest, 1e-300)

    def _norms(self, whitened: Floats) -> Floats:
        singles = self.singles
        z = _at_unit_length(whitened) @ singles.root
        # A parameter such as σ can have no part in these clusters' terms but rounding.
        z = _at_unit_length(z * (row_norms(z) ** 2 > _UNSEEN)[:, None])
        norms = np.where(z.any(axis=1), np.nan, 0.0)
        rows, places = np.nonzero(np.abs(z @ singles.directions) >= _PARALLEL)
        norms[rows] = singles.norms[places]
        if len(others := np.flatnonzero(np.isnan(norms))):
            norms[others] = self._by_forms(z[others])
        return norms + _form(singles.rest, z) ** 2 if len(singles.rest) else norms

    def _by_forms(self, z: Floats) -> Floats:
        basis, quartic, bounds = self.source.forms
        inside, (first, second) = z @ basis, _pairs(basis.shape[1])
        norms = _form(quartic, inside[:, first] * inside[:, second])
        if len(outside := np.flatnonzero(row_norms(inside) < _PARALLEL)) and len(bounds):
            own, ties, _ = np.split(bounds, 3)
            norms[outside] = _form(own, z[outside]) + _form(ties, z[outside]) ** 2
        return norms


def _at_unit_length(rows: Floats) -> Floats:
    return rows / row_norms(rows).clip(1e-300)[:, None]


def _form(matrix: Floats, rows: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows @ matrix, rows)


def _pairs(size: int) -> tuple[np.ndarray, ...]:
    return np.nonzero(np.arange(size)[:, None] <= np.arange(size))


def _flat(stack: Floats) -> Floats:
    return stack.reshape(-1, stack.shape[-1])


def satterthwaite(
    stacks: Sequence[Adjusted], signs: Floats, targets: Floats, rest: Rest | None = None
) -> Satterthwaite:
    """`targets` are the whitened coefficients, in the order in which they deserve exact figures."""
    source = _Clusters(stacks, signs, targets, rest)
    is_small = sum(stack.links.size for stack in stacks) <= _MOST_HELD
    return Satterthwaite(source if is_small else Finished(source.singles, source.forms))


@dataclass
class _Clusters:
    """Works out each part when it is first wanted: the forms can cost ten times a small fit."""

    stacks: Sequence[Adjusted]
    signs: Floats
    targets: Floats
    rest: Rest | None

    @cached_property
    def _prepared(self) -> tuple["_Terms", Singles]:
        spreads = [stack.pulls * np.sqrt(stack.slack)[..., None] for stack in self.stacks]
        expected, rest = sum(_flat(spread).T @ _flat(spread) for spread in spreads), self.rest
        values, vectors = np.linalg.eigh(expected if rest is None else expected + rest.gram)
        values, vectors = values[values > _UNSEEN], vectors[:, values > _UNSEEN]
        root, back = vectors * np.sqrt(values), vectors / np.sqrt(values)
        terms = _Terms([spread @ back for spread in spreads], self.stacks, self.signs)
        most = MOST_DIMENSIONS + int(_MOST_WORK / terms.work(1))
        z = _at_unit_length(_at_unit_length(self.targets[:most]) @ root).T
        of_rest = np.empty((0, 0)) if rest is None else back.T @ rest.gram @ back / rest.df**0.5
        return terms, Singles(root, z, terms.norms(z), of_rest)

    @property
    def singles(self) -> Singles:
        return self._prepared[1]

    @cached_property
    def forms(self) -> Forms:
        terms, singles = self._prepared
        size = singles.root.shape[1]
        dimensions = min(size, MOST_DIMENSIONS)
        while dimensions > 1 and not terms.can_afford(dimensions):
            dimensions -= 1
        basis, bounds = np.eye(size), np.empty((0, size))
        if dimensions < size:
            basis, bounds = np.linalg.qr(singles.directions[:, :dimensions])[0], terms.bounds()
        return Forms(basis, _quartic(*terms.along(basis), self.signs), bounds)

    def __reduce__(self) -> tuple[object, ...]:
        return Finished, (self.singles, self.forms)  # so that a copy rounds as the original does


class _Terms:
    """Γ in z: cluster g's own entry is ‖spread_g·z‖², and links_gᵀ·pulls_g·z ties it to others."""

    def __init__(self, spreads: list[Floats], stacks: Sequence[Adjusted], signs: Floats) -> None:
        self.spreads, self.signs = spreads, signs
        self.links = [s.links / np.sqrt(s.slack.clip(_LEAST_SLACK))[..., None] for s in stacks]
        self.clusters = sum(map(len, spreads))

    def work(self, dimensions: int) -> float:
        side, other = sorted([self.clusters, len(self.signs)])
        return (side * dimensions) ** 2 * other + (side**2 + self.clusters) * dimensions**4 / 4

    def can_afford(self, dimensions: int) -> bool:
        values = (min(self.clusters, len(self.signs)) * dimensions) ** 2
        return self.work(dimensions) <= _MOST_WORK and values <= _MOST_VALUES

    def along(self, basis: Floats) -> tuple[Floats, Floats]:
        """By cluster: its own entry as a form on the basis, and its ties as a linear map."""
        spreads = [spread @ basis for spread in self.spreads]
        own = [spread.swapaxes(1, 2) @ spread for spread in spreads]
        ties = [links.swapaxes(1, 2) @ spread for links, spread in zip(self.links, spreads)]
        return np.concatenate(own), np.concatenate(ties)

    def norms(self, singles: Floats) -> Floats:
        """‖Γ‖² along each column."""
        found = [np.empty(0)]
        for start in range(0, singles.shape[1], MOST_DIMENSIONS):
            spreads = [
                spread @ singles[:, start : start + MOST_DIMENSIONS] for spread in self.spreads
            ]
            own = np.concatenate([np.einsum("grk,grk->gk", spread, spread) for spread in spreads])
            pairs = zip(spreads, self.links)
            ties = np.concatenate([np.einsum("grk,grw->kgw", *pair) for pair in pairs], axis=1)
            signed, turned = ties * self.signs, ties.swapaxes(1, 2)
            # Of two matrices with the same norm, the smaller is formed.
            square = signed @ turned if self.clusters <= len(self.signs) else turned @ signed
            diagonal = np.einsum("kgw,kgw->gk", signed, ties)
            found.append(np.einsum("kij,kji->k", square, square) + np.sum(own**2 - diagonal**2, 0))
        return np.concatenate(found)

    def bounds(self) -> Floats:
        """By Cauchy and Schwarz: for Γ's diagonal, for the rest of it, and for joint tests."""
        forms = np.zeros((3, *[self.spreads[0].shape[-1]] * 2))
        for spread, links in zip(self.spreads, self.links):
            for form, rows in zip(forms, (spread, links)):
                form += _flat(spread).T @ _flat(rows @ rows.swapaxes(1, 2) @ spread)
            traces = np.sum(spread**2, axis=(1, 2), keepdims=True)
            forms[2] += _flat(spread).T @ _flat(spread * traces)
        return _flat(forms)


def _quartic(own: Floats, ties: Floats, signs: Floats) -> Floats:
    """‖Γ‖², where Γ is `own` on its diagonal and ties·signs·tiesᵀ off it."""
    clusters, width, size = ties.shape
    first, second = _pairs(size)
    halves = np.where(first == second, 0.5, 1.0)

    def folded(forms: Floats) -> Floats:
        return (forms[:, first, second] + forms[:, second, first]) * halves

    def squares(forms: Floats) -> Floats:
        rows = folded(forms)
        return rows.T @ rows

    # Ties·signs·tiesᵀ has the norm of signs·tiesᵀ·ties, so the smaller of the two is formed.
    if clusters <= width:
        flat, side = ties.swapaxes(0, 1).reshape(width, -1), clusters
        products = (flat.T * signs) @ flat
    else:
        flat, side = ties.reshape(clusters, -1), width
        products = flat.T @ flat
    forms = products.reshape(side, size, side, size).swapaxes(1, 2)
    if clusters <= width:
        return squares(own) + 2 * squares(forms[np.triu_indices(side, 1)])
    rows = folded(forms.reshape(side * side, size, size))
    with_diagonal = (rows.T * np.outer(signs, signs).ravel()) @ rows
    total = squares(own) + with_diagonal - squares((ties.swapaxes(1, 2) * signs) @ ties)
    return (total + total.T) / 2
