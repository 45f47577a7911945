"""The checks of a fit by instruments: their strength, and whether they agree."""

from formulareg.diagnostics.checks.collinearity import collinearity
from formulareg.diagnostics.checks.verdicts import (
    ALLOWED,
    CAUTION,
    OK,
    PROBLEM,
    Check,
    Label,
    not_checked,
)
from formulareg.estimate import Estimate
from formulareg.estimate.stages import Relevance, Test

_VERY_WEAK = 10
_UNTESTED = "No data can show that an instrument acts on the outcome in no other way."
_REFUSED = {"suited_family", "family", "censored", "loss", "variance", "repeated", "influence"}


def checks(fit: Estimate, reduced: dict[str, Check], label: Label) -> dict[str, Check]:
    """`reduced` are those of the reduced form, whose errors the tests rest on."""
    own = fit.covariance.identification
    assert own is not None
    found = {name: _usable(check) for name, check in reduced.items()}
    found["linearity"] = not_checked("The reduced form may bend although the model is right.")
    found["collinearity"] = collinearity(fit, label)
    found["instrument strength"] = _strength(own.relevance)
    return found | {"over-identification": _agreement(own.tests.get("over-identification"))}


def _usable(check: Check) -> Check:
    """Without the remedies that instruments= refuses."""
    kept = {name: own for name, own in check.remedies.items() if name not in _REFUSED}
    if check.remedies and not kept:
        kept = {"sensitivity": "See whether the finding stands, with sensitivity()."}
    return check.saying(check.finding, **kept)


def _strength(relevance: Relevance) -> Check:
    p = max(test.p for test in relevance.strengths.values())
    check = Check(relevance.least, "least first-stage F", p, OK)
    if not relevance.is_weak:
        return check.saying("The instruments are strong enough for the usual tests.")
    remedy = "Look for stronger instruments, or drop the weakest."
    if not relevance.least >= _VERY_WEAK:
        finding = "The instruments are weak, so the estimate may be far off, whatever its error."
        return check.saying(finding, PROBLEM, instruments=remedy)
    finding = "The instruments are too weak for the usual tests"
    if relevance.reduced is None:
        return check.saying(f"{finding}, so none is given.", CAUTION, instruments=remedy)
    return check.saying(f"{finding}, and those given allow for that.", ALLOWED)


def _agreement(test: Test | None) -> Check:
    if test is None or not test.p >= 0:
        return not_checked(f"There is no spare instrument to test the others against. {_UNTESTED}")
    return Check.graded(test.statistic, (0, 0), "over-identification statistic", test.p).worded(
        f"There is no clear sign that the instruments disagree. {_UNTESTED}",
        "The instruments point to different estimates",
        harm=": one is not valid, or the effect varies.",
        instruments="Fit with each one alone.",
    )
