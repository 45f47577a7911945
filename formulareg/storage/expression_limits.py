"""Check that a plain expression's values stay small, so that running it cannot hang.

Floats and numpy's numbers have a fixed width. Python's integers and text do not: 9**9**9,
'a' * 10**12 and '%999999999d' % 1 are plain arithmetic, and take hours or gigabytes. So each part
of an expression is given a bound on what it can hold, and only parts of a fixed width may be
multiplied.
"""

import ast
import datetime
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from typing import Any

import numpy as np

from formulareg.formula.compiler import SUMMARY, Program, Step
from formulareg.formula.plain import COLUMNS, NUMBER_TYPES, STEPS
from formulareg.formula.vocabulary import MATHS, OPERATORS

# From the narrowest to the widest. A result has the widest of its operands' bounds. A small Python
# integer is tracked by its value, so that 2**10 can be told from 9**9**9.
Bound = Enum("Bound", ["WHOLE", "FLOAT", "TIME", "COLUMN", "LABELS", "ANYTHING"])
_Part = int | Bound

_LARGEST_WHOLE, _LARGEST_EXPONENT, _MOST_DIGITS = 2**63, 64, 400
_GROWING_OPERATORS = {"Mult", "Pow", "LShift", "Mod"}
_GROWING_FUNCTIONS = {
    *("multiply", "power", "pow", "square", "lcm"),
    *("left_shift", "bitwise_left_shift", "mod", "remainder"),
}
_GIVE_NUMBERS = {"isin", "between", "eq", "ne", "isna", "notna", "len", "startswith", "endswith"}


class Unbounded(ValueError):
    """Holds the node of an expression that could grow without limit."""


