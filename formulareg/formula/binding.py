"""Resolve each name in a factor to a column, a built-in function or a value of the caller's."""

import builtins
import copy
import sys
from collections import ChainMap
from collections.abc import Collection, Mapping
from types import FrameType, ModuleType
from typing import Any

from formulareg import equivalents
from formulareg.errors import FormulaRegError
from formulareg.formula import names, vocabulary
from formulareg.formula.compiler import Program, compile_factor
from formulareg.formula.expression import RUNTIME, Expression
from formulareg.formula.syntax import Factor
from formulareg.formula.transforms import TRANSFORMS

_OUR_NAMES = (*vocabulary.VOCABULARY, *TRANSFORMS, *vocabulary.SHIFTS)


def callers_scope() -> Mapping[str, Any]:
    """The names in the first frame outside this package, where the formula was written."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "formulareg":
        frame = frame.f_back
    return ChainMap(frame.f_locals, frame.f_globals)


def bind(
    factor: Factor,
    found: frozenset[str],
    scope: Mapping[str, Any],
    formula: str,
    columns: Collection[str],
    derived: Collection[str] = (),
) -> Expression:
    """Compile a factor, and capture the names that it takes from the caller's scope."""
    try:
        program = compile_factor(factor.code, found)
        if program.body is None:
            return Expression(factor.name, program)
        if captured := callers_values(program, scope):
            callables = frozenset(name for name, value in captured.items() if callable(value))
            stateful = frozenset(
                name for name in callables if hasattr(scope[name], "__patsy_stateful_transform__")
            )
            program = compile_factor(factor.code, found, frozenset(captured), callables, stateful)
    except SyntaxError as error:
        hint = names.quoting_hint(formula, columns) or ""
        raise FormulaRegError(f"{factor.name} is not valid: {error.msg}. {hint}".strip()) from None
    for name in program.outside - captured.keys() - RUNTIME.keys() - vars(builtins).keys():
        if name not in program.functions:
            raise _no_column(name, formula, columns)
        hint = equivalents.hint(name, equivalents.FUNCTIONS, _OUR_NAMES)
        raise FormulaRegError(f"there is no function {name!r}, in {factor.name}. {hint}")
    for name in program.columns:
        if name not in columns and name not in derived:
            raise _no_column(name, formula, columns)
    if not program.columns:
        stray = min(program.outside - program.functions - vocabulary.MODULES.keys(), default=None)
        if stray in captured:
            raise outside_array(stray)
        if stray is not None:
            raise _no_column(stray, formula, columns)
        raise FormulaRegError(f"{factor.name} uses no column of the data. Remove it.")
    frozen = {name: _snapshot(value) for name, value in captured.items()}
    return Expression(factor.name, program, frozen, (None,) * len(program.steps))


def callers_values(program: Program, scope: Mapping[str, Any]) -> dict[str, Any]:
    called = program.functions | {step.function for step in program.steps}
    return {
        name: scope[name]
        for name in program.outside | called
        if name in scope and is_callers_own(name, scope[name], name in called)
    }


def outside_array(name: str) -> FormulaRegError:
    return FormulaRegError(
        f"{name!r} is not a column of the data, but a variable of yours, and predictions could not "
        f"follow it. Put the values in the data, as in df.assign({name}=...), and use that column."
    )


def _no_column(name: str, formula: str, columns: Collection[str]) -> FormulaRegError:
    hint = names.unknown_name_hint(name, formula, columns)
    return FormulaRegError(f"the data has no column {name!r}. {hint}")


def is_callers_own(name: str, value: Any, called: bool) -> bool:
    if name in vocabulary.KEYWORDS or name in vocabulary.MODULES:
        return False
    if not callable(value):
        return not called and name not in vocabulary.CONTRASTS
    if name not in _OUR_NAMES:
        return True
    # An imported patsy.bs or math.log is replaced by ours, which handles chunks and columns.
    package = (getattr(value, "__module__", None) or "numpy").partition(".")[0]
    return package not in ("patsy", "math", "numpy")


def _snapshot(value: Any) -> Any:
    if callable(value) or isinstance(value, ModuleType):
        return value
    try:
        return copy.deepcopy(value)
    except (TypeError, NotImplementedError):  # a lock, an open file, or one of patsy's objects
        return value
