"""Settle what a column holds from all of its cells: one reading, or an error."""

import itertools
import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa

from formulareg.data.files.cells import BOOLEANS, READINGS, Cells, Numbers, Reading, Texts
from formulareg.data.files.dates import ORDERS, looks_like_date
from formulareg.data.files.numerals import DECORATED, MARKS, is_int64
from formulareg.data.files.options import File, option, stated_decimal
from formulareg.errors import FormulaRegError

_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:([.,])[0-9]+)?")
_RESPELT = re.compile(r"-?[0-9]+(?:\.[0-9]*0|,[0-9]+)|(?!True|False)(?i:true|false)")
_FEW_LEVELS = 10  # up to this many of "5 mg", "10 mg" make a plausible factor


class TypeEvidence:
    """Evidence about one column: `add` every stretch, then `settle`."""

    def __init__(self, name: str, file: File, point_is_decimal: bool) -> None:
        self.name, self.thousands = name, file.thousands
        stated, order = stated_decimal(file), "day first" if file.dayfirst else "month first"
        self.marks = (stated,) if stated else MARKS  # this and `orders`: what the options allow
        self.orders = ORDERS if file.dayfirst is None else (order,)
        self.point_is_decimal = point_is_decimal  # If so, 1.234 is never read as 1234.
        self.rows = self.present = 0
        self.whole = dict.fromkeys(MARKS, True)
        self.fits: Counter[str] = Counter()  # cells, by reading or by shape
        self.misfits: dict[str, str] = {}  # for each reading, a cell that it cannot read
        self.examples: dict[str, str] = {}  # for each kind of doubt, a cell that raises it
        self.amounts: set[str] = set()  # enough of them to tell a measurement from a few doses

    def add(self, cells: Cells) -> None:
        """Count the cells that each reading can read."""
        if isinstance(cells, Numbers):
            self._add_numbers(cells)
        elif cells.texts:
            self._add_texts(cells)
        self.rows += len(cells)

    def settle(self, witnessed: str | None) -> Reading:
        """Choose the reading. `witnessed` is the decimal mark that the other columns show."""
        complete = [reading for reading in READINGS if self.fits[reading] == self.present]
        if self.present == 0:
            return Reading("float", ".")
        if marks := [mark for mark in self.marks if mark in complete]:
            mark = self._choose_mark(marks, witnessed)
            kind = "integer" if self.whole[mark] else "float"
            return Reading(kind, mark, self.thousands)
        if "clock" in complete:
            return Reading("float", "clock")
        if "boolean" in complete:
            return Reading("boolean", "boolean")
        if orders := [order for order in self.orders if order in complete]:
            return Reading("date", self._choose_order(orders))
        return self._as_text()

    def _add_numbers(self, cells: Numbers) -> None:
        whole = pa.types.is_integer(cells.values.type)
        present = len(cells) - cells.values.null_count
        self.present += present
        self.fits["any number"] += present
        for mark in MARKS:
            self.whole[mark] &= whole
            if whole or mark == cells.mark:
                self.fits[mark] += present

    def _add_texts(self, cells: Texts) -> None:
        counts = cells.counts
        self.present += int(counts.sum())
        values = {reading: cells.parsed(reading, self.thousands) for reading in cells.readings}
        fits = {reading: np.zeros(len(counts), dtype=bool) for reading in READINGS}
        fits.update({reading: pd.notna(each) for reading, each in values.items()})
        self._note_readings(cells, values, fits)
        fits["any number"] = fits["."] | fits[","]
        if ORDERS[0] in values:
            fits["any date"] = self._dates(cells, [fits[order] for order in ORDERS])
        if any(map(DECORATED.fullmatch, cells.probe)):
            fits["decorated"] = self._decorated_numbers(cells, fits["any number"])
        self.fits.update({name: int(counts[fit].sum()) for name, fit in fits.items()})

    def _note_readings(
        self, cells: Texts, values: dict[str, np.ndarray], fits: dict[str, np.ndarray]
    ) -> None:
        """Record where a reading fails, finds a fraction, or disagrees with another."""
        for reading, fit in fits.items():
            if reading not in self.misfits and not fit.all():
                self.misfits[reading] = self._place(cells, ~fit)
        for mark in values.keys() & MARKS:
            self.whole[mark] &= all(map(_is_whole, values[mark][fits[mark]]))
        for doubt, rivals in (("two numbers", MARKS), ("two dates", ORDERS)):
            for one, other in itertools.combinations([r for r in rivals if r in values], 2):
                self._note(doubt, cells, fits[one] & fits[other] & (values[one] != values[other]))

    def _dates(self, cells: Texts, valid: list[np.ndarray]) -> np.ndarray:
        """Which texts are meant as dates, whether or not some order makes them valid."""
        shaped = np.logical_or.reduce(valid)
        shaped[~shaped] = list(map(looks_like_date, itertools.compress(cells.texts, ~shaped)))
        self._note("no date", cells, ~shaped)
        return shaped

    def _decorated_numbers(self, cells: Texts, plain: np.ndarray) -> np.ndarray:
        """Which texts are numbers only once a unit or a sign is taken off."""
        shaped = ~plain
        odd = itertools.compress(cells.texts, ~plain)
        shaped[~plain] = [bool(DECORATED.fullmatch(text)) for text in odd]
        self._note("decorated", cells, shaped)
        if len(self.amounts) <= _FEW_LEVELS:
            self.amounts.update(itertools.compress(cells.texts, shaped | plain))
        return shaped

    def _note(self, doubt: str, cells: Texts, among: np.ndarray) -> None:
        if doubt not in self.examples and among.any():
            self.examples[doubt] = self._place(cells, among)

    def _place(self, cells: Texts, among: np.ndarray) -> str:
        """The first cell that holds one of the chosen texts, for a message."""
        row = int((cells.codes == among.argmax()).argmax())  # texts are in order of appearance
        return f"{cells.texts[cells.codes[row]]!r} (data row {self.rows + row + 1:,})"

    def _choose_mark(self, marks: list[str], witnessed: str | None) -> str:
        example = self.examples.get("two numbers")
        if len(marks) == 1 or example is None:
            return marks[0]
        if self.point_is_decimal and not self.whole["."]:
            return "."
        if witnessed:
            return witnessed
        mark = "," if self.whole["."] else "."
        raise FormulaRegError(
            f"column {self.name!r} can be read in two ways: in {example}, the {mark!r} may be a "
            "decimal mark or may separate thousands.\n"
            f"Say which with {option('decimal', mark)} or {option('thousands', mark)}.",
            options=["decimal", "thousands"],
        )

    def _choose_order(self, orders: list[str]) -> str:
        if len(orders) > 1 and "two dates" in self.examples:
            raise FormulaRegError(
                f"column {self.name!r} holds dates that can be read {' or '.join(orders)}, "
                f"such as {self.examples['two dates']}.\n{_DATE_REMEDY}",
                options=["dayfirst"],
            )
        return orders[0]

    def _as_text(self) -> Reading:
        """Fall back on text, but refuse numbers or dates that no single reading covers."""
        half = self.present / 2
        mark = max(self.marks, key=self.fits.__getitem__)
        as_factor = f"If it is a factor, write C({self.name})."
        if self.fits["any number"] > half and self.fits[mark] < self.fits["any number"]:
            raise FormulaRegError(
                f"column {self.name!r} cannot be read with {mark!r} as its one decimal mark"
                f"{f': it holds {self.misfits[mark]}' if mark in self.misfits else ''}.\n"
                f"Write all of its numbers alike, or check {option('decimal', mark)}. {as_factor}",
                options=["decimal"],
            )
        if self.fits[mark] > half:
            return Reading("text", mark, self.thousands)
        if self.fits["any date"] > half:
            if "no date" in self.examples:
                raise FormulaRegError(
                    f"column {self.name!r} holds dates, but also {self.examples['no date']}.\n"
                    f"Correct it, or call it missing with {option('na', 'TEXT')}. {as_factor}",
                    options=["na"],
                )
            order = max(self.orders, key=self.fits.__getitem__)
            raise FormulaRegError(
                f"column {self.name!r} holds dates, but they cannot all be read {order}: see "
                f"{self.misfits.get(order, 'its first rows')}.\n{_DATE_REMEDY} {as_factor}",
                options=["dayfirst"],
            )
        many = len(self.amounts) > min(_FEW_LEVELS, max(half, 3))
        if many and self.fits["decorated"] + self.fits["any number"] > half:
            raise FormulaRegError(
                f"column {self.name!r} holds numbers with units or other marks, such as "
                f"{self.examples.get('decorated', self.misfits.get(mark))}.\n"
                "Leave only the number in each cell, with any minus sign in front, and write "
                f"times as h:mm:ss. {as_factor}"
            )
        return Reading("text")


