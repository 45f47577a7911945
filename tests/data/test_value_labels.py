"""Stata, SPSS and SAS files. The reference is statsmodels, on frames of codes or of labels."""

import datetime
import gzip
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from formulareg import File, FormulaRegError, FormulaRegWarning, fit, load
from formulareg.cli import main

LABELS = {
    "foreign": {0: "Domestic", 1: "Foreign"},
    "rep": {1: "poor", 2: "fair", 5: "good", 9: "unused"},
    "age": {-9: "refused"},
}


def synthetic_codes(seed=0, n=90):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(size=n), "age": random.integers(20, 70, n)})
    data = data.assign(foreign=random.integers(0, 2, n), rep=random.choice([1, 2, 5], n))
    return data.assign(y=data.x + data.foreign + data.rep + random.normal(size=n))


CODES = synthetic_codes()
NAMES = CODES.assign(**{n: CODES[n].map(LABELS[n]) for n in ("foreign", "rep")})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, data=CODES, labels=LABELS):
    if str(path).endswith(".dta"):
        data.to_stata(path, write_index=False, value_labels=labels)
    else:
        compress = path.endswith(".zsav")
        pyreadstat.write_sav(data, path, variable_value_labels=labels, compress=compress)
    return path


def is_foreign(values):
    return values == "Foreign"


def is_one(values):
    return values == 1


def loop(values):
    return [1 if value == "good" else 0 for value in values]


def lag(values):
    return np.roll(values, 1)


OWN_CODE = [
    ("np.isin(rep, ['good'])", "I(rep == 5)"),
    ("np.isin(rep, [5])", "I(rep == 5)"),
    ("I((rep.values == 'good') * x + x)", "I((rep == 5) * x + x)"),
    ("I(np.isin(rep, ['good']) | np.isin(foreign, [1]))", "I((rep == 5) | (foreign == 1))"),
    ("np.isin(rep.where(x > 0, 5), ['good'])", "I((rep == 5) | (x <= 0))"),
    ("center(loop(rep))", "center(1 * (rep == 5))"),
    ("rep.map(lambda code: code == 2)", "I(rep == 2)"),
    ("rep.apply(lambda code: code >= 2)", "I(rep >= 2)"),
    ("rep.apply(lambda name: name == 'fair')", "I(rep == 2)"),
    ("rep.astype(float).map(lambda v: v in (1, 'good'))", "I(rep == 1)"),
    ("rep.astype(str).map(lambda v: v in (1, 'good'))", "I(rep == 5)"),
    ("pd.Categorical(rep)", "C(rep)"),
    ("rep.map(lambda name: name.upper())", "C(rep)"),
    ("rep.replace(2, 1)", "I(rep == 5)"),
    ("age.replace(-9, np.nan)", "age"),
    ("rep.cat.codes", "I(1 * (rep > 1) + (rep > 2))"),
    ("is_foreign(foreign)", "foreign"),
    ("is_one(foreign)", "foreign"),
    ("foreign.map(lambda name: len(name))", "I(8 - foreign)"),
    ("C(rep.replace('fair', 'poor'))", "I(rep == 5)"),
    ("C(rep.mask(rep == 2, 'poor'))", "I(rep == 5)"),
    ("I(rep > 'poor')", "I(rep > 1)"),
]
TERMS = [
    ("foreign", "foreign"),
    ("rep", "C(rep)"),
    ("C(rep, Treatment('fair'))", "C(rep, Treatment(2))"),
    ("age", "age"),
    ("I(rep)", "rep"),
    ("log(rep)", "np.log(rep)"),
    ("center(rep)", "center(rep)"),
    ("I(rep - rep.mean())", "center(rep)"),
    ("I(rep**2 * x)", "I(rep**2 * x)"),
    ("foreign + I(foreign * x)", "foreign + foreign:x"),
    ("I(foreign == 1)", "foreign"),
    ("I('Foreign' == foreign)", "foreign"),
    ("I((foreign == 1) | (x > 1))", "I((foreign == 1) | (x > 1))"),
    ("I((rep == 'good') | (rep == 1))", "I(rep != 2)"),
    ("I((foreign != 'Domestic') * rep)", "I(foreign * rep)"),
    ("rep.isin([1, 5])", "I(rep != 2)"),
    ("rep.isin(['poor', 'good'])", "I(rep != 2)"),
    ("rep.map({'poor': 1, 'fair': 2, 'good': 5})", "rep"),
    ("rep.map({1: 2, 2: 4, 5: 10})", "I(2 * rep)"),
    ("rep.map({'poor': 'z', 'fair': 'b', 'good': 'a'})", "C(rep)"),
    ("rep.str.startswith('g')", "I(rep == 5)"),
    ("I(rep.astype(str) == 'good')", "I(rep == 5)"),
    ("np.where(foreign, rep.astype(float), 0)", "I(foreign * rep)"),
    ("I(np.where(foreign, rep, 0))", "I(foreign * rep)"),
    ("C(np.where(foreign, rep, 0))", "C(foreign * rep)"),
    ("np.where(foreign, rep, 1)", "C(np.where(foreign, rep, 1))"),
    ("rep.where(foreign == 1, 2)", "C(np.where(foreign, rep, 2))"),
    ("C(rep, Treatment(1))", "C(rep, Treatment(1))"),
    ("C(rep, Treatment(reference=5))", "C(rep, Treatment(5))"),
    ("C(rep, Treatment(-1))", "C(rep, Treatment(-1))"),
    ("C(rep, Sum(1))", "C(rep, Sum(1))"),
    ("C(rep, levels=[5, 'fair', 1])", "C(rep, levels=[5, 2, 1])"),
    ("C(rep.where(x > 0, 1), Treatment(2))", "C(rep.where(x > 0, 1), Treatment(2))"),
    ("offset(rep) + x", None),
]


