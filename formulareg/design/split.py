"""The rows divided into groups, by the values of some columns or factors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from formulareg.arrays import Ints
from formulareg.data.columns import Column
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample
from formulareg.errors import FormulaRegError, listing
from formulareg.formula.levels import locate, present_levels

_MOST_GROUPS = 1_000


@dataclass(frozen=True)
class Split:
    """With no names, all the rows are one group. `columns` are those that are not factors."""

    levels: Mapping[str, np.ndarray] = field(default_factory=dict)
    columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, data: ModelData, names: Sequence[str]) -> "Split":
        """A name need not be in the model, if its data is in memory."""
        columns, levels = tuple(name for name in names if name not in data.spec.levels), {}
        for name in names:
            variable = data.variables.get(name)
            if name in data.spec.levels:
                levels[name] = data.spec.levels[name]
            elif variable and variable.groups and variable.stand_ins is None:
                levels[name] = np.array(variable.groups, dtype=object)
            else:
                sample = data.dataset.with_columns([name], f"by={name!r}").whole(f"by={name!r}")
                column = _column(sample, name)
                rows = sample.places[sample.used(column.values) >= 0]
                levels[name] = present_levels(column, rows)[1].values
        if not 0 < (found := cls(levels, columns)).count <= _MOST_GROUPS:
            raise FormulaRegError(
                f"{listing(names)} divides the rows into {found.count:,} groups, and by= takes 1 "
                f"to {_MOST_GROUPS:,}. For a number, give values in at=, or cut it into bands.",
                options=["by", "at"],
            )
        return found

    @property
    def count(self) -> int:
        return math.prod(map(len, self.levels.values()))

    def codes(self, sample: Sample) -> Ints:
        """Each row's group, the last name varying fastest. It is negative if a value is missing."""
        codes = np.zeros(sample.count, np.intp)
        for name, levels in self.levels.items():
            column = _column(sample, name)
            assert column.levels is not None
            places = np.append(locate(column.levels, levels), -1)[sample.used(column.values)]
            codes = np.where(places < 0, -1, codes * len(levels) + places)
        return codes


def _column(sample: Sample, name: str) -> Column:
    return (sample.values.get(name) or sample.chunk.columns[name]).as_factor()
