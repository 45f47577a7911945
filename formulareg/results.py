"""The result of a fit. Every member delegates; the statistics live in `inference`.

What a summary does not need is imported when it is first wanted, so that a plain fit starts sooner.
"""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar

import pandas as pd

from formulareg import equivalents
from formulareg.arrays import Floats
from formulareg.design.sample import Dropped
from formulareg.errors import NotAvailableError, check_choice, listing, user_facing
from formulareg.estimate import Estimate
from formulareg.formula.binding import callers_scope
from formulareg.inference import (
    aliasing,
    coefficients,
    other_parameters,
    random_effects,
    ratios,
    statistics,
)
from formulareg.inference.wald import Wald
from formulareg.render import summary
from formulareg.render.document import Document
from formulareg.render.numbers import significant
from formulareg.render.verification import Verification

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from formulareg.numerics.solvers.base import Solver
    from formulareg.render.cross_validation import CrossValidation
    from formulareg.render.stability import Stability
    from formulareg.render.subgroups import Subgroups

T = TypeVar("T")
_TEXT = pd.Index([""]).dtype  # naming it saves pandas the time to infer it


def _member(getter: Callable[["Results"], T]) -> T:
    return property(user_facing(getter))  # type: ignore[return-value]


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


class HypothesisTest(Wald):
    __doc__ = Wald.__doc__
    __repr__ = Wald.__str__


