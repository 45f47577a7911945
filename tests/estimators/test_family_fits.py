"""Fits of families against R, statsmodels and closed forms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import REFERENCE, reference_cases
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds_of_fit import FAMILY_MODELS, MODELS, varied
from numpy.testing import assert_allclose
from oracles import Dense, assert_same_fit, quiet_fit, slopes, theta_of
from scipy import special, stats

from formulareg import NotAvailableError, Student, compare, fit

DATA = varied()
CASES = reference_cases(
    "models/cases.json", lambda cases: [c for c in cases if c["kind"] in ("family", "censored")]
)


@pytest.mark.parametrize("case", CASES)
def test_reference_cases(case):
    """R's optimisers stop early, and the tolerances allow for that."""
    data, expected = pd.read_csv(REFERENCE / "models" / case["data"]), case["expect"]
    result = fit(case["formula"], data, **case["options"])
    assert set(result.params.index) == set(expected["params"])
    assert_allclose((result.params - pd.Series(expected["params"])) / result.bse, 0, atol=0.002)
    if "bse" in expected:
        assert_allclose(result.bse / pd.Series(expected["bse"]), 1, rtol=0.002)
    for member, tolerance in [("llf", 0.002), ("aic", 0.004)]:
        if member in expected:
            assert getattr(result, member) == pytest.approx(expected[member], abs=tolerance)
    if "sigma2_mle" in expected:
        assert result.sigma2_mle == pytest.approx(expected["sigma2_mle"], rel=0.002)


@pytest.mark.parametrize(
    ("response", "family", "model"),
    [
        ("yes", "binomial", smf.logit),
        ("yes", "probit", smf.probit),
        ("visits", "poisson", smf.poisson),
    ],
)
def test_against_statsmodels(response, family, model):
    theirs = model(f"{response} ~ g * x", DATA, offset=np.log(DATA.z))
    for ours, options in [
        ({"se": "classical"}, {}),
        ({"se": "HC0"}, {"cov_type": "HC0"}),
        (
            {"se": "CR1", "cluster": "firm"},
            {"cov_type": "cluster", "cov_kwds": {"groups": DATA.firm}},
        ),
    ]:
        result = fit(f"{response} ~ g * x + offset(log(z))", DATA, family=family, **ours)
        assert_same_fit(result, theirs.fit(disp=0, **options), 1e-6)


def test_a_confidence_interval_is_made_on_the_links_scale():
    expected = smf.glm("yes ~ g + x", DATA, family=sm.families.Binomial()).fit(tol=1e-13)
    result = fit("yes ~ g + x", DATA, family="binomial")
    found = result.predict_interval(DATA, "confidence")
    assert_allclose(found, expected.get_prediction(DATA).summary_frame(), rtol=1e-6)
    assert_allclose(result.ratios()[["lower", "upper"]], np.exp(expected.conf_int()[1:]), rtol=1e-6)
    at_mean = expected.get_prediction(pd.DataFrame({"g": [*"abc"], "x": DATA.x.mean()}))
    assert_allclose(result.means("g"), at_mean.summary_frame(), rtol=1e-6)


def test_grouped_outcomes_equal_their_single_trials():
    single = pd.concat(
        DATA.loc[DATA.index.repeat(DATA[column])].assign(yes=value)
        for column, value in [("hits", 1), ("misses", 0)]
    )
    found = fit("cbind(hits, misses) ~ g + x", DATA, se="classical")
    expected = fit("yes ~ g + x", single, family="binomial")
    assert_allclose(found.table(), expected.table(), rtol=1e-6)
    assert_allclose(found.anova(method="lr"), expected.anova(method="lr"), rtol=1e-6)


@pytest.mark.parametrize(
    ("response", "family", "plain"),
    [
        ("Surv(y)", "gaussian", "y"),
        ("interval(y, y)", None, "y"),
        ("censored(y, left=-1e6)", None, "y"),
        ("amount", "lognormal", "log(amount)"),
        ("Surv(amount, amount > 0)", "lognormal", "log(amount)"),
    ],
)
def test_with_nothing_censored_the_fit_is_the_closed_form(response, family, plain):
    found = fit(f"{response} ~ g + x", DATA, family=family, weights="w", se="classical")
    expected = fit(f"{plain} ~ g + x", DATA, weights="w")
    assert_allclose(found.params, expected.params, rtol=1e-10)
    assert_allclose(found.bse, expected.bse * np.sqrt(expected.df_resid / len(DATA)), rtol=1e-7)
    assert_allclose(found.sigma2_mle, expected.sigma2_mle, rtol=1e-9)
    assert_allclose(found.llf, expected.llf - np.log(DATA.amount).sum() * (plain != "y"))
    default = fit(f"{response} ~ g + x", DATA, family=family, weights="w")
    assert_allclose(np.diff(default.conf_int()), np.diff(expected.conf_int()), rtol=2e-3)


