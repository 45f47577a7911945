import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import synthetic
from numpy.testing import assert_allclose

from formulareg import FormulaRegError, FormulaRegWarning, NeweyWest, NotAvailableError, fit
from formulareg.inference import sensitivity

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
    return frame[frame.firm != label] if "cluster" in options else frame.drop(label)


@pytest.mark.filterwarnings("ignore:two-way clustering")
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("options", EXACT + RANKED_ROUGHLY, ids=str)
def test_leave_out_figures_are_those_of_a_refit(options, weights):
    frame = panel()
    table = fit(FORMULA, frame, weights=weights, **options).sensitivity()
    for name, row in table.iterrows():
        rest = fit(FORMULA, without(frame, options, row.left_out), weights=weights, **options)
        expected = [rest.params[name], rest.pvalues[name]]
        assert_allclose([row.left_out_estimate, row.left_out_p], expected, rtol=1e-7)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w"},
        {"cluster": "firm", "weights": "w"},
        {"absorb": "h", "weights": "w"},
        {"absorb": "firm", "cluster": "firm"},
        {"absorb": ["firm", "year"], "cluster": "firm"},
    ],
    ids=str,
)
def test_no_other_unit_moves_the_estimate_more(options, seed):
    frame = panel(100 if "cluster" in options else 30, seed)
    result = fit(FORMULA, frame, **options)
    units = frame.firm.unique() if "cluster" in options else frame.index
    refits = {unit: fit(FORMULA, without(frame, options, unit), **options).params for unit in units}
    moves = (pd.DataFrame(refits).T - result.params).abs()
    assert result.sensitivity().left_out.tolist() == moves.idxmax().tolist()


def test_the_bound_on_many_small_clusters_keeps_the_most_influential():
    frame = synthetic(900).assign(firm=np.arange(900) // 3, x=lambda d: np.exp(d.x / 2))
    design = np.column_stack([np.ones(900), frame.x, frame.z])
    solve = lambda rows: np.linalg.lstsq(design[rows], frame.y[rows], rcond=None)[0]  # noqa: E731
    moves = np.array([solve(frame.firm != k) for k in range(300)]) - solve(frame.firm >= 0)
    table = fit("y ~ x + z", frame, cluster="firm").sensitivity()
    assert table.left_out.tolist() == np.abs(moves).argmax(axis=0).tolist()


def test_robust_and_absolute_scenarios(df):
    table = fit(FORMULA, df).sensitivity()
    robust = smf.ols(FORMULA, df).fit(cov_type="HC3", use_t=True)
    assert_allclose(table.robust_p, robust.pvalues[table.index], rtol=1e-7)
    for options, se in [({}, "HC3"), ({"cluster": "firm", "weights": "w"}, "CR3")]:
        table = fit(FORMULA, df, **options).sensitivity()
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
    lost = table[table.changed_by.str.contains("cannot be estimated")]
    expected = ["g[T.z]"] if level == "z" else ["Intercept", "g[T.a]", "g[T.b]", "g[T.c]"]
    assert lost.index.tolist() == expected
    assert (lost.left_out == 5).all() and lost.left_out_estimate.isna().all()
    assert not lost.survives.any() and table.survives.x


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
    with pytest.warns(FormulaRegWarning):
        aliased = fit("y ~ x + I(2 * x) + z", df)
    table = aliased.sensitivity()
    assert table.note.tolist() == ["", "", "aliased", ""]
    assert_allclose(table.left_out_p.dropna(), fit("y ~ x + z", df).sensitivity().left_out_p)
    for tiny in (df[:2], df[:3], df.assign(y=2 * df.x)):
        assert fit("y ~ x", tiny).sensitivity().note.str.contains("no p-value").all()
    monkeypatch.setattr(sensitivity, "MAX_REFITS", 0)
    assert fit(FORMULA, df, absorb="firm").sensitivity().note.str.contains("limit").all()
    monkeypatch.setattr(sensitivity, "MAX_ABSOLUTE_COLUMNS", 2)
    monkeypatch.setattr(sensitivity, "MAX_DELETION_VALUES", 10)
    table = fit(FORMULA, df).sensitivity()
    assert table[["absolute_p", "left_out_p"]].isna().all(axis=None)
    assert (table.note.str.count("this large") == 2).all()


def test_refusals(df):
    with pytest.raises(NotAvailableError, match="ridge"):
        fit(FORMULA, df, ridge=1.0).sensitivity()
    with pytest.raises(NotAvailableError, match="sensitivity.*chunks"):
        fit(FORMULA, lambda: iter([df[:60], df[60:]])).sensitivity()
    with pytest.raises(FormulaRegError, match="alpha"):
        fit(FORMULA, df).sensitivity(alpha=5)


def test_robust_errors_that_cannot_be_tried_do_not_pass_for_tried(df):
    table = fit("y ~ x", df, absorb=["firm", "year"], cluster="firm").sensitivity()
    assert table.robust_p.isna().all()
    assert "CR3" in table.note["x"]


def test_absolute_loss_is_not_tried_on_a_two_valued_outcome(df):
    table = fit("I(y > y.median()) ~ x + z", df).sensitivity()
    assert table.absolute_p.isna().all()
    assert table.note.str.contains("two-valued").all()
    assert not table.changed_by.str.contains("absolute").any()
