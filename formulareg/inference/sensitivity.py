"""Whether each coefficient's conclusion survives other errors, another loss, and a deletion."""

import warnings
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints, Mask
from formulareg.design.sample import Sample
from formulareg.errors import FormulaRegError, FormulaRegWarning
from formulareg.inference import linear
from formulareg.inference.covariance import cautious_se, covariance
from formulareg.inference.deletion import Deletions, Removal
from formulareg.inference.refit import refit
from formulareg.models.fitted import Fit
from formulareg.models.options import NeweyWest
from formulareg.models.preparing import prepare

# Limits on the work, so that no scenario takes more than some seconds.
MAX_ABSOLUTE_COLUMNS, MAX_ABSOLUTE_WORK = 300, 5e8  # rows × columns²
MAX_DELETION_VALUES, MAX_DELETION_WORK = 2e8, 5e10  # rows × columns; rows × dense columns²
MAX_CLUSTER_WORK = 2e9  # clusters × columns², where a cluster's leverage can reach 1
MAX_JACKKNIFE_CLUSTERS, MAX_JACKKNIFE_WORK = 5_000, 1e9  # clusters × columns³
MAX_REFITS, MAX_REFIT_WORK = 200, 1.5e8  # refits × rows × columns
# Where downdating ranks the units only roughly, the leading suspects are refitted, or all of a few.
_SUSPECTS, _FEW_UNITS = 3, 30


@dataclass
class _Scenario:
    """Figures for every column of the design. `note` says why some are NaN."""

    name: str
    estimates: Floats
    p: Floats
    note: str = ""

    @classmethod
    def of(cls, name: str, fit: Fit) -> "_Scenario":
        estimate, errors = fit.estimate, fit.covariance
        values = estimate.coefficients.copy()
        values[estimate.aliased] = np.nan
        t = linear.t_values(values, linear.errors_of(errors, estimate.natural_root))
        return cls(name, values, linear.two_sided_p(t, errors.df))

    @classmethod
    def blank(cls, name: str, fit: Fit, note: str = "") -> "_Scenario":
        estimates, p = np.full((2, len(fit.spec.names)), np.nan)
        return cls(name, estimates, p, note)

    def conclusions(self, alpha: float) -> Floats:
        """+1 or −1 for a significant estimate, 0 for any other, and NaN without a test."""
        return np.where(np.isnan(self.p), np.nan, np.sign(self.estimates) * (self.p < alpha))


def sensitivity(fit: Fit, alpha: float = 0.05) -> pd.DataFrame:
    """By coefficient: `estimate` and `p`, and both again under each scenario.

    Those are `robust_`, `absolute_` and `left_out_`, where `left_out` is the label of the row or
    cluster. `survives` is false if one of them changes the conclusion, and `changed_by` says which;
    it is false too if there is no p-value to begin with. `note` says what could not be tried.
    """
    linear.check_alpha(alpha)
    fit.require_no_penalty("sensitivity()")
    fit.problem.whole("sensitivity()")
    own = _Scenario.of("", fit)
    columns = np.flatnonzero(~np.isnan(own.p))
    columns = columns[columns >= fit.shown.start]
    with warnings.catch_warnings():  # they would speak of fits that the user never made
        warnings.simplefilter("ignore", FormulaRegWarning)
        robust, absolute = _robust(fit, own), _absolute(fit, own)
        deleted = _left_out(fit, columns)
    left_out, labels, lost = deleted.figures, deleted.labels, deleted.lost

    table = {"estimate": own.estimates, "p": own.p}
    for prefix, scenario in [("robust", robust), ("absolute", absolute), ("left_out", left_out)]:
        if scenario is left_out:
            table[prefix] = labels
        table |= {f"{prefix}_estimate": scenario.estimates, f"{prefix}_p": scenario.p}
    unit = (*fit.options.roles.cluster, "row")[0]
    before = own.conclusions(alpha)
    changes: list[list[str]] = [[] for _ in before]
    notes: list[list[str]] = [[] for _ in before]
    for scenario in (robust, absolute, left_out):
        after = scenario.conclusions(alpha)
        for i in columns:
            name = f"leaving out {unit} {labels[i]}" if scenario is left_out else scenario.name
            if scenario is left_out and lost[i]:
                changes[i].append(f"{name}, without which it cannot be estimated")
            elif np.isnan(after[i]):
                notes[i].append(scenario.note or f"{name} gives no p-value")
            elif after[i] != before[i]:
                changes[i].append(name + ", which reverses the sign" * bool(after[i] * before[i]))
    for i in np.flatnonzero(np.isnan(before)):
        notes[i].append("aliased" if np.isnan(own.estimates[i]) else "the fit gives no p-value")
    frame = pd.DataFrame(table, fit.spec.names).assign(
        survives=~np.isnan(before) & np.array([not found for found in changes]),
        changed_by=list(map("; ".join, changes)),
        note=list(map("; ".join, notes)),
    )
    frame["left_out"] = pd.Series(labels, frame.index, dtype=object)
    return frame.iloc[fit.shown].copy()


