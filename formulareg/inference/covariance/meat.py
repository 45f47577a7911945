"""What each kind of robust errors makes of the scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from formulareg.arrays import Floats, Mask, row_norms
from formulareg.estimate import Estimate
from formulareg.inference.covariance.kinds import LOW_LEVERAGE
from formulareg.numerics.leave_out import Adjusted
from formulareg.numerics.satterthwaite import Rest, Satterthwaite, satterthwaite

_TRACE = 1e-6  # a combination's weight on a direction that is only rounding


@dataclass(frozen=True)
class Meat:
    """The covariance of the whitened coefficients, with any small-sample factor in `scale`."""

    description: str
    matrix: Floats
    scale: float
    df: float
    sole: Floats  # a row for each direction that one row or cluster alone determines
    satterthwaite: tuple[Satterthwaite, ...] = ()
    warnings: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()  # for the summary alone

    def turned_back(self, turn: Floats, size: int) -> "Meat":
        """From the scores' coordinates, of which the first `size` are the rows' x."""
        parts = tuple(replace(own, turn=turn[:size].T) for own in self.satterthwaite)
        matrix, sole = turn.T @ self.matrix @ turn, self.sole @ turn[:size]
        return replace(self, matrix=matrix, sole=sole, satterthwaite=parts)


def depends_on(directions: Floats, whitened: Floats) -> Mask:
    """Which combinations have weight on any of these directions."""
    return np.asarray(row_norms(whitened @ directions.T) > _TRACE * row_norms(whitened))


def rest_of(exact: Sequence[Floats], size: int, total: float, squares: float, most: float) -> Rest:
    """All but the `exact` rows, from their leverages' sum, sum of squares and maximum."""
    values, vectors = np.linalg.eigh(np.eye(size) - sum(rows.T @ rows for rows in exact))
    # A unit's leverage bounds its share of any combination. Low ones are merely counted.
    df = 1 / most if most > LOW_LEVERAGE else total**2 / squares if squares else 1.0
    return Rest(vectors * values.clip(0) @ vectors.T, df)


def degrees_of_freedom(
    fit: Estimate,
    stacks: Sequence[Adjusted],
    signs: Floats,
    sole: Floats,
    rest: Rest | None,
) -> tuple[Satterthwaite, ...]:
    """Nothing if there is no test to make."""
    if fit.is_penalised or not (stacks or rest):
        return ()
    size = fit.scores.size
    links = np.zeros((1, 1, len(signs)))
    stacks = stacks or [Adjusted(links, np.ones((1, 1)), np.zeros((1, 1, size)))]
    # A term of few columns is more likely to be the one of interest than a large factor is.
    spans = sorted(fit.spec.spans, key=len)
    targets = fit.coefficients.root[[column for span in spans for column in span]]
    targets = fit.scores.turned(targets)[:, :size]
    targets = targets[targets.any(axis=1) & ~depends_on(sole, targets)]
    return (satterthwaite(stacks, signs, targets, rest),)
