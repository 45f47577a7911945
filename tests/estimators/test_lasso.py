"""The lasso and the elastic net, against scikit-learn, glmnet and the optimality conditions."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import REFERENCE, reference_cases
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds_of_fit import huber, varied
from numpy.testing import assert_allclose

from formulareg import (
    MLE,
    ConvergenceError,
    FormulaRegError,
    Frequency,
    Lasso,
    NotAvailableError,
    Repeated,
    Ridge,
    Sampling,
    compare,
    fit,
    load,
    table,
)
from formulareg.cli import main
from formulareg.numerics.lasso import ActiveSet

DATA, TERMS = varied(), "g + x + z + w + h + year"
FORMULA = f"y ~ {TERMS}"


def sparse(rows, columns, seed=0, shared=0.5):
    """Synthetic, with correlated columns in mixed units, of which three matter."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns)) + shared * random.normal(size=(rows, 1))
    y = x[:, :3] @ [2, -1, 0.5][:columns] + random.normal(size=rows)
    x = (x + random.normal(size=columns)) * 2 ** random.uniform(-2, 2, columns)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def chunks(frame, size):
    return lambda: (frame.iloc[start : start + size] for start in range(0, len(frame), size))


def spreads(x, weights):
    centred = x - np.average(x, axis=0, weights=weights)
    found = np.sqrt(np.average(centred**2, axis=0, weights=weights))
    return np.where(np.ptp(x, axis=0) > 0, found, 1.0)


def by_sklearn(x, y, weights, lasso, ridge=0.0, standardize=True, intercept=True):
    """The intercept and the slopes. Both penalties are standardised, or neither."""
    models = pytest.importorskip("sklearn.linear_model")
    scales = spreads(x, weights) if standardize else 1.0
    model = models.ElasticNet(
        (lasso + ridge) / weights.sum(),
        l1_ratio=lasso / (lasso + ridge),
        fit_intercept=intercept,
        tol=1e-13,
        max_iter=1_000_000,
    ).fit(x / scales, y, sample_weight=weights)
    return np.append(model.intercept_, model.coef_ / scales)


def assert_optimal(result, x, y, weights, scales, curvatures=0.0, rtol=1e-7):
    """The conditions that are necessary and sufficient, worked out from the rows."""
    slopes = result.params.drop("Intercept", errors="ignore").to_numpy()
    residuals = y - x @ slopes - result.params.get("Intercept", 0.0)
    assert_allclose(result.resid, residuals, atol=1e-8)
    if "Intercept" in result.params:
        assert_allclose(weights @ residuals, 0, atol=1e-7)
        x = x - x.mean(axis=0)
    pulls = ((weights * residuals) @ x - curvatures * slopes) / (result.lasso * scales)
    assert_allclose(pulls[slopes != 0], np.sign(slopes[slopes != 0]), rtol=rtol)
    assert (np.abs(pulls) <= 1 + rtol).all()


def penalised(cases):
    return [case for case in cases if case["kind"] == "penalised" and "lasso" in case["options"]]


@pytest.mark.parametrize("case", reference_cases("models/cases.json", penalised))
def test_glmnets_answer(case):
    data = pd.read_csv(REFERENCE / "models" / case["data"])
    found, expected = fit(case["formula"], data, **case["options"]).params, case["expect"]["params"]
    assert list(found.index) == list(expected)
    assert_allclose(found, list(expected.values()), rtol=1e-5, atol=0)


