"""Recognise rows that are about the data rather than part of it: totals and footnotes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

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


class RunningSums:
    """Catches a last row that is the sum of the rows above it, whatever its label."""

    def __init__(self) -> None:
        self.rows = 0
        self.sums: dict[str, float] = defaultdict(float)
        self.largest: dict[str, float] = defaultdict(float)
        self.last: dict[str, float] = {}

    def add(self, columns: Mapping[str, Any]) -> None:
        """Take in the next rows of some columns."""
        self.rows += max(map(len, columns.values()), default=0)
        for name, column in columns.items():
            if column.dtype.kind not in "if" or not len(column):
                continue
            if not isinstance(column, np.ndarray):
                column = column.to_numpy(float, na_value=np.nan)
            above = np.append(self.last.get(name, 0.0), column[:-1])
            above[np.isnan(above)] = 0
            with np.errstate(all="ignore"):
                self.sums[name] += float(above.sum())
            self.largest[name] = max(self.largest[name], float(above.max()), -float(above.min()))
            self.last[name] = float(column[-1])

    def check(self, where: str) -> None:
        """Refuse a last row whose match with the sums is too good for chance."""
        ratios = {
            name: abs(last) / self.largest[name]
            for name, last in self.last.items()
            if 0 < self.largest[name] < abs(last) < np.inf
            and abs(last - self.sums[name]) <= 1e-4 * abs(last)
        }
        clear = [name for name, ratio in ratios.items() if ratio > 2]
        if (len(ratios) > 1 and clear and self.rows > 5) or (clear and self.rows > 10):
            raise FormulaRegError(
                f"the last row of {where} (data row {self.rows:,}) looks like a row of totals: "
                f"in {listing(ratios)} it holds the sum of the rows above it.\n{_REMEDY}"
            )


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
