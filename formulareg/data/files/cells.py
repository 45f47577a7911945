"""A stretch of one column as it was written, before its meaning is settled."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from formulareg.data.files.dates import ORDERS, parse_dates
from formulareg.data.files.header import tidy_text
from formulareg.data.files.numerals import MARKS, plain_numbers

READINGS = (*MARKS, "boolean", *ORDERS)
BOOLEANS = {"true": True, "false": False}


@dataclass
class Numbers:
    """Cells that are all numbers or missing (NaN), and the decimal mark that they were read by."""

    values: np.ndarray
    mark: str

    def __len__(self) -> int:
        return len(self.values)


@dataclass
class Texts:
    """Cells as codes into their distinct texts, so that each text is examined once."""

    codes: np.ndarray  # -1 is missing
    texts: list[str]
    _parsed: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def of(cls, column: Any, missing: frozenset[str]) -> "Texts":
        """Tidy a column of strings, and mark its missing values."""
        codes, distinct = pd.factorize(column)
        texts = list(map(tidy_text, distinct.tolist()))
        if sentinels := _as_numbers(missing):  # -99 also means -99.0
            missing = missing.union([text for text in texts if _as_numbers([text]) & sentinels])
        if not missing.isdisjoint(texts):
            kept = np.array([text not in missing for text in texts])
            codes = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)[codes]
            texts = [text for text in texts if text not in missing]
        return cls(codes, texts)

    def counts(self) -> np.ndarray:
        """How many cells hold each distinct text."""
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.texts))

    def parsed(self, reading: str, thousands: str | None) -> np.ndarray:
        """The distinct texts under one reading; null where it does not apply."""
        if reading in ORDERS and all(text[:4].isdigit() for text in self.texts):
            reading = "year first"  # the orders agree on these, so parse them once
        if reading not in self._parsed:
            self._parsed[reading] = parse(self.texts, reading, thousands)
        return self._parsed[reading]

    def spread(self, values: Any, dtype: Any) -> Any:
        """A pandas array of the cells, given a value for each distinct text."""
        return pd.Series(values, dtype=dtype).array.take(self.codes, allow_fill=True)


Cells = Numbers | Texts


def parse(texts: list[str], reading: str, thousands: str | None) -> np.ndarray:
    """Texts under one reading: plainly written numbers, booleans or dates; else null."""
    if reading in MARKS:
        return np.array(plain_numbers(texts, reading, thousands), dtype=object)
    if reading == "boolean":
        return np.array([BOOLEANS.get(text.lower()) for text in texts], dtype=object)
    return parse_dates(texts, reading)


def are_integers_with_gaps(values: np.ndarray) -> bool:
    """Whether these floats are what pandas makes of integers of which some are missing."""
    gaps = np.isnan(values)
    if not gaps.any():
        return False
    known = values[~gaps]
    return bool(np.all((known == np.rint(known)) & (np.abs(known) < 2**53)))


def _as_numbers(texts: Iterable[str]) -> set[float]:
    return {float(number) for number in plain_numbers(texts, ".", " ") if number}
