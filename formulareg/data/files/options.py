"""What the user says about a file, and what the formula needs from it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from formulareg.errors import FormulaRegError, check_choice

DEFAULT_MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "#N/A", "NULL")


@dataclass(frozen=True)
class File:
    """A data file, and how to read it: `fit("y ~ x", File("a.csv", decimal=","))`.

    path       A file, a folder or a glob pattern; "-" is standard input.
    encoding   The encoding of a text file.
    decimal    "." or ",". By default, whichever the numbers allow.
    thousands  ",", ".", " " or "'". By default, whichever the numbers allow.
    dayfirst   Whether 01/02/2024 is 1 February. By default, whichever the dates allow.
    na         The spellings of a missing value, replacing the usual ones. Blank is always missing.
    sheet      The name of an Excel sheet, or its position from 0.
    stream     Whether to fit in chunks. By default, only when the columns used are large.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    encoding: str = "utf-8"
    decimal: str | None = None
    thousands: str | None = None
    dayfirst: bool | None = None
    na: Sequence[str] | None = None
    sheet: str | int | None = None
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
                f"encoding={self.encoding!r} is not known. Common ones are utf-8, cp1252, utf-16."
            ) from None
        if self.na is not None:
            spellings = [self.na] if isinstance(self.na, str | int | float) else self.na
            object.__setattr__(self, "na", tuple(str(each).strip() for each in spellings))


_CHOICES: dict[str, tuple[object, ...]] = {
    "decimal": (".", ","),
    "thousands": (",", ".", " ", "'"),
    "dayfirst": (True, False),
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


def option(name: str, value: str | bool) -> str:
    """An option as it is written on the command line and in Python."""
    if isinstance(value, bool):
        return f"--{'' if value else 'no-'}{name} (in Python: File(path, {name}={value}))"
    written = f'["{value}"]' if name == "na" else f'"{value}"'
    return f"--{name} {value} (in Python: File(path, {name}={written}))"
