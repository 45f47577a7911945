"""No verdict reassures on data that plainly break its assumption. The data is synthetic."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import signal

from formulareg import Frequency, Repeated, Sampling, fit

UNITS, WEEKS = 80, 6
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
    "panel": ("y", "", {"panel": ("unit", "week")}),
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
        assert verdict != "allowed for" or fault in ("fan", "skew"), fault
