"""Arithmetic on named coefficients, such as "-a / (2 * b)", with its gradient."""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.errors import FormulaRegError, listing, suggestion

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log10", "log2", "sqrt")},
    "expit": lambda x: 1 / (1 + np.exp(-x)),
}
_TINY = 1e-100  # an imaginary step, which gives a derivative with no cancellation


def evaluated(text: str, names: Sequence[str], values: Floats) -> tuple[float, Floats, list[int]]:
    """The value, its gradient, and the places of the coefficients that it names."""
    if not isinstance(text, str):
        raise FormulaRegError('give the combination as text, such as "a + b".')
    code, places = _masked(text, names)
    if not places:
        raise _unreadable(text, "it names no coefficient", names)
    for word in re.findall(r"(?<![\w.])[^\W\d][\w.:]*(?:\[[^\]]*\])?", code):
        if word not in _FUNCTIONS and not word.startswith("_["):
            raise _unknown(word, names)
    points = values[places, None] + 1j * _TINY * np.eye(len(places))

    def walk(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int(value) | float(value)):
                return np.complex128(value)
            case ast.Subscript(ast.Name(id="_"), ast.Constant(value=int(place))):
                return points[place]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](walk(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](walk(left), walk(right))
            case ast.Call(ast.Name(id=name), [argument], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](walk(argument))
        raise SyntaxError

    try:
        found = walk(ast.parse(code.replace("^", "**").strip(), mode="eval").body)
    except (SyntaxError, RecursionError, OverflowError, IndexError):
        raise _unreadable(text, "it is not plain arithmetic", names) from None
    gradient = np.zeros(len(names))
    gradient[places] = found.imag / _TINY
    # The root or the logarithm of a negative number has an imaginary part of its own.
    is_real = np.abs(found.imag).max() <= 1e-40 * max(abs(found[0].real), 1.0)
    return float(found[0].real) if is_real else np.nan, gradient, places


def _masked(text: str, names: Sequence[str]) -> tuple[str, list[int]]:
    """Each name becomes _[i]. The longest that fits is taken, so x:g is not x."""
    known = {"".join(name.split()): name for name in names} | {name: name for name in names}
    bare = "".join(text.split())  # a name has spaces that the formula may not have had
    found = sorted((name for name in names if "".join(name.split()) in bare), key=len, reverse=True)
    plain = "|".join(r"\s*".join(map(re.escape, name.split())) for name in found) or "(?!)"
    places: list[int] = []

    def mask(match: re.Match[str]) -> str:
        if (written := match[1] or match[2]) is None:
            return ""  # np.
        if (name := known.get(written) or known.get("".join(written.split()))) is None:
            raise _unknown(written, names)
        if (place := names.index(name)) not in places:
            places.append(place)
        return f"_[{places.index(place)}]"

    pattern = rf"(?<![\w.])({plain})(?![\w.(\[:])|`([^`]+)`|\bnp\."
    return re.sub(pattern, mask, " ".join(text.splitlines())), places


def _unknown(name: str, names: Sequence[str]) -> FormulaRegError:
    return FormulaRegError(f"there is no coefficient {name!r}. {suggestion(name, names)}")


def _unreadable(text: str, cause: str, names: Sequence[str]) -> FormulaRegError:
    return FormulaRegError(
        f"{text[:200]!r} cannot be estimated: {cause}. Use + - * / **, numbers, "
        f"{listing(_FUNCTIONS, 8, str)}, and the coefficients {listing(names, 12)}. Backticks "
        "quote a name. To test against a value, give margin=.",
        options=["margin"],
    )
