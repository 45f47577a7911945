"""A fit's first stage and the tests of its instruments, as tables and in words."""

import math

import numpy as np

from formulareg.estimate import Estimate
from formulareg.estimate.stages import Test
from formulareg.inference.anderson_rubin import AndersonRubin
from formulareg.render.document import Table
from formulareg.render.numbers import p_value, plain_number, significant
from formulareg.render.wording import Wording

_MOST_ROWS = 30


def tables(words: Wording, is_raw: bool = False) -> list[Table]:
    """With `is_raw`, coefficients keep their own names."""
    if (own := words.fit.covariance.identification) is None:
        return []
    relevance, names = own.relevance, {} if is_raw else words.coefficients
    first = [
        [f"{names.get(x, x)} on {words.label(z)}", significant(value), significant(se), p_value(p)]
        for (x, z), (value, se, p) in relevance.coefficients.items()
    ]
    kind = "Conditional strength" if len(relevance.strengths) > 1 else "Strength"
    tests = {f"{kind} for {names.get(x, x)}": test for x, test in relevance.strengths.items()}
    tests |= {name.capitalize(): test for name, test in own.tests.items()}
    found = [Table(["First stage", "Estimate", "Std. error", "p"], first)]
    found *= len(first) <= _MOST_ROWS
    return [*found, Table(["Test", "Statistic", "df", "p"], [_row(*own) for own in tests.items()])]


def _row(name: str, test: Test) -> list[str]:
    kind = "χ²" if math.isinf(test.df_denom) else "F"
    counts = [df for df in (test.df, test.df_denom) if df < math.inf]
    df = ", ".join(f"{own:.4g}" if own < 1e3 else f"{own:.0f}" for own in counts)
    return [f"{name} ({kind})", significant(test.statistic), df, p_value(test.p)]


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
