"""Predictions as CSV, a chunk at a time, with one row for each row of the file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from formulareg.data.columns import Column
from formulareg.data.files import File
from formulareg.data.frames import Chunk
from formulareg.data.sources import Source
from formulareg.design.newdata import check_present, select_new, wanted_new
from formulareg.errors import FormulaRegError, NotAvailableError, listing, warn
from formulareg.estimate import Estimate
from formulareg.inference.prediction import Predictor
from formulareg.render.document import spreadsheet_text

_OUTPUTS = ("estimate", "se", "lower", "upper")


def write_predictions(
    fit: Estimate,
    file: File,
    stream: TextIO,
    keep: Sequence[str],
    kind: str | None,
    alpha: float | None,
    target: Mapping[str, Any],
) -> None:
    """The kept columns, `estimate`, and with an interval `se`, `lower` and `upper`.

    `target` holds the `quantile` and the `time` to predict, which may be None, and `population`.
    """
    if taken := [name for name in keep if name in _OUTPUTS]:
        raise FormulaRegError(f"--keep {listing(taken)}: the output has such a column. Rename it.")
    if kind == "none" and alpha is not None:
        raise FormulaRegError("--alpha needs an interval, and --kind none has none. Drop one.")
    plain = Predictor(fit, **target)
    predictor = _with_interval(plain, kind, alpha)
    # Kept columns are read as labels, so that ids such as 007 and 1.10 come out as they went in.
    labels = [name for name in keep if name not in predictor.columns]
    wanted = wanted_new(predictor.specs, predictor.levels, [*predictor.columns, *keep], labels)
    source = Source(file, lambda: wanted)
    check_present(plain.specs, source.names)
    absent = [name for name in predictor.columns if name not in source.names]
    if absent and kind is None and alpha is None and set(absent).isdisjoint(plain.columns):
        _say_no_interval(f"the file has no column {listing(absent)}, for the rows' spread.")
        predictor = plain
    inputs = [name for name in predictor.columns if name not in absent]
    inputs += [n for own in predictor.specs for n in own.recipe.shifts if n in source.names]
    has_header = False

    def write(chunk: Chunk) -> None:
        nonlocal has_header
        if not chunk.length:
            return
        predictions = predictor.all(chunk)
        table = predictions if predictor.kind else predictions.to_frame("estimate")
        if not has_header:
            stream.write(_lines([_quoted([_as_text(name)]) for name in (*keep, *table.columns)]))
        kept = [_quoted(_cells(chunk.columns[name])) for name in keep]
        # Arrow spells floats exactly, and ten times as fast as pandas does.
        numbers = [pa.array(table[name], from_pandas=True).cast(pa.string()) for name in table]
        stream.write(_lines([*kept, *numbers]))
        has_header = True

    select_new(predictor.specs, source, list(dict.fromkeys([*inputs, *keep]))).each(write)
    if not has_header:
        raise FormulaRegError("the new data has no rows. Check the file.")


def write_frame(frame: pd.DataFrame, stream: TextIO) -> None:
    """Any other table, as CSV of the same form."""
    stream.write(_lines([_quoted([_as_text(name)]) for name in frame.columns]))
    columns = [
        pa.array(own, from_pandas=True).cast(pa.string())
        if own.dtype.kind == "f"
        else _quoted(own.astype(object).map(_as_text))
        for _, own in frame.items()
    ]
    stream.write(_lines(columns))


def _with_interval(plain: Predictor, kind: str | None, alpha: float | None) -> Predictor:
    """An interval that was asked for is given or refused. The default gives way, and says so."""
    if kind == "none":
        return plain
    # A count or a yes has no interval of its own, but its mean has.
    distribution = plain.fit.distribution
    usual = "confidence" if distribution and distribution.family.is_discrete else "prediction"
    if kind is not None or alpha is not None:
        return replace(plain, kind=kind or usual, alpha=0.05 if alpha is None else alpha)
    try:
        predictor = replace(plain, kind=usual)
        if predictor.groups is not None:
            predictor.groups.require_known_groups()
    except NotAvailableError as refusal:
        _say_no_interval(str(refusal), refusal.options)
        return plain
    return predictor


def _say_no_interval(reason: str, options: Sequence[str] = ()) -> None:
    warn(f"only estimates are written (--kind none silences this): {reason}", options)


def _cells(column: Column) -> pd.Series:
    column = column.as_factor() if column.labels else column
    cells = column.series()
    if column.kind in ("text", "category"):
        return cells.astype(object).map(_as_text)
    return cells if column.missing is None else cells.astype(object).mask(column.missing)


def _quoted(cells: Any) -> pa.Array:
    """Quotes only where they are needed. Arrow's own writer puts them around all text."""
    cells = pd.Series(cells)
    text = pa.array(cells.astype(str).to_numpy(object), pa.string(), mask=cells.isna().to_numpy())
    wrapped = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, '[",\r\n]'), wrapped, text)


def _lines(columns: list[pa.Array]) -> str:
    """A lone empty cell is quoted, since readers skip an empty line."""
    lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
    return "".join([(line or '""') + "\n" for line in lines.to_pylist()])


def _as_text(cell: Any) -> Any:
    return spreadsheet_text(cell) if isinstance(cell, str) else cell
