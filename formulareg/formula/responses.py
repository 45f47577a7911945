"""Responses that take more than one number a row: times not yet over, limits, ranges and counts."""

import ast
import math
import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from formulareg.arrays import Floats, Mask
from formulareg.data.columns import Column, any_or_none
from formulareg.data.frames import Chunk
from formulareg.errors import FormulaRegError, listing
from formulareg.formula.expression import Expression
from formulareg.formula.syntax import Factor
from formulareg.formula.trees import parse_code
from formulareg.formula.vocabulary import VOCABULARY

# Each form's arguments. The first is the recipe's `response`.
FORMS = {
    "Surv": ("time", "event"),
    "censored": ("y", "left", "right"),
    "interval": ("lower", "upper"),
    "cbind": ("successes", "failures"),
}
_ROUNDING = 1e-12
_USAGE = {
    "Surv": "Surv(time, event), where event is true or 1 if the event was seen. Delayed entry is "
    "not supported; for a time known only to a range, use interval(lower, upper)",
    "censored": "censored(y, left=limit), or right=limit, or both: each a number or a column",
    "interval": "interval(lower, upper), where a missing or infinite end is open",
    "cbind": "cbind(successes, failures)",
}


class Form(NamedTuple):
    """A call such as Surv(days, died). `arguments` holds all but its first."""

    kind: str
    name: str  # as it was written
    arguments: Mapping[str, Expression | float]

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return tuple(own for own in self.arguments.values() if isinstance(own, Expression))

    def with_each(self, change: Callable[[Expression], Expression]) -> "Form":
        changed = {
            role: change(own) if isinstance(own, Expression) else own
            for role, own in self.arguments.items()
        }
        return self._replace(arguments=changed)


def bind_response(
    factor: Factor, scope: Mapping[str, Any], bind: Callable[[Factor], Expression]
) -> tuple[Expression, Form | None]:
    """A function of the caller's own keeps its name, even if a form has the same."""
    kind = factor.code.partition("(")[0].strip()
    if kind not in FORMS or isinstance(scope.get(kind), FunctionType):
        return bind(factor), None
    try:
        call = parse_code(factor.code)
    except SyntaxError:
        return bind(factor), None  # which says what is wrong
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        return bind(factor), None
    roles = FORMS[kind]
    nodes = dict(zip(roles, call.args)) | {str(own.arg): own.value for own in call.keywords}
    misuse = FormulaRegError(f"{factor.name} cannot be read. Write {_USAGE[kind]}.")
    if len(nodes) != len(call.args) + len(call.keywords) or not nodes.keys() <= set(roles):
        raise misuse
    given: dict[str, Expression | float] = {}
    for role, node in nodes.items():
        code = ast.get_source_segment(factor.code, node) or ""
        if role in ("left", "right") and (limit := _constant(node, bind, code, scope)) is not None:
            given |= {} if np.isnan(limit) else {role: limit}
        else:
            own = bind(Factor(code, code))
            given[role] = replace(own, name=own.program.column or code)
    first = given.pop(roles[0], None)
    if not (isinstance(first, Expression) and (given or kind == "Surv")):
        raise misuse
    return first, Form(kind, factor.name, given)


def _constant(
    node: ast.expr, bind: Callable[[Factor], Expression], code: str, scope: Mapping[str, Any]
) -> float | None:
    """A limit that reads no column, such as log(5) or the caller's variable. None gives NaN."""
    try:
        bind(Factor(code, code))
    except FormulaRegError as error:
        try:  # a formula is the caller's own code, and runs as such
            value = eval(
                compile(ast.Expression(node), "<formula>", "eval"), {**VOCABULARY, **scope}
            )
        except Exception:
            raise error from None
        if value is not None and not isinstance(value, numbers.Real):
            raise FormulaRegError(
                f"the limit {code} is not a number. Write {_USAGE['censored']}."
            ) from None
        return math.nan if value is None else float(value)
    return None


