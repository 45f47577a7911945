"""Where the manual says that a call gives R's numbers, it does, and where it says that we differ
from R or statsmodels on purpose, we differ in that way.

The data are synthetic. r_figures.R has the R call of each case, and wrote r_figures.json.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import linear_model
from statsmodels.iolib.summary2 import summary_col
from statsmodels.tools.numdiff import approx_hess

import formulareg
from formulareg import (
    FormulaRegWarning,
    Frequency,
    Lasso,
    NeweyWest,
    Repeated,
    Ridge,
    Sampling,
    compare,
    datasets,
    fit,
    fit_many,
    pool,
)
from formulareg.errors import without_warnings

N = 120


def figures():
    return json.loads(Path(__file__).with_name("r_figures.json").read_text("utf-8"))


def rows():
    random = np.random.default_rng(0)
    df = pd.DataFrame(random.normal(size=(N, 3)), columns=["z", "u", "e"])
    df["t"], df["w"], df["id"] = np.arange(N), 1 + np.arange(N) % 3, random.integers(12, size=N)
    df["g"], df["h"] = random.choice(["a", "b", "c"], N), random.choice(["m", "n"], N)
    df["x"] = df.z + random.normal(size=N)
    df["y"] = 1 + df.x + 0.8 * (df.g == "b") + df.e * np.where(df.g == "c", 2, 1)
    df["yes"] = (df.x + random.logistic(size=N) > -0.7).astype(int)
    df["cost"] = random.gamma(3, np.exp(0.3 * df.x))
    return df.assign(count=random.poisson(df.cost))


def panel():
    """20 units over 10 years, with a few gaps."""
    random = np.random.default_rng(1)
    df = pd.DataFrame({"id": np.arange(20).repeat(10), "year": np.tile(np.arange(1995, 2005), 20)})
    df["region"], df["treated"], df["x"] = df.id % 3, df.id % 2, random.normal(size=200)
    df["y"] = df.x + df.id / 5 + df.treated * (df.year > 1999) + random.normal(size=200)
    return df.drop([3, 47, 48, 111])


ROWS, PANEL, VISITS = rows(), panel(), datasets.depression().dropna()
VISITS["arm"] = VISITS.arm.astype(str)
BY_YEAR = {"panel": ("id", "year")}


def of(formula="y ~ x + g", data=ROWS, **options):
    return fit(formula, data, **options)


def columns(table, names):
    """The columns end to end, as R flattens a matrix."""
    return table[names.split()].to_numpy().ravel("F")


def table(result, names="estimate se", *members):
    return [*columns(result.table(), names), *(getattr(result, name) for name in members)]


def crossed():
    return of("y ~ x + g * h")


def logit():
    return of("yes ~ x + g", family="binomial")


def weibull():
    return of("Surv(cost, yes) ~ x + g", se="classical")


def slopes(**options):
    return of("score ~ arm * week + (week | patient)", VISITS, **options)


def visits(structure="unstructured", **options):
    repeated = Repeated("patient", "week", structure)
    return of("score ~ arm * C(week)", VISITS, repeated=repeated, **options)


def mixed(formula, data=VISITS):
    return table(of(formula, data), "estimate se df", "llf")


def pooled():
    return pool(of(data=ROWS.assign(x=ROWS.x.mask(ROWS.t % 5 == k, 0))) for k in range(5))


def survey(**options):
    """svyglm's errors lack the factor (n - 1) / (n - k) of HC1 and CR1."""
    result = of("y ~ x", weights=Sampling("w"), **options)
    return [*result.params, *result.bse * np.sqrt((N - 2) / (N - 1))]


def named_test(name):
    return of().specification_tests().statistic[name]


