"""Reference rows: some variables set, other factors averaged over, and numbers at their means."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats
from formulareg.data.cleaning import clean
from formulareg.data.columns import Column
from formulareg.data.frames import Chunk
from formulareg.design.levels import locate
from formulareg.design.matrix import Matrix
from formulareg.design.newdata import evaluate_new
from formulareg.design.rows import make_rows
from formulareg.design.sample import Sample
from formulareg.design.spec import Spec
from formulareg.design.variables import Variable, derived_factors
from formulareg.errors import FormulaRegError, listing, suggestion

_MOST_GRID_ROWS = 2_000_000


class Grid:
    """Shifted design rows for settings of the model's variables."""

    def __init__(self, spec: Spec, variables: Mapping[str, Variable], shift: Floats) -> None:
        self.spec, self._shift = spec, shift
        self._derived = derived_factors(spec.recipe, set(spec.levels))
        # The variables that each factor reads.
        self.inputs = {
            e.name: (e.name,) if e.name in self._derived else e.program.columns
            for e in spec.recipe.predictors
        }
        self.variables = {name: variables[name] for names in self.inputs.values() for name in names}

    def find(self, name: str) -> str:
        """The variable that a name stands for: C(race) and race are the same one."""
        inputs = self.inputs.get(name, ()) if isinstance(name, str) else ()
        if isinstance(name, str) and name in self.variables:
            return name
        if len(inputs) == 1 and self.spec.recipe.factors[name].program.column is not None:
            return inputs[0]
        raise FormulaRegError(
            f"{name!r} is not a variable of the model. {suggestion(name, self.variables)}"
        )

    def column(self, name: str, values: Sequence[Any] | np.ndarray) -> Column:
        """A variable at the user's values: levels, numbers, or dates."""
        variable = self.variables[name]
        if variable.levels is None:
            numbers = clean(name, pd.Series(values))
            if numbers.kind == "text" and variable.kind == "date":
                numbers = clean(name, pd.Series(pd.to_datetime(values, errors="coerce")))
            if (
                numbers.levels is not None
                or numbers.missing is not None
                or len(variable.moments) != 1
            ):
                raise FormulaRegError(f"{name} must be set to numbers, not {listing(values)}.")
            return Column(variable.kind, numbers.values)
        known = variable.levels.values
        codes = locate(np.array([*values, None], dtype=object)[:-1], known)
        if codes.min() < 0:
            raise FormulaRegError(
                f"{name} has no level {list(values)[codes.argmin()]!r}. Its levels are "
                f"{listing(known.tolist(), 12)}."
            )
        if name not in self._derived and variable.kind in ("number", "boolean"):
            return clean(name, known[codes])
        return Column("category" if variable.kind == "category" else "text", codes, None, known)

    def _typical(self, name: str) -> Column:
        variable = self.variables[name]
        if variable.levels is not None:
            return self.column(name, variable.levels.values)
        means = np.array([[moments.mean for moments in variable.moments] or [np.nan]])
        if not variable.moments:
            return Column(variable.kind, means[0], np.ones(1, dtype=bool))
        return Column(variable.kind, means[0] if means.size == 1 else means)

    def _matrix(self, columns: dict[str, Column], length: int) -> tuple[Matrix, Sample]:
        given = {name: columns[name] for name in self._derived}
        sample = evaluate_new(self.spec, Chunk(columns, length), given)
        rows = make_rows(self.spec.layout, sample, self.spec.sizes)
        return Matrix(rows, self.spec.expansion, self._shift), sample

    def rows(self, settings: Mapping[str, Column], count: int) -> tuple[Floats, Floats]:
        """One row and offset for each of `count` settings. Other factors are weighted equally."""
        typical = {name: self._typical(name) for name in self.variables if name not in settings}
        # A term needs only the combinations of its own factors, so there is no full grid.
        needs: dict[tuple[str, ...], list[int]] = {(): [0] if self.spec.recipe.intercept else []}
        for term, columns in self.spec.term_columns().items():
            names = {n for factor in term for n in self.inputs[factor] if n in typical}
            needs.setdefault(
                tuple(sorted(n for n in names if len(typical[n].values) > 1)), []
            ).extend(columns)
        rows, offsets = np.empty((count, len(self.spec.names))), np.zeros(count)
        for crossed, columns in needs.items():
            sizes = [len(typical[name].values) for name in crossed]
            cells = math.prod(sizes)
            if count * cells > _MOST_GRID_ROWS:
                raise FormulaRegError(
                    f"averaging over {listing(crossed)} takes {count * cells:,} rows, and the "
                    f"limit is {_MOST_GRID_ROWS:,}. Fix some of them with at=."
                )
            setting, *places = np.indices([count, *sizes]).reshape(len(sizes) + 1, -1)
            picks = dict(zip(crossed, places))
            first = np.zeros(count * cells, np.intp)
            grid = {name: column.take(picks.get(name, first)) for name, column in typical.items()}
            grid |= {name: column.take(setting) for name, column in settings.items()}
            matrix, sample = self._matrix(grid, count * cells)
            rows[:, columns] = _average(matrix, setting, count)[:, columns]
            if not crossed and sample.offset is not None:
                offsets = sample.offset
        return rows, offsets

    def observed_rows(
        self, settings: Mapping[str, Column], count: int, seen: Sample
    ) -> tuple[Floats, Floats]:
        """The same, averaged over the rows of the fit with only the settings changed."""
        positions = seen.used(np.arange(seen.chunk.length))
        base = {
            name: (seen.values if name in self._derived else seen.chunk.columns)[name].take(
                positions
            )
            for name in self.variables
            if name not in settings
        }
        rows, offsets = np.empty((count, len(self.spec.names))), np.zeros(count)
        for index in range(count):
            chosen = {
                name: column.take(np.full(seen.count, index)) for name, column in settings.items()
            }
            matrix, sample = self._matrix(base | chosen, seen.count)
            matrix.rows = replace(matrix.rows, weights=seen.weights)
            rows[index] = _average(matrix, np.zeros(seen.count, np.intp), 1)[0]
            if sample.offset is not None:
                offsets[index] = np.average(sample.offset, weights=seen.weights)
        return rows, offsets

    def combinations(
        self, values: Mapping[str, Sequence[Any]]
    ) -> tuple[dict[str, Column], pd.Index]:
        """Every combination of these values, the last varying fastest, and their labels."""
        picks = np.array(list(itertools.product(*(range(len(v)) for v in values.values())))).T
        settings = {
            name: self.column(name, v).take(pick) for (name, v), pick in zip(values.items(), picks)
        }
        return settings, pd.MultiIndex.from_product(
            [list(v) for v in values.values()], names=list(values)
        )


def _average(matrix: Matrix, groups: np.ndarray, count: int) -> Floats:
    from scipy.sparse import csr_array

    weights = np.ones(len(groups)) if matrix.rows.weights is None else matrix.rows.weights
    weights = weights / np.bincount(groups, weights)[groups]
    total = np.zeros((count, matrix.expansion.shape[1]))
    for span, block in matrix.blocks(sparse=True):
        size = block.shape[0]
        total += (
            csr_array((weights[span], (groups[span], np.arange(size))), shape=(count, size)) @ block
        )
    return total
