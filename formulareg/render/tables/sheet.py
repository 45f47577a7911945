"""A table's cells as plain text, before any format escapes them."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest

Rows = Sequence[Sequence[str]]
_LABEL_WIDTH, _WORDS_WIDTH = 36, 12


class Numeric(str):
    """A cell of numbers. A format may typeset its signs and stars, which it must not do to text."""

    def typeset(self) -> tuple[str, str]:
        """The numbers with true minus signs, and the stars."""
        numbers = self.rstrip("*")
        return numbers.replace("-", "−"), self[len(numbers) :]


@dataclass(frozen=True)
class Sheet:
    """Each row starts with its label. A row with none continues the one above it."""

    title: str
    head: Rows
    body: Rows
    foot: Rows
    notes: Sequence[str]

    @property
    def parts(self) -> list[Rows]:
        return [part for part in (self.head, self.body, self.foot) if part]

    def widths(self, words: int = _WORDS_WIDTH) -> list[int]:
        """In characters. Text that is longer than the numbers and than `words` takes more lines."""
        labels, *columns = zip(*self.head, *self.body, *self.foot)
        return [min(max(map(len, labels)), _LABEL_WIDTH), *(_width(own, words) for own in columns)]

    def between(self, start: int, stop: int | None) -> "Sheet":
        """The labels and these columns, without the rows that are then empty."""

        def cut(part: Rows) -> Rows:
            return [[row[0], *row[start:stop]] for row in part if any(row[start:stop])]

        return replace(self, head=cut(self.head), body=cut(self.body), foot=cut(self.foot))


def wrapped(part: Rows, widths: Sequence[int], is_head: bool = False) -> list[Rows]:
    """The lines of each labelled row, for formats that cannot wrap."""
    starts = [place for place, row in enumerate(part) if row[0] or not place or is_head]
    indents = ["  ", *[""] * len(widths)]
    return [
        list(zip_longest(*map(_lines, zip(*part[start:stop]), widths, indents), fillvalue=""))
        for start, stop in pairwise([*starts, len(part)])
    ]


def _width(column: Sequence[str], words: int) -> int:
    whole = (
        own for cell in column for own in ([cell] if isinstance(cell, Numeric) else cell.split())
    )
    return max(min(max(map(len, column)), words), max(map(len, whole), default=1))


def _lines(cells: Sequence[str], width: int, indent: str) -> list[str]:
    """A long label runs on beside the error, and so does not part it from its estimate."""
    wrap = textwrap.TextWrapper(
        width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    ).wrap
    return [line for own in cells if own for line in (wrap(own) if len(own) > width else [own])]
