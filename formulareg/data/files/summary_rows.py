"""Recognise rows that are about the data rather than part of it: totals and footnotes."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from formulareg.data.files.header import Row, extent, tidy_text
from formulareg.data.files.numerals import is_number
from formulareg.errors import FormulaRegError, listing

_TOTAL = re.compile(
    r"(?:\S+ )?(?:sub-?)?total[es]?(?: g[eé]n[eé]ral| geral| \(.*\))?:?"
    r"|(?:sum|summe|gesamt(?:summe|ergebnis)?|totaal|summa|suma|razem|итого|всего|合计|合計|总计):?",
    re.IGNORECASE,
)
# These are also levels and names (stable disease, a leukaemia, Max), so they need more evidence.
_STATISTIC = re.compile(
    r"(?:(?P<centre>mean|average|avg|median|mittelwert|moyenne)"
    r"|sd|std|stdev|min|max|count|all|overall)[.:]?",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"[^\w\s]|.*(?:\w: ?|\S \S)", re.DOTALL)
_CLEAR_RATIO = 2  # of a total to the largest value that it sums
_TAIL_ROWS = 10_000
_REMEDY = "Delete it from the file. If it is data, read the file with pandas and pass the frame."


def is_footnote(row: Row, body: Sequence[Row]) -> bool:
    """Whether a row under `body` is a remark: words alone in the first cell, unlike those above."""
    text = tidy_text(row[0])
    if extent(row) != 1 or not body or len(body[0]) < 2:
        return False
    # Several numbers make it a row of data with another separator.
    words = re.split(r"[\s,;|]+", text)
    numbers = sum(map(is_number, words))
    if is_number(text) or not _SENTENCE.match(text) or numbers >= max(2, len(words) / 3):
        return False
    return len(row) == 1 or not any(_SENTENCE.match(other[0].strip()) for other in body)


def labelled_total(rows: Sequence[Row], at_start: bool, at_end: bool) -> int | None:
    """The position of a row whose label, in any column, says that it sums up others.

    "Total" can be a level too (of knee replacements), so the row must also stand out: by its
    place in the file, by blank cells, or because the rest of its column is not made of levels.
    """
    edges = {0} if at_start else set()
    if at_end:
        edges.add(len(rows) - 1)
    columns: list[Row] = list(zip(*rows))
    for column in columns:
        distinct = set(column)
        labels = [cell for cell in distinct if _is_summary_word(cell)]
        for label in sorted(labels):
            places = [place for place, cell in enumerate(column) if cell == label]
            others = [cell for cell in column if cell not in labels and cell.strip()]
            if len(others) < 2:
                continue
            statistic = _STATISTIC.fullmatch(label.strip())
            alone_at_edge = len(places) == 1 and places[0] in edges
            if statistic and not alone_at_edge:
                continue
            among_ids = len(set(others)) == len(others) >= 5
            if (
                (alone_at_edge and (not statistic or (statistic["centre"] and among_ids)))
                or all(map(is_number, others))
                or _blank_only_at(columns, places, column, labels)
            ):
                return places[0]
    return None


def total_row_error(where: str, row: Row) -> FormulaRegError:
    """The error for a row that `labelled_total` found."""
    return FormulaRegError(f"{where} looks like a row of totals: {listing(row, 8)}.\n{_REMEDY}")


def last_row_stands_out(table: pa.Table, names: Sequence[str]) -> bool:
    """The quick sign of a row of sums, which saves adding up the whole of most files."""
    tail = table.slice(max(len(table) - _TAIL_ROWS, 0))
    sizes = np.abs(_numbers(tail, names))
    largest = np.fmax.reduce(sizes[:, :-1], axis=1, initial=0.0)
    return bool((sizes[:, -1] / _CLEAR_RATIO > largest).any())


def refuse_row_of_sums(tables: Iterable[pa.Table], names: Sequence[str], where: str) -> None:
    """Refuse a last row, whatever its label, that matches the sums too well for chance."""
    rows, (sums, largest, last) = 0, np.zeros((3, len(names)))
    with np.errstate(all="ignore"):
        for table in filter(len, tables):
            values = np.column_stack([last, _numbers(table, names)])
            above, last = values[:, :-1], values[:, -1]
            sums += np.nansum(above, axis=1)
            largest = np.fmax(largest, np.fmax.reduce(np.abs(above), axis=1))
            rows += len(table)
        ratios = np.abs(last) / largest
        matches = (ratios > 1) & np.isfinite(ratios) & (np.abs(last - sums) <= 1e-4 * np.abs(last))
    if (ratios[matches] > _CLEAR_RATIO).any() and rows > (5 if matches.sum() > 1 else 10):
        summed = [name for name, match in zip(names, matches) if match]
        raise FormulaRegError(
            f"the last row of {where} (data row {rows:,}) looks like a row of totals: "
            f"in {listing(summed)} it holds the sum of the rows above it.\n{_REMEDY}"
        )


def _numbers(table: pa.Table, names: Sequence[str]) -> np.ndarray:
    return np.array([table[name].to_numpy() for name in names], dtype=float)


def _is_summary_word(cell: str) -> bool:
    text = cell.strip()
    return not text[-1:].isdigit() and bool(_TOTAL.fullmatch(text) or _STATISTIC.fullmatch(text))


def _blank_only_at(columns: list[Row], places: list[int], labelled: Row, labels: list[str]) -> bool:
    """Whether some column is blank in the rows at `places`, and in no row without such a label."""
    return any(
        not any(column[place].strip() for place in places)
        and all(cell.strip() or label in labels for cell, label in zip(column, labelled))
        for column in columns
    )
