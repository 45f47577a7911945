"""The same instants give the same predictions in any zone."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from conftest import synthetic
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import statsmodels_fit

from formulareg import FormulaRegError, fit, load

INDIA = datetime.timezone(datetime.timedelta(hours=5, minutes=30))
ZONES = st.sampled_from(["UTC", "America/New_York", "Australia/Sydney", INDIA])
TERMS = ["t", "I(t.dt.hour)", "C(t.dt.day_of_week)", "bs(t.dt.hour, df=4)", "I(t.dt.day > 15)"]


def timed(zone):
    """It spans a change to summer time."""
    times = pd.date_range("2024-02-20", periods=120, freq="7h", tz="UTC")
    return synthetic().assign(t=times.tz_convert(zone))


@settings(max_examples=40)
@given(ZONES, ZONES, st.sampled_from(TERMS), st.booleans())
def test_predictions_use_the_zone_of_the_fit(tmp_path_factory, zone, other, term, in_chunks):
    data = timed(zone)
    result = fit(f"y ~ {term}", (lambda: iter([data[:50], data[50:]])) if in_chunks else data)
    days = data.assign(t=np.arange(120) * 7 / 24) if term == "t" else data
    expected = statsmodels_fit(f"y ~ {term}", days).fittedvalues
    saved = load(result.save(tmp_path_factory.getbasetemp() / "zones.json"))
    for model in (result, saved, pickle.loads(pickle.dumps(result))):
        assert_allclose(model.predict(timed(other)), expected)
    assert_allclose(saved.predict(pa.table(timed(other))), expected)


def test_objects_and_own_functions_keep_the_zone():
    def hour(times):
        return times.dt.hour

    data = timed("America/New_York")
    expected = statsmodels_fit("y ~ c", data.assign(c=hour(data.t))).fittedvalues
    result = fit("y ~ hour(t)", data.astype({"t": object}))
    assert_allclose(result.predict(timed("Asia/Tokyo")), expected)


def test_means_hold_a_time_on_the_clock_of_the_fit():
    data = timed("Asia/Tokyo")
    local = data.assign(t=data.t.dt.tz_localize(None))
    assert_allclose(*(fit("y ~ g + I(t.dt.hour)", each).means("g") for each in (data, local)))


@pytest.mark.parametrize("term", ["t", "I(t.dt.hour)"])
def test_times_with_and_without_a_zone_do_not_mix(term, tmp_path):
    aware, naive = timed("America/New_York"), timed(None)
    for data, new in [(aware, naive), (naive, aware)]:
        result = fit(f"y ~ {term}", data)
        for model in (result, load(result.save(tmp_path / "m.json"))):
            with pytest.raises(FormulaRegError, match="no time zone.*tz_localize"):
                model.predict(new)
            assert model.predict(new.assign(t=pd.NaT)).isna().all()
    for other in (naive, timed("UTC")):
        with pytest.raises(FormulaRegError, match="one zone throughout"):
            fit(f"y ~ {term}", lambda other=other: iter([aware, other]))
    with pytest.raises(FormulaRegError, match="some times have a zone"):
        fit(f"y ~ {term}", aware.assign(t=pd.Series([*aware.t[:60], *naive.t[60:]], dtype=object)))


@pytest.mark.parametrize("cluster", [None, "day"])
def test_absorbed_times_are_matched_as_instants(tmp_path, cluster):
    data = timed("America/New_York").assign(day=lambda rows: rows.t.dt.normalize())
    result = fit("y ~ x", data, absorb="day", cluster=cluster)
    expected = statsmodels_fit("y ~ x + C(day)", data.astype({"day": str})).fittedvalues
    used = data.day.duplicated(keep=False)
    new = data.assign(day=data.day.dt.tz_convert(INDIA))[used]
    for model in (result, load(result.save(tmp_path / "m.json"))):
        assert_allclose(model.predict(new), expected[used])
        with pytest.raises(FormulaRegError, match="no time zone"):
            model.predict(new.assign(day=new.day.dt.tz_localize(None)))
