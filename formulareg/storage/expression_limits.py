"""Whether a plain expression's values stay small, so that running it cannot hang.

Floats and numpy's numbers have a fixed width. Python's integers and text do not: 9**9**9,
'a' * 10**12 and '%999999999d' % 1 are plain arithmetic, and take hours or gigabytes. So each part
of an expression is given a sort, and only sorts of a fixed width may be multiplied.
"""

import ast
import datetime
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from functools import reduce
from typing import Any

import numpy as np

from formulareg.formula.plain import NUMBER_TYPES, SUMMARIES
from formulareg.formula.transforms import TRANSFORMS
from formulareg.formula.trees import chain, is_link
from formulareg.formula.vocabulary import MATHS, MODULES, OPERATORS

# A result has the last of its operands' sorts. A small Python integer stands for itself.
Sort = Enum("Sort", ["WHOLE", "FLOAT", "TIME", "COLUMN", "LABELS", "ANYTHING"])
_Part = int | Sort

_LARGEST_WHOLE, _LARGEST_EXPONENT, _MOST_DIGITS = 2**63, 64, 400
_GROWING_OPERATORS = (ast.Mult, ast.Pow, ast.LShift, ast.Mod)
_GROWING_FUNCTIONS = {
    *("multiply", "power", "pow", "square", "lcm"),
    *("left_shift", "bitwise_left_shift", "mod", "remainder"),
}
_GIVE_NUMBERS = {
    *("isin", "between", "eq", "ne", "isna", "notna", "len", "startswith", "endswith"),
    *TRANSFORMS,
}


class Unbounded(ValueError):
    """Holds the node of an expression that could grow without limit."""


