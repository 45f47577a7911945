"""Independent answers to hold the package to."""

import warnings
from fractions import Fraction

import numpy as np
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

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
