"""The coefficients of an event study, period by period."""

from typing import Any, NamedTuple

from formulareg.design.layout import Subterm
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate


class EventStudy(NamedTuple):
    time: str  # a factor of the formula
    periods: list[Any]
    reference: int  # its place among the periods
    columns: list[int]  # of the other periods, in the design


def event_study(fit: Estimate, time: str | None = None) -> EventStudy:
    """The first term with a coefficient for all periods but one. `time` names their column."""
    spec, aliased = fit.spec, fit.coefficients.aliased
    for subterm, span in zip(spec.layout.subterms, spec.spans):
        for name in (own for own in subterm.factors if own in spec.levels):
            column, periods = spec.recipe.factors[name].program.column, spec.levels[name].tolist()
            contrast = spec.contrast(name, name in subterm.full)
            is_chosen = time in (name, column) if time else _is_time(fit, subterm, name)
            if not is_chosen or contrast.matrix is not None or len(span) != len(contrast.suffixes):
                continue
            if contrast.reference is not None:
                return EventStudy(name, periods, contrast.reference, list(span))
            if len(lost := [own for own in span if own in aliased]) == 1:
                others = [own for own in span if own not in lost]
                return EventStudy(name, periods, span.index(lost[0]), others)
    raise NotAvailableError(
        "an event study needs a term with a coefficient for each period but one, such as "
        "C(rel_year, Treatment(-1)) or treated:C(year, Treatment(1999)) with absorbed effects. "
        "If the model has one, name its column in time=.",
        options=["time"],
    )


def _is_time(fit: Estimate, subterm: Subterm, name: str) -> bool:
    """Whole periods on both sides of zero, or the calendar's crossed with a yes or no."""
    roles, factors, levels = fit.data.roles, fit.spec.recipe.factors, fit.spec.levels[name]
    if len(levels) < 3 or not (roles.absorb or roles.panel):
        return False
    if levels.dtype.kind in "if" and not (levels % 1).any() and levels.min() < -1 < levels.max():
        return True
    column = factors[name].program.column
    is_ordered = levels.dtype != object or bool(column and fit.data.glimpse[column].kind == "date")
    is_calendar = column == roles.time if roles.time else column in roles.absorb and is_ordered
    others = [fit.data.variables.get(own) for own in subterm.factors if own not in fit.spec.levels]
    is_switch = all(own is not None and own.is_indicator for own in others)
    return is_calendar and len(subterm.factors) == 2 and is_switch
