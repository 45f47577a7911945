import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import noise, synthetic
from scipy import stats
from statsmodels.stats import diagnostic, stattools

from formulareg import FormulaRegWarning, NeweyWest, NotAvailableError, fit, load

CALIBRATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "check_rates.py"))
NAMES = ["linearity", "constant variance", "normality", "independence", "outliers"]
NAMES += ["collinearity", "censoring"]
FLAGGED = ("caution", "problem")


def verdicts(formula, data, **options):
    return fit(formula, data, **options).checks().verdict


@pytest.mark.parametrize("name", CALIBRATION["SOUND"])
def test_sound_models_are_rarely_flagged(name):
    sizes = [(50, 40), (500, 20), (30_000, 1)]
    flags = pd.concat([CALIBRATION["flags"](CALIBRATION["SOUND"][name], *size) for size in sizes])
    assert flags.any(axis=1).mean() <= 0.1


@pytest.mark.parametrize("name", CALIBRATION["FAULTS"])
def test_planted_faults_are_found(name):
    check, model = CALIBRATION["FAULTS"][name]
    flags = pd.concat([CALIBRATION["flags"](model, *size) for size in [(500, 10), (30_000, 1)]])
    assert flags[check].all()


@pytest.mark.parametrize("weighted", [False, True])
def test_statistics_against_statsmodels(weighted):
    frame = noise(90).assign(w=lambda d: np.exp(d.u) if weighted else 1.0)
    frame["y"] = frame.x + 0.3 * frame.x**2 + frame.e / np.sqrt(frame.w)
    ours = fit("y ~ x", frame, weights="w" if weighted else None).checks()
    theirs = smf.wls("y ~ x", frame, weights=frame.w).fit()
    whitened = sm.OLS(theirs.model.wendog, theirs.model.wexog).fit()
    standard = whitened.get_influence().resid_studentized_internal

    cubic = smf.wls("y ~ x + I(x**2) + I(x**3)", frame, weights=frame.w).fit()
    assert ours.statistic.linearity == pytest.approx(1 - cubic.ssr / theirs.ssr)
    assert ours.p.linearity >= cubic.compare_f_test(theirs)[1] * (1 - 1e-9)
    assert ours.statistic.independence == pytest.approx(stattools.durbin_watson(theirs.wresid))
    shape = np.hypot(stats.skew(standard), stats.kurtosis(standard) / 2)
    assert ours.statistic.normality == pytest.approx(shape)
    test = whitened.outlier_test()
    assert ours.statistic.outliers == pytest.approx(np.abs(test[:, 0]).max())
    assert ours.p.outliers == pytest.approx(test[:, 2].min())
    if not weighted:
        thirds = pd.qcut(frame.x, 3, labels=False).to_numpy()
        groups = [standard[thirds == k] for k in range(3)]
        sizes = [np.abs(group).mean() for group in groups]
        # Glejser's regressions, with Im's correction and the four farthest rows drawn in.
        corrected = np.abs(standard) - np.sign(standard).mean() * standard
        x = frame.x.clip(*np.sort(frame.x)[[4, -5]])
        trend, bend = (stats.linregress(v, corrected).pvalue for v in (x, abs(x - x.mean())))
        assert ours.p["constant variance"] == pytest.approx(min(trend / 0.8, bend / 0.2, 1))
        assert ours.statistic["constant variance"] == pytest.approx(max(sizes) / min(sizes))


def test_linearity_is_reset_where_the_sandwich_agrees():
    ratios = []
    for seed in range(10):
        frame = noise(100, seed).eval("y = x + e")
        reset = diagnostic.linear_reset(smf.ols("y ~ x", frame).fit(), use_f=True)
        ratios.append(fit("y ~ x", frame).checks().p.linearity / reset.pvalue)
    assert min(ratios) == pytest.approx(1)