CALLS = {
    "lm": lambda: table(of(), "estimate se p lower upper", "llf", "aic", "bic"),
    "relevel": lambda: of('y ~ C(g, Treatment("b"))').params,
    "weights, some zero": lambda: table(
        of("y ~ x", ROWS.eval("w = w - 1"), weights="w"), "estimate se p", "df_resid"
    ),
    "a dependent column": lambda: of("y ~ x + z + I(x + z) + u").params,
    "the order of terms": lambda: of("y ~ x:g + x + g + z").anova(1).F,
    "poly": lambda: of("y ~ poly(x, 3)").params,
    "ns": lambda: of("y ~ ns(x, 3)").params,
    "scale": lambda: of("y ~ scale(x)").params.iloc[1] * np.sqrt(N / (N - 1)),
    "R-squared with an offset": lambda: of("y ~ x + offset(z)").rsquared,
    "predict": lambda: columns(of().predict_interval(ROWS[:3]), "estimate lower upper"),
    "influence": lambda: columns(of().influence()[:3], "leverage student_resid cooks_d dffits"),
    "anova of two fits": lambda: columns(compare(of("y ~ x"), of()).tests, "F p"),
    "Anova, type II": lambda: crossed().anova(2).F,
    "Anova, type III": lambda: crossed().anova(3).F,
    "linearHypothesis": lambda: [(test := of().test("g[T.b] = g[T.c]")).F, test.p],
    "deltaMethod": lambda: columns(of().estimate("`g[T.b]` / x"), "estimate se"),
    "emmeans": lambda: columns(crossed().means("g"), "estimate se"),
    "pairs": lambda: columns(of().contrasts("g"), "estimate se p"),
    "emmeans beside a 0/1 number": lambda: of("y ~ g + C(yes)").means("g").estimate,
    "vcovHC": lambda: table(of(se="HC3"), "se p"),
    "NeweyWest": lambda: table(of(se=NeweyWest(4)), "se p"),
    "bptest": lambda: named_test("Breusch-Pagan"),
    "bgtest": lambda: named_test("Breusch-Godfrey"),
    "resettest": lambda: named_test("RESET"),
    "svyglm": lambda: survey(se="HC1"),
    "svyglm with clusters": lambda: survey(cluster="id", se="CR1"),
    "lm_robust": lambda: table(of(cluster="id", se="CR2"), "se df"),
    "lm_robust with weights": lambda: table(of(cluster="id", se="CR2", weights="w"), "se df"),
    "feols with clusters": lambda: table(of(cluster="id", se="CR1"), "se p"),
    "feols with two-way clusters": lambda: of("y ~ x", PANEL, cluster=["id", "year"], se="CR1").bse,
    "feols repairs a covariance": lambda: (
        of("y ~ x + z + g * h", cluster=["id", "w"], se="CR1").bse
    ),
    "feols with fixed effects": lambda: table(of("y ~ x", PANEL, absorb="id")),
    "feols with crossed effects": lambda: table(
        of("y ~ x", PANEL, absorb=["id", "region:year"], cluster="id", se="CR1")
    ),
    "feols with instruments": lambda: table(of("y ~ x + u", instruments="x ~ z")),
    "feols with lags": lambda: table(of("y ~ lag(x) + lead(x) + diff(x)", PANEL, **BY_YEAR)),
    "feols event study": lambda: table(
        of(
            "y ~ treated:C(year, Treatment(1999))",
            PANEL,
            absorb=["id", "year"],
            cluster="id",
            se="CR1",
        )
    ),
    "feols's tests of instruments": lambda: (
        of("y ~ x", instruments="x ~ z + u").instrument_tests().statistic.iloc[[0, 2, 1]]
    ),
    "vcovPL": lambda: of("y ~ x", PANEL, se=NeweyWest(2), **BY_YEAR).bse,
    "lm.ridge": lambda: of("y ~ x + z + u", ridge=Ridge(2, standardize=True)).params,
    "glmnet": lambda: of("y ~ x + z + u", lasso=0.2 * N).params,
    "rq": lambda: of("y ~ x + z", loss="absolute").params,
    "rq at 0.9": lambda: table(of("y ~ x + z", quantile=0.9), "estimate", "llf"),
    "rq's kernel errors": lambda: of("y ~ x + z", loss="absolute").bse,
    "cv.glm": lambda: of().cross_validate(folds=N).mse,
    "logistic": lambda: table(logit(), "estimate se p", "aic"),
    "logistic profile": lambda: columns(logit().conf_int(method="profile"), "lower upper"),
    "Poisson": lambda: table(
        of("count ~ x + offset(log(w))", family="poisson", se="classical"), "estimate se p", "aic"
    ),
    "probit": lambda: of("yes ~ x", family="probit").params,
    "gamma": lambda: of("cost ~ x", family="gamma").params,
    "glm.nb": lambda: [
        *(result := of("count ~ x", family="negative_binomial")).params,
        *result.other_params.estimate,
        result.aic,
    ],
    "survreg": lambda: [
        *table(weibull(), "estimate se p"),
        weibull().other_params.estimate["sigma"],
        weibull().aic,
    ],
    "survreg's median": lambda: weibull().predict(ROWS[:3]),
    "survreg for a limit": lambda: table(of("censored(y, left=0) ~ x")),
    "survreg for intervals": lambda: table(of("interval(floor(y), floor(y) + 1) ~ x")),
    "avg_slopes": lambda: columns(logit().effect("x"), "estimate se"),
    "avg_comparisons": lambda: columns(logit().effect("g"), "estimate se"),
    "lmer": lambda: table(slopes(), "estimate se df", "llf"),
    "lmer's F": lambda: slopes().anova(3).F,
    "lmer with Kenward-Roger": lambda: slopes(se="KR").bse,
    "mmrm": lambda: table(visits(), "estimate se df", "llf"),
    "mmrm's F": lambda: visits().anova(3).F.iloc[-1],
    "mmrm with Kenward-Roger": lambda: table(visits(se="KR"), "se df"),
    "gls": lambda: table(of(variance="~ g", se="classical")),
    "lmList": lambda: columns(
        fit_many("y ~ x", ROWS, by="g").table().xs("x", level="coefficient"), "estimate se"
    ),
    "t.test": lambda: columns(of("y ~ h", variance="~ h").table()[1:], "se df p"),
    "pool": lambda: table(pooled(), "estimate se df"),
    "D1": lambda: pooled().anova().F["g"],
    "ns with boundary knots": lambda: of("y ~ ns(x, 3, lower_bound=-2, upper_bound=2)").params,
    "vif": lambda: of("y ~ x + z + g").vif(),
    "vcovJK": lambda: of(cluster="id").bse,
    "p-values of the named tests": lambda: (
        of().specification_tests().p[["Breusch-Pagan", "Breusch-Godfrey", "RESET"]]
    ),
    "grouped logistic": lambda: table(
        of("cbind(count, w) ~ x", se="classical"), "estimate se p", "aic"
    ),
    "vcovHC of Poisson": lambda: of("count ~ x + offset(log(w))", family="poisson").bse,
    "vcovHC of grouped logistic": lambda: of("cbind(count, w) ~ x").bse,
    "glm's mean": lambda: logit().predict(ROWS[:3]),
    "survreg, lognormal": lambda: table(of("Surv(cost, yes) ~ x", family="lognormal")),
    "survreg, log-logistic": lambda: table(of("Surv(cost, yes) ~ x", family="loglogistic")),
    "lmer, uncorrelated": lambda: mixed("score ~ arm * week + (week || patient)"),
    "lmer, nested": lambda: mixed("score ~ arm * week + (1 | site/patient)"),
    "lmer, crossed": lambda: mixed("y ~ x + (1 | id) + (1 | year)", PANEL),
    "lmer's predictions": lambda: slopes().predict(VISITS[:3]),
    "mmrm, AR(1)": lambda: table(visits("ar1"), "estimate se df"),
    "mmrm, exchangeable": lambda: table(visits("exchangeable"), "estimate se df"),
    "a dot": lambda: of("y ~ log(cost) + cost + .", ROWS[["y", "cost", "z"]]).params,
    "an ordered factor": lambda: of("y ~ C(g, Poly)").params,
    "glmnet with weights": lambda: (
        of("y ~ x + z + u", weights="w", lasso=0.2 * ROWS.w.sum()).params
    ),
    "subset": lambda: of("y ~ x", ROWS.query("z > 0")).params,
}
# Where R stops its optimiser early, interpolates, or differentiates numerically.
TOLERANCES = {
    "logistic profile": 1e-3,
    "lmer": 1e-4,
    "mmrm": 1e-4,
    "mmrm's F": 1e-4,
    "mmrm with Kenward-Roger": 1e-4,
    "lmer with Kenward-Roger": 1e-3,  # pbkrtest takes the expected information
}