def _sort_of(value: Any) -> _Part:
    if isinstance(value, int):
        return int(value) if abs(value) < _LARGEST_WHOLE else Sort.ANYTHING
    if isinstance(value, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        return Sort.TIME
    return Sort.FLOAT if isinstance(value, float | np.number | np.bool_) else Sort.ANYTHING


def _widest(parts: Iterable[_Part], least: Sort = Sort.WHOLE) -> Sort:
    return max([least, *(p for p in parts if isinstance(p, Sort))], key=lambda sort: sort.value)


class Growth:
    """Judges the text of one factor, given what its names stand for."""

    def __init__(
        self,
        columns: Collection[str],
        numeric: Collection[str],
        constants: Mapping[str, Any],
        summaries: Iterable[Any],
    ) -> None:
        """`numeric` columns cannot be text in new rows. `summaries` are values such as x.mean()."""
        self._columns, self._numeric, self._constants = columns, numeric, constants
        self._summary = _widest(map(_sort_of, summaries))
        self._refuses_text = True

    def check(self, tree: ast.expr) -> None:
        match tree:
            case ast.Call(func=ast.Name(id="C"), args=[inner, *_]):
                tree, self._refuses_text = inner, False  # C(a + b) joins text
        self._part(tree)

    def _column(self, name: Any) -> Sort:
        return Sort.COLUMN if name in self._numeric else Sort.LABELS

    def _part(self, node: ast.expr) -> _Part:
        match node:
            case ast.Constant(value=value):
                return _sort_of(value)
            case ast.Name(id=name) if name in self._columns:
                return self._column(name)
            case ast.Name(id=name) if name in self._constants:
                return _sort_of(self._constants[name])
            case ast.Name(id="pi"):
                return Sort.FLOAT
            case ast.Attribute(value=ast.Attribute(value=dates)):  # such as .dt.year
                self._part(dates)
                return Sort.COLUMN
            case ast.Attribute():  # such as np.pi
                return Sort.FLOAT
            case ast.UnaryOp(op=op, operand=operand):
                part = self._part(operand)
                if isinstance(op, ast.Not):
                    return Sort.WHOLE
                return -part if isinstance(part, int) and type(op) is ast.USub else _widest([part])
            case ast.Compare():
                parts = list(map(self._part, [node.left, *node.comparators]))
                return Sort.COLUMN if {Sort.COLUMN, Sort.LABELS} & {*parts} else Sort.WHOLE
            case ast.BinOp() if is_link(node):
                first, links = chain(node)
                return reduce(self._operation, links, self._part(first))
            case ast.Call():
                return self._call(node)
            case ast.List():
                for element in node.elts:
                    self._part(element)
        return Sort.ANYTHING

    def _operation(self, left: _Part, node: ast.BinOp) -> _Part:
        right = self._part(node.right)
        widest, name = _widest([left, right]), type(node.op).__name__
        if widest is Sort.LABELS and self._refuses_text and name in OPERATORS:
            return Sort.COLUMN
        if widest not in (Sort.WHOLE, Sort.LABELS, Sort.ANYTHING):
            return widest
        if isinstance(left, int) and isinstance(right, int) and name in OPERATORS:
            if name == "Div" or (name == "Pow" and right < 0):
                return Sort.FLOAT
            if name != "Pow" or right <= _LARGEST_EXPONENT:
                return _sort_of(OPERATORS[name](left, right))
        if isinstance(node.op, _GROWING_OPERATORS):
            raise Unbounded(node)
        return Sort.ANYTHING

    def _call(self, node: ast.Call) -> _Part:
        function = node.func
        name = function.attr if isinstance(function, ast.Attribute) else ast.unparse(function)
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        if name == "Q":
            return self._column(str(ast.literal_eval(arguments[0])))
        if name.removeprefix("nan") in SUMMARIES:
            return self._summary
        if name in TRANSFORMS:  # its settings are never evaluated
            named = [keyword.value for keyword in node.keywords if keyword.arg == "x"]
            arguments = node.args[: None if name == "te" else 1] or named
        match function:
            case ast.Attribute(value=ast.Attribute(attr="str", value=text)):
                arguments.insert(0, text)
            case ast.Attribute(value=ast.Name(id=base)) if base in MODULES.keys() - self._columns:
                pass
            case ast.Attribute(value=column):
                arguments.insert(0, column)
        if name == "clip":
            arguments = [a for a in arguments if getattr(a, "value", a) is not None]
        return self._result(node, name, arguments)

    def _result(self, node: ast.Call, name: str, arguments: list[ast.expr]) -> _Part:
        parts = list(map(self._part, arguments))
        widest = _widest(parts, Sort.FLOAT)
        is_open = widest in (Sort.LABELS, Sort.ANYTHING) or Sort.TIME in parts
        digits = parts[1:] if name == "round" else []
        if (is_open and name in _GROWING_FUNCTIONS) or any(
            not isinstance(count, int) or abs(count) > _MOST_DIGITS for count in digits
        ):
            raise Unbounded(node)
        if name in ("I", "offset") and len(parts) == 1:
            return parts[0]
        if name in ("Timestamp", "Timedelta"):
            return Sort.TIME
        if name in ("astype", "map"):
            if not self._makes_numbers(arguments[-1]):
                return Sort.ANYTHING
            return Sort.COLUMN if parts[0] in (Sort.COLUMN, Sort.LABELS) else Sort.FLOAT
        if name in _GIVE_NUMBERS or (name in MATHS and widest is Sort.LABELS):
            return Sort.COLUMN
        if name == "round" and widest is Sort.FLOAT and isinstance(node.func, ast.Name):
            return Sort.WHOLE
        return Sort.ANYTHING if is_open else widest

    def _makes_numbers(self, lookup: ast.expr) -> bool:
        if isinstance(lookup, ast.Name):
            target = self._constants.get(lookup.id, lookup.id)
        else:
            target = ast.literal_eval(lookup)
        if isinstance(target, dict):
            return _widest(map(_sort_of, target.values())) in (Sort.WHOLE, Sort.FLOAT)
        return isinstance(target, str) and target in NUMBER_TYPES
