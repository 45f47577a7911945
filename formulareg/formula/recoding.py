"""New rows of a labelled column, given as codes or as labels, in the codes of the fit."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from formulareg.data.columns import Column, numeric
from formulareg.data.frames import Chunk
from formulareg.data.labels import ValueLabels, digest, spelt
from formulareg.errors import FormulaRegError, listing

Labels = Mapping[str, ValueLabels]  # for each labelled column
_NEW_GROUP = 1e300  # a code that no file has


def labels_of(chunk: Chunk) -> Labels:
    return {name: column.labels for name, column in chunk.columns.items() if column.labels}


def in_codes(chunk: Chunk, labels: Labels, groups: Collection[str] = ()) -> Chunk:
    """Match values by their labels, since another file may give the same labels other codes.

    In the columns `groups`, a label that the fit did not see is a new group.
    """
    known = {n: _in_codes(n, chunk.columns[n], own, n in groups) for n, own in labels.items()}
    return replace(chunk, columns=chunk.columns | known)


def _in_codes(name: str, column: Column, labels: ValueLabels, is_group: bool) -> Column:
    if column.labels and column.labels.texts == labels.texts:
        return replace(column, labels=labels)
    given = column.labels
    found = replace(column, labels=None).as_factor()
    assert found.levels is not None
    codes = {text: code for code, text in labels.names.items()}

    def code_of(value: Any) -> float:
        label = value if isinstance(value, str) else given and given.names.get(value)
        if label and (key := label if label in codes else digest(label)) in codes:
            return codes[key]
        if isinstance(value, str) and value.removeprefix("-").isdecimal():
            # An id such as 007 is a label, and not the code 7.
            return _NEW_GROUP if is_group and value != str(int(value)) else float(value)
        if isinstance(value, Real | np.bool_):
            number = float(value)
            if given and label and number not in labels.texts:
                return number
            # Labels such as "2019" are numbers by the time that they come back from a text file.
            named = number
            if labels.complete and not given:
                named = codes.get(spelt(number), codes.get(digest(spelt(number)), number))
            is_same = not label or (given and given.texts[number] == labels.texts[number])
            if is_same and (named == number or number not in labels.texts):
                return named
        if is_group and label:
            return _NEW_GROUP
        known = listing(sorted(labels.names.items()), 12, lambda p: f"{spelt(p[0])} = {p[1]!r}")
        raise FormulaRegError(
            f"column {name!r} holds {label or value!r}, which the fit did not see as one of its "
            f"labels.\nIts codes and labels were {known}. Give one of those labels, as text."
        )

    table = np.full(len(found.levels) + 1, np.nan)
    used = np.unique(found.values[found.values >= 0])
    table[used] = [code_of(value) for value in found.levels[used].tolist()]
    return replace(numeric(table[found.values]), labels=labels)
