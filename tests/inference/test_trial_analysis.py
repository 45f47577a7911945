"""A trial's subgroups, margins and tables, against least squares written out in statsmodels."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from formulareg import FormulaRegError, Repeated, fit, pool, table


def synthetic_trial():
    rng, patient = np.random.default_rng(3), np.repeat(np.arange(60), 3)
    data = pd.DataFrame({"patient": patient, "week": np.tile([2, 4, 8], 60), "stage": patient % 3})
    data["arm"] = np.where(patient % 2, "new", "control")
    data["sex"] = np.where(patient % 5 < 2, "f", "m")
    data["age"] = rng.integers(30, 80, 60)[patient]
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 300, 180), "D")
    early = (data.arm == "new") & (data.sex == "m") & (data.week == 2)
    data["y"] = 10 + 4 * early + rng.normal(size=60)[patient] + rng.normal(size=180)
    return data


TRIAL = synthetic_trial()
LAST = TRIAL[TRIAL.week == 8]
VISITS = fit("y ~ arm * C(week)", TRIAL, repeated=Repeated("patient", "week"))


def texts_of(found):
    axes = found.plot().axes[0]
    legend = axes.get_legend().get_texts() if axes.get_legend() else []
    return [own.get_text() for own in (*axes.texts, *legend, axes.xaxis.label)]


def test_the_interaction_is_tested_at_the_visit_that_is_shown():
    """With no visit missed, an MMRM at one visit is least squares on that visit."""
    expected = smf.ols("y ~ arm * sex", LAST).fit().pvalues["arm[T.new]:sex[T.m]"]
    assert_allclose(VISITS.subgroups("arm", "sex", at={"week": 8}).interaction_p, expected, 1e-5)
    assert VISITS.subgroups("arm", "sex").interaction_p.max() < 0.001 < expected


def test_comparisons_that_repeat_each_other_count_once():
    found = fit("y ~ arm * week", TRIAL).subgroups("arm", "stage", at={"week": [2, 4, 8]})
    model = smf.ols("y ~ arm * week * C(stage)", TRIAL).fit()
    crossed = model.params.index.str.contains("arm.*stage")
    assert_allclose(found.interaction_p, model.f_test(np.eye(len(crossed))[crossed]).pvalue)


def test_a_pooled_interaction_at_a_visit_follows_rubins_rules():
    rng = np.random.default_rng(0)
    copies = [TRIAL.assign(y=TRIAL.y + rng.normal(size=180) / 3) for _ in range(5)]
    found = pool(fit("y ~ arm * C(week)", own) for own in copies)
    whole = pool(fit("y ~ arm * C(week) * sex", own) for own in copies)
    expected = whole.pvalues["arm[T.new]:sex[T.m]"]
    assert_allclose(found.subgroups("arm", "sex", at={"week": 2}).interaction_p, expected)


def test_subgroups_count_patients_and_the_plot_names_the_visit():
    found = VISITS.subgroups("arm", "sex", at={"week": 8})
    assert found.n.tolist() == [24, 36]
    assert {"n", "60", "24"} <= set(texts := texts_of(found))
    assert "at week 8" in texts[-1]
    growth = fit("y ~ arm * week + (1 | patient)", TRIAL)
    found = growth.subgroups("arm", "sex", at={"week": [4, 8]})
    assert {"Rows", "180", "week 8, new - control"} <= set(texts_of(found))


@pytest.mark.parametrize("by", [["age > 60", "stage"], ["stage", "age > 60"]])
def test_a_level_of_one_is_not_taken_for_true(by):
    found = fit("y ~ arm", LAST).subgroups("arm", by)
    levels = {text: [str(key[1]) for key in found.index if key[0] == text] for text in by}
    assert levels == {"age > 60": ["False", "True"], "stage": ["0", "1", "2"]}
    assert found.n["age > 60", True, "new - control"] == (LAST.age > 60).sum()


def test_a_margin_in_percentage_points_is_refused():
    risks = fit("I(y > 10) ~ arm", LAST, family="binomial")
    with pytest.raises(FormulaRegError, match="percentage points"):
        risks.effect("arm", margin=10, alternative="less")
    assert 0 < risks.effect("arm", margin=1.25, scale="ratio").p.item() < 1


def test_a_count_of_days_has_a_slope():
    found = fit("y ~ I((day - pd.Timestamp('2020-01-01')).dt.days ** 2)", TRIAL).effect("day")
    days = (TRIAL.day - pd.Timestamp("2020-01-01")).dt.days
    assert_allclose(found.estimate, 2 * days.mean() * np.polyfit(days**2, TRIAL.y, 1)[0], 2e-3)


@pytest.mark.parametrize("term", ["I(age // 10)", "I(1.0 * (age > 60))"])
@pytest.mark.parametrize("scale", ["difference", "ratio"])
def test_steps_do_not_pass_for_a_slope_of_zero(term, scale):
    with pytest.raises(FormulaRegError, match="only steps"):
        fit(f"y ~ arm + {term}", LAST).effect("age", scale=scale)


@pytest.mark.parametrize("response", ["log1p(y)", "I(100 * log(y))", "I(log(y) - log(age))"])
def test_no_ratio_of_averages_of_logarithms(response):
    with pytest.raises(FormulaRegError, match="one logarithm"):
        fit(f"{response} ~ arm", LAST).effect("arm", scale="ratio")


def test_the_outcome_of_a_shifted_logarithm_is_not_given_shifted():
    with pytest.raises(FormulaRegError, match=r"not log\(y \+ 1\)"):
        fit("log(y + 1) ~ arm", LAST).predict(LAST, scale="outcome")
    found = fit("log(y / age) ~ 1", LAST).predict(LAST, scale="outcome")
    assert_allclose(found, (LAST.y / LAST.age).mean())


def test_a_group_that_the_first_imputation_lacks_is_not_dropped():
    copies = [LAST.assign(stage=LAST.stage.clip(upper=1)), LAST.assign(y=LAST.y + LAST.stage)]
    with pytest.raises(FormulaRegError, match="only some imputations have stage = 2"):
        pool(fit("y ~ arm", own) for own in copies).effect("arm", by="stage")


def test_a_table_says_where_the_row_of_an_arm_holds():
    text = str(table(VISITS, fit("y ~ arm * week", TRIAL), fit("y ~ arm", TRIAL), keep="arm"))
    assert "(1): Figures for arm alone hold where week is 2." in text
    assert "(2): Figures for arm alone hold where week is 0." in text
    assert text.count("alone") == 2


def test_the_differences_at_each_visit_make_a_table():
    effects, model = VISITS.effect("arm", by="week"), smf.ols("y ~ arm", LAST).fit()
    found = table(effects, digits=2, title="Table 2", notes="95% intervals.")
    numbers = [model.params.iloc[1], *model.conf_int().iloc[1], model.pvalues.iloc[1]]
    row = "week 8, new - control {:.2f} ({:.2f} to {:.2f}) {:.3f}".format(*numbers)
    assert row in " ".join(str(found).split())
    assert_allclose(pd.read_csv(io.StringIO(found.to_csv()), nrows=3).iloc[:, 1:], effects)
    assert all("week 8" in own for own in (found.to_latex(), found.to_html(), found.to_markdown()))
    assert "Interaction p" in table(VISITS.subgroups("arm", "sex")).to_html()
    with pytest.raises(FormulaRegError, match="only digits="):
        table(effects, alpha=0.1)


def test_hazard_ratios_by_subgroup_are_those_of_the_coefficients():
    data = TRIAL.assign(days=np.exp(TRIAL.y / 3), seen=TRIAL.stage > 0)
    result = fit("Surv(days, seen) ~ arm + age", data)
    columns, expected = ["estimate", "lower", "upper", "p"], result.ratios("hazard")
    for row, name in enumerate(["arm", "age"]):
        found = result.effect(name, scale="hazard_ratio")
        assert_allclose(found[columns].iloc[0], expected.iloc[row], 1e-6)
    crossed = fit("Surv(days, seen) ~ sex + sex:arm + age", data)
    sigma = crossed.other_params.estimate.iloc[0]
    found = result.subgroups("arm", "sex", scale="hazard_ratio")
    assert_allclose(found.estimate, np.exp(-crossed.params.filter(like=":") / sigma), 1e-6)
    assert_allclose(found[columns], crossed.ratios("hazard").filter(like=":", axis=0), 1e-6)
    assert any("hazard ratio" in text for text in texts_of(found))
    twice = pool([result, result]).effect("arm", scale="hazard_ratio")
    assert_allclose(twice.estimate, expected.estimate.iloc[0])
    with pytest.raises(FormulaRegError, match="weibull"):
        VISITS.effect("arm", scale="hazard_ratio")
    with pytest.raises(FormulaRegError, match="same at all times"):
        result.effect("arm", scale="hazard_ratio", time=30)
