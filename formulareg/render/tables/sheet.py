"""A table's cells as plain text, before any format escapes them."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest

Rows = Sequence[Sequence[str]]
_LABEL_WIDTH, _LEAST_WIDTH = 36, 12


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

    @property
    def widths(self) -> list[int]:
        """In characters. Words may take several lines, so that the numbers set the width."""
        labels, *columns = zip(*self.head, *self.body, *self.foot)
        return [min(max(map(len, labels)), _LABEL_WIDTH), *map(_width, columns)]

    def wrapped(self) -> list[Rows]:
        """The parts, with long text carried on to further rows, for formats that cannot wrap."""
        widths, found = self.widths, []
        for part in self.parts:
            starts = [i for i, row in enumerate(part) if row[0] or not i or part is self.head]
            lines: list[Sequence[str]] = []
            for start, stop in pairwise([*starts, len(part)]):
                lines += zip_longest(*map(_lines, zip(*part[start:stop]), widths), fillvalue="")
            found.append(lines)
        return list(found)


def _width(column: Sequence[str]) -> int:
    whole = (
        own for cell in column for own in ([cell] if isinstance(cell, Numeric) else cell.split())
    )
    return max(min(max(map(len, column)), _LEAST_WIDTH), max(map(len, whole), default=1))


def _lines(cells: Sequence[str], width: int) -> list[str]:
    """A long label runs on beside the error, and so does not part it from its estimate."""
    wrap = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False).wrap
    return [line for own in cells if own for line in (wrap(own) if len(own) > width else [own])]
