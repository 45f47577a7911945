"""A short document of text, facts and tables, which prints as text, HTML, LaTeX or Markdown."""

import html
import re
import sys
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from formulareg.render.numbers import UNBROKEN

WIDTH = 80
# These keep a notebook's MathJax away from dollar signs in names.
HTML_CLASSES = "formulareg tex2jax_ignore mathjax_ignore"
_PAGE_ROWS = 40

_ASCII = str.maketrans(
    {"σ": "sigma", "λ": "lambda", "²": "^2", "½": "1/2", "·": "*", "Σ": "sum", "–": "-", "−": "-",
     "─": "-", "ᵀ": "'", "×": "x", "χ": "chi", "Δ": "d", "≤": "<=", "≥": ">=", "…": "..."}
)  # fmt: skip
# pdfLaTeX stops at a Greek letter. These are the ones that it has a command for.
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
}
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
    | {own: f"$\\{name.title() if own.isupper() else name}$" for own, name in _GREEK.items()}
    | {"²": "$^2$", "½": "$1/2$", "·": r"$\cdot$", "–": "--"}
    | {"−": "$-$", "ᵀ": r"$^\top$", "×": r"$\times$", "≠": r"$\ne$", "≈": r"$\approx$"}
    | {"≤": r"$\le$", "≥": r"$\ge$", "…": r"\ldots{}"}
    | {chr(ord("₀") + digit): f"$_{digit}$" for digit in range(10)}
)
# An underscore inside a word, as in tumor_size, is not emphasis.
_MARKDOWN = re.compile(r"[\\`*\[\]|$~#!]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARK = re.compile(r"^(\d*)([-+.)](?: |$)|--)")  # as in a model named "1. base"
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# What a spreadsheet would run. A signed number is only a number.
_FORMULA = re.compile(r"(?![-+][\d.,]+(?:[eE][-+]?\d+)?\Z)(?:\s*[-+=@]|[\t\r\n])")


@dataclass(frozen=True)
class Table:
    """The first `labels` columns are names, set to the left. The rest are set to the right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    subheads: int = 0  # how many of the rows continue the header, in text


@dataclass(frozen=True)
class Facts:
    """Labelled values."""

    items: Sequence[tuple[str, str]]


Block = str | Table | Facts


@dataclass(frozen=True)
class Document:
    """Everything in it is plain text, and each format escapes it."""

    title: str
    blocks: Sequence[Block]

    def to_text(self) -> str:
        """Plain text, in 80 columns."""
        return "\n\n".join(map(_as_text, [self.title] * bool(self.title) + [*self.blocks]))

    def __str__(self) -> str:
        """The text, spelt out in ASCII for a console that cannot print σ²."""
        text, encoding = self.to_text(), getattr(sys.stdout, "encoding", None) or "utf-8"
        try:
            text.encode(encoding)
        except UnicodeEncodeError:
            return self._spelt_for(encoding).to_text().translate(_ASCII)
        return text

    __repr__ = __str__

    def _spelt_for(self, encoding: str) -> "Document":
        spell = partial(spelt_out, encoding=encoding)

        def convert(block: Block) -> Block:
            if isinstance(block, Table):
                rows = [list(map(spell, row)) for row in block.rows]
                return replace(block, header=list(map(spell, block.header)), rows=rows)
            if isinstance(block, Facts):
                return Facts([(spell(label), spell(value)) for label, value in block.items])
            return spell(block)

        return Document(spell(self.title), list(map(convert, self.blocks)))

    def to_html(self) -> str:
        """A fragment, for a notebook or a page of your own."""
        parts = [f"<p><strong>{html.escape(self.title)}</strong></p>", *map(_as_html, self.blocks)]
        return "\n".join([f'<div class="{HTML_CLASSES}">', *parts, "</div>"])

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_latex(self) -> str:
        """Plain tabulars, which need no package."""
        parts = [rf"\noindent\textbf{{{latex_text(self.title)}}}"]
        parts += [r"\medskip\noindent " + _as_latex(block) for block in self.blocks]
        return "\n\n".join(parts) + "\n"

    def to_markdown(self) -> str:
        """Markdown, with pipe tables."""
        parts = [f"**{markdown_text(self.title)}**"] * bool(self.title)
        return "\n\n".join([*parts, *map(_as_markdown, self.blocks)]) + "\n"


class Shown:
    """A result that prints, and shows in a notebook, as its summary."""

    def summary(self) -> Document:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()


def spelt_out(text: str, encoding: str) -> str:
    """With sigma for σ, and an escape for anything else that the encoding lacks."""
    return text.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)


def one_line(text: str) -> str:
    """Control characters in a name would break a table, or drive the terminal."""
    return text if text.isprintable() else _UNPRINTABLE.sub(lambda own: repr(own[0])[1:-1], text)


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe makes a spreadsheet show text that it would otherwise run."""
    return f"'{text}" if _FORMULA.match(text) else text


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


