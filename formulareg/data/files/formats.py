"""Choose the reader for a file."""

import dataclasses

from formulareg.data.files.arrow import ArrowTable
from formulareg.data.files.delimited import DelimitedPart
from formulareg.data.files.excel import ExcelPart
from formulareg.data.files.locate import FORMATS, Location, locate
from formulareg.data.files.options import File, Wanted
from formulareg.data.files.spelled import SpelledTable
from formulareg.data.files.stata import StataTable
from formulareg.data.files.table import Table
from formulareg.errors import FormulaRegError

_SPELLING_OPTIONS = {"decimal", "thousands", "dayfirst", "na"}
_OPTIONS = {"text": {"encoding", *_SPELLING_OPTIONS}, "Excel": {"sheet", *_SPELLING_OPTIONS}}
# Any other unknown suffix (.dat, .out, none) is tried as text.
_UNSUPPORTED = {
    *(".json", ".jsonl", ".xml", ".html", ".pdf", ".docx", ".numbers", ".xlsb", ".tar", ".zst"),
    *(".sav", ".sas7bdat", ".xpt", ".rds", ".rda", ".rdata", ".mat", ".pkl", ".pickle"),
    *(".h5", ".hdf5", ".orc", ".npy", ".npz", ".db", ".sqlite"),
}


def open_table(file: File, wanted: Wanted) -> Table:
    """Find a file's columns. Its rows are read when they are asked for."""
    locations = locate(file.path)
    kind = _format(locations[0])
    for other in locations:
        if _format(other) != kind:
            raise FormulaRegError(
                f"{locations[0]} and {other} are in different formats. "
                f"Give a pattern such as *{locations[0].suffix}."
            )
    _check_options(file, kind)
    if kind == "text":
        return SpelledTable(file, wanted, [DelimitedPart(each, file, wanted) for each in locations])
    if kind == "Excel":
        return SpelledTable(file, wanted, [ExcelPart(each, file, wanted) for each in locations])
    if kind == "Stata":
        return StataTable(file, wanted, locations)
    return ArrowTable(file, wanted, locations, kind)


def _format(location: Location) -> str:
    if location.suffix in _UNSUPPORTED:
        raise FormulaRegError(
            f"{location}: {location.suffix} files are not read. Save it as CSV, Excel, Parquet, "
            "Feather or Stata, or read it with pandas and pass the DataFrame."
        )
    return FORMATS.get(location.suffix, "text")


def _check_options(file: File, kind: str) -> None:
    allowed = {"path", "stream", *_OPTIONS.get(kind, ())}
    for field in dataclasses.fields(file):
        if field.name not in allowed and getattr(file, field.name) != field.default:
            raise FormulaRegError(
                f"--{field.name} (in Python: File(path, {field.name}=...)) has no meaning for "
                f"{kind} files. Leave it out."
            )
