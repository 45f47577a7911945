"""Column names in a formula's text, including those that are not Python identifiers."""

import keyword
import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import lru_cache

from formulareg.errors import suggestion

DOT = "_formula_dot_"

_WORD = r"[\w\u0300-\u036f\u0900-\u0dff\u0e00-\u0e7f]"  # with combining accents and vowel signs
_TOKEN = re.compile(
    rf"""
      \bQ\(\s*(?P<mark>['"])(?P<q>[^\\]*?)(?P=mark)\s*\)
    | "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*'
    | `(?P<quoted>[^`]+)`
    | (?<=[)\]`'"])\.[\w.]+
    | \.?\d[\w.]*
    | (?P<name>[^\W\d](?:{_WORD}|\.)*)(?P<after>\s*\(|\s*=(?!=))?
    | (?P<dot>\.)
    | (?P<power>\^)
    """,
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(r"\b_formula_name_(\d+)_\b")


def _candidates(token: re.Match[str]) -> list[str]:
    """The columns that a token could start with, longest first: Solar.R.mean, Solar.R, Solar."""
    if not token["name"]:
        return [name] if (name := token["quoted"] or token["q"]) else []
    parts = token["name"].split(".")
    longest = len(parts) - bool(token["after"])  # a function or a keyword is not a column
    return [".".join(parts[:count]) for count in range(longest, 0, -1)]


@lru_cache(maxsize=256)
def mentioned(formula: str) -> tuple[str, ...]:
    """Every name in the formula that could be a column."""
    return tuple(dict.fromkeys(n for token in _TOKEN.finditer(formula) for n in _candidates(token)))


@lru_cache(maxsize=256)
def has_dot(formula: str) -> bool:
    """Whether a dot stands for the other columns."""
    return any(token["dot"] for token in _TOKEN.finditer(formula))


def written_as_factors(formula: str) -> Iterator[str]:
    """The names that stand alone as the first argument of C(), or of a lag in it."""
    for token in _TOKEN.finditer(formula):
        before, after = formula[: token.start()], formula[token.end() :]
        if re.search(r"\bC\(\s*(lag\(|lead\()?$", before[-20:]) and after.lstrip().startswith(
            (",", ")")
        ):
            yield from _candidates(token)[:1]


def find_columns(formula: str, columns: Collection[str]) -> tuple[tuple[str, str], ...]:
    """The formula's names that are columns, each with the column's own spelling."""
    found = []
    for name in mentioned(formula):
        if name in columns:
            found.append((name, name))
        elif not name.isascii():  # µ and μ, or é in one code point or in two
            wanted = unicodedata.normalize("NFKC", name)
            found += [(name, c) for c in columns if unicodedata.normalize("NFKC", c) == wanted][:1]
    return tuple(found)


def is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _reads_as_number(name: str) -> bool:
    """patsy takes whatever float() accepts for a number, such as inf and NaN."""
    try:
        float(name)
    except ValueError:
        return False
    return True


def as_code(column: str) -> str:
    return column if is_identifier(column) else f"Q({column!r})"


class Masked:
    """A formula that patsy can parse: placeholders replace awkward names, and `^` is a power."""

    def __init__(self, formula: str, columns: dict[str, str]) -> None:
        self._columns = columns
        self._hidden: dict[str, int] = {}
        self._spellings: list[tuple[str, str]] = []
        self.text = _TOKEN.sub(self._mask, " ".join(formula.splitlines()).strip())

    def _mask(self, token: re.Match[str]) -> str:
        if token["dot"] or token["power"]:
            return DOT if token["dot"] else "**"
        if name := token["quoted"]:
            return self._hide(name, token[0])
        if token["name"]:
            for name in _candidates(token):
                if name in self._columns:
                    return self._hide(name, name) + token[0][len(name) :]
        return token[0]

    def _hide(self, name: str, spelling: str) -> str:
        column = self._columns.get(name, name)
        if is_identifier(column) and not _reads_as_number(column):
            return column
        if column not in self._hidden:
            self._hidden[column] = len(self._spellings)
            self._spellings.append((column, spelling))
        return f"_formula_name_{self._hidden[column]}_"

    def code(self, text: str) -> str:
        """A piece of the masked text as Python."""
        return _PLACEHOLDER.sub(lambda match: as_code(self._spellings[int(match[1])][0]), text)

    def written(self, text: str) -> str:
        """A piece of the masked text as the user wrote it."""
        text = _PLACEHOLDER.sub(lambda match: self._spellings[int(match[1])][1], text)
        return text.replace(DOT, ".")

    def name(self, text: str) -> str:
        """A factor's name in results. A column that stands alone needs no quotes there."""
        alone = _PLACEHOLDER.fullmatch(text)
        return self._spellings[int(alone[1])][0] if alone else self.written(text)


def quoting_hint(formula: str, columns: Collection[str]) -> str | None:
    """How to quote a column whose name stands unquoted in the formula, if there is one."""
    bare = re.sub(r"""`[^`]*`|"[^"]*"|'[^']*'""", "", formula)
    awkward = [c for c in columns if c.strip() and not re.fullmatch(r"[^\W\d][\w.]*|\d+", c)]
    for column in sorted(awkward, key=len, reverse=True):
        if re.search(rf"(?<!\w){re.escape(column.strip())}(?!\w)", bare):
            return f"The column {column!r} needs backticks in a formula: `{column}`."
    return None


def unknown_name_hint(name: str, formula: str, columns: Collection[str]) -> str:
    dotted = [other for other in mentioned(formula) if other.startswith(name + ".")]
    return quoting_hint(formula, columns) or suggestion(dotted[0] if dotted else name, columns)
