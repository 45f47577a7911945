import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import synthetic
from numpy.testing import assert_allclose
from scipy import stats

from formulareg import (
    FormulaRegError,
    FormulaRegWarning,
    NeweyWest,
    NotAvailableError,
    compare,
    fit,
)

SMALL, LARGE = "y ~ x", "y ~ x + z + g"


def one_test(*results, **options):
    return compare(*results, **options).tests.iloc[0]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "small, large",
    [
        (SMALL, LARGE),
        ("y ~ 1", "y ~ 0 + g"),
        ("y ~ 0 + x", SMALL),
        (SMALL, "y ~ bs(x, df=4)"),
        ("y ~ I(x + z)", "y ~ x + z"),
        ("y ~ year", "y ~ C(year)"),
    ],
)
def test_nested_fits_against_statsmodels(df, small, large, weights):
    theirs = [smf.wls(f, df, weights=df.w if weights else 1.0).fit() for f in (small, large)]
    ours = [fit(formula, df, weights=weights) for formula in (small, large)]
    for row in (one_test(*ours), one_test(*ours[::-1])):
        assert_allclose([row.F, row.p, row.df], theirs[1].compare_f_test(theirs[0]), rtol=1e-7)
        assert_allclose([row.lr, row.lr_p, row.df], theirs[1].compare_lr_test(theirs[0]), rtol=1e-7)
    criteria = compare(*ours).criteria
    assert_allclose(criteria.llf, [result.llf for result in theirs])
    assert_allclose(criteria.aic, [result.aic + 2 for result in theirs])
    assert criteria.df.tolist() == [len(result.params) for result in theirs]


@pytest.mark.parametrize("seed", range(20))
def test_nesting_is_the_rank_condition(seed):
    frame, random = synthetic(60, seed), np.random.default_rng(seed)
    terms = ["x", "z", "I(x - z)", "g", "g:h", "x:h"]
    formulas = ["y ~ " + " + ".join(random.choice(terms, k, replace=False)) for k in (1, 2)]
    small, large = (smf.ols(formula, frame).exog for formula in formulas)
    ranks = [np.linalg.matrix_rank(x) for x in (small, large, np.hstack([small, large]))]
    row = one_test(*(fit(formula, frame) for formula in formulas))
    assert ("not nested" in row.note) == (ranks[2] > max(ranks[:2]))


@pytest.mark.parametrize(
    "options",
    [
        {"se": "HC3", "weights": "w"},
        {"cluster": "firm"},
        {"se": NeweyWest(2)},
        {"absorb": ["firm", "year"], "cluster": "firm"},
        {"loss": "absolute"},
    ],
    ids=str,
)
def test_robust_fits_are_tested_under_their_own_covariance(df, options):
    large = fit(LARGE, df, **options)
    for small, hypothesis in [
        (SMALL, "z = 0, g[T.b] = 0, g[T.c] = 0"),
        ("y ~ I(x + z) + g", "x = z"),
        ("y ~ offset(2 * x) + z + g", "x = 2"),
    ]:
        row, wald = one_test(fit(small, df, **options), large), large.test(hypothesis)
        assert_allclose([row.F, row.p, row.df_denom], [wald.F, wald.p, wald.df_denom], rtol=1e-7)
        assert "Wald" in row.note and np.isnan(row.lr) == ("loss" not in options)


def test_nested_medians_are_judged_at_their_level_under_normal_noise():
    random, found = np.random.default_rng(0), []
    for _ in range(150):
        data = dict(zip("yabc", random.normal(size=(4, 150))))
        both = compare(*(fit(own, data, loss="absolute") for own in ("y ~ 1", "y ~ a + b + c")))
        found.append([both.tests.lr_p.iloc[0] < 0.05, both.preferred == "(2)"])
    assert (np.mean(found, axis=0) <= 0.05).all()


def test_nested_medians_with_no_valid_test_are_not_left_to_aic(df):
    coarse = df.assign(y=pd.qcut(df.y, 3, labels=False))
    both = compare(*(fit(f"y ~ {own}", coarse, loss="absolute") for own in "1x"))
    assert both.tests.lr_p.isna().all() and both.preferred is None


def test_a_medians_ratio_is_scaled_by_the_density_of_the_noise():
    """Koenker and Bassett's statistic is 4·f(0) times the fall in Σ|r|. Here f(0) is ½."""
    random = np.random.default_rng(1)
    x = random.normal(size=4000)
    data = {"x": x, "y": 0.06 * x + random.uniform(-1, 1, len(x))}
    small, large = (fit(own, data, loss="absolute") for own in ("y ~ 1", "y ~ x"))
    fall = small.resid.abs().sum() - large.resid.abs().sum()
    assert_allclose(stats.chi2.isf(one_test(small, large).lr_p, 1), 2 * fall, rtol=0.1)


def test_backticks_quote_a_coefficient_in_a_test(df):
    result = fit("y ~ x * g + z", df)
    quoted = result.test("`x:g[T.b]` + x = 1 - `x`, 2 * `z` = g[T.b]")
    assert quoted == result.test("x:g[T.b] + 2 * x = 1, 2 * z = g[T.b]")
    assert_allclose(result.test("`x:g[T.b]` = 0").p, result.pvalues["x:g[T.b]"])
    with pytest.raises(FormulaRegError, match="cannot be read"):
        result.test("`nothing` = 0")


