"""Whether errors are related along the order of the rows: neighbours, and stacked blocks."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.design.timeline import Timeline
from formulareg.diagnostics.checks.residuals import Residuals
from formulareg.diagnostics.checks.stacking import block_length, stacked_pairs
from formulareg.diagnostics.checks.verdicts import (
    ALLOWED,
    CAUTION,
    FLAGGED,
    MAY_BE_CHANCE,
    OK,
    PROBLEM,
    SLIGHT,
    UNCLEAR,
    Check,
    grade,
    not_checked,
)
from formulareg.errors import counted
from formulareg.inference.covariance.kinds import FEW_PERIODS

LIMITS = (0.1, 0.3)
_MEASURE = "Durbin–Watson statistic (2 if neighbouring errors are unrelated)"
_PROBE_VALUES, _MOST_PROBES = 20_000, 16
_SEED = 1950  # not one that made-up data is likely to share
_UNSORTED = 0.05  # the share of steps against the trend below which rows look sorted
# Newey and West's errors run small in a series that is worth fewer independent rows than this.
_LONG_SERIES = 50
_GRAVITY = (OK, UNCLEAR, SLIGHT, ALLOWED, CAUTION, PROBLEM)
_GROUPS = "If several rows come from one person, firm or place, give that column as cluster=."
_MODELLED = "Or model the link, with (1 | group) in the formula or repeated=Repeated(unit, time)."
_LAGS = "add the previous outcome and predictors, as in lag(y) with panel=(None, time)"
Rows = slice | Ints


class _Pairs(NamedTuple):
    """Rows to multiply. In a series, Durbin and Watson also count half of each end's square."""

    first: Rows
    second: Rows
    is_series: bool

    def ends(self, values: Floats) -> Floats:
        """Of each row of `values`, the series' first and last."""
        both = [values[:, self.first][:, 0], values[:, self.second][:, -1]]
        return np.transpose(both) * self.is_series

    def products(self, values: Floats) -> Floats:
        products = values[:, self.first] * values[:, self.second]
        products[:, [0, -1]] += self.ends(values) ** 2 / 2
        return products


class _Link(NamedTuple):
    correlation: float
    p: float
    verdict: str
    is_across_clusters: bool = False


def independence(residuals: Residuals) -> Check:
    """A correlation counts against the fit only if its standard errors do not allow for it."""
    fit = residuals.fit
    if fit.data.matrix is None:
        return not_checked("The data came in chunks, and the rows' neighbours were not kept.")
    pairs = _in_time(residuals, 1)
    if len(residuals.weighted[pairs.first]) < 2:
        return not_checked("Too few rows follow another by one period.")
    length = None if fit.data.roles.time else block_length(residuals.sample)
    tried = 1 if length is None else 2
    check = _of_neighbours(residuals, pairs, _link(residuals, pairs, tried))
    if length is None or len((stacked := stacked_pairs(residuals.sample, length))[0]) < 2:
        return check
    link = _link(residuals, _Pairs(*stacked, is_series=False), tried)
    if _GRAVITY.index(link.verdict) <= _GRAVITY.index(check.verdict):
        return check
    finding = f"Rows that stand {length:,} apart have related errors{_described(link)}"
    if link.verdict in FLAGGED and link.correlation > 0:
        finding += " The table looks like repeated measurements, stacked in blocks."
    measure = f"correlation of errors {length:,} rows apart"
    remedies = {} if link.verdict in (SLIGHT, ALLOWED) else _for_groups(residuals)
    check = Check(link.correlation, measure, link.p, link.verdict, pairs=stacked)
    return check.saying(finding, **remedies)


def _in_time(residuals: Residuals, lag: int) -> _Pairs:
    """Each row with the same unit's row so many periods before, or else so many rows."""
    if not residuals.fit.data.roles.time:
        return _Pairs(slice(-lag), slice(lag, None), is_series=lag == 1)
    timeline = Timeline.of(residuals.sample, residuals.fit.data.roles)
    earlier, order = timeline.earlier(lag), np.argsort(timeline.keys)
    later = order[earlier[order] >= 0]
    return _Pairs(earlier[later], later, is_series=len(later) == residuals.count - 1)


