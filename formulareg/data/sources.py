"""Whatever the user passes as data, opened as one chunk in memory or as a stream of chunks."""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from formulareg.data.files import File, Wanted, open_table
from formulareg.data.frames import Chunk, Frame, check_columns, is_table
from formulareg.data.streams import FunctionStream, Merge, Stream, T
from formulareg.errors import FormulaRegError, NotAvailableError
from formulareg.progress import progress

ALL_ROWS_REMEDY = "Load the data as one frame, or pass File(path, stream=False) for a file."


class InChunksError(NotAvailableError):
    """Something needs all the rows at once, and the data is a stream."""


def in_chunks(purpose: str, *options: str) -> InChunksError:
    return InChunksError(
        f"{purpose} needs all the rows at once, and this data comes in chunks. {ALL_ROWS_REMEDY}",
        options=[*options, "stream"],
    )


class Source:
    """The user's data. `select` fixes the columns, and nothing else is read or kept."""

    def __init__(self, data: Any, wanted: Callable[[], Wanted]) -> None:
        self._origin: Any
        if is_table(data):
            self._origin = Frame(data)
        elif isinstance(data, str | os.PathLike | File):
            self._origin = open_table(data if isinstance(data, File) else File(data), wanted())
        elif isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ())):
            from formulareg.data.partitions import Partitions

            self._origin = Partitions(data)
        elif isinstance(data, getattr(sys.modules.get("duckdb"), "DuckDBPyRelation", ())):
            from formulareg.data.relations import Relation

            self._origin = Relation(data)
        elif callable(data):
            self._origin = FunctionStream(data)
        elif isinstance(data, Iterator):
            raise FormulaRegError(
                "the data is an iterator, which can be read only once, and a fit may need more "
                "passes.\nPass a function that returns a fresh one: "
                "lambda: pd.read_csv(path, chunksize=100_000)."
            )
        else:
            raise FormulaRegError(
                f"the data is of type {type(data).__name__}. Pass a pandas, Polars, Arrow, Dask or "
                "DuckDB table, a dict of columns, a file's path, or a function that yields frames."
            )
        self.names: Collection[str] = self._origin.names
        if index := getattr(self._origin, "stored_index", ()):  # `.` must not pick these up.
            hidden = set(index).difference(wanted().names)
            self.names = dict.fromkeys(name for name in self.names if name not in hidden)

    def select(self, names: Sequence[str], in_threads: bool = False) -> "Chunks":
        origin = self._origin
        if isinstance(origin, Frame):
            return Chunks(origin.read(names))
        if isinstance(origin, Stream):
            check_columns(names, origin.names, ())
            return Chunks(None, origin, names)
        check_columns(names, dict.fromkeys(origin.names), origin.names)

        def load() -> Chunk:
            return Frame(origin.read(names), private=True).read(names)

        if not origin.is_large(names):
            return Chunks(load())
        stream = origin.stream(names, in_threads)
        return Chunks(None, stream, names, None if origin.must_stream else load)


class Chunks:
    """The selected columns, with one way to go over them however many chunks there are.

    `load` reads them whole after all. Only data that is streamed for its size alone has it.
    """

    def __init__(
        self,
        whole: Chunk | None,
        stream: Stream | None = None,
        names: Sequence[str] = (),
        load: Callable[[], Chunk] | None = None,
    ) -> None:
        self.whole, self.stream, self.columns, self.load = whole, stream, names, load

    def held(self, purpose: str, *options: str) -> Chunk:
        """All the rows, for a purpose that cannot work in chunks."""
        if self.whole is not None:
            return self.whole
        if self.load is None:
            raise in_chunks(purpose, *options)
        return self.load()

    def first(self, task: Callable[[Chunk], T | None]) -> T | None:
        if self.whole is not None:
            return task(self.whole)
        return self._open().first(self.columns, task)

    def reduce(self, task: Callable[[Chunk], T | None], merge: Merge) -> Any:
        if self.whole is not None:
            return task(self.whole)
        return self._open().reduce(self.columns, task, merge)

    def each(self, task: Callable[[Chunk], None]) -> None:
        """Run a task here, on one chunk after another."""
        chunks = [self.whole] if self.whole is not None else self._open().chunks(self.columns)
        for chunk in progress(chunks, "Reading the data", unit="chunk"):
            task(chunk)

    def _open(self) -> Stream:
        if self.stream is None:
            raise NotAvailableError(
                "this needs another pass over the data, and a saved or pickled model does not "
                "keep its source. Fit it again."
            )
        return self.stream

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "stream": None, "load": None}
