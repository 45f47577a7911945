"""Labels such as Total, which support evidence that is too weak to stand alone.

A label is never enough, since Total is also a firm and a kind of knee replacement.
"""

import re
from collections.abc import Sequence

import numpy as np

from formulareg.arrays import Floats
from formulareg.data.files.cells import Cells, Texts

_MEAN = re.compile(r"\b(mean|average|avg|median)\b")
_LABEL = re.compile(rf"total[es]?\b|\bsumm?[ae]?\b|gesamt|итого|всего|合[计計]|{_MEAN.pattern}")
_FEW_LEVELS = 20


def labelled_rows(cells: Cells) -> dict[int, str]:
    """The rows with such a label, and the statistic that it names."""
    if not isinstance(cells, Texts) or not _LABEL.search(" ".join(cells.texts).lower()):
        return {}
    texts = [text.lower() for text in cells.texts]
    is_label = cells.never_adjacent() & [bool(_LABEL.search(text)) for text in texts]
    rows = np.flatnonzero(np.append(is_label, False)[cells.codes]).tolist()
    return {row: "mean" if _MEAN.search(texts[cells.codes[row]]) else "sum" for row in rows}


def standing_out(
    columns: Sequence[Cells], cells: Cells, numbers: Floats, labels: dict[int, str]
) -> tuple[int, str] | None:
    """The first labelled row that is set apart in another way too, and how."""
    rows, is_closing = np.array(list(labels)), min(labels) == len(cells) - 1
    others = np.delete(numbers, rows)[~np.delete(cells.blanks(), rows)]
    if len(others) > 1 and not np.isnan(others).any():
        is_scale = len(np.unique(others)) < min(len(cells) / 2, _FEW_LEVELS)  # 1, 2, average, 4
        if is_closing or not is_scale or "sum" in labels.values():
            return min(labels), "Its label stands in a column of numbers."
    for blank in (each.blanks() for each in columns if len(each) > len(rows) + 1):
        if blank[rows].mean() >= 0.5 and np.delete(blank, rows).mean() <= 0.25 * is_closing:
            return rows[blank[rows]][0], "It has such a label, and a blank that sets it apart."
    return None
