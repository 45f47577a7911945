"""The `ModelData` of a file: its design, and counts and sums over the rows, never the rows."""

import numpy as np

from formulareg.data.sources import Chunks
from formulareg.design.absorbed import Absorption
from formulareg.design.dataset import Dataset
from formulareg.design.model_data import ModelData
from formulareg.design.sample import Dropped
from formulareg.formula.recipe import Roles
from formulareg.numerics.factorise import Factorisation
from formulareg.numerics.sums import Sums
from formulareg.storage import design
from formulareg.storage.values import (
    Record,
    read_array,
    read_number,
    read_optional,
    write_array,
    write_number,
)


def write_data(data: ModelData) -> Record:
    dropped, absorption = data.dropped, data.absorption
    return {
        "formula": data.spec.recipe.formula,
        "variables": [design.write_variable(*named) for named in data.variables.items()],
        "design": design.write_design(data.spec, data.variables),
        "rows": {
            "used": int(data.rows),
            "dropped": int(dropped.count),
            "missing": [[name, int(count)] for name, count in dropped.columns.items()],
            "zero_weight": int(dropped.zero_weight),
            "singletons": int(dropped.singletons),
            "excluded": int(dropped.excluded),
            "log_weights": write_number(data.log_weights),
        },
        "columns": {
            "shift": write_array(data.shift),
            "response_shift": write_number(data.y_shift),
            "has_constant": bool(data.has_constant),
            "embedding": write_array(data.embedding),
            "penalty_scales": write_array(data.embedding_scales),
        },
        "absorption": absorption
        and {
            "rank": int(absorption.rank),
            "means": write_array(absorption.means),
            "sizes": write_array(absorption.sizes),
            "total_ss": write_number(absorption.total_ss),
        },
        "sums": _write_sums(data.sums),
        "parts": {name: write_data(part) for name, part in data.parts.items()},
    }


def read_data(document: Record, roles: Roles) -> ModelData:
    variables = {stored["name"]: design.read_variable(stored) for stored in document["variables"]}
    spec = design.read_design(document["design"], document["formula"], roles, variables)
    rows, columns, absorbed = document["rows"], document["columns"], document["absorption"]
    count, used, log_weights = len(spec.names), int(rows["used"]), read_number(rows["log_weights"])
    dropped = Dropped(
        count=rows["dropped"],
        columns=dict(rows["missing"]),
        zero_weight=rows["zero_weight"],
        singletons=rows["singletons"],
        excluded=rows["excluded"],
    )
    shift, last = read_array(columns["shift"], count), read_number(columns["response_shift"])
    raw_shift = spec.expansion.as_dense(shift, spec.layout.response, last)
    embedding = read_optional(columns["embedding"], count, None)
    data = ModelData(
        dataset=Dataset(spec.recipe, Chunks(None), strict=False, sample=None),
        spec=spec,
        rows=used,
        dropped=dropped,
        log_weights=log_weights,
        raw_shift=raw_shift,
        sums=_read_sums(document["sums"], count if embedding is None else embedding.shape[1]),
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
        known_variables=variables,
        parts={name: read_data(part, roles) for name, part in document["parts"].items()},
    )
    data.has_constant = bool(columns["has_constant"])  # finding it out can take the rows
    return data


def _write_sums(sums: Sums) -> Record:
    qr = sums.qr
    return {
        "shift": write_array(sums.shift),
        "response_shift": write_number(sums.y_shift),
        "total_weight": write_number(sums.total_weight),
        "sums": write_array(sums.columns),
        "response_sum": write_number(sums.y_sum),
        "factor": write_array(qr.factor),
        "root": write_array(qr.root),
        "target": write_array(qr.target),
        "rss": write_number(qr.rss),
        "solution": write_array(qr.solution),
        "aliased": qr.aliased.tolist(),
        "null": write_array(qr.null),
        "amplification": write_number(qr.amplification),
        "intercept": write_number(qr.intercept),
        "intercept_root": write_array(qr.origin),
    }


def _read_sums(stored: Record, count: int) -> Sums:
    aliased = np.arange(count)[np.array(stored["aliased"], np.intp)]
    rank = count - len(aliased)
    return Sums(
        qr=Factorisation(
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
        columns=read_array(stored["sums"], count),
        y_sum=read_number(stored["response_sum"]),
        gram=None,
    )