@pytest.mark.parametrize("name", CALLS)
def test_the_call_gives_rs_numbers(name):
    expected = np.array(figures()[name], dtype=float)
    with without_warnings():
        found = np.atleast_1d(CALLS[name]())
    assert found.shape == expected.shape
    assert_allclose(found, expected, rtol=TOLERANCES.get(name, 1e-5))


def test_every_figure_has_a_call():
    assert set(figures()) == {"versions", "differences", *CALLS}


# The rest follows the manual's table of results that differ on purpose.


def in_r(name):
    return np.array(figures()["differences"][name], dtype=float)


def differ(ours, theirs, by=1e-3):
    return not np.allclose(ours, theirs, rtol=by, atol=0)


def test_statsmodels_does_not_count_the_variance_in_aic_and_bic():
    ours, theirs = of(), smf.ols("y ~ x + g", ROWS).fit()
    assert_allclose([ours.aic - theirs.aic, ours.bic - theirs.bic], [2, np.log(N)])


def test_statsmodels_puts_factors_first_and_numbers_the_limits():
    ours, theirs = of(), smf.ols("y ~ x + g", ROWS).fit()
    assert list(ours.params.index) == ["Intercept", "x", "g[T.b]", "g[T.c]"]
    assert list(theirs.params.index) == ["Intercept", "g[T.b]", "g[T.c]", "x"]
    assert (list(ours.conf_int()), list(theirs.conf_int())) == (["lower", "upper"], [0, 1])
    assert_allclose(of("y ~ g + x").anova(1).F, sm.stats.anova_lm(theirs).F[:2])


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_statsmodels_shares_out_the_effect_of_a_dependent_column():
    with pytest.warns(FormulaRegWarning):
        ours = of("y ~ x + I(2 * x)").params
    theirs = smf.ols("y ~ x + I(2 * x)", ROWS).fit().params
    assert np.isnan(ours.iloc[2])
    assert_allclose(theirs[1:], ours["x"] * np.array([1, 2]) / 5)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_a_column_far_from_zero_is_dropped_by_r_and_spoilt_by_statsmodels():
    slope = of("y ~ t").params["t"]
    assert_allclose(of("y ~ I(t + 1e10)").params.iloc[1], slope, rtol=1e-12)
    assert np.isnan(in_r("a column far from zero")[1])
    assert differ(smf.ols("y ~ I(t + 1e10)", ROWS).fit().params.iloc[1], slope)