def _pad(text: str, width: int, left: bool) -> str:
    space = " " * (width - _width(text))
    return text + space if left else space + text


def _wrap(text: str, first: str = "", later: str = "") -> str:
    lines = [first + one_line(text)]
    if len(lines[0]) > WIDTH:
        wrapper = textwrap.TextWrapper(WIDTH, first, later, break_on_hyphens=False)
        lines = wrapper.wrap(one_line(text))
    return "\n".join(lines).replace(UNBROKEN, " ")


def _text_table(table: Table) -> str:
    rows = [[one_line(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(_width, column)) for column in zip(*rows)]
    rest = sum(widths[1:]) + 2 * (len(widths) - 1)
    if rest > WIDTH - min(widths[0], 6) and len(widths) > table.labels + 1:
        middle = (len(widths) + table.labels + 1) // 2
        halves = _columns(table, table.labels, middle), _columns(table, middle, len(widths))
        return "\n\n".join(map(_text_table, halves))
    # A name that does not fit takes a line of its own, and is never cut short.
    widths[0] = min(widths[0], max(WIDTH - rest, 0))
    lines, is_label = [], [place < table.labels for place in range(len(widths))]
    for row in rows:
        if _width(row[0]) > widths[0]:
            lines += [row[0][start : start + WIDTH] for start in range(0, len(row[0]), WIDTH)]
            row[0] = ""
        cells = map(_pad, row, widths, is_label)
        lines.append("  ".join(cells).rstrip())
        if row is rows[table.subheads]:
            lines.append("─" * min(widths[0] + rest, WIDTH))
    return "\n".join(lines)


def _columns(table: Table, start: int, stop: int) -> Table:
    every = (table.header, *table.rows)
    header, *rows = ([*row[: table.labels], *row[start:stop]] for row in every)
    return replace(table, header=header, rows=rows)


def _as_text(block: Block) -> str:
    if not isinstance(block, Facts):
        return _wrap(block) if isinstance(block, str) else _text_table(block)
    width = max(_width(label) for label, _ in block.items) + 2
    lines = (_wrap(value, _pad(label, width, True), " " * width) for label, value in block.items)
    return "\n".join(lines)


def _as_table(block: Table | Facts) -> Table:
    return block if isinstance(block, Table) else Table((), block.items, 2)


def _as_html(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{html.escape(block)}</p>"
    table = _as_table(block)

    def line(cells: Sequence[str], tag: str) -> str:
        sides = ["left" if i < table.labels else "right" for i in range(len(cells))]
        row = (
            f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
            for cell, side in zip(cells, sides)
        )
        return f"<tr>{''.join(row)}</tr>"

    head = f"<thead>{line(table.header, 'th')}</thead>\n" if table.header else ""
    body = "\n".join(line(row, "td") for row in table.rows)
    return f"<table>\n{head}<tbody>\n{body}\n</tbody>\n</table>"


def latex_text(text: str) -> str:
    escaped = unicodedata.normalize("NFC", one_line(text))
    # TeX would join two hyphens into a dash.
    return "-{}".join(part.translate(_LATEX) for part in re.split("-(?=-)", escaped))


def _as_latex(block: Block) -> str:
    if isinstance(block, str):
        return latex_text(block)
    table = _as_table(block)

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(latex_text, cells)) + r" \\"

    columns, head, end = r"lp{0.7\linewidth}", [], []
    if table.header:
        columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
        head, end = [r"\hline", line(table.header), r"\hline"], [r"\hline"]
    head, end = [rf"\begin{{tabular}}{{{columns}}}", *head], [*end, r"\end{tabular}"]
    # A page cannot break within a tabular, so a long table takes several.
    starts = range(0, max(len(table.rows), 1), _PAGE_ROWS)
    pages = ([*head, *map(line, table.rows[own : own + _PAGE_ROWS]), *end] for own in starts)
    return "\n\n\\noindent ".join(map("\n".join, pages))


def markdown_text(text: str) -> str:
    text = _MARKDOWN.sub(r"\\\g<0>", html.escape(one_line(text).strip(), quote=False))
    return _LIST_MARK.sub(r"\1\\\2", text)


def _as_markdown(block: Block) -> str:
    if isinstance(block, str):
        return markdown_text(block)
    if isinstance(block, Facts):
        return "\n".join(f"- {markdown_text(k)}: {markdown_text(v)}" for k, v in block.items)
    rule = [":--" if i < block.labels else "--:" for i in range(len(block.header))]
    rows = [list(map(markdown_text, row)) for row in (block.header, *block.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:]))
