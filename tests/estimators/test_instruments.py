"""Two-stage least squares, against the formulas written out."""

import json

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from conftest import REFERENCE, reference_cases
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from formulareg import FormulaRegError, Frequency, NeweyWest, NotAvailableError, fit, pool
from formulareg.cli import main

CASES = reference_cases(
    "models/cases.json", lambda cases: [c for c in cases if c["kind"] == "instruments"]
)


def market(rows=240, strength=1.5, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(rows, 5)), columns=list("zqwuv"))
    data["g"], data["firm"] = random.choice(list("abc"), rows), np.arange(rows) % 20
    data["year"], data["n"] = random.integers(6, size=rows), random.integers(1, 4, rows)
    data["x"] = strength * (data.z + data.q / 2) + data.w + data.v + data.firm / 10
    return data.assign(y=data.x / 2 + data.w + 0.8 * data.v + 0.6 * data.u * (1 + data.z**2 / 3))


DATA, WEAK, BY = market(), market(strength=0.25), "x ~ z + q"


class Dense:
    def __init__(self, data, terms="x + w + g", instruments="z + q + w + g", weights=None):
        roots = np.sqrt(data[weights].to_numpy() if weights else np.ones(len(data)))[:, None]
        x = patsy.dmatrix(terms, data, return_type="dataframe")
        self.names, self.x, self.y = (
            x.columns,
            x.to_numpy() * roots,
            data.y.to_numpy() * roots[:, 0],
        )
        self.z = np.asarray(patsy.dmatrix(instruments, data)) * roots
        self.fitted = self.z @ np.linalg.lstsq(self.z, self.x, rcond=None)[0]
        self.bread = np.linalg.inv(self.fitted.T @ self.fitted)
        self.params = pd.Series(self.bread @ self.fitted.T @ self.y, self.names)
        self.resid = self.y - self.x @ self.params.to_numpy()

    def errors(self, se, clusters):
        rows, count = self.x.shape
        scores, hat = self.fitted * self.resid[:, None], self.fitted @ self.bread @ self.fitted.T
        meat = self.fitted.T @ self.fitted * (self.resid @ self.resid) / (rows - count)
        if se == "HC1":
            meat = scores.T @ scores * rows / (rows - count)
        elif se == "HC3":
            meat = (scores.T / (1 - hat.diagonal()) ** 2) @ scores
        elif se in ("CR1", "CR3"):
            members, sums = [np.flatnonzero(clusters == own) for own in np.unique(clusters)], []
            for own in members:
                slack = np.eye(len(own)) - hat[np.ix_(own, own)] * (se == "CR3")
                sums.append(self.fitted[own].T @ np.linalg.solve(slack, self.resid[own]))
            share = (len(members) - 1) / len(members)
            meat = (
                np.transpose(sums)
                @ sums
                * (share if se == "CR3" else (rows - 1) / (rows - count) / share)
            )
        elif isinstance(se, NeweyWest):
            gaps = np.abs(np.subtract.outer(range(rows), range(rows)))
            meat = scores.T @ (1 - gaps / (se.lags + 1)).clip(0) @ scores
        return pd.Series(np.sqrt(np.diag(self.bread @ meat @ self.bread)), self.names)


@pytest.mark.parametrize("case", CASES)
def test_reference_instruments(case):
    data = pd.read_csv(REFERENCE / "models" / case["data"])
    result = fit(case["formula"], data, **case["options"])
    for member, expected in case["expect"].items():
        assert_allclose(getattr(result, member)[list(expected)], list(expected.values()), rtol=1e-7)


