"""Whether neighbouring rows have related errors, by the Durbin–Watson statistic."""

import math

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.errors import counted
from formulareg.inference.checks.residuals import Residuals
from formulareg.inference.checks.verdicts import CAUTION, EVIDENCE, OK, Check, grade, not_checked
from formulareg.models.options import NeweyWest

LIMITS = (0.15, 0.3)
_MEASURE = "Durbin–Watson statistic (2 if neighbouring errors are unrelated)"
_PROBE_VALUES, _MOST_PROBES = 20_000, 16
_SEED = 1950  # not one that made-up data is likely to share
_UNSORTED = 0.05  # the share of steps against the trend below which rows look sorted
_REMEDY = (
    "For rows in time order use se=NeweyWest(lags); for rows in groups use cluster=. "
    "If the data is only sorted by the outcome, nothing is wrong."
)


def independence(residuals: Residuals) -> Check:
    """A correlation counts against the fit only if its standard errors do not allow for it."""
    fit, se = residuals.fit, residuals.fit.options.se
    if fit.problem.matrix is None:
        return not_checked("The data came in chunks, and the rows' neighbours were not kept.")
    order = np.argsort(residuals.places()) if fit.options.roles.time else slice(None)
    errors = residuals.weighted[order] / np.linalg.norm(residuals.weighted)
    statistic = float(np.sum(np.diff(errors) ** 2))
    expected, variance, scatter = _by_chance(residuals, order)
    excess = errors[1:] * errors[:-1] - expected
    # Uneven scatter widens the sum of products, and the products themselves show by how much.
    variance *= max(float(excess @ excess) / scatter, 1.0)
    correlation, p = _correlation(excess, variance, residuals.count)
    verdict = grade(abs(correlation), LIMITS, p < EVIDENCE)
    if verdict == OK:
        finding = "There is no clear sign that neighbouring rows have related errors."
        if p < EVIDENCE:
            finding = "Neighbouring rows have related errors, but too weakly to matter."
        return Check(statistic, _MEASURE, p, OK, finding)
    finding = f"Neighbouring rows have related errors (correlation {correlation:.2f})"
    if isinstance(se, NeweyWest):
        # Far enough for a correlation that decays at this rate to fall to a quarter.
        needed = math.ceil(math.log(0.25) / math.log(min(abs(correlation), 0.99)))
        if se.lags >= needed:
            finding += ", which this fit's Newey–West standard errors allow for."
            return Check(statistic, _MEASURE, p, OK, finding)
        finding += f", for longer than the {counted(se.lags, 'lag')} that this fit allows for."
        return Check(statistic, _MEASURE, p, CAUTION, finding, f"Use se=NeweyWest({2 * needed}).")
    if clusters := residuals.clusters():
        apart = np.all([np.diff(codes) != 0 for codes in clusters], axis=0)
        across, across_p = _correlation(
            excess[apart],
            max(excess[apart] @ excess[apart], variance * apart.mean()),
            residuals.count,
        )
        if grade(abs(across), LIMITS, across_p < EVIDENCE) == OK:
            finding += ", which this fit's clustered standard errors allow for."
            return Check(statistic, _MEASURE, p, OK, finding)
        finding += " even across clusters"
    finding += ", so the standard errors may be wrong"
    steps = np.diff(residuals.sample.used(residuals.sample.y)[order])
    if min(np.mean(steps > 0), np.mean(steps < 0)) < _UNSORTED:
        finding += (
            ", unless the rows were merely sorted by the outcome, which rises or falls with them"
        )
    return Check(statistic, _MEASURE, p, verdict, finding + ".", _REMEDY)


def _correlation(excess: Floats, variance: float, count: int) -> tuple[float, float]:
    """From some pairs' products, and the variance of their sum: a correlation and its p-value."""
    if not (len(excess) and variance):
        return 0.0, 1.0
    p = 2 * special.ndtr(-abs(excess.sum()) / math.sqrt(variance))
    return float(np.clip(excess.mean() * count, -1, 1)), float(p)


def _by_chance(residuals: Residuals, order: slice | Ints) -> tuple[Floats, float, float]:
    """With sound errors: the products' means, their sum's variance, and their summed variances.

    Fitting alone correlates residuals, strongly so with a dummy for every few rows. Durbin and
    Watson's moments are traces of n × n matrices, which fits to seeded noise estimate.
    """
    probes, df = min(_PROBE_VALUES // residuals.count + 1, _MOST_PROBES), residuals.df
    noise = np.random.default_rng(_SEED).standard_normal((probes, residuals.count))
    left = residuals.unexplained(noise)[:, order]
    explained = noise[:, order] - left
    expected = -np.einsum("ij,ij->j", explained[:, 1:], explained[:, :-1])
    # The number of parameters is known, and scaling to it takes most of the chance out.
    expected *= (residuals.count - df) / df / (np.vdot(explained, explained) or 1.0)
    beside = -expected.sum() * left
    beside[:, 1:] += left[:, :-1] / 2
    beside[:, :-1] += left[:, 1:] / 2
    noise[:, order] = beside
    variance = 2 * np.sum(residuals.unexplained(noise) ** 2) / (probes * df * (df + 2))
    products = left[:, 1:] * left[:, :-1] / np.einsum("ij,ij->i", left, left)[:, None] - expected
    return expected, float(variance), float(np.vdot(products, products)) / probes
