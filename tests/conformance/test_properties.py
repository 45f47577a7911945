"""What must hold for any frame and formula."""

import warnings
from collections import Counter

import numpy as np
import pandas as pd
import patsy
import pytest
from conftest import synthetic
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import assert_same_fit, quiet_fit

from formulareg import FormulaRegError, fit

# A small frame can leave a firm with one row.
pytestmark = pytest.mark.filterwarnings("ignore:.*one row alone determines")

FORMULAS = st.sampled_from(
    ["y ~ x", "y ~ x * g + z", "y ~ 0 + g + x:z", "y ~ C(firm) + x + I(x**2)"]
)
OPTIONS = st.sampled_from([{}, {"weights": "w", "se": "HC1"}, {"cluster": "year"}, {"absorb": "h"}])
FRAMES = st.builds(synthetic, st.integers(60, 300), st.integers(0, 10_000))


@given(FRAMES, FORMULAS, OPTIONS, st.sampled_from(["numpy_nullable", "pyarrow"]))
def test_row_order_backend_and_unused_columns_change_nothing(df, formula, options, backend):
    other = df.sample(frac=1, random_state=0).convert_dtypes(dtype_backend=backend)
    other = other.assign(unused=np.nan, text="n.d.").iloc[:, ::-1]
    assert_same_fit(fit(formula, other, **options), fit(formula, df, **options), rtol=1e-8)


@given(FRAMES, FORMULAS, OPTIONS, *[st.floats(-60, 60)] * 3)
def test_units_change_no_conclusion(df, formula, options, x, y, w):
    scaled = fit(formula, df.assign(x=df.x * 10**x, y=df.y * 10**y, w=df.w * 10**w), **options)
    expected = fit(formula, df, **options)
    assert_allclose(scaled.tvalues, expected.tvalues, rtol=1e-7, atol=1e-9)
    assert_allclose(scaled.rsquared, expected.rsquared, rtol=1e-9)


NUMBERS = st.one_of(st.integers(-3, 3).map(float), st.floats(0.125, 100, width=16))
ODD_NUMBERS = st.one_of(NUMBERS, NUMBERS, NUMBERS, st.sampled_from([np.nan, np.inf, 0.0]))
CELLS = [
    *[NUMBERS] * 3,
    ODD_NUMBERS,
    st.integers(-100, 100),
    st.booleans(),
    st.sampled_from(["p", "q", "r"]),
    st.sampled_from(["p", "q", None]),
    st.sampled_from([1.5, 2, "n.d.", "P", "p", None, True]),
    st.dates().map(str),
    st.none(),
]
TERMS = [
    "{}",
    "{}",
    "{}",
    "C({})",
    "C({}, Sum)",
    "np.log({})",
    "I({}**2)",
    "center({})",
    "I({} > 1)",
]
TERMS += [
    "standardize({})",
    "bs({}, df=3)",
    "poly({}, 2)",
    "cr({}, df=2)",
    "{}.shift()",
    "offset({})",
]


@st.composite
def problems(draw):
    rows = draw(st.one_of(st.integers(0, 30), st.integers(15, 30)))
    kinds = {"y": draw(st.sampled_from(CELLS[:6]))} | {
        name: draw(st.sampled_from(CELLS)) for name in "abc"
    }
    frame = pd.DataFrame(
        {name: draw(st.lists(cells, min_size=rows, max_size=rows)) for name, cells in kinds.items()}
    )
    formula = "y ~ " + draw(st.sampled_from(["", "", "0 + "]))
    for index, name in enumerate(draw(st.lists(st.sampled_from("abc"), min_size=1, max_size=3))):
        formula += draw(st.sampled_from([" + ", " + ", " * ", ":"])) if index else ""
        formula += draw(st.sampled_from(TERMS)).format(name)
    return formula, frame


def test_any_input_gives_the_right_fit_or_our_own_error():
    outcomes = Counter()

    @settings(max_examples=600)
    @given(problems())
    def run(problem):
        outcomes[compare_with_patsy(*problem)] += 1

    run()
    assert outcomes["compared"] >= 100 and outcomes["refused"] >= 100, outcomes


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ center(a)", "y ~ np.log(a)"])
def test_true_among_numbers_is_one(formula):
    frame = pd.DataFrame({"y": [1, 2, 4, 3, 7], "a": [1.5, 2, True, 3, 5], "b": 0, "c": 0})
    assert compare_with_patsy(formula, frame) == "compared"


def compare_with_patsy(formula, frame):
    """How far the comparison went."""
    try:
        result = quiet_fit(formula, frame)
    except FormulaRegError:
        return "refused"
    str(result.summary())
    result.anova(3)
    used = frame.loc[result.resid.index].infer_objects()
    if len(used) < len(frame) and any(word in formula for word in ["center", "stand", "bs", "cr"]):
        return "learnt on rows that patsy cannot drop"
    if any(word in formula for word in ["poly", "offset", "shift"]):
        return "beyond patsy"
    used = used.assign(y=used.y.astype(float))
    for name in "abc":  # patsy has no arithmetic on booleans
        kinds = set(map(type, frame[name].dropna()))
        if bool in kinds and kinds & {int, float} and str not in kinds:  # there, True is 1
            used[name] = used[name].astype(float)
        if used[name].dtype == bool:
            for term in [
                "np.log({})",
                "I({}**2)",
                "center({})",
                "standardize({})",
                "bs({},",
                "cr({},",
            ]:
                formula = formula.replace(term.format(name), term.format(f"({name} * 1.0)"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        design = np.asarray(patsy.dmatrix(formula[3:], used, NA_action="raise"))
    lengths = np.linalg.norm(design, axis=0)
    design = design[:, lengths > 1e-12] / lengths[lengths > 1e-12]
    left, values, _ = np.linalg.svd(design, full_matrices=False)
    if ((values > 1e-15) & (values < 1e-7)).any():
        return "too near singular for the reference"
    basis = left[:, values > 1e-10]
    assert result.df_resid == len(used) - basis.shape[1]
    assert_allclose(result.fittedvalues, basis @ (basis.T @ used.y), atol=1e-5)
    return "compared"
