"""What a model takes from each row: the formula's factors and the columns that options name."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from formulareg.data.files import Wanted
from formulareg.errors import FormulaRegError, suggestion
from formulareg.formula import names
from formulareg.formula.binding import bind, callers_values
from formulareg.formula.clock import Clock
from formulareg.formula.derived import PanelColumns, Shift, ShiftBinder, as_written
from formulareg.formula.expression import Expression
from formulareg.formula.grouping import RandomTerm, Repeated, split_random
from formulareg.formula.recoding import Labels
from formulareg.formula.responses import Form, bind_response
from formulareg.formula.syntax import Syntax, parse
from formulareg.formula.zones import Zones

Terms = tuple[tuple[str, ...], ...]

_INDEX_HINT = " If it is in the index, pass df.reset_index()."


@dataclass(frozen=True)
class Roles:
    """The columns that options name."""

    weights: str | None = None
    cluster: tuple[str, ...] = ()
    absorb: tuple[str, ...] = ()
    time: str | None = None
    weighting: str = "precision"  # what the weights mean: also "frequency" or "sampling"
    repeated: Repeated | None = None
    random: tuple[RandomTerm, ...] = ()  # from the formula
    panel: PanelColumns | None = None  # its time is `time` too
    by: tuple[str, ...] = ()  # each of their groups has a fit of its own

    @property
    def unit(self) -> str | None:
        return self.panel.unit if self.panel else None

    @property
    def has_counts(self) -> bool:
        """Whether the weights are counts of identical rows."""
        return self.weighting == "frequency"

    @property
    def free_visits(self) -> str | None:
        """The column of visits, if each has its own variance and each pair its own correlation."""
        own = self.repeated
        return own.time if own and own.structure == "unstructured" else None

    @cached_property
    def groups(self) -> tuple[str, ...]:
        """The columns that say which rows belong together in the likelihood."""
        unit = (self.repeated.unit,) if self.repeated else ()
        return tuple(dict.fromkeys([*unit, *(n for term in self.random for n in term.columns)]))

    @cached_property
    def matched(self) -> tuple[str, ...]:
        """The columns whose levels a prediction may look up among the fit's."""
        time = (self.repeated.time,) if self.repeated else ()
        return (*self.absorb, *(name for term in self.random for name in term.columns), *time)

    def by_option(self) -> list[tuple[str, str]]:
        pairs = [("cluster", name) for name in self.cluster] + [("absorb", n) for n in self.absorb]
        pairs += [(term.name, name) for term in self.random for name in term.columns]
        pairs += [("by", name) for name in self.by]
        if self.repeated:
            pairs += [("repeated", self.repeated.unit), ("repeated", self.repeated.time)]
        timing = "panel" if self.panel else "time"
        singles = (("weights", self.weights), ("panel", self.unit), (timing, self.time))
        return pairs + [(option, name) for option, name in singles if name is not None]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for _, name in self.by_option())


