"""A saved model answers as the original did, holds no rows, and runs nothing from its file."""

import base64
import datetime
import json
import pickle
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import synthetic
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from kinds_of_fit import (
    KINDS,
    MIXED_MODELS,
    OF_GROUPS,
    WITH_ROWS,
    Logistic,
    answers,
    fitted,
    varied,
)

from formulareg import (
    FormulaRegError,
    NotAvailableError,
    Repeated,
    Sampling,
    Student,
    datasets,
    fit,
    load,
    pool,
)
from formulareg.storage import values
from formulareg.storage.document import checksum

TESTS = Path(__file__).parents[1]
OF_KNOWN_GROUPS = ["predict_interval(new)", "predict_interval(new, 'confidence', 0.1)"]
FRESH_PROCESS = """
import json, pathlib, sys
from formulareg import load
from kinds_of_fit import answers
print(json.dumps({p.stem: answers(load(p)) for p in pathlib.Path(sys.argv[1]).glob("*.json")}))
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder, the originals' answers, and the answers from the files in a fresh process."""
    folder, results = tmp_path_factory.mktemp("models"), {kind: fitted(kind) for kind in KINDS}
    for kind, result in results.items():
        result.save(folder / f"{kind}.json")
    command = [sys.executable, "-c", FRESH_PROCESS, folder]
    with subprocess.Popen(command, cwd=TESTS, stdout=subprocess.PIPE) as process:
        expected = {kind: answers(result) for kind, result in results.items()}
        return folder, expected, json.load(process.stdout)


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_fit_comes_back_exactly(kind, saved, tmp_path):
    folder, expected, found = saved
    is_own = isinstance(KINDS[kind][1].get("family"), Logistic)
    for question, answer in found[kind].items():
        lacks_code = is_own and "needs the code of your own family" in answer
        is_of_known_groups = "|" in KINDS[kind][0] and question in OF_KNOWN_GROUPS
        if is_of_known_groups:
            assert "an interval for a known group" in answer
        else:
            assert answer == expected[kind][question] or lacks_code, question
    for question in ("params", "summary().to_html()", "predict(new)"):
        assert "Error: " not in found[kind][question]
    assert "Error: " not in found[kind]["mae"] or "censored" in found[kind]["mae"]
    path = folder / f"{kind}.json"
    assert strict_json(path.read_text())["version"] == 2
    assert load(path).save(tmp_path / "again.json").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("kind", ["missing", "absorbed", "cv", "absolute", "stream"])
def test_members_that_need_rows_say_so(kind, saved):
    model = load(saved[0] / f"{kind}.json")
    assert all(text.startswith("NotAvailableError") for text in answers(model, WITH_ROWS).values())
    with pytest.raises(NotAvailableError, match="saved model holds none"):
        _ = model.resid


@pytest.mark.parametrize("kind", MIXED_MODELS)
def test_a_mixed_model_keeps_its_groups_and_not_their_predictors(kind, saved):
    folder, _, found = saved
    for question in OF_GROUPS:
        is_random, is_repeated = "|" in KINDS[kind][0], "repeated" in KINDS[kind][1]
        has = {"random_": is_random, "residua": is_repeated}.get(question[:7], True)
        assert ("Error: " not in found[kind][question]) == has, question
    model = load(folder / f"{kind}.json")
    assert all(text.startswith("NotAvailableError") for text in answers(model, WITH_ROWS).values())


