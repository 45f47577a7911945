"""Certified values from NIST, and answers computed with R."""

import math

import numpy as np
import pandas as pd
import pytest
from conftest import REFERENCE, reference_cases
from numpy.testing import assert_allclose

from formulareg import fit, fit_many
from formulareg.errors import without_warnings

NIST = reference_cases(
    "nist/certified.json",
    lambda sets: [{"id": name, **case} for kind in sets.values() for name, case in kind.items()],
)
# Without the reference files there is only a placeholder, which skips.
REGRESSIONS = [c for c in NIST if not c.values[0] or "params" in c.values[0]["attainable_digits"]]


def digits(found, certified):
    errors = [
        abs(a - float(b)) / (abs(float(b)) or 1.0)
        for a, b in zip(np.atleast_1d(found), np.atleast_1d(certified), strict=True)
    ]
    return -math.log10(max(np.max(errors), 1e-15))


@pytest.mark.parametrize("case", NIST)
def test_nist_within_one_digit_of_attainable(case):
    data = pd.read_csv(REFERENCE / "nist" / f"{case['id']}.csv", dtype=str).map(float)
    result = fit(case["formula"], data)
    assert not result.aliased
    for member, attainable in case["attainable_digits"].items():
        assert digits(getattr(result, member), case[member]) >= attainable - 1, member


@pytest.mark.parametrize("case", REGRESSIONS)
def test_nist_among_many_fits(case):
    data = pd.read_csv(REFERENCE / "nist" / f"{case['id']}.csv", dtype=str).map(float)
    both = pd.concat([data.assign(part="own"), (data + 1e6).assign(part="far")])
    with without_warnings():
        groups = fit_many(case["formula"], both, by="part").table().loc["own"]
        outcomes = fit_many(case["formula"], data.assign(z=data.index), outcomes=["z", "y"])
    for table in groups, outcomes.table().loc["y"]:
        for member, column in ("params", "estimate"), ("bse", "se"):
            assert digits(table[column], case[member]) >= case["attainable_digits"][member] - 1


@pytest.mark.parametrize("case", reference_cases("r/cases.json", list))
def test_r_cases(case):
    data = pd.read_csv(REFERENCE / "r" / case["data"])
    result = fit(case["formula"], data, **case["options"])

    def check(found, expected):
        if isinstance(expected, dict):
            found, expected = found[list(expected)], list(expected.values())
        assert_allclose(found, expected, rtol=1e-6, atol=1e-300)

    assert list(result.params.index) == list(case["expect"]["params"])
    for member, expected in case["expect"].items():
        check(getattr(result, member), expected)
    for kind, expected in case.get("anova_F", {}).items():
        check(result.anova(int(kind))["F"], expected)
    if "vif" in case:
        check(result.vif(), case["vif"])
    for member in ("predict_interval", "influence"):
        if member in case:
            expected = dict(case[member])
            rows = expected.pop("rows")
            table = (
                result.influence().loc[rows]
                if member == "influence"
                else result.predict_interval(data.iloc[rows])
            )
            for column, values in expected.items():
                check(table[column], values)
    if means := case.get("means"):
        table = result.means(means["factor"])
        assert list(table.index) == means["levels"]
        check(table["estimate"], means["estimate"])
        check(table["se"], means["se"])
        check(result.contrasts(means["factor"])["p"], means["tukey_p"])
