"""The uncertainty of a mixed fit's predictions, for known groups and for new ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.design.model_data import design_matrix
from formulareg.design.newdata import place_rows
from formulareg.design.sample import Sample
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import VARIANCE, linear_predictor
from formulareg.estimate.mixed import Mixed, Uncertain
from formulareg.inference import linear
from formulareg.numerics.model_df import ModelDf
from formulareg.numerics.residuals import Line


@dataclass(frozen=True)
class GroupPrediction:
    """What a mixed fit's predictions need of new rows, and their errors."""

    fit: Estimate
    mixed: Mixed
    population: bool  # whether every row is of the average group
    is_outcome: bool  # whether the interval is for a new outcome, and not for its mean

    @property
    def parts(self) -> list[str]:
        has_effects = self.is_outcome or not self.population
        return [
            n for n in self.fit.data.parts if (self.is_outcome if n == VARIANCE else has_effects)
        ]

    @property
    def levels(self) -> dict[str, np.ndarray]:
        """The columns that say which group or visit a row is of, with their levels in the fit."""
        found: dict[str, np.ndarray] = {}
        for own in () if self.population else self.mixed.groupings:
            found |= dict(zip(own.terms[0].columns, own.labels))
        time, visits = self.fit.data.roles.free_visits, self.mixed.visits
        if self.is_outcome and time and visits:
            found[time] = visits.labels
        return found

    def require_known_groups(self) -> None:
        """Refuse if a row of a known group could not be given an interval."""
        for own in () if self.population else self.mixed.groupings:
            if own.pulls is None:
                raise _needs_rows(own.name)

    def errors(self, sample: Sample) -> Callable[[slice, Any], tuple[Floats, Floats]]:
        """For a block of the sample: standard errors, and their degrees of freedom."""
        fit, parts = self.fit, self.fit.data.parts
        (model_df,) = fit.covariance.satterthwaite
        assert isinstance(model_df, ModelDf)
        groups = [
            (own, *own.on(parts, sample, self.population))
            for own in (self.mixed.groupings if self.is_outcome or not self.population else ())
        ]
        noise = residual_variances(fit, self.mixed, sample) if self.is_outcome else None
        growth = self.mixed.sigma2.slopes[:, None] / self.mixed.sigma2.value

        def measure(span: slice, block: Any) -> tuple[Floats, Floats]:
            whitened = block @ fit.coefficients.shifted_root
            added: Any = 0.0 if noise is None else noise.value[span]
            slopes: Any = 0.0 if noise is None else noise.slopes[:, span]
            for own, all_places, all_columns in groups:
                places, columns = all_places[span], all_columns[:, span]
                known = columns * (places >= 0)
                if known.any():
                    if own.pulls is None or own.conditional is None:
                        raise _needs_rows(own.name)
                    whitened -= np.einsum("pan,an->np", own.pulls.take(places, -1), known)
                    left = np.einsum("an,abn,bn->n", known, own.conditional.take(places, -1), known)
                    added, slopes = added + left, slopes + growth * left
                if self.is_outcome:
                    new = columns - known
                    added = added + np.sum(new * (own.covariance.value @ new), axis=0)
                    slopes = slopes + np.sum(new * (own.covariance.slopes @ new), axis=1)
            variances = linear.errors_of(fit.covariance, whitened) ** 2 + added
            slopes = slopes + model_df.slopes(whitened)
            totals = np.einsum("ij,ij->i", whitened, whitened) + added
            df = np.fmin(2 * totals**2 / np.sum(slopes**2, axis=0), fit.covariance.df)
            return np.sqrt(variances), df

        return measure


def residual_variances(fit: Estimate, mixed: Mixed, sample: Sample) -> Uncertain:
    """The variance of each row's own error."""
    typical = mixed.sigma2
    values = np.full(sample.count, float(typical.value))
    growth = np.repeat(typical.slopes[:, None] / typical.value, sample.count, axis=1)
    if (logs := mixed.log_variance) is not None:
        part, own = fit.data.parts[VARIANCE], sample.parts[VARIANCE]
        matrix = design_matrix(part.spec, own, part.raw_shift)
        values = np.exp(linear_predictor(Line(logs.value), matrix, own))
        growth = matrix.dense("variance=", logs.slopes.T).T
    if (time := fit.data.roles.free_visits) and (visits := mixed.visits):
        at = place_rows(time, sample, visits.labels)
        spreads = visits.covariance[at, at]
        values = values * spreads.value / typical.value
        growth = growth + spreads.slopes / spreads.value - typical.slopes[:, None] / typical.value
    if fit.data.has_precisions and sample.weights is not None:
        values = values / sample.weights
    return Uncertain(values, growth * values)


def _needs_rows(group: str) -> NotAvailableError:
    return NotAvailableError(
        f"an interval for a known group of {group} needs sums over that group's rows, and a saved "
        "model holds none. Use population=True, or fit it again on its data.",
        options=["population"],
    )
