"""A sheet as text, Markdown, HTML, LaTeX or CSV."""

import csv
import html
import io
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from string import Template

from formulareg.render.document import (
    HTML_CLASSES,
    WIDTH,
    Document,
    Table,
    latex_text,
    one_line,
    spreadsheet_text,
)
from formulareg.render.numbers import UNBROKEN
from formulareg.render.tables.sheet import Numeric, Sheet, wrapped

_NARROW_LABELS, _ROOMY_LABELS = 14, 24  # in characters
_THICK, _THIN = "2px solid", "1px solid"
# The tabular is set in a box first, so that the notes can take its width.
_LATEX = Template(r"""\begin{table}[htbp]
\centering\small$caption
\sbox0{%
\begin{tabular}{$columns}
\toprule
$rows
\bottomrule
\end{tabular}}
\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\makebox[\linewidth]{\parbox{\wd0}{\usebox0\par\smallskip\footnotesize\raggedright
$notes}}
\end{table}
""")
_PACKAGES = "% Needs \\usepackage{booktabs}. With graphicx too, a wide table shrinks to fit.\n"


def as_text(sheet: Sheet) -> Document:
    notes = (note.replace(" p < ", " p < ".replace(" ", UNBROKEN)) for note in sheet.notes)
    return Document(sheet.title, [*_text_tables(_aligned(sheet)), *notes])


def _aligned(sheet: Sheet) -> Sheet:
    """Last digits are in line, with brackets and stars to the right of them."""

    def tail(cell: str) -> int:
        return len(cell) - len(cell.rstrip("*)]")) if isinstance(cell, Numeric) else 0

    most = [max(map(tail, column)) for column in zip(*chain(*sheet.parts))]

    def padded(cell: str, room: int) -> str:
        return Numeric(cell + " " * (room - tail(cell))) if isinstance(cell, Numeric) else cell

    body, foot = ([[*map(padded, row, most)] for row in own] for own in (sheet.body, sheet.foot))
    return replace(sheet, body=body, foot=foot)


