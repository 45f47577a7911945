"""Input that once got a confident wrong answer."""

import re

import numpy as np
import pandas as pd
import pytest
from conftest import synthetic
from numpy.testing import assert_allclose
from oracles import quiet_fit

from formulareg import (
    FormulaRegError,
    FormulaRegWarning,
    GaussianMLE,
    LaplaceMLE,
    NotAvailableError,
    fit,
    load,
)


@pytest.mark.parametrize("base", [GaussianMLE, LaplaceMLE])
def test_an_overridden_likelihood_is_never_ignored(df, base):
    class Tilted(base):
        def loglike(self, theta):
            return super().loglike(theta) + 50 * theta[1]

    class Named(base):
        label = "unchanged"

    with pytest.raises(NotAvailableError, match=r"Tilted overrides loglike\(\)"):
        Tilted("y ~ x", df).fit()
    patched = base("y ~ x", df)
    patched.loglike = lambda theta: 0.0
    with pytest.raises(NotAvailableError, match="overrides loglike"):
        patched.fit()
    assert Named("y ~ x", df).fit().verification.agrees


@pytest.mark.parametrize("absorb", [["firm"], ["firm", "year"]])
@pytest.mark.parametrize("weights", [None, "w"])
def test_dependent_float32_columns_are_aliased_under_absorb(df, absorb, weights):
    frame = df.assign(a=(500 + 10 * df.x).astype("f4"), b=df.z.astype("f4"))
    frame["total"], frame["size"] = frame.a + frame.b, (1e3 + np.sqrt(frame.firm)).astype("f4")
    result = quiet_fit("y ~ g + a + b + total + size", frame, absorb=absorb, weights=weights)
    assert result.aliased == ["total", "size"]
    expected = fit("y ~ g + a + b", frame, absorb=absorb, weights=weights)
    assert_allclose(result.params.dropna(), expected.params)


@pytest.mark.parametrize("change", ["shift", "sort", "one cell"])
@pytest.mark.parametrize("rows", [100, 5000])
@pytest.mark.parametrize("member", ["resid", "mae", "influence()", "sensitivity()", "checks()"])
def test_values_overwritten_after_the_fit_change_nothing_or_raise(change, rows, member):
    values = synthetic(rows)[["x", "y"]].to_numpy(copy=True)
    expected = eval(f"fit('y ~ x', pd.DataFrame(values.copy(), columns=['x', 'y'])).{member}")
    result = fit("y ~ x", pd.DataFrame(values, columns=["x", "y"], copy=False))  # noqa: F841
    if change == "shift":
        values[:, 0] -= 5
    elif change == "sort":
        values[:] = values[values[:, 0].argsort()]
    else:
        values[7, 1] += 10
    try:
        found = eval(f"result.{member}")
    except FormulaRegError as error:
        assert "overwritten since the fit" in str(error)
    else:
        assert str(found) == str(expected)


@pytest.mark.parametrize(
    "outcome",
    [
        lambda random, n: random.choice(5, n, p=[0.1, 0.4, 0.3, 0.1, 0.1]),
        lambda random, n: random.integers(2, size=n),
        lambda random, n: random.poisson(3.7, n),
    ],
    ids=["ratings", "yes or no", "counts"],
)
@pytest.mark.parametrize("formula", ["y ~ h", "y ~ z", "y ~ x + g"])
@pytest.mark.parametrize("cluster", [None, "firm"])
def test_a_median_of_few_values_gets_no_test(outcome, formula, cluster):
    frame = synthetic(600).assign(y=outcome(np.random.default_rng(1), 600))
    result = fit(formula, frame, loss="absolute", cluster=cluster)
    assert result.params.notna().all() and result.pvalues.isna().all()
    assert "moves in jumps" in " ".join(str(result.summary()).split())
    with pytest.warns(FormulaRegWarning, match="moves in jumps"):
        fit(formula, frame, loss="absolute", cluster=cluster, se="CR1" if cluster else "HC0")


def test_a_finely_rounded_median_keeps_its_test():
    frame = synthetic(600)
    rounded = fit("y ~ x + g", frame.assign(y=frame.y.round()), loss="absolute")
    assert_allclose(rounded.bse, fit("y ~ x + g", frame, loss="absolute").bse, rtol=0.2)


