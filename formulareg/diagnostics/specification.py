"""The named tests of a linear model: Breusch–Pagan, White, Breusch–Godfrey and RESET."""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from scipy import linalg

from formulareg.arrays import Floats, norm, row_norms
from formulareg.design.model_data import design_matrix
from formulareg.design.timeline import Timeline
from formulareg.diagnostics.checks.residuals import Residuals, obstacle
from formulareg.diagnostics.refit import by_observation
from formulareg.errors import NotAvailableError, check_whole
from formulareg.estimate import Estimate
from formulareg.inference.wald import Wald

_PURPOSE = "specification_tests()"
_MOST_VALUES = 50_000_000
_GROUPS_PER_COLUMN = 4  # A score statistic cannot exceed the number of groups.


def specification_tests(fit: Estimate, lags: int) -> pd.DataFrame:
    """A test that would not be valid for this fit is NaN, and its `note` says why."""
    check_whole("lags", lags)
    fit.require_linear(_PURPOSE)
    fit.require_no_penalty(_PURPOSE)
    fit.data.whole(_PURPOSE)
    if fit.data.weighting == "sampling":
        raise NotAvailableError(f"{_PURPOSE} is not valid for a weighted sample. See checks().")
    counted, fit = fit.data.weighting == "frequency", by_observation(fit, _PURPOSE)
    if reason := obstacle(fit):
        raise NotAvailableError(f"{_PURPOSE} cannot be run. {reason}")
    residuals = Residuals(fit)
    design = design_matrix(fit.spec, residuals.sample, fit.data.raw_shift).dense(_PURPOSE).T
    tests: dict[str, Callable[[], Wald]] = {
        "Breusch-Pagan": partial(_variance, residuals, design),
        "White": lambda: _variance(residuals, _products(design)),
        "Breusch-Godfrey": partial(_serial, residuals, lags, counted),
        "RESET": partial(_reset, residuals, design),
    }
    rows: dict[str, tuple[object, ...]] = {}
    for name, test in tests.items():
        try:
            found = test()
            is_f = math.isfinite(found.df_denom)
            rows[name] = found.F if is_f else found.chi2, found.df_num, found.df_denom, found.p, ""
        except NotAvailableError as reason:
            rows[name] = (*[math.nan] * 4, str(reason))
    columns = ["statistic", "df", "df_denom", "p", "note"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns)


def _basis(columns: Floats, left: Callable[[Floats], Floats]) -> Floats:
    """Orthonormal rows for what is `left` of these, once a model has explained what it can."""
    scaled = left(columns / row_norms(columns).clip(1e-300)[:, None])
    basis, triangle, _ = linalg.qr(scaled.T, mode="economic", pivoting=True)
    if not 0 < (rank := np.count_nonzero(np.abs(triangle.diagonal()) > 1e-7)) < len(basis) - 1:
        raise NotAvailableError("its columns add nothing to the model, or are too many to test")
    return basis[:, :rank].T


def _centred(columns: Floats) -> Floats:
    return columns - columns.mean(axis=-1, keepdims=True)


def _products(design: Floats) -> Floats:
    if len(design) ** 2 / 2 * design.shape[1] > _MOST_VALUES:
        raise NotAvailableError("the columns have too many products to hold in memory")
    basis = _basis(design, _centred)
    return np.array([*basis, *(a * b for a, b in combinations_with_replacement(basis, 2))])


def _variance(residuals: Residuals, columns: Floats) -> Wald:
    """Koenker's n·R², which needs no bell curve."""
    basis = _basis(columns, _centred)
    # Absorbed effects shrink a small level's residuals more than a large one's.
    squares = _centred((residuals.standard if residuals.fit.effects else residuals.weighted) ** 2)
    if residuals.clusters() or residuals.fit.covariance.lags is not None:
        return _robust(residuals, basis, squares)
    return _n_r_squared(basis, squares, len(squares) * residuals.share)


def _n_r_squared(basis: Floats, values: Floats, rows: float) -> Wald:
    return Wald.of(rows * norm(basis @ (values / norm(values))) ** 2, len(basis), math.inf)


def _serial(residuals: Residuals, lags: int, counted: bool) -> Wald:
    """n·R², with zero for each residual before the start or in a gap."""
    roles, errors = residuals.fit.data.roles, residuals.weighted
    if counted:
        raise NotAvailableError("rows with Frequency weights have no order in time")
    if residuals.fit.effects or roles.unit in residuals.fit.spec.recipe.inputs:
        raise NotAvailableError("fixed effects correlate the residuals; checks() allows for that")
    counts = range(1, min(lags, len(errors)) + 1)
    if roles.time:
        earlier = list(map(Timeline.of(residuals.sample, roles).earlier, counts))
    else:  # A dropped row leaves a gap.
        places = pd.Index(residuals.sample.places)
        earlier = [places.get_indexer(places - count) for count in counts]
    basis = _basis(np.append(errors, 0.0)[np.array(earlier)], residuals.unexplained)
    return _n_r_squared(basis, errors, len(errors))


def _reset(residuals: Residuals, design: Floats) -> Wald:
    """A row's absorbed effect holds its own error, so the powers are of the slopes' part alone."""
    fit, errors = residuals.fit, residuals.weighted
    index = fit.coefficients.shifted @ design
    index = _centred(index) if fit.data.has_constant else index
    powers = np.array([index**2, index**3]) * residuals.root_weights
    basis = _basis(powers, residuals.unexplained)
    if fit.covariance.is_robust:
        return _robust(residuals, basis, errors)
    explained, df = float(np.sum((basis @ errors) ** 2)), residuals.df - len(basis)
    return Wald.of(explained / (errors @ errors - explained) * df, len(basis), df)


def _robust(residuals: Residuals, basis: Floats, errors: Floats) -> Wald:
    """A score test. Wald's form rejects too often, even with 50 clusters."""
    scores = residuals.independent_sums(basis * errors)
    if scores.shape[1] < _GROUPS_PER_COLUMN * len(basis):
        raise NotAvailableError("there are too few clusters, periods or rows for a robust test")
    weights = np.linalg.lstsq(scores.T, np.ones(scores.shape[1]), rcond=None)[0]
    return Wald.of(float(weights @ scores.sum(axis=1)), len(basis), math.inf)
