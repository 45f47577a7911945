"""One factor of a formula, with the caller's values and what it has learnt, evaluated on rows."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Mask
from formulareg.data.cleaning import clean
from formulareg.data.columns import Column, any_or_none, coded, either, numeric
from formulareg.data.frames import Chunk
from formulareg.design import vocabulary
from formulareg.design.compiler import SUMMARY, Program, Step
from formulareg.design.gaps import handles_gaps
from formulareg.design.levels import locate
from formulareg.design.plain import COLUMNS, STEPS
from formulareg.design.text_checks import check_text_column
from formulareg.design.transforms import TRANSFORMS
from formulareg.errors import FormulaRegError

RUNTIME = {
    **vocabulary.VOCABULARY,
    "_real": vocabulary.real,
    "_arithmetic": vocabulary.arithmetic,
    "_settings": lambda *args, **kwargs: (args, kwargs),
}


@dataclass(frozen=True)
class Expression:
    name: str
    program: Program
    captured: Mapping[str, Any] = field(default_factory=dict)
    states: tuple[Any, ...] = ()  # one for each step; None until it is learnt
    rowwise: bool = True  # False if a row's value depends on other rows, as with x.rank()
    levels: tuple[Any, ...] | None = None  # from C(x, levels=...)
    contrast: Any = None

    def evaluate(self, chunk: Chunk) -> Column:
        """The factor on every row. `missing` rows have an excuse, and `invalid` ones do not."""
        program = self.program
        if program.column is not None:
            return self._as_declared(chunk.columns[program.column])
        assert program.body is not None
        handled = program.handled
        if any(map(handles_gaps, self.captured.values())):
            handled = frozenset(program.columns)
        needed = optional = dealt_with = None
        for name in program.columns:
            gaps = chunk.columns[name].missing
            if name in handled:
                dealt_with = either(dealt_with, gaps)
            elif name in program.optional:
                optional = either(optional, gaps)
            elif gaps is not None and gaps.all():
                # With no values, a column has no reliable type, and the code could fail on it.
                return Column("number", np.full(chunk.length, np.nan), gaps)
            else:
                needed = either(needed, gaps)
        with self.explained(chunk):
            scope = Scope(self, chunk)
            column = self._as_declared(_as_column(self.name, scope.run(program.body), chunk.length))
        made, reached = column.missing, either(column.missing, scope.compared_missing)
        if not self.rowwise:
            return replace(column, missing=reached)
        for gaps, felt in ((optional, reached), (dealt_with, made)):
            if gaps is not None and felt is not None:
                needed = either(needed, any_or_none(gaps & felt))
        return replace(column, missing=needed, invalid=either(column.invalid, made))

    def _as_declared(self, column: Column) -> Column:
        if not self.program.is_factor:
            return column
        if column.values.ndim > 1:
            raise FormulaRegError(f"{self.name} needs one column, and is given several.")
        column = column.as_factor()
        if self.levels is None:
            return column
        assert column.levels is not None
        levels = np.array([*self.levels, None], dtype=object)[:-1]
        codes = np.append(locate(column.levels, levels), -1)[column.values]
        declared = coded("category", codes, levels)
        return replace(declared, missing=column.missing, invalid=declared.missing)

    @contextmanager
    def explained(self, chunk: Chunk | None) -> Iterator[None]:
        """Turn any failure of the user's code into an error that names the factor."""
        try:
            yield
        except (FormulaRegError, MemoryError):
            raise
        except Exception as error:
            if chunk is not None:
                for name in self.program.columns:
                    check_text_column(name, chunk)
            reason = str(error).strip().splitlines()[0].rstrip(".") if str(error).strip() else ""
            raise FormulaRegError(
                f"{self.name} cannot be computed: {reason or type(error).__name__}."
            ) from (error if self.captured else None)

    def __getstate__(self) -> dict[str, Any]:
        captured = {
            name: _Pickled(partial(importlib.import_module, value.__name__))
            if isinstance(value, ModuleType)
            else value
            for name, value in self.captured.items()
        }
        contrast = self.contrast
        if type(contrast) in vocabulary.CONTRASTS.values():  # patsy's objects refuse to be pickled
            contrast = _Pickled(partial(contrast.__class__, **vars(contrast)))
        return {**vars(self), "captured": captured, "contrast": contrast}


