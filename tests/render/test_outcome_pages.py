"""Pages and plots of times, risks and counts agree with the fit's members. Data are synthetic."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.duration.survfunc import SurvfuncRight
from statsmodels.stats.proportion import proportion_confint
from test_report import HOSTILE, assert_rounded, assert_sound, section, table_row, words

from formulareg import (
    Family,
    FormulaRegWarning,
    Frequency,
    NotAvailableError,
    Sampling,
    compare,
    datasets,
    fit,
    load,
)
from formulareg.inference import observed
from formulareg.render.numbers import rounded_ratio
from formulareg.render.report import page

LIMITS = ["estimate", "lower", "upper"]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "inline_svg", lambda panel, key: "")
    return lambda result, **more: result.report(tmp_path / "r.html", **more).read_text("utf-8")


@pytest.fixture(scope="module")
def data():
    random, n = np.random.default_rng(1), 300
    arm, g = random.choice(["control", "drug"], n), random.choice(list("abc"), n)
    age, years = random.normal(60, 10, n).round(), random.uniform(0.5, 3, n)
    eta = -0.8 * (arm == "drug") + 0.04 * (age - 60) + 0.3 * (g == "b")
    time, end = 100 * np.exp(eta) * random.weibull(1.5, n), random.uniform(20, 200, n)
    columns = {"arm": arm, "g": g, "age": age, "years": years, "cost": time, "seen": time < end}
    return pd.DataFrame(columns).assign(
        t=np.ceil(np.minimum(time, end)),
        y=random.binomial(1, special.expit(eta)),
        s=random.binomial(10, special.expit(eta)),
        k=random.poisson(np.exp(eta) * years),
        z=eta + random.standard_t(3, n),
        w=random.integers(1, 4, n),
        site=random.integers(25, size=n),
    )


def figures(source, pattern, name="finding"):
    """The numbers at each # of a sentence."""
    pattern = re.escape(pattern).replace(r"\#", r"(−?\d+\.?\d*)").replace("…", ".*?")
    return list(re.search(pattern, words(section(source, name))).groups())


def cells(source, name, label):
    return [n for cell in table_row(section(source, name), label) for n in cell.split(" to ")]


class Cloglog(Family):
    def logpdf(self, y, eta):
        logs = np.where(y == 1, np.log(-np.expm1(-np.exp(eta))), -np.exp(eta))
        return np.where((y == 0) | (y == 1), logs, -np.inf)


class ByRate(Family):
    """Its mean falls as eta rises."""

    def logpdf(self, y, eta):
        return stats.expon.logpdf(y, scale=np.exp(-eta))

    def mean(self, eta):
        return np.exp(-eta)


@pytest.mark.parametrize("options", [{}, {"cluster": "site"}, {"weights": Sampling("w")}])
def test_times_are_ratios_medians_and_hazards(write, data, options):
    result = fit("Surv(t, seen) ~ arm + age", data, **options)
    source = write(result, units={"t": "days"})
    times, hazards = (result.ratios(kind)[LIMITS].to_numpy() for kind in (None, "hazard"))
    found = figures(source, "Median t is #% shorter for arm…(time ratio #, 95% CI # to #)")
    assert_rounded(found, [100 - 100 * times[0, 0], *times[0]])
    assert_rounded(figures(source, "hazard ratio is # (95% CI # to #)"), hazards[0])
    assert_rounded(figures(source, "unit of age…(time ratio #, 95% CI # to #)"), times[1])
    age = np.average(data.age, weights=data.w if "weights" in options else None)
    medians = result.predict(pd.DataFrame({"arm": ["drug", "control"], "age": age}))
    assert_rounded(figures(source, "The medians are # against # days"), medians)
    assert_rounded(cells(source, "effects", "drug</th>"), result.means("arm").loc["drug", LIMITS])
    for name, label in (("coefficients", "arm: drug"), ("effects", "drug relative to control")):
        row = cells(source, name, label)
        assert_rounded(row[:3] + row[4:7], [*times[0], *hazards[0]])
    assert "extrapolation" not in section(source, "finding")


