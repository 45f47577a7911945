"""For each target, the row or cluster whose absence most threatens its conclusion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints
from formulareg.diagnostics.conclusions import Conclusion, Targets, conclusions
from formulareg.diagnostics.deletion import Deletions, Forecast, GroupDeletions
from formulareg.diagnostics.mixed_rows import has_groups, mixed_rows
from formulareg.diagnostics.naming import Label
from formulareg.diagnostics.refit import by_rows
from formulareg.errors import ConvergenceError, FormulaRegError
from formulareg.estimate import Estimate
from formulareg.inference.adjustment import tukey

# Limits on the work, so that the search takes no more than some seconds.
MAX_DELETION_VALUES, MAX_DELETION_WORK = 2e8, 5e10  # rows × columns; rows × dense columns²
MAX_REFITS, MAX_REFIT_WORK = 400, 6e8  # refits × rows × columns
# All of a few units are refitted. Among more, only suspects are: several, if it is a near thing.
FEW_UNITS, _SUSPECTS = 60, 10
_NEAR = 0.3  # of the critical t
# In standard errors. One step understates a family's larger moves, and separation has no end.
_CURVED_MOVE = 0.3
_FAMILY_WIDTH = 10  # a row's density and its derivatives cost as much as this many columns
_LEAST_MIXED_WORK = 3e6  # even a small mixed fit takes some milliseconds
_WEIGHTY = 0.05  # a share of the estimate, which bears on its degrees of freedom too


@dataclass(frozen=True)
class Threat:
    """The worst deletion. `is_settled` is false if a suspect could not be tried."""

    after: Conclusion = field(default_factory=Conclusion)
    label: Any = None
    phrase: str = ""
    change: str | None = None
    is_settled: bool = False
    note: str = ""
    closeness: float = -math.inf


def threats(
    fit: Estimate,
    targets: Targets,
    own: list[Conclusion],
    columns: Ints,
    alpha: float,
    label: Label | None,
) -> dict[int, Threat]:
    """Over the rows, or over the levels of each cluster column or grouping factor."""
    matrix, sample = fit.data.whole()
    values = sample.count * len(own)
    work = values * (1 if matrix.is_sparse else len(own))
    if values > MAX_DELETION_VALUES or work > MAX_DELETION_WORK:
        return dict.fromkeys(columns, Threat(note="nothing was left out of a design this large"))
    if not len(columns):
        return {}
    kinds = _deletions(fit, targets)
    budget = _affordable_refits(fit) // len(kinds)
    found = [_Search(fit, each, targets, own, alpha, label).run(columns, budget) for each in kinds]
    return {column: max((each[column] for each in found), key=_severity) for column in columns}


def _deletions(fit: Estimate, targets: Targets) -> Sequence[Deletions]:
    if has_groups(fit):
        # Without one of two groups there is no variance between them to fit.
        levels = mixed_rows(fit).levels
        levels = [level for level in levels if level.count > 2] or levels
        return [GroupDeletions(fit, level, targets) for level in levels]
    ranked = by_rows(fit, "sensitivity()")
    return [Deletions(ranked, name, targets) for name in fit.data.roles.cluster or (None,)]


def _severity(threat: Threat) -> tuple[bool, bool, float]:
    return threat.change is not None, not threat.is_settled, threat.closeness


def _affordable_refits(fit: Estimate) -> int:
    width = len(fit.spec.names)
    work = fit.data.nobs * width + width**3 / 20
    if fit.mixed is not None:
        levels = mixed_rows(fit).random
        crossed = sum(own.count for inner, own in pairwise(levels) if own.holders(inner) is None)
        is_combined = fit.mixed.groupings and (fit.mixed.visits or fit.mixed.log_variance)
        work = (work + fit.data.nobs * _FAMILY_WIDTH) * (3 + width / 10) + crossed**3 / 30
        work = (work + _LEAST_MIXED_WORK) * (1 + fit.mixed.count / (1 if is_combined else 30))
    elif fit.distribution is not None:
        work += fit.data.nobs * _FAMILY_WIDTH
        work *= (3 + width / 10) * (1 + len(fit.distribution.parameters))
    elif not fit.is_linear:
        work *= 3 + width / 10
    elif fit.covariance.is_robust or fit.effects:
        work *= 3
    return min(int(MAX_REFIT_WORK / work), MAX_REFITS)


class _Search:
    def __init__(
        self,
        fit: Estimate,
        deletions: Deletions,
        targets: Targets,
        own: list[Conclusion],
        alpha: float,
        label: Label | None,
    ) -> None:
        self.fit, self.targets, self.own, self.alpha = fit, targets, own, alpha
        self.deletions, self.phrase = deletions, partial(deletions.phrase, label=label)
        self.refits: dict[int, Sequence[Conclusion | None]] = {}

    def run(self, columns: Ints, budget: int) -> dict[int, Threat]:
        deletions = self.deletions
        known: dict[int, dict[int, Conclusion]] = {column: {} for column in columns}
        suspects: dict[int, Sequence[int]] = dict.fromkeys(columns, range(deletions.count))
        if deletions.is_exact or deletions.count > min(budget, FEW_UNITS):
            for column, forecast in zip(columns, deletions.forecasts(columns, self.own)):
                suspects[column] = self._suspects(column, forecast)
                known[column] = self._forecast_exactly(column, forecast, suspects[column])
        # Every coefficient's first suspect comes before any one's second.
        wanted = sorted(
            (place, unit)
            for column, units in suspects.items()
            for place, unit in enumerate(units)
            if unit not in known[column]
        )
        for unit in list(dict.fromkeys(unit for _, unit in wanted))[:budget]:
            self.refits[unit] = self._without(unit)
        return {c: self._worst(c, suspects[c], known[c], budget) for c in columns}

    def _suspects(self, column: int, forecast: Forecast) -> list[int]:
        """Those that bring t nearest to the other conclusion, and those that have no forecast."""
        own, t = self.own[column], forecast.estimates / forecast.errors
        direction = own.direction(self.alpha)
        closeness = -direction * t if direction else np.abs(t)
        is_blind = np.isnan(closeness)
        closeness[is_blind] = -np.inf
        units = [*np.flatnonzero(is_blind)[:_SUSPECTS], closeness.argmax()]
        moves = np.abs(forecast.estimates - own.estimate) / np.fmin(own.se, forecast.errors)
        moves[is_blind] = 0.0
        units += [moves.argmax()] * bool(moves.max() > 1)
        if not self.deletions.is_exact:
            critical = tukey(np.ones(1), np.array([own.df]), own.family, self.alpha)[1, 0]
            edge = -(1 + _NEAR) * critical if direction else (1 - _NEAR) * critical
            if self.fit.distribution is not None or self.fit.mixed is not None:
                # These fits' errors follow their estimates, so any move may decide a near thing.
                units += _leaders(moves, 0.0 if closeness.max() > edge else _CURVED_MOVE)
            units += _leaders(closeness, edge) + _leaders(forecast.shares, _WEIGHTY)
        return list(dict.fromkeys(map(int, units)))

    def _forecast_exactly(
        self, column: int, forecast: Forecast, units: Sequence[int]
    ) -> dict[int, Conclusion]:
        df = self.fit.df_resid - 1
        if not self.deletions.is_exact or df < 1:
            return {}
        family = self.own[column].family
        return {
            unit: Conclusion(forecast.estimates[unit], forecast.errors[unit], df, family)
            for unit in units
            if forecast.errors[unit] > 0 and forecast.shares[unit] > 1e-12
        }

    def _without(self, unit: int) -> Sequence[Conclusion | None]:
        """A real refit. If it fails, a coefficient that can still be estimated gets None."""
        fit, data = self.fit, self.fit.data
        try:
            dataset = data.dataset.without(self.deletions.rows(unit), "excluded")
            rest = fit.require_refits("sensitivity()").refit(dataset)
        except FormulaRegError as error:
            if isinstance(error, ConvergenceError) and fit.distribution is not None:
                return [Conclusion()] * len(self.own)  # the rest have no finite maximum
            return [Conclusion() if is_lost else None for is_lost in self.deletions.is_lost(unit)]
        places = pd.Index(rest.spec.names).get_indexer(fit.spec.names)
        count = len(rest.spec.names)
        found = [*conclusions(rest, self.targets.moved(places, count)), Conclusion()]
        places = np.append(places, count + np.arange(len(self.targets.rows)))
        if rest.rank < fit.rank:  # a name may now stand for another contrast
            places[self.deletions.is_lost(unit)] = -1
        return [found[place] for place in places]

    def _worst(
        self, column: int, suspects: Sequence[int], known: dict[int, Conclusion], budget: int
    ) -> Threat:
        own, deletions = self.own[column], self.deletions
        tried = {unit: after for unit, found in self.refits.items() if (after := found[column])}
        tried |= known
        note = ""
        if missed := [unit for unit in suspects if unit not in tried]:
            note = f"leaving out needs refits here, and the limit at this size is {budget}"
            if missed[0] in self.refits:
                note = f"the fit fails without {self.phrase(missed[0])}"
        elif not deletions.is_exact and len(tried) < deletions.count:
            note = (
                f"of {deletions.count:,} {deletions.kind}, those "
                "that a first-order forecast ranks as most threatening were left out"
            )
        if not tried:
            return Threat(note=note)

        changes = {unit: own.change(tried[unit], self.alpha) for unit in sorted(tried)}
        closeness = {unit: own.closeness(tried[unit], self.alpha) for unit in changes}
        unit = max(changes, key=lambda unit: (changes[unit] is not None, closeness[unit]))
        label, phrase = deletions.label(unit), self.phrase(unit)
        if math.isnan(tried[unit].p) and changes[unit] is None:
            missed, note = [unit], f"leaving out {phrase} gives no p-value"
        return Threat(tried[unit], label, phrase, changes[unit], not missed, note, closeness[unit])


def _leaders(values: Floats, least: float) -> list[int]:
    """The places of the few largest values over `least`, in order."""
    places = np.flatnonzero(values > least)
    return list(places[np.argsort(-values[places], kind="stable")[:_SUSPECTS]].tolist())
