"""A group that the fit saw is found again, however the new rows are stored."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from formulareg import File, FormulaRegError, FormulaRegWarning, Repeated, fit, load

RANDOM = np.random.default_rng(0)
GROUP = np.arange(60) % 12
DATA = pd.DataFrame({"x": RANDOM.normal(size=60), "visit": np.arange(60) // 12})
DATA["y"] = DATA.x + 3 * RANDOM.normal(size=12)[GROUP] + RANDOM.normal(size=60)
FORMULA = "y ~ x + (1 | g)"
EXPECTED = fit(FORMULA, DATA.assign(g=GROUP))
DAYS = pd.Series(pd.Timestamp("2024-01-08") + pd.to_timedelta(GROUP, "D"))
HOURS = pd.Series(pd.Timestamp("2024-01-08", tz="Europe/Paris") + pd.to_timedelta(GROUP, "h"))
IDS = pd.Series([f"{95 + number:03}" for number in GROUP])
NAMES = pd.Series([f"clinic {number}" for number in GROUP])


def stored(values, form, path, rows=slice(None), name="g"):
    frame = DATA.assign(**{"g": GROUP, name: values})[rows]
    path = path.with_suffix(f".{form}")
    if form == "csv":
        frame.to_csv(path, index=False)
    elif form == "parquet":
        frame.to_parquet(path)
    elif form == "dta":  # each file numbers its own labels
        frame.astype({name: "category"}).to_stata(path, write_index=False)
    return path if path.exists() else frame


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        ((IDS, "csv"), (IDS, "csv")),
        ((IDS, "csv"), (IDS.astype(int), "frame")),
        ((IDS.astype(int), "frame"), (IDS, "csv")),
        ((IDS.astype(int), "csv"), (IDS.astype(float), "csv")),
        ((IDS.astype(float), "frame"), (IDS.astype(int), "parquet")),
        (("1." + (GROUP + 1).astype(str).astype(object), "csv"),) * 2,
        ((GROUP + 2**60, "csv"), (GROUP + 2**60, "parquet")),
        ((NAMES, "dta"), (NAMES, "dta")),
        ((NAMES, "dta"), (NAMES, "csv")),
        ((NAMES, "csv"), (NAMES, "dta")),
        ((IDS, "dta"), (IDS, "csv")),
        ((NAMES, "dta"), (NAMES.astype("category").cat.codes, "csv")),
        ((DAYS, "frame"), (DAYS, "csv")),
        ((DAYS, "frame"), (DAYS.dt.date, "frame")),
        ((DAYS, "parquet"), (DAYS.dt.strftime("%d %b %Y"), "csv")),
        ((DAYS, "frame"), (DAYS.dt.strftime("%Y-%m-%dT%H:%M:%S"), "frame")),
        ((DAYS, "csv"), (DAYS, "parquet")),
        ((DAYS.dt.strftime("%d/%m/%Y"), "csv"),) * 2,
        ((HOURS, "frame"), (HOURS.dt.tz_convert("UTC"), "frame")),
        ((HOURS, "parquet"), (HOURS, "csv")),
    ],
)
def test_known_groups_are_found(fitted, new, tmp_path):
    result = fit(FORMULA, stored(*fitted, tmp_path / "old"))
    for model in (result, load(result.save(tmp_path / "m.json"))):
        for rows in (GROUP >= 0, GROUP == 9, GROUP < 3):
            found = model.predict(stored(*new, tmp_path / "new", rows))
            assert_allclose(found, EXPECTED.fittedvalues[rows], rtol=1e-6)


@pytest.mark.parametrize("form", ["dta", "csv"])
@pytest.mark.parametrize("values", [NAMES, IDS], ids=["names", "ids"])
def test_a_new_label_is_a_new_group_whatever_its_code(values, form, tmp_path):
    result = fit(FORMULA, stored(values, "dta", tmp_path / "old"))
    new = stored(values.where(GROUP != 4, "003"), form, tmp_path / "new")
    average = EXPECTED.predict(DATA, population=True)
    assert_allclose(result.predict(new), EXPECTED.fittedvalues.where(GROUP != 4, average), 1e-6)
    assert_allclose(result.predict(DATA, population=True), average, rtol=1e-6)


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (NAMES, NAMES.str.title()),
        (NAMES, NAMES + " "),
        (IDS, IDS.str.lstrip("0")),
        (NAMES, GROUP),
    ],
)
def test_labels_that_may_be_known_groups_are_pointed_out(fitted, new):
    result = fit(FORMULA, DATA.assign(g=fitted))
    with pytest.warns(FormulaRegWarning, match="new group"):
        found = result.predict(DATA.assign(g=new)[:3])
    assert_allclose(found, EXPECTED.predict(DATA[:3], population=True), rtol=1e-6)


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (DAYS.dt.strftime("%d/%m/%Y"), DAYS),
        (HOURS, HOURS.dt.tz_localize(None)),
        (DAYS, 45299 + GROUP),
    ],
)
def test_dates_that_cannot_be_matched_are_refused(fitted, new):
    with pytest.raises(FormulaRegError, match="cannot be matched. Write them alike"):
        fit(FORMULA, DATA.assign(g=fitted)).predict(DATA.assign(g=new))


@pytest.mark.parametrize(
    ("visits", "form", "formula"),
    [
        (DAYS[2 * DATA.visit].dt.strftime("%d/%m/%Y").to_numpy(), "csv", "y ~ x"),
        (DAYS[DATA.visit].to_numpy(), "csv", "y ~ x + visit"),
        ((DATA.visit / 2).map("{:.2f}".format), "csv", "y ~ x + visit"),
        (NAMES[DATA.visit].to_numpy(), "dta", "y ~ x"),
    ],
)
def test_visits_are_found(visits, form, formula, tmp_path):
    dayfirst = True if form == "csv" else None
    old = File(stored(visits, form, tmp_path / "old", name="visit"), dayfirst=dayfirst)
    result = fit(formula, old, repeated=Repeated("g", "visit"))
    last = DATA.visit == 4
    new = File(stored(visits, form, tmp_path / "new", last, "visit"), dayfirst=dayfirst)
    model = load(result.save(tmp_path / "m.json"))
    total, of_mean = (model.predict_interval(new, kind).se for kind in ("prediction", "confidence"))
    assert_allclose(total**2 - of_mean**2, result.residual_covariance.iloc[4, 4])
