"""From the `solver=` option to a solver."""

from formulareg.errors import FormulaRegError, check_choice
from formulareg.numerics.solvers.base import Solver
from formulareg.numerics.solvers.cg import ConjugateGradient
from formulareg.numerics.solvers.gd import GradientDescent
from formulareg.numerics.solvers.lbfgs import LBFGS
from formulareg.numerics.solvers.newton import Newton
from formulareg.numerics.solvers.sgd import SGD

_ITERATIVE = (Newton(), LBFGS(), ConjugateGradient(), GradientDescent(), SGD())
SOLVERS: dict[str, Solver | None] = {"auto": None, "closed_form": None} | {
    solver.name: solver for solver in _ITERATIVE
}


def resolve_solver(value: object) -> Solver | None:
    """The solver that a name or an object stands for; None for "auto" and "closed_form"."""
    if isinstance(value, Solver):
        return value
    if isinstance(value, type) and issubclass(value, Solver):
        raise FormulaRegError(
            f"solver={value.__name__} is a class. Use solver={value.__name__}() to make a solver.",
            options=["solver"],
        )
    check_choice("solver", value, SOLVERS)
    return SOLVERS[str(value)]
