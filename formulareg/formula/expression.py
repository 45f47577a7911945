"""One factor of a formula, with the caller's values and what it has learnt, evaluated on rows."""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Mask
from formulareg.data.cleaning import clean
from formulareg.data.columns import Column, any_or_none, coded, either, numeric
from formulareg.data.frames import Chunk
from formulareg.data.labels import Labelled, Named, ValueLabels
from formulareg.errors import FormulaRegError, NotAvailableError
from formulareg.formula import trials, vocabulary
from formulareg.formula.compiler import SUMMARY, Program, Step
from formulareg.formula.levels import locate
from formulareg.formula.plain import COLUMNS, STEPS
from formulareg.formula.recoding import Labels, in_codes
from formulareg.formula.text_checks import check_text_column
from formulareg.formula.transforms import TRANSFORMS
from formulareg.formula.zones import Zones, in_zones

_COLUMN_TYPES = (pd.Series, pd.DataFrame, np.ndarray)
RUNTIME = {
    **vocabulary.VOCABULARY,
    "_real": vocabulary.real,
    "_arithmetic": vocabulary.arithmetic,
    "_settings": lambda *args, **kwargs: (args, kwargs),
}


class Remembered(NamedTuple):
    """Rows of the fit, and what an expression gave on them."""

    rows: Chunk
    values: Column


@dataclass(frozen=True)
class Expression:
    name: str
    program: Program
    captured: Mapping[str, Any] = field(default_factory=dict)
    states: tuple[Any, ...] = ()  # one for each step; None until it is learnt
    rowwise: bool = True  # False if a row's value depends on other rows, as with x.rank()
    levels: tuple[Any, ...] | None = None  # from C(x, levels=...), or the labels that it passes on
    contrast: Any = None
    zones: Zones = field(default_factory=dict)
    labels: Labels = field(default_factory=dict)
    by_label: tuple[str, ...] = ()  # the labelled columns whose cells the code sees as labels
    # Code that is not plain is checked against a few rows of the fit. Code that is not row by row
    # cannot be run again, so all its rows are kept.
    remembered: Remembered | None = field(default=None, repr=False)

    def evaluate(self, chunk: Chunk) -> Column:
        """Evaluate the factor on every row.

        A row is `missing` if an input that it needs is missing, and the fit drops it. It is
        `invalid` if its value is not finite, which is an error unless the row is dropped anyway.
        """
        program = self.program
        if self.zones:
            chunk = in_zones(chunk, self.zones)
        if self.labels:
            chunk = in_codes(chunk, self.labels)
        if program.column is not None:
            return self._as_declared(chunk.columns[program.column])
        if not self.rowwise:
            return self._recalled(chunk)
        if self.remembered is None or self._is_blank(chunk) or not chunk.length:
            column, compared = self._compute(chunk)
        else:
            column, compared = self._compute_checked(self.remembered, chunk)
        undefined, missing = column.missing, None
        for name in program.columns:
            gaps = chunk.columns[name].missing
            if gaps is not None and name in program.handled | program.optional:
                reached = undefined if name in program.handled else either(undefined, compared)
                gaps = None if reached is None else any_or_none(gaps & reached)
            missing = either(missing, gaps)
        return replace(column, missing=missing, invalid=either(column.invalid, undefined))

    def run(self, chunk: Chunk) -> Column:
        """Evaluate without checking the remembered rows. Every row with no value is `missing`."""
        return _with_gaps(*self._compute(chunk))

    def inputs(self, chunk: Chunk) -> Chunk:
        return Chunk({name: chunk.columns[name] for name in self.program.columns}, chunk.length)

    def _is_blank(self, chunk: Chunk) -> bool:
        """Whether a needed column is all missing. Its type is then unknown, so code could fail."""
        needed = set(self.program.columns) - self.program.handled - self.program.optional
        masks = (chunk.columns[name].missing for name in needed)
        return any(gaps is not None and gaps.all() for gaps in masks)

    def _compute(self, chunk: Chunk) -> tuple[Column, Mask | None]:
        """Return the values, and the rows on which a missing value entered a comparison."""
        if self._is_blank(chunk):
            return numeric(np.full(chunk.length, np.nan)), None
        assert self.program.body is not None
        with self.explained(chunk):
            scope = Scope(self, chunk)
            value = scope.run(self.program.body)
            column = self._as_declared(_as_column(self.name, value, chunk.length))
        return _with_gaps(column, scope.passed.gaps), scope.compared.gaps

    def _compute_checked(self, known: Remembered, chunk: Chunk) -> tuple[Column, Mask | None]:
        """Compute in one batch with the remembered rows, and check that they keep their values."""
        batch = trials.stacked([known.rows, chunk])
        old, new = np.split(np.arange(batch.length), [known.rows.length])
        column, compared = self._compute(batch)
        whole = _with_gaps(column, compared)
        is_same = trials.same_values(known.values, whole.take(old))
        if is_same and trials.holds_alone(self.run, batch, whole):
            return column.take(new), None if compared is None else compared[new]
        if trials.same_values(known.values, self.run(known.rows)):
            raise self.all_rows_error()
        raise FormulaRegError(
            f"{self.name} no longer gives the values that it gave in the fit: a variable, table or "
            "object that it reads has changed.\nRestore that, or fit again. A value that the "
            "formula passes as an argument, as in f(x, knot), is kept as it was."
        )

    def _recalled(self, chunk: Chunk) -> Column:
        assert self.remembered is not None
        rows, values = self.remembered
        pairs = ((column, chunk.columns[name]) for name, column in rows.columns.items())
        if rows.length == chunk.length and all(
            a is b or trials.same_values(a, b) for a, b in pairs
        ):
            return values
        raise self.all_rows_error()

    def all_rows_error(self) -> NotAvailableError:
        return NotAvailableError(
            f"{self.name} needs all the rows of the fit at once: it depends on the other rows, so "
            "it has no value for new ones or in chunks.\nCompute it as a column before fitting, or "
            "use center(), standardize(), poly() or a spline, which remember what they learn. "
            "For a lag, write lag(x) with panel=(unit, time).",
            options=["panel"],
        )

    @property
    def level_labels(self) -> ValueLabels | None:
        """The value labels that name its levels, if any do."""
        if self.program.column is not None:
            return self.labels.get(self.program.column)
        if not self.labels or not (names := {v for v in self.levels or () if isinstance(v, str)}):
            return None
        return max(self.labels.values(), key=lambda own: len(names & {*own.names.values()}))

    def _as_declared(self, column: Column) -> Column:
        is_factor = self.program.is_factor or self.levels is not None
        if not (is_factor or (column.labels and column.labels.complete)):
            return column
        if column.values.ndim > 1:
            raise FormulaRegError(f"{self.name} needs one column, and is given several.")
        column = column.as_factor()
        if self.levels is None:
            return column
        assert column.levels is not None
        levels = np.array([*self.levels, None], dtype=object)[:-1]
        found = column.levels
        if labels := self.level_labels:
            found = np.array(list(map(labels.level, found.tolist())), dtype=object)
        codes = np.append(locate(found, levels), -1)[column.values]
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
            name: _Pickled(importlib.import_module, value.__name__)
            if isinstance(value, ModuleType)
            else value
            for name, value in self.captured.items()
        }
        contrast = self.contrast
        if type(contrast) in vocabulary.CONTRASTS.values():  # patsy's objects refuse to be pickled
            contrast = _Pickled(contrast.__class__, **vars(contrast))
        return {**vars(self), "captured": captured, "contrast": contrast}


