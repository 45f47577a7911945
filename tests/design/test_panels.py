"""Lags that follow time, crossed effects, Driscoll–Kraay errors and event studies."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from formulareg import (
    File,
    FormulaRegError,
    Frequency,
    NeweyWest,
    NotAvailableError,
    fit,
    load,
    table,
)
from formulareg.cli import main

PANEL = ("firm", "year")


def firms(seed=0, units=15, periods=12, kept=0.85):
    """A synthetic panel, shuffled and with gaps."""
    random = np.random.default_rng(seed)
    firm, period = np.divmod(np.arange(units * periods), periods)
    frame = pd.DataFrame({"firm": firm, "year": 1995 + period, "region": firm % 3})
    frame["x"], frame["z"] = random.lognormal(size=(2, len(frame)))
    frame["g"], frame["treated"] = random.choice(list("abc"), len(frame)), firm % 2
    frame["y"] = np.exp(0.1 * frame.x + 0.3 * random.normal(size=len(frame)))
    return frame.sample(frac=kept, random_state=seed)


def looked_up(frame, values, k=1):
    known = dict(zip(zip(frame.firm, frame.year), values))
    found = [known.get((firm, year - k), np.nan) for firm, year in zip(frame.firm, frame.year)]
    return pd.Series(found, frame.index)


@pytest.mark.parametrize("seed", range(8))
def test_shifts_match_a_lookup_and_survive_saving(seed, tmp_path):
    frame, k = firms(seed, units=30), 1 + seed % 3
    frame.loc[frame.index[::17], "z"] = np.nan  # These rows still supply their x.
    frame.loc[frame.index[3::31], "x"] = np.nan
    formula = "diff(log(y)) ~ lag(diff(x), k) + log(lead(x)) + z + lag(g) + lag(center(x), k=2)"
    result = fit(formula, frame, panel=PANEL)
    plain = frame.assign(
        dy=np.log(frame.y) - looked_up(frame, np.log(frame.y)),
        a=looked_up(frame, frame.x - looked_up(frame, frame.x), k),
        b=looked_up(frame, frame.x, -1),
        c=looked_up(frame, frame.g),
        d=looked_up(frame, frame.x - frame.x.mean(), 2),
    )
    expected = smf.ols("dy ~ a + np.log(b) + z + c + d", plain).fit()
    assert_allclose(np.sort(result.params), np.sort(expected.params))
    assert_allclose(result.fittedvalues, expected.fittedvalues)
    new = frame[frame.firm < 9].drop(columns="y").iloc[::-1]
    for own in (result, load(result.save(tmp_path / "m.json")), pickle.loads(pickle.dumps(result))):
        assert_allclose(own.predict(new), expected.predict(plain)[new.index])


CLOCKS = {
    "every 5 years": lambda t: 1950 + 5 * t,
    "rounded twelfths": lambda t: np.round(2000 + t / 12, 3),
    "yyyymm": lambda t: (2000 + (t + 7) // 12) * 100 + (t + 7) % 12 + 1,
    "yyyymmdd": lambda t: pd.date_range("2023-12-25", periods=12)[t].strftime("%Y%m%d").astype(int),
    "month ends": lambda t: pd.date_range("2023-11-01", periods=12, freq="BME")[t],
    "quarters": lambda t: pd.period_range("2001Q2", periods=12, freq="Q")[t],
    "years": lambda t: pd.date_range("1999", periods=12, freq="YS")[t],
    "four weeks": lambda t: pd.date_range("2024-01-20", periods=12, freq="28D")[t],
    "weekdays": lambda t: pd.bdate_range("2024-01-03", periods=12)[t],
    "summer time": lambda t: pd.date_range("2024-03-25", periods=12, tz="Europe/Paris")[t],
    "local months": lambda t: pd.date_range("2024", periods=12, freq="MS", tz="Asia/Tokyo")[t],
    "hours": lambda t: pd.date_range("2024-01-01 20:00", periods=12, freq="h")[t],
    "durations": lambda t: pd.to_timedelta(t * 90, "min"),
    "nanoseconds": lambda t: 1_700_000_000_000_000_001 + t,
    "waves": lambda t: pd.Categorical.from_codes(t, list("qwertyuiopas"), ordered=True),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_any_kind_of_time_counts_the_same_periods(clock, tmp_path):
    frame = firms().query("year != 2002")  # a period that no unit has is still a gap
    timed = frame.assign(year=CLOCKS[clock](frame.year.to_numpy() - 1995))
    one, other = (fit("y ~ lag(x)", own, panel=PANEL, se=NeweyWest(2)) for own in (frame, timed))
    assert one.nobs == other.nobs == looked_up(frame, frame.x).count()
    assert_allclose(other.table(), one.table())
    saved = load(other.save(tmp_path / "m.json"))
    assert_allclose(saved.predict(timed), one.predict(frame))
    assert saved.predict(timed[frame.year % 2 == 0]).isna().all()  # the step is the fit's


def test_sparse_units_and_missing_times():
    frame = firms(units=40)
    frame["year"] += 12 * frame.firm
    frame["year"] = frame.year.mask(np.arange(len(frame)) % 13 == 0)
    result = fit("y ~ lead(x)", frame, panel=PANEL)
    expected = smf.ols("y ~ a", frame.assign(a=looked_up(frame, frame.x, -1))).fit()
    assert_allclose(result.params, expected.params)
    assert result.dropped.columns["year"] == frame.year.isna().sum()


def test_a_lag_is_a_variable_of_its_own():
    frame = firms(units=40)
    plain = frame.assign(a=looked_up(frame, frame.x), dy=frame.y - looked_up(frame, frame.y))
    ours = fit("diff(y) ~ x + lag(x, 1) + I(lag(x)**2)", frame, panel=PANEL)
    theirs = fit("dy ~ x + a + I(a**2)", plain)
    assert_allclose(ours.effect("lag(x)"), theirs.effect("a"))
    assert_allclose(ours.effect("x", by="region"), theirs.effect("x", by="region"))
    assert_allclose(ours.influence(), theirs.influence())
    assert list(ours.sensitivity().verdict) == list(theirs.sensitivity().verdict)
    given = pd.DataFrame({"x": [1.0], "lag(x)": [2.0], "a": [2.0]})
    assert_allclose(ours.predict(given), theirs.predict(given))


def test_a_further_formula_takes_lags():
    frame = firms(units=30)
    plain = frame.assign(a=looked_up(frame, frame.z), dy=frame.y - looked_up(frame, frame.y))
    ours = fit("diff(y) ~ x", frame, panel=PANEL, variance="~ log(lag(z))")
    theirs = fit("dy ~ x", plain, variance="~ log(a)")
    assert_allclose(ours.predict_interval(frame), theirs.predict_interval(plain))


@pytest.mark.parametrize(
    ("formula", "instruments", "plain"),
    [
        ("diff(y) ~ lag(x) + x", "lag(x, 1) ~ lag(z) + lag(x, 2)", ("a + x", "a ~ b + c")),
        ("diff(y) ~ lag(x) + x", "x ~ lag(x, 2)", ("a + x", "x ~ c")),
        ("diff(y) ~ diff(x) + x", "x ~ z + lag(z)", ("dx + x", "x + dx ~ z + b")),
        ("diff(y) ~ diff(x) + lag(x)", "x ~ z", ("dx + a", "dx ~ z")),
    ],
)
def test_instruments_take_lags(formula, instruments, plain, tmp_path):
    frame = firms(units=30, periods=25).sort_values(list(PANEL))
    frame["x"] += 5 * frame.z + 9 * frame.firm * np.sin(frame.year / 5)
    lags = {"a": (frame.x, 1), "b": (frame.z, 1), "c": (frame.x, 2), "last": (frame.y, 1)}
    made = frame.assign(**{name: looked_up(frame, *own) for name, own in lags.items()})
    made = made.assign(dy=made.y - made["last"], dx=made.x - made.a)
    options = {"panel": PANEL, "absorb": "region:year", "se": NeweyWest(1)}
    ours = fit(formula, frame, instruments=instruments, **options)
    theirs = fit(f"dy ~ {plain[0]}", made, instruments=plain[1], **options)
    assert_allclose(ours.table(), theirs.table())
    used = theirs.resid.index
    predicted = load(ours.save(tmp_path / "m.json")).predict(frame[frame.year > 1995])
    assert_allclose(predicted[used].dropna(), theirs.fittedvalues[predicted[used].notna()])
    with pytest.raises(NotAvailableError, match="instruments"):
        ours.specification_tests()


@pytest.mark.parametrize("term", ["lag(diff(y))", "diff(lag(y))"])
def test_anderson_and_hsiaos_estimator(term):
    frame = firms()
    last, before = (looked_up(frame, frame.y, k) for k in (1, 2))
    moments = pd.DataFrame({"y": frame.y - last, "x": last - before, "z": before}).dropna().cov()
    result = fit(f"diff(y) ~ {term}", frame, panel=PANEL, instruments="lag(y) ~ lag(y, 2)")
    assert_allclose(result.params[term], moments.z.y / moments.z.x)


def test_a_table_spells_whole_periods_without_decimals():
    frame = firms().eval("since = year - 2000.0")
    labels = table(fit("y ~ C(since, Treatment(-1))", frame)).to_frame().label
    assert labels.iloc[1] == "since: -5 (vs -1)"


def test_own_function_and_columns_keep_their_names():
    def lag(values):
        return values * 2

    frame = firms().rename(columns={"z": "lead"})
    expected = fit("y ~ I(2 * x) + lead", frame).params
    assert_allclose(fit("y ~ lag(x) + lead", frame).params, expected)
    assert fit("y ~ lead(lead)", frame, panel=PANEL).nobs == looked_up(frame, frame.x, -1).count()


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        ("y ~ lag(x)", {}, {"panel": None}, r"panel=\("),
        ("y ~ x.shift()", {}, {}, r"lag\(x\).*panel="),
        ("y ~ x", {"firm": lambda f: f.firm // 2}, {}, "repeats within one 'firm'"),
        ("y ~ x", {}, {"panel": (None, "year")}, "repeats"),
        ("y ~ x", {}, {"panel": "year"}, r"\(unit, time\)"),
        ("y ~ x", {}, {"panel": ("firm", "yaer")}, "names no column"),
        ("y ~ x", {}, {"se": NeweyWest(1, "x")}, "time= out"),
        ("y ~ x", {}, {"weights": Frequency("treated")}, "Frequency"),
        ("y ~ x", {}, {"absorb": "region:yaer"}, "'yaer' names no column"),
        ("y ~ x", {"year": lambda f: f.year.astype(str)}, {}, "is text"),
        ("y ~ x", {"year": lambda f: f.year.astype("category")}, {}, "no order"),
        ("y ~ lag(x)", {"year": lambda f: (f.year - 1990) ** 2}, {}, "evenly spaced"),
        ("y ~ lag(x, -1)", {}, {}, "whole number"),
        ("y ~ lag(x, 1.5)", {}, {}, "whole number"),
        ("y ~ lag(x, 40)", {}, {}, r"lag\(x, 40\)"),
        ("diff(y) ~ lag(xx)", {}, {}, "no column 'xx'. Did you"),
        ("y ~ diff(g)", {}, {}, "needs numbers"),
        ("y ~ lag(poly(x, 2))", {}, {}, "on the inside"),
        ("y ~ lag(log(x - 1))", {}, {}, "not a finite number"),
    ],
)
def test_bad_input_is_refused(formula, change, options, message):
    with pytest.raises(FormulaRegError, match=message):
        fit(formula, firms().assign(**change), **{"panel": PANEL} | options)


def test_streams_and_other_steps_are_refused():
    frame = firms().assign(year=lambda f: f.year * 2)
    with pytest.raises(NotAvailableError, match="panel= needs all the rows"):
        fit("y ~ lag(x)", lambda: iter([frame]), panel=PANEL)
    result = fit("y ~ lag(x)", frame, panel=PANEL)
    with pytest.raises(NotAvailableError, match=r"lag\(x\) needs all the rows"):
        result.predict(lambda: iter([frame]))
    with pytest.raises(FormulaRegError, match="steps of 2"):
        result.predict(firms())


def test_crossed_effects_match_dummies(tmp_path):
    frame = firms(units=30)
    frame["region"] = frame.region.mask(frame.firm == 4)
    result = fit("y ~ x", frame, absorb=["firm", "region:year"], se="classical")
    cells = frame.eval("cell = (region * 1e4 + year) * (year > 1995)")  # the firms hold one year
    expected = smf.ols("y ~ x + C(firm) + C(cell)", cells).fit()
    assert_allclose([result.params.x, result.bse.x], [expected.params.x, expected.bse.x])
    assert "2:1999" in result.fixed_effects["region:year"]
    new = frame.dropna().astype({"region": int})
    assert_allclose(load(result.save(tmp_path / "m.json")).predict(new), expected.fittedvalues)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("units", [1, 8])
def test_newey_west_weights_each_pair_by_its_distance_in_time(seed, units):
    frame = firms(seed, units, 40).query("not 2005 < year < 2012 and year != 2020")
    given = (
        {"se": NeweyWest(seed), "panel": PANEL} if units > 1 else {"se": NeweyWest(seed, "year")}
    )
    result = fit("y ~ x", frame, weights="z", **given)
    design, weights = np.column_stack([np.ones(len(frame)), frame.x]), frame.z.to_numpy()
    bread = np.linalg.inv(design.T * weights @ design)
    moves = bread @ design.T * weights * result.resid.to_numpy()
    kernel = (1 - np.abs(np.subtract.outer(*[frame.year.to_numpy()] * 2)) / (seed + 1)).clip(0)
    assert_allclose(result.cov_params(), moves @ kernel @ moves.T)
    assert ("Driscoll–Kraay" in str(result.summary())) == (units > 1)


def test_uneven_times_are_taken_in_their_order():
    frame = firms(units=1, periods=60).assign(year=lambda f: f.z.cumsum())
    shuffled = fit("y ~ x", frame.sample(frac=1, random_state=0), se=NeweyWest(3, "year"))
    assert_allclose(shuffled.bse, fit("y ~ x", frame, se=NeweyWest(3)).bse)


def test_driscoll_kraay_warns_of_terms_for_single_periods():
    formula = "y ~ x + treated:C(year, Treatment(1999))"
    with pytest.warns(UserWarning, match="not valid for treated.*one period alone"):
        fit(formula, firms(), absorb=list(PANEL), panel=PANEL, se=NeweyWest(1))


def test_independence_follows_time_within_units():
    frame = firms(units=60, periods=6, kept=1).sort_values(list(PANEL))
    noise = np.random.default_rng(1).normal(size=(60, 6))

    def check(errors, **options):
        mixed = frame.assign(y=errors.ravel()).sample(frac=1, random_state=0)
        return fit("y ~ x", mixed, panel=PANEL, **options).checks().loc["independence"]

    assert check(noise, absorb="firm").verdict == "ok"
    linked = check(noise.cumsum(axis=1))
    assert linked.verdict == "problem" and "cluster='firm'" in linked.remedy
    assert check(noise.cumsum(axis=1), cluster="firm").verdict == "allowed for"


@pytest.mark.parametrize("kind", [int, bool, {0: "control", 1: "treated"}])
def test_the_chosen_period_is_the_reference(kind, tmp_path):
    frame = firms(units=30)
    others = [year for year in range(1995, 2007) if year != 1999]
    dummies = " + ".join(f"I(treated * (year == {year}))" for year in others)
    expected = smf.ols(f"y ~ C(firm) + C(year) + {dummies}", frame).fit()
    frame["treated"] = frame.treated.map(kind)
    result = fit("y ~ treated:C(year, Treatment(1999))", frame, absorb=list(PANEL))
    assert_allclose(result.params, expected.params[-11:])
    for own in (result, load(result.save(tmp_path / "m.json"))):
        drawn = [line.get_xydata() for line in own.plot("event_study").axes[0].lines]
        points = np.column_stack([range(1995, 2007), np.insert(result.params, 4, 0.0)])
        assert any(line.shape == points.shape and np.allclose(line, points) for line in drawn)


def test_a_report_with_no_other_finding_opens_with_its_event_study(tmp_path):
    study = fit("y ~ treated:C(year, Treatment(1999))", firms(), absorb=list(PANEL))
    page = study.report(tmp_path / "a.html").read_text("utf-8")
    assert "This is an event study" in page and page.count("The hollow marker") == 1


def test_only_an_event_study_has_the_section(tmp_path):
    frame = firms(units=30).eval("rel = (year - 1999 - region + 1) * treated - 1")
    study = fit("y ~ C(rel, Treatment(-1))", frame, absorb=list(PANEL), cluster="firm")
    assert "Event study" in study.report(tmp_path / "a.html").read_text("utf-8")
    for formula in ("y ~ x + C(year)", "y ~ C(rel)", "y ~ x:C(year)"):
        with pytest.raises(NotAvailableError, match="time="):
            fit(formula, frame, absorb="firm").plot("event_study")
    with pytest.raises(FormulaRegError, match="reference level -1"):  # and not the last level
        fit("y ~ C(rel, Treatment(-1))", frame.query("rel != -1"))


def test_a_lagged_outcome_beside_unit_effects_gets_a_caution():
    def summary(formula, **options):
        return " ".join(str(fit(formula, firms(), panel=PANEL, **options).summary()).split())

    assert "each firm biases" in summary("log(y) ~ lag(log(y))", absorb="firm")
    assert "biases" not in summary("y ~ lag(y)") + summary("y ~ lag(x)", absorb="firm")


def test_the_command_line_fits_and_predicts(tmp_path, capsys):
    path, saved = tmp_path / "firms.csv", str(tmp_path / "m.json")
    firms().assign(g=lambda f: f.g.map({"a": "1.1", "b": "1.10", "c": "2"})).to_csv(path)
    formula = "diff(y) ~ lag(x) + C(lag(g))"
    expected = fit(formula, File(path), panel=PANEL, absorb="treated:year")
    flags = ["--panel", *PANEL, "--absorb", "treated:year", "--json", "--save", saved]
    assert len(expected.params) == 3  # 1.1 and 1.10 stay apart
    assert main(["fit", formula, str(path), *flags]) == 0
    assert json.loads(capsys.readouterr().out)["params"] == pytest.approx(dict(expected.params))
    assert main(["predict", saved, str(path), "--kind", "none"]) == 0
    written = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert_allclose(written.estimate, expected.predict(path))
