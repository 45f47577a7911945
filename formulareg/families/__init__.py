"""The distributions that an outcome can have. Each is one file, and one entry in `FAMILIES`."""

from formulareg.errors import FormulaRegError, check_choice
from formulareg.families.base import Family
from formulareg.families.binomial import Binomial, Probit
from formulareg.families.censored import Censored
from formulareg.families.counts import NegativeBinomial, Poisson
from formulareg.families.gamma import Gamma
from formulareg.families.gaussian import Gaussian
from formulareg.families.own import check_declaration
from formulareg.families.student import Student
from formulareg.families.times import LogLogistic, Lognormal, Weibull
from formulareg.formula.responses import Form

__all__ = [
    "FAMILIES",
    "Family",
    "Gaussian",
    "Student",
    "for_response",
    "is_built_in",
    "resolve_family",
]

FAMILIES: dict[str, type[Family]] = {
    kind.name: kind
    for kind in (
        *(Gaussian, Student, Lognormal, Weibull, LogLogistic),
        *(Binomial, Probit, Poisson, NegativeBinomial, Gamma),
    )
}
# Names from other packages, for which the nearest in spelling is the wrong model.
_OTHER_NAMES = {
    **dict.fromkeys(
        ("logit", "logistic", "bernoulli"), 'For logistic regression, use family="binomial".'
    ),
    **dict.fromkeys(("normal", "linear"), 'Use family="gaussian".'),
    **dict.fromkeys(("negbin", "nb", "nbinom"), 'Use family="negative_binomial".'),
    "quasipoisson": 'Use family="poisson", whose default errors allow for overdispersion.',
    "tobit": "Write the limit in the response, as in censored(y, left=0) ~ x.",
    "cox": 'There is no Cox model. family="weibull" has hazard ratios too: see ratios("hazard").',
}


def is_built_in(family: Family) -> bool:
    """A user's subclass of one of ours is not."""
    own = family.family if isinstance(family, Censored) else family
    return type(own) in FAMILIES.values()


def for_response(family: Family | None, form: Form | None) -> Family | None:
    """The family for a response of this form, which also settles the default."""
    if form is None:
        return family
    if form.kind == "cbind":
        if not isinstance(family := family or Binomial(), Binomial):
            raise FormulaRegError(
                f'{form.name} counts successes and failures, for family="binomial" or "probit".',
                options=["family"],
            )
        return type(family)(is_grouped=True)
    family = family or (Weibull() if form.kind == "Surv" else Gaussian())
    if family.is_discrete or type(family).logcdf is Family.logcdf:
        raise FormulaRegError(
            f"{form.name} needs a continuous family with a distribution function, such as "
            'family="weibull", "lognormal" or "gaussian". One of your own needs a method logcdf.',
            options=["family"],
        )
    return Censored(family, is_time=form.kind == "Surv")


def resolve_family(value: object) -> Family:
    """The family that a name or an object stands for."""
    if isinstance(value, type) and issubclass(value, Family):
        raise FormulaRegError(
            f"family={value.__name__} is a class. Use family={value.__name__}() to make a family.",
            options=["family"],
        )
    if not isinstance(value, Family):
        if advice := _OTHER_NAMES.get(str(value).lower()):
            raise FormulaRegError(f"family={value!r} is not known. {advice}", options=["family"])
        check_choice("family", value, FAMILIES)
        return FAMILIES[str(value)]()
    if not is_built_in(value):
        check_declaration(value)
    return value
