"""An `Estimate` as the fields of a file, and back.

The format is fixed and the dataclasses are not, so every field is named in both directions.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from formulareg.design.absorbed import AbsorbedEffect
from formulareg.design.model_data import ModelData
from formulareg.errors import FormulaRegError, NotAvailableError
from formulareg.estimate import Estimate
from formulareg.estimate.capabilities import PenaltyPath, Shrinkage, SumsOfSquares
from formulareg.estimate.mixed import Mixed
from formulareg.estimate.parameters import Coefficients, Covariance
from formulareg.estimate.words import Method, Verification
from formulareg.inference import statistics
from formulareg.inference.retransformation import smearing
from formulareg.numerics.model_df import ModelDf
from formulareg.numerics.residuals import Line
from formulareg.numerics.solvers.base import Trace
from formulareg.storage import design
from formulareg.storage.covariance import read_covariance, write_covariance
from formulareg.storage.distribution import read_distribution, write_distribution
from formulareg.storage.mixed import read_mixed, write_mixed
from formulareg.storage.model_data import read_data, write_data
from formulareg.storage.values import (
    Record,
    read_array,
    read_labels,
    read_number,
    read_optional,
    write_array,
    write_number,
)

_NUMBERS = ("llf", "quantile", "scale", "mse", "mae", "smearing")  # each may be null


def write_estimate(fit: Estimate) -> Record:
    if fit.imputations:
        raise NotAvailableError(
            "a pooled fit has no file of its own. Save each imputation's fit, and pool the loaded "
            "models; or use pickle."
        )
    data = write_data(fit.data)  # first, since it is the part that can be refused
    _finish(fit)
    named = zip(fit.spec.names, fit.coefficients.values)
    numbers = {name: getattr(fit, name) for name in _NUMBERS}
    return {
        "formula": data["formula"],
        "coefficients": [[name, write_number(value)] for name, value in named],
        "method": write_method(fit.method),
        "roles": design.write_roles(fit.data.roles),
        **data,
        "solution": _write_solution(fit),
        "covariance": write_covariance(fit.covariance),
        "fit": {
            "rank": write_number(fit.rank),
            "exact": bool(fit.is_exact),
            "linear": bool(fit.is_linear),
            "rss": fit.squares and write_number(fit.squares.rss),
            **{name: None if v is None else write_number(v) for name, v in numbers.items()},
        },
        "distribution": fit.distribution and write_distribution(fit.distribution),
        "mixed": fit.mixed and write_mixed(fit.mixed, fit.data),
        "shrinkage": fit.shrinkage and _write_shrinkage(fit.shrinkage),
        "effects": list(map(_write_effect, fit.effects)),
    }


def _finish(fit: Estimate) -> None:
    """Compute what is left until it is wanted. A stream that has gone leaves these out."""
    with suppress(FormulaRegError):
        statistics.mae(fit)
    with suppress(FormulaRegError):
        fit.path()
    with suppress(FormulaRegError):
        smearing(fit)


def read_estimate(document: Record) -> Estimate:
    data = read_data(document, design.read_roles(document["roles"]))
    if [name for name, _ in document["coefficients"]] != data.spec.names:
        raise ValueError("its coefficients are not those of its design")
    stored, solution, count = document["fit"], document["solution"], len(data.spec.names)
    penalty, family = document["shrinkage"], document["distribution"]
    if family is None and (data.spec.recipe.form or (data.parts and document["mixed"] is None)):
        raise ValueError("its model needs a family, and it has none")
    shrinkage = None if penalty is None else _read_shrinkage(penalty, count)
    is_shrunk = bool(shrinkage and (shrinkage.strength or shrinkage.lasso))
    coefficients = _read_coefficients(document, data, is_shrunk)
    size, qr = coefficients.root.shape[1], data.qr
    covariance = read_covariance(document["covariance"], size)
    fit = Estimate(
        data,
        _read_method(document["method"]),
        coefficients,
        covariance,
        read_number(stored["rank"]),
        None,
        _read_verification(solution["verification"]),
        Trace(rows=list(map(tuple, read_array(solution["trace"], None, 3).tolist()))),
        is_exact=bool(stored["exact"]),
        is_linear=bool(stored["linear"]),
        distribution=None if family is None else read_distribution(family, data, size),
        mixed=_read_mixed(document, data, covariance),
        shrinkage=shrinkage,
        effects=tuple(
            _read_effect(name, own, coefficients.null.shape[1])
            for name, own in zip(data.roles.absorb, document["effects"], strict=True)
        ),
    )
    for name in _NUMBERS:
        setattr(fit, name, None if stored.get(name) is None else read_number(stored[name]))
    if stored["rss"] is not None:
        fit.squares = SumsOfSquares(read_number(stored["rss"]), qr.target, qr.rss)
    return fit


def _read_mixed(document: Record, data: ModelData, covariance: Covariance) -> Mixed | None:
    if document["mixed"] is None and not data.roles.groups:
        return None
    match document["mixed"], document["distribution"], covariance.satterthwaite:
        case dict(stored), None, [ModelDf(forms)]:
            return read_mixed(stored, data, len(forms))
    raise ValueError("its variance components do not fit the rest")


def write_method(method: Method) -> Record:
    return {
        "name": method.name,
        "label": method.label,
        "regression": method.regression,
        "estimation": method.estimation,
        "objective": method.objective,
        "arguments": dict(method.arguments),
        "imports": list(method.imports),
        "facts": list(map(list, method.facts)),
        "cautions": list(method.cautions),
    }


def _read_method(stored: Record) -> Method:
    return Method(
        name=str(stored["name"]),
        label=str(stored["label"]),
        regression=str(stored["regression"]),
        estimation=str(stored["estimation"]),
        objective=str(stored["objective"]),
        arguments={str(option): str(code) for option, code in stored["arguments"].items()},
        imports=tuple(map(str, stored["imports"])),
        facts=tuple((str(label), str(text)) for label, text in stored["facts"]),
        cautions=tuple(map(str, stored["cautions"])),
    )


def _write_solution(fit: Estimate) -> Record:
    own, check = fit.coefficients, fit.verification
    return {
        "coefficients": write_array(own.line.coefficients),
        "root": "sums" if own.working_root is fit.data.qr.root else write_array(own.working_root),
        "constant": write_number(own.constant),
        "shifted_coefficients": write_array(own.shifted),
        # These rows are sums, and BLAS may not round them the same way twice.
        "intercept_roots": write_array(np.vstack([own.root[0], own.shifted_root[0]])),
        "unbounded": write_array(own.unbounded),
        "trace": write_array(np.array(fit.trace.rows, float).reshape(-1, 3)),
        "verification": {
            "agrees": bool(check.agrees),
            "coef_gap": write_number(check.coef_gap),
            "loglik_gap": write_number(check.loglik_gap),
            "se_gap": write_number(check.se_gap),
            "method": check.method,
            "solver": check.solver,
            "iterations": int(check.iterations),
        },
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


def _read_verification(stored: Record) -> Verification:
    return Verification(
        agrees=stored["agrees"],
        coef_gap=read_number(stored["coef_gap"]),
        loglik_gap=read_number(stored["loglik_gap"]),
        se_gap=read_number(stored["se_gap"]),
        method=stored["method"],
        solver=stored["solver"],
        iterations=stored["iterations"],
    )


def _write_shrinkage(shrinkage: Shrinkage) -> Record:
    return {
        "ridge": write_number(shrinkage.strength),
        "lasso": write_number(shrinkage.lasso),
        "scales": write_array(shrinkage.scales),
        "chosen_by": shrinkage.chosen_by,
        "custom": shrinkage.is_custom,
        "path": shrinkage.path and _write_path(shrinkage.path),
    }


def _read_shrinkage(stored: Record, count: int) -> Shrinkage:
    return Shrinkage(
        strength=read_number(stored["ridge"]),
        lasso=read_number(stored["lasso"]),
        scales=read_array(stored["scales"], count),
        chosen_by=str(stored["chosen_by"]),
        is_custom=bool(stored["custom"]),
        path=stored["path"] and _read_path(stored["path"], count),
    )


def _write_effect(effect: AbsorbedEffect) -> Record:
    return {
        "levels": design.write_levels(effect.name, effect.levels),
        "values": write_array(effect.values),
        "components": effect.components.tolist() if effect.components.any() else None,
        "aliases": write_array(effect.aliases),
        "redundancy": write_array(effect.redundancy),
    }


def _read_effect(name: str, stored: Record, aliased: int) -> AbsorbedEffect:
    levels = read_labels(stored["levels"])
    count = len(levels)
    return AbsorbedEffect(
        name=name,
        levels=levels,
        values=read_array(stored["values"], count),
        components=np.zeros(count, np.intp) + np.array(stored["components"] or 0, np.intp),
        aliases=read_array(stored["aliases"], aliased, count),
        redundancy=read_optional(stored.get("redundancy"), count),
    )


def _write_path(path: PenaltyPath) -> Record:
    return {
        "strengths": write_array(path.strengths),
        "df": write_array(path.df),
        "cv_errors": write_array(path.errors),
        "coefficients": write_array(path.coefficients),
        "best": write_number(path.best),
        "limit": path.limit,
    }


def _read_path(stored: Record, columns: int) -> PenaltyPath:
    strengths = read_array(stored["strengths"], None)
    return PenaltyPath(
        strengths=strengths,
        df=read_array(stored["df"], len(strengths)),
        errors=read_array(stored["cv_errors"], len(strengths)),
        coefficients=read_array(stored["coefficients"], len(strengths), columns),
        best=read_number(stored["best"]),
        limit=stored["limit"],
    )
