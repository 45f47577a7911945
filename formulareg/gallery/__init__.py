"""Example reports, made again by `python -m formulareg.gallery [FOLDER]`."""

import os
from pathlib import Path

from markupsafe import Markup

from formulareg.gallery import examples, learn
from formulareg.render.report.page import Block, Heading, Section, write_page

PAGES = [*examples.EXAMPLES, "learn"]


def write_gallery(folder: str | os.PathLike[str] = "reports") -> list[Path]:
    """Write every page and an index. The same versions give the same bytes."""
    written, about = [], []
    for name, (title, make) in examples.EXAMPLES.items():
        result, options = make()
        written.append(result.report(Path(folder, f"{name}.html"), title=title, **options))
        about.append((title, make.__doc__))
    written.append(learn.write(Path(folder, "learn.html")))
    entries: list[Block] = []
    for path, (title, blurb) in zip(written, [*about, (learn.TITLE, learn.BLURB)]):
        entries += [Heading(Markup('<a href="{}">{}</a>').format(path.name, title)), blurb]
    subtitle = Markup("Made by <code>python -m formulareg.gallery</code>")
    sections = [Section("Reports", entries), Section("Sources", examples.SOURCES)]
    return [*written, write_page(Path(folder, "index.html"), "Gallery", subtitle, sections)]