def test_the_remedy_for_non_detects_keeps_them_and_helps():
    random = np.random.default_rng(0)
    x = random.uniform(0, 4, 4000)
    y = 2.5 + x + random.normal(0, 2, 4000)
    df = pd.DataFrame({"x": x, "y": np.where(y < 2, "<2", y.round(2).astype(str))})
    with pytest.raises(FormulaRegError, match="not missing") as caught:
        fit("y ~ x", df)
    with pytest.raises(FormulaRegError, match="not missing"):
        fit("x ~ y", df.assign(y=df.y.where(y > 6, "<6")))
    with pytest.raises(FormulaRegError, match="put the limit in their place"):
        fit("y ~ x", df.replace("<2", "BLQ"))
    assert "coerce" not in str(caught.value)
    code = re.search(r"pd.to_numeric.*\)\)", str(caught.value))[0]
    advised = re.search(r"censored\(.*?\)", str(caught.value))[0].replace("limit", "2")
    kept, dropped = df.assign(y=eval(code)), df.assign(y=pd.to_numeric(df.y, errors="coerce"))
    fits = fit(f"{advised} ~ x", kept), fit("y ~ x", kept), fit("y ~ x", dropped)
    censored, mean, coerced = (abs(result.params["x"] - 1) for result in fits)
    assert censored < 0.06 < mean < 0.7 * coerced


def test_methods_see_a_booleans_gaps(df):
    df["flag"] = pd.array([True, None, False, False, True] * 24, "boolean")
    for term in ("flag.fillna(True)", "flag.isna()", "flag.shift()"):
        expected = fit("y ~ v", df.assign(v=eval(f"df.{term}")))
        result = fit(f"y ~ {term}", df)
        assert_allclose(result.params, expected.params)
        assert result.nobs == expected.nobs
    assert fit("y ~ np.where(flag, x, 0)", df).nobs == 96


def test_a_stream_names_the_columns_that_left_a_factor_one_level(df):
    df["z"] = df.z.where(df.h == "u")
    with pytest.raises(FormulaRegError, match="missing z"):
        fit("y ~ z + h", lambda: iter([df[:60], df[60:]]))


def test_a_report_on_a_long_sum_and_to_a_bad_path(tmp_path):
    data = pd.DataFrame(np.random.default_rng(0).uniform(size=(30, 400))).add_prefix("q")
    result = fit(f"log({' + '.join(data.columns[1:])}) ~ q0", data)
    assert "q398 + q399" in result.report(tmp_path / "r.html").read_text("utf-8")
    with pytest.raises(FormulaRegError, match="is a folder"):
        result.report(tmp_path, focus="no such variable")


def test_a_time_in_at_is_matched_to_the_fits_zone(df):
    df["t"] = pd.date_range("2024-01-01", periods=120, freq="5h", tz="US/Eastern")
    result, noon = (
        fit("y ~ h + I(t.dt.hour)", df),
        pd.Timestamp("2024-01-05 12:00", tz="US/Eastern"),
    )
    expected = result.predict({"h": ["u", "v"], "t": [noon, noon]})
    assert_allclose(result.means("h", at={"t": noon.tz_convert("UTC")}).estimate, expected)
    with pytest.raises(FormulaRegError, match="no time zone"):
        result.means("h", at={"t": "2024-01-05 12:00"})


@pytest.mark.parametrize("seed", range(10))
def test_a_medians_error_does_not_depend_on_the_order_of_the_terms(seed):
    random = np.random.default_rng(seed)
    frame = synthetic(200, seed).assign(k=np.minimum(np.arange(200) // 3, 2))
    frame["y"] = random.normal(size=200) + random.choice([-3, 3], 200)
    first, second = (fit(f, frame, loss="absolute") for f in ("y ~ C(k) + x", "y ~ x + C(k)"))
    assert_allclose(first.bse["x"], second.bse["x"], rtol=0.05)


@pytest.mark.parametrize("term", ["I(note != 'none')", "I(x * (note == 1))", "note.isin(KEPT)"])
def test_a_saved_model_keeps_only_the_value_labels_that_it_needs(df, tmp_path, term):
    KEPT = ["none"]  # noqa: F841
    labels = {1: "none"} | {code: f"private {code}" for code in range(2, 6)}
    df["note"], path = np.arange(120) % 5 + 1, tmp_path / "notes.dta"
    df[["y", "x", "note"]].to_stata(path, value_labels={"note": labels}, write_index=False)
    result = fit(f"y ~ {term}", path)
    saved = result.save(tmp_path / "model.json")
    assert "private" not in saved.read_text() + result.report(tmp_path / "r.html").read_text(
        "utf-8"
    )
    for new in (path, df, df.assign(note=df.note.map(labels))):
        assert_allclose(load(saved).predict(new), result.fittedvalues)
