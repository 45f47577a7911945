"""An effect as a reader measures it: fitted values, their differences, and ratios."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.data.frames import Chunk
from formulareg.errors import FormulaRegError, NotAvailableError
from formulareg.estimate import Estimate
from formulareg.inference import coefficients, curves, ratios, variables
from formulareg.inference.curves import ALPHA, Curve
from formulareg.inference.differences import SCALES, Differences, Means
from formulareg.inference.linear import Linearised
from formulareg.inference.means import means_at
from formulareg.inference.nesting import nests
from formulareg.inference.outcome import outcome_of
from formulareg.inference.reference_grid import LinkedMeans, grid_of, of_rows

# Limits on settings × rows: for the few settings of a stated figure, and for a whole plot.
_FEW_SETTINGS, _MOST_FOR_FEW, _MOST_FOR_MANY = 18, 20_000_000, 2_000_000
_COST_OF_INTEGRAL = 100  # of a mean that is not just the inverse link


@dataclass(frozen=True)
class Fitted:
    """The fitted outcome at a curve's settings. Through a link, it is what `means` gives."""

    fit: Estimate
    curve: Curve

    @cached_property
    def _is_observed(self) -> bool:
        """A risk, or a ratio that differs from row to row, is averaged over the rows of the fit.

        They must be at hand, and not too many.
        """
        fit, curve, count = self.fit, self.curve, self.curve.settings.length
        outcome, fits = outcome_of(fit), fit.each
        if fit.distribution is None or any(own.data.matrix is None for own in fits):
            return False
        cost = 1 if fit.distribution.family.is_plain else _COST_OF_INTEGRAL
        most = _MOST_FOR_FEW if count <= _FEW_SETTINGS else _MOST_FOR_MANY
        is_wanted = curve.over_rows if outcome.is_relative else outcome.kind == "risk"
        return bool(
            is_wanted
            and self._others
            and count * fit.data.rows * cost <= most
            and variables.can_move(fit, curve.name, curve.by)
        )

    @cached_property
    def _others(self) -> tuple[str, ...]:
        names, inputs = variables.predictors(self.fit), grid_of(self.fit.data).inputs
        if outcome_of(self.fit).exposure is None:
            names += [name for own in self.fit.spec.recipe.offsets for name in inputs[own.name]]
        return tuple(
            name for name in dict.fromkeys(names) if name not in self.curve.settings.columns
        )

    @property
    def taken(self) -> Curve:
        """The curve, saying how its values treat the others. Through a link, they all matter."""
        if outcome_of(self.fit).is_linear:
            return self.curve
        return replace(self.curve, averaged=self._others, over_rows=self._is_observed)

    @cached_property
    def _means(self) -> Means:
        return _means(self.fit, self.curve.settings, self._is_observed)

    @cached_property
    def limits(self) -> Floats:
        """The fitted values and their confidence limits: 3 × groups × values."""
        if outcome_of(self.fit).is_linear:
            return _on_line(self.fit, self.curve.rows)
        return _through_link(self._means).reshape(3, *self.curve.rows.shape[:2])

    def differences(self, starts: Ints, ends: Ints) -> Floats:
        """For `Outcome.change`, with Tukey's limits and p: 4 × groups × pairs of values."""
        fit, curve, outcome = self.fit, self.curve, outcome_of(self.fit)
        steps = curve.rows[:, ends] - curve.rows[:, starts]
        if is_straight(fit, curve):
            found = curves.with_noise(fit, steps, curve.family)
        else:
            firsts = np.arange(len(curve.groups))[:, None] * len(curve.values)
            pairs = (firsts + ends).ravel(), (firsts + starts).ravel()
            scale = SCALES["ratio" if outcome.is_relative else "difference"]
            gaps = self._means.differences(*pairs, scale)
            found = curves.tested(fit, gaps, curve.family).reshape(4, *steps.shape[:2])
        return np.where(curves.is_nil(curve, steps), np.nan, found)


def is_straight(fit: Estimate, curve: Curve) -> bool:
    """Whether a curve's changes are differences of its rows times the coefficients."""
    outcome = outcome_of(fit)
    return outcome.is_linear or (outcome.is_relative and not curve.over_rows)


def _on_line(fit: Estimate, rows: Floats) -> Floats:
    return _unless_penalised(fit, curves.with_noise(fit, rows)[:3] + fit.coefficients.constant)


def _through_link(found: Means) -> Floats:
    return _unless_penalised(found.fit, found.with_limits(ALPHA)[[0, 2, 3]])


def _unless_penalised(fit: Estimate, limits: Floats) -> Floats:
    """A penalty's bias leaves confidence limits without meaning."""
    if fit.is_penalised:
        limits[1:] = np.nan
    return limits


def _means(fit: Estimate, settings: Chunk, is_observed: bool) -> Means:
    """Counts become rates."""
    try:
        found = means_at(fit, settings, is_observed)
    except FormulaRegError as error:
        raise NotAvailableError(str(error)) from None
    if outcome_of(fit).exposure is None:
        return found
    logs = grid_of(fit.data).rows(settings, nests(fit))[:, -1]
    levels = [part.levels() for part in found.parts]
    rates = [LinkedMeans(own._replace(values=own.values - logs), SCALES["ratio"]) for own in levels]
    return Means(fit, rates)


def overall(fit: Estimate) -> Floats:
    """The fitted value and its limits, with numbers at their means and levels counted equally."""
    if not outcome_of(fit).is_linear:
        return _through_link(_means(fit, Chunk({}, 1), False))[:, 0]
    return _on_line(fit, grid_of(fit.data).rows(Chunk({}, 1), nests(fit)))[:, 0]


def other_ratios(fit: Estimate, steps: Floats, family: int) -> Floats | None:
    """For differences of rows, `Outcome.other_ratio` and its limits, along a new first axis."""
    outcome = outcome_of(fit)
    if not outcome.other_ratio:
        return None
    logs = of_rows(fit, steps.reshape(-1, steps.shape[-1]))
    logs = ratios.log_hazards(fit, logs) if outcome.is_relative else logs
    return _ratios(fit, logs, family).reshape(3, *steps.shape[:-1])


def _ratios(fit: Estimate, logs: Linearised, family: Ints | int) -> Floats:
    return np.exp(_unless_penalised(fit, curves.tested(fit, Differences.of(fit, logs), family)[:3]))


def coefficient_ratios(fit: Estimate) -> dict[str, Floats]:
    """Each kind of ratio with its limits, as `adjusted_coefficients` has them. NaN if it is none.

    Without an intercept, some coefficients are levels and not differences, so none is given.
    """
    outcome = outcome_of(fit)
    if not (outcome.ratio and fit.spec.recipe.intercept):
        return {}
    logs = coefficients.linearised(fit)
    logs.is_known[0] = False
    found = {outcome.ratio: logs}
    if outcome.has_hazards:
        found[outcome.other_ratio] = ratios.log_hazards(fit, logs)
    return {name: _ratios(fit, own, curves.families(fit)) for name, own in found.items()}
