"""Predictions as CSV, a chunk at a time, with one row for each row of the file."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from formulareg.data.columns import Column
from formulareg.data.files import File
from formulareg.data.frames import Chunk
from formulareg.data.sources import Source
from formulareg.design.newdata import check_present, needed_columns, wanted_new
from formulareg.errors import FormulaRegError, NotAvailableError, listing, warn
from formulareg.estimate import Estimate
from formulareg.inference.prediction import Predictor

_OUTPUTS = ("estimate", "se", "lower", "upper")
# What a spreadsheet would run. A signed number is only a number.
_FORMULA = re.compile(r"(?![-+][\d.,]+(?:[eE][-+]?\d+)?\Z)(?:\s*[-+=@]|[\t\r])")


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

    `target` holds the `quantile` and the `time` to predict, each of which may be None.
    """
    if taken := [name for name in keep if name in _OUTPUTS]:
        raise FormulaRegError(f"--keep {listing(taken)}: the output has such a column. Rename it.")
    if kind == "none" and alpha is not None:
        raise FormulaRegError("--alpha needs an interval, and --kind none has none. Drop one.")
    specs = [fit.spec, *(part.spec for part in fit.data.parts.values())]
    # What the rows' spread depends on, which only some predictions need.
    spread = needed_columns(specs[1:], [str(fit.data.roles.weights)] * fit.data.has_precisions)
    # Kept columns are read as labels, so that ids such as 007 and 1.10 come out as they went in.
    labels = [name for name in keep if name not in needed_columns(specs, spread)]
    wanted = wanted_new(specs, fit.absorbed_levels, [*spread, *keep], labels)
    source = Source(file, lambda: wanted)
    check_present(specs[:1], source.names)
    absent = [name for name in spread if name not in source.names]
    predictor = _predictor(fit, kind, alpha, target, absent)
    spread = [name for name in spread if name in source.names and predictor.needs_spread]
    inputs = needed_columns(specs[:1], spread)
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

    source.select(list(dict.fromkeys([*inputs, *keep])) or list(source.names)[:1]).each(write)
    if not has_header:
        raise FormulaRegError("the new data has no rows. Check the file.")


def _predictor(
    fit: Estimate,
    kind: str | None,
    alpha: float | None,
    target: Mapping[str, Any],
    absent: list[str],
) -> Predictor:
    """An interval that was asked for is given or refused. The default gives way, and says so."""
    plain = Predictor(fit, **target)
    if kind == "none":
        return plain
    # A count or a yes has no interval of its own, but its mean has.
    usual = (
        "confidence" if fit.distribution and fit.distribution.family.is_discrete else "prediction"
    )
    if kind is not None or alpha is not None:
        return Predictor(fit, kind or usual, 0.05 if alpha is None else alpha, **target)
    try:
        predictor = Predictor(fit, usual, **target)
    except NotAvailableError as refusal:
        reason, options = str(refusal), refusal.options
    else:
        if not (absent and predictor.needs_spread):
            return predictor
        reason, options = f"the file has no column {listing(absent)}, for the rows' spread.", ()
    warn(f"only estimates are written (--kind none silences this): {reason}", options)
    return plain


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
    """A leading apostrophe makes a spreadsheet show text that it would otherwise run."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