def test_a_mixed_file_grows_by_three_numbers_a_group(tmp_path):
    """A count, an effect and its error. Units under `repeated` add nothing."""
    sizes = []
    for rows in (400, 800):
        frame = varied(rows).assign(unit=np.arange(rows) // 4, turn=np.arange(rows) % 4)
        frame["team"] = "team " + (frame.unit // 2).astype(str)
        result = fit("score ~ x + z + (1 | team)", frame, repeated=Repeated("unit", "turn"))
        document = json.loads(result.save(tmp_path / "m.json").read_text())
        del document["solution"]["trace"]
        sizes.append(len(numbers_in(document)))
    assert sizes[1] - sizes[0] == 3 * 50


@pytest.mark.parametrize(
    "change",
    [
        lambda document: document.update(mixed=None),
        lambda document: document["roles"].update(random=[]),
        lambda document: document["roles"]["repeated"].update(structure="other"),
        lambda document: document["roles"]["random"][0].update(effects="x"),
        lambda document: document["covariance"].update(satterthwaite=[]),
        lambda document: document["mixed"].update(visits=None),
        lambda document: document["mixed"].update(sigma2=document["mixed"]["visits"]["covariance"]),
        lambda document: document["mixed"]["visits"]["counts"].pop(),
        lambda document: document["mixed"]["groupings"][0]["labels"][0]["values"].pop(),
        lambda document: document["mixed"]["groupings"][0]["labels"][0].update(values=[1] * 9),
    ],
)
def test_a_mixed_model_that_does_not_fit_together_is_refused(change, tmp_path):
    path = fitted("exchangeable in wards").save(tmp_path / "m.json")
    with pytest.raises(FormulaRegError, match="not a valid model.*intact copy"):
        load(resigned(path, change))


def pooled(formula, **options):
    frame, random = varied(), np.random.default_rng(0)
    copies = [frame.assign(x=frame.x + random.normal(0, 0.3, len(frame))) for _ in range(3)]
    return pool([fit(formula, own, **options) for own in copies])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g", {}),
        ("log(amount) ~ bs(x, df=4) + g + scale(x):z", {"cluster": "firm"}),
        ("y ~ x + g", {"absorb": "firm"}),
        ("y ~ x + g", {"weights": "w"}),
        ("y ~ center(x) + g", {"weights": Sampling("w")}),
        ("y ~ x + g", {"instruments": "x ~ total"}),
        ("yes ~ x + g", {"family": "binomial"}),
        ("Surv(time, seen) ~ x + g", {"variance": "~ center(x)"}),
        ("score ~ x + g + (1 | patient)", {}),
    ],
)
def test_a_pooled_fit_comes_back_exactly(formula, options, tmp_path):
    result = pooled(formula, **options)
    model = load(path := result.save(tmp_path / "m.json"))
    expected, found = answers(result), answers(model)
    for question, answer in found.items():
        is_of_known_groups = "|" in formula and question in OF_KNOWN_GROUPS
        assert answer == expected[question] or is_of_known_groups, question
    assert "Error: " not in found["table()"] + found["predict(new)"] + found["contrasts('g')"]
    assert model.save(tmp_path / "again.json").read_bytes() == path.read_bytes()
    assert "pooled over 3 imputations" in model.report(tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    "change",
    [
        lambda document: document.update(imputations=document["imputations"][:1]),
        lambda document: document["imputations"][1]["rows"].update(used=7),
        lambda document: document["imputations"][1].pop("sums"),
    ],
)
def test_imputations_that_do_not_belong_together_are_refused(change, tmp_path):
    with pytest.raises(FormulaRegError, match="not a valid model"):
        load(resigned(pooled("y ~ x").save(tmp_path / "m.json"), change))


def test_a_version_1_file_loads_for_good():
    """The file is never to be regenerated. Its numbers are checked against statsmodels."""
    import statsmodels.formula.api as smf

    model, data = (
        load(TESTS / "storage" / "version1" / "model_v1.json"),
        pd.read_csv(TESTS / "storage" / "version1" / "model_v1.csv"),
    )
    reference = smf.wls(model.formula, data, weights=data.weight).fit(cov_type="HC1", use_t=True)
    names = model.params.index
    assert sorted(names) == sorted(reference.params.index)
    assert (model.nobs, model.dropped.columns) == (39, {"tumor_size": 1})
    for member in ("params", "bse", "pvalues"):
        np.testing.assert_allclose(getattr(model, member), getattr(reference, member)[names], 1e-8)
    assert model.rsquared == pytest.approx(reference.rsquared, 1e-10)
    assert model.llf == pytest.approx(reference.llf, 1e-10)
    new = data.dropna().head(8)
    expected = reference.get_prediction(new).summary_frame()[["mean", "mean_ci_lower"]]
    found = model.predict_interval(new, "confidence")[["estimate", "lower"]]
    np.testing.assert_allclose(found, expected, 1e-9)
    assert "Weights      weight" in str(model.summary())


