"""A formula's text as a response and a list of terms.

patsy parses. The tree is expanded here, by patsy's rules, so that long sums do not recurse, `.` is
understood, and a formula that would explode is refused before it does.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from patsy import PatsyError
from patsy.parse_formula import parse_formula

from formulareg.errors import FormulaRegError
from formulareg.formula import names
from formulareg.formula.limits import MAX_COLUMNS


class Factor(NamedTuple):
    """In patsy's sense: one Python expression, of any type, that terms are products of."""

    name: str
    code: str


Term = tuple[Factor, ...]


@dataclass(frozen=True, eq=False)
class Syntax:
    response: Factor
    terms: tuple[Term, ...]  # as written, main effects first
    offsets: tuple[Factor, ...]
    intercept: bool
    removed: tuple[Factor, ...]
    columns: frozenset[str]


def parse(formula: str, columns: Collection[str], reserved: Collection[str] = ()) -> Syntax:
    """Parse against a table's column names. `.` leaves out the `reserved` ones."""
    found = names.find_columns(formula, columns)
    others = tuple(c for c in columns if c not in reserved) if names.has_dot(formula) else ()
    try:
        syntax = _parse(formula, found, others)
    except FormulaRegError as error:
        hint = names.quoting_hint(formula, columns)
        raise FormulaRegError(f"{error}\n{hint}" if hint else str(error)) from None
    # In `y ~ x + pre-op`, the hyphen would quietly remove a term.
    hyphenated = [c for c in columns if "-" in c] if "-" in formula else []
    if hyphenated and (hint := names.quoting_hint(formula, hyphenated)):
        raise FormulaRegError(f"a hyphen in a formula removes a term. {hint}")
    return syntax


@lru_cache(maxsize=256)
def _parse(formula: str, found: tuple[tuple[str, str], ...], others: tuple[str, ...]) -> Syntax:
    masked = names.Masked(formula, dict(found))
    try:
        tree = parse_formula(masked.text)
        if len(tree.args) != 2:
            raise FormulaRegError(
                f"the formula {formula!r} has no response. Write it as 'response ~ predictors'."
            )
        return _Expander(masked, dict(found), others, tree).syntax()
    except PatsyError as error:
        raise FormulaRegError(_point_at(error, masked)) from None
    except (AssertionError, SyntaxError, RecursionError):
        raise FormulaRegError(
            f"the formula {formula[:200]!r} cannot be parsed. Check its brackets and quotes."
        ) from None


def _point_at(error: PatsyError, masked: names.Masked) -> str:
    if error.origin is None:
        return error.message
    code, start, end = error.origin.code, error.origin.start, error.origin.end
    before, fault = masked.written(code[:start])[-60:], masked.written(code[start:end])[:60]
    line = before + fault + masked.written(code[end:])[:40]
    return f"{error.message}\n    {line}\n    {' ' * len(before)}{'^' * len(fault)}"


class _Sum:
    def __init__(self, intercept: bool | None = None) -> None:
        self.terms: dict[frozenset[Factor], Term] = {}
        self.intercept = intercept  # None: neither added nor removed

    def add(self, terms: Iterable[Term], node: Any) -> "_Sum":
        for term in terms:
            self.terms.setdefault(frozenset(term), term)
            if len(self.terms) > MAX_COLUMNS:
                raise PatsyError(
                    f"the formula expands to more than {MAX_COLUMNS:,} terms, the limit. Cross "
                    "fewer variables: (a + b + c)**2 stops at two-way interactions.",
                    node,
                )
        return self


