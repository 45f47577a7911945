"""Ordinary data that gives silently wrong answers elsewhere."""

import datetime
import traceback
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from oracles import assert_same_fit, statsmodels_fit

from formulareg import FormulaRegError, FormulaRegWarning, fit


def refused(match, *args, **options):
    with pytest.raises(FormulaRegError, match=match):
        fit(*args, **options)


def square(values):
    return values * values


@pytest.mark.parametrize("dtype", ["int8", "uint8", "Int8", "int8[pyarrow]", "float16"])
@pytest.mark.parametrize(
    "term",
    [
        "I(a**2)",
        "I(a * a)",
        "square(a)",
        "np.square(a)",
        "I(-a)",
        "log(a)",
        "a:I(a - 90)",
        "a.pow(2)",
    ],
)
def test_small_integers_do_not_overflow(df, dtype, term):
    age = (df.z * 40).round()
    expected = fit(f"y ~ {term}", df.assign(a=age))
    assert_same_fit(fit(f"y ~ {term}", df.assign(a=age.astype(dtype))), expected)


def test_large_integers_are_numbers_in_arithmetic_and_exact_as_labels(df):
    big = df.assign(a=(df.z * 1e15).astype("int64"), id=2**60 + df.firm % 3)
    for term in ["I(a**2)", "I((a // 1000)**3)"]:
        assert_same_fit(fit(f"y ~ {term}", big), fit(f"y ~ {term}", big.astype({"a": float})))
    assert list(fit("y ~ C(id)", big).params.index)[1:] == [f"C(id)[T.{2**60 + k}]" for k in (1, 2)]
    assert not fit(f"y ~ I(id == {2**60 + 1})", big).aliased
    assert "C(firm // 6)[T.1]" in fit("y ~ C(firm // 6)", df).params


def test_booleans_add_as_numbers(df):
    flags = df.assign(a=df.x > 5, b=df.z > 2)
    expected = fit("y ~ n", df.assign(n=flags.a.astype(int) + flags.b))
    assert_same_fit(fit("y ~ I(a + b)", flags), expected, names=False)


def with_gaps(df):
    frame = df.assign(k=df.firm % 3, flag=df.w > 1.5).convert_dtypes()
    for row, name in enumerate(["x", "g", "k", "flag", "y"]):
        frame.loc[row, name] = pd.NA
    return frame


def plain_objects(frame):
    return frame.astype(object).where(frame.notna(), None)


