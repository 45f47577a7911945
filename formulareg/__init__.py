"""Linear regression by formula and maximum likelihood."""

from formulareg import datasets
from formulareg.api import GaussianMLE, LaplaceMLE, fit
from formulareg.comparison import Comparison, compare
from formulareg.data.files import File
from formulareg.errors import (
    ConvergenceError,
    FormulaRegError,
    FormulaRegWarning,
    NotAvailableError,
)
from formulareg.loading import load
from formulareg.models.options import NeweyWest, Ridge
from formulareg.results import Results
from formulareg.solvers.cg import ConjugateGradient
from formulareg.solvers.gd import GradientDescent
from formulareg.solvers.lbfgs import LBFGS
from formulareg.solvers.losses import Loss, Penalty
from formulareg.solvers.newton import Newton
from formulareg.solvers.sgd import SGD
from formulareg.version import __version__

__all__ = [
    "LBFGS",
    "SGD",
    "Comparison",
    "ConjugateGradient",
    "ConvergenceError",
    "File",
    "FormulaRegError",
    "FormulaRegWarning",
    "GaussianMLE",
    "GradientDescent",
    "LaplaceMLE",
    "Loss",
    "NeweyWest",
    "Newton",
    "NotAvailableError",
    "Penalty",
    "Results",
    "Ridge",
    "__version__",
    "compare",
    "datasets",
    "fit",
    "load",
]
