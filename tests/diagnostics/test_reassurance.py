"""No verdict reassures on data that plainly break its assumption. The data is synthetic."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import signal

from formulareg import Frequency, NeweyWest, Repeated, Sampling, fit

UNITS, WEEKS, PANEL = 80, 6, ("unit", "week")
FAULTS = {
    "curve": ["linearity"],
    "fan": ["constant variance", "spread"],
    "skew": ["normality", "distribution"],
    "series": ["independence"],
    "wild row": ["outliers"],
    "twin": ["collinearity"],
    "ceiling": ["censoring"],
}
# The response, any further terms, and the options.
FITS = {
    "least squares": ("y", "", {}),
    "weights": ("y", "", {"weights": "copies"}),
    "counted rows": ("y", "", {"weights": Frequency("copies")}),
    "sampled rows": ("y", "", {"weights": Sampling("copies")}),
    "robust": ("y", "", {"se": "HC3"}),
    "other clusters": ("y", "", {"cluster": "other"}),
    "absorbed": ("y", "", {"absorb": "other"}),
    "two absorbed": ("y", "", {"absorb": ["other", "week"]}),
    "panel": ("y", "", {"panel": PANEL}),
    "ridge": ("y", "", {"ridge": 1e-3}),
    "lasso": ("y", "", {"lasso": 1.0}),
    "median": ("y", "", {"loss": "absolute"}),
    "quantile": ("y", "", {"quantile": 0.75}),
    "instruments": ("y", "+ dose", {"instruments": "dose ~ offer"}),
    "stream": ("y", "", {"stream": True}),
    "student": ("y", "", {"family": "student"}),
    "variance": ("y", "", {"variance": "~ offer"}),
    "limit": ("censored(y, left=-1)", "", {}),
    "gamma": ("exp(y / 3)", "", {"family": "gamma"}),
    "times": ("Surv(exp(y / 3), seen)", "", {"family": "lognormal"}),
    "poisson": ("count", "", {"family": "poisson"}),
    "negative binomial": ("count", "", {"family": "negative_binomial"}),
    "random intercept": ("y", "+ (1 | unit)", {}),
    "exchangeable": ("y", "", {"repeated": Repeated("unit", "week", "exchangeable")}),
    "unstructured": ("y", "", {"repeated": Repeated("unit", "week")}),
}
# What a fit's standard errors do allow for.
ALLOWANCES = dict.fromkeys(
    ["sampled rows", "robust", "other clusters", "median", "quantile"], ("fan",)
)
ALLOWANCES |= dict.fromkeys(["gamma", "poisson", "negative binomial"], ("fan", "skew"))
WITHOUT_SENSITIVITY = ["ridge", "lasso", "stream"]


def study(fault=""):
    random, rows = np.random.default_rng(5), np.arange(UNITS * WEEKS)
    frame = pd.DataFrame(random.normal(size=(len(rows), 5)), columns=["x", "z", "e", "offer", "u"])
    frame = frame.assign(unit=rows // WEEKS, week=rows % WEEKS, other=rows % 17, seen=rows % 7 > 0)
    frame = frame.assign(copies=1 + rows % 2, dose=frame.offer + frame.u)
    frame["level"] = random.normal(size=UNITS)[frame.unit]
    errors = {
        "curve": frame.e + 2 * np.abs(frame.z),
        "fan": frame.e * np.where(frame.z > 0, 2.0, 0.3),
        "skew": 2 * np.abs(frame.e) ** 1.5 - 1.5,
        "series": signal.lfilter([0.5], [1, -0.9], frame.e),
        "wild row": frame.e + 15 * (rows == 100),
    }
    frame["y"] = frame.x / 2 + errors.get(fault, frame.e)
    if fault == "twin":
        frame["z"] = frame.x + frame.z / 30
    if fault == "ceiling":
        frame["y"] = frame.y.clip(upper=0.5)
    return frame.assign(count=np.round(np.exp(2.5 + frame.y / 3.5)))


def fitted(formula, frame, stream=False, **options):
    with warnings.catch_warnings(action="ignore"):
        return fit(formula, (lambda: (frame[:200], frame[200:])) if stream else frame, **options)


@pytest.mark.parametrize("name", FITS)
def test_no_common_fault_is_ok_under_any_fit(name):
    response, terms, options = FITS[name]
    for fault, checks in FAULTS.items():
        table = fitted(f"{response} ~ x + z {terms}", study(fault), **options).checks()
        (verdict,) = table.verdict.filter(checks)
        assert verdict != "ok", fault
        assert verdict != "allowed for" or fault in ALLOWANCES.get(name, []), fault


@pytest.mark.parametrize(
    ("check", "change", "formula", "options"),
    [
        # A drift under the noise: neighbours are no more alike than rows far apart.
        ("independence", "y = y + 0.7 * sin(index / 40)", "y ~ x", {"se": NeweyWest(2)}),
        ("independence", "y = y + 2 * sin(index / 40)", "y ~ x", {"cluster": "unit"}),
        ("independence", "y = y + 2 * level", "y ~ x", {"se": NeweyWest(1), "panel": PANEL}),
        ("collinearity", "z = x + z / 30", "y ~ x + z + u + offer + dose", {"ridge": 1e-3}),
        ("spread", "y = y * exp(z)", "y ~ x + z", {"variance": "~ offer", "se": "KR"}),
        ("spread", "y = y * exp(z)", "Surv(exp(y / 9), seen) ~ x + z", {"se": "HC3"}),
        ("spread", "count = 3 * count", "count ~ z", {"family": "poisson", "se": "classical"}),
        ("normality", "y = y > 2.5", "y ~ x", {"se": "HC3"}),
        ("events", "y = y > 2.3", "y ~ x + z + u", {"family": "binomial"}),
        ("events", "y = y > 0 and week > 0", "y ~ C(week)", {"family": "binomial"}),
        ("random slopes", "y = y + level * z", "y ~ z + (1 | unit)", {}),
        ("within and between", "z = z - level\ny = y + z + 3 * level", "y ~ z + (1 | unit)", {}),
        ("group effects", "y = y + level + 12 * (unit == 3)", "y ~ x + (1 | unit)", {}),
        ("group effects", "y = y + exp(level)", "y ~ x + (1 | unit)", {}),
        ("groups", "site = unit % 3", "y ~ x + (1 | site)", {}),
        ("instrument strength", "dose = u + e", "y ~ dose", {"instruments": "dose ~ offer"}),
        ("over-identification", "y = y + u", "y ~ dose", {"instruments": "dose ~ offer + u"}),
    ],
)
def test_a_fault_of_one_kind_of_fit_is_flagged(check, change, formula, options):
    table = fitted(formula, study().eval(change), **options).checks()
    assert table.verdict[check] in ("caution", "problem")


def test_leaving_after_a_high_outcome_is_not_ok():
    frame = study().eval("y = y + 2 * level").query("week < 3 or level < 0")
    assert fit("y ~ week + (1 | unit)", frame).checks().verdict["drop-out"] == "allowed for"


def test_an_ok_says_what_it_did_not_try():
    frame = study().eval("y = y + level")
    shared = fit("y ~ x + I(x + z / 100) + u", frame).checks()
    assert "share a variable were not compared" in shared.finding["collinearity"]
    wide = fit("y ~ x + C(other) + (1 | unit)", frame).checks()
    assert wide.finding[["random slopes", "within and between"]].str.contains("not tried").all()


@pytest.mark.parametrize("name", [name for name in FITS if name not in WITHOUT_SENSITIVITY])
def test_a_conclusion_that_rests_on_one_row_does_not_hold(name):
    (response, terms, options), frame = FITS[name], study()[:180].assign(copies=1)
    frame.loc[100, "x"] = 300  # which hides the slope
    row = fitted(f"{response} ~ x + z {terms}", frame, **options).sensitivity().loc["x"]
    assert not row.survives and ("leaving out" in row.changed_by or np.isnan(row.p))


@pytest.mark.parametrize("options", [{}, {"variance": "~ offer"}, {"family": "gaussian"}], ids=str)
def test_a_finding_that_needs_an_even_spread_does_not_hold(options):
    frame = study().eval("rare = 1 * (index < 40)")
    wide = 6 * (frame.e - frame.e[:40].mean()) + 1.3
    row = fit("y ~ rare", frame.assign(y=frame.e.mask(frame.rare > 0, wide)), **options)
    row = row.sensitivity().loc["rare"]
    assert row.p < 0.01 and row.robust_p > 0.05 and "robust errors" in row.changed_by


@pytest.mark.parametrize("name", ["weights", "absorbed", "ridge", "stream", "random intercept"])
def test_stability_names_nearly_equal_columns(name):
    response, terms, options = FITS[name]
    found = fitted(f"{response} ~ x + z + u {terms}", study("twin"), **options).stability()
    assert found.condition_number > 30 and [own.columns for own in found.dependencies] == [
        ("x", "z")
    ]
