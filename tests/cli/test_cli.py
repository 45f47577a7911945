"""The command line: the library's answers, and Unix habits."""

import ast
import csv
import inspect
import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from conftest import synthetic

import formulareg
from formulareg import (
    SGD,
    FormulaRegError,
    Frequency,
    NeweyWest,
    Repeated,
    Results,
    Ridge,
    Sampling,
    __version__,
    datasets,
    fit,
    load,
)
from formulareg.cli import main
from formulareg.cli.arguments import parse

COMMAND = [sys.executable, "-m", "formulareg"]


@pytest.fixture(autouse=True)
def folder(df, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    df.to_csv("a.csv", index=False)
    fit("y ~ x + g", df).save("m.json")


@pytest.fixture
def run(capsys):
    def call(*arguments, status=0):
        found = main(arguments)
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err)

    return call


def members(output):
    return json.loads(output.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def table(output):
    return pd.read_csv(io.StringIO(output.out))


def test_the_summary_is_the_librarys(run, df):
    output = run("fit", "y ~ x + g", "a.csv", "--alpha", "0.1")
    assert (output.out, output.err) == (f"{fit('y ~ x + g', 'a.csv').summary(0.1)}\n", "")


def test_json_against_statsmodels(run, df):
    import statsmodels.formula.api as smf

    found = members(run("fit", "y ~ x + g", "a.csv", "--json"))
    reference = smf.ols("y ~ x + g", df).fit()
    for name in ("params", "bse", "tvalues", "pvalues"):
        assert found[name] == pytest.approx(getattr(reference, name).to_dict(), rel=1e-8)
    for name in ("nobs", "df_model", "df_resid", "llf", "rsquared", "rsquared_adj", "fvalue"):
        assert found[name] == pytest.approx(getattr(reference, name))
    assert [*found["conf_int"]["x"].values()] == pytest.approx([*reference.conf_int().loc["x"]])
    assert found["verification"]["agrees"] is True
    assert all(
        hasattr(Results, name) for name in found.keys() - {"df", "cautions", "cross_validation"}
    )
    assert found["df"] == dict.fromkeys(found["params"], reference.df_resid)
    assert found["cautions"] == []


def test_json_has_null_for_what_is_undefined_or_refused(run):
    output = run("fit", "I(2 * x) ~ x + I(x + 1)", "a.csv", "--json")
    found = members(output)
    assert found["params"]["I(x + 1)"] is found["llf"] is found["fixed_effects"] is None
    assert found["aliased"] == ["I(x + 1)"]
    assert output.err.startswith("formulareg: warning: some columns") and ".py" not in output.err
    ridge = members(run("fit", "y ~ x", "a.csv", "--json", "--ridge", "1"))
    assert ridge.keys() == found.keys() and ridge["pvalues"] is None


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--weights w --se hc3", {"weights": "w", "se": "HC3"}),
        ("--se newey-west --lags 2 --time z", {"se": NeweyWest(2, "z")}),
        ("--cluster firm year", {"cluster": ["firm", "year"]}),
        ("--cluster firm --se CR3", {"cluster": "firm", "se": "CR3"}),
        ("--cluster firm --se cr2", {"cluster": "firm", "se": "CR2"}),
        ("--se jackknife", {"se": "jackknife"}),
        ("--sampling w", {"weights": Sampling("w")}),
        ("--frequency year", {"weights": Frequency("year")}),
        ("--absorb firm --absorb year", {"absorb": ["firm", "year"]}),
        ("--ridge 3 --standardize --penalize-intercept", {"ridge": Ridge(3, True, True)}),
        ("--ridge cv --folds 4 --seed 7", {"ridge": Ridge("cv", folds=4, seed=7)}),
        ("--ridge cv --cluster firm --seed 7", {"ridge": Ridge("cv", seed=7), "cluster": "firm"}),
        ("--loss absolute --missing raise", {"loss": "absolute"}),
        ("--solver sgd --seed 3 --tolerance 0.01", {"solver": SGD(seed=3, tolerance=0.01)}),
        ("--stream --solver cg", {"solver": "cg"}),
    ],
)
def test_flags_are_fits_options(flags, options, run, df):
    found = members(run("fit", "y ~ x + g", "a.csv", "--json", *flags.split()))
    expected = fit("y ~ x + g", df, **options)
    assert found["params"] == pytest.approx(expected.params.to_dict(), rel=1e-9)
    assert found["bse"] == pytest.approx(expected.bse.to_dict(), rel=1e-9)
    assert found["verification"]["solver"] == expected.verification.solver


