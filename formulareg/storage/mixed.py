"""The `mixed` of a file: the variances, and each group's label and predicted effects.

A group's conditional covariance and pulls would disclose its predictors, so they are left out.
"""

import numpy as np
import pandas as pd

from formulareg.design.groups import effect_names, terms_by_group
from formulareg.design.model_data import ModelData
from formulareg.estimate.distribution import VARIANCE
from formulareg.estimate.mixed import Grouping, Mixed, Uncertain, Visits
from formulareg.storage.design import write_levels
from formulareg.storage.fields import FLAG, WHOLE, Fields, array, listed, optional
from formulareg.storage.values import Record, read_labels


def _uncertain(*lengths: str) -> Fields:
    return Fields(Uncertain, value=array(*lengths), slopes=array("errors", *lengths))


_MIXED = Fields(
    Mixed,
    reml=("is_reml", FLAG),
    count=WHOLE,
    sigma2=_uncertain(),
    log_variance=optional(_uncertain("variance")),
)
_GROUPING = Fields(
    Grouping,
    counts=array("groups"),
    covariance=_uncertain("effects", "effects"),
    free=("is_free", listed(bool, "effects", "effects")),
    rank=WHOLE,
    moments=array("effects", "effects"),
    noise=array("effects", "effects"),
    effects=array("groups", "effects"),
    errors=array("groups", "effects"),
)
_VISITS = Fields(
    Visits,
    counts=listed(np.int64, "visits"),
    units=WHOLE,
    covariance=_uncertain("visits", "visits"),
    levels=array("visits"),
)


def write_mixed(mixed: Mixed, data: ModelData) -> Record:
    groupings, visits = [], None
    for own in mixed.groupings:
        labels = list(map(write_levels, own.terms[0].columns, own.labels))
        groupings.append({"labels": labels, **_GROUPING.write(own)})
    if data.roles.repeated and mixed.visits:
        times = write_levels(data.roles.repeated.time, mixed.visits.labels)
        visits = {"labels": times, **_VISITS.write(mixed.visits)}
    return _MIXED.write(mixed) | {"groupings": groupings, "visits": visits}


def read_mixed(stored: Record, data: ModelData, errors: int) -> Mixed:
    """`errors` is the number of independent errors that the variances share."""
    groupings, visits, part = [], None, data.parts.get(VARIANCE)
    if (part is None) != (stored["log_variance"] is None):
        raise ValueError("its formula for the variance does not fit the rest")
    known = {"errors": errors, "variance": len(part.spec.names) if part else 0}
    groups = terms_by_group(data.roles.random).items()
    for own, (name, terms) in zip(stored["groupings"], groups, strict=True):
        labels, names = _distinct(own["labels"]), effect_names(terms, data.parts)
        if len(labels) != len(terms[0].columns):
            raise ValueError(f"the labels of {name} do not fit its groups")
        lengths = known | {"groups": len(labels[0]), "effects": len(names)}
        groupings.append(
            _GROUPING.read(own, lengths, name=name, terms=tuple(terms), names=names, labels=labels)
        )
    if data.roles.repeated is not None:
        (times,) = _distinct([stored["visits"]["labels"]])
        visits = _VISITS.read(stored["visits"], known | {"visits": len(times)}, labels=times)
    return _MIXED.read(stored, known, groupings=tuple(groupings), visits=visits)


def _distinct(stored: list[Record]) -> list[np.ndarray]:
    labels = list(map(read_labels, stored))
    if len(labels[0]) < 2 or not pd.MultiIndex.from_arrays(labels).is_unique:
        raise ValueError("its groups or visits are too few, or one is there twice")
    return labels