@pytest.mark.parametrize("weights", [None, Frequency("w")])
def test_kaplan_meier_and_counts_match_statsmodels(write, data, weights):
    result = fit("Surv(t, seen) ~ arm + age", data, weights=weights)
    source, lines = write(result), result.plot("survival").axes[0].lines
    for place, (arm, own) in enumerate(data.groupby("arm")):
        counts = own.w if weights else np.ones(len(own), int)
        each = own.loc[own.index.repeat(counts)]
        reference = SurvfuncRight(each.t, each.seen)
        steps, ticks, curve = lines[3 * place : 3 * place + 3]
        at_events = np.isin(steps.get_xdata(), reference.surv_times)
        assert_allclose(steps.get_ydata()[at_events], 100 * reference.surv_prob, atol=1e-10)
        assert set(ticks.get_xdata()) == set(own.t[~own.seen])
        for time, share in curve.get_xydata()[::15]:
            assert share == pytest.approx(100 * result.predict(each, time=time).mean())
        expected = [each.seen.sum(), (~each.seen).sum(), reference.quantile(0.5)]
        assert [*map(float, cells(source, "data", f"arm: {arm}"))] == expected


@pytest.mark.parametrize("weights", [None, Frequency("w")])
def test_the_numbers_at_risk_count_those_still_followed(data, weights):
    ax = fit("Surv(t, seen) ~ arm + age", data, weights=weights).plot("survival").axes[0]
    texts = ax.texts[1:]
    rows = sorted({text.get_position()[1] for text in texts}, reverse=True)
    assert len(rows) == 2 and len(texts) >= 6
    for text in texts:
        time, row = text.get_position()
        own = data[(data.arm == ["control", "drug"][rows.index(row)]) & (data.t >= time)]
        assert text.get_text() == f"{own.w.sum() if weights else len(own):,}"


def test_the_summary_gives_a_ratio_near_one_enough_digits(data):
    result = fit("Surv(t, seen) ~ I(age * 365)", data, family="lognormal")
    line = [own for own in str(result.summary()).splitlines() if own.startswith("I(age")][1]
    logs = np.log([float(word) for word in line.split()[-3:]])
    expected = [result.params.iloc[1], *result.conf_int().iloc[1]]
    assert_allclose(logs, expected, atol=0.2 * result.bse.iloc[1])


def test_a_median_beyond_the_follow_up_is_flagged(write, data, tmp_path):
    short = data.assign(t=data.t.clip(upper=55), seen=data.seen & (data.t < 55))
    result = fit("Surv(t, seen) ~ arm", short)
    control, drug = result.means("arm").estimate
    assert drug < 55 < control
    for source in (write(result), write(load(result.save(tmp_path / "m.json")))):
        assert_rounded(figures(source, "beyond the longest follow-up, #: #. That"), [55, control])
        marks = [f">{arm} ‡</th>" in section(source, "effects") for arm in ("control", "drug")]
        assert marks == [True, False]
    assert cells(write(result), "data", "arm: control")[2] == "not reached"


@pytest.mark.parametrize(
    "formula, options",
    [
        ("y ~ arm + age", {"family": "binomial"}),
        ("y ~ arm * (g + age)", {"family": "binomial", "cluster": "site"}),
        ("y ~ arm + age", {"family": "probit", "weights": Sampling("w")}),
        ("cbind(s, 10 - s) ~ arm + age + offset(log(years))", {}),
        ("y ~ arm + age", {"family": Cloglog()}),
    ],
)
def test_risk_differences_are_averaged_over_the_rows(write, data, formula, options):
    result = fit(formula, data, **options)
    source, rows = write(result), {"average": "observed"}
    gap = 100 * result.contrasts("arm", **rows)[LIMITS].iloc[0]
    opening = "Over all the rows" + ", by their weights" * ("weights" in options)
    found = figures(source, opening + ", the risk…is # percentage points lower…CI # to #)")
    assert_rounded(found, gap)
    row = cells(source, "effects", "drug minus control</th>")
    assert_rounded(row["*" in formula :][:3], -gap.iloc[[0, 2, 1]])  # after the group, if any
    weights = data.w if "weights" in options else None
    risks = [result.predict(data.assign(arm=arm)) for arm in ("drug", "control")]
    found = figures(source, "The risks are #% against #%")
    assert_rounded(found, 100 * np.average(risks, axis=1, weights=weights))
    low, high, *found = figures(source, "step in age from # to # goes with a rise of #…CI # to #)")
    gap = result.contrasts("age", at={"age": [float(high), float(low)]}, **rows)[LIMITS].iloc[0]
    assert_rounded(found, 100 * gap)
    assert ("odds ratio" in source) == (options.get("family", "binomial") == "binomial")
    assert "Calibration" in section(source, "fit")


