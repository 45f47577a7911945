"""The interface that the reader of every file format implements."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from formulareg.data.files.locate import Location, stamp
from formulareg.data.files.options import File
from formulareg.errors import FormulaRegError, listing

LARGE_BYTES = 128 * 2**20
# Marks a column that is dictionary-encoded only for speed, and is no declared factor.
PLAIN_TEXT = {b"formulareg": b"text"}


class Reader(ABC):
    """One or more files with the same columns. `names` lists them, as the formula spells them."""

    def __init__(
        self, file: File, locations: Sequence[Location], headers: Sequence[Sequence[str]]
    ) -> None:
        self.file = file
        self.locations = locations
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
