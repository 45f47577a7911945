"""Numbers and padding as people write them."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence

MARKS = (".", ",")
# A number with a currency sign, a unit or an accountant's minus; 12:30, in hours or in minutes.
DECORATED = re.compile(
    r"[-−(]?(?:[A-Z]{0,2}[$€£¥₹] ?|[A-Z]{3} )?[-−]?\d[\d.,' ]*(?::[0-5]\d){0,2}\D{0,12}"
)
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_SIGNS = str.maketrans("−–－．’", "---.'")
_GROUPING = {".": ", '", ",": ". '"}


def tidy_text(text: str) -> str:
    """Text without padding or byte-order mark, with plain spaces and composed accents."""
    if not text.isascii():
        text = re.sub("[\xa0\u2009\u202f]", " ", unicodedata.normalize("NFC", text))
        text = text.replace("\ufeff", "")
    return text.strip()


def plain_numbers(cells: Iterable[str], mark: str, thousands: str | None) -> list[str | None]:
    """Each cell as Python writes numbers, given the decimal mark; None where it is no number."""
    matches = _pattern(mark, thousands).fullmatch
    to_plain = str.maketrans(mark, ".", thousands or _GROUPING[mark])
    return [
        cell.translate(to_plain) if matches(cell) else None for cell in map(_plain_signs, cells)
    ]


def witnessed_mark(rows: Sequence[Sequence[str]], missing: frozenset[str]) -> str | None:
    """The decimal mark that whole columns of these rows prove, if they prove one and only one."""
    proven: set[str] = set()
    for column in zip(*rows):
        if any(mark in "".join(column) for mark in MARKS):
            texts = set(map(_plain_signs, map(tidy_text, column))) - missing
            allowed = [m for m in MARKS if all(map(_pattern(m).fullmatch, texts))]
            proven.update(allowed if len(allowed) == 1 else ())
    return proven.pop() if len(proven) == 1 else None


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    cell = _plain_signs(cell)
    return bool(_pattern(".").fullmatch(cell) or _pattern(",").fullmatch(cell))


def is_int64(cell: str) -> bool:
    """Whether a cell is a 64-bit integer that can be written back exactly as it is."""
    return bool(_PLAIN_INTEGER.fullmatch(cell)) and (len(cell) < 19 or abs(int(cell)) < 2**63)


def _plain_signs(cell: str) -> str:
    return cell if cell.isascii() else cell.translate(_SIGNS)


@functools.cache
def _pattern(mark: str, thousands: str | None = None) -> re.Pattern[str]:
    grouping = thousands or _GROUPING[mark]
    whole = rf"\d+|[1-9]\d{{0,2}}(?P<group>[{grouping}])\d{{3}}(?:(?P=group)\d{{3}})*"
    if "," in grouping:
        whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakhs and crores: 12,34,567
    finite = rf"(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    return re.compile(rf"[+-]?(?:{finite}|(?ai:inf|infinity))")
