"""Which expressions are plain: each row's value comes from that row alone, through known functions.

A plain expression gives the same answer on any chunk or new rows, and reaches nothing outside them.
Only such an expression is run from a file.
"""

import ast
from collections.abc import Collection

import numpy as np

from formulareg.formula.vocabulary import MATHS

# The compiler puts these in: the columns, the transforms' outputs and checked arithmetic.
COLUMNS, STEPS = "_columns", "_steps"
_HELPERS = {"_real", "_arithmetic", "_compared"}
RESERVED = frozenset([COLUMNS, STEPS, "_settings", "_passed", *_HELPERS])
_FUNCTIONS = {*MATHS, "I", "offset", "round", *_HELPERS}
# The most positional arguments that each may take. One more would be `out` or `copy`.
_NUMPY = {
    name: f.nin for name, f in vars(np).items() if isinstance(f, np.ufunc) and not f.signature
}
_NUMPY |= {"where": 3, "clip": 3, "round": 2, "nan_to_num": 1}
_NUMPY_CONSTANTS = {"pi", "e", "inf", "nan"}
_METHODS = {"abs", "between", "clip", "eq", "ne", "fillna", "isna", "notna", "round", "where"}
# Others, such as out, inplace, where, dtype and method, write to memory or look at other rows.
_KEYWORDS = {
    *("base", "decimals", "ndigits", "lower", "upper", "min", "max", "a_min", "a_max"),
    *("left", "right", "inclusive", "value", "cond", "other", "nan", "posinf", "neginf", "na"),
}
_TEXT_METHODS = {"lower", "upper", "strip", "len", "startswith", "endswith"}
_DATE_PARTS = {
    *("year", "quarter", "month", "day", "hour", "days"),
    *("day_of_week", "dayofweek", "weekday", "day_of_year", "dayofyear"),
}
_TYPES = {"int", "float", "str", "bool"}
NUMBER_TYPES = {"int", "float", "bool", "int32", "int64", "Int64", "float32", "float64", "Float64"}
_TYPE_NAMES = {*NUMBER_TYPES, "str", "string", "category"}
SUMMARIES = {"mean", "median", "std", "var", "min", "max", "sum", "quantile", "percentile"}


def uses_rows(node: ast.AST) -> bool:
    return any(isinstance(n, ast.Name) and n.id in (COLUMNS, STEPS) for n in ast.walk(node))


def numpy_name(node: ast.AST) -> str | None:
    """Return "log" for np.log. Neither the caller nor a saved model can rebind np or pd."""
    match node:
        case ast.Attribute(value=ast.Name(id="np" | "numpy"), attr=name):
            return name
    return None


def is_summary(call: ast.Call, own: Collection[str]) -> bool:
    """Whether a call such as x.mean() or np.std(x) reduces a plain column to a constant."""
    if (
        not isinstance(call.func, ast.Attribute)
        or call.func.attr.removeprefix("nan") not in SUMMARIES
    ):
        return False
    if any(keyword.arg == "axis" for keyword in call.keywords):
        return False
    column, *rest = call.args or [call.func] if numpy_name(call.func) else [call.func.value]
    return uses_rows(column) and is_plain(column, own) and not any(map(uses_rows, rest))


def is_plain(node: ast.AST, own: Collection[str]) -> bool:
    """Judge compiled code. `own` holds the names that the caller's scope supplies."""

    def every(*nodes: ast.AST) -> bool:
        return all(is_plain(part, own) for part in nodes)

    match node:
        case ast.Constant():
            return True
        case ast.Name(id=name):
            return name in own or name == "pi"
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant()):
            return name in (COLUMNS, STEPS)
        case ast.UnaryOp():
            return every(node.operand)
        case ast.Compare():
            # `1 in x` searches the index of x, so it depends on the other rows.
            searches = any(isinstance(op, ast.In | ast.NotIn) for op in node.ops)
            return not searches and every(node.left, *node.comparators)
        case ast.Attribute(value=ast.Attribute(attr="dt", value=dates), attr=part):
            return part in _DATE_PARTS and every(dates)
        case ast.Attribute():
            return numpy_name(node) in _NUMPY_CONSTANTS
        case ast.Call(
            func=ast.Attribute(attr="isin" | "map" | "astype" as method, value=column),
            args=[argument],
            keywords=[],
        ):
            return uses_rows(column) and every(column) and _is_lookup(method, argument, own)
        case ast.Call(func=ast.Attribute(value=ast.Name(id="pd"), attr=name)):
            return _is_plain_pandas(name, node, own)
        case ast.Call():
            if not all(keyword.arg in _KEYWORDS for keyword in node.keywords):
                return False
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            return _is_plain_function(node.func, len(node.args), own) and every(*arguments)
    return False


def _is_lookup(method: str, argument: ast.AST, own: Collection[str]) -> bool:
    """These methods take a fixed collection or type, never another column."""
    match method, argument:
        case "astype" | "map", ast.Name(id=name) if name in _TYPES:
            return name not in own
        case "astype", ast.Constant(value=name):
            return name in _TYPE_NAMES
        case "isin" | "map", ast.Name(id=name):
            return name in own
        case ("map", ast.Dict()) | ("isin", ast.List() | ast.Tuple() | ast.Set()):
            return _is_literal(argument)
    return False


def _is_plain_pandas(name: str, call: ast.Call, own: Collection[str]) -> bool:
    settings = {keyword.arg: keyword.value for keyword in call.keywords}
    arguments = [*call.args, *([settings.pop("bins")] if "bins" in settings else [])]
    if None in settings or not all(map(_is_literal, settings.values())):
        return False
    match name, arguments:
        case "cut", [column, ast.List() as edges]:
            return not uses_rows(edges) and all(is_plain(n, own) for n in [column, *edges.elts])
        case "Timestamp", [ast.Constant(value=str(text))]:
            return text[:4].isdigit() and not settings  # "now" would change with each run
        case "Timedelta", _:
            return all(map(_is_literal, arguments))
    return False


def _is_plain_function(node: ast.AST, count: int, own: Collection[str]) -> bool:
    match node:
        case ast.Name(id=name):
            return name in _FUNCTIONS and name not in own
        case ast.Attribute(value=ast.Name()):
            return count <= _NUMPY.get(numpy_name(node) or "", -1)
        case ast.Attribute(
            value=ast.Call(
                func=ast.Name(id="_real"), args=[ast.Attribute(attr="str", value=text), _]
            )
            | ast.Attribute(attr="str", value=text),
            attr=method,
        ):
            return method in _TEXT_METHODS and is_plain(text, own)
        case ast.Attribute(value=column, attr=method):
            return method in _METHODS and uses_rows(column) and is_plain(column, own)
    return False


def _is_literal(node: ast.AST) -> bool:
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return True
