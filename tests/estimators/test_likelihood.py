"""The likelihood, its derivatives, and the check of the optimiser against the closed form."""

import subprocess
import sys

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from oracles import assert_same_fit, statsmodels_fit
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime

from formulareg import FormulaRegError, GaussianMLE, Ridge, fit
from formulareg.estimators.least_squares.newton_check import NegativeLogLikelihood
from formulareg.numerics import factorise

FORMULA = "y ~ g + x + z"
OPTIONS = [
    {},
    {"weights": "w"},
    {"ridge": 7.0},
    {"ridge": Ridge(3, True, True)},
    {"absorb": "firm"},
]


def test_loglike_is_the_normal_density(df):
    y, x = patsy.dmatrices(FORMULA, df)
    theta = np.array([0.5, 1, -1, 2, 0.3, np.log(4.0)])
    plain = stats.norm.logpdf(y.ravel(), x @ theta[:-1], 2 / np.sqrt(df.w)).sum()
    assert_allclose(GaussianMLE(FORMULA, df, weights="w").loglike(theta), plain)
    penalised = plain - 7 * (theta[1:-1] ** 2).sum() / (2 * 4.0)
    assert_allclose(GaussianMLE(FORMULA, df, weights="w", ridge=7).loglike(theta), penalised)


@pytest.mark.parametrize("options", OPTIONS)
def test_score_and_hessian_match_numerical_derivatives(df, options):
    model = GaussianMLE(FORMULA, df, **options)
    theta = np.random.default_rng(0).normal(size=len(model.names) + 1)
    assert_allclose(model.score(theta), approx_fprime(theta, model.loglike, centered=True), 1e-6)
    assert_allclose(
        model.hessian(theta), approx_fprime(theta, model.score, centered=True), 1e-6, 1e-5
    )


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"absorb": "firm"}])
def test_the_fit_is_the_maximum(df, options):
    model = GaussianMLE(FORMULA, df, **options)
    result = model.fit()
    theta = [*result.params, np.log(result.sigma2_mle)]
    assert_allclose(model.loglike(theta), result.llf)
    assert_allclose(model.score(theta), 0, atol=1e-9)
    assert result.verification.agrees
    assert result.verification.coef_gap < 1e-10
    assert result.verification.loglik_gap < 1e-10
    assert result.trace.objective.iloc[0] > result.trace.objective.iloc[-1] + 10


@pytest.mark.parametrize("ridge", [0.0, 5.0])
@pytest.mark.parametrize("part", [1, -1])
def test_a_broken_score_fails_the_check(df, monkeypatch, part, ridge):
    sound = NegativeLogLikelihood.evaluate

    def broken(self, point):
        value, gradient = sound(self, point)
        gradient[part] += 0.01
        return value, gradient

    monkeypatch.setattr(NegativeLogLikelihood, "evaluate", broken)
    with pytest.raises(FormulaRegError, match="disagree|no step"):
        fit(FORMULA, df, ridge=ridge)


def test_a_broken_closed_form_fails_the_check(df, monkeypatch):
    sound = factorise.quick

    def broken(*args):
        result, amplification = sound(*args)
        result.solution[-1] *= 1 + 1e-5
        return result, amplification

    monkeypatch.setattr(factorise, "quick", broken)
    with pytest.raises(FormulaRegError, match="disagree"):
        fit(FORMULA, df)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula", [FORMULA, "y ~ x * g", "y ~ 0 + x", "y ~ 0 + g + x", "y ~ g * h"]
)
def test_every_statistic_matches_statsmodels(df, formula, weights):
    ours, theirs = fit(formula, df, weights=weights), statsmodels_fit(formula, df, weights)
    assert_same_fit(ours, theirs)
    names = ours.params.index
    for member in ["df_model", "df_resid", "rsquared", "rsquared_adj", "fvalue", "f_pvalue"]:
        assert_allclose(getattr(ours, member), getattr(theirs, member), 1e-9, err_msg=member)
    assert_allclose(ours.pvalues, theirs.pvalues[names], 1e-8)
    assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1).loc[names])
    assert_allclose(ours.cov_params(), theirs.cov_params().loc[names, names], atol=1e-12)
    assert_allclose(ours.resid, theirs.resid)
    assert_allclose(ours.fittedvalues, theirs.fittedvalues)
    assert_allclose([ours.sigma2, ours.aic], [theirs.scale, theirs.aic + 2])
    assert_allclose(ours.bic, theirs.bic + np.log(len(df)))
    mean = lambda values: np.average(values, weights=weights and df[weights])  # noqa: E731
    assert_allclose([ours.mse, ours.mae], [mean(theirs.resid**2), mean(theirs.resid.abs())])


def test_a_perfect_fit_has_no_finite_maximum_and_says_so(df):
    result = fit("y ~ x + z", df.assign(y=1 + 0.1 * df.x))
    assert_allclose(result.params, [1, 0.1, 0], atol=1e-14)
    assert (result.sigma2, result.llf, result.rsquared) == (0, np.inf, 1)
    assert result.pvalues.isna().all()
    assert result.verification.agrees
    assert "no finite maximum" in " ".join(str(result.summary()).split())


def test_a_constant_response_has_no_rsquared(df):
    result = fit("y ~ x + g", df.assign(y=0.7))
    assert result.params.tolist() == [0.7, 0, 0, 0]
    assert np.isnan(result.rsquared)
    assert "constant" in str(result.summary())


def test_as_many_columns_as_rows_is_the_exact_fit():
    result = fit("y ~ x", pd.DataFrame({"x": [0, 0.1], "y": [1.1, 1]}))
    assert_allclose(result.params, [1.1, -1])
    assert result.bse.isna().all()
    assert "Exact fit" in str(result.summary())


def test_the_interval_for_the_variance_is_where_the_likelihood_ratio_falls(df):
    model = GaussianMLE(FORMULA, df)
    result = model.fit()
    for end in result.sigma2_interval(0.1):
        deviance = 2 * (result.llf - model.loglike([*result.params, np.log(end)]))
        assert_allclose(deviance, stats.chi2.isf(0.1, 1))
    exact = result.sigma2 * 115 / stats.chi2.isf([0.025, 0.975], 115)
    assert_allclose(result.sigma2_interval(method="exact"), exact)


def test_fit_imports_nothing_heavy():
    script = (
        "import sys, formulareg as f;"
        "str(f.fit('y ~ bs(age, df=4) + treatment * sex', f.datasets.remission()).summary());"
        "print([m for m in ('statsmodels', 'scipy.stats', 'matplotlib') if m in sys.modules])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "[]"
