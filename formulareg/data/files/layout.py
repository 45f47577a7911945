"""The shape of a table of written cells, and which rows belong to it."""

import statistics
from collections.abc import Sequence

from formulareg.data.files.header import Row, column_names, extent, tidy_text
from formulareg.data.files.options import Wanted


class Layout:
    """What a header and the first rows under it say that every row should look like."""

    def __init__(self, header: Row, below: Sequence[Row], wanted: Wanted) -> None:
        self.header = [tidy_text(cell) for cell in header]
        self.named = extent(header)
        # The rows may end in a separator that the header lacks, or the other way round.
        lengths = [len(row) for row in below if 0 < extent(row) <= len(header)]
        lengths = [length for length in lengths if length >= self.named]
        self.width = min(statistics.multimode(lengths), default=len(header))
        self.names = (column_names(header, wanted) + [""] * self.width)[: self.width]
        self.sample = [row for row in below if len(row) == self.width and self.is_data(row)]
        self._last_is_filled = all(extent(row) == self.named for row in self.sample)

    def is_data(self, row: Row) -> bool:
        """Whether a row is neither blank nor the header again."""
        length = extent(row)
        if length == self.named and tidy_text(row[length - 1]) == self.header[length - 1]:
            return list(map(tidy_text, row[:length])) != self.header[:length]
        return length > 0

    def fits(self, row: Row) -> bool:
        """Whether each cell of a row is surely under its own name."""
        if len(row) == self.width:
            return extent(row) <= len(self.header)
        # Where the last column may be blank, a stray separator could have pushed cells into it.
        return self._last_is_filled and extent(row) == self.named
