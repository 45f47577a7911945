"""From a path, folder or pattern to the files that it means."""

import glob
import io
import os
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from formulareg.errors import FormulaRegError, suggestion

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zip")
FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv", ".txt"], "text"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "Excel"),
    **dict.fromkeys([".parquet", ".parq", ".pq"], "Parquet"),
    **dict.fromkeys([".feather", ".arrow", ".ipc"], "Feather"),
    ".dta": "Stata",
}
# Hidden files, job markers such as _SUCCESS, and the lock files of an open workbook.
_NOT_DATA = (".", "_", "~$")


@dataclass(frozen=True)
class Location:
    """One file. `content` holds the bytes of a pipe, which can be read only once."""

    path: Path
    content: bytes | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return "standard input" if str(self.path) == "-" else str(self.path)

    def open(self) -> BinaryIO:
        """Its bytes, as they are stored."""
        return self.path.open("rb") if self.content is None else io.BytesIO(self.content)

    @property
    def compression(self) -> str | None:
        """The suffix that says how the file is compressed, if it is."""
        suffix = self.path.suffix.lower()
        return suffix if suffix in COMPRESSIONS else None

    @property
    def suffix(self) -> str:
        """The suffix that says what the file holds."""
        return (Path(self.path.stem) if self.compression else self.path).suffix.lower()


@contextmanager
def reading(location: Location, kind: str) -> Iterator[None]:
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


def locate(path: str | os.PathLike[str]) -> list[Location]:
    """The files that a path means, in sorted order."""
    text = os.path.expanduser(path)
    if text == "-":
        return [Location(Path(text), sys.stdin.buffer.read())]
    if "://" in text:
        raise FormulaRegError(f"{text} is a URL. Download the file, and give its local path.")
    if os.path.exists(text) and not (os.path.isfile(text) or os.path.isdir(text)):
        with reading(Location(Path(text)), "a pipe"):
            return [Location(Path(text), Path(text).read_bytes())]
    if found := _matches(text):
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


def _matches(text: str) -> list[Path]:
    if os.path.isfile(text):
        return [Path(text)]
    if os.path.isdir(text):
        return _in_folder(Path(text))
    found = set()
    for match in map(Path, glob.glob(text, recursive=True)):
        if _is_data(match.name):
            found.update(_in_folder(match) if match.is_dir() else [match])
    return sorted(each for each in found if each.is_file())


def _is_data(name: str) -> bool:
    return "=" in name or not name.startswith(_NOT_DATA)  # _year=2024 is a partition


def _in_folder(folder: Path) -> list[Path]:
    return sorted(
        each
        for each in folder.rglob("*")
        if Location(each).suffix in FORMATS
        and all(map(_is_data, each.relative_to(folder).parts))
        and each.is_file()
    )
