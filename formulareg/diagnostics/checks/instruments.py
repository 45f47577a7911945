"""The checks of a fit by instruments: their strength, and whether they agree."""

import re
from dataclasses import replace

from formulareg.diagnostics.checks.collinearity import collinearity
from formulareg.diagnostics.checks.verdicts import (
    ALLOWED,
    CAUTION,
    MAY_BE_CHANCE,
    OK,
    PROBLEM,
    UNCLEAR,
    Check,
    Label,
    grade,
    not_checked,
)
from formulareg.estimate import Estimate
from formulareg.estimate.stages import Relevance, Test

_VERY_WEAK = 10
_UNTESTED = "No data can show that an instrument acts on the outcome in no other way."
# Remedies that name an option which instruments= refuses.
_OTHER_MODELS = re.compile(r"family=|loss=|variance=|repeated=|censored\(|\(1 \||influence\(")


def checks(fit: Estimate, reduced: dict[str, Check], label: Label) -> dict[str, Check]:
    """`reduced` are those of the reduced form, whose errors the tests rest on."""
    own = fit.covariance.identification
    assert own is not None
    found = {name: replace(check, remedy=_usable(check.remedy)) for name, check in reduced.items()}
    found["linearity"] = not_checked("The reduced form may bend although the model is right.")
    found["collinearity"] = collinearity(fit, label)
    found["instrument strength"] = _strength(own.relevance)
    return found | {"over-identification": _agreement(own.tests.get("over-identification"))}


def _usable(remedy: str) -> str:
    kept = [own for own in re.split(r"(?<=\.) ", remedy) if not _OTHER_MODELS.search(own)]
    return " ".join(kept) or "See whether the finding stands, with sensitivity()." * bool(remedy)


def _strength(relevance: Relevance) -> Check:
    least, measure = relevance.least, "least first-stage F"
    p = max(test.p for test in relevance.strengths.values())
    if not relevance.is_weak:
        return Check(
            least, measure, p, OK, "The instruments are strong enough for the usual tests."
        )
    remedy = "Look for stronger instruments, or drop the weakest."
    if not least >= _VERY_WEAK:
        finding = "The instruments are weak, so the estimate may be far off, whatever its error."
        return Check(least, measure, p, PROBLEM, finding, remedy)
    finding = "The instruments are too weak for the usual tests"
    if relevance.reduced is None:
        return Check(least, measure, p, CAUTION, f"{finding}, so none is given.", remedy)
    return Check(least, measure, p, ALLOWED, f"{finding}, and those given allow for that.")


def _agreement(test: Test | None) -> Check:
    if test is None or not test.p >= 0:
        return not_checked(f"There is no spare instrument to test the others against. {_UNTESTED}")
    verdict, measure = grade(test.statistic, (0, 0), test.p), "over-identification statistic"
    if verdict == OK:
        finding = f"There is no clear sign that the instruments disagree. {_UNTESTED}"
        return Check(test.statistic, measure, test.p, OK, finding)
    finding = "The instruments point to different estimates" + (
        MAY_BE_CHANCE if verdict == UNCLEAR else ": one is not valid, or the effect varies."
    )
    return Check(test.statistic, measure, test.p, verdict, finding, "Fit with each one alone.")
