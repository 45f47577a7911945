"""Every solver and loss through `fit`."""

import numpy as np
import patsy
import pytest
import statsmodels.formula.api as smf
from conftest import synthetic
from numpy.testing import assert_allclose
from oracles import quiet_fit
from scipy import optimize, stats

from formulareg import (
    SGD,
    ConvergenceError,
    FormulaRegError,
    GaussianMLE,
    GradientDescent,
    LaplaceMLE,
    Loss,
    Penalty,
    Ridge,
    fit,
)

SOLVERS = ["newton", "lbfgs", "cg", "gd", "sgd"]
UNSCALED = "y ~ g * I(x * 1e5) + I(z / 1e4) + year + C(firm)"
HUBER = Loss(
    lambda r: np.where(abs(r) <= 2, r**2 / 2, 2 * abs(r) - 2), lambda r: np.clip(r, -2, 2), "Huber"
)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ridge": 5.0},
        {"weights": "w"},
        {"absorb": "h"},
        {"ridge": Ridge("cv", True), "weights": "w"},
    ],
)
@pytest.mark.parametrize("solver", SOLVERS)
def test_each_solver_lands_on_the_closed_form_by_itself(solver, options):
    data = synthetic(600)
    closed, result = (
        fit(UNSCALED, data, solver=name, **options) for name in ("closed_form", solver)
    )
    gaps = np.abs(result.params - closed.params) / closed.bse
    assert 0 < gaps.max() < (0.05 if solver == "sgd" else 1e-4)
    assert result.verification.agrees
    assert result.verification.solver == solver
    assert list(result.trace) == ["objective", "gradient_norm", "step"]
    assert result.trace.objective.iloc[-1] < result.trace.objective.iloc[0]
    assert_allclose(
        result.sigma2_mle, np.mean(result.resid**2 * (data.w if "weights" in options else 1))
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_each_solver_detects_a_singular_design(df, solver):
    result = quiet_fit("y ~ x + z + I(x - z)", df, solver=solver)
    assert result.aliased == ["I(x - z)"]
    assert_allclose(result.params.dropna(), fit("y ~ x + z", df).params, rtol=1e-2)


@pytest.mark.parametrize("solver", SOLVERS)
def test_each_solver_copes_with_more_columns_than_rows_and_with_a_perfect_fit(df, solver):
    formula = "y ~ x * z * w * firm * h"
    closed = fit(formula, df[:20], ridge=50.0)
    assert_allclose(
        fit(formula, df[:20], ridge=50.0, solver=solver).fittedvalues,
        closed.fittedvalues,
        atol=0.05,
    )
    assert_allclose(fit("y ~ x", df.assign(y=3 + 2 * df.x), solver=solver).params, [3, 2])


def test_textbook_gradient_descent_is_the_textbook_iteration(df):
    x = np.column_stack([np.ones(len(df)), df.z])
    solver = GradientDescent(step=1e-3, scale=False, accelerate=False)
    trace = GaussianMLE("y ~ z", df).fit(solver=solver).trace
    w = np.zeros(2)
    assert len(trace) > 20
    for objective in trace.objective[:20]:
        assert_allclose(objective, np.sum((df.y - x @ w) ** 2) / 2)
        w += 1e-3 * x.T @ (df.y - x @ w)


@pytest.mark.parametrize(
    ("solver", "remedy"),
    [
        (GradientDescent(step=1.0, scale=False), "step"),
        (GradientDescent(max_iter=2), "max_iter"),
        (SGD(max_iter=1), "max_iter"),
    ],
)
def test_a_failure_says_what_to_change_and_carries_the_trace(df, solver, remedy):
    with pytest.raises(ConvergenceError, match=remedy) as caught:
        fit("y ~ x * g", df, solver=solver)
    assert len(caught.value.trace) > 1


def test_absolute_loss_is_the_laplace_maximum(df):
    model = LaplaceMLE("y ~ x + g", df, weights="w")
    result = model.fit()
    assert_allclose(result.llf, stats.laplace.logpdf(result.resid, scale=result.scale / df.w).sum())
    theta = np.array([*result.params, np.log(result.scale)])
    assert_allclose(model.loglike(theta), result.llf)
    steps = 1e-4 * np.random.default_rng(0).normal(size=(50, len(theta)))
    assert max(model.loglike(theta + step) for step in steps) < result.llf
    assert result.verification.agrees
    for member in ["sigma2", "sigma2_mle", "rsquared", "fvalue"]:
        with pytest.raises(FormulaRegError, match=f'{member} .*loss="absolute"'):
            getattr(result, member)


def test_absolute_loss_errors_match_statsmodels_kernel_sandwich_in_a_large_sample():
    data = synthetic(20_000).assign(y=lambda d: d.x + stats.norm.rvs(size=len(d), random_state=0))
    theirs = smf.quantreg("y ~ x + z", data).fit(kernel="gau")
    assert_allclose(fit("y ~ x + z", data, loss="absolute").bse, theirs.bse, rtol=0.05)


@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_absolute_loss_intervals_cover(spread):
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        x = random.uniform(0, 3, 200)
        y = 1 + 2 * x + random.normal(size=200) * (1 + spread * x)
        lower, upper = fit("y ~ x", {"x": x, "y": y}, loss="absolute").conf_int().loc["x"]
        covered.append(lower < 2 < upper)
    assert 0.93 <= np.mean(covered) <= 0.99


@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")  # from the reference
@pytest.mark.parametrize("rows", [120, 5])
def test_absolute_loss_with_ridge_solves_the_stated_problem(df, rows):
    df, formula = df[:rows], "y ~ x + z + firm + x:z + x:firm"
    y, x = (np.asarray(part) for part in patsy.dmatrices(formula, df))
    y, w = y.ravel(), df.w.to_numpy()
    result = fit(formula, df, loss="absolute", ridge=30.0, weights="w")
    params = result.params.to_numpy()
    # The dual problem, over multipliers u with |u| ≤ weight, has the same optimal value.
    dual = optimize.minimize(
        lambda u: np.sum((u @ x[:, 1:]) ** 2) / 60 - u @ y,
        np.zeros(rows),
        jac=lambda u: x[:, 1:] @ (u @ x[:, 1:]) / 30 - y,
        bounds=list(zip(-w, w)),
        constraints=optimize.LinearConstraint(np.ones(rows), 0, 0),
        method="SLSQP",
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    assert_allclose(w @ np.abs(y - x @ params) + 15 * np.sum(params[1:] ** 2), -dual.fun, rtol=1e-6)


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
def test_hubers_loss_matches_scipy(df, solver):
    df.loc[:5, "y"] += 80
    y, x = (np.asarray(part) for part in patsy.dmatrices("y ~ g + x", df))
    theirs = optimize.least_squares(
        lambda w: y.ravel() - x @ w,
        np.zeros(4),
        loss="huber",
        f_scale=2,
        xtol=1e-14,
        ftol=1e-14,
        gtol=1e-14,
    )
    result = fit("y ~ g + x", df, loss=HUBER, solver=solver)
    assert_allclose(
        (result.params - theirs.x) / result.bse, 0, atol=0.05 if solver == "sgd" else 1e-4
    )
    assert_allclose([result.mse, result.mae], [np.mean(result.resid**2), result.resid.abs().mean()])
    assert result.verification.agrees


@pytest.mark.parametrize("options", [{"se": "HC1"}, {"cluster": "firm", "weights": "w"}])
def test_squared_loss_written_by_hand_has_the_robust_errors_of_least_squares(df, options):
    result = fit("y ~ x + g", df, loss=Loss(lambda r: r**2, lambda r: 2 * r), **options)
    assert_allclose(result.bse, fit("y ~ x + g", df, **options).bse, rtol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "gd"])
def test_a_ridge_penalty_written_by_hand_is_ridge(df, solver):
    penalty = Penalty(lambda w: 2 * w @ w, lambda w: 4 * w)
    result = fit("y ~ x + g", df, penalty=penalty, solver=solver)
    expected = fit("y ~ x + g", df, ridge=Ridge(4, penalize_intercept=True))
    assert_allclose(result.params, expected.params, rtol=1e-5)
    assert_allclose(result.df_resid, expected.df_resid, rtol=1e-6)


def test_absolute_loss_with_no_residual_has_no_test():
    result = fit("y ~ x", {"x": [1, 2, 3, 4], "y": [2, 4, 6, 8]}, loss="absolute")
    assert result.bse.tolist() == [0, 0]
    assert np.isnan(result.test("x = 0").pvalue)
