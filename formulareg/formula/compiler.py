"""Compile a factor's Python text, and record what the rest of the package needs to know of it.

Columns become lookups, transforms and summaries become steps that are learnt first, and arithmetic
goes through helpers that cannot overflow. For example, `log(x) - x.mean()` becomes

    _arithmetic(log(_real(_columns["x"], "iuMb")), "Sub", True, _steps[0])

The letters are numpy's kinds of dtype that `_real` turns into floats.
"""

import ast
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

import numpy as np
import pandas as pd

from formulareg.formula.gaps import gap_roles
from formulareg.formula.names import is_identifier
from formulareg.formula.plain import COLUMNS, STEPS, is_plain, is_summary, numpy_name, uses_rows
from formulareg.formula.transforms import TRANSFORMS
from formulareg.formula.trees import chain, parse_code
from formulareg.formula.vocabulary import CONTRASTS, KEYWORDS, MATHS, MODULES, OPERATORS

SUMMARY = "summary"
_LABEL_METHODS = {"astype", "isin", "map", "replace", "eq", "ne", "groupby", "isna", "notna"}


@dataclass(frozen=True)
class Step:
    """A call whose state is learnt once: a transform, or a summary such as x.mean()."""

    function: str
    arguments: list[ast.expr] = field(compare=False)  # the trees that `data` was compiled from
    data: CodeType
    settings: CodeType | None
    depth: int  # how many steps must be learnt before this one


@dataclass(frozen=True)
class Program:
    """A compiled factor. It depends on the names of the columns, and never on their values."""

    code: str
    column: str | None  # set if the factor is just a column, or C() of one
    columns: tuple[str, ...]
    tree: ast.expr | None = field(default=None, compare=False)  # what `body` was compiled from
    body: CodeType | None = None
    steps: tuple[Step, ...] = ()
    is_factor: bool = False  # whether the outermost call is C()
    contrast: CodeType | None = None  # C()'s other arguments
    outside: frozenset[str] = frozenset()  # names that are not columns
    operands: frozenset[str] = frozenset()  # those of them that are needed after learning
    functions: frozenset[str] = frozenset()  # those of them that are called
    handled: frozenset[str] = frozenset()  # columns whose missing values the code fills or tests
    optional: frozenset[str] = frozenset()  # columns that only some rows need, as in np.where
    own: frozenset[str] = frozenset()  # names from the caller's scope
    callables: frozenset[str] = frozenset()  # those of them that are functions
    stateful: frozenset[str] = frozenset()  # those of them that are patsy's stateful transforms
    plain: bool = True  # as plain.py defines it
    needs_all_rows: bool = False  # whether it can be learnt only from data in one piece
    is_arithmetic: bool = False  # such code can run on numpy arrays, which is quicker than pandas

    def __reduce__(self) -> tuple[object, ...]:
        columns = frozenset(self.columns)
        return compile_factor, (self.code, columns, self.own, self.callables, self.stateful)


@lru_cache(maxsize=16_384)
def compile_factor(
    code: str,
    columns: frozenset[str],
    own: frozenset[str] = frozenset(),
    callables: frozenset[str] = frozenset(),
    stateful: frozenset[str] = frozenset(),
) -> Program:
    """Compile `code` for a table with these columns. `Program` describes the other arguments."""
    if code in columns and is_identifier(code):
        return Program(code, code, (code,))
    tree = parse_code(code)
    handled, optional = gap_roles(tree)
    compiler = _Compiler(tree, columns, own, callables, stateful)
    is_factor, contrast = called_name(tree) == "C", None
    if is_factor:
        assert isinstance(tree, ast.Call)
        if not tree.args:
            raise SyntaxError("C() needs a column as its first argument")
        contrast = compiler.settings(tree.args[1:], tree.keywords)
        tree, compiler.exact = tree.args[0], True
    body = compiler.visit(tree)
    plain = compiler.plain and is_plain(body, own)
    return Program(
        code=code,
        column=_column_of(body),
        columns=tuple(compiler.used),
        tree=body,
        body=_code(body),
        steps=tuple(compiler.steps),
        is_factor=is_factor,
        contrast=contrast,
        outside=frozenset(compiler.outside),
        operands=frozenset(compiler.operands),
        functions=frozenset(compiler.functions),
        handled=handled.intersection(compiler.used),
        optional=optional.intersection(compiler.used),
        own=own,
        callables=callables,
        stateful=stateful,
        plain=plain,
        needs_all_rows=compiler.needs_all_rows,
        is_arithmetic=plain and not compiler.needs_pandas,
    )


