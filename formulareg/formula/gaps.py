"""Which of an expression's columns may be missing without costing the row.

By default a missing input drops its row, since `x > 5` would otherwise quietly turn it into False.
"""

import ast
from collections.abc import Iterator
from typing import Literal

from formulareg.formula.plain import SUMMARIES

# A missing value in a "needed" column drops its row. In an "optional" one it does so only if it
# reaches the result or a comparison. For a "handled" one the code says what the value becomes.
_Role = Literal["needed", "optional", "handled"]

_HANDLERS = {
    *("fillna", "combine_first", "nan_to_num"),
    *("isna", "isnull", "notna", "notnull", "isnan", "isfinite"),
}


def gap_roles(tree: ast.AST) -> tuple[frozenset[str], frozenset[str]]:
    """Return the names that are handled anywhere, and those that are optional in every use."""
    uses = list(_uses(tree))
    names = {
        role: frozenset(n for n, found in uses if found == role)
        for role in ("needed", "optional", "handled")
    }
    return names["handled"], names["optional"] - names["needed"] - names["handled"]


def _uses(tree: ast.AST) -> Iterator[tuple[str, _Role]]:
    waiting: list[tuple[ast.AST, _Role]] = [(tree, "needed")]
    while waiting:
        node, role = waiting.pop()
        optional: list[ast.AST] = []
        match node:
            case ast.Name(id=name) | ast.Call(ast.Name(id="Q"), [ast.Constant(value=name)]):
                yield str(name), role
                continue
            case ast.Call(func=ast.Attribute(attr=method), args=args, keywords=keywords):
                if method in _HANDLERS or any(k.arg in ("na", "fill_value") for k in keywords):
                    role = "handled"
                elif method in ("where", "mask", "select"):  # all but the condition
                    optional = [node.func, *args[1:], *(k for k in keywords if k.arg != "cond")]
                elif method == "replace" or method.removeprefix("nan") in SUMMARIES:
                    optional = [node.func, *args]
        for child in ast.iter_child_nodes(node):
            waiting.append((child, "optional" if role == "needed" and child in optional else role))