def _for_groups(residuals: Residuals) -> dict[str, str]:
    """A mixed model takes only a Gaussian outcome, with no censoring or absorbed effects."""
    fit = residuals.fit
    is_gaussian = fit.distribution.family.is_normal if fit.distribution else fit.is_linear
    may_model = is_gaussian and not (fit.effects or fit.spec.recipe.form)
    return {"cluster": _GROUPS, "repeated": _MODELLED * may_model}


def _described(link: _Link) -> str:
    """The end of a sentence that says which rows have related errors."""
    endings = {
        UNCLEAR: MAY_BE_CHANCE,
        SLIGHT: ", but only weakly.",
        ALLOWED: ", which this fit's clustered standard errors allow for.",
    }
    harm = " even across clusters" * link.is_across_clusters
    harm += ", so the standard errors may be wrong."
    return f" (correlation {link.correlation:.2f}){endings.get(link.verdict, harm)}"


def _of_neighbours(residuals: Residuals, pairs: _Pairs, link: _Link) -> Check:
    errors, roles = residuals.centred, residuals.fit.data.roles
    lags, before, after = residuals.fit.covariance.lags, errors[pairs.first], errors[pairs.second]
    total = errors @ errors if pairs.is_series else (before @ before + after @ after) / 2
    check = Check(
        float((after - before) @ (after - before) / total), _MEASURE, link.p, link.verdict
    )
    rows = f"successive rows of one {roles.unit}" if roles.unit else "neighbouring rows"
    finding = f"{rows[0].upper()}{rows[1:]} have related errors"
    method = "Driscoll–Kraay" if roles.unit else "Newey–West"
    by_unit = f"Use errors clustered by the unit: cluster={roles.unit!r}." * bool(roles.unit)
    if roles.unit and lags is not None and (periods := residuals.places().max() + 1) < FEW_PERIODS:
        finding = f"{method} errors cannot be trusted with only {periods} periods."
        return check.saying(finding, CAUTION, cluster=by_unit)
    if not check.is_flagged:
        finding += _described(link)
        if link.verdict == OK:
            finding = f"There is no clear sign that {rows} have related errors."
        if link.verdict == ALLOWED or roles.unit:
            return check.saying(finding)
        finding += " Only the order of the rows was tested, not whether they come in groups."
        return check.saying(finding, cluster="" if roles.cluster else _GROUPS)

    size = min(abs(link.correlation), 0.99)
    # Far enough for a correlation that decays at this rate to fall to a quarter.
    needed = math.ceil(math.log(0.25) / math.log(size))
    is_long = (residuals.places().max() + 1) * (1 - size) / (1 + size) >= _LONG_SERIES
    if lags is not None:
        finding += f" (correlation {link.correlation:.2f})"
        if not is_long:
            finding += f", in a series too short for {method} standard errors to be trusted."
            remedy = by_unit or f"With the rows in time order, {_LAGS}."
            return check.saying(finding, CAUTION, time=remedy)
        if lags >= needed and not _outlasts(residuals, 2 * lags + 1):
            finding += f", which this fit's {method} standard errors allow for."
            return check.saying(finding, ALLOWED)
        finding += f", for longer than the {counted(lags, 'lag')} that this fit allows."
        more = 2 * (needed if lags < needed else 2 * lags + 1)
        return check.saying(finding, CAUTION, se=f"Raise NeweyWest's lags to {more}.")
    finding += _described(link)
    if by_unit and not roles.cluster:
        return check.saying(finding, cluster=by_unit)
    outcome = residuals.outcome.recorded
    steps = outcome[pairs.second] - outcome[pairs.first]
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if not roles.panel and min(rises, falls) <= _UNSORTED * (rises + falls):
        finding += " But the outcome rises or falls with the rows: mere sorting by it does no harm."
    in_time = f"For rows in time order, {f'use se=NeweyWest({2 * needed})' if is_long else _LAGS}."
    in_time = "" if roles.cluster or roles.absorb else in_time
    return check.saying(finding, time=in_time, **_for_groups(residuals))