def numbers_in(part):
    """Every number in a document, with arrays decoded without the package's help."""
    if isinstance(part, dict) and "data" in part:
        return np.frombuffer(base64.b64decode(part["data"]), "<f8").tolist()
    if isinstance(part, dict | list):
        items = part.values() if isinstance(part, dict) else part
        return [number for item in items for number in numbers_in(item)]
    return [part] if isinstance(part, int | float) else []


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "absolute"},
        {"se": "HC3"},
        {"ridge": "cv"},
        {"family": "student", "variance": "~ x"},
    ],
)
def test_a_file_holds_no_rows(options, tmp_path):
    frame = synthetic(3000).assign(note="confidential").rename(index="patient {}".format)
    text = fit("y ~ x + g", frame, **options).save(tmp_path / "m.json").read_text()
    assert "confidential" not in text and "patient" not in text
    numbers = numbers_in(json.loads(text))
    assert len(numbers) < 1000
    for name in ("x", "y"):
        assert set(numbers) & set(frame[name]) == {frame[name].min(), frame[name].max()}


def test_a_wide_fit_does_not_spell_out_a_row(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 40))).add_prefix("v")
    path = fit("v0 ~ 0 + .", frame, ridge=1.0).save(tmp_path / "m.json")
    basis = values.read_array(json.loads(path.read_text())["columns"]["embedding"], 39, None)
    rows = frame.to_numpy()[:, 1:]
    assert np.abs(rows / np.linalg.norm(rows, axis=1)[:, None] @ basis).max() < 0.99


def test_a_square_root_is_stored_as_a_triangle(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 201))).add_prefix("v")
    result = fit("v0 ~ .", frame)
    path = result.save(tmp_path / "m.json")
    assert path.stat().st_size < 1.3 * 201**2 * 8 * 4 / 3
    assert load(path).cov_params().equals(result.cov_params())


def test_a_stream_that_has_gone_is_saved_without_its_mae(tmp_path):
    result = pickle.loads(pickle.dumps(fitted("stream")))
    model = load(result.save(tmp_path / "m.json"))
    assert str(model.summary()) == str(result.summary())
    with pytest.raises(NotAvailableError):
        _ = model.mae


LEVELS = {
    "large ids": np.array([2**63 + 1, 2**63 + 2, 5], np.uint64),
    "floats": [0.1, 1e-300, -2.5],
    "awkward text": ["σ²", 'a"b\n', "\\u0000"],
    "mixed": [1, "one", 2.5],
    "dates": pd.to_datetime(["2024-01-01", "2024-03-01", "2025-01-01"]),
    "times": [datetime.time(8), datetime.time(9, 30), datetime.time(17)],
    "intervals": pd.Categorical(pd.interval_range(0, 3)),
    "decimals": pd.Categorical([Decimal("0.10"), Decimal("2"), Decimal("3.5")]),
}


@pytest.mark.parametrize("kind", LEVELS)
def test_levels_of_any_type(kind, df, tmp_path):
    df["k"] = pd.Series(LEVELS[kind]).take(np.arange(len(df)) % 3).array
    for result in (fit("y ~ x + C(k)", df), fit("y ~ x", df, absorb="k")):
        model = load(result.save(tmp_path / "m.json"))
        assert model.predict(df).equals(result.predict(df))
        assert str(model.summary()) == str(result.summary())


@given(arrays.arrays(float, arrays.array_shapes(max_dims=2, min_side=0, max_side=4)), st.data())
def test_arrays_keep_every_value(array, data):
    if array.ndim == 2:
        array = data.draw(st.sampled_from([array, array.T, np.triu(array)]))
        if len(array) == array.shape[1] and data.draw(st.booleans()):
            array = np.maximum(array, array.T)
    back = values.read_array(json.loads(json.dumps(values.write_array(array))), *array.shape)
    np.testing.assert_array_equal(back, array, strict=True)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.dates()
TIMES = st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2100, 1, 1)).map(pd.Timestamp)


@given(
    st.recursive(
        SCALARS | TIMES | st.floats(width=32).map(np.float32),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.integers(), inner),
        max_leaves=5,
    )
)
def test_values_keep_their_types(value):
    back = values.read_value(strict_json(json.dumps(values.write_value(value))))
    assert repr(back) == repr(value)


