"""Users' files as tables: find the header, settle the spellings, refuse what is not data."""

from formulareg.data.files.formats import open_table
from formulareg.data.files.options import File, Wanted
from formulareg.data.files.reader import Reader

__all__ = ["File", "Reader", "Wanted", "open_table"]