def _text_tables(sheet: Sheet) -> list[Table]:
    """The labels take the room that the fits leave. If that is too little, the fits are divided."""

    def room(widths: Sequence[int]) -> int:
        return WIDTH - sum(own + 2 for own in widths[1:])

    widths = sheet.widths()
    if room(widths) < min(widths[0], _ROOMY_LABELS):
        widths = sheet.widths(words=0)
    starts = [place for place, name in enumerate(sheet.head[0]) if name]
    if room(widths) < min(widths[0], _NARROW_LABELS) and len(starts) > 1:
        middle = starts[(len(starts) + 1) // 2]
        return _text_tables(sheet.between(1, middle)) + _text_tables(sheet.between(middle, None))
    widths[0] = min(widths[0], max(room(widths), _NARROW_LABELS))
    head, body, foot = (
        [*chain(*wrapped(part, widths, part is sheet.head))]
        for part in (sheet.head, sheet.body, sheet.foot)
    )
    gap = [[""] * len(widths)] * bool(body and foot)
    return [Table(head[0], [*head[1:], *body, *gap, *foot], subheads=len(head) - 1)]


def as_markdown(sheet: Sheet) -> str:
    header, *rows = (row for part in sheet.parts for row in part)
    return Document(sheet.title, [Table(header, rows), *sheet.notes]).to_markdown()


def as_html(sheet: Sheet) -> str:
    """Its styles are inline, so that they survive a paste."""
    style = "border-collapse:collapse;font-variant-numeric:tabular-nums"
    lines = [f'<table class="{HTML_CLASSES}" style="{style}">']
    if sheet.title:
        style = "text-align:left;font-weight:bold;padding:.4em .6em"
        lines.append(f'<caption style="{style}">{_html(sheet.title)}</caption>')
    for part in sheet.parts:
        is_head = part is sheet.head
        tag = "thead" if is_head else "tbody"
        lines.append(f'<{tag} style="border-top:{_THICK if is_head else _THIN}">')
        lines += [*(_html_row(row, is_head, part is sheet.body) for row in part), f"</{tag}>"]
    # With no width of their own, the notes wrap to that of the table.
    notes = "".join(f'<div style="width:0;min-width:100%">{_html(n)}</div>' for n in sheet.notes)
    lines.append(
        f'<tfoot style="border-top:{_THICK}"><tr><td colspan="{len(sheet.head[0])}" '
        f'style="text-align:left;font-size:85%;padding:.4em .7em">{notes}</td></tr></tfoot>'
    )
    return "\n".join([*lines, "</table>"])


def _html_row(row: Sequence[str], is_head: bool, is_body: bool) -> str:
    # An estimate stays next to its error, however many lines its label takes.
    cells, shared = [], f"vertical-align:{'bottom' if is_body else 'top'};padding:.15em .6em"
    for place, cell in enumerate(row):
        style = f"text-align:{'center' if place else 'left'};{shared}"
        style += (
            ";white-space:nowrap" if isinstance(cell, Numeric) else ";max-width:14em" * bool(place)
        )
        style += ";font-weight:normal" * (not is_head)
        tag = "th" if cell and (is_head or not place) else "td"
        scope = f' scope="{"col" if place else "row"}"' * (tag == "th")
        cells.append(f'<{tag}{scope} style="{style}">{_html(cell)}</{tag}>')
    return f"<tr>{''.join(cells)}</tr>"


def _html(text: str) -> str:
    return html.escape(one_line(text))


def as_page(sheet: Sheet) -> str:
    head = f'<meta charset="utf-8">\n<title>{_html(sheet.title or "Table")}</title>'
    return f"<!DOCTYPE html>\n{head}\n{as_html(sheet)}\n"


def as_latex(sheet: Sheet, label: str | None, most: int) -> str:
    """Past `most` lines it goes on in another float. Unlike a longtable, each can shrink to fit."""
    widths = sheet.widths()
    head = _latex_rows(chain(*wrapped(sheet.head, widths, is_head=True)))
    foot = _latex_rows(chain(*wrapped(sheet.foot, widths)))
    *entries, last = [*map(_latex_rows, wrapped(sheet.body, widths))] or [[]]
    last += [r"\midrule"] * bool(last and foot) + foot
    under = sum(len(note) // sum(own + 3 for own in widths) + 1 for note in sheet.notes)
    pages: list[list[str]] = [[]]
    for lines in (*entries, last):
        if pages[-1] and len(head + pages[-1] + lines) + under * (lines is last) > most:
            pages.append([])
        pages[-1] += lines
    first = rf"\caption{{{latex_text(sheet.title)}}}" + rf"\label{{{label}}}" * bool(label)
    later = r"\tablename~\thetable{} (continued)\par"
    return _PACKAGES + "".join(
        _LATEX.substitute(
            caption=f"\n{later if place else first}\\smallskip" * bool(sheet.title or label),
            columns="l" + "c" * (len(widths) - 1),
            rows="\n".join([*head, r"\midrule", *page]),
            notes="\\par\n".join(
                map(latex_text, sheet.notes if page is pages[-1] else ["Continued."])
            ),
        )
        for place, page in enumerate(pages)
    )


def _latex_rows(rows: Iterable[Sequence[str]]) -> list[str]:
    return [" & ".join(map(_latex, row)) + r" \\" for row in rows]


def _latex(cell: str) -> str:
    if not isinstance(cell, Numeric):
        return latex_text(cell)
    numbers, stars = cell.typeset()
    return latex_text(numbers) + rf"\rlap{{$^{{{stars}}}$}}" * bool(stars)


def as_csv(sheet: Sheet) -> str:
    """The header comes first, as a program expects, so the title goes with the notes."""
    blanks = [""] * (len(sheet.head[0]) - 1)
    notes = [[note, *blanks] for note in (sheet.title, *sheet.notes) if note]
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(
        [spreadsheet_text(one_line(cell)) for cell in row]
        for part in (*sheet.parts, notes)
        for row in part
    )
    return stream.getvalue()
