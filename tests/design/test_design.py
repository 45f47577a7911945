"""Our columns against patsy's own matrices."""

import numpy as np
import pandas as pd
import patsy
import pytest
from conftest import synthetic
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import assert_same_fit, statsmodels_fit

from formulareg import fit
from formulareg.design.dataset import Dataset
from formulareg.design.freezing import layout_of, make_spec
from formulareg.design.model_data import design_matrix
from formulareg.formula.recipe import Roles
from formulareg.numerics.products import Precision, cross_products

DATA = synthetic(150).assign(flag=lambda d: d.w > 1.5, k=lambda d: d.firm % 4)
KNOTS = [4.0, 6.0]
MATRIX = np.array([[1.0, 0.5], [0.0, -2.0], [-1.0, 0.25]])


def cube(values):
    return values**3


FACTORS = [
    *["x", "z", "g", "h", "flag", "C(k)", "C(firm)", "year", "Q('w')", "I(x * z)", "I(x > 5)"],
    *[f"C(g, {coding})" for coding in ["Sum", "Poly", "Helmert", "Diff", "Treatment('b')"]],
    *["C(g, MATRIX)", "C(k, Sum(omit=1))", "C(h, levels=['v', 'u'])", "C(k, Treatment(-1))"],
    *["center(x)", "standardize(z, ddof=1)", "scale(np.log(z))", "cube(center(w))"],
    *["bs(x, df=4)", "bs(x, knots=KNOTS, degree=2)", "bs(z, 3, degree=1, include_intercept=True)"],
    *["cr(z, df=3)", "cr(x, df=3, constraints='center')", "cc(w, df=3)", "cc(x, knots=KNOTS)"],
    *["te(cr(x, df=3), cc(z, df=2), constraints='center')", "bs(center(z), df=3)"],
]


@st.composite
def formulas(draw):
    factors = draw(st.lists(st.sampled_from(FACTORS), min_size=1, max_size=4, unique=True))

    def combine(parts):
        if len(parts) == 1:
            return parts[0]
        cut = draw(st.integers(1, len(parts) - 1))
        operator = draw(st.sampled_from(["+", "+", "*", ":", "/"]))
        text = f"({combine(parts[:cut])} {operator} {combine(parts[cut:])})"
        return text + draw(st.sampled_from(["", "", "**2"]))

    endings = ["", "", " - 1", " + 0", " + 0 + 1", f" + {factors[0]}", f" - {factors[-1]}"]
    return f"y ~ {combine(factors)}{draw(st.sampled_from(endings))}"


@settings(max_examples=300)
@given(formulas())
def test_names_values_and_cross_products_are_patsys(formula):
    expected = patsy.dmatrices(formula, DATA, return_type="dataframe")[1]
    assume(expected.shape[1] < 400)
    dataset = Dataset.open(formula, DATA, Roles(weights="w"), globals(), strict=False)
    recipe, sample = dataset.recipe, dataset.sample
    spec = make_spec(recipe, layout_of(recipe, sample), sample.levels, None)
    assert sorted(spec.names) == sorted(expected.columns)
    expected = expected[spec.names].to_numpy()
    size = np.abs(expected).max()
    matrix = design_matrix(spec, sample, np.zeros(spec.layout.response + 1))
    assert_allclose(matrix.dense(""), expected, rtol=1e-9, atol=1e-12 * size)
    coefficients = np.arange(1.0, len(spec.names) + 1)
    assert_allclose(matrix.times(coefficients), expected @ coefficients, 1e-9, 1e-9 * size)
    (raw,) = cross_products(matrix.rows, Precision(matrix.shift))
    expansion = spec.expansion.sparse().toarray()
    gram = expected.T @ (expected * DATA.w.to_numpy()[:, None])
    assert_allclose(expansion.T @ raw @ expansion, gram, 1e-9, 1e-10 * size**2)


def test_terms_are_listed_as_written_with_main_effects_first(df):
    names = list(fit("y ~ x:z + z + g + x", df).params.index)
    assert names == ["Intercept", "z", "g[T.b]", "g[T.c]", "x", "x:z"]


def test_a_patsy_stateful_transform_of_the_callers_is_remembered(df):
    class Above:
        def memorize_chunk(self, x):
            self.low = np.min(x)

        def memorize_finish(self):
            pass

        def transform(self, x):
            return x - self.low

    above = patsy.stateful_transform(Above)  # noqa: F841
    result = fit("y ~ above(x)", df)
    assert_same_fit(result, statsmodels_fit("y ~ I(x - x.min())", df), names=False)
    assert_allclose(result.predict(df[:3]), result.fittedvalues[:3])


def test_poly_is_rs_orthogonal_polynomial(df):
    centred = (df.x - df.x.mean()).to_numpy()
    q, r = np.linalg.qr(np.vander(centred, 4, increasing=True))
    basis = df.assign(**dict(zip("abc", (q * np.sign(np.diag(r))).T[1:])))
    result = fit("y ~ poly(x, 3)", df)
    assert_same_fit(result, statsmodels_fit("y ~ a + b + c", basis), names=False)
    assert_allclose(result.predict(df[:2]), result.fittedvalues[:2])
    raw = fit("y ~ poly(x, 2, raw=True)", df)
    assert_same_fit(raw, statsmodels_fit("y ~ x + I(x**2)", df), names=False)


@pytest.mark.filterwarnings("ignore:some columns add nothing")
@pytest.mark.parametrize("end", ["lower", "upper"])
def test_spline_knots_that_tie_with_a_boundary_leave_no_row_out(df, end):
    df["x"] = df.x.clip(**{end: df.x.median()})
    result = fit("y ~ bs(x, df=6)", df.assign(y=3 * df.x))
    assert result.aliased
    assert result.sigma2_mle == 0


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("start", ["x + ", "0 + x + ", "0 + ", "x + I(x + 1e-7 * w) + "])
def test_many_overlapping_crossings_match_statsmodels(start, weights):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.choice(["u", "v"], (5_000, 6)), columns=list("abcdef"))
    data["x"], data["y"], data["w"] = random.uniform(5, 6, (3, len(data)))
    formula = f"y ~ {start}(a + b + c + d + e + f)**3"
    rtol = 1e-5 if "I(" in start else 1e-9  # what statsmodels keeps when columns are that close
    found, expected = fit(formula, data, weights=weights), statsmodels_fit(formula, data, weights)
    assert_same_fit(found, expected, rtol=rtol)
