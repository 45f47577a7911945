"""A factor's levels: their order, their counts, and text that is probably not meant as levels."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Ints
from formulareg.data.columns import Column, code_type
from formulareg.data.frames import Chunk
from formulareg.design.names import as_code
from formulareg.errors import FormulaRegError, listing

_NUMBER = re.compile(r"\s*[-+−]?[$€£]?(\d[\d,' \u00a0\u202f.]*|\.\d+)([eE][-+]?\d+)?\s*[%€]?\s*")
_DATE = re.compile(
    r"\s*(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{2,4})([ T]\d\d?:\d\d.*)?\s*"
)


@dataclass(frozen=True)
class Levels:
    """The levels that have rows, in coding order. `declared` is a category's own order."""

    values: np.ndarray
    counts: Ints
    declared: np.ndarray | None = None

    def merge(self, other: "Levels") -> "Levels":
        agree = self.declared is not None and np.array_equal(self.declared, other.declared)  # type: ignore[arg-type]
        declared = self.declared if agree else None
        if np.array_equal(self.values, other.values) and (agree or self.declared is other.declared):
            values = self.values if self.values.dtype.kind == "f" else other.values
            return Levels(values, self.counts + other.counts, declared)
        codes, values = pd.factorize(np.concatenate([self.values, other.values]))
        counts = np.bincount(codes, np.concatenate([self.counts, other.counts])).astype(np.int64)
        order = _sorting(values) if declared is None else np.argsort(locate(values, declared))
        return Levels(values[order], counts[order], declared)


def locate(values: np.ndarray, known: np.ndarray) -> Ints:
    """Each value's position among the known ones, or -1."""
    if values.dtype == known.dtype and values.dtype != object and len(known) > 100:
        return pd.Index(known).get_indexer(values)
    positions = {level: position for position, level in enumerate(known.tolist())}
    return np.array([positions.get(value, -1) for value in values.tolist()], dtype=np.intp)


def _sorting(values: np.ndarray) -> Ints:
    try:
        return np.argsort(values, kind="stable")
    except TypeError:
        return np.argsort(values.astype(str), kind="stable")


def present_levels(column: Column, rows: Ints | None) -> tuple[Ints, Levels]:
    """The codes on these complete rows, renumbered over the levels that they hold."""
    assert column.levels is not None
    codes = column.values if rows is None else column.values[rows]
    counts = np.bincount(codes, minlength=len(column.levels))
    order = counts.nonzero()[0]
    declared = column.levels if column.kind == "category" else None
    if declared is None:
        order = order[_sorting(column.levels[order])]
    if len(order) < len(counts) or (order[1:] < order[:-1]).any():
        lookup = np.zeros(len(counts), code_type(len(order)))
        lookup[order] = np.arange(len(order))
        codes = lookup.take(codes)
    return codes, Levels(column.levels[order], counts[order], declared)


def _matching(pattern: re.Pattern[str], levels: Levels) -> np.ndarray:
    return np.array([bool(pattern.fullmatch(str(level))) for level in levels.values], dtype=bool)


def check_not_numbers(name: str, code: str, levels: Levels, chunk: Chunk | None) -> None:
    """Refuse text that is mostly numbers or dates, which would get one column per value."""
    total = int(levels.counts.sum())
    if not any(character.isdigit() for character in "".join(map(str, levels.values))):
        return
    for pattern, noun, convert in ((_DATE, "dates", "datetime"), (_NUMBER, "numbers", "numeric")):
        matches = _matching(pattern, levels)
        count = int(levels.counts[matches].sum())
        if 2 * count <= total:
            continue
        lines = [f"column {name!r} is text, but {count:,} of its {total:,} values are {noun}."]
        if count < total:
            others = listing(levels.values[~matches], show=lambda v: _where(name, v, chunk))
            lines.append(f"The others: {others}.")
        lines.append(
            f'Convert it with pd.to_{convert}(df["{name}"], errors="coerce") (for a file, list the '
            f"spellings of missing with --na), or write C({code}) if it is a factor."
        )
        raise FormulaRegError("\n".join(lines))


def check_text_column(name: str, chunk: Chunk) -> None:
    """Where a number was needed and a column is text, a stray cell is the likeliest cause."""
    column = chunk.columns[name]
    if column.kind == "text":
        levels = present_levels(column, np.flatnonzero(column.values >= 0))[1]
        check_not_numbers(name, as_code(name), levels, chunk)


def _where(name: str, level: Any, chunk: Chunk | None) -> str:
    if chunk is None:
        return repr(level)
    column = chunk.columns[name]
    assert column.levels is not None
    return f"{level!r} ({chunk.name_rows(column.values == column.levels.tolist().index(level))})"


def check_spelling(name: str, code: str, levels: Iterable[Any]) -> None:
    """Refuse levels that differ only in case, spacing, a full stop or the form of a letter."""
    seen: dict[str, Any] = {}
    for level in levels:
        key = " ".join(unicodedata.normalize("NFKC", str(level)).casefold().split()).rstrip(".")
        if seen.setdefault(key, level) is not level:
            raise FormulaRegError(
                f"column {name!r} has levels that differ only in case, spacing or such: "
                f"{seen[key]!r} and {level!r}.\n"
                f'Merge them, as with df["{name}"].str.strip(" .").str.lower(), or write '
                f"C({code}) if they really differ."
            )


def check_types(name: str, levels: np.ndarray) -> None:
    """Refuse a label that stands once as a number and once as text."""
    if levels.dtype != object or pd.api.types.infer_dtype(levels) == "string":
        return
    text = {level for level in levels if isinstance(level, str)}
    for level in levels:
        if not isinstance(level, str) and {str(level), str(level).removesuffix(".0")} & text:
            raise FormulaRegError(
                f"{name} holds {level!r} both as a number and as text. Give the column one type, "
                "for instance with .astype(str)."
            )
