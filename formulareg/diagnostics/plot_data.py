"""The numbers behind the coefficient, residual, path and likelihood plots."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from formulareg.arrays import Floats, Ints
from formulareg.design.timeline import Timeline
from formulareg.diagnostics import influence
from formulareg.diagnostics.family_rows import FamilyRows
from formulareg.diagnostics.outcome_values import OutcomeValues
from formulareg.errors import FormulaRegError, NotAvailableError
from formulareg.estimate import Estimate
from formulareg.estimate.distribution import linear_predictor
from formulareg.inference import coefficients, statistics
from formulareg.inference.curves import ALPHA

_MOST_SMOOTHED = 5_000
_TAIL, _BODY = 100, 400
_RINGS = 6


def coefficient_limits(fit: Estimate) -> Floats:
    """The estimate, lower and upper limit of each coefficient; no limits if penalised or exact."""
    estimates = coefficients.estimates(fit)
    if fit.is_penalised or fit.is_exact:
        return np.vstack([estimates, np.full((2, len(estimates)), np.nan)])
    return np.vstack([estimates, coefficients.intervals(fit, ALPHA).T])


def column_steps(fit: Estimate) -> Floats:
    """Each reported column's standard deviation; NaN where it only switches a level on."""
    spec, rows = fit.spec, fit.data.nobs
    # The divisor is n - 1, as in the report's table of the data.
    steps = fit.data.spreads * math.sqrt(rows / max(rows - 1, 1))

    def is_switch(factor: str) -> bool:
        column = spec.recipe.factors[factor].program.column
        return factor in spec.levels or bool(column and fit.data.variables[column].is_indicator)

    for subterm, span in zip(spec.layout.subterms, spec.spans):
        if all(map(is_switch, subterm.factors)):
            steps[span.start : span.stop] = np.nan
    return steps[fit.shown]


def row_order(fit: Estimate) -> Ints:
    """As the rows stand, or by unit and time if columns give those."""
    sample, roles = fit.data.visible[1], fit.data.roles
    return np.argsort(Timeline.of(sample, roles).keys) if roles.time else np.arange(sample.count)


def predictions(fit: Estimate) -> Floats:
    """To set residuals against. A family's are on its link's scale, where they spread evenly."""
    if fit.mixed is not None:  # predicted effects are correlated with the residuals
        return linear_predictor(fit.coefficients.line, *fit.data.visible)
    return fit.fitted_values if fit.distribution is None else FamilyRows(fit).eta


def standardised_residuals(fit: Estimate) -> Floats:
    """Allowing for leverage where least squares has it; NaN where a row fits itself."""
    residuals = influence.weighted_residuals(fit)
    if not (fit.df_resid and residuals.any()):
        raise NotAvailableError("the fit is exact, so there are no residuals to examine.")
    if fit.distribution is not None:
        return np.where(influence.leverages(fit) < 1, residuals, np.nan)
    if fit.mixed is not None and fit.data.matrix is not None:
        return influence.quantile_residuals(fit)
    try:
        return influence.measures(fit)["std_resid"]
    except NotAvailableError:
        return residuals / math.sqrt(np.mean(residuals**2))


def outcome_bars(fit: Estimate, most: int) -> tuple[Floats, Ints, Ints, float]:
    """A histogram's places, its counts of exact and of censored rows, and the width of a bar.

    Each end value has a bar to itself.
    """
    outcome = OutcomeValues(fit)
    values, counts = np.unique(outcome.recorded, return_counts=True)
    if len(values) < 3:
        raise NotAvailableError("the outcome has too few values for a histogram.")
    places, bars, width = values, np.arange(len(values)), float(np.diff(values).min())
    if np.ptp(values) > most * width:
        edges, width = np.linspace(values[0], values[-1], most + 1), float(np.ptp(values)) / most
        places = np.append(edges - width / 2, edges[-1] + width / 2)
        bars = np.append(0, np.searchsorted(edges, values[1:], side="right"))
    hidden = values[:0] if outcome.is_censored is None else outcome.recorded[outcome.is_censored]
    censored = np.bincount(bars[np.searchsorted(values, hidden)], minlength=len(places))
    return places, np.bincount(bars, counts).astype(np.intp) - censored, censored, width


def local_quantiles(x: Floats, y: Floats, quantile: float) -> Floats:
    """Two rows, x and y, for bands of x that each have a few rows beyond the quantile."""
    count = int(np.clip(len(x) * min(quantile, 1 - quantile) / 4, 2, 12))
    bands = [rows for rows in np.array_split(np.argsort(x), count) if len(rows)]
    return np.transpose([(np.median(x[rows]), np.quantile(y[rows], quantile)) for rows in bands])