NUMERIC = st.recursive(
    st.sampled_from(["x", "z", "firm", "center(w)", "(x - x.mean())", "(z > 2)"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
        st.builds("({} {})".format, inner, st.sampled_from(["** 2", "/ 10**3", "% 7", "* -2.5"])),
        st.builds(str.format, st.sampled_from(["sin({} + z)", "np.maximum({}, z)"]), inner),
    ),
    max_leaves=4,
)


@pytest.mark.filterwarnings("ignore::formulareg.FormulaRegWarning")
@settings(max_examples=40)
@given(NUMERIC)
def test_ordinary_arithmetic_is_never_refused(tmp_path_factory, code):
    result, new = fit(f"y ~ I({code})", synthetic()), synthetic(20, seed=1)
    model = load(result.save(tmp_path_factory.getbasetemp() / "arithmetic.json"))
    assert model.predict(new).equals(result.predict(new))


def double(values):
    return 2 * values


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ double(x)", "double.x. uses your own function 'double'"),
        ("y ~ x.map(double)", "uses your own function 'double'"),
        ("double(y) ~ x", "double.y. uses your own function"),
        ("y ~ x.rank()", "x.rank.. depends on the other rows"),
        ("y ~ x.apply(lambda v: v + 1)", "more than arithmetic"),
        ("y ~ I(x * 10**20)", "as a float, such as 1e20"),
    ],
)
def test_what_cannot_be_restored_is_refused_at_save(formula, message, df, tmp_path):
    path = tmp_path / "m.json"
    path.write_text("as it was")
    with pytest.raises(FormulaRegError, match=f"cannot be saved: .*{message}"):
        fit(formula, df).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["as it was"]


def test_a_function_that_only_chose_the_settings_is_not_needed(df, tmp_path):
    result = fit("y ~ bs(x, knots=double(np.array([2, 3])))", df)
    assert load(result.save(tmp_path / "m.json")).predict(df).equals(result.predict(df))


@pytest.fixture
def path(tmp_path):
    return fit("y ~ tumor_size", datasets.remission()).save(tmp_path / "m.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: text.replace('"used": 200', '"used": 201'), "edited"),
        (lambda text: text.replace('"checksum"', '"sum"'), "edited"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "version 3.*newer"),
        (lambda text: '{"params": {"x": 1}}', "not a saved formulareg model"),
        (lambda text: "[1, 2]", "not a saved formulareg model"),
        (lambda text: "y,x\n" + "1,2\n" * 20, "not a saved formulareg model"),
    ],
)
def test_a_bad_file_is_named(change, message, path):
    path.write_text(change(path.read_text()))
    with pytest.raises(FormulaRegError, match=message):
        load(path)


def test_a_missing_file_or_a_pickle(tmp_path):
    with pytest.raises(FormulaRegError, match="absent.json.* cannot be read"):
        load(tmp_path / "absent.json")
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(list(range(100))))
    with pytest.raises(FormulaRegError, match="not a saved formulareg model"):
        load(tmp_path / "m.pkl")


def test_layout_is_not_an_edit(path):
    expected = load(path).params
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load(path).params.equals(expected)


def resigned(path, change):
    """An edit by someone who also recomputes the checksum."""
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))
    return path


def with_factor(tmp_path, original="I(x + 1)", **fields):
    path = fit(f"y ~ {original} + g", varied()).save(tmp_path / "m.json")
    return resigned(path, lambda document: document["design"]["factors"][0].update(fields))


@pytest.mark.parametrize(
    "code",
    [
        "I(x + open('marker', 'w').write(''))",
        "I(x + __import__('pathlib').Path('marker').touch())",
        "x.to_csv('marker')",
        "I(x + np.save('marker', 1))",
        "np.log(x).__class__",
        "x.map(open)",
        "x.map('to_csv')",
        "x.astype('U999999999')",
        "x.astype('O')",
        "x.pipe(print)",
        "center(x.to_csv('marker'))",
        "I(x + [open('marker', 'w') for _ in 'a'][0])",
        "I(x + pd.Timedelta(open('marker', 'w')))",
        "pd.cut(x, [open('marker', 'w')])",
        "I(x * (3 in x))",
        "np.add(x, 1, x)",
        "np.add(x, 1, dtype='O')",
        "x.clip(0, 1, inplace=True)",
        "_columns['x']",
        "I(x + _arithmetic('Pow', 9, 99))",
    ],
)
def test_code_in_a_file_is_refused(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FormulaRegError, match="not a valid model.*(more than arithmetic|reserved)"):
        load(with_factor(tmp_path, code=code))
    assert not list(tmp_path.glob("marker*"))


