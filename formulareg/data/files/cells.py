"""The cells of one column as they were written, and how they are converted to values.

A "stretch" is a run of consecutive rows. A "reading" is one way to interpret text, such as numbers
with a decimal comma, or dates with the day first.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from formulareg.data.files.dates import ORDERS, looks_like_date, parse_dates, plain_days
from formulareg.data.files.numerals import MARKS, is_number, plain_numbers, tidy_text

BOOLEANS = {"true": True, "false": False}
READINGS = (*MARKS, "clock", "boolean", *ORDERS)
_SHAPES: list[tuple[tuple[str, ...], Callable[[str], object]]] = [
    (MARKS, is_number),
    (("clock",), plain_days),
    (("boolean",), lambda text: text.lower() in BOOLEANS),
    (ORDERS, looks_like_date),
]
_TYPES = {"float": pa.float64(), "integer": pa.int64(), "boolean": pa.bool_()}
_PROBE = 50  # Trying this many cells first rules most readings out cheaply.


@dataclass
class Numbers:
    """Cells that are all numbers or missing, and the decimal mark that they were read by."""

    values: pa.Array  # int64 or float64
    mark: str | None

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def array(self) -> np.ndarray:
        """The values, with NaN for those that are missing."""
        return self.values.to_numpy(zero_copy_only=False)

    def blanks(self) -> np.ndarray:
        """Which cells are missing."""
        return np.isnan(self.array) if self.values.null_count else np.zeros(len(self), bool)


@dataclass
class Texts:
    """Cells as codes into their distinct texts, so that each text is examined once."""

    codes: np.ndarray  # -1 is missing
    texts: list[str]
    _parsed: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def of(cls, column: pa.Array, missing: frozenset[str]) -> "Texts":
        """Tidy a column of strings, and mark its missing values."""
        coded = column.dictionary_encode()
        codes = (coded.indices.fill_null(-1) if coded.null_count else coded.indices).to_numpy()
        texts = list(map(tidy_text, coded.dictionary.to_numpy(zero_copy_only=False)))
        if sentinels := as_numbers(*missing):  # -99 also means -99.0
            missing = missing.union([text for text in texts if as_numbers(text) & sentinels])
        if not missing.isdisjoint(texts):
            kept = np.array([text not in missing for text in texts])
            codes = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)[codes]
            texts = [text for text in texts if text not in missing]
        return cls(codes, texts)

    def blanks(self) -> np.ndarray:
        """Which cells are missing."""
        return self.codes < 0

    @cached_property
    def counts(self) -> np.ndarray:
        """How many cells hold each distinct text."""
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]

    def never_adjacent(self) -> np.ndarray:
        """Which texts are never in two consecutive rows, as is true of a label such as Total."""
        lone = np.ones(len(self.texts) + 1, bool)
        lone[self.codes.take(np.flatnonzero(self.codes[1:] == self.codes[:-1]))] = False
        return lone[:-1]

    @cached_property
    def probe(self) -> list[str]:
        """A sample of the texts. A reading that fits none of them is unlikely to fit most cells."""
        if len(self.texts) <= _PROBE:
            return self.texts
        return [*self.texts[:: len(self.texts) // _PROBE], self.texts[self.counts.argmax()]]

    @cached_property
    def readings(self) -> list[str]:
        """The readings that fit at least one text of the probe."""
        return [name for names, fits in _SHAPES if any(map(fits, self.probe)) for name in names]

    def parsed(self, reading: str, thousands: str | None) -> np.ndarray:
        """The distinct texts under one reading; null where it does not apply."""
        if reading in ORDERS and all(text[:4].isdigit() for text in self.texts):
            reading = "year first"  # the orders agree on these, so parse them once
        if reading not in self._parsed:
            self._parsed[reading] = _parse(self.texts, reading, thousands)
        return self._parsed[reading]

    def numbers(self, mark: str | None, thousands: str | None) -> np.ndarray:
        """Each cell's number or NaN, by the likelier decimal mark where both would do."""
        values = np.full(len(self.texts) + 1, np.nan)
        for reading in ("clock", "," if mark != "," else ".", mark or "."):
            if reading in self.readings:
                parsed = self.parsed(reading, thousands).astype(float)
                values[:-1] = np.where(np.isnan(parsed), values[:-1], parsed)
        is_words = np.isnan(values).all()
        return np.broadcast_to(np.nan, len(self)) if is_words else values.take(self.codes)

    def spread(self, values: pa.Array) -> pa.Array:
        """The cells, given a value for each distinct text."""
        blanks = self.blanks()
        return values.take(pa.array(self.codes, mask=blanks if blanks.any() else None))


