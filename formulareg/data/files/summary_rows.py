"""Recognise rows that are about the data rather than part of it: totals and footnotes."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from formulareg.data.files.header import Layout, Row, extent, tidy_text
from formulareg.data.files.numerals import MARKS, is_number, plain_numbers
from formulareg.errors import FormulaRegError, listing

# Older Arrow searches bytes, so letters beyond ASCII are spelt out in each case.
_TOTALS = (
    r"(?:sub-?)?total[es]?(?: g(?:e|é|É)n(?:e|é|É)ral| geral| \(.*\))?"
    r"|sum|summe|gesamt(?:summe|ergebnis)?|totaal|summa|suma|razem|合计|合計|总计"
    r"|итого|Итого|ИТОГО|всего|Всего|ВСЕГО"
)
# These are also levels and names (stable disease, a leukaemia, Max), so they need more evidence.
_CENTRES = "mean|average|avg|median|mittelwert|moyenne"
_STATISTICS = r"sd|std|std?\.? ?dev|min|max|count|all|overall"
_LABEL = re.compile(
    rf"(?:(?P<total>(?:\S+ (?=sub|total))?(?:{_TOTALS}))|(?P<centre>{_CENTRES})|{_STATISTICS})"
    r"[.:]?",
    re.IGNORECASE,
)
# No evidence in themselves, but they can come between a label and the end of the file.
_MORE_STATISTICS = {"n", "se", "sem", "standard deviation", "variance", "minimum", "maximum"}
_LETTER_BITS = np.uint64(0xC0C0_C0C0_C0C0_C0C0)  # no digit, sign or point has either
_SENTENCE = re.compile(r"[^\w\s]|.*(?:\w: ?|\S \S)", re.DOTALL)
_CLEAR_RATIO = 2  # of a total to the largest value that it sums
_SUM_TOLERANCE = 1e-4  # a total may be rounded
_SUMMED_CELLS = 5  # fewer can add up by chance
_MOST_LEVELS = 20  # of a factor whose levels are numbers and a word such as "average"
_TAIL_ROWS = 10_000
_REMEDY = "Delete it from the file. If it is data, read the file with pandas and pass the frame."


def count_closing_rows(from_last: Iterable[Row], layout: Layout) -> int:
    """How many of a table's last rows are footnotes, or the blank space around them."""
    body = [row for row in layout.sample if extent(row) > 1]
    closing = list(
        itertools.takewhile(lambda row: not extent(row) or _is_footnote(row, body), from_last)
    )
    if any(map(extent, closing)):
        return len(closing)
    return next((at for at, row in enumerate(closing) if row and layout.keeps(row)), len(closing))