def test_a_lognormal_prediction_interval_is_that_of_the_logs():
    found = fit("amount ~ g + x", DATA, family="lognormal").predict_interval(DATA)
    expected = fit("log(amount) ~ g + x", DATA).predict_interval(DATA)
    widths = np.log(found.upper / found.lower)
    assert_allclose(widths, expected.upper - expected.lower, rtol=0.02)
    assert_allclose(np.log(found.upper * found.lower) / 2, expected.estimate, rtol=1e-7)


def test_an_infinite_mean_leaves_the_prediction_interval():
    wide, usual = (fit(f"I(amount**{k}) ~ g", DATA, family="loglogistic") for k in (4, 1))
    found, ends = wide.predict_interval(DATA), ["lower", "upper"]
    assert np.isinf(found.estimate).all()
    assert_allclose(found[ends], usual.predict_interval(DATA)[ends] ** 4, rtol=1e-5)


def test_levels_that_stand_in_for_the_intercept_are_no_ratios():
    assert list(fit("yes ~ 0 + h + x:h", DATA, family="binomial").ratios().index) == [
        "x:h[u]",
        "x:h[v]",
    ]


def test_a_variance_for_each_group_gives_the_groups_own():
    result, groups = fit("y ~ 0 + g", DATA, variance="~ 0 + g", reml=False), DATA.groupby("g").y
    assert_allclose(result.params, groups.mean(), rtol=1e-9)
    assert_allclose(np.exp(result.other_params.estimate), groups.var(ddof=0), rtol=1e-7)
    found = result.predict(pd.DataFrame({"g": [*"abc"]}), quantile=0.9)
    assert_allclose(found, stats.norm.ppf(0.9, groups.mean(), groups.std(ddof=0)), rtol=1e-7)


def test_hazard_ratios_are_ratios_of_hazards():
    result = fit("Surv(time, seen) ~ g + x", DATA, se="classical")
    new = pd.DataFrame({"g": ["a", "b", "c", "a"], "x": [4, 4, 4, 5]})
    cumulative, found = np.log(result.predict(new, time=6)), result.ratios("hazard")
    assert_allclose(found.estimate, cumulative[1:] / cumulative[0], rtol=1e-9)
    assert_allclose(result.ratios().estimate, result.predict(new)[1:] / result.predict(new)[0])
    theta = theta_of(result)
    gradients = slopes(lambda at: -at[1:4] / np.exp(at[4]), theta, np.full(5, 1e-6))
    variances = gradients @ Dense(MODELS["times"], "g + x", DATA).covariance(theta) @ gradients.T
    margins = stats.norm.isf(0.025) * np.sqrt(np.diag(variances))
    assert_allclose(np.log(found.upper / found.estimate), margins, rtol=1e-4)
    for options in [{"family": "lognormal"}, {"variance": "~ h"}]:
        with pytest.raises(NotAvailableError, match="weibull"):
            fit("Surv(time, seen) ~ g + x", DATA, **options).ratios("hazard")


def test_a_ratio_is_given_only_where_a_formula_for_sigma_leaves_it_true():
    result = fit("Surv(time, seen) ~ h", DATA, family="lognormal", variance="~ h")
    means = result.means("h").estimate
    assert_allclose(result.ratios().estimate, means["v"] / means["u"])
    for response, family in [("amount", "lognormal"), ("Surv(time, seen)", "weibull")]:
        with pytest.raises(NotAvailableError, match="variance="):
            fit(f"{response} ~ h", DATA, family=family, variance="~ h").ratios()


def test_a_likelihood_ratio_under_robust_errors_is_scaled_by_their_excess():
    robust, plain = (
        fit("visits ~ g + x", DATA, family="poisson", se=s) for s in ("HC0", "classical")
    )
    excess = (robust.bse["x"] / plain.bse["x"]) ** 2
    found = robust.test("x = 0", method="lr")
    assert excess > 2
    assert_allclose(found.chi2, plain.test("x = 0", method="lr").chi2 / excess, rtol=1e-6)
    limit = robust.conf_int(method="profile").lower["x"]
    assert_allclose(robust.test(f"x = {limit:.12f}", method="lr").pvalue, 0.05, rtol=1e-4)
    small = fit("visits ~ g", DATA, family="poisson", se="HC0")
    assert_allclose(compare(small, robust).tests.lr_p, found.pvalue, rtol=1e-5)


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_each_type_of_anova_is_a_pair_of_fits(kind):
    def llf(terms):
        return fit(
            f"yes ~ {terms}", DATA.assign(s=DATA.h.map({"u": 1, "v": -1})), family="binomial"
        ).llf

    larger, smaller = {1: ("h", "1"), 2: ("h + g", "g"), 3: ("h * g", "C(g, Sum) + C(g, Sum):s")}[
        kind
    ]
    if kind == 3:
        smaller = "g + I(s * ((g == 'a') * 1 - (g == 'c'))) + I(s * ((g == 'b') * 1 - (g == 'c')))"
    found = fit("yes ~ h * g", DATA, family="binomial").anova(kind, method="lr")
    assert_allclose(found.lr["h"], 2 * (llf(larger) - llf(smaller)), rtol=1e-6)