def test_statsmodels_counts_rows_with_no_weight():
    data = ROWS.eval("w = w - 1")
    with np.errstate(divide="ignore"):
        theirs = smf.wls("y ~ x", data, weights=data.w).fit()
    ours = of("y ~ x", data, weights="w")
    assert (ours.nobs, theirs.nobs) == (80, N)
    assert_allclose(ours.params, theirs.params)


def test_a_perfect_fit_has_no_p_values_where_the_others_report_noise():
    formula = "I(0.1 + 0.3 * x) ~ x + z"
    with without_warnings():
        ours = of(formula)
    assert (ours.sigma2, ours.llf) == (0, np.inf)
    assert ours.pvalues.isna().all()
    assert np.isfinite([*in_r("a perfect fit"), *smf.ols(formula, ROWS).fit().pvalues]).all()


def test_the_dot_leaves_out_a_column_that_is_already_used():
    assert len(of("y ~ log(cost) + .", ROWS[["y", "cost", "z"]]).params) == 3
    assert len(figures()["a dot"]) == 4


def test_an_ordered_category_has_treatment_coding():
    ordered = of("y ~ g", ROWS.assign(g=pd.Categorical(ROWS.g, ordered=True)))
    assert_allclose(ordered.params, of("y ~ g").params)
    assert differ(ordered.params, figures()["an ordered factor"])


def test_scale_divides_as_patsy_does():
    assert_allclose(of("y ~ scale(x)").params, smf.ols("y ~ scale(x)", ROWS).fit().params)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({"se": "HC3"}, {"cov_type": "HC3"}),
        ({"se": "CR1", "cluster": "id"}, {"cov_type": "cluster", "cov_kwds": {"groups": ROWS.id}}),
        ({"se": NeweyWest(4)}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 4}}),
    ],
)
def test_statsmodels_gives_our_robust_p_values_only_with_use_t(options, settings):
    ours, model = of("y ~ u", **options), smf.ols("y ~ u", ROWS)
    assert_allclose(ours.bse, model.fit(**settings).bse)
    assert (ours.pvalues > model.fit(**settings).pvalues).all()
    assert_allclose(ours.pvalues, model.fit(**settings, use_t=True).pvalues)


