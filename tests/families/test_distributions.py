"""Each family's density, tails, mean and quantiles, against scipy and exact arithmetic."""

import math
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds_of_fit import LAWS
from numpy.testing import assert_allclose
from scipy import integrate, stats

from formulareg import Student
from formulareg.families import FAMILIES
from formulareg.families.censored import Censored
from formulareg.families.links import LINKS

SHARES = np.array([1e-6, 0.01, 0.3, 0.5, 0.9, 1 - 1e-6])
CONTINUOUS = [name for name, kind in FAMILIES.items() if not kind.is_discrete]
RANGES = {"sigma": (0.05, 0.95), "df": (1.1, 200), "theta": (0.05, 1e4), "shape": (0.2, 1e4)}


@pytest.fixture(autouse=True)
def as_inside_a_fit():
    with np.errstate(all="ignore"):
        yield


@st.composite
def cases(draw, name):
    """A family, outcomes from all over its range, eta, its parameters, and scipy's version."""
    family, eta = FAMILIES[name](), draw(st.floats(-3, 3))
    given = {own: draw(st.floats(*RANGES[own])) for own in family.parameters}
    law, *arguments = LAWS[name](eta, **given)
    return family, law.ppf(SHARES, *arguments), np.full(len(SHARES), eta), given, law(*arguments)