@pytest.mark.parametrize("weights", [None, "n"])
@pytest.mark.parametrize("se", ["classical", "HC1", "HC3", "CR1", "CR3", NeweyWest(3)], ids=str)
def test_estimates_and_errors_in_memory_and_in_chunks(se, weights):
    options = {"se": se, "weights": weights, "cluster": "firm" if "CR" in str(se) else None}
    dense = Dense(DATA, "x * g + w", "(z + q) * g + w", weights)
    sources = [DATA, lambda: (DATA[start : start + 70] for start in range(0, 240, 70))]
    results = [
        fit("y ~ x * g + w", source, instruments="x ~ (z + q) * g", **options)
        for source in sources[: 1 if isinstance(se, NeweyWest) else 2]
    ]
    for result in results:
        assert_allclose(result.params[dense.names], dense.params, rtol=1e-9)
        assert_allclose(result.bse[dense.names], dense.errors(se, DATA.firm), rtol=1e-8)
        assert_allclose(result.instrument_tests(), results[0].instrument_tests(), rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"cluster": "firm", "se": "CR3"}, {"weights": "n"}])
@pytest.mark.parametrize("data", [DATA, WEAK], ids=["strong", "weak"])
def test_absorbed_effects_equal_dummies(data, options):
    absorbed = fit("y ~ x + w", data, instruments=BY, absorb=["year", "g"], **options)
    written = fit("y ~ x + w + C(year) + g", data, instruments=BY, **options)
    columns = ["estimate", "se", "lower", "upper", "p"]
    assert_allclose(absorbed.table()[columns], written.table().loc[["x", "w"], columns], 1e-5)
    assert_allclose(absorbed.predict(data), written.predict(data))
    assert_allclose(absorbed.first_stage, written.first_stage, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "instruments", "terms", "excluded"),
    [
        ("y ~ .", "x ~ z", "q + w + x", "z + q + w"),
        ("y ~ .", "x ~ np.exp(z) + Q('q')", "w + x", "np.exp(z) + q + w"),
        ("y ~ . - z", "x ~ z", "q + w + x", "z + q + w"),
        ("y ~ . + w", "x ~ z * w", "q + x + w", "z * w + q"),
    ],
)
def test_the_dot_leaves_out_the_instruments(formula, instruments, terms, excluded):
    data = DATA[["y", "z", "q", "w", "x"]]
    fit(formula, data)  # the same text means other columns without instruments
    result = fit(formula, data, instruments=instruments)
    pd.testing.assert_series_equal(
        result.params, Dense(data, terms, excluded).params, check_names=False
    )


def test_the_dot_keeps_a_predictor_whose_lag_is_its_instrument():
    data = DATA[["y", "w", "x"]].assign(time=DATA.index)
    result = fit("y ~ .", data, instruments="x ~ lag(x)", panel=(None, "time"))
    dense = Dense(data.assign(before=data.x.shift()).dropna(), "w + x", "w + before")
    assert_allclose(result.params, dense.params)


def test_counted_rows_and_missing_instruments():
    data = DATA.assign(q=DATA.q.mask(DATA.index < 7))
    counted = fit("y ~ x + w", data, instruments=BY, weights=Frequency("n"), se="HC1")
    written = fit(
        "y ~ x + w", data.loc[data.index.repeat(data.n)].dropna(), instruments=BY, se="HC1"
    )
    assert counted.dropped.columns == {"q": 7}
    assert_allclose(counted.table(), written.table(), rtol=1e-8)
    assert_allclose(counted.predict(data[["x", "w"]]), written.predict(data))