class _Pickled(partial[Any]):
    """Stands in for an object that cannot be pickled. Unpickling makes the call to rebuild it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(self.func, **self.keywords), self.args


class Scope:
    """The names that an expression's code sees on one chunk."""

    def __init__(self, expression: Expression, chunk: Chunk) -> None:
        self._length = chunk.length
        self.compared, self.passed = _MissingRows(chunk.length), _MissingRows(chunk.length)
        outputs: list[Any] = []
        columns = {name: chunk.columns[name] for name in expression.program.columns}
        watches = expression.program.optional or not expression.program.plain
        is_bare = all(column.is_bare for column in columns.values())
        self._on_arrays = expression.program.is_arithmetic and is_bare
        # A boolean keeps its missing values only where the code handles them or uses other rows.
        kept = expression.program.handled if expression.rowwise else columns
        self._names: dict[str, Any] = {
            **RUNTIME,
            **expression.captured,
            COLUMNS: {
                name: column.bare() if self._on_arrays else column.series(name in kept)
                for name, column in columns.items()
            },
            STEPS: outputs,
            "_compared": self.compared.compare if watches else vocabulary.comparable,
            "_passed": self.passed.see,
        }
        for name in expression.by_label:
            self._names[COLUMNS][name] = Named.of(columns[name].bare(), expression.labels[name])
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


class _MissingRows:
    """Collects the rows on which a comparison or a user's function is given a missing value."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.gaps: Mask | None = None

    def see(self, value: Any) -> Any:
        if isinstance(value, list | tuple | dict):
            for part in value.values() if isinstance(value, dict) else value:
                self.see(part)
        elif isinstance(value, _COLUMN_TYPES) and value.shape[:1] == (self.length,):
            gaps = np.asarray(pd.isna(value)).any(axis=tuple(range(1, value.ndim)))
            self.gaps = either(self.gaps, any_or_none(np.asarray(gaps)))
        return value

    def compare(self, value: Any) -> Any:
        # In `x.shift() > 0`, the leading NaN would otherwise pass for False.
        return vocabulary.comparable(self.see(value))


def _with_gaps(column: Column, gaps: Mask | None) -> Column:
    return column if gaps is None else replace(column, missing=either(column.missing, gaps))


def _as_column(name: str, value: Any, length: int) -> Column:
    if isinstance(value, Labelled):  # `readings` decides whether the result keeps the labels.
        value = pd.Series(value)
    if isinstance(value, pd.Series | pd.DataFrame):
        positions = pd.RangeIndex(length)
        if value.index.nlevels > 1:  # x.groupby(unit).rolling(2).mean() puts the unit first
            value = value.set_axis(value.index.get_level_values(-1)).reindex(positions)
        elif not value.index.equals(positions) and value.index.sort_values().equals(positions):
            value = value.reindex(positions)  # a function that sorts returns the rows reordered
    elif isinstance(value, pd.api.extensions.ExtensionArray | pd.Index):
        value = pd.Series(value)
    else:
        value = np.asarray(value)
    if value.ndim == 0:
        raise ValueError(
            f"it gives a single value, and not one value for each of the {length:,} rows. For a "
            "constant such as a limit, compute it first and write its name, as in left=limit"
        )
    if value.ndim not in (1, 2) or len(value) != length:
        raise ValueError(f"it must give one value for each of the {length:,} rows")
    if value.ndim == 1:
        return clean(name, value)
    matrix = np.asfortranarray(value, dtype=np.float64)
    if not matrix.shape[1]:
        raise ValueError("it gives no columns")
    return numeric(matrix[:, 0] if matrix.shape[1] == 1 else matrix)
