"""The `covariance` of a file."""

import math
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from formulareg.estimate.parameters import Covariance, OwnDf
from formulareg.estimate.stages import Identification, ReducedForm, Relevance, Test
from formulareg.inference.covariance.tail import TailDf
from formulareg.numerics.model_df import ModelDf
from formulareg.numerics.satterthwaite import Finished, Forms, Satterthwaite, Singles
from formulareg.storage.fields import (
    FLAG,
    NUMBER,
    TEXT,
    WHOLE,
    Fields,
    Kind,
    Lengths,
    array,
    by_name,
    each,
    optional,
)
from formulareg.storage.values import Record, read_array, read_number, write_array

_MODEL_DF = Fields(ModelDf, forms=array(None, "size", "size"), scaled=("is_scaled", FLAG))
_SINGLES = Fields(
    Singles,
    root=array("size", "z"),
    singles=("directions", array("z", "singles")),
    single_norms=("norms", array("singles")),
    rest=array(None, None),
)
_FORMS = Fields(
    Forms, basis=array("z", "basis"), quartic=array("pairs", "pairs"), bounds=array(None, "z")
)


def _write_df(part: OwnDf) -> Record:
    if isinstance(part, TailDf):
        return {"rows": _write_df(part.rows), "share": part.share}
    if isinstance(part, Satterthwaite):
        return _SINGLES.write(part.singles) | _FORMS.write(part.source.forms)
    return _MODEL_DF.write(part)


def _read_df(stored: Record, lengths: Lengths) -> OwnDf:
    if "forms" in stored:
        return _MODEL_DF.read(stored, lengths)
    sums = stored.get("rows", stored)
    own = lengths | {"pairs": math.comb(sums["basis"]["shape"][1] + 1, 2)}
    rows = Satterthwaite(Finished(_SINGLES.read(sums, own), _FORMS.read(sums, own)))
    return rows if sums is stored else TailDf(rows, read_number(stored["share"]))


def _read_test(stored: Record, _: Lengths) -> Test:
    statistic, df, *rest = read_array(stored, 4).tolist()
    return Test(statistic, int(df), *rest)


_TESTS = by_name(Kind(lambda test: write_array(np.array(test, float)), _read_test))
_FIRST_STAGE = Kind(
    lambda found: [[*key, write_array(np.array(own))] for key, own in found.items()],
    lambda stored, _: {(str(x), str(z)): tuple(read_array(v, 3).tolist()) for x, z, v in stored},
)
_REDUCED_FORM = Fields(
    ReducedForm,
    u=array("excluded"),
    x=array("excluded"),
    forms=array("three", "instruments", "instruments"),
    factor=NUMBER,
    df=NUMBER,
)
_RELEVANCE = Fields(
    Relevance,
    first_stage=("coefficients", _FIRST_STAGE),
    strengths=_TESTS,
    least=NUMBER,
    needed=NUMBER,
    reduced_form=("reduced", optional(_REDUCED_FORM)),
)


def _write_identification(own: Identification) -> Record:
    return _RELEVANCE.write(own.relevance) | {"tests": _TESTS.write(own.tests)}


def _read_identification(stored: Record, lengths: Lengths) -> Identification:
    own = {"three": 3}
    if form := stored["reduced_form"]:
        own["instruments"] = lengths["size"] - 1 + form["u"]["shape"][0]
    found = _RELEVANCE.read(stored, own), _TESTS.read(stored["tests"], own)
    return Identification(*(partial(copy, part) for part in found))


def _covariance(**fields: Any) -> Covariance:
    may_lack_df = any(isinstance(part, TailDf) for part in fields["satterthwaite"])
    return Covariance(**fields, may_lack_df=may_lack_df)


COVARIANCE = Fields(
    _covariance,
    kind=TEXT,
    lags=optional(WHOLE),
    description=TEXT,
    scale=NUMBER,
    df=NUMBER,
    df_name=TEXT,
    meat=optional(array("size", "size")),
    satterthwaite=each(Kind(_write_df, _read_df)),
    withheld=optional(array(None, "size")),
    borrowed=optional(array(None, "size")),
    rounding=NUMBER,
    cautions=each(TEXT),
    identification=optional(Kind(_write_identification, _read_identification)),
)