def test_independence_p_values_are_uniform_with_a_dummy_for_every_pair():
    p = []
    for seed in range(300):
        frame = noise(120, seed).assign(pair=np.arange(120) // 2).eval("y = x + e")
        p.append(fit("y ~ x", frame, absorb="pair").checks().p.independence)
    assert stats.kstest(p, "uniform").pvalue > 0.05


def test_many_small_levels_do_not_look_like_uneven_scatter():
    for seed in range(5):
        frame = noise(4200, seed).assign(k=np.arange(4200) % 700).eval("y = x + e")
        assert verdicts("y ~ x + C(k)", frame)["constant variance"] not in FLAGGED


def test_slight_departures_in_many_rows_are_called_slight():
    frame = noise(200_000)
    errors = (frame.e + 0.05 * frame.e.shift().fillna(0) + 0.03 * frame.e**2) * np.exp(frame.x / 30)
    table = fit("y ~ x", frame.assign(y=frame.x + 0.02 * frame.x**2 + errors)).checks()
    assert (table.p[:4] < 1e-6).all() and (table.verdict[:4] == "slight").all()


def test_a_curve_in_a_weak_predictor_is_named_and_the_remedy_works():
    frame = noise().assign(**{f"v{i}": noise(seed=i).x for i in range(1, 6)})
    frame, others = frame.eval("y = 9 * x + z**2 + e"), "y ~ v1 + v2 + v3 + v4 + v5 + x + "
    row = fit(others + "z", frame).checks().loc["linearity"]
    assert row.verdict == "problem" and "along z" in row.finding and "bs(z, df=5)" in row.remedy
    assert not verdicts(others + "bs(z, df=5)", frame).isin(FLAGGED).any()
    for options in ({"absorb": "unit"}, {"loss": "absolute"}, {"ridge": 5.0}):
        assert verdicts(others + "z", frame, **options).linearity == "problem"


def test_remedies_that_the_fit_has_are_recognised():
    frame = noise().eval("w = exp(-x)").eval("y = x + e / sqrt(w)")
    assert verdicts("y ~ x", frame)["constant variance"] == "problem"
    assert verdicts("y ~ x", frame).linearity == "ok"
    assert not verdicts("y ~ x", frame, weights="w").isin(FLAGGED).any()
    row = fit("y ~ x", frame, se="HC3").checks().loc["constant variance"]
    assert row.verdict == "allowed for" and "robust" in row.finding

    frame = noise().assign(y=lambda d: d.x + d.e + d.u.to_numpy()[d.unit], other=np.arange(400) % 9)
    assert verdicts("y ~ x", frame).independence == "problem"
    assert verdicts("y ~ x", frame, cluster="other").independence == "problem"
    row = fit("y ~ x", frame, cluster="unit").checks().loc["independence"]
    assert row.verdict == "allowed for" and "clustered" in row.finding

    frame = noise().assign(y=lambda d: d.x + d.e.ewm(alpha=0.2).mean(), t=np.arange(400))
    shuffled = frame.sample(frac=1, random_state=0)
    assert verdicts("y ~ x", shuffled).independence == "ok"
    assert verdicts("y ~ x", shuffled, se=NeweyWest(1, time="t")).independence == "caution"
    assert "Newey" in fit("y ~ x", frame, se=NeweyWest(15)).checks().finding.independence


def test_outliers_are_named_and_cannot_hide_each_other():
    frame = noise(60).eval("y = x + e").rename(index="p{}".format)
    frame.loc[["p3", "p20", "p31", "p44", "p50"], "y"] += 30
    assert (smf.ols("y ~ x", frame).fit().outlier_test()["bonf(p)"] > 0.005).all()
    row = fit("y ~ x", frame).checks().loc["outliers"]
    assert row.verdict in FLAGGED and row.finding.startswith("5 rows (p")
    robust = verdicts("y ~ x", frame, loss="absolute")
    assert (robust[["outliers", "normality"]] == "not checked").all()


@pytest.mark.parametrize(
    "terms",
    ["x + I(x**2) + I(x**3) + z", "x * z * g", "bs(x, df=6) + z", "0 + g + x + z", "x * g + z * g"],
)
def test_structural_collinearity_is_harmless(terms):
    frame = synthetic(400).eval("x = x + 100").eval("z = z + 50")
    assert verdicts("y ~ " + terms, frame).collinearity == "ok"


def test_collinearity_between_variables(df):
    df["near"] = df.x + 0.5 * df.z
    table = fit("y ~ x + near + w", df).checks()
    inflation = 1 / (1 - smf.ols("x ~ near + w", df).fit().rsquared)
    other = 1 / (1 - smf.ols("near ~ x + w", df).fit().rsquared)
    assert table.statistic.collinearity == pytest.approx(max(inflation, other))
    assert verdicts("y ~ x * g + I(x**2) + near", df).collinearity == "problem"
    assert verdicts("y ~ x + near", df, ridge=1e-6).collinearity == "problem"
    assert verdicts("y ~ x + near", df, ridge=100.0).collinearity == "allowed for"
    assert verdicts("y ~ x + w", df).collinearity == "ok"
    assert verdicts("y ~ x", df).collinearity == "not checked"
    with pytest.warns(FormulaRegWarning):
        assert verdicts("y ~ x + z + near", df).collinearity == "problem"
    with pytest.warns(FormulaRegWarning):
        assert verdicts("y ~ cr(x, df=4) + z", df).collinearity == "ok"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ridge": 3.0},
        {"ridge": 1e4, "absorb": "firm"},
        {"loss": "absolute", "weights": "w"},
        {"loss": "absolute", "ridge": 1.0},
        {"absorb": ["firm", "year"], "cluster": ["firm", "year"]},
    ],
    ids=str,
)
@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ 0 + x", "y ~ g", "y ~ 1"])
def test_every_kind_of_fit_gets_a_whole_table(df, formula, options):
    df.loc[4, "x"] = np.nan
    table = fit(formula, df, **options).checks()
    assert table.index.tolist() == NAMES
    assert table.columns.tolist() == ["statistic", "measure", "p", "verdict", "finding", "remedy"]
    assert (table.statistic.isna() == (table.verdict == "not checked")).all()
    assert table.finding.str.endswith(".").all() and not table.finding.str.contains("nan").any()
    assert (table.remedy[table.verdict.isin(FLAGGED)] != "").all()
    assert table.p.dropna().between(0, 1).all() and table.p.notna().independence


