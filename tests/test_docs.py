"""The examples in the README and the manual run, and the reference names everything public."""

import dataclasses
import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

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
