"""Frequency weights against the rows written out, and sampling weights against their definition."""

import re

import numpy as np
import pandas as pd
import pytest
from conftest import synthetic
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds_of_fit import smooth_gradient, smooth_value
from numpy.testing import assert_allclose
from oracles import statsmodels_fit

from formulareg import (
    FormulaRegError,
    Frequency,
    GaussianMLE,
    Loss,
    NeweyWest,
    NotAvailableError,
    Sampling,
    compare,
    fit,
    load,
)

COUNTS = Frequency("n")


def counted(seed=0):
    frame = synthetic(80, seed).assign(n=np.random.default_rng(seed).integers(0, 5, 80))
    return frame, frame.loc[frame.index.repeat(frame.n)]


def text(result):
    return " ".join(str(result.summary()).split())


@settings(max_examples=60)
@given(
    seed=st.integers(0, 100),
    formula=st.sampled_from(["y ~ x * g", "y ~ g + standardize(x) + bs(z, df=4)"]),
    options=st.sampled_from(
        [
            {},
            *({"se": se} for se in ("HC0", "HC1", "HC2", "HC3", "jackknife")),
            *({"cluster": "firm", "se": se} for se in (None, "CR1", "CR2", "CR3")),
            {"cluster": ["firm", "year"]},
            {"absorb": "firm", "se": "HC3"},
            {"absorb": ["firm", "year"], "cluster": "firm"},
            {"loss": Loss(smooth_value, smooth_gradient)},
        ]
    ),
)
def test_frequencies_equal_the_rows_written_out(seed, formula, options):
    frame, rows = counted(seed)
    found, expected = fit(formula, frame, weights=COUNTS, **options), fit(formula, rows, **options)
    assert_allclose(found.table(), expected.table(), rtol=1e-5)
    assert (found.nobs, found.df_resid) == (expected.nobs, expected.df_resid)
    assert_allclose(found.contrasts("g"), expected.contrasts("g"), rtol=1e-5)
    if "loss" not in options:
        for member in ("llf", "aic", "bic", "sigma2", "rsquared_adj", "fvalue", "mse", "mae"):
            assert_allclose(getattr(found, member), getattr(expected, member), err_msg=member)


def test_every_member_by_row_speaks_of_one_observation():
    frame, rows = counted()
    found, expected = fit("y ~ x + g", frame, weights=COUNTS), fit("y ~ x + g", rows)
    assert_allclose(found.influence(), expected.influence().groupby(level=0).first())
    assert_allclose(found.loo_mse, expected.loo_mse)
    assert_allclose(found.sigma2_interval(), expected.sigma2_interval())
    assert_allclose(found.means("g"), expected.means("g"))
    assert_allclose(found.anova(), expected.anova())
    new = frame.drop(columns="n")
    assert_allclose(found.predict_interval(new), expected.predict_interval(new))
    pd.testing.assert_frame_equal(found.sensitivity(), expected.sensitivity())
    smaller = fit("y ~ x", frame, weights=COUNTS), fit("y ~ x", rows)
    tests = [compare(*pair).tests[["F", "p", "lr"]] for pair in zip(smaller, (found, expected))]
    assert_allclose(*tests)
    model = GaussianMLE("y ~ x + g", frame, weights=COUNTS)
    assert_allclose(model.loglike([*found.params, np.log(found.sigma2_mle)]), expected.llf)


def test_frequencies_under_absolute_loss():
    frame, rows = counted(3)
    found = fit("y ~ x + z", frame, weights=COUNTS, loss="absolute")
    expected = fit("y ~ x + z", rows, loss="absolute")
    assert_allclose(found.table(), expected.table(), rtol=1e-6)
    assert_allclose([found.llf, found.scale], [expected.llf, expected.scale])
    assert found.bse.notna().all()


def test_frequencies_in_chunks_and_saved(tmp_path):
    frame, rows = counted()
    formula, chunks = "y ~ g + center(x)", lambda: (frame[:30], frame[30:])
    found = fit(formula, lambda: iter(chunks()), weights=COUNTS, se="HC3")
    expected = fit(formula, rows, se="HC3")
    for model in (found, load(found.save(tmp_path / "model.json"))):
        assert_allclose(model.table(), expected.table())
        assert_allclose(model.means("g"), expected.means("g"))
        assert f"n, as frequencies: {len(rows)} observations" in text(model)


