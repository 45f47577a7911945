"""What a family counts in the outcomes, such as events, over all the rows."""

from collections import Counter
from functools import partial

import numpy as np

from formulareg.design.model_data import ModelData
from formulareg.design.sample import Sample
from formulareg.errors import FormulaRegError
from formulareg.families import Family
from formulareg.numerics.matrix import Matrix


def tally_outcomes(data: ModelData, family: Family) -> dict[str, float]:
    """One pass, which refuses outcomes that the family cannot give."""
    found = data.scan(partial(_tally, family, data.dataset.counted), _added)
    names = [*family.tally(data.visible[1].outcome[:0])]
    names += sorted(found.keys() - names)  # so that the order of the chunks does not show
    return {name: float(found[name]) for name in names}


def _tally(family: Family, counted: bool, matrix: Matrix, sample: Sample) -> Counter[str]:
    y = sample.used(sample.outcome)
    for is_wrong, message in family.faults(y):
        if is_wrong.any():
            text = message.replace("{rows}", sample.name_rows(is_wrong))
            raise FormulaRegError(text, options=["family"])
    copies = sample.weights if counted and sample.weights is not None else 1.0
    return Counter({name: np.sum(each * copies) for name, each in family.tally(y).items()})


def _added(first: Counter[str], second: Counter[str]) -> Counter[str]:
    first.update(second)  # unlike +, it keeps a count of zero
    return first