def test_absorbed_effects_count_as_their_dummies(df):
    dummies = one_test(fit("y ~ x + C(year)", df), fit("y ~ x + C(year) + C(firm)", df))
    absorbed = one_test(fit(SMALL, df, absorb="year"), fit(SMALL, df, absorb=["firm", "year"]))
    assert_allclose([absorbed.F, absorbed.lr, absorbed.df], [dummies.F, dummies.lr, dummies.df])


def test_pairs_without_a_test_say_why(df):
    robust = fit(SMALL, df, se="HC1")
    for first, second, reason in [
        (fit("y ~ log(x + 9)", df), fit(LARGE, df), "not nested"),
        (fit("y ~ offset(w)", df), fit(LARGE, df), "not nested"),
        (fit(SMALL, df, absorb="year"), fit(LARGE, df, absorb="firm"), "not nested"),
        (fit(SMALL, df), fit("y ~ center(x)", df), "same model"),
        (fit(SMALL, df), fit(LARGE, df, ridge=1.0), "penalty"),
        (fit(SMALL, df), fit(LARGE, df, loss="absolute"), "losses differ"),
        (robust, fit(SMALL, df, absorb="firm", se="HC1"), "absorbed"),
        (robust, fit(LARGE, df, cluster="h"), "cannot support"),
        (fit("y ~ 1", df[:2]), fit(SMALL, df[:2]), "exact"),
    ]:
        comparison = compare(first, second)
        row = comparison.tests.iloc[0]
        assert reason in row.note and np.isnan([row.F, row.p, row.lr, row.lr_p]).all()
        assert reason in " ".join(str(comparison).split())


@pytest.mark.parametrize("index", [range(120), [0] * 120, [f"r{i}" for i in range(120)]])
def test_different_rows_are_refused_or_refitted(df, index):
    df.loc[1, "y"] = df.y[0]  # so that neither the count nor the response gives it away
    df.loc[0, "x"] = df.loc[1, "z"] = np.nan
    df = df.set_axis(index)
    fits = fit(SMALL, df), fit("y ~ z + g", df)
    with pytest.raises(FormulaRegError, match="different rows(.|\n)*common_rows=True"):
        compare(*fits)
    comparison = compare(*fits, common_rows=True)
    assert_allclose(comparison.criteria.llf, [fit(f.formula, df[2:]).llf for f in fits])
    assert comparison.results["(1)"].dropped.excluded == 1 and fits[0].nobs == 119


def test_common_rows_follows_new_singletons(df):
    df.loc[[0, 1], "firm"] = 99
    df.loc[0, "z"] = np.nan
    both = compare(fit(SMALL, df, absorb="firm"), fit(LARGE, df), common_rows=True)
    assert both.criteria.nobs.tolist() == [118, 118]


def test_rows_of_other_tables_are_matched_by_label(df):
    shuffled = df.sample(frac=1, random_state=0)
    for options in ({}, {"se": "HC1", "weights": "w"}):
        expected = one_test(fit(SMALL, df, **options), fit(LARGE, df, **options))
        found = one_test(fit(SMALL, df, **options), fit(LARGE, shuffled, **options))
        assert pytest.approx(expected.F) == found.F
    found = one_test(fit(SMALL, df[10:]), fit(LARGE, df[:100]), common_rows=True)
    assert pytest.approx(one_test(fit(SMALL, df[10:100]), fit(LARGE, df[10:100])).F) == found.F


def test_refusals(df):
    first, repeated = fit(SMALL, df), df.set_axis(df.firm)
    for results, options, message in [
        ((first, fit("z ~ x", df)), {}, "different responses"),
        ((first, fit(SMALL, df[::-1].reset_index())), {"common_rows": True}, "other values of y"),
        ((first, fit(LARGE, df, weights="w")), {}, "different weights"),
        ((fit(SMALL, df[:60]), fit(SMALL, df[60:])), {}, "different rows"),
        ((fit(SMALL, df[:60]), fit(SMALL, df[60:])), {"common_rows": True}, "no rows in common"),
        ((fit(SMALL, repeated[1:]), fit(SMALL, repeated[:-1])), {}, "repeated index"),
        ((first,), {}, "two or more"),
        (([first, first], first), {}, "two or more"),
        ((first, first), {"names": "ab"}, "names="),
        ((first, first), {"names": ["a", "a"]}, "names="),
    ]:
        with pytest.raises(FormulaRegError, match=message):
            compare(*results, **options)
    with pytest.raises(NotAvailableError, match="compare"):
        compare(first, fit(SMALL, lambda: iter([df[:60], df[60:]])))


def test_tables_and_formats(df, tmp_path):
    with pytest.warns(FormulaRegWarning):
        fits = fit(SMALL, df), fit(LARGE, df), fit(LARGE + " + I(2 * z) + h", df)
    comparison = compare(*fits, names=["<b>", "a_1 & 2", "full"])
    table = comparison.table()
    assert table.index.tolist() == fits[2].params.index.tolist()
    pd.testing.assert_series_equal(table["<b>", "se"].dropna(), fits[0].bse, check_names=False)
    assert comparison.tests.df.tolist() == [3, 1]
    text = str(comparison)
    assert max(map(len, text.splitlines())) <= 80 and text.count("aliased") == 1
    assert f"{fits[1].aic:.2f}" in text and f"({fits[1].bse.x:.4f}" in text
    assert "&lt;b&gt;" in comparison._repr_html_() and "<b>" not in comparison.to_markdown()
    assert r"a\_1 \& 2" in comparison.to_latex()
    page = comparison.report(tmp_path / "models.html", title="Three models").read_text("utf-8")
    assert "Three models" in page and f"{fits[1].aic:.2f}" in page
