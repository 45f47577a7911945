"""Data that is never held whole: each pass maps a task over its chunks and merges the answers."""

import inspect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from formulareg.data.frames import Chunk, Frame, is_table
from formulareg.errors import FormulaRegError
from formulareg.progress import progress

T = TypeVar("T")
Merge = Callable[[T, T], T]

_MIX = np.uint64(0x9E3779B97F4A7C15)


class Stream(ABC):
    """A source that can be read again and again, and that notices when it has changed."""

    names: Collection[str]
    _stamp: object = None

    @abstractmethod
    def first(self, names: Sequence[str], task: Callable[[Chunk], T | None]) -> T | None:
        """The task's first answer that is not None.

        A stream whose passes run one task at a time may try only its first chunk.
        """

    @abstractmethod
    def reduce(self, names: Sequence[str], task: Callable[[Chunk], T | None], merge: Merge) -> Any:
        """One pass: the task's answers on every chunk, merged. Answers of None are skipped."""

    @abstractmethod
    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        """Every chunk in order, in this process."""

    def _check_unchanged(self, stamp: object) -> None:
        if self._stamp is not None and stamp != self._stamp:
            raise FormulaRegError(
                "the data changed between two passes over it. A function must return a fresh "
                "iterator over the same rows each time it is called (seed anything random), and "
                "files must stay as they are while they are in use."
            )
        self._stamp = stamp


def merge_answers(merge: Merge, first: T | None, second: T | None) -> T | None:
    return second if first is None else first if second is None else merge(first, second)


def checksum(chunk: Chunk) -> int:
    """A sum over the rows modulo 2**64, so that neither their order nor the chunking changes it."""
    rows = np.ones(chunk.length, np.uint64)
    spare = np.empty_like(rows)
    for column in chunk.columns.values():
        if column.levels is None:
            bits = column.values.view(np.uint64)
        else:
            hashes = pd.util.hash_array(column.levels.astype(str).astype(object), categorize=False)
            bits = np.append(hashes, np.uint64(0))[column.values]
        rows += bits if column.missing is None else np.where(column.missing, np.uint64(0), bits)
        rows *= _MIX
        rows ^= np.right_shift(rows, np.uint64(32), out=spare)
    return int(rows.sum())


def numbered(frames: Iterable[Frame], names: Sequence[str]) -> Iterator[Chunk]:
    """The chunks that have rows, each with its place in the stream."""
    start = 0
    for number, chunk in enumerate(frame.read(names) for frame in frames):
        if chunk.length:
            yield replace(chunk, number=number, start=start)
        start += chunk.length


def merged(answers: Iterable[Any], merge: Merge) -> Any:
    counted = progress(answers, "Reading the data", unit="chunk")
    return reduce(partial(merge_answers, merge), counted, None)


class FunctionStream(Stream):
    """A function that returns a fresh iterator of frames.

    It may overwrite a frame to make the next, so each is done with before the next is asked for.
    """

    def __init__(self, function: Callable[[], Iterable[Any]]) -> None:
        self._function = function
        self._last_iterator: object = None
        frames = self._open()
        head = next(frames, None)
        if head is None:
            raise FormulaRegError("the data has no rows: the function's iterator is empty.")
        self.names, self.stored_index = head.names, head.stored_index
        # A look at the first frame leaves the iterator open for the pass that follows.
        self._opened: Iterator[Frame] | None = itertools.chain([head], frames)

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        return numbered(self._frames(), names)

    def first(self, names: Sequence[str], task: Callable[[Chunk], T | None]) -> T | None:
        frames = self._frames()
        for frame in frames:
            if (chunk := frame.read(names)).length:
                self._opened = itertools.chain([frame], frames)
                return task(replace(chunk, index=None))
        return None

    def reduce(self, names: Sequence[str], task: Callable[[Chunk], T | None], merge: Merge) -> Any:
        stamp = 0

        def run(chunk: Chunk) -> T | None:
            nonlocal stamp
            stamp += checksum(chunk)
            return task(replace(chunk, index=None))  # each frame's own index may start at 0

        total = merged(map(run, self.chunks(names)), merge)
        self._check_unchanged(stamp % 2**64)
        return total

    def _frames(self) -> Iterator[Frame]:
        frames, self._opened = self._opened, None
        return frames or self._open()

    def _open(self) -> Iterator[Frame]:
        existing = [self._last_iterator, *_outer_variables(self._function)]
        frames = self._function()
        if is_table(frames) or isinstance(frames, str) or not isinstance(frames, Iterable):
            raise FormulaRegError(
                f"the data function returned a {type(frames).__name__}, not an iterator of "
                "frames. Make it a generator that yields one frame at a time."
            )
        if isinstance(frames, Iterator) and any(frames is each for each in existing):
            raise FormulaRegError(
                "the data function returns the same iterator each time, and that can be read only "
                "once. Create the iterator inside the function."
            )
        self._last_iterator = frames
        return (frame for frame in map(Frame, frames) if frame.names)


def _outer_variables(function: Callable[[], Any]) -> list[Any]:
    """The values that a function can see. Calling it twice instead might run a costly query."""
    with suppress(TypeError, ValueError):  # it is no plain function, or a variable is not yet set
        found = inspect.getclosurevars(function)
        return [*found.nonlocals.values(), *found.globals.values(), *(function.__defaults__ or ())]
    return []
