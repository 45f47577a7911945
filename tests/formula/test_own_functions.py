"""A function of the user's gives the values that it gave in the fit, or an error."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from conftest import synthetic
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import assert_same_fit, statsmodels_fit

from formulareg import FormulaRegError, fit, load

pytestmark = pytest.mark.filterwarnings("ignore:.*far outside its range")

SETTINGS = {"knot": 5.0}
SOURCES = {
    "frame": lambda frame: frame,
    "chunks": lambda frame: lambda: (frame[i : i + 500] for i in range(0, len(frame), 500)),
    "dask": lambda frame: pytest.importorskip("dask.dataframe").from_pandas(frame, 3),
}


def hinge(values):
    return np.maximum(values - SETTINGS["knot"], 0)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "term", ["hinge(x)", "x.map(hinge)", "center(hinge(x))", "offset(hinge(x))"]
)
def test_a_changed_global_is_an_error_until_it_is_restored(df, term, source, monkeypatch):
    result = fit(f"y ~ g + {term}", SOURCES[source](df))
    models = [result, pickle.loads(pickle.dumps(result))]
    expected = fit(
        f"y ~ g + {term.replace('x.map(hinge)', 'x').replace('hinge', '')}",
        df.assign(x=hinge(df.x)),
    )
    with monkeypatch.context() as patch:
        patch.setitem(SETTINGS, "knot", 6.0)
        for model in models:
            for ask in (model.predict, model.predict_interval, lambda _, m=model: m.means("g")):
                with pytest.raises(FormulaRegError, match="no longer gives the values"):
                    ask(df[:1])
    for model in models:
        assert_allclose(model.predict(df), expected.fittedvalues)


@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=8)
@given(key=st.integers(0, 2_999), as_text=st.booleans())
def test_a_change_to_any_one_entry_of_a_table_is_found(source, key, as_text):
    keys = [f"area {k}" if as_text else k for k in range(3_000)]
    table = dict(zip(keys, np.random.default_rng(0).normal(size=len(keys))))

    def look_up(areas):
        return areas.map(table)

    data = synthetic(6_000).assign(area=np.repeat(keys, 2))
    result = fit("y ~ look_up(area)", SOURCES[source](data))
    expected = statsmodels_fit("y ~ v", data.assign(v=look_up(data.area)))
    assert_allclose(result.predict(data[:5]), expected.fittedvalues[:5])
    table[keys[key]] += 0.01
    with pytest.raises(FormulaRegError, match="no longer gives the values"):
        result.predict(data[2 * key : 2 * key + 1])


def test_a_change_that_only_the_largest_row_shows_is_found():
    data, cap = synthetic(20_000), SimpleNamespace(at=np.inf)
    capped = lambda values: values.clip(upper=cap.at)  # noqa: E731, F841
    result = fit("y ~ capped(x)", data)
    cap.at = data.x.nlargest(2).mean()
    with pytest.raises(FormulaRegError, match="no longer gives the values"):
        result.predict(data[:1])


def shifted_log(values):
    return np.log(values - min(values.min(), 0) + 1)


def mended(values):
    return values.mask(values < 0, values.max())


@pytest.mark.parametrize(
    ("term", "plain"), [("shifted_log(z)", "np.log(z + 1)"), ("mended(z)", "z")]
)
def test_a_function_that_looks_at_the_batch_only_for_new_values(df, term, plain):
    result, new = fit(f"y ~ {term}", df), pd.DataFrame({"z": [1.5, 2.5]})
    assert_allclose(result.predict(new), statsmodels_fit(f"y ~ {plain}", df).predict(new))
    with pytest.raises(FormulaRegError, match="depends on the other rows"):
        result.predict({"z": [1.5, -2.0]})


@pytest.mark.parametrize("dtype", [object, "category", pd.CategoricalDtype(["a", "b", "c"])])
def test_a_function_sees_the_categories_of_the_fit(df, dtype):
    result = fit("y ~ g.cat.codes", df.assign(g=pd.Categorical(df.g, ["c", "a", "b"])))
    new = df[df.g != "a"].astype({"g": dtype})
    assert_allclose(result.predict(new), result.fittedvalues[new.index])


def test_an_offset_that_uses_other_rows_has_no_value_at_the_means(df):
    with pytest.raises(FormulaRegError, match="depends on the other rows"):
        fit("y ~ g + offset(x.rank())", df).means("g")


def test_remembered_rows_reach_no_file(df, tmp_path):
    data = df.assign(k=987_000 + np.arange(len(df)) * 7)
    chosen = [987_000, 987_007, 987_014]  # noqa: F841
    result = fit("y ~ x + k.isin(chosen)", data)
    assert result._fit.spec.recipe.factors["k.isin(chosen)"].remembered is not None
    text = result.save(tmp_path / "m.json").read_text()
    text += result.report(tmp_path / "m.html").read_text("utf-8")
    assert not any(f"{k}" in text or f"{k:,}" in text for k in data.k[3:-1:10])
    assert_allclose(load(tmp_path / "m.json").predict(data), result.fittedvalues)


def risk(x, packs):
    return (x > 5) | (packs.fillna(0) > 2)


def is_high(values):
    return 1.0 * (values > 5)


def above_median(values):
    return values > values.median()


@pytest.mark.parametrize(
    "term",
    [
        "risk(x, z)",
        "risk(packs=z, x=x)",
        "is_high(x).fillna(0)",
        "x.map(is_high).fillna(0)",
        "x.pipe(lambda v: v > 5).fillna(False)",
        "np.where(z > 0, is_high(x), 0)",
        "is_high(np.where(z > 0, x, 0))",
        "above_median(x)",
    ],
)
def test_a_missing_argument_drops_its_row(df, term):
    df.loc[:9, "x"] = np.nan
    result = fit(f"y ~ {term}", df)
    assert result.dropped.columns == {"x": 10}
    column = eval(term, globals(), dict(df[10:].items()))
    assert_same_fit(result, statsmodels_fit("y ~ c", df[10:].assign(c=column)), names=False)


def test_the_gap_of_a_lag_is_a_missing_argument(df):
    assert fit("y ~ is_high(x.shift())", df).nobs == len(df) - 1