def _outlasts(residuals: Residuals, lag: int) -> bool:
    """Whether rows this far apart are still related, as when a slow drift lies under the noise."""
    pairs = _in_time(residuals, lag)
    if len(residuals.weighted[pairs.first]) < 2:
        return False
    link = _link(residuals, pairs, 1)
    return link.verdict in FLAGGED and link.correlation > 0


def _link(residuals: Residuals, pairs: _Pairs, tried: int) -> _Link:
    """The correlation between the two rows of each pair. `tried` counts the kinds of pair."""
    errors = residuals.centred / np.linalg.norm(residuals.centred)
    expected, variance, scatter = _by_chance(residuals, pairs)
    before, excess = errors[pairs.first], pairs.products(errors[None])[0] - expected
    # Uneven scatter widens the sum of products, and the products themselves show by how much.
    # The correlation is taken out of them first, or a strong one would explain itself away.
    wobble = excess - excess.sum() / (before @ before or 1.0) * before**2
    widened = variance * max(float(wobble @ wobble) / (scatter or 1.0), 1.0)
    correlation, p = _correlation(excess, widened, residuals.count)
    p, textbook_p = min(p * tried, 1.0), _correlation(excess, variance, residuals.count)[1]
    verdict = grade(abs(correlation), LIMITS, p, textbook_p)
    clusters = residuals.clusters() if verdict in FLAGGED else []
    if not clusters:
        return _Link(correlation, p, verdict)
    apart = np.all([codes[pairs.first] != codes[pairs.second] for codes in clusters], axis=0)
    widened = max(wobble[apart] @ wobble[apart], widened * apart.mean())
    across, across_p = _correlation(excess[apart], widened, residuals.count)
    if grade(abs(across), LIMITS, across_p * tried) in FLAGGED:
        return _Link(correlation, p, verdict, is_across_clusters=True)
    return _Link(correlation, p, ALLOWED)


def _correlation(excess: Floats, variance: float, count: int) -> tuple[float, float]:
    """From some pairs' products, and the variance of their sum: a correlation and its p-value."""
    if not (len(excess) and variance > 1e-12 / count):
        return 0.0, 1.0
    # The sum lies between −1 and 1, so a beta distribution fits it better than a normal one.
    shape = max((1 / variance - 1) / 2, 0.5)
    p = 2 * special.betainc(shape, shape, max(1 - abs(excess.sum()), 0) / 2)
    return float(np.clip(excess.mean() * count, -1, 1)), float(p)


def _by_chance(residuals: Residuals, pairs: _Pairs) -> tuple[Floats, float, float]:
    """With sound errors: the products' means, their sum's variance, and their summed variances.

    Fitting alone correlates residuals, strongly so with a dummy for every few rows. Durbin and
    Watson's moments are traces of n × n matrices, which fits to seeded noise estimate.
    """
    probes, df = min(_PROBE_VALUES // residuals.count + 1, _MOST_PROBES), residuals.df
    noise = np.random.default_rng(_SEED).standard_normal((probes, residuals.count))
    left = residuals.unexplained(noise)
    explained = noise - left
    expected = -pairs.products(explained).sum(axis=0)
    # The number of parameters is known, and scaling to it takes most of the chance out.
    expected *= (residuals.count - df) / df / (np.vdot(explained, explained) or 1.0)
    expected[[0, -1]] += pairs.is_series / (2 * df)
    beside, halves = -expected.sum() * left, pairs.ends(left) / 2
    for side, (own, other) in enumerate([pairs[:2], pairs[1::-1]]):
        added = left[:, other] / 2
        added[:, -side] += halves[:, side]
        beside[:, own] += added
    variance = 2 * residuals.unexplained_squares(beside) / (probes * df * (df + 2))
    products = pairs.products(left) / np.einsum("ij,ij->i", left, left)[:, None]
    products -= expected
    return expected, float(variance), float(np.vdot(products, products)) / probes