CONTAINERS = {
    "nullable": lambda frame: frame,
    "arrow dtypes": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": plain_objects,
    "category": lambda frame: frame.astype({"g": "category"}),
    "lists": lambda frame: plain_objects(frame).to_dict("list"),
    "series": lambda frame: dict(frame.items()),
    "arrow": pa.Table.from_pandas,
    "arrow chunks": lambda frame: pa.concat_tables(
        map(pa.Table.from_pandas, [frame[:50], frame[50:]])
    ),
    "arrow dictionary": lambda frame: pa.Table.from_pandas(frame.astype({"g": "category"})),
    "polars": pl.from_pandas,
    "polars lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "polars categorical": lambda frame: pl.from_pandas(frame).cast({"g": pl.Categorical}),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_fit(df, container):
    formula = "y ~ x + g + C(k) + flag + I(k**2 * z) + I(x > 5)"
    data = CONTAINERS[container](with_gaps(df))
    result = fit(formula, data)
    complete = df.assign(k=df.firm % 3, flag=df.w > 1.5)[5:]
    assert_same_fit(result, statsmodels_fit(formula, complete))
    assert result.dropped.count == 5
    assert result.dropped.columns == dict.fromkeys(["y", "x", "g", "k", "flag"], 1)
    predicted = result.predict(data)
    assert predicted[:4].isna().all()
    assert_allclose(predicted[5:], result.fittedvalues)


def test_unused_columns_are_never_looked_at(df):
    junk = df.assign(lists=[[1]] * len(df), complex=1j, empty=np.nan)
    junk = pd.concat([junk, df[["z"]]], axis=1)
    assert_same_fit(fit("y ~ x", junk), fit("y ~ x", df))
    refused("more than one column is named 'z'", "y ~ z", junk)
    refused("'lists' holds values", "y ~ lists", junk)
    refused("'complex' holds values", "y ~ complex", junk)


@pytest.mark.parametrize("convert", [float, lambda v: Decimal(repr(v))])
def test_objects_that_are_numbers_are_numbers(df, convert):
    column = pd.Series([convert(value) for value in df.x], dtype=object)
    assert_same_fit(fit("y ~ x", df.assign(x=column)), fit("y ~ x", df))


@pytest.mark.parametrize("term", ["x", "log(x)", "I(x * 2)", "center(x)", "x:g"])
@pytest.mark.parametrize("as_text", [True, False])
def test_text_that_is_mostly_numbers_is_refused(df, term, as_text):
    column = (df.x.astype(str) if as_text else df.x).astype(object)
    column[[14, 88]] = "n.d."
    refused(
        r"118 of its 120(?s:.*)'n.d.' \(rows 14, 88\)(?s:.*)C\(x\)",
        f"y ~ {term}",
        df.assign(x=column),
    )


def test_c_or_a_category_says_that_text_is_a_factor(df):
    df["stage"] = df.g.map({"a": "1", "b": "2", "c": "3+"})
    df["gene"] = df.g.map({"a": "AA", "b": "Aa", "c": "aa"})
    df["padded"] = df.g.map({"a": "a", "b": "a ", "c": "c"})
    for name in ["stage", "gene", "padded"]:
        refused(rf"C\({name}\)", f"y ~ {name}", df)
        assert_allclose(fit(f"y ~ C({name})", df).llf, fit("y ~ g", df).llf)
        assert_allclose(fit(f"y ~ {name}", df.astype({name: "category"})).llf, fit("y ~ g", df).llf)


def test_text_that_is_dates_is_refused(df):
    refused("to_datetime", "y ~ day", df.assign(day=[f"2020-01-{1 + k:02}" for k in df.firm]))


@pytest.mark.parametrize("dtype", [object, "category"])
def test_blank_text_is_missing(df, dtype):
    df.loc[[0, 1], "g"] = ["", "  "]
    result = fit("y ~ g", df.astype({"g": dtype}))
    assert result.dropped.columns == {"g": 2}
    assert_same_fit(result, statsmodels_fit("y ~ g", df[2:]))


@pytest.mark.parametrize(
    "convert",
    [
        lambda dates: dates,
        lambda dates: dates.astype("datetime64[s]"),
        lambda dates: dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda dates: dates.dt.date,
        lambda dates: dates.dt.to_period("D"),
        lambda dates: dates.dt.date.astype("date32[pyarrow]"),
        lambda dates: dates - pd.Timestamp(0),
    ],
)
def test_dates_and_durations_are_days(df, convert):
    days = 18_000 + (df.x * 30).round()
    days[0] = np.nan
    data = df.assign(t=convert(pd.to_datetime(days, unit="D")))
    for term in ["t", "center(t)", "t + I(t**2)"]:
        assert_same_fit(fit(f"y ~ {term}", data), fit(f"y ~ {term}", df.assign(t=days)))
    assert "t is in days" in str(fit("y ~ t", data).summary())


def test_date_arithmetic_and_parts(df):
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(df.firm * 30, unit="D")
    data = df.assign(start=start, end=start + pd.to_timedelta(df.z, unit="D"))
    assert_same_fit(fit("y ~ I(end - start)", data), fit("y ~ z", df), names=False)
    assert "C(start.dt.quarter)[T.2]" in fit("y ~ C(start.dt.quarter)", data).params
    result = fit("y ~ start", data)
    assert_allclose(
        result.predict({"start": [datetime.date(2020, 1, 1)]}),
        result.fittedvalues[df.firm == 0].iloc[0],
    )
    with pytest.raises(FormulaRegError, match="date"):
        result.predict({"start": [5]})


def test_a_boolean_response_is_zero_and_one_and_text_is_refused(df):
    expected = statsmodels_fit("b ~ x", df.assign(b=(df.y > 10).astype(float)))
    assert_same_fit(fit("b ~ x", df.assign(b=df.y > 10)), expected)
    assert_same_fit(fit("I(y > 10) ~ x", df), expected)
    refused("response g is text", "g ~ x", df)


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("y ~ z", np.inf),
        ("z ~ x", -np.inf),
        ("y ~ log(z)", 0),
        ("y ~ sqrt(z)", -1),
        ("y ~ I(1 / z)", 0),
        ("y ~ center(log(z))", 0),
        ("y ~ bs(z, df=3)", np.inf),
        ("y ~ pd.cut(z, [0, 2, 3])", 9),
        ("y ~ x + offset(z)", np.inf),
    ],
)
def test_a_present_value_with_no_finite_result_is_refused(df, formula, value):
    df.loc[7, "z"] = value
    refused("row 7, where z = ", formula, df)
    assert (
        fit(formula, df.assign(y=df.y.where(df.index != 7), x=df.x.where(df.index != 7))).nobs
        == 119
    )


