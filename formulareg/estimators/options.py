"""The options of a fit, checked one by one and against each other."""

import math
import numbers
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from formulareg.errors import FormulaRegError, check_choice
from formulareg.formula.recipe import Roles
from formulareg.numerics.solvers.base import Solver
from formulareg.numerics.solvers.choose import resolve_solver
from formulareg.numerics.solvers.losses import Loss, Penalty
from formulareg.numerics.solvers.settings import check_flag

ROBUST = ("HC0", "HC1", "HC2", "HC3")
CLUSTERED = ("CR1", "CR2", "CR3")
# The defaults among sandwich errors. They give no error where no test would be valid.
CAUTIOUS = ("jackknife", "kernel", "sandwich")
_NEED_LEAST_SQUARES = ("classical", "HC2", "HC3", "CR2", "CR3")


def _is_whole(value: Any, least: int) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and value >= least  # type: ignore[operator]


@dataclass(frozen=True)
class Ridge:
    """A penalty of ½·strength·wᵀDw on the coefficients.

    `strength` is a number, or "cv" for the one with the least leave-one-out error (with `folds`,
    the least seeded k-fold error). D is the identity, or with `standardize` each column's variance;
    its entry for the intercept is zero unless `penalize_intercept` is set.
    """

    strength: float | Literal["cv"]
    standardize: bool = False
    penalize_intercept: bool = False
    _: KW_ONLY
    folds: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        strength: Any = self.strength
        is_number = isinstance(strength, numbers.Real) and not isinstance(strength, bool)
        if not (0 <= strength < math.inf if is_number else str(strength) == "cv"):
            raise FormulaRegError(
                f'ridge={strength!r} is not a strength. Give a number, 0 or more, or "cv".',
                options=["ridge"],
            )
        check_flag("standardize", self.standardize)
        check_flag("penalize_intercept", self.penalize_intercept)
        if self.folds is not None and not (strength == "cv" and _is_whole(self.folds, 2)):
            raise FormulaRegError(
                'folds must be 2 or more, with the strength "cv": Ridge("cv", folds=10).',
                options=["folds"],
            )
        if not _is_whole(self.seed, 0):
            raise FormulaRegError(
                f"seed={self.seed!r} must be a whole number, 0 or more.", options=["seed"]
            )


@dataclass(frozen=True)
class NeweyWest:
    """Standard errors that allow for correlation up to `lags` rows apart (Bartlett kernel).

    Rows are taken in their order, or sorted by the column `time`.
    """

    lags: int
    time: str | None = None

    def __post_init__(self) -> None:
        if not _is_whole(self.lags, 0):
            raise FormulaRegError(
                f"NeweyWest's lags={self.lags!r} must be a whole number, 0 or more.",
                options=["lags"],
            )


@dataclass(frozen=True)
class Frequency:
    """Weights that count: each row stands for as many identical observations as `column` says."""

    column: str


@dataclass(frozen=True)
class Sampling:
    """Survey weights: `column` is one over each row's chance of being sampled, to any scale."""

    column: str


WEIGHTINGS = {"frequency": Frequency, "sampling": Sampling}


@dataclass(frozen=True)
class Options:
    roles: Roles
    se: str | NeweyWest  # "kernel" and "sandwich" are the defaults of the other losses
    ridge: Ridge | None
    loss: str | Loss
    penalty: Penalty | None
    solver: Solver | None
    missing: str
    weighting: str = "precision"  # or "frequency" or "sampling"

    @property
    def is_least_squares(self) -> bool:
        """Squared loss with at most a ridge penalty, so that there is a closed form."""
        return self.loss == "squared" and self.penalty is None

    @property
    def is_penalised(self) -> bool:
        return self.ridge is not None or self.penalty is not None

    @property
    def given_weights(self) -> str | Frequency | Sampling | None:
        """The option `weights`, as the user wrote it."""
        kind: Any = WEIGHTINGS.get(self.weighting)
        return self.roles.weights if kind is None else kind(self.roles.weights)

    @property
    def has_precisions(self) -> bool:
        """Whether the rows' variances differ by their weights."""
        return bool(self.roles.weights) and self.weighting == "precision"

    @property
    def has_own_df(self) -> bool:
        """Whether each combination of coefficients has degrees of freedom of its own."""
        return self.se in ("jackknife", "sandwich", "CR2")

    @property
    def method(self) -> str:
        """The option that takes this fit away from plain least squares, as the user wrote it."""
        if self.loss != "squared":
            return 'loss="absolute"' if self.loss == "absolute" else "a custom loss"
        return "a custom penalty" if self.penalty else "ridge" if self.ridge else "least squares"


def make_options(
    weights: Any = None,
    se: Any = None,
    cluster: Any = None,
    absorb: Any = None,
    ridge: Any = 0.0,
    loss: Any = "squared",
    penalty: Any = None,
    solver: Any = "auto",
    missing: Any = "drop",
) -> Options:
    """Check `fit`'s options. A combination that has no meaning is refused by name."""
    check_choice("missing", missing, ("drop", "raise"))
    if not isinstance(loss, Loss):
        check_choice("loss", loss, ("squared", "absolute"))
    if penalty is not None and not isinstance(penalty, Penalty):
        raise FormulaRegError(
            "penalty= takes a Penalty(value, gradient). For ridge, use ridge=.", options=["ridge"]
        )
    time = se.time if isinstance(se, NeweyWest) else None
    weighting = next((n for n, k in WEIGHTINGS.items() if isinstance(weights, k)), "precision")
    if weighting != "precision" and weights.column is None:
        raise FormulaRegError(f"{type(weights).__name__}() takes the name of a column. Give one.")
    roles = Roles(
        _column("weights", weights if weighting == "precision" else weights.column),
        _columns("cluster", cluster),
        _columns("absorb", absorb),
        _column("time", time),
    )
    if not isinstance(ridge, Ridge):
        ridge = None if ridge is None or (type(ridge) is float and not ridge) else Ridge(ridge)
    if se is None:
        se = _default_errors(roles, loss, penalty, weighting)
    elif not isinstance(se, NeweyWest):
        check_choice("se", se, ("classical", "jackknife", *ROBUST, *CLUSTERED))
    ridge = ridge if ridge is not None and ridge.strength != 0 else None
    options = Options(roles, se, ridge, loss, penalty, resolve_solver(solver), missing, weighting)
    _check_weighting(options)
    _check_errors(options)
    _check_method(options, solver)
    return options


