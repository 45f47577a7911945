"""What the user says about a file, and what the formula needs from it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from formulareg.errors import FormulaRegError, check_choice

DEFAULT_MISSING = (
    *("NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL", "\\N", ".", "..", "?"),
    *("#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"),
)
_RANGE = re.compile(r"([A-Z]{1,3})([1-9]\d*)?:([A-Z]{1,3})([1-9]\d*)?")


@dataclass(frozen=True)
class File:
    """A data file, and how to read it: `fit("y ~ x", File("a.csv", decimal=","))`.

    path         A file, a folder or a glob pattern; "-" is standard input.
    encoding     The encoding of a text file.
    decimal      "." or ",". By default, whichever the numbers allow.
    thousands    ",", ".", " " or "'". By default, whichever the numbers allow.
    dayfirst     Whether 01/02/2024 is 1 February. By default, whichever the dates allow.
    na           The spellings of a missing value, replacing the usual ones. Blank is always one.
    sheet        The name of an Excel sheet, or its position from 0.
    range        The cells of the sheet that hold the table and its header, such as "B3:F40".
    keep_totals  Whether rows that are the sums or means of other rows are data.
    stream       Whether to fit in chunks. By default, only when the columns used are large.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    encoding: str = "utf-8"
    decimal: str | None = None
    thousands: str | None = None
    dayfirst: bool | None = None
    na: Sequence[str] | None = None
    sheet: str | int | None = None
    range: str | None = None
    keep_totals: bool = False
    stream: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise FormulaRegError(f"File needs a path, not a {type(self.path).__name__}.")
        for name, choices in _CHOICES.items():
            if getattr(self, name) is not None:
                check_choice(name, getattr(self, name), choices)
        if self.decimal and self.decimal == self.thousands:
            raise FormulaRegError(f"decimal and thousands are both {self.decimal!r}. Change one.")
        try:
            "a".encode(self.encoding)
        except (LookupError, TypeError):
            raise FormulaRegError(
                f"encoding={self.encoding!r} is not known. Common ones are utf-8, cp1252, utf-16.",
                options=["encoding"],
            ) from None
        cell_range(self.range)
        if self.na is not None:
            spellings = [self.na] if isinstance(self.na, str | int | float) else self.na
            object.__setattr__(self, "na", tuple(str(each).strip() for each in spellings))


_CHOICES: dict[str, tuple[object, ...]] = {
    "decimal": (".", ","),
    "thousands": (",", ".", " ", "'"),
    "dayfirst": (True, False),
    "keep_totals": (True, False),
    "stream": (True, False),
}


@dataclass(frozen=True)
class Wanted:
    """The names that a model mentions, and those of them that it uses as labels of groups."""

    names: tuple[str, ...] = ()
    labels: frozenset[str] = frozenset()
    blank_rows: bool = False  # keep a row of empty cells, as a prediction for every row must
    verbatim: frozenset[str] = frozenset()  # labels in which 1.10 and TRUE must stay text
    levels: Mapping[str, frozenset[str]] = field(default_factory=dict)  # text that a fit has seen


def missing_spellings(file: File) -> frozenset[str]:
    """Every text that stands for a missing value."""
    return frozenset(["", *(DEFAULT_MISSING if file.na is None else file.na)])


def stated_decimal(file: File) -> str | None:
    """The decimal mark that the options state or imply."""
    return file.decimal or {",": ".", ".": ","}.get(file.thousands or "")


def cell_range(text: str | None) -> tuple[slice, slice]:
    """The rows and the columns, from 0, of a range such as B3:F40, B3:F or B:F."""
    if text is None:
        return slice(0, None), slice(0, None)
    if not (found := _RANGE.fullmatch(str(text).upper().replace("$", ""))):
        raise FormulaRegError(
            f'range={text!r} is no range of cells. Write it like "B3:F40".', options=["range"]
        )
    left, right = (
        sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(name[::-1]))
        for name in found.group(1, 3)
    )
    return slice(int(found[2] or 1) - 1, found[4] and int(found[4])), slice(left - 1, right)


def option(name: str, value: str | bool) -> str:
    """An option as it is written in Python."""
    written = value if isinstance(value, bool) else f'["{value}"]' if name == "na" else f'"{value}"'
    return f"File(path, {name}={written})"
