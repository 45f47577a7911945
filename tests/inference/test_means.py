"""Adjusted means with cuts and nested factors, and their limits. Data are synthetic."""

import itertools
import time
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import synthetic
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from formulareg import FormulaRegError, FormulaRegWarning, Sampling, fit, load

pytestmark = pytest.mark.filterwarnings("ignore:.*aliased:formulareg.FormulaRegWarning")


@pytest.mark.parametrize(
    "term", ["I(x > 6)", "C(x > 4)", "pd.cut(x, [-9, 3, 6, 20])", "I((x > 4) & (z < 2.5))"]
)
@pytest.mark.parametrize("sign", "+*")
def test_a_number_is_held_at_its_mean_before_it_is_cut(df, tmp_path, term, sign):
    result = fit(f"y ~ g {sign} {term}", df)
    reference = smf.ols(result.formula, df).fit()
    new = pd.DataFrame({"g": list("abc"), "x": df.x.mean(), "z": df.z.mean()})
    for model in (result, load(result.save(tmp_path / "m.json"))):
        expected = reference.get_prediction(new)
        assert_allclose(model.means("g").estimate, expected.predicted_mean)
        assert_allclose(model.means("g").se, expected.se_mean)
        assert_allclose(model.means("g", at={"x": 2}).estimate, reference.predict(new.assign(x=2)))


def test_a_cut_has_means_of_its_own(df):
    result, plain = fit("y ~ g * I(x > 6)", df), fit("y ~ g * old", df.assign(old=df.x > 6))
    for average in ("equal", "observed"):
        found = result.means("I(x > 6)", average=average)
        assert_allclose(found, plain.means("old", average=average))
    assert_allclose(result.means("g", by="I(x > 6)"), plain.means("g", by="old"))
    assert_allclose(result.means("g", average="observed"), plain.means("g", average="observed"))


@pytest.mark.parametrize("term", ["I(two == 2)", "C(firm % 4)", "C(t.dt.month)", "t.dt.day_name()"])
def test_groups_under_other_labels_count_equally(df, term):
    data = df.assign(two=1 + (df.x > 6), t=pd.date_range("2020", periods=len(df), freq="3D"))
    plain = data.assign(k=eval(term, {"I": np.array, "C": np.array}, dict(data)))
    assert_allclose(fit(f"y ~ g + {term}", data).means("g"), fit("y ~ g + C(k)", plain).means("g"))


def test_a_number_with_two_values_has_means(df):
    data = df.assign(trt=1 + (df.h == "v"))
    assert_allclose(fit("y ~ trt + x", data).means("trt"), fit("y ~ h + x", data).means("h"))


def nested():
    random = np.random.default_rng(5)
    unit = np.repeat(np.arange(9), [5, 8, 6, 7, 9, 5, 6, 8, 7])
    x = random.normal(size=len(unit)).round(2)
    homes = {"unit": "ABCDEFGHI", "site": "ppqrrrstt", "arm": "aaabbbbbb"}
    columns = {name: np.array(list(labels))[unit] for name, labels in homes.items()}
    y = (random.normal(size=len(unit)) + x + unit / 3).round(2)
    return pd.DataFrame(columns).assign(t=np.resize(["u", "v"], len(unit)), x=x, y=y)


# From R's emmeans 2.0.4 on nested(): each arm's mean and error, then joint_tests' df and F.
EMMEANS = {
    "arm / unit": ([0.08430556, 0.2970194, 1.45092, 0.1996394], [(1, 14.582), (7, 5.026)]),
    "arm + unit + x": (
        [0.07254455, 0.2061517, 1.459989, 0.1385646],
        [(1, 31.198), (7, 5.505), (1, 56.95)],
    ),
    "arm / C(unit, Sum) * t": (
        [0.07652778, 0.3140554, 1.467347, 0.2111619],
        [(1, 13.506), (1, 0.074), (7, 4.348), (1, 0.614), (7, 0.511)],
    ),
    "arm + site + unit + t": (
        [0.06032884, 0.3195538, 1.738708, 0.2279654],
        [(1, 18.281), (3, 9.361), (4, 1.512), (1, 0.003)],
    ),
    "arm * t + unit": (
        [0.09930556, 0.3012266, 1.452247, 0.2020523],
        [(1, 13.913), (1, 0.143), (7, 4.845), (1, 0.774)],
    ),
}


@pytest.mark.parametrize("terms", EMMEANS)
def test_nested_factors_match_emmeans(terms, tmp_path):
    data, (means, tests) = nested(), EMMEANS[terms]
    result = fit(f"y ~ {terms}", data)
    streamed = fit(result.formula, lambda: iter([data[:20], data[20:]]))
    for model in (result, streamed, load(result.save(tmp_path / "m.json"))):
        assert_allclose(model.means("arm")[["estimate", "se"]].to_numpy().ravel(), means, 1e-6)
        assert_allclose(model.contrasts("arm").estimate, means[0] - means[2], 1e-6)
        assert_allclose(model.anova(3)[["df", "F"]], tests, atol=5e-4)