def test_file_options(run):
    rows = ["größe;day;y", "1.000;01/02/2024;1,5", "2.500;03/02/2024;2,5", "-99;04/02/2024;3"]
    rows += ["3.000;09/02/2024;3", "7.000;01/03/2024;9,25"]
    Path("b.csv").write_text("\n".join(rows), encoding="cp1252")
    flags = "--encoding cp1252 --decimal , --thousands . --dayfirst --na -99 --no-stream --json"
    found = members(run("fit", "y ~ größe + day", "b.csv", *flags.split()))
    design = [[1, 1000, 0], [1, 2500, 2], [1, 3000, 8], [1, 7000, 29]]
    expected = np.linalg.lstsq(design, [1.5, 2.5, 3, 9.25], rcond=None)[0]
    assert list(found["params"].values())[1:] == pytest.approx(expected[1:])
    assert found["dropped"]["columns"] == {"größe": 1}


def test_help_and_version(run):
    assert run("--version").out == f"formulareg {__version__}\n"
    text = run("fit", "--help").out
    assert "examples:" in text and "examples:" in run("--help").out + run("predict", "-h").out
    options = inspect.signature(fit).parameters.keys() - {"formula", "data", "penalty", "unknown"}
    assert all(re.search(rf"--{option}[ ,]", text) for option in options)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required"),
        ("fit y~x absent.csv", "there is no file"),
        ("fit y~x runs/time=3/a.csv", "'runs/time=3/a.csv'"),
        ("fit y~xx a.csv", "Did you mean 'x'"),
        ("fit y~x a.csv --se CR1", "--cluster for cluster="),
        ("fit y~x a.csv --se HC9", "invalid choice"),
        ("fit y~x a.csv --ridge lots", "neither a number nor cv"),
        ("fit y~x a.csv --ridge -1", "ridge=-1.0 is not a strength"),
        ("fit y~x a.csv --solver gd --max-iter 0", "--max-iter for max_iter="),
        ("fit y~x a.csv --weights w --sampling w", "not allowed with"),
        ("fit y~x a.csv --frequency w", "--sampling for weights="),
        ("fit y~x a.csv --absorb firm --stream", "--stream or --no-stream for stream="),
        ("fit y~x a.csv --sheet one", "--sheet for sheet="),
        ("fit y~x a.csv --alpha 5", "between 0 and 1"),
        ("fit y~x a.csv --lags 0", "--lags needs --se NeweyWest"),
        ("fit y~x a.csv --se NeweyWest", "needs --lags"),
        ("fit y~x a.csv --standardize", "needs --ridge"),
        ("fit y~x a.csv --ridge 1 --folds 5", "needs --ridge cv"),
        ("fit y~x a.csv --ridge cv --seed 0", "--seed needs"),
        ("fit y~x a.csv --title T", "--title needs --report"),
        ("fit y~x a.csv --report r.html --unit mm", "write the column, = and the text"),
        ("fit y~x a.csv --save .", "is a folder"),
        ("fit y~x a.csv --save o --report ./o", "two outputs"),
        ("fit y~x a.csv --save a.csv", "would overwrite it"),
        ("fit y~x *.csv --report a.csv", "would overwrite it"),
        ("fit y~I(x*len(formula)) a.csv", "no column 'formula'"),
        ("fit y~I(x+sys.maxsize) a.csv", "no column 'sys'"),
        ("predict a.csv m.json", "not a saved formulareg model"),
        ("predict m.json a.csv -o m.json", "would overwrite it"),
        ("predict m.json . -o a.csv", "would overwrite it"),
        ("predict m.json a.csv --keep frim", "Did you mean 'firm'"),
        ("predict m.json a.csv --keep se", "has such a column"),
        ("predict m.json a.csv --kind none --alpha 0.1", "--alpha needs an interval"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(line, message, run):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    output = run(*line.split(), status=2)
    assert message in output.err and not output.out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("text", ["alpha=2", 'se="HC1"', "cluster=", "time=3 weights=w"])
def test_users_text_stays_as_written(text, run, df):
    df.assign(g=text).to_csv("new.csv", index=False)
    for line, call in [
        (["predict", "m.json", "new.csv"], lambda: load("m.json").predict("new.csv")),
        (["fit", "y ~ x", f"{text}.csv"], lambda: fit("y ~ x", f"{text}.csv")),
        (["fit", f"y ~ log(x, {text})", "a.csv"], lambda: fit(f"y ~ log(x, {text})", "a.csv")),
    ]:
        with pytest.raises(FormulaRegError) as caught:
            call()
        assert text in str(caught.value)
        assert run(*line, status=2).err == f"formulareg: error: {caught.value}\n"


def test_python_users_are_told_the_option_and_shell_users_the_flag(run, df):
    df.assign(x=["n.d.", *df.x[1:]]).to_csv("b.csv", index=False)
    with pytest.raises(FormulaRegError, match=r"File\(path, na=") as caught:
        fit("y ~ x", "b.csv")
    assert "--" not in str(caught.value)
    assert run("fit", "y ~ x", "b.csv", status=2).err.endswith("write --na for na=\n")


def test_every_message_lists_the_options_that_it_names():
    flags = parse(["fit", "y ~ x", "a.csv"]).flags | parse(["predict", "m", "a.csv"]).flags
    package, checked = Path(formulareg.__file__).parent, 0
    for path in package.glob("*/**/*.py"):
        for call in ast.walk(ast.parse(path.read_text("utf-8"))):
            kind = getattr(getattr(call, "func", None), "id", "")
            if kind in ("FormulaRegError", "NotAvailableError", "TooLarge", "warn"):
                texts = [n.value for n in ast.walk(call) if isinstance(n, ast.Constant)]
                named = flags.keys() & re.findall(r"(\w+)=", " ".join(map(str, texts)))
                assert named <= set(texts), f"{path.name}, line {call.lineno}"
                checked += bool(named)
    assert checked > 30


def test_json_says_why_an_error_is_null(run, df):
    data = df.assign(treated=df.firm == df.firm[0])
    data.to_csv("b.csv", index=False)
    found = members(run("fit", "y ~ x + treated", "b.csv", "--cluster", "firm", "--json"))
    assert found["bse"]["treated[T.True]"] is found["df"]["treated[T.True]"] is None
    assert "one cluster alone determines" in found["cautions"][0]
    expected = fit("y ~ x + treated", data, cluster="firm").table()["df"]["x"]
    assert found["df"]["x"] == pytest.approx(expected) and expected < df.firm.nunique() - 1


@pytest.mark.parametrize("flag", ["--frequency", "--sampling"])
def test_only_precision_weights_are_needed_to_predict(flag, run, df):
    run("fit", "y ~ x", "a.csv", flag, "year", "--save", "m.json")
    df[["x"]].to_csv("new.csv", index=False)
    output = run("predict", "m.json", "new.csv")
    np.testing.assert_allclose(table(output), load("m.json").predict_interval(df))
    assert not output.err


def test_one_failed_output_leaves_the_other_as_it_was(run):
    Path("r.html").write_text("old")
    before = Path("m.json").read_bytes()
    outputs = ["--save", "m.json", "--report", "r.html"]
    assert "cannot be saved" in run("fit", "y ~ x.rank()", "a.csv", *outputs, status=2).err
    assert "nope" in run("fit", "y ~ x", "a.csv", *outputs, "--focus", "nope", status=2).err
    assert (Path("r.html").read_text(), Path("m.json").read_bytes()) == ("old", before)
    assert sorted(os.listdir()) == ["a.csv", "m.json", "r.html"]


def test_report_and_model_together(run, df):
    words = ["--title", "A trial", "--label", "x=drug exposure", "--unit", "x=mg/l", "--focus", "x"]
    run("fit", "y ~ x + z", "a.csv", "--report", "out/r.html", "--save", "m.json", *words)
    report = Path("out/r.html").read_text(encoding="utf-8")
    assert all(text in report for text in ("A trial", "drug exposure", "mg/l"))
    np.testing.assert_allclose(load("m.json").params, fit("y ~ x + z", df).params)


def test_demo(run):
    output = run("demo")
    assert "tumor_size" in output.out and "remission.html" in output.err
    assert "synthetic" in Path("remission.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("how", ["--stream", "--no-stream"])
def test_predict_gives_a_row_for_each_row(how, run, df):
    new = df.head(9).assign(id=[f"00{n}" for n in range(9)])
    new.loc[2, "x"] = new.loc[5, ["x", "g"]] = np.nan
    new.to_csv("new.csv", index=False)
    output = run("predict", "m.json", "new.csv", how, "--keep", "id", "g", "firm")
    expected = load("m.json").predict_interval(new)
    assert expected.estimate.isna().sum() == 2
    pd.testing.assert_frame_equal(table(output).iloc[:, 3:], expected, rtol=1e-12)
    kept = [line.split(",")[:3] for line in output.out.splitlines()[1:]]
    assert kept == new[["id", "g", "firm"]].fillna("").astype(str).to_numpy().tolist()
    assert len(table(run("predict", "m.json", "new.csv", how, "--kind", "none"))) == 9


def test_predict_streams_many_files_under_one_header(run, df):
    Path("parts").mkdir()
    for number in range(3):
        df.iloc[40 * number :][:40].to_csv(f"parts/{number}.csv", index=False)
    flags = ["--stream", "--kind", "confidence", "--alpha", "0.2", "-o", "p.csv"]
    assert not run("predict", "m.json", "parts", *flags).out
    before = Path("p.csv").read_bytes()
    expected = load("m.json").predict_interval(df, "confidence", 0.2)
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), expected, rtol=1e-12)
    df.assign(g="new").to_csv("parts/3.csv", index=False)
    assert "did not see" in run("predict", "m.json", "parts", *flags, status=2).err
    assert Path("p.csv").read_bytes() == before


