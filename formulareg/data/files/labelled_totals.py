"""Find a row that is labelled as a total or a mean, in a table too small or stale to prove it.

The label is never enough, since Total is also a firm and a kind of knee replacement.
"""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from formulareg.arrays import Floats, Ints, Mask
from formulareg.data.files.cells import Cells, Texts

_LABEL = re.compile(
    r"total[es]?\b|\bsumm?[ae]?\b|gesamt|итого|всего|合[计計]|\b(mean|average|avg|median)\b"
)
_MOST_GROUPS = 100
_FEW_LEVELS = 20


def labelled_total(columns: Sequence[Cells], numbers: Sequence[Floats]) -> tuple[int, str] | None:
    """The first such row that also adds up or stands out, and the reason in words."""
    for cells, values in zip(columns, numbers):
        if not isinstance(cells, Texts) or not _LABEL.search(" ".join(cells.texts).lower()):
            continue
        found = [_LABEL.search(text.lower()) for text in cells.texts]
        is_label = np.array(list(map(bool, found))) & cells.never_adjacent()
        labelled = np.append(is_label, False)[cells.codes]
        rows, others = np.flatnonzero(labelled), ~labelled & (cells.codes >= 0)
        if not len(rows) or np.count_nonzero(~labelled) < 2:
            continue
        are_means = [bool(each and each[1]) for each in map(found.__getitem__, cells.codes[rows])]
        # A scale of a few numbers may have "average" among them.
        is_scale = all(are_means) and len(cells.texts) <= min(len(cells) / 2, _FEW_LEVELS)
        is_level = is_scale and rows[0] < len(cells) - 1
        if others.any() and not is_level and not np.isnan(values[others]).any():
            return rows[0], "Its label stands in a column of numbers."
        for column in columns:
            if len(blank := _rows_set_apart(column.blanks(), labelled)):
                return blank[0], "It has such a label, and a blank where other rows have none."
        if summing := _rows_that_add_up(np.array(numbers), rows, are_means):
            return summing[0], "It has such a label, and its numbers follow from the rows near it."
    return None


def _rows_set_apart(blank: Mask, labelled: Mask) -> Ints:
    """Labelled rows with a blank that no other row has, or that few have if it is the last."""
    others = blank[~labelled]
    if not others.any() and 2 * np.count_nonzero(blank) >= np.count_nonzero(labelled):
        return np.flatnonzero(blank)
    is_closing = blank[-1] and labelled[-1] and np.count_nonzero(labelled) == 1
    return np.flatnonzero(labelled & (is_closing and others.mean() < 0.25))


def _rows_that_add_up(numbers: Floats, rows: Ints, are_means: list[bool]) -> list[int]:
    """Those that sum up the rows above them, or else below them, if most of them do."""
    edges = [-1, *rows, numbers.shape[1]][:_MOST_GROUPS]
    groups = [numbers[:, start + 1 : stop] for start, stop in itertools.pairwise(edges)]
    for side in (groups[:-1], groups[1:]):
        verdicts = {
            row: _sums_up(numbers[:, row], group, is_mean)
            for row, group, is_mean in zip(rows, side, are_means)
            if group.size
        }
        if 2 * sum(verdicts.values()) > len(verdicts):
            return [row for row in verdicts if verdicts[row]]
    return []


def _sums_up(row: Floats, group: Floats, is_mean: bool) -> bool:
    """Whether it holds a sum in some column, or a mean or median in most of those that vary."""
    matches = []
    for value, column in zip(row, group):
        parts = column[np.isfinite(column)]
        if np.count_nonzero(parts) < 2 or not np.isfinite(value):
            continue
        if not is_mean:
            matches.append(abs(value - parts.sum()) < 1e-3 * abs(value))
        elif spread := np.ptp(parts):
            matches.append(min(abs(value - [parts.mean(), np.median(parts)])) < 0.01 * spread)
    return 2 * sum(matches) > len(matches) if is_mean else any(matches)
