"""Each format of a table read back, by a reader that is not ours, as rows of cells."""

import csv
import io
import re

import docx
import lxml.html
from markdown_it import MarkdownIt


def from_html(text):
    rows = lxml.html.fromstring(text).xpath("//thead/tr | //tbody/tr")
    return [[cell.text_content() for cell in row] for row in rows]


def as_rendered(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


def from_docx(path):
    (table,) = docx.Document(str(path)).tables
    return [[cell.text for cell in row.cells] for row in table.rows]


def from_csv(text):
    return list(csv.reader(io.StringIO(text)))


def from_latex(text):
    """It undoes only the markup of numbers."""
    text = re.sub(r"\\rlap\{\$\^\{(\*+)\}\$\}|\{([][])\}", r"\1\2", text).replace("$-$", "-")
    lines = [line.removesuffix(r" \\") for line in text.splitlines() if line.endswith(r" \\")]
    return [line.split(" & ") for line in lines]


def by_label(table):
    """The cells of each labelled row, with those of the rows that continue it."""
    found, label = {}, ""
    for first, *cells in from_html(table.to_html()):
        label = first or label
        found.setdefault(label, []).extend(cells)
    return found