def test_the_default_for_clusters_is_not_cr1():
    assert differ(of(cluster="id").bse, figures()["feols with clusters"][:4])
    assert (of(cluster="id").table().df < ROWS.id.nunique() - 1).all()
    one = ROWS.eval("treated = id == 0")
    with without_warnings():
        assert np.isnan(of("y ~ treated", one, cluster="id").bse.iloc[1])
        assert of("y ~ treated", one, cluster="id", se="CR1").bse.iloc[1] > 0


def test_svyglm_has_smaller_errors():
    assert (of("y ~ x", weights=Sampling("w")).bse > figures()["svyglm"][2:]).all()


def test_sandwich_has_other_newey_west_errors_by_default():
    assert all(differ(of(se=NeweyWest(lags)).bse, in_r("NeweyWest")) for lags in range(1, 13))


def test_fixest_has_a_factor_and_more_df_for_driscoll_kraay():
    ours = of("y ~ x", PANEL, se=NeweyWest(2), **BY_YEAR).table()
    se, t, p = in_r("feols with Driscoll-Kraay").reshape(3, -1)
    n, periods = len(PANEL), PANEL.year.nunique()
    assert_allclose(ours.se * np.sqrt(periods / (periods - 1) * (n - 1) / (n - 2)), se, rtol=1e-6)
    assert_allclose(2 * stats.t.sf(t, periods - 1), p, rtol=1e-5)
    assert_allclose(ours.df, 1.5 * periods / 3)


@pytest.mark.parametrize(
    ("name", "formula", "quantile"),
    [("rq of counts", "count ~ h", 0.5), ("rq at 0.99", "y ~ h", 0.99)],
)
def test_quantreg_gives_errors_where_we_withhold_them(name, formula, quantile):
    with without_warnings():
        assert of(formula, quantile=quantile).bse.isna().all()
        assert (of(formula, quantile=quantile, se="HC0").bse > 0).all()
    assert (in_r(name) > 0).all()


def test_a_far_quantile_has_quantregs_errors_on_fewer_df():
    ours, (se, t, p) = of("y ~ x + z", quantile=0.9).table(), in_r("rq at 0.9").reshape(3, -1)
    assert_allclose(ours.se, se, rtol=1e-5)
    assert_allclose(2 * stats.t.sf(abs(t), N - 3), p, rtol=1e-5, atol=1e-15)
    assert (ours.df < 20).all()


def test_default_errors_allow_for_the_overdispersion_that_glm_ignores():
    ours = of("count ~ x + offset(log(w))", family="poisson")
    assert (ours.bse > 1.1 * np.array(figures()["Poisson"][2:4])).all()
    assert differ(of("cbind(count, w) ~ x").bse, figures()["grouped logistic"][2:4])
    assert differ(of("cost ~ x", family="gamma").bse, in_r("gamma"))


@pytest.mark.parametrize(
    ("name", "formula", "family", "peer"),
    [
        ("probit", "yes ~ x", "probit", smf.probit),
        ("glm.nb", "count ~ x", "negative_binomial", smf.negativebinomial),
    ],
)
def test_classical_errors_are_from_the_observed_information(name, formula, family, peer):
    ours = of(formula, family=family, se="classical").bse
    assert_allclose(ours, peer(formula, ROWS).fit(method="newton", disp=False).bse[:2], rtol=1e-5)
    assert differ(ours, in_r(name))
    assert_allclose(ours, in_r(name), rtol=0.1)


def test_classical_gamma_errors_are_from_the_observed_information():
    def loglike(theta):
        mean = np.exp(theta[0] + theta[1] * ROWS.x)
        return stats.gamma.logpdf(ROWS.cost, theta[2], scale=mean / theta[2]).sum()

    ours = of("cost ~ x", family="gamma", se="classical")
    hessian = approx_hess(np.array([*ours.params, *ours.other_params.estimate]), loglike)
    assert_allclose(ours.bse, np.sqrt(np.diag(np.linalg.inv(-hessian)))[:2], rtol=1e-5)
    assert differ(ours.bse, in_r("gamma"))


def test_censored_fits_have_survregs_errors_with_t_tests():
    ours = of("Surv(cost, yes) ~ x + g")
    assert_allclose(ours.bse, figures()["survreg"][4:8], rtol=1e-5)
    assert (ours.pvalues > figures()["survreg"][8:12]).all()


