"""A mixed fit's residuals in the forms that the checks need, and what varies within its groups."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints
from formulareg.diagnostics.checks.advice import as_code
from formulareg.diagnostics.checks.mixed.score import Scorer
from formulareg.diagnostics.checks.residuals import Residuals
from formulareg.diagnostics.influence import measures
from formulareg.diagnostics.mixed_rows import Level, mixed_rows
from formulareg.diagnostics.visit_rows import VisitRows
from formulareg.estimate import Estimate
from formulareg.inference.projection import Projection

_ENOUGH_CLUSTERS = 30
_MOST_LEVELS, _MOST_VISITS = 6, 1_000
_CONSTANT = 1e-8


class Regressor(NamedTuple):
    """A number, or one level of a factor. `code` is its term, and `sources` its columns."""

    name: str
    code: str
    values: Floats
    sources: frozenset[str]
    levels: int = 0


class MixedResiduals(Residuals):
    """`unexplained` takes columns as the data have them, and gives long ones."""

    def __init__(self, fit: Estimate) -> None:
        self.rows = rows = mixed_rows(fit)
        self._open(fit, Projection(fit.data))
        self.root_weights, self.unexplained = np.ones(self.count), self._long
        self.is_squared, self.slack, self.free = True, rows.slack, rows.slack > 0
        response = self.sample.used(self.sample.y) - fit.data.y_shift
        self._hold(response, rows.marginal, rows.errors[: self.count])
        # The groups' effects use up rows, as absorbed ones do.
        self.df = max(round(self.slack.sum()), 1)
        self.share = float(self.slack.mean())

    def _long(self, columns: Floats) -> Floats:
        # In the errors' own units, a column's length does not depend on the outcome's.
        return self.rows.unexplained(self.rows.whitener @ columns.T * self.rows.spreads.mean()).T

    def misfit(self) -> Floats:
        return self.rows.marginal

    def pulls(self) -> Floats:
        return np.nan_to_num(measures(self.fit)["cooks_d"])

    def clusters(self) -> list[Ints]:
        """Of the long rows. A few groups would leave a robust test with no power."""
        level = self.rows.levels[0]
        return [self.rows.effects_of(level)] if level.count >= _ENOUGH_CLUSTERS else []

    @cached_property
    def scorer(self) -> Scorer:
        repeated = self.fit.data.roles.repeated
        return Scorer(self.rows, repeated.structure if repeated else None)

    @cached_property
    def variables(self) -> list[Regressor]:
        """The numeric predictors, and the levels of small factors."""
        fit, found = self.fit, []
        factors = fit.spec.recipe.factors
        for name, values in self.predictors():
            sources = frozenset(factors[name].program.columns if name in factors else [name])
            found.append(Regressor(name, as_code(fit, name), values.astype(float), sources))
        for name, codes in self.sample.codes.items():
            sources, count = frozenset(factors[name].program.columns), len(fit.spec.levels[name])
            for level in range(count == 2, count if count <= _MOST_LEVELS else 0):
                values = (codes == level).astype(float)
                found.append(Regressor(name, as_code(fit, name), values, sources, count))
            if count > 2 and len(sources) == 1:  # C(week) is a number too
                (source,) = sources
                column = self.sample.chunk.columns[source]
                if column.levels is None and all(own.name != source for own in found):
                    values = self.sample.used(column.values).astype(float)
                    if np.isfinite(values).all():
                        found.append(Regressor(source, as_code(fit, source), values, sources))
        return found

    @property
    def untried(self) -> str:
        """A sentence on the factors that `variables` leaves out, if there are any."""
        is_any = any(len(levels) > _MOST_LEVELS for levels in self.fit.spec.levels.values())
        return f" Factors of over {_MOST_LEVELS} levels were not tried level by level." * is_any

    def varying(self, level: Level) -> Iterator[Regressor]:
        """The predictors that vary within the groups."""
        for own in self.variables:
            values = (own.values - own.values.mean()) / (own.values.std() or 1.0)
            within = values - level.means(values)
            if within.std() > _CONSTANT and own.sources.isdisjoint(level.columns):
                yield own

    @cached_property
    def schedule(self) -> VisitRows | None:
        """The visits of `repeated`, or a number whose values the smallest groups take once each."""
        if self.rows.visits is not None:
            return self.rows.visits
        level = self.rows.levels[0]
        most = min(np.bincount(level.codes).max(), _MOST_VISITS)
        for own in self.varying(level):
            if not own.levels and len(np.unique(own.values[self.pilot])) <= most:
                values, visits = np.unique(own.values, return_inverse=True)
                if len(values) <= most and pd.Index(level.codes * most + visits).is_unique:
                    time = min(own.sources, default=own.name)
                    return VisitRows(level.name, time, level.codes, visits)
        return None
