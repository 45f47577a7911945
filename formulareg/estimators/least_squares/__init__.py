"""Least squares and ridge: the closed form, checked by maximising the Gaussian likelihood."""

from formulareg.design.model_data import ModelData
from formulareg.errors import FormulaRegError
from formulareg.estimate import Estimate
from formulareg.estimate.words import Method
from formulareg.estimators import words
from formulareg.estimators.least_squares.newton_check import log_likelihood, maximise
from formulareg.estimators.least_squares.solution import as_estimate, closed_form
from formulareg.estimators.options import Options


def check(options: Options) -> None:
    ridge, absorb = options.ridge, options.roles.absorb
    if options.se in ("HC2", "HC3") and len(absorb) > 1:
        raise FormulaRegError(
            f"se={options.se!r} needs leverages, which absorb= with several effects does not give. "
            'Use se="HC1" or cluster=.',
            options=["se", "absorb", "cluster"],
        )
    if ridge and absorb and ridge.penalize_intercept:
        raise FormulaRegError(
            "penalize_intercept has no meaning with absorb=, which leaves no intercept.",
            options=["absorb"],
        )
    if absorb and options.is_cross_validated:
        raise FormulaRegError(
            'ridge="cv" does not work with absorb=, since leaving rows out changes the effects. '
            "Give a strength, or put the effects in the formula.",
            options=["ridge", "absorb"],
        )


def default_se(options: Options) -> str:
    return "classical"


def needs_all_rows(options: Options) -> str:
    if options.chosen_solver and options.chosen_solver.name == "sgd":
        return 'solver="sgd"'
    deals_rows = options.ridge and options.ridge.folds and not options.roles.cluster
    return "k-fold cross-validation" if deals_rows else ""


def describe(data: ModelData, options: Options, cautions: tuple[str, ...] = ()) -> Method:
    """It serves squared loss with the lasso, or with a penalty of the user's own, too."""
    label = "a custom penalty" if options.penalty else "ridge" if options.ridge else "least squares"
    return words.method(
        options,
        data.spec,
        name="Least squares" + " (Gaussian maximum likelihood)" * (data.weighting != "sampling"),
        label="lasso" if options.lasso else label,
        summed=f"½·Σ {'weight·' * bool(data.roles.weights)}residual²",
        cautions=cautions,
    )


def fit(data: ModelData, options: Options, strength: float) -> Estimate:
    solution = maximise(data, options, closed_form(data, options.ridge, strength))
    llf = log_likelihood(data.nobs, solution.rss, data.log_weights)
    found = as_estimate(data, options, solution, describe(data, options), llf)
    found.is_linear = True
    return found
