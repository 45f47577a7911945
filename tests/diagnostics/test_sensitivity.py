import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import synthetic
from numpy.testing import assert_allclose
from statsmodels.datasets import grunfeld

from formulareg import FormulaRegError, FormulaRegWarning, NeweyWest, NotAvailableError, fit
from formulareg.diagnostics import threats
from formulareg.estimators import model

FORMULA = "y ~ x + z + g"
EXACT = [
    {},
    *({"se": se} for se in ("HC0", "HC1", "HC2", "HC3", NeweyWest(2), NeweyWest(3, time="t"))),
    {"cluster": "firm"},
    {"cluster": "firm", "se": "CR3"},
    {"cluster": ["firm", "year"]},
    {"absorb": "firm"},
    {"absorb": "firm", "se": "HC1"},
    {"absorb": "firm", "cluster": "firm"},
]
RANKED_ROUGHLY = [
    {"absorb": ["firm", "year"]},
    {"absorb": ["firm", "year"], "cluster": "firm"},
    {"loss": "absolute"},
    {"loss": "absolute", "cluster": "firm"},
]


def panel(rows=70, seed=1):
    frame = synthetic(rows, seed).assign(t=np.random.default_rng(seed).permutation(rows))
    frame.loc[3, "x"] = np.nan
    return frame.set_axis([f"r{i}" for i in range(rows)])


def without(frame, options, label):
    if "cluster" not in options:
        return frame.drop(label)
    return frame[(frame.firm != label) & (frame.year != label)]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("options", EXACT + RANKED_ROUGHLY, ids=str)
def test_leave_out_figures_are_those_of_a_refit(options, weights):
    frame = panel()
    table = fit(FORMULA, frame, weights=weights, **options).sensitivity()
    for name, row in table.iterrows():
        rest = fit(FORMULA, without(frame, options, row.left_out), weights=weights, **options)
        expected = [rest.params[name], rest.pvalues[name]]
        assert_allclose(
            [row.left_out_estimate, row.left_out_p], expected, rtol=1e-7, equal_nan=False
        )


def by_brute_force(formula, frame, options, alpha):
    """For each coefficient: does any deletion change its conclusion, and the nearest p."""
    result, units = fit(formula, frame, **options), frame.index
    if "cluster" in options:
        units = frame.firm.unique()
    tables = [fit(formula, without(frame, options, unit), **options).table() for unit in units]
    p = pd.DataFrame([table.p for table in tables])
    is_significant = result.pvalues < alpha
    return ((p < alpha) != is_significant).any(), p.max().where(is_significant, p.min())


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("options", "rows", "firms"),
    [
        ({}, 30, 12),
        ({"weights": "w", "absorb": "h"}, 70, 12),
        ({"se": "HC3"}, 90, 12),
        ({"se": "HC1", "absorb": ["h", "year"]}, 90, 12),
        ({"cluster": "firm", "weights": "w"}, 100, 12),
        ({"cluster": "firm", "absorb": ["firm", "year"], "se": "CR1"}, 100, 12),
        ({"cluster": "firm"}, 240, 80),
        ({"cluster": "firm", "absorb": "year", "se": "CR1"}, 240, 80),
    ],
    ids=str,
)
def test_no_other_deletion_comes_nearer_to_changing_the_conclusion(options, rows, firms, seed):
    frame = synthetic(rows, seed).assign(firm=np.arange(rows) % firms)
    result = fit(FORMULA, frame, **options)
    alpha = 1.3 * result.pvalues["z"]  # so that one conclusion is a near thing
    changes, nearest = by_brute_force(FORMULA, frame, options, alpha)
    table = result.sensitivity(alpha)
    assert changes["z"]
    flagged, moved = (table.changed_by.str.contains(text) for text in ("leaving out", "moves"))
    assert (flagged == changes)[changes | ~moved].all()
    assert_allclose(table.left_out_p["z"], nearest["z"])
    assert_allclose(np.log(table.left_out_p), np.log(nearest), rtol=0.15, atol=0.05)