def test_predictions_are_not_on_rs_default_scales():
    assert_allclose(np.log((p := logit().predict(ROWS[:3])) / (1 - p)), in_r("glm's prediction"))
    at_scale = weibull().predict(ROWS[:3], quantile=1 - np.exp(-1))
    assert_allclose(at_scale, in_r("survreg's prediction"), rtol=1e-5)
    assert (weibull().predict(ROWS[:3]) < at_scale).all()


def test_separation_gives_nan_where_glm_gives_a_huge_estimate():
    with pytest.warns(FormulaRegWarning, match=r"g\[T.c\]"):
        ours = of('I(yes * (g != "c")) ~ x + g', family="binomial").table()
    estimate, se = in_r("separation").reshape(2, -1)
    assert np.isnan(ours.estimate.iloc[3])
    assert se[3] > -estimate[3] > 15
    assert_allclose(columns(ours[:3], "estimate se"), [*estimate[:3], *se[:3]], rtol=1e-4)


def test_kenward_roger_differs_slightly_from_lmertests():
    assert differ(slopes(se="KR").bse, figures()["lmer with Kenward-Roger"], by=1e-5)


def test_joint_tests_of_unbalanced_mixed_fits_have_fewer_df_than_lmertests_and_mmrms():
    fits = of("score ~ arm * C(week) + (week | patient)", VISITS), visits()
    found = [result.anova(3).df_denom.iloc[-1] for result in fits]
    assert np.less(found, in_r("joint df")).all()


def test_lmertest_has_another_f_for_the_earlier_terms_of_an_unbalanced_design():
    ours = of("score ~ arm * C(week) + (week | patient)", VISITS).anova(1).F.to_numpy()
    assert differ(ours[:1], in_r("lmerTest's type 1")[:1])
    assert_allclose(ours[-1], in_r("lmerTest's type 1")[-1], rtol=1e-3)


def test_fixests_sargan_test_counts_every_row():
    tests = of("y ~ x", absorb="id", instruments="x ~ z + u").instrument_tests()
    every = tests.statistic["over-identification"] * N / (N - ROWS.id.nunique() + 1)
    assert_allclose(every, in_r("Sargan with effects"), rtol=1e-6)


def test_gls_tests_on_the_residual_df():
    t, p = in_r("gls").reshape(2, -1)
    ours = of(variance="~ g", se="classical").table()
    assert_allclose(2 * stats.t.sf(t, N - 4), p, rtol=1e-5)
    assert_allclose(ours.t, t, rtol=1e-5)
    assert (ours.df < N - 4).all()


def test_a_variance_that_lme4_calls_singular_is_zero_with_no_warning():
    singular, llf = in_r("singular")
    ours = of("u ~ x + (1 | h)")
    assert singular
    assert ours.random_covariance["h"].iloc[0, 0] == 0
    assert_allclose(ours.llf, llf)


def test_predicted_effects_are_lme4s_with_larger_errors():
    effects, errors = in_r("ranef").reshape(2, -1)
    ours = of("y ~ x + (1 | id)", PANEL)
    assert_allclose(ours.random_effects["id"].iloc[:3, 0], effects, rtol=1e-5)
    assert (ours.random_effects_se["id"].iloc[:3, 0] > errors).all()


def test_lmlist_pools_the_variance():
    assert differ(figures()["lmList"][3:], in_r("lmList"))
    assert_allclose(of("y ~ 0 + g + g:x").bse[3:], in_r("lmList"), rtol=1e-6)


def test_type_iii_needs_no_sum_contrasts():
    assert_allclose(of("y ~ x + C(g, Sum) * C(h, Sum)").anova(3).F, crossed().anova(3).F)
    assert differ(crossed().anova(3).F, in_r("Anova, type III"))
    theirs = sm.stats.anova_lm(smf.ols("y ~ x + g * h", ROWS).fit(), typ=3).F
    assert_allclose(theirs[["x", "g", "h", "g:h"]], in_r("Anova, type III"))


def test_means_hold_a_0_1_number_at_its_mean():
    ours = of("y ~ g + yes")
    assert_allclose(ours.means("g"), ours.means("g", at={"yes": ROWS.yes.mean()}))
    assert differ(ours.means("g").estimate, figures()["emmeans beside a 0/1 number"])


