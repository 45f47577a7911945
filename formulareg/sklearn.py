"""A formula as a scikit-learn estimator."""

import importlib
import re
import traceback
from collections.abc import Collection, Mapping, Sequence, Sized
from dataclasses import fields, is_dataclass, replace
from types import ModuleType
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from formulareg.arrays import Floats
from formulareg.errors import FormulaRegError, counted, require, user_facing, warn, without_warnings
from formulareg.estimators.model import Model
from formulareg.estimators.options import Frequency, Lasso, Ridge, Sampling, make_options
from formulareg.families import Family
from formulareg.formula.binding import callers_scope
from formulareg.formula.grouping import Repeated, split_random
from formulareg.formula.names import as_code, mentioned
from formulareg.formula.responses import FORMS
from formulareg.inference.covariance.kinds import NeweyWest
from formulareg.numerics.solvers.base import Solver
from formulareg.numerics.solvers.losses import Loss, Penalty
from formulareg.results import Results

require("sklearn", "formulareg[sklearn]", "FormulaRegressor")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.metrics import r2_score  # noqa: E402
from sklearn.model_selection import cross_validate  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d  # noqa: E402

_ONE_COLUMN = re.compile(r"""`[^`]+`|Q\((['"])[^'"]+\1\)|[^\W\d][\w.]*""")
_LONGEST_CONSTANT = 1_000