Cells = Numbers | Texts


def read_cells(
    column: pa.Array, mark: str | None, missing: frozenset[str], is_label: bool
) -> Cells:
    """Strings become numbers where that loses nothing, and otherwise text."""
    if pa.types.is_dictionary(column.type):
        return Texts.of(column, missing)
    if column.type != pa.string():
        return Numbers(column, mark)
    written = bytes(column.buffers()[2] or b"")
    plain = pc.ascii_trim_whitespace(column) if b" " in written[:999] else column
    kinds = [] if b"x" in written or b"X" in written else [pa.int64()]  # Arrow would read 0x1F
    if not is_label and (mark == "." or (mark == "," and b"." not in written)):
        kinds.append(pa.float64())
        plain = pc.replace_substring(plain, ",", ".") if mark == "," else plain
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            plain[:_PROBE].cast(kind)  # a cast is slow to fail on many cells
            values = plain.cast(kind)
            for sentinel in as_numbers(*missing):
                is_missing = pc.equal(values.cast(pa.float64(), safe=False), sentinel)
                values = pc.if_else(is_missing, None, values)
            has_nan = (b"n" in written or b"N" in written) and pc.any(pc.is_nan(values)).as_py()
            if not has_nan and (not is_label or values.cast(pa.string()).equals(plain)):
                return Numbers(values, mark)
    return Texts.of(column, missing)


@dataclass(frozen=True)
class Reading:
    """The type of a column, and the spelling (one of `READINGS`) of its values.

    A text column has a spelling when it is mostly numbers. These are then written plainly, so
    that whoever checks the column can tell them from the odd cells.
    """

    kind: str  # "integer", "float", "boolean", "date" or "text"
    spelling: str | None = None
    thousands: str | None = None

    def convert(self, cells: Cells) -> pa.Array:
        """A stretch of the column. Text stays coded, as a dictionary array."""
        if isinstance(cells, Numbers):
            return cells.values.cast(_TYPES[self.kind], safe=False)
        return cells.spread(self._distinct_values(cells))

    def _distinct_values(self, cells: Texts) -> pa.Array:
        if self.spelling is None:
            return pa.array(cells.texts, pa.string()).dictionary_encode()
        values = cells.parsed(self.spelling, self.thousands)
        if self.kind == "text":
            texts = [plain or text for plain, text in zip(values, cells.texts)]
            return pa.array(texts, pa.string()).dictionary_encode()
        if self.kind == "date":
            return pa.array(values, pa.timestamp("us"))
        to_value = {"float": float, "integer": int, "boolean": bool}[self.kind]
        return pa.array(list(map(to_value, values)), _TYPES[self.kind])


def _parse(texts: list[str], reading: str, thousands: str | None) -> np.ndarray:
    """Texts under one reading: plainly written numbers, booleans or dates; else null."""
    if reading in MARKS:
        return np.array(plain_numbers(texts, reading, thousands), dtype=object)
    if reading == "clock":
        return np.array(list(map(plain_days, texts)), dtype=object)
    if reading == "boolean":
        return np.array([BOOLEANS.get(text.lower()) for text in texts], dtype=object)
    return parse_dates(texts, reading)


@lru_cache(maxsize=64)
def as_numbers(*texts: str) -> frozenset[float]:
    """The values of those texts that are numbers."""
    return frozenset(float(number) for number in plain_numbers(texts, ".", " ") if number)
