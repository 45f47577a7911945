"""The gallery's fits. The real data sets are those that statsmodels ships."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.datasets import co2, fair, grunfeld, longley

from formulareg import NeweyWest, Repeated, Results, Ridge, datasets, fit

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
_LABELS = {"y": "time to remission", "days": "time to remission", "tumor_size": "tumour size"}
_REMISSION = {
    "labels": _LABELS,
    "units": {"y": "days", "days": "days", "tumor_size": "mm", "age": "years"},
}
_TRIAL = {
    "labels": {"score": "depression score", "baseline": "baseline score"},
    "units": {"score": "points", "baseline": "points"},
}

Example = tuple[Results, dict[str, Any]]  # a fit, and the options of its report
EXAMPLES: dict[str, tuple[str, Callable[[], Example]]] = {}


def _page(title: str) -> Callable[[Callable[[], Example]], None]:
    """The function's name is the file's, and its docstring is its line in the index."""
    return lambda make: EXAMPLES.update({make.__name__.replace("_", "-"): (title, make)})


@_page("Time to remission and tumour size (synthetic data)")
def remission() -> Example:
    """One predictor: the report at its simplest."""
    return fit("y ~ tumor_size", datasets.remission()), _REMISSION


@_page("Time to remission by treatment (synthetic data)")
def treatment() -> Example:
    """Factors and numbers together, with adjusted means and their differences."""
    return fit("y ~ treatment + tumor_size + age + sex", datasets.remission()), _REMISSION


@_page("Time to remission, with some patients still waiting (synthetic data)")
def survival() -> Example:
    """Censored times: medians, time ratios, hazard ratios and Kaplan–Meier curves."""
    formula = "Surv(days, remitted) ~ treatment + tumor_size + age"
    return fit(formula, datasets.censored_remission()), _REMISSION


@_page("Depression and therapy (synthetic trial)")
def depression() -> Example:
    """Repeated measures with drop-out: each arm's course, and the difference at each visit."""
    visits = Repeated("patient", "week")
    return fit("score ~ baseline + arm * C(week)", datasets.depression(), repeated=visits), _TRIAL


@_page("How patients and sites differ (synthetic trial)")
def growth() -> Example:
    """Random intercepts and slopes: the groups' own effects, and where the variance lies."""
    formula = "score ~ baseline + arm * week + (week | patient) + (1 | site)"
    return fit(formula, datasets.depression()), _TRIAL


@_page("Who reports an affair (Fair's data)")
def affairs() -> Example:
    """A real yes-or-no outcome: risks, risk differences, odds ratios and calibration."""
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
    return result, {"labels": labels, "units": units}


@_page("Carbon dioxide at Mauna Loa (Keeling and Whorf's data)")
def carbon() -> Example:
    """Real data with a factor, missing values, a spline in a date and Newey–West errors."""
    data = co2.load_pandas().data
    seasons = ["winter", "spring", "summer", "autumn"]
    season = pd.Categorical.from_codes(np.asarray(data.index.month) % 12 // 3, seasons)
    data = data.assign(date=data.index, season=season)
    result = fit("co2 ~ bs(date, df=5) + season", data, se=NeweyWest(26))
    return result, {"labels": {"co2": "CO₂"}, "units": {"co2": "ppm"}}


@_page("Investment in eleven firms (Grunfeld's data)")
def panel() -> Example:
    """A real panel in logs, with firm and year effects absorbed and errors clustered by firm."""
    data = grunfeld.load_pandas().data.astype({"year": int})
    formula = "log(invest) ~ log(value) + log(capital)"
    result = fit(formula, data, absorb=["firm", "year"], cluster="firm")
    labels = {"invest": "investment", "value": "market value", "capital": "capital stock"}
    return result, {"labels": labels}


@_page("A law that some states passed (synthetic data)")
def event_study() -> Example:
    """An event study, with state and year effects absorbed and errors clustered by state."""
    # Half of 40 states pass a law in 2010, and employment then rises by 2% a year.
    random, (state, year) = np.random.default_rng(0), np.divmod(np.arange(400), 10)
    data = pd.DataFrame({"state": state, "year": 2005 + year, "law": state % 2})
    gain = 0.02 * data.law * (data.year - 2009).clip(0)
    data["jobs"] = np.exp(random.normal(6, 0.5, 40)[state] + gain + random.normal(0, 0.03, 400))
    formula = "log(jobs) ~ law:C(year, Treatment(2009))"
    return fit(formula, data, absorb=["state", "year"], cluster="state"), {}


@_page("Employment from collinear predictors (Longley's data)")
def ridge() -> Example:
    """Ridge on real data, with its strength chosen by cross-validation."""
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
    return result, {"labels": labels, "focus": ["UNEMP", "ARMED"]}