class FormulaRegressor(RegressorMixin, BaseEstimator):
    """`formulareg.fit` for cross-validation, grid searches and pipelines.

    formula: "y ~ x", with the response passed as y or found in X, or just the right-hand side.
        The columns of an array are x0, x1, ... A transformed response such as log(y) is refused,
        since scorers would compare its predictions with the plain y.
    scope: functions and constants for formulas that are set later, as in a grid search. Those that
        the first formula names are taken from the caller when the estimator is made.

    It predicts the outcome's mean or `quantile`. For a yes or no, that is the chance of a yes.
    The other parameters are `fit`'s. After fitting, `result_` holds the Results.
    """

    result_: Results

    def __init__(
        self,
        formula: str = ".",
        *,
        family: str | Family | None = None,
        variance: str | None = None,
        repeated: Repeated | None = None,
        reml: bool | None = None,
        weights: str | Frequency | Sampling | None = None,
        se: str | NeweyWest | None = None,
        cluster: str | Sequence[str] | None = None,
        absorb: str | Sequence[str] | None = None,
        instruments: str | None = None,
        ridge: float | Literal["cv"] | Ridge = 0.0,
        lasso: float | Literal["cv"] | Lasso = 0.0,
        loss: str | Loss = "squared",
        quantile: float | None = None,
        penalty: Penalty | None = None,
        solver: str | Solver = "auto",
        missing: str = "drop",
        scope: Mapping[str, Any] | None = None,
    ) -> None:
        self.formula, self.weights, self.se, self.cluster = formula, weights, se, cluster
        self.absorb, self.ridge, self.loss, self.penalty = absorb, ridge, loss, penalty
        self.lasso, self.quantile, self.instruments = lasso, quantile, instruments
        self.solver, self.missing, self.scope = solver, missing, scope
        self.family, self.variance, self.repeated, self.reml = family, variance, repeated, reml
        self._captured = _capture(f"{formula} {variance} {instruments}", callers_scope())

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        twin._captured = self._captured  # the twin's own caller is scikit-learn
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.target_tags.required = False
        return tags

    def set_params(self, **params: Any) -> Self:
        """It also takes a setting of an option, such as `ridge__strength` of a `Ridge`."""
        super().set_params(**{name: own for name, own in params.items() if "__" not in name})
        nested: dict[str, dict[str, Any]] = {}
        for name, value in params.items():
            option, _, setting = name.partition("__")
            if setting:
                nested.setdefault(option, {})[setting] = value
        for option, settings in nested.items():
            own: Any = self.get_params(deep=False).get(option)
            known = {field.name for field in fields(own)} if is_dataclass(own) else set()
            if unknown := settings.keys() - known:
                raise FormulaRegError(
                    f"{option}={own!r} has no setting {min(unknown)!r}. Start from an object that "
                    "has it, as in FormulaRegressor(ridge=Ridge(1.0)) for ridge__strength.",
                    options=[option],
                )
            setattr(self, option, replace(own, **settings))  # these objects are immutable
        return self

    @user_facing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the transforms, levels and coefficients from these rows alone."""
        given = frame = _as_frame(X)
        if not _has_names(X):  # a frame can hold the response, and so need no other column
            check_array(
                X, dtype=None, ensure_all_finite=False, ensure_min_samples=2, estimator=self
            )
        response, right = _split(self.formula)
        if y is not None:
            if not isinstance(y, pd.Series | pd.DataFrame) and np.asarray(y).shape[1:] == (1,):
                y = column_or_1d(y, warn=True)
            frame = frame.drop(columns=_copies_of(y, frame, mentioned(right)))
            label = y.name if isinstance(y, pd.Series) and str(y.name).isidentifier() else None
            response = response or _unused(str(label or "y"), [*frame.columns, *mentioned(right)])
            frame = frame.assign(**{response: _by_position("y", y, len(frame))})
        elif response is None:
            raise FormulaRegError(
                f"the formula {self.formula!r} has no response. Pass y, or name a column of X "
                "before the ~."
            )
        settings = self.get_params(deep=False)
        del settings["formula"], settings["scope"]
        if sample_weight is not None:
            if self.weights is not None:
                raise FormulaRegError("weights= and sample_weight are both given. Keep one.")
            name, own = _unused("sample_weight", frame.columns), make_options(**settings)
            # Precision weights would divide a family's σ², and so be needed to predict as well.
            is_mixed = own.roles.groups or own.reml or split_random(f"y ~ {right}")[1]
            takes_precisions = is_mixed or (own.is_gaussian and not own.variance)
            settings["weights"] = name if takes_precisions else Sampling(name)
            frame = frame.assign(**{name: _by_position("sample_weight", sample_weight, len(frame))})
        constants, modules = self._captured
        imported = {name: importlib.import_module(module) for name, module in modules.items()}
        scope = {**constants, **imported, **(self.scope or {})}
        formula = f"{as_code(response)} ~ {right}"
        model = Model.open(formula, frame, make_options(**settings), scope)
        self.result_, self.n_features_in_ = Results(model.fit()), given.shape[1]
        if _has_names(X) and all(isinstance(name, str) for name in given.columns):
            self.feature_names_in_ = given.columns.to_numpy(object, copy=True)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    @user_facing
    def predict(self, X: Any) -> Floats:
        """A value for each row, in order; NaN where an input is missing."""
        check_is_fitted(self)
        frame = _as_frame(X)
        if not _has_names(X) and frame.shape[1] != self.n_features_in_:
            raise FormulaRegError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass the same columns in the same order."
            )
        with without_warnings() as messages:
            predictions = self.result_.predict(frame).to_numpy(copy=True)
        # A fold's score already shows what extrapolating costs, but not why a row has no value.
        if messages and (np.isnan(predictions).any() or not _is_in_fold()):
            for message in messages:
                warn(message)
        return predictions

    @user_facing
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R² of the predictions for these rows, against y or else the response's column of X."""
        predictions, frame, response = self.predict(X), _as_frame(X), _split(self.formula)[0]
        if y is None and response not in frame.columns:
            raise FormulaRegError("there is nothing to score against. Pass y.")
        truth = _by_position("y", frame[response] if y is None else y, len(frame))
        if unknown := int(np.count_nonzero(pd.isna(truth) | np.isnan(predictions))):
            raise FormulaRegError(
                f"no score: the response or the prediction is missing in {counted(unknown, 'row')}."
                " Drop or fill in those rows first, so that all models are scored on the same ones."
            )
        return float(r2_score(np.asarray(truth, float), predictions, sample_weight=sample_weight))


def _is_in_fold() -> bool:
    """Whether scikit-learn is predicting held-out rows. It does not tell its estimators."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return cross_validate.__module__ in callers


def _capture(formula: Any, scope: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The caller's values that a formula names, and its modules by name, so that they pickle."""
    constants, modules = {}, {}
    for name in filter(scope.__contains__, re.findall(r"\w+", str(formula))):
        value = scope[name]
        if isinstance(value, ModuleType):
            modules[name] = value.__name__
        elif callable(value) or not _is_data(value):
            constants[name] = value
    return constants, modules