def _robust(fit: Fit, own: _Scenario) -> _Scenario:
    """The most cautious errors of the fit's own family. A fit that has them is its own scenario."""
    options, width = fit.options, len(fit.spec.names)
    if not options.is_least_squares or isinstance(options.se, NeweyWest):
        return own
    se = cautious_se(fit)
    if options.roles.cluster:
        se, clusters = "CR3", fit.covariance.df + 1
        is_large = clusters > MAX_JACKKNIFE_CLUSTERS or clusters * width**3 > MAX_JACKKNIFE_WORK
        if se != options.se and (is_large or len(options.roles.cluster) > 1):
            why = "a design this large" if is_large else "two cluster columns"
            return _Scenario.blank("", fit, f"CR3 errors were not tried with {why}")
    if se == options.se:
        return own
    try:
        errors = covariance(fit.problem, fit.solution, fit.estimate, se)
    except FormulaRegError:
        note = "CR3 errors need effects that cross the clusters to be in the formula, as C(...)"
        return _Scenario.blank("", fit, note)
    return _Scenario.of(f"robust errors ({se})", replace(fit, covariance=errors))


def _absolute(fit: Fit, own: _Scenario) -> _Scenario:
    name, options, width = "absolute loss", fit.options, len(fit.spec.names)
    if options.loss == "absolute":
        return own
    if fit.effects:
        return _Scenario.blank(name, fit, "absolute loss cannot be used with absorb=")
    if _has_two_values(fit.problem.whole("sensitivity()")[1]):
        return _Scenario.blank(name, fit, "absolute loss says nothing of a two-valued outcome")
    if width > MAX_ABSOLUTE_COLUMNS or fit.problem.nobs * width**2 > MAX_ABSOLUTE_WORK:
        return _Scenario.blank(name, fit, "absolute loss was not tried on a design this large")
    se = options.se if isinstance(options.se, NeweyWest) else "kernel"
    options = replace(
        options, loss="absolute", solver=None, se="CR1" if options.roles.cluster else se
    )
    try:
        return _Scenario.of(name, refit(replace(fit.problem, options=options)))
    except FormulaRegError as error:
        return _Scenario.blank(name, fit, f"absolute loss failed: {error}")


def _has_two_values(sample: Sample) -> bool:
    """Then every median is one of the two, whatever the means do."""
    y = sample.used(sample.y)
    return bool(((y == y.min()) | (y == y.max())).all())


def _is_too_large(fit: Fit) -> bool:
    matrix, sample = fit.problem.whole()
    rows, width = sample.count, len(fit.spec.names)
    clusters = [len(sample.grouping(name)[1].values) for name in fit.options.roles.cluster[:1]]
    return (
        rows * width > MAX_DELETION_VALUES
        or (not matrix.is_sparse and rows * width**2 > MAX_DELETION_WORK)
        or any(min(count, width) * width**2 > MAX_CLUSTER_WORK for count in clusters)
    )