def test_the_deletion_that_threatens_is_not_the_one_that_moves_most():
    data, formula = grunfeld.load_pandas().data, "log(invest) ~ log(value) + log(capital)"
    options = {"absorb": ["firm", "year"], "cluster": "firm", "se": "CR1"}
    row = fit(formula, data, **options).sensitivity().loc["log(value)"]
    refits = {k: fit(formula, data[data.firm != k], **options).table() for k in data.firm.unique()}
    refits = pd.DataFrame({k: table.loc["log(value)"] for k, table in refits.items()}).T
    assert row.p < 0.05 and not row.survives and row.verdict == "changes"
    assert row.left_out == refits.p.idxmax() != (refits.estimate - row.estimate).abs().idxmax()


def test_both_cluster_columns_are_left_out():
    frame = synthetic(400).assign(v=lambda d: d.z * (d.year < 2002))
    row = fit("y ~ x + v", frame, cluster=["firm", "year"], se="CR1").sensitivity().loc["v"]
    assert "leaving out year 200" in row.changed_by


def test_an_estimate_that_grows_many_fold_does_not_hold():
    frame = synthetic(400)
    frame.loc[9, ["x", "y"]] = 2000, 150
    row = fit("y ~ x", frame).sensitivity().loc["x"]
    assert row.p < 1e-6 and row.left_out_p < 1e-6 and row.left_out_estimate > 20 * row.estimate
    assert not row.survives and "leaving out row 9, which moves the estimate" in row.changed_by


def test_a_finding_that_needs_both_treated_clusters():
    frame = synthetic(600).assign(firm=np.arange(600) % 100, law=lambda d: 1.0 * (d.firm < 2))
    row = fit("I(y + 500 * law) ~ x + law", frame, cluster="firm").sensitivity().loc["law"]
    assert row.p < 0.05 and "without which there is no valid test" in row.changed_by


def test_threads_leave_other_warnings_alone(df):
    before, aliased = list(warnings.filters), "y ~ x + I(2 * x)"
    with ThreadPoolExecutor(3) as pool:
        tables = [pool.submit(fit(FORMULA, df, se="HC1").sensitivity) for _ in range(6)]
        while not all(table.done() for table in tables):
            with pytest.raises(FormulaRegWarning):  # the tests make warnings errors
                fit(aliased, df)
    assert warnings.filters == before and len(tables[0].result()) == 5


def test_robust_and_absolute_scenarios(df):
    table = fit(FORMULA, df).sensitivity()
    robust = smf.ols(FORMULA, df).fit(cov_type="HC3", use_t=True)
    assert_allclose(table.robust_p, robust.pvalues[table.index], rtol=1e-7)
    for options, se in [({}, "HC3"), ({"cluster": "firm", "weights": "w"}, None)]:
        table = fit(FORMULA, df, se=None if se else "CR1", **options).sensitivity()
        absolute = fit(FORMULA, df, loss="absolute", **options)
        assert_allclose(table.robust_p, fit(FORMULA, df, se=se, **options).pvalues)
        assert_allclose(table.absolute_estimate, absolute.params)
        assert_allclose(table.absolute_p, absolute.pvalues)


def test_a_finding_that_rests_on_one_row():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(60, 3)), columns=["x", "real", "y"])
    frame["y"] += 3 * frame.real
    frame.loc[17, ["x", "y"]] = 7, 12
    table = fit("y ~ x + real", frame).sensitivity()
    assert table.survives.dtype == bool
    assert table.p.x < 0.01 and table.left_out.x == 17 and not table.survives.x
    assert "leaving out row 17" in table.changed_by.x
    assert table.survives.real and table.changed_by.real == ""
    assert fit("y ~ x + real", frame).sensitivity(alpha=1e-30).survives.x


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("level", ["_", "z"])
def test_a_level_with_one_row(df, level, loss):
    df.loc[5, "g"] = level
    table = fit(FORMULA, df, loss=loss).sensitivity()
    lost = table[~table.survives & table.left_out_estimate.isna()]
    expected = ["g[T.z]"] if level == "z" else ["Intercept", "g[T.a]", "g[T.b]", "g[T.c]"]
    assert lost.index.tolist() == expected
    assert table.survives.x
    if loss == "squared":
        assert (lost.left_out == 5).all() and lost.changed_by.str.contains("cannot be estim").all()
    else:
        assert (lost.verdict == "not tested").all() and lost.p.isna().all()


