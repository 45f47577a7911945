"""Robust errors and absorbed effects, against statsmodels and against real refits."""

import numpy as np
import pandas as pd
import patsy
import pytest
from conftest import synthetic
from numpy.testing import assert_allclose
from oracles import assert_same_fit, quiet_fit, statsmodels_fit

from formulareg import FormulaRegError, FormulaRegWarning, NeweyWest, fit

MANY_LEVELS = "y ~ x + C(firm * 8 + year % 8)"


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x * g", "y ~ 0 + g + x", MANY_LEVELS])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("se", ["HC0", "HC1", "HC2", "HC3", "CR1", "NW"])
def test_errors_match_statsmodels(formula, weights, se):
    df = synthetic(900).assign(batch=np.arange(900) % 150)
    ours, theirs = {
        "CR1": (
            {"cluster": "batch", "se": "CR1"},
            {"cov_type": "cluster", "cov_kwds": {"groups": df.batch}},
        ),
        "NW": ({"se": NeweyWest(4)}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 4}}),
    }.get(se, ({"se": se}, {"cov_type": se}))
    result, expected = (
        fit(formula, df, weights=weights, **ours),
        statsmodels_fit(formula, df, weights, **theirs),
    )
    assert_same_fit(result, expected)
    assert_allclose(result.pvalues, expected.pvalues[result.params.index], rtol=1e-6)
    assert_allclose(result.test("x = 2").pvalue, expected.f_test("x = 2").pvalue, rtol=1e-6)
    if "0 +" not in formula:
        assert_allclose(
            [result.fvalue, result.f_pvalue], [expected.fvalue, expected.f_pvalue], rtol=1e-6
        )


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"ridge": 5.0}, {"absorb": "firm"}])
def test_cr3_is_the_jackknife(df, options):
    result = fit("y ~ x + g", df, cluster="firm", se="CR3", **options)
    moves = np.array(
        [fit("y ~ x + g", df[df.firm != k], **options).params - result.params for k in range(12)]
    )
    assert_allclose(result.cov_params(), 11 / 12 * moves.T @ moves)


def test_ridge_has_a_sandwich_too(df):
    x = np.asarray(patsy.dmatrix("x + z", df))
    result = fit("y ~ x + z", df, ridge=9.0, se="HC0")
    scores = (x * result.resid.to_numpy()[:, None]) @ np.linalg.inv(x.T @ x + np.diag([0, 9, 9]))
    assert_allclose(result.cov_params(), scores.T @ scores)


def test_newey_west_sorts_by_time(df):
    shuffled = df.assign(t=pd.date_range("2020", periods=len(df))).sample(frac=1, random_state=0)
    assert_same_fit(
        fit("y ~ x", shuffled, se=NeweyWest(3, time="t")), fit("y ~ x", df, se=NeweyWest(3))
    )
    with pytest.raises(FormulaRegError, match="repeats"):
        fit("y ~ x", df, se=NeweyWest(3, time="year"))


def test_a_test_of_more_constraints_than_clusters_is_undefined(df):
    assert np.isnan(fit("y ~ x + z + w", df, cluster="g").fvalue)


def test_a_row_with_full_leverage_is_reported(df):
    df.loc[0, "g"] = "alone"
    with pytest.warns(FormulaRegWarning, match="one row alone determines"):
        result = fit("y ~ x + g", df, se="HC3")
    assert_allclose(result.bse["x"], fit("y ~ x + g", df[1:], se="HC3").bse["x"])


