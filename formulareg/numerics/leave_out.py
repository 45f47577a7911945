"""What leaving out each cluster does to a least-squares fit, from the cluster's own rows.

A row here is whitened, so that all the rows together have orthonormal columns, and has its
residual at the end. Only a cluster's cross-products matter, so a large one is held as its Gram
matrix.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from formulareg.arrays import Floats, Ints

_NOTHING = 1e-20  # a share of a direction


@dataclass
class ClusterRows:
    """The rows of clusters numbered from 0, which merge across chunks."""

    slots: Ints  # each cluster's place in `grams`, or -1 if its rows are kept
    grams: Floats
    kept: list[tuple[Floats, Ints]] = field(default_factory=list)

    @classmethod
    def empty(cls, counts: Floats, width: int) -> "ClusterRows":
        """For clusters that will get these numbers of rows."""
        is_large = counts > width
        slots = np.where(is_large, np.cumsum(is_large) - 1, -1)
        return cls(slots, np.zeros((np.count_nonzero(is_large), width, width)))

    def add(self, rows: Floats, clusters: Ints) -> None:
        """`clusters` must be in order."""
        slots = self.slots[clusters]
        if (is_small := slots < 0).any():
            self.kept.append((rows[is_small], clusters[is_small]))
        starts = np.flatnonzero(np.diff(slots, prepend=-2)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(slots)]):
            if slots[start] >= 0:
                self.grams[slots[start]] += np.dot(rows[start:stop].T, rows[start:stop])

    def merge(self, other: "ClusterRows") -> "ClusterRows":
        return ClusterRows(self.slots, self.grams + other.grams, self.kept + other.kept)

    def stacks(self) -> Iterator[tuple[Ints, Floats]]:
        """Some clusters, and their rows as clusters × rows × width, padded with rows of zeros.

        Each cluster's rows are turned to be orthogonal, apart from their residuals.
        """
        if len(self.grams):
            values, vectors = np.linalg.eigh(self.grams[:, :-1, :-1])
            lengths, directions = np.sqrt(values.clip(_NOTHING))[..., None], vectors.swapaxes(1, 2)
            residuals = directions @ self.grams[:, :-1, -1:] / lengths
            yield np.flatnonzero(self.slots >= 0), np.dstack([directions * lengths, residuals])
        if not self.kept:
            return
        rows, clusters = map(np.concatenate, zip(*self.kept))
        order, counts = np.argsort(clusters, kind="stable"), np.bincount(clusters)
        starts, octaves = np.cumsum(counts) - counts, np.frexp(counts)[1]
        for octave in np.unique(octaves[counts > 0]):
            members = np.flatnonzero(octaves == octave)
            places = np.arange(counts[members].max())
            is_row = places < counts[members, None]
            stack = rows[order[(starts[members, None] + places) * is_row]]
            stack *= is_row[:, :, None]
            yield members, _turned(stack, stack[..., :-1] @ stack[..., :-1].swapaxes(1, 2))


def _turned(stack: Floats, products: Floats) -> Floats:
    """The rows in the basis in which their `products` are diagonal."""
    return np.linalg.eigh(products)[1].swapaxes(1, 2) @ stack


@dataclass(frozen=True)
class Adjusted:
    """A stack of clusters, each turned so that its residuals are uncorrelated with each other.

    Under the working model, residuals have the covariance I + links·signs·linksᵀ.
    """

    links: Floats  # clusters × rows × any
    slack: Floats  # clusters × rows: each residual's variance, which is one less its leverage
    pulls: Floats  # clusters × rows × coefficients: the weight given to each residual


@dataclass(frozen=True)
class LeftOut:
    steps: Floats  # clusters × coefficients
    sole: Floats  # a row for each direction that one cluster alone determines
    adjusted: list[Adjusted]
    signs: Floats


def leave_out(
    rows: ClusterRows, size: int, power: float, least_slack: float, coupling: Floats | None = None
) -> LeftOut:
    """Divide each cluster's residuals by their covariance to this power: 1 is the jackknife.

    The first `size` columns belong to the coefficients. The residuals' covariance is
    I + rows·coupling·rowsᵀ, and the coupling is −I unless it is given. If it is, a row has two
    halves: times its weight, and plain.
    """
    signs, turn, plain = -np.ones(rows.grams.shape[1] - 1), None, 0
    if coupling is not None:
        values, vectors = np.linalg.eigh(coupling)
        signs, turn = np.sign(values), vectors * np.sqrt(np.abs(values))
        plain = len(coupling) // 2
    steps, sole, adjusted = np.zeros((len(rows.slots), size)), [np.empty((0, size))], []
    for members, stack in rows.stacks():
        links = stack[..., :-1]
        if coupling is not None and turn is not None:
            stack = _turned(stack, links @ coupling @ links.swapaxes(1, 2))
            links = stack[..., :-1] @ turn
        slack = 1 + (links * links) @ signs
        is_sole = slack <= least_slack
        slack[is_sole] = 1.0
        pulls = stack[..., :size] * (~is_sole / slack**power)[..., None]
        steps[members] = (stack[:, None, :, -1] @ pulls)[:, 0]
        sole.append(stack[is_sole][:, plain : plain + size])
        adjusted.append(Adjusted(links, slack, pulls))
    return LeftOut(steps, np.concatenate(sole), adjusted, signs)
