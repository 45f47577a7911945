"""Users' files as tables: find the header, settle the spellings, refuse what is not data."""

from typing import TYPE_CHECKING

from formulareg.data.files.options import File, Wanted

if TYPE_CHECKING:
    from formulareg.data.files.reader import Reader

__all__ = ["File", "Wanted", "open_table"]


def open_table(file: File, wanted: Wanted) -> "Reader":
    """Find a file's columns. Its rows are read when they are asked for."""
    from formulareg.data.files import formats, locate  # a fit in memory starts sooner without them

    locations = locate.find_files(file.path)
    return formats.reader_for(file, locations)(file, wanted, locations)
