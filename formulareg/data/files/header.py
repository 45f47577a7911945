"""Find the row that names the columns, and spell its names as the formula does."""

import re
import statistics
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from formulareg.data.files.options import Wanted

Row = Sequence[str]
SAMPLE_ROWS = 100
_WRITTEN_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")


class Header(NamedTuple):
    """The likeliest header among some rows, and how many wanted names it holds."""

    position: int
    matches: int


def tidy_text(text: str) -> str:
    """Text without padding or byte-order mark, with plain spaces and composed accents."""
    if not text.isascii():
        text = re.sub("[\xa0\u2009\u202f]", " ", unicodedata.normalize("NFC", text))
        text = text.replace("\ufeff", "")
    return text.strip()


def extent(row: Row) -> int:
    """The length of a row without its trailing blank cells; 0 for a blank row."""
    length = len(row)
    while length and not row[length - 1].strip():
        length -= 1
    return length


def find_header(rows: Sequence[Row], wanted: Wanted) -> Header | None:
    """The row with the most wanted names; among equals, the first that spans the table."""
    extents = {position: length for position, row in enumerate(rows) if (length := extent(row))}
    if not extents:
        return None
    usual = max(statistics.multimode(extents.values()))
    keys = set(map(_key, wanted.names))

    def merit(position: int) -> tuple[int, bool]:
        cells = [_key(cell) for cell in rows[position] if cell.strip()]
        spans = extents[position] >= usual and 2 * len(cells) >= usual
        return len(keys.intersection(cells)), spans

    best = max(extents, key=merit)
    return Header(best, merit(best)[0])


def column_names(header: Row, wanted: Wanted) -> list[str]:
    """A name for each cell of a header, which is "" for a column that has none."""
    names = [cell if cell in wanted.names else tidy_text(cell) for cell in header]
    # A name that is in the header as written claims no other column: x and X can both exist.
    exact = set(wanted.names).intersection(names)
    spellings = {_key(name): name for name in wanted.names if name not in exact}
    return [
        name
        if name in exact
        else spellings.get(_key(name), "" if _WRITTEN_INDEX.fullmatch(name) else name)
        for name in names
    ]


def _key(name: str) -> str:
    # NFKC is the form that Python gives to the names in a formula.
    return " ".join(unicodedata.normalize("NFKC", tidy_text(name)).casefold().split())
