"""A fit's residuals in the forms that the checks need, and what they are checked against."""

import copy
import math
from collections.abc import Iterator

import numpy as np

from formulareg.arrays import Floats, Ints, norm
from formulareg.design.absorbed import effect_codes
from formulareg.design.timeline import Timeline
from formulareg.diagnostics import influence
from formulareg.diagnostics.family_rows import FamilyRows
from formulareg.diagnostics.outcome_values import OutcomeValues
from formulareg.estimate import Estimate
from formulareg.inference.projection import Projection

FITTED = "the predicted value"
FEWEST_DF = 5
_PILOT_ROWS = 20_000


def spare_rows(fit: Estimate) -> int:
    """The residual degrees of freedom of the visible rows under least squares."""
    data = fit.data
    absorbed = data.absorption.rank - 1 if data.absorption else 0
    return data.visible[1].count - len(data.qr.factor) - absorbed


def obstacle(fit: Estimate) -> str:
    """Why the residuals cannot be checked, if they cannot."""
    if fit.data.roles.groups and fit.data.matrix is None:
        return "The data came in chunks, and a sample of rows breaks the groups up."
    if spare_rows(fit) < FEWEST_DF:
        return f"The check needs at least {FEWEST_DF} more rows than there are coefficients."
    if fit.is_exact or not fit.data.qr.rss:
        return "The model fits every row exactly, so there are no errors to examine."
    return ""


def _pilot_rows(count: int) -> slice | Ints:
    """Enough rows to place cut points and rank suspects. A stride could follow a panel's period."""
    if count <= _PILOT_ROWS:
        return slice(None)
    is_drawn = np.zeros(count, bool)
    is_drawn[np.random.default_rng(0).integers(count, size=_PILOT_ROWS)] = True
    return np.flatnonzero(is_drawn)


def _rescaled(fitted: Floats, noise: float) -> Floats:
    """About zero, and rounded, so that equal predictions tie."""
    fitted = fitted - fitted.mean()
    size = np.abs(fitted).max()
    return np.zeros(len(fitted)) if size <= 1e-9 * noise else np.round(fitted / size, 9)


