"""ANOVA, Wald tests, adjusted means and contrasts."""

import itertools

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import quiet_fit, statsmodels_fit
from scipy import stats
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.outliers_influence import variance_inflation_factor

from formulareg import FormulaRegError, FormulaRegWarning, fit

CODINGS = ["Treatment", "Treatment('c')", "Sum", "Helmert", "Poly", "Diff"]


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize(
    "terms",
    [
        "{g} * {h} * x",
        "bs(z, df=3):{g} + {g} + bs(z, df=3)",
        "{g} / {h}",
        "x * z + {h}:{g} + {g} + {h}",
    ],
)
def test_types_two_and_three_match_statsmodels_under_any_coding(df, terms, coding):
    result = fit("y ~ " + terms.format(g=f"C(g, {coding})", h="h"), df)
    theirs = statsmodels_fit("y ~ " + terms.format(g="C(g, Sum)", h="C(h, Sum)"), df)
    for kind in (2, 3):
        ours = result.anova(kind)
        names = [name.replace(coding, "Sum").replace("h", "C(h, Sum)") for name in ours.index]
        assert_allclose(
            ours, anova_lm(theirs, typ=kind).loc[names, ["df", "sum_sq", "F", "PR(>F)"]], rtol=1e-6
        )


@pytest.mark.parametrize("kind", [2, 3])
def test_anova_uses_the_fits_own_covariance(df, kind):
    formula = "y ~ C(g, Sum) * x + z"
    ours = fit(formula, df, se="HC3").anova(kind)
    assert_allclose(
        ours.F, anova_lm(statsmodels_fit(formula, df), typ=kind, robust="hc3").F[ours.index]
    )


def rss_and_rank(terms, data):
    design = np.asarray(patsy.dmatrix(terms, data))
    return np.sum(
        (data.y - design @ np.linalg.lstsq(design, data.y, rcond=None)[0]) ** 2
    ), np.linalg.matrix_rank(design)


@pytest.mark.parametrize("empty", [None, ("a", "u"), ("c", "v")])
def test_sums_of_squares_are_differences_of_nested_fits(df, empty):
    df = df[[cell != empty for cell in zip(df.g, df.h)]].assign(twice=2 * df.x)
    terms = ["x", "g", "twice", "h", "g:h"]
    result = quiet_fit("y ~ " + " + ".join(terms), df)
    for index, term in enumerate(terms):
        margins = [other for other in terms if term not in other.split(":") and other != term]
        for kind, before in [(1, terms[:index]), (2, margins)]:
            (small, low), (large, high) = (
                rss_and_rank(" + ".join(["1", *t]), df) for t in (before, [*before, term])
            )
            assert_allclose(
                result.anova(kind).loc[term, ["df", "sum_sq"]],
                [high - low, small - large],
                atol=1e-8,
            )
    recoded = quiet_fit("y ~ x + C(g, Helmert) + twice + h + C(g, Helmert):h", df)
    assert_allclose(result.anova(3), recoded.anova(3), atol=1e-9)


def test_wald_tests(df):
    result, theirs = fit("y ~ x * g + z", df), statsmodels_fit("y ~ x * g + z", df)
    hypothesis = "x:g[T.b] = x:g[T.c], 2 * x + z = 3"
    found, expected = result.test(hypothesis), theirs.f_test(hypothesis)
    assert_allclose(
        [found.fvalue, found.pvalue, found.df_num], [expected.fvalue, expected.pvalue, 2]
    )
    assert_allclose(result.test("z = 0, 2 * z = 0").pvalue, result.pvalues["z"])
    for bad, message in [
        ("z = 0, z = 1", "contradict"),
        ("zz = 0", "cannot be read"),
        ("x * z = 1", "cannot be read"),
    ]:
        with pytest.raises(FormulaRegError, match=message):
            result.test(bad)


def averaged(theirs, grid, by):
    rows = pd.DataFrame(
        np.asarray(patsy.dmatrix(theirs.model.formula.split("~")[1], grid)), grid.index
    )
    return rows.groupby([grid[name] for name in by]).mean()


FORMULA = "y ~ g * h + C(firm % 2) + np.log(x) * g + I(x**2)"


def full_grid(**values):
    return pd.DataFrame(itertools.product(*values.values()), columns=list(values))


@pytest.mark.parametrize("options", [{}, {"se": "HC1"}])
def test_means_are_averages_over_the_reference_grid(df, options):
    result = fit(FORMULA, df, **options)
    theirs = statsmodels_fit(FORMULA, df, cov_type=options.get("se", "nonrobust"))
    cases = [
        ({}, [df.x.mean()], ["g"]),
        ({"by": "h"}, [df.x.mean()], ["h", "g"]),
        ({"at": {"x": 4}}, [4], ["g"]),
        ({"at": {"x": [3, 7]}}, [3, 7], ["x", "g"]),
    ]
    for arguments, x, by in cases:
        rows = averaged(theirs, full_grid(g="abc", h="uv", firm=[0, 1], x=x), by)
        expected, ours = theirs.t_test(rows.to_numpy()), result.means("g", **arguments)
        assert list(ours.index) == list(rows.index)
        assert_allclose(ours, np.column_stack([expected.effect, expected.sd, expected.conf_int()]))


def test_means_over_the_observed_rows(df):
    result = fit(FORMULA, df, weights="w")
    expected = [np.average(result.predict(df.assign(g=level)), weights=df.w) for level in "abc"]
    assert_allclose(result.means("g", average="observed").estimate, expected)


