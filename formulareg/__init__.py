"""Regression by formula and maximum likelihood."""

import importlib
from typing import TYPE_CHECKING, Any

from formulareg.version import __version__

if TYPE_CHECKING:
    from formulareg import datasets
    from formulareg.api import MLE, GaussianMLE, LaplaceMLE, fit, pool
    from formulareg.comparison import Comparison, compare
    from formulareg.data.files import File
    from formulareg.errors import (
        ConvergenceError,
        FormulaRegError,
        FormulaRegWarning,
        NotAvailableError,
    )
    from formulareg.estimators.options import Frequency, Lasso, Ridge, Sampling
    from formulareg.families import Family, Student
    from formulareg.formula.grouping import Repeated
    from formulareg.inference.covariance.kinds import NeweyWest
    from formulareg.loading import load
    from formulareg.many import ManyResults, fit_many
    from formulareg.numerics.solvers.cg import ConjugateGradient
    from formulareg.numerics.solvers.gd import GradientDescent
    from formulareg.numerics.solvers.lbfgs import LBFGS
    from formulareg.numerics.solvers.losses import Loss, Penalty
    from formulareg.numerics.solvers.newton import Newton
    from formulareg.numerics.solvers.sgd import SGD
    from formulareg.results import Results
    from formulareg.tables import RegressionTable, table

__all__ = [
    "LBFGS",
    "MLE",
    "SGD",
    "Comparison",
    "ConjugateGradient",
    "ConvergenceError",
    "Family",
    "File",
    "FormulaRegError",
    "FormulaRegWarning",
    "Frequency",
    "GaussianMLE",
    "GradientDescent",
    "LaplaceMLE",
    "Lasso",
    "Loss",
    "ManyResults",
    "NeweyWest",
    "Newton",
    "NotAvailableError",
    "Penalty",
    "RegressionTable",
    "Repeated",
    "Results",
    "Ridge",
    "Sampling",
    "Student",
    "__version__",
    "compare",
    "datasets",
    "fit",
    "fit_many",
    "load",
    "pool",
    "table",
]

# Each name is imported when it is first used, so that `formulareg --help` loads no numerics.
_HOMES = {
    "api": ["MLE", "GaussianMLE", "LaplaceMLE", "fit", "pool"],
    "comparison": ["Comparison", "compare"],
    "data.files": ["File"],
    "errors": ["ConvergenceError", "FormulaRegError", "FormulaRegWarning", "NotAvailableError"],
    "loading": ["load"],
    "many": ["ManyResults", "fit_many"],
    "estimators.options": ["Frequency", "Lasso", "Ridge", "Sampling"],
    "families": ["Family", "Student"],
    "formula.grouping": ["Repeated"],
    "inference.covariance.kinds": ["NeweyWest"],
    "results": ["Results"],
    "tables": ["RegressionTable", "table"],
    "numerics.solvers.choose": ["LBFGS", "SGD", "ConjugateGradient", "GradientDescent", "Newton"],
    "numerics.solvers.losses": ["Loss", "Penalty"],
}


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return importlib.import_module("formulareg.datasets")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"formulareg.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'formulareg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