def test_an_effect_has_one_p_on_every_scale():
    ours = of("yes ~ x + h", family="binomial")
    difference, ratio = (ours.effect("h", scale=scale).iloc[0] for scale in ("difference", "ratio"))
    assert_allclose(difference.p, ratio.p)
    assert differ(*in_r("risk difference and ratio"))
    estimate, *limits = in_r("risk difference")
    assert_allclose(difference.estimate + np.array([-1.96, 1.96]) * difference.se, limits, 1e-3)
    assert_allclose(difference.estimate, estimate)
    assert differ([difference.lower, difference.upper], limits)


def test_pooled_joint_tests_have_other_df_than_mices():
    assert differ(pooled().anova().df_denom["g"], in_r("D1"))


def test_a_weak_instrument_has_fixests_t_but_not_its_p():
    ours = of("y ~ x", instruments="x ~ u").table().loc["x"]
    assert_allclose(ours[["estimate", "se", "t"]], in_r("a weak instrument")[:3], rtol=1e-6)
    assert differ(ours.p, in_r("a weak instrument")[3])
    assert_allclose(ours.p, of("y ~ u").pvalues["u"])


def test_ridge_is_scikit_learns_and_statsmodels_shrinks_the_intercept():
    theirs = linear_model.Ridge(6).fit(ROWS[["x", "z"]], ROWS.y)
    assert_allclose(of("y ~ x + z", ridge=6).params, [theirs.intercept_, *theirs.coef_])
    theirs = smf.ols("y ~ x + z", ROWS).fit_regularized(alpha=0.05, L1_wt=0)
    ridge = Ridge(0.05 * N, penalize_intercept=True)
    assert_allclose(of("y ~ x + z", ridge=ridge).params, theirs.params)


@pytest.mark.parametrize("share", [1, 0.4])
def test_the_elastic_net_is_scikit_learns_and_statsmodels_without_standardising(share):
    lasso, ridge = Lasso(N * 0.1 * share, standardize=False), N * 0.1 * (1 - share)
    ours = of("y ~ x + z + u", lasso=lasso, ridge=ridge).params
    theirs = linear_model.ElasticNet(0.1, l1_ratio=share, tol=1e-12)
    theirs.fit(ROWS[["x", "z", "u"]], ROWS.y)
    assert_allclose(ours, [theirs.intercept_, *theirs.coef_], atol=1e-8)
    assert differ(of("y ~ x + z + u", lasso=lasso.strength, ridge=ridge).params, ours)
    model = smf.ols("y ~ x + z + u", ROWS)
    free_intercept = model.fit_regularized(alpha=[0, 0.1, 0.1, 0.1], L1_wt=share)
    assert_allclose(ours, free_intercept.params, atol=1e-6)


def test_cv_takes_the_least_error_and_glmnet_a_stronger_penalty():
    least, one_se, *coefficients = in_r("cv.glmnet")
    assert one_se > least
    assert_allclose(of("y ~ x + z + u", lasso=one_se * N).params, coefficients, rtol=1e-5)
    ours = of("y ~ x + z + u", lasso="cv")
    assert_allclose(ours.lasso, ours.path.cv_error.idxmin())


def test_stars_mark_other_levels_than_summary_cols():
    ours, theirs = of(), smf.ols("y ~ x + g", ROWS).fit()
    assert 0.05 < ours.pvalues["g[T.c]"] < 0.1

    def is_starred(**options):
        text = formulareg.table(ours, keep="g[T.c]", digits=4, **options).to_text()
        return "0.6013*" in text

    assert "0.6013*" in str(summary_col([theirs], stars=True))
    assert not is_starred()
    assert not is_starred(stars=True)
    assert is_starred(stars=[0.1, 0.05, 0.01])


def test_frequency_weights_are_statsmodels():
    theirs = smf.glm("y ~ x", ROWS, freq_weights=ROWS.w).fit()
    assert_allclose(table(of("y ~ x", weights=Frequency("w"))), [*theirs.params, *theirs.bse])


if __name__ == "__main__":
    for name, frame in {"rows": ROWS, "panel": PANEL, "visits": VISITS}.items():
        frame.to_csv(Path(sys.argv[1]) / f"{name}.csv", index=False)
