"""The options of a fit. What holds for every estimator is checked here, and the rest by each."""

import math
import numbers
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, TypeVar

from formulareg import equivalents
from formulareg.errors import FormulaRegError, check_choice, check_flag, is_whole, suggestion
from formulareg.families import Family, Gaussian, resolve_family
from formulareg.formula.derived import PanelColumns
from formulareg.formula.grouping import Repeated
from formulareg.formula.recipe import Roles
from formulareg.inference.covariance.kinds import CLUSTERED, ROBUST, NeweyWest
from formulareg.numerics.solvers.base import Solver
from formulareg.numerics.solvers.choose import resolve_solver
from formulareg.numerics.solvers.losses import Loss, Penalty
from formulareg.numerics.solvers.newton import Newton

_ERRORS = ("classical", "jackknife", *ROBUST, *CLUSTERED, "KR")


@dataclass(frozen=True)
class Ridge:
    """A penalty of ½·strength·wᵀDw on the coefficients.

    `strength` is a number, or "cv" for the one with the least leave-one-out error (with `folds`,
    the least seeded k-fold error; with `cluster=`, in 10 folds of whole clusters by default). D is
    the identity, or with `standardize` each column's variance; its entry for the intercept is zero
    unless `penalize_intercept` is set.
    """

    strength: float | Literal["cv"]
    standardize: bool = False
    penalize_intercept: bool = False
    _: KW_ONLY
    folds: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        _check_penalty("ridge", self.strength, self.standardize, self.seed)
        check_flag("penalize_intercept", self.penalize_intercept)
        if self.folds is not None and not (self.strength == "cv" and is_whole(self.folds, 2)):
            raise FormulaRegError(
                'folds must be 2 or more, with the strength "cv": Ridge("cv", folds=10).',
                options=["folds"],
            )


@dataclass(frozen=True)
class Lasso:
    """A penalty of strength·Σ s·|w|, which sets some coefficients to exactly zero.

    `strength` is a number, or "cv" for the one with the least seeded k-fold error. s is each
    column's standard deviation, or 1 without `standardize`. The intercept is not penalised.
    """

    strength: float | Literal["cv"]
    standardize: bool = True
    folds: int = 10
    seed: int = 0

    def __post_init__(self) -> None:
        _check_penalty("lasso", self.strength, self.standardize, self.seed)
        if not is_whole(self.folds, 2):
            raise FormulaRegError(
                f"folds={self.folds!r} must be a whole number, 2 or more.", options=["folds"]
            )


_Shrinking = TypeVar("_Shrinking", Ridge, Lasso)


def _check_penalty(option: str, strength: Any, standardize: Any, seed: Any) -> None:
    is_number = isinstance(strength, numbers.Real) and not isinstance(strength, bool)
    if not (0 <= strength < math.inf if is_number else str(strength) == "cv"):
        raise FormulaRegError(
            f'{option}={strength!r} is not a strength. Give a number, 0 or more, or "cv".',
            options=[option],
        )
    check_flag("standardize", standardize)
    if not is_whole(seed, 0):
        raise FormulaRegError(f"seed={seed!r} must be a whole number, 0 or more.", options=["seed"])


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
    se: str | NeweyWest | None = None  # None is the estimator's default
    ridge: Ridge | None = None
    loss: str | Loss = "squared"
    penalty: Penalty | None = None
    solver: str | Solver = "auto"
    missing: str = "drop"
    family: Family | None = None
    variance: str | None = None
    reml: bool | None = None
    lasso: Lasso | None = None
    instruments: str | None = None
    quantile: float = 0.5  # under absolute loss, which it tilts

    @property
    def chosen_solver(self) -> Solver | None:
        """None leaves the choice to the estimator."""
        return resolve_solver(self.solver)

    @property
    def is_gaussian(self) -> bool:
        return self.family in (None, Gaussian())

    @property
    def loss_option(self) -> str:
        """The option that set the loss, for messages."""
        return "loss" if self.quantile == 0.5 else "quantile"

    @property
    def is_penalised(self) -> bool:
        return bool(self.ridge or self.lasso or self.penalty)

    @property
    def is_cross_validated(self) -> bool:
        return self.ridge is not None and self.ridge.strength == "cv"