@dataclass
class _LeftOut:
    """For each column of the design: the figures, its unit, and whether it depends on that unit."""

    figures: _Scenario
    labels: np.ndarray
    lost: Mask


def _left_out(fit: Fit, columns: Ints) -> _LeftOut:
    width = len(fit.spec.names)
    found = _LeftOut(_Scenario.blank("", fit), np.full(width, None), np.zeros(width, dtype=bool))
    figures = found.figures
    if not len(columns) or _is_too_large(fit):
        figures.note = "nothing was left out of a design this large"
        return found
    deletions, refits, count = Deletions(fit), _affordable_refits(fit), 1
    if not deletions.is_exact and deletions.count <= min(refits, _FEW_UNITS):
        count = deletions.count
    elif not deletions.is_exact and refits >= _FEW_UNITS:
        count = max(min(_SUSPECTS, refits // len(columns)), 1)
    suspects = deletions.suspects(columns, count)
    units, removal = suspects[:, 0].copy(), cache(deletions.removal)
    lost = np.zeros(len(columns), dtype=bool)
    for unit in set(units):
        lost[units == unit] = deletions.is_lost(removal(unit), columns[units == unit])
    pending = ~lost
    if deletions.has_errors and pending.any():
        kept, removals = columns[pending], list(map(removal, units[pending]))
        figures.estimates[kept], figures.p[kept] = deletions.without(kept, removals)
        pending[:] = False
    # A wild value such as 999999 also has a leverage of 1 to rounding, and only a refit can tell.
    if len(set(units[lost])) <= _SUSPECTS:
        pending |= lost

    wanted = list(dict.fromkeys(suspects[pending].T.ravel().tolist()))[:refits]
    done = {unit: _without(fit, deletions, removal(unit)) for unit in wanted}
    for i, column in zip(np.flatnonzero(pending), columns[pending]):
        if units[i] not in done:
            figures.note = f"leaving out needs refits here, and the limit at this size is {refits}"
            continue
        tried = [unit for unit in suspects[i][: 1 if lost[i] else None] if unit in done]
        moves = [done[unit].estimates[column] - fit.estimate.coefficients[column] for unit in tried]
        units[i] = tried[np.nan_to_num(np.abs(moves)).argmax()]
        chosen = done[units[i]]
        figures.estimates[column], figures.p[column] = chosen.estimates[column], chosen.p[column]
        lost[i] = np.isnan(chosen.estimates[column]) and (lost[i] or not chosen.note)
    found.lost[columns] = lost
    for column, label in zip(columns, deletions.labels(units)):
        found.labels[column] = label
    return found


def _affordable_refits(fit: Fit) -> int:
    width = len(fit.spec.names)
    work = fit.problem.nobs * width + width**3 / 20
    if not fit.options.is_least_squares:
        work *= 3 + width / 10
    return min(int(MAX_REFIT_WORK / work), MAX_REFITS)


def _without(fit: Fit, deletions: Deletions, removal: Removal) -> _Scenario:
    """A real refit, on the fit's columns. It has a note if it failed."""
    problem, found = fit.problem, _Scenario.blank("", fit)
    mask = np.zeros(problem.nobs, dtype=bool)
    mask[removal.rows] = True
    try:
        rest = refit(prepare(problem.dataset.without(mask, "excluded"), problem.options))
    except FormulaRegError as error:
        return replace(found, note=str(error))
    places, figures = pd.Index(rest.spec.names).get_indexer(fit.spec.names), _Scenario.of("", rest)
    kept = np.flatnonzero(places >= 0)
    if rest.solution.df < fit.solution.df:  # a name may now stand for another contrast
        kept = kept[~deletions.is_lost(removal, kept)]
    found.estimates[kept], found.p[kept] = figures.estimates[places[kept]], figures.p[places[kept]]
    return found
