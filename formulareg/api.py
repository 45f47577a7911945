"""`fit`, and the likelihood classes behind it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Never

import numpy as np

from formulareg.arrays import Floats
from formulareg.errors import FormulaRegError, NotAvailableError, user_facing
from formulareg.estimators.model import Model, checked
from formulareg.estimators.options import Frequency, Lasso, Ridge, Sampling, make_options
from formulareg.families import Family
from formulareg.formula.binding import callers_scope
from formulareg.formula.grouping import Repeated
from formulareg.inference import pooling
from formulareg.inference.covariance.kinds import NeweyWest
from formulareg.numerics.solvers.base import Solver
from formulareg.numerics.solvers.choose import resolve_solver
from formulareg.numerics.solvers.losses import Loss, Penalty
from formulareg.results import Results

if TYPE_CHECKING:
    from formulareg.estimators.log_likelihood import LogLikelihood


@user_facing
def fit(
    formula: str,
    data: Any,
    *,
    family: str | Family | None = None,
    variance: str | None = None,
    repeated: Repeated | None = None,
    reml: bool | None = None,
    instruments: str | None = None,
    weights: str | Frequency | Sampling | None = None,
    se: str | NeweyWest | None = None,
    cluster: str | Sequence[str] | None = None,
    absorb: str | Sequence[str] | None = None,
    panel: tuple[str | None, str] | None = None,
    ridge: float | Literal["cv"] | Ridge = 0.0,
    lasso: float | Literal["cv"] | Lasso = 0.0,
    loss: str | Loss = "squared",
    quantile: float | None = None,
    penalty: Penalty | None = None,
    solver: str | Solver = "auto",
    missing: str = "drop",
    **unknown: Never,
) -> Results:
    """Fit a regression by maximum likelihood, and check the optimum.

    formula: such as "y ~ x + group". It is Python code, so take it only from someone you trust.
        The response can be Surv(time, event), censored(y, left=…, right=…), interval(lower, upper)
        or cbind(successes, failures). Random effects are written (1 | group) or (x | group).
    data: a pandas, Polars, Arrow or Dask table, a dict of columns, a path or File, or a function
        that returns a fresh iterator of frames.
    family: the outcome's distribution: "gaussian", "student", "lognormal", "weibull",
        "loglogistic", "binomial", "probit", "poisson", "negative_binomial", "gamma", or a Family.
        It is Gaussian by default, or Weibull under Surv and binomial under cbind.
    variance: a formula for log σ², such as "~ arm".
    repeated: Repeated(unit, time, structure), for errors that are correlated over a unit's visits.
    reml: with random effects, `repeated` or `variance`, False is maximum likelihood, not REML.
    instruments: such as "educ ~ distance", for two-stage least squares. Every term that uses a
        variable on the left is endogenous.
    weights: the column of precision weights; Frequency(column) for counts of identical rows; or
        Sampling(column) for survey weights.
    se: "classical", "HC0" to "HC3" or NeweyWest(lags); with `cluster`, "CR1" to "CR3". The default
        for clusters and survey weights is "jackknife", with Satterthwaite's degrees of freedom.
        Under REML, "KR" is Kenward and Roger's.
    cluster: one or two columns that say which rows' errors go together.
    absorb: columns of fixed effects, which get no coefficients. "a:b" has one for each pair.
    panel: (unit, time), which lag(), lead(), diff() and NeweyWest follow. The unit can be None.
    ridge: a strength, "cv", or Ridge(...).
    lasso: a strength, "cv", or Lasso(...). With `ridge`, it is the elastic net.
    loss: "squared" (Gaussian likelihood), "absolute" (Laplace), or a Loss of your own.
    quantile: fit this quantile of the outcome, such as 0.9. Absolute loss is 0.5.
    penalty: a Penalty of your own, added to the loss.
    solver: "closed_form", "newton", "lbfgs", "cg", "gd", "sgd", or a solver object.
    missing: "drop" incomplete rows, or "raise".
    """
    options = make_options(
        family=family,
        variance=variance,
        repeated=repeated,
        reml=reml,
        instruments=instruments,
        weights=weights,
        se=se,
        cluster=cluster,
        absorb=absorb,
        panel=panel,
        ridge=ridge,
        lasso=lasso,
        loss=loss,
        quantile=quantile,
        penalty=penalty,
        solver=solver,
        missing=missing,
        **unknown,
    )
    return Results(Model.open(formula, data, options, callers_scope()).fit())


@user_facing
def pool(fits: Iterable[Results]) -> Results:
    """One result from the fits of a model to multiply imputed data, by Rubin's rules.

    It has tests, means, contrasts, effects, subgroups, predictions, tables and a report, on
    Barnard and Rubin's degrees of freedom. It has no likelihood, and no rows of its own.
    """
    is_several = isinstance(fits, Iterable) and not isinstance(fits, str)
    every = list(fits.values() if isinstance(fits, Mapping) else fits) if is_several else [None]
    if not all(isinstance(own, Results) for own in every):
        raise FormulaRegError(
            "pool() takes a list of fits, as in pool([fit(formula, df) for df in imputed])."
        )
    return Results(pooling.pool([own._fit for own in every if own]))


class _Likelihood:
    """A model's likelihood. `theta` is the coefficients, in the order of `names`, and then more."""

    _fixed: ClassVar[dict[str, Any]] = {}

    @user_facing
    def __init__(self, formula: str, data: Any, **options: Any) -> None:
        refused = {"lasso", "loss", "quantile", "penalty", "solver", "instruments", *self._fixed}
        if taken := options.keys() & refused:
            raise TypeError(f"{type(self).__name__}() takes no {min(taken)}=")
        if options.get("variance"):  # so that `fit` maximises `loglike`
            options.setdefault("reml", False)
        self._model = Model.open(
            formula, data, make_options(**options, **self._fixed), callers_scope()
        )

    def __repr__(self) -> str:
        data = self._model.data
        return f"<{type(self).__name__} {data.spec.recipe.formula!r} on {data.rows:,} rows>"

    @cached_property
    def _function(self) -> "LogLikelihood":
        from formulareg.estimators.log_likelihood import log_likelihood_of

        return log_likelihood_of(self._model)

    @property
    def names(self) -> list[str]:
        """The coefficients' names."""
        return self._model.data.spec.names[bool(self._model.data.absorption) :]

    @property
    @user_facing
    def other_names(self) -> list[str]:
        """What the rest of `theta` holds, such as "log_sigma2"."""
        return list(self._function.other_names)

    @user_facing
    def loglike(self, theta: Any) -> float:
        """The log-likelihood, less any ridge penalty."""
        return self._function.value(self._checked(theta))

    @user_facing
    def fit(self, solver: str | Solver = "auto") -> Results:
        """Maximise the likelihood, as `formulareg.fit` does."""
        self._check_not_overridden("fit()")
        resolve_solver(solver)
        options = checked(replace(self._model.options, solver=solver))
        return Results(replace(self._model, options=options).fit())

    def _check_not_overridden(self, member: str) -> None:
        """The solvers work from sums over the rows, and never call these methods."""
        ours = next(kind for kind in type(self).__mro__ if kind.__module__ == __name__)
        for name in ("loglike", "score", "hessian"):
            own = getattr(ours, name, None)
            if own and getattr(getattr(self, name), "__func__", None) is not own:
                raise NotAvailableError(
                    f"{type(self).__name__} overrides {name}(), but {member} works with "
                    f"{ours.__name__}'s own likelihood, and would ignore that. Write the change as "
                    "a Family of your own, or as loss=Loss(...) or penalty=Penalty(...)."
                )

    def _checked(self, theta: Any) -> Floats:
        """A coefficient that is NaN, as an aliased one is, counts as 0."""
        values, count = np.array(theta, dtype=float), len(self.names)
        if values.shape != (size := count + len(self.other_names),):
            raise FormulaRegError(
                f"theta needs {size} values, and has shape {values.shape}: one for each "
                f"coefficient, then {', '.join(self.other_names) or 'no more'}."
            )
        values[:count][np.isnan(values[:count])] = 0.0
        return values


