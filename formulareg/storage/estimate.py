"""An `Estimate` as the fields of a file, and back."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from formulareg.design.absorbed import AbsorbedEffect
from formulareg.design.model_data import ModelData
from formulareg.errors import FormulaRegError
from formulareg.estimate import Estimate
from formulareg.estimate.capabilities import PenaltyPath, Shrinkage, SumsOfSquares
from formulareg.estimate.mixed import Mixed
from formulareg.estimate.parameters import Coefficients, Covariance
from formulareg.estimate.words import Method, Verification
from formulareg.inference import pooling, statistics
from formulareg.inference.retransformation import smearing
from formulareg.numerics.model_df import ModelDf
from formulareg.numerics.residuals import Line
from formulareg.numerics.solvers.base import Trace
from formulareg.storage import design
from formulareg.storage.covariance import COVARIANCE
from formulareg.storage.distribution import read_distribution, write_distribution
from formulareg.storage.fields import FLAG, NUMBER, TEXT, WHOLE, Fields, Kind, array, each, optional
from formulareg.storage.mixed import read_mixed, write_mixed
from formulareg.storage.model_data import read_data, write_data
from formulareg.storage.values import (
    Record,
    read_array,
    read_labels,
    read_number,
    write_array,
    write_number,
)

METHOD = Fields(
    Method,
    **dict.fromkeys(["name", "label", "regression", "estimation", "objective"], TEXT),
    arguments=Kind(dict, lambda stored, _: {option: str(code) for option, code in stored.items()}),
    imports=each(TEXT),
    facts=each(Kind(list, lambda pair, _: (str(pair[0]), str(pair[1])))),
    cautions=each(TEXT),
)
_FIT = Fields(
    Estimate,
    rank=NUMBER,
    exact=("is_exact", FLAG),
    linear=("is_linear", FLAG),
    **dict.fromkeys(["llf", "quantile", "scale", "mse", "mae", "smearing"], optional(NUMBER)),
)
_VERIFICATION = Fields(
    Verification,
    agrees=FLAG,
    **dict.fromkeys(["coef_gap", "loglik_gap", "se_gap"], NUMBER),
    method=TEXT,
    solver=TEXT,
    iterations=WHOLE,
)
_PATH = Fields(
    PenaltyPath,
    strengths=array("strengths"),
    df=array("strengths"),
    cv_errors=("errors", array("strengths")),
    coefficients=array("strengths", "columns"),
    best=NUMBER,
    limit=optional(TEXT),
)
_SHRINKAGE = optional(
    Fields(
        Shrinkage,
        ridge=("strength", NUMBER),
        lasso=NUMBER,
        scales=array("columns"),
        chosen_by=TEXT,
        custom=("is_custom", FLAG),
        path=optional(_PATH),
    )
)
_COMPONENTS = Kind(
    lambda own: own.tolist() if own.any() else None,
    lambda stored, n: np.zeros(n["levels"], np.intp) + np.array(stored or 0, np.intp),
)
_EFFECT = Fields(
    AbsorbedEffect,
    values=array("levels"),
    components=_COMPONENTS,
    aliases=array("aliased", "levels"),
    redundancy=optional(array("levels")),
)


def write_estimate(fit: Estimate) -> Record:
    named = zip(fit.spec.names, fit.coefficients.values)
    head = {
        "formula": fit.spec.recipe.formula,
        "coefficients": [[name, write_number(value)] for name, value in named],
    }
    if fit.imputations:  # they are pooled again as they are read
        records = list(map(write_estimate, fit.imputations))
        for record in records:  # one that pooling fitted again may have spelt out a default
            record["method"]["arguments"] = dict(fit.method.arguments)
        return head | {"imputations": records}
    data = write_data(fit.data)  # first, since it is the part that can be refused
    _finish(fit)
    return head | {
        "method": METHOD.write(fit.method),
        "roles": design.ROLES.write(fit.data.roles),
        **data,
        "solution": _write_solution(fit),
        "covariance": COVARIANCE.write(fit.covariance),
        "fit": _FIT.write(fit) | {"rss": fit.squares and write_number(fit.squares.rss)},
        "distribution": fit.distribution and write_distribution(fit.distribution),
        "mixed": fit.mixed and write_mixed(fit.mixed, fit.data),
        "shrinkage": _SHRINKAGE.write(fit.shrinkage),
        "effects": [
            {"levels": design.write_levels(own.name, own.levels), **_EFFECT.write(own)}
            for own in fit.effects
        ],
    }


def _finish(fit: Estimate) -> None:
    """Compute what is left until it is wanted. A stream that has gone leaves these out."""
    for find in (statistics.mae, Estimate.path, smearing):
        with suppress(FormulaRegError):
            find(fit)


def read_estimate(document: Record) -> Estimate:
    if "imputations" in document:
        return pooling.pool(list(map(read_estimate, document["imputations"])))
    data = read_data(document, design.read_roles(document["roles"]))
    if [name for name, _ in document["coefficients"]] != data.spec.names:
        raise ValueError("its coefficients are not those of its design")
    stored, solution, family = document["fit"], document["solution"], document["distribution"]
    if family is None and (data.spec.recipe.form or (data.parts and document["mixed"] is None)):
        raise ValueError("its model needs a family, and it has none")
    shrinkage = _SHRINKAGE.read(document["shrinkage"], {"columns": len(data.spec.names)})
    is_shrunk = bool(shrinkage and (shrinkage.strength or shrinkage.lasso))
    coefficients = _read_coefficients(document, data, is_shrunk)
    size, rss, qr = coefficients.root.shape[1], stored["rss"], data.qr
    covariance = COVARIANCE.read(document["covariance"], {"size": size})
    return _FIT.read(
        stored,
        {},
        data=data,
        method=METHOD.read(document["method"], {}),
        coefficients=coefficients,
        covariance=covariance,
        verification=_VERIFICATION.read(solution["verification"], {}),
        trace=Trace(rows=list(map(tuple, read_array(solution["trace"], None, 3).tolist()))),
        squares=None if rss is None else SumsOfSquares(read_number(rss), qr.target, qr.rss),
        distribution=None if family is None else read_distribution(family, data, size),
        mixed=_read_mixed(document, data, covariance),
        shrinkage=shrinkage,
        effects=tuple(
            _read_effect(name, own, coefficients.null.shape[1])
            for name, own in zip(data.roles.absorb, document["effects"], strict=True)
        ),
    )


def _read_mixed(document: Record, data: ModelData, covariance: Covariance) -> Mixed | None:
    if document["mixed"] is None and not data.roles.groups:
        return None
    match document["mixed"], document["distribution"], covariance.satterthwaite:
        case dict(stored), None, [ModelDf(forms)]:
            return read_mixed(stored, data, len(forms))
    raise ValueError("its variance components do not fit the rest")


def _write_solution(fit: Estimate) -> Record:
    own = fit.coefficients
    return {
        "coefficients": write_array(own.line.coefficients),
        "root": "sums" if own.working_root is fit.data.qr.root else write_array(own.working_root),
        "constant": write_number(own.constant),
        "shifted_coefficients": write_array(own.shifted),
        # These rows are sums, and BLAS may not round them the same way twice.
        "intercept_roots": write_array(np.vstack([own.root[0], own.shifted_root[0]])),
        "unbounded": write_array(own.unbounded),
        "trace": write_array(np.array(fit.trace.rows, float).reshape(-1, 3)),
        "verification": _VERIFICATION.write(fit.verification),
    }


def _read_coefficients(document: Record, data: ModelData, is_shrunk: bool) -> Coefficients:
    stored, root, count = document["solution"], data.qr.root, len(data.spec.names)
    if stored["root"] != "sums":
        root = read_array(stored["root"], len(root), None)
    line = Line(read_array(stored["coefficients"], len(root)))
    own = replace(
        Coefficients.of(data, line, root, read_number(stored["constant"]), is_shrunk),
        values=np.array([float(value) for _, value in document["coefficients"]]),
        shifted=read_array(stored["shifted_coefficients"], count),
        unbounded=read_array(stored["unbounded"], count, None),
    )
    own.root[0], own.shifted_root[0] = read_array(stored["intercept_roots"], 2, root.shape[1])
    return own


def _read_effect(name: str, stored: Record, aliased: int) -> AbsorbedEffect:
    levels = read_labels(stored["levels"])
    lengths = {"levels": len(levels), "aliased": aliased}
    return _EFFECT.read(stored, lengths, name=name, levels=levels)
