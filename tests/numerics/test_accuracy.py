"""Ill-conditioned problems against exact arithmetic, and rank decisions in any units."""

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from oracles import exact_least_squares, quiet_fit

from formulareg import FormulaRegError, FormulaRegWarning, fit
from formulareg.numerics import sums


def hard_case(name, rows):
    random = np.random.default_rng(1)
    noise, other = random.normal(size=(2, rows))
    g = random.choice(list("abcdefghijklmn" if rows < 10_000 else "abc"), rows)
    year = random.uniform(1990, 2025, rows)
    ms = np.sort(1.7e12 + random.integers(0, 86_400_000, rows))
    return {
        "cubic": ("x + I(x**2) + I(x**3)", year, 1e-3 * (year - 2000) ** 3 + noise),
        "epoch": ("x", ms, 2e-8 * (ms - 1.7e12) + noise),
        "near one": ("x + z", other + 3, 5 + 2 * other + year + 1e-9 * noise),
        "collinear": ("x + z", year + 1e-6 * other, year + noise),
        "slopes": ("x * g", ms, 2e-8 * (ms - 1.7e12) + noise),
        "contrasts": ("x * C(g, Poly)", ms, 2e-8 * (ms - 1.7e12) + noise),
        "no intercept": ("0 + g + x", ms, 1e9 + noise),
    }[name] + (year, g)


@pytest.mark.parametrize(
    ("name", "rows"),
    [(name, 300_000) for name in ["cubic", "epoch"]]
    + [(name, 30_000) for name in ["near one", "collinear", "slopes"]]
    + [(name, 1_000) for name in ["cubic", "near one", "slopes", "no intercept"]],
)
def test_ten_digits_in_every_coefficient_and_the_variance(name, rows):
    terms, x, y, z, g = hard_case(name, rows)
    data = pd.DataFrame({"x": x, "y": y, "z": z, "g": pd.Categorical(g)})
    result = fit(f"y ~ {terms}", data)
    design = patsy.dmatrix(terms, data, return_type="dataframe")[result.params.index]
    coefficients, rss = exact_least_squares(design, y)
    assert_allclose(result.params, coefficients, rtol=1e-10)
    assert_allclose(result.sigma2_mle, rss / rows, rtol=1e-10)


def test_contrasts_do_not_cost_digits():
    terms, x, y, _, g = hard_case("contrasts", 2_000)
    data = {"x": x, "y": y, "g": g}
    assert_allclose(fit(f"y ~ {terms}", data).sigma2, fit("y ~ x * g", data).sigma2, rtol=1e-12)


def test_weights_keep_the_digits():
    terms, x, y, _, _ = hard_case("cubic", 2_000)
    roots = 2.0 ** np.random.default_rng(0).integers(-3, 4, len(x))
    result = fit(f"y ~ {terms}", {"x": x, "y": y, "w": roots**2}, weights="w")
    design = patsy.dmatrix(terms, {"x": pd.Series(x)}) * roots[:, None]
    assert_allclose(result.params, exact_least_squares(design, y * roots)[0], rtol=1e-12)


@pytest.mark.parametrize(
    "options", [{}, {"se": "HC3"}, {"cluster": "firm"}, {"solver": "gd"}, {"absorb": "firm"}]
)
@pytest.mark.parametrize("unit", [1e14, 1e-200, 1e200])
def test_units_change_only_that_coefficient(df, unit, options):
    expected = fit("y ~ x * h + z", df, **options)
    scaled = df.assign(x=df.x * unit)
    result = fit("y ~ x * h + z", scaled, **options)
    units = np.where(result.params.index.str.startswith("x"), unit, 1.0)
    assert_allclose(result.params * units, expected.params, rtol=1e-6)
    assert_allclose(result.bse * units, expected.bse, rtol=1e-9)
    assert_allclose(result.anova(3).F, expected.anova(3).F, rtol=1e-5)
    assert_allclose(result.vif(), expected.vif())
    assert_allclose(result.predict(scaled), expected.fittedvalues, rtol=1e-6)


@pytest.mark.parametrize("unit", [1.0, 1e-9, 1e150])
@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_rank_does_not_depend_on_units(df, unit, offset):
    df = df.assign(x=(df.x + offset) * unit, z=df.z * unit)
    result = quiet_fit("y ~ x + z + total + w", df.assign(total=df.x + df.z))
    assert result.aliased == ["total"]
    assert_allclose(result.params.dropna(), fit("y ~ x + z + w", df).params, rtol=1e-9)


def test_a_sum_that_was_stored_as_float32_is_aliased(df):
    single = df[["x", "z", "y"]].astype("float32").assign(total=lambda d: d.x + d.z)
    with pytest.warns(FormulaRegWarning, match=r"total = x \+ z"):
        assert fit("y ~ x + z + total", single).aliased == ["total"]


