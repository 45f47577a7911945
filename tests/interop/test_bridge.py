import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import synthetic
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm

from formulareg import FormulaRegWarning, GaussianMLE, NeweyWest, NotAvailableError, fit

FORMULA = "y ~ x + z + g"


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("se", ["classical", "HC0", "HC1", "HC2", "HC3", "CR1", NeweyWest(2)])
def test_it_is_what_statsmodels_would_have_fitted(df, se, weights):
    df.loc[7, "x"] = np.nan
    df, settings = df.rename(index="r{}".format), {"cov_type": se}
    rows = df.dropna()
    if se == "CR1":
        settings = {"cov_type": "cluster", "cov_kwds": {"groups": rows.firm}}
    elif isinstance(se, NeweyWest):
        settings = {"cov_type": "HAC", "cov_kwds": {"maxlags": 2, "use_correction": False}}
    native = smf.wls(FORMULA, rows, weights=rows.w if weights else 1.0)
    native = native.fit(use_t=True, **({} if se == "classical" else settings))
    ours = fit(FORMULA, df, weights=weights, se=se, cluster="firm" if se == "CR1" else None)
    handed = ours.to_statsmodels()
    assert handed.params.index.tolist() == ours.params.index.tolist()
    assert handed.cov_type == native.cov_type and "Intercept" in str(handed.summary())
    pd.testing.assert_series_equal(handed.resid, native.resid)
    for name in ("params", "bse", "pvalues"):
        assert_allclose(getattr(handed, name), getattr(native, name)[ours.params.index], rtol=1e-7)
    for name in ("llf", "rsquared_adj", "fvalue", "f_pvalue", "df_resid", "df_model"):
        assert_allclose(getattr(handed, name), getattr(native, name), rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "firm", "se": "CR3"},
        {"cluster": ["firm", "year"]},
        {"cluster": ["firm", "year"], "se": "CR1"},
        {"loss": "absolute", "cluster": "firm", "se": "CR1"},
        {"loss": "absolute"},
        {"loss": "absolute", "cluster": "firm"},
    ],
    ids=str,
)
def test_covariances_that_statsmodels_lacks_are_carried_over(df, options):
    ours = fit("y ~ x + z", df, **options)
    handed = ours.to_statsmodels()
    assert_allclose(handed.conf_int(), ours.conf_int())
    assert_allclose(handed.pvalues, ours.pvalues)
    if ours.table().df.nunique() == 1:
        assert_allclose(handed.f_test("x = 2, z = -1").pvalue, ours.test("x = 2, z = -1").p)
        limits = ours.predict_interval(df, "confidence")[["lower", "upper"]]
        assert_allclose(handed.get_prediction(df).conf_int(), limits)
    else:
        assert (
            handed.f_test("x = 2").df_denom == handed.get_prediction().df == ours.table().df.min()
        )
    assert "Intercept" in str(handed.summary())
    if "loss" in options:
        assert_allclose(handed.model.fit(p_tol=1e-10).params, ours.params, atol=1e-3)


@pytest.mark.parametrize("se", [None, "CR1", "CR2"])
@pytest.mark.parametrize("terms", ["x + z + g", "0 + g + x + z", "x + I(2 * x) + z + g"])
@pytest.mark.filterwarnings("ignore:some columns add nothing")
def test_joint_tests_are_ours(df, terms, se):
    ours = fit("y ~ " + terms, df.assign(few=df.index % 9), cluster="few", se=se)
    handed = pickle.loads(pickle.dumps(ours.to_statsmodels()))
    assert_allclose([handed.f_pvalue, handed.fvalue], [ours.f_pvalue, ours.fvalue], rtol=1e-6)
    assert_allclose(handed.f_test("x = 2, z = -1").pvalue, ours.test("x = 2, z = -1").p, rtol=1e-6)
    if terms == "x + z + g":
        assert_allclose(anova_lm(handed, typ=2)["PR(>F)"]["g"], ours.anova(2).p["g"], rtol=1e-6)


@pytest.mark.parametrize("weights", [None, "w"])
def test_statsmodels_can_change_the_covariance(df, weights):
    handed = fit("y ~ x + z", df, weights=weights, cluster="firm").to_statsmodels()
    native = smf.wls("y ~ x + z", df, weights=df.w if weights else 1.0).fit()
    ours, theirs = (own.get_robustcov_results("HC1") for own in (handed, native))
    assert_allclose([*ours.pvalues, ours.fvalue], [*theirs.pvalues, theirs.fvalue], rtol=1e-6)
    assert_allclose(ours.conf_int(), theirs.conf_int())


def test_the_handed_model_test_keeps_its_level_with_few_clusters():
    random, found = np.random.default_rng(0), []
    for _ in range(100):
        data = pd.DataFrame(random.normal(size=(120, 7)), columns=list("yabcdef"))
        ours = fit("y ~ .", data.assign(few=data.index % 10), cluster="few")
        found.append(ours.to_statsmodels().f_pvalue)
    assert np.mean(np.greater(found, 0.05)) >= 0.92


