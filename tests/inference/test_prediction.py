import numpy as np
import pandas as pd
import pytest
from conftest import synthetic
from numpy.testing import assert_allclose
from oracles import assert_same_fit, quiet_fit, statsmodels_fit

from formulareg import FormulaRegError, FormulaRegWarning, fit, load


def test_one_value_for_each_row_by_position(df):
    result = fit("y ~ center(x) + g", df)
    new = df[["x", "g"]][:4].set_axis(["b", "a", "b", "a"])
    new.iloc[1, 0], new.iloc[2, 1] = np.nan, None
    predicted = result.predict(new)
    assert list(predicted.index) == ["b", "a", "b", "a"]
    assert_allclose(predicted, result.fittedvalues[:4] * [1, np.nan, np.nan, 1])
    assert result.predict(new[:0]).empty
    assert result.predict({"x": [None], "g": ["a"]}).isna().all()
    assert result.predict({"x": [1.0], "g": [None]}).isna().all()
    assert_allclose(result.predict({"x": df.x[0], "g": df.g[0]}), result.fittedvalues[0])
    assert_allclose(result.predict(df.iloc[0]), result.fittedvalues[0])
    assert_allclose(fit("y ~ 1", df).predict(new), [df.y.mean()] * 4)


def test_some_known_levels_work_and_an_unseen_one_does_not(df):
    result = fit("y ~ g + C(firm)", df)
    only = df[df.g == "c"].astype({"g": "category", "firm": float})
    assert_allclose(result.predict(only), result.fittedvalues[df.g == "c"])
    with pytest.raises(FormulaRegError, match="did not see: 'd' in row 0"):
        result.predict({"g": ["d"], "firm": [1]})
    with pytest.raises(FormulaRegError, match="no column 'firm'"):
        result.predict({"g": ["a"]})


@pytest.mark.parametrize(
    "term",
    ["I(x - x.mean())", "I(x / np.std(x))", "I(x > x.median())", "x.clip(upper=x.quantile(0.9))"],
)
def test_a_summary_of_a_column_is_taken_before_dropping_and_remembered(df, term):
    df.loc[:20, "y"] = np.nan
    result = fit(f"y ~ {term}", df)
    assert_same_fit(result, statsmodels_fit(f"y ~ {term}", df))
    assert_allclose(result.predict(df[30:33]), result.fittedvalues.loc[30:32])


def winsorise(values):
    return values.clip(None, values.quantile(0.99))


@pytest.mark.parametrize(
    "term",
    [
        "x.rank()",
        "x.shift()",
        "x.diff(2)",
        "pd.qcut(x, 4)",
        "pd.cut(x, 3)",
        "winsorise(x)",
        "x.groupby(g).transform('mean')",
    ],
)
def test_a_term_that_uses_other_rows_fits_and_refuses_to_predict(df, term):
    df.loc[50, "y"] = np.nan
    result = fit(f"y ~ {term}", df)
    column = eval(term, globals(), dict(df.items()))
    assert_same_fit(result, statsmodels_fit("y ~ c", df.assign(c=column)), names=False)
    with pytest.raises(FormulaRegError, match="other rows"):
        result.predict(df)


def test_a_lags_leading_gap_is_missing(df):
    assert fit("y ~ x.shift()", df).dropped.columns == {"x.shift()": 1}
    assert fit("y ~ I(x.shift() > 5)", df).nobs == 119


@pytest.mark.parametrize("term", ["x", "bs(x, df=4)", "poly(x, 2)"])
def test_far_outside_the_range_predicts_and_warns(df, term):
    result = fit(f"y ~ {term}", df)
    with pytest.warns(
        FormulaRegWarning, match=f"x is far outside .* to {df.x.max():.6g}"
    ) as caught:
        predicted = result.predict({"x": [df.x[0], 100]})
    assert caught[0].filename == __file__
    assert np.isfinite(predicted).all()
    assert_allclose(predicted[0], result.fittedvalues[0])


