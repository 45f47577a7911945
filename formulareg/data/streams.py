"""Data that is never held whole: each pass maps a task over its chunks and merges the answers."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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
        """The task's first answer that is not None."""

    @abstractmethod
    def reduce(self, names: Sequence[str], task: Callable[[Chunk], T | None], merge: Merge) -> Any:
        """One pass: the task's answers on every chunk, merged. None is no answer."""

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
    """A sum over the rows, so that neither their order nor the chunking changes it."""
    rows = np.ones(chunk.length, np.uint64)
    for column in chunk.columns.values():
        if column.levels is None:
            bits = column.values.view(np.uint64)
        else:
            hashes = pd.util.hash_array(column.levels.astype(str).astype(object))
            bits = np.append(hashes, np.uint64(0))[column.values]
        rows += bits if column.missing is None else np.where(column.missing, np.uint64(0), bits)
        rows *= _MIX
        rows ^= rows >> np.uint64(32)
    return int(rows.sum())


class Sequential(Stream):
    """Frames that arrive one after another, from a file or from the user's function."""

    @abstractmethod
    def _frames(self, names: Sequence[str], peek: bool) -> Iterator[Frame]: ...

    def chunks(self, names: Sequence[str], peek: bool = False) -> Iterator[Chunk]:
        start = 0
        for number, frame in enumerate(self._frames(names, peek)):
            if not frame.names:
                continue
            chunk = frame.read(names)
            chunk.number, chunk.start, chunk.index = number, start, None
            start += chunk.length
            if chunk.length:
                yield chunk

    def first(self, names: Sequence[str], task: Callable[[Chunk], T | None]) -> T | None:
        answers = map(task, self.chunks(names, peek=True))
        return next((answer for answer in answers if answer is not None), None)

    def _fold(self, chunks: Iterable[Chunk], task: Callable[[Chunk], Any], merge: Merge) -> Any:
        total = None
        for chunk in progress(chunks, "Reading the data", unit="chunk"):
            total = merge_answers(merge, total, task(chunk))
        return total


class FileStream(Sequential):
    """Files too large to hold."""

    def __init__(self, table: Any) -> None:
        self._table, self.names, self._stamp = table, dict.fromkeys(table.names), table.stamp()

    def _frames(self, names: Sequence[str], peek: bool) -> Iterator[Frame]:
        return (Frame(frame, private=True) for frame in self._table.chunks(list(names)))

    def reduce(self, names: Sequence[str], task: Callable[[Chunk], T | None], merge: Merge) -> Any:
        self._check_unchanged(self._table.stamp())
        total = self._fold(self.chunks(names), task, merge)
        self._check_unchanged(self._table.stamp())
        return total


class FunctionStream(Sequential):
    """A function that returns a fresh iterator of frames."""

    def __init__(self, function: Callable[[], Iterable[Any]]) -> None:
        self._function = function
        self._opened: tuple[Frame, Iterator[Frame]] | None = None
        self._last_iterator: object = None
        self.names = next(self._frames((), peek=True), Frame({})).names
        if not self.names:
            raise FormulaRegError("the data has no rows: the function's iterator is empty.")

    def _open(self) -> Iterator[Frame]:
        frames = self._function()
        if is_table(frames) or not isinstance(frames, Iterable):
            raise FormulaRegError(
                f"the data function returned a {type(frames).__name__}, not an iterator of "
                "frames. Make it a generator that yields one frame at a time."
            )
        if frames is self._last_iterator and isinstance(frames, Iterator):
            raise FormulaRegError(
                "the data function returned the same iterator twice, and it can be read only "
                "once. Create the iterator inside the function."
            )
        self._last_iterator = frames
        return (frame for frame in map(Frame, frames) if frame.names)

    def _frames(self, names: Sequence[str], peek: bool) -> Iterator[Frame]:
        # A look at the first frame leaves the iterator open for the pass that follows.
        if self._opened is None:
            rest = self._open()
            head = next(rest, None)
            if head is None:
                return
            self._opened = head, rest
        head, rest = self._opened
        if peek:
            yield head
            self._opened = None
            yield from rest
        else:
            self._opened = None
            yield from itertools.chain([head], rest)

    def reduce(self, names: Sequence[str], task: Callable[[Chunk], T | None], merge: Merge) -> Any:
        sums = []

        def checked(chunk: Chunk) -> T | None:
            sums.append(checksum(chunk))
            return task(chunk)

        total = self._fold(self.chunks(names), checked, merge)
        self._check_unchanged(sum(sums) % 2**64)
        return total
