import numpy as np
import pandas as pd
import patsy
import pytest
from conftest import synthetic
from numpy.testing import assert_allclose
from oracles import assert_same_fit, quiet_fit
from scipy.optimize import minimize_scalar
from sklearn.linear_model import Ridge as SklearnRidge

from formulareg import FormulaRegError, Ridge, fit
from formulareg.estimators.least_squares import ridge_cv

FORMULA = "y ~ g + x + z + I(x + z)"


def textbook(formula, data, ridge, weights=None):
    """Coefficients, covariance, effective df and leave-one-out error, by the plain formulas."""
    y, x = patsy.dmatrices(formula, data, return_type="dataframe")
    names, y, x = x.columns, y.to_numpy().ravel(), x.to_numpy()
    w = np.ones(len(y)) if weights is None else data[weights].to_numpy()
    d = np.ones(len(names))
    if ridge.standardize:
        d = np.average((x - np.average(x, axis=0, weights=w)) ** 2, axis=0, weights=w)
    if "Intercept" in names:
        d[0] = ridge.penalize_intercept
    gram = x.T @ (x * w[:, None])
    bread = np.linalg.inv(gram + ridge.strength * np.diag(d))
    params = bread @ x.T @ (w * y)
    residuals, df = y - x @ params, np.trace(bread @ gram)
    cov = w @ residuals**2 / (len(y) - df) * bread @ gram @ bread
    loo = np.average((residuals / (1 - w * np.sum(x @ bread * x, axis=1))) ** 2, weights=w)
    return pd.Series(params, names), pd.DataFrame(cov, names, names), df, loo


def wide(rows=30, columns=200):
    random = np.random.default_rng(0)
    x = random.normal(3, 1, (rows, columns)) * random.uniform(0.5, 4, columns)
    x += random.normal(size=(rows, 1)) * 5
    data = pd.DataFrame(x).add_prefix("x")
    formula = "y ~ " + " + ".join(data)
    return formula, data.assign(
        y=x[:, :20].mean(axis=1) + random.normal(size=rows), w=random.uniform(1, 3, rows)
    )


