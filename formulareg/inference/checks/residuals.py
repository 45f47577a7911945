"""A fit's residuals in the forms that the checks need, and what they are checked against."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.inference import influence
from formulareg.inference.newey_west import time_order
from formulareg.inference.projection import Projection
from formulareg.models.absorbed import effect_codes
from formulareg.models.fitted import Fit

FITTED = "the predicted value"
FEWEST_DF = 5
_PILOT_ROWS = 20_000


def spare_rows(fit: Fit) -> int:
    """The residual degrees of freedom of the visible rows under least squares."""
    problem = fit.problem
    absorbed = problem.absorption.rank - 1 if problem.absorption else 0
    return problem.visible[1].count - len(problem.summary.fit.target) - absorbed


def obstacle(fit: Fit) -> str:
    """Why the residuals cannot be checked, if they cannot."""
    if spare_rows(fit) < FEWEST_DF:
        return f"The check needs at least {FEWEST_DF} more rows than there are coefficients."
    if not (fit.solution.rss and fit.problem.summary.fit.rss):
        return "The model fits every row exactly, so there are no errors to examine."
    return ""


def pilot_rows(count: int) -> slice | Ints:
    """Enough rows to place cut points and rank suspects. A stride could follow a panel's period."""
    if count <= _PILOT_ROWS:
        return slice(None)
    return np.sort(np.random.default_rng(0).integers(count, size=_PILOT_ROWS))


class Residuals:
    """On the visible rows. In a sound model, `standard` has one variance throughout.

    It is zero where `free` is false: at rows that the fit is bound to pass through.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, self.df = fit, spare_rows(fit)
        projection = Projection(fit.problem)
        self.sample, self.count = projection.sample, projection.sample.count
        self.root_weights, self.unexplained = projection.root_weights, projection.unexplained
        self.is_squared = fit.options.loss == "squared"
        weighted = influence.weighted_residuals(fit)
        self.weighted = weighted / (np.abs(weighted).max() or 1.0)
        self.slack = self._slack()
        self.free = self.slack > 0
        self.standard = np.where(self.free, self.weighted / np.sqrt(self.slack), 0.0)

    def _slack(self) -> Floats:
        """One less the leverage: exact for least squares with at most one absorbed effect."""
        fit, slack = self.fit, np.ones(self.count)
        if fit.options.loss == "absolute":  # it passes through a row for each coefficient
            nearest = np.argpartition(np.abs(self.weighted), self.count - self.df)
            slack[nearest[: self.count - self.df]] = 0.0
        elif len(fit.effects) > 1:
            weights = self.root_weights**2
            for codes in effect_codes(fit.problem.dataset, self.sample):
                slack *= 1 - weights / np.bincount(codes, weights)[codes]
        elif self.is_squared:
            slack -= influence.leverages(fit)
        return slack

    @cached_property
    def fitted(self) -> Floats:
        """Centred and scaled, and rounded so that equal predictions tie."""
        fit = self.fit
        values = self.sample.used(self.sample.y) - fit.problem.y_shift - fit.residuals
        values -= values.mean()
        size = np.abs(values).max()
        if size <= 1e-9 * np.abs(fit.residuals).max():
            return np.zeros(self.count)
        return np.round(values / size, 9)

    def predictors(self) -> Iterator[tuple[str, Floats]]:
        """The numeric predictors. A basis, such as a spline, stands for its column."""
        sample, seen = self.sample, set()
        for name, column in sample.values.items():
            sources = self.fit.spec.recipe.factors[name].program.columns
            if column.values.ndim > 1 and len(sources) == 1:
                name, column = sources[0], sample.chunk.columns[sources[0]]
            if column.levels is None and column.values.ndim == 1 and name not in seen:
                seen.add(name)
                values = sample.used(column.values)
                if column.missing is None or not np.isnan(values).any():
                    yield name, values

    def clusters(self) -> list[Ints]:
        """The rows' codes, for each cluster column."""
        return [self.sample.grouping(name)[0] for name in self.fit.options.roles.cluster]

    def places(self) -> Ints:
        """Each row's place in time: as it stands in the data, unless NeweyWest names a column."""
        places, time = np.arange(self.count), self.fit.options.roles.time
        if time is not None:
            places[time_order(time, self.sample)] = places.copy()
        return places


def rescaling_advice(fit: Fit) -> str:
    """The change of the outcome's scale that is open to this fit, to end a remedy with."""
    column = fit.spec.recipe.response.program.column
    if column is not None:
        variable = fit.problem.glimpse[column]
        if variable.kind == "boolean" or variable.is_indicator:
            return "use logistic regression, from another package, for a 0/1 outcome"
        if variable.moments and variable.moments[0].low > 0:
            return "model log() of the outcome"
    return "model the outcome on another scale"
