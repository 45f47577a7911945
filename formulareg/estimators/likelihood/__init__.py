"""Any family's likelihood, maximised by Newton's method over blocks of rows."""

from formulareg.errors import FormulaRegError
from formulareg.estimators.likelihood.account import family_of, label
from formulareg.estimators.likelihood.estimate import fit
from formulareg.estimators.options import Options, check_newton_only, refuse_closed_form_options

__all__ = ["check", "default_se", "fit", "label", "needs_all_rows"]


def check(options: Options) -> None:
    family, name = family_of(options), label(options)
    if options.loss != "squared" or options.penalty:
        option = "penalty" if options.penalty else options.loss_option
        raise FormulaRegError(
            f"{option}= does not combine with {name}, which is fitted by its likelihood. Leave "
            "one out. To shrink the coefficients, use ridge=.",
            options=[option, "ridge"],
        )
    if options.variance and family.sigma is None:
        raise FormulaRegError(
            f"variance= is a formula for σ, and {name} has none. Leave it out: se= and cluster= "
            "give errors that allow for uneven spread.",
            options=["variance", "se", "cluster"],
        )
    refuse_closed_form_options(options, name)
    if options.se == "CR2" and options.roles.weights:
        raise FormulaRegError(
            f'se="CR2" with weights is defined for least squares, not for {name}. Leave se= out.',
            options=["se"],
        )
    check_newton_only(options, name)


def default_se(options: Options) -> str:
    """The information serves unless it is known to give false positives on ordinary data."""
    family = family_of(options)
    has_free_weights = options.roles.weights and options.roles.weighting == "precision"
    is_doubtful = family.needs_robust_errors or (has_free_weights and family.sigma is None)
    # A formula's variances are taken as known, although a small group's is far from it.
    return "jackknife" if is_doubtful or options.variance else "information"


def needs_all_rows(options: Options) -> str:
    return ""
