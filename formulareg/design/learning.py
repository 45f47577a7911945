"""Learn a recipe's means, knots and other state, in as few passes as its transforms need."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from formulareg.data.columns import Column
from formulareg.data.frames import Chunk
from formulareg.data.sources import ALL_ROWS_REMEDY, Chunks, InChunksError
from formulareg.data.streams import Merge, merge_answers
from formulareg.design.spec import check_size
from formulareg.errors import FormulaRegError
from formulareg.formula import readings, trials
from formulareg.formula.binding import outside_array
from formulareg.formula.compiler import SUMMARY
from formulareg.formula.expression import Expression, Remembered, Scope
from formulareg.formula.limits import TooLarge
from formulareg.formula.names import as_code
from formulareg.formula.recipe import Recipe, Roles, columns_of
from formulareg.formula.transforms import CURVES, TRANSFORMS, Learning, State

_FEW_ROWS, _MANY_ROWS = 256, 5_000


def learn(recipe: Recipe, chunks: Chunks) -> Recipe:
    """The recipe with its transforms' states, C()'s settings and which factors are row by row."""
    if chunks.whole is not None and any(e.labels for e in recipe.computed):
        recipe = _with_readings(recipe, chunks.whole)
    pending = {e.name: e for e in recipe.computed if _has_something_to_learn(e)}
    if not pending:
        return recipe
    for expression in pending.values():
        if expression.program.needs_all_rows and chunks.whole is None:
            raise _not_in_chunks(expression)
    curves = {name: expression for name, expression in pending.items() if _curves(expression)}
    if sum(map(_curves, curves.values())) > 1:
        widths = chunks.first(partial(_trial_widths, curves)) or {}
        check_size(recipe, dict.fromkeys(recipe.factors, 1) | widths, {})
    pending = _learn_states(pending, chunks)
    if unknown := list(filter(_may_use_other_rows, pending.values())):
        pending |= {e.name: e for e in _try_out(unknown, recipe.roles, chunks)}
    return recipe.with_expressions(pending)


def _with_readings(recipe: Recipe, chunk: Chunk) -> Recipe:
    def learn_one(expression: Expression) -> Expression:
        return _learn_states({expression.name: expression}, Chunks(chunk))[expression.name]

    def settled(e: Expression) -> Expression:
        if not e.labels or e.program.column is not None:
            return e
        return readings.settled(e, chunk, learn_one, e.name in recipe.factors)

    return recipe.with_expressions({e.name: settled(e) for e in recipe.computed if e.labels})


def _learn_states(expressions: dict[str, Expression], chunks: Chunks) -> dict[str, Expression]:
    pending = dict(expressions)
    # Settings that use no column are constants, so a stream needs no rows to evaluate them.
    here = chunks.whole or Chunk(_Blank(), 0)
    depths = {step.depth for expression in pending.values() for step in expression.program.steps}
    for depth in sorted(depths):
        _learn_steps(pending, depth, chunks, here)
    for name, expression in pending.items():
        if expression.program.contrast is not None:
            with expression.explained(chunks.whole):
                args, kwargs = Scope(expression, here).settings(expression.program.contrast)
                expression = _with_coding(expression, *args, **kwargs)
        needed = expression.program.operands
        pending[name] = replace(
            expression, captured={n: v for n, v in expression.captured.items() if n in needed}
        )
    return pending


class _Blank(dict[str, Column]):
    """Gives a column with no rows for any name."""

    def __missing__(self, name: str) -> Column:
        return Column("number", np.empty(0))


def _has_something_to_learn(expression: Expression) -> bool:
    program = expression.program
    if not expression.rowwise:  # only learning finds that out, so it is done
        return False
    return bool(program.steps or program.contrast or expression.captured or not program.plain)


def _not_in_chunks(expression: Expression) -> InChunksError:
    return InChunksError(
        f"{expression.name} needs all the rows at once, and this data comes in chunks.\n"
        f"center(), standardize(), poly() and splines do work in chunks. {ALL_ROWS_REMEDY}",
        options=["stream"],
    )


def _with_coding(expression: Expression, contrast: Any = None, levels: Any = None) -> Expression:
    labels = expression.level_labels
    if levels is not None:
        levels = tuple(level.item() if isinstance(level, np.generic) else level for level in levels)
        expression = replace(expression, levels=levels)
    expression = replace(expression, contrast=contrast)
    if labels:
        expression = readings.with_named_levels(expression, labels)
    if expression.levels and len(set(expression.levels)) < len(expression.levels):
        raise ValueError("a level is listed twice")
    return expression


def _learn_steps(pending: dict[str, Expression], depth: int, chunks: Chunks, here: Chunk) -> None:
    def remember(name: str, index: int, state: State) -> None:
        states = list(pending[name].states)
        states[index] = state
        pending[name] = replace(pending[name], states=tuple(states))

    # Each transform that is still learning, by its expression's name and its step's position.
    unfinished: dict[tuple[str, int], Learning] = {}
    for name, expression in list(pending.items()):
        for index, step in enumerate(expression.program.steps):
            if step.depth != depth:
                continue
            with expression.explained(chunks.whole):
                scope = Scope(expression, here)
                args, kwargs = scope.settings(step.settings)
                if step.function == SUMMARY:
                    remember(name, index, {"value": _plain_value(scope.run(step.data)[0])})
                elif step.function in expression.program.stateful:
                    learner = expression.captured[step.function].__patsy_stateful_transform__()
                    learner.memorize_chunk(*scope.finite_data(step)[0], *args, **kwargs)
                    learner.memorize_finish()
                    remember(name, index, {"object": learner, "args": args, "kwargs": kwargs})
                else:
                    unfinished[name, index] = TRANSFORMS[step.function].learn(*args, **kwargs)
    answers: list[Any] = [None] * len(unfinished)
    while unfinished:
        tasks = []
        for ((name, index), learning), answer in zip(list(unfinished.items()), answers):
            with pending[name].explained(None):
                try:
                    tasks.append((pending[name], index, *learning.send(answer)))
                except StopIteration as finished:
                    remember(name, index, finished.value)
                    del unfinished[name, index]
        answers = tasks and chunks.reduce(partial(_run_tasks, tasks), partial(_merge_tasks, tasks))
        for (name, _), answer in zip(unfinished, answers or [None]):
            if answer is None:
                raise FormulaRegError(
                    f"{name} has no finite values to learn from. Check its column."
                )


def _plain_value(value: Any) -> Any:
    return value.item() if isinstance(value, np.number) else value


_Task = tuple[Expression, int, Callable[..., Any], Merge]


def _run_tasks(tasks: list[_Task], chunk: Chunk) -> list[Any]:
    answers = []
    for expression, index, task, _ in tasks:
        with expression.explained(chunk):
            data, _ = Scope(expression, chunk).finite_data(expression.program.steps[index])
            answers.append(task(*data) if len(data[0]) else None)
    return answers


def _merge_tasks(tasks: list[_Task], first: list[Any], second: list[Any]) -> list[Any]:
    merged = []
    for (expression, _, _, merge), one, other in zip(tasks, first, second):
        with expression.explained(None):
            merged.append(merge_answers(merge, one, other))
    return merged


def _may_use_other_rows(expression: Expression) -> bool:
    """Plain code cannot, unless it uses a value of the caller's that could be an array of rows."""
    return not expression.program.plain or not all(
        pd.api.types.is_scalar(value) or type(value) in (dict, set)
        for value in expression.captured.values()
    )