class Results:
    """A fitted model. It is immutable, and every table that it returns is the caller's own copy.

    A member that has no meaning for the kind of fit raises NotAvailableError, which says why.
    """

    _fit: Estimate

    def __init__(self, fit: Estimate) -> None:
        self.__dict__["_fit"] = fit

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("Results is immutable. Fit again to change anything.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("Results is immutable. Fit again to change anything.")

    if not TYPE_CHECKING:  # or any misspelt member would pass the type check

        def __getattr__(self, name: str) -> NoReturn:
            known = [own for own in dir(Results) if not own.startswith("_")]
            hint = (
                "" if name.startswith("_") else equivalents.hint(name, equivalents.MEMBERS, known)
            )
            raise AttributeError(f"Results has no {name!r}. {hint}")

    @user_facing
    def __repr__(self) -> str:
        pairs = zip(self._fit.names, coefficients.estimates(self._fit))
        shown = listing(pairs, 4, lambda pair: f"{_cut(pair[0], 24)}={significant(pair[1])}")
        return f"<Results {_cut(self.formula, 60)!r} on {self._fit.data.rows:,} rows: {shown}>"

    def _repr_html_(self) -> str:
        return self.summary().to_html()

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self._fit.names, _TEXT)

    def _by_name(self, values: Floats) -> pd.Series:
        return pd.Series(values, self._names.view(), copy=False)

    def _by_row(self, member: str, values: Callable[[Estimate], Floats]) -> pd.Series:
        index = self._fit.data.dataset.whole(member).index()
        return pd.Series(values(self._fit), index.view(), copy=True)

    def _where_finite(self, member: str, values: Callable[[Estimate], Floats]) -> pd.Series:
        found = self._by_row(member, values)
        if self._fit.coefficients.unbounded.size:
            found[aliasing.is_endless(self._fit, self._fit.data.whole()[0])] = float("nan")
        return found

    # Coefficients

    @_member
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._fit.spec.recipe.formula

    @_member
    def params(self) -> pd.Series:
        """The coefficients, by column name; NaN where aliased."""
        return self._by_name(coefficients.estimates(self._fit))

    @_member
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._by_name(coefficients.errors(self._fit))

    @_member
    def tvalues(self) -> pd.Series:
        """Each coefficient over its standard error."""
        return self._by_name(coefficients.t_values(self._fit))

    @_member
    def pvalues(self) -> pd.Series:
        """Two-sided p-values, on the degrees of freedom that `table()` gives."""
        return self._by_name(coefficients.p_values(self._fit))

    @user_facing
    def conf_int(
        self, alpha: float = 0.05, *, method: str = "wald", other_params: bool = False
    ) -> pd.DataFrame:
        """Confidence intervals, in the columns `lower` and `upper`.

        With method="profile" they hold the values that a likelihood-ratio test keeps. With
        `other_params`, rows for those follow the coefficients'.
        """
        check_choice("method", method, ("wald", "profile"))
        find = coefficients.intervals if method == "wald" else coefficients.profile_intervals
        table = pd.DataFrame(find(self._fit, alpha), self._fit.names, ["lower", "upper"])
        if not other_params:
            return table
        others = other_parameters.table if method == "wald" else other_parameters.profiles
        return pd.concat([table, others(self._fit, alpha)[["lower", "upper"]]])

    @_member
    def other_params(self) -> pd.DataFrame:
        """`estimate`, `se`, `lower` and `upper` of all that is not a coefficient, such as σ."""
        return other_parameters.table(self._fit)

    @user_facing
    def cov_params(self) -> pd.DataFrame:
        """The coefficients' covariance matrix."""
        return pd.DataFrame(
            coefficients.covariance_matrix(self._fit), self._fit.names, self._fit.names
        )

    @user_facing
    def table(self, alpha: float = 0.05) -> pd.DataFrame:
        """`estimate`, `se`, `lower`, `upper`, `t`, `p`, the standardised `std_estimate`, `df`."""
        return coefficients.table(self._fit, alpha)

    @user_facing
    def ratios(self, kind: str | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """`estimate`, `lower`, `upper` and `p` of each slope as a ratio of odds, rates or times.

        kind="hazard" gives a Weibull fit's hazard ratios.
        """
        return ratios.table(self._fit, kind, alpha)

    @_member
    def aliased(self) -> list[str]:
        """Columns that add nothing to those before them, and so have no estimate."""
        return [self._fit.spec.names[column] for column in self._fit.coefficients.aliased]

    @_member
    def fixed_effects(self) -> dict[str, pd.Series]:
        """Each absorbed column's effects by level. The first column's include the constant."""
        if not self._fit.effects:
            raise NotAvailableError(
                "fixed_effects needs absorbed effects: pass absorb=.", options=["absorb"]
            )
        return {
            effect.name: pd.Series(
                effect.values, pd.Index(effect.levels, name=effect.name), copy=True
            )
            for effect in self._fit.effects
        }

    @_member
    def random_covariance(self) -> dict[str, pd.DataFrame]:
        """By grouping factor: the covariance matrix of a group's random effects."""
        return random_effects.covariances(self._fit)

    @_member
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """By grouping factor: each group's predicted effects, which are shrunk towards zero."""
        return random_effects.predicted(self._fit, errors=False)

    @_member
    def random_effects_se(self) -> dict[str, pd.DataFrame]:
        """The standard errors of those predictions, with the coefficients' own uncertainty."""
        return random_effects.predicted(self._fit, errors=True)

    @_member
    def residual_covariance(self) -> pd.DataFrame:
        """Under `repeated`: the covariance of one unit's errors, time by time."""
        return random_effects.over_visits(self._fit)

    @_member
    def first_stage(self) -> pd.DataFrame:
        """Under `instruments`: each one's `estimate`, `se` and `p` for each endogenous column."""
        from formulareg.inference import identification

        return identification.first_stage(self._fit)

    @user_facing
    def instrument_tests(self) -> pd.DataFrame:
        """Of strength, over-identification and endogeneity, under the fit's kind of errors."""
        from formulareg.inference import identification

        return identification.instrument_tests(self._fit)

    # The fit as a whole

    @_member
    def nobs(self) -> int:
        """The number of rows used; with Frequency weights, the sum of their counts."""
        return self._fit.data.nobs

    @_member
    def dropped(self) -> Dropped:
        """The rows left out: their `count`, and the missing values by column in `columns`."""
        return copy.deepcopy(self._fit.data.dropped)

    @_member
    def df_model(self) -> float:
        """Estimated coefficients, not counting a constant or absorbed effects."""
        return statistics.df_model(self._fit)

    @_member
    def df_resid(self) -> float:
        """Rows less estimated parameters; under a penalty, less the effective number."""
        return self._fit.df_resid

    @_member
    def sigma2(self) -> float:
        """RSS / df_resid, which standard errors use."""
        return statistics.sigma2(self._fit)

    @_member
    def sigma2_mle(self) -> float:
        """RSS / n, which maximises the likelihood."""
        return statistics.sigma2_mle(self._fit)

    @user_facing
    def sigma2_interval(self, alpha: float = 0.05, method: str = "auto") -> tuple[float, float]:
        """The profile-"likelihood" interval for σ², or the "exact" χ² interval.

        By default it is the first, unless so many coefficients leave it short of its coverage.
        """
        check_choice("method", method, ("auto", "likelihood", "exact"))
        return statistics.sigma2_interval(self._fit, alpha, method)

    @_member
    def scale(self) -> float:
        """The Laplace scale, or mean loss, under absolute loss or `quantile`; else `sigma2`."""
        return statistics.scale(self._fit)

    @_member
    def llf(self) -> float:
        """The maximised log-likelihood, without any penalty."""
        return self._fit.require_llf("llf")

    @_member
    def aic(self) -> float:
        """Akaike's criterion. It counts σ² as a parameter, as R does."""
        return statistics.aic(self._fit)

    @_member
    def bic(self) -> float:
        """The Bayesian criterion, with the same count."""
        return statistics.bic(self._fit)

    @_member
    def rsquared(self) -> float:
        """The share of variance explained; measured about zero if the model has no constant."""
        return statistics.rsquared(self._fit)

    @_member
    def rsquared_adj(self) -> float:
        """R², adjusted for the degrees of freedom."""
        return statistics.rsquared_adj(self._fit)

    @_member
    def rsquared_within(self) -> float:
        """The share explained of what the absorbed effects leave."""
        return statistics.rsquared_within(self._fit)

    @_member
    def fvalue(self) -> float:
        """F for all slopes being zero, under the fit's own covariance."""
        return statistics.model_test(self._fit).fvalue

    @_member
    def f_pvalue(self) -> float:
        """Its p-value."""
        return statistics.model_test(self._fit, "f_pvalue").pvalue

    @_member
    def mse(self) -> float:
        """The mean squared residual, weighted in a weighted fit."""
        return statistics.mse(self._fit)

    @_member
    def mae(self) -> float:
        """The mean absolute residual, weighted in a weighted fit."""
        return statistics.mae(self._fit)

    @_member
    def loo_mse(self) -> float:
        """The mean squared error of predicting each row, or each cluster, from the others."""
        from formulareg.diagnostics import influence

        return influence.loo_mse(self._fit)

    @_member
    def resid(self) -> pd.Series:
        """The response less the fitted value, on the rows used."""
        return self._where_finite("resid", lambda fit: fit.residuals)

    @_member
    def quantile_resid(self) -> pd.Series:
        """Each outcome's place in its fitted distribution: standard normal, if that fits."""
        from formulareg.diagnostics import influence

        return self._by_row("quantile_resid", influence.quantile_residuals)

    @_member
    def fittedvalues(self) -> pd.Series:
        """The fitted values, on the rows used."""
        return self._where_finite("fittedvalues", lambda fit: fit.fitted_values)

    # How it was found

    @_member
    def verification(self) -> Verification:
        """The optimiser against the closed form: `agrees`, `coef_gap`, `loglik_gap`."""
        return Verification(**vars(self._fit.verification))

    @_member
    def trace(self) -> pd.DataFrame:
        """The start and each iteration: `objective`, `gradient_norm`, `step`."""
        return self._fit.trace.frame()

    @user_facing
    def steps(self, solver: "str | Solver" = "gd", count: int = 50) -> pd.DataFrame:
        """The coefficients at the start and after each of a solver's first `count` steps.

        The run need not converge, so its last row is no fit. Draw it: plot("likelihood", steps=…).
        """
        return coefficients.steps_table(self._fit, solver, count)

    @_member
    def ridge(self) -> float:
        """The ridge strength λ that was used; 0 without ridge."""
        return self._fit.ridge

    @_member
    def lasso(self) -> float:
        """The lasso strength λ that was used; 0 without lasso."""
        return self._fit.lasso

    @_member
    def path(self) -> pd.DataFrame:
        """By lasso or else ridge strength: the effective `df`, `cv_error` and each coefficient."""
        return coefficients.path_table(self._fit)

    # Predictions, tests and means

    @user_facing
    def predict(
        self,
        new: Any,
        *,
        quantile: float | None = None,
        time: float | None = None,
        population: bool = False,
        scale: str = "response",
    ) -> pd.Series:
        """A value for each row of `new`, in order and on its index; NaN if an input is missing.

        It is the outcome's mean, or the median time under Surv. With a continuous family it can
        instead be a `quantile`, or the chance of being event-free at a `time`. A known group gets
        its random effects. A new one, or any with `population`, is the average group.
        After log(y), scale="outcome" gives the mean of y itself.
        """
        from formulareg.inference.prediction import Predictor
        from formulareg.inference.retransformation import outcome_means

        check_choice("scale", scale, ("response", "outcome"))
        asked = Predictor(self._fit, quantile=quantile, time=time, population=population)
        return asked.all(new) if scale == "response" else outcome_means(asked, new)

    @user_facing
    def predict_interval(
        self,
        new: Any,
        kind: str = "prediction",
        alpha: float = 0.05,
        *,
        quantile: float | None = None,
        time: float | None = None,
        population: bool = False,
    ) -> pd.DataFrame:
        """`estimate`, `se`, `lower`, `upper`: for a new outcome, or the mean ("confidence").

        With `quantile` or `time`, as in `predict`, it is a confidence interval for that.
        """
        from formulareg.inference.prediction import Predictor

        check_choice("kind", kind, ("prediction", "confidence"))
        return Predictor(self._fit, kind, alpha, quantile, time, population).all(new)

    @user_facing
    def anova(self, type: int = 2, *, method: str = "wald") -> pd.DataFrame:
        """`df`, `F` and `p` for each term, and `sum_sq` under squared loss. Coding does not matter.

        With method="lr" the columns are `df`, the likelihood-ratio statistic `lr`, and `p`.
        """
        from formulareg.inference import anova

        table = anova.anova(self._fit, type, method)
        anova.warn_if_withheld(self._fit, table)
        return table

    @user_facing
    def test(self, hypothesis: str, *, method: str = "wald") -> HypothesisTest:
        """A test of constraints such as "a = b, c = 0": Wald's, or by likelihood ratio ("lr")."""
        return HypothesisTest(**vars(coefficients.test(self._fit, hypothesis, method)))

    @user_facing
    def means(
        self,
        factor: str,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        average: str = "equal",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Adjusted means by level: `estimate`, `se`, `lower`, `upper`.

        Other factors are weighted equally and numbers are held at their means, unless `at` sets
        them or average="observed" averages over the rows of the fit.
        """
        from formulareg.inference import means

        return means.means(self._fit, factor, by, at, average, alpha)

    @user_facing
    def contrasts(
        self,
        factor: str,
        by: str | Sequence[str] | None = None,
        adjust: str = "tukey",
        *,
        at: Mapping[str, Any] | None = None,
        reference: Any = None,
        average: str = "equal",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Differences of adjusted means, with `p`: every pair, or each level less `reference`.

        `adjust` is "tukey", "dunnett", "holm", "bonferroni" or "none", within each group of `by`.
        """
        from formulareg.inference import means

        return means.contrasts(self._fit, factor, by, adjust, at, reference, average, alpha)

    @user_facing
    def effect(
        self,
        variable: str,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        scale: str = "difference",
        *,
        reference: Any = None,
        time: float | None = None,
        quantile: float | None = None,
        adjust: str = "none",
        margin: float | None = None,
        alternative: str = "two-sided",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """The effect on the outcome, averaged over the rows, with its error, limits and `p`.

        It is a number's slope, or each level against the reference. `scale` can also be "ratio",
        "odds_ratio" or "hazard_ratio". `by` averages within groups of rows, and `at` sets
        variables for every row. With `time` or `quantile` the outcome is as in `predict`.
        `alternative` can be "greater" or "less", for a one-sided test against `margin`, which is
        no effect by default.
        """
        from formulareg.inference.average_effects import Question, effect

        more = reference, time, quantile, adjust, margin, alternative, alpha
        return effect(self._fit, Question(variable, by, at, scale, *more))

    @user_facing
    def estimate(
        self,
        combination: str | Sequence[str] | Mapping[str, str],
        *,
        margin: float = 0.0,
        alternative: str = "two-sided",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """A function of the coefficients, such as "a + b" or "-a / (2 * b)", by the delta method.

        The columns and the test are as in `effect`. Backticks quote a coefficient's name.
        """
        return coefficients.combinations(self._fit, combination, margin, alternative, alpha)

    @user_facing
    def subgroups(self, variable: str, by: str | Sequence[str], **options: Any) -> "Subgroups":
        """A variable's effect in each subgroup, with `n` and `interaction_p`, and `.plot()`.

        The model is fitted again with each of `by` and its interaction. One can be any column of
        the data, or an expression such as "age > 65". The options are those of `effect`.
        """
        from formulareg.inference import subgroups
        from formulareg.inference.average_effects import Question
        from formulareg.render.subgroups import Subgroups

        asked = Question(variable, **options)
        return Subgroups.of(
            self._fit, asked, subgroups.table(self._fit, asked, by, callers_scope())
        )

    # Diagnostics

    @user_facing
    def influence(self) -> pd.DataFrame:
        """By row: `leverage`, `student_resid`, `cooks_d`, `std_resid`, `dffits`, `loo_resid`."""
        from formulareg.diagnostics import influence

        return influence.influence(self._fit)

    @user_facing
    def cross_validate(
        self, folds: int = 10, groups: str | Literal[False] | None = None, seed: int = 0
    ) -> "CrossValidation":
        """Out-of-fold `predictions` and their `errors`, such as `rmse`, on the outcome's scale.

        Each fold's fit learns its own transforms and tuning. The fit's clusters or groups stay
        whole, or those of the column `groups`; False splits the rows regardless.
        """
        from formulareg.diagnostics.cross_validation import cross_validate
        from formulareg.render.cross_validation import CrossValidation

        return CrossValidation(**vars(cross_validate(self._fit, folds, groups, seed)))

    @user_facing
    def vif(self) -> pd.Series:
        """Each term's generalised variance inflation factor."""
        from formulareg.diagnostics import conditioning

        return conditioning.vif(self._fit)

    @user_facing
    def checks(self) -> pd.DataFrame:
        """The model's assumptions, each with a `statistic`, a `verdict` and a `remedy`."""
        from formulareg.diagnostics.checks import checks

        return checks(self._fit)

    @user_facing
    def specification_tests(self, lags: int = 1) -> pd.DataFrame:
        """Breusch–Pagan, White, Breusch–Godfrey up to `lags`, and RESET: `statistic`, `df`, `p`.

        A statistic is χ² where `df_denom` is infinite, and otherwise F. `note` explains a NaN.
        """
        from formulareg.diagnostics.specification import specification_tests

        return specification_tests(self._fit, lags)

    @user_facing
    def sensitivity(self, alpha: float = 0.05) -> pd.DataFrame:
        """Whether each coefficient's conclusion survives other errors, losses and deletions."""
        from formulareg.diagnostics.sensitivity import sensitivity

        return sensitivity(self._fit, alpha)

    @user_facing
    def stability(self) -> "Stability":
        """Eigenvalues, near-dependencies, and how far a change in y moves the coefficients."""
        from formulareg.render.stability import Stability

        return Stability.of(self._fit)

    # Output

    @user_facing
    def summary(self, alpha: float = 0.05) -> Document:
        """Prints in 80 columns, shows as HTML in a notebook, and has to_html/latex/markdown()."""
        return summary.summary(self._fit, alpha)

    @user_facing
    def plot(self, kind: str = "fit", ax: Any = None, **options: Any) -> "Figure":
        """One of the report's figures. It draws into `ax` if that is given."""
        from formulareg.render.plots import plot

        return plot(self._fit, kind, ax, **options)

    @user_facing
    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        labels: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
        focus: str | Sequence[str] | None = None,
    ) -> Path:
        """Write one self-contained HTML file, and return its path.

        `labels` and `units` give columns their names and units in words; `focus` names the
        variables that the finding is about.
        """
        from formulareg.render.report import write_report

        return write_report(self._fit, path, title=title, labels=labels, units=units, focus=focus)

    @user_facing
    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the model as versioned JSON that holds no rows, for `formulareg.load`."""
        from formulareg.storage import save

        return save(self._fit, path)

    @user_facing
    def to_statsmodels(self) -> Any:
        """The same fit on the same rows, as a statsmodels results object."""
        from formulareg.interop.bridge import as_results

        return as_results(self._fit)
