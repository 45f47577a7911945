"""In a panel, a term that follows the order of the rows stays within its unit."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import statsmodels_fit

from formulareg import FormulaRegError, fit

pytestmark = pytest.mark.filterwarnings("ignore::formulareg.FormulaRegWarning")

PANELS = [{"cluster": "unit"}, {"absorb": "unit"}, {"absorb": ["period", "unit"]}]
METHODS = [
    "shift()",
    "shift(-2)",
    "diff()",
    "pct_change()",
    "cumsum()",
    "cummax()",
    "rolling(2).mean()",
    "expanding().sum()",
    "ewm(span=3).mean()",
]


def panel(seed=0, by="unit"):
    unit, period = np.divmod(np.arange(96), 8)
    x, y = np.random.default_rng(seed).lognormal(size=(2, 96))
    frame = pd.DataFrame({"unit": unit, "period": period, "state": unit // 2, "x": x, "y": y})
    return frame.sort_values(by, kind="stable", ignore_index=True)


def lag(values):
    return np.r_[np.nan, values[:-1]]


def by_unit(data, method):
    return pd.concat([eval(f"part.x.{method}", {"part": part}) for _, part in data.groupby("unit")])


@pytest.mark.parametrize("options", PANELS, ids=str)
@pytest.mark.parametrize(
    "term",
    [
        *(f"x.{method}" for method in METHODS),
        *["np.diff(x, prepend=0)", "np.roll(x, 1)", "lag(x)", "center(x.shift())", "gappy.ffill()"],
        *["I(x.shift() * state)", "offset(x.shift())", "I(x.diff() > 0)"],
    ],
)
def test_a_term_that_crosses_units_is_refused(term, options):
    data = panel().assign(gappy=lambda d: d.x.mask(d.index == 16))
    with pytest.raises(FormulaRegError, match=r"one unit into the next(?s:.*)groupby\(unit\)"):
        fit(f"y ~ {term}", data, **options)


def test_a_lag_within_clusters_may_not_cross_the_absorbed_units():
    data = panel()
    with pytest.raises(FormulaRegError, match=r"as in x.groupby\(unit\).shift\(\);"):
        fit("y ~ x.groupby(state).shift()", data, absorb="unit", cluster="state")
    for absorb, cluster in [("unit", "state"), ("period", "unit"), ("state", "unit")]:
        assert fit("y ~ x.groupby(unit).shift()", data, absorb=absorb, cluster=cluster).nobs == 84


def test_numbering_by_first_appearance_is_told_what_to_do():
    data = panel().assign(g=lambda d: d.x.round().clip(0, 3))
    with pytest.raises(FormulaRegError, match="as pd.factorize does.*compute it as a column"):
        fit("y ~ pd.factorize(g)[0]", data, absorb="unit")


def test_the_ways_out_that_the_error_shows_work():
    data = panel()
    with pytest.raises(FormulaRegError, match="one time series, compute it as a column") as caught:
        fit("x.diff(2) ~ y", data, cluster="unit")
    form = re.search(r"as in (.*?);", str(caught.value))[1]
    assert form == "x.groupby(unit).diff(2)"
    expected = statsmodels_fit("c ~ y", data.assign(c=by_unit(data, "diff(2)")))
    assert_allclose(fit(f"{form} ~ y", data, cluster="unit").params, expected.params)
    found = fit("y ~ x.groupby(unit).transform(lag)", data, cluster="unit")
    expected = statsmodels_fit("y ~ c", data.assign(c=by_unit(data, "shift()")))
    assert_allclose(found.params, expected.params)
    assert fit("y ~ c", data.assign(c=data.x.shift()), cluster="unit").nobs == 95


@settings(max_examples=60)
@given(
    st.builds(panel, st.integers(0, 99), st.sampled_from(["unit", "period", "y"])),
    st.sampled_from(METHODS),
    st.sampled_from([*PANELS, {"cluster": "state"}, {}]),
    st.sampled_from([int, "Int64", float]),
)
def test_the_grouped_form_is_computed_unit_by_unit(data, method, options, dtype):
    found = fit(f"y ~ x.groupby(unit).{method}", data.astype({"unit": dtype}), **options)
    effects = "".join(f" + C({name})" for name in np.ravel(options.get("absorb", [])))
    expected = statsmodels_fit(f"y ~ c{effects}", data.assign(c=by_unit(data, method)).dropna())
    assert found.nobs == expected.nobs
    assert_allclose(found.params.iloc[-1], expected.params["c"], rtol=1e-6)


@pytest.mark.parametrize(
    "term", ["x.rank()", "pd.qcut(x, 3)", "I(x - x.groupby(period).transform('mean'))"]
)
def test_a_term_that_ignores_the_order_of_the_rows_is_left_alone(term):
    data = panel()
    expected = statsmodels_fit(
        "y ~ c", data.assign(c=eval(term.removeprefix("I"), {"pd": pd, **data}))
    )
    assert_allclose(fit(f"y ~ {term}", data, cluster="unit").params, expected.params)