def first_label(data: bytes, separator: str) -> int | None:
    """About where delimited text first has a cell that names a total or a mean."""
    # Most of a file is digits, so first search only the eight-byte words that hold a letter.
    words = np.frombuffer(data, np.uint64, len(data) // 8)
    letters = words.compress(words & _LETTER_BITS != 0).tobytes() + data[words.nbytes :]
    if _search(letters, f"(?i){_TOTALS}|{_CENTRES}") is None:
        return None
    ends = rf"{separator}\r\n"
    return _search(data, rf'(?i)(?:^|[ "{ends}])(?:{_TOTALS}|{_CENTRES})[.: "]*[{ends}]')


def _search(data: bytes, pattern: str) -> int | None:
    """Arrow's regular expressions are much faster than Python's, and can share the cores."""
    bounds = pa.py_buffer(np.array([0, len(data)], np.int32))
    text = pa.StringArray.from_buffers(1, bounds, pa.py_buffer(data))
    found = pc.find_substring_regex(text, pattern)[0].as_py()
    return None if found < 0 else found


def labelled_total(rows: Sequence[Row], at_start: bool, at_end: bool) -> int | None:
    """The position of a row whose label, in any column, says that it sums up others.

    "Total" can be a level too (of knee replacements), so the row must also stand out: by its
    place in the file, by blank cells, by its sums, or because its column is otherwise numbers.
    """
    columns: list[Row] = list(zip(*rows))
    for column in columns:
        labels = {cell: found for cell in set(column) if (found := _LABEL.fullmatch(cell.strip()))}
        if not labels:
            continue
        others = [cell for cell in column if cell not in labels and cell.strip()]
        if len(others) < 2:
            continue
        among_numbers = all(map(is_number, others))
        among_ids = len(set(others)) == len(others) >= 5
        labelled = [place for place, cell in enumerate(column) if cell in labels]
        is_varied = len(set(others)) > min((len(column) - len(labelled)) / 2, _MOST_LEVELS)
        edges = set(column[:1] if at_start else ())
        edges.update(_closing_labels(column, labels) if at_end else ())
        for label in sorted(labels, key=column.index):
            is_total, is_centre = labels[label].group("total", "centre")
            places = [place for place in labelled if column[place] == label]
            alone_at_edge = len(places) == 1 and label in edges
            if (
                (alone_at_edge and (is_total or (is_centre and among_ids)))
                or (among_numbers and (is_total or alone_at_edge or (is_centre and is_varied)))
                or ((is_total or alone_at_edge) and _blank_only_at(columns, places, labelled))
                or (is_total and _hold_sums(columns, places, labelled, at_start))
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
        matches = (
            (ratios > 1)
            & np.isfinite(ratios)
            & (np.abs(last - sums) <= _SUM_TOLERANCE * np.abs(last))
        )
    if (ratios[matches] > _CLEAR_RATIO).any() and rows > (5 if matches.sum() > 1 else 10):
        summed = [name for name, match in zip(names, matches) if match]
        raise FormulaRegError(
            f"the last row of {where} (data row {rows:,}) looks like a row of totals: "
            f"in {listing(summed)} it holds the sum of the rows above it.\n{_REMEDY}"
        )


def _numbers(table: pa.Table, names: Sequence[str]) -> np.ndarray:
    return np.array([table[name].to_numpy() for name in names], dtype=float)


def _is_footnote(row: Row, body: Sequence[Row]) -> bool:
    """Whether a row under `body` is a remark: words alone in the first cell, unlike those above."""
    text = tidy_text(row[0])
    if extent(row) != 1 or not body:
        return False
    # Several numbers make it a row of data with another separator.
    words = re.split(r"[\s,;|]+", text)
    numbers = sum(map(is_number, words))
    if is_number(text) or not _SENTENCE.match(text) or numbers >= max(2, len(words) / 3):
        return False
    return len(row) == 1 or not any(_SENTENCE.match(other[0].strip()) for other in body)


def _closing_labels(column: Row, labels: Collection[str]) -> Iterable[str]:
    """The labels of a run of summary rows at the end. One that recurs is a level, and ends it."""
    return itertools.takewhile(
        lambda cell: (
            (cell in labels or cell.strip().lower() in _MORE_STATISTICS) and column.count(cell) == 1
        ),
        reversed(column),
    )


def _blank_only_at(columns: list[Row], places: list[int], labelled: list[int]) -> bool:
    """Whether some column is blank in the rows at `places`, and in no row without a label."""
    return any(
        not any(column[place].strip() for place in places)
        and {place for place, cell in enumerate(column) if not cell.strip()}.issubset(labelled)
        for column in columns
    )


def _hold_sums(columns: list[Row], places: list[int], labelled: list[int], at_start: bool) -> bool:
    """Whether the rows at `places` add up those since the labelled row before."""
    before = {place: previous for previous, place in itertools.pairwise([-1, *labelled])}
    groups = [
        slice(before[place] + 1, place + 1)
        for place in places
        if place > before[place] + 1 and (at_start or before[place] >= 0)
    ]
    summed = (max(_count_summed(column, groups, mark) for mark in MARKS) for column in columns)
    return sum(summed) >= _SUMMED_CELLS


def _count_summed(column: Row, groups: list[slice], mark: str) -> int:
    """How many cells are parts of a larger sum, if every group ends in its sum; otherwise 0."""
    count = 0
    for group in groups:
        numbers = plain_numbers(map(tidy_text, column[group]), mark, None)
        *parts, total = (float(number or 0) for number in numbers)
        if not math.isclose(sum(parts), total, rel_tol=_SUM_TOLERANCE):
            return 0
        if abs(total) > max(map(abs, parts)):
            count += sum(map(bool, parts))
    return count