def test_sargans_test_keeps_its_level_under_absorbed_pairs():
    random, found = np.random.default_rng(0), []
    for _ in range(300):
        data = pd.DataFrame(random.normal(size=(200, 4)), columns=list("zqvu"))
        data = data.assign(pair=data.index // 2, x=data.z + data.q + data.v, y=data.v + data.u)
        tests = fit("y ~ x", data, instruments=BY, absorb="pair").instrument_tests()
        found.append(tests.statistic["over-identification"])
    data["resid"] = Dense(data, "x + C(pair)", "z + q + C(pair)").resid
    assert_allclose(found[-1], (200 - 99) * smf.ols("resid ~ z + q + C(pair)", data).fit().rsquared)
    p = stats.chi2.sf([found, np.multiply(found, 2)], 1)  # as it is, and counting every row
    assert np.mean(p[0] < 0.05) < 0.08 and np.mean(p[1] < 0.05) > 0.12


def test_the_tests_of_the_instruments():
    first = smf.ols("x ~ z + q + w + g", DATA)
    data = DATA.assign(left=first.fit().resid, resid=Dense(DATA).resid)
    for se, cov in [(None, "nonrobust"), ("HC1", "HC1")]:
        result = fit("y ~ x + w + g", DATA, instruments=BY, se=se)
        tests, stage = result.instrument_tests(), first.fit(cov_type=cov, use_t=True)
        assert_allclose(tests.statistic["strength: x"], stage.f_test("z = 0, q = 0").fvalue)
        assert_allclose(result.first_stage.loc["x", "q"][:2], [stage.params.q, stage.bse.q])
        control = smf.ols("y ~ x + w + g + left", data).fit(cov_type=cov, use_t=True)
        assert_allclose(tests.p["endogeneity"], control.pvalues.left, rtol=1e-6)
    sargan = len(data) * smf.ols("resid ~ z + q + w + g", data).fit().rsquared
    found = fit("y ~ x + w + g", DATA, instruments=BY).instrument_tests().loc["over-identification"]
    assert_allclose(found[["statistic", "p"]], [sargan, stats.chi2.sf(sargan, 1)])
    dense = Dense(DATA)
    weight = np.linalg.inv((dense.z.T * dense.resid**2) @ dense.z)
    slopes, moments = dense.z.T @ dense.x, dense.z.T @ dense.y
    left = moments - slopes @ np.linalg.solve(
        slopes.T @ weight @ slopes, slopes.T @ weight @ moments
    )
    found = fit("y ~ x + w + g", DATA, instruments=BY, se="HC0").instrument_tests()
    assert_allclose(found.statistic["over-identification"], left @ weight @ left)  # Hansen's J


def test_conditional_strength_sees_two_columns_that_share_one_first_stage():
    data = DATA.eval("twin = x + u")
    result = fit("y ~ x + twin + w", data, instruments="x + twin ~ z + q")
    left = Dense(data.assign(y=data.x), "twin + w", "z + q + w").resid
    expected = (
        2 * smf.ols("left ~ z + q + w", data.assign(left=left)).fit().f_test("z = 0, q = 0").fvalue
    )
    assert_allclose(result.instrument_tests().statistic["strength: x"], expected)
    assert expected < 5 and (result.first_stage.p < 1e-9).all()
    assert result.pvalues.isna().all() and result.conf_int().isna().all(axis=None)
    assert "no p-values or intervals" in " ".join(str(result.summary()).split())
    assert result.checks().verdict["instrument strength"] == "problem"


@pytest.mark.parametrize("options", [{}, {"se": "HC1"}, {"cluster": "firm"}], ids=str)
def test_weak_instruments_get_anderson_and_rubins_test(options):
    result = fit("y ~ x + w + g", WEAK, instruments=BY, **options)

    def p_at(value):
        return fit(f"I(y - {value} * x) ~ z + q + w + g", WEAK, **options).test("z = 0, q = 0").p

    assert_allclose([result.pvalues.x, result.test("x = 0.7").p], [p_at(0), p_at(0.7)], rtol=1e-6)
    assert_allclose([*map(p_at, result.conf_int(0.1).loc["x"])], 0.1, rtol=1e-5)
    for same in (result.effect("x"), result.estimate("x")):
        assert_allclose(
            same.iloc[0, :5], result.table().loc["x"].drop(["t", "std_estimate", "df"]), 1e-6
        )
    for limit in result.conf_int().loc["w"]:
        assert_allclose(result.test(f"w = {limit}").p, 0.05, rtol=2e-3)
    assert np.isnan(result.anova().p["g"])


def test_an_exogenous_coefficient_gets_the_least_of_the_joint_statistic():
    def statistic(slope):
        reduced = smf.ols(f"I(y - {slope} * x - 0.9 * w) ~ z + w", WEAK).fit()
        return 2 * reduced.f_test("z = 0, w = 0").fvalue

    least = optimize.minimize_scalar(statistic, bounds=(-2, 3), method="bounded").fun
    found = fit("y ~ x + w", WEAK, instruments="x ~ z").test("w = 0.9")
    assert_allclose(found.p, stats.f.sf(least, 1, 237), rtol=2e-3)


def test_sets_with_no_ends_or_no_values_are_said(tmp_path):
    idle = fit("y ~ x + w", market(strength=0), instruments="x ~ z")
    assert idle.conf_int().loc["x"].tolist() == [-np.inf, np.inf]
    page = idle.report(tmp_path / "r.html").read_text("utf-8")
    assert "cannot bound the effect" in page and " inf " not in page
    invalid = fit("y ~ x + w", WEAK.eval("y = y + 2 * q - z"), instruments=BY)
    assert invalid.conf_int().isna().all(axis=None) and invalid.pvalues.isna().all()
    assert "It rejects every value" in " ".join(str(invalid.summary()).split())
    assert invalid.checks().verdict["over-identification"] == "problem"


@pytest.mark.parametrize(
    ("terms", "instruments", "every"),
    [
        ("I(x / n) + I(n**2)", "I(x / n) ~ I(z / n) + q", "I(z / n) + q + I(n**2)"),
        ("I(x + w) + w", "I(x + w) ~ z + q", "z + q + w"),
        ("x * w", "x + x:w ~ z * w", "z * w"),
        ("x * w", "x:w ~ z:w", "x + w + z:w"),
    ],
)
def test_a_term_on_the_left_covers_those_with_all_its_variables(terms, instruments, every):
    found, dense = fit(f"y ~ {terms}", DATA, instruments=instruments), Dense(DATA, terms, every)
    assert_allclose(found.params[dense.names], dense.params, rtol=1e-9)


def test_the_outcome_and_an_instrument_can_share_a_divisor():
    found = fit("I(y / n) ~ x", DATA, instruments="x ~ I(z / n)")
    assert_allclose(found.params, Dense(DATA.eval("y = y / n"), "x", "I(z / n)").params)


@pytest.mark.filterwarnings("ignore:Two-way clustering")
@pytest.mark.parametrize("seed", range(6))
def test_two_way_errors_under_absorbed_effects(seed):
    data, options = market(seed=seed), {"absorb": "year", "cluster": ["firm", "year"], "se": "CR1"}
    result = fit("y ~ x + w", data, instruments=BY, **options)
    first = fit("x ~ w + z + q", data, **options)
    assert_allclose(result.first_stage.se, first.bse[["z", "q"]], rtol=1e-6)


@pytest.mark.parametrize("adjust", ["tukey", "dunnett"])
def test_withheld_tests_leave_contrasts_their_estimates(adjust):
    result = fit("y ~ x * w + g", WEAK, instruments="x ~ z * w")
    found = result.contrasts("g", reference="a", adjust=adjust)
    assert_allclose(found.estimate, Dense(WEAK, "x * w + g", "z * w + g").params.filter(like="g["))
    assert found[["lower", "upper", "p"]].isna().all(axis=None)


def test_a_judge_with_one_case_is_given_as_a_cause():
    data = DATA.assign(judge=DATA.g.mask(DATA.index == 0, "d"))
    result = fit("y ~ x", data, instruments="x ~ judge + z", cluster="firm")
    assert result.pvalues.isna().all()
    assert "Merge rare levels" in " ".join(str(result.summary()).split())


def test_plots_do_not_pass_off_endless_intervals_as_precise():
    result = fit("y ~ x + C(year)", market(strength=0), instruments="x ~ z")
    assert np.isinf(result.conf_int()).all(axis=None)
    texts = [own.get_text() for own in result.plot("coefficients").axes[0].texts]
    assert texts == ["no valid interval"] * 6
    legend = result.plot("event_study", time="year").axes[0].get_legend()
    assert "no valid interval" in legend.get_texts()[0].get_text()


def test_json_says_whose_p_values_they_are(tmp_path, capsys):
    WEAK.to_csv(path := tmp_path / "weak.csv", index=False)
    main(["fit", "y ~ x + w", str(path), "--instruments", BY, "--json"])
    assert "Anderson and Rubin's" in json.loads(capsys.readouterr().out)["cautions"][0]


@given(st.floats(-8, 8), st.floats(0, 7), st.integers(0, 99))
def test_units_and_origins_do_not_matter(power, origin, seed):
    data, unit = market(60, 0.6, seed), 10.0**power
    moved = data.assign(x=(data.x + 10**origin) * unit, z=data.z / unit, w=data.w + 10**origin)
    found, expected = (fit("y ~ x + w", d, instruments=BY, se="HC1").table() for d in (moved, data))
    assert_allclose(found.loc["x"][:4] * unit, expected.loc["x"][:4], rtol=1e-4)
    assert_allclose(found.p[1:], expected.p[1:], rtol=1e-3)


def test_subgroups_sensitivity_and_pooling():
    data = market(600, 3)
    result = fit("y ~ x + w", data, instruments="x ~ z")
    crossed = fit("y ~ x * g + w", data, instruments="x ~ z * g")
    assert_allclose(
        result.subgroups("x", "g")[["estimate", "se"]], crossed.effect("x", by="g").iloc[:, :2]
    )
    row = result.sensitivity().loc["x"]
    again = fit("y ~ x + w", data.drop(row.left_out), instruments="x ~ z")
    assert_allclose(
        row[["left_out_estimate", "left_out_p"]].tolist(), [again.params.x, again.pvalues.x]
    )
    copies = (data.assign(w=data.w + step * data.q) for step in (0, 0.01, 0.02))
    pooled = pool(fit("y ~ x + w", own, instruments="x ~ z") for own in copies)
    assert_allclose(pooled.conf_int(), result.conf_int(), rtol=0.05)
    weak = [fit("y ~ x + w", market(99, 0.2, seed), instruments="x ~ z") for seed in range(3)]
    assert pool(weak).pvalues.isna().all()
    for member in ("llf", "loo_mse"):
        with pytest.raises(NotAvailableError):
            getattr(result, member)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x * g", {"instruments": "x ~ z"}, r"too few instruments: 1 usable.*give z:g"),
        ("y ~ x + z", {"instruments": "x ~ z"}, "too few instruments: 0"),
        ("y ~ x + w", {"instruments": "x ~ I(2 * w)"}, r"I\(2 \* w\) adds nothing"),
        ("y ~ x", {"instruments": "x ~ firm", "absorb": "firm"}, "firm adds nothing"),
        ("y ~ x", {"instruments": "w ~ z"}, "'w' on its left, which is not a predictor"),
        ("y ~ x + w", {"instruments": "x, w ~ z + q"}, r"Join several with \+"),
        ("y ~ x + offset(w)", {"instruments": "x + w ~ z + q"}, "'w' on its left"),
        ("y ~ x", {"instruments": "x ~ z + offset(w)"}, "instruments= has an offset"),
        ("y ~ 0 + g", {"instruments": "g ~ z + q + w"}, "Keep the intercept"),
        ("y ~ x", {"instruments": "x ~ z + I(y * q)"}, "made from 'y'"),
        ("y ~ x", {"instruments": "x ~ I(x**2)"}, "made from 'x'"),
        ("y ~ x", {"instruments": "x ~ zz"}, "in instruments=.*no column 'zz'"),
        ("y ~ x", {"instruments": "~ z"}, "needs the endogenous variables"),
        ("y ~ x", {"instruments": ["z"]}, "needs the endogenous variables"),
        ("y ~ x", {"instruments": BY, "family": "student"}, "this family="),
        ("y ~ x", {"instruments": BY, "ridge": 1.0}, "this ridge="),
        ("y ~ x + (1 | firm)", {"instruments": BY}, "random effects"),
        ("Surv(n, z > 0) ~ x", {"instruments": BY}, "this family="),
    ],
)
def test_what_is_refused(formula, options, message):
    with pytest.raises(FormulaRegError, match=message):
        fit(formula, DATA, **options)
