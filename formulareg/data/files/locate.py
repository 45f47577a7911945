"""From a path, folder or pattern to the files that it means."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import sys
import zipfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from formulareg.errors import FormulaRegError, suggestion

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv", ".txt"], "text"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "Excel"),
    **dict.fromkeys([".parquet", ".parq", ".pq"], "Parquet"),
    **dict.fromkeys([".feather", ".arrow", ".ipc"], "Feather"),
    ".dta": "Stata",
    **dict.fromkeys([".sav", ".zsav", ".por"], "SPSS"),
    **dict.fromkeys([".sas7bdat", ".xpt"], "SAS"),
}
# Hidden files, job markers such as _SUCCESS, and the lock files of an open workbook.
_NOT_DATA = (".", "_", "~$")
# These keep superseded rows in their files, and only their logs tell which.
_LOGGED_TABLES = {
    "_delta_log": "Delta Lake",
    ".hoodie": "Hudi",
    "metadata/snap-*.avro": "Iceberg",
}


def _only_member(stream: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(stream)
    members = [name for name in archive.namelist() if not re.search("^__MACOSX/|/$", name)]
    if len(members) != 1:
        raise ValueError(f"it holds {len(members)} files. Unzip it, and name one")
    return archive.open(members[0])


_UNPACK: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


@dataclass(frozen=True)
class Location:
    """One file. `content` holds the bytes of a pipe, which can be read only once."""

    path: Path
    content: bytes | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return "standard input" if str(self.path) == "-" else str(self.path)

    @contextmanager
    def open(self, kind: str) -> Iterator[Any]:
        """Its bytes, decompressed. A failure to read them as `kind` is an input error."""
        with (
            explaining_failures(self, kind),
            self.path.open("rb") if self.content is None else io.BytesIO(self.content) as stored,
            _UNPACK.get(self.path.suffix.lower(), nullcontext)(stored) as stream,
        ):
            yield stream

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix.lower() in _UNPACK

    @property
    def format(self) -> str:
        """The name of its format. An unknown suffix (.dat, .out, none) is tried as text."""
        return FORMATS.get(self.suffix, "text")

    @property
    def suffix(self) -> str:
        """The suffix that says what the file holds."""
        return (Path(self.path.stem) if self.is_compressed else self.path).suffix.lower()


@contextmanager
def explaining_failures(location: Location, kind: str) -> Iterator[None]:
    """Report a library's failure to read a file as an input error."""
    try:
        yield
    except (FormulaRegError, MemoryError, Warning):
        raise
    except Exception as error:  # A damaged file makes the readers raise errors of every type.
        raise FormulaRegError(
            f"{location} cannot be read as {kind}: {str(error).strip().rstrip('.')}.\n"
            "Check that it is complete, that you may read it, and that its suffix is right."
        ) from None


def find_files(path: str | os.PathLike[str]) -> list[Location]:
    """The files that a path means, in sorted order."""
    text = os.path.expanduser(path)
    if text == "-":
        return [Location(Path(text), sys.stdin.buffer.read())]
    if "://" in text:
        raise FormulaRegError(f"{text} is a URL. Download the file, and give its local path.")
    if os.path.exists(text) and not (os.path.isfile(text) or os.path.isdir(text)):
        with explaining_failures(Location(Path(text)), "a pipe"):
            return [Location(Path(text), Path(text).read_bytes())]
    if found := _matches(text):
        if not os.path.isfile(text):
            _refuse_logged_tables(found)
        return [Location(each) for each in found]
    if os.path.isdir(text):
        raise FormulaRegError(f"the folder {text} holds no data files ({', '.join(FORMATS)}).")
    folder, name = os.path.split(text)
    nearby = [each.name for each in Path(folder).glob("*") if Location(each).suffix in FORMATS]
    advice = suggestion(name, sorted(nearby)) if nearby else "Check the path."
    raise FormulaRegError(f"there is no file {text!r}. {advice}")


def stamp(path: str | os.PathLike[str]) -> Hashable:
    """The paths, sizes and modification times of the files that a path means now."""
    found = [(each, each.stat()) for each in _matches(os.path.expanduser(path))]
    return tuple((str(each), status.st_size, status.st_mtime_ns) for each, status in found)


def root_folder(path: str | os.PathLike[str]) -> Path:
    """The folder that a path names or is in: for a pattern, its fixed start."""
    start = Path(os.path.expanduser(path))
    return next(each for each in (start, *start.parents) if each.is_dir() or not each.name)


def _matches(text: str) -> list[Path]:
    if os.path.isfile(text):
        return [Path(text)]
    found: set[Path] = set()
    root = root_folder(text)
    for match in map(Path, [text] if os.path.isdir(text) else glob.glob(text, recursive=True)):
        inside = (each for each in match.rglob("*") if Location(each).suffix in FORMATS)
        found.update(inside if match.is_dir() else [match])
    return sorted(
        each
        for each in found
        if all(map(_is_data, each.relative_to(root).parts)) and each.is_file()
    )


def _is_data(name: str) -> bool:
    return "=" in name or not name.startswith(_NOT_DATA)  # _year=2024 is a partition


def _refuse_logged_tables(files: list[Path]) -> None:
    parquet = (each.absolute() for each in files if Location(each).format == "Parquet")
    for folder in {folder for each in parquet for folder in each.parents}:
        for log, kind in _LOGGED_TABLES.items():
            if glob.glob(log, root_dir=folder):
                raise FormulaRegError(
                    f"{folder} is a table in {kind} format, whose files also hold superseded rows."
                    f"\nRead it with a {kind} library or with DuckDB, and pass the result."
                )
