"""Reference rows: some variables set, other factors averaged over, and numbers at their means."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints, Mask
from formulareg.data.cleaning import clean
from formulareg.data.columns import Column
from formulareg.data.frames import Chunk
from formulareg.data.labels import spelt
from formulareg.design.cells import Nest, with_parents
from formulareg.design.model_data import design_matrix
from formulareg.design.newdata import evaluate_new
from formulareg.design.sample import Sample
from formulareg.design.spec import Spec
from formulareg.design.variables import Variable, derived_factors, uncoded_text
from formulareg.errors import FormulaRegError, NotAvailableError, listing, suggestion
from formulareg.formula.levels import locate
from formulareg.numerics.blocks import add_by_group

MOST_GRID_ROWS, _MOST_GRID_VALUES = 2_000_000, 100_000_000


class Grid:
    """Shifted design rows for settings of the model's variables. `weighted` is for their means.

    Settings are a chunk, with a row for each setting and a column for each variable that is set.
    """

    def __init__(
        self, spec: Spec, variables: Mapping[str, Variable], shift: Floats, weighted: bool
    ) -> None:
        self.spec, self._shift, self._weighted = spec, shift, weighted
        self._columns = {e.name: e.program.columns for e in spec.recipe.predictors}
        self.uncoded = uncoded_text(spec.recipe, spec.levels, variables)
        self.text = {name for name in self.uncoded if variables[name].levels is None}
        derived = derived_factors(spec.recipe, spec.levels, self.text)
        self.derived = [name for name in derived if name in variables]
        # The variables that each factor stands for.
        self.inputs = self._columns | {name: (name,) for name in self.derived}
        # Derived factors that can also be worked out from their columns, as I(age > 65) can.
        self._cuts = [
            e.name
            for e in spec.recipe.predictors
            if e.name in self.derived and e.rowwise and self.text.isdisjoint(e.program.columns)
        ]
        reads = [*self.inputs.values(), *map(self._columns.__getitem__, self._cuts)]
        self.variables = {name: variables[name] for names in reads for name in names}

    def find(self, name: str) -> str:
        """The variable that a name stands for: C(race) and race are the same one."""
        inputs = self.inputs.get(name, ()) if isinstance(name, str) else ()
        if isinstance(name, str) and name in self.variables:
            return name
        if len(inputs) == 1 and self.spec.recipe.factors[name].program.column is not None:
            return inputs[0]
        if isinstance(name, str) and name in self.text:
            uses = [factor for factor in self.derived if name in self._columns[factor]]
            raise FormulaRegError(
                f"the model keeps no values of {name}, only what it derives from them. "
                f"Ask for {listing(uses) or 'a predictor'}, or put {name} itself in the formula."
            )
        raise FormulaRegError(
            f"{name!r} is not a variable of the model. {suggestion(name, self.variables)}"
        )

    def level(self, name: str, value: Any) -> Any:
        """The level that a labelled column's code stands for. Any other value is itself."""
        labels, levels = self.spec.recipe.labels.get(name), self.variables[name].levels
        if labels is None or levels is None or not isinstance(value, Real):
            return value
        spellings = labels.names.get(float(value)), spelt(float(value))
        return next((text for text in spellings if text in levels.values.tolist()), value)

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
            # A time keeps its zone, or its lack of one, for the terms that depend on the clock.
            return (
                numbers
                if numbers.kind == variable.kind == "date"
                else Column(variable.kind, numbers.values)
            )
        known = variable.levels.values
        codes = locate(np.array([*values, None], dtype=object)[:-1], known)
        if codes.min() < 0:
            raise FormulaRegError(
                f"{name} has no level {list(values)[codes.argmin()]!r}. Its levels are "
                f"{listing(known.tolist(), 12)}."
            )
        if name not in self.derived and variable.kind in ("number", "boolean"):
            return clean(name, known[codes])
        return Column("category" if variable.kind == "category" else "text", codes, None, known)

    def _typical(self, name: str) -> Column:
        variable = self.variables[name]
        if variable.levels is not None:
            return self.column(name, variable.levels.values)
        means = np.array([[moments.mean for moments in variable.moments] or [np.nan]])
        if self._weighted and variable.weighted_means:
            means = np.array([variable.weighted_means])
        if not variable.moments:
            return Column(variable.kind, means[0], np.ones(1, dtype=bool))
        return Column(variable.kind, means[0] if means.size == 1 else means)

    def _shares(self, name: str) -> Ints | None:
        """The weights of a variable's levels, unless they are equal."""
        variable = self.variables[name]
        if variable.levels is not None and name in self.derived:
            # Equal weights for two readings of one text could make a mix that no rows can have.
            text = self.text.intersection(self._columns[name])
            if any(text.intersection(own) for e, own in self._columns.items() if e != name):
                return variable.levels.counts
        return variable.shares

    def _others(self, settings: Collection[str], nests: Sequence[Nest]) -> dict[str, Column]:
        """The values that each variable takes if it is not set. A number is cut at its mean."""
        for name in set(self.derived) - {*settings, *self._cuts}:
            if shared := [column for column in self._columns[name] if column in settings]:
                raise NotAvailableError(
                    f"{listing(shared)} cannot be set, because {name} reads it too and cannot be "
                    "worked out without the rows. Compute that as a column before fitting."
                )
        typical = {name: self._typical(name) for name in self.variables if name not in settings}
        nested = {name for nest in nests for name in nest.factors}
        for name in set(self._cuts) - set(settings):
            is_set = any(column in settings for column in self._columns[name])
            if is_set or (name not in nested and self._has_level_at(name, typical)):
                del typical[name]
        return typical

    def _has_level_at(self, name: str, typical: Mapping[str, Column]) -> bool:
        """Not if it labels groups, as C(site % 4), I(sex == 2) and a date's month do."""
        columns, program = self._columns[name], self.spec.recipe.factors[name].program
        are_codes = program.is_factor and self.spec.levels[name].dtype.kind in "iuf"
        if are_codes or ".dt." in name or all(self.variables[c].groups for c in columns):
            return False
        chunk = Chunk({column: typical[column].take(np.zeros(1, np.intp)) for column in columns}, 1)
        found = self.spec.recipe.factors[name].evaluate(chunk)
        if found.levels is None or found.values[0] < 0:
            return False
        return bool(locate(found.levels, self.spec.levels[name])[found.values[0]] >= 0)

    def _evaluate(self, columns: dict[str, Column], length: int) -> Sample:
        given = {name: columns[name] for name in self.derived if name in columns}
        return evaluate_new(self.spec, Chunk(columns, length), given)

    def _means(self, sample: Sample, weights: Floats, setting: Ints, count: int) -> Floats:
        """The mean row of each setting, and then its offset: NaN for one that has no weight."""
        sums = np.zeros((len(self.spec.names) + 1, count))
        for span, block in design_matrix(self.spec, sample, self._shift).blocks(sparse=True):
            add_by_group(sums[:-1], setting[span], block, weights[span])
        if sample.offset is not None:
            sums[-1] = np.bincount(setting, weights * sample.offset, count)
        return np.transpose(sums / np.bincount(setting, weights, count))

    def factors_at(self, settings: Chunk) -> Sample:
        """Every factor at each setting. Only those that read nothing else mean anything."""
        first, others = np.zeros(settings.length, np.intp), self._others(settings.columns, ())
        others = {name: column.take(first) for name, column in others.items()}
        return self._evaluate(others | settings.columns, settings.length)

    def known(self, settings: Chunk) -> Chunk:
        """Without the variables that only other formulas have."""
        columns = {name: own for name, own in settings.columns.items() if name in self.variables}
        return Chunk(columns, settings.length)

    def _is_set(self, factor: str, settings: Chunk) -> bool:
        return all(name in settings.columns for name in self.inputs[factor])

    def occur(self, settings: Chunk, nests: Sequence[Nest]) -> Mask:
        """Which settings put every nested level within its own parents."""
        found = np.ones(settings.length, dtype=bool)
        for nest in (nest for nest in nests if self._is_set(nest.child, settings)):
            codes = self.factors_at(settings).codes
            free = [i for i, name in enumerate(nest.factors) if not self._is_set(name, settings)]
            places = (codes[name] for name in nest.factors if self._is_set(name, settings))
            found &= np.asarray(nest.cells.any(axis=tuple(free)))[tuple(places)]
        return found

    def rows(self, settings: Chunk, nests: Sequence[Nest]) -> Floats:
        """A row for each setting, with its offset as a last column. Other factors count equally.

        A nested factor is averaged over the levels that its parents have.
        """
        recipe, count, given = self.spec.recipe, settings.length, settings.columns
        typical, width = self._others(given, nests), len(self.spec.names)
        fixed = [n for n in nests if n.fixes_parents and self._is_set(n.child, settings)]

        def reads(factor: str) -> tuple[str, ...]:
            return (factor,) if factor in typical or factor in given else self._columns[factor]

        # A term needs only the combinations of its own factors, so there is no full grid.
        terms = {tuple(e.name for e in recipe.offsets): [0] * recipe.intercept + [width]}
        needs: dict[tuple[str, ...], list[int]] = {}
        for term, columns in (terms | self.spec.term_columns()).items():
            factors = with_parents([*term, *(nest.child for nest in fixed)], nests)
            names = {name for factor in factors for name in reads(factor) if name in typical}
            crossed = tuple(sorted(name for name in names if len(typical[name].values) > 1))
            needs.setdefault(crossed, []).extend(columns)
        sizes = {crossed: [len(typical[name].values) for name in crossed] for crossed in needs}
        widest = max(sizes, key=lambda crossed: math.prod(sizes[crossed]))
        if (length := count * math.prod(sizes[widest])) > MOST_GRID_ROWS:
            raise FormulaRegError(
                f"averaging over {listing(widest)} takes {length:,} rows, and the limit is "
                f"{MOST_GRID_ROWS:,}. Fix some of them with at=."
            )
        rows = np.empty((count, width + 1))
        for crossed, columns in needs.items():
            setting, *places = np.indices([count, *sizes[crossed]]).reshape(len(crossed) + 1, -1)
            picks, first = dict(zip(crossed, places)), np.zeros(len(setting), np.intp)
            grid = {name: column.take(picks.get(name, first)) for name, column in typical.items()}
            grid |= {name: column.take(setting) for name, column in given.items()}
            sample, weights = self._evaluate(grid, len(setting)), np.ones(len(setting))
            for name in crossed:
                if (shares := self._shares(name)) is not None:
                    weights *= shares[picks[name]]
            tables = [(n, n.shares) for n in nests if set(reads(n.child)) & set(crossed)]
            for nest, table in [*tables, *((n, n.cells.astype(float)) for n in fixed)]:
                weights *= table[tuple(sample.codes[name] for name in nest.factors)]
            rows[:, columns] = self._means(sample, weights, setting, count)[:, columns]
        return rows

    def observed(self, settings: Chunk, seen: Sample) -> Iterator[Sample]:
        """The rows of the fit under each setting in turn."""
        kept = {
            name: seen.values[name]
            for name, e in self.spec.recipe.factors.items()
            if not e.rowwise or settings.columns.keys().isdisjoint(e.program.columns)
        }
        for index in range(settings.length):
            every = np.full(seen.chunk.length, index)
            chosen = {name: column.take(every) for name, column in settings.columns.items()}
            given = kept | {name: chosen[name] for name in self.derived if name in chosen}
            chunk = replace(seen.chunk, columns=seen.chunk.columns | chosen)
            sample = evaluate_new(self.spec, chunk, given, seen.gone)
            if sample.count < seen.count:
                raise NotAvailableError(
                    f"with {listing(chosen)} set, {seen.count - sample.count:,} rows need a "
                    "value that they lack. Fill it in, or drop those rows before fitting."
                )
            yield replace(sample, weights=seen.weights)

    def combinations(self, values: Mapping[str, Sequence[Any]]) -> Chunk:
        """Every combination of these values, the last varying fastest."""
        sizes = [len(own) for own in values.values()]
        most = min(MOST_GRID_ROWS, _MOST_GRID_VALUES // len(self.spec.names))
        if (count := math.prod(sizes)) > most:
            raise FormulaRegError(
                f"the values of {listing(values)} make over {most:,} combinations, the limit for "
                "this model. Give fewer in at= and by=.",
                options=["by"],
            )
        picks = dict(zip(values, np.indices(sizes).reshape(len(sizes), count)))
        return Chunk({n: self.column(n, own).take(picks[n]) for n, own in values.items()}, count)