@pytest.mark.parametrize(("term", "in_codes"), TERMS + OWN_CODE)
def test_a_term_fits_and_predicts_from_codes_or_labels(term, in_codes):
    result = fit(f"y ~ {term}", write("a.dta"))
    expected = smf.ols(f"y ~ {in_codes}" if in_codes else "I(y - rep) ~ x", CODES).fit()
    assert_allclose(result.params, expected.params, atol=1e-10)
    fitted = CODES.y - expected.resid
    models = [result, pickle.loads(pickle.dumps(result))]
    if (term, in_codes) in TERMS:
        models.append(load(result.save("m.json")))
    CODES.to_csv("codes.csv", index=False)
    NAMES.to_csv("names.csv", index=False)
    renumbered = CODES.assign(foreign=1 - CODES.foreign)
    write("b.sav", renumbered, LABELS | {"foreign": {0: "Foreign", 1: "Domestic"}})
    for model in models:
        for new in ("a.dta", "b.sav", CODES, NAMES, "codes.csv", "names.csv"):
            assert_allclose(model.predict(new), fitted)
        assert_allclose(model.predict(NAMES[:1]), fitted[:1])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ rep * x + foreign",
        "y ~ log(rep) + age",
        "foreign ~ I(rep == 'good')",
        "y ~ C(age > 40)",
    ],
)
def test_what_follows_a_fit(formula):
    result = fit(formula, write("a.dta"))
    assert result.report("r.html").stat().st_size and len(result.checks())
    assert_allclose(result.to_statsmodels().params, result.params)


@pytest.mark.parametrize(
    "term",
    [
        *["gappy.fillna(other)", "gappy.fillna(1)", "rep.where(x > 0, other)", "lag(rep)"],
        *["np.where(x > 0, rep, other)", "rep.shift()", "rep.shift().fillna(1)"],
        "rep.groupby(foreign).shift()",
    ],
)
def test_values_that_are_only_moved_stay_a_factor(term):
    data = CODES.assign(other=CODES.rep[::-1].to_numpy(), gappy=CODES.rep.mask(CODES.x > 1))
    path = write("a.dta", data, LABELS | dict.fromkeys(["other", "gappy"], LABELS["rep"]))
    data["moved"] = eval(term, {"np": np, "lag": lag, **data})
    result = fit(f"y ~ {term}", path)
    assert list(result.params.index[1:]) == [f"{term}[T.fair]", f"{term}[T.good]"]
    assert_allclose(result.params, smf.ols("y ~ C(moved)", data).fit().params)
    assert_allclose(fit(f"y ~ I({term})", path).params, smf.ols("y ~ moved", data).fit().params)


def test_columns_that_number_their_labels_otherwise_are_mixed_by_label():
    data = CODES.assign(other=(CODES.age > 40) * 1)
    path = write("a.dta", data, LABELS | {"other": {0: "Foreign", 1: "Domestic"}})
    expected = smf.ols("y ~ foreign.where(x > 0, 1 - other)", data).fit()
    assert_allclose(fit("y ~ foreign.where(x > 0, other)", path).params, expected.params)
    with pytest.raises(FormulaRegError, match=r"other.astype\(str\)"):
        fit("y ~ np.where(x > 0, foreign, other)", path)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("np.where(foreign, rep, 0)", r"C\(np.where.*rep.astype\(float\)"),
        ("rep.where(x > 0, age)", "a factor or a number"),
        ("np.where(x > 0, rep, 'poor')", r"rep.astype\(str\)"),
        ("rep.map(lambda v: v in (1, 'good'))", r"rep.astype\(float\).*rep.astype\(str\)"),
        ("I(np.isin(rep, ['good']) | (rep == 1))", "another on the labels"),
        ("C(rep, Treatment(3))", "has no rows"),
        ("C(rep, levels=[1, 'poor', 2, 5])", "listed twice"),
    ],
)
def test_a_term_with_no_single_meaning_is_refused(term, message):
    with pytest.raises(FormulaRegError, match=message):
        fit(f"y ~ {term}", write("a.dta"))


