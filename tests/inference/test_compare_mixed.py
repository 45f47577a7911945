"""`compare` with mixed fits. The figures are from R's lmerTest, pbkrtest and nlme."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from formulareg import FormulaRegError, Repeated, compare, datasets, fit

TRIAL = datasets.depression().assign(
    person=lambda d: "p" + (999 - d.patient).astype(str),
    days=lambda d: 7 * d.week,
    w=lambda d: 1 + d.index % 3,
    turn=lambda d: d.week.map({2: 1, 4: 3, 8: 2, 12: 4}),
)
INTERCEPT, APART, SLOPES = "+ (1 | patient)", "+ (week || patient)", "+ (week | patient)"


@cache
def model(random="", structure=None, terms="arm * week", time="week", **options):
    repeated = structure and Repeated("patient", time, structure)
    return fit(f"score ~ baseline + {terms} {random}", TRIAL, repeated=repeated, **options)


def row(*fits):
    return compare(*fits).tests.iloc[0]


def test_other_fixed_effects_are_compared_by_maximum_likelihood():
    small, large = model(SLOPES, terms="week"), model(SLOPES)
    found = compare(small, large)
    expected = [[-1435.154084, 2884.308168, 2913.796411], [-1426.529018, 2871.058036, 2908.971491]]
    assert_allclose(found.criteria[["llf", "aic", "bic"]], expected, rtol=1e-8)
    test = found.tests.iloc[0]
    assert_allclose([test.df, test.lr, test.lr_p], [2, 17.25013221, 0.0001795483358], rtol=1e-6)
    assert_allclose(test.F, 9.21423115, rtol=1e-6)
    # lmerTest's joint df depend on how the constraints are written, so they are no reference.
    assert test.p == pytest.approx(large.test("arm[T.therapy] = 0, arm[T.therapy]:week = 0").p)
    assert "refits by maximum likelihood" in test.note and "Satterthwaite" in test.note
    assert "of (1), (2) are from refits by maximum likelihood" in " ".join(str(found).split())
    assert found.table()["(2)"].se.dropna().sort_index().equals(large.bse.sort_index())
    assert found.results["(2)"].llf == large.llf


def test_the_f_test_is_the_larger_fits_own():
    test = row(model(SLOPES, se="KR"), model(SLOPES, terms="week"))
    assert_allclose(test.F, 9.094756044, rtol=1e-3)  # pbkrtest takes the expected information
    own = model(SLOPES, se="KR").test("arm[T.therapy] = 0, arm[T.therapy]:week = 0")
    assert_allclose([test.F, test.df_denom, test.p], [own.F, own.df_denom, own.p])
    assert test.larger == "(1)" and "Kenward" in test.note


@pytest.mark.parametrize(
    ("small", "large", "ratio", "df", "at_edge"),
    [
        ((INTERCEPT,), (APART,), 34.54366807, 1, True),
        ((APART,), (SLOPES,), 0.1109917278, 1, False),
        ((INTERCEPT,), (SLOPES,), 34.6546598, 2, True),
        (("+ (1 | person)",), ("+ (days | patient)",), 34.6546598, 2, True),
        ((SLOPES,), (SLOPES + " + (1 | site)",), 5.215334305, 1, True),
        (("", "ar1"), ("", "unstructured"), 42.87279512, 8, False),
        (("", "exchangeable"), ("", "unstructured"), 46.04913237, 8, False),
        ((INTERCEPT,), ("", "unstructured"), 46.04913237, 8, False),
        ((SLOPES,), ("", "unstructured"), 11.39447258, 6, False),
    ],
)
def test_nested_covariances_are_compared_by_reml(small, large, ratio, df, at_edge):
    fits = model(*small), model(*large)
    found = compare(*fits)
    test, p = found.tests.iloc[0], stats.chi2.sf(ratio, df)
    if at_edge:
        p = (p + (stats.chi2.sf(ratio, df - 1) if df > 1 else 0)) / 2
    assert_allclose([test.df, test.lr, test.lr_p], [df, ratio, p], rtol=1e-4)
    assert ("edge" in test.note) == at_edge and np.isnan(test.F)
    assert list(found.criteria.llf) == [own.llf for own in fits]
    assert "compared by REML" in str(found)


@pytest.mark.parametrize(
    ("structure", "ratio", "df"), [("ar1", 24.1329473, 5), (None, 283.14269, 6)]
)
def test_a_variance_for_each_visit_is_within_unstructured(structure, ratio, df):
    test = row(model("", structure, variance="~ C(week)"), model("", "unstructured"))
    assert_allclose([test.df, test.lr, test.lr_p], [df, ratio, stats.chi2.sf(ratio, df)], 1e-4)


def test_least_squares_is_at_the_edge_of_a_random_effect_and_inside_a_correlation():
    test = row(model(), model(INTERCEPT))
    assert_allclose([test.lr, test.lr_p], [247.9647075, 7.213713933e-56 / 2], rtol=1e-5)
    test = row(model(), model("", "exchangeable"))
    assert_allclose([test.lr, test.lr_p], [247.9647075, 7.213713933e-56], rtol=1e-5)
    assert "erring on the large side" in row(model(), model(SLOPES)).note


def test_variance_formulas():
    small, large = model(INTERCEPT), model(INTERCEPT, variance="~ arm")
    ratio = 2 * (large.llf - small.llf)
    assert_allclose(row(small, large)[["lr", "lr_p"]].tolist(), [ratio, stats.chi2.sf(ratio, 1)])
    expected = 2 * (model(variance="~ arm", reml=False).llf - model().llf)
    assert row(model(), model(variance="~ arm")).lr == pytest.approx(expected)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"random": "+ (1 | site)"}, {"random": SLOPES}),
        ({"random": SLOPES}, {"random": APART + " + (1 | site) + (0 + week | site)"}),
        ({"random": "+ (I(week - 5) || patient)"}, {"random": APART + " + (1 | site)"}),
        ({"random": INTERCEPT}, {"structure": "ar1", "variance": "~ arm"}),
        ({"random": INTERCEPT}, {"structure": "ar1"}),
        ({"random": "+ (1 | site)"}, {"structure": "unstructured"}),
        ({"random": "+ (0 + baseline | patient)"}, {"structure": "unstructured"}),
        ({"random": INTERCEPT, "weights": "w"}, {"structure": "unstructured", "weights": "w"}),
        ({"structure": "ar1"}, {"structure": "exchangeable", "variance": "~ arm"}),
        ({"structure": "ar1", "time": "turn"}, {"structure": "ar1", "variance": "~ arm"}),
        ({"structure": "exchangeable"}, {"random": SLOPES}),
        ({"variance": "~ arm"}, {"structure": "unstructured"}),
        ({"variance": "~ arm"}, {"random": SLOPES}),
        ({"random": INTERCEPT}, {"terms": "arm * C(week)"}),
        ({"random": INTERCEPT}, {"terms": "week", "structure": "unstructured"}),
        ({"family": "student"}, {"random": SLOPES}),
    ],
    ids=str,
)
def test_not_nested(first, second):
    for fits in [(model(**first), model(**second)), (model(**second), model(**first))]:
        test = row(*fits)
        assert "not nested" in test.note and np.isnan([test.lr_p, test.p]).all()


def test_a_random_intercept_against_exchangeable_errors():
    fits = model(INTERCEPT), model("", "exchangeable")
    for test in (row(*fits), row(*fits[::-1])):
        assert "wider range" in test.note and np.isnan(test.lr_p)


def test_reml_depends_on_the_columns_units_so_those_fits_are_refitted():
    found = compare(model(SLOPES), model(SLOPES, terms="arm * days"))
    assert_allclose(found.criteria.llf, -1426.529018, rtol=1e-8)
    assert "the same model" in found.tests.note.iloc[0]


def test_rows_in_another_order_and_common_rows(tmp_path):
    shuffled = fit(model(SLOPES).formula, TRIAL.sample(frac=1, random_state=0))
    assert row(model(INTERCEPT), shuffled).lr == pytest.approx(34.6546598, rel=1e-6)
    gappy = TRIAL.assign(baseline=TRIAL.baseline.where(TRIAL.patient > 9))
    formulas = [f"score ~ week {SLOPES}", model(SLOPES).formula]
    fits = [fit(formula, gappy) for formula in formulas]
    with pytest.raises(FormulaRegError, match="common_rows=True"):
        compare(*fits)
    found = compare(*fits, common_rows=True)
    expected = [fit(formula, gappy.dropna(), reml=False).llf for formula in formulas]
    assert_allclose(found.criteria.llf, expected)
    assert "refits by maximum" in found.report(tmp_path / "r.html").read_text("utf-8")
