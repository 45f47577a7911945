"""The `mixed` of a file: the variances, and each group's label and predicted effects.

A group's conditional covariance and pulls would disclose its predictors, so they are left out.
"""

import numpy as np
import pandas as pd

from formulareg.design.groups import effect_names, terms_by_group
from formulareg.design.model_data import ModelData
from formulareg.estimate.distribution import VARIANCE
from formulareg.estimate.mixed import Grouping, Mixed, Uncertain, Visits
from formulareg.formula.grouping import RandomTerm
from formulareg.storage.design import write_levels
from formulareg.storage.values import Record, read_array, read_labels, write_array


def write_mixed(mixed: Mixed, data: ModelData) -> Record:
    repeated = data.roles.repeated
    return {
        "reml": bool(mixed.is_reml),
        "count": int(mixed.count),
        "sigma2": _write_uncertain(mixed.sigma2),
        "groupings": list(map(_write_grouping, mixed.groupings)),
        "visits": repeated and mixed.visits and _write_visits(repeated.time, mixed.visits),
        "log_variance": mixed.log_variance and _write_uncertain(mixed.log_variance),
    }


def read_mixed(stored: Record, data: ModelData, errors: int) -> Mixed:
    """`errors` is the number of independent errors that the variances share."""
    groups, part = terms_by_group(data.roles.random).items(), data.parts.get(VARIANCE)
    visits = log_variance = None
    if data.roles.repeated is not None:
        visits = _read_visits(stored["visits"], errors)
    if part is not None:
        log_variance = _read_uncertain(stored["log_variance"], errors, len(part.spec.names))
    return Mixed(
        is_reml=bool(stored["reml"]),
        count=int(stored["count"]),
        sigma2=_read_uncertain(stored["sigma2"], errors),
        groupings=tuple(
            _read_grouping(own, name, tuple(terms), data, errors)
            for own, (name, terms) in zip(stored["groupings"], groups, strict=True)
        ),
        visits=visits,
        log_variance=log_variance,
    )


def _write_uncertain(own: Uncertain) -> Record:
    return {"value": write_array(np.asarray(own.value)), "slopes": write_array(own.slopes)}


def _read_uncertain(stored: Record, errors: int, *shape: int) -> Uncertain:
    return Uncertain(
        read_array(stored["value"], *shape), read_array(stored["slopes"], errors, *shape)
    )


def _write_grouping(own: Grouping) -> Record:
    return {
        "labels": [write_levels(*pair) for pair in zip(own.terms[0].columns, own.labels)],
        "counts": write_array(own.counts),
        "covariance": _write_uncertain(own.covariance),
        "free": own.is_free.tolist(),
        "rank": int(own.rank),
        "moments": write_array(own.moments),
        "noise": write_array(own.noise),
        "effects": write_array(own.effects),
        "errors": write_array(own.errors),
    }


def _read_grouping(
    stored: Record, name: str, terms: tuple[RandomTerm, ...], data: ModelData, errors: int
) -> Grouping:
    names, counts = effect_names(terms, data.parts), read_array(stored["counts"], None)
    labels, size = list(map(read_labels, stored["labels"])), len(names)
    if [len(own) for own in labels] != [len(counts)] * len(terms[0].columns):
        raise ValueError(f"the labels of {name} do not fit its groups")
    _check_distinct(labels)
    return Grouping(
        name=name,
        terms=terms,
        names=names,
        labels=labels,
        counts=counts,
        covariance=_read_uncertain(stored["covariance"], errors, size, size),
        is_free=np.array(stored["free"], dtype=bool).reshape(size, size),
        rank=int(stored["rank"]),
        moments=read_array(stored["moments"], size, size),
        noise=read_array(stored["noise"], size, size),
        effects=read_array(stored["effects"], len(counts), size),
        errors=read_array(stored["errors"], len(counts), size),
    )


def _write_visits(time: str, own: Visits) -> Record:
    return {
        "labels": write_levels(time, own.labels),
        "counts": own.counts.tolist(),
        "units": int(own.units),
        "covariance": _write_uncertain(own.covariance),
        "levels": write_array(own.levels),
    }


def _read_visits(stored: Record, errors: int) -> Visits:
    labels = read_labels(stored["labels"])
    _check_distinct([labels])
    return Visits(
        labels=labels,
        counts=np.array(stored["counts"], np.int64).reshape(len(labels)),
        units=int(stored["units"]),
        covariance=_read_uncertain(stored["covariance"], errors, len(labels), len(labels)),
        levels=read_array(stored["levels"], len(labels)),
    )


def _check_distinct(labels: list[np.ndarray]) -> None:
    if len(labels[0]) < 2 or not pd.MultiIndex.from_arrays(labels).is_unique:
        raise ValueError("its groups or visits are too few, or one is there twice")
