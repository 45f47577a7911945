"""A fit as the fields of a version 1 file, and back.

The format is fixed and the dataclasses are not, so every field is named in both directions.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from formulareg.design.absorbed import Effect
from formulareg.design.model_data import Problem
from formulareg.errors import FormulaRegError
from formulareg.estimate import Fit, make_estimate
from formulareg.estimators.least_squares.ridge_cv import RidgePath
from formulareg.estimators.least_squares.solution import Solution, Verification
from formulareg.inference import statistics
from formulareg.numerics.solvers.base import Trace
from formulareg.storage import design
from formulareg.storage.covariance import read_covariance, write_covariance
from formulareg.storage.problem import read_problem, write_problem
from formulareg.storage.values import (
    Record,
    read_array,
    read_labels,
    read_number,
    read_optional,
    write_array,
    write_number,
)


def write_fit(fit: Fit) -> Record:
    problem = fit.problem
    spec = design.write_design(fit.spec, problem.variables)  # the part that can be refused
    _finish(fit)
    return {
        "formula": fit.spec.recipe.formula,
        "coefficients": [
            [name, write_number(value)]
            for name, value in zip(fit.spec.names, fit.estimate.coefficients)
        ],
        "options": design.write_options(fit.options),
        "variables": [design.write_variable(*named) for named in problem.variables.items()],
        "design": spec,
        **write_problem(problem),
        "shifted_coefficients": write_array(fit.estimate.centred),
        "intercept_roots": write_array(
            np.vstack([fit.estimate.natural_root[0], fit.estimate.root[0]])
        ),
        "solution": _write_solution(fit.solution, problem),
        "covariance": write_covariance(fit.covariance, fit.solution),
        "effects": list(map(_write_effect, fit.effects)),
        "path": fit.path and _write_path(fit.path),
        "mae": None if fit.mae is None else write_number(fit.mae),
    }


def _finish(fit: Fit) -> None:
    """Compute what is left until it is wanted. A stream that has gone leaves these out."""
    with suppress(FormulaRegError):
        statistics.mae(fit)
    with suppress(FormulaRegError):
        fit.ridge_path()


def read_fit(document: Record) -> Fit:
    options = design.read_options(document["options"])
    variables = {stored["name"]: design.read_variable(stored) for stored in document["variables"]}
    spec = design.read_design(document["design"], document["formula"], options.roles, variables)
    if [name for name, _ in document["coefficients"]] != spec.names:
        raise ValueError("its coefficients are not those of its design")
    problem = read_problem(document, spec, options, variables)
    solution = _read_solution(document["solution"], problem)
    estimate = replace(
        make_estimate(problem, solution),
        coefficients=np.array([float(value) for _, value in document["coefficients"]]),
        centred=read_array(document["shifted_coefficients"], len(spec.names)),
    )
    size = solution.root.shape[1]
    # These rows are sums, and BLAS may not round them the same way twice.
    estimate.natural_root[0], estimate.root[0] = read_array(document["intercept_roots"], 2, size)
    return Fit(
        problem=problem,
        solution=solution,
        estimate=estimate,
        covariance=read_covariance(document["covariance"], solution),
        effects=tuple(
            _read_effect(name, stored, estimate.null.shape[1])
            for name, stored in zip(options.roles.absorb, document["effects"], strict=True)
        ),
        path=document["path"] and _read_path(document["path"], len(spec.names)),
        mae=None if document["mae"] is None else read_number(document["mae"]),
    )


def _write_solution(solution: Solution, problem: Problem) -> Record:
    check, trace = solution.verification, solution.trace
    assert check is not None and trace is not None
    is_shared = solution.root is problem.summary.fit.root
    return {
        "coefficients": write_array(solution.coefficients),
        "root": "least_squares" if is_shared else write_array(solution.root),
        "meat": write_array(solution.meat),
        "df": write_number(solution.df),
        "rss": write_number(solution.rss),
        "ridge": write_number(solution.strength),
        "total_loss": write_number(solution.total_loss),
        "closed_form": bool(solution.is_closed_form),
        "unique": bool(solution.unique),
        "trace": write_array(np.array(trace.rows, float).reshape(-1, 3)),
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


def _read_solution(stored: Record, problem: Problem) -> Solution:
    root, check = problem.summary.fit.root, stored["verification"]
    if stored["root"] != "least_squares":
        root = read_array(stored["root"], len(root), None)
    return Solution(
        coefficients=read_array(stored["coefficients"], len(root)),
        root=root,
        meat=read_optional(stored["meat"], root.shape[1], root.shape[1]),
        df=read_number(stored["df"]),
        rss=read_number(stored["rss"]),
        strength=read_number(stored["ridge"]),
        total_loss=read_number(stored["total_loss"]),
        is_closed_form=stored["closed_form"],
        unique=stored["unique"],
        trace=Trace(rows=list(map(tuple, read_array(stored["trace"], None, 3).tolist()))),
        verification=Verification(
            agrees=check["agrees"],
            coef_gap=read_number(check["coef_gap"]),
            loglik_gap=read_number(check["loglik_gap"]),
            se_gap=read_number(check["se_gap"]),
            method=check["method"],
            solver=check["solver"],
            iterations=check["iterations"],
        ),
    )


def _write_effect(effect: Effect) -> Record:
    return {
        "levels": design.write_levels(effect.name, effect.levels),
        "values": write_array(effect.values),
        "components": effect.components.tolist() if effect.components.any() else None,
        "aliases": write_array(effect.aliases),
        "redundancy": write_array(effect.redundancy),
    }


def _read_effect(name: str, stored: Record, aliased: int) -> Effect:
    levels = read_labels(stored["levels"])
    count = len(levels)
    return Effect(
        name=name,
        levels=levels,
        values=read_array(stored["values"], count),
        components=np.zeros(count, np.intp) + np.array(stored["components"] or 0, np.intp),
        aliases=read_array(stored["aliases"], aliased, count),
        redundancy=read_optional(stored.get("redundancy"), count),
    )


def _write_path(path: RidgePath) -> Record:
    return {
        "strengths": write_array(path.strengths),
        "df": write_array(path.df),
        "cv_errors": write_array(path.errors),
        "coefficients": write_array(path.coefficients),
        "best": write_number(path.best),
        "limit": path.limit,
    }


def _read_path(stored: Record, columns: int) -> RidgePath:
    strengths = read_array(stored["strengths"], None)
    return RidgePath(
        strengths=strengths,
        df=read_array(stored["df"], len(strengths)),
        errors=read_array(stored["cv_errors"], len(strengths)),
        coefficients=read_array(stored["coefficients"], len(strengths), columns),
        best=read_number(stored["best"]),
        limit=stored["limit"],
    )
