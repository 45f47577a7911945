"""The `ModelData` of a file: its design, and counts and sums over the rows, never the rows."""

from functools import partial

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
from formulareg.storage.fields import FLAG, NUMBER, WHOLE, Fields, Kind, array, by_name, optional
from formulareg.storage.values import Record

_ROWS = Fields(dict, used=("rows", WHOLE), log_weights=NUMBER)
_DROPPED = Fields(
    Dropped,
    dropped=("count", WHOLE),
    missing=("columns", by_name(WHOLE)),
    zero_weight=WHOLE,
    singletons=WHOLE,
    excluded=WHOLE,
)
_COLUMNS = Fields(
    dict,
    shift=array("columns"),
    response_shift=("y_shift", NUMBER),
    has_constant=FLAG,
    embedding=optional(array("columns", "working")),
    penalty_scales=("embedding_scales", array(None)),
)
_ABSORPTION = optional(
    Fields(
        partial(Absorption, components=[], of_columns=[]),
        rank=WHOLE,
        means=array("columns"),
        sizes=array("columns"),
        total_ss=NUMBER,
    )
)
_SUMS = Fields(
    Sums,
    shift=array("working"),
    response_shift=("y_shift", NUMBER),
    total_weight=NUMBER,
    sums=("columns", array("working")),
    response_sum=("y_sum", NUMBER),
)
_PLACES = Kind(np.ndarray.tolist, lambda own, n: np.arange(n["working"])[np.array(own, np.intp)])
_FACTORISATION = Fields(
    Factorisation,
    factor=array("rank", "working"),
    root=array("working", "rank"),
    target=array("rank"),
    rss=NUMBER,
    solution=array("working"),
    aliased=_PLACES,
    null=array("working", "aliased"),
    amplification=NUMBER,
    intercept=NUMBER,
    intercept_root=("origin", optional(array("rank"))),
)


def write_data(data: ModelData) -> Record:
    return {
        "formula": data.spec.recipe.formula,
        "variables": [design.write_variable(*named) for named in data.variables.items()],
        "design": design.write_design(data.spec, data.variables),
        "rows": _ROWS.write(data) | _DROPPED.write(data.dropped),
        "columns": _COLUMNS.write(data),
        "absorption": _ABSORPTION.write(data.absorption),
        "sums": _SUMS.write(data.sums) | _FACTORISATION.write(data.qr),
        "parts": {name: write_data(part) for name, part in data.parts.items()},
    }


def read_data(document: Record, roles: Roles) -> ModelData:
    variables = {stored["name"]: design.read_variable(stored) for stored in document["variables"]}
    spec = design.read_design(document["design"], document["formula"], roles, variables)
    rows, sums, lengths = document["rows"], document["sums"], {"columns": len(spec.names)}
    columns, aliased = _COLUMNS.read(document["columns"], lengths), len(sums["aliased"])
    working = lengths.setdefault("working", lengths["columns"])  # unless an embedding has set it
    lengths |= {"aliased": aliased, "rank": working - aliased}
    data = ModelData(
        dataset=Dataset(spec.recipe, Chunks(None), strict=False, sample=None),
        spec=spec,
        **_ROWS.read(rows, lengths),
        dropped=_DROPPED.read(rows, lengths),
        raw_shift=spec.expansion.as_dense(
            columns["shift"], spec.layout.response, columns["y_shift"]
        ),
        sums=_SUMS.read(sums, lengths, qr=_FACTORISATION.read(sums, lengths), gram=None),
        absorption=_ABSORPTION.read(document["absorption"], lengths),
        embedding=columns["embedding"],
        embedding_scales=columns["embedding_scales"],
        known_variables=variables,
        parts={name: read_data(part, roles) for name, part in document["parts"].items()},
    )
    data.has_constant = columns["has_constant"]  # finding it out can take the rows
    return data
