"""The scale that the response is modelled on, and the way back to the outcome's own."""

import ast
import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from formulareg.arrays import Floats
from formulareg.estimate import Estimate
from formulareg.formula.expression import Expression
from formulareg.inference import ratios
from formulareg.inference.quantities import is_linear_in_coefficients

_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True)
class Outcome:
    """`name` is a column, or else the expression as it was written, which has no units.

    `scale` is that of the fitted values. A family's link lies between those and the coefficients.
    """

    name: str
    scale: Literal["plain", "log", "share"]
    base: float = math.e
    kind: Literal["value", "bounded", "time", "risk", "count"] = "value"
    link: str | None = "identity"
    is_linear: bool = True  # whether the fitted value is the linear predictor itself
    ratio: str = ""  # what the exponential of a difference in the linear predictor is
    has_hazards: bool = False
    exposure: str | None = None  # what a rate is per unit of; empty if the formula has no name

    @property
    def is_relative(self) -> bool:
        """Whether a ratio is one of fitted values, and so can stand for their difference."""
        return self.link == "log" and bool(self.ratio)

    @property
    def is_multiplicative(self) -> bool:
        """Whether values are above zero, and scatter in proportion to their size."""
        return self.link == "log" and self.kind != "count"

    @property
    def other_ratio(self) -> str:
        """A ratio of something other than the fitted values."""
        if self.is_relative:
            return "hazard ratio" * self.has_hazards
        return self.ratio

    def level(self, values: Floats) -> Floats:
        """Fitted values as the outcome itself, or as a percentage of rows."""
        if self.scale == "log":
            return self.base**values
        return 100 * values if self.scale == "share" else values

    def change(self, differences: Floats) -> Floats:
        """Differences in the outcome's units, in percent, or in percentage points.

        They are differences of fitted values, or if `is_relative` of their logarithms.
        """
        if self.scale == "log" or self.is_relative:
            return 100 * np.expm1(differences * math.log(self.base))
        return self.level(differences)


def outcome_of(fit: Estimate) -> Outcome:
    """Read the scale from the response's expression, and the rest from the family."""
    written, recipe = _as_written(fit), fit.spec.recipe
    if fit.distribution is None:
        return written
    family, form = fit.distribution.family, recipe.form.kind if recipe.form else None
    is_linear, link = is_linear_in_coefficients(fit), family.link
    is_yes_or_no = link in ("logit", "probit") or (written.scale == "share" and link != "log")
    found = replace(written, link=link, is_linear=is_linear)
    if form == "interval":
        found = replace(found, name=recipe.response_name, scale="plain", base=math.e)
    elif written.scale == "share" or (written.scale == "log" and not is_linear):
        name = written.name if written.scale == "share" else recipe.response.name
        found = replace(found, name=name, scale="plain", base=math.e)
    if form == "cbind" or (family.is_discrete and is_yes_or_no):
        found = replace(found, kind="risk", scale="share")
    elif form is not None:
        found = replace(found, kind="time" if form == "Surv" else "bounded")
    elif family.is_discrete:
        found = replace(found, kind="count")
    # A σ that moves with the predictors moves the mean too, which no coefficient accounts for.
    if family.is_plain or all(own.spec is None for own in fit.distribution.parameters):
        ratio = ratios.name_of(fit) if link in ("log", "logit") else ""
        ratio = "time ratio" if ratio and found.kind == "time" else ratio
        found = replace(found, ratio=ratio)
    is_rate = found.kind == "count" and found.is_relative and recipe.offsets
    exposure = _exposure(fit) if is_rate else None
    return replace(found, has_hazards=ratios.has_hazard_ratios(fit), exposure=exposure)


def _exposure(fit: Estimate) -> str:
    """What the only offset is the logarithm of."""
    first, *others = fit.spec.recipe.offsets
    found = _read(first, "plain")
    return found.name if found.scale == "log" and found.base == math.e and not others else ""


def follow_up(fit: Estimate) -> float:
    """The longest time seen. Infinite for any other outcome, or if it is not known."""
    column, sample = fit.spec.recipe.response.program.column, fit.data.dataset.sample
    if outcome_of(fit).kind != "time":
        return math.inf
    if column is not None:
        return fit.data.variables[column].moments[0].high
    return math.inf if sample is None else float(sample.used(sample.outcome)[:, 0].max())


def _as_written(fit: Estimate) -> Outcome:
    response = fit.spec.recipe.response
    program = response.program
    # Only a mean of zeros and ones is a share: their median is not.
    two_valued: Literal["plain", "share"] = "share" if fit.describes_mean else "plain"
    if program.column is not None:
        variable = fit.data.variables[program.column]
        is_share = variable.kind == "boolean" or variable.is_indicator
        return Outcome(program.column, two_valued if is_share else "plain")
    return _read(response, two_valued)


def _read(expression: Expression, two_valued: Literal["plain", "share"]) -> Outcome:
    program = expression.program
    node = ast.parse(program.code, mode="eval").body
    while (inner := _argument(node, "I", "offset")) is not None:
        node = inner
    if isinstance(node, ast.Compare):
        return Outcome(_text(program.code, node), two_valued)
    for function, base in _BASES.items():
        spellings = [f"np.{function}", f"numpy.{function}"]
        spellings += [function] * (function not in program.own)
        if (inner := _argument(node, *spellings)) is not None:
            is_column = isinstance(inner, ast.Name) or _argument(inner, "Q") is not None
            return Outcome(
                program.columns[0] if is_column else _text(program.code, inner), "log", base
            )
    return Outcome(expression.name, "plain")


def _text(code: str, node: ast.expr) -> str:
    """As it was written. ast.unparse would recurse through a long sum."""
    return ast.get_source_segment(code, node) or code


def _argument(node: ast.expr, *functions: str) -> ast.expr | None:
    """The sole argument, if the node calls one of these functions."""
    match node:
        case ast.Call(func=function, args=[argument], keywords=[]):
            return argument if ast.unparse(function) in functions else None
    return None