def test_units_and_offsets_do_not_matter(df):
    moved = df.assign(x=df.x * 1e-150, z=df.z * 1e3 + 1e9, y=df.y * 1e20)
    before, after = (fit("y ~ x + z + g", frame).checks() for frame in (df, moved))
    pd.testing.assert_frame_equal(before, after, rtol=1e-5)


def test_fits_with_nothing_to_check(df):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(10, 30))).add_prefix("x")
    for result, reason in [
        (fit("y ~ x", df.assign(y=2 * df.x)), "exactly"),
        (fit("y ~ x", df.assign(y=3.0)), "exactly"),
        (fit("y ~ x", df[:4]), "more rows"),
        (fit("x0 ~ .", wide, ridge=1.0), "more rows"),
    ]:
        table = result.checks()
        assert (table.verdict.drop("collinearity") == "not checked").all()
        assert table.verdict.collinearity != "ok"
        assert table.finding[:5].str.contains(reason).all()


def test_a_stream_is_checked_on_its_sample():
    frame = noise(20_000).eval("y = x + z**2 + e")

    def chunks():
        return (frame[start : start + 5000] for start in range(0, 20_000, 5000))

    table, whole = fit("y ~ x + z", chunks).checks(), fit("y ~ x + z", frame).checks()
    assert table.statistic.linearity == pytest.approx(whole.statistic.linearity, abs=0.03)
    assert "sample of 5,000 of the 20,000 rows" in table.finding.linearity
    assert table.verdict.independence == "not checked"
    assert not verdicts("y ~ x + poly(z, 2)", chunks).isin(FLAGGED).any()


def test_a_saved_model_has_no_rows_to_check(df, tmp_path):
    saved = load(fit("y ~ x", df).save(tmp_path / "model.json"))
    for member in (saved.checks, saved.sensitivity, saved.to_statsmodels):
        with pytest.raises(NotAvailableError, match=member.__name__):
            member()


def test_diagnostics_import_nothing_slow():
    code = (
        "import sys, formulareg as f; r = f.fit('y ~ age', f.datasets.remission()); r.checks(); "
        "r.sensitivity(); assert not {'statsmodels', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
