"""Which rows belong together: random effects in a formula, and the option `repeated`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from formulareg.errors import FormulaRegError, check_choice

STRUCTURES = ("unstructured", "ar1", "exchangeable")
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]+`""")
_NAME = r"""`([^`]+)`|Q\(\s*["'](.+?)["']\s*\)|([^\W\d][\w.]*)"""
_COLUMN = re.compile(rf"\s*(?:(?:C|factor)\(\s*(?:{_NAME})\s*\)|{_NAME})\s*")
_USAGE = "Add it as a term of its own, in brackets: y ~ x + (1 | group), or (x | group)."


@dataclass(frozen=True)
class Repeated:
    """Each `unit` is measured at several values of `time`, and its errors are correlated.

    `structure` is "unstructured" (a variance for each visit and a correlation for each pair),
    "ar1" (ρ to the power of the number of visits apart) or "exchangeable" (one ρ for all pairs).
    """

    unit: str
    time: str
    structure: str = "unstructured"

    def __post_init__(self) -> None:
        check_choice("structure", self.structure, STRUCTURES)
        if (
            not (isinstance(self.unit, str) and isinstance(self.time, str))
            or self.unit == self.time
        ):
            raise FormulaRegError(
                'Repeated() takes the names of two columns, as in Repeated("patient", "visit").'
            )


class RandomTerm(NamedTuple):
    """In (x | a:b), `effects` is "x" and `columns` are a and b."""

    effects: str
    columns: tuple[str, ...]
    is_correlated: bool = True

    @property
    def group(self) -> str:
        return ":".join(self.columns)

    @property
    def name(self) -> str:
        return f"({self.effects} {'|' if self.is_correlated else '||'} {self.group})"

    @property
    def has_slopes(self) -> bool:
        """Its effects then have a formula of their own among the recipe's parts, by its name."""
        return self.effects != "1"


@lru_cache(maxsize=256)
def split_random(formula: str) -> tuple[str, tuple[RandomTerm, ...]]:
    """The formula without its random terms, and those terms."""
    bare = _QUOTED.sub(lambda match: "_" * len(match[0]), formula)
    fixed, position, terms = "", 0, []
    for start, bar, end in _brackets_with_bars(bare):
        before, after = bare[:start].rstrip(), bare[end + 1 :].lstrip()
        if re.search(r"[\w)\]]$", before):  # a call, such as I(a | b)
            continue
        if "~" not in before or before[-1] not in "+~" or after[:1] not in ("", "+", "-"):
            raise FormulaRegError(f"{formula[start : end + 1]} is a random effect. {_USAGE}")
        fixed += formula[position : len(before) - (before[-1] == "+")]
        position, is_double = end + 1, bare[bar + 1] == "|"
        effects = " ".join(formula[start + 1 : bar].split())
        groups = slice(bar + 1 + is_double, end)
        if not effects or "~" in bare[start:end] or "|" in bare[groups]:
            raise FormulaRegError(f"{formula[start : end + 1]} cannot be read. {_USAGE}")
        terms += [
            RandomTerm(effects, columns, not is_double or effects == "1")
            for columns in _groupings(formula[groups], bare[groups])
        ]
    fixed += formula[position:]
    if not terms:
        return formula, ()
    return fixed + " 1" * fixed.rstrip().endswith("~"), tuple(terms)


def _brackets_with_bars(text: str) -> Iterator[tuple[int, int, int]]:
    """For each outermost bracket that has a | of its own: where it opens, the |, and its end."""
    depth, start, bar = 0, 0, 0
    for match in re.finditer(r"[()\[\]|]", text) if "|" in text else ():
        if match[0] in "([":
            start, bar = (start, bar) if depth else (match.start(), 0)
            depth += 1
        elif match[0] == "|":
            bar = bar or match.start() * (depth == 1)
        elif not (depth := depth - 1) and bar and match[0] == ")":
            yield start, bar, match.start()


def _groupings(text: str, bare: str) -> Iterator[tuple[str, ...]]:
    """a/b is a, and then a:b."""
    columns: list[str] = []
    for piece in re.finditer(r"([^:/]*)([:/]|$)", bare):
        if not (match := _COLUMN.fullmatch(text[slice(*piece.span(1))])):
            raise FormulaRegError(
                f"the groups in (… |{text}) must be columns: g, a:b for each pair, or a/b for b "
                "within a. Give crossed groups a term each, and put backticks round awkward names."
            )
        columns.append(next(filter(None, match.groups())))
        if piece[2] != ":":
            yield tuple(dict.fromkeys(columns))
        if not piece[2]:
            return
