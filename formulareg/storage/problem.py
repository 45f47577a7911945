"""The `rows` and `least_squares` of a file: counts and sums over the rows, never the rows."""

from collections.abc import Mapping

import numpy as np

from formulareg.data.sources import Chunks
from formulareg.design.absorbed import Absorption
from formulareg.design.dataset import Dataset
from formulareg.design.first_pass import Census
from formulareg.design.model_data import Problem
from formulareg.design.sample import Dropped
from formulareg.design.spec import Spec
from formulareg.design.variables import Variable
from formulareg.estimators.options import Options
from formulareg.numerics.factorise import Factorisation
from formulareg.numerics.sums import Summary
from formulareg.storage.values import (
    Record,
    read_array,
    read_number,
    read_optional,
    write_array,
    write_number,
)


def write_problem(problem: Problem) -> Record:
    dropped, absorption = problem.dropped, problem.absorption
    return {
        "rows": {
            "used": int(problem.rows),
            "dropped": int(dropped.count),
            "missing": [[name, int(count)] for name, count in dropped.columns.items()],
            "zero_weight": int(dropped.zero_weight),
            "singletons": int(dropped.singletons),
            "excluded": int(dropped.excluded),
            "log_weights": write_number(problem.log_weights),
        },
        "columns": {
            "shift": write_array(problem.shift),
            "response_shift": write_number(problem.y_shift),
            "has_constant": bool(problem.has_constant),
            "embedding": write_array(problem.embedding),
            "penalty_scales": write_array(problem.embedding_scales),
        },
        "absorption": absorption
        and {
            "rank": int(absorption.rank),
            "means": write_array(absorption.means),
            "sizes": write_array(absorption.sizes),
            "total_ss": write_number(absorption.total_ss),
        },
        "least_squares": _write_summary(problem.summary),
    }


def read_problem(
    document: Record, spec: Spec, options: Options, variables: Mapping[str, Variable]
) -> Problem:
    rows, columns, absorbed = document["rows"], document["columns"], document["absorption"]
    count, used, log_weights = len(spec.names), int(rows["used"]), read_number(rows["log_weights"])
    dropped = Dropped(
        count=rows["dropped"],
        columns=dict(rows["missing"]),
        zero_weight=rows["zero_weight"],
        singletons=rows["singletons"],
        excluded=rows["excluded"],
    )
    shift, raw = read_array(columns["shift"], count), spec.expansion.picks
    raw_shift = np.append(np.zeros(spec.layout.response), read_number(columns["response_shift"]))
    is_dense = raw < spec.layout.response
    raw_shift[raw[is_dense]] = shift[is_dense]
    embedding = read_optional(columns["embedding"], count, None)
    problem = Problem(
        dataset=Dataset(spec.recipe, Chunks(None), strict=options.missing == "raise", sample=None),
        spec=spec,
        options=options,
        rows=used,
        dropped=dropped,
        log_weights=log_weights,
        raw_shift=raw_shift,
        summary=_read_summary(
            document["least_squares"], count if embedding is None else embedding.shape[1]
        ),
        absorption=absorbed
        and Absorption(
            rank=absorbed["rank"],
            means=read_array(absorbed["means"], count),
            sizes=read_array(absorbed["sizes"], count),
            total_ss=read_number(absorbed["total_ss"]),
            components=[],
            of_columns=[],
        ),
        embedding=embedding,
        embedding_scales=read_array(columns["penalty_scales"], None),
        census=Census(used, dropped, log_weights, variables=dict(variables)),
    )
    problem.has_constant = bool(columns["has_constant"])  # finding it out can take the rows
    return problem


def _write_summary(summary: Summary) -> Record:
    fit = summary.fit
    return {
        "shift": write_array(summary.shift),
        "response_shift": write_number(summary.y_shift),
        "total_weight": write_number(summary.total_weight),
        "sums": write_array(summary.sums),
        "response_sum": write_number(summary.y_sum),
        "factor": write_array(fit.factor),
        "root": write_array(fit.root),
        "target": write_array(fit.target),
        "rss": write_number(fit.rss),
        "solution": write_array(fit.solution),
        "aliased": fit.aliased.tolist(),
        "null": write_array(fit.null),
        "amplification": write_number(fit.amplification),
        "intercept": write_number(fit.intercept),
        "intercept_root": write_array(fit.origin),
    }


def _read_summary(stored: Record, count: int) -> Summary:
    aliased = np.arange(count)[np.array(stored["aliased"], np.intp)]
    rank = count - len(aliased)
    return Summary(
        fit=Factorisation(
            factor=read_array(stored["factor"], rank, count),
            root=read_array(stored["root"], count, rank),
            target=read_array(stored["target"], rank),
            rss=read_number(stored["rss"]),
            solution=read_array(stored["solution"], count),
            aliased=aliased,
            null=read_array(stored["null"], count, len(aliased)),
            amplification=read_number(stored["amplification"]),
            intercept=read_number(stored["intercept"]),
            origin=read_optional(stored["intercept_root"], rank),
        ),
        shift=read_array(stored["shift"], count),
        y_shift=read_number(stored["response_shift"]),
        total_weight=read_number(stored["total_weight"]),
        sums=read_array(stored["sums"], count),
        y_sum=read_number(stored["response_sum"]),
        gram=None,
    )