@pytest.mark.parametrize("shape", ["tall", "wide", "no intercept"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "ridge", [Ridge(4.0), Ridge(4.0, True), Ridge(4.0, False, True), Ridge(0.3, True, True)]
)
def test_the_closed_form_and_its_errors(df, shape, ridge, weights):
    formula, data = {"tall": (FORMULA, df), "wide": wide(), "no intercept": ("y ~ 0 + x + z", df)}[
        shape
    ]
    result = fit(formula, data, ridge=ridge, weights=weights)
    params, cov, effective, loo = textbook(formula, data, ridge, weights)
    assert_allclose(result.params, params, rtol=1e-6, atol=1e-9)
    assert_allclose(result.bse, np.sqrt(np.diag(cov)), rtol=1e-4)
    assert_allclose([result.df_resid, result.loo_mse], [len(data) - effective, loo], rtol=1e-5)
    assert_allclose(result.predict(data), result.fittedvalues)
    total = np.average(
        (data.y - (shape != "no intercept") * np.average(data.y, weights=weights and data.w)) ** 2,
        weights=weights and data.w,
    )
    assert_allclose(result.rsquared, 1 - result.mse / total)
    assert result.verification.agrees and not result.aliased
    row = result.path.loc[ridge.strength]
    assert_allclose(row[params.index], result.params, rtol=1e-7, atol=1e-11)
    assert_allclose(row[["df", "cv_error"]], [effective, loo], rtol=1e-5)


def test_scikit_learn_agrees():
    formula, data = wide()
    theirs = SklearnRidge(alpha=2.5).fit(data.drop(columns=["y", "w"]), data.y)
    assert_allclose(fit(formula, data, ridge=2.5).params, [theirs.intercept_, *theirs.coef_])


def test_leave_one_out_error_is_that_of_real_refits():
    data = synthetic(25)
    errors = [
        data.y[i] - quiet_fit(FORMULA, data.drop(i), ridge=3).predict(data.loc[[i]])[i]
        for i in data.index
    ]
    assert_allclose(fit(FORMULA, data, ridge=3).loo_mse, np.mean(np.square(errors)))


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_cross_validation_finds_the_minimum_at_any_scale(df, shape, unit):
    formula, data = ("y ~ x + z + w", df) if shape == "tall" else wide()
    found = minimize_scalar(
        lambda log: textbook(formula, data, Ridge(np.exp(log)))[3],
        bounds=(-3, 12),
        options={"xatol": 1e-8},
    )
    assert -2.9 < found.x < 11.9
    result = fit(
        formula, (data * 1 if shape == "wide" else data[["x", "z", "w", "y"]]) * unit, ridge="cv"
    )
    assert_allclose(result.ridge, np.exp(found.x) * unit**2, rtol=1e-3)
    assert_allclose(result.loo_mse, found.fun * unit**2, rtol=1e-8)
    assert result.path.cv_error.idxmin() == result.ridge


def test_cross_validation_says_when_there_is_no_interior_minimum(df):
    assert "lower limit" in " ".join(
        str(fit("y ~ x", df.assign(y=2 * df.x), ridge="cv").summary()).split()
    )
    useless = df.assign(y=fit("y ~ x", df).resid)
    result = fit("y ~ x", useless, ridge="cv")
    assert "upper limit" in " ".join(str(result.summary()).split())
    assert result.df_model < 1e-5


def test_k_fold_error_is_that_of_real_refits_and_is_seeded(df):
    result = fit(FORMULA, df, ridge=Ridge("cv", folds=4, seed=3))
    fold = np.random.default_rng(3).permutation(len(df)) % 4
    strength = result.path.index[len(result.path) // 2]
    errors = [
        df.y[fold == k] - fit(FORMULA, df[fold != k], ridge=strength).predict(df[fold == k])
        for k in range(4)
    ]
    assert_allclose(result.path.cv_error[strength], np.mean(pd.concat(errors) ** 2))
    assert fit(FORMULA, df, ridge=Ridge("cv", folds=4, seed=3)).ridge == result.ridge
    assert fit(FORMULA, df, ridge=Ridge("cv", folds=4, seed=4)).ridge != result.ridge


@pytest.mark.parametrize("unit", [1.0, 1e7])
def test_k_fold_errors_keep_their_digits_along_the_whole_path(df, unit):
    data = df.assign(x=df.x * unit, z=df.z / unit)
    path = fit("y ~ x + z + w", data, ridge=Ridge("cv", folds=2)).path.cv_error.iloc[::7]
    fold = np.random.default_rng(0).permutation(len(df)) % 2
    for strength, error in path.items():
        fits = [fit("y ~ x + z + w", data[fold != k], ridge=strength) for k in (0, 1)]
        misses = [(data.y - own.predict(data))[fold == k] for k, own in enumerate(fits)]
        assert_allclose(error, np.mean(pd.concat(misses) ** 2), rtol=1e-8)


def patients(width=8):
    """Synthetic. Each patient's rows are nearly copies, so one of them gives away the rest."""
    random, patient = np.random.default_rng(0), np.repeat(np.arange(24), 5)
    values = random.normal(size=(24, width + 1))[patient] + random.normal(0, 0.1, (120, width + 1))
    values[:, 0] += 0.7 * values[:, 1]
    data = pd.DataFrame(values, columns=["y", *(f"x{j}" for j in range(width))])
    formula = "y ~ " + " + ".join(data.columns[1:])
    return formula, data.assign(patient=patient, ward=patient // 4, w=random.uniform(1, 3, 120))


@pytest.mark.parametrize(
    ("width", "cluster", "whole", "folds"),
    [
        (8, "patient", "patient", 10),
        (130, "patient", "patient", 10),
        (8, ["patient", "ward"], "ward", 6),
    ],
)
def test_folds_keep_clusters_whole(width, cluster, whole, folds):
    formula, data = patients(width)
    result = fit(formula, data, ridge=Ridge("cv", seed=3), cluster=cluster, weights="w")
    fold = (np.random.default_rng(3).permutation(data[whole].nunique()) % folds)[data[whole]]
    x, misses = data.filter(like="x"), data.y.copy()
    for held in (fold == k for k in range(folds)):
        peer = SklearnRidge(result.ridge).fit(x[~held], data.y[~held], data.w[~held])
        misses[held] -= peer.predict(x[held])
    error = np.average(misses**2, weights=data.w)
    assert_allclose(result.path.cv_error.min(), error, rtol=1e-6)
    summary = " ".join(str(result.summary()).split())
    assert f"{folds}-fold" in summary and f"cross-validated MSE {error:#.4g}" in summary


@pytest.mark.filterwarnings("ignore:in_. is far outside its range")
@pytest.mark.parametrize("one_fold_a_pass", [False, True])
def test_folds_of_nearly_equal_columns_with_a_level_for_each_cluster(one_fold_a_pass, monkeypatch):
    if one_fold_a_pass:
        monkeypatch.setattr(ridge_cv, "MAX_DENSE_VALUES", 1)
    a, gap, noise = np.random.default_rng(0).normal(size=(3, 60))
    data = pd.DataFrame({"y": a + noise, "a": a, "b": a + 1e-8 * gap, "site": np.arange(60) % 6})
    data = data.join(pd.get_dummies(data.site, prefix="in", dtype=float, drop_first=True))
    formula = "y ~ a + b + in_1 + in_2 + in_3 + in_4 + in_5"
    result = fit(formula, data, ridge="cv", cluster="site")
    misses = [
        data.y[own] - fit(formula, data[~own], ridge=result.ridge).predict(data[own])
        for own in (data.site == site for site in range(6))
    ]
    assert_allclose(result.path.cv_error.min(), np.mean(pd.concat(misses) ** 2), rtol=1e-6)


def test_clustered_folds_are_the_same_in_chunks_and_reach_the_report(tmp_path):
    formula, data = patients()
    result = fit(formula, data, ridge="cv", cluster="patient")
    assert result.ridge > 3 * fit(formula, data, ridge="cv").ridge
    mixed = data.sample(frac=1, random_state=0)
    chunks = fit(formula, lambda: (mixed[:7], mixed[7:]), ridge="cv", cluster="patient")
    assert_allclose(chunks.path.cv_error.min(), result.path.cv_error.min())
    page = result.report(tmp_path / "ridge.html").read_text()
    assert "from the other folds" in page and "from all the others" not in page


def test_a_ridge_fit_gives_no_tests_and_says_why(df):
    result = fit(FORMULA, df, ridge=2)
    assert list(result.table()) == ["estimate", "se", "std_estimate"]
    for member in [lambda: result.pvalues, result.conf_int, result.anova]:
        with pytest.raises(FormulaRegError, match="bias"):
            member()
    text = " ".join(str(result.summary()).split())
    assert "½·Σ residual² + ½·λ·Σ coefficient², intercept not penalised" in text
    assert "bias" in text


@pytest.mark.parametrize("ridge", [-1, np.nan, np.inf, "auto", True, [1, 2]])
def test_a_bad_strength_is_refused(df, ridge):
    with pytest.raises(FormulaRegError, match="not a strength"):
        fit(FORMULA, df, ridge=ridge)


def test_a_strength_of_zero_is_least_squares(df):
    assert_same_fit(fit("y ~ x", df, ridge=Ridge(0)), fit("y ~ x", df))


@pytest.mark.parametrize(
    ("y", "plain", "shrunk"),
    [((1, 1), (1, 0), (0.97345, 0.04425)), ((1.1, 1), (1.1, -1), (1.02655, -0.04425))],
)
def test_two_rows_are_unstable_without_ridge(y, plain, shrunk):
    data = {"x": [0, 0.1], "y": y}
    assert_allclose(fit("y ~ x", data).params, plain, atol=1e-12)
    result = fit("y ~ x", data, ridge=Ridge(0.05, penalize_intercept=True))
    assert_allclose(result.params, shrunk, atol=5e-6)
    x, found = np.array([[1, 0], [1, 0.1]]), result.stability()
    assert_allclose(found.eigenvalues, np.linalg.eigvalsh(x.T @ x)[::-1])
    assert_allclose(found.ridge_eigenvalues, found.eigenvalues + 0.05)
    assert_allclose(found.amplification, np.linalg.norm(np.linalg.inv(x), 2))
    response = np.linalg.solve(x.T @ x + 0.05 * np.eye(2), x.T)
    assert_allclose(found.ridge_amplification, np.linalg.norm(response, 2))
    assert_allclose(np.linalg.norm(found.worst_change), found.ridge_amplification)
    assert_allclose(found.sensitivity, np.linalg.norm(response, axis=1))


def test_stability_names_the_columns_of_each_near_dependency(df):
    noise = np.random.default_rng(1).normal(size=(3, len(df)))
    data = df.assign(a=noise[0], b=noise[0] + 1e-3 * noise[1], c=df.z + 2 * df.w + 1e-5 * noise[2])
    formula = "y ~ x + a + b + z + w + c"
    found = fit(formula, data).stability()
    assert [d.columns for d in found.dependencies] == [("z", "w", "c"), ("a", "b")]
    design = np.asarray(patsy.dmatrix(formula[3:], data))
    assert_allclose(found.condition_number, np.linalg.cond(design / np.linalg.norm(design, axis=0)))
    assert "z, w, c" in repr(found)


@pytest.mark.parametrize("units", [(1, 1, 1e18), (1e-20, 1, 1e20), (1e20, 1e-20, 1), (1, 1e-99, 1)])
def test_stability_in_mixed_units(units):
    x = np.random.default_rng(2).normal(size=(40, 4)) @ np.triu(np.ones((4, 4))) + 3
    found = fit("y ~ a + b + c", pd.DataFrame(x * [*units, 1], columns=list("abcy"))).stability()
    # Rescaling changes an inverse and a determinant in known ways, which needs no small numbers.
    design, units = np.column_stack([np.ones(40), x[:, :3]]), np.array([1.0, *units])
    assert_allclose(found.amplification, np.linalg.norm(np.linalg.pinv(design).T / units, 2))
    assert_allclose(found.ridge_amplification, found.amplification)
    assert_allclose(found.eigenvalues.prod(), np.linalg.det(design.T @ design) * units.prod() ** 2)


def test_stability_finds_every_condition_index_beside_an_exact_dependency(df):
    noise = np.random.default_rng(3).normal(size=(3, len(df)))
    data = df.assign(a=df.x + 1e-2 * noise[0], b=df.z + 1e-5 * noise[1], c=df.w + 1e-9 * noise[2])
    formula = "y ~ x + z + w + a + b + c + g + I(2 * (g == g.min()))"
    design = np.asarray(patsy.dmatrix(formula[3:], data))
    values = np.linalg.svd(design / np.linalg.norm(design, axis=0), compute_uv=False)
    exact, *near = quiet_fit(formula, data).stability().dependencies
    assert exact.condition_index == np.inf and "x" not in exact.columns
    assert_allclose([d.condition_index for d in near], values[0] / values[-2:-5:-1], rtol=1e-5)
    assert [d.columns for d in near] == [("w", "c"), ("z", "b"), ("x", "a")]


@pytest.mark.parametrize("levels", [2, 7, 40])
def test_stability_of_a_balanced_design(levels):
    data = {"g": np.arange(4 * levels) % levels, "y": np.arange(4.0 * levels)}
    assert_allclose(fit("y ~ 0 + C(g)", data).stability().ridge_amplification, 0.5)


def test_stability_under_ridge_does_not_depend_on_the_solver(df):
    closed, iterated = (fit(FORMULA, df, ridge=3, solver=s).stability() for s in ("auto", "lbfgs"))
    assert_allclose(iterated.worst_change, closed.worst_change)


def test_stability_of_a_wide_design():
    formula, data = wide(10, 25)
    design = np.asarray(patsy.dmatrix(formula[3:], data))
    found = fit(formula, data, ridge=2).stability()
    penalised = design.T @ design + 2 * np.diag([0] + [1] * 25)
    assert_allclose(found.ridge_eigenvalues, np.linalg.eigvalsh(penalised)[::-1])
    assert found.condition_number == np.inf


def test_leave_one_out_error_counts_a_gross_outlier():
    x, z, y = np.random.default_rng(4).normal(size=(3, 40))
    y += x
    x[0] = 3e6
    errors = fit("y ~ x + z", {"x": x, "z": z, "y": y}, ridge="cv").path.cv_error[::12]
    design = np.column_stack([np.ones(40), x, z])

    def miss(row, strength):
        rest = np.vstack([np.delete(design, row, axis=0), strength**0.5 * np.eye(3)[1:]])
        return y[row] - design[row] @ np.linalg.lstsq(rest, [*np.delete(y, row), 0, 0], rcond=0)[0]

    expected = [np.mean([miss(row, at) ** 2 for row in range(40)]) for at in errors.index]
    assert_allclose(errors, expected, rtol=1e-3)


def test_k_fold_copes_with_cells_that_lie_in_one_fold():
    for seed in range(40):
        data = synthetic(20, seed).assign(y=lambda d: d.x + 1e-8 * d.y)
        assert fit("y ~ x + g * h", data, ridge=Ridge("cv", folds=5)).rsquared > 0.99
