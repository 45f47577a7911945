"""Users' files as tables: find the header, settle the spellings, refuse what is not data."""

from formulareg.data.files.formats import open_table
from formulareg.data.files.options import File, Wanted
from formulareg.data.files.table import Table

__all__ = ["File", "Table", "Wanted", "open_table"]
