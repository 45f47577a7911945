"""Text that is probably not meant as levels: numbers, dates, and one label spelt two ways."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import compress
from typing import Any

import numpy as np

from formulareg.data.frames import Chunk
from formulareg.errors import FormulaRegError, listing
from formulareg.formula.levels import Levels, present_levels
from formulareg.formula.names import as_code

_NUMBER = re.compile(r"\s*[-+−]?[$€£]?(\d[\d,' \u00a0\u202f.]*|\.\d+)([eE][-+]?\d+)?\s*[%€]?\s*")
_DATE = re.compile(
    r"\s*(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{2,4})([ T]\d\d?:\d\d.*)?\s*"
)
_BEYOND_LIMIT = re.compile(r"\s*[<>≤≥]=?\s*[-+]?\.?\d")  # as a laboratory writes "<2"
_FEW_BANDS = 10  # Up to this many values such as "1", "2" and ">2" may be a factor's levels.


def check_not_numbers(name: str, code: str, levels: Levels, chunk: Chunk | None) -> None:
    """Refuse text that is mostly numbers or dates, which would get one column per value."""
    spellings, counts = list(map(str, levels.values.tolist())), levels.counts.tolist()
    total = sum(counts)
    for pattern, noun, convert in ((_DATE, "dates", "datetime"), (_NUMBER, "numbers", "numeric")):
        matches = [pattern.fullmatch(spelling) is not None for spelling in spellings]
        count = sum(compress(counts, matches))
        beyond = sum(compress(counts, map(_BEYOND_LIMIT.match, spellings)))
        if 2 * (count + beyond * (sum(matches) > _FEW_BANDS)) <= total:
            continue
        lines = [f"column {name!r} is text, but {count:,} of its {total:,} values are {noun}."]
        if count < total:
            others = listing(
                levels.values[~np.array(matches)], show=lambda v: _where(name, v, chunk)
            )
            lines.append(f"The others: {others}.")
        if beyond:
            lines.append(
                "A value beyond a limit is not missing, and dropping such rows biases the fit. "
                f'Keep each at its limit, with pd.to_numeric(df["{name}"].astype(str).str.lstrip('
                f'"<>≤≥= ")). If this is the outcome, then fit censored({code}, left=limit), or '
                "right=limit."
            )
            raise FormulaRegError("\n".join(lines))
        lines.append(
            f'Convert it with pd.to_{convert}(df["{name}"], errors="coerce") (for a file, list the '
            f"spellings of missing in File(path, na=[...])), or write C({code}) if it is a factor."
        )
        if count < total and noun == "numbers":
            lines.append(
                "But if those cells mean below a detection limit, they are not missing, and "
                "dropping them biases the fit: put the limit in their place."
            )
        raise FormulaRegError("\n".join(lines), options=["na"])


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
    if levels.dtype != object:
        return
    text = {level for level in levels if isinstance(level, str)}
    for level in levels if len(text) < len(levels) else ():
        if not isinstance(level, str) and {str(level), str(level).removesuffix(".0")} & text:
            raise FormulaRegError(
                f"{name} holds {level!r} both as a number and as text. Give the column one type, "
                "for instance with .astype(str)."
            )
