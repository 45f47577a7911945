"""The Gaussian likelihood of rows that belong together, by REML or maximum likelihood."""

from formulareg.design.model_data import ModelData
from formulareg.errors import FormulaRegError
from formulareg.estimate import Estimate
from formulareg.estimators.options import Options, check_newton_only
from formulareg.estimators.words import mixed_label as label

__all__ = ["check", "default_se", "fit", "is_wanted", "label", "needs_all_rows"]

_OWN_ERRORS = (None, "classical", "KR")


def is_wanted(options: Options) -> bool:
    """`variance` alone is by REML unless another option needs the likelihood of each row."""
    if options.roles.random or options.roles.repeated or options.reml or options.se == "KR":
        return True
    return bool(options.variance) and options.reml is None and not _obstacle(options)[0]


def _obstacle(options: Options) -> tuple[str, str]:
    """An option that does not combine, and the way out."""
    roles, group = options.roles, options.roles.groups[:1] or ("…",)
    clustered = f'Drop {label(options)} and use cluster="{group[0]}"'
    if not options.is_gaussian:
        if not roles.groups:
            return "family", "REML is for Gaussian outcomes, so leave out reml= and se=."
        return "family", f"{clustered}, which gives errors that allow for the groups."
    if options.loss != "squared":
        return options.loss_option, f"{clustered}, or leave {options.loss_option}= out."
    if options.is_penalised:
        return "ridge" if options.ridge else "penalty", "Leave one of them out."
    if roles.absorb:
        return "absorb", "Put those effects in the formula, as C(g) or as (1 | g)."
    if roles.cluster or options.se not in _OWN_ERRORS:
        remedy = 'The errors come from the fitted covariance: leave it out, or use se="KR".'
        return "cluster" if roles.cluster else "se", remedy
    if roles.weighting == "sampling" or (roles.has_counts and roles.repeated):
        kind = roles.weighting.capitalize()
        return "weights", f"{kind} weights have no likelihood of this kind. {clustered}."
    return "", ""


def check(options: Options) -> None:
    option, remedy = _obstacle(options)
    if option:
        raise FormulaRegError(
            f"this {option}= does not combine with {label(options)}. {remedy}",
            options=[option, "cluster"],
        )
    if not (options.roles.groups or options.variance):
        option = "reml" if options.reml else "se"
        raise FormulaRegError(
            f"{label(options)} needs random effects, repeated= or variance=. Least squares' σ² and "
            f"t tests are those of REML already, so leave {option}= out.",
            options=[option, "repeated", "variance"],
        )
    if options.se == "KR" and options.reml is False:
        raise FormulaRegError(
            'se="KR" is defined for REML. Leave out reml=False, or se=.', options=["se", "reml"]
        )
    check_newton_only(options, label(options))


def default_se(options: Options) -> str:
    """A `variance` fit's weights are noisy, and its own errors take them as known."""
    return "classical" if options.roles.groups else "KR"


def needs_all_rows(options: Options) -> str:
    terms = options.roles.random
    if options.roles.repeated:
        return "repeated="
    if terms and options.variance:
        return "variance= with random effects"
    return "more than one grouping factor" * (len({frozenset(t.columns) for t in terms}) > 1)


def fit(data: ModelData, options: Options, strength: float) -> Estimate:
    from formulareg.estimators.mixed import estimate  # every fit asks `is_wanted`, and few get here

    return estimate.fit(data, options, (options.se or default_se(options)) == "KR")
