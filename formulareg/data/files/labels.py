"""Settle the type of a column that names groups, without merging two names into one."""

import re

from formulareg.data.files.cells import BOOLEANS, Cells, Numbers
from formulareg.data.files.numerals import is_int64
from formulareg.data.files.reading import Reading

_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:([.,])[0-9]+)?")


class LabelSurvey:
    """Evidence about a column of labels: `add` every stretch, then `settle`."""

    def __init__(self) -> None:
        self.has_gaps = False
        self.kinds = {"integer", "float", "boolean"}  # those that every cell so far allows
        self.marks: set[str] = set()
        self.spellings: dict[float, str] = {}

    def add(self, cells: Cells) -> None:
        """Rule out the types that would change or merge some of these labels."""
        if isinstance(cells, Numbers):  # only ever plainly written integers
            self.kinds.discard("boolean")
            if max(cells.values.max(initial=0), -cells.values.min(initial=0)) >= 10**15:
                self.kinds.discard("float")
            return
        self.has_gaps |= bool((cells.codes < 0).any())
        tests = {
            "integer": is_int64,
            "float": self._is_distinct_decimal,
            "boolean": lambda text: text.lower() in BOOLEANS,
        }
        self.kinds = {kind for kind in self.kinds if all(map(tests[kind], cells.texts))}

    def settle(self, witnessed: str | None) -> Reading:
        """Choose the reading. `witnessed` is the decimal mark that the other columns show."""
        if "integer" in self.kinds:
            return Reading("integer", ".", has_gaps=self.has_gaps)
        if "float" in self.kinds and self.marks in ({"."}, {witnessed}):
            return Reading("float", min(self.marks))
        if "boolean" in self.kinds:
            return Reading("boolean", "boolean", has_gaps=self.has_gaps)
        return Reading("text")

    def _is_distinct_decimal(self, text: str) -> bool:
        """Doses such as 0.5 and 1.0 are numbers; sections 1.1 and 1.10 are not."""
        found = _DECIMAL.fullmatch(text)
        if not found or not found[1]:
            return bool(found)
        self.marks.add(found[1])
        return self.spellings.setdefault(float(text.replace(",", ".")), text) == text