@pytest.mark.parametrize("shape", [(80, 12), (25, 120)], ids=["tall", "wide"])
@pytest.mark.parametrize("ridge", [0.0, 2.0, 400.0])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
def test_scikit_learns_answer(shape, ridge, standardize, intercept):
    frame = sparse(*shape)
    x, weights = frame.drop(columns="y"), np.random.default_rng(1).uniform(0.5, 2, len(frame))
    result = fit(
        f"y ~ {int(intercept)} + {' + '.join(x)}",
        frame.assign(w=weights),
        weights="w",
        lasso=Lasso(4.0, standardize),
        ridge=Ridge(ridge, standardize),
    )
    expected = by_sklearn(x.to_numpy(), frame.y, weights, 4.0, ridge, standardize, intercept)
    expected = expected[1 - intercept :]
    assert_allclose(result.params, expected, atol=1e-7)
    assert ((result.params == 0) == (expected == 0)).all()
    assert_allclose(result.predict(frame), result.fittedvalues, atol=1e-9)
    assert (result.lasso, result.ridge) == (4.0, ridge)
    assert result.verification.method == "duality" and result.verification.loglik_gap < 1e-7


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(3, 40),
    st.integers(1, 90),
    st.integers(0, 10_000),
    st.sampled_from([0.0, 0.5, 30.0]),
    st.floats(-3, 2),
    st.sampled_from([0.0, 1e-4, 1.0, 100.0]),
    st.booleans(),
    st.booleans(),
)
def test_any_fit_is_optimal(rows, columns, seed, shared, power, ridge, standardize, is_coarse):
    frame = sparse(rows, columns, seed, shared)
    if is_coarse:  # ties, repeats and constants
        frame = (frame > frame.mean()).astype(float)
    x, ones = frame.drop(columns="y").to_numpy(), np.ones(rows)
    result = fit("y ~ .", frame, lasso=Lasso(10**power, standardize), ridge=ridge)
    scales = spreads(x, ones) if standardize else 1.0
    assert_optimal(result, x, frame.y, ones, scales, ridge, 1e-5)
    assert ridge or (result.params != 0).sum() <= rows


@pytest.mark.parametrize("ridge", [30.0, 3_000.0])
def test_an_elastic_net_that_keeps_far_more_columns_than_rows(ridge):
    frame, ones = sparse(20, 900), np.ones(20)
    result, x = fit("y ~ .", frame, lasso=0.05, ridge=ridge), frame.drop(columns="y").to_numpy()
    assert 300 < (result.params != 0).sum() < 900
    assert_optimal(result, x, frame.y, ones, spreads(x, ones), ridge)


def test_the_path_stops_before_it_fits_rounding():
    frame = sparse(100, 3)
    close = frame.assign(x3=frame.x0 + 1e-10 * np.cos(np.arange(100)))
    found, expected = (fit("y ~ .", own, lasso="cv").fittedvalues for own in (close, frame))
    assert_allclose(found, expected, atol=1e-6)


def errors_by_sklearn(x, y, weights, folds, strength, ridge=0.0):
    total = 0.0
    for fold in np.unique(folds):
        kept, share = folds != fold, weights[folds != fold].sum() / weights.sum()
        w = by_sklearn(x[kept], y[kept], weights[kept], share * strength, share * ridge)
        total += weights[~kept] @ (y - w[0] - x @ w[1:])[~kept] ** 2
    return total / weights.sum()


@pytest.mark.parametrize("shape", [(60, 8), (24, 50)], ids=["tall", "wide"])
@pytest.mark.parametrize("ridge", [0.0, 5.0])
@pytest.mark.parametrize("cluster", [None, "firm"])
def test_cross_validation_equals_refits_on_each_fold(shape, ridge, cluster):
    frame = sparse(*shape)
    frame["x4"] = np.arange(len(frame)) == 7  # one fold lacks it
    x, y = frame.drop(columns="y").astype(float), frame.y.to_numpy()
    weights, firm = np.linspace(1, 3, len(y)), np.arange(len(y)) // 3
    folds = np.random.default_rng(5).permutation(firm.max() + 1 if cluster else len(y)) % 4
    result = fit(
        f"y ~ {' + '.join(x)}",
        x.assign(y=y, w=weights, firm=firm),
        lasso=Lasso("cv", folds=4, seed=5),
        ridge=Ridge(ridge, True),
        weights="w",
        cluster=cluster,
    )
    path, folds = result.path, folds[firm] if cluster else folds
    assert result.lasso == path.cv_error.idxmin() and path.index.name == "lasso"
    assert_allclose(path.loc[result.lasso].iloc[2:], result.params, atol=1e-9)
    assert (path.iloc[-1, 3:] == 0).all() and (path.iloc[-2, 3:] != 0).any()
    for strength in [result.lasso, path.index[-1], path.index[-20]]:
        expected = errors_by_sklearn(x.to_numpy(), y, weights, folds, strength, ridge)
        assert_allclose(path.cv_error[strength], expected, rtol=1e-7)
    assert "chosen by 4-fold" in str(result.summary())


