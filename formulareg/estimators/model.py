"""A model: data that is ready to fit, and the estimator that its options choose."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from formulareg.arrays import Floats
from formulareg.design.dataset import Dataset
from formulareg.design.instruments import INSTRUMENTS, with_instruments
from formulareg.design.model_data import ModelData
from formulareg.design.preparing import prepare
from formulareg.errors import (
    ConvergenceError,
    FormulaRegError,
    NotAvailableError,
    check_whole,
    listing,
    warn,
    without_warnings,
)
from formulareg.estimate import Estimate
from formulareg.estimate.capabilities import PenaltyPath
from formulareg.estimate.distribution import VARIANCE
from formulareg.estimate.parameters import MODEL_BASED
from formulareg.estimators import custom, least_squares, mixed
from formulareg.estimators.least_squares.ridge_cv import ridge_path
from formulareg.estimators.least_squares.row_space import row_space
from formulareg.estimators.options import Options, Ridge
from formulareg.families import for_response
from formulareg.formula.grouping import split_random
from formulareg.inference.aliasing import dependencies
from formulareg.inference.covariance.kinds import NeweyWest
from formulareg.inference.covariance.sandwich import sandwich, with_row_df
from formulareg.numerics.solvers.choose import resolve_solver
from formulareg.threads import blas_for

MAX_ABSOLUTE_COLUMNS, MAX_ABSOLUTE_WORK = 300, 5e8  # rows × columns²
_SATURATED = (
    "There is a coefficient for each row, so the errors take the family's spread on trust: nothing "
    "is left to show overdispersion."
)


class Estimator(Protocol):
    """Each is a module with these functions."""

    def check(self, options: Options) -> None:
        """Refuse, by name, the options that it does not accept."""

    def default_se(self, options: Options) -> str:
        """The kind of errors for independent rows, unless they are a weighted sample."""

    def needs_all_rows(self, options: Options) -> str:
        """The option that cannot work in chunks, if there is one."""

    def fit(self, data: ModelData, options: Options, strength: float) -> Estimate:
        """With the covariance that the model itself implies."""


def estimator_for(options: Options) -> Estimator:
    """Each is imported when it is first wanted, which keeps a plain fit quick to start."""
    if options.lasso:
        from formulareg.estimators import lasso

        return lasso
    if options.instruments:
        from formulareg.estimators import instruments

        return instruments
    if mixed.is_wanted(options):
        return mixed
    if options.variance or not options.is_gaussian:
        from formulareg.estimators import likelihood

        return likelihood
    if options.loss == "absolute":
        from formulareg.estimators import absolute

        return absolute
    return least_squares if options.loss == "squared" and not options.penalty else custom


def checked(options: Options) -> Options:
    if options.family is not None and options.loss != "squared":
        raise FormulaRegError(
            f"family= and {options.loss_option}= each say what is fitted. Give only one.",
            options=["family", options.loss_option],
        )
    estimator_for(options).check(options)
    return options


def errors_for(options: Options) -> str | NeweyWest:
    """The kind of standard errors, as given or by default."""
    if options.se is not None:
        return options.se
    se = estimator_for(options).default_se(options)
    if options.roles.cluster and se != "none":
        return "jackknife"
    trusts_weights = options.roles.weighting == "sampling" and se in ("classical", "information")
    return "jackknife" if trusts_weights else se


@dataclass(frozen=True)
class Model:
    data: ModelData
    options: Options
    strength: float = 0.0  # of the lasso, or else of ridge
    tuning: PenaltyPath | None = None  # the path, if it was needed to choose the strength

    @classmethod
    def open(cls, formula: str, data: Any, options: Options, scope: Mapping[str, Any]) -> "Model":
        """`scope` holds the caller's names, for the formula to use."""
        return cls.of(*cls.plan(formula, data, options, scope))

    @staticmethod
    def plan(
        formula: str, data: Any, options: Options, scope: Mapping[str, Any]
    ) -> tuple[Dataset, Options]:
        """The formula on its data, and the options with what the formula adds to them."""
        if not isinstance(formula, str):
            raise FormulaRegError(
                f"the formula must be text, not {type(formula).__name__}: fit('y ~ x', data)."
            )
        if terms := split_random(formula)[1]:
            options = replace(options, roles=replace(options.roles, random=terms))
        checked(options)
        parts = {VARIANCE: options.variance} if options.variance else {}
        if options.instruments:
            parts[INSTRUMENTS] = f"~ {options.instruments.partition('~')[2].strip()}"
        parts |= {term.name: f"~ {term.effects}" for term in terms if term.has_slopes}
        strict = options.missing == "raise"
        dataset = Dataset.open(
            formula, data, options.roles, scope, strict, parts, options.instruments
        )
        if (form := dataset.recipe.form) is not None:
            if options.loss != "squared":
                raise FormulaRegError(
                    f"{form.name} is fitted by a likelihood, so leave {options.loss_option}= out.",
                    options=[options.loss_option],
                )
            options = checked(replace(options, family=for_response(options.family, form)))
        return dataset, options

    @classmethod
    def of(cls, dataset: Dataset, options: Options) -> "Model":
        data, tuned = _prepared(dataset, options), options.lasso or options.ridge
        if tuned is None or tuned.strength != "cv":
            return cls(data, options, float(tuned.strength) if tuned else 0.0)
        path = _path(data, options)
        return cls(data, options, path.best, path)

    def fit(self) -> Estimate:
        found = self.estimate()
        if len(found.coefficients.aliased):
            warn(
                "some columns add nothing to those before them, so their coefficients are NaN and "
                f"listed in `aliased`: {listing(dependencies(found), 8, str)}. "
                "Take them out of the formula to silence this."
            )
        return found

    def _optimum(self) -> Estimate:
        with blas_for(len(self.data.sums.shift)):
            return estimator_for(self.options).fit(self.data, self.options, self.strength)

    def estimate(self) -> Estimate:
        """As `fit`, but with no warning of aliased columns."""
        found = self._optimum()
        found.refits = self
        if found.shrinkage is not None and (path := self.tuning):
            found.shrinkage.path = path
            found.shrinkage.chosen_by = f"{path.folds}-fold" if path.folds else "leave-one-out"
        se = errors_for(self.options)
        if (
            self.options.se is None
            and found.distribution
            and not (found.df_resid or found.data.roles.cluster)
        ):
            # With a coefficient for each row, no residuals are left for robust errors to use.
            found.covariance = replace(found.covariance, cautions=(_SATURATED,))
        elif se not in MODEL_BASED:
            found.covariance = sandwich(found, se)
        elif se == "information" and found.covariance.is_erratic and not found.is_penalised:
            found.covariance = with_row_df(found)
        if (own := found.covariance.identification) and self.data.matrix is None:
            _ = own.relevance, own.tests  # now, while the stream is at hand
        return found

    # The methods of `Refits`.

    @property
    def loss(self) -> object:
        return self.options.loss, self.options.quantile

    def refit(self, dataset: Dataset) -> Estimate:
        options = replace(self.options, roles=dataset.recipe.roles)
        if INSTRUMENTS not in dataset.recipe.parts:
            options = replace(options, instruments=None)
        if self.data.weighting == "sampling":
            options = replace(options, se=errors_for(self.options))
        with without_warnings():
            return Model(_prepared(dataset, options), options, self.strength).estimate()

    def afresh(self, dataset: Dataset) -> Estimate:
        return Model.of(dataset, self.options).fit()

    def retrain(self, dataset: Dataset) -> Estimate:
        return Model.of(dataset, self.options)._optimum()

    def steps(self, solver: Any, count: int) -> tuple[Floats, list[int]]:
        check_whole("count", count)
        is_smooth = estimator_for(self.options) in (least_squares, custom)
        if not is_smooth or self.data.embedding is not None:
            raise NotAvailableError(
                "steps() is for least squares, ridge, and a Loss or Penalty of your own, with no "
                "more columns than rows. See trace."
            )
        if (chosen := resolve_solver(solver)) is None:
            raise FormulaRegError(
                f'solver={solver!r} takes no steps. Give one such as "gd".', options=["solver"]
            )
        options = replace(self.options, solver=replace(chosen, max_iter=count))
        try:
            found = replace(self, options=options)._optimum()
        except ConvergenceError as error:
            if error.route is None:
                raise
            if len(error.trace) <= count:
                warn(f"the steps end early. {error}")
            return error.route, error.run.kept
        assert found.route is not None
        return found.route, found.trace.kept

    def by_maximum_likelihood(self) -> Estimate:
        se = None if self.options.se == "KR" else self.options.se
        with without_warnings():
            return replace(self, options=replace(self.options, reml=False, se=se)).estimate()

    def least_squares(self, dataset: Dataset) -> Estimate:
        plain = replace(self.options, variance=None, reml=None, se=None, solver="auto")
        return replace(self, options=plain).refit(dataset)

    def without_penalty(self, data: ModelData) -> Estimate:
        plain = replace(self.options, ridge=None, lasso=None, penalty=None)
        options = replace(plain, solver="auto", se="classical")
        with without_warnings():
            return Model(data, options).estimate()

    def resistant(self, data: ModelData) -> Estimate:
        options, width = self.options, len(data.spec.names)
        if data.roles.absorb:
            raise NotAvailableError("absolute loss cannot be used with absorb=", options=["absorb"])
        if width > MAX_ABSOLUTE_COLUMNS or data.nobs * width**2 > MAX_ABSOLUTE_WORK:
            raise NotAvailableError("absolute loss was not tried on a design this large")
        se = options.se if isinstance(options.se, NeweyWest) else None
        try:
            with without_warnings():
                found = Model(
                    data, replace(options, loss="absolute", solver="auto", se=se)
                ).estimate()
        except FormulaRegError as error:
            raise NotAvailableError(f"absolute loss failed: {error}") from None
        if found.scores.obstacle:
            raise NotAvailableError(
                "absolute loss has no valid test for a two-valued or coarse outcome"
            )
        return found

    def path(self) -> PenaltyPath:
        return _path(self.data, self.options, self.strength)


def _path(data: ModelData, options: Options, include: float | None = None) -> PenaltyPath:
    if options.lasso:
        from formulareg.estimators.lasso.path import lasso_path

        return lasso_path(data, options, include)
    assert options.ridge is not None
    return ridge_path(data, options.ridge, include)


def _prepared(dataset: Dataset, options: Options) -> ModelData:
    if purpose := estimator_for(options).needs_all_rows(options):
        dataset = dataset.held(purpose)
    elif isinstance(options.se, NeweyWest):
        dataset = dataset.held("NeweyWest")
    elif options.roles.absorb:
        dataset = dataset.held("absorb=")
    if options.instruments:
        return with_instruments(dataset)
    if not (options.ridge or options.lasso):
        return prepare(dataset)
    ridge = options.ridge or Ridge(0.0, standardize=True)
    narrow = None if options.penalty else partial(row_space, ridge)
    return prepare(dataset, not ridge.penalize_intercept, True, narrow)
