"""The check on a fit's optimum, in words."""

import math

from formulareg.errors import counted
from formulareg.estimate import words
from formulareg.render.document import Document, Shown

_SOLVER_NAMES = {
    "newton": "Newton's method",
    "lbfgs": "L-BFGS",
    "cg": "Conjugate gradients",
    "gd": "Gradient descent",
    "sgd": "Stochastic gradient descent",
}
_CLOSED_FORM = "{solver} agrees with the closed form: gap {gap} in the coefficients{likelihood}"
_VERDICTS = {
    "duality": "The optimum is certified by duality: its conditions hold to {gap}, and no fit does "
    "better by more than {gain} in log-likelihood units",
    "two stages": "The closed form agrees with the two stages in turn: gap {gap} in the "
    "coefficients",
    "gradient": "{solver} reached a minimum: a Newton step would move the coefficients by {gap}",
    "generalised least squares": "{solver} is within {errors} standard errors of a maximum, and "
    "agrees with generalised least squares there: gap {gap} in the coefficients",
    "information": "{solver} reached a maximum: within {errors} standard errors, with a positive "
    "definite information",
}


class Verification(Shown, words.Verification):
    __doc__ = words.Verification.__doc__

    def summary(self) -> Document:
        return Document("Verification", [f"{verdict(self)}."])


def _gap(value: float) -> str:
    return f"{value:.0e}" if value else "0"


def verdict(check: words.Verification) -> str:
    """How the solution was verified, as a sentence without its full stop."""
    steps = counted(check.iterations, "epoch" if check.solver == "sgd" else "iteration")
    likelihood = f", {_gap(check.loglik_gap)} in the log-likelihood"
    return _VERDICTS.get(check.method, _CLOSED_FORM).format(
        solver=f"{_SOLVER_NAMES.get(check.solver, check.solver)} ({steps})",
        gap=_gap(check.coef_gap),
        errors=_gap(check.se_gap),
        gain=_gap(check.loglik_gap),
        likelihood=likelihood * (not math.isnan(check.loglik_gap)),
    )