def test_a_row_that_an_aliased_design_cannot_estimate_is_nan(df):
    result = quiet_fit("y ~ x + z + total", df.assign(total=df.x + df.z))
    new = df[:2].assign(total=df.x + df.z + pd.Series([0, 0.01]))
    with pytest.warns(FormulaRegWarning, match="cannot determine"):
        assert_allclose(result.predict(new), [result.fittedvalues[0], np.nan])
    empty = (df.g == "a") & (df.h == "u")
    with pytest.warns(FormulaRegWarning, match="cannot determine"):
        intervals = quiet_fit("y ~ g * h", df[~empty]).predict_interval(df)
    assert intervals.isna().all(axis=1).equals(empty)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + C(firm * 8 + year % 8)"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_intervals_match_statsmodels(df, weights, formula):
    df = pd.concat([df, df.assign(y=df.y[::-1].to_numpy())], ignore_index=True)
    result = fit(formula, df, weights=weights)
    theirs = statsmodels_fit(formula, df, weights).get_prediction(
        df, weights=df.w if weights else None
    )
    for kind, is_new in [("prediction", True), ("confidence", False)]:
        ours = result.predict_interval(df, kind, alpha=0.1)
        assert_allclose(ours[["lower", "upper"]], theirs.conf_int(is_new, 0.1))
    if weights:
        with pytest.raises(FormulaRegError, match="each new row's weight"):
            result.predict_interval(df.drop(columns="w"))


@pytest.mark.parametrize("text", ['x\n4\n""\n5\n', "x\n4\n\n5\n", "x,z\n4,1\n,\n\n5,1\n"])
def test_a_files_row_of_empty_cells_keeps_its_place(df, tmp_path, text):
    (tmp_path / "new.csv").write_text(text)
    result = fit("y ~ x", df)
    assert_allclose(result.predict(tmp_path / "new.csv"), result.predict({"x": [4, np.nan, 5]}))


def lag(values):
    return values.shift(fill_value=0)


@pytest.mark.parametrize(
    "term",
    [
        "rare.shift(fill_value=0)",
        "lag(rare)",
        "h.fillna(h.mode()[0])",
        "z.fillna(z.groupby(g).transform('mean'))",
        "I(w + lag(rare))",
        "z.ffill()",
    ],
)
def test_dependence_on_other_rows_is_found_where_few_rows_show_it(term):
    data = synthetic(5_000).assign(rare=lambda d: (d.index % 997 == 50) * 1)
    data.loc[[14, 900], ["h", "z"]] = np.nan
    result = fit(f"y ~ x + {term}", data)
    assert result.nobs == 5_000
    with pytest.raises(FormulaRegError, match="other rows"):
        result.predict(data)
    with pytest.raises(FormulaRegError, match="all the rows"):
        fit(f"y ~ x + {term}", lambda: (data[i : i + 1_048] for i in range(0, 5_000, 1_048)))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("levels", [12, 400])
def test_age_period_and_cohort_predict_only_combinations_that_can_be(levels, weights, tmp_path):
    random = np.random.default_rng(0)
    age, period = random.integers(levels, size=(2, 30 * levels))
    data = pd.DataFrame({"age": age, "period": period, "cohort": period - age})
    data["x"], data["y"], data["w"] = random.lognormal(size=(3, len(data)))
    result = fit("y ~ x", data, absorb=["age", "period", "cohort"], weights=weights)
    new = data.assign(age=np.roll(age, 1)).eval("cohort = period - age")
    new = new[new.cohort.abs() < levels // 2]
    for model in (result, load(result.save(tmp_path / "model.json"))):
        assert model.predict(new).notna().all()
        with pytest.warns(FormulaRegWarning, match="cannot determine"):
            assert model.predict(new.assign(cohort=new.cohort + 1)).isna().all()


def test_the_far_ends_of_a_chain_of_three_effects_are_predicted():
    random = np.random.default_rng(0)
    worker = np.arange(12_000) // 6
    data = pd.DataFrame({"worker": worker, "firm": worker + np.arange(12_000) % 2})
    data["year"] = random.integers(5, size=len(data))
    data["x"], data["y"] = random.normal(size=(2, len(data)))
    result = fit("y ~ x", data, absorb=["worker", "firm", "year"])
    assert result.predict(data.assign(firm=data.firm.to_numpy()[::-1])).notna().all()


@pytest.mark.parametrize("options", [{}, {"absorb": "section"}])
def test_a_level_in_a_file_is_not_taken_for_another_with_the_same_value(options, tmp_path):
    data = pd.DataFrame({"section": ["1.1", "1.10"] * 4, "y": [0, 10, 1, 11, 2, 12, 3, 13]})
    data["x"] = [1, 2, 5, 3, 4, 4, 2, 1]
    result = fit("y ~ x" if options else "y ~ x + C(section)", data, **options)
    (tmp_path / "new.csv").write_text("section,x\n1.10,2\n")
    assert result.predict(tmp_path / "new.csv")[0] == pytest.approx(result.fittedvalues[1])
