"""An effect as a reader measures it: fitted values, their differences, and ratios."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.errors import FormulaRegError, NotAvailableError
from formulareg.estimate import Estimate
from formulareg.inference import effects, ratios
from formulareg.inference.differences import SCALES, Differences, Means
from formulareg.inference.effects import ALPHA, Effect
from formulareg.inference.linear import Linearised
from formulareg.inference.means import means_at
from formulareg.inference.nesting import nests
from formulareg.inference.outcome import outcome_of
from formulareg.inference.reference_grid import LinkedMeans, Settings, grid_of

# Limits on settings × rows: for the few settings of a stated figure, and for a whole plot.
_FEW_SETTINGS, _MOST_FOR_FEW, _MOST_FOR_MANY = 18, 20_000_000, 2_000_000
_COST_OF_INTEGRAL = 100  # of a mean that is not just the inverse link


@dataclass(frozen=True)
class Fitted:
    """The fitted outcome at an effect's settings. Through a link, it is what `means` gives."""

    fit: Estimate
    effect: Effect

    @classmethod
    def of(cls, fit: Estimate, name: str) -> "Fitted":
        return cls(fit, effects.effect(fit, name))

    @cached_property
    def _is_observed(self) -> bool:
        """A risk, or a ratio that differs from row to row, is averaged over the rows of the fit.

        They must be at hand, and not too many.
        """
        fit, effect, count = self.fit, self.effect, self.effect.rows[..., 0].size
        outcome, fits = outcome_of(fit), fit.each
        if fit.distribution is None or any(own.data.matrix is None for own in fits):
            return False
        cost = 1 if fit.distribution.family.is_plain else _COST_OF_INTEGRAL
        most = _MOST_FOR_FEW if count <= _FEW_SETTINGS else _MOST_FOR_MANY
        is_wanted = effect.over_rows if outcome.is_relative else outcome.kind == "risk"
        return bool(
            is_wanted
            and self._others
            and count * fit.data.rows * cost <= most
            and effects.can_move(fit, effect.name, effect.by)
        )

    @cached_property
    def _others(self) -> tuple[str, ...]:
        names, inputs = effects.predictors(self.fit), grid_of(self.fit.data).inputs
        if outcome_of(self.fit).exposure is None:
            names += [name for own in self.fit.spec.recipe.offsets for name in inputs[own.name]]
        return tuple(name for name in dict.fromkeys(names) if name not in self.effect.settings)

    @property
    def taken(self) -> Effect:
        """The effect, saying how its values treat the others. Through a link, they all matter."""
        if outcome_of(self.fit).is_linear:
            return self.effect
        return replace(self.effect, averaged=self._others, over_rows=self._is_observed)

    @cached_property
    def _means(self) -> Means:
        count = self.effect.rows[..., 0].size
        return _means(self.fit, self.effect.settings, count, self._is_observed)

    @cached_property
    def curves(self) -> Floats:
        """The fitted values and their confidence limits: 3 × groups × values."""
        if outcome_of(self.fit).is_linear:
            return _on_line(self.fit, self.effect.rows)
        return _through_link(self._means).reshape(3, *self.effect.rows.shape[:2])

    def differences(self, starts: Ints, ends: Ints) -> Floats:
        """For `Outcome.change`, with Tukey's limits and p: 4 × groups × pairs of values."""
        fit, effect, outcome = self.fit, self.effect, outcome_of(self.fit)
        steps = effect.rows[:, ends] - effect.rows[:, starts]
        if is_straight(fit, effect):
            found = effects.with_noise(fit, steps, family=effect.family)
        else:
            firsts = np.arange(len(effect.groups))[:, None] * len(effect.values)
            pairs = (firsts + ends).ravel(), (firsts + starts).ravel()
            scale = SCALES["ratio" if outcome.is_relative else "difference"]
            gaps = self._means.differences(*pairs, scale)
            found = effects.tested(fit, gaps, effect.family).reshape(4, *steps.shape[:2])
        return np.where(effects.is_nil(effect, steps), np.nan, found)


def is_straight(fit: Estimate, effect: Effect) -> bool:
    """Whether an effect's changes are differences of its rows times the coefficients."""
    outcome = outcome_of(fit)
    return outcome.is_linear or (outcome.is_relative and not effect.over_rows)


def _on_line(fit: Estimate, rows: Floats) -> Floats:
    return _unless_penalised(fit, effects.with_noise(fit, rows)[:3] + fit.coefficients.constant)


def _through_link(found: Means) -> Floats:
    values, _, _, limits = found.with_limits(ALPHA)
    return _unless_penalised(found.fit, np.vstack([values, limits]))


def _unless_penalised(fit: Estimate, limits: Floats) -> Floats:
    """A penalty's bias leaves confidence limits without meaning."""
    if fit.is_penalised:
        limits[1:] = np.nan
    return limits


def _means(fit: Estimate, settings: Settings, count: int, is_observed: bool) -> Means:
    """Counts become rates."""
    try:
        found = means_at(fit, settings, count, is_observed)
    except FormulaRegError as error:
        raise NotAvailableError(str(error)) from None
    if outcome_of(fit).exposure is None:
        return found
    logs = grid_of(fit.data).rows(settings, count, nests(fit))[1]
    levels = [part.levels(slice(None)) for part in found.parts]
    rates = [LinkedMeans(own._replace(values=own.values - logs), SCALES["ratio"]) for own in levels]
    return Means(fit, rates)


def overall(fit: Estimate) -> Floats:
    """The fitted value and its limits, with numbers at their means and levels counted equally."""
    if not outcome_of(fit).is_linear:
        return _through_link(_means(fit, {}, 1, False))[:, 0]
    return _on_line(fit, np.column_stack(grid_of(fit.data).rows({}, 1, nests(fit))))[:, 0]


def other_ratios(fit: Estimate, steps: Floats, family: int) -> Floats | None:
    """For differences of rows, `Outcome.other_ratio` and its limits, along a new first axis."""
    outcome = outcome_of(fit)
    if not outcome.other_ratio:
        return None
    logs = effects.with_noise(fit, steps, family=family)
    if outcome.is_relative:
        whitened = steps[..., :-1] @ fit.coefficients.shifted_root
        flat = whitened.reshape(-1, whitened.shape[-1])
        logs = _log_hazards(fit, logs[0].ravel(), flat, family).reshape(logs.shape)
    return np.exp(_unless_penalised(fit, logs[:3]))


def _log_hazards(fit: Estimate, logs: Floats, whitened: Floats, family: Ints | int) -> Floats:
    found = Linearised(*ratios.log_hazards(fit, logs, whitened), ~np.isnan(logs))
    return effects.tested(fit, Differences.of(fit, found), family)


def coefficient_ratios(fit: Estimate) -> dict[str, Floats]:
    """Each kind of ratio with its limits, as `adjusted_coefficients` has them. NaN if it is none.

    Without an intercept, some coefficients are levels and not differences, so none is given.
    """
    outcome = outcome_of(fit)
    if not (outcome.ratio and fit.spec.recipe.intercept):
        return {}
    logs = effects.adjusted_coefficients(fit)
    logs[:, 0] = np.nan
    found = {outcome.ratio: logs}
    if outcome.has_hazards:
        root, families = fit.coefficients.root, effects.families(fit)
        found[outcome.other_ratio] = _log_hazards(fit, logs[0], root, families)
    return {name: np.exp(_unless_penalised(fit, own[:3])) for name, own in found.items()}
