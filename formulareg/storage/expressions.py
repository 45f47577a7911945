"""A factor of the formula in a file: its text, the caller's constants, and what it has learnt."""

import ast
from collections.abc import Collection
from typing import Any

import numpy as np

from formulareg.errors import FormulaRegError, listing
from formulareg.formula.compiler import SUMMARY, compile_factor
from formulareg.formula.expression import Expression
from formulareg.formula.limits import MAX_COLUMNS
from formulareg.formula.plain import RESERVED
from formulareg.formula.transforms import State
from formulareg.formula.trees import parse_code
from formulareg.formula.vocabulary import KEYWORDS, MODULES
from formulareg.storage.expression_limits import Growth, Unbounded
from formulareg.storage.values import Record, Unsavable, read_value, write_value

_STANDARDISED = ("mean", "sd")
_CUBIC = ("knots", "cyclic", "constraints")
_STATE_FIELDS = {
    **dict.fromkeys(["center", "standardize", "scale"], _STANDARDISED),
    **dict.fromkeys(["cr", "cc"], _CUBIC),
    "poly": ("degree", "middle", "radius", "mix"),
    "bs": ("knots", "degree", "first"),
    "ns": ("knots", "first"),
    "te": ("constraints",),
}
_REMEDY = "Compute it as a column of the data and fit with that, or keep the result with pickle."


class Refused(ValueError):
    """Why an expression may not be run from a file."""


def write_expression(expression: Expression, numeric: Collection[str]) -> Record:
    """`numeric` names the columns that new rows must give as numbers or dates."""
    try:
        if not expression.rowwise:
            raise Refused("depends on the other rows")
        steps = zip(expression.program.steps, expression.states)
        record = {
            "name": expression.name,
            "code": expression.program.code,
            "columns": list(expression.program.columns),
            "constants": _write_constants(expression),
            "steps": [_write_state(step.function, state) for step, state in steps],
            "declared_levels": write_value(expression.levels),
        }
        read_expression(record, numeric)
    except Refused as refusal:
        reason = str(refusal).removeprefix(expression.name).strip()
        raise FormulaRegError(
            f"the model cannot be saved: {expression.name} {reason}. {_REMEDY}"
        ) from None
    return record


def _write_constants(expression: Expression) -> Record:
    own = [name for name, value in expression.captured.items() if callable(value)]
    if own := sorted([*own, *expression.program.stateful]):
        raise Refused(f"uses your own function {listing(own)}, and a file holds no code")
    constants = {}
    for name, value in sorted(expression.captured.items()):
        try:
            constants[name] = write_value(value)
        except Unsavable as kind:
            raise Refused(f"uses your {name!r}, and a file cannot hold a {kind}") from None
    return constants


def _write_state(function: str, state: State) -> Record:
    if function == SUMMARY:
        return {"function": function, "value": write_value(state["value"])}
    fields = (name for name in _STATE_FIELDS[function] if name in state)
    return {"function": function, **{name: np.asarray(state[name]).tolist() for name in fields}}


def read_expression(record: Record, numeric: Collection[str]) -> Expression:
    """Compile the text, and refuse it unless it is plain. Nothing is evaluated here."""
    name, code = str(record["name"]), str(record["code"])
    constants = {key: read_value(value) for key, value in record["constants"].items()}
    columns = frozenset(map(str, record["columns"]))
    program = compile_factor(code, columns, frozenset(constants))
    written = {code}
    if not (code.isascii() and code.isidentifier()):
        written = {node.id for node in ast.walk(parse_code(code)) if isinstance(node, ast.Name)}
    spoken_for = {*RESERVED, *KEYWORDS, *MODULES, *columns}
    if taken := (written & RESERVED) | (constants.keys() & spoken_for):
        raise Refused(f"{name} uses the reserved name {listing(sorted(taken))}")
    if not program.plain:
        raise Refused(
            f"{name} is more than arithmetic and formulareg's own functions, and a file holds no "
            "other code"
        )
    if len(record["steps"]) != len(program.steps):
        raise Refused(f"{name} does not match what it has learnt")
    states = [_read_state(s.function, stored) for s, stored in zip(program.steps, record["steps"])]
    summaries = [state["value"] for state in states if "value" in state]
    try:
        Growth(program, numeric, constants, summaries).check()
    except Unbounded as error:
        part = ast.get_source_segment(code, error.args[0])
        raise Refused(
            f"{name} could repeat text or build a huge integer, in {part} (write a large number "
            "as a float, such as 1e20)"
        ) from None
    levels = read_value(record["declared_levels"])
    return Expression(name, program, constants, tuple(states), levels=levels)


def _read_state(function: str, stored: Record) -> State:
    if stored["function"] != function:
        raise ValueError(f"{function}() has the state of another function")
    if function == SUMMARY:
        return {"value": read_value(stored["value"])}
    state: dict[str, Any] = {n: stored[n] for n in _STATE_FIELDS[function] if n in stored}
    if any(np.asarray(value).dtype.kind not in "bif" for value in state.values()):
        raise ValueError(f"the state of {function}() is not numbers")
    if not 0 <= state.get("degree", 0) + len(state.get("knots", ())) <= MAX_COLUMNS:
        raise ValueError(f"{function}() has too many columns")
    return state
