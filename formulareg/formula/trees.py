"""A factor's text as a syntax tree that is safe to walk."""

import ast

from formulareg.errors import FormulaRegError
from formulareg.formula.limits import MAX_NESTING, MAX_OPERATORS_IN_A_ROW


def parse_code(code: str) -> ast.expr:
    """The tree, if it is within the limits. Walk a run of operators with `chain`, in a loop."""
    too_deep = FormulaRegError(
        f"{code[:60]}... is too long or too deeply nested. The limits are "
        f"{MAX_OPERATORS_IN_A_ROW:,} operators in a row and {MAX_NESTING} levels. Put a long sum "
        "in several pairs of brackets, or compute a part as a column."
    )
    try:
        tree = ast.parse(code, mode="eval").body
    except (RecursionError, MemoryError):  # how Python's parser reports its own limits
        raise too_deep from None
    waiting: list[tuple[ast.AST, int]] = [(tree, 0)]
    while waiting:
        node, depth = waiting.pop()
        first, links = chain(node) if isinstance(node, ast.expr) else (node, [])
        if depth > MAX_NESTING or len(links) > MAX_OPERATORS_IN_A_ROW:
            raise too_deep
        parts = [first, *(link.right for link in links)] if links else ast.iter_child_nodes(node)
        waiting += [(part, depth + isinstance(part, ast.expr)) for part in parts]
    return tree


def chain(node: ast.expr) -> tuple[ast.expr, list[ast.BinOp]]:
    """Split a + b - c into a and the row-by-row operations that follow it, in order."""
    links = []
    while isinstance(node, ast.BinOp) and not isinstance(node.op, ast.MatMult):
        links.append(node)
        node = node.left
    return node, links[::-1]
