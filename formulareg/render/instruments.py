"""A fit's first stage and the tests of its instruments, as tables and in words."""

import math

import numpy as np

from formulareg.estimate import Estimate
from formulareg.inference.anderson_rubin import AndersonRubin
from formulareg.render.document import Table
from formulareg.render.numbers import p_value, plain_number, significant
from formulareg.render.wording import Wording

_MOST_ROWS = 30
_TESTS = {"over-identification": "Over-identification", "endogeneity": "Endogeneity"}


def tables(words: Wording, is_raw: bool = False) -> list[Table]:
    """With `is_raw`, coefficients keep their own names."""
    if (own := words.fit.covariance.identification) is None:
        return []
    relevance, names = own.relevance, {} if is_raw else words.coefficients
    rows = [
        [
            f"{names.get(x, x)} on {words.label(z)}",
            significant(value),
            significant(error),
            p_value(p),
        ]
        for (x, z), (value, error, p) in relevance.coefficients.items()
    ]
    first = Table(["First stage", "Estimate", "Std. error", "p"], rows)
    kind = "Conditional strength" if len(relevance.strengths) > 1 else "Strength"
    tests = {f"{kind} for {names.get(x, x)}": test for x, test in relevance.strengths.items()}
    tests |= {_TESTS[name]: test for name, test in own.tests.items()}
    rows = [
        [
            name + (" (χ²)" if math.isinf(df_denom) else " (F)"),
            significant(statistic),
            ", ".join(
                f"{df:.4g}" if df < 1e3 else f"{df:.0f}"
                for df in (count, df_denom)
                if df < math.inf
            ),
            p_value(p),
        ]
        for name, (statistic, count, df_denom, p) in tests.items()
    ]
    return [first] * (len(first.rows) <= _MOST_ROWS) + [
        Table(["Test", "Statistic", "df", "p"], rows)
    ]


def cautions(fit: Estimate) -> list[str]:
    """What weak instruments have done to the tests."""
    weak = [own.covariance for own in fit.each if own.covariance.is_weak]
    if not weak or weak[0].identification is None or fit.is_exact:
        return []
    relevance, robust = weak[0].identification.relevance, AndersonRubin.of(fit.covariance)
    if math.isnan(relevance.least):
        return [
            "The instruments' strength cannot be measured, so no p-values or intervals are given. "
            "Either one row or cluster alone determines a first-stage coefficient, or there are "
            "too few clusters for so many instruments. Merge rare levels, or use fewer instruments."
        ]
    text = (
        f"The instruments' strength (effective F) is {plain_number(relevance.least, 4)}, and the "
        f"usual tests need {relevance.needed:g} to be sure of their level. So "
    )
    if robust is None:
        return [text + "no p-values or intervals are given, and the errors may be too small."]
    if robust.rejects_all:
        return [
            text + "Anderson and Rubin's test was used. It rejects every value: the instruments "
            "disagree, and one may not be valid. No p-values or intervals are given."
        ]
    text += "p-values and intervals are Anderson and Rubin's, which hold at any strength."
    if np.isinf(robust.limits(np.eye(1, fit.coefficients.root.shape[1]), 0.05)).any():
        text += " The intervals have no ends: the data cannot bound the effect."
    return [text]
