"""The parts of a page, and the one function that turns them into HTML."""

import itertools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import jinja2

from formulareg.errors import FormulaRegError, NotAvailableError
from formulareg.output import replacing
from formulareg.render.document import Facts, Table
from formulareg.render.plots.panel import Panel
from formulareg.render.report import tables
from formulareg.render.report.svg import inline_svg
from formulareg.version import __version__

T = TypeVar("T")

_OTHER_FORMATS = {".pdf", ".doc", ".docx", ".md", ".tex", ".txt", ".csv", ".xlsx", ".png", ".json"}


@dataclass(frozen=True)
class Heading:
    """A heading within a section."""

    text: str


@dataclass(frozen=True)
class Note:
    """Small print."""

    text: str


@dataclass(frozen=True)
class Code:
    """A call or an equation, in fixed-width type."""

    text: str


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

    panels: Sequence[Panel]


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
Block = (
    str
    | Table
    | Facts
    | Heading
    | Note
    | Code
    | Bullets
    | Alert
    | Pictures
    | Lead
    | Beside
    | Analyst
)


@dataclass(frozen=True)
class Section:
    """A part of the page, with an entry in its contents."""

    title: str
    blocks: Sequence[Block]

    @property
    def anchor(self) -> str:
        """The id that links lead to."""
        return re.sub(r"\W+", "-", self.title.lower())


def optional(make: Callable[..., T], *arguments: Any) -> T | None:
    """None for a part that has no meaning for the fit."""
    try:
        return make(*arguments)
    except NotAvailableError:
        return None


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
    environment.globals["tables"] = tables
    return environment.get_template("page.html")


def write_page(
    path: str | os.PathLike[str], title: str, subtitle: str, sections: Sequence[Section]
) -> Path:
    """Write one self-contained file. Sections with nothing in them are left out."""
    if not isinstance(path, str | os.PathLike):
        raise FormulaRegError(f"a report needs the path of a file, not {type(path).__name__}.")
    if (suffix := Path(path).suffix.lower()) in _OTHER_FORMATS:
        raise FormulaRegError(
            f"a report is an HTML page, and {suffix} would mislabel it. Write it to a .html file; "
            "for a PDF, print that from a browser."
        )
    numbers, files = itertools.count(1), itertools.count(1)
    html = _template().render(
        title=title,
        subtitle=subtitle,
        sections=[section for section in sections if section.blocks],
        svg=lambda panel: inline_svg(panel, f"f{next(numbers)}"),
        file_name=lambda: f"table-{next(files)}.csv",
        version=__version__,
    )
    with replacing(path) as stream:
        stream.write(html + "\n")
    return Path(path).expanduser()
