"""The gallery's reports. The real data sets are those that statsmodels ships."""

from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.datasets import co2, fair, grunfeld, longley

from formulareg import NeweyWest, Repeated, Ridge, datasets, fit

SOURCES = (
    "The remission, depression, law and learners' data are synthetic: no real person is in them.",
    "Carbon dioxide: weekly averages at Mauna Loa Observatory, 1958 to 2001, from C. D. Keeling "
    "and T. P. Whorf (2004), Carbon Dioxide Information Analysis Center.",
    "Investment: Grunfeld's eleven US firms, 1935 to 1954, as recreated by Kleiber and Zeileis "
    "(2008).",
    "Employment: J. W. Longley (1967), Journal of the American Statistical Association 62.",
    "Affairs: a survey of married women, from R. C. Fair (1978), A Theory of Extramarital Affairs, "
    "Journal of Political Economy, February, 45-61. Its rows are shuffled here.",
    "The real data sets come with statsmodels, which includes Fair's with his permission and lists "
    "the others as public domain.",
)
_LABELS = {"y": "time to remission", "tumor_size": "tumour size"}
_UNITS = {"y": "days", "tumor_size": "mm", "age": "years"}
_TRIAL_LABELS = {"score": "depression score", "baseline": "baseline score"}
_TRIAL_UNITS = {"score": "points", "baseline": "points"}


def remission(path: Path, title: str) -> Path:
    """One predictor, on synthetic data."""
    result = fit("y ~ tumor_size", datasets.remission())
    return result.report(path, title=title, labels=_LABELS, units=_UNITS)


def treatment(path: Path, title: str) -> Path:
    """Factors and numbers, on synthetic data."""
    result = fit("y ~ treatment + tumor_size + age + sex", datasets.remission())
    return result.report(path, title=title, labels=_LABELS, units=_UNITS)


def survival(path: Path, title: str) -> Path:
    """Censored times, on synthetic data."""
    formula = "Surv(days, remitted) ~ treatment + tumor_size + age"
    result = fit(formula, datasets.censored_remission())
    labels, units = _LABELS | {"days": _LABELS["y"]}, _UNITS | {"days": "days"}
    return result.report(path, title=title, labels=labels, units=units)


def depression(path: Path, title: str) -> Path:
    """Repeated measures with drop-out, on synthetic data."""
    visits = Repeated("patient", "week")
    result = fit("score ~ baseline + arm * C(week)", datasets.depression(), repeated=visits)
    return result.report(path, title=title, labels=_TRIAL_LABELS, units=_TRIAL_UNITS)


def growth(path: Path, title: str) -> Path:
    """Random slopes, on the same synthetic trial."""
    formula = "score ~ baseline + arm * week + (week | patient) + (1 | site)"
    result = fit(formula, datasets.depression())
    return result.report(path, title=title, labels=_TRIAL_LABELS, units=_TRIAL_UNITS)


def affairs(path: Path, title: str) -> Path:
    """A yes-or-no outcome."""
    # The file is sorted by the outcome, which would look like a link between neighbouring rows.
    data = fair.load_pandas().data.sample(frac=1, random_state=0)
    data = data.assign(
        affair=data.affairs > 0,
        marriage=pd.cut(data.rate_marriage, [0, 3, 5], labels=["fair or worse", "good"]),
        religion=pd.cut(data.religious, [0, 2, 4], labels=["none or mild", "fair or strong"]),
    )
    result = fit("affair ~ marriage + religion + log(yrs_married)", data, family="binomial")
    labels = {"affair": "an affair", "yrs_married": "time married"}
    units = {"yrs_married": "years"}
    return result.report(path, title=title, labels=labels, units=units)


def carbon(path: Path, title: str) -> Path:
    """A spline in a date, with Newey–West errors."""
    data = co2.load_pandas().data
    seasons = ["winter", "spring", "summer", "autumn"]
    season = pd.Categorical.from_codes(np.asarray(data.index.month) % 12 // 3, seasons)
    data = data.assign(date=data.index, season=season)
    result = fit("co2 ~ bs(date, df=5) + season", data, se=NeweyWest(26))
    return result.report(path, title=title, labels={"co2": "CO₂"}, units={"co2": "ppm"})


def panel(path: Path, title: str) -> Path:
    """Absorbed effects, with clustered errors."""
    data = grunfeld.load_pandas().data.astype({"year": int})
    formula = "log(invest) ~ log(value) + log(capital)"
    result = fit(formula, data, absorb=["firm", "year"], cluster="firm")
    labels = {"invest": "investment", "value": "market value", "capital": "capital stock"}
    return result.report(path, title=title, labels=labels)


def event_study(path: Path, title: str) -> Path:
    """Half of 40 states pass a law in 2010, and employment then rises by 2% a year."""
    random, (state, year) = np.random.default_rng(0), np.divmod(np.arange(400), 10)
    data = pd.DataFrame({"state": state, "year": 2005 + year, "law": state % 2})
    gain = 0.02 * data.law * (data.year - 2009).clip(0)
    data["jobs"] = np.exp(random.normal(6, 0.5, 40)[state] + gain + random.normal(0, 0.03, 400))
    formula = "log(jobs) ~ law:C(year, Treatment(2009))"
    result = fit(formula, data, absorb=["state", "year"], cluster="state")
    return result.report(path, title=title)


def ridge(path: Path, title: str) -> Path:
    """Ridge on collinear predictors."""
    data = longley.load_pandas().data
    formula = "TOTEMP ~ GNP + GNPDEFL + UNEMP + ARMED + POP + YEAR"
    result = fit(formula, data, ridge=Ridge("cv", standardize=True))
    labels = {
        "TOTEMP": "employment",
        "GNPDEFL": "GNP deflator",
        "UNEMP": "unemployment",
        "ARMED": "armed forces",
        "POP": "population",
        "YEAR": "year",
    }
    return result.report(path, title=title, labels=labels, focus=["UNEMP", "ARMED"])