def test_a_wild_value_is_not_taken_for_a_lone_level(df):
    df.loc[9, "x"] = 999_999_999
    row = fit(FORMULA, df).sensitivity().loc["x"]
    assert row.left_out == 9
    assert row.left_out_estimate == pytest.approx(fit(FORMULA, df.drop(9)).params.x)


def test_dummies_for_the_clusters(df):
    formula = "y ~ x + C(firm)"
    table = fit(formula, df, cluster="firm").sensitivity()
    rest = fit(formula, df[df.firm != table.left_out.x], cluster="firm")
    assert_allclose(table.left_out_p.x, rest.pvalues.x, rtol=1e-7)
    assert table.left_out_estimate.drop("x").isna().all()


def test_sparse_blocks_and_any_units():
    frame = synthetic(600).assign(k=np.arange(600) % 80, x=lambda d: d.x * 1e-150)
    table = fit("y ~ x + C(k)", frame, se="HC3").sensitivity()
    for name, row in table.iloc[[0, 1, 40]].iterrows():
        rest = fit("y ~ x + C(k)", frame.drop(row.left_out), se="HC3")
        assert_allclose(row.left_out_p, rest.pvalues[name], rtol=1e-7)


def test_what_cannot_be_tried_is_nan_and_says_so(df, monkeypatch):
    table = fit(FORMULA, df, absorb="firm").sensitivity()
    assert table.absolute_p.isna().all() and table.note.str.contains("absorb=").all()
    assert table.verdict.x == "holds where tried" and "holds" not in set(table.verdict)
    assert fit(FORMULA, df).sensitivity().verdict.x == "holds"
    with pytest.warns(FormulaRegWarning):
        aliased = fit("y ~ x + I(2 * x) + z", df)
    table = aliased.sensitivity()
    assert table.note.tolist() == ["", "", "aliased", ""]
    assert_allclose(table.left_out_p.dropna(), fit("y ~ x + z", df).sensitivity().left_out_p)
    for tiny in (df[:2], df[:3], df.assign(y=2 * df.x)):
        assert fit("y ~ x", tiny).sensitivity().note.str.contains("no p-value").all()
    monkeypatch.setattr(threats, "MAX_REFITS", 0)
    table = fit(FORMULA, df, se="HC1").sensitivity()
    assert table.note.str.contains("limit").all() and not table.survives.any()
    monkeypatch.setattr(model, "MAX_ABSOLUTE_COLUMNS", 2)
    monkeypatch.setattr(threats, "MAX_DELETION_VALUES", 10)
    table = fit(FORMULA, df).sensitivity()
    assert table[["absolute_p", "left_out_p"]].isna().all(axis=None)
    assert (table.note.str.count("this large") == 2).all()
    assert not table.survives.any() and table.verdict.x == "not tested"


def test_refusals(df):
    with pytest.raises(NotAvailableError, match="ridge"):
        fit(FORMULA, df, ridge=1.0).sensitivity()
    with pytest.raises(NotAvailableError, match="sensitivity.*chunks"):
        fit(FORMULA, lambda: iter([df[:60], df[60:]])).sensitivity()
    with pytest.raises(FormulaRegError, match="alpha"):
        fit(FORMULA, df).sensitivity(alpha=5)


def test_robust_errors_with_effects_that_cross_the_clusters(df):
    options = {"absorb": ["firm", "year"], "cluster": "firm"}
    table = fit("y ~ x", df, se="CR1", **options).sensitivity()
    assert_allclose(table.robust_p, fit("y ~ x", df, **options).pvalues)


def test_absolute_loss_is_not_tried_on_a_two_valued_outcome(df):
    table = fit("I(y > y.median()) ~ x + z", df).sensitivity()
    assert table.absolute_p.isna().all()
    assert table.note.str.contains("two-valued").all()
    assert not table.changed_by.str.contains("absolute").any()