@pytest.mark.parametrize("terms", [TERMS, f"0 + {TERMS}", "0 + x + z", "C(g, Sum) * x"])
def test_folds_of_single_rows_on_any_design(terms):
    frame = DATA[:20]
    result = fit(f"y ~ {terms}", frame, lasso=Lasso("cv", folds=500))
    lasso, rows = result.lasso * 19 / 20, [frame[i : i + 1] for i in range(20)]
    fits = [fit(result.formula, frame.drop(row.index), lasso=lasso) for row in rows]
    errors = [(row.y - own.predict(row)).item() ** 2 for row, own in zip(rows, fits)]
    assert_allclose(result.path.cv_error[result.lasso], np.mean(errors), rtol=1e-7)
    assert "20-fold" in str(result.summary())


def test_the_path_reaches_columns_in_small_units_and_a_noiseless_outcome():
    frame = sparse(200, 4).assign(x3=lambda own: own.x3 * 1e7)
    found = fit("y ~ .", frame, lasso=Lasso("cv", standardize=False))
    assert_allclose(found.params[1:4], fit("y ~ .", frame).params[1:4], rtol=0.1)
    found = fit("y ~ .", sparse(30, 60).assign(y=lambda own: own.x5 - own.x9), lasso="cv")
    assert_allclose(found.params[found.params.abs() > 1e-4], [1, -1], rtol=1e-4)


def test_nothing_to_predict():
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "y": [1.0, -1, 0, 0.2, -1, 1.1]})
    result = fit("y ~ x", frame, lasso="cv")
    assert result.params.x == 0 and "nothing to predict" in str(result.summary())
    assert fit("y ~ 1", frame, lasso=1).params.item() == pytest.approx(frame.y.mean())
    assert fit("y ~ x", frame.assign(y=3.0), lasso=1).params.tolist() == pytest.approx([3, 0])
    for formula, own in [("y ~ 1", frame), ("y ~ x", frame.assign(y=3.0)), ("y ~ x", frame[:2])]:
        with pytest.raises(FormulaRegError, match="three rows or more"):
            fit(formula, own, lasso="cv")


@pytest.mark.parametrize("rows", [120, 6], ids=["tall", "wide"])
def test_repeated_and_constant_columns(rows):
    frame = DATA[:rows].assign(twin=lambda own: 3 * own.x, one=0.1, none=0.0)
    result = fit("y ~ x + twin + one + none + z + w + year", frame, lasso=0.5)
    expected = fit("y ~ x + z + w + year", frame, lasso=0.5)
    assert_allclose(result.params[expected.params.index], expected.params, rtol=1e-8)
    assert (result.params[["twin", "one", "none"]] == 0).all() and not result.aliased
    assert result.df_model == expected.df_model
    assert "weight for twin:" in str(result.summary()) and "twin" not in str(expected.summary())
    net = fit("y ~ x + twin + z", frame, lasso=0.5, ridge=Ridge(1.0, True))
    assert_allclose(net.params.x, 3 * net.params.twin)


def test_units_and_origins_change_nothing():
    expected = fit(FORMULA, DATA, lasso="cv")
    for shift, factor in [(1e7, 1.0), (0, 1e12), (0, 1e-12)]:
        data = DATA.assign(x=DATA.x * factor + shift, y=DATA.y / factor + shift)
        found = fit(FORMULA, data, lasso="cv")
        assert_allclose(found.lasso * factor, expected.lasso, rtol=1e-6)
        assert_allclose((found.predict(data) - shift) * factor, expected.fittedvalues, rtol=1e-6)


def test_a_far_column_without_an_intercept_keeps_its_own_spread():
    frame = DATA.assign(far=1e8 + DATA.x)
    largest = frame.y @ frame.far / frame.far.std(ddof=0)
    found = fit("y ~ 0 + g + far", frame, lasso=largest / 2).params
    assert_allclose(found, [0, 0, 0, frame.y @ frame.far / (frame.far @ frame.far) / 2], rtol=1e-6)