def test_rows_are_dropped_once_for_all_inputs(df):
    df.loc[[0, 1], "x"] = df.loc[[1, 2], "w"] = np.nan
    df.loc[3, "h"], df.loc[4, "w"], df.loc[5, "z"] = None, 0, np.nan
    result = fit("y ~ x", df, weights="w", cluster="h")
    assert (result.dropped.count, result.dropped.zero_weight) == (5, 1)
    assert result.dropped.columns == {"x": 2, "w": 2, "h": 1}
    assert list(result.resid.index) == list(range(5, 120))
    assert_same_fit(result, fit("y ~ x", df[5:], weights="w", cluster="h"))
    assert "missing x: 2" in str(result.summary())
    refused(r"'x' \(rows 0, 1\)", "y ~ x", df, missing="raise")
    refused("negative", "y ~ x", df.assign(w=-df.z), weights="w")


@pytest.mark.parametrize(
    "term",
    [
        "center(x)",
        "standardize(x)",
        "bs(x, df=4)",
        "cr(x, 3, constraints='center')",
        "I(x > 5)",
        "np.where(x > 5, 1, 0)",
    ],
)
def test_one_missing_value_drops_one_row(df, term):
    df.loc[3, "x"] = np.nan
    assert_same_fit(fit(f"y ~ {term}", df), statsmodels_fit(f"y ~ {term}", df.dropna()))


def test_a_missing_value_that_the_formula_fills_keeps_its_row(df):
    df.loc[:9, "x"] = np.nan
    assert fit("y ~ x.fillna(0) + x.isna()", df).nobs == 120


@pytest.mark.parametrize("term", ["g", "C(g, levels=['a', 'b', 'c'])"])
def test_a_level_with_no_rows_is_not_coded(df, term):
    expected = statsmodels_fit("y ~ g", df[df.g != "a"])
    filtered = df.astype({"g": "category"})[df.g != "a"]
    assert_same_fit(fit(f"y ~ {term}", filtered), expected, names=False)
    assert_same_fit(fit(f"y ~ {term}", df.assign(y=df.y.where(df.g != "a"))), expected, names=False)
    refused("reference level 'a'", "y ~ C(g, Treatment('a'))", filtered)


def test_a_numeric_reference_with_no_rows_is_not_taken_for_a_position(df):
    refused("reference level 2", "y ~ C(firm, Treatment(2))", df.assign(y=df.y.where(df.firm != 2)))


def test_a_categorys_order_sets_the_reference(df):
    ordered = df.assign(g=pd.Categorical(df.g, ["c", "a", "b"]))
    assert list(fit("y ~ g", ordered).params.index) == ["Intercept", "g[T.a]", "g[T.b]"]


@pytest.mark.parametrize(
    ("formula", "aliased", "sentence"),
    [
        ("y ~ x + z + total", "total", r"total = x \+ z\."),
        ("y ~ x + five + z", "five", r"five = 5\."),
        ("y ~ x + I(3 - 2 * x)", "I(3 - 2 * x)", r"= 3 - 2\*x\."),
        ("y ~ g * h", "g[T.c]:h[T.v]", "= 0 on every row"),
        ("y ~ cr(x, df=3)", "cr(x, df=3)[2]", r"= 1 - cr\(x, df=3\)\[0\] - cr"),
    ],
)
def test_the_later_of_dependent_columns_is_aliased(df, formula, aliased, sentence):
    df = df.assign(total=df.x + df.z, five=5.0)[(df.g != "c") | (df.h != "v")]
    with pytest.warns(FormulaRegWarning, match=sentence) as caught:
        result = fit(formula, df)
    assert caught[0].filename == __file__
    assert result.aliased == [aliased]
    assert result.table().loc[aliased].isna().all()
    design = statsmodels_fit(formula, df).model
    kept = pd.DataFrame(design.exog, df.index, design.exog_names).drop(columns=aliased)
    expected = type(design)(df.y, kept).fit()
    assert_allclose(result.bse.dropna(), expected.bse[result.bse.dropna().index])
    assert (result.df_resid, result.df_model) == (expected.df_resid, expected.df_model)


def test_data_with_nothing_to_fit_is_refused(df):
    refused("no rows", "y ~ x", df[:0])
    refused("every value of 'x' is missing", "y ~ x", df.assign(x=None))
    refused("no finite values", "y ~ center(x)", df.assign(x=np.nan))
    refused("one level", "y ~ g", df.assign(g="a"))
    refused("no rows are left", "y ~ x", df.assign(w=0), weights="w")
    refused("ridge=", "y ~ x + z + w", df[:3])
    refused("differ in length", "y ~ x", {"x": [1, 2], "y": [1, 2, 3]})
    refused("different indexes", "y ~ x", {"x": df.x, "y": df.y[::-1]})
    refused("type ndarray", "y ~ x", df.to_numpy())
    refused("name of a column", "y ~ x", df, weights=df.w)