def _default_errors(roles: Roles, loss: str | Loss, penalty: Penalty | None, weighting: str) -> str:
    if roles.cluster:
        return "jackknife"
    if loss == "absolute":
        return "kernel"
    if loss != "squared" or penalty is not None:
        return "sandwich"
    return "jackknife" if weighting == "sampling" else "classical"


def with_solver(options: Options, solver: Any) -> Options:
    _check_method(options, solver)
    return replace(options, solver=resolve_solver(solver))


def _column(option: str, value: Any) -> str | None:
    if value is not None and not isinstance(value, str):
        raise FormulaRegError(
            f"{option}= takes the name of a column, not a {type(value).__name__}. Put the values "
            f'in the data, so that rows are dropped together: df.assign(w=...), then {option}="w".',
            options=[option],
        )
    return value


def _columns(option: str, value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    is_list = isinstance(value, list | tuple)
    names = tuple(str(_column(option, name)) for name in (value if is_list else [value]))
    if len(set(names)) < len(names):
        raise FormulaRegError(f"{option}= names a column twice. List each once.", options=[option])
    return names


def _check_weighting(options: Options) -> None:
    if options.weighting == "sampling" and options.se == "classical":
        raise FormulaRegError(
            'se="classical" takes weights for precisions, and is too small with Sampling weights. '
            "Leave se= out.",
            options=["se"],
        )
    if options.weighting != "frequency":
        return
    if isinstance(options.se, NeweyWest):
        raise FormulaRegError(
            "NeweyWest needs one row for each time, so Frequency weights have no meaning with it."
        )
    if options.ridge and options.ridge.strength == "cv":
        raise FormulaRegError(
            'ridge="cv" leaves out whole rows, so it does not work with Frequency weights. Give a '
            "strength, or write each row out as often as its count.",
            options=["ridge"],
        )


def _check_errors(options: Options) -> None:
    se, roles = options.se, options.roles
    if len(roles.cluster) > 2:
        raise FormulaRegError(
            "cluster= takes one column or two. Choose the two that matter most.",
            options=["cluster"],
        )
    if roles.cluster and se not in ("jackknife", *CLUSTERED):
        raise FormulaRegError(
            f"se={se!r} takes no account of cluster=. Leave se= out, choose from "
            '"CR1", "CR2" and "CR3", or drop cluster=.',
            options=["se", "cluster"],
        )
    if se in CLUSTERED and not roles.cluster:
        raise FormulaRegError(
            f"se={se!r} needs cluster=, the column that says which rows go together.",
            options=["se", "cluster"],
        )
    if se in ("CR2", "CR3") and len(roles.cluster) > 1:
        raise FormulaRegError(
            f'se="{se}" takes one cluster column. For two, leave se= out or use se="CR1".',
            options=["se"],
        )
    if se in ("HC2", "HC3") and len(roles.absorb) > 1:
        raise FormulaRegError(
            f"se={se!r} needs leverages, which absorb= with several effects does not give. "
            'Use se="HC1" or cluster=.',
            options=["se", "absorb", "cluster"],
        )
    if se in _NEED_LEAST_SQUARES and not options.is_least_squares:
        raise FormulaRegError(
            f"se={se!r} is defined for least squares, not for {options.method}. Leave se= out, or "
            'use "HC0", "HC1", cluster= or NeweyWest.',
            options=["se", "cluster"],
        )


def _check_method(options: Options, solver: Any) -> None:
    ridge, absorb = options.ridge, options.roles.absorb
    if ridge and absorb and ridge.penalize_intercept:
        raise FormulaRegError(
            "penalize_intercept has no meaning with absorb=, which leaves no intercept.",
            options=["absorb"],
        )
    if ridge and absorb and ridge.strength == "cv":
        raise FormulaRegError(
            'ridge="cv" does not work with absorb=, since leaving rows out changes the effects. '
            "Give a strength, or put the effects in the formula.",
            options=["ridge", "absorb"],
        )
    if options.is_least_squares:
        return
    if absorb:
        raise FormulaRegError(
            f"absorb= works by least squares, not with {options.method}. "
            "Put the effects in the formula as C(...) terms.",
            options=["absorb"],
        )
    if ridge and ridge.strength == "cv":
        raise FormulaRegError(
            f'ridge="cv" needs squared loss alone. With {options.method}, give a strength.',
            options=["ridge"],
        )
    if options.loss == "absolute" and options.penalty:
        raise FormulaRegError(
            'penalty= needs a smooth loss, and loss="absolute" is not. Use ridge=.',
            options=["loss", "ridge"],
        )
    if options.loss == "absolute" and solver != "auto":
        raise FormulaRegError(
            f'loss="absolute" is not smooth and has its own exact method, so solver={solver!r} '
            "does not apply. Leave solver= out.",
            options=["loss", "solver"],
        )
    if solver == "closed_form":
        raise FormulaRegError(
            f'solver="closed_form" does not exist for {options.method}. Leave solver= out.',
            options=["solver"],
        )
