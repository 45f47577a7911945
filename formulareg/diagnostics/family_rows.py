"""The visible rows of a family's fit: their scores, and their places in the fitted distribution."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Mask
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import linear_predictor


class FamilyRows:
    """A row is lumped if its outcome has a chance and not a density: a count, or a range."""

    def __init__(self, fit: Estimate) -> None:
        assert fit.distribution is not None
        self.fit, self.distribution, self.family = fit, fit.distribution, fit.distribution.family
        self.matrix, self.sample = matrix, sample = fit.data.visible
        self.y: Floats = sample.used(sample.outcome)
        self.eta = linear_predictor(fit.coefficients.line, matrix, sample)
        self.parameters = self.distribution.named(self.distribution.linked(sample))
        self.is_lumped: Mask = np.broadcast_to(self.family.is_lumped(self.y), sample.count)
        self.is_censored = not self.family.is_discrete and bool(self.is_lumped.any())
        self.scores = scores = fit.scores.on(matrix, sample)
        assert scores.multipliers is not None and scores.curvatures is not None
        copies = scores.copies(matrix, slice(None))
        # These two are for one copy of a counted row.
        self.multipliers: Floats = scores.multipliers / copies
        self.curvatures: Floats = scores.curvatures / copies
        # Weights that neither count the rows nor divide a σ².
        self.has_free_weights = fit.data.has_precisions and not self.distribution.has_precisions

    @cached_property
    def working(self) -> Floats:
        """Least squares on these, weighted by the curvatures, is a Newton step."""
        return np.asarray(self.multipliers / np.sqrt(self.curvatures))

    @cached_property
    def dispersion(self) -> float:
        """The scores' variance over what the family implies."""
        return float(self.multipliers @ self.multipliers / self.curvatures.sum())

    @cached_property
    def score_residuals(self) -> Floats:
        """Pearson's for counts, and martingale residuals for times. They need no random draw."""
        if self.family.is_discrete:
            return self.working
        # A continuous outcome's curvature follows its own residual, so it cannot be the scale.
        scaled = self.multipliers * self.parameters.get(self.family.sigma or "", 1.0)
        if self.has_free_weights and self.sample.weights is not None:
            scaled = scaled / np.sqrt(self.sample.weights)
        return np.asarray(scaled / np.sqrt(np.average(scaled**2, weights=self._counts)))

    @property
    def _counts(self) -> Floats | None:
        return self.sample.weights if self.scores.counted else None

    @cached_property
    def first_derivatives(self) -> Floats:
        """Of each row's log-density: by eta, and then by each other parameter."""
        first = self.family.derivatives(self.y, self.eta, **self.parameters)[1]
        return np.array(np.broadcast_arrays(*first))

    @cached_property
    def tally(self) -> Mapping[str, Any]:
        return {name: float(np.sum(each)) for name, each in self.family.tally(self.y).items()}

    def chances(self, y: Floats) -> Floats:
        """Of other outcomes, under a discrete family."""
        return np.asarray(np.exp(self.family.logpdf(y, self.eta, **self.parameters)))

    @cached_property
    def is_binary(self) -> bool:
        """Whether the family gives every row just two possible outcomes."""
        if not (self.family.is_discrete and np.isin(self.y, (0, 1)).all()):
            return False
        return bool(np.allclose(self.chances(self.y) + self.chances(1 - self.y), 1, 0, 1e-9))

    @cached_property
    def obstacle(self) -> str:
        """Why the rows have no place in a distribution, if they have none."""
        if self.family.objection(self.tally):
            return "The family cannot give these outcomes, so the fit describes only their mean."
        if self.has_free_weights:
            return "With these weights, the family does not say how each outcome is distributed."
        try:
            self.tails  # noqa: B018
        except NotAvailableError:
            return "The family has no method logcdf, which this check needs. Add it to the class."
        return ""

    @cached_property
    def tails(self) -> tuple[Floats, Floats]:
        """The logs of the chances of a lower outcome, and of a higher one."""
        return self.family.tails(self.y, self.eta, **self.parameters)

    def normal_scores(self, share: float) -> Floats:
        """Quantile residuals with no draw: each tail gets this share of a row's own chance."""
        below, above = self.tails
        if self.is_lumped.any():
            own = self.family.logpdf(self.y, self.eta, **self.parameters) + np.log(share)
            own = np.where(self.is_lumped, own, -np.inf)
            below, above = np.logaddexp(below, own), np.logaddexp(above, own)
        scores = special.ndtri_exp(np.minimum(below, above).clip(-1e300, np.log(0.5)))
        return np.where(below < above, scores, -scores)

    @property
    def residuals(self) -> Floats:
        """Quantile residuals, or where there are none, score residuals."""
        return self.score_residuals if self.obstacle else self.fit.quantile_residuals
