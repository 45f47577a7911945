"""The `roles`, `variables` and `design` of a file: how new rows become the model's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import tzinfo
from functools import partial
from typing import Any

import numpy as np

from formulareg.data.labels import ValueLabels, digest
from formulareg.design.contrasts import Contrast
from formulareg.design.layout import make_layout
from formulareg.design.spec import Spec, check_cells, check_size
from formulareg.design.variables import Variable
from formulareg.errors import FormulaRegError
from formulareg.formula.clock import Clock
from formulareg.formula.derived import PanelColumns, Shift
from formulareg.formula.expression import Expression
from formulareg.formula.grouping import RandomTerm, Repeated
from formulareg.formula.levels import Levels
from formulareg.formula.moments import Moments
from formulareg.formula.recipe import Recipe, Roles
from formulareg.formula.responses import FORMS, Form
from formulareg.formula.vocabulary import SHIFTS
from formulareg.storage.expressions import read_expression, write_expression
from formulareg.storage.fields import FLAG, NUMBER, TEXT, WHOLE, Fields, array, each, optional
from formulareg.storage.values import (
    Record,
    Unsavable,
    read_labels,
    read_number,
    read_zone,
    write_labels,
    write_number,
    write_zone,
)

_RANDOM = Fields(RandomTerm, effects=TEXT, columns=each(TEXT), correlated=("is_correlated", FLAG))
ROLES = Fields(
    Roles,
    weights=optional(TEXT),
    weighting=TEXT,
    cluster=each(TEXT),
    absorb=each(TEXT),
    time=optional(TEXT),
    panel=optional(Fields(PanelColumns, unit=optional(TEXT), time=TEXT)),
    repeated=optional(Fields(Repeated, unit=TEXT, time=TEXT, structure=TEXT)),
    random=each(_RANDOM),
)
_CLOCK = optional(Fields(Clock, scale=TEXT, step=optional(NUMBER)))
_CONTRAST = Fields(
    Contrast,
    suffixes=each(TEXT),
    reference=optional(WHOLE),
    matrix=optional(array("levels", "columns")),
)


def read_roles(stored: Record) -> Roles:
    if stored["weighting"] not in ("precision", "frequency", "sampling"):
        raise ValueError("its kind of weights is not known")
    return ROLES.read(stored, {})


def write_levels(name: str, levels: np.ndarray) -> Record:
    try:
        return write_labels(levels)
    except Unsavable as kind:
        raise FormulaRegError(
            f"the model cannot be saved: {name} has levels of the type {kind}, which a file cannot "
            "hold. Convert them, for instance with .astype(str)."
        ) from None


def write_variable(name: str, variable: Variable) -> Record:
    variable = variable.public
    levels = variable.levels
    record: Record = {
        "name": name,
        "kind": variable.kind,
        "levels": levels and write_levels(name, levels.values),
        "counts": levels and levels.counts.tolist(),
        "moments": [
            list(map(write_number, (m.count, m.mean, m.spread, m.low, m.high)))
            for m in variable.moments
        ],
    }
    if variable.shares is not None:
        record["shares"] = variable.shares.tolist()
    if variable.weighted_means:
        record["weighted_means"] = list(map(write_number, variable.weighted_means))
        record["weight"] = write_number(variable.weight)
    return record


def read_variable(stored: Record) -> Variable:
    levels = stored["levels"] and Levels(
        read_labels(stored["levels"]), np.array(stored["counts"], np.int64)
    )
    moments = (
        Moments(int(count), *map(read_number, (mean, spread, low, high)))
        for count, mean, spread, low, high in stored["moments"]
    )
    shares = None
    if "shares" in stored:
        shares = np.array(stored["shares"], np.int64).reshape(len(stored["counts"]))
    means = tuple(map(read_number, stored.get("weighted_means", ())))
    weight = read_number(stored.get("weight", 1)) if means else 0.0  # pooling merges means by it
    return Variable(stored["kind"], levels, tuple(moments), None, shares, means, weight)


def _numeric(variables: Mapping[str, Variable]) -> set[str]:
    measured = ("number", "date", "duration")
    return {name for name, v in variables.items() if v.moments and v.kind in measured}


def _write_zone(column: str, zone: tzinfo | None) -> str | None:
    try:
        return None if zone is None else write_zone(zone)
    except Unsavable:
        raise FormulaRegError(
            f"the model cannot be saved: it needs the time zone of {column!r}, which has no name "
            "such as 'Europe/Paris'. Give it one with .dt.tz_convert(name)."
        ) from None


def _needed_labels(spec: Spec, name: str) -> list[list[Any]]:
    """All of a coded column's labels. Another's can be private, so are digests unless named."""
    readers = [e for e in spec.recipe.readers if name in e.program.columns]
    is_coded = name in spec.recipe.roles.matched or any(
        e.name in spec.levels if e.program.column else ".str." in e.program.code for e in readers
    )
    named = " ".join(
        repr([e.program.code, e.captured, spec.levels.get(e.name, np.empty(0)).tolist()])
        for e in readers
    ).replace("\\", "")
    labels = spec.recipe.labels[name]
    return [
        [code, text if is_coded or text.replace("\\", "") in named else digest(labels.names[code])]
        for code, text in labels.texts.items()
    ]


def _read_value_labels(stored: Record) -> ValueLabels:
    texts = {float(code): str(text) for code, text in stored["labels"]}
    return ValueLabels(texts, bool(stored["complete"]))


def write_design(spec: Spec, variables: Mapping[str, Variable]) -> Record:
    recipe = spec.recipe
    expression = partial(write_expression, numeric=_numeric(variables) | recipe.labels.keys())
    return {
        "zones": {name: _write_zone(name, zone) for name, zone in recipe.zones.items()},
        "value_labels": {
            name: {"labels": _needed_labels(spec, name), "complete": own.complete}
            for name, own in recipe.labels.items()
        },
        "response": expression(recipe.response),
        "form": recipe.form
        and {
            "kind": recipe.form.kind,
            "name": recipe.form.name,
            "arguments": {
                role: expression(own) if isinstance(own, Expression) else write_number(own)
                for role, own in recipe.form.arguments.items()
            },
        },
        "factors": [
            expression(factor)
            | {
                "width": spec.layout.widths[name],
                "levels": write_levels(name, spec.levels[name]) if name in spec.levels else None,
            }
            for name, factor in recipe.factors.items()
        ],
        "offsets": list(map(expression, recipe.offsets)),
        "shifts": [
            {
                "name": name,
                "function": own.function,
                "periods": own.periods,
                "numeric": list(own.numeric),
                "argument": write_expression(own.argument, own.numeric),
            }
            for name, own in recipe.shifts.items()
        ],
        "crossings": {name: list(own) for name, own in recipe.crossings.items()},
        "clock": _CLOCK.write(recipe.clock),
        "implied": list(map(list, recipe.implied)),
        "intercept": recipe.intercept,
        "terms": list(map(list, recipe.terms)),
        "contrasts": [
            {"factor": name, "full": full, **_CONTRAST.write(contrast)}
            for (name, full), contrast in spec.contrasts.items()
        ],
    }


def _read_shifts(stored: Sequence[Record]) -> dict[str, Shift]:
    shifts: dict[str, Shift] = {}
    for own in reversed(stored):
        argument = read_expression(own["argument"], numeric := tuple(own["numeric"]))
        if own["function"] not in SHIFTS or {own["name"], *shifts} & {*argument.program.columns}:
            raise ValueError("a lag is not known, or reads one that comes after it")
        shifts[own["name"]] = Shift(own["function"], argument, int(own["periods"]), numeric)
    return dict(reversed(shifts.items()))


def read_design(
    stored: Record, formula: str, roles: Roles, variables: Mapping[str, Variable]
) -> Spec:
    zones = {name: zone and read_zone(zone) for name, zone in stored.get("zones", {}).items()}
    labels = {name: _read_value_labels(own) for name, own in stored.get("value_labels", {}).items()}
    expression = partial(read_expression, numeric=_numeric(variables) | labels.keys())
    factors = {factor["name"]: factor for factor in stored["factors"]}
    recipe = Recipe(
        formula=formula,
        response=expression(stored["response"]),
        factors={name: expression(factor) for name, factor in factors.items()},
        offsets=tuple(map(expression, stored["offsets"])),
        terms=tuple(map(tuple, stored["terms"])),
        intercept=bool(stored["intercept"]),
        roles=roles,
        shifts=_read_shifts(stored.get("shifts", ())),
        crossings={name: tuple(own) for name, own in stored.get("crossings", {}).items()},
        clock=_CLOCK.read(stored.get("clock"), {}),
        implied=tuple(map(tuple, stored.get("implied", ()))),
    )
    if form := stored.get("form"):
        if form["kind"] not in FORMS:
            raise ValueError("its form of response is not known")
        arguments = {
            role: expression(own) if isinstance(own, dict) else read_number(own)
            for role, own in form["arguments"].items()
        }
        recipe = replace(recipe, form=Form(form["kind"], str(form["name"]), arguments))
    if zones or labels:
        recipe = recipe.with_zones(zones).with_labels(labels)
    widths = {name: abs(int(factor["width"])) for name, factor in factors.items()}
    levels = {name: read_labels(factors[name]["levels"]) for name in factors if not widths[name]}
    sizes = {name: len(values) for name, values in levels.items()}
    if min(sizes.values(), default=2) < 2:
        raise ValueError("a factor has fewer than two levels")
    check_size(recipe, widths, sizes)
    layout = make_layout(
        recipe.terms, recipe.intercept, tuple(widths), tuple(widths.values()), recipe.implied
    )
    check_cells(recipe, layout, sizes)
    contrasts = {}
    for own in stored["contrasts"]:
        lengths = {"levels": sizes[own["factor"]], "columns": len(own["suffixes"])}
        contrasts[own["factor"], own["full"]] = _CONTRAST.read(own, lengths)
    return Spec(recipe, layout, levels, contrasts)