@pytest.mark.parametrize("options", [{"ridge": 1.0}, {"absorb": "firm"}, {"weights": "w"}])
def test_the_default_interval_gives_way_and_a_requested_one_does_not(options, run, df):
    result = fit("y ~ x", df, **options)
    result.save("m.json")
    df[["x", "firm"]].to_csv("new.csv", index=False)
    output = run("predict", "m.json", "new.csv")
    assert "only estimates" in output.err and list(table(output)) == ["estimate"]
    np.testing.assert_allclose(table(output).estimate, result.predict(df))
    run("predict", "m.json", "new.csv", "--kind", "prediction", status=2)


def test_predict_uses_the_new_rows_weights(run, df):
    result = fit("y ~ x", df, weights="w")
    result.save("m.json")
    np.testing.assert_allclose(
        table(run("predict", "m.json", "a.csv")), result.predict_interval(df)
    )


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ("x,g,k\n1,a,1.10\n2,a,3\n", ["1.10", "3"]),
        ("x,g,k\n1,a,TRUE\n2,a,FALSE\n", ["TRUE", "FALSE"]),
        ("x;g;k\n1,5;a;0,25\n2;a;1,5\n", ["0.25", "1.5"]),
    ],
)
def test_kept_cells_stay_as_written_but_for_a_decimal_comma(rows, kept, run):
    Path("new.csv").write_text(rows)
    lines = run("predict", "m.json", "new.csv", "--keep", "k").out.splitlines()
    assert [line.split(",")[0] for line in lines] == ["k", *kept]