@dataclass
class _Pickled:
    """Comes back from a pickle as the result of a call."""

    call: Callable[[], Any]

    def __reduce__(self) -> tuple[object, ...]:
        return self.call, ()


class Scope:
    """The names that an expression's code sees on one chunk."""

    def __init__(self, expression: Expression, chunk: Chunk) -> None:
        self._length = chunk.length
        self.compared_missing: Mask | None = None
        outputs: list[Any] = []
        columns = {name: chunk.columns[name] for name in expression.program.columns}
        watches = expression.program.optional or not expression.rowwise
        is_simple = expression.program.plain and not expression.program.needs_pandas
        self._on_arrays = is_simple and all(column.is_bare for column in columns.values())
        self._names = {
            **RUNTIME,
            **expression.captured,
            COLUMNS: {
                name: column.bare() if self._on_arrays else column.series()
                for name, column in columns.items()
            },
            STEPS: outputs,
            "_compared": self._compared if watches else vocabulary.comparable,
        }
        for step, state in zip(expression.program.steps, expression.states):
            outputs.append(None if state is None else self._apply(step, state))

    def run(self, code: CodeType) -> Any:
        return eval(code, self._names)

    def settings(self, code: CodeType | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return ((), {}) if code is None else self.run(code)

    def finite_data(self, step: Step) -> tuple[list[Floats], Mask | None]:
        """A transform's arguments on the rows where all are finite, and the other rows."""
        columns = [_as_column(step.function, data, self._length) for data in self.run(step.data)]
        gaps = None
        for column in columns:
            if column.kind in ("text", "category") and (column.values >= 0).any():
                raise TypeError(f"{step.function}() needs numbers, not text or categories")
            gaps = either(gaps, either(column.missing, column.invalid))
        return [c.floats() if gaps is None else c.floats()[~gaps] for c in columns], gaps

    def _apply(self, step: Step, state: dict[str, Any]) -> Any:
        if step.function == SUMMARY:
            return state["value"]
        data, gaps = self.finite_data(step)
        if not len(data[0]):
            return pd.Series(np.full(self._length, np.nan))
        if "object" in state:
            output = np.asarray(state["object"].transform(*data, *state["args"], **state["kwargs"]))
        else:
            output = TRANSFORMS[step.function].apply(state, *data)
        if gaps is not None:
            finite, output = output, np.full((self._length, *output.shape[1:]), np.nan)
            output[~gaps] = finite
        return output if self._on_arrays or output.ndim > 1 else pd.Series(output, copy=False)

    def _compared(self, value: Any) -> Any:
        # In `x.shift() > 0`, the leading NaN would otherwise pass for False.
        if np.shape(value) == (self._length,):
            missing = any_or_none(np.asarray(pd.isna(value)))
            self.compared_missing = either(self.compared_missing, missing)
        return vocabulary.comparable(value)


def _as_column(name: str, value: Any, length: int) -> Column:
    if isinstance(value, pd.Series | pd.DataFrame):
        positions = pd.RangeIndex(length)
        if not value.index.equals(positions) and value.index.sort_values().equals(positions):
            value = value.reindex(positions)  # a function that sorts returns the rows reordered
    elif isinstance(value, pd.api.extensions.ExtensionArray | pd.Index):
        value = pd.Series(value)
    else:
        value = np.asarray(value)
    if value.ndim not in (1, 2) or len(value) != length:
        raise ValueError(f"it must give one value for each of the {length:,} rows")
    if value.ndim == 1:
        return clean(name, value)
    matrix = np.asfortranarray(value, dtype=np.float64)
    if not matrix.shape[1]:
        raise ValueError("it gives no columns")
    return numeric(matrix[:, 0] if matrix.shape[1] == 1 else matrix)
