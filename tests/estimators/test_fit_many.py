"""fit_many against statsmodels, and against `fit` on each one's own rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests

import formulareg as fr
from formulareg.errors import without_warnings
from formulareg.estimators.many import groups, plan
from formulareg.numerics import many_squares

COLUMNS = ["estimate", "se", "lower", "upper", "t", "p", "df"]


def synthetic(seed=0, count=5, rows=300):
    random = np.random.default_rng(seed)
    df = pd.DataFrame({name: random.normal(size=rows) for name in ("x", "z", "noise")})
    df["shop"] = random.choice([f"s{place}" for place in range(count)], rows)
    df["g"] = random.choice(list("abc"), rows)
    df["w"], df["unit"] = random.integers(1, 5, rows), random.integers(0, 8, rows)
    df["y"] = 1 + df.x + (df.g == "b") + df.pop("noise") + df.unit % 3
    df["yes"], df["days"] = (df.y > 2).astype(int), np.exp(df.y / 3)
    return df


def wide(seed=0, count=6, gaps=0.1):
    df, random = synthetic(seed, rows=80), np.random.default_rng(seed + 1)
    names = [f"gene {place}" for place in range(count)]
    for place, name in enumerate(names):
        values = 10 + place * df.x / 5 + random.normal(size=len(df))
        df[name] = values.mask(random.random(len(df)) < gaps * (place > 1))
    return df, names


def quietly(*args, **options):
    with without_warnings():
        return fr.fit_many(*args, **options)


def assert_same(table, key, single, rtol=1e-9):
    expected = single.table().filter(COLUMNS)
    found = table.loc[key].loc[expected.index, expected.columns]
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-11)


@pytest.fixture
def singles(monkeypatch):
    """The places of the fits that were made one by one."""
    places, fit_one = [], plan._fit_one

    def spy(*args):
        places.append(args[-1])
        fit_one(*args)

    monkeypatch.setattr(plan, "_fit_one", spy)
    return places


@pytest.mark.parametrize(
    "formula", ["y ~ x * g + z", "y ~ 0 + x", "y ~ 1", "y ~ 0 + g + x", "y ~ C(g, Sum) + I(x**2)"]
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_groups_match_statsmodels_in_one_stack(formula, weights, singles):
    df = synthetic()
    df.loc[::17, "x"] = np.nan
    many = fr.fit_many(formula, df, by="shop", weights=weights)
    table = many.table(0.1)
    assert table.index.names == ["shop", "coefficient"] and not singles
    for key, rows in df.groupby("shop"):
        theirs = smf.wls(formula, rows, weights=rows.w if weights else 1.0).fit()
        expected = np.column_stack(
            [theirs.params, theirs.bse, theirs.conf_int(0.1), theirs.pvalues]
        )
        found = table.loc[key].loc[theirs.params.index, ["estimate", "se", "lower", "upper", "p"]]
        np.testing.assert_allclose(found, expected, rtol=1e-9)
        assert (many.nobs[key], many.status[key]) == (theirs.nobs, "ok")


@pytest.mark.parametrize(
    ("formula", "options", "is_stacked"),
    [
        ("y ~ x + offset(z)", {"weights": fr.Frequency("w"), "se": "classical"}, True),
        ("y ~ x + g", {"family": "gaussian"}, True),
        ("y ~ x + g", {"weights": fr.Sampling("w")}, False),
        ("y ~ x + g", {"se": "HC3"}, False),
        ("y ~ x + g", {"cluster": "unit"}, False),
        ("y ~ x + g", {"absorb": "unit"}, False),
        ("y ~ x + g", {"ridge": 2.0}, False),
        ("y ~ x", {"loss": "absolute"}, False),
        ("y ~ x", {"variance": "~ g"}, False),
        ("y ~ x + g + (1 | unit)", {}, False),
        ("yes ~ x", {"family": "binomial"}, False),
        ("Surv(days, w > 1) ~ x + g", {}, False),
        ("censored(y, left=1) ~ x", {}, False),
        ("y ~ x.shift()", {}, False),
        ("z ~ y + g", {"instruments": "y ~ x"}, False),
        ("y ~ x + g", {"instruments": "x ~ z"}, False),  # a weak one has tests of its own
    ],
)
def test_any_model_equals_fit_on_its_rows(formula, options, is_stacked, singles):
    df = synthetic(count=3)
    many = quietly(formula, df, by="shop", **options)
    assert bool(singles) != is_stacked
    for key, rows in df.groupby("shop"):
        with without_warnings():
            single = fr.fit(formula, rows, **options)
            pd.testing.assert_frame_equal(many[key].table(), single.table())
        assert_same(many.table(), key, single)
        assert many.nobs[key] == single.nobs


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(0, 9), st.integers(-12, 0), st.integers(-40, 40))
def test_offsets_scales_and_near_exact_fits_keep_their_digits(seed, offset, noise, scale):
    df, random = synthetic(seed, 3, 60), np.random.default_rng(seed)
    df["y"] = df.x - df.z + 10.0**noise * random.normal(size=len(df))
    df["z"] *= 10.0**scale
    df[["x", "y"]] += np.outer(df.shop == "s1", [10.0**offset] * 2)
    for data in df, lambda: (df[start : start + 25] for start in (0, 25, 50)):
        table = quietly("y ~ x + z", data, by="shop").table()
        for key, rows in df.groupby("shop"):
            single = fr.fit("y ~ x + z", rows)
            np.testing.assert_allclose(table.loc[key].se, single.bse, rtol=1e-10)
            gaps = (table.loc[key].estimate - single.params).abs()
            assert (gaps <= 1e-10 * np.maximum(single.bse, single.params.abs())).all()


def test_large_groups_are_summed_in_pieces(monkeypatch, singles):
    monkeypatch.setattr(many_squares, "_BLOCK_VALUES", 50)
    monkeypatch.setattr(many_squares, "_SLAB_VALUES", 120)
    df = synthetic().assign(x=lambda df: df.x + 1e8)
    table = fr.fit_many("y ~ x + g", df, by="shop", weights="w").table()
    assert not singles
    for key, rows in df.groupby("shop"):
        assert_same(table, key, fr.fit("y ~ x + g", rows, weights="w"))


def test_rows_are_sorted_among_very_many_groups():
    codes = np.random.default_rng(0).integers(0, 200_000, 5_000)
    assert (many_squares.rows_by_group(codes, 200_000) == codes.argsort(kind="stable")).all()


def test_a_bad_group_gets_its_reason_and_stops_no_other():
    df = synthetic(count=8, rows=400)
    df.loc[df.shop == "s0", "days"] = np.nan
    df.loc[df.index[df.shop == "s1"][0], "days"] = 0.0
    df = df.drop(df.index[df.shop == "s2"][1:])
    df.loc[df.shop == "s3", "x"] = 0.1
    df.loc[df.shop == "s4", "days"] = np.exp(2 * df.x)
    with pytest.warns(fr.FormulaRegWarning, match="not ok for 5 of 8 groups"):
        many = fr.fit_many("log(days) ~ x + z", df, by="shop")
    reasons = ["is missing", "not a finite", "only 1 row", "x = 0.1", "exactly", "ok", "ok", "ok"]
    assert all(reason in status for reason, status in zip(reasons, many.status))
    assert many.params.iloc[:3].isna().all(axis=None) and not many.nobs.iloc[:3].any()
    # With x constant, the intercept would include x's effect.
    assert many.params.loc["s3"].isna().tolist() == [True, True, False]
    assert_same(many.table(), "s5", fr.fit("log(days) ~ x + z", df[df.shop == "s5"]))
    with pytest.raises(fr.FormulaRegError, match="not a finite"):
        many["s1"]


@pytest.mark.parametrize(
    "options", [{}, {"se": "HC1"}, {"absorb": "unit"}, {"family": "student"}, {"loss": "absolute"}]
)
def test_a_missing_level_rebases_nothing(options):
    df = synthetic(count=4, rows=600)
    df = df[~(df.shop + df.g).isin(["s0a", "s1c", "s2b", "s2c"])]
    many = quietly("y ~ x + g", df, by="shop", **options)
    lost = {key: set(row.index[row.isna()]) for key, row in many.params.iterrows()}
    assert lost["s0"] == set(many.params.columns) - {"x"}
    assert (lost["s1"], lost["s2"], lost["s3"]) == ({"g[T.c]"}, {"g[T.b]", "g[T.c]"}, set())
    assert "g lacks the level 'a'" in many.status["s0"]
    table = many.table()
    for key, formula in ("s1", "y ~ x + g"), ("s2", "y ~ x"):
        assert_same(table, key, fr.fit(formula, df[df.shop == key], **options), 1e-6)
    with pytest.warns(fr.FormulaRegWarning, match="only its own levels"):
        assert many["s0"].params["x"] == pytest.approx(many.params.x["s0"])


def test_missing_levels_under_other_codings_and_with_few_rows():
    df = synthetic(count=2)
    small = df[df.unit < 2].head(5).assign(shop="small")
    df = pd.concat([df, small])
    assert_same(
        quietly("y ~ C(unit)", df, by="shop").table(), "small", fr.fit("y ~ C(unit)", small)
    )
    summed = quietly("y ~ x + C(unit, Sum)", df, by="shop").params.loc["small"]
    assert summed.dropna().index.tolist() == ["x"]
    assert quietly("y ~ C(unit)", df, by="shop", ridge=1.0).params.loc["small"].isna().all()


def test_separation_is_named():
    df = synthetic(count=2)
    df.loc[(df.shop == "s0") & (df.g == "c"), "yes"] = 0
    many = quietly("yes ~ x + g", df, by="shop", family="binomial")
    assert many.params.isna().sum().to_dict() == {"Intercept": 0, "x": 0, "g[T.b]": 0, "g[T.c]": 1}
    assert "finite" in many.status["s0"] and many.status["s1"] == "ok"


def test_dependent_float32_columns_are_aliased():
    df = synthetic().astype({"x": "float32", "z": "float32"})
    df[["x", "z"]] += np.float32(1e6)
    df["total"] = df.x * np.float32(0.7) + df.z
    assert quietly("y ~ x + z + total", df, by="shop").params.total.isna().all()


def test_transforms_are_learnt_on_all_rows():
    df = synthetic()
    many = fr.fit_many("y ~ center(x)", df, by="shop")
    rows = df.assign(x=df.x - df.x.mean())[df.shop == "s2"]
    expected = smf.ols("y ~ x", rows).fit().params
    np.testing.assert_allclose([many.params.loc["s2"], many["s2"].params], [expected] * 2)


def test_q_is_within_a_coefficient_and_skips_what_was_not_tested():
    df = synthetic(count=40, rows=400)
    df.loc[df.shop == "s3", "y"] = np.nan
    for _, own in quietly("y ~ x + z", df, by="shop").table().groupby("coefficient"):
        assert own.q.isna().equals(own.p.isna()) and own.q.isna().any()
        np.testing.assert_allclose(own.q.dropna(), multipletests(own.p.dropna(), 0.05, "fdr_bh")[1])


def test_several_columns_keys_and_the_dot():
    df = synthetic(count=2)[["y", "x", "shop", "g"]]
    df["g"] = pd.Categorical(df.g, ["c", "unused", "b", "a"])
    df.loc[:2, "shop"] = None
    with pytest.warns(fr.FormulaRegWarning, match="leaves out 3 rows"):
        many = fr.fit_many("y ~ .", df, by=["shop", "g"])
    assert list(many) == [(shop, g) for shop in ("s0", "s1") for g in "cba"] and len(many) == 6
    single = fr.fit("y ~ x", df[(df.shop == "s1") & (df.g == "b")])
    assert_same(many.table().sort_index(), ("s1", "b"), single)
    copy = pickle.loads(pickle.dumps(many))
    pd.testing.assert_series_equal(copy["s1", "b"].resid, single.resid)
    for key in "s1", ("s9", "a"):
        with pytest.raises(KeyError, match="no group"):
            many[key]


@pytest.mark.parametrize("source", ["function", "dask", "file"])
@pytest.mark.parametrize("options", [{}, {"se": "HC1"}])
@pytest.mark.parametrize("by", ["shop", ["day", "yes"]])
def test_groups_in_chunks(source, options, by, tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "MOST_HELD_VALUES", 700)
    df = synthetic(count=3).sort_values("g", ignore_index=True)
    df["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(df.w % 2, "D")
    df.loc[:74, "y"], df.loc[299, "shop"] = np.nan, "last"
    df.to_parquet(tmp_path / "rows.parquet")
    if source == "dask":
        data = pytest.importorskip("dask.dataframe").from_pandas(df, 4)
    elif source == "file":
        data = fr.File(tmp_path / "rows.parquet", stream=True)
    else:
        data = lambda: (df[start : start + 75] for start in range(0, 300, 75))  # noqa: E731
    whole, parts = (quietly("y ~ center(x) + g", d, by=by, **options) for d in (df, data))
    pd.testing.assert_frame_equal(parts.table(), whole.table(), rtol=1e-9)
    assert (parts.status == "ok").equals(whole.status == "ok")
    key = whole.status.index[whole.status == "ok"][0]
    pd.testing.assert_series_equal(parts[key].params, whole[key].params)


@pytest.mark.parametrize(
    ("left", "theirs"),
    [
        ("", "{}"),
        (".", "{}"),
        ("y2", "{}"),
        ("np.log(level)", "np.log({})"),
        ("I(. - z)", "I({} - z)"),
    ],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_outcomes_match_statsmodels_with_their_own_gaps(left, theirs, weights, singles):
    df, names = wide()
    df.loc[::11, "x"], df.loc[5, "z"] = np.nan, np.nan
    many = fr.fit_many(f"{left} ~ x + g", df, outcomes=names, weights=weights)
    table = many.table()
    assert table.index.names == ["outcome", "coefficient"] and list(many) == names and not singles
    for name in names:
        formula = theirs.format(f"Q({name!r})") + " ~ x + g"
        other = smf.wls(formula, df, weights=df.w if weights else 1.0).fit()
        found = table.loc[name].loc[other.params.index, ["estimate", "se", "p"]]
        np.testing.assert_allclose(found.T, [other.params, other.bse, other.pvalues], rtol=1e-9)
        assert many.nobs[name] == many[name].nobs == other.nobs


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("standardize({}) ~ bs(x, df=4) + offset(z)", {"weights": fr.Frequency("w")}),
        ("I({} > 10) ~ 0 + x", {}),
        ("{} ~ x + g", {"cluster": "unit"}),
        ("{} ~ x + (1 | unit)", {}),
        ("{} ~ x", {"instruments": "x ~ y"}),
        ("censored({}, left=limit) ~ twice(x)", {}),
    ],
)
def test_any_model_of_outcomes_equals_fit(formula, options):
    df, names = wide(count=3)
    limit, twice = 9.5, lambda x: 2 * x  # noqa: F841
    with without_warnings():
        table = fr.fit_many(formula.format("."), df, outcomes="gene*", **options).table()
        for name in names:
            assert_same(table, name, fr.fit(formula.format(f"`{name}`"), df, **options))


def test_a_bad_outcome_stops_no_other():
    df, _ = wide(count=1)
    df = df[["x", "g", "gene 0", "shop"]].assign(none=np.nan, zero=0.0, endless=np.inf)
    df["partial"], df["far"] = df["gene 0"].mask(df.g == "a"), df["gene 0"] + 1e9
    many = quietly("~ .", df, outcomes=df.columns[2:])
    reasons = ["ok", "is text", "is missing", "exactly", "infinite", "lacks the level 'a'", "ok"]
    assert all(reason in status for reason, status in zip(reasons, many.status, strict=True))
    assert many.params.loc["partial"].dropna().index.tolist() == ["x"]
    assert_same(many.table(), "far", fr.fit("far ~ x + g", df))
    logged = quietly("log(y) ~ x", df, outcomes=["zero", "far"])
    assert "not a finite" in logged.status["zero"] and logged.status["far"] == "ok"


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("y ~ x", {}, "either by= or outcomes="),
        ("y ~ x", {"by": "shop", "outcomes": ["z"]}, "melt"),
        ("y ~ x", {"by": "shops"}, "Did you mean 'shop'"),
        ("y ~ x", {"by": []}, "name of a column"),
        ("y ~ x", {"by": synthetic().shop}, "name of a column"),
        ("y ~ x + shop", {"by": "shop"}, "constant within each group"),
        ("y ~ x", {"by": "shop", "wieghts": "w"}, "weights"),
        ("log(-days) ~ x", {"by": "shop"}, "not a finite number"),
        ("y ~ 1", {"by": "shop", "absorb": "unit"}, "no coefficients"),
        ("y ~ x", {"outcomes": ["z"]}, "Write a dot"),
        ("x", {"outcomes": ["z"]}, "has no ~"),
        ("~ x", {"outcomes": ["zz"]}, "no column 'zz'"),
        ("~ xx", {"outcomes": ["z"]}, "xx"),
        ("~ x", {"outcomes": "gene*"}, "matches no column"),
        ("~ x", {"outcomes": ["z", "y"], "missing": "raise"}, "missing in 'y'"),
        ("y ~ x", {"by": "shop", "missing": "raise"}, "missing in 'y'"),
    ],
)
def test_bad_input(formula, arguments, message):
    df = synthetic()
    df.loc[0, "y"] = np.nan
    with pytest.raises((fr.FormulaRegError, TypeError), match=message):
        fr.fit_many(formula, df, **arguments)


def test_limits(monkeypatch):
    df = synthetic()
    with pytest.raises(fr.NotAvailableError, match="all the rows at once"):
        fr.fit_many("~ x", lambda: iter([df]), outcomes=["y"])
    monkeypatch.setattr(plan, "MOST_ESTIMATES", 9)
    with pytest.raises(fr.FormulaRegError, match="limit of 9 estimates"):
        fr.fit_many("y ~ x", df, by="shop")
    monkeypatch.setattr(groups, "_MOST_SUMS", 9)
    with pytest.raises(fr.FormulaRegError, match="limit of 9 sums"):
        fr.fit_many("y ~ x", df, by="shop")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("diff(.) ~ lag(x)", {"panel": ("firm", "year")}),
        (". ~ x", {"absorb": "g:unit"}),
        (". ~ x + z", {"lasso": 3.0}),
        (". ~ x", {"instruments": "x ~ near"}),
    ],
)
def test_each_outcome_takes_the_options_of_fit(formula, options):
    df, names = wide()
    df = df.assign(firm=df.index // 8, year=df.index % 8, near=df.x + df.z / 9)
    found = quietly(formula, df, outcomes=names, **options)
    with without_warnings():
        alone = fr.fit(formula.replace(".", f"`{names[-1]}`"), df, **options)
    np.testing.assert_allclose(found.params.loc[names[-1]], alone.params)


def test_a_dot_inside_a_function_is_refused():
    df, names = wide()
    with pytest.raises(fr.FormulaRegError, match="cannot be inside a function"):
        fr.fit_many(". ~ log(.)", df, outcomes=names)


@pytest.mark.parametrize(
    "options", [{"variance": "~ z.rank()"}, {"instruments": "x ~ I(z + x.shift() + x.rank())"}]
)
@pytest.mark.filterwarnings("ignore::formulareg.FormulaRegWarning")
def test_a_further_formula_sees_only_its_groups_rows(options):
    df = synthetic()
    found = fr.fit_many("y ~ x", df, by="shop", **options).params
    for shop, rows in df.groupby("shop"):
        expected = fr.fit("y ~ x", rows, **options).params
        np.testing.assert_allclose(found.loc[shop], expected, rtol=1e-8)