class MLE(_Likelihood):
    """The likelihood behind `fit`, whose options it takes, but lasso, loss, penalty and solver.

    `theta` is the coefficients, and then each of the family's other parameters on the scale of its
    link: see `other_names`. A built-in family's σ is there as log σ². With ridge it is the
    penalised likelihood, ℓ − λ·wᵀDw / (2σ²), where σ is 1 for a family that has none.
    """

    @user_facing
    def score(self, theta: Any) -> Floats:
        """The log-likelihood's gradient."""
        return self._function.derivatives(self._checked(theta))[0]

    @user_facing
    def hessian(self, theta: Any) -> Floats:
        """Its matrix of second derivatives."""
        return self._function.derivatives(self._checked(theta))[1]


class GaussianMLE(MLE):
    """The likelihood of y ~ N(Xw, σ²/weight). `theta` is the coefficients followed by log σ².

    Absorbed effects are held at their best values.
    """

    _fixed: ClassVar[dict[str, Any]] = {"family": "gaussian"}

    @user_facing
    def to_statsmodels(self) -> Any:
        """This likelihood as a statsmodels model, for its optimisers and tools."""
        from formulareg.interop.bridge import LikelihoodModel

        self._check_not_overridden("to_statsmodels()")
        return LikelihoodModel(self._model.estimate(), self)


class LaplaceMLE(_Likelihood):
    """The likelihood of y = Xw + Laplace noise. `theta` is the coefficients followed by log b.

    With ridge it is ℓ − λ·wᵀDw / (2b). It has corners, so there is no score or Hessian.
    """

    _fixed: ClassVar[dict[str, Any]] = {"loss": "absolute"}
