"""Formulas as people write them."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from conftest import synthetic
from numpy.testing import assert_allclose
from oracles import assert_same_fit, statsmodels_fit

from formulareg import FormulaRegError, fit, load
from formulareg.formula.transforms import TRANSFORMS
from formulareg.formula.vocabulary import VOCABULARY
from formulareg.storage.expressions import Refused, read_expression


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ x + x^2", r"I\(x\*\*2\)"),
        ("y ~ x + (x)**3", r"I\(x\*\*3\)"),
        ("y ~ x + x*x", r"I\(x\*\*2\)"),
        ("y ~ log(z)**2", r"I\(log\(z\)\*\*2\)"),
        ("y - x ~ z", r"I\(after - before\)"),
        ("y ~ 2*x", r"inside I\(\)"),
        ("y ~ y + x", "is the response"),
        ("x + z", "no response"),
        ("", "no response"),
        ("y ~ 0", "no terms"),
        ("y ~ x +", r"\^"),
        ("y ~ (x", "Unmatched|unmatched|bracket"),
        ("y ~ yeer", "Did you mean 'year'"),
        ("y ~ log(frim)", "Did you mean 'firm'"),
        ("y ~ bs(frim, df=3)", "Did you mean 'firm'"),
        ("y ~ . - frim", "Did you mean 'firm'"),
        ("y ~ `frim`", "Did you mean 'firm'"),
        ("y ~ Q('frim')", "Did you mean 'firm'"),
        ("y ~ sqr(x)", "Did you mean 'sqrt'"),
        ("y ~ factor(g)", r"C\(x\)"),
        ("y ~ tumor size", "`tumor size`"),
        ("y ~ log(tumor size)", "`tumor size`"),
        ("y ~ pre-op", "`pre-op`"),
        ("y ~ w + x-z", "`x-z`"),
        ("y ~ 2020sales", "`2020sales`"),
        ("y ~ bs(x, df=1)", "df must be"),
        ("y ~ bs(x, dof=4)", "dof"),
        ("y ~ poly(flag, 2)", "distinct values"),
        ("y ~ I(3)", "uses no column"),
        ("y ~ x.mean()", "one value for each"),
        ("y ~ x:offset(z)", "interaction"),
        ("y ~ C(g, [[1], [2]])", "one row"),
        ("y ~ x * (1 | firm)", "a term of its own"),
        ("y ~ x | firm", "absorb="),
    ],
)
def test_a_mistake_is_named(df, formula, message):
    if "size" in formula or "-" in formula or "sales" in formula:
        df = df.assign(**dict.fromkeys(["tumor size", "pre-op", "x-z", "2020sales"], df.w))
    with pytest.raises(FormulaRegError, match=message):
        fit(formula, df.assign(flag=(df.x > 5) * 1.0))


def test_a_misspelt_option_is_an_error(df):
    with pytest.raises(TypeError):
        fit("y ~ x", df, wieghts="w")
    with pytest.raises(FormulaRegError, match="Did you mean 'HC3'"):
        fit("y ~ x", df, se="hc3")
    with pytest.raises(FormulaRegError, match="Did you mean 'firm'"):
        fit("y ~ x", df, cluster="frim")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("I(firm^2 + 1)", "I(firm**2 + 1)"),
        ("(x + z + w)^2", "(x + z + w)**2"),
        ("log(z) + exp(z) + sqrt(w) + np.log(w)", "np.log(z) + np.exp(z) + np.sqrt(w) + np.log(w)"),
        ("log(z, 2)", "np.log2(z)"),
        ("x +\n  z", "x + z"),
        ("I(x * 1.e-3 + .5)", "I(x / 1000 + 0.5)"),
        ("x.map(lambda v: v**2)", "I(x**2)"),
    ],
)
def test_spellings_from_r_and_python(df, ours, theirs):
    assert_same_fit(fit(f"y ~ {ours}", df), statsmodels_fit(f"y ~ {theirs}", df), names=False)


def test_an_offset_has_a_coefficient_of_one(df):
    result = fit("y ~ x + offset(2 * z)", df)
    expected = statsmodels_fit("I(y - 2 * z) ~ x", df)
    assert_same_fit(result, expected)
    assert_allclose(result.fittedvalues, expected.fittedvalues + 2 * df.z)
    assert_allclose(result.predict(df), result.fittedvalues)


@pytest.mark.parametrize(
    ("formula", "options", "names"),
    [
        ("y ~ .", {}, ["x", "z", "w", "firm"]),
        ("log(z) ~ . - firm", {}, ["x", "w", "y"]),
        ("y ~ .", {"weights": "w", "cluster": "firm"}, ["x", "z"]),
        ("y ~ log(z) + .", {"weights": "w"}, ["log(z)", "x", "firm"]),
        ("y ~ (. - firm)^2 - x:z", {}, ["x", "z", "w", "x:w", "z:w"]),
    ],
)
def test_a_dot_is_every_column_not_otherwise_used(df, formula, options, names):
    result = fit(formula, df[["x", "z", "w", "firm", "y"]], **options)
    assert list(result.params.index) == ["Intercept", *names]


@pytest.mark.parametrize(
    "name",
    [
        *["Solar.R", "Acid.Conc.", "µg", "größe", "体重", "m²", "class", "lambda", "yield", "in"],
        *["C", "I", "Q", "np", "log", "center", "Treatment", "pi", "max"],
        *["inf", "Inf", "infinity", "nan", "NaN", "e", "pd", "offset", "None", "abs", "`1e3`"],
        *["`tumor size`", "`a-b`", "`it's`", "`1st (%)`", "`a.b^2`"],
    ],
)
def test_awkward_column_names_work(df, name):
    data = df.rename(columns={"z": name.strip("`")})
    result = fit(
        f"y ~ {name} + I({name}**2) + np.log({name}) + center(log(Q('w'))) + C(g, Treatment)", data
    )
    expected = fit("y ~ z + I(z**2) + np.log(z) + center(log(w)) + C(g, Treatment)", df)
    assert_same_fit(result, expected, names=False)
    assert result.params.index[1] == name.strip("`")
    assert_allclose(result.predict(data), expected.fittedvalues)
    assert name.strip("`") in fit("y ~ .", data).params


def test_two_spellings_of_one_letter_are_the_same_name(df):
    assert "\u03bcg" in fit("y ~ \u00b5g", df.rename(columns={"x": "\u03bcg"})).params


@pytest.mark.parametrize(
    "term",
    [
        "outside",
        "I(x * outside)",
        "np.log(outside)",
        "df.z",
        "I(x * df.z)",
        "bs(outside, df=3)",
        "C(outside)",
    ],
)
def test_an_array_from_the_callers_scope_is_refused(df, term):
    outside = df.w.to_numpy()  # noqa: F841
    with pytest.raises(FormulaRegError, match="not a column of the data"):
        fit(f"y ~ {term}", df)


def test_the_callers_functions_and_constants_are_captured_at_fit_time(df):
    from math import log  # noqa: F401  It cannot take a column, so ours stands in.

    def hinge(values, at):
        return np.maximum(values - at[0], 0)

    knots, scale = [2.0], 3.0
    result = fit("y ~ bs(z, knots=knots) + hinge(w, knots) + log(x / scale + 1)", df)
    knots[0], scale, hinge = 2.5, 1.0, None  # noqa: F811, F841
    assert_allclose(result.predict(df), result.fittedvalues)


def test_two_thousand_terms():
    values = np.random.default_rng(0).normal(size=(30, 2_001))
    data = pd.DataFrame(values).add_prefix("x")
    result = fit("x0 ~ " + " + ".join(data.columns[1:]), data, ridge=1.0)
    assert len(result.params) == 2_001


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("*".join(f"f{k}" for k in range(20)), "10,000 terms"),
        (":".join(f"f{k}" for k in range(20)), "limit"),
        ("C(id)", "absorb='id'"),
        ("name", "absorb='name'"),
        ("C(id % 200) * C(id % 199)", "10,000"),
    ],
)
def test_a_design_past_the_limit_is_refused(terms, message):
    random, ids = np.random.default_rng(0), np.arange(60_000) % 50_000
    data = {f"f{k}": random.random(len(ids)) < 0.5 for k in range(20)}
    data |= {"id": ids, "name": [f"person {k}" for k in ids], "y": random.random(len(ids))}
    with pytest.raises(FormulaRegError, match=message):
        fit(f"y ~ {terms}", data)


def test_a_column_can_have_any_name_that_a_formula_provides(df, tmp_path):
    expected = fit("y ~ z + I(z**2) + z:g", df)
    for name in {*VOCABULARY, *TRANSFORMS, "inf", "nan", "NaN", "e", "euler_gamma", "newaxis"}:
        data = df.rename(columns={"z": name})
        result = fit(f"y ~ {name} + I({name}**2) + {name}:g", data)
        assert_same_fit(result, expected, names=False)
        assert_allclose(result.test(f"{name} = 0").pvalue, expected.pvalues["z"])
        assert_allclose(load(result.save(tmp_path / "m.json")).predict(data), expected.fittedvalues)


@pytest.mark.parametrize(
    "term", ["np.clip({}, 1.5, 2.5)", "{}.clip(1.5, 2.5)", "np.where({0} > 2, {0}, 0)"]
)
def test_numpy_beside_a_column_called_np(df, term):
    found = fit("y ~ " + term.format("np"), df.rename(columns={"z": "np"}))
    assert_same_fit(found, statsmodels_fit("y ~ " + term.format("z"), df), names=False)


ITEMS = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2_000))).add_prefix("q")
NAMES = list(ITEMS.columns[1:])
LONG = {
    "sum": (" + ".join(NAMES), lambda q: q.sum(axis=1)),
    "weighted": (
        " - ".join(f"2 * {n}" for n in NAMES[:400]),
        lambda q: 4 * q.q1 - 2 * q.iloc[:, :400].sum(axis=1),
    ),
    "or": (
        " | ".join(f"({n} > 3)" for n in NAMES[:400]),
        lambda q: (q.iloc[:, :400] > 3).any(axis=1),
    ),
    "constants": ("q1" + " + 1" * 1_000, lambda q: q.q1 + 1_000),
    "calls": ("abs(" * 95 + "q1" + ")" * 95, lambda q: q.q1.abs()),
    "methods": ("q1" + ".abs()" * 48, lambda q: q.q1.abs()),
    "cases": ("np.where(q1 > 9, 0, " * 95 + "q2" + ")" * 95, lambda q: q.q2),
}


@pytest.mark.parametrize("kind", LONG)
def test_long_and_deep_expressions_fit_and_are_saved(kind, tmp_path):
    code, compute = LONG[kind]
    result = fit(f"q0 ~ I({code})", ITEMS)
    expected = statsmodels_fit("y ~ x", pd.DataFrame({"y": ITEMS.q0, "x": compute(ITEMS[NAMES])}))
    assert_same_fit(result, expected, rtol=1e-7, names=False)
    for model in (load(result.save(tmp_path / "m.json")), pickle.loads(pickle.dumps(result))):
        assert_allclose(model.predict(ITEMS), expected.fittedvalues, atol=1e-9)


@pytest.mark.parametrize(
    "code",
    [
        "x" + " + x" * 2_100,
        "x" + " + x" * 20_000,
        "-" * 500 + "x",
        "x" + ".abs()" * 400,
        "x" + "**x" * 400,
    ],
    ids=["sum", "past the parser", "signs", "methods", "powers"],
)
def test_an_expression_past_the_limits_is_refused(df, code):
    with pytest.raises(FormulaRegError, match="too long or too deeply nested"):
        fit(f"y ~ I({code})", df)


@pytest.mark.parametrize("in_chunks", [False, True])
@pytest.mark.parametrize(
    "term",
    [
        "te(bs(x, df=200), bs(z, df=200))",
        "te(cr(x, df=30), cr(z, df=30), cc(w, df=30), constraints='center')",
        "bs(x, df=200):bs(z, df=200)",
        "cr(x, df=150, constraints='center') * cr(z, df=150, constraints='center')",
    ],
)
def test_crossed_splines_past_the_limit_are_refused_before_they_are_built(term, in_chunks):
    data = synthetic(100_000)
    fit("y ~ bs(x, df=4)", data[:50])  # its imports are not to be counted
    tracemalloc.start()
    try:
        with pytest.raises(FormulaRegError, match="limit is 10,000"):
            fit(f"y ~ {term}", (lambda: iter([data])) if in_chunks else data)
        assert tracemalloc.get_traced_memory()[1] < 20e6  # one basis takes 24 MB or more
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("code", "part"),
    [("I(x + 9**99 - 1)", "9**99"), ("center(x - np.square(10**19))", "np.square(10**19)")],
)
def test_a_refusal_to_load_quotes_the_part_that_could_grow(code, part):
    steps = [{"function": "center"}] * code.startswith("center")
    record = {"name": "f", "code": code, "columns": ["x"], "constants": {}, "steps": steps}
    with pytest.raises(Refused) as refusal:
        read_expression(record, ["x"])
    assert f"huge integer, in {part} (" in str(refusal.value)


# R's bases at 1, 7 and 30, learnt on x = 1, 4, …, 25.
NS_A = np.array(
    [
        [0, 0, 0],
        [-0.061420534367, 0.56794400883, -0.35755190762],
        [-0.67174984596, 0.49414664202, 1.1776032039],
    ]
)
NS_B = np.array(
    [
        [-0.093769002152, 0.058201449611],
        [0.42189032917, -0.227653877],
        [-0.16695676295, 2.1381110942],
    ]
)


def test_natural_splines_are_rs():
    data, new = pd.DataFrame({"x": np.arange(1, 6) ** 2}), pd.DataFrame({"x": [1, 7, 30]})
    for term, expected in [("ns(x, 3)", NS_A), ("ns(x, 2, lower_bound=2, upper_bound=20)", NS_B)]:
        result = fit(f"y ~ {term}", data.assign(y=[3, 1, 4, 1, 5]))
        with warnings.catch_warnings(action="ignore"):
            found = result.predict(new)
        assert_allclose(found, result.params.iloc[0] + expected @ result.params[1:], rtol=1e-8)


def test_what_r_users_type_first_gets_our_equivalent(df):
    with pytest.raises(TypeError, match=r"no option subset=.*df\.query"):
        fit("y ~ x", df, subset=df.x > 3)
    with pytest.raises(FormulaRegError, match="no option clustr=. Did you mean 'cluster'"):
        fit("y ~ x", df, clustr="firm")
    with pytest.raises(FormulaRegError, match=r"Write ns\(x, df=3\)"):
        fit("y ~ rcs(x, 4)", df)
    with pytest.raises(AttributeError, match=r"Write conf_int\(\)"):
        fit("y ~ x", df).confint()