def make_options(
    *,
    weights: Any = None,
    se: Any = None,
    cluster: Any = None,
    absorb: Any = None,
    ridge: Any = 0.0,
    lasso: Any = 0.0,
    loss: Any = "squared",
    quantile: Any = None,
    penalty: Any = None,
    solver: Any = "auto",
    missing: Any = "drop",
    family: Any = None,
    variance: Any = None,
    reml: Any = None,
    repeated: Any = None,
    panel: Any = None,
    instruments: Any = None,
    **unknown: Any,
) -> Options:
    """Check `fit`'s options. A combination that has no meaning is refused by name."""
    for name in unknown:
        hint = equivalents.hint(name, equivalents.OPTIONS, make_options.__kwdefaults__ or ())
        raise equivalents.UnknownOption(f"there is no option {name}=. {hint}")
    check_choice("missing", missing, ("drop", "raise"))
    if not isinstance(loss, Loss):
        check_choice("loss", loss, ("squared", "absolute"))
    if quantile is not None:
        _check_quantile(quantile, loss)
    if penalty is not None and not isinstance(penalty, Penalty):
        raise FormulaRegError(
            "penalty= takes a Penalty(value, gradient). For ridge, use ridge=; for lasso, lasso=.",
            options=["ridge", "lasso"],
        )
    if not (se is None or isinstance(se, NeweyWest) or (isinstance(se, str) and se in _ERRORS)):
        raise FormulaRegError(
            f"se={se!r} is not known. {suggestion(se, _ERRORS)} For errors that are correlated "
            "over time, give NeweyWest(lags).",
            options=["se"],
        )
    if reml is not None:
        check_flag("reml", reml)
    if repeated is not None and not isinstance(repeated, Repeated):
        raise FormulaRegError(
            'repeated= takes Repeated(unit, time), as in Repeated("patient", "visit").',
            options=["repeated"],
        )
    resolve_solver(solver)
    roles = _roles(
        weights, cluster, absorb, se.time if isinstance(se, NeweyWest) else None, repeated
    )
    options = Options(
        roles if panel is None else _with_panel(roles, panel),
        se,
        _penalty(Ridge, ridge),
        loss if quantile is None else "absolute",
        penalty,
        solver,
        missing,
        None if family is None else resolve_family(family),
        None if variance is None else _one_sided("variance", variance),
        reml,
        lasso=_penalty(Lasso, lasso),
        instruments=None if instruments is None else _two_sided(instruments),
        quantile=0.5 if quantile is None else float(quantile),
    )
    _check_weighting(options)
    _check_clusters(options)
    return options


def _penalty(kind: type[_Shrinking], given: Any) -> _Shrinking | None:
    """A strength of zero is no penalty."""
    penalty = given if given is None or isinstance(given, kind) else kind(given)
    return penalty if penalty and penalty.strength != 0 else None


def _check_quantile(quantile: Any, loss: Any) -> None:
    if not (isinstance(quantile, numbers.Real) and 0 < float(quantile) < 1):
        raise FormulaRegError(
            f"quantile={quantile!r} must be one number between 0 and 1: 0.9 is the 90th "
            "percentile. For several, fit each and set them side by side with table().",
            options=["quantile"],
        )
    if isinstance(loss, Loss) or (loss == "absolute" and quantile != 0.5):
        raise FormulaRegError(
            "quantile= and loss= each say what is fitted. Give only one.",
            options=["quantile", "loss"],
        )


