"""A sheet as a Word document with a native table, ruled as journals rule theirs."""

import io
from typing import Any

from formulareg.errors import require
from formulareg.render.document import one_line
from formulareg.render.tables.sheet import Numeric, Sheet

# In points. The text is 10 points high.
_CHARACTER, _PADDING, _MARGIN = 5.0, 20, 72


def as_docx(sheet: Sheet) -> bytes:
    docx = require("docx", '"formulareg[word]"', "A Word file")
    from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.shared import Pt

    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    normal = document.styles["Normal"]
    normal.font.name, normal.font.size = "Times New Roman", Pt(10)
    normal.paragraph_format.space_before = normal.paragraph_format.space_after = Pt(1.5)
    normal.paragraph_format.line_spacing = 1
    if sheet.title:
        caption = document.add_paragraph()
        caption.add_run(one_line(sheet.title)).bold = True
        caption.paragraph_format.keep_with_next = True

    table = document.add_table(0, 0)
    table.autofit = False
    for width in _fitted_widths(sheet, document.sections[0]):
        table.add_column(Pt(width))
    for part in sheet.parts:
        for number, texts in enumerate(part):
            row = table.add_row()
            _add(row._tr.get_or_add_trPr(), "cantSplit")
            if part is sheet.head:
                _add(row._tr.trPr, "tblHeader")
            edges = {"top": number == 0, "bottom": number == len(part) - 1}
            is_continued = number + 1 < len(part) and not part[number + 1][0]
            for place, (cell, text) in enumerate(zip(row.cells, texts)):
                paragraph = cell.paragraphs[0]
                paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER if place else None
                paragraph.paragraph_format.keep_with_next = is_continued or None
                text = "".join(text.typeset()) if isinstance(text, Numeric) else one_line(text)
                paragraph.add_run(text).bold = part is sheet.head or None
                borders = _add(cell._tc.get_or_add_tcPr(), "tcBorders")
                for edge in filter(edges.__getitem__, edges):
                    _add(borders, edge, val="single", sz="6")
                if part is sheet.body:  # an estimate stays next to its error under a long label
                    cell.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.BOTTOM
    for note in sheet.notes:
        document.add_paragraph().add_run(one_line(note)).font.size = Pt(9)
    stream = io.BytesIO()
    document.save(stream)
    return stream.getvalue()


def _fitted_widths(sheet: Sheet, page: Any) -> list[float]:
    """A table that is too wide turns the page. If that is not enough, its cells wrap."""
    from docx.enum.section import WD_ORIENT
    from docx.shared import Pt

    widths = [_CHARACTER * width + _PADDING for width in sheet.widths()]
    page.left_margin = page.right_margin = Pt(_MARGIN)
    if sum(widths[1:]) + min(widths[0], 120) > page.page_width.pt - 2 * _MARGIN:
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    room = page.page_width.pt - 2 * _MARGIN
    widths[0] = min(widths[0], max(room - sum(widths[1:]), 120))
    return [width * room / sum(widths) for width in widths]


def _add(parent: Any, tag: str, **attributes: str) -> Any:
    """python-docx has no members for rules or repeated headers."""
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    element = OxmlElement(f"w:{tag}", {qn(f"w:{name}"): own for name, own in attributes.items()})
    parent.append(element)
    return element