def test_a_vanishing_strength_is_least_squares_on_ill_conditioned_columns():
    formula = "y ~ x + t + I(t**2) + I(t**3)"
    data = DATA.assign(t=1990 + DATA.index % 30)
    assert_allclose(fit(formula, data, lasso=1e-14).params, fit(formula, data).params, rtol=1e-4)
    assert fit(formula, data, lasso=0).pvalues.notna().all()


def test_weights_and_offsets():
    repeated = DATA.loc[DATA.index.repeat(DATA.copies)]
    for options in [{"lasso": 20}, {"lasso": "cv", "cluster": "firm"}]:
        found = fit(FORMULA, DATA, weights=Frequency("copies"), **options)
        expected = fit(FORMULA, repeated, **options)
        assert_allclose(found.params, expected.params, rtol=1e-9)
        assert_allclose([found.lasso, found.aic], [expected.lasso, expected.aic])
    found = fit(FORMULA, DATA.assign(k=100 * DATA.w), weights=Sampling("k"), lasso="cv")
    assert_allclose(found.params, fit(FORMULA, DATA, weights="w", lasso="cv").params, rtol=1e-9)
    found = fit(f"{FORMULA} + offset(dose)", DATA, lasso="cv")
    expected = fit(f"I(y - dose) ~ {TERMS}", DATA, lasso="cv")
    assert_allclose(found.predict(DATA), expected.predict(DATA) + DATA.dose)


@pytest.mark.parametrize("columns", [6, 50], ids=["tall", "wide"])
def test_absorbed_effects_are_not_penalised(columns):
    frame, firm = sparse(40, columns), np.arange(40) // 4
    frame["x5"] = np.sqrt(firm + 0.1) - np.sqrt(firm + 0.1).mean()  # the effects take all of it
    within = (frame - frame.groupby(firm).transform("mean")).assign(x5=0.0)
    x = within.drop(columns="y")
    result = fit(f"y ~ {' + '.join(x)}", frame.assign(firm=firm), absorb="firm", lasso=3.0)
    expected = by_sklearn(x.to_numpy(), within.y, np.ones(40), 3.0)[1:]
    assert_allclose(result.params, expected, atol=1e-8)
    assert_allclose(result.predict(frame.assign(firm=firm)), frame.y - within.y + x @ expected)
    assert result.path.cv_error.isna().all()


