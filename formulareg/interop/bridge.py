"""A fit, or its likelihood, as a statsmodels object. Nothing imports this until it is asked for."""

import math
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.data import PandasData
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.base.wrapper import populate_wrapper
from statsmodels.regression import linear_model, quantile_regression

from formulareg.arrays import Floats, Ints
from formulareg.design.model_data import Problem, design_matrix
from formulareg.errors import NotAvailableError
from formulareg.estimate import Estimate, Fit, make_estimate
from formulareg.estimators.least_squares.solution import closed_form
from formulareg.estimators.model import ridge_strength
from formulareg.estimators.options import NeweyWest
from formulareg.inference import coefficients, linear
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


class _OLSResults(_OurDf, linear_model.OLSResults):
    pass


class _WLSResults(_OurDf, linear_model.RegressionResults):
    pass


class _QuantRegResults(_OurDf, quantile_regression.QuantRegResults):
    pass


class _Wrapper(linear_model.RegressionResultsWrapper):
    pass


populate_wrapper(_Wrapper, _WLSResults)  # or it would call the parent's conf_int


def _estimated(problem: Problem, estimate: Estimate) -> Ints:
    columns = np.arange(bool(problem.absorption), len(problem.spec.names))
    return np.setdiff1d(columns, estimate.aliased)


def _frames(problem: Problem, columns: Ints) -> tuple[pd.Series, pd.DataFrame]:
    spec, sample = problem.spec, problem.dataset.whole(_PURPOSE)
    design = design_matrix(spec, sample, np.zeros_like(problem.raw_shift)).dense(_PURPOSE)
    return (
        pd.Series(sample.used(sample.y), sample.index(), name=spec.recipe.response.name, copy=True),
        pd.DataFrame(design[:, columns], sample.index(), [spec.names[i] for i in columns]),
    )


def _check_representable(fit: Fit) -> None:
    options = fit.options
    for is_used, what, remedy in [
        (options.ridge, "ridge=", "Fit without it."),
        (options.penalty, "penalty=", "Fit without it."),
        (not isinstance(options.loss, str), "a custom loss", "Fit with a built-in loss."),
        (options.weighting == "frequency", "Frequency weights", "Repeat each row instead."),
        (fit.effects, "absorb=", "Put the effects in the formula as C(...) terms."),
        (fit.spec.recipe.offsets, "offset()", "Subtract it from the response: I(y - x) ~ ..."),
        (
            options.loss == "absolute" and options.roles.weights,
            'weights= with loss="absolute"',
            "Fit without one of them.",
        ),
    ]:
        if is_used:
            raise NotAvailableError(
                f"{_PURPOSE} cannot hand over a fit with {what}, since statsmodels' linear "
                f"results have no place for it. {remedy}"
            )


def as_results(fit: Fit) -> Any:
    """OLS, WLS or QuantReg results that hold our estimates and covariance, without refitting."""
    problem, sample = fit.problem, fit.problem.dataset.whole(_PURPOSE)
    _check_representable(fit)
    live = _estimated(problem, fit.estimate)
    endog, exog = _frames(problem, live)
    params, root = fit.estimate.coefficients[live], fit.estimate.natural_root[live]
    covariance = coefficients.covariance_matrix(fit)[np.ix_(live, live)]

    results_type: Any
    settings: dict[str, Any] = {"hasconst": problem.has_constant}
    if fit.options.loss == "absolute":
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
    if fit.options.loss == "absolute":
        results = results_type(model, params, normalized_cov_params=covariance)
        results.q, results.sparsity, results.bandwidth = 0.5, math.nan, math.nan
    else:
        model.normalized_cov_params, model.pinv_wexog = root @ root.T, root @ (model.wexog @ root).T
        results = results_type(model, params, normalized_cov_params=model.normalized_cov_params)
        if sample.weights is not None:  # without these, anova_lm's type 1 ignores the weights
            results.effects = model.wendog @ np.linalg.qr(model.wexog)[0]
    results.df_by_coefficient = df = coefficients.degrees_of_freedom(fit)[live]
    results.df_resid_inference = float(np.fmin.reduce(df, initial=fit.covariance.df))
    if fit.options.se != "classical":
        _set_covariance(results, fit, covariance)
    if not len(fit.estimate.aliased):  # a formula would bring the aliased columns back
        _set_formula(model, problem)
    return _Wrapper(results)


def _set_covariance(results: Any, fit: Fit, covariance: Floats) -> None:
    se, sample = fit.options.se, fit.problem.dataset.whole(_PURPOSE)
    results.cov_params_default = covariance
    results.cov_type = se
    results.cov_kwds = {"description": f"Standard errors are {fit.covariance.description}."}
    if isinstance(se, NeweyWest):
        results.cov_type, results.cov_kwds["maxlags"] = "HAC", se.lags
    elif fit.options.roles.cluster:
        groups = np.array([sample.grouping(name)[0] for name in fit.options.roles.cluster], int)
        results.cov_type, results.cov_kwds["groups"] = "cluster", groups.T.squeeze()


def _set_formula(model: Any, problem: Problem) -> None:
    data, sample = model.data, problem.dataset.whole(_PURPOSE)
    data.__class__ = _Data
    model.formula = data.formula = problem.spec.recipe.formula
    # statsmodels 0.14 knows it by the first name, and later versions by the second.
    data.design_info = data.model_spec = PatsyView(problem.spec, problem.variables)
    data.frame = sample.chunk.frame().iloc[sample.used(np.arange(sample.chunk.length))]


class LikelihoodModel(GenericLikelihoodModel):
    """A GaussianMLE's likelihood. The parameters are its estimable coefficients, then log σ²."""

    def __init__(self, problem: Problem, likelihood: Any) -> None:
        problem.dataset.whole(_PURPOSE)
        solution = closed_form(problem, ridge_strength(problem)[0])
        estimate = make_estimate(problem, solution)
        shrunk = problem.design_penalty_scales * estimate.centred
        squares = solution.rss + solution.strength * float(shrunk @ shrunk)
        if not squares:
            raise NotAvailableError(
                f"{_PURPOSE} needs a likelihood with a maximum, and a perfect fit has none. "
                "Use fewer terms, or more rows."
            )
        live = _estimated(problem, estimate)
        self._likelihood, self._size = likelihood, len(likelihood.names) + 1
        self._places = np.append(live - bool(problem.absorption), self._size - 1)
        self._weights = problem.dataset.whole(_PURPOSE).weights
        self._is_by_row = not (solution.strength or problem.absorption or problem.dataset.counted)
        hasconst = problem.has_constant and not problem.absorption
        super().__init__(
            *_frames(problem, live), hasconst=hasconst, extra_params_names=["log_sigma2"]
        )
        self.df_model, self.df_resid = len(live) - self.k_constant, problem.nobs - len(live) - 1
        self.start_params = np.append(estimate.coefficients[live], math.log(squares / problem.nobs))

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


def as_likelihood_model(problem: Problem, model: Any) -> LikelihoodModel:
    """`model` is the GaussianMLE of this problem."""
    return LikelihoodModel(problem, model)
