"""The scale that the response is modelled on, and the way back to the outcome's own."""

import ast
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from formulareg.arrays import Floats
from formulareg.estimate import Estimate

_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True)
class Outcome:
    """`name` is a column, or else the expression as it was written, which has no units."""

    name: str
    scale: Literal["plain", "log", "share"]
    base: float = math.e

    def level(self, values: Floats) -> Floats:
        """Fitted values as the outcome itself, or as a percentage of rows."""
        if self.scale == "log":
            return self.base**values
        return 100 * values if self.scale == "share" else values

    def change(self, differences: Floats) -> Floats:
        """Differences in the outcome's units, in percent, or in percentage points."""
        if self.scale == "log":
            return 100 * np.expm1(differences * math.log(self.base))
        return self.level(differences)


def outcome_of(fit: Estimate) -> Outcome:
    """Read the scale from the response's expression."""
    response = fit.spec.recipe.response
    program = response.program
    # Only a mean of zeros and ones is a share: their median is not.
    two_valued: Literal["plain", "share"] = "share" if fit.squares else "plain"
    if program.column is not None:
        variable = fit.data.variables[program.column]
        is_share = variable.kind == "boolean" or variable.is_indicator
        return Outcome(program.column, two_valued if is_share else "plain")
    node = ast.parse(program.code, mode="eval").body
    while (inner := _argument(node, "I")) is not None:
        node = inner
    if isinstance(node, ast.Compare):
        return Outcome(_text(program.code, node), two_valued)
    for function, base in _BASES.items():
        spellings = [f"np.{function}", f"numpy.{function}"]
        spellings += [function] * (function not in program.own)
        if (inner := _argument(node, *spellings)) is not None:
            is_column = isinstance(inner, ast.Name) or _argument(inner, "Q") is not None
            return Outcome(
                program.columns[0] if is_column else _text(program.code, inner), "log", base
            )
    return Outcome(response.name, "plain")


def _text(code: str, node: ast.expr) -> str:
    """As it was written. ast.unparse would recurse through a long sum."""
    return ast.get_source_segment(code, node) or code


def _argument(node: ast.expr, *functions: str) -> ast.expr | None:
    """The sole argument, if the node calls one of these functions."""
    match node:
        case ast.Call(func=function, args=[argument], keywords=[]):
            return argument if ast.unparse(function) in functions else None
    return None