def test_a_table_of_huge_counts_is_never_written_out():
    cells = {"arm": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [6e11, 4e11, 5e11, 5e11]}
    result = fit("y ~ arm", cells, weights=COUNTS)
    assert result.nobs == 2 * 10**12
    assert_allclose(result.bse["arm"], (0.245 * 2 / 1e12) ** 0.5)
    with pytest.raises(NotAvailableError, match="add up to 2,000,000,000,000"):
        result.sensitivity()


def test_a_row_with_several_copies_is_no_singleton():
    frame, _ = counted()
    frame.loc[[0, 1], ["firm", "n"]] = [[98, 3], [99, 1]]
    result = fit("y ~ x", frame, weights=COUNTS, absorb="firm")
    expected = fit("y ~ x", frame.loc[frame.index.repeat(frame.n)], absorb="firm")
    assert result.nobs == expected.nobs and result.dropped.singletons == expected.dropped.singletons
    assert_allclose(result.bse, expected.bse)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"weights": Frequency("w")}, r"not whole numbers.*Sampling\('w'\)"),
        ("y ~ x", {"weights": COUNTS, "se": NeweyWest(2)}, "NeweyWest"),
        ("y ~ x", {"weights": COUNTS, "ridge": "cv"}, "Give a strength"),
        ("y ~ x.rank()", {"weights": COUNTS}, "looks at other rows"),
        ("y ~ x", {"weights": Sampling("w"), "se": "classical"}, "too small"),
        ("y ~ x", {"weights": Sampling([1, 2])}, "name of a column"),
        ("y ~ x", {"weights": Frequency(None)}, "name of a column"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(FormulaRegError, match=message):
        fit(formula, counted()[0], **options)


def test_sampling_weights_get_the_jackknife_and_have_no_scale(df):
    result = fit("y ~ x + g", df, weights=Sampling("w"))
    expected = statsmodels_fit("y ~ x + g", df, "w", cov_type="HC3")
    assert_allclose(result.params, expected.params[result.params.index])
    assert_allclose(result.bse, expected.bse[result.params.index])
    scaled = fit("y ~ x + g", df.assign(w=df.w * 5000), weights=Sampling("w"))
    assert_allclose(scaled.table(), result.table())
    assert_allclose(scaled.sigma2_mle, np.average(result.resid**2, weights=df.w))
    new = df.drop(columns="w")
    assert_allclose(scaled.predict_interval(new), result.predict_interval(new))
    for member in ("llf", "aic", "bic"):
        with pytest.raises(NotAvailableError, match="weighted sample"):
            getattr(result, member)
    assert "w, as sampling weights" in text(result) and "likelihood)" not in text(result)


def test_the_summary_and_the_report_name_the_kind(df, tmp_path):
    assert "w, as precisions" in text(fit("y ~ x", df, weights="w"))
    for weights, words in [(COUNTS, "frequency weights"), (Sampling("w"), "sampling weights")]:
        page = fit("y ~ x + g", counted()[0], weights=weights).report(tmp_path / "r.html")
        assert words in page.read_text("utf-8")
        assert f"weights={type(weights).__name__}(" in page.read_text("utf-8")
    with pytest.raises(FormulaRegError, match="different weights"):
        compare(fit("y ~ x", df, weights="w"), fit("y ~ x + g", df, weights=Sampling("w")))


def test_checks_judge_the_observations_and_not_their_weights(df):
    frame, rows = counted()
    found, expected = (
        fit("y ~ x + g", frame, weights=COUNTS).checks(),
        fit("y ~ x + g", rows).checks(),
    )
    assert found.verdict["independence"] == "not checked" != expected.verdict["independence"]
    pd.testing.assert_frame_equal(found.drop("independence"), expected.drop("independence"))
    sampled = fit("y ~ x + g", df.assign(w=df.w**6), weights=Sampling("w"))
    pd.testing.assert_frame_equal(sampled.checks(), fit("y ~ x + g", df, se="jackknife").checks())


@pytest.mark.parametrize("options", [{"se": "HC1"}, {"cluster": "firm"}], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_a_comparison_of_counted_rows_tests_the_added_term(options, seed):
    frame, _ = counted(seed)
    small, large = (fit(f, frame, weights=COUNTS, **options) for f in ("y ~ x", "y ~ z + x"))
    assert_allclose(compare(small, large).tests.p, large.pvalues["z"])


def test_a_counted_row_is_named_once_among_the_influential(tmp_path):
    page = fit("y ~ x", counted()[0], weights=COUNTS).report(tmp_path / "r.html").read_text("utf-8")
    assert len(set(re.search(r"move the fit most: (\d+), (\d+) and (\d+)", page).groups())) == 3
