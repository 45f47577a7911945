"""Independent answers to hold the package to."""

import warnings
from fractions import Fraction

import numpy as np
import patsy
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats

from formulareg import FormulaRegWarning, fit


def statsmodels_fit(formula, data, weights=None, **options):
    if weights is None:
        return smf.ols(formula, data).fit(use_t=True, **options)
    return smf.wls(formula, data, weights=data[weights]).fit(use_t=True, **options)


def quiet_fit(*args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FormulaRegWarning)
        return fit(*args, **options)


def assert_same_fit(found, expected, rtol=1e-9, names=True):
    """By name, since statsmodels orders terms differently; or by position."""
    for member in ("params", "bse"):
        ours, theirs = getattr(found, member), getattr(expected, member)
        if names:
            assert set(ours.index) == set(theirs.index)
            theirs = theirs[ours.index]
        assert_allclose(ours, theirs, rtol=rtol)
    assert found.nobs == expected.nobs
    assert_allclose(found.llf, expected.llf, rtol=rtol)


def exact_least_squares(design, response):
    """The coefficients and the RSS in rational arithmetic."""
    columns = [*np.asarray(design, dtype=float).T, np.asarray(response, dtype=float)]
    wholes, units = [], []
    for column in columns:
        fractions, exponents = np.frexp(column)
        lowest = int(exponents.min())
        whole = (fractions * 2.0**53).astype(np.int64).astype(object)
        wholes.append(whole << (exponents - lowest).astype(object))
        units.append(Fraction(2) ** (lowest - 53))
    gram = [[a.dot(b) * u * v for b, v in zip(wholes, units)] for a, u in zip(wholes, units)]
    size = len(gram) - 1
    for k in range(size):
        gram[k] = [value / gram[k][k] for value in gram[k]]
        for i in range(size + 1):
            if i != k:
                gram[i] = [a - gram[i][k] * b for a, b in zip(gram[i], gram[k])]
    return np.array([float(row[-1]) for row in gram[:-1]]), float(gram[-1][-1])


def slopes(function, point, steps):
    """Central differences, with a last axis for each value of the point."""
    moves = np.diag(steps)
    found = [(function(point + m) - function(point - m)) / (2 * s) for m, s in zip(moves, steps)]
    return np.moveaxis(found, 0, -1)


def theta_of(result):
    """The coefficients, and then the logs of the other parameters or those of log σ²."""
    others = result.other_params.estimate
    logs = [v if name.startswith("log_sigma2:") else np.log(v) for name, v in others.items()]
    return np.append(result.params, logs)


class Dense:
    """The likelihood of a row of `MODELS`, from scipy's distributions and patsy's columns."""

    def __init__(self, model, terms, data, offset=0.0, weights=1.0, precisions=1.0):
        self.model, self.offset = model, np.asarray(offset)
        self.weights, self.precisions = np.asarray(weights), np.asarray(precisions)
        self.x = np.asarray(patsy.dmatrix(terms, data))
        variance = model.options.get("variance")
        self.of_variance = variance and np.asarray(patsy.dmatrix(variance, data))
        outcome = model.outcome(data) if model.outcome else [data[model.response]] * 2
        self.first, self.second = np.array(outcome, dtype=float)

    def others(self, theta):
        logs = theta[self.x.shape[1] :]
        if self.of_variance is not None:
            logs = [self.of_variance @ logs / 2]
        return [np.exp(own) / self.precisions ** (0.5 * (not i)) for i, own in enumerate(logs)]

    def law(self, theta):
        return self.model.law(self.x @ theta[: self.x.shape[1]] + self.offset, *self.others(theta))

    def rows(self, theta):
        law, *given = self.law(theta)
        if self.model.response.startswith("cbind"):
            return self.weights * law.logpmf(self.first, self.second, given[1])
        if isinstance(law, stats.rv_discrete):
            return self.weights * law.logpmf(self.first, *given)
        exact = law.logpdf(self.first, *given) if (self.first == self.second).any() else 0.0
        if self.model.outcome is None:
            return self.weights * exact
        with np.errstate(all="ignore"):
            chances = np.log(law.sf(self.first, *given) - law.sf(self.second, *given))
        return self.weights * np.where(self.first == self.second, exact, chances)

    def value(self, theta):
        return self.rows(theta).sum()

    def scores(self, theta):
        return slopes(self.rows, theta, np.full(len(theta), 1e-5))

    def covariance(self, theta):
        """The inverse of the observed information."""
        steps = np.full(len(theta), 1e-4)
        return np.linalg.inv(-slopes(lambda at: slopes(self.value, at, steps), theta, steps))

    def typical(self, theta):
        """What `predict` gives: the mean, or under Surv the median."""
        law, *given = self.law(theta)
        return (law.median if self.model.response.startswith("Surv") else law.mean)(*given)

    def held(self, theta, places, values=0.0):
        """The maximum with some parameters held at these values."""
        free, point = np.setdiff1d(np.arange(len(theta)), places), np.array(theta)
        point[places] = values

        def objective(own):
            point[free] = own
            return -self.value(point)

        with np.errstate(all="ignore"):
            return -optimize.minimize(objective, theta[free], options={"gtol": 1e-4}).fun