def _remembering(expression: Expression, chunk: Chunk) -> Expression:
    """The expression with rows to check it by, and with whether it works row by row."""
    run, chunk = expression.run, expression.inputs(chunk)
    whole, rows = run(chunk), trials.varied_rows(chunk)
    if trials.holds_shuffled(run, chunk, whole, rows) and trials.holds_alone(run, chunk, whole):
        # Stacking drops the index and the unused levels, so that no other row's data is kept.
        few = trials.stacked([chunk.take(rows)])
        return replace(expression, remembered=Remembered(few, whole.take(rows)))
    across = replace(expression, rowwise=False)
    return replace(across, remembered=Remembered(chunk, across.run(chunk)))


def _varied(expressions: list[Expression], *chunks: Chunk) -> Chunk:
    """The rows that any of the expressions would remember."""
    chunk = chunks[0] if len(chunks) == 1 else trials.stacked(chunks)
    rows = np.unique(np.concatenate([trials.varied_rows(e.inputs(chunk)) for e in expressions]))
    columns = {name: chunk.columns[name].take(rows) for name in columns_of(expressions)}
    return trials.stacked([Chunk(columns, len(rows))])


def _try_out(expressions: list[Expression], roles: Roles, chunks: Chunks) -> Iterator[Expression]:
    varied = partial(_varied, expressions)
    chunk = chunks.whole or chunks.reduce(varied, varied)
    for expression in expressions if chunk is not None else ():
        expression = _remembering(expression, chunk)
        if not expression.rowwise:
            if chunks.whole is None:
                raise _not_in_chunks(expression)
            _check_no_outside_arrays(expression, chunk.length)
            _check_within_units(expression, roles, chunk)
        yield expression


