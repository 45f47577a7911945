"""Choose the reader for a file."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

from formulareg.data.files.arrow import ArrowReader
from formulareg.data.files.delimited import DelimitedPart
from formulareg.data.files.excel import ExcelPart
from formulareg.data.files.locate import Location
from formulareg.data.files.options import File, Wanted
from formulareg.data.files.reader import Reader
from formulareg.data.files.readstat import ReadStatReader
from formulareg.data.files.text_table import TextReader
from formulareg.errors import FormulaRegError

_Open = Callable[[File, Wanted, Sequence[Location]], Reader]
_TEXT_OPTIONS = ("decimal", "thousands", "dayfirst", "na", "keep_totals")
# Each format of `locate.FORMATS`: its reader, and the options that it takes.
_READERS: dict[str, tuple[_Open, tuple[str, ...]]] = {
    "text": (partial(TextReader, DelimitedPart), ("encoding", *_TEXT_OPTIONS)),
    "Excel": (partial(TextReader, ExcelPart), ("sheet", "range", *_TEXT_OPTIONS)),
    "Parquet": (ArrowReader, ()),
    "Feather": (ArrowReader, ()),
    **dict.fromkeys(["Stata", "SPSS", "SAS"], (ReadStatReader, ("encoding", "na"))),
}
_UNSUPPORTED = {
    *(".json", ".jsonl", ".xml", ".html", ".pdf", ".docx", ".numbers", ".xlsb", ".tar", ".zst"),
    *(".sas7bcat", ".rds", ".rda", ".rdata", ".mat", ".pkl", ".pickle"),
    *(".h5", ".hdf5", ".orc", ".npy", ".npz", ".db", ".sqlite"),
}


def reader_for(file: File, locations: Sequence[Location]) -> _Open:
    """The reader of their one format, which must take the options that are set."""
    kind = locations[0].format
    for other in locations:
        if other.suffix in _UNSUPPORTED:
            raise FormulaRegError(
                f"{other}: {other.suffix} files are not read. Save it as CSV, Excel or "
                "Parquet, or read it with pandas and pass the DataFrame."
            )
        if other.format != kind:
            raise FormulaRegError(
                f"{locations[0]} and {other} are in different formats. "
                f"Give a pattern such as *{locations[0].suffix}."
            )
    reader, options = _READERS[kind]
    for field in dataclasses.fields(file):
        name = field.name
        if name not in ("path", "stream", *options) and getattr(file, name) != field.default:
            raise FormulaRegError(
                f"File(path, {name}=...) has no meaning for {kind} files. Leave it out.",
                options=[name],
            )
    return reader