def assert_derivatives(function, family, eta, given):
    """Each order against differences of the one below."""
    links = [LINKS[link] for link in family.parameters.values()]
    point = [eta, *(link.forward(value) for link, value in zip(links, given.values()))]

    def at(place, step):
        first, *others = (value + step * (i == place) for i, value in enumerate(point))
        return function(first, {n: k.inverse(v) for n, k, v in zip(given, links, others)})

    found = at(0, 0.0)
    for i in range(len(point)):
        above, below = at(i, 1e-5), at(i, -1e-5)
        assert_allclose(found.first[i], (above.value - below.value) / 2e-5, rtol=1e-5, atol=1e-5)
        for j in range(len(point)):
            expected = (above.first[j] - below.first[j]) / 2e-5
            assert_allclose(found.second[i][j], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", FAMILIES)
@settings(max_examples=15)
@given(st.data())
def test_against_scipy(name, data):
    family, y, eta, given, law = data.draw(cases(name))
    expected = law.logpmf(y) if family.is_discrete else law.logpdf(y)
    assert_allclose(family.logpdf(y, eta, **given), expected, rtol=1e-8, atol=1e-9)
    below, above = family.tails(y, eta, **given)
    assert_allclose(below, law.logcdf(y - family.is_discrete), rtol=1e-7, atol=1e-12)
    assert_allclose(above, law.logsf(y), rtol=1e-7, atol=1e-12)
    assert_allclose(family.mean(eta, **given), law.mean(), rtol=1e-9)
    if not family.is_discrete:
        assert_allclose(family.quantile(SHARES, eta, **given), y, rtol=1e-8, atol=1e-12)
    assert_derivatives(lambda at, own: family.derivatives(y, at, **own), family, eta, given)


@pytest.mark.parametrize("name", CONTINUOUS)
@settings(max_examples=8)
@given(st.data())
def test_censored_rows_have_the_chance_of_their_range(name, data):
    family, y, eta, given, _ = data.draw(cases(name))
    lower = np.array([-np.inf, y[0], y[1], y[4], y[5], -np.inf])
    upper = np.array([y[0], y[1], y[4], y[5], np.inf, y[5]])
    chances = np.array([1e-6, 0.01 - 1e-6, 0.89, 0.1 - 1e-6, 1e-6, 1 - 1e-6])
    family, ends = Censored(family, is_time=False), np.array([lower, upper]).T
    assert_allclose(family.logpdf(ends, eta, **given), np.log(chances), rtol=1e-6)
    assert_derivatives(lambda at, own: family.derivatives(ends, at, **own), family, eta, given)


def log_tail_by_integration(family, y, given, is_upper):
    """The density is scaled by its value at y, so that nothing underflows."""
    sign, eta = 1 if is_upper else -1, np.zeros(1)

    def logpdf(t):  # of log |y|
        return family.logpdf(np.array([y * math.exp(t)]), eta, **given)[0] + math.log(abs(y)) + t

    way = sign * math.copysign(1, y)
    unit = 1e-7 / (logpdf(0) - logpdf(way * 1e-7))
    area = integrate.quad(lambda t: math.exp(logpdf(way * unit * t) - logpdf(0)), 0, 40)[0]
    return logpdf(0) + math.log(area * unit)


@pytest.mark.parametrize(
    ("name", "given", "low", "high"),
    [
        ("gaussian", {"sigma": 1.0}, -200.0, 200.0),
        ("student", {"sigma": 1.0, "df": 3.0}, -1e120, 1e120),
        ("student", {"sigma": 1.0, "df": 900.0}, -80.0, 80.0),
        ("lognormal", {"sigma": 1.0}, 1e-40, 1e40),
        ("weibull", {"sigma": 0.1}, 1e-100, 2.5),
        ("loglogistic", {"sigma": 0.1}, 1e-100, 1e100),
        ("gamma", {"shape": 5.0}, 1e-80, 300.0),
        ("gamma", {"shape": 5000.0}, 0.5, 1.7),
    ],
)
def test_tails_beyond_where_a_chance_underflows(name, given, low, high):
    family = FAMILIES[name]()
    for y, is_upper, tail in [(low, False, family.logcdf), (high, True, family.logsf)]:
        expected = log_tail_by_integration(family, y, given, is_upper)
        assert expected < -745
        assert_allclose(tail(np.array([y]), np.zeros(1), **given), expected, rtol=1e-6)
        found = family.tail_derivatives(np.array([y]), np.zeros(1), is_upper, **given)
        assert np.isfinite([*found.first, *np.concatenate(found.second)]).all()


@pytest.mark.parametrize("theta", [Fraction(1, 1000), Fraction(7, 2), Fraction(10**12)])
@pytest.mark.parametrize("count", [0, 1, 17, 400])
def test_the_negative_binomial_in_exact_arithmetic(theta, count):
    """Near the Poisson limit, a difference of log-gammas would lose every digit."""
    ways = math.prod((theta + k) / (k + 1) for k in range(count)) * (3 / (theta + 3)) ** count
    with localcontext(prec=50):

        def exact(value):
            return Decimal(value.numerator) / value.denominator

        expected = exact(ways).ln() + exact(theta) * exact(theta / (theta + 3)).ln()
    family = FAMILIES["negative_binomial"]()
    found = family.logpdf(np.array([count * 1.0]), np.log([3.0]), theta=float(theta))
    assert_allclose(found, float(expected), rtol=1e-11)


def test_student_nears_the_bell_curve_smoothly():
    y, eta = np.array([-3.0, 0.0, 2.0]), np.zeros(3)
    found = Student().derivatives(y, eta, sigma=1.0, df=1e9)
    first_order = (y**4 - 2 * y**2 - 1) / 4e9
    assert_allclose(found.value - stats.norm.logpdf(y), first_order, rtol=1e-4)
    assert_allclose(found.first[2], -first_order, rtol=1e-4)


@pytest.mark.parametrize(("name", "law"), [("binomial", stats.logistic), ("probit", stats.norm)])
def test_a_near_certain_outcome_keeps_its_chance(name, law):
    eta = np.array([-800.0, -30, 0, 30, 800])
    assert_allclose(FAMILIES[name]().logpdf(np.ones(5), eta), law.logcdf(eta), rtol=1e-12)
    assert_allclose(FAMILIES[name]().logpdf(np.zeros(5), eta), law.logsf(eta), rtol=1e-12)
