"""The named tests, against statsmodels and by their level on synthetic data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import synthetic
from numpy.testing import assert_allclose
from statsmodels.stats import diagnostic

from formulareg import FormulaRegError, Frequency, NotAvailableError, Sampling, fit


@pytest.mark.parametrize("seed", range(4))
def test_they_match_statsmodels(seed):
    frame, lags = synthetic(90, seed), seed + 1
    found = fit("y ~ x + z + w", frame).specification_tests(lags)
    theirs = smf.ols("y ~ x + z + w", frame).fit()
    reset = diagnostic.linear_reset(theirs, 3, use_f=True)
    expected = [
        diagnostic.het_breuschpagan(theirs.resid, theirs.model.exog)[:2],
        diagnostic.het_white(theirs.resid, theirs.model.exog)[:2],
        diagnostic.acorr_breusch_godfrey(theirs, lags)[:2],
        (reset.fvalue, reset.pvalue),
    ]
    assert_allclose(found[["statistic", "p"]], expected, rtol=1e-6)
    assert list(found.df) == [3, 9, lags, 2]


def test_weights_and_missing_rows():
    frame = synthetic(90, 0).assign(z=lambda f: f.z.mask(f.index < 7))
    found, frame = fit("y ~ x + z", frame, weights="w").specification_tests(), frame.dropna()
    theirs = smf.wls("y ~ x + z", frame, weights=frame.w).fit()
    whitened = sm.OLS(theirs.model.wendog, theirs.model.wexog).fit()
    wider = smf.wls(
        "y ~ x + z + I(f**2) + I(f**3)", frame.assign(f=theirs.predict()), weights=frame.w
    ).fit()
    lagged = np.column_stack([whitened.model.exog, np.append(0, whitened.resid[:-1])])
    expected = [
        diagnostic.het_breuschpagan(whitened.resid, theirs.model.exog)[0],
        diagnostic.het_white(whitened.resid, theirs.model.exog)[0],
        len(frame) * (1 - sm.OLS(whitened.resid, lagged).fit().ssr / whitened.ssr),
        wider.compare_f_test(theirs)[0],
    ]
    assert_allclose(found.statistic, expected)


def test_time_and_counts_are_followed():
    frame = synthetic(90, 0).assign(t=range(90), n=lambda f: 1 + f.index % 3)
    shuffled = fit("y ~ x + g", frame.sample(frac=1, random_state=0), panel=(None, "t"))
    expected = fit("y ~ x + g", frame).specification_tests(2)
    pd.testing.assert_frame_equal(shuffled.specification_tests(2), expected)
    assert expected.df["White"] == 6  # a dummy's square is itself, and two dummies never meet
    counted = fit("y ~ x", frame, weights=Frequency("n")).specification_tests()
    repeated = fit("y ~ x", frame.loc[frame.index.repeat(frame.n)]).specification_tests()
    assert_allclose(counted.p.drop("Breusch-Godfrey"), repeated.p.drop("Breusch-Godfrey"))
    assert "Frequency" in counted.note["Breusch-Godfrey"]


@pytest.mark.parametrize("options", [{"absorb": "unit"}, {"cluster": "unit"}], ids=str)
def test_they_keep_their_level_and_have_power_on_short_panels(options):
    def p_values(seed, spread=0.0, curve=0.0):
        random = np.random.default_rng(seed)
        unit = np.arange(200).repeat(2 + 3 * (np.arange(200) % 2))
        x = unit % 2 + random.normal(size=200)[unit] + 0.7 * random.normal(size=len(unit))
        noise = random.normal(size=len(unit)) * np.exp(spread * x)
        y = x + curve * x**2 + 2 * random.normal(size=200)[unit] + noise
        return fit("y ~ x", {"y": y, "x": x, "unit": unit}, **options).specification_tests().p

    found = pd.DataFrame(map(p_values, range(100))).drop(columns="Breusch-Godfrey")
    assert found.notna().all(axis=None) and (found < 0.05).mean().max() <= 0.11
    assert p_values(0, spread=0.5)[["Breusch-Pagan", "White"]].max() < 0.05
    assert p_values(0, curve=0.3)["RESET"] < 0.05


def test_what_is_not_valid_is_refused():
    frame = synthetic(90, 0)
    absorbed = fit("y ~ x", frame, absorb="firm").specification_tests().loc["Breusch-Godfrey"]
    assert np.isnan(absorbed.p) and "fixed effects" in absorbed.note
    assert fit("y ~ g", frame).specification_tests().note["RESET"]
    for options in ({"ridge": 1.0}, {"loss": "absolute"}, {"weights": Sampling("w")}):
        with pytest.raises(NotAvailableError, match="specification_tests"):
            fit("y ~ x", frame, **options).specification_tests()
    with pytest.raises(FormulaRegError, match="lags=0 cannot be used. Give an integer"):
        fit("y ~ x", frame).specification_tests(0)
