"""Minibatch stochastic gradient descent."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from formulareg.arrays import Floats
from formulareg.errors import check_whole
from formulareg.numerics.solvers.base import Objective
from formulareg.numerics.solvers.iterative import Iterate, visit
from formulareg.numerics.solvers.linesearch import value_noise
from formulareg.numerics.solvers.rowwise import RowObjective
from formulareg.numerics.solvers.stepping import Momentum, Stepping

_MOST_REJECTIONS = 60


@dataclass(frozen=True, kw_only=True)
class SGD(Stepping):
    """Stochastic gradient descent. An iteration is an epoch: as many rows as the data have.

    `step` multiplies a batch's estimate of the gradient of the sum of all rows' losses: a number,
    or a function of the epoch (1, 2, ...). By default it is derived from the curvature, and
    `batch_size` is the square root of the number of rows.

    With `accelerate=True` each batch corrects the full gradient from the start of its epoch
    (SVRG), influential rows are drawn more often, an epoch's later iterates are averaged, and
    momentum carries over between epochs. `accelerate=False` is the textbook method: shuffle, then
    follow each batch's gradient. Its default step shrinks as 1/t once the objective stops falling.
    """

    name: ClassVar[str] = "sgd"
    title: ClassVar[str] = "Stochastic gradient descent"
    unit: ClassVar[str] = "epoch"
    tolerance: float = 5e-3
    max_iter: int = 10_000
    batch_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_size is not None:
            check_whole("batch_size", self.batch_size)
        check_whole("seed", self.seed, least=0)

    def iterates(self, objective: Objective, start: Iterate) -> Iterator[Iterate]:
        """Yield the point reached at the end of each epoch."""
        if not isinstance(objective, RowObjective):
            raise TypeError("SGD samples rows, so it needs a RowObjective.")
        size = min(self.batch_size or math.ceil(math.sqrt(objective.nobs)), objective.nobs)
        method = self._variance_reduced if self.accelerate else self._textbook
        return method(objective, start, size, np.random.default_rng(self.seed))

    def _textbook(
        self, objective: RowObjective, here: Iterate, size: int, rng: np.random.Generator
    ) -> Iterator[Iterate]:
        nobs = objective.nobs
        starts = range(0, nobs, size)
        noisy_epochs = 0
        for epoch in itertools.count(1):
            if self.step is None:
                by_row, least, most = objective.stiffness(here.point)
                taken = np.maximum((noisy_epochs - 1) * len(starts) + np.arange(len(starts)), 0)
                steps = 1 / (most + by_row.max() * nobs / size + least * taken / 2)
            else:
                steps = np.full(len(starts), self.step_at(epoch), float)
            order, point = rng.permutation(nobs), here.point
            for first, step in zip(starts, steps):
                rows = order[first : first + size]
                # A short last batch takes a shorter step, so that every row counts equally.
                point = point - step * len(rows) / size * objective.batch_gradient(point, rows)
            there = visit(objective, point, float(steps[-1]))
            if noisy_epochs or there.value >= here.value:
                noisy_epochs += 1
            here = there
            yield here

    def _variance_reduced(
        self, objective: RowObjective, here: Iterate, size: int, rng: np.random.Generator
    ) -> Iterator[Iterate]:
        momentum, noise, caution = Momentum(), value_noise(here), 1.0
        for epoch in itertools.count(1):
            by_row, _, most = objective.stiffness(here.point)
            for _ in range(_MOST_REJECTIONS):
                step = self.step_at(epoch) or caution / (most + by_row.sum() / size)
                move = _epoch_move(objective, here, by_row, size, step, rng)
                there = visit(objective, here.point + momentum.extend(move), step)
                if self.step is not None or there.value <= here.value + noise:
                    break
                # The curvature along the way was greater than at the start of the epoch.
                momentum, caution = Momentum(), caution / 2
            else:
                return
            here, caution = there, min(1.0, 1.5 * caution)
            yield here


def _epoch_move(
    objective: RowObjective,
    anchor: Iterate,
    stiffness: Floats,
    size: int,
    step: float,
    rng: np.random.Generator,
) -> Floats:
    """One epoch of SVRG: the average offset from the anchor over its second half."""
    nobs = objective.nobs
    count = math.ceil(nobs / size)
    # Drawing in proportion to stiffness stops one heavy row from dictating the step. The uniform
    # part covers rows that are flat at the anchor but not nearby.
    chances = stiffness + (0.1 * stiffness.mean() or 1.0)
    chances /= chances.sum()
    draws = np.repeat(np.arange(nobs), rng.multinomial(count * size, chances))
    rng.shuffle(draws)
    change = objective.gradient_change(anchor.point, 1 / (size * chances))
    offset, total = np.zeros_like(anchor.point), np.zeros_like(anchor.point)
    for index, rows in enumerate(draws.reshape(count, size)):
        offset = offset - step * (anchor.gradient + change(offset, rows))
        if index >= count // 2:
            total += offset
    return total / (count - count // 2)
