"""A sheet as text, Markdown, HTML, LaTeX or CSV."""

import csv
import html
import io
from collections.abc import Sequence
from string import Template

from formulareg.render.document import Document, Table, latex_text, one_line, spreadsheet_text
from formulareg.render.tables.sheet import Numeric, Rows, Sheet

_THICK, _THIN = "2px solid", "1px solid"
# The tabular is set in a box first, so that the notes can take its width.
_LATEX = Template(r"""% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to fit.
\begin{table}[htbp]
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


def as_text(sheet: Sheet) -> Document:
    """Last digits are in line, with brackets and stars to the right of them."""
    head, *parts = sheet.wrapped()
    rows = [*head, *(row for part in parts for row in (*part, [""] * len(head[0])))][:-1]
    labels, *columns = zip(*rows)
    header, *lines = zip(labels, *map(_aligned, columns))
    return Document(sheet.title, [Table(header, lines, subheads=len(head) - 1), *sheet.notes])


def _aligned(column: Sequence[str]) -> list[str]:
    ends = [len(own) - len(own.rstrip("*)]")) if isinstance(own, Numeric) else 0 for own in column]
    most = max(ends)
    return [own + " " * (most - end) * isinstance(own, Numeric) for own, end in zip(column, ends)]


def as_markdown(sheet: Sheet) -> str:
    header, *rows = (row for part in sheet.parts for row in part)
    return Document(sheet.title, [Table(header, rows), *sheet.notes]).to_markdown()


def as_html(sheet: Sheet) -> str:
    """Its styles are inline, so that they survive a paste."""
    lines = [
        # The classes keep a notebook's MathJax away from dollar signs in names.
        '<table class="formulareg tex2jax_ignore mathjax_ignore" '
        'style="border-collapse:collapse;font-variant-numeric:tabular-nums">'
    ]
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


def as_latex(sheet: Sheet, label: str | None) -> str:
    caption = rf"\caption{{{latex_text(sheet.title)}}}" + rf"\label{{{label}}}" * bool(label)
    return _LATEX.substitute(
        caption=f"\n{caption}\\smallskip" * bool(sheet.title or label),
        columns="l" + "c" * (len(sheet.head[0]) - 1),
        rows="\n\\midrule\n".join(map(_latex_rows, sheet.wrapped())),
        notes="\\par\n".join(map(latex_text, sheet.notes)),
    )


def _latex_rows(rows: Rows) -> str:
    return "\n".join(" & ".join(map(_latex, row)) + r" \\" for row in rows)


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
