"""Which of an expression's columns may be missing without costing the row.

By default a missing input drops its row, since `x > 5` would otherwise quietly turn it into False.
"""

import ast
from collections.abc import Iterator
from typing import Any, Literal

from formulareg.design.plain import SUMMARIES

# Needed: a gap drops the row. Optional: it does so only if it reaches the result or a comparison.
# Handled: the user has said what a gap becomes.
_Role = Literal["needed", "optional", "handled"]

_HANDLERS = frozenset(
    [
        "fillna",
        "isna",
        "isnull",
        "notna",
        "notnull",
        "isnan",
        "isfinite",
        "nan_to_num",
        "combine_first",
    ]
)


def gap_roles(tree: ast.AST) -> tuple[frozenset[str], frozenset[str]]:
    """The names whose gaps are handled, and those that are only ever optional."""
    uses = list(_uses(tree, "needed"))
    names = {
        role: frozenset(n for n, found in uses if found == role)
        for role in ("needed", "optional", "handled")
    }
    return names["handled"], names["optional"] - names["needed"] - names["handled"]


def handles_gaps(function: Any) -> bool:
    """Whether a function of the user's mentions missing values."""
    return not _HANDLERS.isdisjoint(getattr(getattr(function, "__code__", None), "co_names", ()))


def _uses(node: ast.AST, role: _Role) -> Iterator[tuple[str, _Role]]:
    optional: list[ast.AST] = []
    match node:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
            yield str(name), role
            return
        case ast.Call(func=ast.Attribute(attr=method)):
            if method in _HANDLERS or any(k.arg in ("na", "fill_value") for k in node.keywords):
                role = "handled"
            elif method in ("where", "mask", "select"):  # all but the condition
                optional = [
                    node.func,
                    *node.args[1:],
                    *(k for k in node.keywords if k.arg != "cond"),
                ]
            elif method == "replace" or method.removeprefix("nan") in SUMMARIES:
                optional = [node.func, *node.args]
    for child in ast.iter_child_nodes(node):
        yield from _uses(child, "optional" if role == "needed" and child in optional else role)