@pytest.mark.parametrize("kind", ["chunks", "dask"])
def test_chunks_equal_memory(kind):
    frame = DATA.sort_values("g").assign(z=lambda own: own.z.mask(np.arange(120) // 25 == 1))
    stream = chunks(frame, 25)
    if kind == "dask":
        stream = pytest.importorskip("dask.dataframe").from_pandas(frame, 3, sort=False)
    for options in [{"lasso": 9, "ridge": 2}, {"lasso": "cv", "cluster": "firm", "weights": "w"}]:
        found, expected = (fit(FORMULA, own, **options) for own in (stream, frame))
        assert_allclose(found.params, expected.params, rtol=1e-8)
    assert_allclose(found.path, expected.path, rtol=1e-7, atol=1e-10)
    # Without clusters, chunks deal their rows into other folds.
    found, expected = (fit(FORMULA, own, lasso="cv").path for own in (stream, frame))
    assert_allclose(found.cv_error, expected.cv_error, rtol=0.15)


def test_more_columns_than_rows_in_chunks():
    frame = sparse(15, 30)
    found, expected = (
        fit("y ~ .", own, lasso=Lasso("cv", folds=15)) for own in (chunks(frame, 1), frame)
    )
    assert_allclose(found.path, expected.path, rtol=1e-6, atol=1e-9)


def test_the_elastic_nets_df_is_the_fits_derivative():
    frame, options = sparse(12, 30), {"lasso": 1.0, "ridge": 3.0}
    result = fit("y ~ .", frame, **options)
    nudged = [fit("y ~ .", frame.assign(y=frame.y + 1e-6 * e), **options) for e in np.eye(12)]
    moves = np.array([own.fittedvalues - result.fittedvalues for own in nudged])
    assert_allclose(result.df_model + 1, moves.trace() / 1e-6, rtol=1e-5)


@pytest.mark.parametrize("ridge", [0.0, 0.3])
@pytest.mark.parametrize("shape", [(12, 40), (40, 12)], ids=["tall", "wide"])
def test_a_path_has_the_points_that_single_solves_give(shape, ridge):
    random = np.random.default_rng(1)
    x = random.normal(size=shape) + 2 * random.normal(size=shape[1])
    x /= np.linalg.norm(x, axis=1)[:, None]
    problem = x, random.normal(size=shape[1]), np.ones(len(x)), np.full(len(x), ridge)
    strengths = 1.5 * ActiveSet(*problem).largest * np.logspace(0, -3, 90)
    expected = [ActiveSet(*problem).solve(strength) for strength in strengths]
    assert_allclose(ActiveSet(*problem).path(strengths), expected, atol=1e-10)


def test_the_gap_bounds_what_is_left_and_a_wrong_answer_raises(monkeypatch):
    x = np.random.default_rng(0).normal(size=(6, 20))
    x /= np.linalg.norm(x, axis=1)[:, None]
    solver, ones = ActiveSet(x, x[0] + x[1] + 1, np.ones(6), np.full(6, 0.3)), np.ones(6)
    values = []
    for strength in [0.9, 0.4, 0.2]:
        point = solver.solve(strength)
        values.append((solver.squares / 2 + 0.2 * np.abs(point).sum(), solver.gap(0.2 * ones)))
    assert all(0 < value - values[-1][0] <= gap for value, gap in values[:-1])
    solve = ActiveSet.solve
    monkeypatch.setattr(ActiveSet, "solve", lambda own, strength: solve(own, 1.001 * strength))
    with pytest.raises(ConvergenceError, match="could not be certified"):
        fit(FORMULA, DATA, lasso=20)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lasso": -1}, "lasso=-1 is not a strength"),
        ({"lasso": True}, "not a strength"),
        ({"family": "poisson"}, "family="),
        ({"loss": "absolute"}, "loss="),
        ({"loss": huber()}, "loss="),
        ({"variance": "~ g"}, "variance="),
        ({"repeated": Repeated("patient", "visit")}, "repeated="),
        ({"solver": "gd"}, "solver="),
        ({"instruments": "x ~ dose"}, "instruments="),
        ({"se": "HC1"}, "se="),
        ({"ridge": "cv"}, 'ridge="cv"'),
        ({"ridge": Ridge(1, penalize_intercept=True)}, "penalize_intercept"),
        ({"absorb": "firm"}, "absorb="),
        ({"cluster": ["firm", "year"]}, "cluster="),
        ({"weights": Frequency("copies")}, "Frequency"),
    ],
)
def test_refusals_name_the_option(options, words):
    with pytest.raises(FormulaRegError, match=words):
        fit(FORMULA, DATA, **{"lasso": "cv"} | options)


def test_other_refusals():
    for formula in ["y ~ x + (1 | firm)", "Surv(time, seen) ~ x", "censored(y, left=3) ~ x"]:
        with pytest.raises(FormulaRegError, match="lasso= does not combine"):
            fit(formula, DATA, lasso=1)
    with pytest.raises(FormulaRegError, match="only one"):
        fit(FORMULA, DATA.assign(firm=1), lasso="cv", cluster="firm")
    with pytest.raises(FormulaRegError, match="folds=1"):
        Lasso("cv", folds=1)
    with pytest.raises(TypeError, match="lasso="):
        MLE(FORMULA, DATA, lasso=1)


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}, {"weights": Sampling("w")}], ids=str)
def test_no_member_gives_an_error_or_a_test(options):
    result = fit(FORMULA, DATA, lasso=20, **options)
    assert result.bse.isna().all() and result.cov_params().isna().all(axis=None)
    assert "Std. error " not in str(result.summary()) and "p" not in result.table()
    effect = result.effect("x")
    assert effect.estimate.item() == pytest.approx(result.params.x) and effect.se.isna().all()
    for member in ["pvalues", "conf_int()", "anova()", "test('x = 0')", "predict_interval(DATA)"]:
        with pytest.raises(NotAvailableError, match="lasso"):
            eval(f"result.{member}")
    for member in ["stability", "influence", "sensitivity", "to_statsmodels"]:
        with pytest.raises(NotAvailableError, match="lasso"):
            getattr(result, member)()


