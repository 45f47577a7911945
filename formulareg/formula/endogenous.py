"""Which of a model's terms the left side of `instruments=` makes endogenous."""

from collections.abc import Collection, Iterable, Mapping

from formulareg.errors import FormulaRegError, listing, suggestion
from formulareg.formula.derived import Shift, ShiftBinder
from formulareg.formula.expression import Expression
from formulareg.formula.names import find_columns
from formulareg.formula.recipe import Recipe, Terms, columns_of
from formulareg.formula.syntax import parse


def excluded_columns(instruments: str, columns: Collection[str]) -> set[str]:
    """Those that only its right side reads. In `x ~ lag(x)`, x is still a predictor."""
    left, _, right = (dict(find_columns(side, columns)) for side in instruments.partition("~"))
    return set(right.values()) - set(left.values())


def endogenous_terms(recipe: Recipe, instruments: Recipe, left: str) -> Terms:
    """Those that read all that some term on the left reads.

    So x covers x:g, log(x) and diff(x), but not lag(x). And I(x / n) leaves log(n) exogenous.
    """
    if instruments.offsets:
        raise FormulaRegError(
            "instruments= has an offset. Move it to the formula, or leave out offset() to make it "
            "an instrument.",
            options=["instruments"],
        )
    syntax = parse(f"_ ~ {left}", recipe.columns)
    binder = ShiftBinder(left, syntax.columns, recipe.columns, {}, recipe.roles.panel)
    factors = {term: [recipe.factors[name] for name in term] for term in recipe.terms}
    found: list[tuple[str, ...]] = []
    suspects = [[recipe.response]]  # what no instrument may be made from
    for term in syntax.terms:
        name = ":".join(factor.name for factor in term)
        try:
            named = [recipe.factors.get(factor.name) or binder.bind(factor) for factor in term]
        except FormulaRegError:
            raise _no_predictor(name, recipe) from None
        reads = _reads(named, {**binder.shifts, **recipe.shifts})
        covered = {t: own for t, own in factors.items() if reads <= _reads(own, recipe.shifts)}
        if not covered:
            raise _no_predictor(name, recipe)
        found += covered
        suspects += [named, *covered.values()]
    known = {**recipe.factors, **instruments.factors}
    for own in instruments.terms:
        used = columns_of(known[name] for name in own if known[name].rowwise)
        for columns in map(columns_of, suspects):
            if columns and set(columns) <= set(used):
                raise FormulaRegError(
                    f"{':'.join(own)} cannot be an instrument, since it is made from "
                    f"{listing(columns)}.",
                    options=["instruments"],
                )
    return tuple(found)


def _reads(
    expressions: Iterable[Expression], shifts: Mapping[str, Shift], back: int = 0
) -> set[tuple[str, int]]:
    """The data's columns behind them, each with how many periods back it is read."""
    found = set()
    for name in (own for e in expressions for own in e.program.columns or [e.name]):
        if (shift := shifts.get(name)) is None:
            found.add((name, back))
            continue
        steps = {"lag": [1], "lead": [-1], "diff": [0, 1]}[shift.function]
        for step in steps:
            found |= _reads([shift.argument], shifts, back + step * shift.periods)
    return found


def _no_predictor(name: str, recipe: Recipe) -> FormulaRegError:
    hint = "Join several with +." if "," in name.partition("(")[0] else ""
    return FormulaRegError(
        f"instruments= has {name!r} on its left, which is not a predictor in the formula. "
        + (hint or suggestion(name, recipe.factors)),
        options=["instruments"],
    )
