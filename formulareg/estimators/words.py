"""The words that every estimator's `Method` shares: its penalties, and its options as code."""

import dataclasses
import json
from typing import Any

from formulareg.design.spec import Spec
from formulareg.estimate.words import Method
from formulareg.estimators.options import WEIGHTINGS, Options
from formulareg.families import Family
from formulareg.formula.recipe import Recipe
from formulareg.numerics.solvers.losses import Loss, Penalty


def method(
    options: Options,
    spec: Spec,
    *,
    name: str,
    label: str,
    summed: str,
    per: str = "",
    regression: str = "linear regression",
    estimation: str = "",
    facts: tuple[tuple[str, str], ...] = (),
    cautions: tuple[str, ...] = (),
) -> Method:
    """`name` and `summed` are the method's and the objective's before any penalty is added."""
    penalties = ["lasso"] * bool(options.lasso) + ["ridge"] * bool(options.ridge)
    if options.penalty:
        penalties.append(f"the penalty {options.penalty.name!r}")
        summed += " + penalty(coefficients)"
    if lasso := options.lasso:
        summed += f" + λ·Σ {'sd·' * lasso.standardize}|coefficient|"
    if ridge := options.ridge:
        size = "(sd·coefficient)" if ridge.standardize else "coefficient"
        summed += f" + ½·{f'{ridge.strength:.6g}' if lasso else 'λ'}·Σ {size}²{per}"
    if (ridge or lasso) and spec.recipe.intercept and not options.roles.absorb:
        is_included = ridge and ridge.penalize_intercept
        summed += ", intercept " + ("included" if is_included else "not penalised")
    name += f", with {' and '.join(penalties)}" if penalties else ""
    name += " (the elastic net)" * bool(lasso and ridge)
    estimation = estimation.format(summed) or f"Estimation was by {name[0].lower()}{name[1:]}."
    given = _given(options)
    ours = (type(v) for v in given.values() if type(v).__module__.startswith("formulareg."))
    arguments = {option: as_code(value) for option, value in given.items()}
    imports = tuple(sorted({kind.__name__ for kind in ours}))
    cautions += _dynamic_bias(spec.recipe)
    return Method(name, label, regression, estimation, summed, arguments, imports, facts, cautions)


def _dynamic_bias(recipe: Recipe) -> tuple[str, ...]:
    """Nickell's: a unit's effect is estimated from the very errors that the lag holds."""
    unit = recipe.roles.unit
    outcome = set(recipe.sources(recipe.response.program.columns)) - {*(recipe.roles.panel or ())}
    lags = [n for n in recipe.inputs if n in recipe.shifts and outcome & {*recipe.sources([n])}]
    if not lags or unit not in (*recipe.inputs, *recipe.roles.groups):
        return ()
    return (
        f"{lags[0]} is made from the outcome, so an effect for each {unit} biases the estimates. "
        "The bias fades with more periods, and not with more units.",
    )


def _given(options: Options) -> dict[str, Any]:
    roles, family = options.roles, options.family
    weighting: Any = WEIGHTINGS.get(roles.weighting)
    given = {
        "family": family and family.argument,
        "variance": options.variance,
        "repeated": roles.repeated,
        "instruments": options.instruments,
        "weights": roles.weights if weighting is None else weighting(roles.weights),
        "se": options.se,
        "cluster": roles.cluster,
        "absorb": roles.absorb,
        "panel": roles.panel,
        "ridge": _shortest(options.ridge),
        "lasso": _shortest(options.lasso),
        "loss": None if options.loss == "squared" or options.quantile != 0.5 else options.loss,
        "quantile": None if options.quantile == 0.5 else options.quantile,
        "penalty": options.penalty,
        "solver": options.chosen_solver,
        "missing": None if options.missing == "drop" else options.missing,
    }
    reml = {} if options.reml is None else {"reml": options.reml}
    return {option: value for option, value in given.items() if value} | reml


def _shortest(penalty: Any) -> Any:
    return penalty.strength if penalty and penalty == type(penalty)(penalty.strength) else penalty


def as_code(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, tuple):
        return as_code(value[0]) if len(value) == 1 else f"[{', '.join(map(as_code, value))}]"
    if isinstance(value, Loss | Penalty):
        return f"{type(value).__name__}(value, gradient, name={as_code(value.name)})"
    if dataclasses.is_dataclass(value) and type(value).__module__.startswith("formulareg."):
        settings = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
        changed = [f"{f.name}={as_code(own)}" for f, own in settings if own != f.default]
        return f"{type(value).__name__}({', '.join(changed)})"
    if isinstance(value, Family):  # its own repr could hold anything
        return f"{type(value).__name__}()"
    return "schedule" if callable(value) else str(value)


def mixed_label(options: Options) -> str:
    roles = options.roles
    if roles.random or roles.repeated:
        return "random effects" if roles.random else "repeated="
    return 'se="KR"' if options.se == "KR" else "reml=True" if options.reml else "variance="