def _roles(weights: Any, cluster: Any, absorb: Any, time: Any, repeated: Any) -> Roles:
    weighting = next((n for n, k in WEIGHTINGS.items() if isinstance(weights, k)), "precision")
    if weighting != "precision" and weights.column is None:
        raise FormulaRegError(f"{type(weights).__name__}() takes the name of a column. Give one.")
    return Roles(
        _column("weights", weights if weighting == "precision" else weights.column),
        _columns("cluster", cluster),
        _columns("absorb", absorb),
        _column("time", time),
        weighting,
        repeated,
    )


def _with_panel(roles: Roles, panel: Any) -> Roles:
    if not (isinstance(panel, list | tuple) and len(panel) == 2 and panel[1] is not None):
        raise FormulaRegError(
            'panel= takes (unit, time), as in ("firm", "year"), or (None, "year") for one series.',
            options=["panel"],
        )
    _columns("panel", [name for name in panel if name is not None])
    if roles.time not in (None, panel[1]):
        raise FormulaRegError(
            "NeweyWest follows the time in panel=. Leave its own time= out.",
            options=["panel", "time"],
        )
    return replace(roles, time=panel[1], panel=PanelColumns(*panel))


def _one_sided(option: str, formula: Any) -> str:
    if not isinstance(formula, str) or formula.partition("~")[0].strip() or not formula.strip("~ "):
        raise FormulaRegError(
            f'{option}={formula!r} is not a one-sided formula. Start it with ~: {option}="~ arm".',
            options=[option],
        )
    return formula.strip()


def _two_sided(formula: Any) -> str:
    sides = formula.split("~") if isinstance(formula, str) else []
    if len(sides) != 2 or not all(map(str.strip, sides)):
        raise FormulaRegError(
            f"instruments={formula!r} needs the endogenous variables, a ~, and then their "
            'instruments: instruments="educ ~ distance".',
            options=["instruments"],
        )
    return str(formula.strip())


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
    if options.roles.weighting == "sampling" and options.se == "classical":
        raise FormulaRegError(
            'se="classical" takes weights for precisions, and is too small with Sampling weights. '
            "Leave se= out.",
            options=["se"],
        )
    if not options.roles.has_counts:
        return
    is_newey_west = isinstance(options.se, NeweyWest)
    if is_newey_west or options.roles.panel:
        timed = "NeweyWest" if is_newey_west else "panel="
        raise FormulaRegError(
            f"{timed} needs one row for each time, so Frequency weights have no meaning with it.",
            options=["panel"],
        )
    if options.is_cross_validated:
        raise FormulaRegError(
            'ridge="cv" leaves out whole rows, so it does not work with Frequency weights. Give a '
            "strength, or write each row out as often as its count.",
            options=["ridge"],
        )


def _check_clusters(options: Options) -> None:
    se, roles = options.se, options.roles
    if len(roles.cluster) > 2:
        raise FormulaRegError(
            "cluster= takes one column or two. Choose the two that matter most.",
            options=["cluster"],
        )
    if roles.cluster and se not in (None, "jackknife", *CLUSTERED):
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


def refuse_closed_form_options(options: Options, label: str) -> None:
    """For an estimator, named by `label`, that has no closed form."""
    if options.roles.absorb:
        raise FormulaRegError(
            f"absorb= works by least squares, not with {label}. "
            "Put the effects in the formula as C(...) terms.",
            options=["absorb"],
        )
    if options.is_cross_validated:
        raise FormulaRegError(
            f'ridge="cv" needs squared loss alone. With {label}, give a strength.',
            options=["ridge"],
        )
    if options.solver == "closed_form":
        raise FormulaRegError(
            f'solver="closed_form" does not exist for {label}. Leave solver= out.',
            options=["solver"],
        )


def check_newton_only(options: Options, label: str) -> None:
    solver = options.chosen_solver
    if solver is not None and not (isinstance(solver, Newton) and solver.scale):
        raise FormulaRegError(
            f"{label} is fitted by Newton's method, on scaled columns. Leave solver= out, or set "
            "its limits with Newton(tolerance=…, max_iter=…).",
            options=["solver", "tolerance", "max_iter"],
        )