def test_odds_ratios_and_z_tests_are_named(write, data):
    result = fit("y ~ arm + age", data, family="binomial")
    source, odds = write(result), result.ratios()[LIMITS].to_numpy()
    assert_rounded(figures(source, "odds ratio is # (95% CI # to #)"), odds[0])
    assert_rounded(cells(source, "coefficients", "age")[:3], odds[1])
    assert "the normal distribution (z tests)" in section(source, "methods")
    assert "the log odds of y" in str(result.summary())
    ax = result.plot("coefficients", scale="raw").axes[0]
    assert ax.get_xlabel() == "odds ratio, log scale"
    assert_allclose(np.exp(ax.lines[-1].get_xdata()), odds[:, 0])
    marks = [float(label.get_text()) for label in ax.get_xticklabels()]
    assert_allclose(np.exp(ax.get_xticks()), marks)


def test_the_sensitivity_table_sizes_the_step_that_it_names(write, data):
    result = fit("y ~ arm + age", data, family="binomial")
    source = write(result)
    low, high = map(int, figures(source, "step in age from # to # goes"))
    cell = table_row(section(source, "sensitivity"), f"a step in age from {low} to {high}</th>")[1]
    assert_rounded([cell.partition("<")[0]], [(high - low) * result.params["age"]])


def test_three_levels_have_the_intervals_of_contrasts(write, data):
    result = fit("y ~ g + age", data, family="binomial")
    expected = result.contrasts("g", average="observed").loc["b - c"]
    row = cells(write(result), "effects", "c minus b")
    assert_rounded(row[:4], [*(-100 * expected[["estimate", "upper", "lower"]]), expected.p])


@pytest.mark.parametrize("route", ["stream", "saved"])
def test_without_the_rows_a_risk_says_where_it_is_taken(write, data, tmp_path, route):
    rows = (lambda: iter([data[:100], data[100:]])) if route == "stream" else data
    result = fit("y ~ arm + age", rows, family="binomial")
    source = write(load(result.save(tmp_path / "m.json")) if route == "saved" else result)
    found = figures(source, "With age at its mean, the risk of y is # percentage…CI # to #)")
    assert_rounded(found, 100 * result.contrasts("arm")[LIMITS].iloc[0])
    assert str(data.y.sum()) in section(source, "data")


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_rates_are_per_unit_of_exposure(write, data, family):
    result = fit("k ~ arm + age + offset(log(years))", data, family=family)
    source = write(result, units={"years": "person-years"})
    rates = result.means("arm", at={"years": 1})
    assert_rounded(figures(source, "rates are # against # per person-year"), rates.estimate[::-1])
    assert_rounded(cells(source, "effects", "drug</th>"), rates.loc["drug", LIMITS])
    assert_rounded(
        figures(source, "(rate ratio #, 95% CI # to #)"), result.ratios()[LIMITS].iloc[0]
    )


@pytest.mark.parametrize(
    "response, family", [("cost", "gamma"), ("censored(cost, left=30)", "lognormal")]
)
def test_positive_outcomes_have_ratios_of_means(write, data, response, family):
    result = fit(f"{response} ~ arm + age", data, family=family)
    source, means = write(result), result.means("arm").estimate
    found = figures(source, "(ratio of means #,…The means are # against #.")
    assert_rounded(found, [means.drug / means.control, means.drug, means.control])
    assert ("underlying value" in section(source, "finding")) == (response != "cost")
    for name, row in result.other_params.iterrows():
        assert_rounded(cells(source, "coefficients", name), row)


@pytest.mark.parametrize(
    "response, options",
    [
        ("cost", {"family": "lognormal", "variance": "~ arm"}),
        ("Surv(t, seen)", {"variance": "~ arm"}),
        ("cost", {"family": ByRate()}),
        ("z", {"family": "student"}),
        ("z", {"variance": "~ arm"}),
    ],
)
def test_with_no_true_ratio_the_difference_is_on_the_outcomes_scale(write, data, response, options):
    result = fit(f"{response} ~ arm + age", data, **options)
    source = write(result)
    found = figures(source, " is # … for arm “drug” than for “control” (95% CI # to #)")
    assert_rounded(found, result.contrasts("arm")[LIMITS].iloc[0])
    assert re.search("lower|shorter|higher|longer", words(source))[0] in ("lower", "shorter")
    assert not re.search(r"\bratio\b", words(section(source, "finding")))