def test_means_are_by_label():
    found = fit("y ~ rep + I(foreign == 1) + I(rep * x)", write("a.dta")).means("rep")
    expected = fit("y ~ C(rep) + I(foreign > 0) + I(rep * x)", CODES).contrasts("rep")
    assert list(found.index) == ["poor", "fair", "good"]
    assert_allclose(abs(found.estimate.diff().iloc[1]), abs(expected.estimate.iloc[0]))


@pytest.mark.parametrize("path", ["a.dta", "a.sav", "a.zsav"])
def test_levels_are_named_in_code_order_and_other_roles_are_codes(path):
    result = fit("foreign ~ rep", write(path), weights="rep")
    assert list(result.params.index) == ["Intercept", "rep[T.fair]", "rep[T.good]"]
    assert_allclose(
        result.params, smf.wls("foreign ~ C(rep)", CODES, weights=CODES.rep).fit().params
    )


@pytest.mark.parametrize("fitted_on", ["a.dta", CODES, NAMES], ids=["file", "codes", "names"])
@pytest.mark.parametrize("absorb", [None, "rep"])
def test_a_labelled_file_is_predicted_whatever_the_fit_had(fitted_on, absorb):
    write("a.dta")
    result = fit("y ~ foreign" + ("" if absorb else " + C(rep)"), fitted_on, absorb=absorb)
    expected = smf.ols("y ~ foreign + C(rep)", CODES).fit().fittedvalues
    for model in (result, load(result.save("m.json"))):
        for new in ["a.dta", *([CODES, NAMES] if isinstance(fitted_on, str) else [])]:
            assert_allclose(model.predict(new), expected)


def test_values_that_cannot_be_matched_are_refused():
    result = fit("y ~ I(foreign == 1)", write("a.dta"))
    other = write("b.dta", labels={"foreign": {0: "Domestic", 1: "Martian"}})
    for new in (other, {"foreign": ["Martian"]}):
        with pytest.raises(FormulaRegError, match="'Martian'.*\n.*1 = 'Foreign'"):
            result.predict(new)
    digits = fit("y ~ rep", write("c.dta", labels={"rep": {1: "2", 2: "7", 5: "8"}}))
    assert_allclose(digits.predict({"rep": [7]}), CODES.y[CODES.rep == 2].mean())
    with pytest.raises(FormulaRegError, match="as text"):
        digits.predict({"rep": [2]})


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["a", "b", "é =2"]), min_size=3, max_size=3), st.integers(0, 99))
def test_labels_never_change_a_fit_even_if_they_repeat(tmp_path_factory, texts, seed):
    data, path = synthetic_codes(seed), tmp_path_factory.getbasetemp() / "any.sav"
    result = fit(
        "y ~ rep + I(rep * x)", write(str(path), data, {"rep": dict(zip([1, 2, 5], texts))})
    )
    expected = smf.ols("y ~ C(rep) + I(rep * x)", data).fit()
    assert_allclose(result.params, expected.params)
    assert_allclose(result.predict(data), expected.fittedvalues)


def test_the_places_of_the_labels_leave_out_unused_ones():
    found = fit(
        "y ~ foreign.cat.codes", write("a.dta", labels={"foreign": {-1: "?", 0: "a", 1: "b"}})
    )
    assert_allclose(found.params, smf.ols("y ~ foreign", CODES).fit().params)


def test_a_lag_keeps_its_labels():
    found = fit("y ~ I(foreign.groupby(rep).shift() == 'Foreign')", write("a.dta"))
    lagged = CODES.assign(last=CODES.foreign.groupby(CODES.rep).shift())
    assert_allclose(found.params, smf.ols("y ~ last", lagged).fit().params)


def test_a_labelled_value_among_numbers_is_a_number_with_a_warning():
    data = CODES.assign(age=CODES.age.mask(CODES.index < 3, -9))
    with pytest.warns(FormulaRegWarning, match=r"-9 \('refused'\)"):
        result = fit("y ~ age", write("a.dta", data))
    assert_allclose(result.params, smf.ols("y ~ age", data).fit().params)
    without = fit("y ~ age", File("a.dta", na=[-9]))
    assert_allclose(without.params, smf.ols("y ~ age", data[3:]).fit().params)