def called_name(node: ast.AST | None) -> str | None:
    """Return "f" for the call f(x), and None for a method call or any other node."""
    match node:
        case ast.Call(func=ast.Name(id=name)):
            return name
    return None


def _needs_pandas(node: ast.AST) -> bool:
    """Whether a node could fail, or mean something else, on a numpy array."""
    match node:
        case ast.Attribute():
            return not isinstance(getattr(np, numpy_name(node) or "", None), np.ufunc)
        case ast.Call(func=ast.Name(id=name)):
            return name not in (*MATHS, *TRANSFORMS, *KEYWORDS)
    return isinstance(node, ast.FloorDiv | ast.Mod)  # numpy makes an integer over zero 0


def _column_of(node: ast.AST) -> str | None:
    match node:
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=column)):
            return str(column) if name == COLUMNS else None
    return None


def _code(node: ast.expr) -> CodeType:
    return compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")


def _call(function: str, *arguments: ast.expr | str | bool) -> ast.Call:
    nodes = [a if isinstance(a, ast.expr) else ast.Constant(a) for a in arguments]
    return ast.Call(ast.Name(function, ast.Load()), nodes, [])


def _item(container: str, key: str | int) -> ast.Subscript:
    return ast.Subscript(ast.Name(container, ast.Load()), ast.Constant(key), ast.Load())


def _passed(node: ast.expr) -> ast.expr:
    """Wrap an argument to record its missing rows, which the user's function could hide."""
    if isinstance(node, ast.Starred):
        return ast.Starred(_passed(node.value), ast.Load())
    return _call("_passed", node) if uses_rows(node) else node