class Residuals:
    """On the visible rows. In a sound model, `standard` has one variance throughout.

    It is zero where `free` is false: at rows that the fit is bound to pass through.
    """

    def __init__(self, fit: Estimate) -> None:
        self._open(fit, Projection(fit.data))
        weighted = influence.weighted_residuals(fit)
        self.slack = self._slack(weighted)
        self.free = self.slack > 0
        response = self.sample.used(self.sample.y) - fit.data.y_shift
        self._hold(response, fit.residuals, weighted)

    def _open(self, fit: Estimate, projection: Projection) -> None:
        self.fit, self.df = fit, spare_rows(fit)
        self.curve_df = self.df  # of what `unexplained` gives
        self.sample, self.count = projection.sample, projection.sample.count
        self.root_weights, self.unexplained = projection.root_weights, projection.unexplained
        self.coordinates, self.pilot = projection.coordinates, _pilot_rows(self.count)
        self.is_squared, self.outcome = fit.squares is not None, OutcomeValues(fit)
        self.worth: float = self.count  # how many rows' worth of information these are
        # The rows of an absorbed level share their evidence: a pair's residuals mirror each other.
        self.share = self.df / self.count if fit.effects else 1.0

    def _hold(self, response: Floats, errors: Floats, weighted: Floats) -> None:
        self.weighted = weighted / (np.abs(weighted).max() or 1.0)
        self.standard = np.where(self.free, self.weighted / np.sqrt(self.slack), 0.0)
        self.fitted = _rescaled(response - errors, np.abs(errors).max())

    @property
    def centred(self) -> Floats:
        """Most residuals from a percentile have one sign, which would pass for a correlation."""
        if self.fit.off_median is None:
            return self.weighted
        return np.asarray(self.unexplained(self.weighted[None])[0])

    def unexplained_squares(self, columns: Floats) -> float:
        """The sum of squares of `unexplained`. Without absorbed effects it takes half the work."""
        if self.fit.effects:
            return float(np.sum(self.unexplained(columns) ** 2))
        return float(np.vdot(columns, columns) - np.sum(self.coordinates(columns) ** 2))

    def misfit(self) -> Floats:
        """What a further column would be fitted to."""
        if self.is_squared:
            return self.weighted
        if quantile := self.fit.off_median:  # the mean may curve, if the share beyond is even
            return np.asarray(np.sign(self.weighted) + 2 * quantile - 1) * self.free
        # Another loss ignores wild rows, and so must its check.
        limit = 4 * np.median(np.abs(self.weighted[self.free])) or 1.0
        return np.clip(self.weighted, -limit, limit)

    def length(self, misfit: Floats) -> float:
        """The root of the sum of squares that a curve could explain a share of."""
        return float(np.linalg.norm(misfit))

    def pulls(self) -> Floats:
        """Cook's distances."""
        pulls = self.standard**2 * (1 - self.slack) / self.slack.clip(1e-300)
        scale = self.weighted @ self.weighted / self.df * self.fit.coefficient_count
        return np.asarray(pulls / (scale or 1.0))

    def of_log(self) -> "Residuals | None":
        """Those of the same model for the outcome's log, if that is open to this fit."""
        column = self.outcome.response.program.column
        if column is None or self.sample.offset is not None or self.fit.squares is None:
            return None
        moments = self.fit.data.glimpse[column].moments  # of all the rows, even in a stream
        if self.outcome.is_binary or not (moments and moments[0].low > 0):
            return None
        response = np.log(self.outcome.values)
        weighted = self.unexplained((response * self.root_weights)[None])[0]
        logged = copy.copy(self)
        logged._hold(response, weighted / self.root_weights, weighted)
        return logged

    def _slack(self, weighted: Floats) -> Floats:
        """One less the leverage: exact for least squares with at most one absorbed effect."""
        fit, slack = self.fit, np.ones(self.count)
        if fit.quantile is not None:  # it passes through a row for each coefficient
            nearest = np.argpartition(np.abs(weighted), self.count - self.df)
            slack[nearest[: self.count - self.df]] = 0.0
        elif len(fit.effects) > 1:
            weights = self.root_weights**2
            for codes in effect_codes(fit.data.dataset, self.sample):
                slack *= 1 - weights / np.bincount(codes, weights)[codes]
        elif self.is_squared:
            slack -= influence.leverages(fit)
        return slack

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
        return [self.sample.grouping(name)[0] for name in self.fit.data.roles.cluster]

    def places(self) -> Ints:
        """Each row's place in time: as it stands in the data, unless a column gives the time."""
        roles = self.fit.data.roles
        if roles.time is None:
            return np.arange(self.count)
        return np.unique(Timeline.of(self.sample, roles).periods, return_inverse=True)[1]

    def independent_sums(self, scores: Floats) -> Floats:
        """k × n, summed within the widest clusters, or runs of periods that outlast the lags."""
        codes = min(self.clusters(), key=np.max, default=None)
        if (lags := self.fit.covariance.lags) is not None:
            codes = self.places() // (2 * lags + 1)
        return scores if codes is None else np.array([np.bincount(codes, row) for row in scores])


class FamilyResiduals(Residuals):
    """`standard` holds quantile residuals, and `weighted` score residuals.

    The latter need no random draw, and have a mean of zero even if only the fitted mean is right.
    """

    def __init__(self, fit: Estimate) -> None:
        self.rows = rows = FamilyRows(fit)
        # Only its curvature shows how much less a censored row says.
        weights = rows.curvatures if rows.is_censored else rows.score_variances
        self._open(fit, Projection(fit.data, weights))
        self.worth = min(self.count, max(2 * rows.family.scarcest(rows.tally, self.count)[0], 1))
        self.slack = 1 - influence.leverages(fit)
        self.free = self.slack > 0
        self.weighted = rows.score_residuals
        self.standard = np.where(self.free, rows.residuals, 0.0)
        self.fitted = _rescaled(rows.matrix.times(fit.coefficients.line.coefficients), 0.0)
        self.fitted *= len(fit.spec.names) > fit.spec.recipe.intercept

    def misfit(self) -> Floats:
        return np.asarray(self.rows.multipliers / self.root_weights)

    def length(self, misfit: Floats) -> float:
        """A small curvature can make one row's misfit huge, so the scores give the scale."""
        return math.sqrt(self.count) * norm(self.rows.multipliers) / norm(self.root_weights)

    def pulls(self) -> Floats:
        """In robust standard errors, if the fit has those and they are larger."""
        scale = max(self.rows.dispersion, 1.0) if self.fit.covariance.is_robust else 1.0
        return np.nan_to_num(influence.cooks_distances(self.rows) / scale)