def _is_data(value: Any) -> bool:
    """The caller's `y` or `x` shares its name with a column, and must not travel with a model."""
    if isinstance(value, np.ndarray):
        return value.size > _LONGEST_CONSTANT
    is_long = isinstance(value, Sized) and len(value) > _LONGEST_CONSTANT
    return is_long or isinstance(value, pd.Series | pd.DataFrame)


def _split(formula: Any) -> tuple[str | None, str]:
    """The response's column, if the formula has one, and the right-hand side."""
    if not isinstance(formula, str):
        raise FormulaRegError(f"the formula must be text, such as 'y ~ x', not {formula!r}.")
    left, tilde, right = map(str.strip, formula.partition("~"))
    if not tilde or left.count("(") > left.count(")"):  # the ~ in I(~flag) is Python's
        return None, formula
    if left.partition("(")[0].strip() in FORMS and not _ONE_COLUMN.fullmatch(left):
        raise FormulaRegError(
            f"the response {left} is not one known number a row, which a scorer needs. "
            "Use formulareg.fit, and compare models by aic. Counts of successes can instead be "
            'rows of 0 and 1, with family="binomial" and the counts as sample_weight.'
        )
    if left and not _ONE_COLUMN.fullmatch(left):
        raise FormulaRegError(
            f"the response {left} is not a plain column, so its predictions would be scored "
            "against values on another scale. Write the column alone, and wrap the estimator in "
            "TransformedTargetRegressor(..., func=np.log, inverse_func=np.exp), or pass the "
            "transformed values as y."
        )
    return mentioned(left)[0] if left else None, right


def _has_names(X: Any) -> bool:
    if isinstance(X, pd.DataFrame):
        return any(isinstance(name, str) for name in X.columns)
    return isinstance(X, Mapping) or hasattr(X, "to_pandas")


def _as_frame(X: Any) -> pd.DataFrame:
    if sparse.issparse(X):
        raise FormulaRegError("X is sparse, which is not supported. Pass X.toarray().")
    if _has_names(X):
        return pd.DataFrame(X.to_pandas() if hasattr(X, "to_pandas") else X)
    if (values := np.asarray(X)).ndim != 2:
        raise FormulaRegError(
            "X must be a DataFrame, or an array with a row for each sample. Reshape your data: for "
            "one predictor, use x.reshape(-1, 1)."
        )
    frame = pd.DataFrame(X if isinstance(X, list | tuple | pd.DataFrame) else values)
    return frame.set_axis([f"x{place}" for place in range(frame.shape[1])], axis=1)


def _by_position(name: str, values: Any, rows: int) -> Any:
    """As scikit-learn takes them: any index is ignored."""
    values = values.array if isinstance(values, pd.Series) else np.asarray(values)
    if values.shape not in ((rows,), (rows, 1)):
        raise FormulaRegError(
            f"{name} has the shape {values.shape}, and X has {counted(rows, 'row')}. "
            "Give one value for each row."
        )
    return values if values.ndim == 1 else values[:, 0]


def _copies_of(y: Any, frame: pd.DataFrame, named: Collection[str]) -> list[Any]:
    """Columns that a dot must not pick up: those with the response's name or its values."""
    values = pd.Series(_by_position("y", y, len(frame)), frame.index)
    own_names = list(y.columns) if isinstance(y, pd.DataFrame) else [getattr(y, "name", None)]
    return [
        name
        for name, column in frame.items()
        if name not in named and (name in own_names or _same_numbers(column, values))
    ]


def _same_numbers(first: pd.Series, second: pd.Series) -> bool:
    if not (first.dtype.kind in "biuf" and second.dtype.kind in "biuf"):
        return False
    one, other = (column.to_numpy(float, na_value=np.nan) for column in (first, second))
    return np.array_equal(one, other, equal_nan=True)


def _unused(name: str, taken: Collection[Any]) -> str:
    while name in taken:
        name += "_"
    return name
