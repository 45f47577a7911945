"""Teach a recipe its state, in as few passes as its transforms need."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.data.columns import Column
from formulareg.data.frames import Chunk
from formulareg.data.sources import ALL_ROWS_REMEDY, Chunks
from formulareg.data.streams import merge_answers
from formulareg.design.binding import outside_array
from formulareg.design.compiler import SUMMARY
from formulareg.design.expression import Expression, Scope
from formulareg.design.recipe import Recipe
from formulareg.design.transforms import TRANSFORMS, Learning, State
from formulareg.errors import FormulaRegError

_PROBE_ROWS = 199


def learn(recipe: Recipe, chunks: Chunks) -> Recipe:
    """The recipe with its transforms' states, C()'s settings and which factors are row by row."""
    busy = {e.name: e for e in recipe.computed if _has_something_to_learn(e)}
    if not busy:
        return recipe
    # Settings that use no column are constants, so a stream needs no rows to evaluate them.
    here = chunks.whole or Chunk(_Blank(), 0)
    for expression in busy.values():
        if expression.program.needs_all_rows and chunks.whole is None:
            raise needs_all_rows(expression)
    depths = {step.depth for expression in busy.values() for step in expression.program.steps}
    for depth in sorted(depths):
        _learn_steps(busy, depth, chunks, here)
    for name, expression in busy.items():
        if expression.program.contrast is not None:
            with expression.explained(chunks.whole):
                args, kwargs = Scope(expression, here).settings(expression.program.contrast)
                busy[name] = expression = _with_coding(expression, *args, **kwargs)
        needed = expression.program.operands
        busy[name] = replace(
            expression, captured={n: v for n, v in expression.captured.items() if n in needed}
        )
        if may_use_other_rows(busy[name]) and not chunks.first(partial(is_rowwise, busy[name])):
            if chunks.whole is None:
                raise needs_all_rows(expression)
            _check_no_outside_arrays(busy[name], chunks.whole.length)
            busy[name] = replace(busy[name], rowwise=False)
    return recipe.with_expressions(busy)


class _Blank(dict[str, Column]):
    def __missing__(self, name: str) -> Column:
        return Column("number", np.empty(0))


def _has_something_to_learn(expression: Expression) -> bool:
    program = expression.program
    return bool(program.steps or program.contrast or expression.captured or not program.plain)


def needs_all_rows(expression: Expression) -> FormulaRegError:
    return FormulaRegError(
        f"{expression.name} needs all the rows at once, and this data comes in chunks.\n"
        f"center(), standardize(), poly() and splines do work in chunks. {ALL_ROWS_REMEDY}"
    )


def _with_coding(expression: Expression, contrast: Any = None, levels: Any = None) -> Expression:
    if levels is not None:
        levels = tuple(level.item() if isinstance(level, np.generic) else level for level in levels)
        if len(set(levels)) < len(levels):
            raise ValueError("a level is listed twice")
    return replace(expression, contrast=contrast, levels=levels)


@dataclass
class _Lesson:
    """One transform while it learns."""

    name: str
    step: int
    learning: Learning


def _learn_steps(busy: dict[str, Expression], depth: int, chunks: Chunks, here: Chunk) -> None:
    def remember(name: str, index: int, state: State) -> None:
        states = list(busy[name].states)
        states[index] = state
        busy[name] = replace(busy[name], states=tuple(states))

    waiting: list[tuple[_Lesson, Any]] = []
    for name, expression in list(busy.items()):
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
                    learning = TRANSFORMS[step.function].learn(*args, **kwargs)
                    waiting.append((_Lesson(name, index, learning), None))
    while waiting:
        lessons, tasks = [], []
        for lesson, answer in waiting:
            with busy[lesson.name].explained(None):
                try:
                    tasks.append((busy[lesson.name], lesson.step, lesson.learning.send(answer)))
                    lessons.append(lesson)
                except StopIteration as finished:
                    remember(lesson.name, lesson.step, finished.value)
        answers = tasks and chunks.reduce(partial(_run_tasks, tasks), partial(_merge_tasks, tasks))
        waiting = list(zip(lessons, answers or [None] * len(tasks)))
        for lesson, answer in waiting:
            if answer is None:
                raise FormulaRegError(
                    f"{lesson.name} has no finite values to learn from. Check its column."
                )


def _plain_value(value: Any) -> Any:
    return value.item() if isinstance(value, np.number) else value


_Task = tuple[Expression, int, Callable[..., Any]]


def _run_tasks(tasks: list[_Task], chunk: Chunk) -> list[Any]:
    answers = []
    for expression, index, task in tasks:
        with expression.explained(chunk):
            data, _ = Scope(expression, chunk).finite_data(expression.program.steps[index])
            answers.append(task(*data) if len(data[0]) else None)
    return answers


def _merge_tasks(tasks: list[_Task], first: list[Any], second: list[Any]) -> list[Any]:
    merged = []
    for (expression, _, _), one, other in zip(tasks, first, second):
        with expression.explained(None):
            merged.append(merge_answers(_merge, one, other))
    return merged


def _merge(first: Any, second: Any) -> Any:
    return list(map(_merge, first, second)) if isinstance(first, list) else first.merge(second)


def may_use_other_rows(expression: Expression) -> bool:
    return not expression.program.plain or not all(map(np.isscalar, expression.captured.values()))


def is_rowwise(expression: Expression, chunk: Chunk) -> bool:
    """Whether the factor keeps its values when rows are taken alone, the extreme ones included."""
    if expression.program.looks_across_rows:
        return False
    unexcused = replace(expression, rowwise=False)
    whole = unexcused.evaluate(chunk)
    for rows in _probes([*(chunk.columns[name] for name in expression.program.columns), whole]):
        try:
            part = unexcused.evaluate(chunk.take(rows))
        except FormulaRegError:
            return False
        if not _same_values(whole.take(rows), part):
            return False
    return True


def _probes(columns: list[Column]) -> Iterable[np.ndarray]:
    """Shuffled rows, the extremes of the inputs and of the output alone, and gaps beside those."""
    usable = np.ones(len(columns[0].values), dtype=bool)
    for column in columns:
        if column.missing is not None:
            usable &= ~column.missing
    rows = np.flatnonzero(usable)
    if not len(rows):
        return
    yield np.random.default_rng(0).choice(rows, _PROBE_ROWS)
    extremes = set()
    for column in columns:
        values = column.values.reshape(len(usable), -1)[rows, 0]
        extremes |= {rows[values.argmin()], rows[values.argmax()]}
    gaps = {column.missing.argmax() for column in columns if column.missing is not None}
    for row in extremes:
        yield from (np.array([row]), *(np.array([gap, row]) for gap in gaps))


def _same_values(whole: Column, part: Column) -> bool:
    if whole.levels is None and part.levels is None:
        if whole.values.shape != part.values.shape:
            return whole.missing is not None and part.missing is not None
        return np.allclose(whole.values, part.values, rtol=1e-10, atol=0, equal_nan=True)
    if whole.levels is None or part.levels is None:
        return False
    first, second = [*whole.levels.tolist(), None], [*part.levels.tolist(), None]
    return [first[code] for code in whole.values] == [second[code] for code in part.values]


def _check_no_outside_arrays(expression: Expression, rows: int) -> None:
    for name, value in expression.captured.items():
        if not isinstance(value, str | type) and hasattr(value, "__len__") and len(value) == rows:
            raise outside_array(name)
