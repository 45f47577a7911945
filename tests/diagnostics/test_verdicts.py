"""What checks() may claim, and remedies that are followed. The data is synthetic."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import noise
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats
from statsmodels.stats.diagnostic import het_breuschpagan
from test_checks import FLAGGED, verdicts

from formulareg import NeweyWest, fit
from formulareg.diagnostics.checks.tails import doornik_hansen


def check(name, formula, data, **options):
    return fit(formula, data, **options).checks().loc[name]


def series(rows, correlation, seed=0):
    frame = noise(rows, seed)
    return frame.assign(y=frame.x + signal.lfilter([1], [1, -correlation], frame.e))


def melted():
    frame = noise(40)
    visits = {f"v{i}": i + 1.5 * frame.u + noise(40, i).e for i in (1, 2, 3)}
    wide = pd.DataFrame(visits).assign(person=range(40), arm=frame.x > 0)
    return wide.melt(["person", "arm"], var_name="visit", value_name="y")


def test_short_series_with_a_low_durbin_watson_are_found():
    rows = [check("independence", "y ~ x", series(49, 0.65, seed)) for seed in range(30)]
    low = [row.verdict for row in rows if row.statistic < 1]
    assert len(low) > 10 and set(low) == {"problem"}


def test_what_breusch_and_pagan_find_is_never_ok():
    found = []
    for seed in range(40):
        frame = noise(88, seed).eval("y = x + z + e * exp(0.4 * x)")
        theirs = smf.ols("y ~ x + z + u", frame).fit()
        if het_breuschpagan(theirs.resid, theirs.model.exog)[1] < 0.01:
            found.append(verdicts("y ~ x + z + u", frame)["constant variance"])
    assert len(found) > 15 and "ok" not in found and np.isin(found, FLAGGED).mean() > 0.8


@settings(max_examples=60)
@given(st.integers(8, 150), st.integers(0, 999), st.floats(0, 0.6), st.floats(0, 0.6))
def test_a_verdict_agrees_with_its_p(rows, seed, link, fan):
    frame = series(rows, link, seed).eval(f"y = y * exp({fan} * z)")
    table = fit("y ~ x + z", frame).checks()
    assert not (table.p[table.verdict == "ok"] < 0.05).any()
    assert not (table.p[table.verdict == "unclear"] < 0.01).any()
    assert not (table.p[table.verdict.isin([*FLAGGED, "slight"])] >= 0.01).any()


@pytest.mark.parametrize("rows", [20, 100])
def test_the_test_of_shape_keeps_its_level(rows):
    draws = np.random.default_rng(0).normal(size=(rows, 20_000))
    moments = zip(stats.skew(draws), stats.kurtosis(draws))
    p = np.array([doornik_hansen(*pair, rows) for pair in moments])
    assert 0.04 < np.mean(p < 0.05) < 0.06 and 0.006 < np.mean(p < 0.01) < 0.016


def test_too_few_rows_are_never_ok_but_show_a_gross_fault():
    frame = noise(11)
    assert "ok" not in verdicts("y ~ x", frame.eval("y = x + e")).tolist()
    assert verdicts("y ~ x", frame.eval("y = x**2 + e / 100")).linearity == "problem"


def test_a_row_that_pulls_the_fit_to_itself_is_not_ok():
    frame = noise(60).eval("y = x + e")
    frame.loc[7, ["x", "y"]] = 40, 25
    row = check("outliers", "y ~ x", frame)
    distance = smf.ols("y ~ x", frame).fit().get_influence().cooks_distance[0][7]
    assert row.verdict == "unclear" and f"distance {distance:.1f}" in row.finding


@pytest.mark.parametrize("formula", ["y ~ visit + arm", "y ~ arm"])
def test_melted_measures_are_found_and_clustering_allows_for_them(formula):
    frame = melted().assign(y=lambda d: d.y.mask(d.index == 5))
    row = check("independence", formula, frame)
    assert row.verdict == "problem" and "40 apart" in row.finding and "cluster=" in row.remedy
    assert verdicts(formula, frame, cluster="person").independence == "allowed for"


def test_shuffled_measures_get_a_claim_about_order_alone():
    row = check("independence", "y ~ visit + arm", melted().sample(frac=1, random_state=1))
    assert "Only the order of the rows was tested" in row.finding and "cluster=" in row.remedy


def test_newey_west_is_advised_for_long_series_only():
    long, short = series(1000, 0.5), series(60, 0.8)
    lags = re.search(r"NeweyWest\((\d+)\)", check("independence", "y ~ x", long).remedy)[1]
    assert verdicts("y ~ x", long, se=NeweyWest(int(lags))).independence == "allowed for"
    lags = check("independence", "y ~ x", long, se=NeweyWest(0)).remedy.split()[-1][:-1]
    assert verdicts("y ~ x", long, se=NeweyWest(int(lags))).independence == "allowed for"
    remedy = check("independence", "y ~ x", short).remedy
    assert "NeweyWest" not in remedy and "lag(y) with panel=" in remedy
    assert verdicts("y ~ x", short, se=NeweyWest(12)).independence == "caution"
    timed = pd.DataFrame(short).assign(t=range(60))
    assert verdicts("y ~ x + lag(y) + lag(x)", timed, panel=(None, "t")).independence not in FLAGGED


@pytest.mark.parametrize("limits", [(0.3, None), (None, -0.25)])
def test_a_pile_is_named_as_censoring(limits):
    frame = noise().assign(y=lambda d: (d.x + d.e).clip(*limits))
    table = fit("y ~ x + offset(z / 7)", frame).checks()
    row, share = table.loc["censoring"], frame.y.value_counts(normalize=True).max()
    assert row.verdict == "problem" and "censoring" in row.finding
    assert row.statistic == pytest.approx(share)
    assert not table.remedy.str.contains(r"absolute|log\(").any()
    outcome = re.search(r"I\(.*?\)", row.remedy)[0]
    assert fit(f"{outcome} ~ 1", frame).params.iloc[0] == pytest.approx(1 - share)
    assert not verdicts(f"{outcome} ~ bs(x, df=5)", frame, se="HC3").isin(FLAGGED).any()


def test_ratings_and_two_values_get_true_words():
    frame = noise().eval("y = x + e")
    assert verdicts("I(y.round()) ~ x", frame).censoring == "ok"
    rating = fit("y ~ x", frame.assign(y=(frame.y + 4.5).round().clip(1, 5))).checks()
    assert "only 5 values" in rating.finding.censoring and "ceiling" in rating.finding.censoring
    binary = fit("y ~ x", frame.assign(y=1 * (frame.y > 1))).checks()
    assert (binary.verdict[["censoring", "outliers"]] == "not checked").all()
    assert "two values" in binary.finding.normality and "HC3" in binary.remedy.normality
    assert verdicts("I(y > 1) ~ x", frame, se="HC3").normality == "allowed for"
    assert verdicts("I(y > 2.8) ~ x", frame, se="HC3").normality == "caution"
    assert not pd.concat([rating, binary]).remedy.str.contains(r"absolute|log\(").any()


def test_a_log_is_advised_only_where_it_helps():
    frame, faults = noise().eval("y = exp(x + e / 2)"), ["linearity", "constant variance"]
    assert fit("y ~ x", frame).checks().remedy[faults].str.contains("log(y)", regex=False).all()
    assert not verdicts("log(y) ~ x", frame)[faults].isin(FLAGGED).any()
    for other in ("y - 1", "100 + x - exp(e)", "1000 + x + exp(e)"):
        table = fit("y ~ x", frame.eval(f"y = {other}")).checks()
        assert table.verdict.normality in FLAGGED
        assert not table.remedy.str.contains("log(", regex=False).any()


def test_absolute_loss_is_advised_for_wild_rows_that_it_resists():
    frame = noise(100).eval("y = x + e")
    wild = frame.assign(y=frame.y + 60 * (frame.x.rank() == 85))
    assert fit("y ~ x", wild).checks().remedy[["normality", "outliers"]].str.contains("abs").all()
    squared, absolute = (
        fit("y ~ x", wild, loss=loss).params.x - fit("y ~ x", frame, loss=loss).params.x
        for loss in ("squared", "absolute")
    )
    assert abs(absolute) < abs(squared) / 5
    frame.loc[0, ["x", "y"]] = 100, -100
    row = check("outliers", "y ~ x", frame)
    assert row.verdict == "problem" and "absolute" not in row.remedy
    assert verdicts("y ~ x", frame.drop(0)).outliers not in FLAGGED


@pytest.mark.parametrize(
    ("name", "truth", "before", "advice", "after"),
    [
        ("linearity", "3 * k**2", "k", "C(k)", "C(k)"),
        ("linearity", "3 * x + 3 * z + 2 * x * z", "x + z", "interaction", "x * z"),
        ("linearity", "3 * sin(2.2 * x) + x**3", "poly(x, 2)", "bs(x, df=5)", "bs(x, df=5)"),
        ("normality", "x + 8 * (u > 0)", "x", "two humps", "x + I(u > 0)"),
    ],
)
def test_the_advised_term_mends_the_model(name, truth, before, advice, after):
    frame = noise().eval("k = unit % 3").assign(x=lambda d: 2 * np.tanh(d.x))
    frame = frame.eval(f"y = {truth} + e")
    row = check(name, f"y ~ {before}", frame)
    assert row.verdict in FLAGGED and advice in row.remedy
    assert verdicts(f"y ~ {after}", frame)[name] not in FLAGGED


def test_the_report_keeps_the_three_states_apart(tmp_path):
    def page(*arguments, **options):
        return fit(*arguments, **options).report(tmp_path / "report.html").read_text("utf-8")

    source = page("y ~ x", noise().eval("y = x + e * exp(x / 2)"), loss="absolute")
    assert "1 found something that the fit allows for" in source and "3 could not be made" in source
    assert 'Normality and outliers <span class="badge ok' not in source
    assert 'Normality <span class="badge not-checked' in source and " passed" not in source
    assert "Scatter against x" in source and "come in groups was not checked" in source
    source = page("y ~ visit + arm", melted(), cluster="person")
    assert "from block to block" in source and "come in groups was not checked" not in source