def trend(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The local average of y along x, from a seeded sample if there are many rows.

    It is lowess without the robust steps, written out since importing statsmodels' takes longer
    than drawing the report.
    """
    if len(x) > _MOST_SMOOTHED:
        rows = np.random.default_rng(0).integers(len(x), size=_MOST_SMOOTHED)
        x, y = x[rows], y[rows]
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    if len(x) < 10 or not np.ptp(x):
        return x[:0], y[:0]
    # Fitted values that are equal in theory differ by rounding.
    places, first, group = np.unique(
        np.round((x - x.min()) / np.ptp(x), 9), return_index=True, return_inverse=True
    )
    if len(places) < 10:
        return x[first], np.bincount(group, y) / np.bincount(group)
    at = np.unique(np.quantile(places[group], np.linspace(0.01, 0.99, 40)))
    gaps = places[group] - at[:, None]
    reach = np.quantile(np.abs(gaps), 2 / 3, axis=1, keepdims=True, method="lower")
    weights = (1 - np.minimum(np.abs(gaps) / np.maximum(reach, 1e-9), 1) ** 3) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    centres = np.sum(weights * gaps, axis=1)
    gaps -= centres[:, None]
    slopes = (weights * gaps) @ y / np.maximum(np.sum(weights * gaps**2, axis=1), 1e-18)
    return x.min() + at * np.ptp(x), weights @ y - slopes * centres


def normal_quantiles(values: Floats) -> tuple[Ints, Floats]:
    """The rows shown; and their expected and observed quantiles, then pointwise limits.

    Of many rows, the tails are kept whole.
    """
    rows = np.flatnonzero(np.isfinite(values))
    rows, count = rows[np.argsort(values[rows])], len(rows)
    ranks = np.arange(count)
    if count > 2 * _TAIL + _BODY:
        reach = special.ndtri(_TAIL / count)
        body = (special.ndtr(np.linspace(reach, -reach, _BODY)) * count).astype(int)
        ranks = np.unique(np.concatenate([ranks[:_TAIL], body, ranks[-_TAIL:]]))
    limits = special.betaincinv(ranks + 1, count - ranks, np.array([[ALPHA / 2], [1 - ALPHA / 2]]))
    expected = special.ndtri((ranks + 0.625) / (count + 0.25))
    return rows[ranks], np.vstack([expected, values[rows[ranks]], special.ndtri(limits)])


def added_variable(fit: Estimate, name: str) -> tuple[Floats, Floats, float]:
    """A column and the response, each less what the other columns explain, and their slope."""
    if fit.is_penalised or fit.squares is None:
        raise NotAvailableError(
            f"an added-variable plot belongs to least squares, not to {fit.method.label}. For the "
            'rows behind a coefficient, see plot("influence") and sensitivity().'
        )
    column, root = fit.spec.names.index(name), fit.coefficients.working_root
    if column in fit.coefficients.aliased:
        raise NotAvailableError(f"{name} is aliased: the other columns leave nothing of it.")
    own = fit.data.visible[0].times(root @ root[column]) / (root[column] @ root[column])
    slope = float(fit.coefficients.values[column])
    return own, fit.residuals + slope * own, slope


def path_curves(fit: Estimate) -> tuple[Floats, Floats, Floats]:
    """Strengths, then at each the slopes per SD of their columns, and the cross-validated error."""
    strength = fit.lasso or fit.ridge
    try:
        path = fit.path()
    except FormulaRegError as error:
        raise NotAvailableError(str(error)) from None
    # Ridge's grid runs far into both flat ends, where there is nothing to see.
    moving = (path.df < path.df[0] - 0.002) & (path.df > path.df[-1] + 0.02)
    shown = bool(fit.lasso) | moving | (np.abs(np.log10(path.strengths / strength)) < 1)
    slopes = (path.coefficients[shown] * fit.data.spreads)[:, int(fit.spec.recipe.intercept) :]
    return path.strengths[shown], slopes, path.errors[shown]


@dataclass(frozen=True)
class Surface:
    """Contours of the log-likelihood over two coefficients, with the rest at their best."""

    peak: Floats
    height: float
    rings: Floats  # contours × 2 × points, from the outside in
    drops: Floats  # how far each lies below the peak
    route: Floats  # 2 × the optimiser's points


def likelihood_surface(fit: Estimate, names: list[str], steps: Floats | None = None) -> Surface:
    """The contours are exact ellipses, since the sum of squares is quadratic.

    `steps` is a route to draw in place of the fit's own.
    """
    data, squares = fit.data, fit.squares
    if squares is None or not fit.is_linear or data.embedding is not None:
        raise NotAvailableError(
            "the likelihood surface is drawn for least squares and ridge, with no more columns "
            'than rows. See plot("convergence").'
        )
    if fit.data.weighting == "sampling":
        raise NotAvailableError("the likelihood surface has no meaning with sampling weights.")
    if fit.is_exact or fit.route is None:
        raise NotAvailableError(
            "the likelihood surface needs the optimiser's path and a finite maximum, which a "
            "saved model or an exact fit lacks."
        )
    pair = [fit.spec.names.index(name) for name in names]
    least = statistics.penalised_rss(fit, "the surface")
    peak = fit.coefficients.values[pair]
    route = data.unshifted(fit.route.T, fit.coefficients.constant)[pair] if steps is None else steps
    axes = np.linalg.qr(fit.coefficients.root[pair].T).R.T
    farthest = np.linalg.norm(np.linalg.solve(axes, route - peak[:, None]), axis=0).max()
    radii = max(farthest, math.sqrt(6 * least / data.nobs)) * np.linspace(1, 0.1, _RINGS)
    angles = np.linspace(0, 2 * math.pi, 91)
    ellipse = axes @ np.array([np.cos(angles), np.sin(angles)])
    return Surface(
        peak,
        fit.require_llf("the surface") - data.nobs / 2 * math.log(least / squares.rss),
        peak[:, None] + radii[:, None, None] * ellipse,
        data.nobs / 2 * np.log1p(radii**2 / least),
        route,
    )
