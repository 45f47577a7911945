"""The interface that the reader of every file format implements, and its passes in chunks."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing
from typing import Any

from formulareg.data.files.locate import Location, stamp
from formulareg.data.files.options import File
from formulareg.data.frames import Chunk, Frame
from formulareg.data.streams import Merge, Stream, T, merged, numbered
from formulareg.errors import FormulaRegError, listing
from formulareg.threads import map_ahead, single_threaded_blas

LARGE_BYTES = 128 * 2**20


class Reader(ABC):
    """One or more files with the same columns. `names` lists them, as the formula spells them."""

    def __init__(
        self, file: File, locations: Sequence[Location], headers: Sequence[Sequence[str]]
    ) -> None:
        self.file, self.locations = file, locations
        self.must_stream = bool(file.stream)
        self.names = [name for name in headers[0] if name]
        expected = Counter(self.names)
        for location, header in zip(locations, headers):
            found = Counter(filter(None, header))
            if found != expected:
                raise FormulaRegError(
                    f"{locations[0]} and {location} have different columns: only one of them has "
                    f"{listing((found - expected) + (expected - found))}.\n"
                    "Give a pattern that matches only the files of one table."
                )

    def read(self, names: Sequence[str]) -> Any:
        """These columns, as a pyarrow Table or a dict of pandas Series.

        With no names it is the first column, which tells how many rows there are.
        """
        return self._read(list(dict.fromkeys(names or self.names[:1])))

    def chunks(self, names: Sequence[str]) -> Iterator[Any]:
        """The rows of `read`, a bounded number at a time. Each call starts from the first row."""
        return self._chunks(list(dict.fromkeys(names or self.names[:1])))

    def is_large(self, names: Sequence[str]) -> bool:
        """Whether these columns should be taken in chunks."""
        rows = self._streamable_rows()
        if rows is None:
            return False
        if self.file.stream is not None:
            return self.file.stream
        return rows * len(names) * 8 > LARGE_BYTES

    def stream(self, names: Sequence[str], in_threads: bool) -> Stream:
        return _FileStream(self, in_threads)

    def stamp(self) -> Hashable:
        """A value that changes when a file is changed, added or removed."""
        return stamp(self.file.path)

    @abstractmethod
    def _read(self, names: list[str]) -> Any: ...

    def _chunks(self, names: list[str]) -> Iterator[Any]:
        yield self._read(names)

    def _streamable_rows(self) -> float | None:
        """About how many rows there are, or None for a format that is read whole."""
        return None


class _FileStream(Stream):
    """Files too large to hold. With `in_threads`, a pass works on several chunks at once."""

    def __init__(self, reader: Reader, in_threads: bool) -> None:
        self._in_threads = in_threads
        self._reader, self.names, self._stamp = reader, dict.fromkeys(reader.names), reader.stamp()

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        self._check_unchanged(self._reader.stamp())
        frames = (Frame(table, private=True) for table in self._reader.chunks(names))
        yield from numbered(frames, names)
        self._check_unchanged(self._reader.stamp())

    def first(self, names: Sequence[str], task: Callable[[Chunk], T | None]) -> T | None:
        return next((a for a in map(task, self.chunks(names)) if a is not None), None)

    def reduce(self, names: Sequence[str], task: Callable[[Chunk], T | None], merge: Merge) -> Any:
        if not self._in_threads:
            return merged(map(task, self.chunks(names)), merge)
        with (
            single_threaded_blas() as threads,
            closing(map_ahead(task, self.chunks(names), threads)) as answers,
        ):
            return merged(answers, merge)