class _Compiler(ast.NodeTransformer):
    """Integers stay exact as labels and in comparisons, and become floats in any calculation."""

    def __init__(
        self,
        tree: ast.AST,
        columns: frozenset[str],
        own: frozenset[str],
        callables: frozenset[str],
        stateful: frozenset[str],
    ) -> None:
        self.columns, self.own, self.callables, self.stateful = columns, own, callables, stateful
        nodes = list(ast.walk(tree))
        self.local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self.local |= {
            n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }
        self.needs_pandas = bool(own) or any(map(_needs_pandas, nodes))
        self.used: dict[str, None] = {}
        self.steps: list[Step] = []
        self.outside: set[str] = set()
        self.operands: set[str] = set()
        self.functions: set[str] = set()
        self.exact = self.in_settings = self.needs_all_rows = False
        self.plain = True

    def settings(self, args: list[ast.expr], keywords: list[ast.keyword]) -> CodeType | None:
        if not args and not keywords:
            return None
        was, self.in_settings = self.in_settings, True
        call = _call("_settings", *map(self.visit, args))
        call.keywords = [self.visit(keyword) for keyword in keywords]
        self.in_settings = was
        self.needs_all_rows |= uses_rows(call)
        return _code(call)

    def _column(self, name: str) -> ast.expr:
        self.used[name] = None
        return _item(COLUMNS, name)

    def _outside(self, node: ast.Name) -> ast.Name:
        if node.id not in self.local:
            self.outside.add(node.id)
            if not self.in_settings:
                self.operands.add(node.id)
        return node

    def _real(self, node: ast.expr, kinds: str) -> ast.expr:
        return node if self.exact or not uses_rows(node) else _call("_real", node, kinds)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_contrast = self.in_settings and node.id in CONTRASTS
        if node.id in self.columns and node.id not in self.local and not is_contrast:
            return self._column(node.id)
        return self._outside(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        base = node.value
        if isinstance(base, ast.Name) and base.id in MODULES and not hasattr(pd.Series, node.attr):
            self._outside(base)  # np.log is numpy's even if a column is called np
        else:
            node.value = self.visit(base)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        first, links = chain(node)
        if not links:
            self.generic_visit(node)
            return node
        arguments = [self.visit(first)]
        has_rows = uses_rows(arguments[0])
        for link in links:  # One flat call keeps a long sum from exceeding the recursion limit.
            name, right = type(link.op).__name__, self.visit(link.right)
            has_rows = has_rows or uses_rows(right)
            on_reals = has_rows and name in OPERATORS and not self.exact
            # The operator keeps the position of its text, so that an error can quote it.
            arguments += [ast.copy_location(ast.Constant(name), link), on_reals, right]
        return _call("_arithmetic", *arguments)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub):
            node.operand = self._real(node.operand, "iub")
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        node.left, *node.comparators = (
            _call("_compared", o) if uses_rows(o) else o for o in operands
        )
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if isinstance(node.func, ast.Name):
            name = node.func.id
            if name == "Q":
                if len(node.args) != 1 or not isinstance(node.args[0], ast.Constant):
                    raise SyntaxError("Q() takes a column's name in quotes")
                return self._column(str(node.args[0].value))
            if name in self.stateful or (name in TRANSFORMS and name not in self.own):
                return self._transform(name, node)
            self.functions.add(self._outside(node.func).id)
            is_maths, method = name in MATHS, None
            keeps_types = name == "I"
        else:
            if self._is_of_module(node):
                self._outside(node.func.value)  # type: ignore[attr-defined]
            else:
                node.func = self.visit(node.func)
            method = getattr(node.func, "attr", None)
            is_maths = numpy_name(node.func) not in (None, "where")
            keeps_types = method in _LABEL_METHODS
            if isinstance(node.func, ast.Attribute) and not keeps_types:
                node.func.value = self._real(node.func.value, "iu")
        kinds = "iuM" if is_maths else "iu"
        if is_maths and not (method or "").startswith(("logical", "bitwise", "invert", "select")):
            kinds += "b"  # numpy would compute with booleans in float16
        arguments = [self.visit(argument) for argument in node.args]
        node.args = [
            a if keeps_types or isinstance(a, ast.Starred) else self._real(a, kinds)
            for a in arguments
        ]
        for keyword in node.keywords:
            keyword.value = self._real(self.visit(keyword.value), kinds)
        if not self.in_settings and is_summary(node, self.own):
            self.needs_all_rows = True
            return self._step(SUMMARY, [node], None)
        if not self.in_settings and self._runs_own_code(node):
            node.args = list(map(_passed, node.args))
            for holder in (node.func, *node.keywords):
                if isinstance(holder, ast.Attribute | ast.keyword):
                    holder.value = _passed(holder.value)
        return node

    def _is_of_module(self, call: ast.Call) -> bool:
        """Beside a column called np, np.clip(x, 0, 1) is numpy's and np.clip(0, 1) the column's."""
        match call:
            case ast.Call(ast.Attribute(ast.Name(id=base), attr=name), [first, *_]):
                return hasattr(MODULES.get(base), name) and not self.columns.isdisjoint(
                    getattr(node, "id", None) for node in ast.walk(first)
                )
        return False

    def _runs_own_code(self, call: ast.Call) -> bool:
        """Whether the call runs the user's code, as f(x), model.predict(x) and x.map(f) do."""
        root = call.func
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        given = [root, *call.args, *(keyword.value for keyword in call.keywords)]
        return getattr(root, "id", None) in self.own or any(
            isinstance(node, ast.Lambda) or getattr(node, "id", None) in self.callables
            for node in given
        )

    def _transform(self, name: str, node: ast.Call) -> ast.expr:
        count = len(node.args) if name == "te" else 1
        named = [keyword for keyword in node.keywords if keyword.arg == "x"]
        data = [self.visit(a) for a in node.args[:count] or [keyword.value for keyword in named]]
        if not data or not all(map(uses_rows, data)):
            if self.outside - self.functions - MODULES.keys():
                return node  # `bind` reports the unknown name, and suggests the nearest column.
            raise SyntaxError(f"{name}() needs a column as its first argument")
        if name in self.stateful:
            self.plain, self.needs_all_rows = False, True
            self.outside.add(name)
        self.plain &= all(is_plain(argument, self.own) for argument in data)
        keywords = [keyword for keyword in node.keywords if keyword not in named]
        return self._step(name, data, self.settings(node.args[count:], keywords))

    def _step(self, function: str, data: list[ast.expr], settings: CodeType | None) -> ast.expr:
        arguments = ast.Tuple(data, ast.Load())
        inner = [
            self.steps[node.slice.value].depth + 1  # type: ignore[attr-defined]
            for node in ast.walk(arguments)
            if isinstance(node, ast.Subscript) and getattr(node.value, "id", None) == STEPS
        ]
        self.steps.append(Step(function, data, _code(arguments), settings, max(inner, default=0)))
        return _item(STEPS, len(self.steps) - 1)
