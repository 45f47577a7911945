"""Which expressions are plain: each row's value comes from that row alone, through known functions.

A plain expression gives the same answer on any chunk or new rows, and is safe to run from a file.
"""

import ast
from collections.abc import Collection

import numpy as np

from formulareg.design.vocabulary import MATHS

# The compiler puts these in: the columns, the transforms' outputs and checked arithmetic.
COLUMNS, STEPS = "_columns", "_steps"
_FUNCTIONS = {*MATHS, "I", "offset", "round", "_real", "_arithmetic", "_compared"}
_NUMPY = {
    name for name, value in vars(np).items() if isinstance(value, np.ufunc) and not value.signature
}
_NUMPY |= {"where", "clip", "round", "nan_to_num"}
_NUMPY_CONSTANTS = {"pi", "e", "inf", "nan"}
_METHODS = {"abs", "between", "clip", "eq", "ne", "fillna", "isna", "notna", "round", "where"}
# These take a fixed collection or type, never another column.
_LOOKUPS = {"isin", "map", "astype"}
_TEXT_METHODS = {"lower", "upper", "strip", "len", "startswith", "endswith"}
_DATE_PARTS = {
    "year",
    "quarter",
    "month",
    "day",
    "dayofweek",
    "weekday",
    "dayofyear",
    "hour",
    "days",
}
_TYPES = {"int", "float", "str", "bool"}
_SUMMARIES = {"mean", "median", "std", "var", "min", "max", "sum", "quantile", "percentile"}


def uses_rows(node: ast.AST) -> bool:
    return any(isinstance(n, ast.Name) and n.id in (COLUMNS, STEPS) for n in ast.walk(node))


def _numpy_name(node: ast.AST, own: Collection[str]) -> str | None:
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return node.attr if node.value.id in ("np", "numpy") and node.value.id not in own else None
    return None


def is_summary(call: ast.Call, own: Collection[str]) -> bool:
    """Whether a call such as x.mean() or np.std(x) reduces a plain column to a constant."""
    if (
        not isinstance(call.func, ast.Attribute)
        or call.func.attr.removeprefix("nan") not in _SUMMARIES
    ):
        return False
    if any(keyword.arg == "axis" for keyword in call.keywords):
        return False
    column, *rest = call.args or [call.func] if _numpy_name(call.func, own) else [call.func.value]
    return uses_rows(column) and is_plain(column, own) and not any(map(uses_rows, rest))


def is_plain(node: ast.AST, own: Collection[str]) -> bool:
    """Judge compiled code. `own` holds the names that the caller's scope supplies."""

    def every(*nodes: ast.AST) -> bool:
        return all(is_plain(child, own) for child in nodes)

    match node:
        case ast.Constant():
            return True
        case ast.Name(id=name):
            return name in own or name == "pi"
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant()):
            return name in (COLUMNS, STEPS)
        case ast.BinOp():
            return not isinstance(node.op, ast.MatMult) and every(node.left, node.right)
        case ast.UnaryOp():
            return every(node.operand)
        case ast.Compare():
            return every(node.left, *node.comparators)
        case ast.Attribute(value=ast.Attribute(attr="dt", value=dates), attr=part):
            return part in _DATE_PARTS and every(dates)
        case ast.Attribute():
            return _numpy_name(node, own) in _NUMPY_CONSTANTS
        case ast.Call(func=ast.Attribute(attr=method, value=column)) if method in _LOOKUPS:
            return every(column) and not node.keywords and all(map(_is_literal, node.args))
        case ast.Call(
            func=ast.Attribute(value=ast.Name(id="pd"), attr="cut"),
            args=[column, ast.List() as edges],
        ):
            settings = (keyword.value for keyword in node.keywords)
            return (
                every(column, *edges.elts)
                and not uses_rows(edges)
                and all(map(_is_literal, settings))
            )
        case ast.Call():
            if any(keyword.arg in (None, "out", "method", "limit") for keyword in node.keywords):
                return False
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            return _is_plain_function(node.func, own) and every(*arguments)
    return False


def _is_plain_function(node: ast.AST, own: Collection[str]) -> bool:
    match node:
        case ast.Name(id=name):
            return name in _FUNCTIONS and name not in own
        case ast.Attribute(value=ast.Name()):
            return _numpy_name(node, own) in _NUMPY
        case ast.Attribute(value=ast.Attribute(attr="str", value=text), attr=method):
            return method in _TEXT_METHODS and is_plain(text, own)
        case ast.Attribute(value=column, attr=method):
            return method in _METHODS and uses_rows(column) and is_plain(column, own)
    return False


def _is_literal(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return node.id in _TYPES
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return True