def with_open_ends(form: Form, columns: list[Column]) -> list[Column]:
    """The same columns, of which `missing` and `invalid` mark only the rows that cannot be used."""
    if form.kind not in ("censored", "interval"):
        return columns
    kept = columns[:1] if form.kind == "censored" else []
    opened = [_opened(column) for column in columns[len(kept) :]]
    if form.kind == "interval" and all(column.levels is None for column in opened):
        unknown = any_or_none(~np.isfinite(opened[0].values) & ~np.isfinite(opened[1].values))
        opened = [replace(column, missing=unknown) for column in opened]
    return kept + opened


def _opened(column: Column) -> Column:
    if column.levels is not None or column.values.ndim > 1:
        return column
    values = column.values
    values = values if column.missing is None else np.where(column.missing, np.nan, values)
    undefined = np.isnan(values) & (True if column.missing is None else ~column.missing)
    return Column(column.kind, values, invalid=any_or_none(undefined))


def weightless(form: Form, columns: list[Column]) -> Mask | None:
    """The rows that say nothing of the outcome, since they count no trials."""
    return np.all([own.values == 0 for own in columns], axis=0) if form.kind == "cbind" else None


def check_kinds(form: Form, columns: list[Column]) -> None:
    if form.kind == "Surv" and any(column.kind == "date" for column in columns):
        raise FormulaRegError(
            f"in {form.name}, the time is a date, and must be the time since each row's start, as "
            "in Surv(end - start, event)."
        )


def combined(
    form: Form, first: Floats, given: Mapping[str, Any], chunk: Chunk, gone: Mask | None
) -> tuple[Floats, Floats]:
    """The outcome as two columns, and one finite number a row that stands for it in sums.

    A censored outcome's columns are the ends of its range, which are equal if it is exact.
    """

    def refuse(rows: Any, fault: str) -> None:
        rows = np.broadcast_to(rows, first.shape)
        if (wrong := any_or_none(rows if gone is None else rows & ~gone)) is not None:
            raise FormulaRegError(
                f"in {form.name}, {fault.replace('{rows}', chunk.name_rows(wrong))}"
            )

    if form.kind == "Surv":
        event = given.get("event", np.ones(1))
        if (is_odd := (event != 0) & (event != 1) & ~np.isnan(event)).any():
            refuse(is_odd, _odd_events(form, np.unique(event[~np.isnan(event)]).tolist()))
        return np.array([first, np.where(event == 1, first, np.inf)]).T, first
    if form.kind == "cbind":
        counts = np.array([first, given["failures"]])
        fault = "a count is negative or not a whole number in {rows}. Give successes and failures, "
        refuse(((counts < 0) | (counts % 1 != 0)).any(axis=0), fault + "as in cbind(k, n - k).")
        return counts.T, first
    if form.kind == "interval":
        lower, upper = _end(first, -np.inf), _end(given["upper"], np.inf)
        # Ends that differ only by rounding are equal. A range so narrow has no chance to compute.
        upper = np.where(np.isclose(lower, upper, _ROUNDING, 0.0), lower, upper)
        refuse(lower > upper, "the lower end is above the upper in {rows}. Correct those.")
    else:
        left = _end(given.get("left", np.nan), -np.inf)
        right = _end(given.get("right", np.nan), np.inf)
        refuse(left >= right, "the left limit is not below the right one in {rows}. Correct those.")
        lower = np.where(first <= left, -np.inf, np.minimum(first, right))
        upper = np.where(first >= right, np.inf, np.maximum(first, left))
    return np.array([lower, upper]).T, recorded(lower, upper)


def recorded(lower: Floats, upper: Floats) -> Floats:
    """The one finite end of a range, or the middle of two."""
    middle = lower + (upper - lower) / 2
    return np.where(np.isinf(upper), lower, np.where(np.isinf(lower), upper, middle))


def _end(values: Any, if_missing: float) -> Floats:
    return np.where(np.isnan(values), if_missing, values)


def _odd_events(form: Form, values: list[float]) -> str:
    event = form.expressions[0].name
    remedy = re.sub(rf"(.*){re.escape(event)}", lambda m: f"{m[0]} == {max(values):g}", form.name)
    return (
        f"the event must be 0 or 1, and is not in {{rows}}: {event} has the values "
        f"{listing(values, 6, '{:g}'.format)}.\nSay which one means that the event was seen, as in "
        f"{remedy}."
    )