class _Expander:
    def __init__(
        self, masked: names.Masked, columns: dict[str, str], others: tuple[str, ...], tree: Any
    ) -> None:
        self.masked, self.columns, self.tree = masked, columns, tree
        self.removed: list[Factor] = []
        used = self._used_columns() if others else set()
        self.others = [Factor(name, names.as_code(name)) for name in others if name not in used]

    def syntax(self) -> Syntax:
        left, right = self.tree.args
        if left.type != "PYTHON_EXPR" or left.token.extra == names.DOT:
            raise PatsyError(
                "the response must be one column or expression. For arithmetic, use I(): "
                "I(after - before) ~ x.",
                left,
            )
        response, total = self._factor(left), self._expand(right)
        terms, offsets = [], []
        for term in sorted(total.terms.values(), key=len):
            if response in term:
                raise PatsyError(f"{response.name} is the response: it cannot predict too.", right)
            if not any(factor.code.startswith("offset(") for factor in term):
                terms.append(term)
            elif len(term) == 1:
                offsets.append(term[0])
            else:
                raise PatsyError("offset() cannot be part of an interaction.", right)
        columns = frozenset([*self.columns.values(), *(factor.name for factor in self.others)])
        intercept = total.intercept is not False
        return Syntax(response, (*terms,), (*offsets,), intercept, (*self.removed,), columns)

    def _used_columns(self) -> set[str]:
        used: set[str] = set()
        nodes = [self.tree]
        while nodes:
            node = nodes.pop()
            nodes += node.args[:1] if node.type == "-" else node.args
            if node.type == "PYTHON_EXPR":
                used.update(names.mentioned(self._factor(node).code))
        return used

    def _factor(self, node: Any) -> Factor:
        if "|" in re.split(r"[('\"]", node.token.extra)[0]:
            raise PatsyError(
                "a random effect needs brackets of its own: + (1 | group). For fixed effects pass "
                "absorb=, for correlated errors cluster=, for instruments instruments=, and for a "
                "logical or write I(a | b).",
                node,
            )
        return Factor(self.masked.name(node.token.extra), self.masked.code(node.token.extra))

    def _expand(self, node: Any) -> _Sum:
        chain = []
        while node.type in ("+", "-") and len(node.args) == 2:
            chain.append(node)
            node = node.args[0]
        total = self._product(node)
        for link in reversed(chain):
            right = self._expand(link.args[1])
            is_zero = link.args[1].type == "ZERO"
            if link.type == "+":
                total.add(right.terms.values(), link)
            else:
                for key, term in right.terms.items():
                    total.terms.pop(key, None)
                    self.removed += term
            if right.intercept or is_zero:
                total.intercept = (link.type == "+") != is_zero
        return total

    def _product(self, node: Any) -> _Sum:
        if node.type == "PYTHON_EXPR":
            if node.token.extra != names.DOT and names.DOT in node.token.extra:
                raise PatsyError(
                    "right of ~ a dot stands for all other columns, so it cannot be inside a "
                    "function. Name the column.",
                    node,
                )
            factors = self.others if node.token.extra == names.DOT else [self._factor(node)]
            return _Sum().add(((factor,) for factor in factors), node)
        if node.type in ("ONE", "ZERO"):
            return _Sum(node.type == "ONE")
        if node.type == "NUMBER":
            raise PatsyError("a number other than 0 or 1 belongs inside I(), as in I(2 * x).", node)
        if node.type == "~":
            raise PatsyError("a formula has one ~.", node)
        if node.type == "+":
            return self._expand(node.args[0])
        if node.type == "-":
            if node.args[0].type not in ("ONE", "ZERO"):
                raise PatsyError("a minus sign removes a term. To negate, write I(-x).", node)
            return _Sum(node.args[0].type == "ZERO")
        left = self._operand(node.args[0])
        if node.type == "**":
            return self._power(left, node)
        right = self._operand(node.args[1])
        if left == right and len(left) == len(left[0]) == 1:
            name = left[0][0].name
            raise PatsyError(f"{name} crossed with itself vanishes. Write I({name}**2).", node)
        if node.type == "/":
            return _Sum().add(left, node).add(_cross([sum(left, ())], right), node)
        return (
            _Sum()
            .add(left + right if node.type == "*" else (), node)
            .add(_cross(left, right), node)
        )

    def _operand(self, node: Any) -> list[Term]:
        total = self._expand(node)
        if total.intercept:
            raise PatsyError("the intercept cannot be part of an interaction.", node)
        return list(total.terms.values())

    def _power(self, base: list[Term], node: Any) -> _Sum:
        exponent = node.args[1].token.extra if node.args[1].type in ("ONE", "NUMBER") else ""
        is_atom = node.args[0].type == "PYTHON_EXPR" and node.args[0].token.extra != names.DOT
        if is_atom and exponent != "1":
            name = self.masked.written(node.args[0].token.extra)
            raise PatsyError(
                f"outside I(), a power crosses terms, so this one would vanish. "
                f"Write I({name}**{exponent or 2}).",
                node,
            )
        if not exponent.isdigit() or int(exponent) < 1:
            raise PatsyError("a power of a sum of terms must be a positive integer.", node)
        total, crossed = _Sum().add(base, node), base
        for _ in range(1, min(len(base), int(exponent))):
            crossed = list(_Sum().add(_cross(base, crossed), node).terms.values())
            total.add(crossed, node)
        return total


def _cross(left: list[Term], right: list[Term]) -> Iterable[Term]:
    return (tuple(dict.fromkeys(a + b)) for a in left for b in right)
