"""--by and --outcomes."""

import io

import numpy as np
import pandas as pd
import pytest

from formulareg import fit_many
from formulareg.cli import main


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    df = pd.DataFrame(np.random.default_rng(0).normal(size=(61, 3)), columns=["x", "y1", "y2"])
    df["code"] = [*np.repeat(["007", "=1+1", 'a, "b"'], 20), "lone"]
    df.to_csv("a.csv", index=False)
    return df


@pytest.mark.parametrize("flags", [[], ["--stream"], ["--se", "HC1"]])
def test_groups_come_out_as_csv(rows, flags, capsys):
    assert main(["fit", "y1 ~ x", "a.csv", "--by", "code", "--alpha", "0.1", *flags]) == 0
    out, err = capsys.readouterr()
    found = pd.read_csv(io.StringIO(out))
    assert found.code[::2].tolist() == ["007", "'=1+1", 'a, "b"', "lone"]
    assert found.nobs[::2].tolist() == [20, 20, 20, 0] and "only 1 row" in found.status[7]
    assert "not ok for 1 of 4 groups" in err
    se = "HC1" if "--se" in flags else None
    expected = fit_many("y1 ~ x", rows[:60], by="code", se=se).table(0.1)
    np.testing.assert_allclose(found.loc[:5, expected.columns], expected, rtol=1e-10)


def test_outcomes_by_pattern_with_a_report(rows, capsys, tmp_path):
    flags = ["--outcomes", "y*", "--report", "r.html", "--label", "y2=weight", "--title", "Both"]
    assert main(["fit", "~ x", "a.csv", *flags]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col=[0, 1])
    expected = fit_many("~ x", rows, outcomes=["y1", "y2"]).table()
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False)
    assert ">weight<" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--by", "code", "--json"], "--json needs a single fit"),
        (["--by", "code", "--save", "m.json"], "--save needs a single fit"),
        (["--by", "code", "--no-names"], "--names needs --report"),
        (["--by", "code", "--outcomes", "y1"], "not allowed with"),
        (["--by", "cod"], "write --by for by="),
        (["--by", "code", "--report", "a.csv"], "is an input"),
    ],
)
def test_refusals(rows, flags, message, capsys):
    assert main(["fit", "y1 ~ x", "a.csv", *flags]) == 2
    assert message in capsys.readouterr().err