def _check_no_outside_arrays(expression: Expression, rows: int) -> None:
    for name, value in expression.captured.items():
        if not isinstance(value, str | type) and hasattr(value, "__len__") and len(value) == rows:
            raise outside_array(name)


def _check_within_units(expression: Expression, roles: Roles, chunk: Chunk) -> None:
    """In a panel, a term may follow the order of the rows only within groups of them."""
    assert expression.remembered is not None
    inputs, whole = expression.remembered
    absorbed = [chunk.columns[name] for name in roles.absorb]

    def is_unit(name: str) -> bool:
        """A column is not the unit if it groups absorbed units, as a state groups its firms."""
        return not any(trials.subdivides(own, chunk.columns[name]) for own in absorbed)

    units = list(filter(is_unit, [*filter(None, [roles.unit]), *roles.cluster, *roles.absorb]))
    names = dict.fromkeys([*units, *filter(is_unit, inputs.columns)])
    groupings = (chunk.columns[name] for name in names)
    if not units or any(trials.stays_within(expression.run, inputs, whole, g) for g in groupings):
        return
    column, code = as_code(expression.program.columns[0]), expression.program.code
    simple = re.fullmatch(rf"{re.escape(column)}\.(\w+\([^()]*\))", code)
    grouped = [f"{column}.groupby({as_code(unit)})" for unit in dict.fromkeys(units)]
    forms = " or ".join(f"{start}.{simple[1] if simple else 'shift()'}" for start in grouped)
    raise FormulaRegError(
        f"{expression.name} changes with the order of the units in the data.\nA lag or a running "
        "total would take values from one unit into the next. Write lag(x), lead(x) or diff(x) "
        "with panel=(unit, time), which follow time. Or group it by the unit, as in "
        f"{forms}; for any other function, {grouped[0]}.transform(f).\nIf it numbers values as "
        "they first appear, as pd.factorize does, or the rows are one time series, compute it as "
        "a column of the data before fitting.",
        options=["panel"],
    )


def _trial_widths(curves: dict[str, Expression], chunk: Chunk) -> dict[str, int]:
    """Learn on a few rows first, so that crossed bases can be refused before they are built."""
    if chunk.length <= _MANY_ROWS:
        return {}
    every = np.arange(chunk.length)
    ends = trials.extremes(list(chunk.columns.values()), every)
    few = chunk.take(np.union1d(trials.spread(every, _FEW_ROWS), ends).astype(np.intp))
    try:
        learnt = _learn_states(curves, Chunks(few))
        return {name: factor.run(few).values[0].size for name, factor in learnt.items()}
    except TooLarge:
        raise
    except FormulaRegError:
        return {}  # All the rows may be enough, and if not they give the better message.


def _curves(expression: Expression) -> int:
    return sum(step.function in (*CURVES, "cc") for step in expression.program.steps)
