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
    """The term with a coefficient for all periods but one. `time` names their column."""
    spec, aliased = fit.spec, fit.coefficients.aliased
    for subterm, span in [*zip(spec.layout.subterms, spec.spans)][::-1]:  # interactions first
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
    """Periods about an event with a reference before it, or the calendar's times a yes or no."""
    recipe, levels = fit.spec.recipe, fit.spec.levels[name]
    roles, column = recipe.roles, recipe.factors[name].program.column
    if len(levels) < 3:
        return False
    is_number = levels.dtype.kind in "iuf"
    if is_number and levels.min() < 0 <= levels.max():
        return getattr(recipe.factors[name].contrast, "reference", None) in levels[levels <= 0]
    if column is None or len(subterm.factors) != 2 or not roles.absorb:
        return False
    is_calendar = column == roles.time or fit.data.glimpse[column].kind == "date"
    if is_number and roles.time is None:
        is_year = levels.min() > 1800 and levels.max() < 2200
        is_calendar = is_year or column in recipe.sources(roles.absorb[1:])
    others = [fit.data.variables.get(own) for own in subterm.factors if own not in fit.spec.levels]
    return is_calendar and all(own is not None and own.is_indicator for own in others)