@pytest.mark.parametrize(
    "code",
    [
        "I(x + 9**9**9)",
        "I(x + I(9) ** I(9**9))",
        "I(x + big**big)",
        "I(x + (1 << 10**11))",
        "I(x + ((1 < 2) + (1 < 2)) ** 10**11)",
        "I(x + round(1e18) ** round(1e18))",
        "I(x + round(1, -10**9))",
        "I(x + np.power(10**30, 10**9))",
        "I(x + np.where(x > 0, 9, None) ** 10**9)",
        "I(x == 'a' * 10**12)",
        "I(x == text * big)",
        "I(x == '%999999999d' % 1)",
        "I(x.astype(str) * 10**9)",
        "I(x.map({1: 'a'}) * 10**9)",
        "C(g * 1000 * 1000 * 1000)",
        "np.multiply(g, 10**9)",
        "center(x + 9**9**9)",
        "pd.cut(x, [0, 9**9**9])",
    ],
)
def test_arithmetic_that_would_hang_is_refused(code, tmp_path):
    steps = [{"function": "center", "mean": [0.0], "sd": [1.0]}] * code.startswith("center")
    constants = {"big": 10**18, "text": "a"}
    path = with_factor(tmp_path, code=code, columns=["x", "g"], constants=constants, steps=steps)
    with pytest.raises(FormulaRegError, match="huge integer"):
        load(path)


@pytest.mark.parametrize(
    ("original", "code"),
    [
        ("bs(x, df=4)", "bs(x, df=open('marker', 'w'))"),
        ("C(h)", "C(h, open('marker', 'w'))"),
        ("I(x - x.mean())", "I(x - x.mean(skipna=open('marker', 'w')))"),
    ],
)
def test_settings_are_never_evaluated_again(original, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = load(with_factor(tmp_path, original, code=code))
    assert answers(model) == answers(fit(f"y ~ {original} + g", varied()))
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "fields",
    [
        {"constants": {"_arithmetic": 1}},
        {"constants": {"np": "text"}},
        {"constants": {"k": {"function": "print"}}},
        {"steps": []},
        {"steps": [{"function": "poly", "degree": 10**10}]},
        {"steps": [{"function": "bs", "degree": 2}]},
        {"width": 10**9},
        {"width": 3},
        {"code": "poly(x, "},
    ],
)
def test_fields_that_do_not_fit_are_refused(fields, tmp_path):
    with pytest.raises(FormulaRegError, match="not a valid model"):
        load(with_factor(tmp_path, "poly(x, 2)", **fields))


def test_any_missing_section_is_an_input_error(path):
    text = path.read_text()
    for section in json.loads(text).keys() - {"checksum", "written_by"}:
        path.write_text(text)
        with pytest.raises(FormulaRegError):
            load(resigned(path, lambda document, section=section: document.pop(section)))


def edited(tmp_path, keys, value):
    def change(document):
        for key in keys[:-1]:
            document = document[key]
        document[keys[-1]] = value

    result = fit("Surv(time, copies > 1) ~ x", varied(), family=Student(4), variance="~ log(z)")
    return resigned(result.save(tmp_path / "m.json"), change)


@pytest.mark.parametrize(
    "keys",
    [
        ("design", "form", "arguments", "event", "code"),
        ("parts", "variance", "design", "factors", 0, "code"),
    ],
)
def test_code_in_a_response_or_a_variance_is_refused(keys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FormulaRegError, match="more than arithmetic"):
        load(edited(tmp_path, keys, "I(open('marker', 'w').write(''))"))
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("distribution",), {}),
        (("distribution",), None),
        (("distribution", "parameters"), []),
        (("distribution", "parameters", 0, "lost"), [False]),
        (("distribution", "family", "name"), "print"),
        (("distribution", "family", "name"), "poisson"),
        (("distribution", "family", "settings"), {"df": -1}),
        (("distribution", "family", "settings"), {"df": 4, "logpdf": 1}),
        (("distribution", "family"), {"name": "own", "link": "eval", "parameters": {}}),
        (("design", "form", "kind"), "print"),
        (("parts",), {}),
        (("shrinkage",), {}),
    ],
)
def test_a_family_that_does_not_fit_is_refused(keys, value, tmp_path):
    with pytest.raises(FormulaRegError, match="not a valid model"):
        load(edited(tmp_path, keys, value))
