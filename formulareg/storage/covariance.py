"""The `covariance` of a file."""

from copy import copy
from functools import partial
from typing import Any

import numpy as np

from formulareg.estimate.parameters import Covariance, OwnDf
from formulareg.estimate.stages import Identification, ReducedForm, Relevance, Test
from formulareg.inference.covariance.tail import TailDf
from formulareg.numerics.model_df import ModelDf
from formulareg.numerics.satterthwaite import Finished, Forms, Satterthwaite, Singles
from formulareg.storage.values import (
    Record,
    read_array,
    read_number,
    read_optional,
    write_array,
    write_number,
)


def write_covariance(covariance: Covariance) -> Record:
    return {
        "kind": covariance.kind,
        "lags": covariance.lags and int(covariance.lags),
        "description": covariance.description,
        "scale": write_number(covariance.scale),
        "df": write_number(covariance.df),
        "df_name": covariance.df_name,
        "meat": write_array(covariance.meat),
        "satterthwaite": list(map(_write_satterthwaite, covariance.satterthwaite)),
        "withheld": write_array(covariance.withheld),
        "borrowed": write_array(covariance.borrowed),
        "rounding": write_number(covariance.rounding),
        "cautions": list(covariance.cautions),
        "identification": (own := covariance.identification) and _write_identification(own),
    }


def read_covariance(stored: Record, size: int) -> Covariance:
    parts = tuple(_read_satterthwaite(s, size) for s in stored["satterthwaite"])
    return Covariance(
        kind=str(stored["kind"]),
        lags=None if stored["lags"] is None else int(stored["lags"]),
        description=str(stored["description"]),
        scale=read_number(stored["scale"]),
        meat=read_optional(stored["meat"], size, size),
        df=read_number(stored["df"]),
        satterthwaite=parts,
        df_name=str(stored.get("df_name", Covariance.df_name)),
        may_lack_df=any(isinstance(part, TailDf) for part in parts),
        withheld=read_optional(stored["withheld"], None, size),
        borrowed=read_optional(stored["borrowed"], None, size),
        rounding=read_number(stored["rounding"]),
        cautions=tuple(map(str, stored["cautions"])),
        identification=(own := stored.get("identification")) and _read_identification(own, size),
    )


def _write_satterthwaite(part: OwnDf) -> Record:
    if isinstance(part, ModelDf):
        return {"forms": write_array(part.forms), "scaled": bool(part.is_scaled)}
    if isinstance(part, TailDf):
        return {"rows": _write_satterthwaite(part.rows), "share": part.share}
    assert isinstance(part, Satterthwaite)
    singles, forms = part.singles, part.source.forms
    return {
        "root": write_array(singles.root),
        "basis": write_array(forms.basis),
        "quartic": write_array(forms.quartic),
        "singles": write_array(singles.directions),
        "single_norms": write_array(singles.norms),
        "bounds": write_array(forms.bounds),
        "rest": write_array(singles.rest),
    }


def _read_satterthwaite(stored: Record, size: int) -> OwnDf:
    if "forms" in stored:
        return ModelDf(read_array(stored["forms"], None, size, size), bool(stored["scaled"]))
    if "share" in stored:
        return TailDf(_read_quartic(stored["rows"], size), read_number(stored["share"]))
    return _read_quartic(stored, size)


def _read_quartic(stored: Record, size: int) -> Satterthwaite:
    root = read_array(stored["root"], size, None)
    basis, own = (read_array(stored[key], root.shape[1], None) for key in ("basis", "singles"))
    pairs = basis.shape[1] * (basis.shape[1] + 1) // 2
    norms, rest = (
        read_array(stored["single_norms"], own.shape[1]),
        read_array(stored["rest"], None, None),
    )
    quartic = read_array(stored["quartic"], pairs, pairs)
    forms = Forms(basis, quartic, read_array(stored["bounds"], None, root.shape[1]))
    return Satterthwaite(Finished(Singles(root, own, norms, rest), forms))


def _write_identification(own: Identification) -> Record:
    relevance, form = own.relevance, own.relevance.reduced

    def tests(found: dict[str, Test]) -> list[Any]:
        return [[name, write_array(np.array(test, float))] for name, test in found.items()]

    return {
        "first_stage": [
            [*key, write_array(np.array(v))] for key, v in relevance.coefficients.items()
        ],
        "strengths": tests(relevance.strengths),
        "tests": tests(own.tests),
        "least": write_number(relevance.least),
        "needed": write_number(relevance.needed),
        "reduced_form": form
        and {
            "moments": write_array(np.array([form.u, form.x])),
            "forms": write_array(form.forms),
            "factor": write_number(form.factor),
            "df": write_number(form.df),
        },
    }


def _read_identification(stored: Record, size: int) -> Identification:
    def tests(found: list[Any]) -> dict[str, Test]:
        rows = {str(name): read_array(values, 4).tolist() for name, values in found}
        return {name: Test(value, int(df), *rest) for name, (value, df, *rest) in rows.items()}

    if form := stored["reduced_form"]:
        u, x = read_array(form["moments"], 2, None)
        forms = read_array(form["forms"], 3, *[size - 1 + len(u)] * 2)
        form = ReducedForm(u, x, forms, read_number(form["factor"]), read_number(form["df"]))
    first = {
        (str(a), str(b)): tuple(read_array(v, 3).tolist()) for a, b, v in stored["first_stage"]
    }
    bounds = read_number(stored["least"]), read_number(stored["needed"])
    relevance = Relevance(first, tests(stored["strengths"]), *bounds, form)
    return Identification(partial(copy, relevance), partial(copy, tests(stored["tests"])))
