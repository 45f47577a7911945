"""The gallery's reports. The real data sets are those that statsmodels ships."""

from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.datasets import co2, grunfeld, longley

from formulareg import NeweyWest, Ridge, datasets, fit

SOURCES = (
    "The remission data and the learners' data are synthetic: no real patient is in them.",
    "Carbon dioxide: weekly averages at Mauna Loa Observatory, 1958 to 2001, from C. D. Keeling "
    "and T. P. Whorf (2004), Carbon Dioxide Information Analysis Center.",
    "Investment: Grunfeld's eleven US firms, 1935 to 1954, as recreated by Kleiber and Zeileis "
    "(2008).",
    "Employment: J. W. Longley (1967), Journal of the American Statistical Association 62.",
    "The three real data sets come with statsmodels, which lists them as public domain.",
)
_LABELS = {"y": "time to remission", "tumor_size": "tumour size"}
_UNITS = {"y": "days", "tumor_size": "mm", "age": "years"}


def remission(path: Path, title: str) -> Path:
    """One predictor, on synthetic data."""
    result = fit("y ~ tumor_size", datasets.remission())
    return result.report(path, title=title, labels=_LABELS, units=_UNITS)


def treatment(path: Path, title: str) -> Path:
    """Factors and numbers, on synthetic data."""
    result = fit("y ~ treatment + tumor_size + age + sex", datasets.remission())
    return result.report(path, title=title, labels=_LABELS, units=_UNITS)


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