@pytest.mark.parametrize(
    "terms",
    ["x * g + log(z)", "0 + g:h + poly(x, 2)", "bs(z, df=4):h + C(year, Sum)", "I(x > 5) + g", "1"],
)
def test_predictions_from_a_frame(df, terms):
    ours, new = fit("y ~ " + terms, df), df[5:15].copy()
    handed = ours.to_statsmodels()
    assert_allclose(
        handed.get_prediction(new).summary_frame()[["obs_ci_lower", "obs_ci_upper"]],
        ours.predict_interval(new)[["lower", "upper"]],
    )
    new.loc[6, "x"], new.loc[8, "g"] = np.nan, None
    for results in (handed, pickle.loads(pickle.dumps(handed))):
        pd.testing.assert_series_equal(results.predict(new), ours.predict(new))


@pytest.mark.parametrize("weights", [None, "w"])
def test_formula_aware_tools(df, weights):
    ours = fit("y ~ x * g + z", df, weights=weights)
    handed = ours.to_statsmodels()
    for kind in (1, 2):
        table = anova_lm(handed, typ=kind)
        assert table.index[:-1].tolist() == ours.anova(kind).index.tolist()
        assert_allclose(table.F[:-1], ours.anova(kind).F)
    ours = fit(FORMULA, df, weights=weights)
    pairs = ours.to_statsmodels().t_test_pairwise("g").result_frame
    assert_allclose(pairs["P>|t|"], ours.contrasts("g", adjust="none").p)
    if weights is None:
        cooks = ours.to_statsmodels().get_influence().cooks_distance[0]
        assert_allclose(cooks, ours.influence().cooks_d)


def test_aliased_columns_are_left_out_and_large_units_kept(df):
    with pytest.warns(FormulaRegWarning):
        ours = fit("y ~ x + I(2 * x) + z", df.assign(z=1.7e12 + df.z * 1e10))
    handed = ours.to_statsmodels()
    pd.testing.assert_series_equal(handed.pvalues, ours.pvalues.dropna(), rtol=1e-6, atol=0)
    assert handed.rsquared == pytest.approx(ours.rsquared)


def test_refusals(df):
    for formula, options, name in [
        (FORMULA, {"ridge": 1.0}, "ridge="),
        (FORMULA, {"absorb": "firm"}, "absorb="),
        (FORMULA, {"loss": "absolute", "weights": "w"}, "weights="),
        ("y ~ x + offset(z)", {}, "offset"),
    ]:
        with pytest.raises(NotAvailableError, match=name):
            fit(formula, df, **options).to_statsmodels()
    for make in (fit, GaussianMLE):
        with pytest.raises(NotAvailableError, match="chunks"):
            make(FORMULA, lambda: iter([df[:60], df[60:]])).to_statsmodels()
    with pytest.raises(NotAvailableError, match="perfect"):
        GaussianMLE("y ~ x", df.assign(y=df.x)).to_statsmodels()


@pytest.mark.filterwarnings("ignore::formulareg.errors.FormulaRegWarning")
@pytest.mark.parametrize("method", ["newton", "bfgs", "ncg"])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"ridge": 9.0}, {"absorb": "firm"}])
def test_its_optimisers_reach_our_answer(options, method):
    likelihood = GaussianMLE("y ~ x + I(2 * x) + z", synthetic(seed=2), **options)
    ours, model = likelihood.fit().params.dropna(), likelihood.to_statsmodels()
    assert model.exog_names == [*ours.index, "log_sigma2"]
    assert_allclose(model.score(model.start_params), 0, atol=1e-8)
    away = model.start_params * 1.02 if method == "newton" else np.zeros(len(ours) + 1)
    tight = {"newton": {}, "bfgs": {"gtol": 1e-8}, "ncg": {"avextol": 1e-10}}[method]
    for start in (None, away):
        found = model.fit(start, method, disp=False, **tight)
        assert_allclose(found.params[:-1], ours, atol=1e-4)


def test_likelihood_results(df):
    ours, model = fit(FORMULA, df, weights="w"), GaussianMLE(FORMULA, df, weights="w")
    model = model.to_statsmodels()
    found = model.fit(disp=False)
    assert_allclose([found.llf, found.aic], [ours.llf, ours.aic])
    assert_allclose(model.loglikeobs(found.params).sum(), ours.llf)
    assert_allclose(found.bse[:-1], ours.bse * np.sqrt(ours.df_resid / ours.nobs))
    robust = model.fit(disp=False, cov_type="HC0").bse[:-1]
    assert_allclose(robust, fit(FORMULA, df, weights="w", se="HC0").bse, rtol=1e-5)
    assert "log_sigma2" in str(found.summary())