class LabelEvidence:
    """Evidence about a column that names groups, in which two names must never merge into one."""

    def __init__(self, verbatim: bool, known: frozenset[str]) -> None:
        self.verbatim, self.known = verbatim, known
        self.respells = False  # whether a number or a boolean would change a known level
        self.kinds = {"integer", "float", "boolean"}  # those that every cell so far allows
        self.marks: set[str] = set()
        self.spellings: dict[float, str] = {}

    def add(self, cells: Cells) -> None:
        """Rule out the types that would change or merge some of these labels."""
        if isinstance(cells, Numbers):  # Labels are Numbers only if they are plain integers.
            self.kinds.discard("boolean")
            values = cells.values.drop_null().to_numpy()
            if values.max(initial=0) >= 10**15 or values.min(initial=0) <= -(10**15):
                self.kinds.discard("float")
            return
        self.respells |= any(map(_RESPELT.fullmatch, self.known.intersection(cells.texts)))
        tests = {
            "integer": is_int64,
            "float": self._is_distinct_decimal,
            "boolean": lambda text: text.lower() in BOOLEANS,
        }
        self.kinds = {kind for kind in self.kinds if all(map(tests[kind], cells.texts))}

    def settle(self, witnessed: str | None) -> Reading:
        """Choose the reading. `witnessed` is the decimal mark that the other columns show."""
        if "integer" in self.kinds:
            return Reading("integer", ".")
        if self.respells or (self.verbatim and self.marks != {","}):  # 1,5 is carried over as 1.5
            return Reading("text")
        if "float" in self.kinds and self.marks in ({"."}, {witnessed}):
            return Reading("float", min(self.marks))
        if "boolean" in self.kinds:
            return Reading("boolean", "boolean")
        return Reading("text")

    def _is_distinct_decimal(self, text: str) -> bool:
        """Doses such as 0.5 and 1.0 are numbers; sections 1.1 and 1.10 are not."""
        found = _DECIMAL.fullmatch(text)
        if not found or not found[1]:
            return bool(found)
        self.marks.add(found[1])
        return self.spellings.setdefault(float(text.replace(",", ".")), text) == text


_DATE_REMEDY = (
    f"Give {option('dayfirst', True)} or {option('dayfirst', False)}, "
    "or write them all as 2024-01-31."
)


def _is_whole(plain: str) -> bool:
    return is_int64(plain.lstrip("+-").lstrip("0") or "0")