@pytest.mark.parametrize(
    ("response", "smaller", "larger", "share"),
    [
        ("visits", {"family": "poisson"}, {"family": "negative_binomial"}, 0.5),
        ("wild", {}, {"family": "student"}, 0.5),
        ("wild", {"family": Student(df=9)}, {"family": "student"}, 1),
        ("y", {}, {"variance": "~ z", "reml": False}, 1),
        ("Surv(time, seen)", {}, {"variance": "~ h"}, 1),
    ],
)
def test_compare_tests_nested_families(response, smaller, larger, share):
    small, large = (fit(f"{response} ~ g + x", DATA, **own) for own in (smaller, larger))
    ratio, found = 2 * (large.llf - small.llf), compare(large, small)
    expected = [1, ratio, share * special.chdtrc(1, ratio)]
    assert_allclose(found.tests[["df", "lr", "lr_p"]].iloc[0].astype(float), expected)
    assert_allclose(found.criteria.aic, [large.aic, small.aic])


def test_compare_gives_other_families_no_test():
    fits = [fit("amount ~ x", DATA, family=name) for name in ("gaussian", "weibull", "gamma")]
    found = compare(*fits)
    assert found.tests.lr_p.isna().all() and found.tests.note.str.contains("AIC").all()
    assert found.criteria.aic.idxmax() == "(1)"
    counts = compare(fit("visits ~ x", DATA), fit("visits ~ x", DATA, family="poisson"))
    assert "not even AIC" in counts.tests.note.iloc[0]
    weighted = (fit("amount ~ x", DATA, family=name, weights="w") for name in ("gamma", "weibull"))
    assert "not even AIC" in compare(*weighted).tests.note.iloc[0]


@pytest.mark.parametrize("name", FAMILY_MODELS)
def test_quantile_residuals_are_places_in_the_fitted_distribution(name):
    result, dense = MODELS[name].fit("g + x", DATA), Dense(MODELS[name], "g + x", DATA)
    if name == "own family":
        with pytest.raises(NotAvailableError, match="logcdf"):
            _ = result.quantile_resid
        return
    (law, *given), low, high = dense.law(theta_of(result)), dense.first, dense.second
    if isinstance(law, stats.rv_discrete):
        given[0] = high if "grouped" in name else given[0]
        low, high = low - 1, low
    places = special.ndtr(result.quantile_resid)
    assert (places > law.cdf(low, *given) - 1e-9).all() and (
        places < law.cdf(high, *given) + 1e-9
    ).all()


@settings(max_examples=60)
@given(st.sampled_from(FAMILY_MODELS), st.integers(40, 200), st.integers(0, 10_000))
def test_no_nearby_point_is_likelier(name, rows, seed):
    data, model = varied(rows, seed), MODELS[name]
    result = quiet_fit(f"{model.response} ~ h + x", data, **model.options)
    dense, theta = Dense(model, "h + x", data), theta_of(result).clip(max=17)  # near a limit
    assert_allclose(result.llf, dense.value(theta), atol=1e-4)
    for move in np.random.default_rng(seed).normal(0, 1e-3, (5, len(theta))):
        assert dense.value(theta + move) < result.llf + 1e-7


def test_least_squares_has_likelihood_ratios_and_profiles_too():
    large, small = (fit(f"y ~ {terms}", DATA, weights="w") for terms in ("g + x", "x"))
    assert_allclose(large.anova(method="lr").lr["g"], 2 * (large.llf - small.llf))
    limit = large.conf_int(method="profile").upper["x"]
    held = fit("y ~ g + offset(held)", DATA.assign(held=limit * DATA.x), weights="w")
    assert_allclose(2 * (large.llf - held.llf), stats.chi2.isf(0.05, 1), rtol=1e-5)


def test_nearly_equal_columns_keep_their_digits():
    data = varied().assign(near=lambda own: own.x + 1e-6 * own.z)
    found, expected = (fit(f"visits ~ x + {own}", data, family="poisson") for own in ("near", "z"))
    assert_allclose(1e-6 * found.params["near"], expected.params["z"], rtol=1e-6)
    assert_allclose(1e-6 * found.bse["near"], expected.bse["z"], rtol=1e-6)


def test_an_offset_in_the_variance_acts_as_precision_weights():
    formula, data = "Surv(time, seen) ~ g + x", varied()
    found = fit(formula, data, variance="~ h + offset(-log(w))")
    expected = fit(formula, data, variance="~ h", weights="w")
    assert_allclose(found.params, expected.params, rtol=1e-7)
    assert_allclose(found.bse, expected.bse, rtol=1e-6)