def _bound_of(value: Any) -> _Part:
    if isinstance(value, int):
        return int(value) if abs(value) < _LARGEST_WHOLE else Bound.ANYTHING
    if isinstance(value, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        return Bound.TIME
    return Bound.FLOAT if isinstance(value, float | np.number | np.bool_) else Bound.ANYTHING


def _widest(parts: Iterable[_Part], least: Bound = Bound.WHOLE) -> Bound:
    return max([least, *(p for p in parts if isinstance(p, Bound))], key=lambda bound: bound.value)


class Growth:
    """Judges a compiled factor, in which each name is already a column, a step or a constant."""

    def __init__(
        self,
        program: Program,
        numeric: Collection[str],
        constants: Mapping[str, Any],
        summaries: Iterable[Any],
    ) -> None:
        """`numeric` columns cannot be text in new rows. `summaries` are values such as x.mean()."""
        self._program, self._numeric, self._constants = program, numeric, constants
        self._summary = _widest(map(_bound_of, summaries))

    def check(self) -> None:
        if self._program.tree is not None:
            self._part(self._program.tree)

    def _part(self, node: ast.expr) -> _Part:
        match node:
            case ast.Constant(value=value):
                return _bound_of(value)
            case ast.Subscript(ast.Name(id=name), ast.Constant(str(column))) if name == COLUMNS:
                return Bound.COLUMN if column in self._numeric else Bound.LABELS
            case ast.Subscript(ast.Name(id=name), ast.Constant(int(index))) if name == STEPS:
                return self._step(self._program.steps[index])
            case ast.Name(id=name) if name in self._constants:
                return _bound_of(self._constants[name])
            case ast.Name(id="pi"):
                return Bound.FLOAT
            case ast.Attribute(attr="str", value=text):
                return self._part(text)
            case ast.Attribute(value=ast.Attribute(value=dates)):  # such as .dt.year
                self._part(dates)
                return Bound.COLUMN
            case ast.Attribute():  # such as np.pi
                return Bound.FLOAT
            case ast.UnaryOp(op=op, operand=operand):
                part = self._part(operand)
                if isinstance(op, ast.Not):
                    return Bound.WHOLE
                return -part if isinstance(part, int) and type(op) is ast.USub else _widest([part])
            case ast.Compare():
                parts = list(map(self._part, [node.left, *node.comparators]))
                return Bound.COLUMN if {Bound.COLUMN, Bound.LABELS} & {*parts} else Bound.WHOLE
            case ast.Call(func=ast.Name(id="_real" | "_compared"), args=[operand, *_]):
                return self._part(operand)
            case ast.Call(func=ast.Name(id="_arithmetic"), args=[first, *links]):
                part = self._part(first)
                for operator, on_reals, right in zip(links[::3], links[1::3], links[2::3]):
                    part = self._operation(part, operator, on_reals, self._part(right))
                return part
            case ast.Call():
                return self._call(node)
            case ast.List():
                for element in node.elts:
                    self._part(element)
        return Bound.ANYTHING

    def _step(self, step: Step) -> Bound:
        """A loaded model evaluates a transform's data, but never a summary or any settings."""
        if step.function == SUMMARY:
            return self._summary
        for argument in step.arguments:
            self._part(argument)
        return Bound.COLUMN

    def _operation(self, left: _Part, node: ast.expr, on_reals: ast.expr, right: _Part) -> _Part:
        widest, name = _widest([left, right]), ast.literal_eval(node)
        if widest is Bound.LABELS and ast.literal_eval(on_reals):  # which raises an error on text
            return Bound.COLUMN
        if widest not in (Bound.WHOLE, Bound.LABELS, Bound.ANYTHING):
            return widest
        if isinstance(left, int) and isinstance(right, int) and name in OPERATORS:
            if name == "Div" or (name == "Pow" and right < 0):
                return Bound.FLOAT
            if name != "Pow" or right <= _LARGEST_EXPONENT:
                return _bound_of(OPERATORS[name](left, right))
        if name in _GROWING_OPERATORS:
            raise Unbounded(node)
        return Bound.ANYTHING

    def _call(self, node: ast.Call) -> _Part:
        function = node.func
        name = function.attr if isinstance(function, ast.Attribute) else ast.unparse(function)
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        if isinstance(function, ast.Attribute) and not isinstance(function.value, ast.Name):
            arguments.insert(0, function.value)  # it is a method, and not a function of np or pd
        if name == "clip":
            arguments = [a for a in arguments if getattr(a, "value", a) is not None]
        parts = list(map(self._part, arguments))
        widest = _widest(parts, Bound.FLOAT)
        is_open = widest in (Bound.LABELS, Bound.ANYTHING) or Bound.TIME in parts
        digits = parts[1:] if name == "round" else []
        if (is_open and name in _GROWING_FUNCTIONS) or any(
            not isinstance(count, int) or abs(count) > _MOST_DIGITS for count in digits
        ):
            raise Unbounded(node)
        if name in ("I", "offset") and len(parts) == 1:
            return parts[0]
        if name in ("Timestamp", "Timedelta"):
            return Bound.TIME
        if name in ("astype", "map"):
            if not self._makes_numbers(arguments[-1]):
                return Bound.ANYTHING
            return Bound.COLUMN if parts[0] in (Bound.COLUMN, Bound.LABELS) else Bound.FLOAT
        if name in _GIVE_NUMBERS or (name in MATHS and widest is Bound.LABELS):
            return Bound.COLUMN
        if name == "round" and widest is Bound.FLOAT and isinstance(node.func, ast.Name):
            return Bound.WHOLE
        return Bound.ANYTHING if is_open else widest

    def _makes_numbers(self, lookup: ast.expr) -> bool:
        if isinstance(lookup, ast.Name):
            target = self._constants.get(lookup.id, lookup.id)
        else:
            target = ast.literal_eval(lookup)
        if isinstance(target, dict):
            return _widest(map(_bound_of, target.values())) in (Bound.WHOLE, Bound.FLOAT)
        return isinstance(target, str) and target in NUMBER_TYPES