def test_many_nested_levels_are_aliased_in_order():
    random = np.random.default_rng(0)
    school = random.integers(150, size=3_000)
    data = {"school": school, "district": school // 5, "y": random.normal(size=3_000)}
    result = quiet_fit("y ~ C(district) + C(school)", data)
    assert result.aliased == [f"C(school)[T.{level}]" for level in range(9, 150, 5)]
    assert_allclose(result.sigma2, fit("y ~ C(school)", data).sigma2, rtol=1e-12)


def test_a_response_whose_variance_cannot_be_held_is_refused(df):
    with pytest.raises(FormulaRegError, match="Rescale"):
        fit("y ~ x", df.assign(y=df.y * 1e-200))


def mild_case(name, rows=9_000):
    """Too ill-conditioned for one pass, and not enough so to need extra digits."""
    random = np.random.default_rng(2)
    noise, u, v = random.normal(size=(3, rows))
    g, year = random.choice(list("abcde"), rows), random.integers(1990, 2025, rows) * 1.0
    terms, x, z, y = {
        "collinear": ("x + z", u + 50, u + 50 + 1e-4 * v, u + noise),
        "near one": ("x + z + g", u + 50, v, 3 + u + v + pd.factorize(g)[0] + 1e-5 * noise),
        "both": ("x + z", u + 900, u + 900 + 1e-2 * v, 2 * u + 1e-2 * v + 1e-4 * noise),
        "repeated rows": ("x + I(x**2) + I(x**3)", year, v, 1e-3 * (year - 2000) ** 3 + noise),
        "slopes": ("x * g", u + 1e4, v, u * (g == "a") + noise),
        "no intercept": ("0 + g + x", u + 1e3, v, u + noise),
    }[name]
    roots = 2.0 ** random.integers(-1, 2, rows)
    return terms, pd.DataFrame({"x": x, "z": z, "y": y, "g": pd.Categorical(g), "w": roots**2})


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "name", ["collinear", "near one", "both", "repeated rows", "slopes", "no intercept"]
)
def test_rebased_columns_keep_ten_digits_without_extra_ones(name, weights, monkeypatch):
    terms, data = mild_case(name)
    with monkeypatch.context() as patch:
        patch.setattr(sums, "_rebased", lambda *_: None)
        precise = fit(f"y ~ {terms}", data, weights=weights)
    monkeypatch.setattr(sums, "refined", lambda *_: pytest.fail("it bought extra digits"))
    roots = np.sqrt(data.w.to_numpy()) if weights else np.ones(len(data))
    design = patsy.dmatrix(terms, data, return_type="dataframe")[precise.params.index]
    coefficients, rss = exact_least_squares(design * roots[:, None], data.y * roots)
    for source in (data, lambda: iter([data[:4_000], data[4_000:]])):
        result = fit(f"y ~ {terms}", source, weights=weights)
        assert_allclose(result.params, coefficients, rtol=1e-10)
        assert_allclose(result.sigma2_mle, rss / len(data), rtol=1e-11)
        assert_allclose(result.bse, precise.bse, rtol=1e-10)
        assert_allclose(result.anova(1).F, precise.anova(1).F, rtol=1e-8)
        assert_allclose(result.mae, precise.mae, rtol=1e-10)


def test_rebasing_leaves_an_empty_column_aliased():
    terms, data = mild_case("collinear")
    result = quiet_fit(f"y ~ empty + {terms}", data.assign(empty=0.0))
    assert result.aliased == ["empty"]
    assert_allclose(result.params.dropna(), fit(f"y ~ {terms}", data).params, rtol=1e-10)


@pytest.mark.parametrize("offset", [1e6, 1e9])
def test_a_full_set_of_levels_makes_a_constant_beside_any_offset(offset):
    random = np.random.default_rng(0)
    data = {"g": random.choice(list("abc"), 3_000), "y": random.normal(10, size=3_000)}
    data["x"] = random.normal(offset, size=3_000)
    found, expected = fit("y ~ 0 + g * x", data), fit("y ~ g * x", data)
    assert found.df_model == expected.df_model
    assert_allclose(found.rsquared, expected.rsquared, rtol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_effects_that_leave_nothing_give_no_slope_and_pass_the_check(seed):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.integers(150, size=(300, 3)), columns=list("abc"))
    data["x"], data["y"] = random.normal(size=(2, len(data)))
    data = pd.concat([data] * 2)
    result = quiet_fit("y ~ x", data, absorb=list("abc"))
    assert result.verification.agrees
    assert result.aliased == ["x"]
