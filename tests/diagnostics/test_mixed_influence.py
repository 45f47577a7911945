"""A mixed fit's residuals and deletions, against dense generalised least squares and refits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from formulareg import Frequency, NotAvailableError, Repeated, datasets, fit

FIXED = "score ~ baseline + week"
MODELS = {
    "slopes": (" + (week | patient)", {}),
    "nested": (" + (1 | site) + (1 | patient)", {}),
    "crossed": (" + (1 | patient) + (1 | rater) + (1 | site)", {"weights": "w"}),
    "unstructured": ("", {"repeated": Repeated("patient", "week")}),
    "ar1 in sites": (" + (1 | site)", {"repeated": Repeated("patient", "week", "ar1")}),
    "variance": ("", {"variance": "~ baseline"}),
}


@pytest.fixture(scope="module")
def trial():
    random = np.random.default_rng(1)
    frame = datasets.depression(45).dropna().sample(frac=0.9, random_state=0)
    frame["rater"], frame["w"] = random.integers(6, size=len(frame)), 1 + random.random(len(frame))
    frame["score"] += frame.rater + 2 * frame.site.str[-1].astype(int)
    return frame


def dense(result, frame, options):
    """The design, the errors' covariance and the outcomes', from the public estimates alone."""

    def same(name):
        return frame[name].to_numpy()[:, None] == frame[name].to_numpy()

    others = result.other_params.estimate
    if "repeated" in options:
        table = result.residual_covariance
        errors = table.loc[frame.week, frame.week].to_numpy() * same("patient")
    elif "variance" in options:
        errors = np.diag(np.exp(others.iloc[0] + others.iloc[1] * frame.baseline))
    else:
        errors = np.diag(others["sigma"] ** 2 / (frame.w if options else np.ones(len(frame))))
    whole, columns = errors, frame.assign(Intercept=1.0)
    for name, covariance in result.random_covariance.items() if "|" in result.formula else ():
        z = columns[covariance.columns].to_numpy()
        whole = whole + z @ covariance.to_numpy() @ z.T * same(name)
    return columns[result.params.index].to_numpy(), errors, whole


def gls(x, y, covariance):
    weighted = np.linalg.solve(covariance, x).T
    return np.linalg.solve(weighted @ x, weighted @ y), weighted @ x


@pytest.mark.parametrize("name", MODELS)
def test_quantile_residuals_are_whitened_and_scaled_by_their_own_variance(trial, name):
    terms, options = MODELS[name]
    found = fit(FIXED + terms, trial, **options).quantile_resid
    frame = trial.sort_values(["patient", "week"])
    x, errors, whole = dense(fit(FIXED + terms, frame, **options), frame, options)
    inverse = np.linalg.inv(whole)
    left = inverse - inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)
    root = np.linalg.cholesky(errors)
    expected = root.T @ left @ frame.score / np.sqrt(np.diag(root.T @ left @ root))
    assert_allclose(found[frame.index], expected, atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_a_row_is_left_out_as_generalised_least_squares_would(trial, name):
    terms, options = MODELS[name]
    result, y = fit(FIXED + terms, trial, **options), trial.score.to_numpy()
    (x, _, whole), table = dense(result, trial, options), result.influence()
    before, information = gls(x, y, whole)
    for row in (0, 17, 60):
        rest = np.arange(len(y)) != row
        kept = whole[np.ix_(rest, rest)]
        after = gls(x[rest], y[rest], kept)[0]
        left = y - x @ after
        missed = left[row] - whole[row, rest] @ np.linalg.solve(kept, left[rest])
        distance = (before - after) @ information @ (before - after) / 3
        assert_allclose(table.iloc[row][["loo_resid", "cooks_d"]], [missed, distance], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "level"),
    [
        ("slopes", "patient"),
        ("nested", "site"),
        ("unstructured", "patient"),
        ("ar1 in sites", "site"),
    ],
)
def test_a_whole_group_has_its_own_cooks_distance(trial, name, level):
    terms, options = MODELS[name]
    result, y = fit(FIXED + terms, trial, **options), trial.score.to_numpy()
    (x, _, whole), found = dense(result, trial, options), result.influence()[f"cooks_d({level})"]
    before, information = gls(x, y, whole)
    for group in trial[level].unique()[:4]:
        rest = (trial[level] != group).to_numpy()
        move = before - gls(x[rest], y[rest], whole[np.ix_(rest, rest)])[0]
        assert_allclose(found[~rest], move @ information @ move / 3, rtol=1e-5)


def test_a_counted_row_has_the_measures_of_one_copy(trial):
    frame, formula = trial.assign(n=1 + trial.rater % 3), FIXED + " + (1 | patient)"
    counted = fit(formula, frame, weights=Frequency("n"))
    copies = fit(formula, frame.loc[frame.index.repeat(frame.n)].reset_index(drop=True))
    firsts = frame.n.cumsum() - 1
    assert_allclose(counted.influence(), copies.influence().iloc[firsts], atol=1e-3)
    assert_allclose(counted.quantile_resid, copies.quantile_resid.iloc[firsts], atol=1e-3)


def test_inflation_and_stability_count_rows_by_their_information(trial):
    frame = trial.assign(baseline=trial.baseline + 2 * trial.week)
    result = fit(FIXED + " + (1 | patient)", frame)
    covariance = result.cov_params().to_numpy()
    squared = covariance[1, 2] ** 2 / (covariance[1, 1] * covariance[2, 2])
    assert_allclose(result.vif(), 1 / (1 - squared))
    expected = np.linalg.eigvalsh(np.linalg.inv(covariance))[::-1]
    sigma = result.other_params.estimate["sigma"]
    assert_allclose(result.stability().eigenvalues, expected * sigma**2, rtol=1e-6)


@pytest.mark.parametrize("name", ["slopes", "unstructured"])
def test_sensitivity_leaves_out_whole_patients_and_tries_least_squares(trial, name):
    terms, options = MODELS[name]
    row = fit(FIXED + terms, trial, **options).sensitivity().loc["week"]
    ps = {
        patient: fit(FIXED + terms, trial[trial.patient != patient], **options).pvalues["week"]
        for patient in trial.patient.unique()
    }
    assert row.left_out == max(ps, key=ps.get)
    assert row.left_out_p == pytest.approx(max(ps.values()), rel=1e-4)
    plain = fit(FIXED, trial, cluster="patient")
    assert_allclose([row.robust_estimate, row.robust_p], [plain.params.week, plain.pvalues.week])


def test_least_squares_is_clustered_by_the_widest_groups(trial):
    result = fit(FIXED + " + (1 | site/patient)", trial, variance="~ arm", se="KR")
    assert_allclose(result.sensitivity().robust_p, fit(FIXED, trial, cluster="site").pvalues)


def test_one_patient_among_many_who_carries_a_slope_is_found():
    random, patient = np.random.default_rng(0), np.arange(400).repeat(4)
    frame = pd.DataFrame({"patient": patient, "x": random.normal(size=400)[patient]})
    frame["y"] = random.normal(size=400)[patient] + random.normal(size=1600)
    frame.loc[patient == 123, ["x", "y"]] += [15, 15]
    row = fit("y ~ x + (1 | patient)", frame).sensitivity().loc["x"]
    assert row.verdict == "changes" and "leaving out patient 123" in row.changed_by


def test_a_coefficient_that_rests_on_one_patient_cannot_survive():
    frame = datasets.depression().eval("special = patient == 7")
    frame["score"] += 40 * frame.special
    table = fit(FIXED + " + special + (1 | patient)", frame).sensitivity()
    row = table.loc["special[T.True]"]
    assert row.left_out == 7 and "cannot be estimated" in row.changed_by
    assert table.survives["week"]


def test_variance_alone_leaves_out_rows_by_reml(trial):
    row = fit(FIXED, trial, variance="~ arm").sensitivity().loc["week"]
    rest = fit(FIXED, trial.drop(index=row.left_out), variance="~ arm")
    assert row.left_out_p == pytest.approx(rest.pvalues["week"], rel=1e-4)


def test_a_stream_has_no_deletions(trial):
    result = fit(FIXED + " + (1 | patient)", lambda: [trial[:60], trial[60:]])
    for member in (result.influence, result.sensitivity):
        with pytest.raises(NotAvailableError, match="comes in chunks"):
            member()
