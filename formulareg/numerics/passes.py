"""Sums over blocks of rows, for an estimator that passes over the same rows many times."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from formulareg.threads import share

Parts = tuple[Any, ...]  # which add up one by one
Task = Callable[[Any], Parts]  # on one block

_MOST_KEPT = 2**21  # values: 16 MB
_THREAD_COST = 4  # A pass is many short calls, so threads pay only on a job this much larger.


@dataclass(frozen=True)
class Blocks:
    """Each is built when it is wanted, so that the rows are never written out whole."""

    builders: Sequence[Callable[[], Any]]
    values: int  # that they hold
    work: int  # values that a pass makes

    def __iter__(self) -> Iterator[Any]:
        return map(operator.call, self.builders)

    def kept(self) -> "Blocks":
        """Built once and for all, if they are small enough to hold."""
        if self.values > _MOST_KEPT:
            return self
        return Blocks([partial(_itself, block) for block in self], self.values, self.work)

    def total(self, task: Task) -> Parts:
        def add_up(builders: Sequence[Callable[[], Any]]) -> Parts:
            return reduce(_added, (task(build()) for build in builders))

        return reduce(_added, share(add_up, self.builders, self.work // _THREAD_COST))


def scanned(scan: Callable[..., Parts], blocks_of: Callable[..., Blocks], task: Task) -> Parts:
    """`Blocks.total` over every chunk that a scan gives."""
    return scan(partial(_on_chunk, blocks_of, task), _added)


def _on_chunk(blocks_of: Callable[..., Blocks], task: Task, *chunk: Any) -> Parts:
    return blocks_of(*chunk).total(task)


def _added(first: Parts, second: Parts) -> Parts:
    return tuple(map(operator.add, first, second))


def _itself(block: Any) -> Any:
    return block
