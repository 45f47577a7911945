"""Stata, SPSS and SAS files, through pyreadstat."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulareg.data.files.cells import as_numbers
from formulareg.data.files.header import column_names
from formulareg.data.files.locate import Location
from formulareg.data.files.numerals import tidy_text
from formulareg.data.files.options import File, Wanted
from formulareg.data.files.reader import Reader
from formulareg.data.labels import Labelled, ValueLabels
from formulareg.errors import warn

_READERS = {".zsav": "sav", ".xpt": "xport"}  # the others are named after their suffixes
# A display format, the seconds in its unit, and its origin if it is a date. pyreadstat knows fewer
# formats, and makes an object of each cell. Stata's years, months and so on are plain counts.
_SAS_DATES = "DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]"
_TIMES: dict[str, list[tuple[str, float, str | None]]] = {
    "Stata": [("%-?t?d.*", 86_400, "1960-01-01"), ("%-?tc.*", 0.001, "1960-01-01")],
    "SPSS": [("[AEJS]?DATE|(Q|MO|WK)YR|DATETIME|YMDHMS", 1, "1582-10-14"), ("[DM]?TIME", 1, None)],
    "SAS": [
        (f"{_SAS_DATES}|(IS|[BE])8601DA", 86_400, "1960-01-01"),
        ("DATETIME|DTDATE|(DATE|MDY)AMPM|(IS|[BE])8601D[NT]", 1, "1960-01-01"),
        ("TIME(AMPM)?|HHMM|MMSS|(IS|[BE])8601TM", 1, None),
    ],
}


class ReadStatReader(Reader):
    """Codes that a file declares missing, such as Stata's .a and SPSS's ranges, come as NaN."""

    def __init__(self, file: File, wanted: Wanted, locations: Sequence[Location]) -> None:
        stored = [_load(file, each, metadataonly=True)[1].column_names for each in locations]
        headers = [column_names(names, wanted) for names in stored]
        self._stored_names = [dict(zip(*pair)) for pair in zip(headers, stored)]
        super().__init__(file, locations, headers)

    def _read(self, names: list[str]) -> dict[str, pd.Series]:
        parts: dict[str, list[pd.Series]] = {name: [] for name in names}
        for location, stored in zip(self.locations, self._stored_names):
            frame, about = _load(self.file, location, usecols=[stored[name] for name in names])
            for name in names:
                cells = frame[stored[name]]
                parts[name].append(_column(cells, about, location, self.file.na or ()))
        return {name: _joined(name, each) for name, each in parts.items()}


def _load(file: File, location: Location, **settings: Any) -> tuple[pd.DataFrame, Any]:
    import pyreadstat  # a fit from any other source need not wait for it

    read = getattr(pyreadstat, f"read_{_READERS.get(location.suffix, location.suffix[1:])}")
    settings |= {} if file.encoding == File.encoding else {"encoding": file.encoding}
    with location.open(location.format) as stream:
        frame, about = read(stream, disable_datetime_conversion=True, **settings)
    # SAS keeps its labels in a catalogue.
    beside = [location.path.with_suffix(".sas7bcat"), location.path.with_name("formats.sas7bcat")]
    if location.format == "SAS" and (found := [path for path in beside if path.is_file()]):
        with Location(found[0]).open("a SAS catalogue") as stream:
            about.value_labels = pyreadstat.read_sas7bcat(stream)[1].value_labels
    return frame, about


def _column(cells: pd.Series, about: Any, location: Location, na: Sequence[str]) -> pd.Series:
    storage = about.readstat_variable_types[cells.name]
    if storage == "string":
        texts = {text: tidy_text(text) for text in cells.dropna().unique()}
        return cells.map({raw: text for raw, text in texts.items() if text not in ("", *na)})
    values = cells.astype(float).mask(cells.isin(as_numbers(*na)))
    shown = about.original_variable_types[cells.name] or ""
    for pattern, seconds, origin in _TIMES[location.format]:
        if re.fullmatch(rf"({pattern})[\d.]*", shown):
            spans = (values.to_numpy() * seconds * 1e6).round().astype("timedelta64[us]")
            return pd.Series(spans if origin is None else np.datetime64(origin) + spans)
    # In SAS, a set of labels is a format, which a column names with a width.
    is_sas = location.format == "SAS"
    label_set = shown.rstrip("0123456789.") if is_sas else about.variable_to_label.get(cells.name)
    labels = about.value_labels.get(label_set, {})
    texts = {float(c): t for c, t in labels.items() if t.strip() and not isinstance(c, str)}
    if texts:
        return Labelled.of(values.to_numpy(), ValueLabels(texts))
    # Whole numbers name their levels as 2, not 2.0. Only Stata has types that say otherwise.
    is_real = location.format == "Stata" and "int" not in storage and not values.hasnans
    if not is_real and (values.dropna() % 1 == 0).all() and not values.abs().max() >= 2**53:
        return values.astype("Int64")
    return values.astype(np.float32) if storage == "float" else values


def _joined(name: str, parts: list[pd.Series]) -> pd.Series:
    column = pd.concat(map(pd.Series, parts), ignore_index=True)
    pairs = {p for part in parts if isinstance(part, Labelled) for p in part.labels.texts.items()}
    if not pairs:
        return column
    texts = dict(sorted(pairs))
    if len(texts) < len(pairs):
        warn(f"the files give the codes of {name!r} different labels, so only its labels are used.")
        named = [part.named() if isinstance(part, Labelled) else part for part in parts]
        cells = pd.concat([part.astype(object) for part in named], ignore_index=True)
        order = [level for part in named for level in part.dropna().sort_values().unique()]
        return cells.astype(pd.CategoricalDtype(list(dict.fromkeys(order))))
    is_complete = bool(column.dropna().isin(list(texts)).all())
    return Labelled.of(column.to_numpy(float, na_value=np.nan), ValueLabels(texts, is_complete))