def test_kept_text_is_never_a_spreadsheet_formula(run, df):
    notes = ["=1+1", "+A1", "-1+1", "@SUM(A1)", "-5", 'a, "b"', "σ"]
    df.head(7).assign(**{"=note": notes}).to_csv("new.csv", index=False)
    rows = csv.reader(io.StringIO(run("predict", "m.json", "new.csv", "--keep", "=note").out))
    assert [row[0] for row in rows] == ["'=note", *("'" + n for n in notes[:4]), *notes[4:]]


def test_standard_input_and_a_plain_console():
    with open("a.csv", "rb") as data:
        done = subprocess.run(
            [*COMMAND, "fit", "y ~ x", "-"],
            stdin=data,
            capture_output=True,
            env=os.environ | {"PYTHONIOENCODING": "ascii"},
        )
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"sigma^2" in done.stdout and b"120 used" in done.stdout


def test_standard_input_is_an_input_too(run, monkeypatch):
    with open("a.csv") as data:
        monkeypatch.setattr(sys, "stdin", data)
        assert "overwrite" in run("predict", "m.json", "-", "-o", "a.csv", status=2).err


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("status", [141, 130])
def test_a_closed_pipe_or_ctrl_c_ends_quietly(status):
    pd.concat([synthetic()] * 100).to_csv("new.csv", index=False)  # more than a pipe holds
    with subprocess.Popen(
        [*COMMAND, "predict", "m.json", "new.csv"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"estimate,se,lower,upper\n"
        if status == 130:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (status, b"")


@pytest.fixture
def trial():
    frame = datasets.depression(40).dropna().astype({"arm": str})
    frame["patient"] = frame.patient.map("{:03}".format)
    frame.to_csv("trial.csv", index=False)
    return frame


def test_random_effects_as_json(run, trial):
    formula = "score ~ arm + week + (1 | site/patient)"
    found = members(run("fit", formula, "trial.csv", "--json", "--se", "kr"))
    expected, (site, patient) = fit(formula, trial, se="KR"), trial[["site", "patient"]].iloc[0]
    assert found["bse"] == pytest.approx(expected.bse.to_dict())
    assert found["residual_covariance"] is None
    for member in ("random_effects", "random_effects_se"):
        own = getattr(expected, member)["site:patient"].loc[site, patient].to_dict()
        assert found[member]["site:patient"][site][patient] == pytest.approx(own)
    variance = found["random_covariance"]["site:patient"]["Intercept"]["Intercept"]
    assert variance == pytest.approx(expected.random_covariance["site:patient"].iloc[0, 0])


def test_predictions_for_known_groups_and_for_the_population(run, trial):
    formula = "score ~ arm + week + (week | patient)"
    run("fit", formula, "trial.csv", "--save", "m.json")
    expected, command = fit(formula, trial), ["predict", "m.json", "trial.csv"]
    output = run(*command, "--keep", "patient")
    assert output.out.startswith("patient,estimate\n001,") and "--population" in output.err
    np.testing.assert_allclose(table(output).estimate, expected.fittedvalues)
    assert "known group" in run(*command, "--kind", "confidence", status=2).err
    trial.drop(columns="patient").to_csv("trial.csv", index=False)
    output = run(*command, "--population")
    np.testing.assert_allclose(table(output), expected.predict_interval(trial, population=True))
    error = run(*command, "--kind", "none", status=2).err
    assert "no column 'patient'" in error and "--population" in error


def test_repeated_measures(run, trial):
    command = ["fit", "score ~ arm", "trial.csv", "--repeated", "patient", "week"]
    found = members(run(*command, "--json", "--save", "m.json"))
    expected = fit("score ~ arm", trial, repeated=Repeated("patient", "week"))
    assert found["residual_covariance"]["2"]["12"] == pytest.approx(
        expected.residual_covariance.loc[2, 12]
    )
    output = run("predict", "m.json", "trial.csv")
    np.testing.assert_allclose(table(output), expected.predict_interval(trial))
    trial[["arm"]].to_csv("new.csv", index=False)
    output = run("predict", "m.json", "new.csv")
    assert list(table(output)) == ["estimate"] and "no column 'week'" in output.err
    assert "'ar1'" in run(*command, "--structure", "ar2", status=2).err
    assert "needs --repeated" in run(*command[:3], "--structure", "ar1", status=2).err
