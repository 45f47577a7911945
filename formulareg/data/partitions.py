"""A Dask DataFrame as a stream: tasks run where the partitions live, and merge in a tree."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial, reduce
from typing import Any

import cloudpickle
import dask
import numpy as np
from dask.callbacks import Callback

from formulareg.data.frames import Chunk, Frame
from formulareg.data.streams import Merge, Stream, T, checksum, merge_answers
from formulareg.errors import FormulaRegError
from formulareg.progress import progress

_FAN_IN = 8


class Partitions(Stream):
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.names: dict[str, Any] = {str(key): key for key in frame.columns}

    def _parts(self, names: Sequence[str]) -> list[Any]:
        return list(self._frame[[self.names[name] for name in names]].to_delayed())

    def _tasks(self, names: Sequence[str], task: Callable[[Chunk], Any]) -> list[Any]:
        if _client() is not None:
            _check_sendable(task)
        run = dask.delayed(partial(_run, tuple(names), task), name="formulareg-chunk", pure=False)
        return [run(part, number) for number, part in enumerate(self._parts(names))]

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        chunks = (Frame(part.compute(), private=True).read(names) for part in self._parts(names))
        return (chunk for chunk in chunks if chunk.length)

    def first(self, names: Sequence[str], task: Callable[[Chunk], T | None]) -> T | None:
        answers = (part.compute()[0] for part in self._tasks(names, task))
        return next((answer for answer in answers if answer is not None), None)

    def reduce(self, names: Sequence[str], task: Callable[[Chunk], T | None], merge: Merge) -> Any:
        combine = dask.delayed(partial(_combine, merge), name="formulareg-merge", pure=False)
        level = leaves = self._tasks(names, task)
        while len(level) > 1:
            level = [combine(*level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        with closing(progress(range(len(leaves)), "Reading the data", unit="partition")) as ticks:
            total, stamp = _compute(level[0], leaves, ticks)
        self._check_unchanged(stamp % 2**64)
        return total


def _client() -> Any:
    """The `distributed` client in use, or None under a local scheduler."""
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "submit") else None


def _check_sendable(task: Callable[[Chunk], Any]) -> None:
    try:
        cloudpickle.dumps(task)
    except Exception as error:  # pickling runs the user's code, which can raise anything
        raise FormulaRegError(
            f"a function or value in the formula cannot be sent to the Dask workers ({error}).\n"
            "Import it from a module that they have, or compute its result as a column."
        ) from None


def _run(names: Sequence[str], task: Callable[[Chunk], Any], part: Any, number: int) -> Any:
    with np.errstate(all="ignore"):
        chunk = Frame(part, private=True).read(names)
        chunk.number = number
        return (task(chunk), checksum(chunk)) if chunk.length else (None, 0)


def _combine(merge: Merge, *parts: tuple[Any, int]) -> tuple[Any, int]:
    with np.errstate(all="ignore"):
        total = reduce(partial(merge_answers, merge), (answer for answer, _ in parts))
    return total, sum(stamp for _, stamp in parts)


def _compute(root: Any, leaves: list[Any], ticks: Iterator[int]) -> Any:
    """Compute on the user's scheduler, and take a tick as each partition finishes."""
    if (client := _client()) is None:
        keys = {leaf.key for leaf in leaves}
        with Callback(posttask=lambda key, *_: key in keys and next(ticks, None)):
            return root.compute()
    from distributed import as_completed

    # Waiting on a marker for each partition, not on its answer, lets workers free the answers.
    marker = dask.delayed(bool, name="formulareg-done", pure=False)
    total, *markers = client.compute([root, *map(marker, leaves)])
    try:
        for done in as_completed(markers, loop=client.loop):
            done.result()  # a partition's error ends the pass at once
            next(ticks)
        return total.result()
    finally:
        client.cancel([total, *markers])