@pytest.mark.parametrize("container", ["frame", "arrays", "arrow", "polars"])
def test_changing_the_data_later_changes_nothing(df, container):
    df = df.astype({"g": "category"})
    arrays = {name: df[name].to_numpy(copy=True) for name in ["x", "y", "z", "w", "g", "firm"]}
    tables = {"arrow": pa.table(arrays), "polars": pl.DataFrame(arrays)}  # these share the arrays
    data = {"frame": df, "arrays": arrays, **tables}[container]
    before, formula = df.copy(), "y ~ x + I(z) + g + firm"
    result = fit(formula, data, weights="w")
    pd.testing.assert_frame_equal(df, before)
    df.loc[:, ["x", "y", "z", "w", "firm"]] = 1
    df.loc[:, "g"] = "a"
    for name in ["x", "y", "z", "w", "firm"]:
        arrays[name][:] = 1
    expected = fit(formula, before, weights="w")
    assert_allclose(result.influence(), expected.influence())
    assert_allclose(result.means("g"), expected.means("g"))


def test_writing_to_a_polars_frame_later_changes_nothing(df):
    data = pl.from_pandas(df[["x", "y", "firm"]]).select(pl.all() + 0)  # it owns its memory
    result = fit("y ~ x + C(firm)", data)
    for name in data.columns:
        data[3, name] = 1000
    assert_allclose(result.influence(), fit("y ~ x + C(firm)", df).influence())


def test_results_are_immutable(df):
    result = fit("y ~ x", df)
    params, residuals = result.params, result.resid
    params.iloc[:] = residuals.iloc[:] = 0
    result.dropped.columns["x"] = 1
    assert result.params.all() and result.resid.all() and not result.dropped.columns
    with pytest.raises(AttributeError):
        result.params = params


def test_an_error_points_at_the_users_line(df):
    with pytest.raises(FormulaRegError) as caught:
        fit("y ~ nothing", df)
    *_, users, ours = traceback.extract_tb(caught.tb)
    assert (users.filename, ours.name) == (__file__, "call")


def test_a_comparison_with_text_notices_a_stray_spelling(df):
    df.loc[3, "g"] = "B "
    refused("'B '", "y ~ I(g == 'b')", df)
    assert fit("y ~ I(g.str.strip().str.lower() == 'b')", df).nobs == 120


def unchanged(values):
    return values


@pytest.mark.parametrize(
    "term",
    [
        "np.where(smoker, packs, 0)",
        "packs.where(smoker, 0)",
        "packs.mask(~smoker, 0)",
        "packs.replace(np.nan, 0)",
        "packs.add(0, fill_value=0)",
        "unchanged(packs.fillna(0))",
        "unchanged(np.where(smoker, packs, 0))",
        "np.where(packs.isna(), 0, packs)",
    ],
)
def test_a_gap_that_the_formula_does_not_need_keeps_its_row(df, term):
    data = df.assign(smoker=df.h == "u", packs=df.z.where(df.h == "u"))
    assert_same_fit(fit(f"y ~ {term}", data), fit("y ~ packs", data.fillna(0)), names=False)


@pytest.mark.parametrize(
    "term", ["np.where(flag, x, 0)", "np.where(flag, x > 5, 0)", "I(np.where(flag, x, 0) > 5)"]
)
def test_a_gap_that_is_needed_on_its_row_drops_it(df, term):
    data = df.assign(flag=df.index % 2 == 0, x=df.x.mask(df.index < 2))
    assert 0 not in fit(f"y ~ {term}", data).resid.index
    assert fit("y ~ np.where(x > 5, x, 0)", data).nobs == 118
    assert fit("y ~ I(z - x.mean())", data).nobs == 120


def test_a_cast_to_text_makes_a_factor_and_a_caret_is_never_a_logical_operator(df):
    assert_allclose(fit("y ~ firm.astype(str)", df).llf, fit("y ~ C(firm)", df).llf)
    refused("!=", "y ~ I((x > 5) ^ (z > 2))", df)


@pytest.mark.parametrize("stray", ["b.", "ｂ"])
def test_other_near_copies_of_a_level_are_refused(df, stray):
    df.loc[3, "g"] = stray
    refused(stray, "y ~ g", df)


def test_a_factor_that_gaps_left_with_one_level_names_their_columns(df):
    data = df.assign(z=df.z.where(df.h == "u"), x=df.x.mask(df.index == 0))
    lost = (df.h != "u").sum()
    refused(rf"h has one level(?s:.*)\(missing z: {lost}, missing x: 1\)", "y ~ x + z + h", data)
    refused("Take it out", "y ~ x + z + h", data.assign(h="u"))
