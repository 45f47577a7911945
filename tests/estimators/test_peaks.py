"""Wild rows of high leverage make a second peak, and the fit is the higher one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from formulareg import Student, fit


def captured(rows, wild):
    """The slope is 1, but the first rows lie far out and far below, so least squares' is −2."""
    random = np.random.default_rng(1)
    x, noise = random.normal(size=(2, rows))
    is_wild = np.arange(rows) < wild
    data = {"x": x + 10 * is_wild, "y": np.where(is_wild, -28, x) + noise, "wild": is_wild}
    return pd.DataFrame(data).sample(frac=1, random_state=0)


def peak_from(data, slope, df, limit=np.inf):
    def loss(theta):
        law = stats.t(df or np.exp(theta[3]), theta[0] + theta[1] * data.x, np.exp(theta[2]))
        return -np.where(data.y < limit, law.logpdf(data.y), law.logsf(limit)).sum()

    return optimize.minimize(loss, [0, slope, 0, 1])


@pytest.mark.parametrize(
    ("response", "df", "limit"),
    [("y", None, np.inf), ("y", 2, np.inf), ("censored(y, right=2)", None, 2)],
)
def test_the_higher_peak_is_found(response, df, limit):
    data = captured(100, 10).assign(y=lambda own: own.y.clip(upper=limit))
    low, high = (peak_from(data, slope, df, limit) for slope in (-2.5, 1))
    assert low.x[1] < -2 and low.fun > high.fun + 10
    result = fit(f"{response} ~ x", data, family=Student(df))
    assert_allclose(result.llf, -high.fun, atol=1e-5)
    assert_allclose(result.params, high.x[:2], atol=1e-3)


def test_the_peak_near_least_squares_stays_if_it_is_the_higher():
    data = captured(100, 20)
    high, low = (peak_from(data, slope, 1) for slope in (-2.5, 1))
    assert low.x[1] > 0 and low.fun > high.fun
    assert_allclose(fit("y ~ x", data, family=Student(1)).llf, -high.fun, atol=1e-5)


@pytest.mark.parametrize("in_chunks", [False, True])
def test_it_is_found_from_a_sample_of_many_rows(in_chunks):
    data = captured(100_000, 10_000)
    source = (lambda: (data[:40_000], data[40_000:])) if in_chunks else data
    assert_allclose(fit("y ~ x", source, family="student").params["x"], 1, atol=0.15)


def test_a_rare_level_and_the_units_do_not_matter():
    data = captured(100, 10).assign(g=["rare"] * 3 + ["usual"] * 97)
    plain = fit("y ~ x + g", data, family="student")
    moved = fit("y ~ x + g", data.assign(x=data.x * 1e6 + 1e9, y=data.y / 1e5), family="student")
    assert plain.params["x"] > 0.5
    assert_allclose(moved.params["x"] * 1e11, plain.params["x"], rtol=1e-5)