def test_checks_judge_the_model_without_the_penalty():
    found, expected = (fit(FORMULA, DATA, lasso=own).checks() for own in (20, 0))
    assert_allclose(found.statistic, expected.statistic)
    assert fit("y ~ .", sparse(20, 40), lasso=3).checks().verdict["collinearity"] == "caution"


def test_tables_comparisons_plots_and_the_report(tmp_path):
    result, plain = fit("y ~ year + x + g + w", DATA, lasso=40), fit(FORMULA, DATA)
    assert (result.params[["year", "w"]] == 0).all()
    assert "Lasso λ" in str(table(plain, result))
    assert "no valid test" in compare(result, plain).tests.note.item()
    paths, errors = result.plot("lasso_path").axes
    strengths, slopes = paths.lines[0].get_data()
    assert_allclose(slopes, result.path.x * DATA.x.std(ddof=0))
    assert_allclose(errors.lines[0].get_ydata(), result.path.cv_error[strengths])
    text = result.report(tmp_path / "r.html", labels={"w": "<w>"}).read_text("utf-8")
    assert "kept 2 of 4 variables: x and g. It dropped year and &lt;w&gt;." in text
    assert "may still matter" in text and "lasso=40" in text and "95% CI" not in text
    text = result.report(tmp_path / "r.html", focus="w").read_text("utf-8")
    assert "lasso set the difference" in text and "no change" not in text
    text = fit(FORMULA, DATA, lasso=1e6).report(tmp_path / "r.html").read_text("utf-8")
    assert "kept 0 of 6 variables" in text and "no predictors" not in text


def test_a_wide_summary_lists_only_what_was_kept():
    result = fit("y ~ .", sparse(30, 200), lasso=10)
    text, dropped = str(result.summary()), (result.params == 0).sum()
    assert f"leaves out the {dropped} dropped columns" in text and len(text.splitlines()) < 60


def test_the_command_line(tmp_path, capsys):
    DATA.to_csv(path := tmp_path / "a.csv", index=False)
    for flags, options in [
        ("--lasso 20", {"lasso": 20}),
        ("--lasso 20 --no-standardize --ridge 3", {"lasso": Lasso(20, False), "ridge": 3}),
        (
            "--lasso cv --folds 4 --seed 2 --ridge 3 --standardize",
            {"lasso": Lasso("cv", folds=4, seed=2), "ridge": Ridge(3, True)},
        ),
    ]:
        saved, expected = tmp_path / "m.json", fit(FORMULA, DATA, **options)
        assert not main(["fit", FORMULA, str(path), *flags.split(), "--json", "--save", str(saved)])
        printed = json.loads(capsys.readouterr().out)
        assert_allclose([*printed["params"].values()], expected.params, rtol=1e-9)
        assert_allclose(printed["lasso"], expected.lasso)
        assert_allclose(load(saved).path, expected.path, rtol=1e-7, atol=1e-10)


def test_the_scikit_learn_wrapper_searches_the_strength():
    selection = pytest.importorskip("sklearn.model_selection")
    from formulareg.sklearn import FormulaRegressor

    search = selection.GridSearchCV(FormulaRegressor(FORMULA), {"lasso": [1e6, 5.0]}, cv=3)
    best = search.fit(DATA, DATA.y).best_estimator_.result_
    assert_allclose(best.params, fit(FORMULA, DATA, lasso=5.0).params)


def test_it_needs_no_scikit_learn():
    code = (
        "import sys, formulareg as fr; fr.fit('y ~ age', fr.datasets.remission(), lasso='cv'); "
        "sys.exit('sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