@pytest.mark.parametrize(
    ("absorb", "se"),
    [(["firm"], se) for se in ["classical", "HC1", "HC3"]]
    + [
        (["firm", "year"], "classical"),
        (["firm", "year"], "HC1"),
        (["firm", "year", "h"], "classical"),
    ],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_absorbing_equals_the_dummy_fit(df, absorb, se, weights):
    result = fit("y ~ x * g", df, absorb=absorb, se=se, weights=weights)
    dummies = " + ".join(f"C({name})" for name in absorb)
    expected = fit(f"y ~ x * g + {dummies}", df, se=se, weights=weights)
    names = result.params.index
    assert "Intercept" not in names
    assert_allclose(
        result.table()[["estimate", "se", "p"]],
        expected.table().loc[names, ["estimate", "se", "p"]],
    )
    for member in ["df_resid", "sigma2", "llf", "aic", "rsquared", "rsquared_adj", "resid", "mae"]:
        assert_allclose(getattr(result, member), getattr(expected, member), err_msg=member)
    only_effects = fit(f"y ~ {dummies}", df, weights=weights)
    assert_allclose(result.rsquared_within, 1 - result.mse / only_effects.mse)
    for kind in (2, 3):
        assert_allclose(result.anova(kind), expected.anova(kind).loc[result.anova().index])
    assert_allclose(result.contrasts("g"), expected.contrasts("g"))
    new = df.assign(x=df.x[::-1].to_numpy(), year=df.year[::-1].to_numpy())
    assert_allclose(result.predict(new), expected.predict(new))
    slopes = patsy.dmatrix("x * g", df, return_type="dataframe")[names] @ result.params
    assert_allclose(
        slopes + sum(df[name].map(result.fixed_effects[name]) for name in absorb),
        result.fittedvalues,
    )
    if len(absorb) == 1:
        assert_allclose(result.influence(), expected.influence())


def test_singletons_are_dropped_and_counted(df):
    df.loc[0, "firm"], df.loc[[0, 1], "year"], df.loc[2, "x"] = 99, 1990, np.nan
    result = fit("y ~ x", df, absorb=["firm", "year"])
    assert (result.nobs, result.dropped.count, result.dropped.singletons) == (117, 3, 2)
    assert_same_fit(result, fit("y ~ x", df[3:], absorb=["firm", "year"]))


def test_a_swallowed_predictor_is_aliased_by_name(df):
    df["size"] = np.sqrt(df.firm + 1) + 0.1 * df.year
    with pytest.warns(FormulaRegWarning, match="size = absorbed effects"):
        result = fit("y ~ size + x", df, absorb=["firm", "year"])
    assert result.aliased == ["size"]
    assert_allclose(result.bse["x"], fit("y ~ x", df, absorb=["firm", "year"]).bse["x"])
    new = df[:2].assign(size=df["size"] + pd.Series([0, 0.5]))
    with pytest.warns(FormulaRegWarning, match="cannot determine"):
        assert_allclose(result.predict(new), [result.fittedvalues[0], np.nan])


def test_separate_components_count_in_df_and_cannot_be_crossed(df):
    df["year"] += 100 * (df.firm >= 6)
    result = fit("y ~ x", df, absorb=["firm", "year"])
    expected = quiet_fit("y ~ x + C(firm) + C(year)", df)
    assert result.df_resid == expected.df_resid
    with pytest.warns(FormulaRegWarning, match="cannot determine"):
        predicted = result.predict({"x": 5, "firm": [0, 0], "year": [2001, 2101]})
    assert predicted.isna().tolist() == [False, True]


def test_effects_alone(df):
    result = fit("y ~ 1", df, absorb="firm")
    assert_allclose(result.fixed_effects["firm"], df.groupby("firm").y.mean())
    assert "firm (12 levels)" in str(result.summary())


@pytest.mark.parametrize("options", [{"se": "HC3"}, {"se": "CR3", "cluster": "row"}])
def test_a_missing_value_code_in_a_predictor_still_has_its_jackknife_error(df, options):
    df.loc[0, "x"] = 9_999_999
    result = fit("y ~ x", df.assign(row=df.index), **options)
    moves = [fit("y ~ x", df.drop(row)).params["x"] - result.params["x"] for row in df.index]
    assert_allclose(result.bse["x"], np.linalg.norm(moves), rtol=0.01)


def test_cr3_warns_of_a_coefficient_that_one_cluster_determines(df):
    with pytest.warns(FormulaRegWarning, match="one cluster alone determines"):
        fit("y ~ x + I(firm == 3)", df, cluster="firm", se="CR3")


def test_a_perfect_median_fit_with_clusters(df):
    result = fit("I(x + z) ~ x + z", df, loss="absolute", cluster="firm")
    assert (result.bse == 0).all() and result.pvalues.isna().all()


def test_effects_that_dwarf_the_noise_do_not_make_a_perfect_fit(df):
    result = fit("y ~ x", df.assign(y=df.y + 1e9 * df.firm), absorb="firm")
    assert_allclose(result.bse, fit("y ~ x", df, absorb="firm").bse, rtol=1e-5)
