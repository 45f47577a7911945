"""The parts of a page, and the one function that turns them into HTML."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from formulareg.errors import FormulaRegError
from formulareg.output import check_writable, replacing
from formulareg.render.document import Facts, Table
from formulareg.render.plots.panel import Panel
from formulareg.render.report import tables
from formulareg.render.report.svg import inline_svg
from formulareg.version import __version__

_OTHER_FORMATS = {".pdf", ".doc", ".docx", ".md", ".tex", ".txt", ".csv", ".xlsx", ".png", ".json"}


@dataclass(frozen=True)
class _Text:
    text: str


class Heading(_Text):
    """A heading within a section."""


class Note(_Text):
    """Small print."""


class Code(_Text):
    """A call or an equation, in fixed-width type."""


@dataclass(frozen=True)
class Bullets:
    """A list."""

    items: Sequence[str]


@dataclass(frozen=True)
class Alert:
    """A box of warnings."""

    title: str
    items: Sequence[str]


@dataclass(frozen=True)
class Pictures:
    """Two to a row, or one on a phone."""

    panels: Sequence[Panel | None]


@dataclass(frozen=True)
class Lead:
    """The page's main point, set large."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Analyst:
    """Code and technical details, folded away from the reader."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Beside:
    """Text with a picture next to it, or under it on a phone. `verdict` is a badge on the title."""

    blocks: Sequence["Block"]
    panel: Panel | None
    title: str = ""
    verdict: str = ""
    anchor: str = ""


# Text is escaped unless it is Markup.
Block = str | _Text | Table | Facts | Bullets | Alert | Pictures | Lead | Beside | Analyst | None


@dataclass(frozen=True)
class Section:
    """A part of the page, with an entry in its contents."""

    title: str
    blocks: Sequence[Block]

    @property
    def anchor(self) -> str:
        """The id that links lead to."""
        return re.sub(r"\W+", "-", self.title.lower())


def _filled(blocks: Sequence[Block]) -> list[Block]:
    """A block with nothing in it is left out, so that no section need ask."""

    def content(block: Block) -> object:
        match block:
            case Note(own) | Bullets(own) | Facts(own) | Pictures(own) | Alert(_, own):
                return any(own)
            case Analyst(inner):
                return _filled(inner)
        return block

    return list(filter(content, blocks))


def check_title(title: Any) -> None:
    """Refuse a title that is not text, before any work is done."""
    if title is not None and not isinstance(title, str):
        raise FormulaRegError(f"title= takes text, not {type(title).__name__}.", options=["title"])


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["filled"] = _filled
    environment.globals["tables"] = tables
    return environment.get_template("page.html")


def write_page(
    path: str | os.PathLike[str], title: str, subtitle: str, sections: Sequence[Section]
) -> Path:
    """Write one self-contained file. Sections with nothing in them are left out."""
    target = check_writable(path)
    if (suffix := target.suffix.lower()) in _OTHER_FORMATS:
        raise FormulaRegError(
            f"a report is an HTML page, and {suffix} would mislabel it. Write it to a .html file; "
            "for a PDF, print that from a browser."
        )
    numbers, files = itertools.count(1), itertools.count(1)
    html = _template().render(
        title=title,
        subtitle=subtitle,
        sections=[section for section in sections if _filled(section.blocks)],
        svg=lambda panel: inline_svg(panel, f"f{next(numbers)}"),
        file_name=lambda: f"table-{next(files)}.csv",
        version=__version__,
    )
    with replacing(path) as stream:
        stream.write(html + "\n")
    return target
