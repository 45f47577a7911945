"""Find the footnotes under a table, so that they are not read as rows of data."""

import itertools
import re
from collections.abc import Iterable

from formulareg.data.files.header import Row, RowFormat, extent
from formulareg.data.files.numerals import is_number, tidy_text

_SENTENCE = re.compile(r"[^\w\s]|.*(?:\w: ?|\S \S)", re.DOTALL)


def count_closing_rows(from_last: Iterable[Row], row_format: RowFormat) -> int:
    """How many of a table's last rows are notes, or the blank space around them."""
    body = [row for row in row_format.sample if sum(map(bool, map(str.strip, row))) > 1]
    columns = [list(filter(None, map(str.strip, column))) for column in zip(*body)]
    numeric = {at for at, cells in enumerate(columns) if _are_mostly_numbers(cells[:20])}

    def has_no_data(row: Row) -> bool:
        cells = _filled(row)
        # Several numbers in one cell make it a row of data with another separator.
        words = re.split(r"[\s,;|]+", " ".join(cells.values()))
        is_row = len(cells) == 1 and sum(map(is_number, words)) >= max(2, len(words) / 3)
        return not is_row and not any(is_number(cells[at]) for at in numeric & cells.keys())

    def opens_notes(row: Row, above: Row) -> bool:
        cells = _filled(row)
        if not cells or not body:
            return False
        at, text = min(cells.items())
        if text.endswith(":") or (numeric and not extent(above) and len(cells) < len(columns)):
            return True
        if at in numeric or at >= len(columns):
            return len(cells) == 1 and text not in row_format.missing and not is_number(text)
        is_unusual = len(row) == 1 or not any(map(_SENTENCE.match, columns[at]))
        return len(cells) == 1 and is_unusual and bool(_SENTENCE.match(text))

    closing = list(itertools.takewhile(has_no_data, from_last))
    pairs = enumerate(zip(closing, [*closing[1:], row_format.header]), start=1)
    count = max((count for count, pair in pairs if opens_notes(*pair)), default=0)
    blank = itertools.takewhile(
        lambda row: not extent(row) and bool(count or not row or not row_format.keeps(row)),
        closing[count:],
    )
    return count + len(list(blank))


def _filled(row: Row) -> dict[int, str]:
    return {at: tidy_text(cell) for at, cell in enumerate(row) if cell.strip()}


def _are_mostly_numbers(cells: Row) -> bool:
    return 2 * sum(is_number(tidy_text(cell)) for cell in cells) > len(cells)
