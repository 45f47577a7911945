"""A fit, or its likelihood, as a statsmodels object. Nothing imports this until it is asked for."""

import math
from typing import Any

import numpy as np
import pandas as pd
from patsy import DesignInfo
from statsmodels.base.data import PandasData
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.base.wrapper import populate_wrapper
from statsmodels.regression import linear_model, quantile_regression
from statsmodels.stats.contrast import ContrastResults

from formulareg.arrays import Floats, Ints
from formulareg.design.model_data import ModelData, design_matrix
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate
from formulareg.inference import coefficients, linear, statistics, wald
from formulareg.interop.patsy_view import PatsyView

_PURPOSE = "to_statsmodels()"


class _Data(PandasData):
    """Pickles the design as it is. statsmodels would parse the formula anew, in another order."""

    def __getstate__(self) -> dict[str, Any]:
        return dict(self.__dict__)


class _OurDf:
    """statsmodels has one df for all coefficients, and takes the residual df for predictions."""

    df_by_coefficient: Floats
    df_resid_inference: float
    params: Floats
    bse: Floats
    tested: Estimate | None = None  # the fit, if its joint tests are more than Wald's statistic

    @property
    def pvalues(self) -> Floats:
        return linear.two_sided_p(self.params / self.bse, self.df_by_coefficient)

    def conf_int(self, alpha: float = 0.05, cols: Any = None) -> Floats:
        margins = linear.critical_t(self.df_by_coefficient, alpha) * self.bse
        limits = np.column_stack([self.params - margins, self.params + margins])
        return limits if cols is None else limits[cols]

    def get_prediction(self, *args: Any, **settings: Any) -> Any:
        prediction = super().get_prediction(*args, **settings)  # type: ignore[misc]
        prediction.df, prediction.dist_args = self.df_resid_inference, (self.df_resid_inference,)
        return prediction

    def get_robustcov_results(self, *args: Any, **settings: Any) -> Any:
        """Another covariance comes with statsmodels' own df."""
        found = super().get_robustcov_results(*args, **settings)  # type: ignore[misc]
        found.__class__ = type(self).__bases__[1]
        return found

    def wald_test(
        self: Any, r_matrix: Any, cov_p: Any = None, invcov: Any = None, *args: Any, **settings: Any
    ) -> Any:
        """With few clusters, Wald's plain F for several constraints rejects far too often."""
        found = super().wald_test(r_matrix, cov_p, invcov, *args, **settings)  # type: ignore[misc]
        is_ours = invcov is None and (cov_p is None or np.array_equal(cov_p, self.cov_params()))
        if not (self.tested and is_ours and found.distribution == "F" and found.df_num > 1):
            return found
        fit, given = self.tested, DesignInfo(self.model.exog_names).linear_constraint(r_matrix)
        constraints = given.coefs @ np.eye(len(fit.spec.names))[_estimated(fit)]
        own = wald.test(fit.covariance, *wald.standardised(fit, constraints, given.constants[:, 0]))
        return ContrastResults(F=own.fvalue, df_denom=own.df_denom, df_num=own.df_num)


class _OLSResults(_OurDf, linear_model.OLSResults):
    pass


class _WLSResults(_OurDf, linear_model.RegressionResults):
    pass


class _QuantRegResults(_OurDf, quantile_regression.QuantRegResults):
    pass


class _Wrapper(linear_model.RegressionResultsWrapper):
    pass


populate_wrapper(_Wrapper, _WLSResults)  # or it would call the parent's conf_int


def _estimated(fit: Estimate) -> Ints:
    return np.setdiff1d(np.arange(fit.shown.start, len(fit.spec.names)), fit.coefficients.aliased)


