"""The examples in the README and the manual run, and the reference names everything public."""

import dataclasses
import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import formulareg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    """A `text` block that follows a `python` block is what that block prints."""
    monkeypatch.chdir(tmp_path)
    formulareg.datasets.remission().to_csv("remission.csv", index=False)
    names, printed = {"__name__": "example"}, None
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if language == "text" and printed is not None:
            assert without_gaps(code) == without_gaps(printed)
        printed = None
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            printed = capsys.readouterr().out
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("formulareg "):
                    command = f"{shlex.quote(sys.executable)} -m {line}"
                    subprocess.run(command, shell=True, check=True, capture_output=True)


def without_gaps(text):
    """The verification's gaps are rounding errors, which differ between machines."""
    return re.sub(r"gap \S+ in the coefficients, \S+ in", "gap", " ".join(text.split()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text("utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_call_for_each_outcome_runs():
    random = np.random.default_rng(0)
    names = ["y", "x", "age", "wage", "distance", "il6", "days", "years", "cost", "gene_1"]
    df = pd.DataFrame(random.gamma(5, size=(300, 10)), columns=names)  # synthetic
    unit, time = np.divmod(np.arange(300), 3)
    df = df.assign(patient=unit, firm=unit, school=unit, arm=unit % 2, week=time, year=time)
    df["educ"], df["falls"] = df.distance + random.normal(0, 0.5, 300), random.poisson(2, 300)
    df["died"], df["responded"] = random.integers(2, size=(2, 300))
    df["y"] += df.x
    calls = re.findall(r"^\| .* \| `(fit.*)` \|$", PAGES[0].read_text("utf-8"), re.M)
    assert len(calls) > 10
    public = {name: getattr(formulareg, name) for name in formulareg.__all__}
    for call in calls:
        result = eval(call.replace(r"\|", "|"), {**public, "df": df})
        assert np.isfinite(result.table().estimate).all(), call


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in index] == []


@pytest.mark.parametrize("command", ["fit", "predict", "table"])
def test_every_flag_stands_in_the_manual(command):
    manual = "".join((ROOT / "docs" / name).read_text("utf-8") for name in ["cli.md", "files.md"])
    call = [sys.executable, "-m", "formulareg", command, "--help"]
    text = subprocess.run(call, check=True, capture_output=True, text=True).stdout
    flag = re.compile(r"--[a-z][a-z-]+")
    assert set() < set(flag.findall(text)) <= set(flag.findall(manual))


def test_the_reference_names_every_argument():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    owners = formulareg, formulareg.Results, formulareg.ManyResults, formulareg.Comparison
    for owner in (*owners, formulareg.RegressionTable):
        for name, function in inspect.getmembers(owner, inspect.isfunction):
            if name[0] == "_" or function is formulareg.fit:
                continue
            arguments = set(inspect.signature(function).parameters) - {"self"}
            shown = re.findall(rf"`{name}\((.*?)\)`", reference)
            assert any(arguments <= set(re.findall(r"\w+", text)) for text in shown), name
    for option in inspect.getfullargspec(inspect.unwrap(formulareg.fit)).kwonlyargs:
        assert f"| `{option}` |" in reference


def test_every_public_name_has_a_docstring_and_stands_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    public = {name: getattr(formulareg, name) for name in formulareg.__all__}
    for owner in (
        formulareg.Results,
        formulareg.GaussianMLE,
        formulareg.ManyResults,
        formulareg.Comparison,
        formulareg.RegressionTable,
    ):
        public |= {name: value for name, value in inspect.getmembers(owner) if name[0] != "_"}
    for name, value in public.items():
        assert re.search(rf"`(\w+\.)?{name}\b", reference), name
        assert value.__doc__, name
        assert not (dataclasses.is_dataclass(value) and value.__doc__.startswith(f"{name}(")), name
