"""The plot and the report of many fits."""

import re

import numpy as np
import pandas as pd
import pytest

import formulareg as fr
from formulareg.errors import without_warnings

NAMES = ["Ada <b>", "$Bo$", "Cy", "Di"]


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    df = pd.DataFrame({"site": np.repeat(NAMES, 60), "x": random.normal(size=240)})
    df["arm"] = random.choice(["drug", "none"], 240)
    return df.assign(y=df.x * np.repeat([2, 1, 0, -1], 60) + random.normal(size=240) / 2)


def page(many, folder, **options):
    return re.sub(r"\s+", " ", many.report(folder / "many.html", **options).read_text("utf-8"))


def test_the_plot_ranks_the_estimates(rows):
    many = fr.fit_many("y ~ x + arm", rows, by="site")
    assert [ax.get_title() for ax in many.plot().axes] == ["x", "arm[T.none]"]
    (ax,) = many.plot("x").axes
    assert [label.get_text() for label in ax.get_yticklabels()] == NAMES
    clear, unclear = (own.get_xydata() for own in ax.lines if own.get_marker() == "o")
    slopes = many.params.x[NAMES].to_numpy()
    np.testing.assert_allclose(clear, np.column_stack([slopes, range(4)])[[3, 1, 0]])
    np.testing.assert_allclose(unclear, [[slopes[2], 2]])
    with pytest.raises(fr.FormulaRegError, match="no coefficient"):
        many.plot("z")


def test_the_finding_counts_clear_results(rows, tmp_path):
    text = page(fr.fit_many("y ~ x + arm", rows, by="site"), tmp_path, labels={"x": "dose"})
    assert (
        "One unit more of dose clearly goes with higher y in 2 and lower y in 1 of the 4 groups "
        "tested." in text
    )
    assert "Having arm “none” rather than “drug” gives no clear result" in text
    assert "Ada &lt;b&gt;" in text and "Ada <b>" not in text


@pytest.mark.parametrize("formula", ["y ~ x * arm", "y ~ x + I(x**2)", "y ~ bs(x, df=3)", "y ~ 1"])
def test_part_of_a_term_is_not_called_an_effect(formula, rows, tmp_path):
    assert "goes with" not in page(fr.fit_many(formula, rows, by="site"), tmp_path)


def test_groups_that_may_be_people_are_not_named(rows, tmp_path):
    rows = rows.rename(columns={"site": "patient"}).rename(index="secret{}".format)
    rows.loc["secret0", "x"] = np.inf
    with without_warnings():
        many = fr.fit_many("y ~ x", rows, by="patient")
    text = page(many, tmp_path)
    assert "secret0" in many.status[NAMES[0]] and "1 of 4 could not be fitted" in text
    assert not re.search(r"secret|Ada|\$Bo|%24Bo|>Cy<", text)
    assert "$Bo$" in page(many, tmp_path, names=True)
    assert "$Bo$" in page(many, tmp_path, labels={"patient": "clinic"})


def test_ratios_and_penalties(rows, tmp_path):
    many = fr.fit_many("I(y > 0) ~ arm", rows, by="site", family="binomial")
    text = page(many, tmp_path)
    assert "Odds ratio" in text and f"{np.exp(many.params.iloc[0, 1]):#.4g}" in text
    assert "false-discovery" not in page(fr.fit_many("y ~ x", rows, by="site", ridge=1.0), tmp_path)


def test_endless_intervals_run_across_the_plot(rows):
    with without_warnings():
        many = fr.fit_many("y ~ x", rows, by="site", instruments="x ~ arm")
    assert np.isinf(many.table().upper).any()
    bars = [bar for own in many.plot().axes[0].collections[:2] for bar in own.get_segments()]
    assert np.shape(bars) == (4, 2, 2) and np.isfinite(bars).all()


def test_the_size_does_not_grow_with_the_fits(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 200_000))
    df = pd.DataFrame({"x": values[0], "y": values[1], "store": np.arange(200_000) // 10})
    few, many = (page(fr.fit_many("y ~ x", own, by="store"), tmp_path) for own in (df[:3000], df))
    assert len(many) < 1.1 * len(few) < 150_000