def _frames(data: ModelData, columns: Ints) -> tuple[pd.Series, pd.DataFrame]:
    spec, sample = data.spec, data.dataset.whole(_PURPOSE)
    design = design_matrix(spec, sample, np.zeros_like(data.raw_shift)).dense(_PURPOSE)
    return (
        pd.Series(sample.used(sample.y), sample.index(), name=spec.recipe.response.name, copy=True),
        pd.DataFrame(design[:, columns], sample.index(), [spec.names[i] for i in columns]),
    )


def _check_representable(fit: Estimate) -> None:
    for is_used, what, remedy in [
        *((True, f"{name}=", "Fit without it.") for name in fit.strengths),
        (fit.shrinkage, "penalty=", "Fit without it."),
        (fit.distribution, fit.method.label, "Fit it in statsmodels itself, as with smf.glm."),
        (fit.mixed, fit.method.label, "Use this result's own members, such as means and test."),
        (fit.stages, fit.method.label, "Use this result's own members, such as instrument_tests."),
        (not (fit.is_linear or fit.quantile), fit.method.label, "Fit with a built-in loss."),
        (fit.data.weighting == "frequency", "Frequency weights", "Repeat each row instead."),
        (fit.effects, "absorb=", "Put the effects in the formula as C(...) terms."),
        (fit.spec.recipe.offsets, "offset()", "Subtract it from the response: I(y - x) ~ ..."),
        (
            fit.quantile and fit.data.roles.weights,
            f"weights= with {fit.method.label}",
            "Fit without one of them.",
        ),
    ]:
        if is_used:
            raise NotAvailableError(
                f"{_PURPOSE} cannot hand over a fit with {what}, since statsmodels' linear "
                f"results have no place for it. {remedy}"
            )


def as_results(fit: Estimate) -> Any:
    """OLS, WLS or QuantReg results that hold our estimates and covariance, without refitting."""
    data, sample = fit.data, fit.data.dataset.whole(_PURPOSE)
    _check_representable(fit)
    live = _estimated(fit)
    endog, exog = _frames(data, live)
    params, root = fit.coefficients.values[live], fit.coefficients.root[live]
    covariance = coefficients.covariance_matrix(fit)[np.ix_(live, live)]

    results_type: Any
    settings: dict[str, Any] = {"hasconst": data.has_constant}
    if fit.quantile is not None:
        model_type, results_type = quantile_regression.QuantReg, _QuantRegResults
    elif sample.weights is None:
        model_type, results_type = linear_model.OLS, _OLSResults
    else:
        model_type, results_type = linear_model.WLS, _WLSResults
        settings["weights"] = sample.weights.copy()
    model = model_type(endog, exog, **settings)
    # Its own fit would judge the rank in the columns' units, and lose a column such as a date.
    model.rank, model.df_resid = len(live), float(fit.df_resid)
    model.df_model = float(len(live) - model.k_constant)
    if fit.quantile is not None:
        results = results_type(model, params, normalized_cov_params=covariance)
        results.q, results.sparsity, results.bandwidth = fit.quantile, math.nan, math.nan
    else:
        model.normalized_cov_params, model.pinv_wexog = root @ root.T, root @ (model.wexog @ root).T
        results = results_type(model, params, normalized_cov_params=model.normalized_cov_params)
        if sample.weights is not None:  # without these, anova_lm's type 1 ignores the weights
            results.effects = model.wendog @ np.linalg.qr(model.wexog)[0]
    results.df_by_coefficient = df = coefficients.degrees_of_freedom(fit)[live]
    results.df_resid_inference = float(np.fmin.reduce(df, initial=fit.covariance.df))
    if fit.covariance.is_robust:
        _set_covariance(results, fit, covariance)
    if not len(fit.coefficients.aliased):  # a formula would bring the aliased columns back
        _set_formula(model, data)
    return _Wrapper(results)