def test_nested_levels_are_compared_within_their_parents():
    result = fit("y ~ arm + unit + x", nested())
    assert_allclose(result.means("unit").estimate[:4], [0.0248, 0.1047, 0.0881, 0.1471], atol=5e-5)
    within = result.contrasts("unit", by="arm")
    assert len(within) == 3 + 15
    assert_allclose(within.p[:4], [0.9862, 0.9923, 0.9993, 0.7462], atol=5e-5)  # from emmeans
    with pytest.raises(FormulaRegError, match="never occur together"):
        result.means("unit", at={"unit": "A", "arm": "b"})
    with pytest.raises(FormulaRegError, match="lies within the other"):
        result.contrasts("arm", by="unit")


@pytest.mark.parametrize("terms", ["arm + unit + x", "arm / unit + x"])
def test_nesting_is_found_beside_absorbed_effects(terms):
    expected = fit(f"y ~ {terms} + t", nested()).contrasts("arm")
    assert expected.notna().all(axis=None)
    assert_allclose(fit(f"y ~ {terms}", nested(), absorb="t").contrasts("arm"), expected)


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 4), min_size=2, max_size=3).filter(lambda sizes: max(sizes) > 1),
    st.sampled_from(["arm / C(unit)", "arm + C(unit)", "C(unit) + arm", "0 + arm / C(plot)"]),
    st.integers(0, 99),
)
def test_an_arms_mean_is_the_mean_of_its_units_means(sizes, terms, seed):
    random = np.random.default_rng(seed)
    units = [(f"a{arm}", plot) for arm, size in enumerate(sizes) for plot in range(size)]
    data = pd.DataFrame(units, columns=["arm", "plot"]).rename_axis("unit").reset_index()
    data = data.loc[data.index.repeat(random.integers(4, 8, len(data)))]
    data = data.assign(y=random.normal(size=len(data)))
    expected = data.groupby(["arm", "unit"]).y.mean().groupby("arm").mean()
    assert_allclose(fit(f"y ~ {terms}", data).means("arm").estimate, expected, atol=1e-10)


def test_an_empty_cell_of_crossed_factors_is_no_nest(df):
    result = fit("y ~ g * h", df[(df.g != "a") | (df.h != "u")])
    with pytest.warns(FormulaRegWarning, match="1 mean cannot be estimated"):
        assert result.means("g").estimate.isna().tolist() == [True, False, False]


@pytest.mark.parametrize(
    "member, options",
    [
        ("means", {"at": {name: range(3000) for name in "xzw"}}),
        ("means", {"at": {"x": range(10**12)}}),
        ("means", {"at": {"x": itertools.count()}}),
        ("means", {"at": {"x": range(300), "z": range(300)}, "average": "observed"}),
        ("contrasts", {"at": {"x": range(500), "z": range(500)}}),
    ],
)
def test_a_huge_grid_is_refused_quickly(df, member, options):
    result, start = fit("y ~ g + x + z + w", df), time.process_time()
    with pytest.raises(FormulaRegError, match="limit"):
        getattr(result, member)("g", **options)
    assert time.process_time() - start < 3


@pytest.mark.parametrize("adjust", ["tukey", "holm", "bonferroni", "none"])
def test_many_groups_are_each_a_family(adjust):
    result = fit("y ~ g * x", synthetic())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        table = result.contrasts("g", adjust=adjust, at={"x": np.linspace(0, 10, 20_001)})
    assert_allclose(table.loc[10.0], result.contrasts("g", adjust=adjust, at={"x": 10}))


@pytest.mark.parametrize("route", ["memory", "stream", "saved"])
def test_sampling_weights_set_the_mean_of_a_number(tmp_path, route):
    data = synthetic(3000).assign(w=lambda d: 1 + d.x**2)
    data.loc[::7, "y"] = np.nan
    given = (lambda: iter([data[:500], data[500:]])) if route == "stream" else data
    result = fit("y ~ g + x", given, weights=Sampling("w"))
    result = load(result.save(tmp_path / "m.json")) if route == "saved" else result
    used = data.dropna(subset="y")
    rows = pd.DataFrame({"g": sorted(set(data.g)), "x": np.average(used.x, weights=used.w)})
    assert_allclose(result.means("g").estimate, result.predict(rows))
    precise = fit("y ~ g + x", data, weights="w")
    assert_allclose(precise.means("g").estimate, precise.predict(rows.assign(x=used.x.mean())))


@pytest.mark.parametrize(
    "terms", ["k * x", "x + I(k == 'low') + I(k == 2)", "x + I((k == 'low') * x)"]
)
def test_a_code_names_its_level(df, tmp_path, terms):
    data = df[["y", "x", "h"]].assign(k=1 + np.arange(len(df)) % 3)
    labels = {"k": {1: "low", 2: "private 2", 3: "private 3"}}
    data.to_stata(tmp_path / "d.dta", write_index=False, value_labels=labels)
    result = fit(f"y ~ h + {terms}", tmp_path / "d.dta")
    path = result.save(tmp_path / "m.json")
    for model, code in itertools.product([result, load(path)], [1, 2]):
        rows = pd.DataFrame({"h": sorted(set(df.h)), "x": df.x.mean(), "k": code})
        assert_allclose(model.means("h", at={"k": code}).estimate, result.predict(rows))
    assert_allclose(load(path).means("h"), result.means("h"))
    assert result.contrasts("k", reference=1).equals(result.contrasts("k", reference="low"))
    page = result.report(tmp_path / "r.html").read_text("utf-8")
    assert ("private" in path.read_text() + page) == (terms == "k * x")
