"""Tests and limits where a likelihood is hard to follow. Data are synthetic."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from kinds_of_fit import varied
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from formulareg import FormulaRegWarning, compare, fit
from formulareg.inference import variables


@pytest.fixture
def empty_level():
    """Level c has no counts, which is by far the plainest difference."""
    random = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(list("abc"), 40), "arm": list("uv") * 60})
    return data.assign(y=random.poisson(5, 120) * ((data.g != "c") | (data.arm == "u")))


def test_no_joint_wald_test_leaves_out_a_level_with_no_finite_estimate(empty_level):
    with pytest.warns(FormulaRegWarning, match="no finite estimate"):
        result = fit("y ~ g * arm", empty_level, family="poisson", se="classical")
    assert np.isnan([result.fvalue, result.f_pvalue]).all()
    assert np.isnan(variables.interaction_p(result._fit, "g", "arm"))
    assert 'anova(method="lr")' in " ".join(str(result.summary()).split())
    poisson = sm.families.Poisson()
    whole, part = (smf.glm(f, empty_level, family=poisson).fit() for f in ("y~g*arm", "y~g+arm"))
    ratio = result.anova(method="lr").loc["g:arm", "lr"]
    assert_allclose(ratio, part.deviance - whole.deviance, 1e-6)


@pytest.mark.parametrize("size", [30, 1000, 100_000])
@pytest.mark.parametrize("family", ["gamma", "negative_binomial", "student"])
def test_robust_profile_limits_survive_a_wild_row(family, size):
    result = fit("y ~ x", wild(size), family=family, se="jackknife")
    limits = result.conf_int(method="profile", other_params=True)
    estimates = pd.concat([result.params, result.other_params.estimate])
    assert ((limits.lower < estimates) & (estimates < limits.upper)).all()


def wild(size):
    random = np.random.default_rng(0)
    x = random.normal(size=40)
    y = random.poisson(np.exp(1 + 0.3 * x)) + 1.0
    y[0] *= size
    return {"x": x, "y": y}


@pytest.mark.parametrize("size", [30, 1000])
def test_a_robust_profile_limit_is_right_or_else_the_test_keeps_absurd_values(size):
    data = wild(size)
    result = fit("y ~ x", data, family="gamma", se="jackknife")
    excess = result.bse / fit("y ~ x", data, family="gamma", se="classical").bse
    critical = (excess * stats.t.isf(0.025, result.table().df))["Intercept"] ** 2

    def deviance(intercept):
        def loss(point):
            shape, eta = np.exp(point[1]), intercept + point[0] * data["x"]
            logs = np.log(data["y"]) - eta + point[1]
            rows = shape * logs - np.exp(logs) - np.log(data["y"]) - special.gammaln(shape)
            return -rows.sum()

        with np.errstate(over="ignore", invalid="ignore"):  # the search tries absurd slopes
            least = optimize.minimize(loss, [0, -3], method="Powell", tol=1e-10).fun
        return 2 * (result.llf + least)

    lower, upper = result.conf_int(method="profile").loc["Intercept"]
    if size == 30:
        assert_allclose([deviance(lower), deviance(upper)], critical, 1e-4)
    else:
        assert (lower, upper) == (-np.inf, np.inf)
        assert max(deviance(-100.0), deviance(100.0)) < critical


@pytest.mark.parametrize("family", ["binomial", "probit"])
def test_risks_averaged_over_many_rows_match_the_delta_method(family):
    random, n = np.random.default_rng(0), 60_000
    data = pd.DataFrame({"x": random.normal(5, 1, n), "g": random.choice(list("abc"), n)})
    data["y"] = 1.0 * (random.random(n) < special.expit(data.x - 5 + (data.g == "b")))
    model = smf.logit if family == "binomial" else smf.probit
    peer = model("y ~ g + x", data).fit(disp=0)
    found = fit("y ~ g + x", data, family=family).means("g", average="observed")
    for level in "abc":
        expected = peer.get_prediction(data.assign(g=level), which="mean", average=True)
        assert_allclose(found.loc[level, "estimate"], expected.predicted, 1e-6)
        assert_allclose(found.loc[level, "se"], expected.se, 1e-4)


def test_with_nothing_censored_a_likelihood_ratio_is_least_squares_exact_test():
    data = varied(25)
    exact = smf.ols("score ~ g + x", data).fit()
    small, large = (fit(f"censored(score, left=-1e6) ~ {own}", data) for own in ("x", "g + x"))
    expected = exact.f_test("g[T.b] = 0, g[T.c] = 0").pvalue
    assert_allclose(large.anova(method="lr").p["g"], expected, rtol=1e-6)
    assert_allclose(compare(small, large).tests.lr_p, expected, rtol=1e-6)
    assert_allclose(large.conf_int(method="profile"), exact.conf_int(), rtol=1e-5)
    # Wald's F rests on the maximum-likelihood σ², which is 21/25 of the unbiased one.
    critical = stats.f.isf(0.05, 2, large.anova().df_denom["g"]) * 21 / 25
    assert 1 <= critical / stats.f.isf(0.05, 2, 21) < 1.1


def test_rows_that_are_all_censored_on_one_side_or_the_other_still_give_a_test():
    """Each is seen once, and is then known to be above or below that moment."""
    x, noise, seen = np.random.default_rng(0).normal(size=(3, 400))
    is_above = 0.5 * x + noise > seen
    data = pd.DataFrame({"x": x, "seen": seen, "above": 1 * is_above})
    data = data.assign(lower=data.seen.where(is_above), upper=data.seen.mask(is_above))
    result = fit("interval(lower, upper) ~ x", data)
    probit = smf.probit("above ~ x + seen", data).fit(disp=0)
    assert_allclose(result.params["x"], -probit.params["x"] / probit.params["seen"], rtol=1e-6)
    assert max(result.pvalues["x"], result.test("x = 0", method="lr").p) < 1e-5
    assert result.checks().verdict["events"] == "ok"