@pytest.mark.parametrize(
    "response, family, drawn, average",
    [
        ("y", "probit", lambda risks: 100 * risks, "observed"),
        ("k", "poisson", lambda counts: counts, "equal"),
        ("Surv(t, seen)", "weibull", np.log, "equal"),
        ("cost", ByRate(), lambda means: means, "equal"),
    ],
)
def test_effect_curves_are_the_means(data, response, family, drawn, average):
    result = fit(f"{response} ~ arm + bs(age, df=4)", data, family=family)
    x, y = result.plot("effects", variable="age").axes[0].lines[-1].get_data()
    assert_allclose(y, drawn(result.means("age", at={"age": x}, average=average).estimate))


@pytest.mark.parametrize("kind", ["fit", "effects"])
def test_censored_rows_are_hollow(data, kind):
    figure = fit("censored(cost, left=30) ~ arm + age", data, family="lognormal").plot(kind)
    for ax in figure.axes:
        hollow = [len(line.get_xdata()) for line in ax.lines if line.get_mfc() == "none"]
        assert sum(hollow) == (data.cost <= 30).sum()


def test_calibration_has_each_groups_share_and_wilsons_interval(data):
    result = fit("cbind(s, 10 - s) ~ g", data)
    groups = data.groupby("g").s.agg(["mean", "sum", "size"]).sort_values("mean")
    limits = proportion_confint(groups["sum"], 10 * groups["size"], method="wilson")
    assert_allclose(observed.calibration(result._fit), [*[groups["mean"] / 10] * 2, *limits])
    assert_allclose(result.plot("calibration").axes[0].lines[-1].get_ydata(), 10 * groups["mean"])


def test_a_separated_level_gets_no_figure(write, data):
    with pytest.warns(FormulaRegWarning, match="no finite estimate"):
        result = fit("y ~ g + age", data.assign(y=data.y * (data.g != "c")), family="binomial")
    source = write(result)
    assert "g “c” against “a” cannot be estimated" in words(source)
    assert cells(source, "coefficients", "g: c")[:4] == ["–", "–", "–", "not finite"]
    assert len(result.plot("coefficients").axes[0].get_yticks()) == 2


@pytest.mark.parametrize("response, family", [("y", "binomial"), ("Surv(t, seen)", None)])
def test_ridge_gives_ratios_without_intervals(write, data, response, family):
    result = fit(f"{response} ~ arm + age", data, family=family, ridge=2.0)
    source = write(result)
    assert "95% CI" not in source
    assert_rounded(cells(source, "coefficients", "arm: drug")[:1], result.ratios().estimate[:1])


@pytest.mark.parametrize("response, family", [("y", "binomial"), ("Surv(t, seen)", None)])
def test_users_text_stays_text(data, tmp_path, response, family):
    result = fit(f"{response} ~ arm + age", data.replace("drug", HOSTILE), family=family)
    names = dict.fromkeys(["y", "t", "arm", "age"], HOSTILE)
    source = result.report(tmp_path / "r.html", labels=names, units=names).read_text("utf-8")
    assert "<script" not in source
    assert_sound(source)


def test_a_comparison_keeps_scales_apart_and_counts_every_parameter(write, data):
    options = [{}, {"family": "lognormal"}, {"family": "gamma"}, {"variance": "~ arm"}]
    source = write(compare(*(fit("cost ~ arm + age", data, **own) for own in options)))
    assert table_row(source, "Parameters") == ["4", "4", "4", "5"]
    assert section(source, "coefficients").count("<figure>") == 2
    assert "different scales" in source
    assert re.search("gamma regression.*log σ² ~ arm", section(source, "models"), re.S)


@pytest.mark.parametrize("kind", ["survival", "calibration"])
def test_other_outcomes_have_no_such_plot(data, kind):
    with pytest.raises(NotAvailableError, match=kind):
        fit("cost ~ arm", data, family="gamma").plot(kind)


def test_a_ratios_limit_is_never_rounded_onto_one():
    assert rounded_ratio(1.5, 1.0004, 2.249) == ["1.5000", "1.0004", "2.2490"]
    assert rounded_ratio(0.0123, 0.00101, 150.2) == ["0.012", "0.001", "150"]


def test_the_censored_study_has_the_truth_that_it_states():
    result = fit(
        "Surv(days, remitted) ~ treatment + tumor_size", datasets.censored_remission(50_000)
    )
    assert_allclose(result.ratios().estimate, [0.7, 1.02], rtol=0.01)
    assert result.ratios("hazard").estimate.iloc[0] == pytest.approx(2.04, rel=0.03)
    standard = pd.DataFrame({"treatment": ["standard"], "tumor_size": 30})
    assert result.predict(standard).item() == pytest.approx(120, rel=0.01)
