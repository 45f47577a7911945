"""The checks of mixed fits: planted faults are found, remedies mend them, and sound models pass."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

from formulareg import Repeated, datasets, fit

FIXED = "y ~ week + x + arm"
INTERCEPTS = FIXED + " + (1 | patient)"
FLAGGED = ["caution", "problem"]


def study(seed=0, patients=120, visits=5, rho=0.0, level=1.0):
    random, patient = np.random.default_rng(seed), np.arange(patients).repeat(visits)
    frame = pd.DataFrame({"patient": patient, "week": np.tile(range(visits), patients)})
    frame["arm"] = np.where(patient % 2, "a", "b")
    frame["x"] = random.normal(size=len(frame)) + random.normal(size=patients)[patient]
    frame["slope"] = random.normal(size=patients)[patient]
    noise = random.normal(size=(patients, visits))
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    frame["noise"] = signal.lfilter([1], [1, -rho], noise).ravel()
    frame["y"] = frame.x + level * random.normal(size=patients)[patient] + frame.noise
    return frame.sample(frac=1, random_state=seed)


def over(structure):
    return {"repeated": Repeated("patient", "week", structure)}


@pytest.mark.parametrize(
    ("formula", "options", "truth"),
    [
        (INTERCEPTS, {}, {}),
        (FIXED, over("exchangeable"), {}),
        (FIXED, over("ar1"), {"rho": 0.6, "level": 0}),
    ],
)
def test_sound_models_are_seldom_flagged_and_covariance_tests_are_not_blunt(
    formula, options, truth
):
    tables = [fit(formula, study(s, 40, **truth), **options).checks() for s in range(60)]
    assert pd.DataFrame([t.verdict for t in tables]).isin(FLAGGED).mean().max() <= 0.07
    assert 0.2 < np.mean([t.p["independence"] < 0.5 for t in tables]) < 0.7


@pytest.mark.parametrize("column", ["week", "x"])
def test_a_missing_random_slope_is_found_and_its_remedy_mends_it(column):
    frame = study().eval(f"y = y + 0.6 * slope * {column}")
    row = fit(INTERCEPTS, frame).checks().loc["random slopes"]
    assert row.verdict == "problem" and f"effect of {column} varies" in row.finding
    new, old = re.fullmatch(r"Use (.*) in place of (.*)\.", row.remedy).groups()
    assert not fit(INTERCEPTS.replace(old, new), frame).checks().verdict.isin(FLAGGED).any()


def test_a_treatment_effect_that_varies_between_sites_is_found():
    frame = study(patients=20, visits=30).rename(columns={"patient": "site"})
    frame["arm"] = np.where(frame.week % 2, "a", "b")
    frame["y"] += frame.slope * (frame.arm == "a")
    row = fit("y ~ x + arm + (1 | site)", frame).checks().loc["random slopes"]
    assert row.verdict == "problem" and "(arm | site)" in row.remedy


@pytest.mark.parametrize(
    ("formula", "options", "truth"),
    [
        (INTERCEPTS, {}, {"rho": 0.6}),
        (FIXED, over("exchangeable"), {"rho": 0.6, "level": 0}),
        (FIXED, over("ar1"), {}),
    ],
)
def test_a_wrong_correlation_is_found_and_its_remedy_mends_it(formula, options, truth):
    frame = study(**truth)
    row = fit(formula, frame, **options).checks().loc["independence"]
    assert row.verdict in FLAGGED
    repeated = Repeated(*re.findall(r'"(\w+)"', row.remedy))
    assert not fit(formula, frame, repeated=repeated).checks().verdict.isin(FLAGGED).any()


def test_what_cannot_be_tested_is_not_ok():
    assert (
        fit(FIXED, study(), **over("unstructured")).checks().verdict.independence == "not checked"
    )
    verdicts = fit(INTERCEPTS, study(visits=2)).checks().verdict
    assert set(verdicts[["independence", "random slopes", "drop-out"]]) == {"not checked"}
    verdicts = fit(INTERCEPTS, study(patients=4, visits=30)).checks().verdict
    assert (verdicts["group effects"], verdicts["groups"]) == ("not checked", "caution")


def test_maximum_likelihood_needs_more_groups():
    frame = study(patients=12)
    assert fit(INTERCEPTS, frame).checks().verdict.groups == "ok"
    assert "reml=False" in fit(INTERCEPTS, frame, reml=False).checks().remedy.groups


def test_different_slopes_within_and_between_are_found_and_mended():
    frame = study()
    frame["mean_x"] = frame.groupby("patient").x.transform("mean")
    frame["y"] += frame.mean_x
    row = fit(INTERCEPTS, frame).checks().loc["within and between"]
    assert row.verdict in FLAGGED and "slope of x is higher" in row.finding
    assert not fit(INTERCEPTS + " + mean_x", frame).checks().verdict.isin(FLAGGED).any()


def test_a_far_group_has_the_studentised_residual_of_the_groups_means(tmp_path):
    frame = study().eval("y = y + 14 * (patient == 17)")
    frame["patient"] = "person-" + frame.patient.astype(str)
    result = fit("y ~ arm + (1 | patient)", frame)
    row = result.checks().loc["group effects"]
    assert row.verdict == "caution" and "patient person-17 lies far above" in row.finding
    means = frame.groupby(["patient", "arm"], as_index=False).y.mean()
    assert row.statistic == pytest.approx(fit("y ~ arm", means).influence().student_resid.max())
    page = result.report(tmp_path / "page.html").read_text(encoding="utf-8")
    assert "lies far above" in page and "person-17" not in page


@pytest.mark.parametrize(("formula", "options"), [(INTERCEPTS, {}), (FIXED, over("ar1"))])
def test_a_wild_row_is_named_without_its_companions(formula, options):
    frame = study(rho=0.5)
    frame.loc[52, "y"] += 25
    assert fit(formula, frame, **options).checks().finding.outliers.startswith("Row 52 lies")


def test_curves_spread_and_tails_are_found():
    frame = study()
    curved = fit(INTERCEPTS, frame.eval("y = y + 0.2 * x**2")).checks()
    assert curved.verdict.linearity in FLAGGED and "bs(x" in curved.remedy.linearity
    uneven = frame.assign(y=frame.y + frame.noise * (frame.arm == "a"))
    remedy = fit(INTERCEPTS, uneven).checks().remedy["constant variance"]
    assert remedy == 'To model the spread, use variance="~ arm".'
    assert fit(INTERCEPTS, uneven, variance="~ arm").checks().verdict["constant variance"] == "ok"
    heavy = frame.assign(y=frame.y + stats.t.rvs(3, size=len(frame), random_state=0))
    row = fit(INTERCEPTS, heavy).checks().loc["normality"]
    assert row.verdict in FLAGGED and "absolute" not in row.remedy


def test_drop_out_is_allowed_for_and_not_taken_for_a_fault():
    table = fit("score ~ baseline + arm * week + (week | patient)", datasets.depression()).checks()
    assert table.verdict["drop-out"] == "allowed for" and "higher" in table.finding["drop-out"]
    assert not table.verdict.isin(FLAGGED).any()
    by_chance = study().query("week < 3 or patient % 3 > 0")
    row = fit(INTERCEPTS, by_chance).checks().loc["drop-out"]
    assert row.verdict == "ok" and "40 stop" in row.finding and "not seen" in row.finding


@pytest.mark.parametrize(
    ("formula", "options"), [(FIXED + " + (week | patient)", {}), (FIXED, over("ar1"))]
)
def test_units_do_not_matter(formula, options):
    frame = study().eval("y = y + 0.5 * slope * week")
    plain = fit(formula, frame, **options).checks()
    for size in (1e-9, 1e9):
        other = frame.assign(y=frame.y * size, x=(frame.x + 2e4) / size)
        assert_allclose(fit(formula, other, **options).checks().p, plain.p, atol=5e-3)


def test_a_stream_is_checked_only_where_no_rows_are_needed():
    frame = study()
    table = fit(INTERCEPTS, lambda: [frame[:250], frame[250:]]).checks()
    made = table[table.verdict != "not checked"]
    assert list(made.index) == ["collinearity", "group effects", "groups"]
    whole = fit(INTERCEPTS, frame).checks()
    assert_allclose(made.statistic, whole.statistic[made.index], rtol=1e-4)


def test_variance_alone_is_checked_as_under_maximum_likelihood():
    frame = study(level=0).eval("y = y + noise * (arm == 'a')")
    found, expected = (fit(FIXED, frame, variance="~ arm", reml=r).checks() for r in (True, False))
    pd.testing.assert_frame_equal(found, expected)


def test_least_squares_on_linked_rows_points_to_a_mixed_model():
    frame = study().sort_index()
    remedy = fit(FIXED, frame).checks().remedy.independence
    assert "(1 | group)" in remedy and "repeated=" in remedy
    binary = fit("I(y > 0) ~ x", frame, family="binomial").checks().loc["independence"]
    assert binary.verdict in FLAGGED and "repeated=" not in binary.remedy