def _set_covariance(results: Any, fit: Estimate, covariance: Floats) -> None:
    lags, sample = fit.covariance.lags, fit.data.dataset.whole(_PURPOSE)
    results.cov_params_default = covariance
    results.tested = fit if fit.covariance.satterthwaite else None
    if fit.squares:  # its own f_pvalue has the residual df, unless fvalue is asked for first
        test = statistics.model_test(fit)
        results._cache.update(fvalue=test.fvalue, f_pvalue=test.pvalue)
    results.cov_type = fit.covariance.kind
    results.cov_kwds = {"description": f"Standard errors are {fit.covariance.description}."}
    if lags is not None:
        results.cov_type, results.cov_kwds["maxlags"] = "HAC", lags
    elif fit.data.roles.cluster:
        groups = np.array([sample.grouping(name)[0] for name in fit.data.roles.cluster], int)
        results.cov_type, results.cov_kwds["groups"] = "cluster", groups.T.squeeze()


def _set_formula(model: Any, data: ModelData) -> None:
    theirs, sample = model.data, data.dataset.whole(_PURPOSE)
    theirs.__class__ = _Data
    model.formula = theirs.formula = data.spec.recipe.formula
    # statsmodels 0.14 knows it by the first name, and later versions by the second.
    theirs.design_info = theirs.model_spec = PatsyView(data.spec, data.variables)
    theirs.frame = sample.chunk.frame().iloc[sample.used(np.arange(sample.chunk.length))]


class LikelihoodModel(GenericLikelihoodModel):
    """A GaussianMLE's likelihood. The parameters are its estimable coefficients, then log σ²."""

    def __init__(self, fit: Estimate, likelihood: Any) -> None:
        data = fit.data
        data.dataset.whole(_PURPOSE)
        squares = statistics.penalised_rss(fit, _PURPOSE)
        if not squares:
            raise NotAvailableError(
                f"{_PURPOSE} needs a likelihood with a maximum, and a perfect fit has none. "
                "Use fewer terms, or more rows."
            )
        live = _estimated(fit)
        self._likelihood, self._size = likelihood, len(likelihood.names) + 1
        self._places = np.append(live - bool(data.absorption), self._size - 1)
        self._weights = data.dataset.whole(_PURPOSE).weights
        self._is_by_row = not (fit.ridge or data.absorption or data.dataset.counted)
        hasconst = data.has_constant and not data.absorption
        super().__init__(*_frames(data, live), hasconst=hasconst, extra_params_names=["log_sigma2"])
        self.df_model, self.df_resid = len(live) - self.k_constant, data.nobs - len(live) - 1
        self.start_params = np.append(fit.coefficients.values[live], math.log(squares / data.nobs))

    def _theta(self, params: Floats) -> Floats:
        theta = np.zeros(self._size)
        theta[self._places] = params
        return theta

    def loglike(self, params: Floats) -> float:
        """The log-likelihood."""
        return self._likelihood.loglike(self._theta(params))

    def score(self, params: Floats) -> Floats:
        """Its gradient."""
        return self._likelihood.score(self._theta(params))[self._places]

    def hessian(self, params: Floats) -> Floats:
        """Its matrix of second derivatives."""
        return self._likelihood.hessian(self._theta(params))[np.ix_(self._places, self._places)]

    def loglikeobs(self, params: Floats) -> Floats:
        """Each row's part of the log-likelihood, from which statsmodels makes robust errors."""
        if not self._is_by_row:
            raise NotAvailableError(
                "loglikeobs() has no meaning with ridge=, absorb= or Frequency weights, whose "
                "likelihood is not a sum of one term for each row. Use loglike().",
                options=["ridge", "absorb"],
            )
        precision = np.exp(-params[-1]) * (1.0 if self._weights is None else self._weights)
        residuals = self.endog - self.exog @ params[:-1]
        return (np.log(precision / (2 * math.pi)) - precision * residuals**2) / 2

    def fit(self, start_params: Any = None, method: str = "newton", **settings: Any) -> Any:
        """As in statsmodels. The default start is the closed form, and the method Newton's."""
        return super().fit(start_params, method, **settings)