def test_declared_missing_codes_are_missing():
    data = CODES.astype({"rep": object})
    data.loc[:2, "rep"] = ["a", "z", "a"]
    labels = {"rep": LABELS["rep"] | {"a": "refused"}}
    missing = {"rep": ["a", "z"]}
    pyreadstat.write_dta(data, "a.dta", variable_value_labels=labels, missing_user_values=missing)
    data = CODES.assign(rep=[-1, 97, 99, *CODES.rep[3:]])
    ranges = {"rep": [-1, {"lo": 97, "hi": 99}]}
    pyreadstat.write_sav(data, "a.sav", variable_value_labels=LABELS, missing_ranges=ranges)
    for path in ("a.dta", "a.sav"):
        result = fit("y ~ rep", path)
        assert result.dropped.columns == {"rep": 3}
        assert_allclose(result.params, smf.ols("y ~ C(rep)", CODES[3:]).fit().params)


@pytest.mark.parametrize(
    ("suffix", "writer"), [("dta", "dta"), ("sav", "sav"), ("por", "por"), ("xpt", "xport")]
)
def test_dates_text_and_whole_numbers(suffix, writer):
    times = pd.Series(pd.date_range("1955-03-01", periods=len(CODES), freq="2000h"))
    data = CODES.assign(t=times, day=times.dt.date, name=NAMES.rep.mask(CODES.index < 2, ""))
    getattr(pyreadstat, f"write_{writer}")(data, f"a.{suffix}")
    for formula in ("y ~ t", "y ~ day + I(t.dt.hour)", "y ~ name", "y ~ C(rep)"):
        found, expected = fit(formula, f"a.{suffix}").params, fit(formula, data).params
        assert_allclose(found, expected)
    # pyreadstat stores these as reals in a Stata file, and the other formats have no integers.
    assert found.index[1] == ("C(rep)[T.2.0]" if suffix == "dta" else "C(rep)[T.2]")


def test_times_of_day_are_durations():
    data = CODES.assign(t=[datetime.time(age // 3, age % 60) for age in CODES.age])
    pyreadstat.write_sav(data, "a.sav")
    pyreadstat.write_xport(data, "a.xpt")
    expected = smf.ols("y ~ I((age // 3 * 60 + age % 60) / 1440)", CODES).fit().params
    for path in ("a.sav", "a.xpt"):
        assert_allclose(fit("y ~ t", path).params, expected)


@pytest.mark.parametrize(
    ("unit", "count"), [("ty", "t.dt.year"), ("tm", "12 * (t.dt.year - 1960)")]
)
def test_statas_periods_are_counts(unit, count):
    data = CODES.assign(t=pd.to_datetime(1950 + CODES.age, format="%Y"))
    data.to_stata("a.dta", convert_dates={"t": unit})
    assert_allclose(fit("y ~ t", "a.dta").params, smf.ols(f"y ~ I({count})", data).fit().params)


def test_several_and_compressed_files(tmp_path):
    write("1.dta", CODES[:40])
    write("2.dta", CODES[40:], {"foreign": LABELS["foreign"]})
    expected = smf.ols("y ~ C(rep) + foreign", CODES).fit().params
    assert_allclose(fit("y ~ rep + I(foreign == 1)", "*.dta").params, expected)
    swapped = LABELS | {"foreign": {0: "Foreign", 1: "Domestic"}}
    write("2.dta", CODES.assign(foreign=1 - CODES.foreign)[40:], swapped)
    with pytest.warns(FormulaRegWarning, match="different labels"):
        assert_allclose(fit("y ~ rep + foreign", "*.dta").params, expected)
    (tmp_path / "a.dta.gz").write_bytes(gzip.compress((tmp_path / write("a.dta")).read_bytes()))
    assert_allclose(fit("y ~ rep + foreign", "a.dta.gz").params, expected)


def test_a_sas_catalogue_gives_the_labels(tmp_path, monkeypatch):
    """No free library writes a catalogue, so its reader is mocked."""
    pyreadstat.write_xport(CODES, "a.xpt", variable_format={"rep": "REPAIR8."})
    (tmp_path / "formats.sas7bcat").touch()
    about = SimpleNamespace(value_labels={"REPAIR": LABELS["rep"]})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda stream: (None, about))
    assert list(fit("y ~ rep", "a.xpt").params.index)[1:] == ["rep[T.fair]", "rep[T.good]"]


def test_the_command_line_keeps_labels(capsys):
    fit("y ~ I(foreign == 1)", write("a.sav")).save("m.json")
    assert main(["predict", "m.json", "a.sav", "--keep", "foreign", "age"]) == 0
    kept = [line.split(",")[:2] for line in capsys.readouterr().out.splitlines()[1:]]
    assert kept == NAMES[["foreign", "age"]].astype(str).to_numpy().tolist()
