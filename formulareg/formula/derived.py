"""Columns that a model derives from the data's own: lags, leads, differences and crossings.

Each is worked out once, before any row is dropped, and from then on is a column like any other.
"""

import ast
import numbers
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from formulareg.errors import FormulaRegError
from formulareg.formula.binding import bind, is_callers_own
from formulareg.formula.compiler import called_name
from formulareg.formula.expression import Expression
from formulareg.formula.names import as_code
from formulareg.formula.syntax import Factor
from formulareg.formula.trees import parse_code
from formulareg.formula.vocabulary import SHIFTS

_MENTION = re.compile(rf"(?<![\w.])({'|'.join(SHIFTS)})\(")
_QUOTED = re.compile(r"""\bQ\(('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\)""")


class PanelColumns(NamedTuple):
    unit: str | None  # None for one series
    time: str


@dataclass(frozen=True)
class Shift:
    function: str
    argument: Expression
    periods: int
    numeric: tuple[str, ...] = ()  # the argument's columns that held numbers or dates in the fit


class ShiftBinder(ast.NodeTransformer):
    """Binds factors, with a column's name in the place of each lag. `shifts` defines those."""

    def __init__(
        self,
        formula: str,
        found: frozenset[str],
        columns: Collection[str],
        scope: Mapping[str, Any],
        panel: PanelColumns | None,
    ) -> None:
        self._formula, self._found, self._columns = formula, found, columns
        self._scope, self._panel = scope, panel
        self.shifts: dict[str, Shift] = {}

    def bind(self, factor: Factor) -> Expression:
        if any(map(self._is_ours, _MENTION.findall(factor.code))):
            with suppress(SyntaxError):  # binding says what is wrong
                factor = Factor(factor.name, ast.unparse(self.visit(parse_code(factor.code))))
        return bind(factor, self._found, self._scope, self._formula, self._columns, self.shifts)

    def _is_ours(self, name: str) -> bool:
        return not (name in self._scope and is_callers_own(name, self._scope[name], called=True))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function, written = called_name(node) or "", ast.unparse(node)
        self.generic_visit(node)
        if function not in SHIFTS or not self._is_ours(function):
            return node
        if self._panel is None:
            raise FormulaRegError(
                f"{written} needs to know each row's unit and time. Pass their columns, as in "
                'panel=("firm", "year"), or panel=(None, "year") for one series.',
                options=["panel"],
            )
        periods, code = self._periods(node, written), ast.unparse(node.args[0])
        argument = self.bind(Factor(as_written(code, self.shifts), code))
        # Every spelling of one lag gets one name, so that its terms move together.
        name = f"{function}({argument.name}{f', {periods}' * (periods != 1)})"
        self.shifts.setdefault(name, Shift(function, argument, periods))
        return parse_code(as_code(name))

    def _periods(self, call: ast.Call, written: str) -> int:
        given = [*call.args[1:], *(own.value if own.arg == "k" else call for own in call.keywords)]
        match given:
            case []:
                value: Any = 1
            case [ast.Name(id=name)]:
                value = self._scope.get(name)
            case [ast.Constant(value=value)]:
                pass
            case _:
                value = None
        if not (call.args and isinstance(value, numbers.Integral)) or int(value) < 0:
            raise FormulaRegError(
                f"{written} cannot be read. Write lag(x, k), lead(x, k) or diff(x, k), where k is "
                "one whole number of periods, 0 or more."
            )
        return int(value)


def as_written(code: str, shifts: Collection[str]) -> str:
    """Code as a formula spells it, with each lag back in the place of its column."""

    def spelt(match: re.Match[str]) -> str:
        name = ast.literal_eval(match[1])
        return name if name in shifts else f"`{name}`"

    return _QUOTED.sub(spelt, code)