@dataclass(frozen=True)
class Recipe:
    formula: str
    response: Expression
    factors: Mapping[str, Expression]
    offsets: tuple[Expression, ...]
    terms: Terms
    intercept: bool
    roles: Roles
    # How the fit saw the columns that new rows must give.
    zones: Zones = field(default_factory=dict)
    labels: Labels = field(default_factory=dict)
    form: Form | None = None  # of a response such as Surv(time, event), whose first is `response`
    # Further formulas on the same rows, by the option that gives each, such as `variance`.
    parts: Mapping[str, "Recipe"] = field(default_factory=dict)
    # The columns that it derives, by name. A shift comes after those that it reads.
    shifts: Mapping[str, Shift] = field(default_factory=dict)
    crossings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    clock: Clock | None = None  # of a panel
    implied: Terms = ()  # that absorbed effects hold, so they have no columns

    @cached_property
    def readers(self) -> tuple[Expression, ...]:
        """The expressions that may be run on new rows."""
        return (*self.predictors, *(shift.argument for shift in self.shifts.values()))

    def sources(self, names: Iterable[str], given: Collection[str] = ()) -> list[str]:
        """The data's own columns behind these. A derived one that is `given` needs none."""
        found = []
        for name in names:
            if name in self.shifts and name not in given:
                found += self.sources(self.shifts[name].argument.program.columns, given)
                found += filter(None, self.roles.panel or ())
            else:
                found += [name] if name in given else self.crossings.get(name, [name])
        return list(dict.fromkeys(found))

    def origin(self, name: str | None) -> str | None:
        """The data's column behind a plain lag, lead or difference. Any other is its own."""
        shift = self.shifts.get(name or "")
        return self.origin(shift.argument.program.column) if shift else name

    @cached_property
    def predictors(self) -> tuple[Expression, ...]:
        return (*self.factors.values(), *self.offsets)

    @cached_property
    def expressions(self) -> tuple[Expression, ...]:
        return (*self.responses, *self.predictors)

    @cached_property
    def responses(self) -> tuple[Expression, ...]:
        return (self.response, *(self.form.expressions if self.form else ()))

    @property
    def response_name(self) -> str:
        return self.form.name if self.form else self.response.name

    @cached_property
    def computed(self) -> tuple[Expression, ...]:
        """The expressions that are more than a column's name."""
        return tuple(e for e in self.expressions if e.program.body is not None)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data's own, without any that are derived."""
        of_parts = (name for part in self.parts.values() for name in part.columns)
        return tuple(self.sources(columns_of(self.expressions, (*self.roles.columns, *of_parts))))

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that a prediction needs."""
        return tuple(columns_of(self.predictors, self.roles.absorb))

    def with_roles(self, roles: Roles) -> "Recipe":
        parts = {name: part.with_roles(roles) for name, part in self.parts.items()}
        return replace(self, roles=roles, parts=parts)

    def with_zones(self, zones: Zones) -> "Recipe":
        changed = {e.name: replace(e, zones=only(zones, e.program.columns)) for e in self.readers}
        needed = columns_of(self.readers, self.roles.absorb)
        return replace(self.with_expressions(changed), zones=only(zones, needed))

    def with_labels(self, labels: Labels) -> "Recipe":
        changed = {e.name: replace(e, labels=only(labels, e.program.columns)) for e in self.readers}
        for e in self.responses:  # a response is its codes, even if each has a label
            own = only(labels, e.program.columns)
            codes = replace(e, labels={name: replace(own[name], complete=False) for name in own})
            changed.setdefault(e.name, codes)
        needed = columns_of(self.readers, self.roles.matched)
        return replace(self.with_expressions(changed), labels=only(labels, needed))

    def with_expressions(self, changed: Mapping[str, Expression]) -> "Recipe":
        return replace(
            self,
            response=changed.get(self.response.name, self.response),
            form=self.form and self.form.with_each(lambda e: changed.get(e.name, e)),
            factors={name: changed.get(name, factor) for name, factor in self.factors.items()},
            offsets=tuple(changed.get(offset.name, offset) for offset in self.offsets),
            shifts={
                name: replace(own, argument=changed.get(own.argument.name, own.argument))
                for name, own in self.shifts.items()
            },
        )


# A recipe that takes nothing from the caller's scope lasts as long as its parsed formula does.
_REUSABLE: WeakKeyDictionary[Syntax, Recipe] = WeakKeyDictionary()


def only(by_column: Mapping[str, Any], columns: Iterable[str]) -> dict[str, Any]:
    return {name: by_column[name] for name in columns if name in by_column}


def columns_of(expressions: Iterable[Expression], others: Iterable[str] = ()) -> list[str]:
    used = [name for expression in expressions for name in expression.program.columns]
    return list(dict.fromkeys([*used, *others]))


def wanted_columns(formulas: Iterable[str], roles: Roles) -> Wanted:
    """What a file reader can know of the columns before it has found the header."""
    formula = " + ".join(formulas)
    mentioned = [name for name in names.mentioned(formula) if name not in ("np", "pd")]
    groups = [*roles.cluster, *roles.absorb, *roles.groups, *filter(None, [roles.unit])]
    crossed = [own for name in groups if ":" in name for own in _crossed(name)]
    labels = [*names.written_as_factors(formula), *groups, *crossed, *roles.by]
    return Wanted(tuple(dict.fromkeys([*mentioned, *roles.columns, *crossed])), frozenset(labels))


def _crossed(name: str) -> tuple[str, ...]:
    return tuple(own.strip() for own in name.split(":"))


def make_recipe(
    formula: str,
    columns: Collection[str],
    roles: Roles,
    scope: Mapping[str, Any],
    reserved: Collection[str] = (),
) -> Recipe:
    """Parse and bind a formula, before any rows are seen. `.` leaves out the `reserved` columns."""
    crossings = {n: _crossed(n) for n in (*roles.absorb, *roles.cluster) if n not in columns}
    named = [(opt, own) for opt, n in roles.by_option() for own in crossings.get(n, [n])]
    if unknown := [pair for pair in named if pair[1] not in columns]:
        raise _unknown_role(*unknown[0], columns)
    syntax = parse(split_random(formula)[0], columns, [*reserved, *(name for _, name in named)])
    known = None if crossings else _REUSABLE.get(syntax)
    if known and (known.formula, known.roles) == (formula, roles) and not _uses_scope(known, scope):
        return known
    recipe = _bind(formula, syntax, columns, roles, scope)
    if crossings or recipe.shifts:
        return replace(recipe, crossings=crossings)
    if recipe.form is None and not _uses_scope(recipe, scope):  # a limit can be a variable
        _REUSABLE[syntax] = recipe
    return recipe


def make_part(
    option: str, formula: str, whole: Recipe, columns: Collection[str], scope: Mapping[str, Any]
) -> Recipe:
    """A one-sided formula, such as "~ arm", for the response and the rows of another."""
    where = option if option.startswith("(") else f"{option}={formula!r}"
    try:
        if split_random(f"y {formula}")[1]:
            raise FormulaRegError("random effects belong in the model's own formula.")
        text = f"{as_written(whole.response.program.code, whole.shifts)} {formula}"
        return replace(make_recipe(text, columns, whole.roles, scope), formula=formula)
    except FormulaRegError as error:
        raise FormulaRegError(f"in {where}: {error}", options=[option]) from None


def bind_alone(text: str, columns: Collection[str], scope: Mapping[str, Any]) -> Expression:
    """A column or an expression, as a factor with levels."""
    formula = f"_ ~ C({names.as_code(text) if text in columns else text})"
    syntax = parse(formula, columns)
    if len(syntax.terms) != 1:
        raise FormulaRegError(f"{text!r} is not one column or expression. Give several as a list.")
    return bind(syntax.terms[0][0], syntax.columns, scope, formula, columns)


def _unknown_role(option: str, name: str, columns: Collection[str]) -> FormulaRegError:
    parts = re.split(r"\s*[,+]\s*|\s+", name)
    hint = suggestion(name, columns) + _INDEX_HINT
    if option.startswith("("):
        return FormulaRegError(f"in {option}, {name!r} is no column of the data. {hint}")
    if all(part in columns for part in parts):
        hint = f"Give several as a list, {parts}, or in a shell with spaces between them."
    return FormulaRegError(
        f"{option}={name!r} names no column of the data. {hint}", options=[option]
    )


def _uses_scope(recipe: Recipe, scope: Mapping[str, Any]) -> bool:
    return any(callers_values(expression.program, scope) for expression in recipe.computed)


def _bind(
    formula: str, syntax: Syntax, columns: Collection[str], roles: Roles, scope: Mapping[str, Any]
) -> Recipe:
    binder = ShiftBinder(formula, syntax.columns, columns, scope, roles.panel)
    bound = binder.bind
    response, form = bind_response(syntax.response, scope, bound)
    for factor in syntax.removed:  # a misspelt `- id` would leave id in the model
        bound(factor)
    distinct = dict.fromkeys(factor for term in syntax.terms for factor in term)
    factors = {factor.name: bound(factor) for factor in distinct}
    if len(factors) < len(distinct):
        raise FormulaRegError("a column has the same name as an expression. Rename the column.")
    if not (factors or syntax.intercept or roles.absorb):
        raise FormulaRegError(f"{formula!r} has no terms. Add a predictor, or the intercept: ~ 1.")
    terms = tuple(tuple(factor.name for factor in term) for term in syntax.terms)
    offsets = tuple(map(bound, syntax.offsets))
    # Absorbed effects hold the constant, so factors are coded as they are beside an intercept.
    intercept = syntax.intercept or bool(roles.absorb)
    return Recipe(
        formula,
        response,
        factors,
        offsets,
        terms,
        intercept,
        roles,
        form=form,
        shifts=binder.shifts,
    )