def test_means_of_integer_boolean_and_zero_one_variables(df):
    data = df.assign(flag=df.h == "v", dummy=(df.h == "v").astype(int))
    expected = fit("y ~ h + x", data).means("h")
    for term, name in [
        ("C(dummy)", "dummy"),
        ("C(dummy)", "C(dummy)"),
        ("flag", "flag"),
        ("dummy", "dummy"),
    ]:
        assert_allclose(fit(f"y ~ {term} + x", data).means(name), expected)
    with pytest.raises(FormulaRegError, match="at="):
        fit("y ~ h + x", data).means("x")
    assert len(fit("y ~ h + pd.qcut(x, 3)", data).means("pd.qcut(x, 3)")) == 3


def test_tukey_matches_scipy(df):
    theirs = stats.tukey_hsd(*(df.y[df.g == level] for level in "abc"))
    ours, pairs = fit("y ~ g", df).contrasts("g"), np.triu_indices(3, 1)
    assert list(ours.index) == ["a - b", "a - c", "b - c"]
    assert_allclose(ours.p, theirs.pvalue[pairs], rtol=1e-6)
    assert_allclose(ours.lower, theirs.confidence_interval().low[pairs], rtol=1e-6)


@pytest.mark.parametrize("adjust", ["holm", "bonferroni"])
def test_adjustments_match_statsmodels_within_each_group(df, adjust):
    result = fit("y ~ C(firm % 4) * h + x", df)
    plain, adjusted = (result.contrasts("C(firm % 4)", "h", name) for name in ("none", adjust))
    for level in "uv":
        assert_allclose(adjusted.loc[level].p, multipletests(plain.loc[level].p, method=adjust)[1])


def test_contrasts_with_the_reference_are_the_coefficients(df):
    result = fit("y ~ g + x", df, cluster="firm")
    ours = result.contrasts("g", adjust="none", reference="a")
    assert list(ours.index) == ["b - a", "c - a"]
    assert_allclose(ours, result.table()[list(ours)][1:3])


def test_a_mean_over_an_empty_cell_is_nan(df):
    result = quiet_fit("y ~ g * h", df[(df.g != "a") | (df.h != "u")])
    with pytest.warns(FormulaRegWarning, match="cannot be estimated"):
        assert result.means("g").estimate.isna().tolist() == [True, False, False]


def test_standardised_coefficients(df):
    scaled = df[["y", "x", "z"]].apply(stats.zscore)
    assert_allclose(
        fit("y ~ x + z", df).table().std_estimate[1:], fit("y ~ x + z", scaled).params[1:]
    )


def test_influence_and_vif_match_statsmodels(df):
    result, theirs = fit("y ~ x + z + x:z", df), statsmodels_fit("y ~ x + z + x:z", df)
    expected = theirs.get_influence().summary_frame()
    pairs = {"leverage": "hat_diag", "std_resid": "standard_resid"} | {
        n: n for n in ["student_resid", "cooks_d", "dffits"]
    }
    assert_allclose(result.influence()[list(pairs)], expected[list(pairs.values())])
    assert_allclose(
        result.vif(), [variance_inflation_factor(theirs.model.exog, k) for k in (1, 2, 3)]
    )


@pytest.mark.parametrize("rows", range(150, 155))  # rounding decides, so try several
@pytest.mark.parametrize(
    ("start", "options"),
    [
        ("I(y > 4) ~", {"family": "binomial"}),
        ("censored(y, left=4) ~", {}),
        ("y ~ (1 | unit) +", {}),
        ("y ~", {"instruments": "x ~ z"}),
    ],
)
def test_the_model_test_leaves_out_a_constant_that_is_a_column(rows, start, options):
    random = np.random.default_rng(rows)
    z, noise, x = random.normal(size=(3, rows))
    frame = pd.DataFrame({"const": 1.0, "x": z + x / 2, "z": z, "unit": np.arange(rows) % 20})
    frame["y"] = 5 + noise + random.normal(size=20)[frame.unit]
    usual, own = (fit(f"{start} {terms}", frame, **options) for terms in ("x", "0 + const + x"))
    assert own.fvalue == pytest.approx(usual.tvalues["x"] ** 2, rel=1e-4)
    assert own.f_pvalue == pytest.approx(usual.pvalues["x"], rel=1e-4)


def test_a_mixed_fits_terms_are_adjusted_by_generalised_least_squares():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"a": random.choice(list("pqr"), 90), "b": random.choice(list("fm"), 90)})
    data["unit"] = unit = random.integers(20, size=90)
    data["y"] = random.normal(size=20)[unit] + random.normal(size=90)
    result = fit("y ~ a * b + (1 | unit)", data)
    shared = result.random_covariance["unit"].iloc[0, 0] * np.equal.outer(unit, unit)
    covariance = shared + result.sigma2 * np.eye(90)
    rss = {
        terms: smf.gls(f"y ~ {terms}", data, sigma=covariance).fit().ssr
        for terms in ("1", "a", "b", "a + b")
    }
    of_b = rss["a"] - rss["a + b"]
    assert_allclose(result.anova(1).F[:2], [(rss["1"] - rss["a"]) / 2, of_b], rtol=1e-6)
    assert_allclose(result.anova(2).F[:2], [(rss["b"] - rss["a + b"]) / 2, of_b], rtol=1e-6)
